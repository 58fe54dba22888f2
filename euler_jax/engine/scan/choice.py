"""From a state's bounds for each action to its policy (Algorithm 1, lines 10 and 11)."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from euler_jax.agents import Bracket
from euler_jax.engine import rules
from euler_jax.engine.rules import is_random
from euler_jax.engine.scan.lanes import Arrays, fold, sums

_LAST = 2**31 - 1  # of the ranks


def choose(
    tie_break: str,
    values: Bracket,
    floor: Array | float,
    cap: Array | float,
    draws: Callable[[], Array],
    mask: Array | None,
) -> tuple[Bracket, Int[Array, "states lanes"]]:
    """Each state's bounds and its one best action."""
    actions, score = values.upper.shape[1], rules.score(values.upper, cap, tie_break)
    rank = lax.broadcasted_iota(jnp.int32, score.shape, 1)
    if tie_break == "random":
        rank += rules.random_rank(draws(), actions) * actions
    if mask is not None:
        score, rank = jnp.where(mask, score, -jnp.inf), jnp.where(mask, rank, _LAST)

    def better(one: Arrays, other: Arrays) -> Arrays:
        wins = rules.beats(other[0], one[0], other[1], one[1])
        # `max` keeps a NaN. A test for one would make the loop over 4 to 6 actions too long for LLVM to vectorise.
        return lax.max(one[0], other[0]), lax.select(wins, other[1], one[1]), lax.select(wins, other[2], one[2])

    score, rank, lower = fold(better, (-jnp.inf, _LAST, 0), (score, rank, values.lower))
    action = rank % actions if tie_break == "random" else rank
    return Bracket(rules.clip(lower, floor, cap), rules.clip(score, floor, cap)), action


def share(
    values: Bracket, floor: Array | float, cap: Array | float, mask: Array | None
) -> tuple[Bracket, Float[Array, "states actions lanes"]]:
    """Each state's bounds, and equal chances for all its best actions."""
    lower, upper = (rules.clip(bound, floor, cap) for bound in values)
    # One reduction gathers the tied actions as bits. Comparing with the maximum afterwards would not do: XLA may work
    # the values out twice, and round them differently.
    word, bit = np.divmod(np.arange(upper.shape[1], dtype=np.uint32), 32)
    masks = [np.where(word == each, 1 << bit, 0)[:, None] for each in range(word[-1] + 1)]

    def pool(one: Arrays, other: Arrays) -> Arrays:
        best = lax.max(one[0], other[0])
        kept = ([jnp.where(side[0] == best, part, jnp.zeros_like(part)) for part in side[1:]] for side in (one, other))
        return best, *map(lax.add, *kept)

    parts = upper, jnp.ones_like(upper), lower, *map(jnp.asarray, masks)
    neutral = -jnp.inf, *[0] * (len(parts) - 1)
    if mask is not None:
        parts = tuple(jnp.where(mask, part, absent) for part, absent in zip(parts, neutral, strict=True))
    best, count, lower, *words = fold(pool, neutral, parts)
    tied = (jnp.stack(words, axis=1).repeat(32, axis=1)[:, : len(bit)] >> bit[:, None]) & 1
    return Bracket(lower / count, best), jnp.where(tied == 1, 1 / count[:, None], 0)


def chances_of(policy: Array, actions: int, dtype: Any) -> Float[Array, "... actions lanes"]:
    if is_random(policy):
        return policy
    return (policy[..., None, :] == jnp.arange(actions, dtype=jnp.int32)[:, None]).astype(dtype)


def under(policy: Array, *tables: Float[Array, "... actions #lanes"]) -> Arrays:
    """Each table's entry at the policy's action, or its mean under a random policy."""
    weights = chances_of(policy, tables[0].shape[-2], bool)
    return sums(len(tables), lambda weight, *entries: tuple(weight * entry for entry in entries), weights, *tables)
