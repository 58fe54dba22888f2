"""What an agent may ask about one pair's successors."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from euler_jax.compiler.code import Code, Index
from euler_jax.compiler.values import Value, maximum, minimum, sqrt, where
from euler_jax.engine.fused.estimates import Estimates
from euler_jax.engine.fused.rows import Row, Rows

Inputs = dict[str, Value | Callable[..., Value]]


@dataclass(frozen=True)
class Successors:
    """The first `slots` outcomes of a pair, in one step's tables. The rest have weight 0, and change no bit.

    With `at_zero`, every lower bound of the next step is 0, and so are its moments.
    """

    code: Code
    tables: Any
    estimates: Estimates
    rows: Rows
    step: Value
    pair: tuple[Index, Index]
    slots: Index
    at_zero: bool

    def regret(self) -> Value:
        """That which is to come."""
        chances = self.tables.probability
        return self.code.total(self.slots, lambda s: chances[*self.pair, s] * self.row(s).regret, self._floats)

    def moments(self) -> tuple[Inputs, Value]:
        """The inputs for the agent's graph, and `regret` from the same lookups. What is not used is not compiled."""

        def first_pass(slot: Index) -> list[Value]:
            row, weight = self.row(slot), self._weight(slot)
            return [*(weight * each for each in row[:3]), self.tables.probability[*self.pair, slot] * row.regret]

        def second_pass(slot: Index) -> list[Value]:
            row = self.row(slot)
            return [self._weight(slot) * (each * each) for each in (row.upper - mean.upper, row.lower - mean.lower)]

        mean = Row(*self.code.sums(self.slots, first_pass, self._floats, 4))
        if isinstance(self.slots, int) and self.slots == 1:  # the weight is 0 or 1
            variances, distance = (
                [self.code.constant(0, self._floats)] * 2,
                abs(mean.upper - (0 if self.at_zero else mean.lower)),
            )
        else:
            variances, distance = self.code.sums(self.slots, second_pass, self._floats, 2), sqrt(mean.spread)
        inputs: Inputs = {
            "upper_mean": mean.upper,
            "lower_mean": mean.lower,
            "upper_variance": variances[0],
            "lower_variance": variances[1],
            "distance": distance,
            "root_weighted_gap": self._root_weighted_gap,
            "mean_over_arrivals": self._mean_over_arrivals,
        }
        zeros = dict.fromkeys(("lower_mean", "lower_variance") * self.at_zero, self.code.constant(0, self._floats))
        return inputs | zeros, mean.regret

    def best_mean(self, radius: Value, highest: Value) -> Value:
        """By duality, as in `StepExtras.best_mean`."""
        moved, least = minimum(1, radius / 2), self.code.variable(highest)
        for slot in self.code.each(self.slots):
            level = self.row(slot).upper
            raised = self._mean(lambda other, level=level: maximum(self.row(other).upper, level))
            lowered = where(self._weight(slot) > 0, moved * (highest - level) + raised, math.inf)
            least.value = minimum(least.value, lowered)
        return least.value

    def expect(self, name: str, function: Callable[..., Value]) -> Value:
        """`name` is "expect" and the number of the call."""

        def term(slot: Index) -> Value:
            row, call = self.row(slot), name.split()[1]
            return where(
                self._weight(slot) > 0, function(**{f"upper {call}": row.upper, f"lower {call}": row.lower}), 0
            )

        return self._mean(term)

    def _root_weighted_gap(self) -> Value:
        def term(slot: Index) -> Value:
            row = self.row(slot)
            return sqrt(self._weight(slot)) * (row.upper - row.lower)

        return self.code.total(self.slots, term, self._floats)

    def _mean_over_arrivals(self, function: Callable[..., Value]) -> Value:
        def term(slot: Index) -> Value:
            assert self.estimates.arrivals
            arrivals = self.estimates.arrivals[self.step, self.tables.successor[*self.pair, slot]]
            return function(arrivals=arrivals.astype(self._floats))

        return self._mean(term)

    def _mean(self, term: Callable[[Index], Value]) -> Value:
        return self.code.total(self.slots, lambda slot: self._weight(slot) * term(slot), self._floats)

    def _weight(self, slot: Index) -> Value:
        return self.estimates.frequency[self.estimates.layer(self.step), *self.pair, slot]

    def row(self, slot: Index) -> Row:
        return self.rows.after(self.step, self.tables.successor, (*self.pair, slot))

    @property
    def _floats(self) -> Any:
        return self.estimates.frequency.dtype
