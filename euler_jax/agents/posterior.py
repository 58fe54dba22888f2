"""Agents that explore by sampling: a model from a posterior, or noise on the values."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from euler_jax import checks
from euler_jax.agents.base import Bracket, CountAgent, Episode, GeneralAgent, Moments, Pair, Proposal, Setting
from euler_jax.agents.empirical import (
    Empirical,
    backward,
    mask_unavailable,
    successors,
    table_shape,
    visited,
)
from euler_jax.agents.options import MOST_SAMPLES, NO_GUARANTEE, check_scale
from euler_jax.compiler import draws


class PSRL(GeneralAgent):
    """Posterior sampling: before each episode, draw one model from the posterior and play its optimal policy.

    Osband, Russo and Van Roy, "(More) efficient reinforcement learning via posterior sampling", NeurIPS 2013.

    Args:
        prior_visits: The weight of each pair's Dirichlet prior, shared equally by the S successors. The default gives
            each 1 / S.
        reward_prior: "normal_gamma", as in the paper, has mean 1, precision Gamma(1, 1) and the weight of one visit.
            "normal", as in TabulaRL, is N(0, 1) on the mean of rewards whose variance is taken as 1.

    Example:
        >>> import euler_jax as ej
        >>> ej.agents.PSRL(reward_prior="normal").label
        'psrl(reward_prior=normal)'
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
        moves = jax.nn.softmax(gammas[..., :-1])
        reward = self._reward(pair, jax.random.normal(for_means, pair.visits.shape), jnp.exp(gammas[..., -1]))

        def backup(following: Array, step: Array, steps_left: Array, drawn: Any) -> tuple[Array, Proposal]:
            moves, reward = drawn
            q = mask_unavailable(reward + jnp.matmul(moves, following, precision="highest"), setting, step)
            return q.max(axis=-1), Proposal(q.argmax(axis=-1))

        return backward(backup, setting, (moves, reward), memory.idle_reward)

    def update(self, memory: Empirical, episode: Episode, setting: Setting) -> Empirical:
        return memory.add(episode)

    def _shapes(self, pair: Pair, setting: Setting) -> tuple[float, Array]:
        """Return what the prior adds to each successor's gamma shape, and the gamma shape of the rewards' precision."""
        return self.prior_visits / setting.states, 1 + pair.visits / 2

    def _reward(self, pair: Pair, normal: Array, gamma: Array) -> Float[Array, "*horizon states actions"]:
        """Draw the mean reward, given draws of N(0, 1) and Gamma(1 + n / 2, 1)."""
        visits, mean, weight = pair.visits, pair.mean_reward, pair.visits + 1
        error = normal / jnp.sqrt(weight)
        if self.reward_prior == "normal":
            return visits * mean / weight + error
        rate = 1 + visits * (pair.reward_variance + (mean - 1) ** 2 / weight) / 2
        return (1 + visits * mean) / weight + error * jnp.sqrt(rate / gamma)


def log_gamma(key: PRNGKeyArray, shape: Array) -> Array:
    """Draw Gamma(shape, 1) variables as logarithms, since small shapes underflow (Marsaglia and Tsang, 2000).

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


class _Counts(NamedTuple):
    moves: Int[Array, "*horizon states actions states+1"]
    ones: Int[Array, "*horizon states actions"]
    idle_reward: Float[Array, ""]


class OPSRL(GeneralAgent):
    """Optimistic posterior sampling: each pair is worth the best of J models, drawn before every episode.

    Tiapkin et al., "Optimistic posterior sampling for reinforcement learning with few samples and tight guarantees",
    NeurIPS 2022.

    The prior is on one further state, which pays 1 at every step. A reward r counts as a one with probability r.

        p_j ~ Dirichlet(the pair's counts, and n0 on that state)          r_j ~ Beta(1 + ones, 1 + zeros)
        Q = max_j (r_j + p_j . V)                                         V = min(H, max Q)

    This is the form of the paper's experiments, for which it has no guarantee. Ties go to the lowest index.

    Args:
        samples: J.
        prior_visits: n0.

    Example:
        >>> import euler_jax as ej
        >>> ej.agents.OPSRL(samples=2).label
        'opsrl(samples=2)'
    """

    samples: int = 8
    prior_visits: float = 1.0

    knows_discount = True

    def __post_init__(self) -> None:
        self._set(samples=checks.whole("samples", self.samples, most=MOST_SAMPLES))
        checks.option("prior_visits", self.prior_visits, least=1e-6, most=1e9)

    def caveat(self) -> str:
        return NO_GUARANTEE

    def start(self, setting: Setting) -> _Counts:
        pairs = table_shape(setting)
        return _Counts(jnp.zeros((*pairs, setting.states + 1), jnp.int32), jnp.zeros(pairs, jnp.int32), jnp.zeros(()))

    def plan(self, memory: _Counts, setting: Setting, key: PRNGKeyArray) -> Proposal:
        """Draw a row for each pair and sample, whose columns are the successors and then the `last_shapes`."""
        moves, ones, idle_reward = memory
        last = jnp.broadcast_arrays(*last_shapes(self.prior_visits, moves.sum(axis=-1), ones))
        shapes = jnp.concatenate([moves, jnp.stack(last, axis=-1)], axis=-1)[..., None, :]
        rows = jnp.arange(math.prod(ones.shape) * self.samples).reshape(*ones.shape, self.samples, 1)
        factor, power = draws.gammas(jax.random.key_data(key), rows, jnp.arange(shapes.shape[-1]), shapes)
        reward = draws.beta(*(draws.Gamma(factor[..., column], power[..., column]) for column in (-2, -1)))
        weights = draws.Gamma(factor[..., :-2], power[..., :-2]).times_exp(power[..., :-2].min(axis=-1, keepdims=True))

        def backup(following: Array, step: Array, steps_left: Array, drawn: Any) -> tuple[Array, Proposal]:
            chances, reward = drawn
            values = jnp.append(following, steps_left - 1)
            best_draw = (reward + jnp.matmul(chances, values, precision="highest")).max(axis=-1)
            q = mask_unavailable(best_draw, setting, step)
            return jnp.minimum(q.max(axis=-1), setting.value_range), Proposal(q.argmax(axis=-1))

        return backward(backup, setting, (weights / weights.sum(axis=-1, keepdims=True), reward), idle_reward)

    def update(self, memory: _Counts, episode: Episode, setting: Setting) -> _Counts:
        where, steps = visited(episode)[-memory.ones.ndim :], jnp.arange(setting.horizon)
        won = episode.taken & counts_as_one(episode.rewards, jax.random.key_data(setting.key), steps)  # type: ignore[arg-type]
        moves = memory.moves.at[*where, successors(episode, setting.states)].add(episode.taken.astype(jnp.int32))
        return _Counts(moves, memory.ones.at[where].add(won.astype(jnp.int32)), episode.idle_reward)


def last_shapes(prior_visits: Any, visits: Array, ones: Array) -> tuple[Array, Array, Array]:
    """Return the gamma shapes of the prior's state, of the rewards of one, and of the rewards of zero."""
    return prior_visits, 1 + ones.astype(jnp.float32), 1 + (visits - ones).astype(jnp.float32)


def counts_as_one(reward: Array, key: Any, step: Array) -> Array:
    """Round a reward at random, to one with the reward as its probability."""
    return draws.uniform(draws.threefry(key, step.astype(jnp.uint32), jnp.uint32(0))[0]) <= reward


class RLSVI(CountAgent):
    """Value iteration on the empirical model, with Gaussian noise on each value.

    Russo, "Worst-case regret bounds for exploration via randomized value functions", NeurIPS 2019.

    In episode k, with z a fresh standard normal draw for each step and pair, and r_hat = p_hat = 0 at n = 0:

        Q = r_hat + p_hat . V + sigma z
        "paper":       sigma^2 = S H^3 ln(2 H S A k) / (2 (n + 1))            values are not clipped
        "simplified":  sigma   = 1 / sqrt(n + 1) + (H - t + 1) / (n + 1)      values are at most H

    Args:
        bonus_scale: A factor on sigma. Below 1 it gives up the guarantee.
        bonus: "paper", or rlberry's "simplified", which has no guarantee.
        stage_dependent: Whether each step has estimates of its own, as in the paper. On a stage-dependent model it
            always has.
        known_rewards: Whether it is given the true mean rewards. The noise stays as it is.

    Example:
        >>> import euler_jax as ej
        >>> ej.agents.RLSVI(bonus="simplified").caveat()
        'no guarantee'
    """

    bonus_scale: float = 1.0
    bonus: str = "paper"
    stage_dependent: bool = True

    has_lower = has_upper = False
    perturbs = True
    knows_discount = True

    def __post_init__(self) -> None:
        check_scale(self.bonus_scale)
        checks.choice("bonus", self.bonus, ("paper", "simplified"))
        self._set(stage_dependent=checks.flag("stage_dependent", self.stage_dependent))

    @property
    def per_step(self) -> bool:  # type: ignore[override]
        return self.stage_dependent

    def caveat(self) -> str | None:
        return None if self.bonus_scale >= 1 and self.bonus == "paper" and self.stage_dependent else NO_GUARANTEE

    def limits(self, steps_left: Array, setting: Setting) -> tuple[float, Array | float]:
        return -jnp.inf, jnp.inf if self.bonus == "paper" else setting.value_range

    def prepare(self, pair: Pair, setting: Setting) -> tuple[Pair, Array]:
        states, horizon, episode = setting.states, setting.horizon, setting.episode.astype(pair.visits.dtype)
        log = jnp.log(2.0 * horizon * states * setting.actions * episode)
        return pair, states * horizon / 2 * setting.value_range**2 * log

    def backup(self, prepared: tuple[Pair, Array], following: Moments) -> Bracket:
        pair, beta = prepared
        share = 1 / (pair.visits + 1)
        sigma = jnp.sqrt(beta * share) if self.bonus == "paper" else jnp.sqrt(share) + following.steps_left * share
        noise = self.bonus_scale * sigma * following.extras.noise()
        return Bracket.up_to(pair.mean_reward + following.upper_mean + noise)
