"""Choose the folder for a command's files, and show the command's progress."""

import itertools
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

from euler_jax import files
from euler_jax.checks import InputError
from euler_jax.progress import Listener, Progress, bar

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DPI = 150
_SECONDS_PER_LINE = 5
_ESTIMATES_TO_SETTLE = 15
_LONG_SECONDS = 3600
_CLAIM = ".writing"  # Only the process that makes this subfolder may write in its parent.


class Destination:
    """The folder for a command's files. It is checked before the work, and made only when the files are ready."""

    def __init__(self, out: Path | None, command: str, names: Sequence[str], overwrite: bool) -> None:
        if out is None and overwrite:
            raise InputError("--overwrite was given without --out; name the folder to overwrite")
        self._out = None if out is None else files.checked_path("--out", out)  # a shell leaves the ~ of --out=~/x
        self._command = command
        self._names = names
        self._overwrite = overwrite
        if self._out is not None and (taken := self._taken(self._out)):
            raise InputError(f"{taken} already exists; choose another --out, or add --overwrite to replace it")
        folder = self._out or Path("results")
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        try:
            tempfile.TemporaryFile(dir=existing).close()
        except OSError as error:
            raise InputError(f"cannot write in {existing} ({error.strerror}); choose another --out") from error

    @contextmanager
    def claimed(self) -> Iterator[Path]:
        """Yield a folder that no other command writes to. If one has taken --out meanwhile, it is a new one inside."""
        if self._out is not None and _made(claim := self._out / _CLAIM):
            try:
                if not self._taken(self._out):
                    yield self._out
                    return
            finally:
                claim.rmdir()
        parent = self._out or Path("results")
        folder = next(filter(_made, (parent / f"{self._command}-{number}" for number in itertools.count(1))))
        if self._out is not None:
            print(f"Another command has written in {self._out}, so this one writes in {folder}", file=sys.stderr)
        yield folder

    def _taken(self, folder: Path) -> Path | None:
        existing = (path for name in self._names if (path := folder / name).exists())
        return None if self._overwrite else next(existing, None)


def _made(folder: Path) -> bool:
    """Make a folder, and return whether it is new. Of several processes that try, exactly one succeeds."""
    try:
        folder.mkdir(parents=True)
    except FileExistsError:
        return False
    return True


def save_figure(figure: "Figure", path: Path, overwrite: bool) -> None:
    """Save a figure atomically."""
    with files.atomic(path, overwrite=overwrite) as scratch:
        figure.savefig(scratch, dpi=DPI)


def console() -> Console:
    """Return a console that prints a user's labels as they are, and does not squeeze tables that go to a file."""
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)


@contextmanager
def progress(advice: str | None = None) -> Iterator[Listener]:
    """Show a bar on a terminal, and in a log a plain line now and then. Give `advice` once if the work will be long."""
    due = time.monotonic() + _SECONDS_PER_LINE
    estimates = 0

    def listen(now: Progress) -> None:
        nonlocal advice, due, estimates
        draw(now)
        if now.seconds_left is None:
            return
        estimates += 1
        if advice and estimates >= _ESTIMATES_TO_SETTLE and now.seconds_left > _LONG_SECONDS:
            print(f"This will take about {now.seconds_left / 3600:,.1f} hours. {advice}", file=sys.stderr, flush=True)
            advice = None
        if not sys.stderr.isatty() and time.monotonic() >= due:
            print(now, file=sys.stderr, flush=True)
            due = time.monotonic() + max(_SECONDS_PER_LINE, min(now.seconds_left / 20, 300))

    with bar() as draw:
        yield listen
