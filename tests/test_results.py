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


def test_the_sentinels_of_format_version_1_become_nan_and_infinity(tmp_path):
    """The fixture has 8 episodes on bandits of two and three arms. The last agent has no bounds."""
    path = FIXTURES / "result_sentinels_v1.nc"
    ej.save(xr.load_dataset(path), tmp_path / "saved_again.nc")
    for old in (ej.load(path), ej.load(tmp_path / "saved_again.nc")):
        two = old.sel(instance="two").squeeze()
        np.testing.assert_array_equal(two["certified_at"], [5, np.inf, np.nan])
        np.testing.assert_array_equal(two["violations"], [0, 0, np.nan])
        np.testing.assert_array_equal(two["first_violation"], [0, 0, np.nan])
        np.testing.assert_array_equal(two["visits"].sel(agent="greedy"), [2, 6, np.nan])
        assert two["policy"].values.tolist() == [1, 0, 1] and two["policy"].attrs["valid_min"] == 0
        assert old["planned_episodes"] == 100 and old["leap"] == 0 and old.attrs["format_version"] == 2


def test_an_old_file_of_joined_results_does_not_claim_the_first_ones_k(tmp_path):
    old = xr.load_dataset(FIXTURES / "result_sentinels_v1.nc")
    xr.concat([old, old], "agent").to_netcdf(tmp_path / "joined.nc", engine="h5netcdf")
    assert ej.load(tmp_path / "joined.nc")["planned_episodes"].isnull()


def test_a_present_file_keeps_a_difference_of_minus_one(result, tmp_path):
    ej.save(result.assign(violations=0 * result["violations"] - 1), tmp_path / "result.nc")
    assert (ej.load(tmp_path / "result.nc")["violations"] == -1).all()


def test_plain_xarray_arithmetic_skips_what_is_absent():
    agents = {"never": ej.agents.Euler(bonus_scale=100), "unbounded": ej.agents.EpsilonGreedy()}
    mdps = [ej.envs.chain(states=3), ej.envs.chain(states=4)]
    final = ej.simulate(agents, mdps, 10, 2, record="visits", epsilons=[0.1]).isel(episode=-1)
    assert final["violations"].mean() == 0 and final["violations"].sel(agent="unbounded").isnull().all()
    assert (final["visits"].sum(["state", "action"]) == 10 * final["horizon"]).all()
    assert (final["certified_at"].sel(agent="never") == np.inf).all()


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("dim", ["agent", "instance", "seed"])
def test_how_runs_were_made_survives_a_join(dim):
    exact = ej.simulate(ej.agents.Euler(), small(), 40, 1)
    leapt = ej.simulate(ej.agents.Euler(), small(), 40, 1, planned_episodes=10**9, leap=0.1).drop_vars("plans")
    regret = xr.concat([exact, leapt], dim)["regret"]
    regret = regret.where(regret >= 0).sel(episode=40)
    assert regret["planned_episodes"].values.tolist() == [40, 10**9] and regret["leap"].values.tolist() == [0, 0.1]


def test_a_users_attributes_come_back_or_are_refused_by_name(result, tmp_path):
    notes = {"tuned": True, "parent": None, "grid": {"rate": [0.1, 1]}, "tags": ["a"], "huge": 10**30, "text": "a\0\nb"}
    noted = result.assign_attrs(notes).assign(regret=result["regret"].assign_attrs(checked=False))
    ej.save(noted, tmp_path / "result.nc")
    loaded = ej.load(tmp_path / "result.nc")
    assert loaded.attrs == noted.attrs and loaded["regret"].attrs["checked"] is False and noted.attrs["parent"] is None
    with pytest.raises(ej.InputError, match="my_note"):
        ej.save(result.assign_attrs(my_note=object()), tmp_path / "other.nc")
