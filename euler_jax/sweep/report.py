"""Write the files of `euler-jax report`: tidy CSV tables, tables for a paper, and figures."""

import itertools
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from euler_jax import checks
from euler_jax.plots.canvas import as_text, draw_curve, episode_label, frame
from euler_jax.plots.styles import curve_styles, full_labels
from euler_jax.results.variables import CURVE
from euler_jax.stats import stopping_time, tables
from euler_jax.stats.runs import leap_text, noted, planned_text
from euler_jax.sweep.manifest import seed_array
from euler_jax.sweep.reading import Reader
from euler_jax.sweep.summaries import Environments

TABLES = {"table.md": ("markdown", "\n"), "table.tex": ("latex", "% ")}  # each file's format, and how its note begins
_ROWS_AT_ONCE = 2**18
_CURVES_PER_PANEL = 10
_ROWS_PER_PAGE = 4
Row = tuple[int, slice]  # A row of a figure shows one environment and some agents.


def write_summary(summary: xr.Dataset, path: Path) -> None:
    """Write a row for each agent, environment, curve and checkpoint. A curve that an agent lacks has no rows."""
    curves = [name for name, variable in summary.data_vars.items() if "statistic" in variable.dims]
    columns = ["agent", "caveat", "environment", "curve", "episode", *summary["statistic"].values, "units", "over"]
    with path.open("w", encoding="utf-8", newline="") as file:
        for agent in range(summary.sizes["agent"]):
            own = _with_quoted_labels(summary.isel(agent=[agent]))
            table = own[curves].to_dataarray("curve").to_dataset("statistic").assign(units=own["units"])
            rows = table.to_dataframe(["agent", "environment", "curve", "episode"]).reset_index()
            _append(rows.dropna(subset="mean").reindex(columns=columns), file)


def write_runs(reader: Reader, path: Path) -> None:
    """Write a row for each run and checkpoint, with a column for each curve. What was not measured is an empty cell."""
    with path.open("w", encoding="utf-8", newline="") as file:
        for piece in reader.pieces():
            runs = _with_quoted_labels(piece.runs).reset_coords(drop=True)
            runs = runs[[name for name, found in runs.data_vars.items() if found.dims == CURVE or name == "stopped_at"]]
            step = max(1, _ROWS_AT_ONCE * runs.sizes["seed"] // runs["regret"].size)
            for start in range(0, runs.sizes["seed"], step):
                rows = runs.isel(seed=slice(start, start + step)).to_dataframe(CURVE)
                counts = {name: "Int64" for name in ("violations", "plans", "switches") if name in rows}
                _append(rows.astype(counts).reset_index(), file)


def write_stopping_times(reader: Reader, summary: xr.Dataset, path: Path) -> None:
    """Write each agent's median stopping time on each environment. Runs that never stopped are censored."""
    labels = _with_quoted_labels(summary)
    with path.open("w", encoding="utf-8", newline="") as file:
        for index, times in enumerate(_last_values(reader, "stopped_at")):
            over = summary["over"].values[index]
            sample = times if over == "instance" else times.isel(instance=0)
            found = stopping_time(sample, level=summary.attrs["level"], over=over)
            described = {
                "agent": labels["agent"].values,
                "caveat": labels["caveat"].values,
                "environment": labels["environment"].values[index],
                "stop_at": summary["stop_at"].item(),
                "episodes": summary["episode"].values[-1],
            }
            columns = {"stopped": "stopped", "median": "centre", "low": "low", "high": "high"}
            measured = {column: found[name].values for column, name in columns.items()}
            _append(pd.DataFrame(described | measured | {"units": sample.sizes[over], "over": over}), file)


def regret_tables(reader: Reader, summary: xr.Dataset) -> dict[str, str]:
    """Return the text of each of `TABLES`: what `stats.table` gives, with a column for each environment."""
    level = summary.attrs["level"]
    columns = []
    for index, regret in enumerate(_last_values(reader, "regret")):
        described, over = summary["regret"].isel(environment=index, episode=-1, statistic=0), summary["over"][index]
        sample = regret.mean("seed" if over == "instance" else "instance", skipna=False)
        columns.append(tables.column(sample.assign_coords(described.coords), over.item(), level))
    units = " or ".join(f"{unit}s" for unit in dict.fromkeys(summary["over"].values))
    length = summary["episode"].values[-1]
    notes = [f"Mean regret after {length:,} episodes, with its {level:.0%} interval over {units}"]
    notes += [caveat.capitalize() for caveat in _caveats(summary)]
    notes.append("Bold: the lowest and its ties")
    if summary.attrs["missing_runs"]:
        notes.append("A dash: runs are missing")
    rows, heads = tables.row_labels(summary), summary["environment"].values.tolist()
    return {
        name: f"{tables.written(rows, heads, columns, form)}{lead}{'. '.join(notes)}.\n"
        for name, (form, lead) in TABLES.items()
    }


def _last_values(reader: Reader, name: str) -> list[xr.DataArray]:
    """Read each run's value at the last checkpoint, as an array [agent, instance, seed] for each environment.

    Paired differences and medians cannot be computed from a summary's moments.
    """
    manifest = reader.manifest
    seeds = seed_array(manifest.seeds)
    checks.memory("a number for each run", 16 * manifest.runs.size, "summary.csv has the means and intervals")
    last = np.full((len(manifest.agents), len(manifest.instances), len(seeds)), np.nan)
    for piece in reader.pieces():
        last[piece.place(seeds)] = piece.runs[name].isel(episode=-1, missing_dims="ignore").values
    environment = Environments.of(manifest).of_instance
    members = np.split(np.argsort(environment, kind="stable"), np.cumsum(np.bincount(environment))[:-1])
    return [xr.DataArray(last[:, own], dims=("agent", "instance", "seed"), name=name) for own in members]


def _caveats(summary: xr.Dataset) -> list[str]:
    """List what a reader of the regret must know about how the runs were made."""
    caveats = [leap_text(summary)]
    if summary["stop_at"].item():
        caveats.append(f"regret is counted until a run stops at accuracy {summary['stop_at'].item():g}")
    return list(filter(None, caveats))


def _append(rows: pd.DataFrame, file: TextIO) -> None:
    rows.to_csv(file, header=file.tell() == 0, index=False, lineterminator="\n")


def _with_quoted_labels(dataset: xr.Dataset) -> xr.Dataset:
    """Put an apostrophe before each label that a spreadsheet could read as a formula, a number or a date."""
    names = [name for name in ("agent", "instance", "environment", "caveat") if name in dataset.coords]
    quoted = {name: [f"'{x}" if x and not x[0].isalpha() else x for x in dataset[name].values] for name in names}
    return dataset.assign_coords({name: (dataset[name].dims, labels) for name, labels in quoted.items()})


def page_rows(agents: int, environments: int) -> Iterator[list[Row]]:
    """Yield the rows of panels on each page of figures."""
    starts = range(0, agents, _CURVES_PER_PANEL)
    rows = ((index, slice(first, first + _CURVES_PER_PANEL)) for index in range(environments) for first in starts)
    while page := list(itertools.islice(rows, _ROWS_PER_PAGE)):
        yield page


def page(summary: xr.Dataset, rows: list[Row]) -> Figure:
    """Draw the mean regret and its band, on linear axes at the left and on logarithmic axes at the right."""
    agent_labels = full_labels(summary, "agent")
    figure = Figure(figsize=(13, 3.7 * len(rows)), layout="constrained")
    for (environment, agents), (left, right) in zip(rows, figure.subplots(len(rows), 2, squeeze=False), strict=True):
        part = summary.isel(environment=environment, agent=agents)
        _draw(part, left, log="leap" in part.attrs)  # on a linear axis, a leaping run would learn within one pixel
        lines = _draw(part, right, log=True)
        left.set_title(textwrap.fill(part["environment"].item(), 60), parse_math=False, fontsize="medium")
        left.set_ylabel("cumulative regret")
        left.set_ylim(0, None)
        right.set_yscale("log" if (part["regret"].sel(statistic="mean") > 0).any() else "linear")
        labels = [_label(label, part.isel(agent=row)) for row, label in enumerate(agent_labels[agents])]
        style = {"fontsize": "small", "title_fontsize": "small", "frameon": False, "alignment": "left"}
        as_text(right.legend(lines, labels, title=_caption(part), loc="upper left", bbox_to_anchor=(1, 1), **style))
    return figure


def _draw(part: xr.Dataset, ax: Axes, *, log: bool) -> list[Line2D]:
    bands = part["regret"].to_dataset("statistic").rename(mean="centre")
    styles = enumerate(curve_styles(part, 1))
    lines = [draw_curve(ax, bands.isel(agent=row), style, floor=0, whole=False) for row, style in styles]
    ax.set_xscale("log" if log else "linear")
    ax.set_xlabel(episode_label(planned_text(part)))
    frame(ax)
    return lines


def _label(agent: str, curve: xr.Dataset) -> str:
    label = noted(agent, curve["caveat"].item())
    return textwrap.fill(label if curve["runs"] else noted(label, "no finished run"), 45)


def _caption(part: xr.Dataset) -> str:
    fewest, most = part["units"].min().item(), part["units"].max().item()
    count = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
    lines = [f"mean of {count} {part['over'].item()}s, {100 * part.attrs['level']:g}% confidence band"]
    if most == 1:
        lines = [f"one {part['over'].item()}"]
    lines += _caveats(part)
    if part.attrs["missing_runs"]:
        lines.append("from an incomplete sweep")
    return "\n".join(lines)
