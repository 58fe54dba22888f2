"""The commands and their flags. Each command imports its work as it runs, so that `--help` loads none of it."""

import itertools
import shlex
import time
import warnings
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import euler_jax as ej

app = typer.Typer(
    help="Simulate exploration in finite-horizon tabular MDPs, with exact regret.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

_MOST_PAGES = 25
_MOST_MODELS = 8
_ENV_HELP = "A name from `euler-jax list`, a .csv or .npz file, or a Gymnasium id such as FrozenLake-v1."
Words = list[str] | None
EnvOptions = Annotated[
    Words, Option("--env-option", "-e", metavar="KEY=VALUE", help="An option of the environment, as horizon=10.")
]
Backend = Annotated[str, Option(metavar="NAME", help="auto; jax; or the kernel: fused (CPU) or cuda (NVIDIA GPU).")]
Workers = Annotated[int | None, Option(metavar="N", help="Cores or accelerators to use.", show_default="all")]
Out = Annotated[Path | None, Option(metavar="DIR", help="Where to write.", show_default="a new folder in results/")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace files that are already in the folder.")]
SweepFolder = Annotated[Path, Argument(metavar="DIR", help="The sweep's folder.")]


@app.command("run")
def run(
    env: Annotated[str, Option(metavar="NAME", help=_ENV_HELP)] = "river_swim",
    env_option: EnvOptions = None,
    instances: Annotated[
        str | None, Option(metavar="N", help="Run a sample of this many models of a random family, and pool them.")
    ] = None,
    agent: Annotated[Words, Option(metavar="NAME", help="The agent; may be repeated.", show_default="euler")] = None,
    agent_option: Annotated[
        Words,
        Option(
            "--agent-option",
            "-a",
            metavar="KEY=VALUE",
            help="An option of every agent, as delta=0.1, or of one, as euler.delta=0.1. "
            "A bonus_scale below 1 gives up the guarantee.",
        ),
    ] = None,
    episodes: Annotated[str, Option(metavar="N", help="Episodes in a run; 1e5 will do.")] = "30000",
    seeds: Annotated[
        str | None,
        Option(metavar="N", help="Runs of each agent.", show_default="1024; 128 with --leap; 1 with --instances"),
    ] = None,
    checkpoints: Annotated[
        str | None, Option(metavar="N,N,...", help="The episodes at which to report.", show_default="20 a decade")
    ] = None,
    leap: Annotated[
        str | None, Option(metavar="EPS", help="Replan only when a count has grown by this share, as 0.01.")
    ] = None,
    planned_episodes: Annotated[
        str | None,
        Option(
            metavar="N",
            help="The K that agents are told. With each, every checkpoint is the end of a run of its own.",
            show_default="--episodes",
        ),
    ] = None,
    stop_at: Annotated[
        str | None, Option(metavar="X", help="Stop a run once its agent can certify this accuracy.")
    ] = None,
    check_bounds: Annotated[
        str, Option(metavar="WHERE", help="Check the bounds at the reachable steps and states, or everywhere.")
    ] = "reachable",
    record: Annotated[
        Words, Option(metavar="NAME", help="A further array to save, such as policy or simple_regret.")
    ] = None,
    epsilon: Annotated[
        Words,
        Option(metavar="X", help="Count the episodes that lose more than this, and find the first certified."),
    ] = None,
    backend: Backend = "auto",
    workers: Workers = None,
    out: Out = None,
    overwrite: Overwrite = False,
) -> None:
    """Simulate, print a summary, and write result.nc and figures. A KEY given twice runs both values."""
    from euler_jax.cli import arguments, output, summaries
    from euler_jax.plots.curves import check_curves, overview
    from euler_jax.plots.records import recorded_figure_names, recorded_figures

    pool = instances is not None
    agents = arguments.build_agents(agent or ["euler"], agent_option)
    mdps = arguments.build_sample(env, env_option, instances) if pool else arguments.build_envs(env, env_option)
    check_curves(len(agents) * (1 if pool else len(mdps)), "run fewer at a time")
    figure_names = ["regret", *recorded_figure_names(record or (), bool(epsilon), pool=pool)]
    destination = output.Destination(out, "run", ["result.nc", *(f"{name}.png" for name in figure_names)], overwrite)
    default_seeds = 1 if pool else 1024 if leap is None else 128
    could_leap = leap is None and all(each.why_not_leap() is None for each in agents)
    began = time.monotonic()
    with output.progress("Adding --leap 0.01 can be far quicker, at a small bias." if could_leap else None) as progress:
        result = ej.simulate(
            agents,
            mdps,
            episodes=arguments.value(episodes),
            seeds=default_seeds if seeds is None else arguments.value(seeds),
            checkpoints=None if checkpoints is None else list(map(arguments.value, checkpoints.split(","))),
            planned_episodes=arguments.value(planned_episodes),
            stop_at=arguments.value(stop_at),
            check_bounds=check_bounds,
            record=record or (),
            epsilons=list(map(arguments.value, epsilon)) if epsilon else None,
            leap=arguments.value(leap),
            backend=backend,
            workers=workers,
            progress=progress,
        )
    seconds = time.monotonic() - began
    with destination.claimed() as folder:
        ej.save(result, folder / "result.nc", overwrite=overwrite)
        figures = {"regret": overview(result, pool=pool)} | recorded_figures(result, mdps, pool=pool)
        for name, figure in figures.items():
            output.save_figure(figure, folder / f"{name}.png", overwrite)
    summaries.show_run(result, mdps, seconds, pool=pool)
    *others, last = (str(folder / name) for name in ("result.nc", *(f"{name}.png" for name in figures)))
    print(f"Wrote {', '.join(others)} and {last}")


@app.command("sweep")
def sweep(
    spec: Annotated[Path, Argument(metavar="SPEC", help="A TOML file. An import path in it runs that code.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="The folder to fill, or to go on with.")] = None,
    shard: Annotated[str | None, Option(metavar="I/N", help="Do only part I of N, counting from 0.")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler.")] = None,
    workers: Workers = None,
    save_every: Annotated[
        float | None, Option(metavar="SECONDS", help="How long work may go unsaved.", show_default="60")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the size and a measured time; write nothing.")] = False,
) -> None:
    """Run a grid of agents, environments and seeds into a folder. Run it again to do only what is missing."""
    from euler_jax.cli import output

    if dry_run:
        if scheduler is not None or save_every is not None:
            raise ej.InputError("--dry-run times this machine and saves nothing; drop --scheduler and --save-every")
        print(ej.sweep.estimate(spec, out, shard=shard, workers=workers))
        return
    if out is None:
        raise ej.InputError("--out is missing; name the folder to fill, or add --dry-run")
    saving = {} if save_every is None else {"save_every": save_every}
    with output.progress() as progress:
        state = ej.sweep.run(spec, out, shard=shard, scheduler=scheduler, workers=workers, progress=progress, **saving)
    print(f"The sweep in {out} is {state}.")
    if state.complete:
        print(f"For figures and tables: euler-jax report {shlex.quote(str(out))}")


@app.command("status")
def status(folder: SweepFolder) -> None:
    """Check every shard of a sweep, and say how far it has come."""
    state = ej.sweep.status(folder)
    print(f"The sweep in {folder} is {state}.")
    each = f"{state.runs // len(state.by_agent):,}"
    for label, finished in state.by_agent.items():
        print(f"  {finished:>{len(each)},} of {each}  {label}")
    for path in state.damaged:
        print(f"{path} is damaged; run the sweep again to redo it.")
    for path in state.earlier:
        print(f"An earlier form of it opens as {path}")


@app.command("report")
def report(
    folder: SweepFolder,
    runs: Annotated[bool, Option("--runs", help="Also write runs.csv: a row for each run and checkpoint.")] = False,
    partial: Annotated[bool, Option("--partial", help="Take what there is of an incomplete sweep.")] = False,
    out: Out = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a sweep's mean curves to summary.csv, and its regret to regret.png, table.md and table.tex."""
    from euler_jax import files
    from euler_jax.cli import output
    from euler_jax.sweep import reading, summaries
    from euler_jax.sweep import report as reports

    reader = reading.Reader(files.checked_path("folder", folder), partial)
    summary = summaries.summarise(reader, level=0.95)
    writers = {"summary.csv": lambda path: reports.write_summary(summary, path)}
    if runs:
        writers["runs.csv"] = lambda path: reports.write_runs(reader, path)
    pages = reports.page_rows(summary.sizes["agent"], summary.sizes["environment"])
    for number, rows in enumerate(itertools.islice(pages, _MOST_PAGES), 1):
        name = "regret.png" if number == 1 else f"regret-{number}.png"
        writers[name] = lambda path, rows=rows: reports.page(summary, rows).savefig(path, dpi=output.DPI)
    try:
        for name, text in reports.regret_tables(reader, summary).items():
            writers[name] = lambda path, text=text: path.write_text(text, encoding="utf-8")
        if "stopped" in summary:
            writers["stopping.csv"] = lambda path: reports.write_stopping_times(reader, summary, path)
    except ej.InputError as error:  # these alone need a number for each run, and the rest is worth having without them
        warnings.warn(f"no table was written: {error}", stacklevel=1)
    with output.Destination(out, "report", list(writers), overwrite).claimed() as out:
        for name, write in writers.items():
            with files.atomic(out / name, overwrite=overwrite) as scratch:
                write(scratch)
    print(f"Wrote {', '.join(writers)} in {out}")
    if next(pages, None):
        print(f"Only the first {_MOST_PAGES} figures are drawn; summary.csv has every curve.")


@app.command("worst")
def worst(
    agent: Annotated[
        Words, Option(metavar="NAME", help="The agent whose regret to maximise.", show_default="euler")
    ] = None,
    against: Annotated[Words, Option(metavar="NAME", help="A rival, whose regret is taken from the agent's.")] = None,
    agent_option: Annotated[
        Words,
        Option(
            "--agent-option",
            "-a",
            metavar="KEY=VALUE",
            help="An option of both agents, as delta=0.1; of one, as euler.delta=0.1; "
            "or of the rival alone, as against.delta=0.1.",
        ),
    ] = None,
    states: Annotated[int, Option(metavar="S", help="States of the model.")] = 3,
    actions: Annotated[int, Option(metavar="A", help="Actions in each state.")] = 2,
    horizon: Annotated[int, Option(metavar="H", help="Steps in an episode.")] = 8,
    episodes: Annotated[str, Option(metavar="N", help="Episodes in a run.")] = "1e6",
    leap: Annotated[
        str, Option(metavar="EPS", help="The search's tolerance, or none. The answer is measured at a tenth.")
    ] = "0.1",
    seed: Annotated[int, Option(metavar="N", help="The search's seed; another may find a worse model.")] = 0,
    generations: Annotated[int, Option(metavar="N", help="Batches of models to try.")] = 200,
    population: Annotated[int, Option(metavar="N", help="Models in a batch.")] = 64,
    search_seeds: Annotated[int, Option(metavar="N", help="Runs of each of those models.")] = 1,
    seeds: Annotated[str, Option(metavar="N", help="Fresh runs that measure the model found.")] = "256",
    backend: Backend = "auto",
    workers: Workers = None,
    out: Out = None,
    overwrite: Overwrite = False,
) -> None:
    """Search for the model on which an agent does worst, and write model.csv, model.png, history.csv and result.nc."""
    from euler_jax.cli import arguments, output, summaries

    player, *rivals = arguments.build_opponents(agent or ["euler"], against or [], agent_option or [])
    destination = output.Destination(out, "worst", summaries.WORST_FILES, overwrite)
    began = time.monotonic()
    with output.progress("Fewer --episodes or --generations would be quicker.") as progress:
        found = ej.worst_mdp(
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
    with destination.claimed() as folder:
        summaries.write_worst(found, folder, overwrite)
    summaries.show_worst(found, player.label, generations * population)
    print(f"It took {seconds:.1f} s on {found.result.attrs['device']}.")
    print(f"Wrote {', '.join(summaries.WORST_FILES)} in {folder}")


@app.command("describe")
def describe(
    name: Annotated[str | None, Argument(metavar="[ENV]", help=_ENV_HELP, show_default="river_swim")] = None,
    env: Annotated[str | None, Option(metavar="NAME", help="The same as ENV.")] = None,
    env_option: EnvOptions = None,
    episodes: Annotated[str, Option(metavar="N", help="The K at which to work out the bounds' terms.")] = "1e6",
    figure: Annotated[bool, Option(help="Draw the optimal values and policy.")] = True,
    out: Out = None,
    overwrite: Overwrite = False,
) -> None:
    """Print an environment's optimal value and hardness, and draw its values and policy in model.png."""
    from euler_jax import checks
    from euler_jax.cli import arguments, description, output

    if name is not None and env is not None:
        raise ej.InputError(f"both {name} and --env {env} were given; name one environment")
    if not figure and (out or overwrite):
        raise ej.InputError("--no-figure leaves nothing to write; drop it, or drop --out and --overwrite")
    count = checks.whole("--episodes", arguments.value(episodes))
    mdps = arguments.build_envs(name or env or "river_swim", env_option)
    if figure and len(mdps) > _MOST_MODELS:
        raise ej.InputError(f"that is {len(mdps)} models, and a figure holds {_MOST_MODELS}; add --no-figure")
    destination = output.Destination(out, "describe", ["model.png"], overwrite) if figure else None
    for mdp in mdps:
        description.show_model(mdp, count)
    if destination is not None:
        with destination.claimed() as folder:
            output.save_figure(description.draw_models(mdps), folder / "model.png", overwrite)
        print(f"Wrote {folder / 'model.png'}")


@app.command("list")
def list_choices() -> None:
    """Show the agents and environments, with their options and defaults."""
    from euler_jax.cli import description

    description.show_choices()
