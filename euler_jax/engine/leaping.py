"""The leaping engine: each plan is played for as many episodes as leave the counts nearly unchanged.

It has the interface of `stepping`. Whole numbers are held in float64, which is exact up to 2^53 and, unlike int64,
mixes with probabilities in vector instructions.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from euler_jax.engine import flows
from euler_jax.engine.lanes import COMPILER_OPTIONS, largest, total
from euler_jax.engine.noise import Stream
from euler_jax.engine.runs import Reading, Runs, Tile, at_start, over_tiles

FLOATS = WHOLE_NUMBERS = np.float64
WINDOW = 64  # checkpoints that one call can pass; runs wait for each other only at the last
MOST_STEPS = 2**53 - 1  # episodes times horizon


class State(NamedTuple):
    """Each run has its own episode counter."""

    episode: Float[Array, " lanes"]
    runs: Runs
    plans: Int[Array, " lanes"]


def _length(tile: Tile, runs: Runs, policy: Array) -> Float[Array, " lanes"]:
    """The most episodes in which no count of the agent's is expected to grow by more than the tolerance."""
    expected = flows.expected_visits(tile.tables, policy, per_step=runs.counts.per_step)
    growth = largest((expected / jnp.maximum(runs.counts.visits, 1)).reshape(-1, tile.lanes))
    assert tile.tolerance is not None
    return jnp.maximum(jnp.floor(tile.tolerance / growth), 1)


def _leap(tile: Tile, state: State, stop: Float[Array, " lanes"]) -> State:
    """One plan for every run that is short of its stop."""
    episode, runs, plans = state
    plan = tile.plan(runs.counts, runs.memory, episode + 1, keep_bounds=runs.plan is not None)
    moving = episode < stop
    episodes = jnp.where(moving, jnp.minimum(_length(tile, runs, plan.policy), stop - episode), 0)
    key = flows.subkey(tile.keys[Stream.LEAPS], plans, plans >> 32)
    starts = flows.draw_starts(key, tile.tables, episodes)
    added = flows.draw_counts(key, tile.tables, plan.policy, starts, per_step=runs.counts.per_step)
    played = Runs(
        counts=jax.tree.map(jnp.add, runs.counts, added),
        memory=runs.memory,
        ledger=runs.ledger.add(total(jnp.multiply, starts, plan.regret), plan.violation, episode + 1, episodes),
        first=plan.first,
        plan=None if plan.bounds is None else (plan.bounds, plan.policy),
    )
    return jax.tree.map(functools.partial(jnp.where, moving), State(episode + episodes, played, plans + 1), state)


@functools.partial(jax.jit, static_argnames="keep_plan")
def start(batch: Tile, *, keep_plan: bool) -> State:
    """The state of a batch of tiles before the first episode."""
    runs = jax.vmap(lambda tile: Runs.fresh(tile, WHOLE_NUMBERS, keep_plan=keep_plan))(batch)
    return State(jnp.zeros_like(runs.ledger.regret), runs, jnp.zeros_like(runs.ledger.regret, jnp.int64))


@functools.partial(jax.jit, compiler_options=COMPILER_OPTIONS)
def advance(batch: Tile, state: State, stops: Float[Array, " window"], budget: Int[Array, ""]) -> tuple[State, Reading]:
    """Make at most `budget` plans for each run, and read each run at every one of the rising `stops` that it reaches.

    Stops cut leaps short, so they are part of the result. The budget is not.
    """
    tile, lane = jnp.indices(state.episode.shape)

    def read(state: State) -> Reading:
        bounds = jax.vmap(at_start)(state.runs.first, batch.tables)
        return Reading(state.episode, state.runs.ledger, bounds, state.plans)

    def leap(loop: _Loop) -> _Loop:
        stop = stops[jnp.minimum(loop.passed, len(stops) - 1)]
        state = over_tiles(_leap, batch, loop.state, stop)
        # A run's row is written after every leap, so it ends up holding the leap that reached the stop.
        readings = jax.tree.map(
            lambda rows, now: rows.at[loop.passed, tile, lane].set(now, mode="drop"), loop.readings, read(state)
        )
        return _Loop(loop.budget - 1, loop.passed + (state.episode == stop), state, readings)

    def unfinished(loop: _Loop) -> Array:
        return (loop.budget > 0) & (loop.state.episode < stops[-1]).any()

    passed = (stops <= state.episode[..., None]).sum(axis=-1)
    blank = jax.tree.map(lambda now: jnp.zeros((len(stops), *now.shape), now.dtype), read(state))
    ended = lax.while_loop(unfinished, leap, _Loop(budget, passed, state, blank))
    return ended.state, ended.readings


class _Loop(NamedTuple):
    budget: Int[Array, ""]
    passed: Int[Array, "tiles lanes"]
    state: State
    readings: Reading


def share_done(episode: np.ndarray, episodes: int) -> float:
    """The number of plans grows like the logarithm of the episodes, and a batch lasts as long as its slowest run."""
    return float(np.log1p(episode.min() / 100) / np.log1p(episodes / 100))
