"""Fixtures that several folders of tests use."""

import functools
import os
import subprocess
import sys

import pytest

import euler_jax as ej


@pytest.fixture
def python(tmp_path):
    """Return a function that runs code in a new interpreter, outside the checkout, and returns what it printed."""

    def run(code, **environment):
        done = subprocess.run(
            [sys.executable, "-c", code],
            cwd=tmp_path,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture(params=["jax", "fused"])
def simulate(request):
    """Return `ej.simulate` on each CPU backend in turn."""
    return functools.partial(ej.simulate, backend=request.param)
