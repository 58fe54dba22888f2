"""General agents, written for one run, mapped over the lanes of a tile."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, UInt32

from euler_jax.agents import Bracket, Episode, GeneralAgent, Proposal, Setting
from euler_jax.checks import InputError
from euler_jax.engine import noise
from euler_jax.engine.lanes import pick
from euler_jax.engine.planner import PlanStep
from euler_jax.engine.rollout import Path
from euler_jax.engine.tables import Tables


def propose(agent: GeneralAgent, memory: Any, setting: Setting, key: UInt32[Array, "2"]) -> tuple[Bracket, Array]:
    """One run's bounds (NaN where it keeps none) and policy."""
    words = jnp.concatenate(noise.words(key[:, None], setting.episode, 0))
    proposal = agent.plan(memory, setting, jax.random.wrap_key_data(words, impl="threefry2x32"))
    table = (setting.horizon, setting.states)
    is_random = jnp.issubdtype(proposal.policy.dtype, jnp.floating)
    expected = Proposal((*table, setting.actions) if is_random else table, table, table)  # type: ignore[arg-type]
    for name, part, shape in zip(Proposal._fields, proposal, expected, strict=True):
        if part is not None and part.shape != shape:
            raise InputError(f"{agent.name} proposed {name} of shape {part.shape}; it must be {shape}")
    dtype = setting.planned_episodes.dtype
    lower, upper = (jnp.full(table, jnp.nan if bound is None else bound, dtype) for bound in proposal[:0:-1])
    return Bracket(lower, upper), proposal.policy.astype(dtype if is_random else jnp.int32)


def start(agent: GeneralAgent, setting: Setting, lanes: int) -> Any:
    return jax.vmap(lambda one: one.start(setting), out_axes=-1, axis_size=lanes)(agent)


def plan_step(agent: GeneralAgent, memory: Any, setting: Setting, key: UInt32[Array, "2 lanes"]) -> PlanStep:
    """The plan is made whole, and handed over a step at a time."""
    plan = jax.vmap(propose, (-1, -1, None, -1), -1)(agent, memory, setting, key)
    return lambda following, index: jax.tree.map(lambda table: table[index], plan)


def update(agent: GeneralAgent, memory: Any, setting: Setting, tables: Tables, path: Path) -> Any:
    _, actions, outcomes, _ = tables.successor.shape
    states = jnp.concatenate([path.start[None], pick(tables.successor, path.outcome)])
    rewards = pick(tables.reward, path.outcome) if path.won is None else path.won.astype(tables.reward.dtype)

    def one_run(agent: GeneralAgent, memory: Any, states: Array, actions: Array, rewards: Array) -> Any:
        whole = jnp.ones(setting.horizon, bool), jnp.asarray(False), jnp.zeros((), rewards.dtype)
        return agent.update(memory, Episode(states, actions, rewards, *whole), setting)

    return jax.vmap(one_run, -1, -1)(agent, memory, states, path.outcome // outcomes % actions, rewards)
