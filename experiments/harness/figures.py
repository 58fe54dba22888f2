"""Drawing functions that the experiments' figures share."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator
from numpy.typing import ArrayLike

from experiments.harness import formatting, scaling_tests
from experiments.harness.experiment import Data
from experiments.harness.resampling import resampled
from experiments.harness.verdicts import Estimate

AXIS_LABELS = {
    "K": "episodes K, each a run planned for K",
    "H": "horizon H",
    "S": "states S",
    "A": "actions A",
    "N": "length N = S = H",
    "G": "largest return G",
    "Q*": "largest variance Q*",
    "Phi": r"successor range $\Phi$",
    "S - 2": "forks, S - 2",
    "1 / delta": r"$1 / \delta$",
}
LONG_RUN = "episode k, in a run planned for $10^{12}$"
REFERENCE_LINE: dict[str, Any] = {"color": "0.45", "linewidth": 1.0, "zorder": 1}


def panels(columns: int = 1, rows: int = 1, *, width: float = 4.2, **sharing: Any) -> tuple[Figure, list[Axes]]:
    """Create a figure, and return it with its axes in reading order."""
    figure = Figure(figsize=(max(width * columns, 5.4), 3.8 * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for ax in axes:
        ax.grid(alpha=0.25, linewidth=0.6)
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def label(ax: Axes, title: str, x: str, y: str, *, log: str = "xy") -> None:
    """Set a panel's title and axis labels, and make the axes named in `log` logarithmic."""
    ax.set(xlabel=x, ylabel=y, **{f"{axis}scale": "log" for axis in log})
    ax.set_title(title, fontsize="medium")


def legend(ax: Axes, **options: Any) -> None:
    ax.legend(fontsize="small", title_fontsize="small", handlelength=3, framealpha=0.85, **options)


def ticks(ax: Axes, values: ArrayLike) -> None:
    """Put the ticks of a narrow logarithmic x axis at the measured points."""
    values = np.unique(values)
    if values[-1] < 1000 * values[0]:
        ax.set_xticks(values, [f"{value:g}" for value in values])
    ax.xaxis.set_minor_locator(NullLocator())


def curve(ax: Axes, x: ArrayLike, band: xr.Dataset, name: str | None, style: dict[str, Any], **more: Any) -> None:
    """Draw an interval of `ej.stats` as a line and a band."""
    options: dict[str, Any] = {"linewidth": 1.6, "markersize": 4.5} | style | more
    ax.plot(x, band["centre"], label=name, **options)
    ax.fill_between(x, band["low"], band["high"], color=style["color"], alpha=0.25, linewidth=0)


def dots(ax: Axes, x: ArrayLike, y: ArrayLike, style: dict[str, Any], **more: Any) -> None:
    ax.plot(x, y, linestyle="none", color=style["color"], marker=style["marker"], markersize=5.5, **more)


def slope_line(
    ax: Axes, x: ArrayLike, y: ArrayLike, slope: float, name: str = "predicted", *, dashed: bool = False
) -> None:
    """Draw a line of the given slope that starts a little below the curve (x, y). Its height means nothing."""
    x, y = np.asarray(x, float), np.asarray(y, float)
    height, dashes = 0.7 * y[0] / x[0] ** slope, "dashed" if dashed else "solid"
    ax.plot(x, height * x**slope, linestyle=dashes, label=f"{name}: slope {slope:.2g}", **REFERENCE_LINE)


def draw_test(ax: Axes, each: scaling_tests.ScalingTest, data: Data) -> None:
    """Draw a rate as regret without its logarithm, or a bound as the ratio to it, with 95% intervals for the mean."""
    shown, family, target = each.sweeps(data), each.family, each.target
    is_rate = isinstance(target, scaling_tests.Rate)
    for sweep in reversed(shown):
        heights = resampled(sweep["regret"] / sweep["log"]) if is_rate else scaling_tests.ratio(sweep)
        measured = formatting.slope(target.measure(sweep)[1].centre)
        text = f"{sweep.attrs['label']}: {'slope' if is_rate else 'growth'} {measured}"
        curve(ax, sweep["x"], band_of(heights), text, sweep.attrs["style"])
    own = shown[0]
    if isinstance(target, scaling_tests.Rate):
        slope_line(ax, own["x"], (own["regret"] / own["log"]).mean("seed"), target.exponent)
    else:
        ends = target.ends(own["x"].values.tolist())
        limit = target.growth * scaling_tests.ratio(own.sel(x=list(ends)))[0, 0]
        ax.plot(ends, [limit] * 2, label=f"limit for {own.attrs['label']}: growth {target.growth:g}", **REFERENCE_LINE)
    quantity = {0.5: r"$\sqrt{L}$", 1: "L"}[family.logarithms] if is_rate else "bound"
    label(ax, family.name, AXIS_LABELS.get(family.parameter, family.parameter), f"worst-case regret / {quantity}")
    ticks(ax, own["x"])
    plain_y_ticks(ax)
    make_room_for_legend(ax, len(shown) + 1)
    lines, names = ax.get_legend_handles_labels()
    order = [*reversed(range(len(shown))), len(shown)]
    legend(ax, handles=[lines[at] for at in order], labels=[names[at] for at in order], loc="upper left")


def band_of(resamples: Float[np.ndarray, "1+resamples points"]) -> xr.Dataset:
    """Convert bootstrap resamples to an interval at each point."""
    parts = np.transpose([Estimate.of_resamples(point) for point in resamples.T])
    return xr.Dataset({name: ("x", part) for name, part in zip(Estimate._fields, parts, strict=True)})


def plain_y_ticks(ax: Axes) -> None:
    """Label a narrow logarithmic y axis with plain numbers, and widen it to a factor 2 so as not to magnify noise."""
    low, high = ax.get_ylim()
    if high < 30 * low:
        more = max(2 * low / high, 1) ** 0.5
        ax.set_ylim(low / more, high * more)
        steps = (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8) if high < 3 * low else (1, 1.5, 2, 3, 5, 7)
        ax.yaxis.set_major_locator(LogLocator(subs=steps if high < 5 * low else (1, 2, 5)))
        ax.yaxis.set_major_formatter("{x:,.10g}")
        ax.yaxis.set_minor_locator(NullLocator())


def make_room_for_legend(ax: Axes, lines: int) -> None:
    """Leave the top of a logarithmic panel free for a legend with this many lines."""
    low, high = ax.get_ylim()
    ax.set_ylim(low, low * (high / low) ** (1 / (1 - 0.07 * lines)))


def grid(count: int) -> tuple[Figure, list[Axes]]:
    """Create `count` panels, in rows of at most three."""
    columns = 2 if count == 4 else min(count, 3)
    figure, axes = panels(columns, math.ceil(count / columns))
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def draw_tests(each: Sequence[scaling_tests.ScalingTest], data: Data) -> list[Figure]:
    """Draw one panel for each scaling test."""
    figure, axes = grid(len(each))
    for ax, one in zip(axes, each, strict=True):
        draw_test(ax, one, data)
    return [figure]
