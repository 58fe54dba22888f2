"""The implementations of `MDP.from_arrays` and its siblings."""

import warnings
from collections.abc import Mapping
from typing import Any

from euler_jax import checks, files
from euler_jax.io import arrays, gymnasium_table, storage
from euler_jax.io.source import SETTINGS, Source, placed, unmasked
from euler_jax.mdp.model import MDP, assemble


def from_arrays(
    P: Any, R: Any, *, name: str | None, layout: str | None, state_names: Any, action_names: Any, **options: Any
) -> MDP:
    given = _given_settings("from_arrays", options, "layout", "state_names", "action_names")
    source = arrays.read(P, R, layout, given.get("available"))
    return _build(source._replace(settings={"state_names": state_names, "action_names": action_names}), name, given)


def from_file(
    path: Any, *, name: str | None, layout: str | None, decimal: str | None, columns: Any, rewards: Any, **options: Any
) -> MDP:
    given = _given_settings("from_file", options, "layout", "decimal", "columns", "rewards")
    with placed(path):
        source = storage.read(files.checked_path("path", path), given, columns, rewards, layout, decimal)
        return _build(source, name, given)


def from_table(frame: Any, *, name: str | None, decimal: str | None, columns: Any, rewards: Any, **options: Any) -> MDP:
    given = _given_settings("from_table", options, "decimal", "columns", "rewards")
    return _build(storage.read_frame(frame, given, columns, rewards, decimal), name, given)


def from_gymnasium(env: Any, *, name: str | None, **options: Any) -> MDP:
    given = _given_settings("from_gymnasium", {key: options.pop(key) for key in SETTINGS if key in options})
    return _build(gymnasium_table.read(env, options, given), name, given)


def to_file(mdp: MDP, path: Any, overwrite: bool) -> None:
    storage.write(mdp, files.checked_path("path", path), overwrite)


def _given_settings(caller: str, options: Mapping[str, Any], *others: str) -> dict[str, Any]:
    """Return the settings that are not None, and refuse unknown ones. `others` are the caller's other keywords."""
    checks.options(caller, options, dict.fromkeys((*SETTINGS, "name", *others)))
    return {key: unmasked(key, options[key]) for key in SETTINGS if options.get(key) is not None}


def _build(source: Source, name: str | None, given: Mapping[str, Any]) -> MDP:
    if source.doubt:
        warnings.warn(source.doubt, stacklevel=4)
    return assemble(**source.under(name, given))
