"""RF-Express: Menard et al., "Fast active learning for pure exploration in reinforcement learning", ICML 2021."""

import jax.numpy as jnp
from jaxtyping import Array

from euler_jax import checks
from euler_jax.agents.base import Backup, Bracket, Moments, Pair, Setting
from euler_jax.agents.options import OptimisticPlanner


class RFExpress(OptimisticPlanner):
    """Reward-free exploration: learn the transitions well enough to plan for any reward afterwards.

    Each step has its own counts. With beta = ln(3 S A H / delta) + S ln(8 e (n + 1)), it plays the largest

        W = min(H, 15 H^2 beta / n + (1 + 1 / H) p_hat . max_a W')

    With w the value of W at the start, its certificate is 2 (3 e sqrt(w) + w). That bounds the loss of planning in the
    empirical model, for every reward in the model's `reward_range`, in whose units it is reported. Its answer is that
    model, so score it with `planning_error`: its regret and its simple regret are those of a policy that only explores.

    Args:
        delta: The probability with which the certificate may fail.
        bonus_scale: A factor on 15 H^2 beta / n. Below 1 it gives up the guarantee.
        tie_break: As for `Euler`.

    Example:
        >>> import euler_jax as ej
        >>> ej.agents.RFExpress(delta=0.1).label
        'rf_express(delta=0.1)'
    """

    name = "rf_express"

    per_step = True
    has_lower = has_upper = False
    assumes_bounded_rewards = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.known_rewards:
            raise checks.InputError(f"known_rewards is True, but {self.name} reads no rewards; leave it out")

    def prepare(self, pair: Pair, setting: Setting) -> tuple[Array, Setting]:
        visits, value_range = jnp.maximum(pair.visits, 1), setting.value_range
        confidence = self._log(3 * setting.states * setting.actions * setting.horizon)
        beta = confidence + setting.states * jnp.log(8 * jnp.e * (visits + 1))
        # Each of the proof's two H^2 becomes one of these if the range of the values is not H.
        squared = jnp.maximum(1.0 * value_range * setting.horizon, 1.0 * value_range**2)
        return jnp.where(pair.visits == 0, jnp.inf, self.bonus_scale * 15 * squared * beta / visits), setting

    def backup(self, prepared: tuple[Array, Setting], following: Moments) -> Backup:
        bonus, setting = prepared
        error = bonus + (1 + 1 / setting.horizon) * following.extras.mean("error")
        return Backup(Bracket.up_to(error), carried={"error": jnp.minimum(error, setting.value_range)})

    def limits(self, steps_left: Array, setting: Setting) -> tuple[float, Array | int]:
        return 0, setting.value_range

    def certificate(self, bounds: Bracket, carried: dict[str, Array], setting: Setting) -> Array:
        return 2 * (3 * jnp.e * jnp.sqrt(carried["error"]) + carried["error"])
