"""What a count-based agent can ask for beyond the moments, worked out on outcome lists."""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from euler_jax.agents.protocols import Bracket, Extras
from euler_jax.checks import InputError
from euler_jax.engine.lanes import FAN_IN, fold, pick, total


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


def undeclared(extra: str) -> InputError:
    attribute = {"mean_over_arrivals": "per_step", "fewest_visits": "tracks_visits", "noise": "perturbs"}[extra]
    return InputError(f"{extra} is worked out only for agents that declare it; set {attribute} = True on the agent")


def maximum(array: Array) -> Array:
    """The maximum along the axis before the lanes."""
    return fold(lambda a, b: (lax.max(a[0], b[0]),), [-jnp.inf], [array])[0]


def minimum(array: Array) -> Array:
    """The minimum along the axis before the lanes."""
    return -maximum(-array)
