"""Forward passes through the true model: where one episode is expected to go, and where many episodes do go."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.random import threefry2x32_p
from jaxtyping import Array, Float, UInt32

from euler_jax.engine.binomial import INVERSION_TERMS, LEAST_MEAN, Hat, chance_of_none, rarer_chance, unit
from euler_jax.engine.noise import Purpose, threefry
from euler_jax.engine.rewards import Bernoulli, Gaussian
from euler_jax.engine.rules import is_random
from euler_jax.engine.scan.choice import chances_of, under
from euler_jax.engine.scan.lanes import accumulate, total
from euler_jax.engine.state import Counts
from euler_jax.engine.tables import Tables

Key = UInt32[Array, "2 lanes"]


def expected_visits(tables: Tables, policy: Array, *, per_step: bool) -> Float[Array, "*horizon states actions lanes"]:
    """Each pair's expected visits in one episode."""

    def step(here: Array, index: Array, policy: Array, tables: Tables) -> tuple[Array, Array]:
        visits = here[:, None] * chances_of(policy, tables.successor.shape[1], float)
        return _arrivals(tables, visits[:, :, None] * tables.probability), visits

    return _forward(
        step, jnp.broadcast_to(tables.start, (len(tables.start), policy.shape[-1])), policy, tables, per_step
    )


def draw_starts(key: Key, tables: Tables, episodes: Float[Array, " lanes"]) -> Float[Array, "states lanes"]:
    """How many of the episodes begin in each state."""
    return multinomial(subkey(key, Purpose.START, 0), episodes, tables.start)


def draw_counts(
    key: Key, tables: Tables, policy: Array, starts: Array, *, per_step: bool, record: bool
) -> tuple[Counts, Array | None]:
    """What episodes of one policy add to the counts, with exactly the distribution of playing them one by one.

    With `record` it also gives their visits at each step.
    """

    def step(here: Array, index: Array, policy: Array, tables: Tables) -> tuple[Array, Array]:
        moves = subkey(key, Purpose.MOVES, index)
        if is_random(policy):
            flow = multinomial(
                moves, multinomial(subkey(key, Purpose.ACTIONS, index), here, policy), tables.probability
            )
        else:  # one action has all of a state's episodes, so only its outcomes are drawn
            (chances,) = under(policy[:, None], jnp.swapaxes(tables.probability, 1, 2))
            taken = chances_of(policy, tables.successor.shape[1], float)
            flow = taken[:, :, None] * multinomial(moves, here, chances)[:, None]
        return _arrivals(tables, flow), flow

    outcomes, key = _forward(step, starts, policy, tables, per_step or record), subkey(key, Purpose.REWARDS, 0)
    visits = Counts(outcomes, ()) if record else None
    outcomes, tallies = outcomes.sum(axis=0) if record and not per_step else outcomes, ()
    if tables.law is Bernoulli:
        tallies = (total(lambda count: count, binomial(key, outcomes, tables.reward, 1 - tables.reward)),)
    elif tables.law is Gaussian:
        tallies = normal_tallies(key, outcomes)
    return Counts(outcomes, tallies), visits


def _forward(
    step: Callable[..., tuple[Array, Array]], first: Array, policy: Array, tables: Tables, per_step: bool
) -> Array:
    """Scan forward, and give each step's output, or their sum."""
    inputs = jnp.arange(len(policy), dtype=jnp.int32), policy

    def one(here: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        return step(here, *now, tables.at_step(now[0]))

    def summing(carry: tuple[Array, Array], now: tuple[Array, Array]) -> tuple[tuple[Array, Array], None]:
        here, output = one(carry[0], now)
        return (here, carry[1] + output), None

    if per_step:
        return lax.scan(one, first, inputs)[1]
    shape = jax.eval_shape(one, first, jax.tree.map(lambda each: each[0], inputs))[1]
    return lax.scan(summing, (first, jnp.zeros_like(shape)), inputs)[0][1]


def _arrivals(tables: Tables, flow: Float[Array, "states actions outcomes lanes"]) -> Float[Array, "states lanes"]:
    return accumulate(jnp.zeros((len(flow), flow.shape[-1])), tables.successor, flow)


def subkey(key: Key, first: Array | int, second: Array | int) -> Key:
    """The same bits as `noise.threefry`. That one fuses, and jax 0.11 never finishes compiling a chain of them."""
    counter = (jnp.broadcast_to(word, key.shape[1:]).astype(jnp.uint32) for word in (first, second))
    return jnp.stack(threefry2x32_p.bind(key[0], key[1], *counter))


def binomial(key: Key, trials: Array, win: Array, lose: Array) -> Float[Array, "... lanes"]:
    """The wins in `trials`, at odds of `win` to `lose`. Both are given, since 1 - p loses the digits of a small one."""
    trials, chance = jnp.broadcast_arrays(trials, rarer_chance(win, lose))
    mean = trials * chance
    count = jnp.where(mean >= LEAST_MEAN, -1.0, 0.0)  # -1 marks an entry that is still to be drawn
    small = (mean > 0) & (mean < LEAST_MEAN)
    count = lax.cond(small.any(), lambda: jnp.where(small, _inversion(key, trials, chance), count), lambda: count)
    count = _rejection(key, Hat.of(trials, chance), count)
    return jnp.where(win > lose, trials - count, count)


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


def normal_tallies(key: Key, draws: Float[Array, "... lanes"]) -> tuple[Array, ...]:
    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        number, found = state
        return number + 2, jnp.where(found < 0, Gaussian.chi_square(draws, key, _positions(draws.shape), number), found)

    _, found = lax.while_loop(lambda state: (state[1] < 0).any(), attempt, (jnp.uint32(1), jnp.full_like(draws, -1)))
    return Gaussian.tally_many(draws, key, _positions(draws.shape), found)


def _positions(shape: tuple[int, ...]) -> UInt32[Array, "... 1"]:
    return jnp.arange(math.prod(shape[:-1]), dtype=jnp.uint32).reshape(*shape[:-1], 1)


def _uniform(key: Key, shape: tuple[int, ...], attempt: Array | int) -> Float[Array, "... lanes"]:
    return unit(*threefry(key, _positions(shape), jnp.asarray(attempt, jnp.uint32)))


def _inversion(key: Array, n: Array, p: Array) -> Array:
    left, mass, odds = _uniform(key, n.shape, 0), chance_of_none(n, p), p / (1 - p)
    count = jnp.zeros_like(n)
    for k in range(INVERSION_TERMS):
        left -= mass
        count += left > 0
        mass *= (n - k) * odds * (1 / (k + 1))
    return jnp.minimum(count, n)


def _rejection(key: Array, hat: Hat, count: Array) -> Array:
    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        number, count = state
        u, v = _uniform(key, count.shape, number), _uniform(key, count.shape, number + 1)
        k = hat.propose(u)
        return number + 2, jnp.where((count < 0) & hat.accepts(u, v, k), k, count)

    return lax.while_loop(lambda state: (state[1] < 0).any(), attempt, (jnp.uint32(1), count))[1]
