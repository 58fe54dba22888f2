"""Figures of a sweep's summary: a row of panels for each environment."""

import itertools
import textwrap
from collections.abc import Iterator

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from euler_jax.plots.canvas import as_text, draw_curve, frame
from euler_jax.plots.styles import curve_styles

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
