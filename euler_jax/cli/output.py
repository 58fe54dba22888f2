"""The folder that a command writes to, and its progress where there is no terminal."""

import itertools
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from euler_jax import files
from euler_jax.checks import InputError
from euler_jax.progress import Listener, Progress, bar

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SECONDS_A_LINE = 5
_ESTIMATES_TO_SETTLE = 15
_LONG_SECONDS = 3600


def folder(out: Path | None, stem: str, names: Sequence[str], overwrite: bool) -> Path:
    """Find out before the work, not after it, whether its files can be written. Nothing is made yet."""
    if out is None:
        if overwrite:
            raise InputError("--overwrite was given without --out; name the folder to overwrite")
        out = next(path for n in itertools.count(1) if not (path := Path("results", f"{stem}-{n}")).exists())
    out = files.checked_path("--out", out)  # a shell leaves the ~ of --out=~/x
    for name in names:
        if (out / name).exists() and not overwrite:
            raise InputError(f"{out / name} already exists; choose another --out, or add --overwrite to replace it")
    existing = next(path for path in (out, *out.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise InputError(f"cannot write in {existing} ({error.strerror}); choose another --out") from error
    return out


def save_figure(figure: "Figure", path: Path, overwrite: bool) -> None:
    with files.atomic(path, overwrite=overwrite) as scratch:
        figure.savefig(scratch, dpi=150)


@contextmanager
def progress(advice: str | None = None) -> Iterator[Listener]:
    """A bar on a terminal, and in a log a plain line now and then. `advice` is given once, if the work will be long."""
    due = time.monotonic() + _SECONDS_A_LINE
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
            due = time.monotonic() + max(_SECONDS_A_LINE, min(now.seconds_left / 20, 300))

    with bar() as draw:
        yield listen
