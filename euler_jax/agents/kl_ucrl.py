"""KL-UCRL: Filippi, Cappe and Garivier, "Optimism in reinforcement learning and Kullback-Leibler divergence", 2010."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from euler_jax.agents.base import Bracket, Moments, Pair, Setting
from euler_jax.agents.options import OptimisticPlanner

_ROUNDS = 12  # of bisection, which leave an error of about 10^-5 of the bonus
_LEAST_MARGIN, _MOST_MARGIN = 1e-7, 1e8  # in units of the steps left; the second serves counts up to 2^53


class KLUCRL(OptimisticPlanner):
    """Planning in the best model within a Kullback-Leibler ball, adapted to a finite horizon.

    With l = ln(2 S A / delta):

        Q   = r_hat + d_r + max of p . U over KL(p_hat, p) <= d_p
        d_r = sqrt((l + ln(e (1 + n))) / 2n)          d_p = (l + (S - 1) ln(e (1 + n / (S - 1)))) / n

    These radii hold at all times, and are not the paper's. They come from Kaufmann et al., "Adaptive reward-free
    exploration", ALT 2021. It plans before every episode, where the original waits for a count to double.

    Args:
        delta: The probability with which the upper bounds may fail.
        bonus_scale: A factor on d_r and on the root of d_p. Below 1 it gives up the guarantee.
        tie_break: As for `Euler`.
        known_rewards: Whether it is given the true mean rewards, which makes d_r zero.

    Example:
        >>> import euler_jax as ej
        >>> ej.agents.KLUCRL(bonus_scale=0.5).caveat()
        'no guarantee'
    """

    name = "kl_ucrl"

    has_lower = False

    def prepare(self, pair: Pair, setting: Setting) -> tuple[Array, Array]:
        visits, others, confidence = jnp.maximum(pair.visits, 1), setting.states - 1, self._log(2 * setting.pairs)
        reward_width = 0.0 if self.known_rewards else jnp.sqrt((confidence + 1 + jnp.log1p(visits)) / (2 * visits))
        radius = (confidence + others * (1 + jnp.log1p(visits / max(others, 1)))) / visits
        reward = jnp.where(pair.visits == 0, jnp.inf, pair.mean_reward + self.bonus_scale * reward_width)
        return reward, self.bonus_scale**2 * radius

    def backup(self, prepared: tuple[Array, Array], following: Moments) -> Bracket:
        reward, radius = prepared
        return Bracket.up_to(reward + best_mean_within_kl(following, radius))


def best_mean_within_kl(following: Moments, radius: Array) -> Array:
    """Return the largest p . U over the distributions p with KL(p_hat, p) <= radius.

    Let M be the largest U of any state. By duality the answer is the least, over margins m > 0, of

        M - m (exp(p_hat . ln(1 + (M - U) / m) - radius) - 1)

    Every margin gives an upper bound, so a fixed number of bisections stays optimistic. Written with `log1p` and
    `expm1`, the bound keeps its digits in float32 however small the radius is.
    """
    highest, expect = following.extras.highest(), following.extras.expect

    def mean_log(margin: Array) -> Array:
        return expect(lambda upper, _: jnp.log1p(jnp.maximum(highest - upper, 0) / margin))

    def bisect(_: Array, interval: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = interval
        margin = jnp.sqrt(low * high)
        shortfall = expect(lambda upper, _: (highest - upper) / (highest - upper + margin))
        too_small = mean_log(margin) + jnp.log1p(-shortfall) > radius  # the left side is the KL that this margin gives
        return jnp.where(too_small, margin, low), jnp.where(too_small, high, margin)

    unit = jnp.zeros_like(following.upper_mean) + following.steps_left
    low, high = lax.fori_loop(0, _ROUNDS, bisect, (_LEAST_MARGIN * unit, _MOST_MARGIN * unit))
    margin = jnp.sqrt(low * high)
    return highest - jnp.maximum(margin * jnp.expm1(mean_log(margin) - radius), 0)
