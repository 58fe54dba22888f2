from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import euler_jax as ej
from tests.models import small

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(scope="module")
def result():
    agents = {"é, $x_": ej.agents.Euler(), "greedy": ej.agents.Euler(bonus_scale=0.01)}
    return ej.simulate(agents, small(), episodes=40, seeds=[0, 2**63 - 1], record="all")


def test_a_result_comes_back_whole(result, tmp_path):
    ej.save(result, tmp_path / "new" / "result.nc")
    loaded = ej.load(str(tmp_path / "new" / "result.nc"))
    xr.testing.assert_identical(loaded, result)
    assert loaded.dtypes == result.dtypes


def test_a_selection_from_a_loaded_result_can_be_saved(result, tmp_path):
    ej.save(result, tmp_path / "a.nc")
    part = ej.load(tmp_path / "a.nc").sel(agent="greedy", episode=[10, 40])
    ej.save(part, tmp_path / "b.nc")
    xr.testing.assert_identical(ej.load(tmp_path / "b.nc"), part)


def test_a_file_is_replaced_only_when_asked(result, tmp_path):
    path = tmp_path / "result.nc"
    path.write_text("precious")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        ej.save(result, path)
    assert path.read_text() == "precious"
    ej.save(result, path, overwrite=True)
    assert "regret" in ej.load(path)


def test_a_failed_write_leaves_the_old_file_and_no_litter(result, tmp_path, monkeypatch):
    def fail_halfway(self, store, **options):
        raise OSError("No space left on device")

    path = tmp_path / "result.nc"
    path.write_text("precious")
    monkeypatch.setattr(xr.Dataset, "dump_to_store", fail_halfway)
    with pytest.raises(OSError, match="No space"):
        ej.save(result, path, overwrite=True)
    assert path.read_text() == "precious" and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.999])
def test_a_truncated_file_is_named(result, tmp_path, share):
    ej.save(result, path := tmp_path / "result.nc")
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ej.InputError, match=r"result\.nc is truncated"):
        ej.load(path)


def test_a_flipped_bit_in_the_numbers_is_noticed(result, tmp_path):
    ej.save(result, path := tmp_path / "result.nc")
    content = bytearray(path.read_bytes())
    content[content.index(result["regret"].values.ravel()[-1].tobytes())] ^= 1
    path.write_bytes(content)
    with pytest.raises(ej.InputError, match="damaged"):
        ej.load(path)


def test_files_of_others_and_of_later_versions_are_refused(result, tmp_path):
    xr.Dataset({"x": 1}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    with pytest.raises(ej.InputError, match="was not saved by euler_jax"):
        ej.load(tmp_path / "other.nc")
    result.assign_attrs(format_version=99).to_netcdf(tmp_path / "later.nc", engine="h5netcdf")
    with pytest.raises(ej.InputError, match=r"format version 99.*upgrade"):
        ej.load(tmp_path / "later.nc")
    with pytest.raises(FileNotFoundError):
        ej.load(tmp_path / "absent.nc")


def test_files_of_format_version_1_open():
    """Both come from a bandit whose arms pay 0.25 and 0.75, in which EULER tries the first arm twice."""
    assert ej.load(FIXTURES / "result_v1.nc")["regret"].values.ravel().tolist() == [0.5, 1, 1, 1]
    for agent in (None, ej.agents.Euler(bonus_scale=0)):
        plan = ej.Learner.load(FIXTURES / "learner_v1.nc", agent=agent).plan()
        assert plan.policy.item() == 1 and np.array_equal(plan.upper, [[0.75], [0]])
