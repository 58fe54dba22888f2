"""ORLC: Dann, Li, Wei and Brunskill, "Policy certificates: towards accountable reinforcement learning", ICML 2019."""

import functools

import jax.numpy as jnp
from jaxtyping import Array

from euler_jax import checks
from euler_jax.agents.options import OptimisticPlanner
from euler_jax.agents.protocols import Bracket, Moments, Pair, Setting
from euler_jax.agents.ubev import log_log


class ORLC(OptimisticPlanner):
    """Optimism with certificates: before each episode, lower <= V of the policy <= V* <= upper.

    So `upper - lower` bounds the regret of the episode about to be played. With D = U - W:

        phi = min(1, sqrt(0.52 (1.4 ln ln max(e, n) + ln(26 S A (H + 1 + S) / delta)) / n))
        psi = (1 + sqrt(12 Var(U))) phi + 45 S H^2 phi^2 + p_hat . D / H
        upper = r_hat + p_hat . U + psi        lower = r_hat + p_hat . W - psi

    Args:
        delta, bonus_scale, tie_break: As for `Euler`. A scale below 1 voids the certificates too.
        bonus: "simple" is psi above, from Algorithm 1. "tight" is the least of several widths, from the appendix.
    """

    bonus: str = "simple"

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("bonus", self.bonus, ("simple", "tight"))

    def prepare(self, pair: Pair, setting: Setting) -> tuple[Pair, Array, Setting]:
        states, horizon, visits = setting.states, setting.horizon, jnp.maximum(pair.visits, 1)
        events = 26 * (horizon + 1 + states) if self.bonus == "simple" else 5.2 * (5 * horizon + 4 + 4 * states)
        log = self._log(setting.pairs, events)
        return pair, jnp.minimum(1, jnp.sqrt(0.52 * (1.4 * log_log(visits) + log) / visits)), setting

    def backup(self, prepared: tuple[Pair, Array, Setting], following: Moments) -> Bracket:
        pair, phi, setting = prepared
        widths = (_simple if self.bonus == "simple" else _tight)(
            phi, following, setting, 0 if self.known_rewards else 1
        )
        below, above = (jnp.where(pair.visits == 0, jnp.inf, self.bonus_scale * width) for width in widths)
        return Bracket(pair.mean_reward + following.lower_mean - below, pair.mean_reward + following.upper_mean + above)


def _leading(phi: Array, following: Moments, setting: Setting, reward_range: int) -> Array:
    gap = following.upper_mean - following.lower_mean
    return (reward_range + jnp.sqrt(12 * following.upper_variance)) * phi + gap / setting.horizon


def _simple(phi: Array, following: Moments, setting: Setting, reward_range: int) -> Bracket:
    lower_order = 45.0 * setting.states * setting.horizon * setting.value_range * phi**2
    psi = _leading(phi, following, setting, reward_range) + lower_order
    return Bracket(psi, psi)


def _tight(phi: Array, following: Moments, setting: Setting, reward_range: int) -> Bracket:
    most = following.steps_left - 1
    total, rooted = following.extras.total_gap(), following.extras.root_weighted_gap()
    hoeffding = (most + reward_range) * phi
    deviation = jnp.sqrt(12 * (following.upper_variance + following.distance**2))
    bernstein = (reward_range + deviation) * phi + 8.13 * most * phi**2
    above = jnp.minimum(hoeffding, bernstein)
    below = (
        (2 * setting.states**0.5 * most + reward_range) * phi,
        above + 2 * rooted * phi + 4.66 * total * phi**2,
        _leading(phi, following, setting, reward_range)
        + (8.13 * most + (32 * setting.horizon + 4.66) * total) * phi**2,
    )
    return Bracket(functools.reduce(jnp.minimum, below), above)
