"""Files that earlier releases stored still open, and their sweeps go on. Those releases wrote the fixtures."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import euler_jax as ej
from euler_jax.sweep.grid import Grid
from euler_jax.sweep.spec import read

FIXTURES = Path(__file__).parent / "fixtures"
# The final regrets that the release itself loaded: [plain, discounted, terminal] by seed, and [agent, seed].
DISCOUNTED = [[5.125, 10.125], [19.676781080663204, 18.508124887943268], [38.09375, 37.5]]
HALF = [[5.211267903447151, 20.120803475379944], [3.1875, 4.9375]]


@pytest.fixture
def copy(tmp_path):
    return lambda name: shutil.copytree(FIXTURES / name, tmp_path / "sweep")


def run(folder, out=None, **options):
    return ej.sweep.run(folder / "spec.toml", out or folder, progress=False, **options)


def shards(folder):
    return {path: path.read_bytes() for path in folder.glob("shards/*.nc")}


def final_regret(folder, **options):
    return ej.load(folder, **options)["regret"].isel(episode=-1).squeeze().values


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def test_a_finished_sweep_opens_and_has_nothing_left_to_do(copy):
    """A bandit whose arms pay 0.25 and 0.75. EULER with no bonus tries the first arm twice, and then never again."""
    before = shards(folder := copy("sweep_v1"))
    for _ in range(2):  # before and after its manifest is converted
        assert ej.load(folder)["regret"].values.reshape(3, 4).tolist() == [[0.5, 1, 1, 1]] * 3
        status = run(folder)
        assert status.complete and not status.earlier and shards(folder) == before


def test_a_half_finished_sweep_opens_with_the_present_meaning_of_none():
    with pytest.warns(UserWarning, match="4 of 8 runs"):
        result = ej.load(FIXTURES / "sweep_v1_half", partial=True)
        summary = ej.sweep.summary(FIXTURES / "sweep_v1_half", partial=True)
    assert_array_equal(result["regret"][:, 0, :2, -1], HALF)
    assert result["violations"].sel(agent="epsilon_greedy").isnull().all()
    assert result["visits"][:, 0, :2, -1].sum(("state", "action")).values.tolist() == [[80, 80]] * 2
    assert np.isnan(summary["broken"][0]) and summary["violations"][0].isnull().all()


@pytest.mark.slow
def test_a_half_finished_sweep_keeps_its_runs_its_records_and_where_it_checks_bounds(copy):
    """One of its agents is a user's own, which that release knew by the text of two modules."""
    before = shards(folder := copy("sweep_v1_half"))
    assert run(folder).complete and before.items() < shards(folder).items() and len(shards(folder)) == 4
    result = ej.load(folder)
    assert_array_equal(result["regret"][:, 0, :2, -1], HALF)
    assert result["regret"].notnull().all() and "policy" in result and "episode_regret" not in result

    edit(folder / "spec.toml", "seeds = 4", "seeds = 6")
    assert run(folder).complete and len(shards(folder)) == 6
    assert json.loads((folder / "sweep.json").read_text())["shared"]["check_bounds"] == "everywhere"
    edit(folder / "spec.toml", "seeds = 6", 'seeds = 6\ncheck_bounds = "reachable"')
    with pytest.raises(ej.InputError, match="with check_bounds = 'everywhere', and this spec has 'reachable'"):
        run(folder)


@pytest.mark.slow
def test_an_own_agent_that_was_edited_since_that_release_is_run_again(copy):
    folder = copy("sweep_v1_half")
    edit(folder / "stored_numbers.py", "0.25", "9.0")
    status = run(folder)
    assert len(shards(folder)) == 5 and not np.array_equal(final_regret(folder)[1, :2], HALF[1])
    with pytest.warns(UserWarning, match="incomplete"):
        assert_array_equal(final_regret(status.earlier[0], partial=True)[:, :2], HALF)


def test_runs_on_discounted_models_open_whole_and_are_never_mixed_with_new_ones(copy, tmp_path, caplog):
    before = shards(folder := copy("sweep_v1_discounted"))
    assert_array_equal(final_regret(folder), DISCOUNTED)

    edit(folder / "spec.toml", "seeds = 2", "seeds = 3")
    assert run(folder, shard="0/9").finished == 3  # the plain model's two runs are kept, and it has a third
    assert "the runs on discounted and 1 more are done again" in caplog.text
    with pytest.raises(ej.InputError, match=r"incomplete.*as it was before its spec changed"):
        ej.load(folder)

    (earlier,) = run(folder).earlier
    run(folder, tmp_path / "afresh")
    regret = final_regret(folder)
    assert_array_equal(regret[1:], final_regret(tmp_path / "afresh")[1:])
    assert_array_equal(regret[0, :2], DISCOUNTED[0])
    assert not np.isclose(regret[1:, :2], DISCOUNTED[1:]).all(axis=1).any()
    assert_array_equal(final_regret(earlier), DISCOUNTED)
    assert before.items() < shards(folder).items()


@pytest.mark.parametrize(("name", "kept"), [("euler", True), ("greedy_ucbvi", False)])
def test_runs_on_a_model_with_a_known_end_are_kept_unless_their_agent_has_changed(name, kept):
    mdp = ej.MDP.from_arrays([[[0.5, 0.5]], [[0, 1]]], [1, 0], 2, known_end=True)
    source = read({"episodes": 1, "seeds": 1, "agents": [{"name": name}], "envs": [mdp]})
    stored = Grid(source).manifest.model_copy(update={"format_version": 1})
    stored.instances[0].key = "stored"
    assert (Grid(source, [stored]).manifest.instances[0].key == "stored") == kept


@pytest.mark.slow
@pytest.mark.parametrize("name", ["paused_exact_v1", "paused_leaping_v1"])
def test_a_sweep_that_has_only_snapshots_starts_its_shards_again(name, copy, tmp_path, caplog):
    """The exact sweep's Q-learning began on JAX, where it stays, although "auto" now gives it the kernel."""
    folder = copy(name)
    assert run(folder).complete and "starts again" in caplog.text
    run(folder, tmp_path / "afresh")
    gone_on, afresh = ej.load(folder), ej.load(tmp_path / "afresh")
    xr.testing.assert_allclose(*(each["regret"].reset_coords(drop=True) for each in (gone_on, afresh)), rtol=1e-4)
    assert afresh.attrs["backend"] == "fused"
    assert gone_on.attrs["backend"] == ("fused, jax" if "exact" in name else "fused")


def test_a_general_agents_learner_opens():
    """Q-learning with no bonus saw arm 1 pay 0.8 and arm 0 pay 0.2. Its first step has a learning rate of 1."""
    learner = ej.Learner.load(FIXTURES / "general_learner_v1.nc")
    plan = learner.plan()
    assert (learner.observed, plan.policy.item(), plan.upper[0].item()) == (2, 1, pytest.approx(0.8))
