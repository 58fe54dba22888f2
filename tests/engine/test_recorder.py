import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import euler_jax as ej
from tests.models import one_run, small

MODEL = ["visits", "transitions", "mean_reward", "reward_variance", "reward"]


def test_the_empirical_model_of_a_known_path():
    """One action walks 0, 1, 2, 2 in four steps, and state 3 is never seen."""
    mdp = ej.MDP.from_arrays(np.eye(4)[[1, 2, 2, 3], None], [[-1], [3], [2], [0]], 4, reward_range=(-1, 3))
    run = one_run(ej.simulate(ej.agents.Euler(), mdp, 5, 1, record=MODEL)).sel(episode=5, action=0)
    assert_array_equal(run["transitions"], [[0, 5, 0, 0], [0, 0, 5, 0], [0, 0, 10, 0], [0, 0, 0, 0]])
    assert_array_equal(run["mean_reward"], [-1, 3, 2, np.nan])
    assert_array_equal(run["reward_variance"], [0, 0, 0, np.nan])


def test_rewards_that_follow_the_successor_have_the_moments_of_their_counts():
    transitions, pays = small().to_arrays()[0], np.array([-3.0, 0, 7])
    mdp = ej.MDP.from_arrays(transitions, np.broadcast_to(pays, (3, 2, 3)), 4, reward_range=(-3, 7))
    run = one_run(ej.simulate(ej.agents.Euler(), mdp, 200, 1, record=MODEL)).sel(episode=200)
    for pair in np.ndindex(3, 2):
        rewards = np.repeat(pays, run["transitions"].values[pair].astype(int))
        assert len(rewards) == run["visits"][pair]
        assert_allclose([run["mean_reward"][pair], run["reward_variance"][pair]], [rewards.mean(), rewards.var()])


def test_each_instance_has_its_own_transitions_and_bernoulli_rewards():
    mdps = [ej.envs.garnet(3, 2, 2, 4, reward_noise="bernoulli", seed=seed) for seed in range(5)]
    result = ej.simulate(ej.agents.Euler(), mdps, 2000, 1, checkpoints=[2000], record=MODEL).squeeze()
    for index, mdp in enumerate(mdps):
        run, (transitions, rewards) = result.isel(instance=index), mdp.to_arrays()
        often, mean = run["visits"].values > 500, run["mean_reward"].values
        assert often.any() and not run["transitions"].values[transitions == 0].any()
        assert_allclose((run["transitions"] / run["visits"]).values[often], transitions[often], atol=0.09)
        assert_allclose(mean[often], rewards[often], atol=0.09)
        assert_allclose(run["reward_variance"].values[often], (rewards * (1 - rewards))[often], atol=0.05)
        assert np.nansum(mean * run["visits"]) == pytest.approx(run["reward"].item())
