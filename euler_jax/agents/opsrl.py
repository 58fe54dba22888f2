"""OPSRL: Tiapkin et al., "Optimistic posterior sampling for reinforcement learning with few samples and tight
guarantees", NeurIPS 2022.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from euler_jax import checks
from euler_jax.agents.empirical import backward, offered, successors, table_shape, visited
from euler_jax.agents.options import MOST_SAMPLES, NO_GUARANTEE
from euler_jax.agents.protocols import Episode, GeneralAgent, Proposal, Setting
from euler_jax.compiler import draws


class _Memory(NamedTuple):
    moves: Int[Array, "*horizon states actions states+1"]
    ones: Int[Array, "*horizon states actions"]
    idle_reward: Float[Array, ""]


class OPSRL(GeneralAgent):
    """Optimistic posterior sampling: each pair is worth the best of J models, drawn before every episode.

    The prior is on one further state, which pays 1 at every step. A reward r counts as a one with probability r.

        p_j ~ Dirichlet(the pair's counts, and n0 on that state)          r_j ~ Beta(1 + ones, 1 + zeros)
        Q = max_j (r_j + p_j . V)                                         V = min(H, max Q)

    This is the form of the paper's experiments, for which it has no guarantee. Ties go to the lowest index.

    Args:
        samples: J.
        prior_visits: n0.
    """

    samples: int = 8
    prior_visits: float = 1.0

    knows_discount = True

    def __post_init__(self) -> None:
        self._set(samples=checks.whole("samples", self.samples, most=MOST_SAMPLES))
        checks.option("prior_visits", self.prior_visits, least=1e-6, most=1e9)

    def caveat(self) -> str:
        return NO_GUARANTEE

    def start(self, setting: Setting) -> _Memory:
        pairs = table_shape(setting)
        return _Memory(jnp.zeros((*pairs, setting.states + 1), jnp.int32), jnp.zeros(pairs, jnp.int32), jnp.zeros(()))

    def plan(self, memory: _Memory, setting: Setting, key: PRNGKeyArray) -> Proposal:
        """The draws have a row for each pair and sample. Their columns are the successors and then `last_shapes`."""
        moves, ones, idle_reward = memory
        last = jnp.broadcast_arrays(*last_shapes(self.prior_visits, moves.sum(axis=-1), ones))
        shapes = jnp.concatenate([moves, jnp.stack(last, axis=-1)], axis=-1)[..., None, :]
        rows = jnp.arange(math.prod(ones.shape) * self.samples).reshape(*ones.shape, self.samples, 1)
        factor, power = draws.gammas(jax.random.key_data(key), rows, jnp.arange(shapes.shape[-1]), shapes)
        reward = draws.beta(*(draws.Gamma(factor[..., column], power[..., column]) for column in (-2, -1)))
        weights = draws.Gamma(factor[..., :-2], power[..., :-2]).times_exp(power[..., :-2].min(axis=-1, keepdims=True))

        def backup(following: Array, step: Array, steps_left: Array, drawn: Any) -> tuple[Array, Proposal]:
            chances, reward = drawn
            values = jnp.append(following, steps_left - 1)
            q = offered((reward + jnp.matmul(chances, values, precision="highest")).max(axis=-1), setting, step)
            return jnp.minimum(q.max(axis=-1), setting.value_range), Proposal(q.argmax(axis=-1))

        return backward(backup, setting, (weights / weights.sum(axis=-1, keepdims=True), reward), idle_reward)

    def update(self, memory: _Memory, episode: Episode, setting: Setting) -> _Memory:
        where, steps = visited(episode)[-memory.ones.ndim :], jnp.arange(setting.horizon)
        won = episode.taken & counts_as_one(episode.rewards, jax.random.key_data(setting.key), steps)  # type: ignore[arg-type]
        moves = memory.moves.at[*where, successors(episode, setting.states)].add(episode.taken.astype(jnp.int32))
        return _Memory(moves, memory.ones.at[where].add(won.astype(jnp.int32)), episode.idle_reward)


def last_shapes(prior_visits: Any, visits: Array, ones: Array) -> tuple[Array, Array, Array]:
    """Those of the gamma variables for the prior's state, the ones and the zeros."""
    return prior_visits, 1 + ones.astype(jnp.float32), 1 + (visits - ones).astype(jnp.float32)


def counts_as_one(reward: Array, key: Any, step: Array) -> Array:
    return draws.uniform(draws.threefry(key, step.astype(jnp.uint32), jnp.uint32(0))[0]) <= reward
