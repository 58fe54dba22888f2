"""`euler-jax run`."""

import time
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
import xarray as xr
from matplotlib.figure import Figure
from rich.console import Console
from rich.table import Table
from rich.text import Text

from euler_jax import plots, stats
from euler_jax.cli import arguments, output
from euler_jax.plots.curves import check_curves
from euler_jax.results import save
from euler_jax.simulation import simulate


def run(
    env: arguments.Env = "river_swim",
    env_option: arguments.EnvOptions = None,
    agent: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="The agent; may be repeated.", show_default="euler")
    ] = None,
    agent_option: Annotated[
        list[str] | None,
        typer.Option(
            "--agent-option",
            "-a",
            metavar="KEY=VALUE",
            help="An option of the agent, as delta=0.1. A bonus_scale below 1 gives up the guarantee.",
        ),
    ] = None,
    episodes: Annotated[str, typer.Option(metavar="N", help="Episodes in a run; 1e5 will do.")] = "30000",
    seeds: Annotated[str, typer.Option(metavar="N", help="Runs of each agent on each environment.")] = "1024",
    planned_episodes: Annotated[
        str | None, typer.Option(metavar="N", help="The K that agents are told.", show_default="--episodes")
    ] = None,
    record: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A further array to save, such as policy or visits.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="Cores or accelerators to use.", show_default="all")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write.", show_default="a new folder in results/")
    ] = None,
    overwrite: output.Overwrite = False,
) -> None:
    """Simulate, print a summary, and write result.nc and regret.png. A KEY given twice runs both values."""
    agents, mdps = arguments.build_agents(agent or ["euler"], agent_option), arguments.build_envs(env, env_option)
    check_curves(len(agents) * len(mdps), "run fewer at a time")
    folder = output.folder(out, "run", ["result.nc", "regret.png"], overwrite)
    began = time.monotonic()
    result = simulate(
        agents,
        mdps,
        episodes=arguments.value(episodes),
        seeds=arguments.value(seeds),
        planned_episodes=None if planned_episodes is None else arguments.value(planned_episodes),
        record=record or (),
        workers=workers,
        progress=output.progress(),
    )
    seconds = time.monotonic() - began
    save(result, folder / "result.nc", overwrite=overwrite)
    output.save_figure(_figure(result), folder / "regret.png", overwrite)

    console = Console(markup=False, highlight=False, emoji=False)
    for one_agent, instance in np.ndindex(len(agents), len(mdps)):
        _summarise(result.isel(agent=one_agent, instance=instance), console)
    runs, length = result["first_violation"].size, result.attrs["episodes"]
    console.print(f"{runs:,} runs of {length:,} episodes took {seconds:.1f} s on {result.attrs['device']}.")
    console.print(f"Wrote {folder / 'result.nc'} and {folder / 'regret.png'}", soft_wrap=True)


def _figure(result: xr.Dataset) -> Figure:
    bounded = bool(result["upper"].notnull().any())
    figure = Figure(figsize=(5 * (2 + bounded), 4), layout="constrained")
    linear, logarithmic, *rest = figure.subplots(1, 2 + bounded)
    plots.regret(result, linear)
    plots.regret(result, logarithmic, band="quantile", log=bool((result["regret"] > 0).any()))
    if bounded:
        plots.bounds(result, rest[0])
    return figure


def _summarise(runs: xr.Dataset, console: Console) -> None:
    """One agent on one instance, at the powers of ten and at the end."""
    caveat = f" [{runs['caveat'].item()}]" if runs["caveat"].item() else ""
    title = f"{runs['agent'].item()}{caveat} on {runs['instance'].item()}, V* = {runs['optimal_value'].item():.6g}"
    console.print(Text(title, "bold"), soft_wrap=True)
    table = Table(box=None)
    for heading in ("episode", "mean regret", "± (95%)", "mean lower", "mean upper"):
        table.add_column(heading, justify="right")
    band, episodes = stats.confidence_band(runs["regret"]), runs["episode"].values
    lower, upper = (runs[name].mean("seed", skipna=False) for name in ("lower", "upper"))
    columns = band["centre"], band["high"] - band["centre"], lower, upper
    for row in np.flatnonzero((np.log10(episodes) % 1 == 0) | (episodes == episodes[-1])):
        table.add_row(f"{episodes[row]:,}", *(_number(column[row].item()) for column in columns))
    console.print(table)
    if upper.notnull().any():
        broken = int((runs["first_violation"] > 0).sum())
        console.print(f"{broken:,} of {runs.sizes['seed']:,} runs ever broke lower <= V* <= upper.")
    console.print()


def _number(value: float) -> str:
    return "-" if np.isnan(value) else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
