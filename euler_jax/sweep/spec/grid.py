"""A spec's grid, expanded. Every agent and instance is built once, which checks it."""

import functools
import itertools
import json
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import numpy as np

from euler_jax import checks, naming, results
from euler_jax.agents import Agent
from euler_jax.agents.catalogue import full_caveat
from euler_jax.checks import InputError
from euler_jax.engine.tables import Shape
from euler_jax.mdp import MDP
from euler_jax.mdp.names import brief
from euler_jax.simulation import instance_recipe, numbered
from euler_jax.sweep.spec.builders import AgentMaker, AgentOrder, EnvMaker, Maker
from euler_jax.sweep.spec.schema import Entry, EnvEntry, Source
from euler_jax.sweep.store import boxes
from euler_jax.sweep.store.manifest import AgentMember, InstanceMember, Manifest, Member, key_of

LIMITS = {"agents": 10**4, "instances": 10**6, "pairs of an agent and an instance": 10**7, "runs": 10**9}
_KEPT_BYTES = 2**28  # of models; others are built again when their turn comes


class _Table(NamedTuple):
    """An entry of the spec, with each option as the list of its values."""

    place: str
    entry: Entry
    maker: Any
    values: dict[str, Sequence[Any]]
    axes: list[str]

    @property
    def size(self) -> int:
        return math.prod(map(len, self.values.values())) * (getattr(self.entry, "instances", None) or 1)

    def points(self) -> Iterator[dict[str, Any]]:
        return (dict(zip(self.values, point, strict=True)) for point in itertools.product(*self.values.values()))

    def label(self, default: str, options: dict[str, Any], *more_axes: str) -> str:
        """A user's label is followed by the options that tell its grid's points apart."""
        if self.entry.label is None:
            return default
        return naming.label(self.entry.label, {key: brief(options[key]) for key in (*self.axes, *more_axes)}, {})


class Grid:
    """The agents and instances of a spec, by their keys, and the manifest that describes them."""

    def __init__(self, source: Source) -> None:
        self.source, spec = source, source.spec
        self.settings = spec.settings
        self.agents: dict[str, Agent] = {}
        self.orders: dict[str, AgentOrder] = {}
        self.shapes: dict[str, Shape] = {}
        self._models: dict[str, Callable[[], tuple[MDP, str]]] = {}
        self._room = _KEPT_BYTES
        self._families: Counter[str] = Counter()
        self.mdp = functools.lru_cache(1)(self._mdp)

        tables = {
            "agents": list(self._tables("agents", spec.agents, AgentMaker)),
            "envs": list(self._tables("envs", spec.envs, lambda name: EnvMaker(name, source.base))),
        }
        with prefixed(source.name):
            agents, instances = (sum(table.size for table in each) for each in tables.values())
            _check_size(agents, instances, boxes.count(spec.seeds))
        shared = self.settings.shared
        self.manifest = Manifest.model_validate(
            results.stamp("sweep")
            | {"key": key_of(shared), "shared": shared, "seeds": spec.seeds}
            | {"agents": _members(tables["agents"], self._agents), "instances": _members(tables["envs"], self._envs)}
        )
        noises = {shape.reward_noise for shape in self.shapes.values()}
        for member in self.manifest.agents:  # a caveat depends on the models, which are built after the agents
            member.caveat = full_caveat(self.agents[member.key], noises)

    def _mdp(self, key: str) -> MDP:
        mdp, now = self._models[key]()
        if now != key:
            label = self.manifest.instance(key).label
            raise InputError(f"{label} has changed since the sweep began; its file or function must give one model")
        return mdp

    def _tables(self, kind: str, entries: Sequence[Entry], maker_of: Callable[[str], Maker]) -> Iterator[_Table]:
        for number, entry in enumerate(entries, 1):
            with prefixed(place := f"{self.source.name}: [[{kind}]] number {number}"):
                maker, values, axes = maker_of(entry.name), {}, []
                if maker.parameters is not None:
                    checks.options(entry.name, entry.options, [*maker.parameters, *type(entry).model_fields])
                for option, given in entry.options.items():
                    checks.readable(option, given)
                    given = _listed(given)
                    if _is_list(given) and not given:
                        raise InputError(f"{option} is an empty list; give it a value, or leave it out")
                    is_axis = _is_list(given) and (not maker.takes_list(option) or _lists_values(option, given))
                    values[option] = given if is_axis else [given]
                    axes += [option] * is_axis
            yield _Table(place, entry, maker, values, axes)

    def _agents(self, table: _Table) -> Iterator[AgentMember]:
        for options in table.points():
            agent, recipe, order = table.maker.make(options)
            self.agents[order.key], self.orders[order.key] = agent, order
            unseen = [
                axis for axis in table.axes if axis in recipe.get("arguments", ()) and len(table.values[axis]) > 1
            ]
            label = table.label(naming.label(agent.label, {axis: brief(options[axis]) for axis in unseen}, {}), options)
            yield AgentMember(label=label, key=order.key, recipe=_plain(recipe), caveat="")

    def _envs(self, table: _Table) -> Iterator[InstanceMember]:
        entry = table.entry
        assert isinstance(entry, EnvEntry)
        for options in table.points():
            if entry.instances is None:
                yield self._instance(table, options, None)
                continue
            if not table.maker.takes("seed"):
                raise InputError(f"{entry.name} has no option 'seed', so it has only one instance; leave instances out")
            if "seed" in table.axes:
                raise InputError("seed is a list, and instances counts up from one seed; leave one of them out")
            first = checks.whole("seed", options.get("seed", 0), least=0)
            name = table.label(naming.label(entry.name, {key: brief(v) for key, v in options.items()}, {}), options)
            self._families[name] += 1
            family = name if self._families[name] == 1 else f"{name} #{self._families[name]}"
            for seed in range(first, first + entry.instances):
                yield self._instance(table, options | {"seed": seed}, family)

    def _instance(self, table: _Table, options: dict[str, Any], family: str | None) -> InstanceMember:
        built = mdp, key = table.maker.make(options)
        self.shapes[key] = Shape.of(mdp)
        self._room -= self.shapes[key].table_bytes + 2000
        self._models[key] = (lambda: built) if self._room > 0 else functools.partial(table.maker.make, options)
        return InstanceMember(
            label=table.label(mdp.label, options, *["seed"] * (family is not None)),
            key=key,
            recipe=_plain(instance_recipe(mdp)),
            family=family,
            states=mdp.states,
            actions=mdp.actions,
            horizon=mdp.horizon,
        )


@contextmanager
def prefixed(place: str) -> Iterator[None]:
    """Say where bad input was found."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error.__cause__


def _members(tables: list[_Table], expand: Callable[[_Table], Iterator[Member]]) -> list[Member]:
    members: dict[str, Member] = {}
    for table in tables:
        with prefixed(table.place):
            for member in expand(table):
                if member.key in members:
                    raise InputError(f"it repeats {members[member.key].label}, which repeats runs; list each once")
                members[member.key] = member
    for member, label in zip(members.values(), numbered(each.label for each in members.values()), strict=True):
        member.label = label
    return list(members.values())


def _check_size(agents: int, instances: int, seeds: int) -> None:
    sizes = agents, instances, agents * instances, agents * instances * seeds
    for (what, most), size in zip(LIMITS.items(), sizes, strict=True):
        if size > most:
            raise InputError(f"its grid has {size:,} {what}, and the limit is {most:,}; split it into several sweeps")


def _listed(value: Any) -> Any:
    is_array = isinstance(value, np.ndarray | np.generic | jax.Array) and not checks.is_key(value)
    return value.tolist() if is_array else value


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range)


def _lists_values(option: str, given: Sequence[Any]) -> bool:
    """Whether a list for an option that takes a list holds several values of it: lists, tables or whole maps."""
    if option == "available":  # one value is already a list of lists
        return all(_is_list(each) and len(each) and _is_list(each[0]) for each in given)
    whole_maps = option == "map" and all(isinstance(each, str) and ("/" in each or each.islower()) for each in given)
    return whole_maps or all(_is_list(each) or isinstance(each, dict) for each in given)


def _plain(recipe: dict[str, Any]) -> dict[str, Any]:
    """As it will be when read back."""
    return json.loads(json.dumps(recipe, default=repr))
