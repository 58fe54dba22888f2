"""`euler-jax worst`."""

import time
from typing import Annotated

import typer

from euler_jax.cli import flags


def worst(
    agent: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="The agent whose regret to maximise.", show_default="euler")
    ] = None,
    against: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A rival, whose regret is taken from the agent's.")
    ] = None,
    agent_option: Annotated[
        list[str] | None,
        typer.Option(
            "--agent-option",
            "-a",
            metavar="KEY=VALUE",
            help="An option of both agents, as delta=0.1; of one, as euler.delta=0.1; "
            "or of the rival alone, as against.delta=0.1.",
        ),
    ] = None,
    states: Annotated[int, typer.Option(metavar="S", help="States of the model.")] = 3,
    actions: Annotated[int, typer.Option(metavar="A", help="Actions in each state.")] = 2,
    horizon: Annotated[int, typer.Option(metavar="H", help="Steps in an episode.")] = 8,
    episodes: Annotated[str, typer.Option(metavar="N", help="Episodes in a run.")] = "1e6",
    leap: Annotated[
        str, typer.Option(metavar="EPS", help="The search's tolerance, or none. The answer is measured at a tenth.")
    ] = "0.1",
    seed: Annotated[int, typer.Option(metavar="N", help="Of the search; another may find a worse model.")] = 0,
    generations: Annotated[int, typer.Option(metavar="N", help="Batches of models to try.")] = 200,
    population: Annotated[int, typer.Option(metavar="N", help="Models in a batch.")] = 64,
    search_seeds: Annotated[int, typer.Option(metavar="N", help="Runs of each of those models.")] = 1,
    seeds: Annotated[str, typer.Option(metavar="N", help="Fresh runs that measure the model found.")] = "256",
    backend: Annotated[str, typer.Option(metavar="NAME", help="auto; jax; or fused, the kernel for a CPU.")] = "auto",
    workers: flags.Workers = None,
    out: flags.Out = None,
    overwrite: flags.Overwrite = False,
) -> None:
    """Search for the model on which an agent does worst, and write model.csv, model.png, history.csv and result.nc."""
    from euler_jax.analysis.worst import worst_mdp
    from euler_jax.cli import arguments, findings, output

    player, *rivals = arguments.build_opponents(agent or ["euler"], against or [], agent_option or [])
    folder = output.folder(out, "worst", findings.FILES, overwrite)
    began = time.monotonic()
    with output.progress("Fewer --episodes or --generations would be quicker.") as progress:
        found = worst_mdp(
            player,
            states,
            actions,
            horizon,
            episodes=arguments.value(episodes),
            leap=None if leap.lower() == "none" else arguments.value(leap),
            against=rivals[0] if rivals else None,
            seed=seed,
            generations=generations,
            population=population,
            search_seeds=search_seeds,
            seeds=arguments.value(seeds),
            backend=backend,
            workers=workers,
            progress=progress,
        )
    seconds = time.monotonic() - began
    if out is None:  # another search may have taken the name meanwhile
        folder = output.folder(out, "worst", findings.FILES, overwrite)

    findings.write(found, folder, overwrite)
    findings.show(found, player.label, generations * population)
    print(f"It took {seconds:.1f} s on {found.result.attrs['device']}. Wrote {', '.join(findings.FILES)} in {folder}")
