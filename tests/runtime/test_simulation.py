"""`simulate`: its arguments, labels, units and refusals."""

import json
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import euler_jax as ej
from euler_jax import memory, progress
from euler_jax.agents import Euler
from euler_jax.compiler import cpu
from tests import oracle
from tests.models import Accountant, H, small, stochastic


def test_all_four_dimensions_are_always_there():
    result = ej.simulate(Euler(), small(), episodes=1234, seeds=1)
    assert type(result) is xr.Dataset
    for name in ("regret", "upper", "lower"):
        assert result[name].dims == ("agent", "instance", "seed", "episode") and result[name].dtype == np.float64
    assert {1, 10, 100, 1000} < set(result["episode"].values) and result["episode"][-1] == 1234
    assert_allclose(result["optimal_value"], oracle.optimal_values(*stochastic(0), H)[0, 0], rtol=1e-14)


def test_sizes_mix_freely_and_smaller_models_are_padded():
    mdps = [ej.envs.chain(4, horizon=6), small(), ej.envs.chain(4, horizon=6, left_reward=0.1)]
    together = ej.simulate(Euler(), mdps, 60, 3, record="all")
    alone = ej.simulate(Euler(), small(), 60, 3, record="all")
    own = together.isel(instance=[1], step=slice(H), state=slice(3), next_state=slice(3))
    xr.testing.assert_equal(own.drop_vars("left_reward"), alone)
    padding = together.isel(instance=1, state=3)
    assert padding["upper_values"].isnull().all() and (padding["policy"] == -1).all()
    assert together["horizon"].values.tolist() == [6, 4, 6]


def test_results_come_back_in_the_models_own_units():
    (P, R), agent = stochastic(0), Euler(bonus_scale=0.005)
    unit = ej.simulate(agent, small(), 200, 4, record="all").squeeze()
    own = ej.simulate(agent, ej.MDP.from_arrays(P, 10 * R - 3, H, reward_range=(-3, 7)), 200, 4, record="all").squeeze()
    steps = {"regret": 0, "worst_violation": 0, "upper": H, "lower": H, "optimal_value": H}
    steps |= {"reward": H * unit["episode"], "upper_values": H - unit["step"], "lower_values": H - unit["step"]}
    for name, count in steps.items():
        assert unit[name].any()
        assert_allclose(own[name], 10 * unit[name] - 3 * count, rtol=1e-6, atol=1e-6, err_msg=name)


def test_a_checkpoint_belongs_to_the_run_that_was_planned():
    long = ej.simulate(Euler(), small(), 4000, 2, checkpoints=[1500, 4000]).sel(episode=[1500])
    planned = ej.simulate(Euler(), small(), 1500, 2, checkpoints=[1500], planned_episodes=4e3)
    short = ej.simulate(Euler(), small(), 1500, 2, checkpoints=[1500])
    xr.testing.assert_equal(long, planned)
    assert (short["upper"] < long["upper"]).all()


def test_labels_are_readable_unique_and_replaceable():
    agents = [Euler(), Euler(bonus_scale=0.1), Euler(delta=0.05)]
    result = ej.simulate(agents, {"mine": small(), "=other": small(1)}, episodes=1, seeds=[2**63 - 1, 3])
    assert result["agent"].values.tolist() == ["euler", "euler(bonus_scale=0.1)", "euler #2"]
    assert result["caveat"].values.tolist() == ["", "no guarantee", ""]
    assert result["instance"].values.tolist() == ["mine", "=other"]
    assert result["seed"].values.tolist() == [2**63 - 1, 3]


def test_the_attributes_are_enough_to_get_the_same_numbers_again():
    mdp = ej.envs.chain(4, horizon=6, left_reward=0.1)
    result = ej.simulate(Euler(bonus_scale=0.1), mdp, 50, [4, 9], planned_episodes=999, record="all")
    settings = json.loads(result.attrs["settings"])
    again = ej.simulate(
        {label: ej.agents.make(a["name"], **a["options"]) for label, a in settings["agents"].items()},
        {label: ej.envs.make(m["name"], **m["options"]) for label, m in settings["instances"].items()},
        episodes=result.attrs["episodes"],
        seeds=result["seed"],
        checkpoints=result["episode"],
        planned_episodes=result.attrs["planned_episodes"],
        record=settings["record"],
        backend=result.attrs["backend"],
    )
    xr.testing.assert_identical(again, result)
    assert "jaxlib" in json.loads(result.attrs["versions"])


def test_checkpoints_are_sorted():
    assert_array_equal(ej.simulate(Euler(), small(), 10, 1, checkpoints=[10, 2.0, 10])["episode"], [2, 10])


def test_progress_rises_to_one():
    seen = []
    ej.simulate(Euler(), small(), 2000, 300, progress=seen.append)
    fractions = [now.fraction for now in seen]
    assert fractions == sorted(fractions) and seen[-1] == ej.Progress(1, 0)
    assert str(ej.Progress(0.25, 3725)) == "25% done, 1:02:05 left"


def test_no_estimate_of_the_time_left_is_made_from_the_pace_of_compiling(monkeypatch):
    """Two programs compile, with a trial call after each. The rest then takes 50 s at a steady pace."""
    moments = [(0, 0), (1, 1e-5), (1.2, 1e-5), (2, 2e-4)] + [(2 + t, 2e-4 + t / 50) for t in np.arange(0.2, 10, 0.2)]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now)
    seen = []
    with progress.reporter(lambda each: seen.append((now, each.seconds_left))) as report:
        for now, fraction in moments:  # noqa: B007
            report(fraction)
    estimates = np.array([each for each in seen if each[1] is not None])
    assert estimates[0, 0] < 4
    assert_allclose(estimates.sum(axis=1), 52, rtol=0.01)


def test_a_batch_a_list_and_both_together_give_the_runs_of_their_members():
    batch = ej.MDPBatch.from_models([small(seed) for seed in range(20)])
    agent = Euler(bonus_scale=0.01)
    together = ej.simulate(agent, [batch[:12], ej.envs.chain(4, horizon=6), batch[12], batch[13:]], 60, 1)
    assert together["instance"].values.tolist() == [
        *batch.labels[:12],
        "chain(states=4, horizon=6)",
        *batch.labels[12:],
    ]
    xr.testing.assert_equal(together.drop_isel(instance=12), ej.simulate(agent, batch, 60, 1))
    assert_array_equal(together["regret"][:, 14], ej.simulate(agent, batch[13], 60, 1)["regret"][:, 0])
    recipes = json.loads(together.attrs["settings"])["instances"]
    assert recipes[batch.labels[13]]["fingerprint"] == batch[13].fingerprint


def test_any_window_gives_the_same_readings_from_one_compiled_kernel(monkeypatch):
    options = {"checkpoints": range(1, 41), "record": "all"}
    expected = ej.simulate(Euler(), small(), 40, 3, **options)
    compiled = cpu._kernel.cache_info().misses
    for window in (1, 7):
        monkeypatch.setattr("euler_jax.engine.fused.engine._LONGEST_WINDOW", window)
        xr.testing.assert_identical(ej.simulate(Euler(), small(), 40, 3, **options), expected)
    assert cpu._kernel.cache_info().misses == compiled


@pytest.mark.slow
def test_why_an_agent_cannot_use_the_kernel_is_said_once():
    agents, mdps = [Accountant(), Accountant(weight=2.0), Euler()], [small(), ej.envs.chain(2)]
    with pytest.warns(ej.BackendWarning, match=r"accountant runs on the slower JAX .* count-based") as told:
        simulation = ej.Simulation(agents, mdps, 1, planned_episodes=9)
        simulation.run(2), simulation.run(4)
    assert [warning.filename for warning in told] == [__file__]
    with warnings.catch_warnings(action="error"):
        ej.simulate(agents[0], small(), 2, 1, backend="jax")


def test_states_that_would_not_fit_are_refused_where_they_must_be_kept(monkeypatch):
    """A run's counts take 4 * 40 * 2 * 40 bytes, and its result under 100."""
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(available=10**8, total=10**8))
    with pytest.raises(ej.InputError, match=r"the state of every run needs 2.\d GB"):
        ej.Simulation(Euler(), ej.envs.dirichlet(40, 2, 3), 10**5).run(1)


def test_an_interrupt_stops_a_job_of_hours():
    def interrupt(now):
        if now.fraction > 0:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ej.simulate(Euler(), small(), 10**8, 4096, progress=interrupt)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episodes": 0}, "episodes is 0; it must be a whole number of at least 1"),
        ({"episodes": 2.5}, "episodes is 2.5"),
        ({"episodes": 10**9}, "at horizon 4 the counts hold at most 536,870,911"),
        ({"seeds": 0}, "seeds is 0"),
        ({"seeds": []}, "the number of seeds is 0"),
        ({"seeds": [1, -1]}, r"seeds\[1\] is -1"),
        ({"seeds": [4, 4]}, "seeds lists 4 more than once"),
        ({"checkpoints": [5, 11]}, r"checkpoints\[1\] is 11; it must be a whole number from 1 to 10"),
        ({"checkpoints": 5}, "it must list one or more episode counts"),
        ({"planned_episodes": 5}, "planned_episodes is 5"),
        ({"planned_episodes": "all"}, 'it must be a whole number or "each"'),
        ({"record": "polcy"}, "did you mean 'policy'"),
        ({"backend": "numba"}, "unknown backend 'numba'"),
        ({"workers": 0}, "workers is 0"),
        ({"progress": "no"}, "progress is 'no'"),
        ({"agents": Euler}, r"it needs an Agent, such as agents.Euler\(\)"),
        ({"mdps": {"a": ej.MDPBatch.from_models([small()])}}, "one key cannot label many models"),
        ({"agents": []}, "agents is empty"),
        ({"mdps": "river_swim"}, "mdps holds 'river_swim'; it needs an MDP"),
        ({"seeds": 10**7, "episodes": 10**6, "checkpoints": range(1, 10**5)}, r"the result needs [\d,.]+ GB of memory"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ej.InputError, match=message):
        ej.simulate(**{"agents": Euler(), "mdps": small(), "episodes": 10, "seeds": 2} | options)


def test_a_model_too_large_for_one_run_is_refused_with_its_size():
    with pytest.raises(ej.InputError, match=r"one batch of runs needs [\d,.]+ GB"):
        ej.simulate(Euler(), ej.envs.river_swim(states=200_000, horizon=1_000_000), episodes=1, seeds=1)
