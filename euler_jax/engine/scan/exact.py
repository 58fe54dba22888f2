"""The exact mode: plan, score, play and count, one episode at a time."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from euler_jax.agents import GeneralAgent
from euler_jax.engine.scan import estimates, general
from euler_jax.engine.scan.backward import at_start, plan_and_score
from euler_jax.engine.scan.lanes import over_tiles, pick
from euler_jax.engine.scan.rollout import rollout
from euler_jax.engine.state import Reading, Runs, State, Tile


def play_episode(tile: Tile, runs: Runs, episode: Array, unroll: int = 1) -> Runs:
    """One episode of every run in a tile: the body of Algorithm 1's outer loop."""
    plan = plan_and_score(tile, runs, episode, unroll)
    path = rollout(tile.tables, plan.policy, tile.keys, episode, unroll)
    memory, failure = runs.memory, runs.failure.add(plan.fault, episode)
    if isinstance(tile.agent, GeneralAgent):
        memory, fault = general.update(tile.agent, memory, tile.setting(episode), tile.tables, path)
        failure = failure if fault is None else failure.add(fault, episode)
    return Runs(
        counts=estimates.count(runs.counts, tile.tables, path),
        memory=memory,
        ledger=runs.ledger.add(pick(plan.regret, path.start), plan.violation, episode),
        first=plan.first,
        plan=None if plan.bounds is None else (plan.bounds, plan.policy),
        failure=failure,
    )


def next_episode(batch: Tile, state: State, unroll: int = 1) -> State:
    """One episode of every run in a batch. Its loops over steps are unrolled `unroll` times."""
    episode = state.episode + 1
    return State(episode, over_tiles(lambda tile, runs: play_episode(tile, runs, episode, unroll), batch, state.runs))


def read(batch: Tile, state: State) -> Reading:
    bounds = jax.vmap(at_start)(state.runs.first, batch.tables)
    return Reading(jnp.broadcast_to(state.episode, bounds.upper.shape), state.runs.ledger, bounds, state.plans)


def advance(batch: Tile, state: State, stops: Int[Array, " window"], budget: Int[Array, ""]) -> tuple[State, Reading]:
    """Play towards each of the rising `stops` in turn, for at most `budget` episodes in all, and read at each."""
    limit = state.episode + jnp.minimum(budget, stops[-1] - state.episode)

    def episode(played: Array, runs: Runs) -> Runs:
        return next_episode(batch, State(played, runs)).runs

    def stretch(state: State, stop: Array) -> tuple[State, Reading]:
        end = jnp.minimum(stop, limit)
        state = State(end, lax.fori_loop(state.episode, end, episode, state.runs))
        return state, read(batch, state)

    return lax.scan(stretch, state, stops)
