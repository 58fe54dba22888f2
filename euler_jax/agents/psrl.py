"""PSRL: Osband, Russo and Van Roy, "(More) efficient reinforcement learning via posterior sampling", NeurIPS 2013."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from euler_jax import checks
from euler_jax.agents.empirical import Empirical, Transitions, backward, offered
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

    assumes_bounded_rewards = False  # both priors are for normal rewards
    knows_discount = True

    def __post_init__(self) -> None:
        checks.option("prior_visits", self.prior_visits, least=1e-6, most=1e9)
        checks.choice("reward_prior", self.reward_prior, ("normal_gamma", "normal"))

    def start(self, setting: Setting) -> Empirical:
        return Empirical.empty(setting)

    def plan(self, memory: Empirical, setting: Setting, key: PRNGKeyArray) -> Proposal:
        (for_gammas, for_means), pair = jax.random.split(key), memory.pair
        each, precision = self._shapes(pair, setting)
        prior = jnp.append(jnp.full(setting.states, each), 0)  # none on terminating
        # One call serves the Dirichlet weights and, in a last column, the precision of the rewards.
        gammas = log_gamma(for_gammas, jnp.concatenate([memory.moves + prior, precision[..., None]], -1))
        moves = Transitions(jax.nn.softmax(gammas[..., :-1]))
        reward = self._reward(pair, jax.random.normal(for_means, pair.visits.shape), jnp.exp(gammas[..., -1]))

        def backup(following: Array, step: Array, steps_left: Array, drawn: Any) -> tuple[Array, Proposal]:
            moves, reward = drawn
            q = offered(reward + moves.dot(following), setting, step)
            return q.max(axis=-1), Proposal(q.argmax(axis=-1))

        return backward(backup, setting, (moves, reward), memory.idle_reward)

    def update(self, memory: Empirical, episode: Episode, setting: Setting) -> Empirical:
        return memory.add(episode)

    def _shapes(self, pair: Pair, setting: Setting) -> tuple[float, Array]:
        """Of the gamma variables: what the prior adds to each successor's, and that of the rewards' precision."""
        return self.prior_visits / setting.states, 1 + pair.visits / 2

    def _reward(self, pair: Pair, normal: Array, gamma: Array) -> Float[Array, "*horizon states actions"]:
        """A draw of the mean reward, from draws of N(0, 1) and Gamma(1 + n / 2, 1)."""
        visits, mean, weight = pair.visits, pair.mean_reward, pair.visits + 1
        error = normal / jnp.sqrt(weight)
        if self.reward_prior == "normal":
            return visits * mean / weight + error
        rate = 1 + visits * (pair.reward_variance + (mean - 1) ** 2 / weight) / 2
        return (1 + visits * mean) / weight + error * jnp.sqrt(rate / gamma)


def log_gamma(key: PRNGKeyArray, shape: Array) -> Array:
    """Logarithms of Gamma(shape, 1) draws, which for a small shape would underflow (Marsaglia and Tsang, 2000).

    `jax.random.loggamma` runs a loop for each entry, which is many times slower on a CPU.
    """
    d = shape.ravel() + 2 / 3  # it draws for shape + 1, and a uniform's power takes the 1 off again

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        number, found = state
        for_normal, for_test = jax.random.uniform(jax.random.fold_in(key, number), (2, d.size)) + 2.0**-24  # never 0
        y = lax.erf_inv(2 * for_normal - 1) * jnp.sqrt(2 / (9 * d))
        # Their test, with the terms that grow with d cancelled by hand. It is NaN, and so fails, if y < -1.
        good = jnp.log(for_test) < 3 * d * (jnp.log1p(y) - y + y**2 / 2 - y**3 / 3)
        return number + 1, jnp.where(jnp.isnan(found) & good, y, found)

    _, y = lax.while_loop(lambda state: jnp.isnan(state[1]).any(), attempt, (jnp.int32(1), jnp.full_like(d, jnp.nan)))
    power = jax.random.exponential(jax.random.fold_in(key, 0), d.shape) / shape.ravel()
    return jnp.where(shape > 0, (jnp.log(d) + 3 * jnp.log1p(y) - power).reshape(shape.shape), -jnp.inf)
