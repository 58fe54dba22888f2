"""Agents that identify the best policy, and certify its error.

BPI-UCRL is in the form of Tirinzoni, Al-Marjani and Kaufmann, "Optimistic PAC reinforcement learning: the
instance-dependent view", ALT 2023. BPI-UCBVI is from Menard et al., "Fast active learning for pure exploration in
reinforcement learning", ICML 2021.
"""

from typing import NamedTuple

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


class _Estimate(NamedTuple):
    pair: Pair
    root: Array  # sqrt(beta* / n), scaled
    lower_order: Array  # H^2 beta / n, scaled
    reward_bonus: Array | float
    setting: Setting


class BPIUCBVI(OptimisticPlanner):
    """Best-policy identification: UCBVI with a third recursion G that bounds the error of its own policy.

    Each step has its own counts. With l = ln(3 S A H / delta), beta = l + S ln(8 e (n + 1)) and
    beta* = l + ln(8 e (n + 1)):

        b = 3 sqrt(Var(U') beta* / n) + 14 H^2 beta / n + p_hat . (U' - W') / H
        U = max_a min(H, r + p_hat . U' + b)          W = max_a max(0, r + p_hat . W' - b)
        G = min(H, 6 sqrt(Var(U') beta* / n) + 36 H^2 beta / n + (1 + 3 / H) p_hat . G')      at the action played

    It plays and recommends the policy that is greedy for U. Its certificate is G at the start.

    Args:
        delta: The probability with which the certificate may fail.
        bonus_scale: A factor on the terms that shrink with n. Below 1 it gives up the guarantee.
        tie_break: As for `Euler`.
        known_rewards: True, as in the paper. With False it adds sqrt(beta* / 2n) to b and twice that to G, which is
            our extension.

    Example:
        >>> import euler_jax as ej
        >>> ej.agents.BPIUCBVI(known_rewards=False).caveat()
        'outside Theorem 2'
    """

    name = "bpi_ucbvi"

    known_rewards: bool = True

    per_step = True

    def caveat(self) -> str | None:
        return super().caveat() or (None if self.known_rewards else "outside Theorem 2")

    def limits(self, steps_left: Array, setting: Setting) -> tuple[float, Array | int]:
        return 0, setting.value_range

    def prepare(self, pair: Pair, setting: Setting) -> _Estimate:
        visits = jnp.maximum(pair.visits, 1)
        confidence = self._log(3 * setting.states * setting.actions * setting.horizon)
        growth = jnp.log(8 * jnp.e * (visits + 1))
        root = self.bonus_scale * jnp.sqrt((confidence + growth) / visits)
        rate = self.bonus_scale * (confidence + setting.states * growth) / visits
        reward_bonus = 0.0 if self.known_rewards else root / 2**0.5
        return _Estimate(pair, root, setting.value_range * setting.horizon * rate, reward_bonus, setting)

    def backup(self, prepared: _Estimate, following: Moments) -> Backup:
        pair, root, lower_order, reward_bonus, setting = prepared
        leading = jnp.where(pair.visits == 0, jnp.inf, 3 * root * jnp.sqrt(following.upper_variance) + reward_bonus)
        bonus = leading + 14 * lower_order + (following.upper_mean - following.lower_mean) / setting.horizon
        error = 2 * leading + 36 * lower_order + (1 + 3 / setting.horizon) * following.extras.mean("error")
        bounds = Bracket(
            lower=pair.mean_reward + following.lower_mean - bonus,
            upper=pair.mean_reward + following.upper_mean + bonus,
        )
        return Backup(bounds, carried={"error": jnp.minimum(error, setting.value_range)}, best_lower=True)

    def certificate(self, bounds: Bracket, carried: dict[str, Array], setting: Setting) -> Array:
        return carried["error"]
