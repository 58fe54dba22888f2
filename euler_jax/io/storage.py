"""Model files, whose kind is told by their suffix, and tables in memory."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from euler_jax import checks, files
from euler_jax.checks import InputError
from euler_jax.io import csv_table, npz, table
from euler_jax.io.columns import Columns
from euler_jax.io.source import Source, placed
from euler_jax.mdp.model import MDP

SUFFIXES = (".csv", ".tsv", ".txt", ".npz")


def read(
    path: Path, given: Mapping[str, Any], columns: Any, rewards: Any, layout: str | None, decimal: str | None
) -> Source:
    """`given` are the caller's settings, which replace the file's."""
    is_archive = _is_archive(path)
    if is_archive and decimal is not None and rewards is None:
        raise InputError("decimal is for CSV files; leave that option out")
    if not is_archive and layout is not None:
        raise InputError("layout is for arrays in .npz files; leave that option out")
    reading = _reading(given, columns, rewards, decimal)
    source = npz.read(path, reading, layout, given) if is_archive else csv_table.read(path, reading)
    return source._replace(recipe={"file": str(path), "options": _recorded(reading, rewards)})


def read_frame(frame: Any, given: Mapping[str, Any], columns: Any, rewards: Any, decimal: str | None) -> Source:
    reading = _reading(given, columns, rewards, decimal)
    source = table.read(table.frame_rows(frame, reading), reading)
    return source._replace(recipe={"options": _recorded(reading, rewards)})


def write(mdp: MDP, path: Path, overwrite: bool) -> None:
    writer = npz.write if _is_archive(path) else csv_table.write
    with files.atomic(path, overwrite=overwrite) as scratch:
        writer(mdp, scratch)


def _reading(given: Mapping[str, Any], columns: Any, rewards: Any, decimal: str | None) -> table.Reading:
    point = "." if decimal is None else checks.choice("decimal", decimal, (".", ","))
    reading = table.Reading(Columns(columns, given), point)
    if rewards is None:
        return reading
    second = reading._replace(of_rewards=True)
    if not isinstance(rewards, str | os.PathLike):
        with placed("rewards"):
            return reading._replace(rewards=table.frame_rows(rewards, second))
    with placed(rewards):
        if _is_archive(path := Path(rewards).expanduser()):
            raise InputError("rewards must be a table; put an array of them in the archive that holds P")
        rows, settings = csv_table.load(path, second)
        if unread := sorted(settings.keys() - {"name", *given}):
            raise InputError(f"it sets {unread[0]}; move that row to the table of transitions, or pass that option")
    return reading._replace(rewards=rows)


def _recorded(reading: table.Reading, rewards: Any) -> dict[str, Any]:
    """For the label, which must not depend on the folder that a sweep is run from."""
    second = Path(rewards).name if isinstance(rewards, str | os.PathLike) else None if rewards is None else "DataFrame"
    columns = ",".join(f"{role}:{name or ''}" for role, name in reading.columns.given.items())
    return {key: value for key, value in (("columns", columns), ("rewards", second)) if value}


def _is_archive(path: Path) -> bool:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(
            f"the suffix is {path.suffix!r}; a model file must be one of {', '.join(SUFFIXES)}: a table with a row "
            "for each transition, or arrays P and R from numpy.savez"
        )
    return path.suffix.lower() == ".npz"
