"""What the backward pass keeps of each state, laid out for the way in which it is looked up."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from euler_jax.compiler.code import Buffer, Code, Index
from euler_jax.compiler.values import Value, shuffle


class Row(NamedTuple):
    """A state's bounds, the square of their distance, and the policy's regret from it."""

    upper: Value
    lower: Value
    spread: Value
    regret: Value


class Rows:
    """Rows for two steps, which take turns, when all lanes have the same successors: a lookup is a vector's load."""

    def __init__(self, code: Code, states: int, floats: np.dtype) -> None:
        self._code = code
        self._table = code.records(floats, 2, states, len(Row._fields))

    @staticmethod
    def of(code: Code, successor: Buffer, states: int, floats: np.dtype) -> "Rows":
        return (Rows if 1 in (successor.width, code.lanes) else _RowsByLane)(code, states, floats)

    def clear(self, step: int) -> None:
        for state in self._code.across(self._table.shape[1]):
            for field in range(len(Row._fields)):
                self._table[step & 1, state, field] = 0

    def store(self, step: Index, state: Index, row: Sequence[Value]) -> None:
        for field, value in enumerate(row):
            self._table[step & 1, state, field] = value

    def load(self, step: Index, state: Index) -> Row:
        return Row(*(self._table[step & 1, state, field] for field in range(len(Row._fields))))

    def after(self, step: Index, successor: Buffer, outcome: tuple[Index, ...]) -> Row:
        """The row of the state to which an outcome at this step leads."""
        return self.load(step + 1, successor[outcome])


class _RowsByLane(Rows):
    """When each lane has successors of its own, its four numbers lie together, and one short load fetches them all."""

    def store(self, step: Index, state: Index, row: Sequence[Value]) -> None:
        super().store(step, state, _transpose([value.broadcast(self._code.lanes) for value in row]))

    def load(self, step: Index, state: Index) -> Row:
        return Row(*_transpose(super().load(step, state)))

    def after(self, step: Index, successor: Buffer, outcome: tuple[Index, ...]) -> Row:
        code, blocks = self._code, self._code.lanes // 4
        short = Buffer(code, self._table.pointer, self._table.dtype, (*self._table.shape, blocks), 4)

        def fetch(first: int) -> Value:
            lanes = range(first, code.lanes, 4)
            parts = [short[(step + 1) & 1, successor.lane(lane)[outcome], first, lane // 4] for lane in lanes]
            while len(parts) > 1:
                parts = [shuffle(a, b, range(2 * a.width)) for a, b in zip(parts[::2], parts[1::2], strict=True)]
            return parts[0]

        return Row(*_transpose([fetch(first) for first in range(4)]))


def _transpose(vectors: Sequence[Value]) -> list[Value]:
    """Transpose each block of 4 by 4 that four vectors form."""
    a, b, c, d = vectors

    def mix(x: Value, y: Value, *order: int) -> Value:
        """Within each block, 0 to 3 are the entries of x and 4 to 7 those of y."""
        return shuffle(x, y, [block + i % 4 + i // 4 * x.width for block in range(0, x.width, 4) for i in order])

    halves = [(mix(a, b, *order), mix(c, d, *order)) for order in ((0, 4, 1, 5), (2, 6, 3, 7))]
    return [mix(x, y, *order) for x, y in halves for order in ((0, 1, 4, 5), (2, 3, 6, 7))]
