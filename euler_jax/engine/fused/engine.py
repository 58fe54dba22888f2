"""The fused kernels on a CPU, where a batch and its state are NumPy arrays that they change in place."""

import math
from typing import Any

import jax
import numpy as np

from euler_jax.compiler.graph import UnsupportedError
from euler_jax.compiler.targets import cpu
from euler_jax.engine.devices import Machine
from euler_jax.engine.fused.calls import Calls, by_stop
from euler_jax.engine.interface import Program, Report
from euler_jax.engine.layout import Demand, Layout
from euler_jax.engine.state import Batch, State

_LANES, _LEAPING_LANES = 16, 8
_FEW_LANES = 1, 4, 8
_BATCHES = 32  # in a job, as far as the limits below allow
_BATCH_EFFORTS = 2 * 10**8, 2 * 10**9  # about 0.05 and 0.5 seconds
_BATCH_BYTES = 2**24
_LEAP_EFFORT, _TYPICAL_PLANS = 20, 2000  # a plan's, against an episode's; and how many a long run makes


class FusedBackend:
    name = "fused"

    def __init__(self, program: Program) -> None:
        if program.platform != "cpu":
            device = program.platform.upper()
            raise UnsupportedError(f"it is for CPUs, and JAX's default device is a {device} (set JAX_PLATFORMS=cpu)")
        self._calls = Calls(program)
        self.reports, self.needs = self._calls.reports, self._calls.needs

    def width(self, demand: Demand) -> int:
        return demand.fitting(_LEAPING_LANES if demand.mode.leaps else _LANES)

    def layout(self, demand: Demand) -> Layout:
        """Short runs go in large batches, to spread the host's work, and long ones in small, to keep all cores busy."""
        tile = demand.one_tile(max(self.width(demand) // 2, 1))
        if demand.runs_each > tile.lanes or tile.mixed:
            tile = demand.one_tile(self.width(demand))
        count = demand.batch_count(tile)
        rounds = _LEAP_EFFORT * min(demand.episodes, _TYPICAL_PLANS) if demand.mode.leaps else demand.episodes
        least, most = (effort // (rounds * tile.effort) for effort in _BATCH_EFFORTS)
        size = min(max(least, count // _BATCHES), most, _BATCH_BYTES // tile.bytes)
        return tile._replace(tiles=math.ceil(count / math.ceil(count / max(size, 1))))

    def on(self, machine: Machine, demand: Demand) -> "FusedEngine":
        return FusedEngine(self._calls, self.layout(demand))


class FusedEngine:
    def __init__(self, calls: Calls, layout: Layout) -> None:
        self._calls, self.layout, self.blank = calls, layout, calls.blank

    def load(self, batch: Batch, state: State) -> "FusedRunner":
        return FusedRunner(self._calls, batch, state, self.layout.window)


class FusedRunner:
    """The kernel rounds alike at every width, so it leaves out the spare lanes that repeat a batch's last runs."""

    def __init__(self, calls: Calls, batch: Batch, state: State, window: int) -> None:
        tiles, self._all_lanes = calls.constants(batch.tiles()), batch.constants.lanes
        self._lanes = min(each for each in (*_FEW_LANES, self._all_lanes) if each >= _distinct_lanes(batch))
        successor = np.asarray(tiles.tables.successor)
        if (successor == successor[..., :1]).all():  # instances that differ only in their numbers share their lookups
            tiles = tiles._replace(tables=tiles.tables._replace(successor=successor[..., :1]))
        self._calls, self._window, self._episode = calls, window, state.episode
        narrow = jax.tree.map(
            lambda array: np.ascontiguousarray(array[..., : self._lanes]), (tiles, calls.changing(batch, state, window))
        )
        self._constants, self._changing = narrow

    def advance(self, stops: np.ndarray, budget: int) -> Report:
        calls = self._calls
        limits, episode = calls.limits(self._episode, stops, budget, self._window)
        cpu.run(calls.kernel, calls.formulas, self._lanes, self._constants, limits, self._changing)
        leapt, failure, readings = self._widened(
            self._changing.episode, self._changing.runs.failure, self._changing.readings
        )
        self._episode = leapt.copy() if episode is None else episode
        return Report(self._episode, failure, by_stop(readings, stops))

    def state(self) -> State:
        return jax.tree.map(np.copy, State(self._episode, *self._widened(self._changing.runs, self._changing.plans)))

    def _widened(self, *trees: Any) -> Any:
        lanes = np.minimum(np.arange(self._all_lanes), self._lanes - 1)
        return trees if self._lanes == self._all_lanes else jax.tree.map(lambda array: array[..., lanes], trees)


def _distinct_lanes(batch: Batch) -> int:
    """How many there are up to the last that differs, in any tile, from the one before it."""
    lanes, arrays = batch.constants.lanes, jax.tree.leaves((batch.constants.agent, batch.constants.keys, batch.owner))
    rows = np.concatenate([array.reshape(-1, lanes) for array in arrays if array.shape[-1] == lanes], dtype=float)
    return int(np.flatnonzero(np.diff(rows).any(axis=0)).max(initial=-1)) + 2
