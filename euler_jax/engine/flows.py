"""Forward passes through the true model: where one episode is expected to go, and where many episodes do go."""

from collections.abc import Callable
from enum import IntEnum

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.random import threefry2x32_p
from jaxtyping import Array, Float, UInt32

from euler_jax.engine.binomial import binomial
from euler_jax.engine.counts import Counts
from euler_jax.engine.lanes import accumulate, total
from euler_jax.engine.survey import is_random, under
from euler_jax.engine.tables import Tables

Key = UInt32[Array, "2 lanes"]


class Purpose(IntEnum):
    """What a leap draws numbers for."""

    START = 0
    ACTIONS = 1
    MOVES = 2
    REWARDS = 3


def subkey(key: Key, first: Array | int, second: Array | int) -> Key:
    """The same bits as `noise.threefry`. That one fuses, and jax 0.11 never finishes compiling a chain of them."""
    counter = (jnp.broadcast_to(word, key.shape[1:]).astype(jnp.uint32) for word in (first, second))
    return jnp.stack(threefry2x32_p.bind(key[0], key[1], *counter))


def expected_visits(tables: Tables, policy: Array, *, per_step: bool) -> Float[Array, "*horizon states actions lanes"]:
    """Each pair's expected visits in one episode."""

    def step(here: Array, policy: Array) -> tuple[Array, Array]:
        visits = here[:, None] * _probabilities(policy, tables)
        return _arrivals(tables, visits[:, :, None] * tables.probability), visits

    return _forward(step, jnp.broadcast_to(tables.start, (len(tables.start), policy.shape[-1])), policy, per_step)


def draw_starts(key: Key, tables: Tables, episodes: Float[Array, " lanes"]) -> Float[Array, "states lanes"]:
    """How many of the episodes begin in each state."""
    return multinomial(subkey(key, Purpose.START, 0), episodes, tables.start)


def draw_counts(key: Key, tables: Tables, policy: Array, starts: Array, *, per_step: bool) -> Counts:
    """What episodes of one policy add to the counts, with exactly the distribution of playing them one by one."""

    def step(here: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        index, policy = now
        moves = subkey(key, Purpose.MOVES, index)
        if is_random(policy):
            flow = multinomial(
                moves, multinomial(subkey(key, Purpose.ACTIONS, index), here, policy), tables.probability
            )
        else:  # one action has all of a state's episodes, so only its outcomes are drawn
            (chances,) = under(policy[:, None], jnp.swapaxes(tables.probability, 1, 2))
            flow = _probabilities(policy, tables)[:, :, None] * multinomial(moves, here, chances)[:, None]
        return _arrivals(tables, flow), flow

    outcomes = _forward(step, starts, (jnp.arange(len(policy), dtype=jnp.int32), policy), per_step)
    if tables.coin is None:
        return Counts(outcomes, None)
    wins = binomial(subkey(key, Purpose.REWARDS, 0), outcomes, tables.reward, 1 - tables.reward)
    return Counts(outcomes, total(lambda count: count, wins))


def multinomial(
    key: Key, trials: Float[Array, "... lanes"], chances: Float[Array, "... options #lanes"]
) -> Float[Array, "... options lanes"]:
    """Split trials over options: each in turn takes a binomial share of those left, until none are."""
    *outer, options, _ = chances.shape
    axis = len(outer)
    if options == 1:
        return trials[..., None, :]
    onward = lax.cumsum(chances, axis, reverse=True)

    def take(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        option, left, shares = state
        win, lose = (lax.dynamic_index_in_dim(x, i, axis, False) for x, i in ((chances, option), (onward, option + 1)))
        share = binomial(subkey(key, option, 0), left, win, lose)
        return option + 1, left - share, lax.dynamic_update_index_in_dim(shares, share, option, axis)

    empty = jnp.zeros((*trials.shape[:-1], options, trials.shape[-1]))
    _, left, shares = lax.while_loop(
        lambda state: (state[0] < options - 1) & (state[1] > 0).any(), take, (jnp.int32(0), trials, empty)
    )
    return shares.at[..., -1, :].set(left)


def _forward(step: Callable[..., tuple[Array, Array]], first: Array, inputs: Array | tuple, per_step: bool) -> Array:
    """Scan forward, and give each step's output, or their sum."""
    if per_step:
        return lax.scan(step, first, inputs)[1]

    def summing(carry: tuple[Array, Array], now: Array | tuple) -> tuple[tuple[Array, Array], None]:
        here, output = step(carry[0], now)
        return (here, carry[1] + output), None

    shape = jax.eval_shape(step, first, jax.tree.map(lambda each: each[0], inputs))[1]
    return lax.scan(summing, (first, jnp.zeros_like(shape)), inputs)[0][1]


def _probabilities(policy: Array, tables: Tables) -> Float[Array, "states actions lanes"]:
    return policy if is_random(policy) else jax.nn.one_hot(policy, tables.successor.shape[1], axis=1)


def _arrivals(tables: Tables, flow: Float[Array, "states actions outcomes lanes"]) -> Float[Array, "states lanes"]:
    return accumulate(jnp.zeros((len(flow), flow.shape[-1])), tables.successor, flow)
