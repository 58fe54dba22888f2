"""What the experiments' figures share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator
from numpy.typing import ArrayLike

import euler_jax as ej
from experiments.harness import scaling

DIALS = {
    "K": "episodes K, each a run planned for K",
    "H": "horizon H",
    "S": "states S",
    "A": "actions A",
    "N": "length N = S = H",
    "G": "largest return G",
    "Q*": "largest variance Q*",
}
LONG_RUN = "episode k, in a run planned for $10^{12}$"
GUIDE: dict[str, Any] = {"color": "0.45", "linewidth": 1.0, "zorder": 1}


def panels(columns: int = 1, rows: int = 1, *, width: float = 4.2, **sharing: Any) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(max(width * columns, 5.4), 3.8 * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for ax in axes:
        ax.grid(alpha=0.25, linewidth=0.6)
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def label(ax: Axes, title: str, x: str, y: str, *, log: str = "xy") -> None:
    ax.set(xlabel=x, ylabel=y, **{f"{axis}scale": "log" for axis in log})
    ax.set_title(title, fontsize="medium")


def legend(ax: Axes, **options: Any) -> None:
    ax.legend(fontsize="small", title_fontsize="small", handlelength=3, framealpha=0.85, **options)


def ticks(ax: Axes, values: ArrayLike) -> None:
    """A narrow logarithmic axis is labelled at its points."""
    values = np.unique(values)
    if values[-1] < 1000 * values[0]:
        ax.set_xticks(values, [f"{value:g}" for value in values])
    ax.xaxis.set_minor_locator(NullLocator())


def curve(ax: Axes, x: ArrayLike, band: xr.Dataset, name: str | None, style: dict[str, Any], **more: Any) -> None:
    """An interval of `ej.stats` as a line and a band."""
    options: dict[str, Any] = {"linewidth": 1.6, "markersize": 4.5} | style | more
    ax.plot(x, band["centre"], label=name, **options)
    ax.fill_between(x, band["low"], band["high"], color=style["color"], alpha=0.25, linewidth=0)


def dots(ax: Axes, x: ArrayLike, y: ArrayLike, style: dict[str, Any], **more: Any) -> None:
    ax.plot(x, y, linestyle="none", color=style["color"], marker=style["marker"], markersize=5.5, **more)


def guide(ax: Axes, x: ArrayLike, y: ArrayLike, slope: float, name: str = "predicted", *, dashed: bool = False) -> None:
    """A line of the given slope that starts a little below the curve (x, y). Its height means nothing."""
    x, y = np.asarray(x, float), np.asarray(y, float)
    height, dashes = 0.7 * y[0] / x[0] ** slope, "dashed" if dashed else "solid"
    ax.plot(x, height * x**slope, linestyle=dashes, label=f"{name}: slope {slope:.2g}", **GUIDE)


def sweeps(
    ax: Axes,
    shown: Sequence[xr.Dataset],
    predicted: float,
    *,
    name: str = "predicted",
    other: tuple[float, str] | None = None,
    room: bool = True,
) -> None:
    """Mean regret against the dial, with 95% bands. A hollow marker is a worst case at the family's widest gap.

    Beside the first sweep go the `predicted` slope under its `name`, and any `other` slope with its own.
    """
    first = shown[0]
    for sweep in shown:
        band, style = ej.stats.confidence_band(sweep["regret"]), sweep.attrs["style"]
        if sweep.attrs.get("fixed") and not first.attrs.get("fixed"):
            style = style | {"linestyle": "dotted", "marker": "+"}
        said = f"{sweep.attrs['label']}: slope {scaling.rounded_slope(sweep)}"
        curve(ax, sweep["x"], band, said, style)
        capped = band["centre"][sweep["widest"]]
        dots(ax, capped["x"], capped, style, markerfacecolor="white")
    guide(ax, first["x"], first["regret"].mean("seed"), predicted, name)
    if other:
        guide(ax, first["x"], first["regret"].mean("seed"), *other, dashed=True)
    quantity = "regret" if first.attrs.get("fixed") else "worst-case regret"
    label(ax, first.attrs["family"], DIALS[first.attrs["dial"]], quantity)
    ticks(ax, np.concatenate([sweep["x"] for sweep in shown]))
    if room:
        headroom(ax, len(shown) + 1 + bool(other))
    legend(ax, loc="upper left")


def headroom(ax: Axes, lines: int) -> None:
    """Leave the top of a logarithmic panel free for a legend of so many lines."""
    low, high = ax.get_ylim()
    ax.set_ylim(low, low * (high / low) ** (1 / (1 - 0.07 * lines)))


def side_by_side(*each: tuple[Sequence[xr.Dataset], float]) -> Figure:
    """A panel of `sweeps` for each pair of sweeps and predicted slope."""
    figure, axes = panels(len(each))
    for ax, (shown, predicted) in zip(axes, each, strict=True):
        sweeps(ax, shown, predicted)
    return figure
