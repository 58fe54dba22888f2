"""The scan over steps: an agent plans each step, and the true model scores it at once."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from euler_jax.agents import Bracket
from euler_jax.engine.lanes import Arrays, is_shared, largest, pick, sums, total
from euler_jax.engine.planner import PlanStep
from euler_jax.engine.tables import Tables

ROUNDINGS = 4  # that a bound may be off by for each step, without counting as broken
_MOST_UNROLLED = 24  # outcomes of one state, over all its actions, for which `fold` over the actions is vectorised


class Survey(NamedTuple):
    """One episode's plan and what it is worth.

    Attributes:
        policy: Actions [horizon, states, lanes], or their probabilities [horizon, states, actions, lanes].
        first: The bounds at the first step.
        bounds: The bounds at every step, if they were asked for.
        regret: The policy's regret from each first state.
        violation: The most by which lower <= V* <= upper fails anywhere; 0 if it holds.
    """

    policy: Array
    first: Bracket
    bounds: Bracket | None
    regret: Float[Array, "states lanes"]
    violation: Float[Array, " lanes"]


class _Carry(NamedTuple):
    bounds: Bracket
    regret: Float[Array, "states lanes"]
    violation: Float[Array, "states lanes"]
    gaps: Float[Array, "states actions #lanes"]  # fetched a step ahead: a loop that slices them is not vectorised


def is_random(policy: Array) -> bool:
    """Whether a policy holds probabilities instead of actions."""
    return bool(jnp.issubdtype(policy.dtype, jnp.floating))


def survey(plan_step: PlanStep, tables: Tables, lanes: int, *, keep_bounds: bool, unroll: int = 1) -> Survey:
    """Run the backward pass."""
    horizon, states, _ = tables.optimal.shape

    def step(after: _Carry, index: Array) -> tuple[_Carry, tuple[Array, Bracket | None]]:
        bounds, policy = plan_step(after.bounds, index)
        regret = _regret(tables, after.gaps, policy, after.regret)
        violation = _worst(after.violation, bounds, tables.optimal[index], horizon - index)
        return _Carry(bounds, regret, violation, tables.gaps[index - 1]), (policy, bounds if keep_bounds else None)

    zero = jnp.zeros((states, lanes), tables.optimal.dtype)
    end = _Carry(Bracket(zero, zero), zero, zero, tables.gaps[-1])
    first, (policy, bounds) = lax.scan(step, end, jnp.arange(horizon, dtype=jnp.int32), reverse=True, unroll=unroll)
    return Survey(policy, first.bounds, bounds, first.regret, largest(first.violation))


def _regret(tables: Tables, gaps: Array, policy: Array, following: Array) -> Float[Array, "states lanes"]:
    """D_t(s) = gap_t(s, pi) + p . D_{t+1}.

    Unlike V* - V^pi it is never negative, is exactly 0 for an optimal policy, and keeps its relative precision.
    """

    def later(probability: Array, successor: Array) -> Array:
        return total(lambda chance, state: chance * pick(following, state), probability, successor)

    # Three orders of one sum. They differ only in speed, since choosing an action adds exact zeros.
    lists = tables.probability, tables.successor
    if is_random(policy) or (is_shared(tables.successor) and tables.successor[0].size > _MOST_UNROLLED):
        return under(policy, gaps + later(*lists))[0]
    if is_shared(tables.successor):
        return lax.add(*under(policy, gaps, later(*lists)))
    chosen = under(policy[:, None], *(jnp.swapaxes(table, 1, 2) for table in lists))  # before the dear lookups
    return under(policy, gaps)[0] + later(*chosen)


def under(policy: Array, *tables: Float[Array, "... actions #lanes"]) -> Arrays:
    """Each table's entry at the policy's action, or its mean under a random policy."""
    if not is_random(policy):
        policy = policy[..., None, :] == jnp.arange(tables[0].shape[-2], dtype=jnp.int32)[:, None]
    return sums(len(tables), lambda weight, *entries: tuple(weight * entry for entry in entries), policy, *tables)


def _worst(worst: Array, bounds: Bracket, optimal: Array, steps_left: Array) -> Float[Array, "states lanes"]:
    """A miss within the rounding error of the backward pass does not count, nor does a bound that is NaN."""
    rounding = ROUNDINGS * jnp.finfo(optimal.dtype).eps * steps_left.astype(optimal.dtype) * optimal
    for miss in (optimal - bounds.upper, bounds.lower - optimal):
        worst = jnp.where((miss > rounding) & (miss > worst), miss, worst)
    return worst
