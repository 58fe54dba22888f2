"""The distributions of a reward around its mean: drawing one reward or many, and estimating their moments.

A run keeps integer tallies beside its counts, so no sum is ever rounded or depends on its order. Every formula is
elementwise. Those that the recorder also calls on the host use plain operators, so that they serve NumPy too.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from euler_jax.compiler.elementary import log
from euler_jax.engine import noise

_TICKS = 4096  # in a standard deviation. A sum of 2^31 normal draws then fits in 32 bits, with 8 deviations to spare.


class Law:
    """Rewards that are paid exactly, and the base of the others.

    Attributes:
        tallies: The number of integer sums that a run keeps of its rewards.
        by_outcome: Whether those sums are kept for each outcome, and not only for each pair.
    """

    tallies, by_outcome = 0, False

    @staticmethod
    def parameter(sd: np.ndarray, reward: np.ndarray, dtype: Any) -> np.ndarray | None:
        """Return the number that the other methods need for each outcome, from its rescaled mean and `sd`."""
        return None

    @staticmethod
    def draw(coin: Array, key: Any, episode: Array, position: Array) -> Array:
        """Return 32 random bits for a step's reward. `coin` was drawn with its move; `position` can give more."""
        return coin

    @staticmethod
    def tally(drawn: Array, parameter: Array) -> tuple[Array, ...]:
        """Return what one step adds to each tally."""
        return ()

    @staticmethod
    def paid(mean: Any, parameter: Any, *tallies: Any) -> Any:
        """Return the sum of the rewards that added these tallies, and whose means add up to `mean`."""
        return mean

    @staticmethod
    def terms(count: Any, deviation: Any, parameter: Any, *tallies: Any) -> tuple[Any, ...]:
        """Return the terms to sum over a pair's outcomes. `deviation` is an outcome's mean less the pair's."""
        return ()

    @staticmethod
    def moments(mean: Any, variance: Any, visits: Any, divisor: Any, *sums: Any) -> tuple[Any, Any]:
        """Return the mean and variance of a pair's rewards.

        The arguments are those of its outcomes' mean rewards, and its tallies or the sums of its outcomes' `terms`.
        """
        return mean, variance


class Bernoulli(Law):
    """Pays 1 with the mean as its chance, and otherwise 0. It tallies the wins."""

    tallies = 1

    @staticmethod
    def parameter(sd: np.ndarray, reward: np.ndarray, dtype: Any) -> np.ndarray:
        return noise.thresholds(reward)

    @staticmethod
    def tally(drawn: Array, parameter: Array) -> tuple[Array, ...]:
        return ((drawn < parameter).astype(jnp.int32),)

    @staticmethod
    def paid(mean: Any, parameter: Any, *tallies: Any) -> Any:
        return tallies[0]

    @staticmethod
    def moments(mean: Any, variance: Any, visits: Any, divisor: Any, *sums: Any) -> tuple[Any, Any]:
        """Count the losses, since 1 - mean has few correct digits when they are rare."""
        share = sums[0].astype(divisor.dtype) / divisor
        return share, share * ((visits - sums[0]).astype(divisor.dtype) / divisor)


class Gaussian(Law):
    """Adds sd z, for a standard normal z in whole ticks. It tallies z and z^2 - 1, whose sums both stay small."""

    tallies, by_outcome = 2, True

    @staticmethod
    def parameter(sd: np.ndarray, reward: np.ndarray, dtype: Any) -> np.ndarray:
        return np.broadcast_to(sd, reward.shape).astype(dtype)

    @staticmethod
    def draw(coin: Array, key: Any, episode: Array, position: Array) -> Array:
        normal, _ = noise.normals(*noise.words(key, episode, position))
        return lax.bitcast_convert_type(jnp.rint(normal * _TICKS).astype(jnp.int32), jnp.uint32)

    @staticmethod
    def tally(drawn: Array, parameter: Array) -> tuple[Array, ...]:
        ticks = lax.bitcast_convert_type(drawn, jnp.int32)
        return ticks, ((ticks * ticks + _TICKS // 2) >> _TICKS.bit_length() - 1) - _TICKS

    @staticmethod
    def paid(mean: Any, parameter: Any, *tallies: Any) -> Any:
        return mean + parameter * (tallies[0].astype(parameter.dtype) / _TICKS)

    @staticmethod
    def terms(count: Any, deviation: Any, parameter: Any, *tallies: Any) -> tuple[Any, ...]:
        total, excess = (tally.astype(parameter.dtype) / _TICKS for tally in tallies)
        squares = parameter * parameter * (excess + count.astype(parameter.dtype))
        return parameter * total, squares + 2 * deviation * parameter * total

    @staticmethod
    def moments(mean: Any, variance: Any, visits: Any, divisor: Any, *sums: Any) -> tuple[Any, Any]:
        shift = sums[0] / divisor
        variance = variance + sums[1] / divisor - shift * shift
        return mean + shift, abs(variance) * ((variance > 0) & (visits > 1))

    @staticmethod
    def chi_square(draws: Array, key: Any, position: Array, attempt: Array) -> Array:
        """Try once to draw the squared deviations of that many z from their mean. A rejected draw is negative.

        It is Marsaglia and Tsang's draw of a gamma variable (2000), which holds from two degrees of freedom.
        """
        normal, _ = noise.normals(*noise.threefry(key, position, attempt))
        x, d = normal.astype(draws.dtype), jnp.maximum(draws - 1, 2) / 2 - 1 / 3
        step = x / jnp.sqrt(9 * d)
        grown = step * (3 + step * (3 + step))  # (1 + step)^3 - 1, with its digits kept where d is huge
        bound = x * x / 2 + d * (3 * log(jnp.maximum(1 + step, 1e-300), step) - grown)
        accepted = (step > -1) & (log(noise.unit(*noise.threefry(key, position, attempt + 1))) < bound)
        return jnp.where(draws > 2, jnp.where(accepted, 2 * d * (1 + grown), -1), (draws == 2) * x * x)

    @staticmethod
    def tally_many(draws: Array, key: Any, position: Array, chi_square: Array) -> tuple[Array, ...]:
        """Return what that many steps add. The sum of the z is normal, and independent of `chi_square`."""
        normal = noise.normals(*noise.threefry(key, position, jnp.uint32(0)))[0].astype(draws.dtype)
        excess = (draws > 0) * normal * normal + chi_square - draws
        return jnp.rint(normal * jnp.sqrt(draws) * _TICKS), jnp.rint(excess * _TICKS)


LAWS: dict[str, type[Law]] = {"none": Law, "bernoulli": Bernoulli, "gaussian": Gaussian}


def law_of(parameter: Any) -> type[Law]:
    """Return the law that a table of parameters belongs to, which its type tells."""
    return Law if parameter is None else Gaussian if parameter.dtype.kind == "f" else Bernoulli
