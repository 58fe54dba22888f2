"""EULER and its descendants, which bound the optimal values from both sides."""

from typing import NamedTuple, cast

import jax.numpy as jnp
from jaxtyping import Array

from euler_jax import checks
from euler_jax.agents.base import Bracket, CountAgent, Moments, Pair, Setting
from euler_jax.agents.intervals import INTERVALS, REWARD_BONUSES, BernsteinReward, Interval, RewardBonus
from euler_jax.agents.options import NO_GUARANTEE, Optimist, OptimisticPlanner


class _Estimate(NamedTuple):
    mean_reward: Array
    fixed_bonus: Array  # the terms that do not depend on the next step's values
    per_root_visit: Array  # the factor on those that do: bonus_scale / sqrt(n)
    b_v: Array | float
    log: Array
    value_range: Array | int
    terms: dict[str, Array]  # those that `fixed_bonus` adds up


class Euler(OptimisticPlanner):
    """Optimism with a Bernstein bonus, corrected by the distance between upper and lower values.

    Zanette and Brunskill, "Tighter problem-dependent regret bounds in reinforcement learning without domain knowledge
    using value function bounds", ICML 2019.

    With n the visits to a pair at any step, T = K H and L = ln(4 S A T / (delta / 7)):

        bonus(V) = b_r + phi(V) + (4 J + B_p) / n + B_v |upper - lower| / sqrt(n)
        upper    = min(H - t + 1, r_hat + p_hat . upper + bonus(upper))     at the action that maximises it
        lower    = max(0,         r_hat + p_hat . lower - bonus(lower))     at the same action

    The bonus is infinite while n < 2. The paper prints the cap as H - t, which would make the last step worth 0.
    On a stage-dependent model n counts the visits at one step, and L has H S A for S A.

    Args:
        delta: The probability with which the guarantees may fail.
        bonus_scale: A factor on the bonus. Below 1 it gives up the guarantees.
        tie_break: Among actions at the cap: "unclipped" (the highest before the clip), "first", "random" (one is
            drawn) or "shared" (a random policy over all of them).
        interval: phi and its constants: "bernstein", "strict_bernstein", "hoeffding" or an `Interval`.
        reward_bonus: b_r: "bernstein", "hoeffding" or a `RewardBonus`.
        correction: False leaves out the last two terms of the bonus, and gives up the guarantees.
        logarithm: "planned" has T in L. "visits" has n instead, as Appendix B suggests: it needs no K, and the paper
            proves nothing for it.
        known_rewards: Whether it is given the true mean rewards, which makes b_r zero.

    Example:
        >>> import euler_jax as ej
        >>> ej.agents.Euler(bonus_scale=0.1).caveat()
        'no guarantee'
    """

    interval: Interval | str = "bernstein"
    reward_bonus: RewardBonus | str = "bernstein"
    correction: bool = True
    logarithm: str = "planned"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(correction=checks.flag("correction", self.correction))
        checks.choice("logarithm", self.logarithm, ("planned", "visits"))
        if not isinstance(self.interval, Interval):
            self._set(interval=INTERVALS[checks.choice("interval", self.interval, INTERVALS)]())
        if not isinstance(self.reward_bonus, RewardBonus):
            self._set(reward_bonus=REWARD_BONUSES[checks.choice("reward_bonus", self.reward_bonus, REWARD_BONUSES)]())
        if self.known_rewards and type(self.reward_bonus) is not BernsteinReward:
            raise checks.InputError("reward_bonus is given, but known_rewards leaves no reward bonus; drop one of them")

    def prepare(self, pair: Pair, setting: Setting) -> _Estimate:
        """Compute the constants of Algorithm 1, line 1, and the part of line 7 that is the same at every step."""
        horizon, value_range, visits = setting.horizon, setting.value_range, jnp.maximum(pair.visits, 2)
        events = 4.0 * setting.pairs
        log = jnp.log(events * horizon * setting.planned_episodes if self.logarithm == "planned" else events * visits)
        log -= jnp.log(self.delta / 7)
        j, b_v, b_p = self._interval.constants(log, value_range) if self.correction else (0.0, 0.0, 0.0)
        variance = pair.reward_variance * visits / (visits - 1)
        terms = {
            "reward": jnp.zeros_like(visits) if self.known_rewards else self._reward_bonus.width(visits, variance, log),
            "lower_order": self._interval.lower_order(visits, log, value_range),
            "correction": (4 * j + b_p) / visits,
        }
        fixed = terms["reward"] + terms["lower_order"] + terms["correction"]
        fixed = jnp.where(pair.visits < 2, jnp.inf, self.bonus_scale * fixed)
        return _Estimate(pair.mean_reward, fixed, self.bonus_scale / jnp.sqrt(visits), b_v, log, value_range, terms)

    def backup(self, prepared: _Estimate, following: Moments) -> Bracket:
        """Bound one pair's value before the clip (Algorithm 1, lines 7, 8, 12 and 13).

        The correction pays for measuring variance on the bounds instead of on the true values.
        """
        correction = prepared.b_v * following.distance

        def bonus(variance: Array) -> Array:
            leading = self._interval.leading(variance, prepared.log, prepared.value_range)
            return prepared.fixed_bonus + prepared.per_root_visit * (leading + correction)

        return Bracket(
            lower=prepared.mean_reward + following.lower_mean - bonus(following.lower_variance),
            upper=prepared.mean_reward + following.upper_mean + bonus(following.upper_variance),
        )

    def report(self, prepared: _Estimate, following: Moments) -> dict[str, Array]:
        """Return the five terms of the upper bound's bonus, which are all infinite while n < 2."""
        leading = self._interval.leading(following.upper_variance, prepared.log, prepared.value_range)
        terms = {name: self.bonus_scale * term for name, term in prepared.terms.items()}
        terms["variance"] = prepared.per_root_visit * leading
        terms["distance"] = prepared.per_root_visit * prepared.b_v * following.distance
        return {f"{name}_bonus": jnp.where(jnp.isinf(prepared.fixed_bonus), jnp.inf, terms[name]) for name in terms}

    def caveat(self) -> str | None:
        if self.bonus_scale < 1 or not self.correction or self.logarithm == "visits":
            return NO_GUARANTEE
        return None if self._interval.admissible else "outside Theorem 2"

    @property
    def _interval(self) -> Interval:
        return cast(Interval, self.interval)

    @property
    def _reward_bonus(self) -> RewardBonus:
        return cast(RewardBonus, self.reward_bonus)


class _StrongEstimate(NamedTuple):
    mean_reward: Array
    fixed_bonus: Array  # b_rw and the second term of b_str, scaled
    lower_order: Array  # of b_prob
    root: Array  # sqrt(L / n)
    setting: Setting


class StrongEuler(OptimisticPlanner):
    """EULER with a bonus so wide that Q >= r + p . U under the true model, which gives gap-dependent regret.

    Simchowitz and Jamieson, "Non-asymptotic gap-dependent regret bounds for tabular MDPs", NeurIPS 2019.

    With L = 2 ln(10 (S A H)^2 n / delta), and |D| the root mean square of U - W under p_hat:

        b_rw   = min(1, sqrt(2 var_r L / n) + 8 L / (3 (n - 1)))
        b_prob = min(H, sqrt(2 Var(U) L / n) + 8 H L / (3 (n - 1)) + |D| sqrt(2 L / n))
        b_str  = |D| sqrt(S L / n) + 8 S H L / 3n

    Their sum is added for the upper bound and subtracted for the lower. The paper prints L under a square root, with
    which its proof fails.

    Args:
        delta: The probability with which the guarantee may fail.
        bonus_scale: A factor on the bonus. Below 1 it gives up the guarantee.
        tie_break: As for `Euler`.
        known_rewards: Whether it is given the true mean rewards, which makes b_rw zero.

    Example:
        >>> import euler_jax as ej
        >>> ej.agents.StrongEuler(delta=0.1).label
        'strong_euler(delta=0.1)'
    """

    def prepare(self, pair: Pair, setting: Setting) -> _StrongEstimate:
        states, horizon, visits = setting.states, setting.horizon, jnp.maximum(pair.visits, 1)
        log = 2 * self._log(10 * (setting.pairs * horizon) ** 2, visits)
        root, small = jnp.sqrt(log / visits), 8 * log / (3 * (visits - 1))
        reward_bonus = 0.0 if self.known_rewards else jnp.minimum(1, jnp.sqrt(2 * pair.reward_variance) * root + small)
        fixed = reward_bonus + 8 / 3 * states * setting.value_range * root**2
        fixed = jnp.where(pair.visits == 0, jnp.inf, self.bonus_scale * fixed)
        return _StrongEstimate(pair.mean_reward, fixed, setting.value_range * small, root, setting)

    def backup(self, prepared: _StrongEstimate, following: Moments) -> Bracket:
        reward, fixed, lower_order, root, setting = prepared
        leading = 2**0.5 * root * (jnp.sqrt(following.upper_variance) + following.distance)
        transition = jnp.minimum(setting.value_range, leading + lower_order)
        bonus = fixed + self.bonus_scale * (transition + setting.states**0.5 * root * following.distance)
        return Bracket(reward + following.lower_mean - bonus, reward + following.upper_mean + bonus)


class EulerGP(Optimist, CountAgent):
    """EULER with greedy policies: one step of lookahead on bounds that are updated only at the states visited.

    Efroni, Merlis, Ghavamzadeh and Mannor, "Tight regret bounds for model-based reinforcement learning with greedy
    policies", NeurIPS 2019.

    With L = ln(4 S A T / (delta / 9)), and |D| the root mean square of U - W under p_hat:

        b(V) = sqrt(2 var_r L / n) + 14 L / 3n + sqrt(2 Var(V) L / n) + 2 H L / 3n
               + (8 H L / 3 + H sqrt(2 L)) / n + |D| sqrt(2 L / n)
        U_t(s) = min(U_t(s), r_hat + p_hat . U + b(U))          at the action that maximises it
        W_t(s) = max(W_t(s), r_hat + p_hat . W - b(W))          at the same action

    Step t reads only the bounds of step t + 1, which the episode has not changed yet. So the whole policy is known
    before the episode, and can be scored exactly.

    Args:
        delta: The probability with which the guarantee may fail.
        bonus_scale: A factor on the bonus. Below 1 it gives up the guarantee.
        known_rewards: Whether it is given the true mean rewards, which drops the first two terms of b.

    Example:
        >>> import euler_jax as ej
        >>> ej.agents.EulerGP().stores
        'state_values'
    """

    stores = "state_values"

    def prepare(self, pair: Pair, setting: Setting) -> tuple[Pair, Array, Array, Array]:
        value_range, visits = setting.value_range, jnp.maximum(pair.visits, 1)
        log = self._log(4 * 9 * setting.pairs * setting.horizon, setting.planned_episodes)
        reward_deviation = jnp.sqrt(pair.reward_variance * visits / jnp.maximum(visits - 1, 1))
        for_rewards = 0 if self.known_rewards else 14
        lower_order = ((for_rewards + 10 * value_range) * log / 3 + value_range * jnp.sqrt(2 * log)) / visits
        return pair, reward_deviation, jnp.sqrt(2 * log / visits), lower_order

    def backup(self, prepared: tuple[Pair, Array, Array, Array], following: Moments) -> Bracket:
        pair, reward_deviation, root, lower_order = prepared

        def bonus(variance: Array) -> Array:
            leading = root * (reward_deviation + jnp.sqrt(variance) + following.distance)
            return jnp.where(pair.visits == 0, jnp.inf, self.bonus_scale * (leading + lower_order))

        return Bracket(
            lower=pair.mean_reward + following.lower_mean - bonus(following.lower_variance),
            upper=pair.mean_reward + following.upper_mean + bonus(following.upper_variance),
        )
