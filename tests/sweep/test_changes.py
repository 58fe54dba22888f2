"""A sweep that is lengthened, whose code is edited, or in which an agent fails, loses nothing."""

import shutil

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import euler_jax as ej
from euler_jax.sweep.store import split_file
from tests.support.cards import cards
from tests.support.sweeps import (
    FRAGILE,
    GREEDY,
    assert_holds,
    garnet,
    greedy,
    plant,
    run,
    shards,
    spec,
    write,
    write_fragile_agent,
)

SHORT = spec(episodes=10, planned_episodes=100)
LONG = spec(episodes=100, planned_episodes=100)


def simulated(episodes, seeds=6, **options):
    return ej.simulate(greedy(), garnet(), episodes, seeds, **{"planned_episodes": 100} | options)


@pytest.fixture
def own(tmp_path):
    """Writes a spec beside a user's modules."""
    write_fragile_agent(tmp_path)
    return lambda **changes: write(tmp_path / "spec.toml", spec(**changes))


@pytest.mark.parametrize("options", [{}, {"leap": 0.1}, {"planned_episodes": "each", "checkpoints": [3, 10]}], ids=str)
@pytest.mark.slow
def test_a_lengthened_sweep_equals_one_long_run(tmp_path, options):
    run(SHORT | options, tmp_path)
    options = options | {"checkpoints": [3, 10, 100]} if "checkpoints" in options else options
    (earlier,) = run(LONG | options | {"seeds": 7}, tmp_path).earlier
    assert_holds(tmp_path, simulated(100, 7, **options))
    assert_array_equal(ej.load(earlier)["upper"], ej.load(tmp_path)["upper"].sel(episode=slice(10), seed=range(6)))


def test_a_lengthened_sweep_plays_only_the_episodes_that_are_left(tmp_path):
    """A number that is planted in a shard's final state comes out in the result. Then the state is spent."""
    run(SHORT, tmp_path)
    plant(next(tmp_path.glob("final_states/*.npz")), -7)
    for part in ("0/2", "1/2"):
        run(LONG, tmp_path, shard=part)
    regret = ej.load(tmp_path)["regret"].values
    assert regret[regret != simulated(100)["regret"].values].tolist() == [-7]
    assert not list(tmp_path.glob("final_states/*"))


@pytest.mark.parametrize("obstacle", ["no final states", "a new early checkpoint", "another cut"])
@pytest.mark.slow
def test_runs_that_cannot_go_on_are_played_from_the_start(tmp_path, obstacle):
    run(SHORT | {"checkpoints": [10] if "checkpoint" in obstacle else [5, 10]}, tmp_path)
    if obstacle == "no final states":
        shutil.rmtree(tmp_path / "final_states")
    for part in ("0/2", "1/2"):
        run(LONG | {"checkpoints": [5, 100], "runs_per_shard": 3 if "cut" in obstacle else 4}, tmp_path, shard=part)
    assert obstacle == "a new early checkpoint" or not list(tmp_path.glob("final_states/*"))
    assert_holds(tmp_path, simulated(100, checkpoints=[5, 100]))


def test_until_it_is_lengthened_a_sweep_still_gives_all_that_it_held(tmp_path):
    run(SHORT, tmp_path)
    assert run(LONG, tmp_path, shard="0/2").finished == 4
    with pytest.warns(UserWarning, match="4 of 6 runs are finished, so it is read as it was at 10 episodes"):
        assert_holds(tmp_path, simulated(10))
    with pytest.warns(UserWarning, match="4 of 6 runs are finished$"):
        partial = ej.load(tmp_path, partial=True)
    assert_array_equal(partial["upper"].sel(episode=slice(10)), simulated(10)["upper"])
    assert_array_equal(partial["upper"].sel(episode=100).notnull(), partial["finished"])

    before = shards(tmp_path)
    assert run(SHORT, tmp_path).complete and shards(tmp_path) == before
    assert_holds(tmp_path, simulated(10))


def test_an_earlier_form_of_a_sweep_can_only_be_read(tmp_path):
    run(spec(), tmp_path)
    (earlier,) = run(spec(seeds=2), tmp_path).earlier
    assert ej.sweep.status(earlier).finished == ej.sweep.summary(earlier)["runs"].item() == 6
    with pytest.raises(ej.InputError, match="only opens an earlier form"):
        run(spec(), earlier)


@pytest.mark.slow
def test_an_own_agent_is_run_again_only_if_what_it_computes_has_changed(own, tmp_path, caplog):
    path, out = own(agents=[{"name": "my_agents:Fragile"}, GREEDY]), tmp_path / "out"
    run(path, out)
    first, before = ej.load(out), shards(out)
    (tmp_path / "my_agents.py").write_text(FRAGILE + "# A comment changes nothing.\n")
    assert run(path, out).complete and shards(out) == before

    (tmp_path / "my_numbers.py").write_text("SCALE = 0.1\n")
    (earlier,) = run(path, out).earlier
    assert "of fragile has changed" in caplog.text and len(shards(out)) == 6
    assert (ej.load(out)["upper"] != first["upper"]).any(("instance", "seed", "episode")).values.tolist() == [1, 0]
    xr.testing.assert_identical(ej.load(earlier), first)

    (tmp_path / "my_numbers.py").write_text("SCALE = 0.5\n")
    assert run(path, out).complete and len(shards(out)) == 6
    assert_holds(out, first)


@pytest.mark.slow
def test_one_agent_that_fails_does_not_stop_the_others(own, tmp_path):
    """The one that fails shares its shards with two that do not."""
    agents = [{"name": "my_agents:Fragile", "limit": [1e9, 10, 1e8]}, GREEDY]
    path, out = own(agents=agents, runs_per_shard=18), tmp_path / "out"
    for _ in range(2):
        with pytest.raises(ej.InputError, match=r"went on without fragile\(limit=10.0\), .*18 of 24 runs.*NaN"):
            run(path, out)
    assert list(ej.sweep.status(out).by_agent.values()) == [6, 0, 6, 6]

    agents[0]["limit"] = [1e9, 1e8]
    before = shards(out)
    assert run(own(agents=agents), out).complete and shards(out) == before
    run(path, tmp_path / "afresh")
    assert_holds(out, ej.load(tmp_path / "afresh"))


def test_shards_from_both_kernels_belong_to_one_sweep(tmp_path):
    run(spec(seeds=4), tmp_path)
    footer, content = split_file((path := next(iter(shards(tmp_path)))).read_bytes())
    path.write_bytes(footer.model_copy(update={"backend": "cuda", "device": "a card"}).appended_to(content))
    before = shards(tmp_path)
    assert run(spec(backend="fused"), tmp_path).complete and before.items() < shards(tmp_path).items()
    result = ej.load(tmp_path)
    assert result["backend"].item() == result.attrs["backend"] == "cuda, fused"
    assert np.array_equal(result["regret"], simulated(30, planned_episodes=30)["regret"])


@pytest.mark.slow
def test_a_sweep_takes_a_card_with_no_flag_and_is_lengthened_without_one(tmp_path):
    sizes = {"seeds": 512, "runs_per_shard": 256}
    with cards():
        run(SHORT | sizes, tmp_path, shard="0/2")
    with cards(free=100), pytest.warns(ej.BackendWarning, match="GPU cannot be used"):
        run(SHORT | sizes, tmp_path)
    assert ej.load(tmp_path).attrs["backend"] == "cuda, fused"
    run(LONG | sizes, tmp_path)
    assert_array_equal(ej.load(tmp_path)["regret"], simulated(100, 512)["regret"])


@pytest.mark.slow
def test_leaping_runs_keep_to_the_kernel_that_they_began_on(tmp_path):
    given = spec(leap=0.5, seeds=2)
    run(given, tmp_path / "cpu")
    with cards():
        run(given | {"seeds": 3}, tmp_path / "cpu")
        run(given | {"backend": "cuda"}, tmp_path / "card")
    assert ej.load(tmp_path / "cpu").attrs["backend"] == "fused"
    with pytest.raises(ej.InputError, match="from the backend cuda, and here they would come from fused"):
        run(given | {"seeds": 3}, tmp_path / "card")
