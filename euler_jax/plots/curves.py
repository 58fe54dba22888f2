"""Figures of regret and of bounds: curves over episodes with bands over seeds, and regret against hardness."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np
import xarray as xr
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import StrMethodFormatter

from euler_jax import checks, stats
from euler_jax.checks import InputError
from euler_jax.plots.canvas import (
    LOOK,
    Entry,
    add_legend,
    as_text,
    axes,
    draw_curve,
    episode_label,
    frame,
    typeset,
    wrapped,
)
from euler_jax.plots.styles import Style, curve_styles, full_labels
from euler_jax.stats.runs import (
    count_text,
    distinct,
    final,
    finite,
    leap_text,
    noted,
    notes,
    planned_text,
    require_distinct,
    stop_text,
    units,
)

_MOST_CURVES = 30
_MOST_VECTOR_POINTS = 1000  # more are rasterised, to keep a PDF small
_BANDS = {"confidence": stats.confidence_band, "quantile": stats.quantile_band}


def regret(
    result: xr.Dataset,
    ax: Axes | None = None,
    *,
    band: str = "confidence",
    level: float = 0.95,
    log: bool | str = False,
    pool: bool = False,
) -> Axes:
    """Draw cumulative regret, with a curve for each agent and instance.

    Args:
        result: What `simulate` returned, or a selection from it.
        ax: Where to draw. Curves that are already there stay in the legend.
        band: "confidence" draws the mean and its interval. "quantile" draws the median and the spread of the runs.
        level: The band's coverage.
        log: True makes both axes logarithmic. "x" does so for the episodes alone, and logarithmic regret is then a
            straight line.
        pool: Whether the instances are a sample. Each agent then has one curve, with its band over instances.

    Returns:
        The Axes.

    Example:
        >>> import euler_jax as ej
        >>> result = ej.simulate(ej.agents.Euler(), ej.envs.chain(states=4), 1000, seeds=8)
        >>> ej.plots.regret(result, log="x").get_xlabel()
        'episode, in a run planned for 1,000'
    """
    log = checks.choice("log", log, ["x"]) if isinstance(log, str) else checks.flag("log", log)
    figure = Curves(result, ["regret"], ax, pool, band, level)
    for curve in figure.curves():
        figure.draw(curve, figure.band(curve, "regret"), floor=0)
    ax = figure.ax
    if log:
        ax.set_xscale("log")
    else:
        ax.update_datalim([(0, 0)])
        ax.margins(x=0 if figure.result.sizes["episode"] > 1 else 0.05)
    if log is True:
        ax.set_yscale("log")
    else:
        ax.update_datalim([(1, 0)], updatex=False)
    for axis, most in ((ax.xaxis, 200_000), (ax.yaxis, 10**7)):
        if axis.get_scale() == "linear" and 1000 <= axis.get_data_interval()[1] <= most:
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
    """Draw the upper and lower bounds on the start value as they close on V*.

    Args:
        result: What `simulate` returned, or a selection from it. Agents with no bounds are left out.
        ax: Where to draw.
        band: "quantile" or "confidence", as for `regret`.
        level: The band's coverage.
        log: Whether the axis of episodes is logarithmic.
        pool: Whether the instances are a sample, as for `regret`.

    Returns:
        The Axes.

    Example:
        >>> import euler_jax as ej
        >>> result = ej.simulate(ej.agents.Euler(), ej.envs.chain(states=4), 1000, seeds=8)
        >>> [text.get_text() for text in ej.plots.bounds(result).get_legend().texts]
        ['euler', 'V*']
    """
    figure = Curves(result, ["upper", "lower", "optimal_value"], ax, pool, band, level)
    for curve in figure.curves():
        if _has_bounds(curve.runs):
            figure.draw(curve, figure.band(curve, "upper"))
            draw_curve(figure.ax, figure.band(curve, "lower"), curve.style)
    if not figure.entries:
        raise InputError("no agent in this result keeps bounds; draw its regret instead")
    optimal = figure.result["optimal_value"]
    levels = np.unique(optimal.mean(skipna=False) if pool else optimal)
    # An instance with no finished run has no optimal value.
    lines = [figure.ax.axhline(value, color="0.3", linewidth=0.8) for value in levels[~np.isnan(levels)]]
    figure.entries += [Entry("V*", line) for line in lines[:1]]
    figure.ax.set_xscale("log" if log else "linear")
    return figure.finish("bounds on the optimal start value")


def regret_against(
    values: xr.DataArray | xr.Dataset, against: str, ax: Axes | None = None, *, level: float = 0.95
) -> Axes:
    """Draw final regret against a coordinate of the instances, with a point for each instance and the fitted power law.

    A point is the mean over the seeds, and the line has the slope of `stats.slope(..., over="instance")`. The axes are
    logarithmic. An instance with a value of 0 or a missing run is neither drawn nor fitted, and the legend counts it.

    Args:
        values: One variable of a result, or the result itself for its regret. The latest checkpoint is drawn.
        against: The name of a coordinate along `instance`, such as "horizon" or one that you have assigned.
        ax: Where to draw.
        level: The coverage of the slope's interval.

    Returns:
        The Axes.

    Example:
        >>> import euler_jax as ej
        >>> batch = ej.envs.instances("garnet", 20, states=10)
        >>> regret = ej.simulate(ej.agents.Euler(), batch, 100, seeds=2)["regret"]  # doctest: +SKIP
        >>> regret = regret.assign_coords(q_star=("instance", ej.hardness(batch).reachable.q_star))  # doctest: +SKIP
        >>> ej.plots.regret_against(regret, "q_star")  # doctest: +SKIP
    """
    if isinstance(values, xr.Dataset) and "regret" in values:
        values = values["regret"].assign_attrs(values.attrs)
    runs = final(cast(xr.DataArray, values))  # `units` refuses anything else
    means = units(runs, "instance")
    numeric = [str(name) for name, x in means.coords.items() if x.dims == ("instance",) and x.dtype.kind in "iuf"]
    x = means[checks.choice("coordinate of the instances", against, numeric)]
    if others := [dim for dim in means.dims if dim not in ("agent", "instance") and means.sizes[dim] > 1]:
        raise InputError(f"values has the dimension {others[0]}, and a point is one number; select one {others[0]}")
    if "agent" not in runs.dims:
        runs, means = (each.assign_coords(agent=each.coords.get("agent", "mean")) for each in (runs, means))
        runs, means = runs.expand_dims("agent"), means.expand_dims("agent")
    check_curves(means.sizes["agent"], "select some agents")
    require_distinct(means, "agent")
    drawn = (finite(means * x) & (means > 0) & (x > 0)).transpose("agent", "instance", ...)
    if not drawn.any():
        raise InputError(f"no instance has both its value and {against} above 0, as logarithmic axes need")

    ax, entries = axes(ax), []
    seeds = runs.sizes.get("seed", 1)
    point = f"mean of {seeds:,} seeds" if seeds > 1 else "one run"
    title = f"{point} on each of {x.size:,} instances\n{leap_text(runs)}".strip()
    for row, (label, style) in enumerate(zip(full_labels(runs, "agent"), curve_styles(runs, 1, ax), strict=True)):
        own = means.isel(agent=row).isel(instance=drawn.values[row].ravel())
        fit = _scatter(ax, own, against, style, level, crowd=int(drawn.sum()))
        lost = x.size - own.sizes["instance"]
        label = noted(noted(label, notes(runs.isel(agent=row), runs)) + fit, f"{lost:,} not drawn" if lost else "")
        entries.append(Entry(label, Line2D([], [], markersize=LOOK.get().markersize, **style), title))
    ax.set(xscale="log", yscale="log")
    frame(ax)
    length = f" after {count_text(int(runs['episode']))} episodes" if "episode" in runs.coords else ""
    planned = distinct(runs, "planned_episodes")
    if length and len(planned) == 1 and planned != [runs["episode"].item()]:
        length += f"\nof a run {planned_text(runs)}"
    ax.set_xlabel("Q*" if against == "q_star" else against, parse_math=False)
    ax.set_ylabel(str(runs.name or "value").replace("$", r"\$") + typeset(length))
    add_legend(ax, entries)
    return ax


def _scatter(ax: Axes, means: xr.DataArray, against: str, style: Style, level: float, crowd: int) -> str:
    """Draw one agent's points and their fitted line, and describe its slope. Points shrink and fade as they crowd."""
    x, y, look = means[against].values, means.values.ravel(), LOOK.get()
    sparseness = min(1, (100 / crowd) ** 0.5)
    dots = {"markersize": look.markersize * max(0.4, sparseness**0.5), "alpha": max(0.15, 0.8 * sparseness**0.5)}
    (points,) = ax.plot(x, y, **style)
    points.set(linestyle="none", markeredgewidth=0, rasterized=crowd > _MOST_VECTOR_POINTS, **dots)
    if len(np.unique(x)) < 2:
        return ""
    fit = stats.slope(means, against, level=level, over="instance")
    slope, half = fit["centre"].item(), (fit["high"] - fit["centre"]).item()
    ends = np.array([x.min(), x.max()], float)
    heights = np.exp(np.log(y).mean() + slope * (np.log(ends) - np.log(x).mean()))
    outline = [patheffects.withStroke(linewidth=2.2 * look.linewidth, foreground="white")]
    (line,) = ax.plot(ends, heights, **style)
    line.set(marker="", linewidth=look.linewidth, path_effects=outline, zorder=3)
    if math.isnan(half):
        return f"\nslope {slope:z.3f}"
    digits = 2 if half >= 0.1 else 3
    return f"\nslope {slope:z.{digits}f} ± {max(half, 0.001):.{digits}f} ({100 * level:g}%)"


def overview(result: xr.Dataset, pool: bool = False) -> Figure:
    """Draw the command's figure: regret on two scales, and any bounds, with one legend below them."""
    columns = 3 if _has_bounds(result) else 2
    rows = math.ceil(result.sizes["agent"] * (1 if pool else result.sizes["instance"]) / 2)
    figure = Figure(figsize=(5 * columns, 4.4 + 0.22 * rows), layout="constrained")
    panels = figure.subplots(1, columns)
    # On a linear axis, a leaping run would learn within one pixel.
    regret(result, panels[0], log="x" if leap_text(result) else False, pool=pool)
    regret(result, panels[1], band="quantile", log=bool((result["regret"] > 0).any()), pool=pool)
    if columns == 3:
        bounds(result, panels[2], pool=pool)
    figure.suptitle(panels[0].get_title(), parse_math=False)
    entries = {}
    for panel in panels:
        legend = panel.get_legend()
        entries |= zip((text.get_text() for text in legend.get_texts()), legend.legend_handles, strict=True)
        panel.set_title(legend.get_title().get_text(), fontsize="small")
        legend.remove()
    as_text(figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False))
    return figure


def _has_bounds(runs: xr.Dataset) -> bool:
    return bool(runs["upper"].notnull().any() or runs["lower"].notnull().any())


def caption(runs: xr.Dataset, band: str, level: float, over: str = "seed") -> str:
    """Say what the curves and their bands are, for the title of a legend."""
    centre, shaded = ("mean", "confidence band") if band == "confidence" else ("median", "of runs shaded")
    count = runs.sizes[over]
    alone = "one run" if over == "seed" else "one instance"
    title = f"{centre} of {count:,} {over}s, {100 * level:g}% {shaded}" if count > 1 else alone
    return f"{title}\n{leap_text(runs)}".strip()


def check_curves(count: int, cure: str) -> None:
    """Refuse more curves than a figure can tell apart."""
    if count > _MOST_CURVES:
        raise InputError(f"that is {count} curves, and a figure holds {_MOST_CURVES}; {cure}")


class Curve(NamedTuple):
    """The runs behind one curve, with its label and its style."""

    runs: xr.Dataset
    label: str
    style: Style


class Curves:
    """A figure with a curve and a band for each agent and instance, and a legend that says what they are."""

    def __init__(
        self,
        result: xr.Dataset,
        needed: list[str],
        ax: Axes | None,
        pool: bool,
        band: str,
        level: float,
        along: str = "episode",
    ) -> None:
        if not isinstance(result, xr.Dataset) or along not in result.coords:
            raise InputError(f"a figure needs the Dataset from simulate, with its {along} dimension")
        if lacking := [name for name in needed if name not in result]:
            raise InputError(f"the result has no {' or '.join(lacking)}, which this figure draws; pass all of it")
        dims = ("agent", "instance", "seed", along)
        # A selection such as .sel(agent="euler") drops a dimension.
        result = result[needed].expand_dims([dim for dim in dims if dim not in result[needed].dims])
        if others := [dim for dim in result.dims if dim not in dims]:
            raise InputError(f"the result has the dimension {others[0]}, which this figure cannot show; select one")
        check_curves(result.sizes["agent"] * (1 if pool else result.sizes["instance"]), "select some, or pool=True")
        require_distinct(result, *dims)
        self.result = result if result.indexes[along].is_monotonic_increasing else result.sortby(along)
        self.over = "instance" if pool else "seed"
        self._band, self._level = checks.choice("band", band, _BANDS), level
        self.caption = caption(result, band, level, self.over)
        if along == "episode" and (stopping := stop_text(result)):  # a stopped run's curve goes flat
            self.caption += f"\n{stopping}"
        self.ax = axes(ax)
        self.entries: list[Entry] = []

    def curves(self) -> Iterator[Curve]:
        """Yield each agent's runs on each instance, or on all of them if they are pooled."""
        result = self.result
        several = self.over == "seed" and result.sizes["instance"] > 1
        instances = list(enumerate(full_labels(result, "instance"))) if several else [(slice(None), "")]
        cells = itertools.product(enumerate(full_labels(result, "agent")), instances)
        for ((row, agent), (column, instance)), style in zip(
            cells, curve_styles(result, len(instances), self.ax), strict=True
        ):
            runs = result.isel(agent=row, instance=column if several or self.over == "instance" else 0)
            label = noted(f"{agent} on {instance}" if several else agent, notes(runs, result))
            if "finished" in runs.coords and not runs["finished"].all():
                label = noted(label, "runs missing: not drawn")
            yield Curve(runs, label, style)

    def band(self, curve: Curve, variable: str) -> xr.Dataset:
        """Compute the figure's kind of band for one curve."""
        return _BANDS[self._band](curve.runs[variable], level=self._level, over=self.over)

    def draw(self, curve: Curve, band: xr.Dataset, floor: float | None = None) -> Line2D:
        """Draw one curve with its band, and note it for the legend."""
        result, whole = self.result, floor is None or self._band == "quantile"
        line = draw_curve(self.ax, band, curve.style, floor, whole=whole)
        planned = planned_text(result)
        planned = "" if " or " in planned else planned  # the label then has the curve's own
        instance = str(result["instance"].item()) if result.sizes["instance"] == 1 else ""
        self.entries.append(Entry(curve.label, line, self.caption, planned, instance))
        return line

    def finish(self, quantity: str, along: str | None = None) -> Axes:
        """Add the legend, and label the axes with what holds for every curve on them."""
        ax = self.ax
        frame(ax)
        earlier = ax.get_legend()
        shared = add_legend(ax, self.entries)
        ax.set(xlabel=along or episode_label(shared.planned or ""), ylabel=quantity)
        if shared.instance or hasattr(earlier, "entries"):
            ax.set_title(wrapped(shared.instance or ""), parse_math=False, fontsize="medium")
        return ax
