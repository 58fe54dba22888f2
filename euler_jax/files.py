"""Reading a user's text, and writing a file so that it is whole or absent and replaces nothing unasked."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from euler_jax.checks import InputError

PathLike = str | os.PathLike[str]
SCRATCH_PREFIX = ".partial-"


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
    target = Path(path)
    refuse_existing(target, overwrite)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=target.parent) as folder:
        scratch = Path(folder, target.name + suffix)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        refuse_existing(target, overwrite)  # writing takes time, in which another process may have finished
        scratch.replace(target)
