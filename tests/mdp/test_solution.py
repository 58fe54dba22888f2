import itertools

import numpy as np
import pytest
from hypothesis import given

import euler_jax as ej
from tests.mdp.strategies import quick, tables


def evaluate(P, R, policy):
    values, states = np.zeros(len(P)), np.arange(len(P))
    for actions in policy[::-1]:
        values = (P[states, actions] * (R[states, actions] + values)).sum(axis=-1)
    return values


def test_river_swim_has_the_values_that_pymdptoolbox_finds():
    solution = ej.solve(ej.envs.river_swim())
    assert solution.start_value == pytest.approx(3.3972639591508393, rel=1e-14)
    expected = [4.052650629, 5.301867901, 6.678366885, 8.094000271, 9.521444521]
    np.testing.assert_allclose(solution.values[0, 1:], expected, atol=1e-9)


@quick
@given(tables().filter(lambda table: table[0].shape[1] ** (len(table[0]) * table[2]["horizon"]) <= 1000))
def test_the_solution_is_the_best_of_all_policies(table):
    P, R, options = table
    mdp = ej.MDP.from_arrays(P, R, layout="SAS", **options)
    every = itertools.product(range(mdp.actions), repeat=mdp.horizon * mdp.states)
    best = np.max([evaluate(P, R, np.reshape(policy, (mdp.horizon, -1))) for policy in every], axis=0)
    solution = ej.solve(mdp)
    np.testing.assert_allclose(solution.values[0], best, atol=1e-12)
    np.testing.assert_allclose(evaluate(P, R, solution.policy), best, atol=1e-12)
    assert solution.start_value == pytest.approx(mdp.start @ best)


def test_actions_that_tie_only_after_rewards_cancel_have_no_gap():
    """Action 0 pays -0.3 and then 0.3; action 1 pays -0.3 and then 0.1 + 0.2, which rounds higher."""
    P = np.eye(4)[[[1, 2], [3, 3], [3, 3], [3, 3]]]
    mdp = ej.MDP.from_arrays(P, [-0.3, 0.3, 0.1 + 0.2, 0], horizon=2, reward_range=None)
    assert ej.solve(mdp).policy[0, 0] == 0 and ej.hardness(mdp).max_gap == 0


def test_a_huge_penalty_does_not_hide_a_small_gap():
    mdp = ej.MDP.from_arrays(np.ones((1, 3, 1)), [[1, 1 + 1e-9, -1e12]], horizon=50, reward_range=None)
    assert (ej.solve(mdp).policy == 1).all()


@pytest.mark.parametrize("call", [ej.solve, ej.hardness])
def test_what_is_not_a_model_is_refused(call):
    with pytest.raises(ej.InputError, match="got a str; it needs an MDP"):
        call("river_swim")
