"""The tables that `euler-jax run` prints."""

import numpy as np
import xarray as xr
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from euler_jax import stats


def show(runs: xr.Dataset, console: Console) -> None:
    """One instance: a lone agent's course, or a ranking of several."""
    alone = runs.sizes["agent"] == 1
    subject = _agent(runs.isel(agent=0)) if alone else f"{runs['episode'][-1].item():,} episodes"
    title = f"{subject} on {runs['instance'].item()}, V* = {runs['optimal_value'].item():.6g}"
    console.print(Text(title, "bold"), soft_wrap=True)
    console.print(_course(runs.isel(agent=0)) if alone else _ranking(runs))
    if alone and _bounded(runs):
        console.print(f"{_broken(runs)} of {runs.sizes['seed']:,} runs ever broke lower <= V* <= upper.")
    console.print()


def _course(runs: xr.Dataset) -> Table:
    """At the powers of ten, and at the end."""
    table = Table(*_right("episode", "mean regret", "± (95%)", "mean lower", "mean upper"), box=None)
    band, episodes = stats.confidence_band(runs["regret"]), runs["episode"].values
    lower, upper = (runs[name].mean("seed", skipna=False) for name in ("lower", "upper"))
    columns = band["centre"], band["high"] - band["centre"], lower, upper
    for row in np.flatnonzero((np.log10(episodes) % 1 == 0) | (episodes == episodes[-1])):
        table.add_row(f"{episodes[row]:,}", *(_number(column[row].item()) for column in columns))
    return table


def _ranking(runs: xr.Dataset) -> Table:
    numbers = _right("mean regret", "± (95%)", "behind the best\n(paired, 95%)", "runs that\nbroke a bound")
    table = Table(*_right("rank"), Column("agent", overflow="fold"), *numbers, box=None)
    for label, row in stats.ranking(runs["regret"]).to_dict("index").items():
        own = runs.sel(agent=label)
        behind = "" if row["rank"] == 1 else f"{_number(row['behind_low'])} to {_number(row['behind_high'])}"
        spread = _number(row["high"] - row["mean"])
        table.add_row(str(row["rank"]), Text(_agent(own)), _number(row["mean"]), spread, behind, _broken(own))
    return table


def _agent(runs: xr.Dataset) -> str:
    return runs["agent"].item() + (f" [{runs['caveat'].item()}]" if runs["caveat"].item() else "")


def _bounded(runs: xr.Dataset) -> bool:
    return bool(runs["first_violation"].notnull().all())


def _broken(runs: xr.Dataset) -> str:
    return f"{int((runs['first_violation'] > 0).sum()):,}" if _bounded(runs) else "-"


def _right(*headings: str) -> list[Column]:
    return [Column(heading, justify="right") for heading in headings]


def _number(value: float) -> str:
    return "-" if np.isnan(value) else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.5g}"
