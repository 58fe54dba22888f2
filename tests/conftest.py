import functools
import os
import subprocess
import sys

import matplotlib
import pytest

import euler_jax as ej

matplotlib.use("agg")


@pytest.fixture
def python(tmp_path):
    """Runs code in a new interpreter, outside the checkout, and gives what it printed."""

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
    """`ej.simulate` on each backend in turn."""
    return functools.partial(ej.simulate, backend=request.param)


@pytest.fixture(autouse=True, scope="session")
def _kernel_cache(tmp_path_factory):
    """Keeps the tests' kernels out of the user's own cache."""
    os.environ["EULER_JAX_CACHE"] = str(tmp_path_factory.mktemp("kernels"))
