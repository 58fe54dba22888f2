"""Devices, wide batches and their memory. Simulated CPU devices stand in for accelerators."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import euler_jax as ej
from euler_jax.compiler import cpu
from euler_jax.engine import devices
from euler_jax.engine.devices import Machine
from euler_jax.engine.layout import share_out
from euler_jax.engine.scan.engine import OnMesh
from euler_jax.runtime.batching import Instances, Job
from euler_jax.runtime.options import RunOptions
from tests.support.sweeps import garnet, greedy


@given(st.integers(1, 5000), st.integers(1, 16), st.integers(0, 300))
def test_tiles_fit_their_devices_in_the_fewest_batches_with_no_idle_device(tiles, count, room):
    used, each = share_out(tiles, count, room)
    batches = -(-tiles // (used * each))
    assert used <= count and each <= max(room, 1)
    assert (batches - 1) * count * max(room, 1) < tiles
    assert (used - 1) * each * batches < tiles and used * (each - 1) * batches < tiles


@pytest.mark.slow
def test_a_batch_is_as_wide_as_memory_allows_and_no_wider_than_the_job(monkeypatch):
    def tiles(seeds):
        settings = RunOptions.checked(30, None, None, (), None, "jax")
        (group,) = Job({"a": greedy()}, Instances.of(garnet()), np.arange(seeds), settings, "cpu").groups
        return group.backend.on(Machine.local(1), group.workload).layout.tiles, group.layout.bytes

    expected = ej.simulate(greedy(), garnet(), 30, 700, backend="jax")
    monkeypatch.setattr(Machine, "room", 4 * tiles(1)[1])
    assert [tiles(seeds)[0] for seeds in (1, 129, 512, 700, 128 * 400)] == [1, 2, 4, 3, 4]
    calls, advance = [], OnMesh.advance
    monkeypatch.setattr(OnMesh, "advance", lambda *each: calls.append(len(each[1].keys)) or advance(*each))
    xr.testing.assert_identical(ej.simulate(greedy(), garnet(), 30, 700, backend="jax"), expected)
    assert set(calls) == {3}


@pytest.mark.slow
def test_eight_devices_give_the_bits_of_one_and_go_on_from_a_snapshot(python, tmp_path):
    """900 runs on 300 instances: eight tiles with an instance in each lane, the last of them part empty."""
    code = """
import jax, numpy as np, euler_jax as ej
from euler_jax.engine.devices import Machine
from euler_jax.engine.scan.engine import OnMesh
from euler_jax.runtime.options import RunOptions
from euler_jax.runtime.batching import Instances, Job, labelled_agents
from euler_jax.runtime.runner import Task

used, advance = set(), OnMesh.advance
def spy(self, batch, state, *rest):
    used.update(shard.device for shard in state.runs.totals.regret.addressable_shards if len(shard.data) == 1)
    return advance(self, batch, state, *rest)
OnMesh.advance = spy

garnets = [ej.envs.garnet(3, 2, 2, 4, seed=seed) for seed in range(300)]
settings = RunOptions.checked(30, [1, 7, 30], None, "visits", None, "jax")
job = Job(labelled_agents(ej.agents.Euler(bonus_scale=0.01)), Instances.of(garnets), np.arange(3), settings, "cpu")
saved, finished = None, False
while not finished:
    task = Task(job, Machine.local(None))
    if saved:
        task.restore(saved)
    finished, saved = task.run(next(task.batches()), wanted=lambda: False), task.snapshot()
ej.save(task.result(), "eight.nc")
print(len(used))
"""
    assert python(code, JAX_NUM_CPU_DEVICES="8").strip() == "8"
    garnets = [garnet(seed) for seed in range(300)]
    expected = ej.simulate(greedy(), garnets, 30, 3, checkpoints=[1, 7, 30], record="visits", backend="jax")
    xr.testing.assert_identical(ej.load(tmp_path / "eight.nc"), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "leap"),
    [("euler", None), ("euler", 0.1), ("epsilon_greedy", None), ("ubev", None), ("psrl", None), ("mvp", None)],
)
def test_the_estimate_of_a_batch_covers_the_kernels_scratch_and_arguments(agent, leap, monkeypatch):
    allocated, call = [], cpu._Kernel.__call__

    def measured(kernel, arrays):
        allocated.append(kernel._scratch_bytes + sum(array.nbytes for array in arrays))
        call(kernel, arrays)

    monkeypatch.setattr(cpu._Kernel, "__call__", measured)
    agent, mdp = ej.agents.make(agent), ej.envs.garnet(100, 8, 2, 40)
    options = RunOptions.checked(1, leap=leap)
    (group,) = Job({"a": agent}, Instances.of(mdp), np.arange(16), options, "cpu").groups
    ej.simulate(agent, mdp, 1, 16, leap=leap)
    assert max(allocated) <= group.layout.bytes


def test_the_fork_guard_assumes_that_jax_had_started_if_its_private_name_is_gone(monkeypatch):
    monkeypatch.setattr(devices, "_forked_after_start", False)
    monkeypatch.delattr("jax._src.xla_bridge._backends")
    devices._note_fork()
    with pytest.raises(ej.InputError, match="was forked after JAX had started"):
        devices.refuse_if_forked()
