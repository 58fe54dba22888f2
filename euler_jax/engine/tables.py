"""The true model as the arrays that the engine reads. Agents never see them."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int, Shaped, UInt32

from euler_jax.agents import Setting
from euler_jax.checks import InputError
from euler_jax.engine import noise
from euler_jax.engine.rewards import LAWS, Law, law_of
from euler_jax.mdp import MDP
from euler_jax.mdp.played import as_played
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
    reward_noise: str
    sequence: int
    stage_dependent: bool
    mask: tuple[int, ...] | None  # the shape of `available`
    known_end: bool

    @classmethod
    def of(cls, mdp: MDP) -> "Shape":
        """Long outcome lists are padded to whole blocks, and start sequences to a power of two."""
        mdp = as_played(mdp)
        widest, mask = mdp.outcomes.widest, None if mdp.available is None else mdp.available.shape
        outcomes = widest if widest <= FAN_IN else widest + -widest % FAN_IN
        sequence = 0 if mdp.start_sequence is None else 1 << (len(mdp.start_sequence) - 1).bit_length()
        sizes = mdp.states, mdp.actions, outcomes, mdp.horizon
        return cls(*sizes, mdp.reward_noise, sequence, mdp.stage_dependent, mask, mdp.known_end)

    def setting(self, floats: type = np.float32, whole_numbers: type = np.int32) -> Setting:
        """What an agent would be told, with stand-ins for the numbers: enough to trace it."""
        return Setting(
            states=self.states,
            actions=self.actions,
            horizon=self.horizon,
            planned_episodes=floats(1),
            episode=whole_numbers(1),
            stage_dependent=self.stage_dependent,
            mask=self.mask and np.ones(self.mask, bool),  # type: ignore[arg-type]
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
        lists = 5 * self.entries * (self.horizon if self.stage_dependent else 1)
        return 4 * (lists + self.horizon * self.states * (self.actions + 1) + self.sequence)


class Tables(NamedTuple):
    """Rewards are rescaled to [0, 1]. The last axis is 1 where all lanes of a tile share one instance.

    A draw picks the outcome whose `threshold` is the first above it. The outcome lists have an axis of steps on a
    stage-dependent model.

    Attributes:
        parameter: Of the reward's law.
        available: 1 for an action that a state has, and otherwise 0.
        end_value: The value of each state that agents know to end the episode, and otherwise NaN.
    """

    successor: Int[Array, "*steps states actions outcomes #lanes"]
    probability: Float[Array, "*steps states actions outcomes #lanes"]
    threshold: UInt32[Array, "*steps states actions outcomes #lanes"]
    reward: Float[Array, "*steps states actions outcomes #lanes"]
    parameter: Shaped[Array, "*steps states actions outcomes #lanes"] | None
    gaps: Float[Array, "horizon states actions #lanes"]
    optimal: Float[Array, "horizon states #lanes"]
    start: Float[Array, "states #lanes"]
    start_threshold: UInt32[Array, "states #lanes"]
    sequence: Int[Array, "length #lanes"] | None
    sequence_length: Int[Array, " #lanes"] | None
    available: Int[Array, "*steps states actions #lanes"] | None
    end_value: Float[Array, "horizon states #lanes"] | None
    epsilons: Float[Array, "epsilons #lanes"] | None

    @property
    def stage_dependent(self) -> bool:
        return len(self.successor.shape) > len(self.gaps.shape)

    @property
    def law(self) -> type[Law]:
        return law_of(self.parameter)

    def at_step(self, step: Any, row: Callable[[Any, Any], Any] = operator.getitem) -> "Tables":
        """With no axis of steps on the outcome lists or on `available`."""
        names = ["successor", "probability", "threshold", "reward", "parameter"] * self.stage_dependent
        names += ["available"] * (self.available is not None and len(self.available.shape) == len(self.gaps.shape))
        return self._replace(
            **{name: jax.tree.map(lambda table: row(table, step), getattr(self, name)) for name in names}
        )


def tabulate(mdp: MDP, dtype: Any, epsilons: Sequence[float] = (), shape: Shape | None = None) -> tuple[Tables, float]:
    """One instance's tables, as NumPy arrays without the last axis, and its optimal start value in its own units."""
    shape, outcomes = shape or Shape.of(mdp), mdp.outcomes
    rewards = mdp.reward_range.rescale(outcomes.reward)
    optimal = np.empty((shape.horizon, shape.states))
    gaps = np.empty((shape.horizon, shape.states, shape.actions), dtype)
    for step, best, gap in induction(mdp, rewards):
        optimal[step], gaps[step] = best, np.where(gap < np.inf, gap, 0)  # an unavailable action is never played
    start_value = float(mdp.start @ optimal[0])
    _check_precision(mdp, start_value, np.finfo(dtype))
    probability, reward = (outcomes.padded(values, shape.outcomes) for values in (outcomes.probability, rewards))
    sequence = mdp.start_sequence
    arrays: dict[str, Any] = {
        "successor": outcomes.padded(outcomes.successor.astype(np.int32), shape.outcomes),
        "probability": probability.astype(dtype),
        "threshold": noise.thresholds(probability.cumsum(axis=-1)),
        "reward": reward.astype(dtype),
        "parameter": LAWS[shape.reward_noise].parameter(mdp, reward, dtype),
        "gaps": gaps,
        "optimal": optimal.astype(dtype),
        "start": mdp.start.astype(dtype),
        "start_threshold": noise.thresholds(mdp.start.cumsum()),
        "sequence": None if sequence is None else np.resize(sequence.astype(np.int32), shape.sequence),
        "sequence_length": None if sequence is None else np.int32(len(sequence)),
        "available": None if mdp.available is None else mdp.available.astype(np.int32),
        "end_value": np.where(mdp.ends, optimal, np.nan).astype(dtype) if mdp.known_end else None,  # type: ignore[arg-type]
        "epsilons": np.divide(epsilons, mdp.reward_range.span).astype(dtype) if epsilons else None,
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
