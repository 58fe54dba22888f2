"""A run's numbers do not depend on the company that it keeps."""

import functools
import os

import jax
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import euler_jax as ej
from euler_jax.agents import Euler
from euler_jax.engine.scan import engine
from tests.models import Accountant, small

GREEDY = Euler(bonus_scale=0.002)  # leaves the caps early, so that the last bit of a bound can change an action
FAMILIES = {
    "small": lambda seed: ej.envs.garnet(6, 2, 3, 8, reward_noise="bernoulli", seed=seed),
    "sparse": lambda seed: ej.envs.garnet(12, 4, 5, 5, seed=seed),
    "dense": lambda seed: ej.envs.garnet(32, 4, 32, 10, reward_noise="bernoulli", seed=seed),
}


def assert_same_runs(one, other):
    for name in ("regret", "upper", "lower", "violations", "first_violation", "worst_violation"):
        assert_array_equal(one[name], other[name], name)


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
@pytest.mark.slow
def test_a_seed_gives_the_same_bits_alone_among_seeds_and_among_instances(simulate, family):
    seeds = [130, 5, 77]
    among_seeds = simulate([Euler(), GREEDY], family(2), 120, seeds=131).isel(agent=[1]).sel(seed=seeds)
    assert len(np.unique(among_seeds["regret"][..., -1])) == 3
    assert_same_runs(among_seeds.sel(seed=[77]), simulate(GREEDY, family(2), 120, seeds=[77], workers=1))
    among_instances = simulate(GREEDY, [family(seed) for seed in range(6)], 120, seeds=seeds)
    assert_same_runs(among_seeds, among_instances.isel(instance=[2]))


@pytest.mark.slow
def test_checkpoints_and_recording_change_no_number(simulate):
    mdp, some = FAMILIES["sparse"](0), [1, 33, 34, 99, 100]
    every = simulate(GREEDY, mdp, 100, 8, checkpoints=range(1, 101))
    assert_same_runs(every.sel(episode=some), simulate(GREEDY, mdp, 100, 8, checkpoints=some, record="all"))


@pytest.mark.slow
def test_agents_meet_the_same_noise():
    mdp = ej.MDP.from_arrays([[[0.5, 0.5]]] * 2, [[0.2], [0.6]], 5, start=[0.5, 0.5], reward_noise="bernoulli")
    result = ej.simulate([Euler(), Accountant()], mdp, 20, 6, record=["reward", "visits"])
    assert len(np.unique(result["reward"][0, 0, :, -1])) > 2
    for name in ("reward", "visits"):
        assert_array_equal(*result[name])


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs a way to limit the cores")
@pytest.mark.parametrize("backend", ["jax", "fused"])
@pytest.mark.slow
def test_one_core_all_cores_and_several_devices_give_the_same_bits(python, tmp_path, backend):
    code = """
import euler_jax as ej
mdp = ej.envs.garnet(32, 4, 32, 10, reward_noise="bernoulli", seed=2)
agent = ej.agents.Euler(bonus_scale=0.002)
ej.save(ej.simulate(agent, mdp, 120, 131, workers={workers}, backend="{backend}"), "{name}.nc")
"""
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    python(pin + code.format(name="one", workers=None, backend=backend))
    python(code.format(name="devices", workers=3, backend=backend), JAX_NUM_CPU_DEVICES="3", JAX_ENABLE_X64="1")
    here = ej.simulate(GREEDY, FAMILIES["dense"](2), 120, 131, backend=backend)
    for name in ("one", "devices"):
        xr.testing.assert_identical(ej.load(tmp_path / f"{name}.nc"), here)


@pytest.mark.parametrize(("instances", "seeds"), [(2, 200), (100, 3)])
@pytest.mark.slow
def test_the_accelerators_layout_of_many_vmapped_tiles_gives_the_same_runs(monkeypatch, instances, seeds):
    arguments = Euler(bonus_scale=0.05), [small(seed) for seed in range(instances)], 40, seeds
    simulate = functools.partial(ej.simulate, *arguments, record="all", backend="jax")
    expected = simulate()
    monkeypatch.setattr(engine, "share_out", lambda *_: (1, 3))
    xr.testing.assert_allclose(simulate().drop_vars("width"), expected.drop_vars("width"))


@pytest.mark.slow
def test_a_grid_of_numbers_on_a_hundred_instances_compiles_once():
    compiled = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration") and "advance" in details["fun_name"]:
            compiled.append(event)

    class Counted(Euler):
        """A new class, for which nothing has been compiled."""

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        grid = [Counted(bonus_scale=scale, delta=delta) for scale in (1, 0.1) for delta in (0.05, 0.2)]
        ej.simulate(grid, [small(seed) for seed in range(100)], episodes=50, seeds=2, backend="jax")
        ej.simulate(
            Counted(bonus_scale=3), [small(seed) for seed in range(100, 150)], episodes=700, seeds=1, backend="jax"
        )
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert len(compiled) == 1
