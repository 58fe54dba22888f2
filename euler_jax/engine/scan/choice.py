"""From a state's action values to its own values and its policy (Algorithm 1, lines 10 to 13)."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from euler_jax.engine import rules
from euler_jax.engine.scan.vector_ops import Arrays, fold, in_one_loop, sums

_WORST_RANK = 2**31 - 1
_MOST_IN_ONE_PASS = 6  # actions, for which LLVM vectorises one loop that both computes and compares their values


class Choice(NamedTuple):
    """Each state's policy, its highest score, and the values of the action or actions that have that score."""

    policy: Array
    score: Float[Array, "states lanes"]
    values: Arrays


def best_action(
    score: Float[Array, "states actions lanes"],
    values: Arrays,
    mask: Array | None,
    draws: Array | None = None,
    second_score: Array | None = None,
) -> Choice:
    """Choose the available action with the highest score.

    Ties go to the highest `second_score`, or are broken by `draws`. Otherwise the first action wins.
    """
    actions = score.shape[1]
    rank = lax.broadcasted_iota(jnp.int32, score.shape, 1)
    if draws is not None:
        rank += rules.random_rank(draws, actions) * actions
    if mask is not None:
        score = jnp.where(mask, score, -jnp.inf)
        rank = jnp.where(mask, rank, _WORST_RANK)

    def better(one: Arrays, other: Arrays) -> Arrays:
        wins = rules.beats(other[0], one[0], other[1], one[1])
        if second_score is not None:
            by_second = rules.beats(other[-1], one[-1], other[1], one[1])
            wins = jnp.where(other[0] == one[0], by_second, wins)
        # `max` keeps a NaN. A test for one would make the loop over 4 to 6 actions too long for LLVM to vectorise.
        return lax.max(one[0], other[0]), *(lax.select(wins, b, a) for a, b in zip(one[1:], other[1:], strict=True))

    rest = values if second_score is None else (*values, second_score)
    score, rank, *chosen = _fold_actions(better, (-jnp.inf, _WORST_RANK, *[0] * len(rest)), (score, rank, *rest))
    return Choice(rank if draws is None else rank % actions, score, tuple(chosen[: len(values)]))


def share_ties(score: Float[Array, "states actions lanes"], values: Arrays, mask: Array | None) -> Choice:
    """Give equal probability to all the available actions with the highest score, and average their values."""
    # One reduction gathers the tied actions as bits. Comparing with the maximum afterwards would not do: XLA may
    # compute the scores twice, and round them differently.
    word, bit = np.divmod(np.arange(score.shape[1], dtype=np.uint32), 32)
    action_bits = [jnp.asarray(np.where(word == each, 1 << bit, 0)[:, None]) for each in range(word[-1] + 1)]

    def pool(one: Arrays, other: Arrays) -> Arrays:
        best = lax.max(one[0], other[0])
        kept = ([jnp.where(side[0] == best, part, jnp.zeros_like(part)) for part in side[1:]] for side in (one, other))
        return best, *map(lax.add, *kept)

    parts = score, jnp.ones_like(score), *values, *action_bits
    neutral = -jnp.inf, *[0] * (len(parts) - 1)
    if mask is not None:
        parts = tuple(jnp.where(mask, part, absent) for part, absent in zip(parts, neutral, strict=True))
    best, count, *rest = _fold_actions(pool, neutral, parts)
    totals, words = rest[: len(values)], rest[len(values) :]
    tied = (jnp.stack(words, axis=1).repeat(32, axis=1)[:, : len(bit)] >> bit[:, None]) & 1
    return Choice(jnp.where(tied == 1, 1 / count[:, None], 0), best, tuple(each / count for each in totals))


def _fold_actions(combine: Callable[[Arrays, Arrays], Arrays], neutral: Sequence[Any], arrays: Arrays) -> Arrays:
    """Reduce over actions in loops that are short enough for LLVM to vectorise.

    XLA fuses the agent's whole backup into the first reduction. So many actions are reduced in small blocks first or,
    if their number has no small factor, after their values have been stored.
    """
    actions = arrays[0].shape[1]
    if actions <= _MOST_IN_ONE_PASS:
        return fold(combine, neutral, arrays)
    block = next((size for size in (4, 3, 2) if actions % size == 0), None)
    if block is None:
        return fold(combine, neutral, in_one_loop(arrays))
    blocks = [array.reshape(*array.shape[:-2], -1, block, array.shape[-1]) for array in arrays]
    return fold(combine, neutral, fold(combine, neutral, blocks))


def action_probabilities(policy: Array, actions: int, dtype: Any) -> Float[Array, "... actions lanes"]:
    """Return a random policy as it is, and a deterministic one as one-hot vectors."""
    if rules.is_random(policy):
        return policy
    return (policy[..., None, :] == jnp.arange(actions, dtype=jnp.int32)[:, None]).astype(dtype)


def expect_under_policy(policy: Int[Array, "..."] | Float[Array, "..."], *tables: Array) -> Arrays:
    """Return each table's entry at the policy's action, or its mean under a random policy."""
    weights = action_probabilities(policy, tables[0].shape[-2], bool)
    return sums(len(tables), lambda weight, *entries: tuple(weight * entry for entry in entries), weights, *tables)
