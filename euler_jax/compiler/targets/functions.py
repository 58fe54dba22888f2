"""The functions that a CPU takes from the C library, in plain float64 arithmetic, for a GPU, which has none.

Rounded to float32 they almost always give the library's bits, but that cannot be promised.
"""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from euler_jax.compiler.elementary import checked_log, polynomial

# A kernel fuses each product with its subtraction, so these parts take whole multiples off with no loss.
_LN_2 = math.log(2), 2.3190468138462996e-17
_HALF_PI = math.pi / 2, 6.123233995736766e-17, -1.4973849048591698e-33
_INVERSE_FACTORIALS = [1 / math.factorial(k) for k in range(20)]


def _reduced(x: Array, parts: tuple[float, ...]) -> tuple[Array, Array]:
    """The nearest whole multiple of a constant, and what is left."""
    multiple = jnp.rint(x * (1 / parts[0]))
    for part in parts:
        x -= multiple * part
    return multiple, x


def _scaled(small: Array, twos: Array) -> Array:
    """exp(small) 2^twos. The power is taken in halves, so that it may overflow or be subnormal."""
    twos = twos.astype(jnp.int64)
    first, second = (
        lax.bitcast_convert_type((half + 1023) << 52, jnp.float64) for half in (twos >> 1, twos - (twos >> 1))
    )
    return polynomial(small, _INVERSE_FACTORIALS[:14]) * first * second


def exp(x: Array) -> Array:
    twos, small = _reduced(jnp.clip(x, -800, 800), _LN_2)
    return _scaled(small, twos)


def exp2(x: Array) -> Array:
    x = jnp.clip(x, -1200, 1200)
    return _scaled((x - jnp.rint(x)) * math.log(2), jnp.rint(x))


def tanh(x: Array) -> Array:
    doubled = 2 * jnp.clip(x, -20, 20)
    less_one = jnp.where(abs(doubled) < 1, doubled * polynomial(doubled, _INVERSE_FACTORIALS[1:]), exp(doubled) - 1)
    return less_one / (less_one + 2)


def _wave(x: Array, quarters_ahead: int) -> Array:
    quarters, angle = _reduced(x, _HALF_PI)
    quarters = quarters.astype(jnp.int64) + quarters_ahead
    cosine, sine = (polynomial(-angle * angle, _INVERSE_FACTORIALS[first::2]) for first in (0, 1))
    value = jnp.where(quarters & 1 == 1, cosine, angle * sine)
    return jnp.where(quarters & 2 == 2, -value, value)


def power(x: Array, y: Array) -> Array:
    size = jnp.where((y == 0) | (abs(x) == 1), 1, exp(y * checked_log(abs(x))))
    whole, negative = y == jnp.floor(y), (x < 0) | (1 / x < 0)
    signed = jnp.where(negative & whole & (y / 2 != jnp.floor(y / 2)), -size, size)
    return jnp.where((x < 0) & (x > -jnp.inf) & ~whole, jnp.nan, signed)


def remainder(x: Array, y: Array) -> Array:
    """With the sign of x. It is exact while the quotient is below 2^53."""
    left = abs(x) - jnp.floor(abs(x / y)) * abs(y)
    left = jnp.where(abs(x) < abs(y), abs(x), jnp.where(left < 0, left + abs(y), left))
    return jnp.where(x < 0, -left, left)


FUNCTIONS: dict[str, Callable[..., Array]] = {
    "exp": exp,
    "exp2": exp2,
    "tanh": tanh,
    "sin": lambda x: _wave(x, 0),
    "cos": lambda x: _wave(x, 1),
    "pow": power,
    "frem": remainder,
}
