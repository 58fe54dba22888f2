"""The values of the next step, and what a pair's backup may ask about them."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from euler_jax.compiler.code import Buffer, Code, Index
from euler_jax.compiler.values import Value, maximum, minimum, shuffle, sqrt, where
from euler_jax.engine.fused.estimates import Estimates
from euler_jax.engine.fused.formulas import Formulas
from euler_jax.engine.fused.lists import Pair
from euler_jax.engine.tables import Tables

Inputs = dict[str, Value | Callable[..., Value]]
SUMMARIES = ("highest", "lowest", "average", "total_gap", "fewest_visits")  # the extras that read every state
TERMINAL = 2  # the layer of `Rows` that holds the values after the last step


class Row(NamedTuple):
    """What a backup reads of a successor: its discounted bounds, their squared distance, and the policy's regret."""

    upper: Value
    lower: Value
    spread: Value
    regret: Value


class Rows:
    """Each state's `Row` and any further values, in three layers.

    Consecutive steps take turns at layers 0 and 1. All lanes have the same successors, so a lookup loads one vector.
    """

    def __init__(self, code: Code, states: int, floats: np.dtype, further: Sequence[str]) -> None:
        self._code = code
        self._table = code.record_scratch(floats, 3, states, len(Row._fields))
        self.further = {name: code.scratch(floats, 3, states) for name in further}
        # A slot of padding has weight 0, but may point at a state that is never planned. Its values must be finite.
        for state in code.parallel_for(states):
            for layer in range(3):
                self.store(layer, state, [code.constant(0, floats)] * len(Row._fields))
                for table in self.further.values():
                    table[layer, state] = 0

    @staticmethod
    def of(code: Code, successor: Buffer, states: int, floats: np.dtype, further: Sequence[str]) -> "Rows":
        """Choose the layout that suits the table of successors."""
        layout = Rows if 1 in (successor.width, code.lanes) else _RowsByLane
        return layout(code, states, floats, further)

    def store(self, layer: Index, state: Index, row: Sequence[Value]) -> None:
        for field, value in enumerate(row):
            self._table[layer, state, field] = value

    def load(self, layer: Index, state: Index) -> Row:
        return Row(*(self._table[layer, state, field] for field in range(len(Row._fields))))

    def gather(self, layer: Index, successor: Buffer, outcome: tuple[Index, ...]) -> Row:
        """Load the row of the state to which an outcome leads."""
        return self.load(layer, successor[outcome])


class _RowsByLane(Rows):
    """The layout for lanes with successors of their own: one short load fetches a lane's four numbers together."""

    def store(self, layer: Index, state: Index, row: Sequence[Value]) -> None:
        super().store(layer, state, _transpose([value.broadcast(self._code.lanes) for value in row]))

    def load(self, layer: Index, state: Index) -> Row:
        return Row(*_transpose(super().load(layer, state)))

    def gather(self, layer: Index, successor: Buffer, outcome: tuple[Index, ...]) -> Row:
        code, blocks = self._code, self._code.lanes // 4
        short = Buffer(code, self._table.pointer, self._table.dtype, (*self._table.shape, blocks), 4)

        def fetch(first: int) -> Value:
            lanes = range(first, code.lanes, 4)
            parts = [short[layer, successor.lane(lane)[outcome], first, lane // 4] for lane in lanes]
            while len(parts) > 1:
                parts = [shuffle(a, b, range(2 * a.width)) for a, b in zip(parts[::2], parts[1::2], strict=True)]
            return parts[0]

        return Row(*_transpose([fetch(first) for first in range(4)]))


def _transpose(vectors: Sequence[Value]) -> list[Value]:
    """Transpose each block of 4 by 4 that four vectors form."""
    a, b, c, d = vectors

    def mix(x: Value, y: Value, *order: int) -> Value:
        """Shuffle each block, within which 0 to 3 are the entries of x and 4 to 7 those of y."""
        return shuffle(x, y, [block + i % 4 + i // 4 * x.width for block in range(0, x.width, 4) for i in order])

    halves = [(mix(a, b, *order), mix(c, d, *order)) for order in ((0, 4, 1, 5), (2, 6, 3, 7))]
    return [mix(x, y, *order) for x, y in halves for order in ((0, 1, 4, 5), (2, 3, 6, 7))]


@dataclass(frozen=True)
class Successors:
    """Sums over the first `slots` outcomes of a pair at one step. Its other outcomes are padding, and change no bit.

    Attributes:
        tables: The model at this step.
        layer: The layer of `rows` that holds the next step.
        lower_is_zero: Whether every lower bound of the next step is 0, so that their moments need no sums.
    """

    code: Code
    tables: Tables[Buffer]
    estimates: Estimates
    rows: Rows
    layer: Value
    step: Value
    pair: Pair
    slots: Index
    lower_is_zero: bool

    def row(self, slot: Index) -> Row:
        return self.rows.gather(self.layer, self.tables.successor, (*self.pair, slot))

    def regret(self, name: str | None = None) -> Value:
        """Return the true expectation of the next step's regret: the policy's, or the further value of that name."""

        def term(slot: Index) -> Value:
            regret = self.row(slot).regret if name is None else self._further(name, slot)
            return self.tables.probability[*self.pair, slot] * regret

        return self.code.total(self.slots, term, self._floats)

    def moments(self) -> tuple[Inputs, Value]:
        """Return the inputs for the agent's graph, and `regret` from the same lookups. Unused sums are not compiled."""

        def first_pass(slot: Index) -> list[Value]:
            row, weight = self.row(slot), self._weight(slot)
            return [*(weight * each for each in row[:3]), self.tables.probability[*self.pair, slot] * row.regret]

        def second_pass(slot: Index) -> list[Value]:
            row = self.row(slot)
            return [self._weight(slot) * (each * each) for each in (row.upper - mean.upper, row.lower - mean.lower)]

        zero = self.code.constant(0, self._floats)
        mean = Row(*self.code.sums(self.slots, first_pass, self._floats, 4))
        lower_mean = zero if self.lower_is_zero else mean.lower
        if isinstance(self.slots, int) and self.slots == 1:  # the weight is 0 or 1
            upper_variance = lower_variance = zero
            distance = abs(mean.upper - lower_mean)
        else:
            upper_variance, lower_variance = self.code.sums(self.slots, second_pass, self._floats, 2)
            distance = sqrt(mean.spread)
        inputs: Inputs = {
            "upper_mean": mean.upper,
            "lower_mean": lower_mean,
            "upper_variance": upper_variance,
            "lower_variance": zero if self.lower_is_zero else lower_variance,
            "distance": distance,
            "root_weighted_gap": lambda: self._over_successors(lambda p, row: sqrt(p) * (row.upper - row.lower)),
            "mean_over_arrivals": self._mean_over_arrivals,
            "best_mean": lambda radius, highest: self._best_mean(radius(), highest()),
        }
        return inputs, mean.regret

    def expect(self, call: str, function: Callable[..., Value]) -> Value:
        """Compute `Extras.expect`. `call` tells the inputs of this call from those of the agent's others."""

        def term(slot: Index) -> Value:
            row = self.row(slot)
            value = function(**{f"upper {call}": row.upper, f"lower {call}": row.lower})
            return where(self._weight(slot) > 0, value, 0)

        return self._mean(term)

    def over_successors(self, call: str, function: Callable[..., Value]) -> Value:
        """Compute `Extras.over_successors`."""
        names = [f"{name} {call}" for name in ("p_hat", "upper", "lower")]
        return self._over_successors(lambda p, row: function(**dict(zip(names, (p, *row[:2]), strict=True))))

    def mean(self, name: str) -> Value:
        """Compute `Extras.mean`. A carried value may be infinite, so successors that were never seen are left out."""
        return self._mean(lambda slot: where(self._weight(slot) > 0, self._further(f"carried {name}", slot), 0))

    def _over_successors(self, function: Callable[[Value, Row], Value]) -> Value:
        """Outcomes that differ only in their reward lie side by side, and count as one successor."""
        code, successor = self.code, self.tables.successor
        merged, last = code.variable(0, self._floats), code.index(self.slots - 1)

        def term(slot: Index) -> Value:
            weight = merged.value + self._weight(slot)
            following = successor[*self.pair, minimum(slot + 1, last)]
            is_complete = (last == slot) | (following != successor[*self.pair, slot])
            merged.value = where(is_complete, 0, weight)
            return where(is_complete & (weight > 0), function(weight, self.row(slot)), 0)

        return code.total(self.slots, term, self._floats)

    def _best_mean(self, radius: Value, highest: Value) -> Value:
        """Compute `Extras.best_mean` by duality, as the JAX backend does."""
        moved, least = minimum(1, radius / 2), self.code.variable(highest)
        for slot in self.code.unrolled(self.slots):
            level = self.row(slot).upper
            raised = self._mean(lambda other, level=level: maximum(self.row(other).upper, level))
            lowered = where(self._weight(slot) > 0, moved * (highest - level) + raised, math.inf)
            least.value = minimum(least.value, lowered)
        return least.value

    def _mean_over_arrivals(self, function: Callable[..., Value]) -> Value:
        def term(slot: Index) -> Value:
            assert self.estimates.arrivals
            arrivals = self.estimates.arrivals[self.step, self.tables.successor[*self.pair, slot]]
            return function(arrivals=arrivals.astype(self._floats))

        return self._mean(term)

    def _mean(self, term: Callable[[Index], Value]) -> Value:
        return self.code.total(self.slots, lambda slot: self._weight(slot) * term(slot), self._floats)

    def _further(self, name: str, slot: Index) -> Value:
        return self.rows.further[name][self.layer, self.tables.successor[*self.pair, slot]]

    def _weight(self, slot: Index) -> Value:
        return self.estimates.frequency[self.estimates.layer(self.step), *self.pair, slot]

    @property
    def _floats(self) -> np.dtype:
        return self.estimates.frequency.dtype


class StepSummary:
    """The extras that all the pairs of a step share: totals over the states of the step after it."""

    def __init__(self, code: Code, formulas: Formulas, floats: np.dtype, terminal: Callable[[Value], Row]) -> None:
        self._states, self._fewest, self._fold = formulas.shape.states, code.variable(math.inf, floats), None
        if any(map(formulas.graph.uses, SUMMARIES)):
            self._fold = code.fold(self._states, floats, (-math.inf, math.inf, 0, 0, math.inf), self._combine)
            for state in code.parallel_for(self._states):
                row = terminal(state)
                self.add(formulas.shape.horizon, state, row.upper, row.lower, code.constant(math.inf, floats))

    def add(self, step: Index, state: Value, upper: Value, lower: Value, visits: Value) -> None:
        if self._fold:
            self._fold.add(step, state, (upper, upper, upper, upper - lower, visits))

    def after(self, step: Value) -> dict[str, Value]:
        if not self._fold:
            return {}
        highest, lowest, upper, gap, fewest = self._fold.take(step + 1)
        self._fewest.value = minimum(self._fewest.value, fewest)
        return dict(zip(SUMMARIES, (highest, lowest, upper / self._states, gap, self._fewest.value), strict=True))

    @staticmethod
    def _combine(totals: Sequence[Value], terms: Sequence[Value]) -> list[Value]:
        ways = maximum, minimum, operator.add, operator.add, minimum
        return [way(total, term) for way, total, term in zip(ways, totals, terms, strict=True)]
