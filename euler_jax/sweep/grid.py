"""Expand a spec into its grid. Every agent and instance is built once, which checks it."""

import functools
import itertools
import json
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import jax

from euler_jax import checks, naming
from euler_jax.agents import Agent
from euler_jax.agents.catalogue import full_caveat, is_built_in
from euler_jax.checks import InputError
from euler_jax.engine.tables import Shape
from euler_jax.mdp import MDP
from euler_jax.mdp.names import brief
from euler_jax.simulation import instance_recipe, numbered
from euler_jax.sweep import matching
from euler_jax.sweep.builders import AgentBuilder, Builder, EnvBuilder, program_hash
from euler_jax.sweep.manifest import (
    FORMAT_VERSION,
    AgentMember,
    InstanceMember,
    Manifest,
    Member,
    key_of,
    seed_count,
    shared_options,
)
from euler_jax.sweep.spec import Entry, EnvEntry, Source, as_list

LIMITS = {"agents": 10**4, "instances": 10**6, "pairs of an agent and an instance": 10**7, "runs": 10**9}
_KEPT_BYTES = 2**28  # of models; others are built again when their turn comes
AnyMember = TypeVar("AnyMember", bound=Member)


class _Table(NamedTuple):
    """A table of the spec, with each option as the list of its values. `axes` names those that were given as lists."""

    place: str
    entry: Entry
    builder: Any
    values: dict[str, Sequence[Any]]
    axes: list[str]

    @property
    def size(self) -> int:
        return math.prod(map(len, self.values.values())) * (getattr(self.entry, "instances", None) or 1)

    def points(self) -> Iterator[dict[str, Any]]:
        return (dict(zip(self.values, point, strict=True)) for point in itertools.product(*self.values.values()))

    def label(self, default: str, options: dict[str, Any], *more_axes: str) -> str:
        """Return the user's label followed by the options that tell the table's points apart, or else the default."""
        if self.entry.label is None:
            return default
        return _with_options(self.entry.label, options, [*self.axes, *more_axes])


class Grid:
    """The agents and instances of a spec by their keys, and the manifest that describes them.

    Attributes:
        history: The manifests of the folder, the current one first. What they hold keeps its keys.
        tables: For each agent, the name and the options that build it again in another process.
    """

    def __init__(self, source: Source, history: Sequence[Manifest] = ()) -> None:
        spec = source.spec
        self.source = source
        self.history = history
        self.agents: dict[str, Agent] = {}
        self.tables: dict[str, dict[str, Any]] = {}
        self.shapes: dict[str, Shape] = {}
        self._models: dict[str, Callable[[], MDP]] = {}
        self._room = _KEPT_BYTES
        self._families: Counter[str] = Counter()
        self._stored_agents = matching.StoredAgents(history, source.base)
        self._program_hashes: dict[Any, dict[str, str]] = {}

        agent_tables = list(self._tables("agents", spec.agents, AgentBuilder))
        env_tables = list(self._tables("envs", spec.envs, lambda name: EnvBuilder(name, source.base)))
        with prefixed(source.name):
            self.options, key = matching.matched_options(spec, history)
            sizes = (sum(table.size for table in tables) for tables in (agent_tables, env_tables))
            _check_size(*sizes, seeds=seed_count(spec.seeds))
        instances = _members(env_tables, self._instances)
        self._restore_instance_keys(instances)
        self._distinct_shapes = set(self.shapes.values())
        agents = _members(agent_tables, self._agents)
        shared = shared_options(self.options)
        self.manifest = Manifest(key=key, shared=shared, seeds=spec.seeds, agents=agents, instances=instances)

    def model(self, key: str) -> MDP:
        """Return an instance, which may have to be built again."""
        mdp, member = self._models[key](), self.manifest.instance(key)
        if mdp.fingerprint != member.recipe["fingerprint"]:
            cure = "its file or function must give one model"
            raise InputError(f"{member.label} has changed since the sweep began; {cure}")
        return mdp

    def _tables(self, kind: str, entries: Sequence[Entry], builder_of: Callable[[str], Builder]) -> Iterator[_Table]:
        for number, entry in enumerate(entries, 1):
            with prefixed(place := f"{self.source.name}: [[{kind}]] number {number}"):
                table = _Table(place, entry, builder_of(entry.name), {}, [])
                if table.builder.parameters is not None:
                    checks.options(entry.name, entry.options, [*table.builder.parameters, *type(entry).model_fields])
                for option, given in entry.options.items():
                    checks.readable(option, given)
                    given = as_list(given)
                    if _is_list(given) and not given:
                        raise InputError(f"{option} is an empty list; give it a value, or leave it out")
                    if _is_list(given) and (not table.builder.takes_list(option) or _lists_values(option, given)):
                        table.axes.append(option)
                    table.values[option] = given if option in table.axes else [given]
            yield table

    def _agents(self, table: _Table) -> Iterator[AgentMember]:
        noises = {shape.reward_noise for shape in self._distinct_shapes}
        for options in table.points():
            agent, recipe = table.builder.build(options)
            hidden = [axis for axis in table.axes if axis in recipe.get("arguments", ()) and table.values[axis][1:]]
            member = AgentMember(
                label=table.label(_with_options(agent.label, options, hidden), options),
                key="",
                recipe=_as_json(recipe),
                caveat=full_caveat(agent, noises),
                programs=self._programs(agent),
            )
            point = {"name": table.entry.name, **options}
            member = self._stored_agents.keyed(member, agent, point)
            self.agents[member.key] = agent
            self.tables[member.key] = point
            yield member

    def _programs(self, agent: Agent) -> dict[str, str]:
        """Hash a user's agent on each shape of model. Agents that differ only in their numbers are traced once."""
        if is_built_in(agent):
            return {}
        if (structure := jax.tree.structure(agent)) not in self._program_hashes:
            reports = "reports" in self.options.record
            hashes = {key_of(shape): program_hash(agent, shape, reports=reports) for shape in self._distinct_shapes}
            self._program_hashes[structure] = hashes
        return self._program_hashes[structure]

    def _instances(self, table: _Table) -> Iterator[InstanceMember]:
        entry = table.entry
        assert isinstance(entry, EnvEntry)
        for options in table.points():
            if entry.instances is None:
                yield self._instance(table, options, None)
                continue
            if not table.builder.takes("seed"):
                raise InputError(f"{entry.name} has no option 'seed', so it has only one instance; leave instances out")
            if "seed" in table.axes:
                raise InputError("seed is a list, and instances counts up from one seed; leave one of them out")
            first = checks.whole("seed", options.get("seed", 0), least=0)
            name = table.label(_with_options(entry.name, options, list(options)), options)
            self._families[name] += 1
            family = name if self._families[name] == 1 else f"{name} #{self._families[name]}"
            for seed in range(first, first + entry.instances):
                yield self._instance(table, options | {"seed": seed}, family)

    def _instance(self, table: _Table, options: dict[str, Any], family: str | None) -> InstanceMember:
        mdp = table.builder.build(options)
        key = key_of(FORMAT_VERSION, mdp.fingerprint, mdp.label)
        self.shapes[key] = Shape.of(mdp)
        self._room -= self.shapes[key].table_bytes + 2000
        self._models[key] = (lambda: mdp) if self._room > 0 else functools.partial(table.builder.build, options)
        return InstanceMember(
            label=table.label(mdp.label, options, *["seed"] * (family is not None)),
            key=key,
            recipe=_as_json(instance_recipe(mdp)),
            family=family,
            states=mdp.states,
            actions=mdp.actions,
            horizon=mdp.horizon,
        )

    def _restore_instance_keys(self, members: Sequence[InstanceMember]) -> None:
        stored = matching.stored_instance_keys(members, lambda key: self._models[key](), self.history)
        self.shapes = {stored.get(key, key): shape for key, shape in self.shapes.items()}
        self._models = {stored.get(key, key): model for key, model in self._models.items()}
        for member in members:
            member.key = stored.get(member.key, member.key)


@contextmanager
def prefixed(place: str) -> Iterator[None]:
    """Begin the message of any `InputError` in the block with the place where the input was found."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error.__cause__


def _members(tables: list[_Table], expand: Callable[[_Table], Iterator[AnyMember]]) -> list[AnyMember]:
    """Expand the tables, refuse repeats, and make the labels unique."""
    members: dict[str, AnyMember] = {}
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


def _with_options(name: str, options: dict[str, Any], shown: Sequence[str]) -> str:
    return naming.label(name, {option: brief(options[option]) for option in shown}, {})


def _is_list(value: Any) -> bool:
    return isinstance(value, list | range)


def _lists_values(option: str, given: Sequence[Any]) -> bool:
    """Return whether a list for an option that takes a list holds several values of it: lists, tables or whole maps."""
    if option == "available":  # one value is already a list of lists
        return all(_is_list(each) and len(each) and _is_list(each[0]) for each in given)
    whole_maps = option == "map" and all(isinstance(each, str) and ("/" in each or each.islower()) for each in given)
    return whole_maps or all(_is_list(each) or isinstance(each, dict) for each in given)


def _as_json(recipe: dict[str, Any]) -> dict[str, Any]:
    """Return a recipe as it will be when it is read back."""
    return json.loads(json.dumps(recipe, default=repr))
