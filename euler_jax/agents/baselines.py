"""Baselines that explore by dithering, with no bonus and no posterior."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from euler_jax import checks
from euler_jax.agents.base import Bracket, CountAgent, Episode, GeneralAgent, Moments, Pair, Proposal, Setting
from euler_jax.agents.empirical import mask_unavailable, reached, visited


class EpsilonGreedy(CountAgent):
    """Plans as if the empirical model were true, and acts at random with a fixed probability.

    It follows Osband's TabulaRL.

    An unvisited pair pays 0 and leads to every state alike. The best actions share their probability equally. Regret
    is linear, since it never stops exploring.

    Args:
        epsilon: The probability, at each step, of an action drawn uniformly from those available.
        known_rewards: Whether it is given the true mean rewards.

    Example:
        >>> import euler_jax as ej
        >>> ej.agents.EpsilonGreedy(epsilon=0.3).exploration
        0.3
    """

    epsilon: float = 0.1

    tie_break = "shared"
    has_lower = has_upper = False
    assumes_bounded_rewards = False
    knows_discount = True

    def __post_init__(self) -> None:
        checks.option("epsilon", self.epsilon, least=0, most=1)

    @property
    def exploration(self) -> float:  # type: ignore[override]
        return self.epsilon

    def prepare(self, pair: Pair, setting: Setting) -> Pair:
        return pair

    def backup(self, prepared: Pair, following: Moments) -> Bracket:
        onward = jnp.where(prepared.visits == 0, following.extras.average(), following.upper_mean)
        return Bracket.up_to(prepared.mean_reward + onward)


OPTIMIZERS = ("sgd", "adam", "adamw", "adagrad", "rmsprop")
_LEARNING_RATE = 0.1


@dataclasses.dataclass(frozen=True)
class _Custom:
    """A wrapper of a user's optimiser, whose own `repr` holds addresses, which would change a label from run to run."""

    transformation: Any

    def __repr__(self) -> str:
        return "custom"


class _Memory(NamedTuple):
    logits: Float[Array, "horizon states actions"]
    optimizer_state: Any
    visits: Int[Array, "horizon states"]
    baseline: Float[Array, "horizon states"]


class PolicyGradient(GeneralAgent):
    """A softmax over the available actions of each step and state, improved by one REINFORCE step after each episode.

    Williams, "Simple statistical gradient-following algorithms for connectionist reinforcement learning", 1992.

        loss = -sum over t of (G_t - b_t(s_t)) ln pi_t(a_t | s_t)

    G_t is the reward from step t on, and b_t(s) the mean of the earlier G_t from that state. The baseline also stands
    for the rest of a log that was cut off. Episodes are taken to come from the current policy. With a discount, G_t is
    discounted from step t, so that every step learns at the same rate.

    Args:
        optimizer: "sgd", "adam", "adamw", "adagrad" or "rmsprop"; or any optax `GradientTransformation` whose update
            needs only the gradient, its state and the parameters.
        learning_rate: For a named optimiser.

    Example:
        >>> import euler_jax as ej
        >>> ej.agents.PolicyGradient(optimizer="adam").label
        'policy_gradient(optimizer=adam)'
    """

    optimizer: Any = "sgd"
    learning_rate: float = _LEARNING_RATE

    assumes_bounded_rewards = False
    knows_discount = True

    def __post_init__(self) -> None:
        checks.option("learning_rate", self.learning_rate, least=0, most=1e6)
        if hasattr(self.optimizer, "init") and hasattr(self.optimizer, "update"):
            self._set(optimizer=_Custom(self.optimizer))
        if not isinstance(self.optimizer, _Custom):
            checks.choice("optimizer", self.optimizer, OPTIMIZERS)
        elif self.learning_rate != _LEARNING_RATE:
            raise checks.InputError(
                f"learning_rate is {self.learning_rate!r}, but your optimizer has its own; leave it out"
            )

    def start(self, setting: Setting) -> _Memory:
        table = setting.horizon, setting.states
        logits = jnp.zeros((*table, setting.actions))
        return _Memory(logits, self._transformation().init(logits), jnp.zeros(table, jnp.int32), jnp.zeros(table))

    def plan(self, memory: _Memory, setting: Setting, key: PRNGKeyArray) -> Proposal:
        return Proposal(jax.nn.softmax(mask_unavailable(memory.logits, setting)))

    def update(self, memory: _Memory, episode: Episode, setting: Setting) -> _Memory:
        played, taken = visited(episode), episode.taken
        met, last = played[:2], taken.sum() - 1
        returns = _returns(episode.rewards, last, reached(memory.baseline, episode, setting)[last], setting)
        advantage = jnp.where(taken, returns - memory.baseline[met], 0)
        probabilities = jax.nn.softmax(mask_unavailable(memory.logits, setting)[met])
        score = jax.nn.one_hot(episode.actions, setting.actions) - probabilities
        gradient = jnp.zeros_like(memory.logits).at[met].set(-advantage[:, None] * score)
        change, state = self._transformation().update(gradient, memory.optimizer_state, memory.logits)
        visits = memory.visits.at[met].add(taken.astype(jnp.int32))
        baseline = memory.baseline.at[met].add(advantage / jnp.maximum(visits[met], 1))
        return _Memory(memory.logits + change, state, visits, baseline)

    def _transformation(self) -> Any:
        if isinstance(self.optimizer, _Custom):
            return self.optimizer.transformation
        import optax  # slow to load, and no other agent needs it

        return getattr(optax, self.optimizer)(self.learning_rate)


def _returns(rewards: Float[Array, " horizon"], last: Array, rest: Array, setting: Setting) -> Float[Array, " horizon"]:
    """Return the discounted reward from each step on, where `rest` is the discounted value of all after step `last`."""
    if setting.largest_value is None:
        return jnp.cumsum(rewards[::-1])[::-1] + rest

    def step_back(later: Array, reward: Array) -> tuple[Array, Array]:
        gain = reward + setting.discount * later
        return gain, gain

    return jax.lax.scan(step_back, jnp.zeros_like(rest), rewards.at[last].add(rest), reverse=True)[1]
