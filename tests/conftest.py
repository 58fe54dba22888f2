import functools
import gc
import os
import subprocess
import sys
from pathlib import Path

import jax
import matplotlib
import pytest

import euler_jax as ej

matplotlib.use("agg")
gc.set_threshold(50_000, 20, 20)  # or the collector keeps visiting the many objects that tracing makes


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
def _caches(tmp_path_factory):
    """Keeps the tests' kernels out of the user's own cache. Their processes share what each has compiled.

    Set EULER_JAX_TEST_CACHE to a folder to keep the compiled programs from one test run to the next.
    """
    home = tmp_path_factory.getbasetemp()
    home = home.parent if "PYTEST_XDIST_WORKER" in os.environ else home
    home = Path(os.environ.get("EULER_JAX_TEST_CACHE", home))
    os.environ["EULER_JAX_CACHE"] = str(home / "kernels")
    for name, value in {
        "compilation_cache_dir": str(home / "xla"),
        "persistent_cache_min_compile_time_secs": 0.2,
    }.items():
        os.environ[f"JAX_{name.upper()}"] = str(value)
        jax.config.update(f"jax_{name}", value)
