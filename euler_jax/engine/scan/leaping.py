"""Leaping: each plan is played for as many episodes as leave the counts nearly unchanged."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from euler_jax.engine import rules
from euler_jax.engine.noise import Stream
from euler_jax.engine.scan import flows
from euler_jax.engine.scan.backward import plan_and_score
from euler_jax.engine.scan.estimates import visits_of
from euler_jax.engine.scan.exact import read, record
from euler_jax.engine.scan.flows import subkey
from euler_jax.engine.scan.lanes import maximum, over_tiles, total
from euler_jax.engine.state import Reading, Runs, State, Tile


def leap(tile: Tile, state: State, stop: Float[Array, " lanes"]) -> State:
    """One plan for every run that is short of its stop."""
    episode, runs, plans = state
    assert plans is not None and tile.tolerance is not None
    plan = plan_and_score(tile, runs, episode + 1)
    expected = flows.expected_visits(tile.tables, plan.policy, per_step=runs.counts.per_step)
    growth = maximum(rules.growth(expected, visits_of(runs.counts)).reshape(-1, tile.lanes))
    moving = episode < stop
    episodes = jnp.where(moving, rules.leap_length(growth, tile.tolerance, stop - episode), 0)
    key = subkey(tile.keys[Stream.LEAPS], plans, plans >> 32)
    starts = flows.draw_starts(key, tile.tables, episodes)
    by_pair, regret = runs.records.by_step is not None, total(jnp.multiply, starts, plan.regret)
    added, by_step = flows.draw_counts(
        key, tile.tables, plan.policy, starts, per_step=runs.counts.per_step, record=by_pair
    )

    def mistakes(epsilons: Array) -> Array:
        return total(jnp.where, plan.regret > epsilons[:, None], starts[None], jnp.zeros((1, 1)))

    records = record(tile, runs.records, plan, episode + 1, regret / episodes, mistakes)
    played = Runs(
        counts=jax.tree.map(jnp.add, runs.counts, added),
        memory=runs.memory,
        totals=runs.totals.add(regret, plan.violation, episode + 1, episodes),
        first=plan.first,
        plan=None if plan.bounds is None else (plan.bounds, plan.policy),
        failure=runs.failure.add(plan.fault, episode + 1),
        records=records._replace(by_step=jax.tree.map(jnp.add, records.by_step, by_step)),
    )
    return jax.tree.map(functools.partial(jnp.where, moving), State(episode + episodes, played, plans + 1), state)


def advance(
    batch: Tile, state: State, stops: Float[Array, " window"], budget: Int[Array, ""], counts: bool = False
) -> tuple[State, Reading]:
    """Make at most `budget` plans for each run, and read each run at each of the rising `stops` that it reaches."""
    tile, lane = jnp.indices(state.episode.shape)

    def one_leap(loop: _Loop) -> _Loop:
        stop = stops[jnp.minimum(loop.passed, len(stops) - 1)]
        state = over_tiles(leap, batch, loop.state, stop)
        # A run's row is written after every leap, so it ends up holding the leap that reached the stop.
        readings = jax.tree.map(
            lambda rows, now: rows.at[loop.passed, tile, ..., lane].set(jnp.moveaxis(now, -1, 1), mode="drop"),
            loop.readings,
            read(batch, state, counts),
        )
        return _Loop(loop.budget - 1, loop.passed + (state.episode == stop), state, readings)

    def unfinished(loop: _Loop) -> Array:
        return (loop.budget > 0) & (loop.state.episode < stops[-1]).any()

    passed = (stops <= state.episode[..., None]).sum(axis=-1)
    blank = jax.tree.map(lambda now: jnp.zeros((len(stops), *now.shape), now.dtype), read(batch, state, counts))
    ended = lax.while_loop(unfinished, one_leap, _Loop(budget, passed, state, blank))
    return ended.state, ended.readings


class _Loop(NamedTuple):
    budget: Int[Array, ""]
    passed: Int[Array, "tiles lanes"]
    state: State
    readings: Reading
