"""A user's paths and text, and writing a file so that it is whole or absent and replaces nothing unasked."""

import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from euler_jax.checks import InputError

PathLike = str | os.PathLike[str]
SCRATCH_PREFIX = ".partial-"
_WAITS = (0.01, 0.03, 0.1, 0.3, 1, 3, 6) if os.name == "nt" else ()  # in seconds
Value = TypeVar("Value")


def checked_path(name: str, given: object) -> Path:
    """`given` as a Path, in which a leading ~ is the home folder. As in a shell, an unknown ~user is a plain name."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"{name} is {given!r:.60}; it must be a path, as text or a Path")
    with suppress(RuntimeError):
        return Path(given).expanduser()
    return Path(given)


def patiently(action: Callable[[], Value]) -> Value:
    """Windows will not replace or remove a file that another process has open, such as a reader or a virus scanner."""
    for seconds in _WAITS:
        with suppress(PermissionError):
            return action()
        time.sleep(seconds)
    return action()


def read_text(path: Path, most_bytes: int, cure: str) -> str:
    if path.stat().st_size > most_bytes:
        raise InputError(f"{path} is over {most_bytes // 10**6} MB; {cure}")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def refuse_existing(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} already exists; choose another name, or pass overwrite=True to replace it")


@contextmanager
def atomic(path: PathLike, *, overwrite: bool, suffix: str = "") -> Iterator[Path]:
    """Yield a scratch path, and give its file the name `path` once the block has finished.

    The scratch file has the same name, plus `suffix`, in a hidden folder.
    """
    target = checked_path("path", path)
    refuse_existing(target, overwrite)
    target.parent.mkdir(parents=True, exist_ok=True)
    # A folder from `tempfile` is private, and on Windows a file that is moved out of it stays so.
    (folder := target.parent / f"{SCRATCH_PREFIX}{uuid.uuid4().hex[:12]}").mkdir()
    try:
        yield (scratch := folder / (target.name + suffix))
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        refuse_existing(target, overwrite)  # writing takes time, in which another process may have finished
        patiently(lambda: scratch.replace(target))
    finally:
        shutil.rmtree(folder, ignore_errors=True)
