"""A short pass through all that depends on a library's version. `.ci/smoke` runs it on the newest and oldest."""

import sys

import jax
import numpy as np
import pytest
import xarray as xr

import euler_jax as ej
from euler_jax import core

pytestmark = pytest.mark.slow

EPISODES = 30
# One state and two arms. Arm 0 pays nothing and arm 1 pays 1, so each pull of arm 0 has a regret of exactly 1.
BANDIT = ej.MDP.from_arrays(np.ones((1, 2, 1)), [[0.0, 1.0]], horizon=1)
# With no bonus, EULER pulls an arm until it has two samples, and then plays greedily: arm 0 is pulled twice.
GREEDY = ej.agents.Euler(bonus_scale=1e-9)


def river(backend):
    agent = ej.agents.Euler(bonus_scale=0.01)
    return ej.simulate(agent, ej.envs.river_swim(states=3, horizon=5), EPISODES, seeds=8, backend=backend)


@pytest.mark.parametrize("backend", ["jax", "fused"])
def test_each_cpu_backend_gives_the_regret_worked_out_by_hand(backend):
    result = ej.simulate(GREEDY, BANDIT, EPISODES, seeds=2, backend=backend)
    np.testing.assert_array_equal(result["regret"].sel(episode=EPISODES), 2)


def test_the_core_gives_it_too_under_jit_scan_and_vmap():
    model = core.Model.of(BANDIT)

    def total_regret(seed):
        state = core.init(GREEDY, model, seed, planned_episodes=EPISODES)
        _, info = jax.lax.scan(lambda state, _: core.step(GREEDY, model, state), state, length=EPISODES)
        return info.regret.sum()

    np.testing.assert_array_equal(jax.jit(jax.vmap(total_regret))(np.arange(2)), 2)


def test_a_result_is_saved_loaded_summarised_and_drawn(tmp_path):
    result = river("fused")
    ej.save(result, tmp_path / "result.nc")
    loaded = ej.load(tmp_path / "result.nc")
    xr.testing.assert_identical(loaded, result)
    band = ej.stats.confidence_band(loaded["regret"])
    np.testing.assert_allclose(band["centre"], result["regret"].mean("seed"))
    ax = ej.plots.regret(loaded)
    ax.figure.savefig(tmp_path / "regret.png")
    np.testing.assert_allclose(ax.lines[0].get_ydata()[-1], result["regret"].isel(episode=-1).mean())


@pytest.mark.skipif(sys.platform != "linux", reason="the emulated card needs NVIDIA's bindings for Linux")
def test_the_ptx_keeps_its_launch_bounds_and_the_emulated_card_has_the_cpus_bits():
    from tests.support.cards import cards

    expected = river("fused")
    with cards() as driver:
        found = river("cuda")
    assert driver.modules and all(".maxntid" in module.ptx for module in driver.modules)
    np.testing.assert_array_equal(found["regret"], expected["regret"])
