"""Runs that go on, K as an axis, and the host's part in stopping."""

import signal

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import euler_jax as ej
from euler_jax.engine.devices import Machine
from euler_jax.engine.fused import engine
from euler_jax.runtime import runner
from euler_jax.runtime.batching import Instances, Job
from euler_jax.runtime.options import RunOptions
from tests.models import Accountant, small
from tests.support.cards import EULER

slow = pytest.mark.slow


@pytest.fixture
def played(monkeypatch):
    """The episodes that each call of the CPU kernel played."""
    episodes, advance = [], engine.FusedRunner.advance

    def counted(self, stops, budget):
        before = self._episode
        report = advance(self, stops, budget)
        episodes.append(int(report.episode - before))
        return report

    monkeypatch.setattr(engine.FusedRunner, "advance", counted)
    return episodes


def task(episodes, seeds=40, mdps=None, keep_state=False, **options):
    options = RunOptions.checked(episodes, **{"planned_episodes": 1000} | options)
    job = Job({"euler": EULER}, Instances.of(mdps or small()), np.arange(seeds), options, "cpu")
    return runner.Task(job, Machine.local(1), keep_state)


def test_a_longer_run_plays_only_what_is_left_and_is_one_call(played):
    simulation = ej.Simulation(EULER, small(), 16, planned_episodes=1000)
    short = simulation.run(123)
    kept = short.copy(deep=True)
    long = simulation.run(700)
    assert sum(played) == 700
    xr.testing.assert_identical(simulation.run(700), long)
    assert sum(played) == 700
    xr.testing.assert_identical(short, kept)
    for result, episodes in (short, 123), (long, 700):
        xr.testing.assert_identical(result, ej.simulate(EULER, small(), episodes, 16, planned_episodes=1000))


@slow
@pytest.mark.parametrize(
    ("agent", "backend"),
    [(EULER, "jax"), (Accountant(), "jax"), (ej.agents.PSRL(), "jax")]
    + [(ej.agents.make(name), "fused") for name in ("psrl", "ucbmq", "mvp", "ubev")],
    ids=lambda each: getattr(each, "label", each),
)
def test_every_kind_of_state_goes_on_to_the_bits_of_one_call(agent, backend):
    mdps = [small(seed, reward_noise="bernoulli") for seed in range(5)]
    options = {"planned_episodes": 90, "record": "all", "epsilons": [0.5], "backend": backend}
    simulation = ej.Simulation(agent, mdps, 3, **options)
    simulation.run(7), simulation.run(33)
    xr.testing.assert_identical(simulation.run(60), ej.simulate(agent, mdps, 60, 3, **options))


@slow
def test_leaping_runs_go_on_to_the_bits_of_a_call_with_the_same_checkpoints():
    options = {"planned_episodes": 10**9, "leap": 0.2, "checkpoints": [10, 10**4, 10**6]}
    simulation = ej.Simulation(EULER, small(), 5, **options)
    simulation.run(10**4)
    xr.testing.assert_identical(simulation.run(10**6), ej.simulate(EULER, small(), 10**6, 5, **options))


def test_changing_a_result_changes_no_later_one():
    simulation = ej.Simulation(EULER, small(), 16, planned_episodes=1000)
    simulation.run(10)["regret"].values[:] = -1
    assert (simulation.run(20)["regret"] >= 0).all()


def test_named_checkpoints_are_kept():
    simulation = ej.Simulation(EULER, small(), 16, planned_episodes=1000, checkpoints=[5, 50, 500])
    assert_array_equal(simulation.run(30)["episode"], [5, 30])
    assert_array_equal(simulation.run(100, checkpoints=[70, 100])["episode"], [5, 70, 100])
    assert_array_equal(simulation.run(600)["episode"], [5, 70, 100, 500, 600])


def test_ctrl_c_loses_nothing(played, monkeypatch):
    monkeypatch.setattr("euler_jax.runtime.driver.SECONDS_A_CALL", 0.001)
    monkeypatch.setattr(runner, "paced", lambda *_, **__: 1)
    monkeypatch.setattr(engine, "_BATCH_BYTES", 1)  # three batches of one tile
    interrupts = [0.3, 0.6]

    def interrupt(progress):
        if interrupts and interrupts[0] < progress.fraction < 1:
            interrupts.pop(0)
            signal.raise_signal(signal.SIGINT)

    simulation = ej.Simulation(EULER, small(), 48, progress=interrupt, checkpoints=[10, 100], workers=2)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            simulation.run(300)
    result = simulation.run(300)
    assert sum(played) == 3 * 300
    xr.testing.assert_identical(result, ej.simulate(EULER, small(), 300, 48, checkpoints=[10, 100, 300]))


def test_what_cannot_go_on_is_refused_and_harms_nothing():
    simulation = ej.Simulation(EULER, small(), 16, planned_episodes=1000)
    simulation.run(100)
    for arguments, told in [
        ((50,), "have played 100 episodes already"),
        ((1001,), "planned_episodes is 1,000"),
        ((200, [37, 200]), "checkpoint 37 was not recorded"),
    ]:
        with pytest.raises(ej.InputError, match=told):
            simulation.run(*arguments)
    xr.testing.assert_identical(simulation.run(200), ej.simulate(EULER, small(), 200, 16, planned_episodes=1000))
    with pytest.raises(ej.InputError, match="Simulation has no option 'recrod'; did you mean 'record'"):
        ej.Simulation(EULER, small(), recrod="all")


def test_a_snapshot_serves_any_layout(monkeypatch):
    """It is taken from tiles that each hold one instance, and restored into narrow ones that mix them."""
    mdps = [small(seed) for seed in range(3)]
    first = task(90, 21, mdps)
    first.run(next(first.batches()), wanted=lambda: False)
    snapshot = first.snapshot()
    assert snapshot["state 0 .runs.counts.outcomes"].shape == (63, 3, 2, 3)
    with monkeypatch.context() as patch:
        patch.setattr(engine, "_BATCH_BYTES", 1)
        patch.setattr(engine, "_LANES", 4)
        patch.setattr("euler_jax.engine.layout._MIXED_SLOWDOWN", 0.5)
        second = task(90, 21, mdps)
        assert second.job.groups[0].layout[:3] == (1, 4, True)
        second.restore(snapshot)
        second.finish(lambda _: None)
    expected = ej.simulate(EULER, mdps, 90, 21, planned_episodes=1000)
    for name in expected:
        assert_array_equal(second.recorder.arrays[name], expected[name])


def test_final_states_are_held_only_on_request():
    for keep_state in (False, True):
        short = task(10, keep_state=keep_state)
        short.finish(lambda _: None)
        assert any(name.startswith("state") for name in short.snapshot()) == keep_state
        if not keep_state:
            with pytest.raises(ej.InputError, match="without keeping their state"):
                task(20).restore(short.snapshot())


@pytest.mark.parametrize("leap", [None, pytest.param(0.2, marks=slow)])
def test_with_each_a_checkpoint_is_the_end_of_a_run_of_that_length(leap):
    agent, lengths = ej.agents.Euler(bonus_scale=0.002), [30, 100, 400]
    each = ej.simulate(agent, small(), 400, 16, checkpoints=lengths, planned_episodes="each", leap=leap)
    assert_array_equal(each["planned_episodes"], lengths)
    for episodes in lengths:
        alone = ej.simulate(agent, small(), episodes, 16, checkpoints=[episodes], leap=leap)
        for name in ("regret", "upper", "lower", "violations"):
            assert_array_equal(each[name].sel(episode=[episodes]), alone[name])
    assert_array_equal(each["worst_violation"], alone["worst_violation"])
    assert alone["worst_violation"].any()


def test_with_each_a_longer_simulation_adds_only_the_new_runs(played):
    simulation = ej.Simulation(EULER, small(), 16, planned_episodes="each", checkpoints=[10, 40, 90])
    simulation.run(40)
    result = simulation.run(90)
    assert sum(played) == 10 + 40 + 90
    expected = ej.simulate(EULER, small(), 90, 16, checkpoints=[10, 40, 90], planned_episodes="each")
    xr.testing.assert_identical(result, expected)


def test_a_batch_ends_once_all_its_runs_have_stopped(played):
    """One arm pays 1/2 for sure. EULER's bounds close in on it, and each episode before the stop collects it."""
    mdp = ej.MDP.from_arrays(np.ones((1, 1, 1)), [[0.5]], 1)
    options = {"stop_at": 0.1, "record": ["reward", "certificate"], "planned_episodes": 2 * 10**9}
    result = ej.simulate(EULER, mdp, 10**9, 2, **options).isel(agent=0, instance=0, seed=0)
    stopped_at = result["stopped_at"].item()
    assert 1 < stopped_at < 100 and sum(played) < 10**4 and result["stop_at"] == 0.1
    assert_array_equal(result["reward"], 0.5 * np.minimum(result["episode"], stopped_at))
    assert_array_equal(result["certificate"] <= 0.1, result["episode"] > stopped_at)
    simulation = ej.Simulation(EULER, mdp, 2, **options)
    assert np.isinf(simulation.run(stopped_at)["stopped_at"]).all()
    simulation.run(10**6)
    xr.testing.assert_identical(simulation.run(10**9).isel(agent=0, instance=0, seed=0), result)
