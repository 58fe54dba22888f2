"""Names are imported on first use. Each program here runs in a new interpreter, where nothing is loaded yet."""

import sys

import pytest

import euler_jax as ej

SLOW = {"jax", "numpy", "scipy", "pandas", "xarray", "matplotlib", "llvmlite", "optax", "cma", "h5py", "joblib"}
LOADED = "print(*sys.modules)"


def test_the_import_and_the_help_load_no_numerical_library(python):
    code = f"""
import sys, euler_jax as ej
assert set(ej.__all__) <= set(dir(ej))
from euler_jax.cli import app
for words in [], *([each.name] for each in app.registered_commands):
    app([*words, "--help"], standalone_mode=False)
{LOADED}
"""
    out = python(code)
    assert "--dry-run" in out and not SLOW & set(out.splitlines()[-1].split())


@pytest.mark.slow
def test_a_simulation_loads_nothing_for_figures_files_searches_or_other_agents(python):
    code = f"""
import sys, euler_jax as ej
sys.modules["dask"] = None  # xarray imports it if it is installed, and it imports much of SciPy
ej.simulate(ej.agents.Euler(), ej.envs.chain(2), 2, 1)
{LOADED}
"""
    unwanted = {"matplotlib", "optax", "cma", "h5py", "pydantic", "typer", "gymnasium", "scipy.stats", "scipy.special"}
    loaded = set(python(code).split())
    assert "jax" in loaded and not loaded & (unwanted | {"euler_jax.sweep", "euler_jax.analysis"})


def test_every_public_name_can_be_imported():
    starred = {}
    exec("from euler_jax import *", {}, starred)
    assert set(starred) >= {"MDP", "agents", "envs", "load", "simulate"}
    assert all(getattr(value, "__module__", value.__name__).startswith("euler_jax.") for value in starred.values())


@pytest.mark.parametrize("name", ["simulat", "__main__", "a.b", ""])
def test_an_unknown_name_is_an_attribute_error(name):
    assert not hasattr(ej, name)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
def test_a_fork_is_noticed_though_the_parent_used_only_jax(python):
    """The child sends back an error whose class the parent has not loaded."""
    code = """
import multiprocessing, jax, euler_jax as ej

def work():
    ej.simulate(ej.agents.Euler(), ej.envs.chain(2), 2, 1, backend="jax")

jax.numpy.zeros(1)
with multiprocessing.get_context("fork").Pool(1) as pool:
    try:
        pool.apply_async(work).get(120)
    except ej.InputError as error:
        print(error)
"""
    assert "forked after JAX had started" in python(code)
