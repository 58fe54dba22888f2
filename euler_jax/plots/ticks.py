"""Labels of a horizontal axis that stand apart. Matplotlib takes each to be three letters wide; these measure them.

They do so whenever the figure is drawn, so they follow its size and its limits.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import cbook
from matplotlib.axes import Axes
from matplotlib.textpath import text_to_path
from matplotlib.ticker import AutoLocator, LogFormatterSciNotation

_GAP = 0.6  # between two labels, as a share of the font's size
Span = tuple[float, float]


def keep_apart(ax: Axes) -> None:
    """For the scale that the axis has now. Ticks that the caller has chosen stay."""
    axis: Any = ax.xaxis
    if ax.get_xscale() == "log" and axis.isDefault_minfmt:
        axis.set_minor_formatter(_WhereTheyFit(labelOnlyBase=False))
    elif ax.get_xscale() == "linear" and axis.isDefault_majloc:
        axis.set_major_locator(_FewEnough())


class _FewEnough(AutoLocator):
    """The usual round numbers, or fewer of them."""

    def __call__(self) -> Sequence[float]:
        axis: Any = self.axis
        ticks, fewer = super().__call__(), AutoLocator()
        for count in range(len(ticks) - 2, 0, -1):
            spans = _spans(axis, ticks, axis.get_major_formatter().format_ticks(ticks))
            if not any(_touches(span, spans[:index]) for index, span in enumerate(spans)):
                break
            fewer.set_params(nbins=count)
            ticks = fewer.tick_values(*axis.get_view_interval())
        return ticks


class _WhereTheyFit(LogFormatterSciNotation):
    """The labels between powers of ten, which an axis has when it spans little more than one."""

    def format_ticks(self, values: list[float]) -> list[str]:
        axis: Any = self.axis
        labels, powers = super().format_ticks(values), axis.get_majorticklocs()
        taken = _spans(axis, powers, axis.get_major_formatter().format_ticks(powers)) if any(labels) else []
        for index, (value, label) in enumerate(zip(values, labels, strict=True)):
            for span in _spans(axis, [value], [label]):
                if _touches(span, taken):
                    labels[index] = ""
                else:
                    taken.append(span)
        return labels


def _spans(axis: Any, ticks: Sequence[float], labels: Sequence[str]) -> list[Span]:
    """The pixels that each label in view takes, with its share of the gaps."""
    font, (low, high) = axis.majorTicks[0].label1.get_fontproperties(), sorted(axis.get_view_interval())
    spans, slack = [], 1e-9 * (high - low)
    for tick, label in zip(ticks, labels, strict=True):
        if label and low - slack <= tick <= high + slack:
            width = text_to_path.get_text_width_height_descent(label, font, cbook.is_math_text(label))[0]
            half = (width + _GAP * font.get_size_in_points()) / 2 * axis.axes.figure.dpi / 72
            middle = axis.axes.get_xaxis_transform().transform(np.array([tick, 0]))[0]
            spans.append((middle - half, middle + half))
    return spans


def _touches(span: Span, others: Sequence[Span]) -> bool:
    return any(span[0] < right and left < span[1] for left, right in others)
