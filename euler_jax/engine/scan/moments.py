"""What a count-based agent may ask about one pair's successors, worked out on outcome lists."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from euler_jax.agents import Bracket, Extras, Moments
from euler_jax.engine.rules import undeclared
from euler_jax.engine.scan.estimates import Estimates
from euler_jax.engine.scan.lanes import Arrays, is_shared, maximum, minimum, pick, sums, total
from euler_jax.engine.tables import FAN_IN

_MOST_INLINED = 8  # outcomes of one state, over all its actions, for which LLVM still vectorises a single loop


@dataclasses.dataclass(frozen=True, kw_only=True)
class StepExtras(Extras):
    """One step's extras. `candidates` holds the upper bound of every successor that the agent must allow for."""

    successor: Int[Array, "states actions outcomes #lanes"]
    frequency: Float[Array, "states actions outcomes lanes"]
    following: Bracket
    candidates: Float[Array, "successors lanes"]
    arrivals: Float[Array, "successors lanes"] | None
    fewest: Float[Array, " lanes"] | None
    normal: Float[Array, "states actions lanes"] | None

    def highest(self) -> Array:
        return maximum(self.candidates)

    def lowest(self) -> Array:
        return minimum(self.candidates)

    def average(self) -> Array:
        states = len(self.frequency)
        return total(lambda upper: upper, self.following.upper[:states]) / states

    def best_mean(self, radius: Array) -> Array:
        """Mass m moves from the worst successors to the best state, which needs no sort.

        By duality the result is the least of m (highest - level) + p_hat . max(U, level), over the successors' levels.
        """
        moved, highest = jnp.minimum(radius / 2, 1), self.highest()
        values = pick(self.following.upper, self.successor)

        def lowered(slot: Array | int, least: Array) -> Array:
            level = values[:, :, slot]
            raised = total(lambda p, value, floor: p * jnp.maximum(value, floor), *lists, level[:, :, None])
            return jnp.minimum(least, moved * (highest - level) + raised)

        lists, outcomes = (self.frequency, values), values.shape[2]
        least = jnp.broadcast_to(highest, values[:, :, 0].shape)
        if outcomes > FAN_IN:
            return lax.fori_loop(0, outcomes, lowered, least)
        for slot in range(outcomes):
            least = lowered(slot, least)
        return least

    def total_gap(self) -> Array:
        return total(jnp.subtract, self.following.upper, self.following.lower)

    def root_weighted_gap(self) -> Array:
        return self._dot(jnp.sqrt(self.frequency), self.following.upper - self.following.lower)

    def expect(self, function: Callable[[Array, Array], Array]) -> Array:
        def term(weight: Array, successor: Array) -> Array:
            lower, upper = (jnp.broadcast_to(pick(bound, successor), weight.shape) for bound in self.following)
            return jnp.where(weight > 0, weight * function(upper, lower), 0)

        # Mapped over the outcomes, so that the function may also read a pair's own numbers.
        return total(lambda each: each, jax.vmap(term, 2, 2)(self.frequency, self.successor))

    def mean_over_arrivals(self, function: Callable[[Array], Array]) -> Array:
        if self.arrivals is None:
            raise undeclared("mean_over_arrivals")
        return self._dot(self.frequency, function(self.arrivals))

    def fewest_visits(self) -> Array:
        if self.fewest is None:
            raise undeclared("fewest_visits")
        return self.fewest

    def noise(self) -> Array:
        if self.normal is None:
            raise undeclared("noise")
        return self.normal

    def _dot(self, weights: Array, values: Float[Array, "successors lanes"]) -> Array:
        return total(lambda weight, state: weight * pick(values, state), weights, self.successor)


def moments(estimates: Estimates, following: Bracket, steps_left: Array, extras: StepExtras) -> Moments:
    """Variances take a second pass, about the mean: E[x^2] - E[x]^2 cancels to noise in float32."""
    _, actions, outcomes, _ = estimates.frequency.shape
    inline = actions * outcomes <= _MOST_INLINED

    if is_shared(estimates.successor):
        # Each pass looks up the bounds as it goes. `abs` changes nothing, but keeps XLA from storing one shared lookup.
        sources = estimates.successor, estimates.successor if inline else jnp.abs(estimates.successor)

        def bounds(successor: Array) -> Arrays:
            return tuple(pick(bound, successor) for bound in following)

    else:
        # With an instance in each lane every lookup is dear, so one fetches both bounds for both passes.
        sources = (pick(lax.complex(*following), estimates.successor),) * 2

        def bounds(successor: Array) -> Arrays:
            return successor.real, successor.imag

    def first_pass(weight: Array, source: Array) -> Arrays:
        lower, upper = bounds(source)
        return weight * lower, weight * upper, weight * (upper - lower) ** 2

    def second_pass(weight: Array, source: Array, *means: Array) -> Arrays:
        return tuple(weight * (bound - mean) ** 2 for bound, mean in zip(bounds(source), means, strict=True))

    lower_mean, upper_mean, spread = sums(3, first_pass, estimates.frequency, sources[0], inline=inline)
    means = lower_mean[:, :, None], upper_mean[:, :, None]
    lower_variance, upper_variance = sums(2, second_pass, estimates.frequency, sources[1], *means, inline=inline)
    return Moments(
        upper_mean=upper_mean,
        upper_variance=upper_variance,
        lower_mean=lower_mean,
        lower_variance=lower_variance,
        distance=jnp.sqrt(spread),
        steps_left=steps_left,
        extras=extras,
    )
