"""The exact engine: plan, score, play and count, one episode at a time."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from euler_jax.agents import Bracket, CountAgent, GeneralAgent
from euler_jax.engine import general
from euler_jax.engine.counts import Counts
from euler_jax.engine.lanes import COMPILER_OPTIONS, pick
from euler_jax.engine.noise import Stream
from euler_jax.engine.planner import backward_step
from euler_jax.engine.rollout import rollout
from euler_jax.engine.runs import Ledger, Reading, Tile, at_start, over_tiles
from euler_jax.engine.survey import Survey, survey

X64 = False
MOST_STEPS = 2**31 - 1  # episodes times horizon; one pair's count can reach it


class Runs(NamedTuple):
    """The state of a tile. `plan` is the whole of the last plan, kept only when it is to be recorded."""

    counts: Counts
    memory: Any
    ledger: Ledger
    first: Bracket
    plan: tuple[Bracket, Array] | None


class State(NamedTuple):
    episode: Int[Array, ""]
    runs: Runs


def _survey(tile: Tile, counts: Counts, memory: Any, episode: Array, keep_plan: bool) -> Survey:
    agent, setting, key = tile.agent, tile.setting(episode), tile.keys[Stream.AGENT]
    if isinstance(agent, CountAgent):
        plan_step = backward_step(agent, counts.evidence(tile.tables), setting, key)
    else:
        assert isinstance(agent, GeneralAgent)
        plan_step = general.plan_step(agent, memory, setting, key)
    return survey(plan_step, tile.tables, tile.lanes, keep_bounds=keep_plan)


def _play(tile: Tile, runs: Runs, episode: Array) -> Runs:
    """One episode of every run in a tile."""
    plan = _survey(tile, runs.counts, runs.memory, episode, runs.plan is not None)
    path = rollout(tile.tables, plan.policy, tile.keys, episode)
    memory = runs.memory
    if isinstance(tile.agent, GeneralAgent):
        memory = general.update(tile.agent, memory, tile.setting(episode), tile.tables, path)
    return Runs(
        counts=runs.counts.add(path.outcome, path.won),
        memory=memory,
        ledger=runs.ledger.add(pick(plan.regret, path.start), plan.violation, episode),
        first=plan.first,
        plan=None if plan.bounds is None else (plan.bounds, plan.policy),
    )


@functools.partial(jax.jit, static_argnames="keep_plan")
def start(batch: Tile, *, keep_plan: bool) -> State:
    """The state of a batch of tiles before the first episode."""

    def one(tile: Tile) -> Runs:
        first_episode = jnp.int32(1)
        counts, memory = Counts.empty(tile.tables, tile.lanes, jnp.int32), None
        if isinstance(tile.agent, GeneralAgent):
            memory = general.start(tile.agent, tile.setting(first_episode), tile.lanes)
        shapes = jax.eval_shape(lambda: _survey(tile, counts, memory, first_episode, keep_plan))
        blank = jax.tree.map(jnp.zeros_like, shapes)
        plan = (blank.bounds, blank.policy) if keep_plan else None
        return Runs(counts, memory, Ledger.empty(tile.lanes, jnp.float32, jnp.int32), blank.first, plan)

    return State(jnp.int32(0), jax.vmap(one)(batch))


@functools.partial(jax.jit, compiler_options=COMPILER_OPTIONS)
def advance(batch: Tile, state: State, stops: Int[Array, " window"], budget: Int[Array, ""]) -> tuple[State, Reading]:
    """Play towards each of the rising `stops` in turn, for at most `budget` episodes in all, and read at each.

    A reading is a checkpoint's where its episode equals its stop. Stops and budget change no result.
    """
    limit = state.episode + jnp.minimum(budget, stops[-1] - state.episode)

    def episode(played: Array, runs: Runs) -> Runs:
        return over_tiles(lambda tile, runs: _play(tile, runs, played + 1), batch, runs)

    def stretch(state: State, stop: Array) -> tuple[State, Reading]:
        end = jnp.minimum(stop, limit)
        runs = lax.fori_loop(state.episode, end, episode, state.runs)
        bounds = jax.vmap(at_start)(runs.first, batch.tables)
        return State(end, runs), Reading(jnp.full(bounds.upper.shape, end), runs.ledger, bounds)

    return lax.scan(stretch, state, stops)
