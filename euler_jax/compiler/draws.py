"""Random words, and gamma variables made of them, in plain arithmetic that serves JAX and kernels alike."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from euler_jax.compiler import elementary
from euler_jax.compiler.code import Code
from euler_jax.compiler.scope import inline
from euler_jax.compiler.values import UINT, Value, where

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_ATTEMPTS = 64  # counters for each gamma variable. An attempt fails at most once in 20 times.


def threefry(key: Any, first: Any, second: Any) -> tuple[Any, Any]:
    """Two random words from a key of two words and a counter of two. All are uint32 arrays that broadcast."""
    schedule = (key[0], key[1], key[0] ^ key[1] ^ np.uint32(0x1BD11BDA))
    x, y = first + schedule[0], second + schedule[1]
    for block in range(1, 6):
        for bits in _ROTATIONS[(block - 1) % 2]:
            x = x + y
            y = ((y << np.uint32(bits)) | (y >> np.uint32(32 - bits))) ^ x
        x, y = x + schedule[block % 3], y + schedule[(block + 1) % 3] + np.uint32(block)
    return x, y


def uniform(word: Array) -> Array:
    """In float32, above 0 and at most 1."""
    return ((word >> 1).astype(jnp.int32).astype(jnp.float32) + 0.5) / 2.0**31


class Gamma(NamedTuple):
    """The number `factor` exp(-`power`), which for a small shape would underflow."""

    factor: Any
    power: Any

    def times_exp(self, power: Array | float) -> Array:
        return self.factor * elementary.exp(power - self.power)


def beta(first: Gamma, second: Gamma) -> Array:
    """The first's share of their sum."""
    return first.factor / (first.factor + second.times_exp(first.power))


def _attempt(word: Array, other: Array, shape: Array) -> Gamma:
    """One attempt of Marsaglia and Tsang's (2000). Its factor is negative if it is rejected, and 0 for shape 0.

    A shape below 1 is drawn as one more, and a power of a uniform takes that off again. The margin by which the test
    was passed serves as that uniform's logarithm, since it is exponential whatever was drawn.
    """
    small = shape < 1
    d = shape + jnp.where(small, 2 / 3, -1 / 3).astype(shape.dtype)
    y = elementary.normal_quantile(word) * lax.rsqrt(9 * d)
    square = y * y
    # The terms of ln(1 + y) from the fourth on. Those before them grow with d, and have been cancelled by hand.
    rest = jnp.where(
        square < 2.0**-10,
        square * square * (y / 5 - 1 / 4),
        elementary.log1p(y) - y * elementary.polynomial(y, [1, -1 / 2, 1 / 3]),
    )
    margin = 3 * d * rest - elementary.log(uniform(other))
    factor = jnp.where((y <= -1) | (margin < 0), -1, d * (1 + y) ** 3)
    factor = jnp.where(shape > 0, factor, jnp.where(shape == 0, 0, jnp.nan))
    return Gamma(factor, jnp.where(small, jnp.where(shape > 0, margin / shape, jnp.inf), 0))


def gammas(key: Array, row: Array, column: Array, shape: Array) -> Gamma:
    """Gamma(shape, 1) draws. Each depends only on the key, its shape and its place: a row, and a column below 2^26."""
    row, column = jnp.asarray(row).astype(jnp.uint32), jnp.asarray(column).astype(jnp.uint32)
    blank = jnp.zeros(jnp.broadcast_shapes(row.shape, column.shape, shape.shape), shape.dtype)

    def again(state: tuple[Array, Gamma]) -> tuple[Array, Gamma]:
        number, found = state
        drawn = _attempt(*threefry(key, row, column * _ATTEMPTS + number), shape)
        return number + 1, jax.tree.map(lambda new, old: jnp.where(found.factor < 0, new, old), drawn, found)

    return lax.while_loop(lambda state: (state[1].factor < 0).any(), again, (jnp.uint32(0), Gamma(blank - 1, blank)))[1]


def write_gamma(code: Code, key: Sequence[Value], row: Value, column: Value, shape: Value) -> Gamma:
    """The same draw as `gammas`, in a kernel."""
    factor, power = code.variable(-1, shape.dtype), code.variable(0, shape.dtype)
    counter = code.variable(column.astype(UINT) * _ATTEMPTS, width=column.width)
    with code.repeat_while(lambda: factor.value < 0):
        drawn, wanted = inline(_attempt, *threefry(key, row.astype(UINT), counter.value), shape), factor.value < 0
        factor.value, power.value = where(wanted, drawn.factor, factor.value), where(wanted, drawn.power, power.value)
        counter.value += 1
    return Gamma(factor.value, power.value)
