"""What a run has seen, as integers, and the empirical model that follows from it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Int

from euler_jax.agents import Pair
from euler_jax.engine.lanes import flat_index, total
from euler_jax.engine.planner import Evidence
from euler_jax.engine.tables import Tables


class Counts(NamedTuple):
    """How often each outcome has happened, and how often each pair's Bernoulli reward was won.

    Sums of rewards follow from these, so no float is ever accumulated.
    """

    outcomes: Int[Array, "states actions outcomes lanes"]
    wins: Int[Array, "states actions lanes"] | None

    @classmethod
    def empty(cls, tables: Tables, lanes: int, dtype: Any) -> "Counts":
        shape = tables.successor.shape[:-1]
        wins = None if tables.coin is None else jnp.zeros((*shape[:-1], lanes), dtype)
        return cls(jnp.zeros((*shape, lanes), dtype), wins)

    def add(self, outcome: Int[Array, "horizon lanes"], won: Array | None) -> "Counts":
        """Count an episode, given as row-major indices into the outcome lists."""
        wins = None if self.wins is None or won is None else _tally(self.wins, outcome // self.outcomes.shape[2], won)
        return Counts(_tally(self.outcomes, outcome, jnp.ones_like(outcome)), wins)

    def evidence(self, tables: Tables) -> Evidence:
        """The tables only say what each counted outcome was: one never seen has weight 0."""
        dtype = tables.probability.dtype
        visits = total(lambda count: count, self.outcomes)
        divisor = jnp.maximum(visits, 1).astype(dtype)
        frequency = self.outcomes.astype(dtype) / divisor[:, :, None]
        if self.wins is None:
            # Offsets from one reward are exactly 0 when all outcomes pay alike, so equal pairs stay tied.
            base = tables.reward[:, :, 0]
            offset = tables.reward - base[:, :, None]
            shift = total(jnp.multiply, frequency, offset)
            variance = total(lambda weight, x, mean: weight * (x - mean) ** 2, frequency, offset, shift[:, :, None])
            mean = jnp.where(visits > 0, base + shift, 0)
        else:
            mean = self.wins.astype(dtype) / divisor
            variance = mean * ((visits - self.wins).astype(dtype) / divisor)
        pair = Pair(visits=visits.astype(dtype), mean_reward=mean, reward_variance=variance)
        return Evidence(tables.successor, frequency, pair)


def _tally(table: Array, index: Array, amount: Array) -> Array:
    where = table.ravel().at[flat_index(index, table.shape[-1])]
    added = where.add(amount.astype(table.dtype), mode="promise_in_bounds", wrap_negative_indices=False)
    return added.reshape(table.shape)
