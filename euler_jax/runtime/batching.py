"""Split a job into groups of runs that share a compiled program, and pack those runs into batches."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from euler_jax.agents import Agent, CountAgent
from euler_jax.checks import InputError
from euler_jax.engine import faults, interface, noise, probe
from euler_jax.engine.interface import Backend, Program
from euler_jax.engine.layout import Layout, Workload
from euler_jax.engine.shapes import Part, Shape, by_shape
from euler_jax.engine.state import Batch, RecordFlags, Tile, blank_state, counts_per_step, observe
from euler_jax.engine.tables import Tables, largest_regret, tabulate
from euler_jax.mdp import MDP, MDPBatch
from euler_jax.results.variables import OF_COUNTS, OF_PLAN
from euler_jax.runtime.options import RunOptions, check_runs

Models = MDP | MDPBatch | Iterable[MDP | MDPBatch] | Mapping[str, MDP]

# What it takes to record a reading, in multiples of its size: copies in float64, and for counts their temporaries.
_READING_COPIES, _COUNT_COPIES = 3, 14


class Instances(NamedTuple):
    """A job's models under unique labels, sorted into batches of one shape."""

    labels: list[str]
    parts: list[Part]

    @classmethod
    def of(cls, models: "Models | Instances", labels: Iterable[str] | None = None) -> "Instances":
        """Take a model, a batch, a list of either, or a dict from labels to models."""
        if isinstance(models, Instances):
            return models
        if isinstance(models, Mapping):
            labels = map(str, models)
            if any(isinstance(model, MDPBatch) for model in models.values()):
                raise InputError("mdps is a dict that holds a batch, but one key cannot label many models; use a list")
        parts = by_shape(_listed("mdps", models, (MDP, MDPBatch), "envs.river_swim()"))
        if not parts:
            raise InputError("mdps is empty; pass at least one, such as envs.river_swim()")
        return cls(numbered(_in_order(parts, "labels") if labels is None else labels), parts)

    @property
    def recipes(self) -> list[dict[str, Any]]:
        """How each model was made, with its fingerprint."""
        pairs = zip(_in_order(self.parts, "recipes"), _in_order(self.parts, "fingerprints"), strict=True)
        return [{**recipe, "fingerprint": fingerprint} for recipe, fingerprint in pairs]


def _in_order(parts: Sequence[Part], name: str) -> list[Any]:
    """Collect a list that each part's batch has, in the order in which the models were given."""
    values = [value for part in parts for value in getattr(part.batch, name)]
    return [values[place] for place in np.concatenate([part.indices for part in parts]).argsort().tolist()]


def labelled_agents(agents: Agent | Iterable[Agent] | Mapping[str, Agent]) -> dict[str, Agent]:
    """Put an agent, a list or a dict of them under unique labels."""
    listed = _listed("agents", agents, (Agent,), "agents.Euler()")
    labels = map(str, agents) if isinstance(agents, Mapping) else (agent.label for agent in listed)
    return dict(zip(numbered(labels), listed, strict=True))


def _listed(name: str, given: Any, kinds: tuple[type, ...], example: str) -> list[Any]:
    if isinstance(given, Mapping):
        items = list(given.values())
    else:
        items = list(given) if isinstance(given, Iterable) and not isinstance(given, (str, *kinds)) else [given]
    if not items:
        raise InputError(f"{name} is empty; pass at least one, such as {example}")
    for item in items:
        if not isinstance(item, kinds):
            raise InputError(f"{name} holds {item!r:.60}; it needs an {kinds[0].__name__}, such as {example}")
    return items


def numbered(labels: Iterable[str]) -> list[str]:
    """Make labels unique by numbering those that repeat: "euler", "euler #2"."""
    found: dict[str, None] = {}
    uses: Counter[str] = Counter()
    for label in labels:
        unique = label
        while unique in found:
            uses[label] += 1
            unique = f"{label} #{uses[label] + 1}"
        found[unique] = None
    return list(found)


class Job:
    """Every agent on every instance with every seed. It needs no device, and refuses what cannot be run."""

    def __init__(
        self,
        agents: Mapping[str, Agent],
        instances: Instances,
        seeds: Int[np.ndarray, " seeds"],
        options: RunOptions,
        platform: str,
    ) -> None:
        shapes = {instances.labels[part.indices[0]]: part.shape for part in instances.parts}
        self.agents = dict(agents)
        self.instances = instances
        self.seeds = seeds
        self.options = options.resolved(agents.values(), shapes.values())
        self.platform = "cpu" if options.backend == "fused" else platform
        self.checkpoints = np.array(options.checkpoints)

        for agent in agents.values():
            faults.check_settings(agent, options.mode.floats)
        check_runs(options, agents, shapes, self.platform)
        samples = [part.batch[:1] for part in instances.parts]
        probe.check_agents(agents, samples, options.mode, options.checkpoints[-1], max(options.run_lengths))
        alike = defaultdict(list)
        for index, agent in enumerate(agents.values()):
            alike[jax.tree.structure(agent)].append(index)
        self.groups = [Group(self, np.array(kind), part) for part in instances.parts for kind in alike.values()]


class Packed(NamedTuple):
    """Consecutive runs of a group as a batch.

    Attributes:
        runs: Each run's agent, instance and seed, as indices into the job.
        lane_runs: Which of the runs each lane plays, [tiles, lanes]. A spare lane repeats a neighbour.
        run_lanes: One lane of each run, as an index into the flattened lanes.
        models, run_models: The models that the runs play, and each run's index into them.
        optimal_value, largest_regret: V* of each of those models, and the most that an episode can lose in it.
    """

    batch: Batch
    runs: tuple[np.ndarray, np.ndarray, np.ndarray]
    lane_runs: np.ndarray
    run_lanes: np.ndarray | slice
    models: MDPBatch
    run_models: np.ndarray
    optimal_value: np.ndarray
    largest_regret: np.ndarray

    @property
    def value_span(self) -> np.ndarray:
        """The width of the range of returns that agents are told to expect, in each model's own units."""
        return self.models.span * self.models.value_ranges[:, 0]


class Group:
    """The runs that share a compiled program: agents that differ only in their numbers, on instances of one shape.

    Its runs are numbered by instance, then agent, then seed.

    Attributes:
        agents, instances: Indices into the job.
        label: That of its first agent.
        why_not_kernel: Why "auto" had to take the JAX backend, or None.
    """

    def __init__(self, job: Job, agents: np.ndarray, part: Part) -> None:
        self._seeds = job.seeds
        self._options = options = job.options
        self._models = part.batch
        self._last_tables: tuple[range, Any] | None = None
        self.agents = agents
        self.instances = part.indices
        labels, listed = zip(*job.agents.items(), strict=True)
        self.label, agent = labels[agents[0]], listed[agents[0]]
        self._grid = jax.tree.map(lambda *each: np.array(each, options.mode.floats), *(listed[a] for a in agents))

        self.program = Program(agent, part.shape, options.mode, job.platform, _flags(options, agent, part.shape))
        sizes = len(part.indices), len(agents) * len(job.seeds), options.checkpoints[-1]
        self.backend, self.why_not_kernel = interface.choose(options.backend, self.program, math.prod(sizes[:2]))
        self.workload = Workload(self.backend.cost, part.shape, options.mode, *sizes, *self._run_bytes())
        if options.stop_at is not None and not self.backend.has_certificate:
            raise InputError(
                f"stop_at needs a certificate, and {self.label} has none: it keeps no lower and upper bound, and has "
                "no `certificate` method; use an agent such as Euler or BPIUCBVI, or run it without stop_at"
            )

    @property
    def width(self) -> int:
        return self.backend.width(self.workload)

    @property
    def layout(self) -> Layout:
        return self.backend.layout(self.workload)

    @property
    def by_step(self) -> bool:
        """Whether the agent estimates each step from that step's own counts, which are then recorded by step."""
        agent, shape = self.program.agent, self.program.shape
        return shape.stage_dependent or (isinstance(agent, CountAgent) and agent.per_step and not agent.pools_steps)

    def on_cpu(self) -> Backend:
        """Build the CPU kernel's backend for these runs, for when a card has failed."""
        return interface.build("fused", self.program)

    def _run_bytes(self) -> tuple[int, int]:
        """Compute the size of one run's state, and the memory that it takes to record one of its readings."""
        agent, shape, mode, _, flags = self.program
        one_run = _Unallocated(Tile(agent, None, np.zeros(1), None, None), np.zeros((1, 1), int))  # type: ignore[arg-type]
        form = {"is_random": True, "per_step": self.backend.cost.per_step}
        runs = blank_state(one_run, shape, mode, flags, self.backend.reports, **form).runs
        totals = runs.totals
        reading = observe(runs, totals.violations, (totals.regret,) * 2, None, counts=flags.counts)  # type: ignore[arg-type]
        size = _READING_COPIES * _bytes(reading) + _COUNT_COPIES * _bytes((reading.counts, reading.records.by_step))
        if "transitions" in self._options.record:
            layers = shape.horizon + 1 if self.backend.cost.per_step else 1
            size += 8 * layers * shape.states * shape.actions * shape.states
        return _bytes(runs), size

    def split(self, runs: range, layout: Layout) -> Iterator[range]:
        """Cut consecutive runs into those of one batch each."""
        size = layout.tiles * layout.lanes
        first, last = (self._slot(run, layout) // size for run in (runs.start, runs.stop - 1))
        cuts = self._run_in(size * np.arange(first + 1, last + 1), layout).tolist()
        return (range(*ends) for ends in pairwise([runs.start, *cuts, runs.stop]))

    def pack(self, runs: range, layout: Layout, planned_episodes: int) -> Packed:
        """Build the batch of some runs, which `split` gave. Each run has the same lane in whatever batch it is."""
        options, lanes = self._options, layout.lanes
        first, last = (self._slot(run, layout) // lanes for run in (runs.start, runs.stop - 1))
        tiles = layout.tiles if layout.padded else last + 1 - first
        slots = first * lanes + np.arange(tiles * lanes).reshape(tiles, lanes)
        run = self._run_in(slots, layout).clip(runs.start, runs.stop - 1)
        member, rest = np.divmod(run, self.workload.runs_each)
        agent, seed = np.divmod(rest, len(self._seeds))
        members = range(member[0, 0], member[-1, -1] + 1)
        models, tables, optimal_value, most_lost = self._tabulated(members)
        owner = member - members.start
        keys = noise.run_keys(np.moveaxis(models.instance_keys[owner], -1, 0), self._seeds[seed])
        floats = options.mode.floats
        constants = Tile[Any](
            agent=jax.tree.map(lambda numbers: numbers[agent], self._grid),
            tables=tables,
            keys=np.moveaxis(keys, 2, 0),
            planned_episodes=np.full(tiles, planned_episodes, floats),
            tolerance=None if options.leap is None else np.full(tiles, options.leap, floats),
        )
        run_lanes = as_slice(np.flatnonzero(np.diff(run.ravel(), prepend=-1)))
        agent, member, seed = (index.ravel()[run_lanes] for index in (agent, member, seed))
        return Packed(
            batch=Batch(constants, owner if layout.mixed else owner[:, :1]),
            runs=(self.agents[agent], self.instances[member], seed),
            lane_runs=run - runs.start,
            run_lanes=run_lanes,
            models=models,
            run_models=member - members.start,
            optimal_value=optimal_value,
            largest_regret=most_lost,
        )

    def _tabulated(self, members: range) -> tuple[MDPBatch, Tables, np.ndarray, np.ndarray]:
        """Solve and tabulate some of the models. A lone model is kept, since the next batch will often need it too."""
        if (last := self._last_tables) is not None and last[0] == members:
            return last[1]
        options, shape = self._options, self.program.shape
        models = self._models if len(members) == len(self._models) else self._models[members.start : members.stop]
        further = {"stop_at": options.stop_at, "check_bounds": options.check_bounds}
        tables, optimal_value = tabulate(models, options.mode.floats, options.epsilons, shape, **further)
        found = models, tables, optimal_value, largest_regret(models, tables)
        self._last_tables = (members, found) if len(members) == 1 else None
        return found

    def forget_tables(self) -> None:
        """Free the tables that were kept for the next batch."""
        self._last_tables = None

    # A slot is a lane of the group's tiles, laid end to end. Unless tiles are mixed, each instance begins a new tile.

    def _slots_each(self, layout: Layout) -> int:
        runs_each = self.workload.runs_each
        return runs_each if layout.mixed else runs_each + -runs_each % layout.lanes

    def _slot(self, run: int, layout: Layout) -> int:
        member, rest = divmod(run, self.workload.runs_each)
        return member * self._slots_each(layout) + rest

    def _run_in(self, slots: np.ndarray, layout: Layout) -> np.ndarray:
        member, rest = np.divmod(slots, self._slots_each(layout))
        return member * self.workload.runs_each + np.minimum(rest, self.workload.runs_each - 1)


def _flags(options: RunOptions, agent: Agent, shape: Shape) -> RecordFlags:
    """Find which optional parts of the state the requested records need."""
    record = set(options.record)
    discounted_reward = "reward" in record and shape.discounted and not counts_per_step(agent, shape)
    return RecordFlags(
        plan=not record.isdisjoint(OF_PLAN),
        epsilons=len(options.epsilons),
        counts=not record.isdisjoint([*OF_COUNTS, "reward"]),
        counts_by_step="regret_by_pair" in record or discounted_reward,
        stops=options.stop_at is not None,
        **{name: name in record for name in ("episode_regret", "switches", "reports", "certificate", "simple_regret")},
    )


class _Unallocated(Batch):
    """A batch whose state has shapes but takes no memory."""

    def zeros(self, dtype: Any, *shape: int) -> Any:
        return np.broadcast_to(np.zeros((), dtype), shape)


def _bytes(tree: Any) -> int:
    return sum(leaf.nbytes for leaf in jax.tree.leaves(tree))


def as_slice(indices: np.ndarray) -> np.ndarray | slice:
    """Return consecutive indices as a slice, which NumPy copies much faster, and any others as they are."""
    return slice(indices[0], indices[-1] + 1) if (np.diff(indices) == 1).all() else indices
