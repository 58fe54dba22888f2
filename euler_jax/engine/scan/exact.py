"""The exact mode: plan, score, play and count, one episode at a time."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from euler_jax.agents import GeneralAgent
from euler_jax.engine.scan import estimates, general
from euler_jax.engine.scan.backward import ScoredPlan, at_start, plan_and_score
from euler_jax.engine.scan.lanes import over_tiles, pick
from euler_jax.engine.scan.rollout import Path, rollout
from euler_jax.engine.state import Reading, Records, Runs, State, Tile, observe


def play_episode(tile: Tile, runs: Runs, episode: Array, unroll: int = 1) -> tuple[Runs, ScoredPlan, Path]:
    """One episode of every run in a tile: the body of Algorithm 1's outer loop."""
    plan = plan_and_score(tile, runs, episode, unroll)
    path = rollout(tile.tables, plan.policy, tile.keys, episode, unroll)
    regret = pick(plan.regret, path.start)
    records = record(tile, runs.records, plan, episode, regret, lambda epsilons: regret > epsilons)
    runs = Runs(
        counts=estimates.count(runs.counts, tile.tables, path),
        memory=runs.memory,
        totals=runs.totals.add(regret, plan.violation, episode),
        first=plan.first,
        plan=None if plan.bounds is None else (plan.bounds, plan.policy),
        failure=runs.failure.add(plan.fault, episode),
        records=records._replace(by_step=records.by_step and estimates.count(records.by_step, tile.tables, path)),
    )
    return (general.learn(tile, runs, episode, path) if isinstance(tile.agent, GeneralAgent) else runs), plan, path


def record(
    tile: Tile, records: Records, plan: ScoredPlan, episode: Array, regret: Array, mistakes: Callable[[Array], Array]
) -> Records:
    """Keep what was asked for of a plan. `mistakes` counts its episodes that lose more than each epsilon."""
    if records.thresholds is not None and (epsilons := tile.tables.epsilons) is not None:
        bounds = at_start(plan.first, tile.tables)
        records = records._replace(
            thresholds=records.thresholds.add(epsilons, mistakes(epsilons), bounds.upper - bounds.lower, episode)
        )
    if records.switches is not None:
        changed = (plan.policy != records.policy).reshape(-1, tile.lanes).any(axis=0) & (episode > 1)
        records = records._replace(switches=records.switches + changed, policy=plan.policy)
    return records._replace(regret=None if records.regret is None else regret, reports=plan.reports or records.reports)


def next_episode(batch: Tile, state: State, unroll: int = 1) -> State:
    """One episode of every run in a batch. Its loops over steps are unrolled `unroll` times."""
    episode = state.episode + 1
    return State(
        episode, over_tiles(lambda tile, runs: play_episode(tile, runs, episode, unroll)[0], batch, state.runs)
    )


def read(batch: Tile, state: State, counts: bool = False) -> Reading:
    bounds = jax.vmap(at_start)(state.runs.first, batch.tables)
    return observe(state.runs, jnp.broadcast_to(state.episode, bounds.upper.shape), bounds, state.plans, counts=counts)


def advance(
    batch: Tile, state: State, stops: Int[Array, " window"], budget: Int[Array, ""], counts: bool = False
) -> tuple[State, Reading]:
    """Play towards each of the rising `stops` in turn, for at most `budget` episodes in all, and read at each."""
    limit = state.episode + jnp.minimum(budget, stops[-1] - state.episode)

    def episode(played: Array, runs: Runs) -> Runs:
        return next_episode(batch, State(played, runs)).runs

    def stretch(state: State, stop: Array) -> tuple[State, Reading]:
        end = jnp.minimum(stop, limit)
        state = State(end, lax.fori_loop(state.episode, end, episode, state.runs))
        return state, read(batch, state, counts)

    return lax.scan(stretch, state, stops)
