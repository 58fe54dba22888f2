"""Outcome lists: the sparse, canonical form in which every model is held."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
from jaxtyping import Float, Int
from numpy.typing import ArrayLike, NDArray

from euler_jax import checks
from euler_jax.checks import InputError

MOST_OUTCOMES = 50_000_000
SUM_TOLERANCE = 1e-5  # admits float32 rounding, and thirds written with six digits
_EXACT = 1e-12  # rows this close to 1 are left alone, so that a model written and read back keeps its bits


def check_size(outcomes: int) -> None:
    """Refuse a model that is too large, before it is built."""
    if outcomes > MOST_OUTCOMES:
        raise InputError(f"the model has {outcomes:,} outcomes and the limit is {MOST_OUTCOMES:,}; use a smaller one")


def divisor(total: NDArray[Any]) -> NDArray[np.float64]:
    """What to divide probabilities by, given their sum."""
    return np.where(np.abs(total - 1) > _EXACT, total, 1.0)


def _indexed(state: int, action: int) -> str:
    return checks.place("transitions", (state, action))


@dataclass(frozen=True, eq=False)
class Outcomes:
    """What can follow each state-action pair, sorted by pair, successor and reward.

    Pair `state * actions + action` owns the entries from `offsets[pair]` up to `offsets[pair + 1]`. Each pair has at
    least one, and no probability is 0. Outcomes that share a successor but differ in reward are kept apart.
    """

    states: int
    actions: int
    offsets: Int[np.ndarray, " pairs+1"]
    successor: Int[np.ndarray, " outcomes"]
    probability: Float[np.ndarray, " outcomes"]
    reward: Float[np.ndarray, " outcomes"]

    @classmethod
    def gather(
        cls,
        states: int,
        actions: int,
        *,
        state: ArrayLike,
        action: ArrayLike,
        successor: ArrayLike,
        probability: ArrayLike,
        reward: ArrayLike,
        name_pair: Callable[[int, int], str] = _indexed,
    ) -> "Outcomes":
        """Check, sort and merge outcomes given in any order, as arrays that broadcast together.

        Indices must already be in range. `name_pair` words a pair for error messages.
        """
        columns = np.broadcast_arrays(*map(np.asarray, (state, action, successor, probability, reward)))
        check_size(max(columns[0].size, states * actions))
        pair = (columns[0].astype(np.int64) * actions + columns[1]).ravel()
        following = columns[2].astype(np.int64).ravel()
        chance, pay = (column.astype(np.float64).ravel() for column in columns[3:])

        def refuse(good: NDArray[np.bool_], what: str, values: NDArray[Any], cure: str) -> None:
            if not good.all():
                at = np.argmin(good)
                raise InputError(f"{name_pair(*divmod(int(pair[at]), actions))} has {what} {values[at]:.10g}; {cure}")

        refuse(chance >= 0, "probability", chance, "each must be a number from 0 to 1")
        refuse(np.isfinite(pay), "reward", pay, "each must be a finite number")
        totals = np.bincount(pair, chance, states * actions)
        if (wrong := np.flatnonzero(np.abs(totals - 1) > SUM_TOLERANCE)).size:
            raise InputError(
                f"{name_pair(*divmod(int(wrong[0]), actions))} sums to {totals[wrong[0]]:.7g}, not 1; "
                "correct that pair's probabilities"
            )

        order = np.lexsort((pay, pair * states + following))
        order = order[chance[order] > 0]
        pair, following, chance, pay = pair[order], following[order], chance[order], pay[order]
        first = np.flatnonzero(np.r_[True, (np.diff(pair) != 0) | (np.diff(following) != 0) | (np.diff(pay) != 0)])
        pair = pair[first]
        arrays = (
            np.searchsorted(pair, np.arange(states * actions + 1)),
            following[first],
            np.add.reduceat(chance, first) / divisor(totals)[pair],
            pay[first] + 0.0,  # -0.0 becomes 0.0, so that equal models have equal bytes
        )
        for array in arrays:
            array.flags.writeable = False
        return cls(states, actions, *arrays)

    @cached_property
    def pair(self) -> Int[np.ndarray, " outcomes"]:
        """The pair that each outcome belongs to."""
        return np.repeat(np.arange(self.states * self.actions), np.diff(self.offsets))

    @cached_property
    def widest(self) -> int:
        """The most outcomes that any pair has."""
        return int(np.diff(self.offsets).max())

    def matrix(self, values: Float[np.ndarray, " outcomes"]) -> scipy.sparse.csr_array:
        """A quantity given per outcome as a sparse matrix [pairs, successors]."""
        return scipy.sparse.csr_array((values, self.successor, self.offsets), (self.states * self.actions, self.states))

    def reduce(self, how: np.ufunc, values: Float[np.ndarray, " outcomes"]) -> Float[np.ndarray, "states actions"]:
        """Each pair's sum, maximum or minimum of a quantity that is given per outcome."""
        return how.reduceat(values, self.offsets[:-1]).reshape(self.states, self.actions)

    def expect(self, values: Float[np.ndarray, " outcomes"]) -> Float[np.ndarray, "states actions"]:
        """Each pair's expectation of a quantity that is given per outcome."""
        return self.reduce(np.add, self.probability * values)

    def padded(self, values: NDArray[Any], width: int) -> NDArray[Any]:
        """A quantity given per outcome as a table [states, actions, width], filled up with zeros."""
        table = np.zeros((self.states * self.actions, width), values.dtype)
        table[self.pair, np.arange(len(values)) - self.offsets[self.pair]] = values
        return table.reshape(self.states, self.actions, width)
