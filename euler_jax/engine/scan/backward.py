"""The scan over steps (Algorithm 1, lines 3 to 15): the agent plans each step, and the true model scores it at once.

The planning sees only the estimates, and nothing of the true model.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, UInt32

from euler_jax.agents import Bracket, CountAgent, GeneralAgent, Pair, Setting
from euler_jax.engine import faults, noise, rules
from euler_jax.engine.noise import Stream
from euler_jax.engine.scan import general
from euler_jax.engine.scan.choice import chances_of, choose, share, under
from euler_jax.engine.scan.estimates import Estimates, Steps, estimate
from euler_jax.engine.scan.lanes import is_shared, maximum, minimum, pick, together, total
from euler_jax.engine.scan.moments import StepExtras, moments
from euler_jax.engine.state import Runs, Tile
from euler_jax.engine.tables import Tables

# From the bounds [states, lanes] after a step, and that step's index: its own bounds, its policy, and where a value
# was NaN.
PlanStep = Callable[[Bracket, Array], tuple[Bracket, Array, Array | bool]]

_MOST_UNROLLED = 24  # outcomes of one state, over all its actions, for which `fold` over the actions is vectorised


class ScoredPlan(NamedTuple):
    """One episode's plan and what it is worth.

    Attributes:
        policy: Actions [horizon, states, lanes], or their probabilities [horizon, states, actions, lanes].
        first: The bounds at the first step.
        bounds: The bounds at every step, if they were asked for.
        regret: The policy's regret from each first state.
        violation: The most by which lower <= V* <= upper fails anywhere; 0 if it holds.
        fault: A `Cause` if the plan is unsound, and otherwise 0.
    """

    policy: Array
    first: Bracket
    bounds: Bracket | None
    regret: Float[Array, "states lanes"]
    violation: Float[Array, " lanes"]
    fault: Int[Array, " lanes"]


class _Carry(NamedTuple):
    bounds: Bracket
    regret: Float[Array, "states lanes"]
    violation: Float[Array, "states lanes"]  # NaN once a value has been: a flag would cost a loop of its own
    true: dict[str, Array]  # the step's own tables, fetched ahead: a loop that slices them is not vectorised


def plan_and_score(tile: Tile, runs: Runs, episode: Array, unroll: int = 1) -> ScoredPlan:
    agent, tables, setting, key = tile.agent, tile.tables, tile.setting(episode), tile.keys[Stream.AGENT]
    if isinstance(agent, CountAgent):
        plan_step, fault = _planner(agent, estimate(runs.counts, tables)._replace(told=tables.told), setting, key), 0
    else:
        assert isinstance(agent, GeneralAgent)
        *plan, fault = general.plan(agent, runs.memory, setting, key)
        plan_step = _handed_over(plan, lambda bounds, policy: (bounds, policy, False))

    def true(index: Array | int) -> dict[str, Array]:
        return {name: getattr(tables, name)[index] for name in ("gaps", *("probability", "successor") * tables.staged)}

    def step(after: _Carry, index: Array) -> tuple[_Carry, tuple[Array, Bracket | None]]:
        bounds, policy, is_nan = plan_step(after.bounds, index)
        regret = _regret(tables._replace(**after.true), policy, after.regret)
        violation = rules.violation(after.violation, bounds, tables.optimal[index], setting.horizon - index)
        violation = jnp.where(is_nan, jnp.nan, violation)
        return _Carry(bounds, regret, violation, true(index - 1)), (policy, runs.plan and bounds)

    zero, steps = jnp.zeros((setting.states, tile.lanes), tables.optimal.dtype), _steps(setting)
    end = _Carry(Bracket(zero, zero), zero, zero, true(-1))
    first, (policy, bounds) = lax.scan(step, end, steps, reverse=True, unroll=unroll)
    violation = maximum(first.violation)
    return ScoredPlan(policy, first.bounds, bounds, first.regret, violation, fault + faults.if_nan(violation))


def plan_alone(agent: CountAgent, estimates: Estimates, setting: Setting, key: Array) -> tuple[Bracket, Array, Array]:
    """One run's bounds and policy at every step, and its fault, from estimates with one lane and with no model."""
    in_a_lane = dataclasses.replace(setting, mask=None if setting.mask is None else setting.available[..., None])
    plan_step = _planner(agent, estimates, in_a_lane, key[:, None])

    def step(following: Bracket, index: Array) -> tuple[Bracket, tuple]:
        planned = plan_step(following, index)
        return planned[0], planned

    zero = jnp.zeros((setting.states, 1))
    _, (*plan, is_nan) = lax.scan(step, Bracket(zero, zero), _steps(setting), reverse=True)
    bounds, policy = jax.tree.map(lambda table: table[..., 0], plan)
    return bounds, policy, jnp.where(jnp.any(is_nan), faults.Cause.NAN, 0)


def at_start(bounds: Bracket, tables: Tables) -> Bracket:
    """Bounds at the first step, averaged over the start distribution."""
    return Bracket(*(total(jnp.multiply, bound, tables.start) for bound in bounds))


def _regret(tables: Tables, policy: Array, following: Array) -> Float[Array, "states lanes"]:
    """D_t(s) = gap_t(s, pi) + p . D_{t+1}.

    Unlike V* - V^pi it is never negative, is exactly 0 for an optimal policy, and keeps its relative precision.
    """

    def later(probability: Array, successor: Array) -> Array:
        return total(lambda chance, state: chance * pick(following, state), probability, successor)

    # Three orders of one sum. They differ only in speed, since choosing an action adds exact zeros.
    gaps, lists = tables.gaps, (tables.probability, tables.successor)
    if rules.is_random(policy) or (is_shared(tables.successor) and tables.successor[0].size > _MOST_UNROLLED):
        return under(policy, gaps + later(*lists))[0]
    if is_shared(tables.successor):
        return lax.add(*under(policy, gaps, later(*lists)))
    chosen = under(policy[:, None], *(jnp.swapaxes(table, 1, 2) for table in lists))  # before the dear lookups
    return under(policy, gaps)[0] + later(*chosen)


class _Values(NamedTuple):
    """What one step hands to the step before it."""

    bounds: Bracket
    fewest_visits: Float[Array, " lanes"] | None = None


class _Row(NamedTuple):
    """One step's own counts and noise, for the agents that need them."""

    counted: Any = None
    noise: Array | None = None


def _planner(agent: CountAgent, estimates: Estimates, setting: Setting, key: UInt32[Array, "2 lanes"]) -> PlanStep:
    """The body of the scan over steps. `key` serves the agent's own draws."""
    by_step, steps = None if agent.pools_steps and not setting.stage_dependent else estimates.steps, _steps(setting)
    step, dtype = _backup(agent, estimates, setting, key, by_step), estimates.frequency.dtype

    def declared(bounds: Bracket, policy: Array) -> tuple[Bracket, Array, Array]:
        kept = zip(bounds, (agent.has_lower, agent.has_upper), strict=True)
        is_nan = rules.any_nan(*bounds[not agent.has_lower :])
        return Bracket(*(bound if keep else jnp.full_like(bound, jnp.nan) for bound, keep in kept)), policy, is_nan

    def plain_step(following: Bracket, index: Array) -> tuple[Bracket, Array, Array]:
        values, policy = step(_Values(following), _Row(), index)
        return declared(values.bounds, policy)

    if agent.has_upper and not (by_step or agent.tracks_visits or agent.perturbs):
        return plain_step

    # The caller's scan carries only the declared bounds, so an agent that needs more plans in a scan of its own.
    def row(index: Array) -> _Row:
        counted = jax.tree.map(lambda table: table[index], by_step.tables) if by_step else None
        return _Row(counted, _normals(setting, key, index).astype(dtype) if agent.perturbs else None)

    def own_step(after: tuple[_Values, _Row], index: Array) -> tuple[tuple[_Values, _Row], tuple[Bracket, Array]]:
        values, policy = step(*after, index)
        # Fetched a step ahead: a loop that also slices tables or draws numbers is not vectorised.
        return (values, row(index - 1)), (values.bounds, policy)

    zero = jnp.zeros((setting.states, estimates.frequency.shape[-1]), dtype)
    end = _Values(Bracket(zero, zero), zero[0] + jnp.inf if agent.tracks_visits else None)
    _, plan = lax.scan(own_step, (end, row(steps[-1])), steps, reverse=True)
    return _handed_over(plan, declared)


def _handed_over(plan: Any, finish: Callable[[Bracket, Array], Any]) -> PlanStep:
    """A plan that was made whole, a step at a time."""
    return lambda following, index: finish(*jax.tree.map(lambda table: table[index], plan))


def _backup(
    agent: CountAgent, estimates: Estimates, setting: Setting, key: UInt32[Array, "2 lanes"], by_step: Steps | None
) -> Callable[[_Values, _Row, Array], tuple[_Values, Array]]:
    mask_by_step = setting.mask is not None and setting.mask.ndim == 4

    def prepare(pair: Pair, mask: Array | None) -> Any:
        return agent.prepare(pair, dataclasses.replace(setting, mask=np.True_ if mask is None else mask))

    once = None if by_step or mask_by_step else prepare(estimates.pair, setting.mask)

    def step(after: _Values, row: _Row, index: Array) -> tuple[_Values, Array]:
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
        prepared = prepare(now.pair, mask) if by_step or mask_by_step else once
        values = rules.bracket_of(agent, prepared, moments(now, following, steps_left, extras))
        values = Bracket(*(jnp.broadcast_to(bound, now.pair.visits.shape).astype(steps_left.dtype) for bound in values))
        limits = agent.limits(steps_left, setting)
        if agent.tie_break == "shared":
            bounds, policy = share(values, *limits, mask)
        else:
            bounds, policy = choose(agent.tie_break, values, *limits, lambda: _draws(setting, key, index), mask)
        bounds = bounds._replace(upper=jnp.where(rules.any_nan(*limits), jnp.nan, bounds.upper))
        told = None if estimates.told is None else estimates.told[index]
        if told is not None:
            bounds = Bracket(*(rules.told_or(bound, told) for bound in bounds))
        if agent.exploration is None and after.fewest_visits is None:
            return _Values(bounds), policy

        chances = chances_of(policy, setting.actions, steps_left.dtype)
        fewest = after.fewest_visits
        if fewest is not None:
            played = chances > 0 if told is None else (chances > 0) & jnp.isnan(told)[:, None]
            fewest = jnp.minimum(fewest, minimum(minimum(jnp.where(played, now.pair.visits, jnp.inf))))
        if agent.exploration is not None:
            offered = setting.actions if mask is None else mask.sum(axis=1, keepdims=True).astype(chances.dtype)
            policy = rules.explore(chances, agent.exploration, offered)
            policy = policy if mask is None else jnp.where(mask, policy, 0)
        return _Values(bounds, fewest), policy

    return step


def _steps(setting: Setting) -> Array:
    return jnp.arange(setting.horizon, dtype=jnp.int32)


def _draws(setting: Setting, key: UInt32[Array, "2 lanes"], index: Array) -> UInt32[Array, "states actions lanes"]:
    pair = jnp.arange(setting.states * setting.actions, dtype=jnp.int32).reshape(setting.states, setting.actions, 1)
    return noise.tie_draw(key, setting.episode, index, pair, pair.size)


def _normals(setting: Setting, key: UInt32[Array, "2 lanes"], index: Array) -> Float[Array, "states actions lanes"]:
    pairs = setting.states * setting.actions
    counter = jnp.arange(noise.normal_counters(pairs), dtype=jnp.int32)[:, None]
    both = together(noise.normals(*together(noise.normal_words(key, setting.episode, index, counter, pairs))))
    return jnp.concatenate(both)[:pairs].reshape(setting.states, setting.actions, -1)
