"""Read and write models: arrays, tables, archives and Gymnasium environments.

`MDP.from_arrays` and its siblings document the arguments, and delegate to the functions here.

    arrays              dense and sparse arrays, for one model and for many
    csv, npz            the two file formats
    table               from a table of transitions to a model, whatever held the table
    columns, rows       what a table's columns and cells mean
    typos               the search for mistyped states and actions
    gymnasium           environments that publish their transition table
    source              what every reader returns, and how the caller's options apply to it
"""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from euler_jax import checks, files
from euler_jax.checks import InputError, located
from euler_jax.io import arrays, csv, gymnasium, npz, table
from euler_jax.io.columns import Columns, TableOptions
from euler_jax.io.source import SETTINGS, unmasked
from euler_jax.mdp.model import MDP

__all__ = ["SETTINGS", "SUFFIXES", "from_arrays", "from_file", "from_gymnasium", "from_table", "to_file"]

SUFFIXES = (".csv", ".tsv", ".txt", ".npz")


def from_arrays(
    P: Any, R: Any, *, name: str | None, layout: str | None, state_names: Any, action_names: Any, **options: Any
) -> MDP:
    """Implement `MDP.from_arrays`."""
    given = _given_settings("from_arrays", options, "layout", "state_names", "action_names")
    source = arrays.read(P, R, layout, given)
    return replace(source, settings={"state_names": state_names, "action_names": action_names}).build(name, given)


def from_file(
    path: Any, *, name: str | None, layout: str | None, decimal: str | None, columns: Any, rewards: Any, **options: Any
) -> MDP:
    """Implement `MDP.from_file`."""
    given = _given_settings("from_file", options, "layout", "decimal", "columns", "rewards")
    with located(path):
        path = files.checked_path("path", path)
        is_archive = _is_archive(path)
        if is_archive and decimal is not None and rewards is None:
            raise InputError("decimal is for CSV files; leave that option out")
        if not is_archive and layout is not None:
            raise InputError("layout is for arrays in .npz files; leave that option out")
        reading = _table_options(given, columns, rewards, decimal)
        source = npz.read(path, reading, layout, given) if is_archive else csv.read(path, reading)
        return replace(source, recipe={"file": str(path), "options": _recorded(reading, rewards)}).build(name, given)


def from_table(frame: Any, *, name: str | None, decimal: str | None, columns: Any, rewards: Any, **options: Any) -> MDP:
    """Implement `MDP.from_table`."""
    given = _given_settings("from_table", options, "decimal", "columns", "rewards")
    reading = _table_options(given, columns, rewards, decimal)
    source = table.read(table.frame_rows(frame, reading), reading)
    return replace(source, recipe={"options": _recorded(reading, rewards)}).build(name, given)


def from_gymnasium(env: Any, *, name: str | None, **options: Any) -> MDP:
    """Implement `MDP.from_gymnasium`."""
    given = _given_settings("from_gymnasium", {key: options.pop(key) for key in SETTINGS if key in options})
    return gymnasium.read(env, options, given).build(name, given)


def to_file(mdp: MDP, path: Any, overwrite: bool) -> None:
    """Implement `MDP.to_file`."""
    path = files.checked_path("path", path)
    write = npz.write if _is_archive(path) else csv.write
    with files.atomic(path, overwrite=overwrite) as scratch:
        write(mdp, scratch)


def _given_settings(caller: str, options: Mapping[str, Any], *others: str) -> dict[str, Any]:
    """Return the settings that are not None, and refuse unknown ones. `others` are the caller's other keywords."""
    checks.options(caller, options, dict.fromkeys((*SETTINGS, "name", *others)))
    return {key: unmasked(key, options[key]) for key in SETTINGS if options.get(key) is not None}


def _table_options(given: Mapping[str, Any], columns: Any, rewards: Any, decimal: str | None) -> TableOptions:
    """Check the options for reading a table, and read the second table of rewards if there is one."""
    decimal = "." if decimal is None else checks.choice("decimal", decimal, (".", ","))
    reading = TableOptions(Columns(columns, given), decimal)
    if rewards is None:
        return reading
    for_rewards = replace(reading, is_reward_table=True)
    if not isinstance(rewards, str | os.PathLike):
        with located("rewards"):
            return replace(reading, rewards=table.frame_rows(rewards, for_rewards))
    with located(rewards):
        path = files.checked_path("rewards", rewards)
        if _is_archive(path):
            raise InputError("rewards must be a table; put an array of them in the archive that holds P")
        rows, settings = csv.load(path, for_rewards)
        if unread := sorted(settings.keys() - {"name", *given, *reading.columns.given}):
            raise InputError(f"it sets {unread[0]}; move that row to the table of transitions, or pass that option")
    return replace(reading, rewards=rows)


def _recorded(reading: TableOptions, rewards: Any) -> dict[str, str]:
    """Describe the table options for the model's label, which must not depend on the working directory."""
    recorded = {}
    if reading.columns.given:
        recorded["columns"] = ",".join(f"{role}:{name or ''}" for role, name in reading.columns.given.items())
    if rewards is not None:
        recorded["rewards"] = Path(rewards).name if isinstance(rewards, str | os.PathLike) else "DataFrame"
    return recorded


def _is_archive(path: Path) -> bool:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(
            f"the suffix is {path.suffix!r}; a model file must be one of {', '.join(SUFFIXES)}: a table with a row "
            "for each transition, or arrays P and R from numpy.savez"
        )
    return path.suffix.lower() == ".npz"
