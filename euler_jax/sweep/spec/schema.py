"""A sweep's spec, from TOML or a dict, checked for its form."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import pydantic
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo

from euler_jax import checks, files
from euler_jax.checks import InputError
from euler_jax.files import PathLike
from euler_jax.runtime.options import MOST_SEEDS, RunOptions, checked_seeds
from euler_jax.sweep.store.boxes import Spans, spans_of

MOST_BYTES = 4 * 10**6
_HINTS = (
    (r"\\", "write a path with / instead of \\"),
    ("[\xa0\u2018-\u201e]", "retype its spaces and quotes as plain ones"),
)
Count = Annotated[int, BeforeValidator(lambda value, info: checks.whole(str(info.field_name), value))]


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
    def _named(cls, table: Any) -> Any:
        if not isinstance(table, Mapping):
            raise InputError(f'it is {table!r:.60}; it must be a table, with a line such as name = "..."')
        if "name" not in table:
            near = checks.nearest("name", [str(key) for key in table])
            raise InputError(
                "it has no name; " + (f"did you mean 'name' for {near!r}?" if near else 'add name = "..."')
            )
        return table

    @pydantic.field_validator("label")
    @classmethod
    def _printable(cls, label: str | None) -> str | None:
        if label is not None and (not label.strip() or re.search(r"[\x00-\x1f\x7f-\x9f]", label)):
            raise InputError(f"label is {label!r}; it must be one line of printable text")
        return label


class EnvEntry(Entry):
    """One [[envs]] table."""

    instances: Count | None = None


class Spec(BaseModel):
    """The values that `simulate` also takes are checked as it checks them."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    episodes: Count
    seeds: Any
    agents: list[Entry]
    envs: list[EnvEntry]
    runs_per_shard: Count | None = None
    checkpoints: Any = None
    planned_episodes: Count | None = None
    record: Any = ()
    epsilons: Any = None
    leap: Any = None
    backend: Any = "auto"

    @property
    def settings(self) -> RunOptions:
        return RunOptions.checked(
            self.episodes, self.checkpoints, self.planned_episodes, self.record, self.leap, self.backend, self.epsilons
        )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        for key in given:
            checks.choice("key", key, list(cls.model_fields))
        for kind in ("agents", "envs"):
            for table in tables if isinstance(tables := given.get(kind), list) else ():
                if isinstance(table, Mapping) and (strays := [key for key in table if key in cls.model_fields]):
                    raise InputError(f"{strays[0]} is under [[{kind}]], but is for the whole sweep; move it to the top")
        return given

    @pydantic.field_validator("agents", "envs", mode="before")
    @classmethod
    def _tables(cls, tables: Any, info: ValidationInfo) -> Any:
        if not isinstance(tables, list | tuple) or not tables:
            raise InputError(f"{info.field_name} must list one or more tables; head each with [[{info.field_name}]]")
        return tables

    @pydantic.field_validator("seeds")
    @classmethod
    def _spans(cls, seeds: Any) -> Spans:
        if not checks.is_key(seeds) and (isinstance(seeds, str) or not np.iterable(seeds)):
            return ((0, checks.whole("seeds", seeds, most=MOST_SEEDS)),)
        return spans_of(
            np.sort(checked_seeds(seeds if hasattr(seeds, "shape") or isinstance(seeds, range) else iter(seeds)))
        )

    @pydantic.model_validator(mode="after")
    def _usable(self) -> Self:
        _ = self.settings
        return self


class Source(NamedTuple):
    """A spec, what to call it in a message, and the folder from which its files and modules are looked for."""

    spec: Spec
    name: str
    base: Path


def read(given: PathLike | Mapping[str, Any]) -> Source:
    if isinstance(given, Mapping):
        content, name, base = dict(given), "the spec", Path()
    elif isinstance(given, str | os.PathLike):
        content, name, base = _parse(Path(given)), str(given), Path(given).parent
    else:
        raise InputError(f"spec is {given!r:.60}; it must be the path of a TOML file, or a dict with the same keys")
    try:
        return Source(Spec.model_validate(content), name, base)
    except pydantic.ValidationError as error:
        raise InputError(f"{name}: {_explained(error.errors()[0])}") from None


def _parse(path: Path) -> dict[str, Any]:
    text = files.read_text(path, MOST_BYTES, "give a count of seeds, or use lists as axes, instead of listing runs")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        message = f"{path} is not valid TOML: {error}"
        if place := re.search(r"at line (\d+)", str(error)):
            line = text.split("\n")[int(place[1]) - 1].strip()
            message += f", in {line:.80}" + "".join(f"; {hint}" for sign, hint in _HINTS if re.search(sign, line))
        raise InputError(message) from None


def _explained(error: Any) -> str:
    path = error["loc"]
    table = f"[[{path[0]}]] number {path[1] + 1}: " if len(path) > 1 else ""
    if error["type"] == "value_error":
        return f"{table}{error['ctx']['error']}"
    if error["type"] == "missing":
        return f"{path[0]} is missing; every spec has episodes, seeds, [[agents]] and [[envs]]"
    return f"{table}{path[-1]} is {error['input']!r:.60}; {re.sub('^(Input|String)', 'it', error['msg'])}"
