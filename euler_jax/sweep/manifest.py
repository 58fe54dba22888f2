"""The manifest, which describes a sweep's grid as plain data, and sets of the grid's runs.

Seeds are held as ranges, so the size of a set of runs costs no memory.
"""

import bisect
import functools
import hashlib
import itertools
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from euler_jax.runtime.options import EACH, RunOptions

FORMAT_VERSION = 2
SeedRanges = tuple[tuple[int, int], ...]  # in rising order, each (first, one past the last)
Pair = tuple[str, str]  # the keys of an agent and an instance


def key_of(*content: Any) -> str:
    """Return 96 bits of the hash of some JSON-like content."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=repr).encode()).hexdigest()[:24]


class RunSet(NamedTuple):
    """Every combination of some agents, instances and seeds. Agents and instances are named by their keys."""

    agents: tuple[str, ...]
    instances: tuple[str, ...]
    seeds: SeedRanges

    @property
    def size(self) -> int:
        return len(self.agents) * len(self.instances) * seed_count(self.seeds)

    @property
    def pairs(self) -> Iterator[Pair]:
        return itertools.product(self.agents, self.instances)


class Coverage:
    """The union of the run sets added so far."""

    def __init__(self, run_sets: Iterable[RunSet] = ()) -> None:
        self._edges: dict[Pair, list[int]] = {}
        for runs in run_sets:
            self.add(runs)

    def add(self, runs: RunSet) -> None:
        """Add a set of runs to the union."""
        for pair in runs.pairs:
            edges = self._edges.setdefault(pair, [])
            for start, stop in runs.seeds:
                left = bisect.bisect_left(edges, start)
                right = bisect.bisect_right(edges, stop)
                edges[left:right] = _with_open_ends(start, [], stop, left, right)

    def missing(self, runs: RunSet) -> list[RunSet]:
        """Return the part of `runs` that is not covered, as a few disjoint run sets."""
        instances: dict[tuple[str, SeedRanges], list[str]] = defaultdict(list)
        for agent, instance in runs.pairs:
            if seeds := _difference(runs.seeds, self._edges.get((agent, instance), ())):
                instances[agent, seeds].append(instance)
        agents: dict[tuple[tuple[str, ...], SeedRanges], list[str]] = defaultdict(list)
        for (agent, seeds), lacking in instances.items():
            agents[tuple(lacking), seeds].append(agent)
        return [RunSet(tuple(alike), *rest) for rest, alike in agents.items()]

    def overlap(self, runs: RunSet) -> int:
        """Count the covered members of `runs`."""
        return runs.size - sum(part.size for part in self.missing(runs))


def seed_count(ranges: SeedRanges) -> int:
    """Count the seeds in some ranges."""
    return sum(stop - start for start, stop in ranges)


def seed_ranges(rising: NDArray[np.int64]) -> SeedRanges:
    """Compress sorted seeds into ranges."""
    stretches = np.split(rising, np.flatnonzero(np.diff(rising) != 1) + 1)
    return tuple((int(stretch[0]), int(stretch[-1]) + 1) for stretch in stretches)


def seed_array(ranges: SeedRanges) -> NDArray[np.int64]:
    """Expand ranges into an array of seeds."""
    return np.concatenate([start + np.arange(stop - start, dtype=np.int64) for start, stop in ranges])


def split_seeds(ranges: SeedRanges, size: int) -> Iterator[SeedRanges]:
    """Yield pieces of `size` seeds, and then the remainder."""
    piece: list[tuple[int, int]] = []
    room = size
    for start, stop in ranges:
        while start < stop:
            end = min(stop, start + room)
            piece.append((start, end))
            room -= end - start
            start = end
            if not room:
                yield tuple(piece)
                piece = []
                room = size
    if piece:
        yield tuple(piece)


def _edges(ranges: SeedRanges) -> list[int]:
    """Flatten ranges into one rising list: start, stop, start, stop..."""
    return list(itertools.chain.from_iterable(ranges))


def _difference(ranges: SeedRanges, edges: Sequence[int]) -> SeedRanges:
    """Return the seeds of `ranges` that lie outside the ranges with those edges."""
    if not edges:
        return ranges
    kept: list[int] = []
    for start, stop in ranges:
        left = bisect.bisect_right(edges, start)
        right = bisect.bisect_left(edges, stop)
        kept += _with_open_ends(start, edges[left:right], stop, left, right)
    return tuple(zip(kept[::2], kept[1::2], strict=True))


def _with_open_ends(start: int, inner: Sequence[int], stop: int, left: int, right: int) -> list[int]:
    """Add `start` and `stop` to the inner edges where they fall between ranges, that is, at even positions."""
    return [*([] if left % 2 else [start]), *inner, *([] if right % 2 else [stop])]


class Member(BaseModel):
    """An agent or an instance of a grid. Its key is a hash of everything that its runs depend on."""

    label: str
    key: str
    recipe: dict[str, Any]


class AgentMember(Member):
    """An agent of a grid. For a user's own agent, `programs` holds the hash of its trace on each shape of model."""

    caveat: str = ""
    programs: dict[str, str] = {}


class InstanceMember(Member):
    """An instance of a grid. `family` labels the sample of instances that it belongs to, if any."""

    family: str | None
    states: int
    actions: int
    horizon: int


class Manifest(BaseModel):
    """The content of sweep.json. `shared` holds the options that all its runs share, and `key` names them."""

    format: Literal["euler_jax sweep"] = "euler_jax sweep"
    format_version: int = FORMAT_VERSION
    key: str
    shared: dict[str, Any]
    seeds: SeedRanges
    agents: list[AgentMember]
    instances: list[InstanceMember]

    @functools.cached_property
    def options(self) -> RunOptions:
        """The shared options. Format 1 has no `check_bounds`, and checked them at every step and state."""
        stored: dict[str, Any] = {"check_bounds": "everywhere"} | self.shared
        return RunOptions(**stored, backend="auto")

    @functools.cached_property
    def agent_index(self) -> dict[str, int]:
        return {agent.key: index for index, agent in enumerate(self.agents)}

    @functools.cached_property
    def instance_index(self) -> dict[str, int]:
        return {instance.key: index for index, instance in enumerate(self.instances)}

    @functools.cached_property
    def runs(self) -> RunSet:
        return RunSet(tuple(self.agent_index), tuple(self.instance_index), self.seeds)

    @functools.cached_property
    def _seed_edges(self) -> list[int]:
        return _edges(self.seeds)

    def agent(self, key: str) -> AgentMember:
        """Look up an agent by its key."""
        return self.agents[self.agent_index[key]]

    def instance(self, key: str) -> InstanceMember:
        """Look up an instance by its key."""
        return self.instances[self.instance_index[key]]

    def intersection(self, runs: RunSet) -> RunSet:
        """Return the members of `runs` that belong to this grid."""
        outside = _difference(runs.seeds, self._seed_edges)
        return RunSet(
            tuple(key for key in runs.agents if key in self.agent_index),
            tuple(key for key in runs.instances if key in self.instance_index),
            _difference(runs.seeds, _edges(outside)),
        )


def shared_options(options: RunOptions) -> dict[str, Any]:
    """Return the options that define a sweep's runs, as they read back from JSON. Each shard has its own backend."""
    return json.loads(json.dumps({name: value for name, value in options._asdict().items() if name != "backend"}))


def lengthens(options: RunOptions, shorter: RunOptions) -> bool:
    """Return whether runs with `options` are continuations of runs with the `shorter` options."""
    same_length = options._replace(episodes=shorter.episodes, checkpoints=shorter.checkpoints)
    return options.checkpoints[-1] > shorter.checkpoints[-1] and shared_options(same_length) == shared_options(shorter)


def can_be_lengthened(options: RunOptions) -> bool:
    """Return whether a sweep with these options can later be given more episodes."""
    return options.planned_episodes == EACH or int(options.planned_episodes) > options.checkpoints[-1]


def can_resume(options: RunOptions, shorter: RunOptions) -> bool:
    """Return whether the states of shorter runs lead to the same result as playing the longer runs from the start."""
    if not lengthens(options, shorter):
        return False
    if options.planned_episodes == EACH:
        return True
    passed = [episode for episode in options.checkpoints if episode <= shorter.checkpoints[-1]]
    # A checkpoint cuts a leap short, so leaping runs must have met the very same ones.
    return set(passed) <= set(shorter.checkpoints) if options.leap is None else passed == shorter.checkpoints
