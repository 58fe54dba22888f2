"""UCRL2: Jaksch, Ortner and Auer, "Near-optimal regret bounds for reinforcement learning", JMLR 2010."""

import jax.numpy as jnp
from jaxtyping import Array

from euler_jax import checks
from euler_jax.agents.base import Bracket, Moments, Pair, Setting
from euler_jax.agents.options import NO_GUARANTEE, OptimisticPlanner


class UCRL2(OptimisticPlanner):
    """Planning in the best model within a confidence set, adapted to a finite horizon.

    The original is for average reward. Unlike it, this version does not cap the optimistic reward at 1.

    In episode k, after tau = max(1, (k - 1) H) steps:

        Q = r_hat + d_r + max of p . U over |p - p_hat|_1 <= d_p
        "jaksch":  d_r = sqrt(7 ln(2 S A tau / delta) / 2n)        d_p = sqrt(14 S ln(2 A tau / delta) / n)
        "osband":  d_r = sqrt(4 ln(2 S A (k + 1) / delta) / n)     d_p = sqrt(S) d_r

    It plans before every episode, where the original waits for a count to double.

    Args:
        delta: The probability with which the guarantee may fail.
        bonus_scale: A factor on both widths. Below 1 it gives up the guarantee.
        tie_break: As for `Euler`.
        widths: The paper's, "jaksch", or those of TabulaRL, "osband", which have k for tau and so no guarantee.
        known_rewards: Whether it is given the true mean rewards, which makes d_r zero.

    Example:
        >>> import euler_jax as ej
        >>> ej.agents.UCRL2(widths="osband").caveat()
        'no guarantee'
    """

    widths: str = "jaksch"

    has_lower = False

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("widths", self.widths, ("jaksch", "osband"))

    def caveat(self) -> str | None:
        return NO_GUARANTEE if self.widths == "osband" else super().caveat()

    def prepare(self, pair: Pair, setting: Setting) -> tuple[Array, Array]:
        states, pairs, visits = setting.states, setting.pairs, jnp.maximum(pair.visits, 1)
        episode = setting.episode.astype(visits.dtype)
        if self.widths == "jaksch":
            steps = jnp.maximum((episode - 1) * setting.horizon, 1)
            reward_width = jnp.sqrt(7 * self._log(2 * pairs, steps) / (2 * visits))
            radius = jnp.sqrt(14 * states * self._log(2 * pairs // states, steps) / visits)
        else:
            reward_width = jnp.sqrt(4 * self._log(2 * pairs, episode + 1) / visits)
            radius = states**0.5 * reward_width
        bonus = 0.0 if self.known_rewards else self.bonus_scale * reward_width
        reward = jnp.where(pair.visits == 0, jnp.inf, pair.mean_reward + bonus)
        return reward, self.bonus_scale * radius

    def backup(self, prepared: tuple[Array, Array], following: Moments) -> Bracket:
        reward, radius = prepared
        return Bracket.up_to(reward + following.extras.best_mean(radius))
