"""Tabular RLSVI: Russo, "Worst-case regret bounds for exploration via randomized value functions", NeurIPS 2019."""

import jax.numpy as jnp
from jaxtyping import Array

from euler_jax import checks
from euler_jax.agents.options import NO_GUARANTEE, check_scale
from euler_jax.agents.protocols import Bracket, CountAgent, Moments, Pair, Setting


class RLSVI(CountAgent):
    """Value iteration on the empirical model, with Gaussian noise on each value.

    In episode k, with z a fresh standard normal draw for each step and pair, and r_hat = p_hat = 0 at n = 0:

        Q = r_hat + p_hat . V + sigma z
        "paper":       sigma^2 = S H^3 ln(2 H S A k) / (2 (n + 1))            values are not clipped
        "simplified":  sigma   = 1 / sqrt(n + 1) + (H - t + 1) / (n + 1)      values are at most H

    Args:
        bonus_scale: A factor on sigma. Below 1 it gives up the guarantee.
        bonus: "paper", or rlberry's "simplified", which has no guarantee.
        stage_dependent: Whether each step has estimates of its own, as in the paper. On a stage-dependent model it
            always has.
    """

    bonus_scale: float = 1.0
    bonus: str = "paper"
    stage_dependent: bool = True

    has_lower = has_upper = False
    perturbs = True
    knows_discount = True

    def __post_init__(self) -> None:
        super().__post_init__()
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
