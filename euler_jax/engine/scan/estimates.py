"""Counting an episode, and the empirical model that follows from the counts (Algorithm 1, line 6)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from euler_jax.agents import Pair
from euler_jax.engine.scan.lanes import accumulate, total
from euler_jax.engine.scan.rollout import Path
from euler_jax.engine.state import Counts
from euler_jax.engine.tables import Tables


class Ending(NamedTuple):
    """A `Learner`'s extra successor, number S: the episode is over, and each step left pays `idle_reward`."""

    idle_reward: Float[Array, ""]
    seen: Bool[Array, ""]


class Steps(NamedTuple):
    """The record of an agent that counts per step.

    Attributes:
        tables: Any arrays with a leading axis of steps.
        read: From one step's row of each, that step's estimates.
        arrivals: The episodes that were in each state after each step.
    """

    tables: Any
    read: Callable[[Any], "Estimates"]
    arrivals: Float[Array, "horizon successors lanes"]


class Estimates(NamedTuple):
    """The empirical model of all steps: p_hat as outcome lists, and each pair's statistics [states, actions, lanes]."""

    successor: Int[Array, "states actions outcomes #lanes"]
    frequency: Float[Array, "states actions outcomes lanes"]
    pair: Pair
    steps: Steps | None = None
    ending: Ending | None = None
    end_value: Float[Array, "horizon states #lanes"] | None = None
    prepared: tuple[Any] | None = None  # by the agent, if that has been done already


def visits_of(counts: Counts) -> Int[Array, "*horizon states actions lanes"]:
    return total(lambda count: count, counts.outcomes)


def count(counts: Counts, tables: Tables, path: Path) -> Counts:
    """With one more episode."""
    outcome = _by_step_index(tables, path) if counts.per_step else path.outcome
    tallied = outcome if tables.law.by_outcome else outcome // counts.outcomes.shape[-2]
    tallies = tuple(
        accumulate(tally, tallied, added) for tally, added in zip(counts.tallies, path.tallies, strict=True)
    )
    return Counts(accumulate(counts.outcomes, outcome, jnp.ones_like(outcome)), tallies)


def count_by_step(visits: Array | None, tables: Tables, path: Path) -> Array | None:
    """The visits at each step, if they are kept, with one more episode."""
    if visits is None:
        return None
    return accumulate(visits, _by_step_index(tables, path) // tables.successor.shape[-2], jnp.ones_like(path.outcome))


def _by_step_index(tables: Tables, path: Path) -> Array:
    """A path's outcomes, as indices into lists that have an axis of steps."""
    steps = jnp.arange(len(path.outcome), dtype=jnp.int32)[:, None]
    return path.outcome if tables.stage_dependent else path.outcome + steps * tables.successor[..., 0].size


def estimate(counts: Counts, tables: Tables) -> Estimates:
    """The tables only say what each counted outcome was: one never seen has weight 0."""
    if counts.per_step:
        return _by_step(counts, tables)
    dtype, visits, law, tallies = tables.probability.dtype, visits_of(counts), tables.law, counts.tallies
    divisor = jnp.maximum(visits, 1).astype(dtype)
    frequency = counts.outcomes.astype(dtype) / divisor[..., None, :]
    # Offsets from one reward are exactly 0 when all outcomes pay alike, so equal pairs stay tied.
    base = tables.reward[:, :, 0]
    offset = tables.reward - base[:, :, None]
    shift = total(jnp.multiply, frequency, offset)
    variance = total(lambda weight, x, mean: weight * (x - mean) ** 2, frequency, offset, shift[..., None, :])
    if law.by_outcome:
        terms = law.terms(counts.outcomes, offset - shift[..., None, :], tables.parameter, *tallies)
        tallies = tuple(total(lambda term: term, each) for each in terms)
    mean, variance = law.moments(jnp.where(visits > 0, base + shift, 0), variance, visits, divisor, *tallies)
    pair = Pair(visits=visits.astype(dtype), mean_reward=mean, reward_variance=variance)
    return Estimates(tables.successor, frequency, pair)


def _by_step(counts: Counts, tables: Tables) -> Estimates:
    """Pooled estimates mean nothing on a stage-dependent model, and there give only their shapes."""
    pooled, final = jax.tree.map(lambda table: table.sum(axis=0, dtype=table.dtype), counts), tables.at_step(-1)
    departures = total(lambda count: count, visits_of(counts))
    last = accumulate(jnp.zeros_like(departures[0]), final.successor, counts.outcomes[-1])
    arrivals = jnp.concatenate([departures[1:], last[None]]).astype(tables.probability.dtype)
    lists = {name: getattr(tables, name) for name in ("successor", "reward", "parameter") if tables.stage_dependent}
    steps = Steps((counts, lists), lambda row: estimate(row[0], final._replace(**row[1])), arrivals)
    return estimate(pooled, final)._replace(steps=steps)
