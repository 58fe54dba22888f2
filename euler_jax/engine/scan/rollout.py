"""Playing one episode of a policy in the true model."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, UInt32

from euler_jax.engine import noise, rules
from euler_jax.engine.noise import Stream
from euler_jax.engine.scan.lanes import pick, total
from euler_jax.engine.tables import Tables


class Path(NamedTuple):
    """An episode as its first state, and for each step a row-major index into the outcome lists, and its tallies."""

    start: Int[Array, " lanes"]
    outcome: Int[Array, "horizon lanes"]
    tallies: tuple[Int[Array, "horizon lanes"], ...]


def rollout(
    tables: Tables, policy: Array, keys: UInt32[Array, "streams 2 lanes"], episode: Array, unroll: int = 1
) -> Path:
    """Step t uses the environment's draws at positions t and H + 1 + t, and the first state those at position H."""
    horizon, (states, actions, outcomes, _) = len(policy), tables.successor.shape[-4:]
    steps = jnp.arange(horizon, dtype=jnp.int32)
    moves, coins = noise.draws(keys[Stream.ENVIRONMENT], episode, steps[:, None])
    coins = tables.law.draw(coins, keys[Stream.ENVIRONMENT], episode, horizon + 1 + steps[:, None])
    choices = noise.draws(keys[Stream.ACTIONS], episode, steps[:, None])[0] if rules.is_random(policy) else None

    def step(state: Array, now: tuple[Array, Array, Array, Array | None]) -> tuple[Array, tuple]:
        index, move, coin, choice = now
        row = index * states + state
        if choice is None:
            action = pick(policy, row)
        else:
            action = _sample(pick(policy, row * actions + jnp.arange(actions, dtype=jnp.int32)[:, None]), choice)
        first = ((row if tables.stage_dependent else state) * actions + action) * outcomes
        slots = jnp.arange(max(outcomes - 1, 1), dtype=jnp.int32)[:, None]
        outcome = first + total(lambda slot: (move >= pick(tables.threshold, first + slot)).astype(jnp.int32), slots)
        tallies = () if tables.parameter is None else tables.law.tally(coin, pick(tables.parameter, outcome))
        return pick(tables.successor, outcome), (outcome, tallies)

    start = _first_state(tables, keys[Stream.ENVIRONMENT], episode, horizon)
    _, taken = lax.scan(step, start, (steps, moves, coins, choices), unroll=max(unroll, 4))
    return Path(start, *taken)


def trajectory(tables: Tables, path: Path) -> tuple[Array, Array, Array]:
    """An episode's states [horizon + 1, lanes], and its actions and rewards [horizon, lanes]."""
    _, actions, outcomes, _ = tables.successor.shape[-4:]
    states = jnp.concatenate([path.start[None], pick(tables.successor, path.outcome)])
    parameter = None if tables.parameter is None else pick(tables.parameter, path.outcome)
    rewards = tables.law.paid(pick(tables.reward, path.outcome), parameter, *path.tallies)
    return states, path.outcome // outcomes % actions, rewards.astype(tables.reward.dtype)


@jax.jit
def sample_policy(
    policy: Float[Array, "horizon states actions"], key: UInt32[Array, "2"], episode: Array
) -> Int[Array, "horizon states"]:
    """One run's action at every step and state. Each is met at most once, so playing them plays the random policy."""
    rows = policy.reshape(-1, policy.shape[-1])
    choices, _ = noise.draws(key[:, None], episode, jnp.arange(len(rows))[:, None])
    return _sample(rows.T, choices[:, 0]).reshape(policy.shape[:-1])


def _first_state(tables: Tables, key: UInt32[Array, "2 lanes"], episode: Array, position: int) -> Int[Array, " lanes"]:
    if tables.sequence is None or tables.sequence_length is None:
        return _passed(tables.start_threshold, noise.draws(key, episode, jnp.uint32(position))[0])
    return jnp.broadcast_to(pick(tables.sequence, (episode - 1) % tables.sequence_length), key.shape[1:])


def _passed(thresholds: UInt32[Array, "options #lanes"], draw: UInt32[Array, " lanes"]) -> Int[Array, " lanes"]:
    return total(lambda threshold: (draw >= threshold).astype(jnp.int32), thresholds)


def _sample(probability: Float[Array, "actions lanes"], draw: UInt32[Array, " lanes"]) -> Int[Array, " lanes"]:
    cumulative = jnp.cumsum(probability, axis=0)
    return _passed(rules.threshold(cumulative, cumulative[-1]), draw)
