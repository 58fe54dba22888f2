"""Showing how far a simulation has come."""

import datetime
import importlib.util
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import rich.progress
from rich.console import Console

from euler_jax import checks


@dataclass(frozen=True)
class Progress:
    """What a `progress` callback gets, a few times a second.

    Attributes:
        fraction: The share of the work that is done, from 0 to 1.
        seconds_left: An estimate, or None until there is one.
    """

    fraction: float
    seconds_left: float | None

    def __str__(self) -> str:
        if self.seconds_left is None:
            return "starting"
        return f"{self.fraction:.0%} done, {datetime.timedelta(seconds=round(self.seconds_left))} left"


Listener = Callable[[Progress], object]


@contextmanager
def reporter(progress: bool | Listener) -> Iterator[Callable[[float], None]]:
    """A function to call with the share done."""
    with nullcontext(progress) if callable(progress) else bar(checks.flag("progress", progress)) as listener:
        yield _timed(listener)


@contextmanager
def bar(wanted: bool = True) -> Iterator[Listener]:
    """A listener that draws a bar, if standard error is a terminal or a notebook."""
    console = Console(stderr=True)
    if wanted and console.is_jupyter and importlib.util.find_spec("ipywidgets") is None:  # rich's bar needs it there
        with _line() as listener:
            yield listener
        return
    shown = wanted and (console.is_terminal or console.is_jupyter)
    columns = rich.progress.BarColumn(), rich.progress.TextColumn("{task.description}")
    with rich.progress.Progress(*columns, console=console, transient=True, disable=not shown) as display:
        task = display.add_task("starting", total=1)
        yield lambda now: display.update(task, completed=now.fraction, description=str(now))


@contextmanager
def _line() -> Iterator[Listener]:
    """A listener that rewrites one line of plain text, which is wiped at the end."""

    def write(text: object) -> None:
        print(f"\r{text!s:<40}", end="" if text else "\r", file=sys.stderr, flush=True)

    try:
        yield write
    finally:
        write("")


def _timed(listener: Listener) -> Callable[[float], None]:
    """The clock starts with the first work done, so that compiling is not mistaken for the pace."""
    origin: tuple[float, float] | None = None

    def report(fraction: float) -> None:
        nonlocal origin
        now, left = time.monotonic(), 0.0 if fraction == 1 else None
        if origin is None and fraction > 0:
            origin = now, fraction
        elif origin is not None and fraction > origin[1]:
            left = (now - origin[0]) * (1 - fraction) / (fraction - origin[1])
        listener(Progress(fraction, left))

    return report
