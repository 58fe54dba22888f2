"""What the planners of general agents share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp

from euler_jax.compiler.code import Buffer, Code, Index
from euler_jax.compiler.scope import inline
from euler_jax.compiler.values import INT, Value, minimum, where
from euler_jax.engine import noise
from euler_jax.engine.fused.backward import Place, Planner
from euler_jax.engine.fused.choice import ActionValue
from euler_jax.engine.fused.formulas import Formulas
from euler_jax.engine.fused.rows import Row
from euler_jax.engine.tables import Shape


class General(Planner, ABC):
    """An episode stops for a general agent at a known end, which to it is successor number S.

    So the lists that it plans over lead there, and row S holds the value of an end. The ends themselves are to the
    agent states that it has never seen.
    """

    def __init__(self, code: Code, formulas: Formulas, tile: Any, runs: Any) -> None:
        self._end_value, (horizon, states, _) = tile.tables.end_value, tile.tables.gaps.shape
        tables = tile.tables._replace(successor=_as_seen(code, tile.tables)) if self._end_value else tile.tables
        super().__init__(code, formulas, tile._replace(tables=tables), runs, states + bool(self._end_value))
        self._memory, self._idle = runs.memory or {}, code.variable(0, self._floats)
        for state in code.loop(states) if self._end_value else ():
            self._idle.value = inline(jnp.fmax, self._idle.value, self._end_value[horizon - 1, state])
        self._path = code.scratch(INT, horizon, 3)  # each step's state, action and slot
        self._rewards = code.scratch(self._floats, horizon)

    @classmethod
    @abstractmethod
    def formulas(cls, agent: Any, shape: Shape) -> Formulas:
        """It raises `UnsupportedError` if the agent's are not elementwise."""

    def observe(self, step: Value, outcome: tuple[Value, ...], tallies: Sequence[Value], lane: Value) -> None:
        super().observe(step, outcome, tallies, lane)
        if not self._formulas.reads_path:
            return
        tables = self._tables.at_step(step, Buffer.row)
        for field, index in enumerate(outcome):
            self._path.lane(lane)[step, field] = index
        parameter = tables.parameter and tables.parameter.lane(lane)[outcome]
        paid = inline(tables.law.paid, tables.reward.lane(lane)[outcome], parameter, *tallies)
        self._rewards.lane(lane)[step] = paid.astype(self._floats)

    def _unheard(self, step: Index, state: Index, lane: Index | None = None) -> Value | None:
        if not self._end_value:
            return None
        end_value = (self._end_value if lane is None else self._end_value.lane(lane))[step, state]
        return end_value == end_value

    def _taken(self, step: Index, state: Index, lane: Index | None = None) -> Value | bool:
        """Whether the agent sees a step played from a state."""
        return True if (ended := self._unheard(step, state, lane)) is None else ~ended

    def _settle(self, place: Place, best: ActionValue, steps_left: Value) -> ActionValue:
        if self._end_value:
            with self._code.when(place[1] == 0):
                value, zero = self._idle.value * steps_left, self._code.constant(0, self._floats)
                self._rows.store(place[0], self._states, Row(value, value, zero, zero))
        return best

    def _fresh_key(self, episode: Value, use: noise.Use) -> tuple[Value, Value]:
        return noise.words(self._key, episode, self._code.constant(int(use), INT))

    def _each_state(self) -> Iterator[tuple[Place, Value]]:
        """Every step and state, with the steps left there."""
        for step in self._code.loop(self._horizon):
            for state in self._code.across(self._states):
                yield (step, state), (self._horizon - step).astype(self._floats)


def _as_seen(code: Code, tables: Any) -> Buffer:
    """The successors, with S for those that end the episode. The last step looks for ends at the last step."""
    successor, end_value, (horizon, states) = tables.successor, tables.end_value, tables.end_value.shape
    seen = code.scratch(INT, *successor.shape, width=max(successor.width, end_value.width))
    each = math.prod(successor.shape[-3:])
    source, target = (table.reshape(math.prod(table.shape) // each, each) for table in (successor, seen))
    for step in code.loop(source.shape[0]):
        for index in code.across(each):
            value = end_value[minimum(step + 1, horizon - 1), state := source[step, index]]
            target[step, index] = where(value == value, states, state)
    return seen
