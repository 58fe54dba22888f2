"""The folder that a command writes to, and its progress where there is no terminal."""

import itertools
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from matplotlib.figure import Figure

from euler_jax import files
from euler_jax.checks import InputError
from euler_jax.progress import Listener, Progress

Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace files that are already in the folder.")]
_SECONDS_A_LINE = 5


def folder(out: Path | None, stem: str, names: Sequence[str], overwrite: bool) -> Path:
    """Find out before the work, not after it, whether its files can be written. Nothing is made yet."""
    if out is None:
        if overwrite:
            raise InputError("--overwrite was given without --out; name the folder to overwrite")
        out = next(path for n in itertools.count(1) if not (path := Path("results", f"{stem}-{n}")).exists())
    for name in names:
        if (out / name).exists() and not overwrite:
            raise InputError(f"{out / name} already exists; choose another --out, or add --overwrite to replace it")
    existing = next(path for path in (out, *out.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise InputError(f"cannot write in {existing} ({error.strerror}); choose another --out") from error
    return out


def save_figure(figure: Figure, path: Path, overwrite: bool) -> None:
    with files.atomic(path, overwrite=overwrite) as scratch:
        figure.savefig(scratch, dpi=150)


def progress() -> bool | Listener:
    """A bar on a terminal, and in a log a plain line now and then."""
    if sys.stderr.isatty():
        return True
    due = time.monotonic() + _SECONDS_A_LINE

    def line(now: Progress) -> None:
        nonlocal due
        if time.monotonic() >= due and now.seconds_left is not None:
            print(now, file=sys.stderr, flush=True)
            due = time.monotonic() + max(_SECONDS_A_LINE, min(now.seconds_left / 20, 300))

    return line
