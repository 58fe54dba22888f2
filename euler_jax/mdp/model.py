"""A finite-horizon, stationary, tabular MDP."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike, NDArray

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.mdp.arrays import outcomes_from_arrays
from euler_jax.mdp.outcomes import SUM_TOLERANCE, Outcomes, divisor
from euler_jax.mdp.units import RewardRange

REWARD_NOISES = ("none", "bernoulli")
LONGEST_HORIZON = 1_000_000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MDP:
    """A model that agents learn in. Build one with `MDP.from_arrays`, or take one from `euler_jax.envs`.

    Attributes:
        horizon: The number of steps in an episode, H.
        start: The distribution of the first state. For a `start_sequence`, its frequencies.
        start_sequence: The first states of episodes 1, 2, ..., repeated when it runs out; or None.
        reward_noise: "none" or "bernoulli".
        reward_range: The least and the most that one step can pay.
    """

    outcomes: Outcomes
    horizon: int
    start: Float[np.ndarray, " states"]
    start_sequence: Int[np.ndarray, " length"] | None
    reward_noise: str
    reward_range: RewardRange
    name: str | None = None
    recipe: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_arrays(
        cls,
        P: ArrayLike,
        R: ArrayLike,
        horizon: int,
        *,
        start: ArrayLike | None = None,
        start_sequence: ArrayLike | None = None,
        reward_noise: str = "none",
        reward_range: tuple[float, float] = (0, 1),
        name: str | None = None,
    ) -> "MDP":
        """Build a model from its tables.

        Args:
            P: Transition probabilities [S, A, S]. Rows within 1e-5 of summing to 1 are normalised.
            R: Mean rewards, [S, A] or [S, A, S].
            horizon: The number of steps in an episode.
            start: The first state, or a distribution [S] over it. State 0 by default.
            start_sequence: Instead of `start`, the first states of episodes 1, 2, ..., repeated when it runs out.
            reward_noise: "none" pays R itself. "bernoulli" pays one end of `reward_range` or the other, with mean R.
            reward_range: Bounds on one step's reward. Agents see rewards rescaled from it to [0, 1]; results come
                back in the units of R.
            name: The model's label in results. By default it is made from a hash of the content.
        """
        return assemble(
            outcomes_from_arrays(P, R),
            horizon=horizon,
            start=start,
            start_sequence=start_sequence,
            reward_noise=reward_noise,
            reward_range=reward_range,
            name=name,
        )

    @property
    def states(self) -> int:
        """The number of states, S."""
        return self.outcomes.states

    @property
    def actions(self) -> int:
        """The number of actions, A."""
        return self.outcomes.actions

    @property
    def label(self) -> str:
        """What results call this model."""
        return self.name or f"mdp-{self.fingerprint[:8]}"

    @cached_property
    def fingerprint(self) -> str:
        """A hash of everything that defines the model. Its name is no part of it."""
        return digest(self, self.outcomes.probability, self.outcomes.reward, self.start, self.reward_range).hex()

    def to_arrays(self) -> tuple[Float[np.ndarray, "states actions states"], Float[np.ndarray, "states actions"]]:
        """Dense transition probabilities and mean rewards."""
        checks.memory("the dense transition table", 8 * self.states**2 * self.actions, "use a smaller model")
        outcomes = self.outcomes
        transitions = np.zeros((self.states * self.actions, self.states))
        np.add.at(transitions, (outcomes.pair, outcomes.successor), outcomes.probability)
        return transitions.reshape(self.states, self.actions, self.states), outcomes.expect(outcomes.reward)

    def __repr__(self) -> str:
        return f"<MDP {self.label}: {self.states} states, {self.actions} actions, horizon {self.horizon}>"


def digest(mdp: MDP, *numbers: ArrayLike) -> bytes:
    """SHA-256 of a model's structure and the given numbers."""
    sequence = () if mdp.start_sequence is None else mdp.start_sequence
    sizes = (mdp.states, mdp.actions, mdp.horizon, REWARD_NOISES.index(mdp.reward_noise), len(sequence))
    parts = (sizes, mdp.outcomes.offsets, mdp.outcomes.successor, sequence, *numbers)
    return hashlib.sha256(b"".join(np.asarray(part, "<f8").tobytes() for part in parts)).digest()


def assemble(
    outcomes: Outcomes,
    *,
    horizon: int,
    start: ArrayLike | None = None,
    start_sequence: ArrayLike | None = None,
    reward_noise: str = "none",
    reward_range: tuple[float, float] = (0, 1),
    name: str | None = None,
) -> MDP:
    """Check the rest of a model against its outcomes. Every loader and environment ends here."""
    bounds = RewardRange.checked(reward_range)
    if not (covered := bounds.covers(outcomes.reward)).all():
        at = np.argmin(covered)
        pair = checks.place("rewards", divmod(outcomes.pair[at], outcomes.actions))
        raise InputError(f"{pair} is {outcomes.reward[at]:.10g}; {bounds.cure}")
    if name is not None and not isinstance(name, str):
        raise InputError(f"name is {name!r}; it must be text")
    if start_sequence is None:
        sequence, distribution = None, _start_distribution(0 if start is None else start, outcomes.states)
    elif start is not None:
        raise InputError("both start and start_sequence were given; pass only one")
    else:
        sequence = checks.wholes("start_sequence", start_sequence, most=outcomes.states - 1)
        if sequence.ndim != 1 or not sequence.size:
            raise InputError(f"start_sequence has shape {sequence.shape}; it must be a list of one or more states")
        sequence.flags.writeable = False
        distribution = np.bincount(sequence, minlength=outcomes.states) / len(sequence)
    distribution.flags.writeable = False
    return MDP(
        outcomes=outcomes,
        horizon=checks.whole("horizon", horizon, most=LONGEST_HORIZON),
        start=distribution,
        start_sequence=sequence,
        reward_noise=checks.choice("reward_noise", reward_noise, REWARD_NOISES),
        reward_range=bounds,
        name=name,
    )


def _start_distribution(start: ArrayLike, states: int) -> NDArray[np.float64]:
    given = checks.floats("start", start)
    if given.ndim == 0:
        return (np.arange(states) == checks.whole("start", start, least=0, most=states - 1)).astype(np.float64)
    other = "for a list of first states, use start_sequence"
    if given.shape != (states,):
        raise InputError(f"start has shape {given.shape}; it must be a state or {states} probabilities ({other})")
    checks.entries("start", given, given >= 0, "a probability must be a number from 0 to 1")
    if abs(given.sum() - 1) > SUM_TOLERANCE:
        raise InputError(f"start sums to {given.sum():.7g}, not 1; correct its probabilities ({other})")
    return given / divisor(given.sum())
