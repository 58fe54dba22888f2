"""Leaping: each plan is played for as many episodes as leave the counts nearly unchanged."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from euler_jax.engine import rules
from euler_jax.engine.noise import Stream
from euler_jax.engine.scan import flows
from euler_jax.engine.scan.episode import Options, plan_and_score, read, record_plan, record_play, select
from euler_jax.engine.scan.estimates import count_visits, freeze_doubled
from euler_jax.engine.scan.vector_ops import maximum, over_tiles, total
from euler_jax.engine.state import Reading, State, Tile


class _Loop(NamedTuple):
    budget: Int[Array, ""]
    passed: Int[Array, "tiles lanes"]
    state: State
    readings: Reading


def leap(tile: Tile, state: State, stop: Float[Array, " lanes"], options: Options) -> State:
    """Make and play one plan for every run that is short of its stop. A run that has stopped jumps there."""
    played_so_far, runs, plans = state
    assert plans is not None and tile.tolerance is not None
    tables, episode, per_step = tile.tables, played_so_far + 1, runs.counts.per_step
    plan = plan_and_score(tile, runs, episode, options)
    planned = record_plan(tile, runs, plan, episode)
    is_planning = is_playing = played_so_far < stop
    if runs.records.stopped_in is not None:
        is_planning &= runs.records.stopped_in == 0
        is_playing &= planned.records.stopped_in == 0

    expected = flows.expected_visits(tables, plan.steps.policy, per_step=per_step)
    growth = maximum(rules.growth(expected, count_visits(runs.counts, tables)).reshape(-1, tile.lanes))
    episodes = jnp.where(is_playing, rules.leap_length(growth, tile.tolerance, stop - played_so_far), 0)
    key = flows.subkey(tile.keys[Stream.LEAPS], plans, plans >> 32)
    starts = flows.draw_starts(key, tables, episodes)
    recorded = runs.records.by_step
    added, by_step = flows.draw_counts(key, tables, plan.steps.policy, starts, per_step=per_step, record=bool(recorded))

    def mistakes(epsilons: Array) -> Array:
        return total(jnp.where, plan.score.regret > epsilons[:, None], starts[None], jnp.zeros((1, 1)))

    regret = total(jnp.multiply, starts, plan.score.regret)
    played = record_play(tile, planned, plan, episode, regret, episodes, mistakes)
    counts, by_step = jax.tree.map(jnp.add, (runs.counts, recorded), (added, by_step))
    played = played._replace(counts=counts, records=played.records._replace(by_step=by_step))
    if runs.stored is not None:
        played = played._replace(stored=freeze_doubled(runs.stored, counts, tables))
    if runs.records.stopped_in is not None:
        runs = select(is_planning, planned, runs)
    reached = jnp.where(is_playing, played_so_far + episodes, jnp.maximum(played_so_far, stop))
    return State(reached, select(is_playing, played, runs), plans + is_planning)


def advance(
    batch: Tile, state: State, stops: Float[Array, " window"], budget: Int[Array, ""], options: Options
) -> tuple[State, Reading]:
    """Make at most `budget` plans for each run, and read each run at each of the rising `stops` that it reaches."""
    tile, lane = jnp.indices(state.episode.shape)

    def one_leap(loop: _Loop) -> _Loop:
        stop = stops[jnp.minimum(loop.passed, len(stops) - 1)]
        state = over_tiles(lambda *arrays: leap(*arrays, options=options), batch, loop.state, stop)
        # A run's row is written after every leap, so it ends up holding the leap that reached the stop.
        readings = jax.tree.map(
            lambda rows, now: rows.at[loop.passed, tile, ..., lane].set(jnp.moveaxis(now, -1, 1), mode="drop"),
            loop.readings,
            read(batch, state, options),
        )
        return _Loop(loop.budget - 1, loop.passed + (state.episode == stop), state, readings)

    def unfinished(loop: _Loop) -> Array:
        return (loop.budget > 0) & (loop.state.episode < stops[-1]).any()

    passed = (stops <= state.episode[..., None]).sum(axis=-1)
    blank = jax.tree.map(lambda now: jnp.zeros((len(stops), *now.shape), now.dtype), read(batch, state, options))
    ended = lax.while_loop(unfinished, one_leap, _Loop(budget, passed, state, blank))
    return ended.state, ended.readings
