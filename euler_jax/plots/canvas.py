"""What all figures share."""

import math
import textwrap
import weakref
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation

from euler_jax.plots.styles import Style
from euler_jax.plots.ticks import keep_apart

_MARKER_SPACING = 0.15  # of the diagonal of the axes
LETTERS_AN_INCH = 18  # of a legend in print
_HANDLE_LETTERS = 8  # what the line beside a label takes
_AXIS_INCHES = 0.43  # what the ticks and label of an axis take in print


class Look(NamedTuple):
    """What differs between the screen and print, beyond Matplotlib's own settings."""

    inches: tuple[float, float]
    linewidth: float
    markersize: float
    letters: int  # on a line of a label
    legend_below: bool  # where a small figure has no empty corner for it


_SCREEN = Look((5.5, 3.8), 1.6, 4, 60, legend_below=False)
LOOK = ContextVar("look", default=_SCREEN)
_OWN: weakref.WeakSet[Any] = weakref.WeakSet()  # figures whose size no caller chose


def axes(ax: Axes | None) -> Axes:
    """The caller's Axes, or a new one."""
    if ax is not None:
        return ax
    from matplotlib import pyplot  # it chooses a backend, which a caller with its own Axes does not need

    keep_apart(new := pyplot.subplots(figsize=LOOK.get().inches, layout="constrained")[1])
    _OWN.add(new.figure)
    return new


def draw_curve(ax: Axes, band: xr.Dataset, style: Style, floor: float | None = None) -> Line2D:
    """`centre` along its one dimension, shaded from `low` to `high`."""
    centre = band["centre"]
    along = centre[centre.dims[0]]
    # Matplotlib fails to space markers along a line with nothing to draw, as one of zeros is on a logarithmic axis.
    spacing = _MARKER_SPACING if (centre > 0).sum() > 1 else math.ceil(len(along) * _MARKER_SPACING)
    look = LOOK.get()
    (line,) = ax.plot(along, centre, linewidth=look.linewidth, markersize=look.markersize, markevery=spacing, **style)
    low = band["low"] if floor is None else band["low"].clip(min=floor)
    ax.fill_between(along, low, band["high"], color=style["color"], alpha=0.2, linewidth=0)
    return line


def frame(ax: Axes, planned: int | None) -> None:
    """The axis of episodes, once its scale is set, and the grid."""
    ax.set_xlabel("episode" if planned is None else f"episode, in a run planned for {count_text(planned)}")
    keep_apart(ax)
    ax.grid(alpha=0.25, linewidth=0.6)
    ax.spines[["top", "right"]].set_visible(False)


def add_legend(ax: Axes, entries: Mapping[str, Any], title: str | None) -> None:
    """Inside the axes; or in print below them, where a figure of our own grows to hold it."""
    look, place, figure = LOOK.get(), {}, ax.figure.figure
    if look.legend_below:
        below = ax.transAxes + ScaledTranslation(0, -_AXIS_INCHES, figure.dpi_scale_trans)
        room = LETTERS_AN_INCH * figure.get_figwidth() * ax.get_position().width
        columns = max(1, int(room / (_HANDLE_LETTERS + max(map(len, entries), default=0))))
        place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below, "ncols": columns}
    legend = ax.legend(entries.values(), entries, title=title, fontsize="small", title_fontsize="small", **place)
    as_text(legend)
    if look.legend_below and figure in _OWN:
        figure.set_figheight(look.inches[1] + legend.get_window_extent().height / figure.dpi)


def as_text(legend: Legend) -> None:
    """A user's label is never read as mathematics."""
    for text in legend.get_texts():
        text.set_parse_math(False)


def wrapped(label: str) -> str:
    """Matplotlib's own wrapping would read the label as mathematics."""
    return textwrap.fill(label, LOOK.get().letters)


def count_text(number: int) -> str:
    exponent = len(str(number)) - 1
    return f"$10^{{{exponent}}}$" if number == 10**exponent and exponent > 5 else f"{number:,}"
