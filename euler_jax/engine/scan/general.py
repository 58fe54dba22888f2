"""Running general agents, which are written for one run, over the lanes of a tile.

Their memory has its runs on the first axis. `vmap` moves them there for every lookup, which would copy whole tables.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

from euler_jax.agents import Agent, Bracket, Episode, GeneralAgent, Proposal, Setting, VisitAgent
from euler_jax.agents.base import NO_ACTION
from euler_jax.agents.catalogue import is_built_in
from euler_jax.checks import InputError
from euler_jax.engine import noise, overflow, rules
from euler_jax.engine.faults import Cause
from euler_jax.engine.noise import Stream, Use
from euler_jax.engine.scan.choice import action_probabilities
from euler_jax.engine.scan.planner import Scorer, Step, Values, backward_scan
from euler_jax.engine.scan.rollout import Path, trajectory
from euler_jax.engine.scan.vector_ops import gather, is_shared, total
from euler_jax.engine.state import Runs, Tile

Result = TypeVar("Result")
_NO_KEY = np.zeros(2, np.uint32)
_SUM_TOLERANCE = 1e-4  # of a policy's probabilities: well above float32's rounding, and too small to show in a regret
_LEAST_WEIGHT = 1e-30  # that a bound is divided by, so that it stays finite in float32


def watched(agent: Agent, function: Callable[[], Result]) -> tuple[Result, Array | None]:
    """Call an agent's code, and return its result with `Cause.OVERFLOW` or 0. A built-in agent is not watched."""
    if is_built_in(agent):
        return function(), None
    result, wrapped = overflow.watched(function)
    return result, jnp.where(wrapped, jnp.int32(Cause.OVERFLOW), 0)


# Agents that know nothing of discounts


def _needs_folding(agent: GeneralAgent, setting: Setting) -> bool:
    """Tell whether the model is discounted, and neither the agent nor `VisitAgent`'s own methods allow for that."""
    inherits = (getattr(type(agent), name) is getattr(VisitAgent, name) for name in ("start", "plan", "update"))
    return setting.largest_value is not None and not agent.knows_discount and not all(inherits)


def presented(agent: GeneralAgent, setting: Setting) -> Setting:
    """Return the setting as this agent is told it: plain and stage-dependent, if the discount must be folded in."""
    if not _needs_folding(agent, setting):
        return setting
    plain: Any = {"discount": 1.0, "terminal_value": None, "end_terminal_value": 0.0, "largest_value": None}
    return dataclasses.replace(setting, stage_dependent=True, ceiling=0, **plain)


class _Folding(NamedTuple):
    """One run's discounted task, restated as a plain sum of rewards in [0, 1].

    Step t pays weight[t] (reward - idle_reward), and the last step adds the weighted terminal value, measured from
    that of an episode that has ended. So every step after an end still pays the same. The result is then rescaled
    from the range [low, low + span].
    """

    weight: Float[Array, " horizon+1"]
    terminal: Float[Array, " states"]
    idle_reward: Array
    end_terminal_value: Array | float
    low: Array
    span: Array

    @classmethod
    def of(cls, setting: Setting, idle_reward: Array) -> "_Folding":
        weight = setting.discount ** jnp.arange(setting.horizon + 1, dtype=setting.planned_episodes.dtype)
        terminal = weight[-1] * (jnp.asarray(setting.terminal_value) - setting.end_terminal_value)
        low = jnp.minimum(-idle_reward, terminal.min() - weight[-2] * idle_reward)
        high = jnp.maximum(1 - idle_reward, terminal.max() + weight[-2] * (1 - idle_reward))
        return cls(weight, terminal, idle_reward, setting.end_terminal_value, low, high - low)

    def fold(self, episode: Episode) -> Episode:
        rewards = self.weight[:-1] * (episode.rewards - self.idle_reward)
        rewards = rewards.at[-1].add(jnp.where(episode.terminated, 0, self.terminal[episode.states[-1]]))
        rewards = jnp.where(episode.taken, (rewards - self.low) / self.span, 0)
        return episode._replace(rewards=rewards, idle_reward=-self.low / self.span)

    def unfold(self, proposal: Proposal) -> Proposal:
        """Convert bounds back to values that are discounted to their own step."""
        weight = self.weight[:-1, None]
        steps_left = jnp.arange(len(weight), 0, -1, dtype=weight.dtype)[:, None]
        ended = self.idle_reward * weight.cumsum(axis=0)[::-1] + self.weight[:0:-1, None] * self.end_terminal_value
        # A negative `low` cancels part of the bound. What that costs in precision must not count as a violation.
        rounding = -rules.ROUNDINGS * jnp.finfo(weight.dtype).eps * steps_left**2 * self.low

        def convert(bound: Array | None, outward: int) -> Array | None:
            if bound is None:
                return None
            weighted = bound * self.span + steps_left * self.low + outward * rounding
            return ended + weighted / jnp.maximum(weight, _LEAST_WEIGHT)

        return Proposal(proposal.policy, convert(proposal.upper, 1), convert(proposal.lower, -1))


# One run


def first_memory(agent: GeneralAgent, setting: Setting) -> Any:
    """Return the agent's first memory, if its update keeps that form. A Python number takes the update's type."""
    first = jax.tree.map(jnp.asarray, agent.start(presented(agent, setting)))
    later = jax.eval_shape(lambda: update(agent, setting, first, blank_episode(setting)))
    if jax.tree.structure(first) == jax.tree.structure(later):
        first = jax.tree.map(
            lambda a, b: a.astype(jnp.result_type(a, b)) if jax.typeof(a).weak_type else a, first, later
        )
    before, after = (jax.tree.map(lambda table: f"{table.dtype}{table.shape}", one) for one in (first, later))
    if before != after:
        raise InputError(f"{agent.name}'s update turned a memory of {before} into {after}; it must keep its form")
    return first


def propose(agent: GeneralAgent, setting: Setting, memory: Any, key: Array, idle_reward: Any = 0.0) -> Step:
    """Return one run's validated plan, with a leading axis of steps and no axis of lanes."""
    proposal, wrapped = _proposal(agent, setting, memory, key, idle_reward)
    proposal, mask = jax.tree.map(lambda table: table[..., None], (proposal, setting.mask))
    steps = jax.tree.map(lambda table: table[..., 0], _validate(proposal, mask, setting))
    return steps if wrapped is None else steps._replace(fault=jnp.maximum(steps.fault, wrapped))


def update(agent: GeneralAgent, setting: Setting, memory: Any, episode: Episode, key: Any = _NO_KEY) -> Any:
    """Return the memory after an episode. `key` is the run's own, which a mere trace can do without."""
    if _needs_folding(agent, setting):
        episode = _Folding.of(setting, episode.idle_reward).fold(episode)
    setting = dataclasses.replace(presented(agent, setting), key=_fresh_key(key, setting, Use.UPDATE))
    return agent.update(memory, episode, setting)


def report(agent: GeneralAgent, setting: Setting, memory: Any) -> dict[str, Array]:
    """Return the agent's report on one memory."""
    arrays = rules.report_of(agent, memory, presented(agent, setting))
    return {name: array.astype(setting.planned_episodes.dtype) for name, array in arrays.items()}


def blank_episode(setting: Setting) -> Episode:
    """Return an episode of full length that holds zeros, for tracing."""
    steps, floats = jnp.zeros(setting.horizon, jnp.int32), setting.planned_episodes.dtype
    return Episode(
        states=jnp.zeros(setting.horizon + 1, jnp.int32),
        actions=steps,
        rewards=steps.astype(floats),
        taken=jnp.ones(setting.horizon, bool),
        terminated=jnp.asarray(False),
        idle_reward=jnp.zeros((), floats),
    )


def proposal_form(agent: GeneralAgent, setting: Setting) -> Proposal:
    """Return the shapes and types of the agent's plans, with None for a bound that it does not keep."""

    def first(agent: GeneralAgent, setting: Setting) -> Proposal:
        return _proposal(agent, setting, agent.start(presented(agent, setting)), jnp.zeros(2, jnp.uint32), 0.0)[0]

    return jax.eval_shape(first, agent, setting)


def _proposal(
    agent: GeneralAgent, setting: Setting, memory: Any, key: Array, idle_reward: Any
) -> tuple[Proposal, Array | None]:
    told, fresh = presented(agent, setting), _fresh_key(key, setting, Use.PLAN)
    proposal, wrapped = watched(agent, lambda: _check_form(agent, agent.plan(memory, told, fresh), setting))
    return _Folding.of(setting, idle_reward).unfold(proposal) if _needs_folding(agent, setting) else proposal, wrapped


def _fresh_key(key: UInt32[Array, "2"], setting: Setting, use: Use) -> Array:
    words = jnp.concatenate(noise.words(jnp.asarray(key)[:, None], setting.episode, np.uint32(use)))
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def _check_form(agent: GeneralAgent, proposal: Any, setting: Setting) -> Proposal:
    """Refuse a plan of the wrong type or shape, and convert its arrays to the engine's types."""
    if not isinstance(proposal, Proposal):
        raise InputError(
            f"{agent.name}'s plan gave a {type(proposal).__name__}; return a Proposal, as Proposal(policy)"
        )
    proposal = Proposal(jnp.asarray(proposal.policy), *(None if b is None else jnp.asarray(b) for b in proposal[1:]))
    table, is_random = (setting.horizon, setting.states), rules.is_random(proposal.policy)
    expected = (*table, setting.actions) if is_random else table, table, table
    for name, part, shape in zip(Proposal._fields, proposal, expected, strict=True):
        if part is not None and part.shape != shape:
            raise InputError(f"{agent.name} proposed {name} of shape {part.shape}; it must be {shape}")
    floats = jax.tree.map(lambda array: array.astype(setting.planned_episodes.dtype), proposal)
    return floats if is_random else floats._replace(policy=proposal.policy.astype(jnp.int32))


def _validate(proposal: Proposal, mask: Array | None, setting: Setting) -> Step:
    """Validate a proposed policy and its bounds, state by state. The last axis of each array holds runs."""
    policy, upper, lower = proposal
    if rules.is_random(policy):
        summed = total(lambda chance: jnp.where(chance < 0, jnp.nan, chance), policy)
        fault = jnp.where(abs(summed - 1) <= _SUM_TOLERANCE, 0, Cause.PROBABILITIES)
    else:
        fault = jnp.where((policy >= 0) & (policy < setting.actions), 0, Cause.ACTION)
        fault = jnp.where(policy == NO_ACTION, Cause.NAN, fault)
    if mask is not None:
        chances = action_probabilities(policy, setting.actions, float)
        outside = total(lambda chance, is_available: jnp.where(is_available, 0, chance), chances, mask)
        fault = jnp.where(outside > 0, Cause.UNAVAILABLE, fault)
    fault = jnp.where(rules.any_nan(0.0, *jax.tree.leaves((upper, lower))), Cause.NAN, fault)
    absent = jnp.full(fault.shape, jnp.nan, setting.planned_episodes.dtype)
    return Step(Bracket(*(absent if bound is None else bound for bound in (lower, upper))), policy, fault)


# A tile of runs


def plan(
    tile: Tile, setting: Setting, memory: Any, scorer: Scorer, unroll: int
) -> tuple[tuple[Values, Step, Any], Array | None]:
    """Take each run's proposal through the backward scan. Return what the scan does, and any `Cause.OVERFLOW`."""
    keys = tile.keys[Stream.AGENT]
    proposal, wrapped = map_runs(_proposal, tile, setting, memory, keys, _idle_reward(tile, setting), out=-1)

    def step(following: Values, t: Array) -> tuple[Values, Step]:
        mask = setting.mask[t] if setting.mask is not None and setting.mask.ndim == 4 else setting.mask
        validated = _validate(jax.tree.map(lambda table: table[t], proposal), mask, setting)
        return Values(validated.bounds, {}), validated

    zero = jnp.zeros((setting.states, tile.lanes), tile.tables.optimal.dtype)
    return backward_scan(step, Values(Bracket(zero, zero), {}), setting.horizon, scorer, unroll), wrapped


def learn(tile: Tile, setting: Setting, runs: Runs, path: Path) -> Runs:
    """Update each run's memory with its episode, which is cut short at a known end."""
    played, end_value, is_end = trajectory(tile.tables, path), tile.tables.end_value, None
    if end_value is not None:  # the state after the last step is looked up at the last step
        step = jnp.minimum(jnp.arange(setting.horizon + 1, dtype=jnp.int32), setting.horizon - 1)[:, None]
        is_end = ~jnp.isnan(gather(end_value, step * setting.states + played[0]))

    def one_run(agent: GeneralAgent, setting: Setting, memory: Any, played: Any, ending: Any, key: Array) -> Any:
        seen = Episode._make((*played, *blank_episode(setting)[3:])) if ending is None else _cut_short(*played, *ending)
        return watched(agent, lambda: update(agent, setting, memory, seen, key))

    ending = None if is_end is None else (is_end, _idle_reward(tile, setting))
    memory, fault = map_runs(one_run, tile, setting, runs.memory, played, ending, tile.keys[Stream.AGENT])
    return runs._replace(
        memory=memory, failure=runs.failure if fault is None else runs.failure.add(fault, setting.episode)
    )


def map_runs(function: Callable[..., Any], tile: Tile, setting: Setting, *given: Any, out: Any = 0) -> Any:
    """Call `function(agent, setting, memory, ...)` for each lane. All that follows the memory has its lanes last."""
    axes: Any = jax.tree.map(lambda array: -1 if jnp.ndim(array) and not is_shared(array) else None, setting)
    setting = jax.tree.map(lambda array: array[..., 0] if jnp.ndim(array) and is_shared(array) else array, setting)
    in_axes = 0, axes, *(-1 if index else 0 for index in range(len(given)))
    return jax.vmap(function, in_axes, out, axis_size=tile.lanes)(tile.agent, setting, *given)


def _idle_reward(tile: Tile, setting: Setting) -> Float[Array, " lanes"]:
    """Return the rescaled reward of a step after a known end, or 0 if the model has no known end."""
    idle = jnp.zeros(tile.lanes, tile.tables.optimal.dtype)
    if tile.tables.end_value is None:
        return idle
    last = jnp.nan_to_num(jnp.nanmax(tile.tables.end_value[-1], axis=0))
    return jnp.clip(idle + last - setting.discount * setting.end_terminal_value, 0, 1)


def _cut_short(states: Array, actions: Array, rewards: Array, is_end: Array, idle_reward: Array) -> Episode:
    taken = ~is_end[:-1]
    kept = states * jnp.append(True, taken), actions * taken, jnp.where(taken, rewards, 0)
    return Episode(*kept, taken, is_end.any(), idle_reward)
