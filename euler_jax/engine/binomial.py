"""Binomial draws in float64, exact for any n up to 2^53, in a few whole-array passes.

Small means are drawn by inversion, and others by transformed rejection (Hörmann, "The generation of binomial random
variates", 1993: algorithm BTRS). Each entry's draw depends on its own key and position alone.
"""

import functools
import math

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, UInt32

from euler_jax.engine.noise import threefry

_LEAST_MEAN = 10  # for which BTRS holds
_INVERSION_TERMS = 47  # below that mean, a larger count has probability under 2^-53
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD


def uniform(key: UInt32[Array, "2 lanes"], shape: tuple[int, ...], attempt: Array | int) -> Float[Array, "... lanes"]:
    """52 random bits for each entry, in (0, 1)."""
    position = jnp.arange(math.prod(shape[:-1]), dtype=jnp.uint32).reshape(*shape[:-1], 1)
    high, low = (word.astype(jnp.uint64) for word in threefry(key, position, jnp.asarray(attempt, jnp.uint32)))
    from_one_to_two = lax.bitcast_convert_type(high << 20 | low >> 12 | jnp.uint64(0x3FF << 52), jnp.float64)
    return from_one_to_two - (1 - 2.0**-53)


def binomial(key: UInt32[Array, "2 lanes"], trials: Array, win: Array, lose: Array) -> Float[Array, "... lanes"]:
    """The wins in `trials`, at odds of `win` to `lose`. Both are given, since 1 - p loses the digits of a small one."""
    rarer = jnp.minimum(win, lose)
    trials, chance = jnp.broadcast_arrays(trials, jnp.where(rarer > 0, rarer / (win + lose), 0))
    mean = trials * chance
    count = jnp.where(mean >= _LEAST_MEAN, -1.0, 0.0)  # -1 marks an entry that is still to be drawn
    small = (mean > 0) & (mean < _LEAST_MEAN)
    count = lax.cond(small.any(), lambda: jnp.where(small, _inversion(key, trials, chance), count), lambda: count)
    count = _rejection(key, trials, chance, count)
    return jnp.where(win > lose, trials - count, count)


def _inversion(key: Array, n: Array, p: Array) -> Array:
    left, mass, odds = uniform(key, n.shape, 0), jnp.exp(n * _log1p(-p)), p / (1 - p)
    count = jnp.zeros_like(n)
    for k in range(_INVERSION_TERMS):
        left -= mass
        count += left > 0
        mass *= (n - k) * odds * (1 / (k + 1))
    return jnp.minimum(count, n)


def _rejection(key: Array, n: Array, p: Array, count: Array) -> Array:
    deviation = jnp.sqrt(n * p * (1 - p))
    b = 1.15 + 2.53 * deviation
    a = -0.0873 + 0.0248 * b + 0.01 * p
    alpha = (2.83 + 5.1 / b) * deviation
    mode = jnp.floor((n + 1) * p)
    whole_mean = jnp.floor(n * p)  # kept apart, so that a large mean does not round the offset from it
    tilt = _log((n - mode + 1) * p / ((mode + 1) * (1 - p)))
    at_mode = _stirling(mode) + _stirling(n - mode)

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        number, count = state
        u, v = uniform(key, n.shape, number) - 0.5, uniform(key, n.shape, number + 1)
        edge = 0.5 - jnp.abs(u)
        k = whole_mean + jnp.floor((2 * a / edge + b) * u + (n * p - whole_mean) + 0.5)
        # ln(f(k) / f(mode)) by Stirling's series. With log1p it keeps its digits where n is huge.
        step = k - mode
        log_ratio = (
            step * tilt
            - (k + 0.5) * _log1p(step / (mode + 1))
            - (n - k + 0.5) * _log1p(-step / (n - mode + 1))
            + (at_mode - _stirling(k) - _stirling(n - k))
        )
        accepted = (k >= 0) & (k <= n) & (_log(v * alpha / (a / edge**2 + b)) <= log_ratio)
        return number + 2, jnp.where((count < 0) & accepted, k, count)

    return lax.while_loop(lambda state: (state[1] < 0).any(), attempt, (jnp.uint32(1), count))[1]


def _log1p(x: Array) -> Array:
    return _log(1 + x, x)


def _log(y: Array, less_one: Array | None = None) -> Array:
    """ln y for y > 0, to float64's precision; `less_one` is y - 1, if more of its digits are known.

    Before jax 0.12 the built-in logarithm is a call into the C library, which keeps a whole loop from being vectorised.
    """
    bits = lax.bitcast_convert_type(y, jnp.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    fraction = lax.bitcast_convert_type(bits - (exponent << 52), jnp.float64)  # from sqrt(1/2) to sqrt(2)
    excess = fraction - 1 if less_one is None else jnp.where(exponent == 0, less_one, fraction - 1)
    s = excess / (2 + excess)
    series = functools.reduce(lambda inner, k: 2 / k + s * s * inner, range(19, 0, -2), 2 / 21)  # of 2 artanh(s) / s
    return exponent.astype(jnp.int32) * math.log(2) + s * series


def _stirling(k: Array) -> Array:
    """ln k! - (k + 1/2) ln(k + 1) + (k + 1) - ln(2 pi) / 2, to within 1e-12."""
    inverse = 1 / (k + 1)
    square = inverse * inverse
    series = (1 / 12 - (1 / 360 - (1 / 1260 - (1 / 1680 - square / 1188) * square) * square) * square) * inverse
    for small in range(6):
        exact = math.lgamma(small + 1) - (small + 0.5) * math.log(small + 1) + small + 1 - math.log(2 * math.pi) / 2
        series = jnp.where(k == small, exact, series)
    return series
