"""`euler-jax run`."""

import sys
import time
from typing import Annotated

import typer

from euler_jax.cli import flags


def run(
    env: flags.Env = "river_swim",
    env_option: flags.EnvOptions = None,
    agent: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="The agent; may be repeated.", show_default="euler")
    ] = None,
    agent_option: Annotated[
        list[str] | None,
        typer.Option(
            "--agent-option",
            "-a",
            metavar="KEY=VALUE",
            help="An option of every agent, as delta=0.1, or of one, as euler.delta=0.1. "
            "A bonus_scale below 1 gives up the guarantee.",
        ),
    ] = None,
    episodes: Annotated[str, typer.Option(metavar="N", help="Episodes in a run; 1e5 will do.")] = "30000",
    seeds: Annotated[
        str | None, typer.Option(metavar="N", help="Runs of each agent.", show_default="1024, or 128 with --leap")
    ] = None,
    leap: Annotated[
        str | None, typer.Option(metavar="EPS", help="Replan only when a count has grown by this share, as 0.01.")
    ] = None,
    planned_episodes: Annotated[
        str | None, typer.Option(metavar="N", help="The K that agents are told.", show_default="--episodes")
    ] = None,
    record: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="A further array to save, such as policy; regret_by_pair and reports are drawn too."
        ),
    ] = None,
    epsilon: Annotated[
        list[str] | None,
        typer.Option(
            metavar="X", help="Also count the episodes that lose more than this, and find the first certified."
        ),
    ] = None,
    backend: Annotated[
        str, typer.Option(metavar="NAME", help="auto; jax; or the kernel: fused (CPU) or cuda (NVIDIA GPU).")
    ] = "auto",
    workers: flags.Workers = None,
    out: flags.Out = None,
    overwrite: flags.Overwrite = False,
) -> None:
    """Simulate, print a summary, and write result.nc and figures. A KEY given twice runs both values."""
    from rich.console import Console

    from euler_jax.cli import arguments, output, summary
    from euler_jax.plots.curves import check_curves, overview
    from euler_jax.plots.sheets import sheet_names, sheets
    from euler_jax.results import save
    from euler_jax.simulation import simulate

    agents, mdps = arguments.build_agents(agent or ["euler"], agent_option), arguments.build_envs(env, env_option)
    check_curves(len(agents) * len(mdps), "run fewer at a time")
    further = sheet_names(record or (), bool(epsilon))
    folder = output.folder(out, "run", ["result.nc", "regret.png", *(f"{name}.png" for name in further)], overwrite)
    began = time.monotonic()
    could_leap = leap is None and all(each.why_not_leap() is None for each in agents)
    with output.progress("Adding --leap 0.01 can be far quicker, at a small bias." if could_leap else None) as progress:
        result = simulate(
            agents,
            mdps,
            episodes=arguments.value(episodes),
            seeds=(1024 if leap is None else 128) if seeds is None else arguments.value(seeds),
            planned_episodes=None if planned_episodes is None else arguments.value(planned_episodes),
            record=record or (),
            epsilons=[arguments.value(each) for each in epsilon] if epsilon else None,
            leap=None if leap is None else arguments.value(leap),
            backend=backend,
            workers=workers,
            progress=progress,
        )
    seconds = time.monotonic() - began
    save(result, folder / "result.nc", overwrite=overwrite)
    written = [folder / "result.nc"]
    for name, figure in ({"regret": overview(result)} | sheets(result, mdps)).items():
        written.append(folder / f"{name}.png")
        output.save_figure(figure, written[-1], overwrite)

    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)
    for instance in range(len(mdps)):
        summary.show(result.isel(instance=instance), console)
    runs, length = result["first_violation"].size, result.attrs["episodes"]
    console.print(f"{runs:,} runs of {length:,} episodes took {seconds:.1f} s on {result.attrs['device']}.")
    if leap is not None:
        plans = result["plans"].isel(episode=-1).mean().item()
        console.print(f"They leapt at tolerance {result.attrs['leap']:g}, and made {plans:,.0f} plans on average.")
    console.print(f"Wrote {', '.join(map(str, written[:-1]))} and {written[-1]}", soft_wrap=True)
