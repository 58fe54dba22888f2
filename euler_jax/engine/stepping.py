"""The exact engine: plan, score, play and count, one episode at a time."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int

from euler_jax.agents import GeneralAgent
from euler_jax.engine import general
from euler_jax.engine.lanes import COMPILER_OPTIONS, pick
from euler_jax.engine.rollout import rollout
from euler_jax.engine.runs import Reading, Runs, Tile, at_start, over_tiles

FLOATS, WHOLE_NUMBERS = np.float32, np.int32
WINDOW = 32  # checkpoints that one call can pass
MOST_STEPS = 2**31 - 1  # episodes times horizon; one pair's count can reach it


class State(NamedTuple):
    episode: Int[Array, ""]
    runs: Runs


def _play(tile: Tile, runs: Runs, episode: Array, unroll: int) -> Runs:
    """One episode of every run in a tile."""
    plan = tile.plan(runs.counts, runs.memory, episode, keep_bounds=runs.plan is not None, unroll=unroll)
    path = rollout(tile.tables, plan.policy, tile.keys, episode, unroll)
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
    return State(jnp.int32(0), jax.vmap(lambda tile: Runs.fresh(tile, jnp.int32, keep_plan=keep_plan))(batch))


def step(batch: Tile, state: State, unroll: int = 1) -> State:
    """One episode of every run in a batch. Its loops over steps are unrolled `unroll` times."""
    episode = state.episode + 1
    return State(episode, over_tiles(lambda tile, runs: _play(tile, runs, episode, unroll), batch, state.runs))


def read(batch: Tile, state: State) -> Reading:
    bounds = jax.vmap(at_start)(state.runs.first, batch.tables)
    return Reading(jnp.full(bounds.upper.shape, state.episode), state.runs.ledger, bounds)


@functools.partial(jax.jit, compiler_options=COMPILER_OPTIONS)
def advance(batch: Tile, state: State, stops: Int[Array, " window"], budget: Int[Array, ""]) -> tuple[State, Reading]:
    """Play towards each of the rising `stops` in turn, for at most `budget` episodes in all, and read at each.

    A reading is a checkpoint's where its episode equals its stop. Stops and budget change no result.
    """
    limit = state.episode + jnp.minimum(budget, stops[-1] - state.episode)

    def episode(played: Array, runs: Runs) -> Runs:
        return step(batch, State(played, runs)).runs

    def stretch(state: State, stop: Array) -> tuple[State, Reading]:
        end = jnp.minimum(stop, limit)
        state = State(end, lax.fori_loop(state.episode, end, episode, state.runs))
        return state, read(batch, state)

    return lax.scan(stretch, state, stops)


def share_done(episode: np.ndarray, episodes: int) -> float:
    return float(episode.mean()) / episodes
