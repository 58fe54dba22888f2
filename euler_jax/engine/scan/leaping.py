"""Leaping: each plan is played for as many episodes as leave the counts nearly unchanged."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, UInt32

from euler_jax.engine import noise, rules
from euler_jax.engine.noise import INVERSION_TERMS, LEAST_MEAN, Hat, Purpose, Stream, subkey
from euler_jax.engine.rewards import Bernoulli, Gaussian
from euler_jax.engine.scan.choice import action_probabilities, expect_under_policy
from euler_jax.engine.scan.episode import Options, plan_and_score, read, record_plan, record_play, select
from euler_jax.engine.scan.estimates import count_visits, freeze_doubled
from euler_jax.engine.scan.vector_ops import ListIndex, gather, maximum, over_tiles, scatter_add, total
from euler_jax.engine.state import Counts, Reading, State, Tile
from euler_jax.engine.tables import Tables

Key = UInt32[Array, "2 lanes"]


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

    expected = expected_visits(tables, plan.steps.policy, per_step=per_step)
    growth = maximum(rules.growth(expected, count_visits(runs.counts, tables)).reshape(-1, tile.lanes))
    episodes = jnp.where(is_playing, rules.leap_length(growth, tile.tolerance, stop - played_so_far), 0)
    key = subkey(tile.keys[Stream.LEAPS], plans, plans >> 32)
    starts = draw_starts(key, tables, episodes)
    recorded = runs.records.by_step
    added, by_step = draw_counts(key, tables, plan.steps.policy, starts, per_step=per_step, record=bool(recorded))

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


# Forward passes through the true model: where one episode is expected to go, and where many episodes do go.


def expected_visits(tables: Tables, policy: Array, *, per_step: bool) -> Float[Array, "*horizon states actions lanes"]:
    """Return each pair's expected visits in one episode."""

    def step(here: Array, t: Array, policy: Array, tables: Tables) -> tuple[Array, Array]:
        visits = here[:, None] * action_probabilities(policy, tables.gaps.shape[2], float)
        return _arrivals(tables, ListIndex.of(tables).spread(visits) * tables.probability), visits

    start = jnp.broadcast_to(tables.start, (len(tables.start), policy.shape[-1]))
    return _forward(step, start, policy, tables, per_step)


def draw_starts(key: Key, tables: Tables, episodes: Float[Array, " lanes"]) -> Float[Array, "states lanes"]:
    """Draw how many of the episodes begin in each state."""
    return multinomial(subkey(key, Purpose.START, 0), episodes, tables.start)


def draw_counts(
    key: Key, tables: Tables, policy: Array, starts: Array, *, per_step: bool, record: bool
) -> tuple[Counts, Counts | None]:
    """Draw what episodes of one policy add to the counts, with exactly the distribution of playing them one by one.

    With `record`, the second result is the count of each outcome at each step.
    """
    index, actions = ListIndex.of(tables), tables.gaps.shape[2]

    def step(here: Array, t: Array, policy: Array, tables: Tables) -> tuple[Array, Array]:
        moves = subkey(key, Purpose.MOVES, t)
        if rules.is_random(policy):
            trials = multinomial(subkey(key, Purpose.ACTIONS, t), here, policy)
            if index.is_ragged:
                pairs = jnp.arange(trials[..., 0].size, dtype=jnp.int32).reshape(-1, actions, 1)
                flow = _ragged_multinomial(moves, trials, pairs, tables)
            else:
                flow = multinomial(moves, trials, tables.probability)
        elif index.is_ragged:
            pairs = jnp.arange(len(here), dtype=jnp.int32)[:, None] * actions + policy
            flow = _ragged_multinomial(moves, here, pairs, tables)
        else:  # one action has all of a state's episodes, so only its outcomes are drawn
            (chances,) = expect_under_policy(policy[:, None], jnp.swapaxes(tables.probability, 1, 2))
            flow = action_probabilities(policy, actions, float)[:, :, None] * multinomial(moves, here, chances)[:, None]
        return _arrivals(tables, flow), flow

    outcomes = _forward(step, starts, policy, tables, per_step or record)
    by_step = Counts(outcomes, ()) if record else None
    if record and not per_step:
        outcomes = outcomes.sum(axis=0)
    rewards, tallies = subkey(key, Purpose.REWARDS, 0), ()
    if tables.law is Bernoulli:
        tallies = (index.total(lambda wins: wins, binomial(rewards, outcomes, tables.reward, 1 - tables.reward)),)
    elif tables.law is Gaussian:
        tallies = normal_tallies(rewards, outcomes)
    return Counts(outcomes, tallies), by_step


def _forward(
    step: Callable[..., tuple[Array, Array]], first: Array, policy: Array, tables: Tables, per_step: bool
) -> Array:
    """Scan forward over the steps, and return each step's output, or their sum."""
    inputs = jnp.arange(len(policy), dtype=jnp.int32), policy

    def one(here: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        return step(here, *now, tables.at_step(now[0]))

    def summing(carry: tuple[Array, Array], now: tuple[Array, Array]) -> tuple[tuple[Array, Array], None]:
        here, output = one(carry[0], now)
        return (here, carry[1] + output), None

    if per_step:
        return lax.scan(one, first, inputs)[1]
    shape = jax.eval_shape(one, first, jax.tree.map(lambda each: each[0], inputs))[1]
    return lax.scan(summing, (first, jnp.zeros_like(shape)), inputs)[0][1]


def _arrivals(tables: Tables, flow: Float[Array, "states actions outcomes lanes"]) -> Float[Array, "states lanes"]:
    return scatter_add(jnp.zeros((len(tables.start), flow.shape[-1])), tables.successor, flow)


def _ragged_multinomial(key: Key, trials: Array, pairs: Int[Array, "... #lanes"], tables: Tables) -> Array:
    """Split the trials of some pairs over their outcomes at one step, with the draws that `multinomial` would use."""
    assert tables.first_row is not None and tables.row_count is not None
    index, probability, width = ListIndex.of(tables), tables.probability, tables.probability.shape[-2]
    in_same_pair = index.same_as_next(jnp.zeros_like(tables.successor))
    onward = index.suffix_sums(probability, in_same_pair)
    first = gather(tables.first_row, pairs) * width
    last = first + gather(tables.row_count, pairs) * width - 1

    def take(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        slot, left, flow = state
        entry = jnp.minimum(first + slot, last)
        later = jnp.where(entry < last, gather(onward, jnp.minimum(entry + 1, last)), 0)
        share = binomial(subkey(key, slot, 0), left, gather(probability, entry), later)
        share = jnp.where(later > 0, share, left)
        return slot + 1, left - share, scatter_add(flow, entry, share)

    empty = jnp.zeros((*probability.shape[:-1], trials.shape[-1]))
    return lax.while_loop(lambda state: (state[1] > 0).any(), take, (jnp.int32(0), trials, empty))[2]


# Drawing counts. Each entry's draw depends on its key and its position alone.


def binomial(key: Key, trials: Array, win: Array, lose: Array) -> Float[Array, "... lanes"]:
    """Draw the wins in `trials` at odds of `win` to `lose`. Both are given, since 1 - p loses a small one's digits."""
    trials, chance = jnp.broadcast_arrays(trials, noise.rarer_chance(win, lose))
    mean = trials * chance
    count = jnp.where(mean >= LEAST_MEAN, -1.0, 0.0)  # -1 marks an entry that is still to be drawn
    small = (mean > 0) & (mean < LEAST_MEAN)
    count = lax.cond(small.any(), lambda: jnp.where(small, _inversion(key, trials, chance), count), lambda: count)
    count = _rejection(key, Hat.of(trials, chance), count)
    return jnp.where(win > lose, trials - count, count)


def multinomial(
    key: Key, trials: Float[Array, "... lanes"], chances: Float[Array, "... options #lanes"]
) -> Float[Array, "... options lanes"]:
    """Split trials over options: each in turn takes a binomial share of those left, until none are."""
    *outer, options, _ = chances.shape
    axis = len(outer)
    if options == 1:
        return trials[..., None, :]
    onward = lax.cumsum(chances, axis, reverse=True)

    def take(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        option, left, shares = state
        win, lose = (lax.dynamic_index_in_dim(x, i, axis, False) for x, i in ((chances, option), (onward, option + 1)))
        share = binomial(subkey(key, option, 0), left, win, lose)
        return option + 1, left - share, lax.dynamic_update_index_in_dim(shares, share, option, axis)

    empty = jnp.zeros((*trials.shape[:-1], options, trials.shape[-1]))
    _, left, shares = lax.while_loop(
        lambda state: (state[0] < options - 1) & (state[1] > 0).any(), take, (jnp.int32(0), trials, empty)
    )
    return shares.at[..., -1, :].set(left)


def normal_tallies(key: Key, draws: Float[Array, "... lanes"]) -> tuple[Array, ...]:
    """Draw what that many Gaussian rewards add to their tallies."""

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        number, found = state
        return number + 2, jnp.where(found < 0, Gaussian.chi_square(draws, key, _positions(draws.shape), number), found)

    _, found = lax.while_loop(lambda state: (state[1] < 0).any(), attempt, (jnp.uint32(1), jnp.full_like(draws, -1)))
    return Gaussian.tally_many(draws, key, _positions(draws.shape), found)


def _positions(shape: tuple[int, ...]) -> UInt32[Array, "... 1"]:
    return jnp.arange(math.prod(shape[:-1]), dtype=jnp.uint32).reshape(*shape[:-1], 1)


def _uniform(key: Key, shape: tuple[int, ...], attempt: Array | int) -> Float[Array, "... lanes"]:
    return noise.unit(*noise.threefry(key, _positions(shape), jnp.asarray(attempt, jnp.uint32)))


def _inversion(key: Array, n: Array, p: Array) -> Array:
    left, mass, odds = _uniform(key, n.shape, 0), noise.chance_of_none(n, p), p / (1 - p)
    count = jnp.zeros_like(n)
    for k in range(INVERSION_TERMS):
        left -= mass
        count += left > 0
        mass *= (n - k) * odds * (1 / (k + 1))
    return jnp.minimum(count, n)


def _rejection(key: Array, hat: Hat, count: Array) -> Array:
    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        number, count = state
        u, v = _uniform(key, count.shape, number), _uniform(key, count.shape, number + 1)
        k = hat.propose(u)
        return number + 2, jnp.where((count < 0) & hat.accepts(u, v, k), k, count)

    return lax.while_loop(lambda state: (state[1] < 0).any(), attempt, (jnp.uint32(1), count))[1]
