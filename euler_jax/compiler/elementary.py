"""Logarithms and a point on the circle, in plain arithmetic.

The built-in functions can be calls into the C library, which keep a whole loop from being vectorised.
"""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array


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


def cos_and_sin(angle: Array) -> tuple[Array, Array]:
    """To the precision of float32, for an angle within pi / 4 of 0."""
    terms = [(-1) ** (k // 2) / math.factorial(k) for k in range(10)]
    return polynomial(angle * angle, terms[::2]), angle * polynomial(angle * angle, terms[1::2])


def polynomial(x: Array, coefficients: list[float]) -> Array:
    *lower, leading = coefficients
    return functools.reduce(lambda inner, each: each + x * inner, reversed(lower), jnp.asarray(leading, x.dtype))
