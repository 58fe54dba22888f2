"""General agents, written for one run, mapped over the lanes of a tile.

Their memory has its runs on the first axis. `vmap` moves them there for every lookup, which would copy whole tables.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt32

from euler_jax.agents import Bracket, Episode, GeneralAgent, Proposal, Setting
from euler_jax.checks import InputError
from euler_jax.engine import noise
from euler_jax.engine.rules import is_random
from euler_jax.engine.scan.lanes import pick
from euler_jax.engine.scan.rollout import Path
from euler_jax.engine.state import Tile
from euler_jax.engine.tables import Tables


def propose(agent: GeneralAgent, memory: Any, setting: Setting, key: UInt32[Array, "2"]) -> tuple[Bracket, Array]:
    """One run's bounds (NaN where it keeps none) and policy."""
    words = jnp.concatenate(noise.words(key[:, None], setting.episode, np.uint32(0)))
    proposal = agent.plan(memory, setting, jax.random.wrap_key_data(words, impl="threefry2x32"))
    table = (setting.horizon, setting.states)
    random = is_random(proposal.policy)
    expected = Proposal((*table, setting.actions) if random else table, table, table)  # type: ignore[arg-type]
    for name, part, shape in zip(Proposal._fields, proposal, expected, strict=True):
        if part is not None and part.shape != shape:
            raise InputError(f"{agent.name} proposed {name} of shape {part.shape}; it must be {shape}")
    dtype = setting.planned_episodes.dtype
    lower, upper = (jnp.full(table, jnp.nan if bound is None else bound, dtype) for bound in proposal[:0:-1])
    return Bracket(lower, upper), proposal.policy.astype(dtype if random else jnp.int32)


def plays_at_random(agent: GeneralAgent, setting: Setting) -> bool:
    def first(agent: GeneralAgent, setting: Setting) -> Array:
        return propose(agent, agent.start(setting), setting, jnp.zeros(2, jnp.uint32))[1]

    return is_random(jax.eval_shape(first, agent, setting))


def start(tile: Tile) -> Any:
    setting = tile.setting(jnp.int32(1))
    return jax.vmap(lambda one: one.start(setting), axis_size=tile.lanes)(tile.agent)


def plan(agent: GeneralAgent, memory: Any, setting: Setting, key: UInt32[Array, "2 lanes"]) -> tuple[Bracket, Array]:
    return jax.vmap(propose, (0, 0, None, -1), -1)(agent, memory, setting, key)


def update(agent: GeneralAgent, memory: Any, setting: Setting, tables: Tables, path: Path) -> Any:
    _, actions, outcomes, _ = tables.successor.shape
    states = jnp.concatenate([path.start[None], pick(tables.successor, path.outcome)])
    rewards = pick(tables.reward, path.outcome) if path.won is None else path.won.astype(tables.reward.dtype)

    def one_run(agent: GeneralAgent, memory: Any, states: Array, actions: Array, rewards: Array) -> Any:
        whole = jnp.ones(setting.horizon, bool), jnp.asarray(False), jnp.zeros((), rewards.dtype)
        return agent.update(memory, Episode(states, actions, rewards, *whole), setting)

    return jax.vmap(one_run, (0, 0, -1, -1, -1))(agent, memory, states, path.outcome // outcomes % actions, rewards)
