"""Random words and gamma variables, in plain arithmetic that serves both JAX and the kernels."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from euler_jax.compiler import elementary
from euler_jax.compiler.code import Code, Index
from euler_jax.compiler.scope import inline
from euler_jax.compiler.values import UINT, Value, where

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_ATTEMPTS = 64  # The counters reserved for each gamma variable. An attempt fails at most once in 20 times.


def threefry(key: Any, first: Any, second: Any) -> tuple[Any, Any]:
    """Compute two random words from a key and a counter of two words each. All are uint32 arrays that broadcast."""
    schedule = (key[0], key[1], key[0] ^ key[1] ^ np.uint32(0x1BD11BDA))
    x, y = first + schedule[0], second + schedule[1]
    for block in range(1, 6):
        for bits in _ROTATIONS[(block - 1) % 2]:
            x = x + y
            y = ((y << np.uint32(bits)) | (y >> np.uint32(32 - bits))) ^ x
        x, y = x + schedule[block % 3], y + schedule[(block + 1) % 3] + np.uint32(block)
    return x, y


def uniform(word: Array) -> Array:
    """Turn a random word into a uniform float32, above 0 and at most 1."""
    return ((word >> 1).astype(jnp.int32).astype(jnp.float32) + 0.5) / 2.0**31


class Gamma(NamedTuple):
    """A gamma variable, `factor` exp(-`power`). As one float it would underflow for a small shape."""

    factor: Any
    power: Any

    def times_exp(self, power: Array | float) -> Array:
        """Return this variable times exp(`power`)."""
        return self.factor * elementary.exp(power - self.power)


def beta(first: Gamma, second: Gamma) -> Array:
    """Form a beta variable from two gamma variables: the first's share of their sum."""
    return first.factor / (first.factor + second.times_exp(first.power))


def _exponential(word: Array) -> Array:
    return -elementary.log(uniform(word))


def _attempt(normal: Array, exponential: Array, shape: Array) -> Gamma:
    """Make one attempt of Marsaglia and Tsang's (2000) method. The factor is negative if it fails, and 0 for shape 0.

    A shape below 1 is drawn as one more, and a power of a uniform takes that off again. The margin by which the test
    was passed serves as that uniform's logarithm, since it is exponential whatever was drawn.
    """
    small = shape < 1
    d = shape + jnp.where(small, 2 / 3, -1 / 3).astype(shape.dtype)
    y = normal * lax.rsqrt(9 * d)
    square = y * y
    # The terms of ln(1 + y) from the fourth on. Those before them grow with d, and have been cancelled by hand.
    rest = jnp.where(
        square < 2.0**-10,
        square * square * (y / 5 - 1 / 4),
        elementary.log1p(jnp.maximum(y, -1)) - y * elementary.polynomial(y, [1, -1 / 2, 1 / 3]),
    )
    margin = 3 * d * rest + exponential
    factor = jnp.where((y <= -1) | (margin < 0), -1, d * (1 + y) ** 3)
    factor = jnp.where(shape > 0, factor, jnp.where(shape == 0, 0, jnp.nan))
    return Gamma(factor, jnp.where(small, jnp.where(shape > 0, margin / shape, jnp.inf), 0))


def gammas(key: Array, row: Array, column: Array, shape: Array) -> Gamma:
    """Draw Gamma(shape, 1) variables. Each depends only on the key, its shape, its row and its column below 2^26."""
    row, column = jnp.asarray(row).astype(jnp.uint32), jnp.asarray(column).astype(jnp.uint32)
    blank = jnp.zeros(jnp.broadcast_shapes(row.shape, column.shape, shape.shape), shape.dtype)

    def again(state: tuple[Array, Gamma]) -> tuple[Array, Gamma]:
        number, found = state
        word, other = threefry(key, row, column * _ATTEMPTS + number)
        drawn = _attempt(elementary.normal_quantile(word), _exponential(other), shape)
        return number + 1, jax.tree.map(lambda new, old: jnp.where(found.factor < 0, new, old), drawn, found)

    return lax.while_loop(lambda state: (state[1].factor < 0).any(), again, (jnp.uint32(0), Gamma(blank - 1, blank)))[1]


class Gammas:
    """The same draws as `gammas`, in a kernel, at `count` places. `place` gives the row and the column of each.

    First attempts are made in short loops without branches, whose iterations a processor can overlap.
    """

    def __init__(
        self,
        code: Code,
        key: Sequence[Value],
        most: int,
        count: Index,
        place: Callable[[Value], tuple[Index, Index]],
        shape: Callable[[Value], Value],
    ) -> None:
        self._code = code
        self._key = key
        self._place = place
        self._found = code.thread_local(np.float32, most, 2)
        words = code.thread_local(UINT, most, 2)
        for index in code.loop(count):
            words[index, 0], words[index, 1] = self._words(index, 0)
        for half, source in enumerate(_SOURCES):
            for index in code.loop(count):
                self._found[index, half] = inline(source, words[index, half])
        for index in code.loop(count):
            self._found[index, 0], self._found[index, 1] = inline(_attempt, *self[index], shape(index))
        for index in code.loop(count):
            self._retry(index, shape)

    def __getitem__(self, index: Index) -> Gamma:
        return Gamma(self._found[index, 0], self._found[index, 1])

    def _retry(self, index: Value, shape: Callable[[Value], Value]) -> None:
        number = self._code.variable(1, UINT, width=1)
        with self._code.repeat_while(lambda: self[index].factor < 0):
            numbers = (inline(*each).rounded() for each in zip(_SOURCES, self._words(index, number.value), strict=True))
            drawn, before = inline(_attempt, *numbers, shape(index)), self[index]
            for half in (0, 1):
                self._found[index, half] = where(before.factor < 0, drawn[half], before[half])
            number.value += 1

    def _words(self, index: Value, attempt: Index) -> tuple[Value, Value]:
        row, column = (self._code.index(each).astype(UINT) for each in self._place(index))
        return threefry(self._key, row, column * _ATTEMPTS + attempt)


_SOURCES = elementary.normal_quantile, _exponential
