"""The grid of the UCBMQ paper, in which the goal ends an episode and the agent is not told."""

import itertools

import numpy as np
import pytest

import euler_jax as ej
from experiments import ucbmq_grid


@pytest.mark.parametrize(
    ("label", "same"), [("Greedy-UCBVI", True), ("UCBMQ", True), ("OptQL", True), ("UCBVI", False)]
)
@pytest.mark.slow
def test_playing_on_in_the_goal_changes_only_ucbvis_values(label, same):
    grid = ej.envs.open_grid(2, 2, 6, at_goal="stay")
    stopping, staying = (ej.Learner(ucbmq_grid.AGENTS[label], 4, 4, 6, 200) for _ in range(2))
    for states, actions, rewards in itertools.islice(ucbmq_grid.played(stopping, grid, 0), 200):
        assert rewards.sum() == (len(actions) < 6 or states[-2] == 3)
        rest = (0, 6 - len(actions))
        staying.observe(np.pad(states, rest, "edge"), np.pad(actions, rest, "wrap"), np.pad(rewards, rest, "edge"))
    one, other = stopping.plan(), staying.plan()
    assert (np.array_equal(one.upper, other.upper) and np.array_equal(one.policy[:, :3], other.policy[:, :3])) == same


@pytest.mark.parametrize(("horizon", "unpaid"), [(1, [1, 2, 3, 4]), (2, [1, 2, 2, 2])])
def test_both_ways_count_an_episode_that_is_not_paid(horizon, unpaid):
    """Two cells, the second being the goal. Reaching it with the last move pays nothing.

    With two steps, left after one try is worth 1 + 2, which ties with an untried action. After two it is worth less, so
    UCBVI goes right, is paid, and goes right again.
    """
    agent, grid, stops = ucbmq_grid.AGENTS["UCBVI"], ej.envs.open_grid(1, 2, horizon, at_goal="stay"), np.arange(1, 5)
    assert ucbmq_grid.unpaid_in_learner(agent, grid, 0, stops).tolist() == unpaid
    assert ucbmq_grid.unpaid_in_simulate(agent, grid, 1, stops).tolist() == [unpaid]
