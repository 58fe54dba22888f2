"""Check users' paths, read their text files, and write files atomically without replacing any unasked."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from euler_jax.checks import InputError

PathLike = str | os.PathLike[str]


def checked_path(name: str, given: object) -> Path:
    """Convert the argument `name` to a path, in which a leading ~ is the home folder."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"{name} is {given!r:.60}; it must be a path, as text or a Path")
    return Path(os.path.expanduser(given))  # noqa: PTH111 (Path.expanduser raises on a name such as ~draft.csv)


def read_text(path: Path, most_bytes: int, cure: str) -> str:
    """Read a user's UTF-8 file. One of more than `most_bytes` is refused, with `cure` as the advice."""
    if path.stat().st_size > most_bytes:
        raise InputError(f"{path} is over {most_bytes // 10**6} MB; {cure}")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def check_version(path: Path, version: int, newest: int) -> None:
    """Refuse a file whose format version is newer than any that this release can read."""
    if version > newest:
        raise InputError(f"{path} has format version {version}, and this is {newest}; upgrade euler-jax")


def refuse_existing(path: Path, overwrite: bool) -> None:
    """Raise `FileExistsError` if the path exists and may not be overwritten."""
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} already exists; choose another name, or pass overwrite=True to replace it")


@contextmanager
def atomic(path: PathLike, *, overwrite: bool, suffix: str = "") -> Iterator[Path]:
    """Yield a scratch path, and move its file to `path` once the block has finished.

    The scratch file has the same name, plus `suffix`, in a hidden folder beside it.
    """
    target = checked_path("path", path)
    refuse_existing(target, overwrite)
    # A folder from `tempfile` is private, and on Windows a file that is moved out of it stays so.
    folder = target.parent / f".partial-{uuid.uuid4().hex[:12]}"
    folder.mkdir(parents=True)
    scratch = folder / (target.name + suffix)
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        refuse_existing(target, overwrite)  # Another process may have written it in the meantime.
        scratch.replace(target)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
