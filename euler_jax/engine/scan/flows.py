"""Forward passes through the true model: where one episode is expected to go, and where many episodes do go."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from euler_jax.engine.noise import Purpose
from euler_jax.engine.rewards import Bernoulli, Gaussian
from euler_jax.engine.rules import is_random
from euler_jax.engine.scan.binomial import Key, binomial, multinomial, normal_tallies, subkey
from euler_jax.engine.scan.choice import chances_of, under
from euler_jax.engine.scan.lanes import accumulate, total
from euler_jax.engine.state import Counts
from euler_jax.engine.tables import Tables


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


def draw_counts(key: Key, tables: Tables, policy: Array, starts: Array, *, per_step: bool) -> Counts:
    """What episodes of one policy add to the counts, with exactly the distribution of playing them one by one."""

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

    outcomes, key = _forward(step, starts, policy, tables, per_step), subkey(key, Purpose.REWARDS, 0)
    if tables.law is Bernoulli:
        return Counts(
            outcomes, (total(lambda count: count, binomial(key, outcomes, tables.reward, 1 - tables.reward)),)
        )
    return Counts(outcomes, normal_tallies(key, outcomes) if tables.law is Gaussian else ())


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
