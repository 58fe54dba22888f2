"""UBEV: Dann, Lattimore and Brunskill, "Unifying PAC and regret", NeurIPS 2017.

UBEV-S: Zanette and Brunskill, "Problem dependent reinforcement learning bounds which can identify bandit structure in
MDPs", ICML 2018.
"""

from abc import abstractmethod

import jax.numpy as jnp
from jaxtyping import Array

from euler_jax import checks
from euler_jax.agents.options import OptimisticPlanner
from euler_jax.agents.protocols import Bracket, Moments, Pair, Setting
from euler_jax.compiler import elementary


def log_log(visits: Array) -> Array:
    """ln ln max(e, n), of the law of the iterated logarithm, for a finite n of at least 1."""
    return elementary.log(jnp.maximum(elementary.log(visits), 1))  # with `jnp.log`, jax 0.12 takes 4 times as long


class _IteratedLogarithm(OptimisticPlanner):
    """The backup that both share. They differ in the range w that multiplies phi."""

    has_lower = False

    @property
    def _events(self) -> int:
        return 27

    def _phi(self, visits: Array, setting: Setting) -> Array:
        """For n of at least 1."""
        pairs = setting.states * setting.actions if self.per_step else setting.pairs  # UBEV's H is for its steps
        log = self._log(self._events * pairs * setting.horizon)
        return self.bonus_scale * jnp.sqrt((2 * log_log(visits) + log) / visits)

    @abstractmethod
    def _range(self, following: Moments, setting: Setting) -> Array: ...

    def prepare(self, pair: Pair, setting: Setting) -> tuple[Pair, Array, Setting]:
        return pair, self._phi(jnp.maximum(pair.visits, 1), setting), setting

    def backup(self, prepared: tuple[Pair, Array, Setting], following: Moments) -> Bracket:
        (pair, phi, setting), highest = prepared, following.extras.highest()
        onward = jnp.minimum(highest, following.upper_mean + self._range(following, setting) * phi)
        reward = pair.mean_reward
        if not self.known_rewards:
            reward = jnp.where(pair.visits == 0, 1, jnp.minimum(1, reward + phi))
        return Bracket.up_to(reward + jnp.where(pair.visits == 0, highest, onward))


class UBEV(_IteratedLogarithm):
    """Optimism with bounds that hold for all time, on counts kept for each step.

        phi = sqrt((2 ln ln max(e, n) + ln(c S A H / delta)) / n)
        Q   = min(1, r_hat + phi) + min(max U, p_hat . U + w phi)          1 + max U if n = 0

    Args:
        delta, bonus_scale, tie_break: As for `Euler`. The scale applies to phi.
        form: "code", the authors' own, has c = 27 and w = max U - min U. "paper" has c = 18 and w = H - t.
    """

    form: str = "code"

    per_step = True

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("form", self.form, ("code", "paper"))

    @property
    def _events(self) -> int:
        return 27 if self.form == "code" else 18

    def _range(self, following: Moments, setting: Setting) -> Array:
        extras = following.extras
        return extras.highest() - extras.lowest() if self.form == "code" else following.steps_left - 1


class UBEVS(_IteratedLogarithm):
    """UBEV with pooled counts, and a bonus that shrinks with the range of the values.

        w        = min(H - t, max U - min U + phi_plus)
        phi_plus = 4 sqrt(S) H^2 times the largest phi of a pair that this plan plays at a later step

    The rest is as in `UBEV`, with c = 27.

    Args:
        delta, bonus_scale, tie_break: As for `Euler`. The scale applies to phi, also within phi_plus.
    """

    name = "ubev_s"
    tracks_visits = True

    def _range(self, following: Moments, setting: Setting) -> Array:
        extras = following.extras
        fewest = extras.fewest_visits()  # infinite at the last step, whose next values are exact
        factor = 4 * setting.states**0.5 * (setting.horizon * setting.value_range)
        plus = factor * self._phi(jnp.clip(fewest, 1, 1e30), setting)
        spread = extras.highest() - extras.lowest() + jnp.where(fewest == 0, jnp.inf, plus)
        return jnp.minimum(following.steps_left - 1, spread)
