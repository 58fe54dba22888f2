import types

import jax
import numpy as np
import pytest
import scipy.stats
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import euler_jax as ej
from euler_jax.agents import Euler
from euler_jax.engine.devices import Machine
from tests import oracle
from tests.models import Accountant, Dithering, H, deterministic, one_run, small, stochastic

BANDIT = ej.MDP.from_arrays([[[1]]], [[0.3]], horizon=100)
NOISY = small(start=[0.2, 0.5, 0.3], reward_noise="bernoulli")


def test_the_length_of_a_leap_follows_the_rule(simulate):
    """With one pair, n = 100 k and w = 100, so a leap from episode k has max(1, floor(k / 8)) episodes."""
    stops, played, plans, expected = [10, 1000, 10**6], 0, 0, []
    for stop in stops:
        while played < stop:
            played, plans = min(played + max(1, played // 8), stop), plans + 1
        expected.append(plans)
    result = simulate(Euler(), BANDIT, 10**6, 1, checkpoints=stops, leap=0.125 + 1e-12, record="all")
    assert one_run(result)["plans"].values.tolist() == expected


def test_counts_are_exact_at_ten_trillion_episodes_of_a_hundred_steps(simulate):
    run = one_run(simulate(Euler(), BANDIT, 10**13 + 1, 1, checkpoints=[10**13 + 1], leap=0.5, record="all"))
    assert run["visits"].item() == 10**15 + 100 and run["regret"].item() == 0
    assert run["lower"].item() < 30 < run["upper"].item() < run["lower"].item() + 1e-6
    with pytest.raises(ej.InputError, match="at horizon 100 the counts hold at most 90,071,992,547,409"):
        simulate(Euler(), BANDIT, 10**14, 1, leap=0.5)


def test_leaps_of_one_episode_are_the_oracles_episodes(simulate):
    (P, R), episodes = deterministic(3), 300
    mdp = ej.MDP.from_arrays(P, R, H, start=2)
    every = range(1, episodes + 1)
    run = one_run(simulate(Euler(bonus_scale=0.02), mdp, episodes, 1, checkpoints=every, leap=0.1, record="all"))
    regret, policy, upper, lower = oracle.run(P, R, H, episodes, [2], scale=0.02)
    assert regret.sum() > 1
    assert_array_equal(run["policy"], policy)
    assert_allclose(run["regret"], regret.cumsum(), rtol=1e-12)
    assert_allclose([run["upper_values"], run["lower_values"]], [upper[:, :-1], lower[:, :-1]], atol=1e-12)


@pytest.mark.parametrize(("noise", "per_step"), [("none", False), ("bernoulli", True)])
@pytest.mark.slow
def test_a_leap_draws_what_its_episodes_would(simulate, noise, per_step):
    """The policy is uniform whatever the counts, so the mean and variance of every total are known."""
    rng, (P, _), start, episodes, runs = np.random.default_rng(5), stochastic(5), np.array([0.2, 0.5, 0.3]), 10**9, 512
    R = rng.random((3, 2, 3))
    mdp = ej.MDP.from_arrays(P, R, H, start=start, reward_noise=noise)
    agent, options = Dithering(exploration=1, per_step=per_step), {"leap": 1, "record": ["visits", "reward"]}
    result = simulate(agent, mdp, episodes, runs, checkpoints=[episodes], **options).squeeze()

    def assert_moments(totals, mean, variance):
        assert abs(totals.mean() - episodes * mean) < 4 * np.sqrt(episodes * variance / runs)
        assert abs(totals.var(ddof=1) / (episodes * variance) - 1) < 4 * np.sqrt(2 / runs)

    def moments(gain, square):
        """Of one episode's sum of gains, from each transition's first and second moment."""
        first, second = np.zeros(3), np.zeros(3)
        for _ in range(H):
            second = (P * (square + 2 * gain * first + second)).sum(-1).mean(-1)
            first = (P * (gain + first)).sum(-1).mean(-1)
        return start @ first, start @ second - (start @ first) ** 2

    visits = result["visits"].sum("step") if per_step else result["visits"]
    assert (visits.sum(["state", "action"]) == episodes * H).all()
    assert_moments(result["reward"], *moments(R, R if noise == "bernoulli" else R**2))
    for pair in np.eye(6).reshape(6, 3, 2, 1):
        assert_moments((visits * pair[..., 0]).sum(["state", "action"]), *moments(pair, pair))
    loss = oracle.optimal_values(P, (P * R).sum(-1), H)[0] - oracle.policy_values(
        P, (P * R).sum(-1), np.full((H, 3, 2), 0.5)
    )
    assert_moments(result["regret"], start @ loss, start @ loss**2 - (start @ loss) ** 2)


@pytest.mark.slow
def test_a_seed_leaps_the_same_alone_among_seeds_and_among_instances(simulate):
    others = [small(seed, start=[0.2, 0.5, 0.3], reward_noise="bernoulli") for seed in range(1, 5)]
    among_seeds = simulate(Euler(), NOISY, 10**9, 40, leap=0.1)
    assert len(np.unique(among_seeds["regret"][..., -1])) == 40
    alone = simulate(Euler(), NOISY, 10**9, [37], leap=0.1, record="visits").drop_dims(["state", "action"])
    among_instances = simulate(Euler(), [*others, NOISY], 10**9, [37], leap=0.1).isel(instance=[-1])
    for same in (alone, among_instances):
        xr.testing.assert_equal(same, among_seeds.sel(seed=[37]))


def test_a_leapt_result_says_so_and_leaves_jax_as_it_was():
    leapt, exact = (ej.simulate(Euler(), NOISY, 1000, 2, leap=leap) for leap in (0.1, None))
    assert set(leapt) == {*exact, "plans"} and leapt["regret"].dims == exact["regret"].dims
    assert_array_equal(leapt["episode"], exact["episode"])
    assert leapt.attrs["leap"] == 0.1 and "leap" not in exact.attrs
    assert "leaping at tolerance 0.1" in ej.plots.regret(leapt).get_legend().get_title().get_text()
    assert jax.numpy.zeros(1).dtype == np.float32


def test_a_broken_plan_counts_for_every_episode_that_it_is_played(simulate):
    """With no bonus the bounds are one estimate, which is never exactly V*."""
    run = one_run(simulate(Euler(bonus_scale=0), NOISY, 10**6, 1, checkpoints=[1000, 10**6], leap=0.1))
    assert run["violations"].diff("episode") == 10**6 - 1000 and run["plans"][-1] < 1000


class PerStepEuler(Euler):
    per_step = True


PROBLEMS = {
    "river_swim": (Euler(), ej.envs.river_swim(reward_noise="bernoulli"), 10_000),
    "chain": (Euler(), ej.envs.chain(6, left_reward=1 / 24, reward_noise="bernoulli"), 10_000),
    "garnet": (Euler(), ej.envs.garnet(6, 2, 3, 8, reward_noise="bernoulli"), 20_000),
    "fork": (Euler(), ej.envs.fork(), 20_000),
    "per-step counts": (PerStepEuler(), NOISY, 10_000),
    "random policy": (Dithering(), NOISY, 10_000),
}


@pytest.mark.parametrize(("agent", "mdp", "episodes"), PROBLEMS.values(), ids=PROBLEMS)
@pytest.mark.slow
def test_at_one_percent_regret_is_within_two_percent_of_the_exact_engines(agent, mdp, episodes):
    """Power: the standard error is held under 0.6%, so a bias of 3% would fail 19 times in 20."""
    runs = 128
    exact, leapt = (
        ej.simulate(agent, mdp, episodes, runs, leap=leap)["regret"].values[0, 0, :, -1] for leap in (None, 0.01)
    )
    bias, error = leapt.mean() / exact.mean() - 1, np.sqrt((exact.var() + leapt.var()) / runs) / exact.mean()
    assert error < 0.006 and abs(bias) < 0.02
    assert 0.7 < leapt.std() / exact.std() < 1 / 0.7  # four standard errors
    assert_allclose(*(np.quantile(each, [0.1, 0.5, 0.9]) for each in (leapt, exact)), rtol=0.02 + 3 * error)


RIVALS = [agent for agent in map(ej.agents.make, ej.agents.names()[1:]) if agent.why_not_leap() is None]


@pytest.mark.parametrize("agent", RIVALS, ids=lambda agent: agent.name)
@pytest.mark.slow
def test_every_rival_that_may_leap_stays_close_to_the_exact_engine(agent):
    """Power: with a standard error under 0.8%, a bias of 5% would fail 19 times in 20. The docs have finer figures."""
    seeds = 512 if agent.name == "ubev_s" else 128
    if agent.name == "kl_ucrl":  # at its own radius its regret is too small and scattered for that standard error
        agent = ej.agents.KLUCRL(bonus_scale=5)
    table = ej.check_leaping(agent, PROBLEMS["garnet"][1], 10_000, seeds, tolerances=[0.01]).squeeze().sel(leap=0.01)
    assert table["bias_error"] < 0.008 and abs(table["bias"]) < 0.02 + 2 * table["bias_error"]


def test_the_bias_falls_with_the_tolerance():
    agent, mdp, episodes = PROBLEMS["river_swim"]
    table = ej.check_leaping(agent, mdp, episodes, 64, tolerances=[0.3, 0.003, 0.05]).squeeze()
    assert table["leap"].values.tolist() == [0, 0.003, 0.05, 0.3]
    bias, error = table["bias"].values, table["bias_error"].values
    assert (np.diff(abs(bias))[1:] > 3 * error[2:]).all() and abs(bias[1]) < 0.005
    assert table["plans"][0] == episodes and (table["plans"].diff("leap") < 0).all()


def test_check_leaping_reports_what_simulate_gives():
    table = ej.check_leaping(Euler(), NOISY, 10**6, 8, tolerances=[0.1, 0.5], exact=False).squeeze()
    fine, coarse = (
        ej.simulate(Euler(), NOISY, 10**6, seeds, leap=leap)["regret"].values[0, 0, :, -1]
        for seeds, leap in ((range(8), 0.1), (range(8, 16), 0.5))
    )
    ratio, errors = coarse.mean() / fine.mean(), np.array([scipy.stats.sem(fine), scipy.stats.sem(coarse)])
    assert_allclose(table["regret_error"], errors)
    assert_allclose(table["bias"], [0, ratio - 1])
    assert_allclose(table["bias_error"], [0, ratio * np.hypot(*errors / [fine.mean(), coarse.mean()])])
    assert_allclose(table["median"], [np.median(fine), np.median(coarse)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"agents": Euler(tie_break="random")}, r"euler\(tie_break=random\) cannot leap, because with random ties"),
        ({"agents": [Euler(), Accountant()]}, "accountant cannot leap, because"),
        ({"mdps": small(start_sequence=[0, 1])}, "has a start_sequence"),
        ({"leap": 0}, "leap is 0; it must be above 0"),
        ({"leap": 5}, "leap is 5"),
        ({"leap": True}, "leap is True"),
    ],
)
def test_what_cannot_leap_is_refused_with_the_reason(options, message):
    with pytest.raises(ej.InputError, match=message):
        ej.simulate(**{"agents": Euler(), "mdps": small(), "episodes": 10, "seeds": 2, "leap": 0.01} | options)


def test_a_device_without_float64_is_named(monkeypatch):
    tpu = types.SimpleNamespace(platform="tpu", device_kind="TPU v5")
    monkeypatch.setattr(Machine, "local", lambda workers, backend: Machine((tpu,), 1))
    with pytest.raises(ej.InputError, match="leaping needs float64, which a tpu lacks"):
        ej.simulate(Euler(), small(), 10, 2, leap=0.01)
