"""UBEV and its descendants, whose bonuses come from the law of the iterated logarithm and hold at all times."""

import functools
from abc import abstractmethod

import jax.numpy as jnp
from jaxtyping import Array

from euler_jax import checks
from euler_jax.agents.base import Bracket, Moments, Pair, Setting
from euler_jax.agents.options import OptimisticPlanner
from euler_jax.compiler import elementary


def _log_log(visits: Array) -> Array:
    """Return ln ln max(e, n), of the law of the iterated logarithm, for a finite n of at least 1."""
    return elementary.log(jnp.maximum(elementary.log(visits), 1))  # with `jnp.log`, jax 0.12 takes 4 times as long


class _IteratedLogarithm(OptimisticPlanner):
    """The backup that UBEV and UBEV-S share. They differ in the range w that multiplies phi."""

    has_lower = False

    @property
    def _events(self) -> int:
        return 27

    def _phi(self, visits: Array, setting: Setting) -> Array:
        """Return the scaled width phi, for n of at least 1."""
        pairs = setting.states * setting.actions if self.per_step else setting.pairs  # UBEV's H is for its steps
        log = self._log(self._events * pairs * setting.horizon)
        return self.bonus_scale * jnp.sqrt((2 * _log_log(visits) + log) / visits)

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

    Dann, Lattimore and Brunskill, "Unifying PAC and regret", NeurIPS 2017.

        phi = sqrt((2 ln ln max(e, n) + ln(c S A H / delta)) / n)
        Q   = min(1, r_hat + phi) + min(max U, p_hat . U + w phi)          1 + max U if n = 0

    Args:
        delta: The probability with which the guarantee may fail.
        bonus_scale: A factor on phi. Below 1 it gives up the guarantee.
        tie_break: As for `Euler`.
        form: "code", the authors' own, has c = 27 and w = max U - min U. "paper" has c = 18 and w = H - t.
        known_rewards: Whether it is given the true mean rewards, which replace min(1, r_hat + phi).

    Example:
        >>> import euler_jax as ej
        >>> ej.agents.UBEV(form="paper").label
        'ubev(form=paper)'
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

    Zanette and Brunskill, "Problem dependent reinforcement learning bounds which can identify bandit structure in
    MDPs", ICML 2018.

        w        = min(H - t, max U - min U + phi_plus)
        phi_plus = 4 sqrt(S) H^2 times the largest phi of a pair that this plan plays at a later step

    The rest is as in `UBEV`, with c = 27.

    Args:
        delta: The probability with which the guarantee may fail.
        bonus_scale: A factor on phi, also within phi_plus. Below 1 it gives up the guarantee.
        tie_break: As for `Euler`.
        known_rewards: Whether it is given the true mean rewards, as for `UBEV`.

    Example:
        >>> import euler_jax as ej
        >>> ej.agents.UBEVS().label
        'ubev_s'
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


class ORLC(OptimisticPlanner):
    """Optimism with certificates: before each episode, lower <= V of the policy <= V* <= upper.

    Dann, Li, Wei and Brunskill, "Policy certificates: towards accountable reinforcement learning", ICML 2019. Every
    formula and constant of both bonuses is recalled, not checked.

    So `upper - lower` bounds the regret of the episode about to be played. With D = U - W:

        phi = min(1, sqrt(0.52 (1.4 ln ln max(e, n) + ln(26 S A (H + 1 + S) / delta)) / n))
        psi = (1 + sqrt(12 Var(U))) phi + 45 S H^2 phi^2 + p_hat . D / H
        upper = r_hat + p_hat . U + psi        lower = r_hat + p_hat . W - psi

    Args:
        delta: The probability with which the guarantee may fail.
        bonus_scale: A factor on the bonus. Below 1 it voids the certificates.
        tie_break: As for `Euler`.
        bonus: "simple" is psi above, from Algorithm 1. "tight" is the least of several widths, from the appendix.
        known_rewards: Whether it is given the true mean rewards, which drops the 1 before the root.

    Example:
        >>> import euler_jax as ej
        >>> ej.agents.ORLC(bonus="tight").label
        'orlc(bonus=tight)'
    """

    bonus: str = "simple"

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("bonus", self.bonus, ("simple", "tight"))

    def prepare(self, pair: Pair, setting: Setting) -> tuple[Pair, Array, Setting]:
        states, horizon, visits = setting.states, setting.horizon, jnp.maximum(pair.visits, 1)
        events = 26 * (horizon + 1 + states) if self.bonus == "simple" else 5.2 * (5 * horizon + 4 + 4 * states)
        log = self._log(setting.pairs, events)
        return pair, jnp.minimum(1, jnp.sqrt(0.52 * (1.4 * _log_log(visits) + log) / visits)), setting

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
