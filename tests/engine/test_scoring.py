"""Regret, counts and broken bounds, against dense float64 calculations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import euler_jax as ej
from euler_jax.agents import Euler
from euler_jax.engine.state import RegretTotals
from tests import oracle
from tests.models import Accountant, Fixed, H, deterministic, one_run, small, stochastic


@pytest.mark.slow
def test_optimal_policy_has_exactly_zero_regret():
    mdp = ej.envs.river_swim()
    assert not ej.simulate(Fixed.playing(ej.solve(mdp).policy), mdp, episodes=50, seeds=3)["regret"].any()


def test_actions_that_tie_up_to_rounding_are_both_free(simulate):
    """0.1 + 0.2 and 0.3 + 0 differ in float64."""
    P = np.eye(3)[[[1, 2], [1, 1], [2, 2]]]
    mdp = ej.MDP.from_arrays(P, [[0.1, 0.3], [0.2, 0.2], [0, 0]], horizon=2)
    assert not simulate(Euler(), mdp, episodes=20, seeds=1)["regret"].any()


@pytest.mark.slow
def test_a_tiny_gap_keeps_its_relative_precision():
    mdp = ej.MDP.from_arrays([[[1], [1]]], [[0.5, 0.5 - 2**-36]], horizon=H)
    run = one_run(ej.simulate(Fixed.playing(np.ones((H, 1), int)), mdp, episodes=10, seeds=1))
    assert_allclose(run["regret"], run["episode"] * H * 2**-36, rtol=1e-6)


@pytest.mark.parametrize("sizes", [(3, 2, 3), (9, 4, 5), (21, 11, 19)])
@pytest.mark.parametrize("instances", [1, 5])
@pytest.mark.slow
def test_regret_is_the_loss_of_the_policy_played(simulate, sizes, instances):
    """The sizes take each form of the sums: written out, one reduction, and padded blocks."""
    mdps = [ej.envs.garnet(*sizes, horizon=3, seed=seed) for seed in range(instances)]
    result = simulate(Euler(bonus_scale=0.001), mdps, 300, 1, checkpoints=range(1, 301), record="policy")
    P, R = mdps[-1].to_arrays()
    run = result.isel(agent=0, instance=-1, seed=0)
    losses = [oracle.optimal_values(P, R, 3)[0, 0] - oracle.policy_values(P, R, p)[0] for p in run["policy"].values]
    assert len(np.unique(losses)) > 2
    assert_allclose(run["regret"], np.cumsum(losses), rtol=1e-6)


@pytest.mark.slow
def test_random_policy_is_scored_as_a_distribution_and_played_with_its_probabilities():
    (P, R), policy = stochastic(0), np.tile([[0.25, 0.75], [1.0, 0.0], [0.0, 1.0]], (H, 1, 1))
    result = ej.simulate(Fixed.playing(policy), small(), episodes=500, seeds=64, record="all").sel(episode=500)
    loss = oracle.optimal_values(P, R, H)[0, 0] - oracle.policy_values(P, R, policy)[0]
    assert_allclose(result["regret"], 500 * loss, rtol=1e-6)
    assert_array_equal(one_run(result)["action_probabilities"], policy)
    assert result["upper"].isnull().all() and result["violations"].isnull().all()
    visits = result["visits"].sum(["agent", "instance", "seed"]).values
    assert visits[1, 1] == visits[2, 0] == 0
    assert abs(visits[0, 0] / visits[0].sum() - 0.25) < 4 * np.sqrt(0.25 * 0.75 / visits[0].sum())


@pytest.mark.slow
def test_regret_is_that_of_the_start_state_drawn():
    mdp = ej.MDP.from_arrays(np.eye(3)[[[0, 0], [1, 1], [2, 2]]], [[0, 1], [0, 0], [0, 0.5]], 1, start=[0.3, 0.7, 0])
    result = ej.simulate(Fixed.playing(np.zeros((1, 3), int)), mdp, 1000, 64, record="visits").sel(episode=1000)
    visits = result["visits"].sel(action=0)
    assert_array_equal(result["regret"], visits.sel(state=0))
    assert not visits.sel(state=2).any()
    assert abs(visits.sel(state=0).mean() - 300) < 4 * np.sqrt(1000 * 0.3 * 0.7 / 64)


@pytest.mark.parametrize("noise", ["none", "bernoulli"])
@pytest.mark.slow
def test_visits_and_rewards_have_the_models_expectations(noise):
    rng, (P, _) = np.random.default_rng(5), stochastic(5)
    R, policy = rng.uniform(-2, 3, (3, 2, 3)), rng.integers(2, size=(H, 3))
    mdp = ej.MDP.from_arrays(P, R, H, reward_noise=noise, reward_range=(-2, 3))
    result = ej.simulate(Fixed.playing(policy), mdp, 200, 256, record=["visits", "reward"]).sel(episode=200).squeeze()
    here, expected = np.eye(3)[0], np.zeros((3, 2))
    for actions in policy:
        expected[range(3), actions] += 200 * here
        here = here @ P[range(3), actions]
    for name, mean in (("visits", expected), ("reward", (expected * (P * R).sum(-1)).sum())):
        assert (abs(result[name].mean("seed") - mean) <= 4 * result[name].std("seed") / 16).all()


@pytest.mark.parametrize("noise", ["none", "bernoulli"])
def test_bounds_on_noisy_rewards_match_the_oracle_given_the_same_counts(simulate, noise):
    """With one action and horizon 1, the reward collected tells how many rewards were 1 and how many 0."""
    R = [[[0, 1]]] * 2 if noise == "none" else [[0.3]] * 2
    mdp = ej.MDP.from_arrays([[[0.7, 0.3]]] * 2, R, horizon=1, reward_noise=noise)
    run = one_run(simulate(Euler(), mdp, 5001, 1, checkpoints=[5000, 5001], record="reward"))
    reference, wins = oracle.Oracle(2, 1, 1, 5001), int(run["reward"][0])
    for k in range(5000):
        reference.observe([0, 0], [0], [float(k < wins)])
    _, upper, lower = reference.plan()
    assert_allclose([run["upper"][1], run["lower"][1]], [upper[0, 0], lower[0, 0]], rtol=1e-6)


@pytest.mark.slow
def test_general_agent_is_told_what_happened():
    mdp, agents = small(reward_noise="bernoulli"), [Accountant(), Accountant(weight=2)]
    result = ej.simulate(agents, mdp, 31, 8, checkpoints=[30, 31], record="all").squeeze()
    before, plan = result.sel(episode=30), result.sel(episode=31)
    assert_array_equal(plan["upper"], before["reward"] * [[1], [2]])
    assert_array_equal(plan["lower_values"].sel(step=0), before["visits"].sel(action=1))
    assert len(np.unique(plan["policy"][0], axis=0)) > 4 and (plan["policy"] != before["policy"]).any()


def test_a_proposal_of_the_wrong_shape_is_refused():
    with pytest.raises(ej.InputError, match=r"fixed proposed policy of shape \(3,\); it must be \(4, 3\)"):
        ej.simulate(Fixed.playing(np.zeros(3, int)), small(), episodes=1, seeds=1)


def test_violations_are_those_seen_in_the_recorded_bounds(simulate):
    mdp, episodes = small(reward_range=(0, 2)), 200
    options = {"checkpoints": range(1, episodes + 1), "record": "all", "check_bounds": "everywhere"}
    result = simulate(Euler(bonus_scale=0.005), mdp, episodes, 16, **options)
    result, optimal = result.squeeze(), oracle.optimal_values(*stochastic(0), H)[:-1]
    miss = np.maximum(optimal - result["upper_values"], result["lower_values"] - optimal).values
    rounding = 4 * 2.0**-23 * np.c_[H:0:-1] * optimal  # the allowance that the docs state
    miss = np.where(miss > rounding, miss, 0).max(axis=(2, 3))
    broken = miss > 0
    assert 0 < broken.mean() < 1
    assert_array_equal(result["violations"], broken.cumsum(axis=1))
    assert_array_equal(result["first_violation"], np.where(broken.any(axis=1), broken.argmax(axis=1) + 1, 0))
    assert_allclose(result["worst_violation"], miss.max(axis=1), atol=1e-6)


def test_rounding_alone_breaks_no_bound(simulate):
    """With no bonus on a deterministic model, both bounds come to equal V* up to float32."""
    mdp = ej.MDP.from_arrays(*deterministic(3), horizon=H, start_sequence=[0, 2, 1, 1, 3])
    run = one_run(simulate(Euler(bonus_scale=0), mdp, episodes=100, seeds=1, record="all"))
    assert_allclose(run["upper"][-1], run["lower"][-1])
    assert not run["violations"].any()


@pytest.mark.slow
def test_counts_and_sums_stay_right_past_two_to_the_24_visits():

    horizon, episodes = 1000, 17_000
    mdp = ej.MDP.from_arrays([[[1], [1]]], [[0.1, 0.4]], horizon=horizon)
    policy = np.zeros((horizon, 1), int)
    run = one_run(
        ej.simulate(Fixed.playing(policy), mdp, episodes, 1, checkpoints=[episodes], record=["visits", "reward"])
    )
    assert run["visits"].values.ravel().tolist() == [17_000_000, 0]
    assert_allclose(run["reward"], 1_700_000, rtol=1e-14)
    assert_allclose(run["regret"], 17_000_000 * 0.3, rtol=2e-5)  # float32 rounding within one episode of 1,000 steps


def test_the_ledger_adds_terms_that_float32_alone_would_drop():
    @jax.jit
    def add(totals):
        def one(episode, totals):
            return totals.add(jnp.float32(0.1), jnp.float32(0), episode)

        return jax.lax.fori_loop(0, 1_000_000, one, totals)

    totals = add(RegretTotals(*map(jnp.array, ([2.0**25], [0.0], [0], [0], [0.0]))))
    assert_allclose(totals.regret.item() + totals.regret_error.item(), 2**25 + 1e6 * float(np.float32(0.1)), rtol=1e-9)
