"""What the planners of general agents share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from euler_jax.compiler.code import Buffer, Code, Index
from euler_jax.compiler.scope import inline
from euler_jax.compiler.values import INT, Operand, Value, minimum, where
from euler_jax.engine import noise
from euler_jax.engine.fused.choice import ActionValue
from euler_jax.engine.fused.formulas import Formulas
from euler_jax.engine.fused.moments import TERMINAL, Successors
from euler_jax.engine.fused.planner import Planner, Step
from euler_jax.engine.shapes import Shape
from euler_jax.engine.state import Runs, Tile
from euler_jax.engine.tables import Tables


class General(Planner, ABC):
    """The base of the planners of general agents, which keep their memory in tables of the planner's choosing.

    A general agent's episode stops at a known end, which to it is successor number S. So the lists that it plans over
    lead there, and row S holds the value of an end. The agent treats the ends themselves as unvisited states.
    """

    def __init__(self, code: Code, formulas: Formulas, tile: Tile[Buffer], runs: Runs[Buffer]) -> None:
        tables, (horizon, states, _) = tile.tables, tile.tables.gaps.shape
        self._end_value = tables.end_value
        if self._end_value:
            tile = tile._replace(tables=tables._replace(successor=_as_seen(code, tables)))
        super().__init__(code, formulas, tile, runs, states + bool(self._end_value))
        self.tables = self.lists.indexed_model(tables)  # episodes follow the true successors; backups read `_tables`
        self._memory = runs.memory or {}
        self._path = code.scratch(INT, horizon, 3)  # each step's state, action and slot
        self._rewards = code.scratch(self._floats, horizon)
        self._ended = _values_of_ending(code, tables) if self._end_value else None
        if self._ended:
            with code.single_thread():
                self._store_exact(TERMINAL, states, self._ended[horizon])

    @classmethod
    @abstractmethod
    def formulas(cls, agent: Any, shape: Shape) -> Formulas:
        """Trace the agent. Raise `UnsupportedError` if its formulas are not elementwise."""

    def observe(
        self, step: Value, outcome: tuple[Value, ...], tallies: Sequence[Value], lane: Value, times: Operand
    ) -> None:
        super().observe(step, outcome, tallies, lane, times)
        if not self._formulas.reads_path:
            return
        tables = self._tables.at_step(step, Buffer.row)
        for field, index in enumerate(outcome):
            self._path.lane(lane)[step, field] = index
        parameter = tables.parameter and tables.parameter.lane(lane)[outcome]
        paid = inline(tables.law.paid, tables.reward.lane(lane)[outcome], parameter, *tallies)
        self._rewards.lane(lane)[step] = paid.astype(self._floats)

    def _is_past_end(self, step: Index, state: Index, lane: Index | None = None) -> Value | None:
        if not self._end_value:
            return None
        end_value = (self._end_value if lane is None else self._end_value.lane(lane))[step, state]
        return end_value == end_value

    def _taken(self, step: Index, state: Index, lane: Index | None = None) -> Value | bool:
        """Tell whether the agent sees a step played from a state."""
        return True if (ended := self._is_past_end(step, state, lane)) is None else ~ended

    def _begin_step(self, step: Value) -> None:
        if self._ended:
            with self._code.single_thread():
                self._store_exact(step & 1, self._states, self._ended[step])

    def _state_value(self, step: Step, state: Value, best: ActionValue) -> ActionValue:
        return best

    def _upper_only(self, upper: Value, successors: Successors) -> dict[str, Value]:
        """Return the backup of an agent that keeps no lower bound."""
        return {"upper": upper, "lower": self._code.constant(0, self._floats), "regret": successors.regret()}

    def _fresh_key(self, episode: Value, use: noise.Use) -> tuple[Value, Value]:
        return noise.words(self._key, episode, self._code.constant(int(use), INT))


def _values_of_ending(code: Code, tables: Tables[Buffer]) -> Buffer:
    """Return the value of an episode that has ended, at each step and after the last. All ends share it."""
    end_value, terminal_value = tables.end_value, tables.terminal_value
    assert end_value
    horizon, states = end_value.shape
    values = code.scratch(end_value.dtype, horizon + 1)
    for step in code.parallel_for(horizon + 1):
        values[step] = 0
        for state in code.loop(states):
            value = end_value[minimum(step, horizon - 1), state]
            terminal = terminal_value[state] if terminal_value else 0
            values[step] = where(value == value, where(step < horizon, value, terminal), values[step])
    return values


def _as_seen(code: Code, tables: Tables[Buffer]) -> Buffer:
    """Return the successors with S in place of each known end. The last step uses its own ends."""
    successor, end_value = tables.successor, tables.end_value
    assert end_value
    horizon, states = end_value.shape
    seen = code.scratch(INT, *successor.shape, width=max(successor.width, end_value.width))
    each = math.prod(successor.shape[-3:])
    source, target = (table.reshape(math.prod(table.shape) // each, each) for table in (successor, seen))
    for step in code.loop(source.shape[0]):
        for index in code.parallel_for(each):
            value = end_value[minimum(step + 1, horizon - 1), state := source[step, index]]
            target[step, index] = where(value == value, states, state)
    return seen
