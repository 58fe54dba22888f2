"""The engine's tests run on the kernel by default, and on JAX, which compiles ten times as slowly, in the slow tier."""

import functools

import pytest

import euler_jax as ej


@pytest.fixture(params=[pytest.param("jax", marks=pytest.mark.slow), "fused"])
def simulate(request):
    """Return `ej.simulate` on each CPU backend in turn."""
    return functools.partial(ej.simulate, backend=request.param)
