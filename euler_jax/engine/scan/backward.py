"""The scan over steps (Algorithm 1, line 3): the agent plans each step, and the true model scores it at once."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from euler_jax.agents import Bracket, CountAgent, Setting
from euler_jax.engine import rules
from euler_jax.engine.noise import Stream
from euler_jax.engine.scan import general
from euler_jax.engine.scan.choice import under
from euler_jax.engine.scan.estimates import Estimates, estimate
from euler_jax.engine.scan.lanes import is_shared, maximum, minimum, pick, total
from euler_jax.engine.scan.planner import Step, planner, steps_of
from euler_jax.engine.state import Runs, Tile
from euler_jax.engine.tables import Tables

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
        reports: A count-based agent's, if they were asked for.
    """

    policy: Array
    first: Bracket
    bounds: Bracket | None
    regret: Float[Array, "states lanes"]
    violation: Float[Array, " lanes"]
    fault: Int[Array, " lanes"]
    reports: dict[str, Array] | None


class _Carry(NamedTuple):
    bounds: Bracket
    regret: Float[Array, "states lanes"]
    violation: Float[Array, "states lanes"]  # or minus a `Cause`, which in an array of its own would cost a loop
    true: dict[str, Array]  # the step's own tables, fetched ahead: a loop that slices them is not vectorised


def plan_and_score(tile: Tile, runs: Runs, episode: Array, unroll: int = 1) -> ScoredPlan:
    agent, tables, setting, key = tile.agent, tile.tables, tile.setting(episode), tile.keys[Stream.AGENT]
    if isinstance(agent, CountAgent):
        estimates = estimate(runs.counts, tables)._replace(end_value=tables.end_value)
        plan_step, overflow = planner(agent, estimates, setting, key, bool(runs.records.reports)), None
    else:
        plan_step, overflow = general.plan(tile, runs.memory, episode)

    def true(index: Array | int) -> dict[str, Array]:
        return {
            name: getattr(tables, name)[index]
            for name in ("gaps", *("probability", "successor") * tables.stage_dependent)
        }

    def step(after: _Carry, index: Array) -> tuple[_Carry, tuple]:
        bounds, policy, reports, fault = plan_step(after.bounds, index)
        regret = _regret(tables._replace(**after.true), policy, after.regret)
        violation = rules.violation(
            after.violation, rules.loosest(bounds), tables.optimal[index], setting.horizon - index
        )
        violation = jnp.where(after.violation < 0, after.violation, jnp.where(fault > 0, -fault, violation))
        return _Carry(bounds, regret, violation, true(index - 1)), (policy, runs.plan and bounds, reports)

    zero, steps = jnp.zeros((setting.states, tile.lanes), tables.optimal.dtype), steps_of(setting)
    end = _Carry(Bracket(zero, zero), zero, zero, true(-1))
    first, (policy, bounds, reports) = lax.scan(step, end, steps, reverse=True, unroll=unroll)
    fault = jnp.maximum(-minimum(first.violation).astype(jnp.int32), 0 if overflow is None else overflow)
    return ScoredPlan(policy, first.bounds, bounds, first.regret, maximum(first.violation), fault, reports)


def plan_alone(agent: CountAgent, estimates: Estimates, setting: Setting, key: Array) -> tuple[Bracket, Array, Array]:
    """One run's bounds and policy at every step, and its fault, from estimates with one lane and with no model."""
    plan = steps_alone(agent, estimates, setting, key, reports=False)
    bounds, policy = jax.tree.map(lambda table: table[..., 0], plan[:2])
    return bounds, policy, plan.fault.max()


def steps_alone(agent: CountAgent, estimates: Estimates, setting: Setting, key: Array, *, reports: bool) -> Step:
    in_a_lane = dataclasses.replace(setting, mask=None if setting.mask is None else setting.available[..., None])
    plan_step = planner(agent, estimates, in_a_lane, key[:, None], reports)

    def step(following: Bracket, index: Array) -> tuple[Bracket, Step]:
        planned = plan_step(following, index)
        return planned.bounds, planned

    zero = jnp.zeros((setting.states, 1))
    return lax.scan(step, Bracket(zero, zero), steps_of(setting), reverse=True)[1]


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
