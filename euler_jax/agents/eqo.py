"""EQO: Lee and Oh, "Minimax optimal reinforcement learning with quasi-optimism", ICLR 2025."""

import jax.numpy as jnp
from jaxtyping import Array

from euler_jax import checks
from euler_jax.agents.options import CAPS, OptimisticPlanner, cap_of
from euler_jax.agents.protocols import Bracket, Moments, Pair, Setting


class EQO(OptimisticPlanner):
    """Exploration via quasi-optimism: a bonus of c / n, with no variance and no root.

    With l1 = ln(24 H S A / delta) and l2 = ln(1 + K H / (S A)):

        Q = r_hat + p_hat . V + c / n          c = max(7 H l1, 1.4 H sqrt(K l1 / (S A l2)))

    Its values may fall a little below V*, by design, so a violation is no failure. c is from summaries of the paper;
    l1, l2 and the clip are recalled, not checked.

    Args:
        delta, bonus_scale, tie_break: As for `Euler`.
        cap: Values are at most the "horizon", as the paper is recalled to have it, or the "steps_left".
    """

    cap: str = "horizon"

    has_lower = False

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("cap", self.cap, CAPS)

    def limits(self, steps_left: Array, setting: Setting) -> tuple[float, Array]:
        return 0, cap_of(self.cap, steps_left, setting)

    def prepare(self, pair: Pair, setting: Setting) -> Array:
        horizon, each = setting.horizon, setting.planned_episodes / float(setting.pairs)
        confidence = self._log(24 * horizon * setting.pairs)
        width = jnp.maximum(7 * confidence, 1.4 * jnp.sqrt(each * confidence / jnp.log1p(each * horizon)))
        bonus = self.bonus_scale * (setting.value_range * width) / jnp.maximum(pair.visits, 1)
        return jnp.where(pair.visits == 0, jnp.inf, pair.mean_reward + bonus)

    def backup(self, prepared: Array, following: Moments) -> Bracket:
        return Bracket.up_to(prepared + following.upper_mean)
