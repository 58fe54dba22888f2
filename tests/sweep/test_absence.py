"""An agent with no bounds has no record of violations, in files of any release and in all that is made of them."""

import csv

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import euler_jax as ej
from euler_jax.sweep.execute.shards import Shard
from euler_jax.sweep.report import tables
from tests.sweep.specs import run, spec

GRID = spec(agents=[{"name": "epsilon_greedy"}, {"name": "euler"}], seeds=4, runs_per_shard=2, checkpoints=[10, 30])
RECORDS = ["violations", "first_violation", "worst_violation"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Half of its shards hold 0 for the agent with no bounds, as the first release wrote them."""
    out, file = tmp_path_factory.mktemp("sweep"), Shard.file

    def as_released(shard):
        for name in RECORDS:
            shard.task.recorder.arrays[name][...] = 0
        shard.seal = shard.seal.model_copy(update={"format_version": 1})
        return file(shard)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Shard, "file", as_released)
        patch.setitem(ej.results.files._VERSIONS, "result", 1)
        run(GRID, out, shard="0/2")
    run(GRID, out)
    return out


def assert_only_euler_has_a_record(result):
    for name in RECORDS:
        assert_array_equal(result[name].sel(agent="epsilon_greedy"), np.nan)
        assert_array_equal(result[name].sel(agent="euler"), 0)


def test_old_and_new_shards_load_alike(folder):
    stored = [xr.load_dataset(path, engine="h5netcdf") for path in folder.glob("shards/*.nc")]
    assert sum(shard["violations"].isnull().all().item() for shard in stored) == 1
    assert_only_euler_has_a_record(ej.load(folder))


@pytest.mark.parametrize("selection", [{}, {"episode": 30, "seed": 0}])
def test_an_old_result_is_corrected_as_it_is_loaded(folder, tmp_path, selection):
    result = ej.load(folder).sel(selection)
    old = result.assign({name: xr.zeros_like(result[name]) for name in RECORDS}).assign_attrs(format_version=1)
    old.to_netcdf(tmp_path / "old.nc", engine="h5netcdf")
    loaded = ej.load(tmp_path / "old.nc")
    assert_only_euler_has_a_record(loaded)
    xr.testing.assert_identical(loaded, result)


def test_a_summary_neither_counts_nor_averages_absent_violations(folder):
    summary = ej.sweep.summary(folder)
    assert_array_equal(summary["broken"], [[np.nan], [0]])
    assert_array_equal(summary["violations"].sel(statistic="mean")[:, 0], [[np.nan, np.nan], [0, 0]])


def test_an_agent_with_no_finished_run_has_no_clean_record(tmp_path):
    run(GRID | {"agents": [{"name": "euler", "delta": [0.1, 0.2]}], "runs_per_shard": 4}, tmp_path, shard="0/2")
    with pytest.warns(UserWarning, match="incomplete"):
        summary, result = ej.sweep.summary(tmp_path, partial=True), ej.load(tmp_path, partial=True)
    assert_array_equal(summary["broken"], [[0], [np.nan]])
    assert_array_equal(ej.stats.tail_probability(result["first_violation"], above=0)["centre"], [[0], [np.nan]])
    assert_array_equal(ej.stats.ranking(result["regret"])["rank"], [1, np.nan])


def test_tables_leave_absent_violations_out(folder, tmp_path):
    tables.write_runs(folder, tmp_path / "runs.csv", partial=False)
    tables.write_summary(ej.sweep.summary(folder), tmp_path / "summary.csv")
    runs, summary = (
        csv.DictReader((tmp_path / f"{name}.csv").read_text().splitlines()) for name in ("runs", "summary")
    )
    assert {(row["agent"], row["violations"]) for row in runs} == {("epsilon_greedy", ""), ("euler", "0")}
    assert {row["agent"] for row in summary if row["curve"] == "violations"} == {"euler"}
