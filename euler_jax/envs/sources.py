"""An environment from one word: a name in the catalogue, a file or a Gymnasium id."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from euler_jax import checks, envs
from euler_jax.checks import InputError
from euler_jax.envs.grids import MOST_CELLS
from euler_jax.io import SETTINGS, SUFFIXES
from euler_jax.mdp import MDP

# The options of files and of Gymnasium whose value is a list.
LIST_OPTIONS = ("reward_range", "start", "start_sequence", "terminal_reward", "available", "reward_schedule", "desc")
_FILE_OPTIONS = (*SETTINGS, "name", "layout", "decimal", "columns", "rewards")
_MOST_MAP_BYTES = 10 * MOST_CELLS


def identifier(word: str) -> str:
    """Normalise a name, which people spell with hyphens as often as with underscores."""
    return word.strip().lower().replace("-", "_")


def build_env(name: str, options: Mapping[str, Any], base: Path = Path()) -> MDP:
    """Build the environment that a command or a spec names. Paths are relative to `base`, and a map may be a file."""
    if isinstance(drawn := options.get("map"), str) and re.search(r"\.(txt|map)$", drawn, re.IGNORECASE):
        options = {**options, "map": _read_map(base / drawn)}
    if identifier(name) in envs.names():
        return envs.make(identifier(name), **options)
    if re.search(r"-v\d+$", name):
        if "env" in options:
            raise InputError(f"{name} has no option 'env'; leave it out")
        return MDP.from_gymnasium(name, **options)
    if Path(name).suffix or (base / name).is_file():
        checks.options(name, options, _FILE_OPTIONS)
        if isinstance(second := options.get("rewards"), str | Path):
            options = {**options, "rewards": base / Path(second).expanduser()}
        return MDP.from_file(base / Path(name).expanduser(), **options)
    raise InputError(
        f"unknown environment {name!r}; {checks.suggest(identifier(name), envs.names())}, or give a file "
        f"({', '.join(SUFFIXES)}) or a Gymnasium id with its version, such as FrozenLake-v1"
    )


def _read_map(path: Path) -> str:
    if path.stat().st_size > _MOST_MAP_BYTES:
        raise InputError(f"{path} is over {_MOST_MAP_BYTES // 10**6} MB; a map has at most {MOST_CELLS:,} cells")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
