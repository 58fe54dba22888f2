"""The fused kernels, behind the interface of `stepping` and `leaping`. States and readings are NumPy arrays."""

import functools
from types import ModuleType
from typing import Any

import jax
import numpy as np

from euler_jax.agents import Bracket, CountAgent
from euler_jax.compiler.targets import cpu
from euler_jax.engine import leaping, stepping
from euler_jax.engine.counts import Counts
from euler_jax.engine.devices import pinned_settings
from euler_jax.engine.fused import kernels
from euler_jax.engine.fused.formulas import Formulas
from euler_jax.engine.runs import Ledger, Reading, Runs, Tile
from euler_jax.engine.tables import Shape


class FusedEngine:
    """Runs one kind of agent on one shape of model. It raises `UnsupportedError` if the formulas do not fit."""

    def __init__(self, agent: CountAgent, shape: Shape, definition: ModuleType) -> None:
        self.FLOATS, self.WHOLE_NUMBERS, self.WINDOW = definition.FLOATS, definition.WHOLE_NUMBERS, definition.WINDOW
        self.share_done, self._leaps, self._shape = definition.share_done, definition is leaping, shape
        with pinned_settings(x64=self._leaps):
            self._formulas = Formulas.of(agent, shape, self.FLOATS, self.WHOLE_NUMBERS)

    def start(self, batch: Tile, *, keep_plan: bool) -> Any:
        states, actions, outcomes, horizon, bernoulli, _ = self._shape
        zeros, floats, whole = functools.partial(_zeros, batch), self.FLOATS, self.WHOLE_NUMBERS
        pairs = (horizon, states, actions) if self._formulas.per_step else (states, actions)
        plan, table = None, (horizon, states)
        if keep_plan:
            policy = zeros(floats, *table, actions) if self._formulas.is_random else zeros("i4", *table)
            plan = Bracket(zeros(floats, *table), zeros(floats, *table)), policy
        runs = Runs(
            counts=Counts(zeros(whole, *pairs, outcomes), zeros(whole, *pairs) if bernoulli else None),
            memory=None,
            ledger=self._ledger(batch),
            first=Bracket(zeros(floats, states), zeros(floats, states)),
            plan=plan,
        )
        return leaping.State(zeros(whole), runs, zeros("i8")) if self._leaps else stepping.State(whole(0), runs)

    def advance(self, batch: Tile, state: Any, stops: np.ndarray, budget: Any) -> tuple[Any, Reading]:
        state, rows = jax.tree.map(functools.partial(np.array, order="C"), state), len(stops) + self._leaps
        zeros = functools.partial(_zeros, batch)
        bounds = Bracket(zeros(self.FLOATS, rows), zeros(self.FLOATS, rows))
        plans = zeros("i8", rows) if self._leaps else None
        readings = Reading(zeros(self.WHOLE_NUMBERS, rows), self._ledger(batch, rows), bounds, plans)
        if self._leaps:
            limits = _for_all(batch, np.append(stops, stops[-1])), _for_all(batch, np.int32(budget))
            cpu.run(kernels.leap, self._formulas, batch.lanes, _constants(batch), state, *limits, readings)
        else:
            ends = np.append(state.episode, np.minimum(stops, min(int(state.episode) + int(budget), int(stops[-1]))))
            arguments = _constants(batch), state.runs, _for_all(batch, ends), readings
            cpu.run(kernels.step, self._formulas, batch.lanes, *arguments)
            state = state._replace(episode=ends[-1])
        return state, jax.tree.map(lambda array: array.swapaxes(0, 1)[: len(stops)], readings)

    def _ledger(self, batch: Tile, *shape: int) -> Ledger:
        floats, whole = self.FLOATS, self.WHOLE_NUMBERS
        return Ledger(*(_zeros(batch, dtype, *shape) for dtype in (floats, floats, whole, whole, floats)))


def _zeros(batch: Tile, dtype: Any, *shape: int) -> Any:
    return np.zeros((len(batch.keys), *shape, batch.lanes), dtype)


def _for_all(batch: Tile, numbers: Any) -> np.ndarray:
    """The same for every tile and lane."""
    return np.broadcast_to(numbers[..., None], (len(batch.keys), *numbers.shape, 1))


def _constants(batch: Tile) -> Tile:
    """Every array with a last axis of lanes. Instances that differ only in their numbers share their successors."""
    successor = np.asarray(batch.tables.successor)
    if successor.shape[-1] > 1 and (successor == successor[..., :1]).all():
        batch = batch._replace(tables=batch.tables._replace(successor=successor[..., :1]))
    planned, tolerance = jax.tree.map(lambda each: each[:, None], (batch.planned_episodes, batch.tolerance))
    batch = batch._replace(agent=jax.tree.leaves(batch.agent), planned_episodes=planned, tolerance=tolerance)
    return jax.tree.map(np.ascontiguousarray, batch)
