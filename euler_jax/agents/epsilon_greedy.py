"""Epsilon-greedy certainty equivalence, as in Osband's TabulaRL."""

import jax.numpy as jnp

from euler_jax import checks
from euler_jax.agents.protocols import Bracket, CountAgent, Moments, Pair, Setting


class EpsilonGreedy(CountAgent):
    """Plans as if the empirical model were true, and acts at random with a fixed probability.

    An unvisited pair pays 0 and leads to every state alike. The best actions share their probability equally. Regret
    is linear, since it never stops exploring.

    Args:
        epsilon: The probability, at each step, of an action drawn uniformly from those available.
    """

    epsilon: float = 0.1

    tie_break = "shared"
    has_lower = has_upper = False
    assumes_bounded_rewards = False
    knows_discount = True

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.option("epsilon", self.epsilon, least=0, most=1)

    @property
    def exploration(self) -> float:  # type: ignore[override]
        return self.epsilon

    def prepare(self, pair: Pair, setting: Setting) -> Pair:
        return pair

    def backup(self, prepared: Pair, following: Moments) -> Bracket:
        onward = jnp.where(prepared.visits == 0, following.extras.average(), following.upper_mean)
        return Bracket.up_to(prepared.mean_reward + onward)
