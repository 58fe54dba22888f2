"""UCBVI and its descendants, which add a bonus to value iteration on the empirical model."""

import jax.numpy as jnp
from jaxtyping import Array

from euler_jax import checks
from euler_jax.agents.base import Bracket, CountAgent, Moments, Pair, Setting
from euler_jax.agents.options import (
    CAPS,
    NO_GUARANTEE,
    ChosenBonus,
    Optimist,
    OptimisticPlanner,
    cap_of,
    check_scale,
    simplified_bonus,
)


class _Capped(Optimist, CountAgent):
    """An optimistic agent with upper bounds alone, whose cap is an option."""

    cap: str = "steps_left"

    has_lower = False

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("cap", self.cap, CAPS)

    def limits(self, steps_left: Array, setting: Setting) -> tuple[float, Array]:
        return 0, cap_of(self.cap, steps_left, setting)


class _UCBVI(_Capped, ChosenBonus):
    """The paper's two bonuses, each with Hoeffding's width for the reward, which the paper takes as known."""

    pools_steps = True

    @property
    def per_step(self) -> bool:  # type: ignore[override]
        return self.bonus == "bernstein"

    def prepare(self, pair: Pair, setting: Setting) -> tuple[Pair, Array, Setting]:
        log, visits = self._confidence(setting), jnp.maximum(pair.visits, 1)
        for_rewards = 0.0 if self.known_rewards else jnp.sqrt(log / (2 * visits))
        if self.bonus == "hoeffding":
            for_transitions = 7 * setting.value_range * log / jnp.sqrt(visits)
        else:
            for_transitions = 14 * setting.value_range * log / (3 * visits)
        return pair, jnp.where(pair.visits == 0, jnp.inf, self.bonus_scale * (for_rewards + for_transitions)), setting

    def backup(self, prepared: tuple[Pair, Array, Setting], following: Moments) -> Bracket:
        pair, bonus, setting = prepared
        if self.bonus == "simplified":
            return _simplified_backup(pair, following, self.bonus_scale)
        if self.bonus == "bernstein":
            bonus += self._variance_bonus(pair, following, setting)
        return Bracket.up_to(pair.mean_reward + following.upper_mean + bonus)

    def _confidence(self, setting: Setting) -> Array:
        return self._log(5 * setting.pairs * setting.horizon, setting.planned_episodes)

    def _variance_bonus(self, pair: Pair, following: Moments, setting: Setting) -> Array:
        """Return the terms of the paper's Algorithm 4 that depend on the next step."""
        log, squared_range = self._confidence(setting), 1.0 * setting.value_range**2
        burn_in = 100.0**2 * setting.horizon * setting.states * setting.pairs * squared_range * log**2
        error = following.extras.mean_over_arrivals(lambda arrivals: jnp.minimum(burn_in / arrivals, squared_range))
        deviations = jnp.sqrt(log * following.upper_variance) + jnp.sqrt(error)
        return self.bonus_scale * jnp.sqrt(8 / jnp.maximum(pair.visits, 1)) * deviations


def _simplified_backup(pair: Pair, following: Moments, scale: float) -> Bracket:
    bonus = scale * simplified_bonus(jnp.maximum(pair.visits, 1), following.steps_left)
    unseen = pair.mean_reward + following.steps_left + following.extras.average()
    return Bracket.up_to(jnp.where(pair.visits == 0, unseen, pair.mean_reward + following.upper_mean + bonus))


class UCBVI(_UCBVI, OptimisticPlanner):
    """Value iteration on the empirical model, with a bonus on each value.

    Azar, Osband and Munos, "Minimax regret bounds for reinforcement learning", ICML 2017.

    With L = ln(5 S A T / delta), and N(y) the episodes that were in state y at the next step:

        Q = r_hat + p_hat . U + b
        "hoeffding":   b = sqrt(L / 2n) + 7 H L / sqrt(n)
        "bernstein":   b = sqrt(L / 2n) + sqrt(8 L Var(U) / n) + 14 H L / 3n + sqrt(8 p_hat . m / n),
                       m = min(100^2 H^3 S^2 A L^2 / N, H^2)
        "simplified":  b = min(1 / sqrt(n) + (H - t + 1) / n, H - t + 1)

    The last is from the UCBMQ paper's experiments and has no guarantee; its unvisited pairs have b = H - t + 1 and a
    uniform p_hat. `MonotoneUCBVI` adds the paper's minimum with the previous episode's Q.

    Args:
        delta: The probability with which the guarantee may fail.
        bonus_scale: A factor on the bonus. Below 1 it gives up the guarantee.
        tie_break: As for `Euler`.
        bonus: "hoeffding", "bernstein" or "simplified".
        cap: Values are at most the "steps_left", or the "horizon" as in the paper and rlberry.
        stage_dependent: Whether each step has estimates of its own. On a stage-dependent model it always has.
        known_rewards: Whether it is given the true mean rewards, as in the paper. It then drops sqrt(L / 2n).

    Example:
        >>> import euler_jax as ej
        >>> ej.agents.UCBVI(bonus="simplified").caveat()
        'no guarantee'
    """

    stage_dependent: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_bonus(("hoeffding", "bernstein", "simplified"))
        self._set(stage_dependent=checks.flag("stage_dependent", self.stage_dependent))

    @property
    def per_step(self) -> bool:  # type: ignore[override]
        return self.stage_dependent or super().per_step

    @property
    def pools_steps(self) -> bool:  # type: ignore[override]
        return not self.stage_dependent


class MonotoneUCBVI(_UCBVI):
    """UCBVI with its paper's minimum: no Q may rise above that of the previous episode.

    Ties go to the highest Q before the minimum, and then to the lowest index.

    Args:
        delta: As for `UCBVI`.
        bonus_scale: As for `UCBVI`.
        bonus: "hoeffding" or "bernstein".
        cap: As for `UCBVI`.
        known_rewards: As for `UCBVI`.

    Example:
        >>> import euler_jax as ej
        >>> ej.agents.MonotoneUCBVI(bonus="bernstein").label
        'monotone_ucbvi(bonus=bernstein)'
    """

    stores = "action_values"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_bonus(("hoeffding", "bernstein"))


class GreedyUCBVI(CountAgent):
    """UCBVI's simplified bonus with the greedy planning of `EulerGP`, as in the UCBMQ paper's experiments.

    It has no guarantee.

    Args:
        bonus_scale: A factor on the bonus.
        stage_dependent: Whether each step has estimates of its own, as in those experiments. On a stage-dependent
            model it always has.
        known_rewards: Whether it is given the true mean rewards. Its bonus has no term for rewards to drop.

    Example:
        >>> import euler_jax as ej
        >>> ej.agents.GreedyUCBVI().caveat()
        'no guarantee'
    """

    bonus_scale: float = 1.0
    stage_dependent: bool = True

    has_lower = False
    knows_discount = True
    stores = "state_values"

    def __post_init__(self) -> None:
        check_scale(self.bonus_scale)
        self._set(stage_dependent=checks.flag("stage_dependent", self.stage_dependent))

    @property
    def per_step(self) -> bool:  # type: ignore[override]
        return self.stage_dependent

    def caveat(self) -> str:
        return NO_GUARANTEE

    def prepare(self, pair: Pair, setting: Setting) -> Pair:
        return pair

    def backup(self, prepared: Pair, following: Moments) -> Bracket:
        return _simplified_backup(prepared, following, self.bonus_scale)


class MVP(_Capped):
    """Monotonic value propagation: a pair's estimates are refreshed only when its count reaches a power of two.

    Zhang, Ji and Du, "Is reinforcement learning more difficult than bandits?", COLT 2021.

    The paper bounds an episode's total reward by 1. Rescaled to a total of H:

        Q = r_hat + p_hat . U + (460 / 9) sqrt(Var(U) iota / n) + sqrt(8 H r_hat iota / n) + (544 / 9) H iota / n

    Here iota = ln(200 S A H^2 K^2 / delta), as in Zhang, Chen, Lee and Du (2023). The 2021 paper has ln(2 / delta), for
    one event. p_hat is from all samples up to the refresh, and r_hat from those since the one before. Under the root,
    an r_hat that Gaussian noise has made negative counts as 0. Ties go to the highest Q before the clip.

    Args:
        delta: The probability with which the guarantee may fail.
        bonus_scale: A factor on the bonus. Below 1 it gives up the guarantee.
        cap: Values are at most the "steps_left", or the "horizon" as in the paper.
        known_rewards: Whether it is given the true mean rewards, which drops the term with r_hat under the root.

    Example:
        >>> import euler_jax as ej
        >>> ej.agents.MVP(cap="horizon").label
        'mvp(cap=horizon)'
    """

    refresh_on_doubling = True

    def prepare(self, pair: Pair, setting: Setting) -> tuple[Array, Array, Array]:
        value_range, episodes, reward = setting.value_range, setting.planned_episodes, pair.mean_reward
        rate = self._log(200 * setting.pairs * setting.horizon**2, episodes, episodes) / jnp.maximum(pair.visits, 1)
        for_rewards = 0.0 if self.known_rewards else jnp.sqrt(8 * value_range * jnp.maximum(reward, 0) * rate)
        fixed = self.bonus_scale * (for_rewards + 544 / 9 * value_range * rate)
        return reward, jnp.where(pair.visits == 0, jnp.inf, fixed), rate

    def backup(self, prepared: tuple[Array, Array, Array], following: Moments) -> Bracket:
        reward, fixed, rate = prepared
        leading = self.bonus_scale * 460 / 9 * jnp.sqrt(following.upper_variance * rate)
        return Bracket.up_to(reward + following.upper_mean + fixed + leading)


class EQO(_Capped, OptimisticPlanner):
    """Exploration via quasi-optimism: a bonus of c / n, with no variance and no root.

    Lee and Oh, "Minimax optimal reinforcement learning with quasi-optimism", ICLR 2025.

    With l1 = ln(24 H S A / delta) and l2 = ln(1 + K H / (S A)):

        Q = r_hat + p_hat . V + c / n          c = max(7 H l1, 1.4 H sqrt(K l1 / (S A l2)))

    Its values may fall a little below V*, by design, so a violation is no failure. c is from summaries of the paper;
    l1, l2 and the clip are recalled, not checked.

    Args:
        delta: The probability with which the guarantee may fail.
        bonus_scale: A factor on the bonus. Below 1 it gives up the guarantee.
        tie_break: As for `Euler`.
        cap: Values are at most the "horizon", as the paper is recalled to have it, or the "steps_left".
        known_rewards: Whether it is given the true mean rewards. Its bonus has no term for rewards to drop.

    Example:
        >>> import euler_jax as ej
        >>> ej.agents.EQO().cap
        'horizon'
    """

    cap: str = "horizon"

    def prepare(self, pair: Pair, setting: Setting) -> Array:
        horizon, each = setting.horizon, setting.planned_episodes / float(setting.pairs)
        confidence = self._log(24 * horizon * setting.pairs)
        width = jnp.maximum(7 * confidence, 1.4 * jnp.sqrt(each * confidence / jnp.log1p(each * horizon)))
        bonus = self.bonus_scale * (setting.value_range * width) / jnp.maximum(pair.visits, 1)
        return jnp.where(pair.visits == 0, jnp.inf, pair.mean_reward + bonus)

    def backup(self, prepared: Array, following: Moments) -> Bracket:
        return Bracket.up_to(prepared + following.upper_mean)
