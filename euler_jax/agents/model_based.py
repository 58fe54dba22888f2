"""General agents whose backup is elementwise, as a `CountAgent`'s is, but whose plan also depends on their history."""

import dataclasses
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, cast

import jax.numpy as jnp
from jaxtyping import Array, Float

from euler_jax.agents.empirical import Transitions
from euler_jax.agents.protocols import Bracket, Extras, GeneralAgent, Moments, Pair, Setting


class ModelAgent(GeneralAgent):
    """On JAX its `plan` and `update` run these formulas over dense tables. A kernel runs them over outcome lists."""

    has_upper = True

    @abstractmethod
    def prepare(self, pair: Pair, setting: Setting) -> Any:
        """Arrays that do not depend on the step."""

    @abstractmethod
    def backup(self, prepared: Any, following: Moments, setting: Setting) -> Bracket:
        """Bounds on the pair's value, before any clip."""


def dense_moments(
    moves: Transitions, following: Bracket, steps_left: Array, arrivals: Float[Array, " states+1"] | None = None
) -> Moments:
    """Of all pairs. What a formula does not read is not compiled."""
    following = following._replace(lower=following.lower.at[-1].set(following.upper[-1]))
    (lower_mean, lower_variance), (upper_mean, upper_variance) = map(moves.moments, following)
    return Moments(
        upper_mean=upper_mean,
        upper_variance=upper_variance,
        lower_mean=lower_mean,
        lower_variance=lower_variance,
        distance=jnp.sqrt(moves.dot((following.upper - following.lower) ** 2)),
        steps_left=steps_left,
        extras=cast(Extras, _Extras(moves, following.upper, arrivals)),
    )


@dataclasses.dataclass(frozen=True)
class _Extras:
    """Those that the agents here use."""

    moves: Transitions
    upper: Array
    arrivals: Any

    def average(self) -> Array:
        return self.upper[:-1].mean()

    def mean_over_arrivals(self, function: Callable[[Array], Array]) -> Array:
        return self.moves.dot(function(self.arrivals))
