"""The numbers of many models along a leading axis, and their hashes.

Solving, measuring, hashing and tabulating are written once, for a stack. A single model is a stack of one, so a member
of a batch has the results that it has alone, bit for bit.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int, UInt32
from numpy.typing import NDArray

from euler_jax.mdp.outcomes import Outcomes, frozen
from euler_jax.mdp.settings import REWARD_NOISES, RewardRange

CHUNK_ENTRIES = 2**16  # models are processed in chunks of about this many outcomes, whose temporaries stay in cache
_PER_MODEL = ("start", "low", "high", "reward_sd", "discount", "terminal_reward", "available", "start_sequence")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Stack:
    """Models that share their sizes, their kind of reward noise and the form of their mask and start.

    Attributes:
        low, high: The ends of each model's reward range.
        reward_sd: 0 unless the noise is Gaussian.
        terminal_reward: All 0 for a model that has none.
        start_sequence: An array of objects, since each model's sequence has a length of its own; or None.
    """

    outcomes: Outcomes
    horizon: int
    reward_noise: str
    known_end: bool
    start: Float[np.ndarray, "models states"]
    low: Float[np.ndarray, " models"]
    high: Float[np.ndarray, " models"]
    reward_sd: Float[np.ndarray, " models"]
    discount: Float[np.ndarray, " models"]
    terminal_reward: Float[np.ndarray, "models states"]
    available: Bool[np.ndarray, "models *steps states actions"] | None
    start_sequence: NDArray[np.object_] | None

    @classmethod
    def of(cls, mdps: Sequence[Any], **more: Any) -> Self:
        """Stack MDPs that are known to be alike. `more` holds the fields of a subclass."""
        first = mdps[0]
        if len(mdps) == 1:
            outcomes = replace(first.outcomes, models=1)
        else:
            outcomes = Outcomes.concatenate([mdp.outcomes for mdp in mdps])
        zeros = np.zeros(first.states)
        sequences = np.fromiter((mdp.start_sequence for mdp in mdps), object)
        arrays = {
            "start": [mdp.start for mdp in mdps],
            "low": [mdp.reward_range.low for mdp in mdps],
            "high": [mdp.reward_range.high for mdp in mdps],
            "reward_sd": [0.0 if mdp.reward_sd is None else mdp.reward_sd for mdp in mdps],
            "discount": [mdp.discount for mdp in mdps],
            "terminal_reward": [zeros if mdp.terminal_reward is None else mdp.terminal_reward for mdp in mdps],
        }
        return cls(
            outcomes=outcomes,
            horizon=first.horizon,
            reward_noise=first.reward_noise,
            known_end=first.known_end,
            available=None if first.available is None else frozen(np.array([mdp.available for mdp in mdps])),
            start_sequence=None if first.start_sequence is None else sequences,
            **{name: frozen(np.array(values, np.float64)) for name, values in arrays.items()},
            **more,
        )

    def __len__(self) -> int:
        return len(self.start)

    @property
    def states(self) -> int:
        """The number of states, S."""
        return self.outcomes.states

    @property
    def actions(self) -> int:
        """The number of actions, A."""
        return self.outcomes.actions

    @property
    def stage_dependent(self) -> bool:
        """Whether each step has transitions and rewards of its own."""
        return self.outcomes.layers > 1

    @property
    def span(self) -> Float[np.ndarray, " models"]:
        """The width of each model's reward range."""
        return self.high - self.low

    @property
    def weights(self) -> Float[np.ndarray, "models horizon+1"]:
        """discount^t: the weight of each step's reward in the return, and then that of the terminal reward."""
        factors = np.ones((len(self), self.horizon + 1))
        factors[:, 1:] = self.discount[:, None]
        return factors.cumprod(axis=1)  # unlike a power, a product has the same bits on every processor

    @property
    def rescaled_rewards(self) -> Float[np.ndarray, " outcomes"]:
        """The mean reward of each outcome, mapped to [0, 1] as agents see it."""
        ranges = RewardRange(self.outcomes.per_outcome(self.low), self.outcomes.per_outcome(self.high))
        return ranges.rescale(self.outcomes.reward)

    @property
    def rescaled_terminal_reward(self) -> Float[np.ndarray, "models states"]:
        """The terminal reward as agents see it: measured from its least value, in units of the reward range."""
        return (self.terminal_reward - self.terminal_reward.min(axis=1, keepdims=True)) / self.span[:, None]

    @property
    def value_ranges(self) -> Float[np.ndarray, "models horizon"]:
        """The most that each step and those after it can pay, in rescaled units and discounted to that step."""
        weights = self.weights
        terminal = self.rescaled_terminal_reward.max(axis=1, keepdims=True)
        return (weights[:, :-1].cumsum(axis=1) + weights[:, 1:] * terminal)[:, ::-1]

    @property
    def least_values(self) -> Float[np.ndarray, "models horizon"]:
        """What a rescaled value of 0 stands for at each step, in the model's own units and as seen from step 0."""
        weights = self.weights
        steps_to_go = weights[:, -2::-1].cumsum(axis=1)[:, ::-1]
        return self.low[:, None] * steps_to_go + weights[:, -1:] * self.terminal_reward.min(axis=1, keepdims=True)

    @property
    def ends(self) -> Bool[np.ndarray, "models layers states"]:
        """The states that end an episode: from then on every action stays put and pays 0, with no terminal reward."""
        outcomes = self.outcomes
        rests = (outcomes.successor == outcomes.pair // self.actions % self.states) & (outcomes.reward == 0)
        resting = outcomes.reduce(np.minimum, rests).all(axis=-1).reshape(len(self), outcomes.layers, self.states)
        unpaid = (self.terminal_reward == 0) | (self.discount[:, None] == 0)
        return np.logical_and.accumulate(resting[:, ::-1], axis=1)[:, ::-1] & unpaid[:, None]

    def per_model(self) -> dict[str, NDArray[Any]]:
        """Return the fields that have a leading axis of models, by name."""
        return {name: getattr(self, name) for name in _PER_MODEL if getattr(self, name) is not None}

    def take(self, indices: Int[np.ndarray, " chosen"]) -> Self:
        """Select models by their indices, which must be in range and not negative."""
        arrays = {name: frozen(array[indices]) for name, array in self.per_model().items()}
        return replace(self, outcomes=self.outcomes.take(indices), **arrays)

    def chunks(self) -> Iterator[tuple[slice, Self]]:
        """Yield consecutive groups of models, each after its slice, so that a computation on one has bounded memory."""
        entries = len(self.outcomes.successor) // max(len(self), 1) + self.horizon * self.states
        size = max(1, CHUNK_ENTRIES // entries)
        for first in range(0, len(self), size):
            last = min(first + size, len(self))
            yield slice(first, last), self.take(np.arange(first, last))

    @cached_property
    def fingerprints(self) -> list[str]:
        """A hash of everything that defines each model. Names are no part of it."""
        return [digest.hex() for _, chunk in self.chunks() for digest in _exact_digests(chunk)]

    @cached_property
    def instance_keys(self) -> UInt32[np.ndarray, "models 2"]:
        """Each model's part of the random key of a run, from a hash of the model as agents see it.

        It does not depend on the units of the rewards, nor on a constant added to every terminal reward. The numbers
        are rounded first, so that it is the same on every system.
        """
        keys = b"".join(digest[:8] for _, chunk in self.chunks() for digest in _unitless_digests(chunk))
        return np.frombuffer(keys, "<u4").reshape(-1, 2)


# Stored sweeps hold fingerprints, so the bytes that are hashed below must not change.


def _exact_digests(models: Stack) -> list[bytes]:
    outcomes, terminal = models.outcomes, models.terminal_reward
    numbers = [
        _bytes_by_model(outcomes, outcomes.probability),
        _bytes_by_model(outcomes, outcomes.reward),
        _bytes_by_row(np.column_stack([models.start, models.low, models.high])),
        _bytes_by_row(models.reward_sd, where=models.reward_noise == "gaussian"),
        _bytes_by_row(terminal, where=terminal.any(axis=1)),
    ]
    return _digests(models, numbers, terminal / models.span[:, None])


def _unitless_digests(models: Stack) -> list[bytes]:
    outcomes = models.outcomes
    numbers = [
        _bytes_by_model(outcomes, outcomes.probability.round(9)),
        _bytes_by_model(outcomes, models.rescaled_rewards.round(9)),
        _bytes_by_row(models.start.round(9)),
    ]
    return _digests(models, numbers, models.rescaled_terminal_reward)


def _digests(models: Stack, numbers: list[list[bytes]], terminal: NDArray[np.float64]) -> list[bytes]:
    """Hash each model's structure, then its `numbers`, then those of its options that are not at their defaults."""
    outcomes, count = models.outcomes, len(models)
    sequences = [()] * count if models.start_sequence is None else models.start_sequence
    noise = REWARD_NOISES.index(models.reward_noise)
    sizes = np.tile([models.states, models.actions, models.horizon, noise], (count, 1))
    ends = outcomes.offsets[1:].reshape(count, -1) - outcomes.model_offsets[:-1, None]
    columns = [
        _bytes_by_row(np.column_stack([sizes, list(map(len, sequences)), np.zeros(count), ends])),
        _bytes_by_model(outcomes, outcomes.successor),
        [np.asarray(sequence, "<f8").tobytes() for sequence in sequences],
        *numbers,
        _bytes_by_row(np.full(count, models.horizon), b"steps", models.stage_dependent),
        _bytes_by_row(models.available, b"available", models.available is not None),
        _bytes_by_row((models.reward_sd / models.span).round(9), b"reward_sd", models.reward_noise == "gaussian"),
        _bytes_by_row(models.discount, b"discount", models.discount < 1),
        _bytes_by_row(terminal.round(9), b"terminal_reward", terminal.any(axis=1)),
        _bytes_by_row(np.ones(count), b"known_end", models.known_end),
    ]
    return [hashlib.sha256(b"".join(parts)).digest() for parts in zip(*filter(None, columns), strict=True)]


def _bytes_by_row(rows: Any, tag: bytes = b"", where: Any = True) -> list[bytes]:
    """Encode each model's row after `tag`. A model outside `where` gets no bytes, and if all are, the list is empty."""
    if not np.any(where):
        return []
    rows = np.ascontiguousarray(rows, "<f8")
    wanted = np.broadcast_to(where, len(rows)).tolist()
    return [tag + row.tobytes() if present else b"" for row, present in zip(rows, wanted, strict=True)]


def _bytes_by_model(outcomes: Outcomes, values: NDArray[Any]) -> list[bytes]:
    """Encode each model's part of a quantity that is given per outcome."""
    encoded = np.asarray(values, "<f8").tobytes()
    return [encoded[start:stop] for start, stop in pairwise((8 * outcomes.model_offsets).tolist())]
