"""Mistakes, certificates, switches and reports, against the same run recorded at every episode."""

import functools

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import euler_jax as ej
from euler_jax.agents import Euler
from tests.models import Accountant, Dithering, Simple, one_run
from tests.support.cards import assert_has_the_cpus_bits, uneven

NEW = ["episode_regret", "switches", "regret_by_pair", "reports"]
EPSILONS = [2.5, 0.9, 0.3, 1e-9]
AGENT, EPISODES = Euler(bonus_scale=0.004), 120
MDP = uneven(reward_range=(-1, 2))


def bandit(rewards=(0.2, 0.8), **options):
    return ej.MDP.from_arrays(np.ones((1, len(rewards), 1)), [rewards], 1, name="bandit", **options)


@pytest.fixture(params=[pytest.param("jax", marks=pytest.mark.slow), "fused"])
def simulate(request):
    return functools.partial(ej.simulate, backend=request.param)


def test_each_is_what_the_episodes_one_by_one_say(simulate):
    options = {"epsilons": EPSILONS, "record": [*NEW, "policy"]}
    every = simulate(AGENT, MDP, EPISODES, 6, checkpoints=range(1, EPISODES + 1), **options).isel(agent=0, instance=0)
    lost, policy = np.diff(every["regret"], prepend=0), every["policy"].values
    assert_allclose(every["episode_regret"], lost, atol=1e-9)
    assert_array_equal(every["mistakes"], (lost[..., None] > EPSILONS).cumsum(axis=1))
    assert_array_equal(every["switches"][:, 1:], (policy[:, 1:] != policy[:, :-1]).any(axis=(2, 3)).cumsum(axis=1))
    close = (every["upper"] - every["lower"]).values[..., None] <= EPSILONS
    assert_array_equal(every["certified_at"], np.where(close.any(axis=1), close.argmax(axis=1) + 1, np.inf))
    assert not every["switches"][:, 0].any()
    assert np.isfinite(every["certified_at"][:, 0]).all() and np.isinf(every["certified_at"][:, -1]).all()
    assert 1 < every["switches"].max() < EPISODES - 1 and len(np.unique(every["mistakes"][:, -1])) > 4

    some = simulate(AGENT, MDP, EPISODES, 6, checkpoints=[7, EPISODES], **options).isel(agent=0, instance=0)
    xr.testing.assert_equal(some, every.sel(episode=[7, EPISODES]))
    plain = simulate(AGENT, MDP, EPISODES, 6, checkpoints=[7, EPISODES]).isel(agent=0, instance=0)
    xr.testing.assert_equal(plain["regret"], some["regret"])


@pytest.mark.parametrize("leap", [None, 0.2])
def test_on_a_bandit_all_follow_from_the_pulls_of_each_arm(simulate, leap):
    """The gaps are 1.2, 0.4 and 0."""
    mdp, record = bandit((0.4, 1.2, 1.6), reward_range=(0, 2)), "all"
    result = simulate(Euler(), mdp, 3000, 1, leap=leap, epsilons=[0.5, 0.1, 2], record=record)
    run = one_run(result).isel(state=0, step=0)
    pulls, gaps = run["visits"].values, np.array([1.2, 0.4, 0])
    assert_allclose(run["regret_by_pair"], pulls * gaps, rtol=1e-6)
    assert_array_equal(run["mistakes"], pulls @ (gaps[:, None] > [0.5, 0.1, 2]))
    assert_allclose(run["episode_regret"], gaps[run["policy"]], rtol=1e-6)
    assert run["certified_at"].sel(epsilon=2) == 1
    if leap is None:
        assert (run["policy"].diff("episode") != 0).sum() <= run["switches"][-1] <= 2 * pulls[-1, :2].sum()
    # With one step nothing follows, so only the terms in 1 / n are left, whatever n the plan saw.
    last, log = run.isel(episode=-1), np.log(4 * 3 * 3000 * 7 / 0.05)
    n = 1 + 7 * log / 3 / last["report_reward_bonus"].values
    assert_allclose(last["report_lower_order_bonus"], log / 3 / (n - 1), rtol=1e-5)
    assert_allclose(last["report_correction_bonus"], (4 * log / 3 + np.sqrt(2 * log)) / n, rtol=1e-5)
    assert_allclose(n, pulls[-1], atol=1.01 if leap is None else 0.2 * pulls.max())
    assert not last["report_variance_bonus"].any() and np.isinf(run["report_reward_bonus"][0]).all()


@pytest.mark.parametrize("leap", [None, 0.2])
def test_the_gaps_met_have_the_mean_of_the_regret(leap):
    result = ej.simulate(Dithering(), MDP, 200, 400, checkpoints=[200], record="regret_by_pair", leap=leap).squeeze()
    excess = result["regret_by_pair"].sum(["step", "state", "action"]) - result["regret"]
    assert 0 < abs(excess.mean()) < 3 * excess.std() / 20 < 0.02 * result["regret"].mean()
    assert (result["regret_by_pair"].min("action") == 0).all()


def test_eulers_terms_add_up_to_the_bonus_in_its_upper_bound(simulate):
    record = ["reports", "upper_values", "transitions", "visits", "mean_reward"]
    run = one_run(simulate(AGENT, uneven(), 401, 1, checkpoints=[400, 401], record=record))
    before, plan = run.isel(episode=0), run.isel(episode=1)
    terms = [name for name in plan if name.startswith("report_")]
    following = np.vstack([plan["upper_values"][1:], np.zeros(5)])
    future = np.einsum("san,tn->tsa", (before["transitions"] / before["visits"]).fillna(0), following)
    worth = before["mean_reward"].fillna(0).values + future + sum(plan[name].values for name in terms)
    assert_allclose(np.minimum(worth.max(axis=-1), [[4], [3], [2], [1]]), plan["upper_values"], rtol=1e-5)
    assert len(terms) == 5 and all(plan[name][0].where(np.isfinite).max() > 0 for name in terms)


@pytest.mark.slow
def test_an_agent_that_lacks_a_bound_is_never_certified():
    result = ej.simulate([ej.agents.UCBVI(), ej.agents.EpsilonGreedy(), Accountant()], bandit(), 5, 1, epsilons=9)
    assert_array_equal(result["certified_at"].squeeze(), [np.nan, np.nan, 1])


TELLER = """
import euler_jax as ej


class Teller(ej.agents.QLearning):
    def report(self, memory, setting):
        import jax.numpy as jnp

        return {"sizes": jnp.full((setting.states, 2), setting.episode), "one": 1}
"""


@pytest.mark.slow
def test_a_sweep_keeps_all_of_it_and_pads_reports_of_any_shape(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "teller.py").write_text(TELLER)
    agents, envs = [{"name": "teller:Teller"}, {"name": "euler"}], [{"name": "chain", "states": [3, 4]}]
    shared = {"episodes": 9, "seeds": 2, "epsilons": [0.5, 0.1], "record": NEW}
    ej.sweep.run(shared | {"agents": agents, "envs": envs}, "out", progress=False)
    result = ej.load("out")
    assert_array_equal(result["report_sizes"][0, :, 0, -1, :, 0], [[9, 9, 9, np.nan], [9, 9, 9, 9]])
    assert result["report_one"][0].all() and result["report_one"][1].isnull().all()
    expected = ej.simulate(Euler(), [ej.envs.chain(3), ej.envs.chain(4)], **shared)
    xr.testing.assert_equal(result[list(expected)].isel(agent=[1]), expected)
    with pytest.raises(ej.InputError, match=r"holds a sweep with epsilons = \[0.5, 0.1\]"):
        ej.sweep.run({"episodes": 9, "seeds": 2, "record": NEW, "agents": agents, "envs": envs}, "out")


@pytest.mark.slow
def test_a_card_keeps_the_same_records():
    assert_has_the_cpus_bits(AGENT, epsilons=EPSILONS, record=NEW)


class Blurting(Simple):
    def report(self, prepared, following):
        return jnp.zeros(())


@pytest.mark.parametrize(
    ("agent", "options", "told"),
    [
        (AGENT, {"epsilons": [0.1, 0]}, r"epsilons\[1\] is 0; each must be a finite number above 0"),
        (AGENT, {"epsilons": [np.nan]}, "above 0"),
        (AGENT, {"epsilons": []}, "from 1 to 1,000"),
        (AGENT, {"epsilons": [0.1, 0.1]}, "more than once"),
        (AGENT, {"epsilons": "0.1"}, "real numbers"),
        (AGENT, {"record": "reports", "seeds": 10**7}, "the result needs .* GB"),
        (AGENT, {"record": "switches", "leap": 0.1}, "a leaping run replans only once in each leap"),
        (AGENT, {"stop_at": 0}, "stop_at is 0; it must be a finite accuracy above 0"),
        (AGENT, {"stop_at": [0.1, 0.2]}, "stop_at is"),
        (ej.agents.UCBVI(), {"stop_at": 0.1}, "stop_at needs a certificate, and ucbvi has none"),
        (ej.agents.QLearning(), {"stop_at": 0.1}, "stop_at needs a certificate, and q_learning has none"),
        (AGENT, {"check_bounds": "reachible"}, "did you mean 'reachable'"),
        (Simple(), {"record": "reports"}, "no agent here reports"),
        (Blurting(), {"record": "reports"}, "return a dict"),
    ],
)
def test_bad_input_is_named(agent, options, told):
    with pytest.raises(ej.InputError, match=told):
        ej.simulate(agent, MDP, **options)
