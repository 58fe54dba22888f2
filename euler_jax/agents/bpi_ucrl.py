"""BPI-UCRL, in the form of Tirinzoni, Al-Marjani and Kaufmann, "Optimistic PAC reinforcement learning: the
instance-dependent view", ALT 2023.
"""

import jax.numpy as jnp
from jaxtyping import Array

from euler_jax.agents.base import Backup, Bracket, Moments, Pair, Setting
from euler_jax.agents.options import OptimisticPlanner


class BPIUCRL(OptimisticPlanner):
    """Best-policy identification: play for an upper bound, and recommend the policy that is greedy for a lower bound.

    Each step has its own counts. With l = ln(3 S A H / delta), and values clipped to [0, H - t + 1]:

        b_r = (l + ln(e (1 + n))) / 2                 b_p = l + (S - 1) ln(e (1 + n / (S - 1)))
        b   = (H - t + 1) min(1, (sqrt(b_r) + sqrt(2 b_p)) / sqrt(n))
        U   = max_a (r_hat + p_hat . U' + b)          W   = max_a (r_hat + p_hat . W' - b)

    Its certificate is U - W at the start.

    Args:
        delta: The probability with which the certificate may fail.
        bonus_scale: A factor on b. Below 1 it gives up the guarantee.
        tie_break: As for `Euler`.
        known_rewards: Whether it is given the true mean rewards, which makes b_r zero.

    Example:
        >>> import euler_jax as ej
        >>> ej.agents.BPIUCRL(known_rewards=True).label
        'bpi_ucrl(known_rewards=True)'
    """

    name = "bpi_ucrl"

    per_step = True

    def prepare(self, pair: Pair, setting: Setting) -> tuple[Array, Array]:
        visits, others = jnp.maximum(pair.visits, 1), setting.states - 1
        confidence = self._log(3 * setting.states * setting.actions * setting.horizon)
        for_rewards = 0.0 if self.known_rewards else jnp.sqrt((confidence + 1 + jnp.log1p(visits)) / 2)
        for_transitions = jnp.sqrt(2 * (confidence + others * (1 + jnp.log1p(visits / max(others, 1)))))
        share = jnp.minimum(1, (for_rewards + for_transitions) / jnp.sqrt(visits))
        return pair.mean_reward, jnp.where(pair.visits == 0, jnp.inf, self.bonus_scale * share)

    def backup(self, prepared: tuple[Array, Array], following: Moments) -> Backup:
        reward, share = prepared
        bonus = following.steps_left * share
        bounds = Bracket(lower=reward + following.lower_mean - bonus, upper=reward + following.upper_mean + bonus)
        return Backup(bounds, best_lower=True, preference=bounds.lower)
