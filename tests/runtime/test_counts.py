"""What is recorded of the counts: visits, transitions and rewards."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import euler_jax as ej
from euler_jax.engine.shapes import Shape
from euler_jax.results.variables import RECORDS
from euler_jax.runtime.options import RunOptions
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


def walk(**options):
    """One action walks 0, 1, 2, 2, which pays -1, 3, 2, 2 and ends in state 2."""
    return ej.MDP.from_arrays(np.eye(3)[[1, 2, 2], None], [[-1], [3], [2]], 4, reward_range=(-1, 3), **options)


@pytest.mark.parametrize(
    ("agent", "options"),
    [
        (ej.agents.Euler(), {}),
        pytest.param(ej.agents.Euler(), {"leap": 0.5}, marks=pytest.mark.slow),
        pytest.param(ej.agents.UBEV(), {}, marks=pytest.mark.slow),
        pytest.param(ej.agents.QLearning(), {"backend": "jax"}, marks=pytest.mark.slow),
    ],
)
def test_the_reward_collected_is_the_discounted_return(agent, options):
    mdp = walk(discount=0.5, terminal_reward=[7, -2, 16])
    run = one_run(ej.simulate(agent, mdp, 50, 1, record=MODEL, **options))
    assert_allclose(run["reward"], (-1 + 3 / 2 + 2 / 4 + 2 / 8 + 16 / 16) * run["episode"])
    assert_allclose(run["mean_reward"].isel(episode=-1).max(set(run.dims) & {"step", "action"}), [-1, 3, 2])


@pytest.mark.slow
@pytest.mark.parametrize("noise", [{"reward_noise": "bernoulli"}, {"reward_noise": "gaussian", "reward_sd": 0.5}])
def test_noisy_discounted_returns_have_the_right_mean_and_spread(noise):
    """A Bernoulli reward of mean m on the range (-1, 3) has the variance (m + 1)(3 - m)."""
    returns = ej.simulate(ej.agents.Euler(), walk(discount=0.5, **noise), 1, 4000, record="reward")["reward"]
    variances = [0.25] * 4 if "reward_sd" in noise else [0, 0, 3, 3]
    spread = np.sqrt(np.dot(variances, 0.25 ** np.arange(4)))
    assert abs(returns.mean() - 1.25) < 4 * spread / 4000**0.5 and returns.std() == pytest.approx(spread, rel=0.05)


def test_a_noisy_discounted_return_is_refused_when_leaping_and_is_no_part_of_all():
    mdp = walk(discount=0.5, reward_noise="bernoulli")
    with pytest.raises(ej.InputError, match="at which step each noisy reward was paid"):
        ej.simulate(ej.agents.Euler(), mdp, 50, 1, record="reward", leap=0.1)
    record = RunOptions.checked(50, record="all", leap=0.1).resolved([ej.agents.Euler()], [Shape.of(mdp)]).record
    assert set(RECORDS) - set(record) == {"reward", "switches"}


def test_counts_that_are_kept_by_step_are_recorded_by_step():
    by_step = 5 * np.eye(3)[[0, 1, 2, 2]]
    alone = one_run(ej.simulate(ej.agents.UBEV(), walk(), 5, 1, record=MODEL)).sel(episode=5, action=0)
    assert alone["transitions"].dims == ("step", "state", "next_state")
    assert_array_equal(alone["visits"], by_step)
    assert_array_equal(alone["mean_reward"], np.where(by_step, [-1, 3, 2], np.nan))
    both = ej.simulate([ej.agents.Euler(), ej.agents.UBEV()], walk(), 5, 1, record=MODEL).sel(episode=5).squeeze()
    assert_array_equal(both["visits"], [[5, 5, 10]] * 2)
    assert_array_equal(both["visits_by_step"], [np.full((4, 3), np.nan), by_step])


def test_ragged_models_record_each_outcome_under_its_own_pair():
    """Each model has one pair that leads everywhere, at a place of its own, and pays the number of the next state."""
    models = []
    for dense in range(2):
        P = np.roll(np.eye(40), 1, axis=1)[:, None].copy()
        P[dense] = 1 / 40
        pays = np.broadcast_to(np.arange(40.0), P.shape)
        models.append(ej.MDP.from_arrays(P, pays, 3, start=0, reward_range=(0, 39)))
    assert Shape.of(models[0]).rows
    result = ej.simulate(ej.agents.Euler(), models, 500, 2, checkpoints=[500], record=MODEL).squeeze()
    moves = result["transitions"]
    for dense in range(2):
        successors = (moves[dense] > 0).sum("next_state").values
        assert (successors[:, dense] == 40).all() and np.delete(successors, dense, axis=1).max() == 1
    paid = (moves * moves["next_state"]).sum("next_state")
    assert_array_equal(result["visits"].sum("state"), 1500)
    assert_allclose(result["mean_reward"], paid / result["visits"])
    assert_allclose(result["reward"], paid.sum("state"))
