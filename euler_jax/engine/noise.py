"""Random numbers as a pure function of seed, instance, purpose, episode and position.

The generator is Threefry-2x32 with 20 rounds (Salmon et al., 2011), the one JAX uses. It is written out in plain
operators, so that it serves NumPy, JAX and kernels alike, and does not depend on JAX's configuration.

Binomial draws are in float64, and exact for any n up to 2^53. Small means are drawn by inversion, and others by
transformed rejection (Hörmann, "The generation of binomial random variates", 1993: algorithm BTRS). Their elementwise
formulas are here, and each backend has its own loop around them.
"""

import math
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.random import threefry2x32_p
from jaxtyping import Array, Float, Int, UInt32

from euler_jax.compiler.draws import threefry, uniform
from euler_jax.compiler.elementary import cos_and_sin, log, log1p

LEAST_MEAN = 10  # of a binomial, for which BTRS holds
INVERSION_TERMS = 47  # below that mean, a larger count has probability under 2^-53
CERTAIN = 2**31  # draws have 31 bits, so that a threshold for probability 1 fits in 32
_NORMALS = np.uint32(2**31)  # the first position of an agent's normal draws; those before it break ties


class Stream(IntEnum):
    """The uses of a run's random numbers. Each has its own key, so an agent's draws never move the environment's."""

    ENVIRONMENT = 0
    ACTIONS = 1
    AGENT = 2
    LEAPS = 3


class Use(IntEnum):
    """What a general agent gets a fresh key for, in each episode."""

    PLAN = 0
    UPDATE = 1


class Purpose(IntEnum):
    """What a leap draws numbers for."""

    START = 0
    ACTIONS = 1
    MOVES = 2
    REWARDS = 3


def run_keys(
    instance: UInt32[np.ndarray, "2 *runs"], seeds: Int[np.ndarray, "*runs"]
) -> UInt32[np.ndarray, "streams 2 *runs"]:
    """Return each run's key for each stream."""
    return np.array(stream_keys(instance, seeds.astype(np.uint32), (seeds >> 32).astype(np.uint32)))


def stream_keys(instance: Any, low: Any, high: Any, derive: Callable[..., Any] = threefry) -> list[Any]:
    """Derive the key of each stream from the two halves of a seed. `derive` must give Threefry's bits."""
    run = derive(instance, low, high)
    return [derive(run, np.uint32(stream), np.uint32(0)) for stream in Stream]


def subkey(key: UInt32[Array, "2 lanes"], first: Array | int, second: Array | int) -> UInt32[Array, "2 lanes"]:
    """Derive a key in JAX. It has the bits of `threefry`, a chain of which jax 0.11 never finishes compiling."""
    counter = (jnp.broadcast_to(word, key.shape[1:]).astype(jnp.uint32) for word in (first, second))
    return jnp.stack(threefry2x32_p.bind(key[0], key[1], *counter))


def words(key: Any, episode: Any, position: Any) -> tuple[Any, Any]:
    """Return two random 32-bit words for a position within an episode."""
    return threefry(key, episode.astype(np.uint32), position.astype(np.uint32))


def draws(key: Any, episode: Any, position: Any) -> tuple[Any, Any]:
    """Return the same two draws as `words`, but uniform on range(CERTAIN)."""
    first, second = words(key, episode, position)
    return first >> 1, second >> 1


def tie_draw(key: Any, episode: Any, step: Any, pair: Any, pairs: int) -> Any:
    """Return the draw that ranks a pair among the actions that it ties with."""
    return draws(key, episode, step * pairs + pair)[0]


def normal_words(key: Any, episode: Any, step: Any, counter: Any, pairs: int) -> tuple[Any, Any]:
    """Return the words for an agent's `normals`. Each counter's first draw goes to the first half of the pairs."""
    return words(key, episode, _NORMALS + (step * normal_counters(pairs) + counter).astype(np.uint32))


def normal_counters(draws: int) -> int:
    """Return how many counters that many normal draws need, since each gives two."""
    return -(-draws // 2)


def normals(first: UInt32[Array, "..."], second: UInt32[Array, "..."]) -> tuple[Array, Array]:
    """Turn two words into two independent standard normal draws in float32 (Box and Muller).

    The angle is drawn within a quarter of the circle, and two more bits mirror it onto the other three.
    """
    radius = jnp.sqrt(-2 * log(uniform(first)))
    turn = (second >> 7 | 1).astype(jnp.int32) - 2**24  # odd, so symmetric about 0, and exact in float32
    x, y = cos_and_sin(turn.astype(jnp.float32) * (np.pi / 4 / 2**24))
    radius, swapped = jnp.where(second & 1 == 1, -radius, radius), second & 2 == 2
    return radius * jnp.where(swapped, y, x), radius * jnp.where(swapped, x, y)


def thresholds(probability: Float[np.ndarray, "..."]) -> UInt32[np.ndarray, "..."]:
    """Return the number that a draw falls below with this probability."""
    return np.rint(np.minimum(probability, 1) * CERTAIN).astype(np.uint32)


def rarer_chance(win: Array, lose: Array) -> Array:
    """Return the probability of the less likely side, at odds of `win` to `lose`."""
    rarer = jnp.minimum(win, lose)
    return jnp.where(rarer > 0, rarer / (win + lose), 0)


def unit(high: UInt32[Array, "..."], low: UInt32[Array, "..."]) -> Float[Array, "..."]:
    """Turn 52 bits of two words into a uniform draw on (0, 1)."""
    bits = high.astype(jnp.uint64) << 20 | low.astype(jnp.uint64) >> 12 | jnp.uint64(0x3FF << 52)
    return lax.bitcast_convert_type(bits, jnp.float64) - (1 - 2.0**-53)


def chance_of_none(n: Array, p: Array) -> Array:
    """Return (1 - p)^n."""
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
        """Compute the constants."""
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
        """Turn a uniform draw into a candidate count."""
        return self.whole_mean + jnp.floor((2 * self.a / _edge(u) + self.b) * (u - 0.5) + self.rest_of_mean + 0.5)

    def surely_accepts(self, u: Array, v: Array) -> Array:
        """Apply the quick test, which accepts most of the candidates that `accepts` would, and no others."""
        return (_edge(u) >= 0.07) & (v * self.b <= 0.92 * self.b - 4.2)

    def accepts(self, u: Array, v: Array, k: Array) -> Array:
        """Apply the exact test to candidate k."""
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
    """Compute ln k! - (k + 1/2) ln(k + 1) + (k + 1) - ln(2 pi) / 2, to within 1e-12."""
    inverse = 1 / (k + 1)
    square = inverse * inverse
    series = (1 / 12 - (1 / 360 - (1 / 1260 - (1 / 1680 - square / 1188) * square) * square) * square) * inverse
    for small in range(6):
        exact = math.lgamma(small + 1) - (small + 0.5) * math.log(small + 1) + small + 1 - math.log(2 * math.pi) / 2
        series = jnp.where(k == small, exact, series)
    return series
