"""Options are coordinates, and results still join."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_equal

import euler_jax as ej
from euler_jax.agents import EpsilonGreedy, Euler
from euler_jax.results.dataset import with_options

FIXTURES = Path(__file__).parent / "fixtures"
SETTINGS = {"episodes": 3, "seeds": 2, "epsilons": [0.5]}
OPTIONS = ["bonus_scale", "delta", "agent_epsilon", "gap"]
FORKS = [ej.envs.fork(gap=gap) for gap in (0.1, 0.2)]


@pytest.fixture(scope="module")
def grid():
    agents = [Euler(bonus_scale=0.5), Euler(), EpsilonGreedy(epsilon=0.2), EpsilonGreedy(epsilon=0.3)]
    return ej.simulate(agents, FORKS, **SETTINGS)


def through_a_file(result, folder):
    ej.save(result, folder / "result.nc", overwrite=True)
    return ej.load(folder / "result.nc")


def through_an_old_file(result, folder):
    old = result.drop_vars([*OPTIONS, "planned_episodes", "leap", "stop_at"]).assign_attrs(format_version=1)
    old.to_netcdf(folder / "old.nc", engine="h5netcdf")
    return ej.load(folder / "old.nc")


def kind(name, **options):
    return {"name": name, "options": options}


def coordinates(agents, instances):
    """Those that these recipes give, beside the two of every result."""
    recipes = {"agents": dict(zip("abc", agents, strict=False)), "instances": dict(zip("xyz", instances, strict=False))}
    labels = {"agent": list(recipes["agents"]), "instance": list(recipes["instances"])}
    result = with_options(xr.Dataset(coords=labels, attrs={"settings": json.dumps(recipes)}))
    return result.drop_vars([*labels, "bonus_scale", "delta"])


def test_regret_against_an_option_is_one_line(grid):
    assert_equal(grid["bonus_scale"].values, [0.5, 1, np.nan, np.nan])
    assert_equal(grid["agent_epsilon"].values, [np.nan, np.nan, 0.2, 0.3])
    against = grid["regret"].swap_dims(agent="bonus_scale", instance="gap")
    assert_equal(against.sel(bonus_scale=1, gap=0.2).values, grid["regret"].values[1, 1])
    assert "tie_break" not in grid.coords


def test_a_sweep_has_the_coordinates_of_simulate(grid, tmp_path):
    agents = [{"name": "euler", "bonus_scale": [0.5, 1]}, {"name": "epsilon_greedy", "epsilon": [0.2, 0.3]}]
    ej.sweep.run(SETTINGS | {"agents": agents, "envs": [{"name": "fork", "gap": [0.1, 0.2]}]}, tmp_path, progress=False)
    xr.testing.assert_equal(ej.load(tmp_path), grid)
    xr.testing.assert_equal(ej.sweep.summary(tmp_path)["agent_epsilon"], grid["agent_epsilon"])


@pytest.mark.parametrize("selection", [{}, {"agent": [1, 0]}, {"agent": 0, "instance": 1, "episode": -1}])
def test_a_file_keeps_its_coordinates_and_one_from_before_them_gets_them(grid, tmp_path, selection):
    part = grid.isel(selection)
    xr.testing.assert_identical(through_a_file(part, tmp_path), part)
    xr.testing.assert_identical(through_an_old_file(part, tmp_path), part)


def test_files_of_the_first_release_get_them():
    assert ej.load(FIXTURES / "result_v1.nc")["bonus_scale"].values.tolist() == [0]
    assert ej.load(FIXTURES / "sweep_v1")["delta"].values[0] == 0.05


@pytest.mark.parametrize(("dim", "labels"), [("agent", {}), ("instance", {"instance": ["c", "d"]}), ("trial", {})])
def test_an_old_file_of_joined_results_does_not_take_the_first_ones_options_for_all(grid, tmp_path, dim, labels):
    first, second = (grid.isel(agent=[index]) for index in (0, 1))
    second = second.assign_coords(labels | {"agent": first["agent"].values})
    joined = xr.concat([first, second], dim, data_vars="all", coords="different", compat="equals")
    assert through_an_old_file(joined, tmp_path)["bonus_scale"].isnull().all()


def test_coordinates_that_were_dropped_stay_dropped(grid, tmp_path):
    for part in grid.reset_coords(drop=True), grid.drop_vars(["gap", "delta"]):
        xr.testing.assert_identical(through_a_file(part, tmp_path), part)


@pytest.mark.filterwarnings("error")
def test_a_grid_of_scales_joins_any_lone_agent_in_either_order(grid):
    scales = ej.simulate([Euler(bonus_scale=0.5), Euler(delta=0.1)], FORKS, **SETTINGS)
    lone = ej.simulate(EpsilonGreedy(), FORKS, **SETTINGS)
    assert_equal(xr.concat([scales, lone], "agent")["bonus_scale"].values, [0.5, 1, np.nan])
    assert_equal(xr.concat([lone["regret"], scales["regret"]], "agent")["delta"].values, [np.nan, 0.05, 0.1])
    xr.testing.assert_identical(xr.concat([grid.isel(seed=[0]), grid.isel(seed=[1])], "seed"), grid)


def test_a_dimension_of_ones_own_may_have_an_options_name(grid):
    """As a program did before there were such coordinates."""
    curves = [grid["regret"].isel(agent=index).mean("seed") for index in (0, 1)]
    joined = xr.concat(curves, pd.Index([0.5, 1], name="bonus_scale"), coords="different", compat="equals")
    assert_equal(joined.sel(bonus_scale=1).values, curves[1].values)


def test_a_users_own_option_is_a_coordinate():
    class Mine(Euler):
        warmth: float = 0.0

    assert ej.simulate([Mine(), Mine(warmth=2)], FORKS[0], 1, 1)["warmth"].values.tolist() == [0, 2]


def test_different_kinds_sizes_seeds_and_lists_give_no_coordinate():
    instances = [kind("m", horizon=2, seed=0, best=[0], gap=1), kind("m", horizon=3, seed=1, best=1, gap=1.0), {}]
    assert not coordinates([kind("a", bonus="x"), kind("b", bonus="y")], instances).coords


def test_a_name_that_is_taken_has_its_dimension_before_it():
    agents = [kind("a", gap=x, horizon=x, instance_delta=x) for x in (1, 2)]
    found = coordinates(agents, [kind("m", gap=x, delta=x, reward=x) for x in (1, 2)])
    assert set(found.coords) == {
        *("agent_gap", "agent_horizon", "agent_instance_delta", "instance_gap", "instance_delta", "instance_reward")
    }


def test_flags_and_text_keep_their_type_in_a_file(tmp_path):
    found = coordinates([kind("a", on=True, how="é", n=1), kind("a", on=False, how=None, n=2)], [{}])
    loaded = {name: repr(values.values.tolist()) for name, values in through_a_file(found, tmp_path).coords.items()}
    assert loaded == {"on": "[True, False]", "how": "['é', '']", "n": "[1, 2]"}
