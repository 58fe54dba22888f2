"""PSRL: Osband, Russo and Van Roy, "(More) efficient reinforcement learning via posterior sampling", NeurIPS 2013."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from euler_jax import checks
from euler_jax.agents.empirical import Empirical, Transitions, backward
from euler_jax.agents.protocols import Episode, GeneralAgent, Pair, Proposal, Setting


class PSRL(GeneralAgent):
    """Posterior sampling: before each episode, draw one model from the posterior and play its optimal policy.

    Args:
        prior_visits: The weight of each pair's Dirichlet prior, shared equally by the S successors. The default gives
            each 1 / S.
        reward_prior: "normal_gamma", as in the paper, has mean 1, precision Gamma(1, 1) and the weight of one visit.
            "normal", as in TabulaRL, is N(0, 1) on the mean of rewards whose variance is taken as 1.
    """

    prior_visits: float = 1.0
    reward_prior: str = "normal_gamma"

    def __post_init__(self) -> None:
        checks.real("prior_visits", self.prior_visits, least=1e-6, most=1e9)
        checks.choice("reward_prior", self.reward_prior, ("normal_gamma", "normal"))

    def start(self, setting: Setting) -> Empirical:
        return Empirical.empty(setting)

    def plan(self, memory: Empirical, setting: Setting, key: PRNGKeyArray) -> Proposal:
        for_moves, for_rewards = jax.random.split(key)
        prior = jnp.append(jnp.full(setting.states, self.prior_visits / setting.states), 0)  # none on terminating
        moves = Transitions(jax.nn.softmax(log_gamma(for_moves, memory.moves + prior)), memory.idle_reward)
        reward = self._reward(memory.pair, for_rewards)

        def backup(following: Array, steps_left: Array) -> tuple[Array, Proposal]:
            q = reward + moves.moments(following, steps_left)[0]
            return q.max(axis=-1), Proposal(q.argmax(axis=-1))

        return backward(backup, setting)

    def update(self, memory: Empirical, episode: Episode, setting: Setting) -> Empirical:
        return memory.add(episode)

    def _reward(self, pair: Pair, key: PRNGKeyArray) -> Float[Array, "states actions"]:
        for_mean, for_precision = jax.random.split(key)
        visits, mean, weight = pair.visits, pair.mean_reward, pair.visits + 1
        error = jax.random.normal(for_mean, visits.shape) / jnp.sqrt(weight)
        if self.reward_prior == "normal":
            return visits * mean / weight + error
        rate = 1 + visits * (pair.reward_variance + (mean - 1) ** 2 / weight) / 2
        precision = jnp.exp(log_gamma(for_precision, 1 + visits / 2)) / rate
        return (1 + visits * mean) / weight + error / jnp.sqrt(precision)


def log_gamma(key: PRNGKeyArray, shape: Array) -> Array:
    """Logarithms of Gamma(shape, 1) draws, which for a small shape would underflow (Marsaglia and Tsang, 2000).

    `jax.random.loggamma` runs a loop for each entry, which is many times slower on a CPU.
    """
    d = shape + 2 / 3  # it draws for shape + 1, and a uniform's power takes the 1 off again

    def attempt(state: tuple[PRNGKeyArray, Array]) -> tuple[PRNGKeyArray, Array]:
        (key, for_normal, for_test), found = jax.random.split(state[0], 3), state[1]
        y = jax.random.normal(for_normal, d.shape) / jnp.sqrt(9 * d)
        # Their test, with the terms that grow with d cancelled by hand. It is NaN, and so fails, if y < -1.
        good = -jax.random.exponential(for_test, d.shape) < 3 * d * (jnp.log1p(y) - y + y**2 / 2 - y**3 / 3)
        return key, jnp.where(jnp.isnan(found) & good, jnp.log1p(y), found)

    key, for_power = jax.random.split(key)
    _, found = lax.while_loop(lambda state: jnp.isnan(state[1]).any(), attempt, (key, jnp.full_like(d, jnp.nan)))
    return jnp.where(shape > 0, jnp.log(d) + 3 * found - jax.random.exponential(for_power, d.shape) / shape, -jnp.inf)
