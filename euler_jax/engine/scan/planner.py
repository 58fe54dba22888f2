"""One step of a count-based agent's plan (Algorithm 1, lines 4 to 14). It sees nothing of the true model."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, UInt32

from euler_jax.agents import Bracket, CountAgent, Pair, Setting
from euler_jax.engine import noise, rules
from euler_jax.engine.faults import Cause
from euler_jax.engine.scan.choice import chances_of, choose, share
from euler_jax.engine.scan.estimates import Estimates, Steps
from euler_jax.engine.scan.lanes import minimum, together
from euler_jax.engine.scan.moments import StepExtras, moments


class Step(NamedTuple):
    """One step of a plan. `fault` is a `Cause` or 0, for each state."""

    bounds: Bracket
    policy: Array
    reports: dict[str, Array] | None
    fault: Array


PlanStep = Callable[[Bracket, Array], Step]  # from the bounds [states, lanes] after a step, and that step's index


class _Values(NamedTuple):
    """What one step hands to the step before it."""

    bounds: Bracket
    fewest_visits: Float[Array, " lanes"] | None = None


class _Row(NamedTuple):
    """One step's own counts and noise, for the agents that need them."""

    counted: Any = None
    noise: Array | None = None


def planner(
    agent: CountAgent, estimates: Estimates, setting: Setting, key: UInt32[Array, "2 lanes"], reports: bool
) -> PlanStep:
    """The body of the scan over steps. `key` serves the agent's own draws."""
    by_step, steps = None if agent.pools_steps and not setting.stage_dependent else estimates.steps, steps_of(setting)
    if by_step and setting.stage_dependent:
        by_step = _worked_out(agent, by_step, setting)
    step, dtype = _backup(agent, estimates, setting, key, by_step, reports), estimates.frequency.dtype

    def declared(bounds: Bracket, policy: Array, reports: Any) -> Step:
        kept = zip(bounds, (agent.has_lower, agent.has_upper), strict=True)
        shown = Bracket(*(bound if keep else jnp.full_like(bound, jnp.nan) for bound, keep in kept))
        return Step(shown, policy, reports, jnp.where(rules.any_nan(*bounds[not agent.has_lower :]), Cause.NAN, 0))

    def plain_step(following: Bracket, index: Array) -> Step:
        values, *rest = step(_Values(following), _Row(), index)
        return declared(values.bounds, *rest)

    if agent.has_upper and not (by_step or agent.tracks_visits or agent.perturbs):
        return plain_step

    # The caller's scan carries only the declared bounds, so an agent that needs more plans in a scan of its own.
    def row(index: Array) -> _Row:
        counted = jax.tree.map(lambda table: table[index], by_step.tables) if by_step else None
        return _Row(counted, _normals(setting, key, index).astype(dtype) if agent.perturbs else None)

    def own_step(after: tuple[_Values, _Row], index: Array) -> tuple[tuple[_Values, _Row], tuple]:
        values, *rest = step(*after, index)
        # Fetched a step ahead: a loop that also slices tables or draws numbers is not vectorised.
        return (values, row(index - 1)), (values.bounds, *rest)

    zero = jnp.zeros((setting.states, estimates.frequency.shape[-1]), dtype)
    end = _Values(Bracket(zero, zero), zero[0] + jnp.inf if agent.tracks_visits else None)
    _, plan = lax.scan(own_step, (end, row(steps[-1])), steps, reverse=True)
    return lambda following, index: declared(*jax.tree.map(lambda table: table[index], plan))


def _masks_by_step(setting: Setting) -> bool:
    return setting.mask is not None and setting.mask.ndim == 4


def _prepare(agent: CountAgent, setting: Setting, pair: Pair, mask: Array | None) -> Any:
    return agent.prepare(pair, dataclasses.replace(setting, mask=np.True_ if mask is None else mask))


def _worked_out(agent: CountAgent, steps: Steps, setting: Setting) -> Steps:
    """With every step's estimates made and prepared before the scan, within which XLA would repeat that work.

    Only arrays can be stacked, so an agent that prepares objects of its own is left as it is.
    """
    forms = []

    def one(row: Any, mask: Array | None) -> Any:
        estimates = steps.read(row)
        leaves, structure = jax.tree.flatten(_prepare(agent, setting, estimates.pair, mask))
        forms.append((leaves, structure))
        return estimates._replace(steps=None), [leaf for leaf in leaves if isinstance(leaf, jax.Array)]

    def read(row: Any) -> Estimates:
        arrays = iter(row[1])
        prepared = structure.unflatten(next(arrays) if isinstance(leaf, jax.Array) else leaf for leaf in leaves)
        return row[0]._replace(prepared=(prepared,))

    axes = 0, 0 if _masks_by_step(setting) else None
    tables = jax.vmap(one, axes, axis_size=setting.horizon)(steps.tables, setting.mask)
    ((leaves, structure),) = forms
    stackable = all(isinstance(leaf, jax.Array) or np.isscalar(leaf) for leaf in leaves)
    return steps._replace(tables=tables, read=read) if stackable else steps


def _backup(
    agent: CountAgent,
    estimates: Estimates,
    setting: Setting,
    key: UInt32[Array, "2 lanes"],
    by_step: Steps | None,
    reports: bool,
) -> Callable[[_Values, _Row, Array], tuple[_Values, Array, Any]]:
    mask_by_step = _masks_by_step(setting)
    prepare = functools.partial(_prepare, agent, setting)
    once = None if by_step or mask_by_step else prepare(estimates.pair, setting.mask)

    def step(after: _Values, row: _Row, index: Array) -> tuple[_Values, Array, Any]:
        steps_left = (setting.horizon - index).astype(estimates.frequency.dtype)
        now = by_step.read(row.counted) if by_step else estimates
        following = after.bounds if agent.has_lower else Bracket.up_to(after.bounds.upper)
        candidates = following.upper
        if estimates.ending is not None:
            ended = jnp.full((1, 1), estimates.ending.idle_reward * (steps_left - 1))  # known, so it has no bonus
            candidates = jnp.concatenate([candidates, jnp.where(estimates.ending.seen, ended, candidates[:1])])
            following = Bracket(*(jnp.concatenate([bound, ended]) for bound in following))
        extras = StepExtras(
            successor=now.successor,
            frequency=now.frequency,
            following=following,
            candidates=candidates,
            arrivals=estimates.steps.arrivals[index] if estimates.steps else None,
            fewest=after.fewest_visits,
            normal=row.noise,
        )
        mask = setting.available[index] if mask_by_step else setting.mask
        (prepared,) = now.prepared or (prepare(now.pair, mask) if by_step or mask_by_step else once,)
        given = prepared, moments(now, following, steps_left, extras)
        asked = rules.backup_of(agent, *given).bounds, rules.report_of(agent, *given) if reports else None
        values, report = jax.tree.map(
            lambda x: jnp.broadcast_to(x, now.pair.visits.shape).astype(steps_left.dtype), asked
        )
        limits = agent.limits(steps_left, setting)
        if agent.tie_break == "shared":
            bounds, policy = share(values, *limits, mask)
        else:
            bounds, policy = choose(agent.tie_break, values, *limits, lambda: _draws(setting, key, index), mask)
        bounds = bounds._replace(upper=jnp.where(rules.any_nan(*limits), jnp.nan, bounds.upper))
        end_value = None if estimates.end_value is None else estimates.end_value[index]
        if end_value is not None:
            bounds = Bracket(*(rules.apply_end_value(bound, end_value) for bound in bounds))
        if agent.exploration is None and after.fewest_visits is None:
            return _Values(bounds), policy, report

        chances = chances_of(policy, setting.actions, steps_left.dtype)
        fewest = after.fewest_visits
        if fewest is not None:
            played = chances > 0 if end_value is None else (chances > 0) & jnp.isnan(end_value)[:, None]
            fewest = jnp.minimum(fewest, minimum(minimum(jnp.where(played, now.pair.visits, jnp.inf))))
        if agent.exploration is not None:
            offered = setting.actions if mask is None else mask.sum(axis=1, keepdims=True).astype(chances.dtype)
            policy = rules.explore(chances, agent.exploration, offered)
            policy = policy if mask is None else jnp.where(mask, policy, 0)
        return _Values(bounds, fewest), policy, report

    return step


def steps_of(setting: Setting) -> Array:
    return jnp.arange(setting.horizon, dtype=jnp.int32)


def _draws(setting: Setting, key: UInt32[Array, "2 lanes"], index: Array) -> UInt32[Array, "states actions lanes"]:
    pair = jnp.arange(setting.states * setting.actions, dtype=jnp.int32).reshape(setting.states, setting.actions, 1)
    return noise.tie_draw(key, setting.episode, index, pair, pair.size)


def _normals(setting: Setting, key: UInt32[Array, "2 lanes"], index: Array) -> Float[Array, "states actions lanes"]:
    pairs = setting.states * setting.actions
    counter = jnp.arange(noise.normal_counters(pairs), dtype=jnp.int32)[:, None]
    both = together(noise.normals(*together(noise.normal_words(key, setting.episode, index, counter, pairs))))
    return jnp.concatenate(both)[:pairs].reshape(setting.states, setting.actions, -1)
