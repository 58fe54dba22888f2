"""The true model as the arrays that the engine reads. Agents never see them."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from euler_jax.agents import Setting
from euler_jax.checks import InputError
from euler_jax.engine import noise
from euler_jax.mdp import MDP
from euler_jax.mdp.solution import induction

FAN_IN = 8  # the longest list that XLA sums in one vectorised loop; longer ones are cut into blocks of it
_VALUE_ROUNDINGS, _REWARD_ROUNDINGS = 1000, 16  # below which a value has under three digits, and a difference one
_UNLIKE, _DUST = 1e-3, 1e-12  # rewards closer than that share of their size, or than dust, may well merge


class Shape(NamedTuple):
    """All that a compiled program knows of a model. Instances of one shape share a program."""

    states: int
    actions: int
    outcomes: int
    horizon: int
    bernoulli: bool
    sequence: int

    @classmethod
    def of(cls, mdp: MDP) -> "Shape":
        """Long outcome lists are padded to whole blocks, and start sequences to a power of two."""
        widest = mdp.outcomes.widest
        outcomes = widest if widest <= FAN_IN else widest + -widest % FAN_IN
        sequence = 0 if mdp.start_sequence is None else 1 << (len(mdp.start_sequence) - 1).bit_length()
        return cls(mdp.states, mdp.actions, outcomes, mdp.horizon, mdp.reward_noise == "bernoulli", sequence)

    def setting(self, floats: type = np.float32, whole_numbers: type = np.int32) -> Setting:
        """What an agent would be told, with stand-ins for the numbers: enough to trace it."""
        planned, episode = floats(1), whole_numbers(1)
        return Setting(
            states=self.states, actions=self.actions, horizon=self.horizon, planned_episodes=planned, episode=episode
        )

    @property
    def entries(self) -> int:
        """The size of the padded outcome lists."""
        return self.states * self.actions * self.outcomes

    @property
    def effort(self) -> int:
        """One run's work in an episode, in arbitrary units."""
        return self.horizon * (self.entries + 32)

    @property
    def count_bytes(self) -> int:
        """About the size, in 32 bits, of one set of counts and what is worked out from it."""
        return 4 * (5 * self.entries + 10 * self.states * self.actions)

    @property
    def plan_bytes(self) -> int:
        """About the size, in 32 bits, of one run's plan and episode."""
        return 4 * 3 * self.horizon * (self.states + 2)

    @property
    def table_bytes(self) -> int:
        """About the size, in 32 bits, of one instance's `Tables`."""
        return 4 * (5 * self.entries + self.horizon * self.states * (self.actions + 1) + self.sequence)


class Tables(NamedTuple):
    """Rewards are rescaled to [0, 1]. The last axis is 1 where all lanes of a tile share one instance.

    A draw picks the outcome whose `threshold` is the first above it, and wins a Bernoulli reward if below `coin`.
    """

    successor: Int[Array, "states actions outcomes #lanes"]
    probability: Float[Array, "states actions outcomes #lanes"]
    threshold: UInt32[Array, "states actions outcomes #lanes"]
    reward: Float[Array, "states actions outcomes #lanes"]
    coin: UInt32[Array, "states actions outcomes #lanes"] | None
    gaps: Float[Array, "horizon states actions #lanes"]
    optimal: Float[Array, "horizon states #lanes"]
    start: Float[Array, "states #lanes"]
    start_threshold: UInt32[Array, "states #lanes"]
    sequence: Int[Array, "length #lanes"] | None
    sequence_length: Int[Array, " #lanes"] | None


def tabulate(mdp: MDP, dtype: Any) -> tuple[Tables, float]:
    """One instance's tables, as NumPy arrays without the last axis, and its optimal start value in its own units."""
    shape, outcomes = Shape.of(mdp), mdp.outcomes
    rewards = mdp.reward_range.rescale(outcomes.reward)
    optimal = np.empty((shape.horizon, shape.states))
    gaps = np.empty((shape.horizon, shape.states, shape.actions), dtype)
    for step, best, gap in induction(mdp, rewards):
        optimal[step], gaps[step] = best, gap
    start_value = float(mdp.start @ optimal[0])
    _check_precision(mdp, start_value, np.finfo(dtype))
    probability, reward = (outcomes.padded(values, shape.outcomes) for values in (outcomes.probability, rewards))
    sequence = mdp.start_sequence
    arrays: dict[str, Any] = {
        "successor": outcomes.padded(outcomes.successor.astype(np.int32), shape.outcomes),
        "probability": probability.astype(dtype),
        "threshold": noise.thresholds(probability.cumsum(axis=-1)),
        "reward": reward.astype(dtype),
        "coin": noise.thresholds(reward) if shape.bernoulli else None,
        "gaps": gaps,
        "optimal": optimal.astype(dtype),
        "start": mdp.start.astype(dtype),
        "start_threshold": noise.thresholds(mdp.start.cumsum()),
        "sequence": None if sequence is None else np.resize(sequence.astype(np.int32), shape.sequence),
        "sequence_length": None if sequence is None else np.int32(len(sequence)),
    }
    return Tables(**arrays), float(mdp.reward_range.restore(start_value, mdp.horizon))


def _check_precision(mdp: MDP, start_value: float, kind: np.finfo) -> None:
    """Refuse a range so wide that rescaling merges unlike rewards, if the optimal value is lost in rounding too."""
    bounds = mdp.reward_range

    def rounding(rescaled: Any) -> Any:
        return bounds.span * np.maximum(float(kind.eps) * rescaled, float(kind.tiny))

    if abs(bounds.restore(start_value, mdp.horizon)) > _VALUE_ROUNDINGS * rounding(start_value):
        return
    rewards = np.unique(mdp.outcomes.reward)
    apart, sizes = np.diff(rewards), np.maximum(abs(rewards[:-1]), abs(rewards[1:]))
    unlike = apart > np.maximum(_UNLIKE * sizes, _DUST * min(bounds.span, 1))
    if (merged := unlike & (apart < _REWARD_ROUNDINGS * rounding(bounds.rescale(rewards[1:])))).any():
        one, other = rewards[merged.argmax() :][:2]
        raise InputError(
            f"{mdp.label}'s reward_range ({bounds.low:g}, {bounds.high:g}) is so wide that {kind.dtype} cannot tell "
            f"the rewards {one:g} and {other:g} apart; narrow it, and forbid an action with `available`, not a penalty"
        )
