"""Elementary functions in plain arithmetic.

The built-in functions can be calls into the C library, which keep a whole loop from being vectorised.
"""

import functools
import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

# Giles, "Approximating the erfinv function" (2010), in single precision: for the middle, and for the tails.
_MIDDLE = [1.50140941, 0.246640727, -4.17768164e-3, -1.25372503e-3, 2.1858087e-4, -4.39150654e-6, -3.5233877e-6]
_MIDDLE += [3.43273939e-7, 2.81022636e-8]
_TAILS = [2.83297682, 1.00167406, 9.43887047e-3, -7.6224613e-3, 5.73950773e-3, -3.67342844e-3, 1.34934322e-3]
_TAILS += [1.00950558e-4, -2.00214257e-4]
_SHORT_LOG_2 = 0.693359375  # Its multiples are exact in float32.
# A kernel fuses each product with its subtraction, so these parts take whole multiples off with no loss.
_LN_2 = math.log(2), 2.3190468138462996e-17
_HALF_PI = math.pi / 2, 6.123233995736766e-17, -1.4973849048591698e-33
_INVERSE_FACTORIALS = [1 / math.factorial(k) for k in range(20)]


def log(y: Array, less_one: Array | None = None) -> Array:
    """Compute ln y for finite y > 0, to its type's precision. `less_one` is y - 1, if more of its digits are known."""
    integers, digits = np.dtype(f"i{y.dtype.itemsize}"), int(jnp.finfo(y.dtype).nmant)
    bits = lax.bitcast_convert_type(y, integers)
    exponent = (bits - np.array(0.5**0.5, y.dtype).view(integers)) >> digits
    fraction = lax.bitcast_convert_type(bits - (exponent << digits), y.dtype)  # It is from sqrt(1/2) to sqrt(2).
    excess = fraction - 1 if less_one is None else jnp.where(exponent == 0, less_one, fraction - 1)
    s = excess / (2 + excess)
    series = polynomial(s * s, [2 / (2 * k + 1) for k in range(digits // 5 + 1)])  # It sums 2 artanh(s) / s.
    return exponent.astype(jnp.int32).astype(y.dtype) * math.log(2) + s * series


def log1p(x: Array) -> Array:
    """Compute ln(1 + x) for finite x > -1."""
    return log(1 + x, x)


def checked_log(y: Array, less_one: Array | None = None) -> Array:
    """Compute ln y for any y. A subnormal number counts as 0, as it does in XLA."""
    tiny = jnp.finfo(y.dtype).tiny
    special = jnp.where(abs(y) < tiny, -jnp.inf, jnp.where(y < 0, jnp.nan, y))
    return jnp.where((y >= tiny) & (y < jnp.inf), log(y, less_one), special)


def exp(x: Array) -> Array:
    """Compute exp x in float32. It is 0 below -87, and stops growing at 88."""
    held = jnp.clip(x, -87, 88)
    twos = jnp.floor(held / math.log(2) + 0.5)
    rest = held - twos * _SHORT_LOG_2 - twos * (math.log(2) - _SHORT_LOG_2)
    exponent = lax.bitcast_convert_type(twos + (2.0**23 + 127), jnp.uint32) << 23
    series = _split_polynomial(rest, [1 / math.factorial(k) for k in range(8)])
    return jnp.where(x < -87, 0, series * lax.bitcast_convert_type(exponent, jnp.float32))


def normal_quantile(word: Array) -> Array:
    """Turn the first 24 bits of a random word into a standard normal float32, which is at most 5.4 in size."""
    x = ((word >> 7 | 1).astype(jnp.int32) - 2**24).astype(jnp.float32) / 2.0**24  # Odd numbers are symmetric about 0.
    depth = -log((1 - x) * (1 + x))
    slope = jnp.where(
        depth < 5, _split_polynomial(depth - 2.5, _MIDDLE), _split_polynomial(jnp.sqrt(abs(depth)) - 3, _TAILS)
    )
    return math.sqrt(2) * slope * x


def cos_and_sin(angle: Array) -> tuple[Array, Array]:
    """Compute the cosine and the sine of an angle within pi / 4 of 0, to the precision of float32."""
    terms = [(-1) ** (k // 2) / math.factorial(k) for k in range(10)]
    return polynomial(angle * angle, terms[::2]), angle * polynomial(angle * angle, terms[1::2])


def polynomial(x: Array, coefficients: list[float]) -> Array:
    """Evaluate a polynomial by Horner's rule. The constant term comes first."""
    *lower, leading = coefficients
    return functools.reduce(lambda inner, each: each + x * inner, reversed(lower), jnp.asarray(leading, x.dtype))


def _split_polynomial(x: Array, coefficients: list[float]) -> Array:
    """Evaluate a polynomial as its even and odd parts, which a processor computes in parallel."""
    return polynomial(x * x, coefficients[::2]) + x * polynomial(x * x, coefficients[1::2])


# The rest are float64 versions of functions of the C library. Rounded to float32, they almost always give its bits.


def in_float64(function: Callable[..., Array], *arguments: Array) -> Array:
    """Call one of `LIBRARY_FUNCTIONS`, and round its result to the type of the first argument."""
    return function(*(each.astype(jnp.float64) for each in arguments)).astype(arguments[0].dtype)


def _reduced(x: Array, parts: tuple[float, ...]) -> tuple[Array, Array]:
    """Return the nearest whole multiple of a constant, given as a sum of `parts`, and the remainder."""
    multiple = jnp.rint(x * (1 / parts[0]))
    for part in parts:
        x -= multiple * part
    return multiple, x


def _scaled(small: Array, twos: Array) -> Array:
    """Compute exp(small) 2^twos. The power is applied in two halves, so that it may overflow or be subnormal."""
    twos = twos.astype(jnp.int64)
    first, second = (
        lax.bitcast_convert_type((half + 1023) << 52, jnp.float64) for half in (twos >> 1, twos - (twos >> 1))
    )
    return polynomial(small, _INVERSE_FACTORIALS[:14]) * first * second


def _exp_64(x: Array) -> Array:
    twos, small = _reduced(jnp.clip(x, -800, 800), _LN_2)
    return _scaled(small, twos)


def _exp2_64(x: Array) -> Array:
    x = jnp.clip(x, -1200, 1200)
    return _scaled((x - jnp.rint(x)) * math.log(2), jnp.rint(x))


def _tanh_64(x: Array) -> Array:
    doubled = 2 * jnp.clip(x, -20, 20)
    less_one = jnp.where(abs(doubled) < 1, doubled * polynomial(doubled, _INVERSE_FACTORIALS[1:]), _exp_64(doubled) - 1)
    return less_one / (less_one + 2)


def _sine_64(x: Array, quarters_ahead: int) -> Array:
    quarters, angle = _reduced(x, _HALF_PI)
    quarters = quarters.astype(jnp.int64) + quarters_ahead
    cosine, sine = (polynomial(-angle * angle, _INVERSE_FACTORIALS[first::2]) for first in (0, 1))
    value = jnp.where(quarters & 1 == 1, cosine, angle * sine)
    return jnp.where(quarters & 2 == 2, -value, value)


def _power_64(x: Array, y: Array) -> Array:
    """Compute x^y in base 2, so that whole powers of 2 are exact."""
    size = jnp.where((y == 0) | (abs(x) == 1), 1, _exp2_64(y * (checked_log(abs(x)) / math.log(2))))
    whole, negative = y == jnp.floor(y), (x < 0) | (1 / x < 0)
    signed = jnp.where(negative & whole & (y / 2 != jnp.floor(y / 2)), -size, size)
    return jnp.where((x < 0) & (x > -jnp.inf) & ~whole, jnp.nan, signed)


def _remainder_64(x: Array, y: Array) -> Array:
    """Compute the remainder with the sign of x, exactly. Each round of the long division takes off 50 binary digits."""
    fraction = lax.bitcast_convert_type(y, jnp.int64) & (2**52 - 1)

    def divide(_: Array, left: Array) -> Array:
        exponent = jnp.maximum((lax.bitcast_convert_type(left, jnp.int64) >> 52) - 51, 0)
        shifted = jnp.where(exponent > 0, lax.bitcast_convert_type(exponent << 52 | fraction, jnp.float64), 0)
        divisor = jnp.maximum(abs(y), shifted)  # a multiple of y, by a power of two
        rest = left - jnp.floor(left / divisor) * divisor
        return jnp.where(left < divisor, left, jnp.where(rest < 0, rest + divisor, rest))

    left = jnp.where(y == 0, jnp.nan, lax.fori_loop(0, 2046 // 50 + 1, divide, abs(x)))
    return jnp.where(x < 0, -left, left)


LIBRARY_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "exp": _exp_64,
    "exp2": _exp2_64,
    "tanh": _tanh_64,
    "sin": lambda x: _sine_64(x, 0),
    "cos": lambda x: _sine_64(x, 1),
    "pow": _power_64,
    "rem": _remainder_64,
}
