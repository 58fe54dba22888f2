"""Several devices, and wide batches. Simulated CPU devices stand in for accelerators."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import euler_jax as ej
from euler_jax.engine.devices import Machine
from euler_jax.engine.layout import share_out
from euler_jax.engine.scan.engine import OnMesh
from euler_jax.runtime.options import RunOptions
from euler_jax.simulation import Simulation
from tests.support.sweeps import garnet, greedy

ROOT = Path(__file__).parents[2]
SCRIPT = ROOT / "scripts" / "check_accelerator.py"


@given(st.integers(1, 5000), st.integers(1, 16), st.integers(0, 300))
def test_tiles_fit_their_devices_in_the_fewest_batches_with_no_idle_device(tiles, devices, room):
    used, each = share_out(tiles, devices, room)
    batches = -(-tiles // (used * each))
    assert used <= devices and each <= max(room, 1)
    assert (batches - 1) * devices * max(room, 1) < tiles
    assert (used - 1) * each * batches < tiles and used * (each - 1) * batches < tiles


def test_a_batch_is_as_wide_as_memory_allows_and_no_wider_than_the_job(monkeypatch):
    def tiles(seeds):
        settings = RunOptions.checked(30, None, None, (), None, "jax")
        task = Simulation({"a": greedy()}, {"b": garnet()}, np.arange(seeds), settings, Machine.local(1)).task
        return task.packing[0][1], task.groups[0].layout.bytes

    expected = ej.simulate(greedy(), garnet(), 30, 700, backend="jax")
    monkeypatch.setattr(Machine, "room", 4 * tiles(1)[1])
    assert [tiles(seeds)[0] for seeds in (1, 129, 512, 700, 128 * 400)] == [1, 2, 4, 3, 4]
    calls, advance = [], OnMesh.advance
    monkeypatch.setattr(OnMesh, "advance", lambda *each: calls.append(len(each[1].keys)) or advance(*each))
    xr.testing.assert_identical(ej.simulate(greedy(), garnet(), 30, 700, backend="jax"), expected)
    assert set(calls) == {3}


def test_eight_devices_give_the_bits_of_one_and_go_on_from_a_snapshot(python, tmp_path):
    """900 runs on 300 instances: eight tiles with an instance in each lane, the last of them part empty."""
    code = """
import jax, numpy as np, euler_jax as ej
from euler_jax.engine.devices import Machine
from euler_jax.engine.scan.engine import OnMesh
from euler_jax.runtime.options import RunOptions
from euler_jax.simulation import Simulation, labelled

used, advance = set(), OnMesh.advance
def spy(self, batch, state, *rest):
    used.update(shard.device for shard in state.runs.totals.regret.addressable_shards if len(shard.data) == 1)
    return advance(self, batch, state, *rest)
OnMesh.advance = spy

garnets = [ej.envs.garnet(3, 2, 2, 4, seed=seed) for seed in range(300)]
settings = RunOptions.checked(30, [1, 7, 30], None, "visits", None, "jax")
runs, saved, finished = labelled(ej.agents.Euler(bonus_scale=0.01), garnets), None, False
while not finished:
    simulation = Simulation(*runs, np.arange(3), settings, Machine.local(None))
    task = simulation.task
    if saved:
        task.restore(saved)
    finished, saved = task.run(*next(task.batches()), wanted=lambda: False), task.snapshot()
ej.save(simulation.result(), "eight.nc")
print(len(used))
"""
    assert python(code, JAX_NUM_CPU_DEVICES="8").strip() == "8"
    garnets = [garnet(seed) for seed in range(300)]
    expected = ej.simulate(greedy(), garnets, 30, 3, checkpoints=[1, 7, 30], record="visits", backend="jax")
    xr.testing.assert_identical(ej.load(tmp_path / "eight.nc"), expected)


@pytest.mark.slow
def test_the_accelerator_check_passes_without_the_libraries_for_files_and_sweeps(python):
    code = f"""
import runpy, sys
sys.modules.update(dict.fromkeys(["h5netcdf", "h5py", "pydantic", "gymnasium", "distributed"]))
sys.path.insert(0, {str(SCRIPT.parent)!r})
sys.argv = ["check_accelerator.py", "--quick"]
runpy.run_path({str(SCRIPT)!r}, run_name="__main__")
"""
    out = python(code, JAX_PLATFORMS="cpu")
    assert "8 x cpu (NO ACCELERATOR" in out and "| RiverSwim, leaping | yes | 100.0% | 0.0 | yes | yes |" in out
    assert "All checks passed." in out


def test_the_accelerator_check_sees_a_bias_but_not_other_noise():
    errors_apart = runpy.run_path(str(SCRIPT))["errors_apart"]
    result = ej.simulate(greedy(), garnet(), 30, 2000)
    one, other = result.isel(seed=slice(1000)), result.isel(seed=slice(1000, None))
    assert errors_apart(one, one) == 0 and 0 < errors_apart(one, other) < 5
    assert errors_apart(one.assign(regret=one["regret"] * 1.001), one) > 5
    assert errors_apart(one.assign(upper=one["upper"] * np.nan), one) == np.inf
