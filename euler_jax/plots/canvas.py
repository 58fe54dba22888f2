"""Provide what all figures share: axes, ticks, curves with bands, legends, and the settings for print."""

import math
import re
import textwrap
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.ticker import LogFormatter, MaxNLocator
from matplotlib.transforms import ScaledTranslation

from euler_jax import checks
from euler_jax.plots.styles import Style, cycle
from euler_jax.stats.runs import noted

_BAND_IN_VIEW, _FAR = 1.25, 1e12  # times the highest point of a band's curve
_MARKER_SPACING = 0.15  # as a share of the diagonal of the axes
_LETTERS_PER_INCH = 18  # in the text of a printed legend
_LEGEND_FONTS: dict[str, Any] = {"fontsize": "small", "title_fontsize": "small"}
_PRINT_WIDTHS = {"column": 3.25, "page": 6.75}  # in inches, as at ICML
_PRINT_TALLEST = 3.0
_PRINT: dict[Any, Any] = {
    # TrueType, where Matplotlib would write Type 3. STIX comes with Matplotlib, and goes with Times.
    "pdf.fonttype": 42,
    "ps.fonttype": 42,
    "pdf.use14corefonts": False,
    "font.family": ["STIXGeneral", "DejaVu Sans"],
    "mathtext.fontset": "stix",
    "font.size": 9,
    "axes.titlesize": "medium",
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "axes.linewidth": 0.6,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "lines.linewidth": 1.1,
    "lines.markersize": 3,
    "legend.fontsize": "small",
    "legend.handlelength": 3.2,  # long enough to show a whole pattern of dashes
    "legend.labelspacing": 0.25,
    "legend.frameon": False,
    "legend.borderaxespad": 0,
    "legend.columnspacing": 1,
    "figure.constrained_layout.use": True,
    "savefig.bbox": "standard",  # "tight" would change the width
    "savefig.dpi": 300,
}


class Look(NamedTuple):
    """The settings that differ between the screen and print, beyond Matplotlib's own.

    Attributes:
        inches: The size of a new figure.
        linewidth: The width of a curve.
        markersize: The size of its markers.
        letters: The length at which a label wraps.
        axis_inches: The height of the horizontal axis's ticks and label.
        legend_below: Whether the legend always goes below the axes.
    """

    inches: tuple[float, float]
    linewidth: float
    markersize: float
    letters: int
    axis_inches: float
    legend_below: bool


class Entry(NamedTuple):
    """One line of a legend, with what is known of its runs. None means that a fact does not apply to it."""

    label: str
    handle: Any
    caption: str | None = None
    planned: str | None = None
    instance: str | None = None


class _ShortLabels(LogFormatter):
    """Label the ticks that Matplotlib would on a logarithmic axis, as 0.02, 200 or 2e5."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return super().__call__(x, pos) and re.sub(r"e\+?(-?)0*", r"e\1", f"{x:.4g}")


_SCREEN = Look((5.5, 3.8), linewidth=1.6, markersize=4, letters=60, axis_inches=0.5, legend_below=False)
LOOK = ContextVar("look", default=_SCREEN)
_RESIZABLE: weakref.WeakKeyDictionary[Any, float] = weakref.WeakKeyDictionary()  # initial heights of our figures


@contextmanager
def paper(width: str | float = "column") -> Iterator[None]:
    """Set fonts, sizes and lines for print, for the figures that are made and saved inside a `with` block.

    Matplotlib chooses the kind of font as it saves, so a file saved after the block has Type 3 fonts again.

    Args:
        width: "column" (3.25 inches), "page" (6.75), or a number of inches.

    Returns:
        A context manager, which restores the earlier settings when its block ends.

    Example:
        >>> import euler_jax as ej
        >>> with ej.plots.paper("column"):
        ...     print(ej.plots.values(ej.envs.chain()).figure.get_figwidth())
        3.25
    """
    if isinstance(width, str):
        width = _PRINT_WIDTHS[checks.choice("width", width, _PRINT_WIDTHS)]
    inches = checks.real("width", width, least=1, most=50)
    size = inches, min(0.7 * inches, max(_PRINT_TALLEST, 0.4 * inches))
    letters = min(60, int(0.8 * _LETTERS_PER_INCH * inches))
    look = Look(size, _PRINT["lines.linewidth"], _PRINT["lines.markersize"], letters, 0.43, legend_below=True)
    settings: Any = _PRINT | {"figure.figsize": size, "axes.prop_cycle": cycle()}
    with matplotlib.rc_context(settings):
        token = LOOK.set(look)
        try:
            yield
        finally:
            LOOK.reset(token)


def axes(ax: Axes | None) -> Axes:
    """Return the caller's Axes, or make a new one."""
    if ax is not None:
        return ax
    from matplotlib import pyplot  # it chooses a backend, which a caller with its own Axes does not need

    figure, new = pyplot.subplots(figsize=LOOK.get().inches, layout="constrained")
    _RESIZABLE[figure] = figure.get_figheight()
    return new


def draw_curve(ax: Axes, band: xr.Dataset, style: Style, floor: float | None = None, *, whole: bool = True) -> Line2D:
    """Draw `centre` along its one dimension, shaded from `low` to `high`. A lone point gets a bar instead.

    Unless the `whole` band is to be in view, the axes grow for it only a little, so that it cannot flatten the curves.
    """
    centre, high = band["centre"], band["high"]
    along = centre[centre.dims[0]]
    # Matplotlib fails to space markers along a line with nothing to draw, as one of zeros is on a logarithmic axis.
    drawn = (np.isfinite(centre) & (centre > 0)).sum()
    spacing = _MARKER_SPACING if drawn > 1 else math.ceil(len(along) * _MARKER_SPACING)
    look = LOOK.get()
    (line,) = ax.plot(along, centre, linewidth=look.linewidth, markersize=look.markersize, markevery=spacing, **style)
    low = band["low"] if floor is None else band["low"].clip(min=floor)
    limits = ax.dataLim.frozen()
    if not whole and drawn:
        high = high.clip(max=_FAR * centre.max().item())  # Matplotlib would leave out what is infinite.
    if (shaded := np.isfinite((high - low).values)).sum() == 1:
        ax.vlines(along[shaded], low[shaded], high[shaded], style["color"], alpha=0.35, linewidth=2 * look.markersize)
    else:
        ax.fill_between(along, low, high, color=style["color"], alpha=0.2, linewidth=0)
    if not whole and drawn:
        ax.dataLim.y1 = max(limits.y1, min(ax.dataLim.y1, _BAND_IN_VIEW * centre.max().item()))
        ax.update_datalim([(along[0].item(), centre.max().item() / _BAND_IN_VIEW)], updatex=False)
    return line


def frame(ax: Axes) -> None:
    """Set the ticks, the grid and the borders of axes whose scales are already set."""
    _tidy_ticks(ax)
    ax.grid(alpha=0.25, linewidth=0.6)
    ax.spines[["top", "right"]].set_visible(False)


def episode_label(planned: str) -> str:
    """Return the label of an axis of episodes, given what `planned_text` says of the runs."""
    if planned == "planned for each checkpoint":
        return "episodes K, each in a run planned for K"
    return typeset(f"episode, in a run {planned}") if planned else "episode"


def _tidy_ticks(ax: Axes) -> None:
    """Keep tick labels short and apart. Ticks that the caller has chosen stay."""
    axis: Any
    for axis in (ax.xaxis, ax.yaxis):
        low, high = sorted(axis.get_view_interval())
        if axis.get_scale() == "log" and axis.isDefault_minfmt and high < 30 * low:
            # Matplotlib labels ticks between powers of ten here, and would write 200 as 2 x 10^2.
            axis.set(major_formatter=_ShortLabels(), minor_formatter=_ShortLabels())
    axis = ax.xaxis
    if ax.get_xscale() == "linear" and axis.isDefault_majloc:  # Matplotlib takes each label to be three letters wide
        labels = axis.get_major_formatter().format_ticks(MaxNLocator(4).tick_values(*ax.get_xlim()))
        points = (max(map(len, labels)) + 1) * 0.65 * axis.majorTicks[0].label1.get_fontsize()
        room = 72 * ax.bbox.width / ax.figure.dpi
        axis.set_major_locator(MaxNLocator(int(np.clip(room / points, 2, 8)), steps=[1, 2, 5, 10]))
        axis.isDefault_majloc = True  # so that a later figure on these axes chooses again


def add_legend(ax: Axes, entries: Iterable[Entry]) -> Entry:
    """Add entries to those that the axes already have, and return the facts that hold for all of them.

    A fact that holds for only some goes into their labels. The caption that they share is the legend's title.
    """
    entries = list(entries)
    entries = [*_earlier_entries(ax, entries), *entries]
    shared, labels = {}, [entry.label for entry in entries]
    for fact in ("instance", "planned", "caption"):
        values = [getattr(entry, fact) for entry in entries]
        known = set(values) - {None}
        shared[fact] = known.pop() if len(known) == 1 else ""
        for index, value in enumerate(values):
            if value and not shared[fact]:
                labels[index] = f"{labels[index]} on {value}" if fact == "instance" else noted(labels[index], value)
    legend: Any = _place_legend(ax, [entry.handle for entry in entries], list(map(wrapped, labels)), shared["caption"])
    legend.entries = entries
    return Entry("", None, **shared)


def _earlier_entries(ax: Axes, new: list[Entry]) -> list[Entry]:
    """List the entries of an earlier figure on these axes, or of the user's own legend or labelled lines."""
    legend = ax.get_legend()
    if legend is None:
        return [Entry(label, handle) for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)]
    title = legend.get_title().get_text() or None
    pairs = zip(legend.texts, legend.legend_handles, strict=True)
    theirs = [Entry(text.get_text(), handle, title) for text, handle in pairs]
    repeated = {entry.label for entry in new if entry.caption is None}  # guides such as V* need one entry
    return [entry for entry in getattr(legend, "entries", theirs) if entry.label not in repeated]


def _place_legend(ax: Axes, handles: list[Any], labels: list[str], title: str) -> Legend:
    """Put the legend inside the axes if there is a place where it hides no curve, and otherwise below them."""
    look, figure = LOOK.get(), ax.figure.figure

    def legend_at(**place: Any) -> Legend:
        legend = ax.legend(handles, labels, title=title or None, alignment="left", **_LEGEND_FONTS, **place)
        as_text(legend)
        return legend

    if figure in _RESIZABLE:
        figure.set_figheight(_RESIZABLE[figure])
    if not look.legend_below and not _hides_curves(ax, legend := legend_at(handlelength=3)):
        return legend
    below = ax.transAxes + ScaledTranslation(0, -look.axis_inches, figure.dpi_scale_trans)
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below, "frameon": False}
    column = legend_at(handlelength=3.2, **place).get_window_extent().width
    legend = legend_at(handlelength=3.2, ncols=max(1, int(1.1 * ax.bbox.width / column)), **place)
    height = legend.get_window_extent().height
    if figure in _RESIZABLE:
        figure.set_figheight(_RESIZABLE[figure] + height / figure.dpi)
    elif figure.get_layout_engine() is None and (cell := ax.get_subplotspec()):  # nothing else would make room
        left, bottom, width, whole = cell.get_position(figure).bounds
        taken = min((height + 0.2 * figure.dpi) / figure.bbox.height, 0.6 * whole)
        ax.set_position((left, bottom + taken, width, whole - taken))
        ax.set_in_layout(True)
    return legend


def _hides_curves(ax: Axes, legend: Legend) -> bool:
    """Tell whether a legend inside the axes overlaps a line, a point or a band, or does not fit."""
    ax.autoscale_view()
    box = legend.get_window_extent()
    paths = [line.get_transform().transform_path(line.get_path()) for line in ax.lines]
    paths += [ax.transData.transform_path(path) for band in ax.collections for path in band.get_paths()]
    covers = any(box.count_contains(path.vertices) or path.intersects_bbox(box, filled=False) for path in paths)
    return covers or box.width > ax.bbox.width or box.height > ax.bbox.height


def as_text(legend: Legend) -> None:
    """Keep Matplotlib from reading a user's labels as mathematics."""
    for text in legend.get_texts():
        text.set_parse_math(False)


def wrapped(label: str) -> str:
    """Wrap a long label. Matplotlib's own wrapping would read it as mathematics."""
    return "\n".join(textwrap.fill(line, LOOK.get().letters) for line in label.splitlines())


def typeset(text: str) -> str:
    """Set the powers of ten in a text of our own as mathematics."""
    return re.sub(r"10\^(\d+)", r"$10^{\1}$", text)
