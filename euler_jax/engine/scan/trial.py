"""Tracing an agent once before any work: to learn the form of its results, and to identify it by its code."""

import dataclasses
import functools
import hashlib
import math
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from euler_jax.agents import Agent, Bracket, CountAgent, Episode, GeneralAgent, Pair, Setting
from euler_jax.agents.catalogue import is_built_in
from euler_jax.engine import faults, rules
from euler_jax.engine.scan import general, planner
from euler_jax.engine.scan.estimates import Estimates

_KEY = jax.ShapeDtypeStruct((2,), jnp.uint32)


def signature(agent: Agent, setting: Setting, *, reports: bool = False) -> str:
    """Return a hash of what a user's agent computes, or "" for a built-in agent.

    Compiled programs are kept under it. JAX would know an agent by its class and options alone, and go on running a
    constant or a method that has since changed.
    """
    return "" if is_built_in(agent) else hashlib.sha256(lowered(agent, setting, reports=reports).encode()).hexdigest()


def memory_signature(agent: GeneralAgent, setting: Setting) -> str:
    """Return a hash of `start` and `update`, which make a general agent's memory."""

    def learn(agent: GeneralAgent, setting: Setting, episode: Episode) -> Any:
        first = jax.tree.map(jnp.asarray, agent.start(setting))
        return jax.tree.leaves((first, general.update(agent, setting, first, episode)))

    told = general.presented(agent, setting)
    return hashlib.sha256(_program_text(learn, agent, told, general.blank_episode(setting)).encode()).hexdigest()


def lowered(agent: Agent, setting: Setting, *, reports: bool = False) -> str:
    """Return the text of a program that calls each of the agent's methods, with the constants that they read."""
    return _program_text(functools.partial(_call_everything, reports=reports), agent, setting, _KEY)


def report_shapes(agent: Agent, setting: Setting) -> dict[str, tuple[int, ...]]:
    """Return the shape of each array that one run of the agent reports."""
    reports, _ = jax.eval_shape(functools.partial(_call_everything, reports=True), agent, setting, _KEY)
    return {name: array.shape[: -1 if isinstance(agent, CountAgent) else None] for name, array in reports.items()}


def largest_array(agent: Agent, setting: Setting) -> int:
    """Count the entries of the largest array that one run of the agent makes, if only for a moment."""
    shapes = re.findall(r"tensor<((?:\d+x)+)", lowered(agent, setting))
    return max((math.prod(map(int, shape.split("x")[:-1])) for shape in set(shapes)), default=1)


def has_certificate(agent: Agent, setting: Setting) -> bool:
    """Tell whether an agent of any kind bounds its own error, by a formula of its own or by keeping both bounds."""
    if isinstance(agent, CountAgent):
        return rules.has_certificate(agent)
    assert isinstance(agent, GeneralAgent)
    with faults.tracing(agent):
        proposal = general.proposal_form(agent, setting)
    return type(agent).certificate is not Agent.certificate or not (proposal.upper is None or proposal.lower is None)


def _program_text(function: Callable[..., Any], agent: Agent, *inputs: Any) -> str:
    with faults.tracing(agent):
        # A new function each time, or JAX would hand back the trace that it has kept.
        traced = jax.jit(lambda *each: function(*each)).trace(agent, *inputs)
        return traced.lower(lowering_platforms=("cpu",)).as_text()  # the same text with and without a GPU


def _call_everything(agent: Agent, setting: Setting, key: jax.Array, *, reports: bool) -> tuple[Any, Any]:
    """Return the agent's report, if it is wanted, and all else that it computes."""
    floats = setting.planned_episodes.dtype
    if isinstance(agent, GeneralAgent):
        memory = general.update(agent, setting, general.first_memory(agent, setting), general.blank_episode(setting))
        steps = general.propose(agent, setting, memory, key)
        certificate = agent.certificate(Bracket(*jnp.zeros((2, 1), floats)), {}, setting)
        return general.report(agent, setting, memory) if reports else None, (memory, steps, certificate)
    assert isinstance(agent, CountAgent)
    numbers = jnp.zeros((setting.states, setting.actions, 1), floats)
    pair = Pair(visits=numbers, mean_reward=numbers, reward_variance=numbers)
    knowledge = planner.Knowledge(Estimates(numbers[..., None].astype(jnp.int32), numbers[..., None], pair))
    if agent.per_step or setting.stage_dependent:
        knowledge = knowledge._replace(arrivals=jnp.zeros((setting.horizon, setting.states, 1), floats))
    in_a_lane = dataclasses.replace(setting, mask=None if setting.mask is None else setting.available[..., None])
    parts = planner.Planner(agent, knowledge, in_a_lane, key[:, None], reports=reports)
    first, steps, _ = planner.plan(parts)
    bounds, carried = jax.tree.map(lambda table: table[0], (first.bounds, first.carried))
    certificate = agent.certificate(bounds, carried, parts.setting)
    return steps.reports, (first, steps, certificate)
