"""The exact mode: plan, score, play and count, one episode at a time."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from euler_jax.agents import Bracket, CountAgent, GeneralAgent, Setting
from euler_jax.engine import rules
from euler_jax.engine.noise import Stream
from euler_jax.engine.scan import general, planner
from euler_jax.engine.scan.estimates import count_arrivals, count_visits, estimate, estimate_at_doubling, freeze_doubled
from euler_jax.engine.scan.planner import Knowledge, Planner, Step
from euler_jax.engine.scan.rollout import Path, count, rollout, trajectory
from euler_jax.engine.scan.scoring import ExactScorer, Score
from euler_jax.engine.scan.vector_ops import gather, over_tiles, total
from euler_jax.engine.shapes import Shape
from euler_jax.engine.state import Counts, Reading, Runs, State, Stored, Tile, observe
from euler_jax.engine.tables import Tables


class Options(NamedTuple):
    """What a program must know beyond the shapes of its arrays.

    Attributes:
        ceiling: `Shape.ceiling`, for a discounted model.
        counts: Whether readings hold the counts.
        unroll: How many steps of a loop over steps to unroll.
    """

    ceiling: int = 0
    counts: bool = False
    unroll: int = 1

    @classmethod
    def of(cls, shape: Shape, *, counts: bool = False) -> "Options":
        """Return the options for models of this shape."""
        return cls(shape.ceiling if shape.discounted else 0, counts)


class ScoredPlan(NamedTuple):
    """One episode's plan and what it is worth.

    Attributes:
        steps: The policy at every step, and the bounds and reports if they are recorded.
        first: The bounds at the first step.
        certificate: The agent's own bound on the error of its recommendation, or NaN.
        fault: A `Cause` if the plan is unsound, and otherwise 0.
    """

    steps: Step
    first: Bracket
    certificate: Float[Array, " lanes"]
    score: Score
    fault: Int[Array, " lanes"]


def setting_of(tile: Tile, episode: Array, options: Options) -> Setting:
    """Return what the agents of a tile know in advance. Its arrays that come from the model have an axis of lanes."""
    tables = tile.tables
    horizon, states, actions, _ = tables.gaps.shape
    plain = Setting(
        states=states,
        actions=actions,
        horizon=horizon,
        planned_episodes=tile.planned_episodes,
        episode=episode,
        stage_dependent=tables.stage_dependent,
        mask=None if tables.available is None else tables.available > 0,
    )
    if tables.discount is None or tables.value_range is None or tables.terminal_value is None:
        return plain
    at_ends = 0.0
    if tables.end_value is not None:
        at_ends = jnp.where(jnp.isnan(tables.end_value[-1]), 0, tables.terminal_value).max(axis=0)
    return dataclasses.replace(
        plain,
        ceiling=options.ceiling,
        discount=tables.discount,
        terminal_value=tables.terminal_value,
        end_terminal_value=at_ends,
        largest_value=tables.value_range.max(axis=0),
    )


def first_memories(tile: Tile, options: Options) -> Any:
    """Return the memory of each run of a general agent before its first episode."""
    return general.map_runs(general.first_memory, tile, setting_of(tile, jnp.int32(1), options))


def plan_and_score(tile: Tile, runs: Runs, episode: Array, options: Options, *, keep_all: bool = False) -> ScoredPlan:
    """Let the agents plan an episode, and evaluate their plans in the true model.

    The bounds at every step and the simple regret are kept if the runs record them, or with `keep_all`.
    """
    agent, tables, records, setting = tile.agent, tile.tables, runs.records, setting_of(tile, episode, options)
    keep_bounds = keep_all or runs.plan is not None
    simple_regret = keep_all or records.simple_regret is not None
    scorer = ExactScorer(tables, tile.lanes, keep_bounds=keep_bounds, simple_regret=simple_regret)
    if isinstance(agent, CountAgent):
        knowledge = _knowledge(agent, runs, tables)
        parts = Planner(agent, knowledge, setting, tile.keys[Stream.AGENT], reports=bool(records.reports))
        values, steps, score = planner.plan(parts, scorer, options.unroll)
        first, setting, fault = parts.claimed(values.bounds), parts.setting, score.fault
    else:
        (values, steps, score), overflow = general.plan(tile, setting, runs.memory, scorer, options.unroll)
        first, fault = values.bounds, score.fault if overflow is None else jnp.maximum(score.fault, overflow)
    certificate = agent.certificate(at_start(first, tables), at_start(values.carried, tables), setting)
    certificate = jnp.broadcast_to(certificate, (tile.lanes,)).astype(tables.start.dtype)
    return ScoredPlan(steps, first, certificate, score, fault)


def _knowledge(agent: CountAgent, runs: Runs, tables: Tables) -> Knowledge:
    frozen, recent, action_values, state_values = runs.stored or Stored()
    if frozen is None or recent is None:
        estimates = estimate(agent, runs.counts, tables)
    else:
        estimates = estimate_at_doubling(agent, frozen, recent, tables)
    arrivals = count_arrivals(runs.counts, tables) if runs.counts.per_step else None
    stored = Stored(action_values=action_values, state_values=state_values)
    return Knowledge(estimates, arrivals, tables.end_value, tables.value_range, tables.terminal_value, stored=stored)


def at_start(values: Any, tables: Tables) -> Any:
    """Average a pytree of first-step values over the start distribution. They may be infinite outside it."""
    # The choice comes before the product. After it, the sum would round differently when lanes share their start.
    return jax.tree.map(lambda value: total(lambda x, p: p * jnp.where(p > 0, x, 0), value, tables.start), values)


def play_episode(tile: Tile, runs: Runs, episode: Array, options: Options) -> tuple[Runs, ScoredPlan, Path]:
    """Play one episode of every run in a tile. This is the body of Algorithm 1's outer loop."""
    plan = plan_and_score(tile, runs, episode, options)
    path = rollout(tile.tables, plan.steps.policy, tile.keys, episode, options.unroll)
    regret = gather(plan.score.regret, path.start)
    planned = record_plan(tile, runs, plan, episode)
    played = record_play(tile, planned, plan, episode, regret, 1, lambda epsilons: regret > epsilons)
    by_step = played.records.by_step and count(played.records.by_step, tile.tables, path)
    played = played._replace(
        counts=count(runs.counts, tile.tables, path), records=played.records._replace(by_step=by_step)
    )
    if runs.stored is not None and plan.steps.stored is not None:
        stored = _store_counts(runs.stored, runs.counts, played.counts, tile.tables, path)
        played = played._replace(stored=_store_bounds(stored, plan.steps.stored, tile.tables, path))
    if isinstance(tile.agent, GeneralAgent):
        played = general.learn(tile, setting_of(tile, episode, options), played, path)
    if (stopped_in := planned.records.stopped_in) is not None:
        played = select(stopped_in == 0, played, select(stopped_in == episode, planned, runs))
    if isinstance(tile.agent, GeneralAgent) and runs.records.reports:
        reports = general.map_runs(general.report, tile, setting_of(tile, episode, options), played.memory, out=-1)
        if stopped_in is not None:
            is_live = (stopped_in == 0) | (stopped_in == episode)
            reports = jax.tree.map(functools.partial(jnp.where, is_live), reports, runs.records.reports)
        played = played._replace(records=played.records._replace(reports=reports))
    return played, plan, path


def _store_counts(stored: Stored, before: Counts, after: Counts, tables: Tables, path: Path) -> Stored:
    """Freeze each pair's counts at the very visit at which they reach a power of two."""
    if stored.frozen is None or before.per_step:  # counts of one step gain at most one visit in an episode
        return freeze_doubled(stored, after, tables)

    def add_step(carry: tuple[Stored, Counts], step: Any) -> tuple[tuple[Stored, Counts], None]:
        counts = count(carry[1], tables, Path(path.start, *jax.tree.map(lambda part: part[None], step)))
        return (freeze_doubled(carry[0], counts, tables), counts), None

    is_due = rules.has_doubled(count_visits(after, tables), count_visits(stored.frozen, tables))
    return lax.cond(is_due.any(), lambda: lax.scan(add_step, (stored, before), path[1:])[0][0], lambda: stored)


def _store_bounds(stored: Stored, planned: Stored, tables: Tables, path: Path) -> Stored:
    """Store the bounds that a plan gave: every action value, but state values only where the episode went."""
    if stored.state_values is None:
        return stored._replace(action_values=planned.action_values)
    states, _, _ = trajectory(tables, path)
    is_visited = states[:-1, None] == jnp.arange(len(tables.start), dtype=jnp.int32)[:, None]
    tightened = jax.tree.map(functools.partial(jnp.where, is_visited), planned.state_values, stored.state_values)
    return stored._replace(state_values=tightened)


def record_plan(tile: Tile, runs: Runs, plan: ScoredPlan, episode: Array) -> Runs:
    """Record all that follows from making a plan, whether or not it is played, and apply the stopping rule."""
    tables, records = tile.tables, runs.records
    if records.thresholds is not None and tables.epsilons is not None:
        no_mistakes = jnp.zeros_like(records.thresholds.mistakes)
        thresholds = records.thresholds.add(tables.epsilons, no_mistakes, plan.certificate, episode)
        records = records._replace(thresholds=thresholds)
    if records.certificate is not None:
        records = records._replace(certificate=plan.certificate)
    if records.simple_regret is not None:
        records = records._replace(simple_regret=at_start(plan.score.simple_regret, tables))
    if records.stopped_in is not None and tables.stop_at is not None:
        stops = (records.stopped_in == 0) & (plan.certificate <= tables.stop_at)
        records = records._replace(stopped_in=jnp.where(stops, episode, records.stopped_in))
    return runs._replace(
        first=plan.first,
        plan=None if runs.plan is None else (plan.steps.bounds, plan.steps.policy),
        failure=runs.failure.add(plan.fault, episode),
        records=records._replace(reports=plan.steps.reports or records.reports),
    )


def record_play(
    tile: Tile,
    runs: Runs,
    plan: ScoredPlan,
    episode: Array,
    regret: Array,
    episodes: Array | int,
    mistakes: Callable[[Array], Array],
) -> Runs:
    """Record that a plan was played `episodes` times from number `episode` on, with that total regret.

    `mistakes` counts those of the episodes whose regret is above each epsilon.
    """
    records, policy = runs.records, plan.steps.policy
    if records.thresholds is not None and tile.tables.epsilons is not None:
        so_far = records.thresholds.mistakes + mistakes(tile.tables.epsilons)
        records = records._replace(thresholds=records.thresholds._replace(mistakes=so_far))
    if records.switches is not None:
        changed = (policy != records.policy).reshape(-1, tile.lanes).any(axis=0) & (episode > 1)
        records = records._replace(switches=records.switches + changed, policy=policy)
    if records.regret is not None:
        records = records._replace(regret=regret / episodes)
    return runs._replace(totals=runs.totals.add(regret, plan.score.violation, episode, episodes), records=records)


def select(condition: Bool[Array, " lanes"], chosen: Runs, other: Runs) -> Runs:
    """Take each run's state from `chosen` where the condition holds. A memory has its lanes first."""

    def in_memory(one: Array, another: Array) -> Array:
        return lax.select(lax.broadcast_in_dim(condition, one.shape, (0,)), one, another)

    rest = (runs._replace(memory=None) for runs in (chosen, other))
    selected = jax.tree.map(functools.partial(jnp.where, condition), *rest)
    return selected._replace(memory=jax.tree.map(in_memory, chosen.memory, other.memory))


def next_episode(batch: Tile, state: State, options: Options) -> State:
    """Play one episode of every run in a batch."""
    episode = state.episode + 1
    runs = over_tiles(lambda tile, runs: play_episode(tile, runs, episode, options)[0], batch, state.runs)
    return State(episode, runs)


def read(batch: Tile, state: State, options: Options) -> Reading:
    """Return what is recorded of a batch at a checkpoint."""
    bounds = jax.vmap(at_start)(state.runs.first, batch.tables)
    episode = jnp.broadcast_to(state.episode, bounds.upper.shape)
    return observe(state.runs, episode, bounds, state.plans, counts=options.counts)


def advance(
    batch: Tile, state: State, stops: Int[Array, " window"], budget: Int[Array, ""], options: Options
) -> tuple[State, Reading]:
    """Play towards each of the rising `stops` in turn, for at most `budget` episodes in all, and read at each."""
    limit = state.episode + jnp.minimum(budget, stops[-1] - state.episode)

    def play_until(state: State, stop: Array) -> tuple[State, Reading]:
        end = jnp.minimum(stop, limit)

        def goes_on(state: State) -> Array:
            stopped_in = state.runs.records.stopped_in
            return state.episode < end if stopped_in is None else (state.episode < end) & (stopped_in == 0).any()

        state = lax.while_loop(goes_on, lambda state: next_episode(batch, state, options), state)._replace(episode=end)
        return state, read(batch, state, options)

    return lax.scan(play_until, state, stops)
