"""`planning_error`, against hand calculations and against planning through the public loaders."""

import numpy as np
import pytest
import xarray as xr

import euler_jax as ej

# In state 0, action 0 reaches state 1 with probability 0.8 and action 1 with 0.3. Otherwise both reach state 2.
P = np.array([[[0, 0.8, 0.2], [0, 0.3, 0.7]], [[0, 1, 0]] * 2, [[0, 0, 1]] * 2])
MDP = ej.MDP.from_arrays(P, np.zeros(3), 2, name="fork")
PAYS = np.array([[[0, 0], [1, 1], [0, 0]], [[0, 0], [0, 0], [10, 10]]])  # one pays in state 1, and one in state 2
RUN = ("agent", "instance", "seed", "episode")
PAIR = ("state", "action", "next_state")


def counts(first_action, second_action):
    table = np.zeros((3, 2, 3))
    table[0] = first_action, second_action
    return table


def result_of(*tables, dims=PAIR):
    """Return a result with one seed for each table of counts."""
    return xr.Dataset({"transitions": ((*RUN, *dims), np.array(tables)[None, None, :, None])}, {"instance": ["fork"]})


def test_the_loss_is_the_one_worked_by_hand():
    right = counts([0, 7, 3], [0, 1, 3])
    reversed_ = counts([0, 1, 3], [0, 2, 2])
    # The unvisited action reaches each state with 1/3, which is above 1/4 for state 1 and below 3/4 for state 2.
    unvisited = counts([0, 1, 3], [0, 0, 0])
    tied = counts([0, 0, 0], [0, 0, 0])
    errors = ej.planning_error(result_of(right, reversed_, unvisited, tied, right * np.nan), MDP, PAYS)
    assert errors.dims == (*RUN, "reward")
    np.testing.assert_allclose(errors[0, 0, :, 0], [[0, 0], [0.5, 5], [0.5, 5], [0, 5], [np.nan, np.nan]])


def test_counts_and_rewards_by_step_are_read_at_their_own_step():
    right, wrong = counts([0, 7, 3], [0, 1, 3]), counts([0, 10, 30], [0, 20, 20])
    result = result_of([right, wrong], [wrong, right], dims=("step", *PAIR))
    paid_late, paid_early = [0 * PAYS[0], PAYS[0]], [PAYS[0], 0 * PAYS[0]]
    np.testing.assert_allclose(ej.planning_error(result, MDP, [paid_late, paid_early]).squeeze(), [[0, 0], [0.5, 0]])


def test_a_run_without_counts_by_step_is_planned_with_its_pooled_counts():
    right, wrong = counts([0, 7, 3], [0, 1, 3]), counts([0, 10, 30], [0, 20, 20])
    by_step = result_of([right, wrong], [right * np.nan] * 2, dims=("step", *PAIR))["transitions"]
    result = result_of(right + wrong, right + wrong).assign(transitions_by_step=by_step)
    np.testing.assert_allclose(ej.planning_error(result, MDP, PAYS[:1]).squeeze(), [0, 0.5])


def test_the_discount_and_the_mask_are_the_models():
    result = result_of(counts([0, 1, 3], [0, 2, 2]))
    discounted = ej.MDP.from_arrays(P, np.zeros(3), 2, discount=0.5, terminal_reward=[0, 0, 9])
    masked = ej.MDP.from_arrays(P, np.zeros(3), 2, available=[[1, 0], [1, 1], [1, 1]])
    np.testing.assert_allclose(ej.planning_error(result, discounted, PAYS).squeeze(), [0.25, 2.5])
    np.testing.assert_array_equal(ej.planning_error(result, masked, PAYS).squeeze(), [0, 0])


@pytest.fixture(scope="module")
def simulated():
    mdps = [ej.envs.garnet(3, 2, 3, 3), ej.envs.garnet(4, 2, 3, 3)]
    return mdps, ej.simulate(ej.agents.Euler(), mdps, 6, 8, checkpoints=[2, 6], record="transitions", progress=False)


def test_a_padded_result_gives_what_solving_and_evaluating_each_learnt_model_does(simulated):
    (mdp, _), result = simulated
    rewards = np.random.default_rng(0).random((4, 3, 2))
    errors = ej.planning_error(result, mdp, rewards)
    assert errors["instance"].values.tolist() == [mdp.label] and errors.max() > 0.01
    for seed, episode, index in np.ndindex(8, 2, 4):
        seen = result["transitions"].values[0, 0, seed, episode, :3, :, :3].copy()
        seen[seen.sum(axis=-1) == 0] = 1
        learnt = ej.MDP.from_arrays(seen / seen.sum(axis=-1, keepdims=True), rewards[index], 3)
        true = ej.MDP.from_arrays(mdp.to_arrays()[0], rewards[index], 3)
        loss = ej.solve(true).start_value - ej.evaluate(true, ej.solve(learnt).policy).start_value
        assert errors.values[0, 0, seed, episode, index] == pytest.approx(loss, abs=1e-12)
    one_run = ej.planning_error(result.isel(agent=0, instance=0, seed=1, episode=-1), mdp, rewards)
    np.testing.assert_array_equal(one_run, errors[0, 0, 1, -1])


def test_each_instance_may_have_its_own_model():
    other = ej.MDP.from_arrays(P[:, ::-1], np.zeros(3), 2)
    one = result_of(counts([0, 7, 3], [0, 1, 3]))
    both = xr.concat([one, one.assign_coords(instance=["other"])], "instance")
    np.testing.assert_allclose(ej.planning_error(both, [MDP, other], PAYS).squeeze(), [[0, 0], [0.5, 5]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda result, mdp, pays: (result[["regret"]], mdp, pays), "record='transitions'"),
        (lambda result, mdp, pays: (result["transitions"], mdp, pays), "the whole Dataset"),
        (lambda result, mdp, pays: (result.isel(state=0), mdp, pays), "no dimension 'state'"),
        (lambda result, mdp, pays: (result.isel(state=[0]), mdp, pays), "only some steps, states or actions"),
        (lambda result, mdp, pays: (result, mdp, pays[0]), r"shape \(3, 2\); .* rewards\[None\]"),
        (lambda result, mdp, pays: (result, mdp, pays * np.nan), r"rewards\[0, 0, 0\] is nan"),
        (lambda result, mdp, pays: (result, MDP, pays), "fork is not the label"),
        (lambda result, mdp, pays: (result, [mdp], pays), "one for each"),
        (lambda result, mdp, pays: (result.isel(instance=0), "chain", pays), "needs an MDP"),
        (
            lambda result, mdp, pays: (result.isel(instance=0), ej.envs.garnet(3, 2, 3, 3, seed=1), pays),
            "optimal_value",
        ),
    ],
)
def test_bad_input_is_refused_by_name(simulated, change, message):
    (mdp, _), result = simulated
    with pytest.raises(ej.InputError, match=message):
        ej.planning_error(*change(result, mdp, np.ones((1, 3, 2))))


def test_pooled_counts_of_a_stage_dependent_model_are_refused():
    staged = ej.MDP.from_arrays([P, P], np.zeros(3), layout="HSAS")
    with pytest.raises(ej.InputError, match="not by step"):
        ej.planning_error(result_of(counts([0, 7, 3], [0, 1, 3])), staged, PAYS)


def test_a_reward_free_run_that_has_stopped_plans_every_reward_within_its_accuracy():
    mdp = ej.envs.garnet(3, 2, 3, 3)
    options = {"leap": 0.1, "stop_at": 0.1, "checkpoints": [3, 10**14], "record": "transitions", "progress": False}
    result = ej.simulate(ej.agents.RFExpress(), mdp, 10**14, 4, **options)
    errors = ej.planning_error(result, mdp, np.random.default_rng(0).random((200, 3, 3, 2))).max("reward")
    assert "step" in result["transitions"].dims and np.isfinite(result["stopped_at"]).all()
    assert errors.isel(episode=-1).max() <= 0.1 < errors.isel(episode=0).min()


@pytest.mark.parametrize("dim", PAIR)
def test_states_and_actions_are_read_by_their_numbers_in_any_order(dim):
    result = result_of(counts([0, 7, 3], [0, 1, 3]), counts([0, 1, 3], [0, 2, 2]))
    result = result.assign_coords({dim: range(result.sizes[dim])})
    errors = ej.planning_error(result.sortby(dim, ascending=False), MDP, PAYS)
    np.testing.assert_allclose(errors.squeeze(), [[0, 0], [0.5, 5]])
    with pytest.raises(ej.InputError, match="only some steps, states or actions"):
        ej.planning_error(result.isel({dim: [0] * result.sizes[dim]}), MDP, PAYS)
