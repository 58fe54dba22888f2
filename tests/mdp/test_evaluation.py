import itertools
import re

import numpy as np
import pytest
import xarray as xr

import euler_jax as ej

# Action 0 stays. Action 1 leaves state 0 with probability 1/2, and state 1 always.
P = np.array([[[1, 0], [0.5, 0.5]], [[0, 1], [1, 0]]])
R = np.array([[0.1, 0.0], [1.0, 0.3]])
TWO_STEPS, THREE_STEPS = (ej.MDP.from_arrays(P, R, horizon, layout="SAS") for horizon in (2, 3))


def test_values_and_occupancy_are_those_worked_by_hand():
    found = ej.evaluate(THREE_STEPS, [1, 0])
    np.testing.assert_allclose(found.values, [[1.25, 3], [0.5, 2], [0, 1], [0, 0]])
    np.testing.assert_allclose(found.occupancy, [[[0, 1], [0, 0]], [[0, 0.5], [0.5, 0]], [[0, 0.25], [0.75, 0]]])
    assert found.start_value == 1.25


def test_a_model_with_every_option_agrees_with_a_sum_over_all_paths():
    rng, (H, S, A) = np.random.default_rng(0), (3, 3, 2)
    moves, pay = rng.dirichlet(np.ones(S), (H, S, A)), rng.uniform(-2, 5, (H, S, A, S))
    start, last, available = np.array([0.2, 0.8, 0]), np.array([3.0, -1, 0.5]), np.ones((H, S, A), bool)
    available[1, 2, 0] = available[2, 0, 1] = False
    options = {"discount": 0.9, "terminal_reward": last, "available": available, "reward_noise": "bernoulli"}
    mdp = ej.MDP.from_arrays(moves, pay, layout="HSAS", start=start, reward_range=(-2, 5), **options)
    policy = rng.random((H, S, A)) * available
    policy /= policy.sum(axis=-1, keepdims=True)

    values, occupancy, steps = np.zeros(S), np.zeros((H, S, A)), np.arange(H)
    for s, a in itertools.product(np.ndindex((S,) * (H + 1)), np.ndindex((A,) * H)):
        chance = (policy[steps, s[:-1], a] * moves[steps, s[:-1], a, s[1:]]).prod()
        values[s[0]] += chance * (0.9**steps @ pay[steps, s[:-1], a, s[1:]] + 0.9**H * last[s[-1]])
        occupancy[steps, s[:-1], a] += start[s[0]] * chance

    found, best = ej.evaluate(mdp, policy), ej.solve(mdp)
    np.testing.assert_allclose(found.values[0], values, rtol=1e-12)
    np.testing.assert_allclose(found.occupancy, occupancy, rtol=1e-12)
    assert found.start_value == pytest.approx(start @ values, rel=1e-12)
    np.testing.assert_allclose(ej.evaluate(mdp, best.policy).values, best.values, rtol=1e-12)


def test_a_recorded_policy_loses_the_regret_of_its_episode_even_when_padded():
    mdp = ej.envs.garnet(states=3, actions=3, horizon=4, branching=2)
    result = ej.simulate(ej.agents.Euler(), mdp, 9, 1, checkpoints=[8, 9], record="all")
    lost = result["regret"].diff("episode").item()
    assert lost > 0.01
    for name, blank in (("policy", -1), ("action_probabilities", np.nan)):
        played = result[name].sel(episode=9)
        for policy in (played, played.transpose(), played.pad(step=(0, 2), state=(0, 1), constant_values=blank)):
            worth = ej.evaluate(mdp, policy).start_value
            assert ej.solve(mdp).start_value - worth == pytest.approx(lost, rel=1e-5)


def test_float32_thirds_are_normalised():
    bandit = ej.MDP.from_arrays(np.ones((1, 3, 1)), [[0.0, 0.3, 0.9]], 1000)
    assert ej.evaluate(bandit, np.full((1, 3), 1 / 3, np.float32)).start_value == pytest.approx(400, rel=1e-12)


@pytest.mark.parametrize(
    ("policy", "value"),
    [
        ([[1, 0], [0, 1]], 0.2),  # actions: move, and then 0.1 or 0.3
        ([[1.0, 1.0], [0.0, 1.0]], 0.2),  # cannot be probabilities
        ([[0.5, 0.5], [1.0, 0.0]], 0.05 + 0.75 * 0.05 + 0.25),  # cannot be actions
        (xr.DataArray([[0, 1], [1, 0]], dims=("state", "action")), 0.5),
    ],
)
def test_a_square_table_with_one_reading_gets_it(policy, value):
    assert ej.evaluate(TWO_STEPS, policy).start_value == pytest.approx(value)


def test_a_square_table_with_two_readings_is_refused():
    with pytest.raises(ej.InputError, match=r"could be actions \[H, S\] or probabilities"):
        ej.evaluate(TWO_STEPS, np.eye(2))


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ([0, 0, 0], "shape (3,)"),
        (0, "shape ()"),
        ([[1, 0], [0, 1]], "probabilities as floats"),
        (np.full((2, 2, 2), 0.5), "shape (2, 2, 2)"),
        ([0, 2], "policy[1] is 2"),
        ([-1, 0], "policy[0] is -1"),
        ([0.5, 0.5], "policy[0] is 0.5"),
        ([[0.5, 0.4], [1.0, 0.0]], "the sum of policy[0] is 0.9"),
        ([[1.0, 0.0], [-0.5, 1.5]], "policy[1, 0] is -0.5"),
        ([[np.nan, 1.0], [1.0, 0.0]], "policy[0, 0] is nan"),
        (["left", "right"], "real numbers"),
        ([[0, 1], [0]], "rows of equal length"),
        (np.ma.array([0, 0], mask=[False, True]), "policy[1] is masked"),
        ([np.ma.array([0, 0], mask=[False, True])] * 3, "policy[0][1] is masked"),
        (ej.solve(THREE_STEPS), "its .policy"),
        (xr.DataArray(np.zeros((2, 3, 2), int), dims=("seed", "step", "state")), ".isel(seed=0)"),
        (xr.DataArray(np.zeros((4, 2), int), dims=("step", "state")), "shape (4, 2)"),
        (xr.DataArray([0, 0]), "pass its .values"),
        ([0, 1], "probability 1 to step 0, state 1, action 1, which is unavailable"),
        ([[1.0, 0.0], [0.75, 0.25]], "probability 0.25 to step 0, state 1, action 1"),
    ],
)
def test_a_bad_policy_is_refused_with_its_place(policy, words):
    mdp = ej.MDP.from_arrays(P, R, 3, layout="SAS", available=[[True, True], [True, False]])
    with pytest.raises(ej.InputError, match=re.escape(words)):
        ej.evaluate(mdp, policy)
