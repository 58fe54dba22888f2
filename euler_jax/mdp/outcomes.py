"""Outcome lists: the sparse, canonical form in which every model is held."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike, NDArray

from euler_jax import checks
from euler_jax.checks import InputError

MOST_OUTCOMES = 50_000_000
SUM_TOLERANCE = 1e-5  # admits float32 rounding, and thirds written with six digits
DUST = 3e-7  # how far below 0 rounding can leave 1 - p - q, even in float32
_EXACT = 1e-12  # rows this close to 1 are left alone, so that a model written and read back keeps its bits
TO_FORBID = "or, if that action is not allowed there, say so with available"

NamePair = Callable[[int, int, int], str]  # words a step, a state and an action for an error message


def check_size(outcomes: int) -> None:
    """Refuse a model that is too large, before it is built."""
    if outcomes > MOST_OUTCOMES:
        raise InputError(f"the model has {outcomes:,} outcomes and the limit is {MOST_OUTCOMES:,}; use a smaller one")


def divisor(total: NDArray[Any]) -> NDArray[np.float64]:
    """What to divide probabilities by, given their sum."""
    return np.where(np.abs(total - 1) > _EXACT, total, 1.0)


def sums_to_one(total: NDArray[Any], tolerance: float) -> NDArray[np.bool_]:
    return np.abs(total - 1) <= tolerance + _EXACT


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    array.flags.writeable = False
    return array


def _indexed(_step: int, state: int, action: int) -> str:
    return checks.place("transitions", (state, action))


@dataclass(frozen=True, eq=False)
class Outcomes:
    """What can follow each state-action pair, sorted by pair, successor and reward.

    There is one layer of pairs, or one for each step. Pair `(layer * states + state) * actions + action` owns the
    entries from `offsets[pair]` up to `offsets[pair + 1]`. Each pair has at least one, and no probability is 0: an
    unavailable pair holds a copy of its state's first available one. Outcomes that share a successor but differ in
    reward are kept apart.
    """

    states: int
    actions: int
    offsets: Int[np.ndarray, " pairs+1"]
    successor: Int[np.ndarray, " outcomes"]
    probability: Float[np.ndarray, " outcomes"]
    reward: Float[np.ndarray, " outcomes"]
    layers: int = 1

    @classmethod
    def gather(
        cls,
        states: int,
        actions: int,
        layers: int = 1,
        *,
        step: ArrayLike = 0,
        state: ArrayLike,
        action: ArrayLike,
        successor: ArrayLike,
        probability: ArrayLike,
        reward: ArrayLike,
        available: Bool[np.ndarray, "layers states actions"] | None = None,
        tolerance: float = SUM_TOLERANCE,
        name_pair: NamePair = _indexed,
    ) -> "Outcomes":
        """Check, sort and merge outcomes given in any order, as arrays that broadcast together.

        Indices must already be in range, and each state must have an available action. The outcomes of other actions
        are not read, nor is the reward of one that cannot happen.
        """
        columns = np.broadcast_arrays(*map(np.asarray, (step, state, action, successor, probability, reward)))
        shape, pairs = (layers, states, actions), layers * states * actions
        check_size(max(columns[0].size, pairs))
        pair = ((columns[0].astype(np.int64) * states + columns[1]) * actions + columns[2]).ravel()
        following = columns[3].astype(np.int64, copy=False).ravel()
        chance, pay = (column.astype(np.float64, copy=False).ravel() for column in columns[4:])
        allowed = np.ones(pairs, bool) if available is None else available.ravel()
        if not (read := allowed[pair] & ~((chance >= -DUST) & (chance <= 0))).all():
            pair, following, chance, pay = pair[read], following[read], chance[read], pay[read]

        def named(pair: int) -> str:
            return name_pair(*map(int, np.unravel_index(pair, shape)))

        def refuse(good: NDArray[np.bool_], what: str, values: NDArray[Any], cure: str) -> None:
            if not good.all():
                raise InputError(f"{named(pair[good.argmin()])} has {what} {values[good.argmin()]:.10g}; {cure}")

        refuse(chance > 0, "probability", chance, "each must be a number from 0 to 1")
        refuse(np.isfinite(pay), "reward", pay, f"each must be a finite number, {TO_FORBID}")
        totals = np.bincount(pair, chance, pairs)
        if (wrong := np.flatnonzero(allowed & ~(sums_to_one(totals, tolerance) & (totals > 0)))).size:
            total = totals[wrong[0]]
            other = "or, if they were rounded, pass a tolerance that covers the difference" if total else TO_FORBID
            raise InputError(
                f"{named(wrong[0])} sums to {total:.7g}, not 1; correct that pair's probabilities, {other}"
            )

        if (np.diff(key := pair * states + following) <= 0).any():
            order = np.lexsort((pay, key))
            first = np.flatnonzero(np.r_[True, (np.diff(key[order]) != 0) | (np.diff(pay[order]) != 0)])
            chance, kept = np.add.reduceat(chance[order], first), order[first]
            pair, following, pay = pair[kept], following[kept], pay[kept]
        counts = np.bincount(pair, minlength=pairs)
        # Each sum is a new array. It also turns -0.0 into 0.0, so that equal models have equal bytes.
        lists = [following + 0, chance / divisor(totals)[pair], pay + 0.0]
        if not allowed.all():
            counts, entries = _stand_ins(counts, allowed.reshape(-1, actions))
            lists = [each[entries] for each in lists]
        offsets, following, chance, pay = map(frozen, (np.r_[0, counts.cumsum()], *lists))
        return cls(states, actions, offsets, following, chance, pay, layers)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of a quantity given per pair: [states, actions], after an axis of steps if there are several layers."""
        return (self.layers,) * (self.layers > 1) + (self.states, self.actions)

    @cached_property
    def pair(self) -> Int[np.ndarray, " outcomes"]:
        """The pair that each outcome belongs to."""
        return np.repeat(np.arange(math.prod(self.shape)), np.diff(self.offsets))

    @cached_property
    def widest(self) -> int:
        """The most outcomes that any pair has."""
        return int(np.diff(self.offsets).max())

    def indices(self) -> tuple[Int[np.ndarray, " outcomes"], ...]:
        """The layer, state and action that each outcome belongs to."""
        return np.unravel_index(self.pair, (self.layers, self.states, self.actions))

    def layer(self, index: int) -> tuple["Outcomes", slice]:
        """One layer alone, and where its entries lie among all of them."""
        if self.layers == 1:
            return self, slice(None)
        pairs = self.states * self.actions
        offsets = self.offsets[index * pairs : (index + 1) * pairs + 1]
        own = slice(offsets[0], offsets[-1])
        lists = self.successor[own], self.probability[own], self.reward[own]
        return Outcomes(self.states, self.actions, offsets - offsets[0], *lists), own

    def matrix(self, values: Float[np.ndarray, " outcomes"]) -> scipy.sparse.csr_array:
        """A quantity given per outcome as a sparse matrix [pairs, successors]."""
        return scipy.sparse.csr_array((values, self.successor, self.offsets), (math.prod(self.shape), self.states))

    def reduce(self, how: np.ufunc, values: NDArray[Any]) -> Float[np.ndarray, "*steps states actions"]:
        """Each pair's sum, maximum or minimum of a quantity that is given per outcome."""
        return how.reduceat(values, self.offsets[:-1]).reshape(self.shape)

    def expect(self, values: Float[np.ndarray, " outcomes"]) -> Float[np.ndarray, "*steps states actions"]:
        """Each pair's expectation of a quantity that is given per outcome."""
        return self.reduce(np.add, self.probability * values)

    def padded(self, values: NDArray[Any], width: int) -> NDArray[Any]:
        """A quantity given per outcome as a table [*shape, width], filled up with zeros."""
        table = np.zeros((math.prod(self.shape), width), values.dtype)
        table[self.pair, np.arange(len(values)) - self.offsets[self.pair]] = values
        return table.reshape(*self.shape, width)


def _stand_ins(
    counts: Int[np.ndarray, " pairs"], allowed: Bool[np.ndarray, "rows actions"]
) -> tuple[Int[np.ndarray, " pairs"], Int[np.ndarray, " outcomes"]]:
    """Each pair's number of outcomes, and their entries, once every unavailable pair copies an available one."""
    own = np.arange(allowed.size).reshape(allowed.shape)
    copied = np.where(allowed, own, own[:, :1] + allowed.argmax(axis=1, keepdims=True)).ravel()
    sizes = counts[copied]
    check_size(int(sizes.sum()))
    return sizes, np.repeat(counts.cumsum()[copied] - sizes.cumsum(), sizes) + np.arange(sizes.sum())
