"""Writing a file so that it is whole or absent, and replaces nothing unasked."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]


def refuse_existing(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} already exists; choose another name, or pass overwrite=True to replace it")


@contextmanager
def atomic(path: PathLike, *, overwrite: bool) -> Iterator[Path]:
    """Yield a scratch path, and give its file the name `path` once the block has finished."""
    target = Path(path)
    refuse_existing(target, overwrite)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as folder:
        scratch = Path(folder, target.name)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        refuse_existing(target, overwrite)  # writing takes time, in which another process may have finished
        scratch.replace(target)
