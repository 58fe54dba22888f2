"""Tracing an agent once before any work: to refuse it early, and to know it by what it computes."""

import functools
import hashlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from euler_jax.agents import Agent, CountAgent, Episode, GeneralAgent, Pair, Setting
from euler_jax.agents.catalogue import is_built_in
from euler_jax.engine import faults
from euler_jax.engine.scan import general
from euler_jax.engine.scan.backward import steps_alone
from euler_jax.engine.scan.estimates import Estimates, Steps

_KEY = jax.ShapeDtypeStruct((2,), jnp.uint32)


def signature(agent: Agent, setting: Setting, *, reports: bool = False) -> str:
    """What compiled programs are kept under, beside the agent's class and options.

    JAX would know a user's agent by those alone, and go on running a constant or a method that has since changed.
    """
    return "" if is_built_in(agent) else hashlib.sha256(lowered(agent, setting, reports=reports).encode()).hexdigest()


def memory_signature(agent: GeneralAgent, setting: Setting) -> str:
    """A hash of `start` and `update`, which make a memory. It holds none of the engine's code."""

    def learn(agent: GeneralAgent, setting: Setting, episode: Episode) -> Any:
        first = jax.tree.map(jnp.asarray, agent.start(setting))
        return jax.tree.leaves((first, general.updated(agent, first, episode, setting)))

    return hashlib.sha256(_text(learn, agent, setting, general.blank_episode(setting)).encode()).hexdigest()


def lowered(agent: Agent, setting: Setting, *, reports: bool = False) -> str:
    """The text of a program that calls each of the agent's methods once, with the constants that they read."""
    return _text(functools.partial(_once, reports=reports), agent, setting, _KEY)


def report_shapes(agent: Agent, setting: Setting) -> dict[str, tuple[int, ...]]:
    reports, _ = jax.eval_shape(functools.partial(_once, reports=True), agent, setting, _KEY)
    return {name: array.shape[: -1 if isinstance(agent, CountAgent) else None] for name, array in reports.items()}


def _text(function: Callable[..., Any], agent: Agent, *inputs: Any) -> str:
    with faults.tracing(agent):
        # A new function each time, or JAX would hand back the trace that it has kept.
        return jax.jit(lambda *each: function(*each)).lower(agent, *inputs).as_text()


def _once(agent: Agent, setting: Setting, key: jax.Array, *, reports: bool) -> tuple[Any, Any]:
    """The agent's report, if it is wanted, and all else that it computes."""
    if isinstance(agent, GeneralAgent):
        memory = general.updated(agent, general.first_memory(agent, setting), general.blank_episode(setting), setting)
        report = general.report(agent, memory, setting) if reports else None
        return report, (memory, general.propose(agent, memory, setting, key))
    assert isinstance(agent, CountAgent)
    numbers = jnp.zeros((setting.states, setting.actions, 1), setting.planned_episodes.dtype)
    pair, lists = Pair(visits=numbers, mean_reward=numbers, reward_variance=numbers), numbers[..., None]
    estimates = Estimates(lists.astype(jnp.int32), lists, pair)
    steps = Steps((), lambda _: estimates, jnp.zeros((setting.horizon, setting.states, 1), numbers.dtype))
    estimates = estimates._replace(steps=steps if agent.per_step or setting.stage_dependent else None)
    plan = steps_alone(agent, estimates, setting, key, reports=reports)
    return plan.reports, plan
