"""MVP: Zhang, Ji and Du, "Is reinforcement learning more difficult than bandits? ...", COLT 2021."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from euler_jax import checks
from euler_jax.agents.empirical import (
    KahanSum,
    Transitions,
    backward,
    mask_unavailable,
    successors,
    table_shape,
    visited,
)
from euler_jax.agents.model_based import ModelAgent, dense_moments
from euler_jax.agents.options import CAPS, Optimist, cap_of
from euler_jax.agents.protocols import Bracket, Episode, Moments, Pair, Proposal, Setting


class _Memory(NamedTuple):
    moves: Int[Array, "*horizon states actions states+1"]
    reward_since_refresh: KahanSum
    frozen_moves: Int[Array, "*horizon states actions states+1"]
    frozen_reward: Float[Array, "*horizon states actions"]
    idle_reward: Float[Array, ""]


class MVP(Optimist, ModelAgent):
    """Monotonic value propagation: a pair's estimates are refreshed only when its count reaches a power of two.

    The paper bounds an episode's total reward by 1. Rescaled to a total of H, with
    iota = ln(200 S A H^2 K^2 / delta) as in Zhang, Chen, Lee and Du (2023):

        Q = r_hat + p_hat . U + (460 / 9) sqrt(Var(U) iota / n) + sqrt(8 H r_hat iota / n) + (544 / 9) H iota / n

    p_hat is from all samples up to the refresh, and r_hat from those since the one before. Under the root, an
    r_hat that Gaussian noise has made negative counts as 0.

    Args:
        delta, bonus_scale: As for `Euler`. Ties go to the highest Q before the clip.
        cap: Values are at most the "steps_left", or the "horizon" as in the paper.
    """

    cap: str = "steps_left"

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("cap", self.cap, CAPS)

    def prepare(self, pair: Pair, setting: Setting) -> tuple[Array, Array, Array]:
        horizon, episodes, reward = setting.horizon, setting.planned_episodes, pair.mean_reward
        rate = self._log(200 * setting.pairs * horizon**2, episodes, episodes) / jnp.maximum(pair.visits, 1)
        fixed = jnp.sqrt(8 * setting.value_range * jnp.maximum(reward, 0) * rate) + 544 / 9 * setting.value_range * rate
        return reward, jnp.where(pair.visits == 0, jnp.inf, self.bonus_scale * fixed), rate

    def backup(self, prepared: tuple[Array, Array, Array], following: Moments, setting: Setting) -> Bracket:
        reward, fixed, rate = prepared
        leading = self.bonus_scale * 460 / 9 * jnp.sqrt(following.upper_variance * rate)
        return Bracket.up_to(reward + following.upper_mean + fixed + leading)

    def start(self, setting: Setting) -> _Memory:
        pairs = table_shape(setting)
        moves = jnp.zeros((*pairs, setting.states + 1), jnp.int32)
        return _Memory(moves, KahanSum.zeros(pairs), moves, jnp.zeros(pairs), jnp.zeros(()))

    def plan(self, memory: _Memory, setting: Setting, key: PRNGKeyArray) -> Proposal:
        moves, visits = Transitions.counted(memory.frozen_moves), memory.frozen_moves.sum(axis=-1)
        pair = Pair(visits=visits, mean_reward=memory.frozen_reward, reward_variance=0 * memory.frozen_reward)

        def one_step(following: Array, step: Array, steps_left: Array, estimates: Any) -> tuple[Array, Proposal]:
            moves, prepared = estimates
            q = self.backup(prepared, dense_moments(moves, Bracket.up_to(following), steps_left), setting).upper
            q = mask_unavailable(q, setting, step)
            upper = jnp.minimum(q.max(axis=-1), cap_of(self.cap, steps_left, setting))
            return upper, Proposal(q.argmax(axis=-1), upper)

        return backward(one_step, setting, (moves, self.prepare(pair, setting)), memory.idle_reward)

    def update(self, memory: _Memory, episode: Episode, setting: Setting) -> _Memory:
        def count(memory: _Memory, step: tuple[tuple[Array, ...], Array, Array, Array]) -> tuple[_Memory, None]:
            pair, successor, reward, taken = step
            moves = memory.moves.at[*pair, successor].add(taken.astype(jnp.int32))
            visits, collected = moves[pair].sum(), memory.reward_since_refresh.get(pair).add(reward)
            due = taken & (visits & (visits - 1) == 0)

            def refreshed(table: Array, entry: Array) -> Array:
                return table.at[pair].set(jnp.where(due, entry, table[pair]))

            return _Memory(
                moves,
                memory.reward_since_refresh.set(pair, KahanSum(*(jnp.where(due, 0, part) for part in collected))),
                refreshed(memory.frozen_moves, moves[pair]),
                refreshed(memory.frozen_reward, collected.value / jnp.maximum(visits // 2, 1)),
                episode.idle_reward,
            ), None

        pairs = visited(episode)[-memory.frozen_reward.ndim :]
        return lax.scan(count, memory, (pairs, successors(episode, setting.states), episode.rewards, episode.taken))[0]
