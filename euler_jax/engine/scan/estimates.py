"""The empirical model (Algorithm 1, line 6), and the moments of the next step's values under it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from euler_jax.agents import Bracket, CountAgent, Extras, Moments, Pair
from euler_jax.engine import rules
from euler_jax.engine.scan.vector_ops import Arrays, ListIndex, gather, is_shared, maximum, minimum, scatter_add, total
from euler_jax.engine.shapes import FAN_IN
from euler_jax.engine.state import Counts, Stored
from euler_jax.engine.tables import Tables

_MOST_INLINED = 8  # outcomes of one state, over all its actions, for which LLVM still vectorises a single loop


class Estimates(NamedTuple):
    """The empirical transitions p_hat, as outcome lists, and the statistics of each pair.

    Estimates that are kept per step have a leading axis of steps. Their successors have it only if they differ by step.
    """

    successor: Int[Array, "*steps states actions outcomes #lanes"]
    frequency: Float[Array, "*steps states actions outcomes lanes"]
    pair: Pair
    lists: ListIndex = ListIndex()

    @property
    def per_step(self) -> bool:
        """Whether each step has estimates of its own."""
        return self.frequency.ndim == 5

    def at_step(self, step: Array | int) -> "Estimates":
        """Select one step of estimates that are kept per step."""
        frequency, pair = jax.tree.map(lambda table: table[step], (self.frequency, self.pair))
        successor = self.successor[step] if self.successor.ndim == 5 else self.successor
        return Estimates(successor, frequency, pair, self.lists)


def count_visits(counts: Counts, tables: Tables) -> Int[Array, "*horizon states actions lanes"]:
    """Return how often each pair has been played."""
    return ListIndex.of(tables).total(lambda count: count, counts.outcomes)


def estimate(agent: CountAgent, counts: Counts, tables: Tables) -> Estimates:
    """Compute an agent's estimates from its counts.

    The true model's tables only say what each counted outcome was: an outcome that was never seen has weight 0. An
    agent with `known_rewards` is also given the true mean rewards.
    """
    if counts.per_step and agent.pools_steps and not tables.stage_dependent:
        counts = jax.tree.map(lambda table: table.sum(axis=0, dtype=table.dtype), counts)
    index, law, dtype = ListIndex.of(tables), tables.law, tables.probability.dtype
    visits = count_visits(counts, tables)
    divisor = jnp.maximum(visits, 1).astype(dtype)
    frequency = counts.outcomes.astype(dtype) / index.spread(divisor)
    # Offsets from one reward are exactly 0 when all outcomes pay alike, so equal pairs stay tied.
    base = index.slot(tables.reward, 0)
    offset = tables.reward - index.spread(base)
    if agent.known_rewards:
        mean = jnp.broadcast_to(base + index.total(jnp.multiply, tables.probability, offset), visits.shape)
        variance = jnp.zeros_like(mean)
    else:
        shift = index.total(jnp.multiply, frequency, offset)
        variance = index.total(lambda weight, x, mean: weight * (x - mean) ** 2, frequency, offset, index.spread(shift))
        tallies = counts.tallies
        if law.by_outcome:
            terms = law.terms(counts.outcomes, offset - index.spread(shift), tables.parameter, *tallies)
            tallies = tuple(index.total(lambda term: term, each) for each in terms)
        mean, variance = law.moments(jnp.where(visits > 0, base + shift, 0), variance, visits, divisor, *tallies)
    pair = Pair(visits=visits.astype(dtype), mean_reward=mean, reward_variance=variance)
    return Estimates(tables.successor, frequency, pair, index)


def estimate_at_doubling(agent: CountAgent, frozen: Counts, recent: Counts, tables: Tables) -> Estimates:
    """Compute the estimates of an agent that refreshes them on doubling. Its rewards are the recent ones."""
    moves, rewards = estimate(agent, frozen, tables), estimate(agent, recent, tables).pair
    return moves._replace(pair=dataclasses.replace(rewards, visits=rules.round_down_to_power_of_two(moves.pair.visits)))


def freeze_doubled(stored: Stored, counts: Counts, tables: Tables) -> Stored:
    """Freeze the counts of each pair whose visits have reached a further power of two."""
    if stored.frozen is None:
        return stored
    by_pair = rules.has_doubled(count_visits(counts, tables), count_visits(stored.frozen, tables))
    by_outcome = ListIndex.of(tables).spread(by_pair)
    is_due = Counts(by_outcome, (by_outcome if tables.law.by_outcome else by_pair,) * len(counts.tallies))
    return stored._replace(
        frozen=jax.tree.map(jnp.where, is_due, counts, stored.frozen),
        recent=jax.tree.map(jnp.where, is_due, jax.tree.map(jnp.subtract, counts, stored.frozen), stored.recent),
    )


def count_arrivals(counts: Counts, tables: Tables) -> Float[Array, "horizon states lanes"]:
    """Return how many episodes were in each state after each step, from counts that are kept per step."""
    departures = total(lambda count: count, count_visits(counts, tables))
    last = scatter_add(jnp.zeros_like(departures[0]), tables.at_step(-1).successor, counts.outcomes[-1])
    return jnp.concatenate([departures[1:], last[None]]).astype(tables.probability.dtype)


def successor_moments(extras: "StepExtras", steps_left: Array, *, per_step: bool) -> Moments:
    """Compute the means and variances of the next step's bounds under each pair's p_hat.

    Variances take a second pass, about the mean, since E[x^2] - E[x]^2 cancels to noise in float32.
    """
    successor, frequency, _, index = extras.estimates
    _, actions, outcomes, _ = frequency.shape
    # Short lists are summed within the backup's own loop, unless that would also have to slice out this step's.
    inline = actions * outcomes <= _MOST_INLINED and not per_step

    if is_shared(successor):
        # Each pass looks up the bounds as it goes. `abs` changes nothing, but keeps XLA from storing one shared lookup.
        sources = successor, successor if inline else jnp.abs(successor)

        def bounds(source: Array) -> Arrays:
            return tuple(gather(bound, source) for bound in extras.following)

    else:
        # With an instance in each lane every lookup is costly, so one fetches both bounds for both passes.
        sources = (gather(lax.complex(*extras.following), successor),) * 2

        def bounds(source: Array) -> Arrays:
            return source.real, source.imag

    def first_pass(weight: Array, source: Array) -> Arrays:
        lower, upper = bounds(source)
        return weight * lower, weight * upper, weight * (upper - lower) ** 2

    def second_pass(weight: Array, source: Array, *means: Array) -> Arrays:
        return tuple(weight * (bound - mean) ** 2 for bound, mean in zip(bounds(source), means, strict=True))

    lower_mean, upper_mean, square_distance = index.sums(3, first_pass, frequency, sources[0], inline=inline)
    means = index.spread(lower_mean), index.spread(upper_mean)
    lower_variance, upper_variance = index.sums(2, second_pass, frequency, sources[1], *means, inline=inline)
    return Moments(
        upper_mean=upper_mean,
        upper_variance=upper_variance,
        lower_mean=lower_mean,
        lower_variance=lower_variance,
        distance=jnp.sqrt(square_distance),
        steps_left=steps_left,
        extras=extras,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class StepExtras(Extras):
    """The `Extras` of one step, computed on outcome lists.

    Attributes:
        following, carried: The next step's bounds and carried values, already discounted. `carried` is None in the
            trace that finds their names.
        candidates: The upper bound of every successor that the agent must allow for.
    """

    estimates: Estimates
    following: Bracket
    carried: Mapping[str, Array] | None
    candidates: Float[Array, "successors lanes"]
    arrivals: Float[Array, "successors lanes"] | None
    fewest: Float[Array, " lanes"] | None
    normal: Float[Array, "states actions lanes"] | None

    def highest(self) -> Array:
        return maximum(self.candidates)

    def lowest(self) -> Array:
        return minimum(self.candidates)

    def average(self) -> Array:
        states = len(self.estimates.pair.visits)
        return total(lambda upper: upper, self.following.upper[:states]) / states

    def best_mean(self, radius: Array) -> Array:
        """Move mass m from the worst successors to the best state, which needs no sort.

        By duality the result is the least of m (highest - level) + p_hat . max(U, level), over the successors' levels.
        """
        successor, frequency, pair, index = self.estimates
        moved = jnp.minimum(radius / 2, 1)
        highest = self.highest()
        values = gather(self.following.upper, successor)

        def try_level(slot: Array | int, least: Array) -> Array:
            level = index.slot(values, slot)
            raised = index.total(lambda p, x, floor: p * jnp.maximum(x, floor), frequency, values, index.spread(level))
            return jnp.minimum(least, moved * (highest - level) + raised)

        width = values.shape[2]
        least = jnp.broadcast_to(highest, pair.visits.shape)
        if index.is_ragged or width > FAN_IN:
            return lax.fori_loop(0, index.lengths(width).max() if index.is_ragged else width, try_level, least)
        for slot in range(width):
            least = try_level(slot, least)
        return least

    def total_gap(self) -> Array:
        return total(jnp.subtract, self.following.upper, self.following.lower)

    def root_weighted_gap(self) -> Array:
        return self._dot(jnp.sqrt(self._by_successor()), self.following.upper - self.following.lower)

    def expect(self, function: Callable[[Array, Array], Array]) -> Array:
        return self._sum(lambda weight, upper, lower: weight * function(upper, lower), self.estimates.frequency)

    def over_successors(self, function: Callable[[Array, Array, Array], Array]) -> Array:
        return self._sum(function, self._by_successor())

    def mean(self, name: str) -> Array:
        successor, frequency, pair, index = self.estimates
        if self.carried is None:
            return jnp.zeros_like(pair.visits)
        if name not in self.carried:
            raise rules.uncarried(name, self.carried)
        values = self.carried[name]  # they are not clipped, so they may be infinite
        return index.total(lambda p, state: jnp.where(p > 0, p * gather(values, state), 0), frequency, successor)

    def mean_over_arrivals(self, function: Callable[[Array], Array]) -> Array:
        if self.arrivals is None:
            raise rules.undeclared("mean_over_arrivals")
        return self._dot(self.estimates.frequency, function(self.arrivals))

    def fewest_visits(self) -> Array:
        if self.fewest is None:
            raise rules.undeclared("fewest_visits")
        return self.fewest

    def noise(self) -> Array:
        if self.normal is None:
            raise rules.undeclared("noise")
        return self.normal

    def _dot(self, weights: Array, values: Float[Array, "successors lanes"]) -> Array:
        index, successor = self.estimates.lists, self.estimates.successor
        return index.total(lambda weight, state: weight * gather(values, state), weights, successor)

    def _by_successor(self) -> Array:
        """Return p_hat with each successor's mass on its first outcome. Outcomes that share one are adjacent."""
        successor, frequency, _, index = self.estimates
        repeats = index.same_as_next(successor)
        is_repeat = jnp.roll(repeats.reshape(-1, repeats.shape[-1]), 1, axis=0).reshape(repeats.shape)
        return jnp.where(is_repeat, 0, index.suffix_sums(frequency, repeats))

    def _sum(self, function: Callable[[Array, Array, Array], Array], frequency: Array) -> Array:
        """Sum over outcomes, with one slot of every pair per call, so that the function may read a pair's numbers."""
        successor, _, pair, index = self.estimates

        def term(weight: Array, successor: Array) -> Array:
            lower, upper = (jnp.broadcast_to(gather(bound, successor), weight.shape) for bound in self.following)
            return jnp.where(weight > 0, function(weight, upper, lower), 0).astype(weight.dtype)

        if not index.is_ragged:
            return total(lambda each: each, jax.vmap(term, 2, 2)(frequency, successor))
        lengths = index.lengths(frequency.shape[2])

        def add_slot(slot: Array, so_far: Array) -> Array:
            weight = jnp.where(slot < lengths, index.slot(frequency, slot), 0)
            return so_far + term(weight, index.slot(successor, slot))

        return lax.fori_loop(0, lengths.max(), add_slot, jnp.zeros_like(pair.visits))
