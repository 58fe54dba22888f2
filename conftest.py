"""Settings shared by the tests and by the package's doctests: caches, a scratch folder and a time budget."""

import gc
import os
import sys
import time
from pathlib import Path

import jax
import matplotlib
import pytest

matplotlib.use("agg")
gc.set_threshold(50_000, 20, 20)  # Otherwise the collector keeps visiting the many objects that tracing creates.

OUT_OF_TIME = "the time budget was spent"
STARTED = pytest.StashKey[float]()


def pytest_addoption(parser):
    parser.addoption(
        "--time-budget",
        type=float,
        metavar="SECONDS",
        help="start no slow test after this many seconds, and report how many were left",
    )


def pytest_configure(config):
    config.stash[STARTED] = time.monotonic()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    budget = item.config.getoption("time_budget")
    elapsed = time.monotonic() - item.config.stash[STARTED]
    if budget is not None and elapsed > budget and item.get_closest_marker("slow"):
        pytest.skip(OUT_OF_TIME)


def pytest_terminal_summary(terminalreporter, config):
    budget = config.getoption("time_budget")
    if budget is not None:
        left = sum(OUT_OF_TIME in str(report.longrepr) for report in terminalreporter.stats.get("skipped", []))
        terminalreporter.write_line(f"Slow tests not started within the budget of {budget:g} s: {left}")


@pytest.fixture(autouse=True, scope="session")
def _caches(tmp_path_factory):
    """Keep the tests' compiled programs out of the user's own cache, and share them among the tests' processes.

    Set EULER_JAX_TEST_CACHE to a folder to keep them from one test run to the next.
    """
    home = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        home = home.parent
    home = Path(os.environ.get("EULER_JAX_TEST_CACHE", home))
    os.environ["EULER_JAX_CACHE"] = str(home / "kernels")
    settings = {"compilation_cache_dir": str(home / "xla"), "persistent_cache_min_compile_time_secs": 0.2}
    for name, value in settings.items():
        os.environ[f"JAX_{name.upper()}"] = str(value)
        jax.config.update(f"jax_{name}", value)


@pytest.fixture(autouse=True)
def _doctests_leave_nothing_behind(request):
    """Run each doctest in an empty folder, and close the figures that it opens."""
    is_doctest = isinstance(request.node, pytest.DoctestItem)
    if is_doctest:
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
    yield
    if is_doctest and "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")
