"""Packing runs into tiles and batches."""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Int

from euler_jax.agents import Agent
from euler_jax.engine import backends, noise
from euler_jax.engine.interface import Backend, Program
from euler_jax.engine.layout import Demand, Layout
from euler_jax.engine.state import EXACT, LEAPING, Batch, Mode, RecordFlags, Tile
from euler_jax.engine.tables import Shape, tabulate
from euler_jax.mdp import MDP
from euler_jax.results.variables import OF_PLAN

Key = TypeVar("Key")


@dataclass(frozen=True)
class Job:
    """Every agent on every instance with every seed. `labels` names the agents and the instances in messages."""

    agents: Sequence[Agent]
    mdps: Sequence[MDP]
    seeds: Int[np.ndarray, " seeds"]
    checkpoints: Int[np.ndarray, " checkpoints"]
    planned_episodes: int
    leap: float | None = None
    backend: str = "auto"
    labels: tuple[Sequence[str], Sequence[str]] = (), ()
    record: Collection[str] = ()
    epsilons: Sequence[float] = ()

    @property
    def mode(self) -> Mode:
        return EXACT if self.leap is None else LEAPING

    @property
    def wanted(self) -> RecordFlags:
        named = {name: name in self.record for name in ("episode_regret", "switches", "reports")}
        named["counts_by_step"] = "regret_by_pair" in self.record
        return RecordFlags(any(name in OF_PLAN for name in self.record), len(self.epsilons), **named)


class Packed(NamedTuple):
    """A batch, and each lane's (agent, instance, seed) as indices into the job, [tiles, lanes].

    Spare lanes repeat the run before them.
    """

    batch: Batch
    runs: tuple[np.ndarray, np.ndarray, np.ndarray]
    optimal_value: np.ndarray


@dataclass(frozen=True)
class Group:
    """The runs that share a compiled program: agents that differ only in their numbers, on instances of one shape."""

    job: Job
    agents: list[int]
    instances: list[int]
    backend: Backend
    demand: Demand

    @property
    def width(self) -> int:
        return self.backend.width(self.demand)

    @functools.cached_property
    def layout(self) -> Layout:
        return self.backend.layout(self.demand)

    def batches(self, layout: Layout) -> Iterator[Packed]:
        """Batches are built as they are needed, so memory does not grow with the number of runs."""
        job, runs_each, dtype = self.job, self.demand.runs_each, self.job.mode.floats
        tiles, lanes, mixed, *_ = layout
        grid = jax.tree.map(lambda *numbers: np.array(numbers, dtype), *(job.agents[a] for a in self.agents))
        keys = np.stack([job.mdps[i].instance_key for i in self.instances], axis=-1)
        tables_of = functools.lru_cache(1)(
            lambda instance: tabulate(job.mdps[self.instances[instance]], dtype, job.epsilons)
        )
        slots_each = runs_each if mixed else runs_each + -runs_each % lanes

        def build(index: int) -> Packed:
            slot = np.arange(index * tiles * lanes, (index + 1) * tiles * lanes).reshape(tiles, lanes)
            instance, run = np.divmod(np.minimum(slot, len(self.instances) * slots_each - 1), slots_each)
            agent, seed = np.divmod(np.minimum(run, runs_each - 1), len(job.seeds))
            distinct, owner = np.unique(instance if mixed else instance[:, :1], return_inverse=True)
            tables, optimal_values = zip(*map(tables_of, distinct), strict=True)
            constants = Tile(
                agent=jax.tree.map(lambda numbers: numbers[agent], grid),
                tables=jax.tree.map(lambda *each: np.stack(each), *tables),
                keys=np.moveaxis(noise.run_keys(keys[:, instance], job.seeds[seed]), 2, 0),  # type: ignore[arg-type]
                planned_episodes=np.full(tiles, job.planned_episodes, dtype),  # type: ignore[arg-type]
                tolerance=None if job.leap is None else np.full(tiles, job.leap, dtype),  # type: ignore[arg-type]
            )
            runs = np.take(self.agents, agent), np.take(self.instances, instance), seed
            return Packed(Batch(constants, owner), runs, np.take(optimal_values, owner))

        return map(build, range(self.demand.batch_count(layout)))


def programs(agents: Mapping[Key, Agent], shapes: Mapping[Key, Shape]) -> list[tuple[list[Key], list[Key]]]:
    """The agents and the instances of each compiled program."""

    def alike(items: Mapping[Key, Any], form: Callable[[Any], Hashable]) -> list[list[Key]]:
        found = defaultdict(list)
        for key, item in items.items():
            found[form(item)].append(key)
        return list(found.values())

    kinds = alike(agents, jax.tree.structure)
    return [(kind, instances) for instances in alike(shapes, tuple) for kind in kinds]


def groups(job: Job, platform: str) -> list[Group]:
    """Split a job by the programs that it needs."""
    shapes = dict(enumerate(map(Shape.of, job.mdps)))

    def group(agents: list[int], instances: list[int]) -> Group:
        agent, shape = job.agents[agents[0]], shapes[instances[0]]
        backend = backends.choose(job.backend, Program(agent, shape, job.mode, platform, job.wanted))
        sizes = len(instances), len(agents) * len(job.seeds), int(job.checkpoints[-1])
        return Group(job, agents, instances, backend, Demand(backend.needs, shape, job.mode, *sizes))

    return [group(*each) for each in programs(dict(enumerate(job.agents)), shapes)]
