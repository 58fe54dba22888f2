"""Greedy planning: Efroni, Merlis, Ghavamzadeh and Mannor, "Tight regret bounds for model-based reinforcement learning
with greedy policies", NeurIPS 2019.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int, PRNGKeyArray

from euler_jax import checks
from euler_jax.agents.empirical import Empirical, after_end, at_step, mask_unavailable, next_values, value_caps, visited
from euler_jax.agents.model_based import ModelAgent, dense_moments
from euler_jax.agents.options import NO_GUARANTEE, Optimist, check_scale
from euler_jax.agents.protocols import Bracket, Episode, Moments, Pair, Proposal, Setting
from euler_jax.agents.ucbvi import simplified_backup


class _Memory(NamedTuple):
    model: Empirical
    bounds: Bracket  # [horizon, states]
    backups: Bracket  # what they would become if the next episode came there
    policy: Int[Array, "horizon states"]


class Greedy(ModelAgent):
    """There is no backward pass: the bounds persist, and tighten only where an episode goes.

    Step t reads only the bounds of step t + 1, which the episode has not changed yet. So its whole policy is known
    beforehand, and can be scored.
    """

    _has_lower = False
    knows_discount = True

    @property
    def _per_step(self) -> bool:
        return False

    def prepare(self, pair: Pair, setting: Setting) -> Pair:
        return pair

    def start(self, setting: Setting) -> _Memory:
        upper = jnp.full((setting.horizon, setting.states), value_caps(setting)[:, None])
        return self._look_ahead(Empirical.empty(setting, per_step=self._per_step), Bracket.up_to(upper), setting)

    def plan(self, memory: _Memory, setting: Setting, key: PRNGKeyArray) -> Proposal:
        return Proposal(memory.policy, memory.bounds.upper, memory.bounds.lower if self._has_lower else None)

    def update(self, memory: _Memory, episode: Episode, setting: Setting) -> _Memory:
        met = jnp.zeros(memory.policy.shape, bool).at[visited(episode)[:2]].set(episode.taken)
        (lower, upper), backups = memory.bounds, memory.backups
        lower = jnp.where(met, jnp.maximum(lower, backups.lower), lower)
        upper = jnp.where(met, jnp.minimum(upper, backups.upper), upper)
        return self._look_ahead(memory.model.add(episode), Bracket(lower, upper), setting)

    def _look_ahead(self, model: Empirical, bounds: Bracket, setting: Setting) -> _Memory:
        def one_step(row: tuple[Array, Bracket, Array]) -> tuple[Bracket, Array]:
            index, following, steps_left = row
            now = at_step(model, index) if self._per_step or setting.stage_dependent else model
            moments = dense_moments(now.transitions, following, steps_left)
            lower, upper = self.backup(self.prepare(now.pair, setting), moments, setting)
            upper = mask_unavailable(upper, setting, index)
            action = upper.argmax(axis=-1)
            return Bracket(jnp.take_along_axis(lower, action[:, None], axis=-1)[:, 0], upper.max(axis=-1)), action

        ended = after_end(setting, model.idle_reward)[:, None]
        following = jax.tree.map(lambda values: jnp.hstack([next_values(values, setting), ended]), bounds)
        rows = jnp.arange(setting.horizon), following, value_caps(setting)
        return _Memory(model, bounds, *lax.map(one_step, rows))


class EulerGP(Optimist, Greedy):
    """EULER with greedy policies: one step of lookahead on bounds that are updated only at the states visited.

    With L = ln(4 S A T / (delta / 9)), and |D| the root mean square of U - W under p_hat:

        b(V) = sqrt(2 var_r L / n) + 14 L / 3n + sqrt(2 Var(V) L / n) + 2 H L / 3n
               + (8 H L / 3 + H sqrt(2 L)) / n + |D| sqrt(2 L / n)
        U_t(s) = min(U_t(s), r_hat + p_hat . U + b(U))          at the action that maximises it
        W_t(s) = max(W_t(s), r_hat + p_hat . W - b(W))          at the same action

    Args:
        delta, bonus_scale: As for `Euler`.
    """

    _has_lower = True

    def backup(self, prepared: Pair, following: Moments, setting: Setting) -> Bracket:
        pair, horizon, visits = prepared, setting.horizon, jnp.maximum(prepared.visits, 1)
        log = self._log(4 * 9 * setting.pairs * horizon, setting.planned_episodes)
        reward_deviation = jnp.sqrt(pair.reward_variance * visits / jnp.maximum(visits - 1, 1))
        lower_order = ((14 + 10 * setting.value_range) * log / 3 + setting.value_range * jnp.sqrt(2 * log)) / visits

        def bound(mean: Array, variance: Array, sign: int) -> Array:
            leading = jnp.sqrt(2 * log / visits) * (reward_deviation + jnp.sqrt(variance) + following.distance)
            bonus = jnp.where(pair.visits == 0, jnp.inf, self.bonus_scale * (leading + lower_order))
            return pair.mean_reward + mean + sign * bonus

        lower = bound(following.lower_mean, following.lower_variance, -1)
        return Bracket(lower, bound(following.upper_mean, following.upper_variance, 1))


class GreedyUCBVI(Greedy):
    """UCBVI's simplified bonus with greedy planning, as in the UCBMQ paper's experiments. It has no guarantee.

    Args:
        bonus_scale: A factor on the bonus.
        stage_dependent: Whether each step has estimates of its own, as in those experiments. On a stage-dependent
            model it always has.
    """

    bonus_scale: float = 1.0
    stage_dependent: bool = True

    def __post_init__(self) -> None:
        check_scale(self.bonus_scale)
        self._set(stage_dependent=checks.flag("stage_dependent", self.stage_dependent))

    def caveat(self) -> str:
        return NO_GUARANTEE

    @property
    def _per_step(self) -> bool:
        return self.stage_dependent

    def backup(self, prepared: Pair, following: Moments, setting: Setting) -> Bracket:
        return simplified_backup(prepared, following, self.bonus_scale)
