"""A sweep as tidy CSV files, and its final regret as a table for a paper."""

import itertools
import textwrap
import warnings
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from euler_jax import checks
from euler_jax.files import checked_path
from euler_jax.plots.canvas import as_text, draw_curve, frame
from euler_jax.plots.styles import curve_styles
from euler_jax.results.variables import CURVE
from euler_jax.stats import tables
from euler_jax.sweep.manifest import seed_array
from euler_jax.sweep.reading import Reader
from euler_jax.sweep.summaries import environments

_ROWS_AT_ONCE = 2**18
TABLES = {"table.md": ("markdown", "\n"), "table.tex": ("latex", "% ")}  # each file's format, and how its note begins


def write_summary(summary: xr.Dataset, path: Path) -> None:
    """A row for each agent, environment, curve and checkpoint. Curves that an agent lacks have no rows."""
    curves = [name for name, variable in summary.data_vars.items() if "statistic" in variable.dims]
    columns = ["agent", "caveat", "environment", "curve", "episode", *summary["statistic"].values, "units", "over"]
    with path.open("w", encoding="utf-8", newline="") as file:
        for agent in range(summary.sizes["agent"]):
            own = _as_text(summary.isel(agent=[agent]), "agent", "environment", "caveat")
            table = own[curves].to_dataarray("curve").to_dataset("statistic").assign(units=own["units"])
            frame = table.to_dataframe(["agent", "environment", "curve", "episode"]).reset_index()
            _append(frame.dropna(subset="mean")[columns], file)


def write_runs(folder: Path, path: Path, partial: bool) -> None:
    """A row for each run and checkpoint, with a column for each curve. What was not measured is an empty cell."""
    with path.open("w", encoding="utf-8", newline="") as file:
        for piece in Reader(checked_path("folder", folder), partial).pieces():
            runs = _as_text(piece.runs, "agent", "instance").reset_coords(drop=True)
            runs = runs[[name for name, variable in runs.data_vars.items() if variable.dims == CURVE]]
            step = max(1, _ROWS_AT_ONCE * runs.sizes["seed"] // runs["regret"].size)
            for start in range(0, runs.sizes["seed"], step):
                frame = runs.isel(seed=slice(start, start + step)).to_dataframe(CURVE)
                frame = frame.astype({name: "Int64" for name in ("violations", "plans", "switches") if name in frame})
                _append(frame.reset_index(), file)


def regret_tables(folder: Path, summary: xr.Dataset, partial: bool) -> dict[str, str]:
    """The text of each of `TABLES`: what `stats.table` gives, with a column for each of the summary's environments."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the sweep in .* is incomplete")  # the summary has said so
        samples = _final_regret(Reader(checked_path("folder", folder), partial))
    level, heads = summary.attrs["level"], summary["environment"].values.tolist()
    columns, rows = [tables.column(sample, level) for sample in samples], tables.row_labels(summary)
    over = " or ".join(f"{unit}s" for unit in dict.fromkeys(summary["over"].values))
    note = f"Mean regret after {summary['episode'].values[-1]:,} episodes, with its {level:.0%} t interval over {over}."
    note += f" Leaping at {summary.attrs['leap']:g}." if "leap" in summary.attrs else ""
    note += " Bold: the lowest and its ties." + " A dash: runs are missing." * (summary.attrs["missing_runs"] > 0)
    return {
        name: f"{tables.written(rows, heads, columns, form)}{lead}{note}\n" for name, (form, lead) in TABLES.items()
    }


def _final_regret(reader: Reader) -> list[np.ndarray]:
    """For each environment, [agent, unit]. Ties are judged in pairs, for which a summary's moments will not do."""
    manifest, seeds = reader.manifest, seed_array(reader.manifest.seeds)
    checks.memory("the table", 16 * manifest.runs.size, "summary.csv has its means and intervals")
    final = np.full((len(manifest.agents), len(manifest.instances), len(seeds)), np.nan)
    for runs, agents, instances, _ in reader.pieces():
        where = np.ix_(np.array(agents), np.array(instances), np.searchsorted(seeds, runs["seed"].values))
        final[where] = runs["regret"].values[..., -1]
    members: dict[tuple[str, bool], list[int]] = {}
    for instance, environment in enumerate(environments(manifest)):
        members.setdefault(environment, []).append(instance)
    return [final[:, own].mean(axis=2) if is_sample else final[:, own[0]] for (_, is_sample), own in members.items()]


def _append(frame: Any, file: TextIO) -> None:
    frame.to_csv(file, header=file.tell() == 0, index=False, lineterminator="\n")


def _as_text(dataset: xr.Dataset, *labels: Hashable) -> xr.Dataset:
    """An apostrophe keeps a spreadsheet from reading a label as a formula, a number or a date."""
    return dataset.assign_coords(
        {
            name: (dataset[name].dims, [f"'{x}" if x and not x[0].isalpha() else x for x in dataset[name].values])
            for name in labels
        }
    )


_CURVES_A_PANEL, _ROWS_A_PAGE = 10, 4
Row = tuple[int, slice]  # an environment, and some agents


def page_rows(agents: int, environments: int) -> Iterator[list[Row]]:
    starts = range(0, agents, _CURVES_A_PANEL)
    rows = ((place, slice(first, first + _CURVES_A_PANEL)) for place in range(environments) for first in starts)
    while page := list(itertools.islice(rows, _ROWS_A_PAGE)):
        yield page


def page(summary: xr.Dataset, rows: list[Row]) -> Figure:
    """Mean regret and its band, on linear and on logarithmic axes."""
    figure = Figure(figsize=(13, 3.7 * len(rows)), layout="constrained")
    for (environment, agents), (left, right) in zip(rows, figure.subplots(len(rows), 2, squeeze=False), strict=True):
        part = summary.isel(environment=environment, agent=agents)
        _draw(part, left, log="leap" in part.attrs)  # on a linear axis, a leapt run would learn within one pixel
        lines = _draw(part, right, log=True)
        left.set_title(textwrap.fill(part["environment"].item(), 60), parse_math=False, fontsize="medium")
        left.set_ylabel("cumulative regret")
        left.set_ylim(0, None)
        right.set_yscale("log" if (part["regret"].sel(statistic="mean") > 0).any() else "linear")
        labels = [_label(part.isel(agent=row)) for row in range(part.sizes["agent"])]
        style = {"fontsize": "small", "title_fontsize": "small", "frameon": False, "alignment": "left"}
        as_text(right.legend(lines, labels, title=_caption(part), loc="upper left", bbox_to_anchor=(1, 1), **style))
    return figure


def _draw(part: xr.Dataset, ax: Axes, *, log: bool) -> list[Line2D]:
    bands = part["regret"].to_dataset("statistic").rename(mean="centre")
    lines = [draw_curve(ax, bands.isel(agent=row), style, floor=0) for row, style in enumerate(curve_styles(part, 1))]
    ax.set_xscale("log" if log else "linear")
    frame(ax, part.attrs["planned_episodes"])
    return lines


def _label(curve: xr.Dataset) -> str:
    notes = [curve["caveat"].item(), "" if curve["runs"] else "no finished run"]
    return textwrap.fill(curve["agent"].item() + "".join(f" [{note}]" for note in notes if note), 45)


def _caption(part: xr.Dataset) -> str:
    fewest, most = part["units"].min().item(), part["units"].max().item()
    count = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
    lines = [f"mean of {count} {part['over'].item()}s, {100 * part.attrs['level']:g}% confidence band"]
    if most == 1:
        lines = [f"one {part['over'].item()}"]
    if "leap" in part.attrs:
        lines.append(f"leaping at tolerance {part.attrs['leap']:g}")
    if part.attrs["missing_runs"]:
        lines.append("from an incomplete sweep")
    return "\n".join(lines)
