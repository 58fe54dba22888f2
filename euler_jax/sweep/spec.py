"""Read a sweep's spec from TOML or a dict, and check its form."""

import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import jax
import numpy as np
import pydantic
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.files import PathLike, checked_path, read_text
from euler_jax.mdp import MDP, MDPBatch
from euler_jax.runtime.options import MOST_SEEDS, RunOptions, checked_seeds
from euler_jax.sweep.manifest import SeedRanges, seed_ranges

SpecLike = PathLike | Mapping[str, Any]
Count = Annotated[int, BeforeValidator(lambda value, info: checks.whole(str(info.field_name), value))]
MOST_BYTES = 4 * 10**6
_TOML_HINTS = {
    r"\\": "write a path with / instead of \\",
    "[\xa0\u2018-\u201e]": "retype its spaces and quotes as plain ones",
}


class Entry(BaseModel):
    """One [[agents]] table. Its other keys are options."""

    model_config = ConfigDict(extra="allow", frozen=True)

    name: Annotated[str, Field(min_length=1)]
    label: str | None = None

    @property
    def options(self) -> dict[str, Any]:
        return self.model_extra or {}

    @pydantic.model_validator(mode="before")
    @classmethod
    def _require_name(cls, table: Any) -> Any:
        if not isinstance(table, Mapping):
            raise InputError(f'it is {table!r:.60}; it must be a table, with a line such as name = "..."')
        if "name" not in table:
            near = checks.nearest("name", [str(key) for key in table])
            cure = f"did you mean 'name' for {near!r}?" if near else 'add name = "..."'
            raise InputError(f"it has no name; {cure}")
        return table

    @pydantic.field_validator("label")
    @classmethod
    def _require_printable(cls, label: str | None) -> str | None:
        if label is not None and (not label.strip() or re.search(r"[\x00-\x1f\x7f-\x9f]", label)):
            raise InputError(f"label is {label!r}; it must be one line of printable text")
        return label


class EnvEntry(Entry):
    """One [[envs]] table. In a dict, a model or a batch may stand for its name, or for the whole table."""

    name: Any
    instances: Count | None = None

    @pydantic.field_validator("name")
    @classmethod
    def _require_text_or_models(cls, name: Any) -> Any:
        if not isinstance(name, MDP | MDPBatch | str) or (not isinstance(name, MDP) and not name):
            raise InputError(f"name is {name!r:.60}; it must be the name of one environment, an MDP or an MDPBatch")
        return name


class Spec(BaseModel):
    """A whole spec. The keys that `simulate` also takes are checked as it checks them."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    episodes: Count
    seeds: Any
    agents: list[Entry]
    envs: list[EnvEntry]
    runs_per_shard: Count | None = None
    checkpoints: Any = None
    planned_episodes: Any = None
    record: Any = ()
    epsilons: Any = None
    leap: Any = None
    stop_at: Any = None
    check_bounds: Any = "reachable"
    backend: Any = "auto"

    @property
    def options(self) -> RunOptions:
        return RunOptions.checked(**{name: value for name, value in self if name in RunOptions._fields})

    @pydantic.model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        for key in given:
            checks.choice("key", key, list(cls.model_fields))
        for kind in ("agents", "envs"):
            tables = given.get(kind)
            for table in tables if isinstance(tables, list) else ():
                if isinstance(table, Mapping) and (strays := [key for key in table if key in cls.model_fields]):
                    raise InputError(f"{strays[0]} is under [[{kind}]], but is for the whole sweep; move it to the top")
        return given

    @pydantic.field_validator("agents", "envs", mode="before")
    @classmethod
    def _require_tables(cls, tables: Any, info: ValidationInfo) -> Any:
        if info.field_name == "envs" and isinstance(tables, MDP | MDPBatch | list):
            listed = tables if isinstance(tables, list) else [tables]
            tables = [{"name": each} if isinstance(each, MDP | MDPBatch) else each for each in listed]
        if not isinstance(tables, list) or not tables:
            raise InputError(f"{info.field_name} must list one or more tables; head each with [[{info.field_name}]]")
        return tables

    @pydantic.field_validator("seeds")
    @classmethod
    def _as_ranges(cls, seeds: Any) -> SeedRanges:
        if not checks.is_key(seeds) and (isinstance(seeds, str) or not np.iterable(seeds)):
            return ((0, checks.whole("seeds", seeds, most=MOST_SEEDS)),)
        is_array = hasattr(seeds, "shape") or isinstance(seeds, range)
        return seed_ranges(np.sort(checked_seeds(seeds if is_array else iter(seeds))))

    @pydantic.model_validator(mode="after")
    def _check_options(self) -> Self:
        _ = self.options
        return self


class Source(NamedTuple):
    """A spec, its name in messages, and the folder in which its files and modules are looked for."""

    spec: Spec
    name: str
    base: Path


def read(given: SpecLike) -> Source:
    """Read and check a spec, given as the path of a TOML file or as a mapping."""
    if isinstance(given, Mapping):
        content = _with_plain_containers(given)
        name, base = "the spec", Path()
    elif isinstance(given, str | os.PathLike):
        path = checked_path("spec", given)
        content = _parse(path)
        name, base = str(path), path.parent
    else:
        raise InputError(f"spec is {given!r:.60}; it must be the path of a TOML file, or a dict with the same keys")
    try:
        return Source(Spec.model_validate(content), name, base)
    except pydantic.ValidationError as error:
        raise InputError(f"{name}: {_explain(error.errors()[0])}") from None


def as_list(value: Any) -> Any:
    """Convert a NumPy or JAX array to lists and Python numbers, and return any other value as it is."""
    is_array = isinstance(value, np.ndarray | np.generic | jax.Array) and not checks.is_key(value)
    return value.tolist() if is_array else value


def _with_plain_containers(value: Any) -> Any:
    """Convert every mapping to a dict and every sequence to a list, as those of a configuration library are neither."""
    if isinstance(value, Mapping):
        return {key: _with_plain_containers(each) for key, each in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes | range | MDPBatch):
        return [_with_plain_containers(each) for each in value]
    return value


def _parse(path: Path) -> dict[str, Any]:
    text = read_text(path, MOST_BYTES, "give a count of seeds, or use lists as axes, instead of listing runs")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        message = f"{path} is not valid TOML: {error}"
        if place := re.search(r"at line (\d+)", str(error)):
            line = text.split("\n")[int(place[1]) - 1].strip()
            hints = [hint for sign, hint in _TOML_HINTS.items() if re.search(sign, line)]
            message = "; ".join([f"{message}, in {line:.80}", *hints])
        raise InputError(message) from None


def _explain(error: Any) -> str:
    """Turn one of pydantic's errors into a sentence."""
    path = error["loc"]
    table = f"[[{path[0]}]] number {path[1] + 1}: " if len(path) > 1 else ""
    if error["type"] == "value_error":
        return f"{table}{error['ctx']['error']}"
    if error["type"] == "missing":
        return f"{path[0]} is missing; every spec has episodes, seeds, [[agents]] and [[envs]]"
    return f"{table}{path[-1]} is {error['input']!r:.60}; {re.sub('^(Input|String)', 'it', error['msg'])}"
