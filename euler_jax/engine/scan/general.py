"""General agents, written for one run, mapped over the lanes of a tile.

Their memory has its runs on the first axis. `vmap` moves them there for every lookup, which would copy whole tables.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt32

from euler_jax.agents import Agent, Bracket, Episode, GeneralAgent, Proposal, Setting
from euler_jax.agents.catalogue import is_built_in
from euler_jax.agents.protocols import NO_ACTION
from euler_jax.checks import InputError
from euler_jax.engine import noise, overflow
from euler_jax.engine.faults import Cause
from euler_jax.engine.noise import Stream, Use
from euler_jax.engine.rules import any_nan, is_random, report_of
from euler_jax.engine.scan.choice import chances_of
from euler_jax.engine.scan.lanes import is_shared, pick, total
from euler_jax.engine.scan.planner import PlanStep, Step
from euler_jax.engine.scan.rollout import Path, trajectory
from euler_jax.engine.state import Runs, Tile

Result = TypeVar("Result")
_NO_KEY = np.zeros(2, np.uint32)
_SUM_TOLERANCE = 1e-4  # of a policy's probabilities: well above float32's rounding, and too small to show in a regret


def watched(agent: Agent, function: Callable[[], Result]) -> tuple[Result, Array | None]:
    """What a call of the agent gives, and `Cause.OVERFLOW` or 0. Built-in agents are not watched, and have None."""
    if is_built_in(agent):
        return function(), None
    result, wrapped = overflow.watched(function)
    return result, jnp.where(wrapped, jnp.int32(Cause.OVERFLOW), 0)


def propose(
    agent: GeneralAgent, memory: Any, setting: Setting, key: UInt32[Array, "2"]
) -> tuple[Bracket, Array, Array]:
    """One run's bounds (NaN where it keeps none), its policy, and a `Cause` or 0 for each step and state."""
    proposal, wrapped = _proposed(agent, setting, memory, key)
    in_a_lane, mask = jax.tree.map(lambda table: table[..., None], (proposal, setting.mask))
    step = _examined(in_a_lane, mask, setting)
    bounds, policy, fault = jax.tree.map(lambda table: table[..., 0], (step.bounds, step.policy, step.fault))
    return bounds, policy, fault if wrapped is None else jnp.maximum(fault, wrapped)


def _proposed(agent: GeneralAgent, setting: Setting, memory: Any, key: Array) -> tuple[Proposal, Array | None]:
    fresh = _fresh(key, setting, Use.PLAN)
    return watched(agent, lambda: _checked(agent, agent.plan(memory, setting, fresh), setting))


def updated(agent: GeneralAgent, memory: Any, episode: Episode, setting: Setting, key: Any = _NO_KEY) -> Any:
    """The memory after an episode. `key` is the run's own, which a mere trace can do without."""
    return agent.update(memory, episode, dataclasses.replace(setting, key=_fresh(key, setting, Use.UPDATE)))


def _fresh(key: UInt32[Array, "2"], setting: Setting, use: Use) -> Array:
    words = jnp.concatenate(noise.words(jnp.asarray(key)[:, None], setting.episode, np.uint32(use)))
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def _examined(proposal: Proposal, mask: Array | None, setting: Setting) -> Step:
    """Of arrays with their lanes last. It is elementwise in the states, so within the scan it costs almost nothing."""
    policy, upper, lower = proposal
    if is_random(policy):
        summed = total(lambda chance: jnp.where(chance < 0, jnp.nan, chance), policy)
        fault = jnp.where(abs(summed - 1) <= _SUM_TOLERANCE, 0, Cause.PROBABILITIES)
    else:
        fault = jnp.where((policy >= 0) & (policy < setting.actions), 0, Cause.ACTION)
        fault = jnp.where(policy == NO_ACTION, Cause.NAN, fault)
    if mask is not None:
        outside = total(lambda chance, has: jnp.where(has, 0, chance), chances_of(policy, setting.actions, float), mask)
        fault = jnp.where(outside > 0, Cause.UNAVAILABLE, fault)
    fault = jnp.where(any_nan(0.0, *jax.tree.leaves((upper, lower))), Cause.NAN, fault)
    absent = jnp.full(fault.shape, jnp.nan, setting.planned_episodes.dtype)
    return Step(Bracket(*(absent if bound is None else bound for bound in (lower, upper))), policy, None, fault)


def _checked(agent: GeneralAgent, proposal: Any, setting: Setting) -> Proposal:
    if not isinstance(proposal, Proposal):
        raise InputError(
            f"{agent.name}'s plan gave a {type(proposal).__name__}; return a Proposal, as Proposal(policy)"
        )
    proposal = Proposal(jnp.asarray(proposal.policy), *(None if b is None else jnp.asarray(b) for b in proposal[1:]))
    table = (setting.horizon, setting.states)
    expected = (*table, setting.actions) if is_random(proposal.policy) else table, table, table
    for name, part, shape in zip(Proposal._fields, proposal, expected, strict=True):
        if part is not None and part.shape != shape:
            raise InputError(f"{agent.name} proposed {name} of shape {part.shape}; it must be {shape}")
    floats = jax.tree.map(lambda array: array.astype(setting.planned_episodes.dtype), proposal)
    return floats if is_random(proposal.policy) else floats._replace(policy=proposal.policy.astype(jnp.int32))


def blank_episode(setting: Setting) -> Episode:
    steps, floats = jnp.zeros(setting.horizon, jnp.int32), setting.planned_episodes.dtype
    whole = jnp.ones(setting.horizon, bool), jnp.asarray(False), jnp.zeros((), floats)
    return Episode(jnp.zeros(setting.horizon + 1, jnp.int32), steps, steps.astype(floats), *whole)


def first_memory(agent: GeneralAgent, setting: Setting) -> Any:
    """The agent's start, if its update keeps that form. A plain Python number takes the type that the update gives."""
    first = jax.tree.map(jnp.asarray, agent.start(setting))
    later = jax.eval_shape(lambda: updated(agent, first, blank_episode(setting), setting))
    if jax.tree.structure(first) == jax.tree.structure(later):
        first = jax.tree.map(
            lambda a, b: a.astype(jnp.result_type(a, b)) if jax.typeof(a).weak_type else a, first, later
        )
    before, after = (jax.tree.map(lambda table: f"{table.dtype}{table.shape}", one) for one in (first, later))
    if before != after:
        raise InputError(f"{agent.name}'s update turned a memory of {before} into {after}; it must keep its form")
    return first


def plays_at_random(agent: GeneralAgent, setting: Setting) -> bool:
    def first(agent: GeneralAgent, setting: Setting) -> Array:
        return propose(agent, agent.start(setting), setting, jnp.zeros(2, jnp.uint32))[1]

    return is_random(jax.eval_shape(first, agent, setting))


def report(agent: GeneralAgent, memory: Any, setting: Setting) -> dict[str, Array]:
    arrays = report_of(agent, memory, setting)
    return {name: array.astype(setting.planned_episodes.dtype) for name, array in arrays.items()}


def start(tile: Tile) -> Any:
    return _each_run(first_memory, tile, jnp.int32(1))


def plan(tile: Tile, memory: Any, episode: Array) -> tuple[PlanStep, Array | None]:
    """The plans a step at a time, and their faults as `watched` gives them."""
    proposal, wrapped = _each_run(_proposed, tile, episode, memory, tile.keys[Stream.AGENT], out=-1)

    def plan_step(following: Bracket, index: Array) -> Step:
        setting = tile._replace(tables=tile.tables.at_step(index)).setting(episode)
        return _examined(jax.tree.map(lambda table: table[index], proposal), setting.mask, setting)

    return plan_step, wrapped


def learn(tile: Tile, runs: Runs, episode: Array, path: Path) -> Runs:
    """With each memory updated by its episode, and with its report if that is recorded."""
    played, end_value, ending = trajectory(tile.tables, path), tile.tables.end_value, None
    if end_value is not None:  # the last state is looked up at the last step, where each end is worth one idle reward
        horizon, states, _ = end_value.shape
        step = jnp.minimum(jnp.arange(horizon + 1, dtype=jnp.int32), horizon - 1)[:, None]
        idle = jnp.nan_to_num(jnp.nanmax(end_value[-1], axis=0))
        ending = ~jnp.isnan(pick(end_value, step * states + played[0])), jnp.broadcast_to(idle, (tile.lanes,))

    def one_run(agent: GeneralAgent, setting: Setting, memory: Any, played: Any, ending: Any, key: Array) -> Any:
        seen = Episode._make((*played, *blank_episode(setting)[3:])) if ending is None else _cut_short(*played, *ending)
        memory, fault = watched(agent, lambda: updated(agent, memory, seen, setting, key))
        return memory, fault, runs.records.reports and report(agent, memory, setting)

    given = runs.memory, played, ending, tile.keys[Stream.AGENT]
    memory, fault, reports = _each_run(one_run, tile, episode, *given, out=(0, 0, -1))
    failure = runs.failure if fault is None else runs.failure.add(fault, episode)
    return runs._replace(memory=memory, failure=failure, records=runs.records._replace(reports=reports))


def _cut_short(states: Array, actions: Array, rewards: Array, is_end: Array, idle_reward: Array) -> Episode:
    taken = ~is_end[:-1]
    kept = states * jnp.append(True, taken), actions * taken, jnp.where(taken, rewards, 0)
    return Episode(*kept, taken, is_end.any(), idle_reward)


def _each_run(function: Callable[..., Any], tile: Tile, episode: Array, *given: Any, out: Any = 0) -> Any:
    """`function(agent, setting, memory, ...)` for each lane. All that is given after a memory has its lanes last."""
    setting = tile.setting(episode)
    axes: Any = jax.tree.map(lambda array: -1 if jnp.ndim(array) and not is_shared(array) else None, setting)
    setting = jax.tree.map(lambda array: array[..., 0] if jnp.ndim(array) and is_shared(array) else array, setting)
    in_axes = 0, axes, *(-1 if index else 0 for index in range(len(given)))
    return jax.vmap(function, in_axes, out, axis_size=tile.lanes)(tile.agent, setting, *given)
