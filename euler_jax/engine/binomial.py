"""The formulas of binomial draws in float64, exact for any n up to 2^53.

Small means are drawn by inversion, and others by transformed rejection (Hörmann, "The generation of binomial random
variates", 1993: algorithm BTRS). Each entry's draw depends on its own key and position alone.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, UInt32

from euler_jax.compiler.elementary import log, log1p

LEAST_MEAN = 10  # for which BTRS holds
INVERSION_TERMS = 47  # below that mean, a larger count has probability under 2^-53


def rarer_chance(win: Array, lose: Array) -> Array:
    rarer = jnp.minimum(win, lose)
    return jnp.where(rarer > 0, rarer / (win + lose), 0)


def unit(high: UInt32[Array, "..."], low: UInt32[Array, "..."]) -> Float[Array, "..."]:
    """52 of the random bits, as a number in (0, 1)."""
    bits = high.astype(jnp.uint64) << 20 | low.astype(jnp.uint64) >> 12 | jnp.uint64(0x3FF << 52)
    return lax.bitcast_convert_type(bits, jnp.float64) - (1 - 2.0**-53)


def chance_of_none(n: Array, p: Array) -> Array:
    return jnp.exp(n * log1p(-p))


class Hat(NamedTuple):
    """The constants of BTRS for n trials of a chance p of at most 1/2. Its draws u and v are uniform on (0, 1)."""

    n: Array
    whole_mean: Array  # kept apart from the rest, so that a large mean does not round the offset from it
    rest_of_mean: Array
    a: Array
    b: Array
    alpha: Array
    mode: Array
    tilt: Array
    at_mode: Array

    @classmethod
    def of(cls, n: Array, p: Array) -> "Hat":
        deviation = jnp.sqrt(n * p * (1 - p))
        b = 1.15 + 2.53 * deviation
        mode, whole_mean = jnp.floor((n + 1) * p), jnp.floor(n * p)
        return cls(
            n=n,
            whole_mean=whole_mean,
            rest_of_mean=n * p - whole_mean,
            a=-0.0873 + 0.0248 * b + 0.01 * p,
            b=b,
            alpha=(2.83 + 5.1 / b) * deviation,
            mode=mode,
            tilt=log((n - mode + 1) * p / ((mode + 1) * (1 - p))),
            at_mode=_stirling(mode) + _stirling(n - mode),
        )

    def propose(self, u: Array) -> Array:
        return self.whole_mean + jnp.floor((2 * self.a / _edge(u) + self.b) * (u - 0.5) + self.rest_of_mean + 0.5)

    def surely_accepts(self, u: Array, v: Array) -> Array:
        """A quick test, which most of the draws that `accepts` takes pass, and no other."""
        return (_edge(u) >= 0.07) & (v * self.b <= 0.92 * self.b - 4.2)

    def accepts(self, u: Array, v: Array, k: Array) -> Array:
        # ln(f(k) / f(mode)) by Stirling's series. With log1p it keeps its digits where n is huge.
        n, mode, step = self.n, self.mode, k - self.mode
        log_ratio = (
            step * self.tilt
            - (k + 0.5) * log1p(step / (mode + 1))
            - (n - k + 0.5) * log1p(-step / (n - mode + 1))
            + (self.at_mode - _stirling(k) - _stirling(n - k))
        )
        return (k >= 0) & (k <= n) & (log(v * self.alpha / (self.a / _edge(u) ** 2 + self.b)) <= log_ratio)


def _edge(u: Array) -> Array:
    return 0.5 - jnp.abs(u - 0.5)


def _stirling(k: Array) -> Array:
    """ln k! - (k + 1/2) ln(k + 1) + (k + 1) - ln(2 pi) / 2, to within 1e-12."""
    inverse = 1 / (k + 1)
    square = inverse * inverse
    series = (1 / 12 - (1 / 360 - (1 / 1260 - (1 / 1680 - square / 1188) * square) * square) * square) * inverse
    for small in range(6):
        exact = math.lgamma(small + 1) - (small + 0.5) * math.log(small + 1) + small + 1 - math.log(2 * math.pi) / 2
        series = jnp.where(k == small, exact, series)
    return series
