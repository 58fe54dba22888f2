"""Outcome lists: the sparse, canonical form in which every model is held."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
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
ROUNDING_BELOW_ZERO = 3e-7  # how far below 0 rounding can leave 1 - p - q, even in float32
_EXACT = 1e-12  # rows this close to 1 are left alone, so that a model written and read back keeps its bits
TO_FORBID = "or, if that action is not allowed there, say so with available"

NamePair = Callable[[int, int, int], str]  # names a step, a state and an action for an error message


def check_size(outcomes: int) -> None:
    """Refuse a model that is too large, before it is built."""
    if outcomes > MOST_OUTCOMES:
        raise InputError(f"the model has {outcomes:,} outcomes and the limit is {MOST_OUTCOMES:,}; use a smaller one")


def divisor(total: NDArray[Any]) -> NDArray[np.float64]:
    """Return what to divide probabilities by, given their sum."""
    return np.where(np.abs(total - 1) > _EXACT, total, 1.0)


def sums_to_one(total: NDArray[Any], tolerance: float) -> NDArray[np.bool_]:
    """Tell which sums of probabilities are within `tolerance` of 1."""
    return np.abs(total - 1) <= tolerance + _EXACT


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """Make an array read-only, and return it."""
    array.flags.writeable = False
    return array


def _indexed(_step: int, state: int, action: int) -> str:
    return checks.place("transitions", (state, action))


@dataclass(frozen=True, eq=False)
class Outcomes:
    """What can follow each state-action pair, sorted by pair, successor and reward.

    A stationary model has one layer of pairs, and a stage-dependent model has one for each step. Pair number
    `(layer * states + state) * actions + action` owns the entries from `offsets[pair]` up to `offsets[pair + 1]`.
    Each pair has at least one outcome, and no probability is 0: an unavailable pair holds a copy of its state's first
    available one. Outcomes that share a successor but differ in reward are kept apart.

    Attributes:
        models: The number of models whose lists lie end to end, or None for a single model. If it is a number, every
            quantity per pair has a leading axis of that length.
    """

    states: int
    actions: int
    offsets: Int[np.ndarray, " pairs+1"]
    successor: Int[np.ndarray, " outcomes"]
    probability: Float[np.ndarray, " outcomes"]
    reward: Float[np.ndarray, " outcomes"]
    layers: int = 1
    models: int | None = None

    @classmethod
    def gather(
        cls,
        states: int,
        actions: int,
        layers: int = 1,
        models: int | None = None,
        *,
        model: ArrayLike = 0,
        step: ArrayLike = 0,
        state: ArrayLike,
        action: ArrayLike,
        successor: ArrayLike,
        probability: ArrayLike,
        reward: ArrayLike,
        available: Bool[np.ndarray, "*models layers states actions"] | None = None,
        tolerance: float = SUM_TOLERANCE,
        name_pair: NamePair = _indexed,
    ) -> "Outcomes":
        """Check, sort and merge outcomes that are given in any order, as arrays that broadcast together.

        Indices must already be in range, and each state must have an available action. The outcomes of unavailable
        actions are not read, nor is the reward of an outcome that cannot happen.
        """
        shape = (models or 1, layers, states, actions)
        pairs = math.prod(shape)
        given: tuple[Any, ...] = model, step, state, action, successor, probability, reward
        check_size(max(math.prod(np.broadcast_shapes(*map(np.shape, given))), pairs))
        layer = np.asarray(model, np.int64) * layers + np.asarray(step)
        pair = (layer * states + np.asarray(state)) * actions + np.asarray(action)
        columns = np.broadcast_arrays(*map(np.asarray, (pair, successor, probability, reward)))
        pair, following = (column.astype(np.int64, copy=False).ravel() for column in columns[:2])
        chance, pay = (column.astype(np.float64, copy=False).ravel() for column in columns[2:])
        allowed = np.ones(pairs, bool) if available is None else np.broadcast_to(available, shape).ravel()
        if not (read := allowed[pair] & ~((chance >= -ROUNDING_BELOW_ZERO) & (chance <= 0))).all():
            pair, following, chance, pay = pair[read], following[read], chance[read], pay[read]

        def named(pair: int) -> str:
            return name_pair(*map(int, np.unravel_index(pair, shape)[1:]))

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
            order = np.argsort(key, kind="stable")
            if not np.diff(key[order]).all():  # only outcomes that share a successor need the slower sort
                order = np.lexsort((pay, key))
            first = np.flatnonzero(np.r_[True, (np.diff(key[order]) != 0) | (np.diff(pay[order]) != 0)])
            chance = np.add.reduceat(chance[order], first)
            kept = order[first]
            pair, following, pay = pair[kept], following[kept], pay[kept]
        counts = np.bincount(pair, minlength=pairs)
        # Each sum is a new array. It also turns -0.0 into 0.0, so that equal models have equal bytes.
        lists = [following + 0, chance / divisor(totals)[pair], pay + 0.0]
        if not allowed.all():
            counts, entries = _fill_unavailable(counts, allowed.reshape(-1, actions))
            lists = [each[entries] for each in lists]
        offsets, following, chance, pay = map(frozen, (np.r_[0, counts.cumsum()], *lists))
        return cls(states, actions, offsets, following, chance, pay, layers, models)

    @classmethod
    def concatenate(cls, parts: Sequence["Outcomes"]) -> "Outcomes":
        """Put the lists of models of one size end to end."""
        starts = np.cumsum([0] + [len(part.successor) for part in parts])
        offsets = [part.offsets[:-1] + start for part, start in zip(parts, starts, strict=False)]
        return replace(
            parts[0],
            offsets=frozen(np.concatenate([*offsets, starts[-1:]])),
            successor=frozen(np.concatenate([part.successor for part in parts])),
            probability=frozen(np.concatenate([part.probability for part in parts])),
            reward=frozen(np.concatenate([part.reward for part in parts])),
            models=sum(1 if part.models is None else part.models for part in parts),
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a quantity per pair: [states, actions], after any axes of models and of steps."""
        models = () if self.models is None else (self.models,)
        steps = (self.layers,) if self.layers > 1 else ()
        return (*models, *steps, self.states, self.actions)

    @property
    def model_offsets(self) -> Int[np.ndarray, " models+1"]:
        """Where each model's entries begin, and where the last model's end."""
        return self.offsets[:: self.layers * self.states * self.actions]

    @cached_property
    def pair(self) -> Int[np.ndarray, " outcomes"]:
        """The pair that each outcome belongs to."""
        return np.repeat(np.arange(math.prod(self.shape)), np.diff(self.offsets))

    @cached_property
    def target(self) -> Int[np.ndarray, " outcomes"]:
        """Each outcome's successor, as an index into a flattened array [models, states]."""
        if self.models is None or self.models == 1:
            return self.successor
        return self.successor + self.per_outcome(self.states * np.arange(self.models))

    @cached_property
    def widest(self) -> int:
        """The most outcomes that any pair has."""
        return int(np.diff(self.offsets).max())

    def indices(self) -> tuple[Int[np.ndarray, " outcomes"], ...]:
        """Return the layer, state and action of each outcome of a single model."""
        return np.unravel_index(self.pair, (self.layers, self.states, self.actions))

    def per_outcome(self, values: NDArray[Any]) -> NDArray[Any]:
        """Repeat each model's value for each of its outcomes."""
        return np.repeat(values, np.diff(self.model_offsets))

    def take(self, models: Int[np.ndarray, " chosen"]) -> "Outcomes":
        """Select some of the models."""
        return self._blocks(models, self.layers, len(models))[0]

    def layer(self, index: int) -> tuple["Outcomes", slice | Int[np.ndarray, " entries"]]:
        """Return one layer of every model, and where its entries lie among all the entries."""
        if self.layers == 1:
            return self, slice(None)
        return self._blocks(index + self.layers * np.arange(self.models or 1), 1, self.models)

    def _blocks(self, chosen: NDArray[Any], layers: int, models: int | None) -> tuple["Outcomes", Any]:
        """Cut the lists into blocks of `layers` layers, and select some. Consecutive blocks are not copied."""
        pairs = layers * self.states * self.actions
        if len(chosen) and (np.diff(chosen) == 1).all():
            offsets = self.offsets[chosen[0] * pairs : (chosen[-1] + 1) * pairs + 1]
            entries = slice(offsets[0], offsets[-1])
            offsets = offsets - offsets[0]
        else:
            pair = (chosen[:, None] * pairs + np.arange(pairs)).ravel()
            counts = self.offsets[pair + 1] - self.offsets[pair]
            entries = _ranges(self.offsets[pair], counts)
            offsets = np.r_[0, counts.cumsum()]
        lists = self.successor, self.probability, self.reward
        successor, probability, reward = (frozen(each[entries]) for each in lists)
        block = Outcomes(self.states, self.actions, frozen(offsets), successor, probability, reward, layers, models)
        return block, entries

    def matrix(self, values: Float[np.ndarray, " outcomes"]) -> scipy.sparse.csr_array:
        """Arrange a quantity per outcome as a sparse matrix [pairs, successors], with a diagonal block per model."""
        shape = math.prod(self.shape), (self.models or 1) * self.states
        return scipy.sparse.csr_array((values, self.target, self.offsets), shape)

    def reduce(self, how: np.ufunc, values: NDArray[Any]) -> Float[np.ndarray, "... states actions"]:
        """Take each pair's sum, maximum or minimum of a quantity that is given per outcome."""
        return how.reduceat(values, self.offsets[:-1]).reshape(self.shape)

    def reduce_by_model(self, how: np.ufunc, values: NDArray[Any]) -> Float[np.ndarray, " models"]:
        """Take each model's sum, maximum or minimum of a quantity that is given per outcome."""
        return how.reduceat(values, self.model_offsets[:-1])

    def expect(self, values: Float[np.ndarray, " outcomes"]) -> Float[np.ndarray, "... states actions"]:
        """Take each pair's expectation of a quantity that is given per outcome."""
        return self.reduce(np.add, self.probability * values)

    def cumulative_probability(self) -> Float[np.ndarray, " outcomes"]:
        """Sum the probabilities of each pair in order, up to each outcome."""
        # One sum over all entries would lose digits. Pairs of like length are summed as the rows of a table.
        counts = np.diff(self.offsets)
        totals = np.empty(len(self.probability))
        for bits in range((self.widest - 1).bit_length() + 1):
            pairs = np.flatnonzero((counts > 2**bits // 2) & (counts <= 2**bits))
            entries = _ranges(self.offsets[pairs], counts[pairs])
            filled = np.arange(2**bits) < counts[pairs, None]
            table = np.zeros(filled.shape)
            table[filled] = self.probability[entries]
            totals[entries] = table.cumsum(axis=1)[filled]
        return totals


def tabled(successor: ArrayLike, probability: ArrayLike, reward: ArrayLike) -> Outcomes:
    """Gather outcomes from three arrays that broadcast to [states, actions, outcomes], after any axis of steps."""
    *steps, states, actions, _ = np.broadcast_shapes(*map(np.shape, (successor, probability, reward)))
    layers = steps[0] if steps else 1
    step, state, action, _ = np.ogrid[:layers, :states, :actions, :1]
    columns: dict[str, Any] = {"successor": successor, "probability": probability, "reward": reward}
    return Outcomes.gather(states, actions, layers, step=step, state=state, action=action, **columns)


def _ranges(starts: NDArray[Any], sizes: NDArray[Any]) -> NDArray[np.int64]:
    """Concatenate the ranges that have these starts and sizes."""
    return np.repeat(starts + sizes - sizes.cumsum(), sizes) + np.arange(sizes.sum())


def _fill_unavailable(
    counts: Int[np.ndarray, " pairs"], allowed: Bool[np.ndarray, "rows actions"]
) -> tuple[Int[np.ndarray, " pairs"], Int[np.ndarray, " outcomes"]]:
    """Return each pair's number of outcomes, and their entries, once unavailable pairs copy available ones."""
    own = np.arange(allowed.size).reshape(allowed.shape)
    copied = np.where(allowed, own, own[:, :1] + allowed.argmax(axis=1, keepdims=True)).ravel()
    sizes = counts[copied]
    check_size(int(sizes.sum()))
    return sizes, _ranges(counts.cumsum()[copied] - sizes, sizes)
