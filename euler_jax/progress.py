"""Show how far a simulation has come."""

import datetime
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import pairwise

import rich.progress
from rich.console import Console

from euler_jax import checks

_SECONDS_A_MARK = 0.5
_STEADY = 1.5  # The rate has settled once two consecutive measurements agree within this factor.
_MOST_MARKS = 12  # After this many measurements, even an unsteady rate is used.


@dataclass(frozen=True)
class Progress:
    """What a `progress` callback gets, a few times a second.

    Attributes:
        fraction: The share of the work that is done, from 0 to 1.
        seconds_left: An estimate, or None until the rate of progress has settled.

    Example:
        >>> import euler_jax as ej
        >>> print(ej.Progress(0.25, 3725))
        25% done, 1:02:05 left
    """

    fraction: float
    seconds_left: float | None

    def __str__(self) -> str:
        if self.seconds_left is None:
            return f"{self.fraction:.0%} done" if self.fraction >= 0.01 else "starting"
        return f"{self.fraction:.0%} done, {datetime.timedelta(seconds=round(self.seconds_left))} left"


Listener = Callable[[Progress], object]


@contextmanager
def reporter(progress: bool | Listener) -> Iterator[Callable[[float], object]]:
    """Yield a function to call with the fraction done. It passes a `Progress` to a listener or to a bar."""
    with nullcontext(progress) if callable(progress) else bar(checks.flag("progress", progress)) as listener:
        clock = _Clock()
        yield lambda fraction: listener(Progress(fraction, clock.seconds_left(fraction)))


@contextmanager
def bar(wanted: bool = True) -> Iterator[Listener]:
    """Yield a listener that draws a bar, if standard error is a terminal or a notebook."""
    console = Console(stderr=True)
    shown = wanted and (console.is_terminal or console.is_jupyter)
    columns = rich.progress.BarColumn(), rich.progress.TextColumn("{task.description}")
    with rich.progress.Progress(*columns, console=console, transient=True, disable=not shown) as display:
        task = display.add_task("starting", total=1)
        yield lambda now: display.update(task, completed=now.fraction, description=str(now))


class _Clock:
    """Estimates the time left once the rate of progress has settled.

    The first moments go into compiling and into short trial calls, so their pace can be a hundred times too slow.
    """

    def __init__(self) -> None:
        self._marks: list[tuple[float, float]] = []  # pairs of a time and the fraction done
        self._settled: tuple[float, float] | None = None

    def seconds_left(self, fraction: float) -> float | None:
        """Record the fraction done, and return the estimated seconds left, or None if it is too early to tell."""
        now, marks = time.monotonic(), self._marks
        if fraction == 1:
            return 0.0
        last_time, last_fraction = marks[-1] if marks else (-math.inf, 0.0)
        if self._settled is None and fraction > last_fraction and now >= last_time + _SECONDS_A_MARK:
            marks.append((now, fraction))
            paces = [(end[1] - start[1]) / (end[0] - start[0]) for start, end in pairwise(marks[-3:])]
            if len(paces) == 2 and (max(paces) <= _STEADY * min(paces) or len(marks) >= _MOST_MARKS):
                self._settled = marks[-3]
        if self._settled is None or fraction <= self._settled[1]:
            return None
        return (now - self._settled[0]) * (1 - fraction) / (fraction - self._settled[1])
