"""Expand a spec into its grid. Every agent and instance is built once, which checks it."""

import functools
import itertools
import json
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import jax

from euler_jax import checks
from euler_jax.agents import Agent
from euler_jax.agents.catalogue import full_caveat, is_built_in
from euler_jax.checks import InputError
from euler_jax.engine.shapes import Shape, by_shape
from euler_jax.mdp import MDP, MDPBatch
from euler_jax.mdp.names import brief, label_with_options
from euler_jax.runtime.batching import Instances, numbered
from euler_jax.sweep import matching
from euler_jax.sweep.builders import AgentBuilder, Builder, EnvBuilder, GivenModels, program_hash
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
_KEPT_BYTES = 2**28  # Models beyond this much memory are dropped, and built again when they are needed.
_CHUNK_BYTES = 2**25
_MODEL_BYTES = 2000  # what a model takes besides its tables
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


@dataclass(frozen=True, eq=False)
class _Chunk:
    """Models of one shape that were built together: part `number` of what `build` gives. `batch` may cache them."""

    batch: MDPBatch | None
    build: Callable[[], Any]
    number: int

    def load(self) -> MDPBatch:
        return by_shape(self.build())[self.number].batch if self.batch is None else self.batch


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
        self._places: dict[str, tuple[_Chunk, int]] = {}
        self._batch = functools.lru_cache(1)(_Chunk.load)
        self._room = _KEPT_BYTES
        self._families: Counter[str] = Counter()
        self._stored_agents = matching.StoredAgents(history, source.base)
        self._program_hashes: dict[Any, dict[str, str]] = {}

        agent_tables = list(self._tables("agents", spec.agents, AgentBuilder))
        env_tables = list(self._tables("envs", spec.envs, self._env_builder))
        with checks.located(source.name):
            sizes = (sum(table.size for table in tables) for tables in (agent_tables, env_tables))
            _check_size(*sizes, seeds=seed_count(spec.seeds))
        self._built = {table.place: _build_agents(table) for table in agent_tables}
        instances = _members(env_tables, self._instances)
        self._restore_instance_keys(instances)
        self._distinct_shapes = set(self.shapes.values())
        with checks.located(source.name):
            every_agent = (agent for built in self._built.values() for agent, _ in built)
            options = spec.options.resolved(every_agent, self._distinct_shapes)
            self.options, key = matching.matched_options(options, spec, history)
        agents = _members(agent_tables, self._agents)
        shared = shared_options(self.options)
        self.manifest = Manifest(key=key, shared=shared, seeds=spec.seeds, agents=agents, instances=instances)

    def models(self, keys: Sequence[str]) -> Instances:
        """Return some instances under their labels. They may have to be built again."""
        batches = []
        for chunk, neighbours in itertools.groupby(keys, lambda key: self._places[key][0]):
            members = [self.manifest.instance(key) for key in neighbours]
            batch = self._batch(chunk)[[self._places[member.key][1] for member in members]]
            for member, fingerprint in zip(members, batch.fingerprints, strict=True) if chunk.batch is None else ():
                if fingerprint != member.recipe["fingerprint"]:
                    cure = "its file or function must give one model"
                    raise InputError(f"{member.label} has changed since the sweep began; {cure}")
            batches.append(batch)
        return Instances.of(batches, (self.manifest.instance(key).label for key in keys))

    def model(self, key: str) -> MDP:
        """Return the model of the instance that has this key."""
        chunk, position = self._places[key]
        return self._batch(chunk)[position]

    def _env_builder(self, name: Any) -> Builder:
        return EnvBuilder(name, self.source.base) if isinstance(name, str) else GivenModels(name)

    def _tables(self, kind: str, entries: Sequence[Entry], builder_of: Callable[[str], Builder]) -> Iterator[_Table]:
        for number, entry in enumerate(entries, 1):
            with checks.located(place := f"{self.source.name}: [[{kind}]] number {number}"):
                table = _Table(place, entry, builder_of(entry.name), {}, [])
                if table.builder.parameters is not None:
                    known = [*table.builder.parameters, *type(entry).model_fields]
                    checks.options(table.builder.name, entry.options, known)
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
        for options, (agent, recipe) in zip(table.points(), self._built[table.place], strict=True):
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
        assert isinstance(table.entry, EnvEntry)
        for options in table.points():
            if table.entry.instances is not None:
                yield from self._sample(table, options, table.entry.instances)
                continue
            build = functools.partial(table.builder.build, options)
            built = build()
            if isinstance(built, MDP):
                yield from self._add_models(built, build, [table.label(built.label, options)], None)
                continue
            family = self._family(table, options)
            own_labels = [f"{family}[{index}]" for index in range(len(built))]
            yield from self._add_models(built, build, own_labels if table.entry.label else built.labels, family)

    def _sample(self, table: _Table, options: dict[str, Any], count: int) -> Iterator[InstanceMember]:
        """Expand a sample of instances, which is built in chunks of a bounded size."""
        if not table.builder.takes("seed"):
            name = table.builder.name
            raise InputError(f"{name} has no option 'seed', so it has only one instance; leave instances out")
        if "seed" in table.axes:
            raise InputError("seed is a list, and instances counts up from one seed; leave one of them out")
        first = checks.whole("seed", options.get("seed", 0), least=0)
        family = self._family(table, options)
        (example,) = table.builder.build_sample(options, range(first, first + 1))
        step = max(1, _CHUNK_BYTES // (Shape.of(example).table_bytes + _MODEL_BYTES))
        for start in range(first, first + count, step):
            seeds = range(start, min(start + step, first + count))
            build = functools.partial(table.builder.build_sample, options, seeds)
            built = build()
            labels = built.labels if isinstance(built, MDPBatch) else [mdp.label for mdp in built]
            if table.entry.label is not None:
                labels = [table.label("", options | {"seed": seed}, "seed") for seed in seeds]
            yield from self._add_models(built, build, labels, family)

    def _family(self, table: _Table, options: dict[str, Any]) -> str:
        """Return a new label for a sample."""
        name = table.label(_with_options(table.builder.name, options, list(options)), options)
        self._families[name] += 1
        return name if self._families[name] == 1 else f"{name} #{self._families[name]}"

    def _add_models(
        self, models: Any, build: Callable[[], Any], labels: Sequence[str], family: str | None
    ) -> list[InstanceMember]:
        """Note where each of some models can be found, and describe it. `build` gives the models again."""
        members = {}
        for number, (shape, indices, batch) in enumerate(by_shape(models)):
            self._room -= len(batch) * (shape.table_bytes + _MODEL_BYTES)
            chunk = _Chunk(batch if self._room > 0 else None, build, number)
            described = zip(map(int, indices), batch.labels, batch.fingerprints, _as_json(batch.recipes), strict=True)
            sizes = {"states": shape.states, "actions": shape.actions, "horizon": shape.horizon}
            for position, (index, own_label, fingerprint, recipe) in enumerate(described):
                key = key_of(FORMAT_VERSION, fingerprint, own_label)
                recipe["fingerprint"] = fingerprint
                members[index] = InstanceMember(label=labels[index], key=key, recipe=recipe, family=family, **sizes)
                self.shapes[key] = shape
                self._places[key] = chunk, position
        return [members[index] for index in range(len(members))]

    def _restore_instance_keys(self, members: Sequence[InstanceMember]) -> None:
        stored = matching.stored_instance_keys(members, self.model, self.history)
        self.shapes = {stored.get(key, key): shape for key, shape in self.shapes.items()}
        self._places = {stored.get(key, key): place for key, place in self._places.items()}
        for member in members:
            member.key = stored.get(member.key, member.key)


def _build_agents(table: _Table) -> list[tuple[Agent, dict[str, Any]]]:
    with checks.located(table.place):
        return [table.builder.build(options) for options in table.points()]


def _members(tables: list[_Table], expand: Callable[[_Table], Iterator[AnyMember]]) -> list[AnyMember]:
    """Expand the tables, refuse repeats, and make the labels unique."""
    members: dict[str, AnyMember] = {}
    for table in tables:
        with checks.located(table.place):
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
    return label_with_options(name, {option: brief(options[option]) for option in shown}, {})


def _is_list(value: Any) -> bool:
    return isinstance(value, list | range)


def _lists_values(option: str, given: Sequence[Any]) -> bool:
    """Return whether a list for an option that takes a list holds several values of it: lists, tables or whole maps."""
    if option == "available":  # one value is already a list of lists
        return all(_is_list(each) and len(each) and _is_list(each[0]) for each in given)
    whole_maps = option == "map" and all(isinstance(each, str) and ("/" in each or each.islower()) for each in given)
    return whole_maps or all(_is_list(each) or isinstance(each, dict) for each in given)


def _as_json(recipes: Any) -> Any:
    """Return recipes as they will be when they are read back."""
    return json.loads(json.dumps(recipes, default=repr))
