"""Print and write the results of `euler-jax run` and `euler-jax worst`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from euler_jax import files, stats
from euler_jax.analysis.worst import WorstCase
from euler_jax.cli import output
from euler_jax.cli.description import model_summary
from euler_jax.mdp import MDP, hardness
from euler_jax.mdp.measures import TERMS
from euler_jax.plots.models import portrait
from euler_jax.results import save
from euler_jax.stats.runs import noted, units

WORST_FILES = "model.csv", "model.png", "history.csv", "result.nc"


def show_run(result: xr.Dataset, mdps: Sequence[MDP], seconds: float, *, pool: bool) -> None:
    """Print each model's summary and its tables. With `pool`, the models are one sample."""
    console = output.console()
    subject = _agent(result.isel(agent=0)) if result.sizes["agent"] == 1 else f"{result.attrs['episodes']:,} episodes"
    if pool:
        values = result["optimal_value"].values
        title = f"{subject} on {len(mdps):,} models, with V* from {values.min():.6g} to {values.max():.6g}"
        lines = model_summary(mdps[0])
        _show_tables(result, "instance", console, title, [f"The first is {mdps[0].label}: {lines[0]}", *lines[1:]])
    else:
        for index, mdp in enumerate(mdps):
            runs = result.isel(instance=index)
            title = f"{subject} on {runs['instance'].item()}, V* = {runs['optimal_value'].item():.6g}"
            _show_tables(runs, "seed", console, title, model_summary(mdp))
    count, length = result["first_violation"].size, result.attrs["episodes"]
    console.print(f"{count:,} runs of {length:,} episodes took {seconds:.1f} s on {result.attrs['device']}.")
    if result.attrs["planned_episodes"] == "each":
        console.print("Each checkpoint is the end of a run that was planned for that many episodes.")
    if "leap" in result.attrs:
        plans = result["plans"].isel(episode=-1).mean().item()
        console.print(f"They leapt at tolerance {result.attrs['leap']:g}, and made {plans:,.0f} plans on average.")


def _show_tables(runs: xr.Dataset, over: str, console: Console, title: str, lines: Sequence[str]) -> None:
    console.print(Text(title, "bold"), *lines, sep="\n", soft_wrap=True)
    if "stopped_at" in runs:  # runs that stop sooner have less regret, so that would rank nothing
        console.print(_stopping_table(runs, over))
    elif runs.sizes["agent"] > 1:
        console.print(_ranking_table(runs, over))
    else:
        console.print(_checkpoint_table(runs.isel(agent=0), over))
        if _has_bounds(runs):
            console.print(f"{_broken(runs)} of {runs['first_violation'].size:,} runs ever broke lower <= V* <= upper.")
    if "stopped_at" not in runs and runs.sizes[over] > 1 and not runs["guaranteed"].all():
        console.print(f"With no guarantee, a rare run can get stuck. Intervals allow for it; more {over}s narrow them.")
    console.print()


def _checkpoint_table(runs: xr.Dataset, over: str) -> Table:
    """Tabulate one agent's means at the powers of ten and at the end, or at every checkpoint if there are few."""
    band = stats.confidence_band(runs["regret"], over=over)
    columns = {
        "mean regret": list(map(_number, band["centre"].values)),
        "95% interval": list(map(_interval, band["low"].values, band["high"].values)),
    }
    for name in ("lower", "upper", "simple_regret"):
        if name in runs:
            means = units(runs[name], over).mean(over, skipna=False)
            columns[f"mean {name.replace('_', ' ')}"] = list(map(_number, means.values))
    table = Table(*_right("episode", *columns), box=None)
    episodes = runs["episode"].values
    for row in np.flatnonzero((np.log10(episodes) % 1 == 0) | (episodes == episodes[-1]) | (len(episodes) < 10)):
        table.add_row(f"{episodes[row]:,}", *(column[row] for column in columns.values()))
    return table


def _ranking_table(runs: xr.Dataset, over: str) -> Table:
    """Tabulate the agents from the least mean regret to the most."""
    numbers = _right("mean regret", "95% interval", "behind the best\n(95%, all together)", "runs that\nbroke a bound")
    table = Table(*_right("rank"), Column("agent", overflow="fold"), *numbers, box=None)
    for label, row in stats.ranking(runs["regret"], over=over).to_dict("index").items():
        own = runs.sel(agent=label)
        behind = "" if row["rank"] == 1 else _interval(row["behind_low"], row["behind_high"])
        interval = _interval(row["low"], row["high"])
        table.add_row(_number(row["rank"]), Text(_agent(own)), _number(row["mean"]), interval, behind, _broken(own))
    return table


def _stopping_table(runs: xr.Dataset, over: str) -> Table:
    """Tabulate when each agent stopped. A time beyond the end of the runs is shown as "over" their length."""
    accuracy, end = runs["stop_at"].item(), runs.attrs["episodes"]
    headings = [f"runs that stopped\nat accuracy {accuracy:g}", "median\nepisodes", "(95%)", "runs that\nbroke a bound"]
    if "simple_regret" in runs:
        headings.append("stopped runs with\na larger error")
    table = Table(Column("agent", overflow="fold"), *_right(*headings), box=None)
    for agent in range(runs.sizes["agent"]):
        own = runs.isel(agent=agent)
        stopped = np.isfinite(own["stopped_at"])
        band = stats.stopping_time(own["stopped_at"], over=over)
        times = (band[name].item() for name in ("centre", "low", "high"))
        median, low, high = (f"over {end:,}" if np.isinf(time) else f"{time:,.0f}" for time in times)
        interval = low if low == high else f"{low} to {high}"
        cells = [f"{stopped.sum().item():,} of {stopped.size:,}", median, interval, _broken(own)]
        if "simple_regret" in runs:
            cells.append(f"{(stopped & (own['simple_regret'].isel(episode=-1) > accuracy)).sum().item():,}")
        table.add_row(Text(_agent(own)), *cells)
    return table


def _agent(runs: xr.Dataset) -> str:
    return noted(runs["agent"].item(), runs["caveat"].item())


def _has_bounds(runs: xr.Dataset) -> bool:
    return bool(runs["first_violation"].notnull().all())


def _broken(runs: xr.Dataset) -> str:
    """Count the runs that broke a bound, or return a dash for an agent that has no bounds."""
    return f"{int((runs['first_violation'] > 0).sum()):,}" if _has_bounds(runs) else "-"


def _right(*headings: str) -> list[Column]:
    return [Column(heading, justify="right") for heading in headings]


def _number(value: float) -> str:
    if np.isnan(value):
        return "-"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.5g}"


def _interval(low: float, high: float) -> str:
    return "-" if np.isnan(low) else f"{_number(low)} to {_number(high)}"


def write_worst(found: WorstCase, folder: Path, overwrite: bool) -> None:
    """Write the files of `euler-jax worst` into a folder."""
    model, figure, history, result = (folder / name for name in WORST_FILES)
    found.mdp.to_file(model, overwrite=overwrite)
    save(found.result, result, overwrite=overwrite)
    with files.atomic(history, overwrite=overwrite) as scratch:
        rows = np.c_[1 : len(found.history) + 1, found.history]
        np.savetxt(scratch, rows, "%.10g", ",", header="generation,best_score", comments="")
    caption = f"After {found.result.attrs['episodes']:,} episodes: {'; '.join(_regrets(found))}"
    caption = caption.replace(" ± ", "\N{NO-BREAK SPACE}±\N{NO-BREAK SPACE}")
    output.save_figure(portrait(found.mdp, caption), figure, overwrite)


def show_worst(found: WorstCase, label: str, tried: int) -> None:
    """Print what a search found for the agent `label`, after it tried that many models."""
    mdp, length = found.mdp, found.result.attrs["episodes"]
    how = f"leaping at {found.result.attrs['leap']:g}" if "leap" in found.result.attrs else "played exactly"
    term = hardness(mdp).terms(length)["worst_case"]
    print(f"The worst of {tried:,} models with S = {mdp.states}, A = {mdp.actions} and H = {mdp.horizon}.")
    print(f"Means ± standard errors over {found.result.sizes['seed']:,} fresh runs of {length:,} episodes, {how}:")
    print(*(f"  {line}" for line in _regrets(found)), sep="\n")
    print(f"{label}'s regret is {found.regret / term:.3g} times {TERMS['worst_case'][1]}, where T = K H.")
    if still_rising(found.history):
        print("The score was still rising at the end, so more --generations may find a worse model.")


def still_rising(history: np.ndarray) -> bool:
    """Return whether the last quarter of a search's generations beat the quarter before by over 5%."""
    quarter = len(history) // 4
    if not quarter:
        return False
    before, last = history[-2 * quarter :].reshape(2, quarter).mean(axis=1)
    return last - before > 0.05 * abs(before)


def _regrets(found: WorstCase) -> list[str]:
    lines = [f"{_agent(found.result.isel(agent=0))} has regret {_with_error(found.regret, found.regret_error)}"]
    if found.rival_regret is not None and found.rival_regret_error is not None:
        rival = _agent(found.result.isel(agent=1))
        lines.append(f"{rival} has regret {_with_error(found.rival_regret, found.rival_regret_error)}")
        lines.append(f"the difference is {_with_error(found.score, found.score_error)}")
    return lines


def _with_error(mean: float, error: float) -> str:
    """Write a mean and its standard error, both to the error's second digit."""
    places = int(np.clip(1 - np.floor(np.log10(error)), 0, 6)) if error else 2
    return f"{mean:,.{places}f} ± {error:,.{places}f}"
