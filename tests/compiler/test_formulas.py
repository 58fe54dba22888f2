"""`jnp` formulas in a kernel, against JAX itself."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose

from euler_jax.compiler import cpu
from euler_jax.compiler.graph import Graph
from euler_jax.compiler.scope import inline
from euler_jax.compiler.values import PRIMITIVES

EDGES = [0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.75, 1e-9, 7, 33, 1e10, -1e10, np.inf, -np.inf, np.nan]


def whole(x):
    return x.astype(jnp.int32)


def everything(x, y):
    """Each primitive at least once."""
    names = "abs ceil cos exp exp2 expm1 floor isfinite log log1p log2 log10 negative round sign sin sqrt square tanh"
    pairs = "add divide equal fmod greater greater_equal less less_equal logaddexp maximum minimum multiply not_equal"
    shifts = lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic
    return {
        **{name: getattr(jnp, name)(x) for name in names.split()},
        **{name: getattr(jnp, name)(x, y) for name in [*pairs.split(), "power", "subtract"]},
        **{f"power {power}": x**power for power in (-2, 0, 1, 3, 6)},
        **{function.__name__: function(x) for function in (lax.rsqrt, lax.round, jax.nn.sigmoid, jax.nn.relu)},
        **{shift.__name__: shift(whole(x), whole(y)) for shift in shifts},
        "constant first": jnp.maximum(1, x),
        "constant second": jnp.minimum(x, 1),
        "clamp": lax.clamp(jnp.zeros_like(x), x, jnp.abs(y)),
        "logic": ~(x > 0) & (y > 0) | (x < y) ^ (y == 1),
        "integers": abs(whole(x)) * jnp.sign(whole(y)) - ~whole(y),
        "unsigned": x.astype(jnp.uint32) > y.astype(jnp.uint32),
        "truth": x.astype(bool) * y,
        "bits": lax.bitcast_convert_type(jnp.nan_to_num(x).astype(jnp.float32), jnp.int32),
        "three ways": lax.select_n(whole(x > 0) + whole(x > 1), x, y, -x),
    }


def write(code, function, x, y, results):
    for name, value in inline(function, x.value, y.value).items():
        results[name].value = value.astype(np.float64)


@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 3e-6), (np.float64, 1e-14)])
def test_each_primitive_gives_what_jax_does_at_the_edges_too(dtype, error):
    x, y = np.meshgrid(*[np.array(EDGES, dtype)] * 2)
    with jax.enable_x64(dtype is np.float64):
        expected = jax.jit(everything)(x, y)
        results = {name: np.empty(x.shape) for name in expected}
        cpu.run(write, everything, len(EDGES), x, y, results)
    for name, values in results.items():
        allowed = max(error, 1e-13) if name == "power" else error  # It also loses the digits of its exponent.
        assert_allclose(values, np.float64(expected[name]), rtol=allowed, atol=1e-37, err_msg=name)


def test_that_covers_every_primitive():
    graph = Graph.of(lambda: everything(jnp.float32(1), jnp.float32(2)))
    assert {node.operation for node in graph.nodes} >= PRIMITIVES.keys()


def multiply_add(code, _, x, result):
    result.value = x.value * x.value - 1


@pytest.mark.skipif(not cpu._processor()[0].startswith("x86"), reason="other processors always fuse")
def test_a_processor_without_fma_can_be_made_to_round_as_one_with_it(monkeypatch):
    """The square of 1 + 2^-12 is 1 + 2^-11 + 2^-24, whose last term a separate float32 product loses."""
    triple = cpu._processor()[0]
    monkeypatch.setattr(cpu, "_processor", lambda: (triple, "ivybridge", "+avx,-fma"))
    x, result = np.full((1, 4), 1 + 2**-12, np.float32), np.empty((1, 4), np.float32)
    cpu.run(multiply_add, None, 4, x, result)
    assert not cpu.has_fma() and (result == 2**-11).all()
    with cpu.fused_multiply_adds():
        cpu.run(multiply_add, None, 4, x, result)
    assert (result == 2**-11 + 2**-24).all()
