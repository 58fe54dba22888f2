"""Figures of a result: curves over episodes, with bands over seeds."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from euler_jax import checks, stats
from euler_jax.checks import InputError
from euler_jax.plots.canvas import add_legend, as_text, axes, draw_curve, frame, wrapped
from euler_jax.plots.styles import curve_styles
from euler_jax.plots.ticks import keep_apart

_MOST_CURVES = 24
_BANDS = {"confidence": stats.confidence_band, "quantile": stats.quantile_band}


def regret(
    result: xr.Dataset,
    ax: Axes | None = None,
    *,
    band: str = "confidence",
    level: float = 0.95,
    log: bool = False,
    pool: bool = False,
) -> Axes:
    """Cumulative regret, a curve for each agent and instance.

    Args:
        result: What `simulate` returned, or a selection from it.
        ax: Where to draw.
        band: "confidence" draws the mean and its t interval; "quantile", the median and the spread of the runs.
        level: The band's coverage.
        log: Whether both axes are logarithmic.
        pool: Treat the instances as a sample: one curve for each agent, with its band over instances.
    """
    figure = Curves(result, ["regret"], ax, band, level, pool)
    for curve in figure.curves():
        figure.draw(curve, "regret", floor=0)
    if log:
        figure.ax.set_xscale("log")
        figure.ax.set_yscale("log")
    else:
        figure.ax.update_datalim([(0, 0)])
        figure.ax.margins(x=0)
        for axis, most in ((figure.ax.xaxis, 200_000), (figure.ax.yaxis, 10**7)):
            if 1000 <= axis.get_data_interval()[1] <= most:
                axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    return figure.finish("cumulative regret")


def bounds(
    result: xr.Dataset,
    ax: Axes | None = None,
    *,
    band: str = "quantile",
    level: float = 0.95,
    log: bool = True,
    pool: bool = False,
) -> Axes:
    """The upper and lower bounds on the start value, closing on V*. As `regret`, but `log` is for episodes only."""
    figure = Curves(result, ["upper", "lower", "optimal_value"], ax, band, level, pool)
    for curve in figure.curves():
        if _has_bounds(curve.runs):
            figure.draw(curve, "upper")
            figure.draw(curve._replace(label=None), "lower")
    if not figure.legend:
        raise InputError("no agent in this result keeps bounds; draw its regret instead")
    optimal = figure.result["optimal_value"]
    levels = np.unique(optimal.mean(skipna=False) if pool else optimal)
    for value in levels[~np.isnan(levels)]:  # an instance with no finished run has none
        figure.legend["V*"] = figure.ax.axhline(value, color="0.3", linewidth=0.8)
    figure.ax.set_xscale("log" if log else "linear")
    return figure.finish("bounds on the optimal start value")


def overview(result: xr.Dataset) -> Figure:
    """The command's figure: regret on two scales, and any bounds, with one legend below them."""
    bounded = _has_bounds(result)
    rows = math.ceil(result.sizes["agent"] * result.sizes["instance"] / 2)
    figure = Figure(figsize=(5 * (2 + bounded), 4.4 + 0.22 * rows), layout="constrained")
    panels = figure.subplots(1, 2 + bounded)
    regret(result, panels[0])
    if "leap" in result.attrs:  # on a linear axis, all the learning would be in the first pixel
        panels[0].set_xscale("log")
        panels[0].set_xlim(1, None)
        keep_apart(panels[0])
    regret(result, panels[1], band="quantile", log=bool((result["regret"] > 0).any()))
    if bounded:
        bounds(result, panels[2])
    figure.suptitle(panels[0].get_title(), parse_math=False)
    entries = {}
    for panel in panels:
        legend = panel.get_legend()
        entries |= zip((text.get_text() for text in legend.get_texts()), legend.legend_handles, strict=True)
        panel.set_title(legend.get_title().get_text(), fontsize="small")
        legend.remove()
    as_text(figure.legend(entries.values(), entries, loc="outside lower center", ncols=2 + bounded, frameon=False))
    return figure


def _has_bounds(runs: xr.Dataset) -> bool:
    return bool(runs["upper"].notnull().any() or runs["lower"].notnull().any())


def caption(runs: xr.Dataset, band: str, level: float, over: str = "seed") -> str:
    """What the curves and their bands are, for the title of a legend."""
    centre, shaded = ("mean", "confidence band") if band == "confidence" else ("median", "of runs shaded")
    count = runs.sizes[over]
    title = f"{centre} of {count:,} {over}s, {100 * level:g}% {shaded}" if count > 1 else "one run"
    return title + (f"\nleaping at tolerance {runs.attrs['leap']:g}" if "leap" in runs.attrs else "")


def check_curves(count: int, cure: str) -> None:
    if count > _MOST_CURVES:
        raise InputError(f"that is {count} curves, and a figure holds {_MOST_CURVES}; {cure}")


class _Curve(NamedTuple):
    runs: xr.Dataset
    label: str | None
    style: dict[str, Any]


class Curves:
    """A curve and a band for each agent and instance, and a legend that says what they are."""

    def __init__(
        self,
        result: xr.Dataset,
        needed: list[str],
        ax: Axes | None,
        band: str,
        level: float,
        pool: bool,
        along: str = "episode",
    ) -> None:
        if not isinstance(result, xr.Dataset) or along not in result.dims:
            raise InputError(f"a figure needs the Dataset from simulate, with its {along} dimension")
        if lacking := [name for name in needed if name not in result]:
            raise InputError(f"the result has no {' or '.join(lacking)}, which this figure draws; pass all of it")
        # A selection such as .sel(agent="euler") drops a dimension.
        result = result.expand_dims([dim for dim in ("agent", "instance", "seed") if dim not in result.dims])
        self.result, self._pool = result, pool
        self._band, self._level = checks.choice("band", band, _BANDS), level
        self._over = "instance" if pool else "seed"
        check_curves(result.sizes["agent"] * (1 if pool else result.sizes["instance"]), "select some, or pool=True")
        self.ax = axes(ax)
        self.legend: dict[str, Any] = {}

    def curves(self) -> Iterator[_Curve]:
        result = self.result
        instances = [slice(None)] if self._pool else range(result.sizes["instance"])
        styles = iter(curve_styles(result, len(instances)))
        for agent, instance in itertools.product(range(result.sizes["agent"]), instances):
            runs = result.isel(agent=agent, instance=instance)
            label = str(runs["agent"].item())
            if len(instances) > 1:
                label += f" on {runs['instance'].item()}"
            if "caveat" in runs.coords and runs["caveat"].item():
                label += f" [{runs['caveat'].item()}]"
            if "finished" in runs.coords and not runs["finished"].all():
                label += " [runs missing: not drawn]"
            yield _Curve(runs, label, next(styles))

    def draw(self, curve: _Curve, variable: str, floor: float | None = None) -> None:
        band = _BANDS[self._band](curve.runs[variable], level=self._level, over=self._over)
        line = draw_curve(self.ax, band, curve.style, floor)
        if curve.label is not None:
            self.legend[wrapped(curve.label)] = line

    def finish(self, quantity: str) -> Axes:
        result, ax = self.result, self.ax
        frame(ax, result.attrs.get("planned_episodes"))
        ax.set_ylabel(quantity)
        if result.sizes["instance"] == 1:
            ax.set_title(wrapped(str(result["instance"].item())), parse_math=False, fontsize="medium")
        add_legend(ax, self.legend, caption(result, self._band, self._level, self._over))
        return ax
