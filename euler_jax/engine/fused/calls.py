"""A program's kernel and its arguments, whatever processor runs it."""

import math
from typing import Any

import jax
import numpy as np

from euler_jax.agents import Bracket
from euler_jax.engine.fused import exact, general, leaping
from euler_jax.engine.fused.exact import KernelOutputs, Limits
from euler_jax.engine.interface import Program
from euler_jax.engine.layout import Needs
from euler_jax.engine.state import Batch, Reading, State, Tile, blank_state, observe


class Calls:
    """Arguments are arrays [tiles or 1, ..., lanes or 1]. It raises `UnsupportedError` if the agent does not fit."""

    def __init__(self, program: Program) -> None:
        agent, self.shape, self.mode, _, self._wanted = program
        self.formulas = general.formulas_for(program)
        self.reports = dict.fromkeys(self.formulas.reports, (self.shape.horizon, self.shape.states, self.shape.actions))
        self.kernel = (leaping if self.mode.leaps else exact).advance
        numbers = self.formulas.scratch + 2 * sum(math.prod(table.shape) for table in self.formulas.memory)
        self.needs = Needs(self.formulas.per_step, 4 * numbers, self.formulas.effort)

    def blank(self, batch: Batch) -> State:
        form = {"is_random": self.formulas.is_random, "per_step": self.formulas.per_step}
        state = blank_state(batch, self.shape, self.mode, self._wanted, self.reports, **form)
        memory = {name: batch.zeros(dtype, *shape) for name, dtype, shape in self.formulas.memory}
        return state._replace(runs=state.runs._replace(memory=memory or None))

    def constants(self, tiles: Tile) -> Tile:
        planned, tolerance = jax.tree.map(lambda each: each[:, None], (tiles.planned_episodes, tiles.tolerance))
        tiles = tiles._replace(agent=jax.tree.leaves(tiles.agent), planned_episodes=planned, tolerance=tolerance)
        return jax.tree.map(np.ascontiguousarray, tiles)

    def changing(self, batch: Batch, state: State, window: int) -> KernelOutputs:
        """A copy of the state, and room for readings. Leaping has a spare row of them, for lanes that wait."""
        rows, state = window + self.mode.leaps, jax.tree.map(_own, state)
        episode, bounds = batch.zeros(self.mode.whole_numbers), Bracket(*[batch.zeros(self.mode.floats)] * 2)
        observed = observe(state.runs, episode, bounds, state.plans, counts=self._wanted.counts)
        readings = jax.tree.map(lambda array: batch.zeros(array.dtype, rows, *array.shape[1:-1]), observed)
        return KernelOutputs(state.episode if self.mode.leaps else None, state.runs, state.plans, readings)

    def limits(self, played: Any, stops: np.ndarray, budget: int, window: int) -> tuple[Limits, Any]:
        """How far a call may go, and where it will end if that is known beforehand."""
        count = np.full((1, 1), len(stops), np.int32)
        if self.mode.leaps:
            return Limits(
                self.mode.padded(stops, window + 1)[None, :, None], count, np.full((1, 1), budget, np.int32)
            ), None
        ends = self.mode.padded(np.append(played, np.minimum(stops, int(played) + budget)), window + 1)
        return Limits(ends[None, :, None], count, None), ends[-1]


def by_stop(readings: Reading, stops: np.ndarray) -> Reading:
    return jax.tree.map(lambda rows: rows.swapaxes(0, 1)[: len(stops)], readings)


def _own(array: Any) -> np.ndarray:
    return np.array(array, order="C")
