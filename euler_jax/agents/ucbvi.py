"""UCBVI and its descendants, which add a bonus to value iteration on the empirical model."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from euler_jax import checks
from euler_jax.agents.empirical import Empirical, backward, mask_unavailable, value_caps
from euler_jax.agents.model_based import ModelAgent, dense_moments
from euler_jax.agents.options import CAPS, ChosenBonus, OptimisticPlanner, cap_of, simplified_bonus
from euler_jax.agents.protocols import Bracket, Episode, Moments, Pair, Proposal, Setting


class _Bonuses(ChosenBonus):
    """The paper's two bonuses, each with Hoeffding's width for the reward, which the paper takes as known."""

    cap: str = "steps_left"

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("cap", self.cap, CAPS)

    def _confidence(self, setting: Setting) -> Array:
        return self._log(5 * setting.pairs * setting.horizon, setting.planned_episodes)

    def _fixed_bonus(self, pair: Pair, setting: Setting) -> Array:
        """The terms that do not depend on the next step."""
        log, visits = self._confidence(setting), jnp.maximum(pair.visits, 1)
        for_rewards = 0.0 if getattr(self, "known_rewards", False) else jnp.sqrt(log / (2 * visits))
        if self.bonus == "hoeffding":
            for_transitions = 7 * setting.value_range * log / jnp.sqrt(visits)
        else:
            for_transitions = 14 * setting.value_range * log / (3 * visits)
        return jnp.where(pair.visits == 0, jnp.inf, self.bonus_scale * (for_rewards + for_transitions))

    def _variance_bonus(self, pair: Pair, following: Moments, setting: Setting) -> Array:
        """The rest of Algorithm 4."""
        log, squared_range = self._confidence(setting), 1.0 * setting.value_range**2
        burn_in = 100.0**2 * setting.horizon * setting.states * setting.pairs * squared_range * log**2
        error = following.extras.mean_over_arrivals(lambda arrivals: jnp.minimum(burn_in / arrivals, squared_range))
        deviations = jnp.sqrt(log * following.upper_variance) + jnp.sqrt(error)
        return self.bonus_scale * jnp.sqrt(8 / jnp.maximum(pair.visits, 1)) * deviations


class UCBVI(_Bonuses, OptimisticPlanner):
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

    has_lower = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_bonus(("hoeffding", "bernstein", "simplified"))
        self._set(stage_dependent=checks.flag("stage_dependent", self.stage_dependent))

    @property
    def per_step(self) -> bool:  # type: ignore[override]
        return self.stage_dependent or self.bonus == "bernstein"

    @property
    def pools_steps(self) -> bool:  # type: ignore[override]
        return not self.stage_dependent

    def limits(self, steps_left: Array, setting: Setting) -> tuple[float, Array]:
        return 0, cap_of(self.cap, steps_left, setting)

    def prepare(self, pair: Pair, setting: Setting) -> tuple[Pair, Array, Setting]:
        return pair, self._fixed_bonus(pair, setting), setting

    def backup(self, prepared: tuple[Pair, Array, Setting], following: Moments) -> Bracket:
        pair, bonus, setting = prepared
        if self.bonus == "simplified":
            return simplified_backup(pair, following, self.bonus_scale)
        if self.bonus == "bernstein":
            bonus += self._variance_bonus(pair, following, setting)
        return Bracket.up_to(pair.mean_reward + following.upper_mean + bonus)


def simplified_backup(pair: Pair, following: Moments, scale: float) -> Bracket:
    bonus = scale * simplified_bonus(jnp.maximum(pair.visits, 1), following.steps_left)
    unseen = pair.mean_reward + following.steps_left + following.extras.average()
    return Bracket.up_to(jnp.where(pair.visits == 0, unseen, pair.mean_reward + following.upper_mean + bonus))


class _Memory(NamedTuple):
    model: Empirical
    arrivals: Int[Array, "horizon states+1"]
    q: Float[Array, "horizon states actions"]  # -inf where an action is unavailable
    policy: Int[Array, "horizon states"]


class MonotoneUCBVI(_Bonuses, ModelAgent):
    """UCBVI with its paper's minimum: no Q may rise above that of the previous episode.

    Ties go to the highest Q before the minimum, and then to the lowest index.

    Args:
        delta, bonus_scale, cap: As for `UCBVI`.
        bonus: "hoeffding" or "bernstein".
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_bonus(("hoeffding", "bernstein"))

    def why_not_leap(self) -> str:
        return "its values are the least of those of all earlier episodes, which the counts do not tell"

    def prepare(self, pair: Pair, setting: Setting) -> tuple[Pair, Array]:
        return pair, self._fixed_bonus(pair, setting)

    def backup(self, prepared: tuple[Pair, Array], following: Moments, setting: Setting) -> Bracket:
        pair, fixed = prepared
        raw = pair.mean_reward + following.upper_mean + fixed
        return Bracket.up_to(raw + self._variance_bonus(pair, following, setting) if self.bonus == "bernstein" else raw)

    def start(self, setting: Setting) -> _Memory:
        table = setting.horizon, setting.states
        q = jnp.full((*table, setting.actions), cap_of(self.cap, value_caps(setting), setting)[:, None, None])
        arrivals = jnp.zeros((setting.horizon, setting.states + 1), jnp.int32)
        q = mask_unavailable(q, setting)
        return _Memory(Empirical.empty(setting), arrivals, q, q.argmax(axis=-1))

    def plan(self, memory: _Memory, setting: Setting, key: PRNGKeyArray) -> Proposal:
        return Proposal(memory.policy, upper=memory.q.max(axis=-1))

    def update(self, memory: _Memory, episode: Episode, setting: Setting) -> _Memory:
        model = memory.model.add(episode)
        arrivals = memory.arrivals.at[jnp.arange(setting.horizon), model.successors(episode)].add(1 * episode.taken)

        def one_step(upper: Array, step: Array, steps_left: Array, estimates: Any) -> tuple[Array, Any]:
            (moves, prepared), arrived = estimates, arrivals[step].astype(upper.dtype)
            raw = self.backup(prepared, dense_moments(moves, Bracket.up_to(upper), steps_left, arrived), setting).upper
            q = jnp.minimum(raw, memory.q[step])
            return q.max(axis=-1), (q, raw)

        q, raw = backward(one_step, setting, (model.transitions, self.prepare(model.pair, setting)), model.idle_reward)
        return _Memory(model, arrivals, q, jnp.where(q == q.max(axis=-1, keepdims=True), raw, -jnp.inf).argmax(axis=-1))


class EQO(OptimisticPlanner):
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
