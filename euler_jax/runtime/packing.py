"""Packing runs into tiles and batches."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from euler_jax.agents import Agent, CountAgent, GeneralAgent
from euler_jax.engine import backends, general, noise
from euler_jax.engine.devices import pinned_settings
from euler_jax.engine.layout import MOST_TILE_BYTES, Layout, most_lanes
from euler_jax.engine.runs import Tile
from euler_jax.engine.tables import Shape, tabulate
from euler_jax.mdp import MDP

_READING_BYTES = 4 * 9
_MIXED_SLOWDOWN = 3  # a tile with an instance in each lane, against one whose lanes share an instance
_JAX_SLOWDOWN = 3  # against the fused kernel
_FUSED_LANES, _FUSED_LEAPING_LANES = 16, 8
_FUSED_BATCHES = 32  # in a job, as far as the limits below allow
_FUSED_BATCH_EFFORTS = 2 * 10**8, 2 * 10**9  # about 0.05 and 0.5 seconds
_FUSED_BATCH_BYTES = 2**24
_LEAP_EFFORT, _TYPICAL_PLANS = 20, 2000  # a plan's, against an episode's; and how many a long run makes


@dataclass(frozen=True)
class Job:
    """Every agent on every instance with every seed."""

    agents: Sequence[Agent]
    mdps: Sequence[MDP]
    seeds: Int[np.ndarray, " seeds"]
    checkpoints: Int[np.ndarray, " checkpoints"]
    planned_episodes: int
    leap: float | None = None
    backend: str = "auto"


class Batch(NamedTuple):
    """Constants for the device, and each lane's (agent, instance, seed) as indices into the job, [tiles, lanes].

    Spare lanes repeat the run before them.
    """

    tiles: Tile
    runs: tuple[np.ndarray, np.ndarray, np.ndarray]
    optimal_value: np.ndarray


@dataclass(frozen=True)
class Group:
    """The runs that share a compiled program: agents that differ only in their numbers, on instances of one shape."""

    job: Job
    agents: list[int]
    instances: list[int]
    shape: Shape
    platform: str
    backend: str
    engine: Any
    tiles: int = 1  # in a batch of the JAX backend, where the driver wants more than one

    @property
    def _words(self) -> int:
        """How many 32-bit words a number takes."""
        return np.dtype(self.engine.FLOATS).itemsize // 4

    @functools.cached_property
    def _run_bytes(self) -> int:
        agent, shape = self.job.agents[self.agents[0]], self.shape
        layers = shape.horizon if isinstance(agent, CountAgent) and agent.per_step else 1
        with pinned_settings(x64=False):
            own = general.run_bytes(agent, shape.setting) if isinstance(agent, GeneralAgent) else 0
        readings = self.engine.WINDOW * _READING_BYTES
        return self._words * (layers * shape.count_bytes + shape.plan_bytes + readings) + own

    @property
    def _table_bytes(self) -> int:
        return self._words * self.shape.table_bytes

    @functools.cached_property
    def width(self) -> int:
        """The lanes of a full tile."""
        leaps = self.job.leap is not None
        lanes = most_lanes(self.shape, self.platform, self._run_bytes, leaps)
        return lanes if self.backend == "jax" else min(lanes, _FUSED_LEAPING_LANES if leaps else _FUSED_LANES)

    @functools.cached_property
    def layout(self) -> Layout:
        if self.backend == "jax":
            return Layout(self.tiles, self.width)
        half = max(self.width // 2, 1)  # the kernel rounds alike at every width, so a few runs can have a narrow tile
        lanes = half if self._runs_each <= half and not self._mixes(half) else self.width
        return Layout(self._fused_tiles(lanes), lanes)

    def _fused_tiles(self, lanes: int) -> int:
        """Short runs go in large batches, to spread the host's work, and long ones in small, to keep all cores busy."""
        episodes, count = int(self.job.checkpoints[-1]), self._tile_count(lanes, self._mixes(lanes))
        rounds = episodes if self.job.leap is None else _LEAP_EFFORT * min(episodes, _TYPICAL_PLANS)
        least, most = (effort // (rounds * self._tile_effort(lanes)) for effort in _FUSED_BATCH_EFFORTS)
        size = min(max(least, count // _FUSED_BATCHES), most, _FUSED_BATCH_BYTES // self._tile_bytes(lanes))
        return math.ceil(count / math.ceil(count / max(size, 1)))

    @property
    def _runs_each(self) -> int:
        return len(self.agents) * len(self.job.seeds)

    def _tile_count(self, lanes: int, mixed: bool) -> int:
        if mixed:
            return math.ceil(len(self.instances) * self._runs_each / lanes)
        return len(self.instances) * math.ceil(self._runs_each / lanes)

    def _mixes(self, lanes: int) -> bool:
        fits = lanes * self._table_bytes <= MOST_TILE_BYTES
        return fits and _MIXED_SLOWDOWN * self._tile_count(lanes, True) < self._tile_count(lanes, False)

    def _tile_bytes(self, lanes: int) -> int:
        return lanes * self._run_bytes + 3 * (lanes if self._mixes(lanes) else 1) * self._table_bytes

    def _tile_effort(self, lanes: int) -> int:
        return lanes * self.shape.horizon * (self.shape.entries + 32) * (_MIXED_SLOWDOWN if self._mixes(lanes) else 1)

    @property
    def mixed(self) -> bool:
        """Whether lanes hold different instances, which beats padding when each has few runs."""
        return self._mixes(self.layout.lanes)

    @property
    def batch_count(self) -> int:
        return math.ceil(self._tile_count(self.layout.lanes, self.mixed) / self.layout.tiles)

    @property
    def batch_bytes(self) -> int:
        """About the memory that a batch takes, with the host's copy of its tables."""
        return self.layout.tiles * self._tile_bytes(self.layout.lanes)

    @property
    def effort(self) -> int:
        """A batch's work in one episode, in arbitrary units, for estimates of time."""
        return (
            self.layout.tiles * self._tile_effort(self.layout.lanes) * (_JAX_SLOWDOWN if self.backend == "jax" else 1)
        )

    def batches(self) -> Iterator[Batch]:
        """Batches are built as they are needed, so memory does not grow with the number of runs."""
        job, mixed, (tiles, lanes) = self.job, self.mixed, self.layout
        dtype = self.engine.FLOATS
        grid = jax.tree.map(lambda *numbers: np.array(numbers, dtype), *(job.agents[a] for a in self.agents))
        keys = np.stack([noise.instance_key(job.mdps[i]) for i in self.instances], axis=-1)
        tables_of = functools.lru_cache(1)(lambda instance: tabulate(job.mdps[self.instances[instance]], dtype))
        slots_each = self._runs_each if mixed else self._runs_each + -self._runs_each % lanes

        def build(index: int) -> Batch:
            slot = np.arange(index * tiles * lanes, (index + 1) * tiles * lanes).reshape(tiles, lanes)
            instance, run = np.divmod(np.minimum(slot, len(self.instances) * slots_each - 1), slots_each)
            agent, seed = np.divmod(np.minimum(run, self._runs_each - 1), len(job.seeds))
            distinct, owner = np.unique(instance if mixed else instance[:, :1], return_inverse=True)
            tables, optimal_values = zip(*map(tables_of, distinct), strict=True)
            constants = Tile(
                agent=jax.tree.map(lambda numbers: numbers[agent], grid),
                tables=jax.tree.map(lambda *each: np.moveaxis(np.stack(each)[owner], 1, -1), *tables),
                keys=np.moveaxis(noise.run_keys(keys[:, instance], job.seeds[seed]), 2, 0),  # type: ignore[arg-type]
                planned_episodes=np.full(tiles, job.planned_episodes, dtype),  # type: ignore[arg-type]
                tolerance=None if job.leap is None else np.full(tiles, job.leap, dtype),  # type: ignore[arg-type]
            )
            runs = np.take(self.agents, agent), np.take(self.instances, instance), seed
            return Batch(constants, runs, np.take(optimal_values, owner))

        return map(build, range(self.batch_count))


def groups(job: Job, platform: str) -> list[Group]:
    """Split a job by the programs that it needs."""
    agents, instances = defaultdict(list), defaultdict(list)
    for index, agent in enumerate(job.agents):
        agents[jax.tree.structure(agent)].append(index)
    for index, mdp in enumerate(job.mdps):
        instances[Shape.of(mdp)].append(index)

    def group(alike: list[int], shape: Shape) -> Group:
        backend, engine = backends.choose(
            job.backend, job.agents[alike[0]], shape, platform, leaps=job.leap is not None
        )
        return Group(job, alike, instances[shape], shape, platform, backend, engine)

    return [group(alike, shape) for alike in agents.values() for shape in instances]
