"""Options that vary are coordinates."""

import numpy as np
import xarray as xr
from numpy.testing import assert_equal

import euler_jax as ej
from euler_jax.agents import EpsilonGreedy, Euler
from euler_jax.results.coordinates import option_coordinates


def kind(name, **options):
    return {"name": name, "options": options}


def test_simulate_a_sweep_and_a_saved_file_have_the_same_coordinates(tmp_path):
    agents = [Euler(bonus_scale=0.5), Euler(), EpsilonGreedy(epsilon=0.2), EpsilonGreedy(epsilon=0.3)]
    shared = {"episodes": 3, "seeds": 2, "epsilons": [0.5]}
    result = ej.simulate(agents, [ej.envs.fork(gap=gap) for gap in (0.1, 0.2)], **shared)
    assert_equal(result["bonus_scale"].values, [0.5, 1, np.nan, np.nan])
    assert_equal(result["agent_epsilon"].values, [np.nan, np.nan, 0.2, 0.3])
    assert result["regret"].swap_dims(instance="gap").indexes["gap"].tolist() == [0.1, 0.2] and "delta" not in result

    grid = [{"name": "euler", "bonus_scale": [0.5, 1]}, {"name": "epsilon_greedy", "epsilon": [0.2, 0.3]}]
    spec = shared | {"agents": grid, "envs": [{"name": "fork", "gap": [0.1, 0.2]}]}
    ej.sweep.run(spec, tmp_path / "sweep", progress=False)
    xr.testing.assert_equal(ej.load(tmp_path / "sweep"), result)
    ej.save(result, tmp_path / "result.nc")
    xr.testing.assert_identical(ej.load(tmp_path / "result.nc"), result)


def test_different_kinds_sizes_and_lists_give_no_coordinate():
    agents = [kind("a", bonus="x"), kind("b", bonus="y")]
    assert not option_coordinates(
        agents, [kind("m", horizon=2, best=[0], gap=1), kind("m", horizon=3, best=1, gap=1.0)]
    )


def test_a_name_that_is_taken_has_its_dimension_before_it():
    agents = [kind("a", gap=x, horizon=x, reward=x, instance_seed=x) for x in (1, 2)]
    found = option_coordinates(agents, [kind("m", gap=x, seed=x) for x in (1, 2)])
    assert set(found) == {
        *("agent_gap", "agent_horizon", "agent_reward", "agent_instance_seed", "instance_gap", "instance_seed")
    }


def test_flags_and_text_keep_their_type_in_a_file(tmp_path):
    found = option_coordinates([kind("a", on=True, how="x", n=1), kind("a", on=False, how=None, n=2)], [{}])
    ej.save(xr.Dataset(coords=found), tmp_path / "a.nc")
    loaded = {name: repr(values.values.tolist()) for name, values in ej.load(tmp_path / "a.nc").coords.items()}
    assert loaded == {"on": "[True, False]", "how": "['x', '']", "n": "[1, 2]"}
