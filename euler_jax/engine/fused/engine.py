"""The arguments of the fused kernels, and the backend that runs those kernels on a CPU."""

import math
from typing import Any, cast

import jax
import numpy as np

from euler_jax.agents import OPSRL, PSRL, Agent, Bracket, CountAgent, VisitAgent
from euler_jax.compiler import cpu
from euler_jax.compiler.graph import UnsupportedError
from euler_jax.engine.devices import Machine
from euler_jax.engine.fused import exact, leaping, posterior, visits
from euler_jax.engine.fused.exact import KernelOutputs, Limits
from euler_jax.engine.fused.formulas import Formulas
from euler_jax.engine.fused.general import General
from euler_jax.engine.fused.stored import StoringPlanner
from euler_jax.engine.interface import Program, Report
from euler_jax.engine.layout import Layout, RunCost, Workload, random_policy_bytes
from euler_jax.engine.state import Batch, Reading, State, Tile, blank_state, observe, stored_bytes, stores_anything

_LANES, _LEAPING_LANES = 16, 8
_FEW_LANES = 1, 4, 8
_BATCHES = 32  # in a job, as far as the limits below allow
_BATCH_EFFORTS = 2 * 10**8, 2 * 10**9  # about 0.05 and 0.5 seconds
_BATCH_BYTES, _READING_BYTES = 2**24, 2**25  # of a batch, and of one call's readings
_LONGEST_WINDOW = 1024
_LEAP_EFFORT = 20  # of a leap, against an episode
_TYPICAL_PLANS = 2000  # in a long leaping run
_PLANNERS: dict[type[Agent], type[General]] = {
    VisitAgent: visits.Visits,
    PSRL: posterior.Posterior,
    OPSRL: posterior.OptimisticPosterior,
}


class KernelBackend:
    """What the CPU and CUDA backends share: a program's kernel, and its arguments [tiles or 1, ..., lanes or 1].

    The constructor raises `UnsupportedError` if the agent's formulas do not fit in a kernel.
    """

    memory_lane_axis = -1

    def __init__(self, program: Program) -> None:
        self.shape = program.shape
        self.mode = program.mode
        self._flags = program.flags
        self.formulas = _trace(program)
        has_own = type(program.agent).certificate is not Agent.certificate
        self.has_certificate = has_own or (self.formulas.has_lower and self.formulas.has_upper)
        self.kernel = leaping.advance if self.mode.leaps else exact.advance
        self.reports = dict.fromkeys(self.formulas.reports, (self.shape.horizon, self.shape.states, self.shape.actions))
        numbers = self.formulas.scratch + 2 * sum(math.prod(table.shape) for table in self.formulas.memory)
        own = np.dtype(self.mode.floats).itemsize * numbers + stored_bytes(program.agent, self.shape)
        if self.formulas.is_random:
            own += random_policy_bytes(self.shape, self.mode)
        self.cost = RunCost(self.formulas.per_step, own, self.formulas.effort)

    def blank(self, batch: Batch) -> State:
        """Make the state before the first episode."""
        form = {"is_random": self.formulas.is_random, "per_step": self.formulas.per_step}
        state = blank_state(batch, self.shape, self.mode, self._flags, self.reports, **form)
        memory = {name: batch.zeros(dtype, *shape) for name, dtype, shape in self.formulas.memory}
        return state._replace(runs=state.runs._replace(memory=memory or None))

    def constants(self, tiles: Tile) -> Tile:
        """Give every constant an axis of lanes, and flatten the agent into its numbers."""
        planned, tolerance = jax.tree.map(lambda each: each[:, None], (tiles.planned_episodes, tiles.tolerance))
        return tiles._replace(agent=jax.tree.leaves(tiles.agent), planned_episodes=planned, tolerance=tolerance)

    def outputs(self, state: State) -> KernelOutputs[Any]:
        """Arrange a state as a kernel takes it. The readings are only a pattern for one row."""
        totals = state.runs.totals
        bounds = Bracket(totals.regret, totals.regret)
        pattern = observe(state.runs, totals.violations, bounds, state.plans, counts=self._flags.counts)
        return KernelOutputs(state.episode if self.mode.leaps else None, state.runs, state.plans, pattern)

    def limits(self, played: Any, stops: np.ndarray, budget: int) -> Limits[Any]:
        """Say how far a call may go. `stops` has the shape [stops], and is cut to the budget for exact runs."""
        if self.mode.leaps:
            ends = np.append(stops, stops[-1])
        else:
            last = min(int(played) + budget, stops[-1])
            ends = np.concatenate([[played], stops[stops < last], [last]])
        count = np.full((1, 1), len(ends) - 1, np.int32)
        plans = np.full((1, 1), budget, np.int32) if self.mode.leaps else None
        return Limits(ends.astype(self.mode.whole_numbers), count, plans)

    def rows(self, count: Any) -> Any:
        """Count the rows of readings for that many stops. Leaping has a spare row, for lanes that wait."""
        return count + 1 if self.mode.leaps else count


def _trace(program: Program) -> Formulas:
    """Trace the agent of a program. Raise `UnsupportedError` if no kernel can run it."""
    agent, shape, mode, _, flags = program
    planner = None if isinstance(agent, CountAgent) else _planner_for(agent, reports=flags.reports)
    try:
        if planner is None:
            formulas = Formulas.of(cast(CountAgent, agent), shape, mode, reports=flags.reports)
            formulas = formulas._replace(planner=StoringPlanner if stores_anything(agent) else None)
        else:
            formulas = planner.formulas(agent, shape)
        is_certified = flags.epsilons or flags.certificate or flags.stops
        return formulas.with_certificate(agent, mode) if is_certified else formulas
    except UnsupportedError as error:
        raise UnsupportedError(f"it takes elementwise formulas only, and these use {error}") from error


def _planner_for(agent: Agent, *, reports: bool) -> type[General]:
    """Find a general agent's planner. It replaces `start`, `plan` and `update`, so those must not be overridden."""
    kind = next((kind for kind in _PLANNERS if isinstance(agent, kind)), None)
    if kind is None:
        raise UnsupportedError(
            "it is for count-based agents and those that learn at each visit (CountAgent, VisitAgent)"
        )
    for method in ("start", "plan", "update", "report") if reports else ("start", "plan", "update"):
        if getattr(getattr(agent, method), "__func__", None) is not getattr(kind, method):
            raise UnsupportedError(f"it has its own {method}, which only JAX can run")
    return _PLANNERS[kind]


def stops_first(readings: Reading, count: int) -> Reading:
    """Turn a kernel's readings [tile, row, ...] into those of a `Report`."""
    return jax.tree.map(lambda rows: rows.swapaxes(0, 1)[:count], readings)


class FusedBackend(KernelBackend):
    """The kernel on the CPU's cores. It needs no device, so it also runs beside an accelerator."""

    name = "fused"

    def width(self, workload: Workload) -> int:
        return workload.fitting(_LEAPING_LANES if self.mode.leaps else _LANES)

    def layout(self, workload: Workload) -> Layout:
        """Put short runs in large batches, to spread the host's work, and long ones in small, to use every core."""
        tile = workload.one_tile(max(self.width(workload) // 2, 1))
        if workload.runs_each > tile.lanes or tile.mixed:
            tile = workload.one_tile(self.width(workload))
        tile = workload.with_window(tile, 1, 0)
        count = workload.batch_count(tile)
        rounds = _LEAP_EFFORT * min(workload.episodes, _TYPICAL_PLANS) if self.mode.leaps else workload.episodes
        least, most = (effort // (rounds * tile.effort) for effort in _BATCH_EFFORTS)
        size = min(max(least, count // _BATCHES), most, _BATCH_BYTES // tile.bytes)
        batch = tile._replace(tiles=math.ceil(count / math.ceil(count / max(size, 1))), padded=False)
        return workload.with_window(batch, self.mode.window if self.mode.leaps else _LONGEST_WINDOW, _READING_BYTES)

    def on(self, machine: Machine, workload: Workload) -> "FusedEngine":
        return FusedEngine(self, self.layout(workload))


class FusedEngine:
    def __init__(self, backend: KernelBackend, layout: Layout) -> None:
        self._backend = backend
        self.layout = layout
        self.blank = backend.blank

    def load(self, batch: Batch, state: State) -> "FusedRunner":
        return FusedRunner(self._backend, batch, state)


class FusedRunner:
    """A batch and its state as NumPy arrays, which the kernel changes in place.

    The kernel rounds alike at every width, so it leaves out the spare lanes that repeat a batch's last runs.
    """

    def __init__(self, backend: KernelBackend, batch: Batch, state: State) -> None:
        self._backend = backend
        self._all_lanes = batch.constants.lanes
        self._lanes = min(lanes for lanes in (*_FEW_LANES, self._all_lanes) if lanes >= _distinct_lanes(batch))
        tiles = backend.constants(batch.tiles())
        successor = np.asarray(tiles.tables.successor)
        if (successor == successor[..., :1]).all():  # instances that differ only in their numbers share their lookups
            tiles = tiles._replace(tables=tiles.tables._replace(successor=successor[..., :1]))
        self._constants = jax.tree.map(lambda array: np.ascontiguousarray(array[..., : self._lanes]), tiles)
        state = jax.tree.map(lambda array: array[..., : self._lanes].copy() if array.ndim else array, state)
        self._episode = state.episode
        self._outputs = backend.outputs(state)

    def advance(self, stops: np.ndarray, budget: int) -> Report:
        backend, outputs = self._backend, self._outputs
        limits = backend.limits(self._episode, stops, budget)
        count = limits.readings.item()
        allocate = np.zeros if backend.mode.leaps else np.empty  # exact runs write every row
        readings = jax.tree.map(
            lambda row: allocate((len(row), backend.rows(count), *row.shape[1:]), row.dtype), outputs.readings
        )
        # The kernel is shown one stop and one row, and indexes past them. So one program serves any number.
        shown_limits = limits._replace(stops=limits.stops[None, :1, None])
        shown_outputs = outputs._replace(readings=jax.tree.map(lambda rows: rows[:, :1], readings))
        cpu.run(backend.kernel, backend.formulas, self._lanes, self._constants, shown_limits, shown_outputs)
        leapt, failure, readings = self._widened(outputs.episode, outputs.runs.failure, readings)
        self._episode = leapt.copy() if backend.mode.leaps else limits.stops[-1]
        return Report(self._episode, failure, stops_first(readings, count))

    def state(self) -> State:
        runs, plans = self._widened(self._outputs.runs, self._outputs.plans)
        episode = self._widened(self._outputs.episode)[0] if self._backend.mode.leaps else self._episode
        return jax.tree.map(np.copy, State(episode, runs, plans))

    def close(self) -> None:
        """There is no device to give back."""

    def _widened(self, *trees: Any) -> Any:
        """Fill the spare lanes again."""
        lanes = np.minimum(np.arange(self._all_lanes), self._lanes - 1)
        return trees if self._lanes == self._all_lanes else jax.tree.map(lambda array: array[..., lanes], trees)


def _distinct_lanes(batch: Batch) -> int:
    """Count the lanes up to the last that differs, in any tile, from the one before it."""
    lanes = batch.constants.lanes
    arrays = jax.tree.leaves((batch.constants.agent, batch.constants.keys, batch.owner))
    differs = [np.diff(array.reshape(-1, lanes)).any(axis=0) for array in arrays if array.shape[-1] == lanes]
    return int(np.flatnonzero(np.any(differs, axis=0)).max(initial=-1)) + 2
