"""The kernels' own exp and its kin, compiled for this processor, against NumPy's."""

import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from euler_jax.compiler import cpu
from euler_jax.compiler.elementary import LIBRARY_FUNCTIONS
from euler_jax.compiler.scope import inline

SPECIAL = [
    0.0,
    -0.0,
    1,
    -1,
    2,
    -2,
    3,
    -3,
    0.5,
    -0.5,
    1e-20,
    20,
    -20,
    709,
    711,
    -700,
    -1e4,
    1e4,
    np.inf,
    -np.inf,
    np.nan,
]
NUMPY = {"pow": np.power, "rem": np.fmod}


def write(code, name, arguments, result):
    result.value = inline(LIBRARY_FUNCTIONS[name], *(argument.value for argument in arguments))


@pytest.mark.parametrize("name", LIBRARY_FUNCTIONS)
def test_each_is_within_a_few_roundings_of_float64(name):
    """A power also loses the digits of its exponent's product with the logarithm."""
    expected, random = NUMPY.get(name) or getattr(np, name), np.random.default_rng(0)
    drawn = random.normal(size=(expected.nin, 2000)) * 10 ** random.uniform(-3, 2 if expected.nin > 1 else 6, 2000)
    special = np.array(list(itertools.product(SPECIAL, repeat=expected.nin))).T
    arguments = [np.ascontiguousarray(row[:, None]) for row in np.hstack([drawn, special])]
    with jax.enable_x64(True), np.errstate(all="ignore"):
        cpu.run(write, name, 1, arguments, found := np.empty_like(arguments[0]))
        assert_allclose(found, expected(*arguments), rtol=3e-13 if name == "pow" else 1e-15, atol=1e-320)


def test_whole_powers_of_two_are_exact():
    powers = np.arange(-1000.0, 1000)[:, None]
    with jax.enable_x64(True):
        cpu.run(write, "pow", 1, [np.full_like(powers, 2), powers], found := np.empty_like(powers))
    assert (found == np.ldexp(1.0, powers.astype(int))).all()
