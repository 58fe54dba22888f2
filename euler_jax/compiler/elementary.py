"""Logarithms, exponentials, normal quantiles and a point on the circle, in plain arithmetic.

The built-in functions can be calls into the C library, which keep a whole loop from being vectorised.
"""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

# Giles, "Approximating the erfinv function" (2010), in single precision: for the middle, and for the tails.
_MIDDLE = [1.50140941, 0.246640727, -4.17768164e-3, -1.25372503e-3, 2.1858087e-4, -4.39150654e-6, -3.5233877e-6]
_MIDDLE += [3.43273939e-7, 2.81022636e-8]
_TAILS = [2.83297682, 1.00167406, 9.43887047e-3, -7.6224613e-3, 5.73950773e-3, -3.67342844e-3, 1.34934322e-3]
_TAILS += [1.00950558e-4, -2.00214257e-4]
_SHORT_LOG_2 = 0.693359375  # its multiples are exact in float32


def log(y: Array, less_one: Array | None = None) -> Array:
    """ln y for finite y > 0, to the precision of its type; `less_one` is y - 1, if more of its digits are known."""
    integers, digits = np.dtype(f"i{y.dtype.itemsize}"), int(jnp.finfo(y.dtype).nmant)
    bits = lax.bitcast_convert_type(y, integers)
    exponent = (bits - np.array(0.5**0.5, y.dtype).view(integers)) >> digits
    fraction = lax.bitcast_convert_type(bits - (exponent << digits), y.dtype)  # from sqrt(1/2) to sqrt(2)
    excess = fraction - 1 if less_one is None else jnp.where(exponent == 0, less_one, fraction - 1)
    s = excess / (2 + excess)
    series = polynomial(s * s, [2 / (2 * k + 1) for k in range(digits // 5 + 1)])  # of 2 artanh(s) / s
    return exponent.astype(jnp.int32).astype(y.dtype) * math.log(2) + s * series


def log1p(x: Array) -> Array:
    return log(1 + x, x)


def checked_log(y: Array, less_one: Array | None = None) -> Array:
    """`log` for any y. A subnormal number counts as 0, as it does in XLA."""
    tiny = jnp.finfo(y.dtype).tiny
    special = jnp.where(abs(y) < tiny, -jnp.inf, jnp.where(y < 0, jnp.nan, y))
    return jnp.where((y >= tiny) & (y < jnp.inf), log(y, less_one), special)


def exp(x: Array) -> Array:
    """In float32. It is 0 below -87, and stops growing at 88."""
    held = jnp.clip(x, -87, 88)
    twos = jnp.floor(held / math.log(2) + 0.5)
    rest = held - twos * _SHORT_LOG_2 - twos * (math.log(2) - _SHORT_LOG_2)
    exponent = lax.bitcast_convert_type(twos + (2.0**23 + 127), jnp.uint32) << 23
    series = _in_halves(rest, [1 / math.factorial(k) for k in range(8)])
    return jnp.where(x < -87, 0, series * lax.bitcast_convert_type(exponent, jnp.float32))


def normal_quantile(word: Array) -> Array:
    """A standard normal number in float32, from the first 24 bits of a random word. It ends at 5.4."""
    x = ((word >> 7 | 1).astype(jnp.int32) - 2**24).astype(jnp.float32) / 2.0**24  # odd, so symmetric about 0
    depth = -log((1 - x) * (1 + x))
    slope = jnp.where(depth < 5, _in_halves(depth - 2.5, _MIDDLE), _in_halves(jnp.sqrt(abs(depth)) - 3, _TAILS))
    return math.sqrt(2) * slope * x


def cos_and_sin(angle: Array) -> tuple[Array, Array]:
    """To the precision of float32, for an angle within pi / 4 of 0."""
    terms = [(-1) ** (k // 2) / math.factorial(k) for k in range(10)]
    return polynomial(angle * angle, terms[::2]), angle * polynomial(angle * angle, terms[1::2])


def polynomial(x: Array, coefficients: list[float]) -> Array:
    *lower, leading = coefficients
    return functools.reduce(lambda inner, each: each + x * inner, reversed(lower), jnp.asarray(leading, x.dtype))


def _in_halves(x: Array, coefficients: list[float]) -> Array:
    """`polynomial` as its even and odd parts, which a processor works out side by side."""
    return polynomial(x * x, coefficients[::2]) + x * polynomial(x * x, coefficients[1::2])
