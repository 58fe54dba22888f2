"""Model files, whose kind is told by their suffix."""

from pathlib import Path
from typing import TYPE_CHECKING

from euler_jax import checks, files
from euler_jax.checks import InputError
from euler_jax.mdp.formats import csv_table, npz
from euler_jax.mdp.formats.source import Source

if TYPE_CHECKING:
    from euler_jax.mdp.model import MDP

SUFFIXES = (".csv", ".tsv", ".txt", ".npz")


def read(path: Path, layout: str | None, decimal: str | None) -> Source:
    if _is_archive(path):
        if decimal is not None:
            raise InputError("decimal is for CSV files; leave that option out")
        source = npz.read(path, layout)
    elif layout is not None:
        raise InputError("layout is for arrays in .npz files; leave that option out")
    else:
        source = csv_table.read(path, "." if decimal is None else checks.choice("decimal", decimal, (".", ",")))
    return source._replace(recipe={"file": str(path), "options": {}})


def write(mdp: "MDP", path: Path, overwrite: bool) -> None:
    writer = npz.write if _is_archive(path) else csv_table.write
    with files.atomic(path, overwrite=overwrite) as scratch:
        writer(mdp, scratch)


def _is_archive(path: Path) -> bool:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"the suffix is {path.suffix!r}; a model file must be one of {', '.join(SUFFIXES)}")
    return path.suffix.lower() == ".npz"
