"""Binomial and multinomial draws, and sums of normal ones."""

from collections.abc import Callable
from typing import Any

import numpy as np

from euler_jax.compiler.code import Buffer, Code, Index
from euler_jax.compiler.scope import inline
from euler_jax.compiler.values import UINT, Value, minimum, where
from euler_jax.engine import noise
from euler_jax.engine.noise import INVERSION_TERMS, LEAST_MEAN, Hat, threefry
from euler_jax.engine.rewards import Gaussian

Key = tuple[Value, Value]


def subkey(key: Key, first: Index, second: Index = 0) -> Key:
    return threefry(
        key, *(each.astype(UINT) if isinstance(each, Value) else np.uint32(each) for each in (first, second))
    )


def binomial(code: Code, key: Key, position: Index, trials: Value, win: Value, lose: Value) -> Value:
    """Draw the number of wins in `trials`, at odds of `win` to `lose`."""

    def uniform(attempt: Index) -> Value:
        return inline(noise.unit, *subkey(key, position, attempt))

    chance = inline(noise.rarer_chance, win, lose)
    mean = trials * chance
    count = code.variable(where(mean >= LEAST_MEAN, -1, code.constant(0, mean.dtype)))  # -1 is still to be drawn
    with code.when(small := (mean > 0) & (mean < LEAST_MEAN)):
        count.value = where(small, _inversion(code, where(small, uniform(0), 0), trials, chance), count.value)
    with code.when(count.value < 0):
        _rejection(code, uniform, inline(Hat.of, trials, chance), count)
    return where(win > lose, trials - count.value, count.value)


def _inversion(code: Code, draw: Value, n: Value, p: Value) -> Value:
    mass, odds = code.variable(inline(noise.chance_of_none, n, p)), p / (1 - p)
    left, count, terms = code.variable(draw - mass.value), code.variable(0, n.dtype), code.variable(0, n.dtype, width=1)
    with code.repeat_while(lambda: (left.value > 0) & (terms.value < INVERSION_TERMS)):
        count.value += (left.value > 0).astype(n.dtype)
        mass.value *= (n - terms.value) * odds * (1 / (terms.value + 1))
        left.value -= mass.value
        terms.value += 1
    return minimum(count.value, n)


def _rejection(code: Code, uniform: Callable[[Value], Value], hat: Any, count: Buffer) -> None:
    attempt = code.variable(1, UINT, width=1)
    with code.repeat_while(lambda: count.value < 0):
        u, v = uniform(attempt.value), uniform(attempt.value + 1)
        k = inline(Hat.propose, hat, u)
        count.value = where((count.value < 0) & inline(Hat.surely_accepts, hat, u, v), k, count.value)
        with code.when(count.value < 0):
            count.value = where((count.value < 0) & inline(Hat.accepts, hat, u, v, k), k, count.value)
        attempt.value += 2


def normal_tallies(code: Code, key: Key, position: Value, draws: Value) -> list[Value]:
    found, attempt, position = code.variable(-1, draws.dtype), code.variable(1, UINT, width=1), position.astype(UINT)
    with code.repeat_while(lambda: found.value < 0):
        found.value = where(
            found.value < 0, inline(Gaussian.chi_square, draws, key, position, attempt.value), found.value
        )
        attempt.value += 2
    return inline(Gaussian.tally_many, draws, key, position, found.value)


class Multinomial:
    """Splits trials over options. Each option in turn takes a binomial share of the trials that are left.

    Attributes:
        chances: The weight of each option, which the caller fills in before a split.
        shares: The trials that the last split gave to each option.
    """

    def __init__(self, code: Code, options: int) -> None:
        self._code, self._options = code, options
        self.chances, self.shares, self._onward = (code.scratch(np.float64, options + 1) for _ in range(3))
        self._keys = code.scratch(UINT, options, 2)

    def use_key(self, key: Key) -> None:
        """Set the key of the splits that follow, which must then differ in their positions."""
        for option in self._code.loop(self._options - 1):
            self._keys[option, 0], self._keys[option, 1] = subkey(key, option)

    def split(self, position: Index, trials: Value, options: Index) -> None:
        """Split the trials over the first `options` options."""
        code, left = self._code, self._code.variable(trials)
        self._onward[options] = 0
        for done in code.loop(options):
            option = options - 1 - done
            self._onward[option] = self._onward[option + 1] + self.chances[option]
        if self._options > 1:
            for option in code.loop(options - 1):
                key, odds = (self._keys[option, 0], self._keys[option, 1]), self.chances[option]
                self.shares[option] = binomial(code, key, position, left.value, odds, self._onward[option + 1])
                left.value -= self.shares[option]
        self.shares[options - 1] = left.value
