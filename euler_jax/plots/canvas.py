"""What all figures share."""

import math
import textwrap

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.legend import Legend
from matplotlib.lines import Line2D

from euler_jax.plots.styles import Style
from euler_jax.plots.ticks import keep_apart

_MARKER_SPACING = 0.15  # of the diagonal of the axes


def axes(ax: Axes | None) -> Axes:
    """The caller's Axes, or a new one."""
    if ax is not None:
        return ax
    from matplotlib import pyplot  # it chooses a backend, which a caller with its own Axes does not need

    keep_apart(new := pyplot.subplots(figsize=(5.5, 3.8), layout="constrained")[1])
    return new


def draw_curve(ax: Axes, band: xr.Dataset, style: Style, floor: float | None = None) -> Line2D:
    """`centre` along its one dimension, shaded from `low` to `high`."""
    centre = band["centre"]
    along = centre[centre.dims[0]]
    # Matplotlib fails to space markers along a line with nothing to draw, as one of zeros is on a logarithmic axis.
    spacing = _MARKER_SPACING if (centre > 0).sum() > 1 else math.ceil(len(along) * _MARKER_SPACING)
    (line,) = ax.plot(along, centre, linewidth=1.6, markersize=4, markevery=spacing, **style)
    low = band["low"] if floor is None else band["low"].clip(min=floor)
    ax.fill_between(along, low, band["high"], color=style["color"], alpha=0.2, linewidth=0)
    return line


def frame(ax: Axes, planned: int | None) -> None:
    """The axis of episodes, once its scale is set, and the grid."""
    ax.set_xlabel("episode" if planned is None else f"episode, in a run planned for {count_text(planned)}")
    keep_apart(ax)
    ax.grid(alpha=0.25, linewidth=0.6)
    ax.spines[["top", "right"]].set_visible(False)


def as_text(legend: Legend) -> None:
    """A user's label is never read as mathematics."""
    for text in legend.get_texts():
        text.set_parse_math(False)


def wrapped(label: str) -> str:
    """Matplotlib's own wrapping would read the label as mathematics."""
    return textwrap.fill(label, 60)


def count_text(number: int) -> str:
    exponent = len(str(number)) - 1
    return f"$10^{{{exponent}}}$" if number == 10**exponent and exponent > 5 else f"{number:,}"
