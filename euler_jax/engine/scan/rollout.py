"""Playing one episode of a policy in the true model, and counting it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, UInt32

from euler_jax.engine import noise, rules
from euler_jax.engine.noise import Stream
from euler_jax.engine.scan.vector_ops import ListIndex, gather, scatter_add, total
from euler_jax.engine.state import Counts
from euler_jax.engine.tables import Tables


class Path(NamedTuple):
    """An episode: its first state and, for each step, a flat index into the outcome lists and the reward's tallies."""

    start: Int[Array, " lanes"]
    outcome: Int[Array, "horizon lanes"]
    tallies: tuple[Int[Array, "horizon lanes"], ...]


def rollout(
    tables: Tables, policy: Array, keys: UInt32[Array, "streams 2 lanes"], episode: Array, unroll: int = 1
) -> Path:
    """Play one episode.

    Step t uses the environment's draws at positions t and H + 1 + t, and the first state those at position H.
    """
    horizon, states, actions, _ = tables.gaps.shape
    steps = jnp.arange(horizon, dtype=jnp.int32)
    moves, coins = noise.draws(keys[Stream.ENVIRONMENT], episode, steps[:, None])
    coins = tables.law.draw(coins, keys[Stream.ENVIRONMENT], episode, horizon + 1 + steps[:, None])
    choices = noise.draws(keys[Stream.ACTIONS], episode, steps[:, None])[0] if rules.is_random(policy) else None

    def step(state: Array, now: tuple[Array, Array, Array, Array | None]) -> tuple[Array, tuple]:
        t, move, coin, choice = now
        row = t * states + state
        if choice is None:
            action = gather(policy, row)
        else:
            action = _sample(gather(policy, row * actions + jnp.arange(actions, dtype=jnp.int32)[:, None]), choice)
        outcome = _draw_outcome(tables, t, state * actions + action, move)
        tallies = () if tables.parameter is None else tables.law.tally(coin, gather(tables.parameter, outcome))
        return gather(tables.successor, outcome), (outcome, tallies)

    start = _first_state(tables, keys[Stream.ENVIRONMENT], episode, horizon)
    _, taken = lax.scan(step, start, (steps, moves, coins, choices), unroll=max(unroll, 4))
    return Path(start, *taken)


def count(counts: Counts, tables: Tables, path: Path) -> Counts:
    """Add one episode to the counts."""
    outcome = path.outcome
    if counts.per_step and not tables.stage_dependent:
        outcome += jnp.arange(len(outcome), dtype=jnp.int32)[:, None] * tables.successor[..., 0].size
    tallied = outcome if tables.law.by_outcome else ListIndex.of(tables).pair_of(outcome, counts.outcomes.shape[-2])
    tallies = (scatter_add(tally, tallied, added) for tally, added in zip(counts.tallies, path.tallies, strict=True))
    return Counts(scatter_add(counts.outcomes, outcome, jnp.ones_like(outcome)), tuple(tallies))


def trajectory(tables: Tables, path: Path) -> tuple[Array, Array, Array]:
    """Return an episode's states [horizon + 1, lanes], and its actions and rescaled rewards [horizon, lanes]."""
    states = jnp.concatenate([path.start[None], gather(tables.successor, path.outcome)])
    actions = ListIndex.of(tables).pair_of(path.outcome, tables.successor.shape[-2]) % tables.gaps.shape[2]
    parameter = None if tables.parameter is None else gather(tables.parameter, path.outcome)
    rewards = tables.law.paid(gather(tables.reward, path.outcome), parameter, *path.tallies)
    return states, actions, rewards.astype(tables.reward.dtype)


@jax.jit
def sample_policy(
    policy: Float[Array, "horizon states actions"], key: UInt32[Array, "2"], episode: Array
) -> Int[Array, "horizon states"]:
    """Draw one run's action at every step and state. Each is met at most once, so this plays the random policy."""
    rows = policy.reshape(-1, policy.shape[-1])
    choices, _ = noise.draws(key[:, None], episode, jnp.arange(len(rows))[:, None])
    return _sample(rows.T, choices[:, 0]).reshape(policy.shape[:-1])


def _draw_outcome(tables: Tables, t: Array, pair: Int[Array, " lanes"], draw: Array) -> Int[Array, " lanes"]:
    """Return the flat index of the pair's first outcome whose threshold is above the draw."""
    *rows, width, _ = tables.successor.shape[-4:]
    offset = t * (rows[0] * rows[1] * width) if tables.stage_dependent else 0
    if tables.first_row is None or tables.row_count is None:
        first = offset + pair * width
        slots = jnp.arange(max(width - 1, 1), dtype=jnp.int32)[:, None]
        return first + total(lambda slot: (draw >= gather(tables.threshold, first + slot)).astype(jnp.int32), slots)

    def bisect(ends: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = ends
        middle = low + (high - low) // 2
        is_past = (low < high) & (draw >= gather(tables.threshold, middle))
        return jnp.where(is_past, middle + 1, low), jnp.where(is_past, high, middle)

    first = offset + gather(tables.first_row, pair) * width
    last = first + gather(tables.row_count, pair) * width - 1
    return lax.fori_loop(0, (rows[0] * width).bit_length(), lambda _, ends: bisect(ends), (first, last))[0]


def _first_state(tables: Tables, key: UInt32[Array, "2 lanes"], episode: Array, position: int) -> Int[Array, " lanes"]:
    if tables.sequence is None or tables.sequence_length is None:
        return _thresholds_passed(tables.start_threshold, noise.draws(key, episode, jnp.uint32(position))[0])
    return jnp.broadcast_to(gather(tables.sequence, (episode - 1) % tables.sequence_length), key.shape[1:])


def _thresholds_passed(thresholds: UInt32[Array, "options #lanes"], draw: Array) -> Int[Array, " lanes"]:
    return total(lambda threshold: (draw >= threshold).astype(jnp.int32), thresholds)


def _sample(probability: Float[Array, "actions lanes"], draw: UInt32[Array, " lanes"]) -> Int[Array, " lanes"]:
    cumulative = jnp.cumsum(probability, axis=0)
    return _thresholds_passed(rules.threshold(cumulative, cumulative[-1]), draw)
