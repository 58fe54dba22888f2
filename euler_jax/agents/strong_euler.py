"""StrongEuler: Simchowitz and Jamieson, "Non-asymptotic gap-dependent regret bounds for tabular MDPs", NeurIPS 2019."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from euler_jax.agents.options import OptimisticPlanner
from euler_jax.agents.protocols import Bracket, Moments, Pair, Setting


class _Estimate(NamedTuple):
    mean_reward: Array
    fixed_bonus: Array  # b_rw and the second term of b_str, scaled
    lower_order: Array  # of b_prob
    root: Array  # sqrt(L / n)
    setting: Setting


class StrongEuler(OptimisticPlanner):
    """EULER with a bonus so wide that Q >= r + p . U under the true model, which gives gap-dependent regret.

    With L = 2 ln(10 (S A H)^2 n / delta), and |D| the root mean square of U - W under p_hat:

        b_rw   = min(1, sqrt(2 var_r L / n) + 8 L / (3 (n - 1)))
        b_prob = min(H, sqrt(2 Var(U) L / n) + 8 H L / (3 (n - 1)) + |D| sqrt(2 L / n))
        b_str  = |D| sqrt(S L / n) + 8 S H L / 3n

    Their sum is added for the upper bound and subtracted for the lower. The paper prints L under a square root, with
    which its proof fails.

    Args:
        delta, bonus_scale, tie_break: As for `Euler`.
    """

    def prepare(self, pair: Pair, setting: Setting) -> _Estimate:
        states, horizon, visits = setting.states, setting.horizon, jnp.maximum(pair.visits, 1)
        log = 2 * self._log(10 * (setting.pairs * horizon) ** 2, visits)
        root, small = jnp.sqrt(log / visits), 8 * log / (3 * (visits - 1))
        reward_bonus = 0.0 if self.known_rewards else jnp.minimum(1, jnp.sqrt(2 * pair.reward_variance) * root + small)
        fixed = reward_bonus + 8 / 3 * states * setting.value_range * root**2
        fixed = jnp.where(pair.visits == 0, jnp.inf, self.bonus_scale * fixed)
        return _Estimate(pair.mean_reward, fixed, setting.value_range * small, root, setting)

    def backup(self, prepared: _Estimate, following: Moments) -> Bracket:
        reward, fixed, lower_order, root, setting = prepared
        leading = 2**0.5 * root * (jnp.sqrt(following.upper_variance) + following.distance)
        transition = jnp.minimum(setting.value_range, leading + lower_order)
        bonus = fixed + self.bonus_scale * (transition + setting.states**0.5 * root * following.distance)
        return Bracket(reward + following.lower_mean - bonus, reward + following.upper_mean + bonus)
