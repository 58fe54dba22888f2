"""What a run has seen, as integers, and the empirical model that follows from it."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from euler_jax import checks
from euler_jax.agents import Pair
from euler_jax.engine.lanes import accumulate, total
from euler_jax.engine.planner import Evidence, Steps
from euler_jax.engine.tables import Tables


class Counts(NamedTuple):
    """How often each outcome has happened, and how often each pair's Bernoulli reward was won.

    Sums of rewards follow from these, so nothing is ever rounded. Counts kept per step have a leading axis of steps.
    """

    outcomes: Int[Array, "*horizon states actions outcomes lanes"]
    wins: Int[Array, "*horizon states actions lanes"] | None

    @classmethod
    def empty(cls, tables: Tables, lanes: int, dtype: Any, *, per_step: bool) -> "Counts":
        shape = tables.gaps.shape[:per_step] + tables.successor.shape[:-1]
        if (size := math.prod(shape) * lanes) >= 2**31:  # `add` indexes them in int32
            raise checks.InputError(f"a tile needs {size:,} counts, past 2^31; use a smaller model or pooled counts")
        wins = None if tables.coin is None else jnp.zeros((*shape[:-1], lanes), dtype)
        return cls(jnp.zeros((*shape, lanes), dtype), wins)

    @property
    def per_step(self) -> bool:
        return self.outcomes.ndim == 5

    @property
    def visits(self) -> Int[Array, "*horizon states actions lanes"]:
        return total(lambda count: count, self.outcomes)

    def add(self, outcome: Int[Array, "horizon lanes"], won: Array | None) -> "Counts":
        """Count an episode, given as row-major indices into the outcome lists."""
        if self.per_step:
            outcome += jnp.arange(len(outcome), dtype=jnp.int32)[:, None] * self.outcomes[0, ..., 0].size
        wins = (
            None if self.wins is None or won is None else accumulate(self.wins, outcome // self.outcomes.shape[-2], won)
        )
        return Counts(accumulate(self.outcomes, outcome, jnp.ones_like(outcome)), wins)

    def evidence(self, tables: Tables) -> Evidence:
        """The tables only say what each counted outcome was: one never seen has weight 0."""
        if self.per_step:
            return self._by_step(tables)
        dtype = tables.probability.dtype
        visits = self.visits
        divisor = jnp.maximum(visits, 1).astype(dtype)
        frequency = self.outcomes.astype(dtype) / divisor[..., None, :]
        if self.wins is None:
            # Offsets from one reward are exactly 0 when all outcomes pay alike, so equal pairs stay tied.
            base = tables.reward[:, :, 0]
            offset = tables.reward - base[:, :, None]
            shift = total(jnp.multiply, frequency, offset)
            variance = total(lambda weight, x, mean: weight * (x - mean) ** 2, frequency, offset, shift[..., None, :])
            mean = jnp.where(visits > 0, base + shift, 0)
        else:
            mean = self.wins.astype(dtype) / divisor
            variance = mean * ((visits - self.wins).astype(dtype) / divisor)
        pair = Pair(visits=visits.astype(dtype), mean_reward=mean, reward_variance=variance)
        return Evidence(tables.successor, frequency, pair)

    def _by_step(self, tables: Tables) -> Evidence:
        pooled: Counts = jax.tree.map(lambda table: table.sum(axis=0, dtype=table.dtype), self)
        departures = total(lambda count: count, self.visits)
        last = accumulate(jnp.zeros_like(departures[0]), tables.successor, self.outcomes[-1])
        arrivals = jnp.concatenate([departures[1:], last[None]]).astype(tables.probability.dtype)
        return pooled.evidence(tables)._replace(steps=Steps(self, lambda row: row.evidence(tables), arrivals))
