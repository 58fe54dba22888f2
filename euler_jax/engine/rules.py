"""The elementwise rules of a run. JAX calls them and kernels inline them, so every backend has the same ones.

A choice by `where` is one instruction in a kernel, and `jnp.maximum` is several.
"""

import functools
from collections.abc import Collection
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from euler_jax.agents import Agent, Backup, Bracket, CountAgent, Moments
from euler_jax.checks import InputError, suggest
from euler_jax.engine import noise

ROUNDINGS = 4  # that a bound may be off by for each step, without counting as broken


def is_random(policy: Any) -> bool:
    """Tell whether a policy holds probabilities instead of actions."""
    return bool(jnp.issubdtype(policy.dtype, jnp.floating))


def plays_at_random(agent: CountAgent) -> bool:
    return agent.exploration is not None or agent.tie_break == "shared"


def has_certificate(agent: CountAgent) -> bool:
    """Tell whether the agent bounds its own error: by a formula of its own, or by the distance between two bounds."""
    return type(agent).certificate is not Agent.certificate or bool(agent.has_lower and agent.has_upper)


def backup_of(agent: CountAgent, prepared: Any, following: Moments) -> Backup:
    """Call the agent's `backup`, and check the form of what it returns."""
    result = agent.backup(prepared, following)
    backup = result if isinstance(result, Backup) else Backup(result)
    if not isinstance(backup.bounds, Bracket):
        raise InputError(f"{agent.name}'s backup gave a {type(backup.bounds).__name__}; return a Bracket or a Backup")
    return backup


def uncarried(name: str, carried: Collection[str]) -> InputError:
    """Return the error for `Extras.mean` of a value that no backup returns."""
    return InputError(f"extras.mean asks for {name!r}, which the backup does not carry; {suggest(name, carried)}")


def report_of(agent: Any, *arguments: Any) -> dict[str, Array]:
    report = agent.report(*arguments)
    if not isinstance(report, dict) or not all(isinstance(name, str) and name.isidentifier() for name in report):
        raise InputError(
            f"{agent.name}'s report gave {report!r:.60}; return a dict of arrays under names such as 'bonus'"
        )
    return {name: jnp.asarray(array) for name, array in report.items()}


def undeclared(extra: str) -> InputError:
    attribute = {"mean_over_arrivals": "per_step", "fewest_visits": "tracks_visits", "noise": "perturbs"}[extra]
    return InputError(f"{extra} is worked out only for agents that declare it; set {attribute} = True on the agent")


def score(upper: Array, cap: Array | float, tie_break: str) -> Array:
    """Return the number by which actions are compared."""
    return upper if tie_break == "unclipped" else jnp.where(cap < upper, cap, upper)


def random_rank(draw: Array, actions: int) -> Array:
    """Turn a draw into a rank that breaks ties. The lowest wins, and its product with `actions` fits in int32."""
    return (draw >> actions.bit_length()).astype(jnp.int32)


def beats(score: Array, best: Array, rank: Array | None = None, best_rank: Array | None = None) -> Array:
    """Tell whether an action has a higher score, or an equal score and a lower rank. Without ranks, it loses a tie."""
    return (
        score > best if rank is None or best_rank is None else (score > best) | ((score == best) & (rank < best_rank))
    )


def clip(bound: Array, floor: Array | float, cap: Array | float) -> Array:
    raised = jnp.where(floor > bound, floor, bound)
    return jnp.where(cap < raised, cap, raised)


def any_nan(*numbers: Array | float) -> Array:
    return functools.reduce(jnp.logical_or, map(jnp.isnan, numbers))


def apply_end_value(bound: Array, end_value: Array) -> Array:
    """Replace a bound by the exact value where the state is known to end the episode. `end_value` is NaN elsewhere."""
    return jnp.where(jnp.isnan(end_value), bound, end_value)


def explore(chance: Array, rate: Array | float, actions: Array | int) -> Array:
    return (1 - rate) * chance + rate / actions


def threshold(cumulative: Array, total: Array) -> Array:
    """Return the number below which a draw picks this action or an earlier one.

    Dividing by the total makes the last threshold certain, so rounding never picks an action of probability 0.
    """
    return (jnp.where(cumulative < total, cumulative / total, 1) * float(noise.CERTAIN)).astype(jnp.uint32)


def violation(worst: Array, bounds: Bracket, optimal: Array, steps_left: Array, weight: Array | None = None) -> Array:
    """Return the largest amount so far by which a bound has missed V*. A miss within rounding error does not count.

    A bound that the agent does not keep must be infinite. `weight` is discount^t, or None without a discount.
    """
    rounding = ROUNDINGS * jnp.finfo(optimal.dtype).eps * steps_left.astype(optimal.dtype) * optimal
    below, above = optimal - bounds.upper, bounds.lower - optimal
    miss = jnp.where(above > below, above, below)
    miss = jnp.where(miss > rounding, miss if weight is None else weight * miss, 0)
    return jnp.where(miss > worst, miss, worst)


def loosest(bounds: Bracket) -> Bracket:
    """Replace each NaN, which marks a bound that the agent does not keep, by an infinite bound."""
    return Bracket(*(jnp.where(jnp.isnan(b), far, b) for b, far in zip(bounds, (-jnp.inf, jnp.inf), strict=True)))


def growth(expected: Array, visits: Array) -> Array:
    """Return the share by which one episode is expected to raise a count."""
    return expected / jnp.maximum(visits, 1)


def leap_length(fastest_growth: Array, tolerance: Array, left: Array) -> Array:
    """Return the most episodes, from 1 to `left`, in which no count is expected to grow by more than the tolerance."""
    return jnp.minimum(jnp.maximum(jnp.floor(tolerance / fastest_growth), 1), left)


def round_down_to_power_of_two(count: Array) -> Array:
    """Return the largest power of two that is at most a count, or 0 for 0."""
    if not jnp.issubdtype(count.dtype, jnp.floating):
        return count  # exact runs freeze their counts at a power of two
    bits, digits = lax.bitcast_convert_type(count, f"i{count.dtype.itemsize}"), int(jnp.finfo(count.dtype).nmant)
    return lax.bitcast_convert_type(bits >> digits << digits, count.dtype)


def has_doubled(visits: Array, frozen_visits: Array) -> Array:
    """Tell whether a count has reached a further power of two since it was frozen. A leap may carry it past one."""
    power = round_down_to_power_of_two(frozen_visits)
    return (visits > frozen_visits) & (visits - power >= power)
