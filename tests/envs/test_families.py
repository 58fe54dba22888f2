"""Each family against values worked by hand or found elsewhere."""

import math

import gymnasium
import numpy as np
import pytest
import scipy.stats

import euler_jax as ej
from euler_jax import envs


def value(mdp):
    return ej.solve(mdp).start_value


def outcomes_of(mdp, state, action):
    """{(successor, reward): probability}"""
    table = mdp.outcomes
    own = table.pair == state * mdp.actions + action
    return dict(zip(zip(table.successor[own], table.reward[own], strict=True), table.probability[own], strict=True))


def test_the_river_swims_have_their_published_rows():
    osband, original = envs.river_swim(), envs.river_swim_original()
    assert outcomes_of(osband, 0, 0) == {(0, 0.005): 1} and outcomes_of(original, 0, 0) == {(0, 5): 1}
    assert outcomes_of(osband, 3, 1) == {(2, 0): 0.05, (3, 0): 0.6, (4, 0): 0.35}
    assert outcomes_of(osband, 5, 1) == {(4, 1): 0.4, (5, 1): 0.6}
    assert outcomes_of(original, 0, 1) == {(0, 0): 0.7, (1, 0): 0.3}
    assert outcomes_of(original, 3, 1) == {(2, 0): 0.1, (3, 0): 0.6, (4, 0): 0.3}
    assert outcomes_of(original, 5, 1) == {(4, 0): 0.7, (5, 10_000): 0.3}
    assert original.start.tolist() == [0, 0.5, 0.5, 0, 0, 0]
    assert ej.hardness(osband).q_star == pytest.approx(0.628794, abs=5e-7)


def test_the_chain_is_worth_the_better_of_its_two_ends():
    assert value(envs.chain(6, slip=0.5)) == 0.5**5
    assert value(envs.chain(6, slip=0.5, left_reward=0.5)) == 3


@pytest.mark.parametrize(("keeps_paying", "largest"), [(False, 0.5), (True, 4.5)])
def test_the_fork_sets_q_star_and_the_return(keeps_paying, largest):
    mdp = envs.fork(5, 10, chance=0.1, gap=0.05, reward=0.5, keeps_paying=keeps_paying, best=2)
    hard = ej.hardness(mdp).reachable
    found = value(mdp), hard.q_star, hard.max_return, hard.min_gap
    assert found == pytest.approx((0.15 * largest, 0.15 * 0.85 * largest**2, largest, 0.05 * largest))
    assert ej.solve(mdp).policy[0, 0] == 2


@pytest.mark.parametrize(("horizon", "duration", "ending"), [(4, None, 1 / 4), (32, None, 1 / 32), (32, 2, 1 / 2)])
def test_a_single_goal_pays_at_most_one_from_anywhere(horizon, duration, ending):
    mdp = envs.single_goal(3, 2, horizon, duration=duration)
    assert value(mdp) == pytest.approx(0.6 * (1 - (1 - ending) ** (horizon - 1)))
    assert ej.hardness(mdp).max_return == 1 and mdp.states == 5


def test_the_two_states_follow_their_recursion():
    chance, gap, difference, expected = 4 / 30, 0.03, 0, 0
    for _ in range(30):
        expected, difference = expected + (chance + gap) * difference, 1 + (1 - 2 * chance - gap) * difference
    assert value(envs.two_state(3, 30, gap=gap)) == pytest.approx(expected)


@pytest.mark.parametrize(("depth", "actions", "states"), [(1, 2, 3), (3, 2, 9), (3, 3, 15)])
def test_the_tree_has_one_best_leaf(depth, actions, states):
    mdp, paying = envs.tree(depth, actions, 10, gap=0.125), 10 - depth
    hard = ej.hardness(mdp).reachable
    assert (mdp.states, value(mdp), hard.q_star) == (states, paying * 0.625, paying**2 / 4)
    assert hard.min_gap == hard.max_gap == paying * 0.125


def test_the_best_leaf_is_reached_by_the_digits_of_its_number():
    policy = ej.solve(envs.tree(3, 3, best=1 * 9 + 0 * 3 + 2)).policy
    assert [policy[0, 0], policy[1, 2], policy[2, 7]] == [1, 0, 2]


@pytest.mark.parametrize("seed", range(3))
def test_every_wrong_action_in_a_deterministic_model_loses_the_gap(seed):
    mdp = envs.deterministic(7, 3, 8, gap=0.25, seed=seed)
    hard = ej.hardness(mdp)
    assert (value(mdp), hard.q_star, hard.min_gap, hard.max_gap, hard.deterministic) == (5, 0, 0.25, 0.25, True)
    assert np.isfinite(hard.reachable.gaps).any(axis=(0, 2)).all()


def test_a_bandit_has_a_small_successor_range_even_when_a_trap_widens_the_values():
    plain, trapped = (envs.contextual_bandit(5, 3, 20, gap=0.2, spread=0.5, trap=trap) for trap in (False, True))
    np.testing.assert_allclose(plain.to_arrays()[0], 1 / 5)
    for mdp, value_range in ((plain, 0.5), (trapped, 20 * 0.6 + 0.25)):
        hard = ej.hardness(mdp)
        assert (value(mdp), hard.successor_range, hard.value_range) == pytest.approx((12, 0.5, value_range))


def test_six_arms_has_its_published_rooms():
    mdp = envs.six_arms(horizon=2)
    P, R = mdp.to_arrays()
    np.testing.assert_allclose(P[0, range(6), range(1, 7)], [1, 0.15, 0.1, 0.05, 0.03, 0.01])
    assert R[1].tolist() == [50, 50, 50, 50, 0, 50] and (R[2:] == np.diag([0, 133, 300, 800, 1660, 6000])[1:]).all()
    assert (P[1:].argmax(axis=-1) == np.where(R[1:] > 0, np.arange(1, 7)[:, None], 0)).all()
    assert value(mdp) == pytest.approx(60)


def test_deep_sea_is_shuffled_by_instance_and_no_constant_action_solves_it():
    seas = envs.instances("deep_sea", 20, size=16)
    assert len({sea.fingerprint for sea in seas}) == 20

    def constant(sea, action):
        state, total = 0, 0
        for _ in range(16):
            (((state, reward), _),) = outcomes_of(sea, state, action).items()
            total += reward
        return total

    assert [value(sea) for sea in seas] == pytest.approx([0.99] * 20)
    assert max(constant(sea, action) for sea in seas for action in (0, 1)) <= 0
    plain = envs.deep_sea(16, shuffle=False)
    assert (constant(plain, 0), constant(plain, 1)) == pytest.approx((0, 0.99))


def test_stochastic_deep_sea_has_the_value_of_bsuites_step_rule():
    assert value(envs.deep_sea(10, stochastic=True)) == pytest.approx(0.380907, abs=5e-7)


@pytest.mark.parametrize(("states", "branching"), [(20, 3), (20, 15)])
def test_garnet_successors_are_distinct_and_uniform_with_flat_weights(states, branching):
    table = envs.garnet(states, 200, branching, rewarded=0.25).outcomes
    assert (np.diff(table.offsets) == branching).all()
    assert scipy.stats.chisquare(np.bincount(table.successor)).pvalue > 1e-3
    assert scipy.stats.kstest(table.probability[::branching], scipy.stats.beta(1, branching - 1).cdf).pvalue > 1e-3
    assert scipy.stats.binomtest(np.count_nonzero(table.reward[::branching]), states * 200, 0.25).pvalue > 1e-3


def test_dirichlet_rows_have_beta_marginals():
    P, _ = envs.dirichlet(5, 400, concentration=0.5).to_arrays()
    assert scipy.stats.kstest(P[..., 2].ravel(), scipy.stats.beta(0.5, 2).cdf).pvalue > 1e-3


def test_taxi_is_gymnasiums_table():
    assert envs.taxi().fingerprint == ej.MDP.from_gymnasium("Taxi-v4").fingerprint


def test_inventory_sells_the_lesser_of_stock_and_demand():
    mdp, none = envs.inventory(capacity=2, demand=1), math.exp(-1)
    assert outcomes_of(mdp, 0, 0) == {(0, 0): 1}
    assert outcomes_of(mdp, 1, 0) == pytest.approx({(1, -0.05): none, (0, 1): 1 - none})
    ordered = np.array([(*key, chance) for key, chance in outcomes_of(mdp, 1, 1).items()])
    np.testing.assert_allclose(ordered, [(0, -8.5, 1 - 2 * none), (1, -9.55, none), (2, -10.6, none)])


def test_the_mountain_car_policy_drives_gymnasiums_car_to_the_top():
    mdp, env = envs.mountain_car(60, 40), gymnasium.make("MountainCar-v0").unwrapped
    policy, expected = ej.solve(mdp).policy[0], 5 * (mdp.horizon - value(mdp))
    env.state, steps, arrived = (-0.5, 0.0), 0, False
    while not arrived and steps < 200:
        if steps % 5 == 0:
            action = policy[int((env.state[0] + 1.2) / 1.7 * 60) * 40 + min(int((env.state[1] + 0.07) / 0.14 * 40), 39)]
        steps, arrived = steps + 1, env.step(int(action))[2]
    assert arrived and steps == pytest.approx(expected, rel=0.15)


def test_the_pinball_needs_thrust_and_cannot_beat_its_top_speed():
    """The goal is 9 squares down and across, at no more than a square a step."""
    mdp = envs.pinball()
    assert ej.hardness(mdp).reachable.max_return <= mdp.horizon - 9
    assert value(mdp) > 70 > 2 * value(envs.pinball(thrust=0))


@pytest.mark.parametrize(("states", "actions", "depth"), [(4, 2, 1), (6, 2, 2), (10, 2, 3), (8, 2, 3), (9, 3, 3)])
@pytest.mark.parametrize("best", [None, 0])
def test_the_stage_dependent_lower_bound_pays_after_the_wait_and_the_tree(states, actions, depth, best):
    mdp = envs.hard_stage_dependent(states, actions, 12, 0.125, best=best)
    assert mdp.states == states and value(mdp) == (12 - 4 - depth) * 0.625


def test_the_stage_dependent_lower_bound_has_one_good_step_leaf_and_action():
    """Leave at step 2, the last of three; then the root at step 3, and the second leaf at step 4."""
    mdp = envs.hard_stage_dependent(6, 2, 9, 0.25)
    to_good, policy = mdp.to_arrays()[0][..., 4], ej.solve(mdp).policy
    assert np.argwhere(to_good == 0.75).tolist() == [[4, 3, 1]]
    assert policy[range(5), [0, 0, 0, 1, 3]].tolist() == [0, 0, 1, 1, 1]


def test_the_inventory_is_the_same_model_on_every_processor(monkeypatch):
    """NumPy's `exp` rounds differently with AVX-512."""
    before, exp = envs.inventory(capacity=10).fingerprint, np.exp
    monkeypatch.setattr(np, "exp", lambda x: np.nextafter(exp(x), 0))
    assert envs.inventory(capacity=10).fingerprint == before


@pytest.mark.parametrize("demand", [0.01, 20, 900])
def test_a_full_store_meets_a_poisson_demand_even_in_its_far_tail(demand):
    left = envs.inventory(300, demand=demand).to_arrays()[0][300, 0]
    expected = [*scipy.stats.poisson.pmf(range(300), demand), scipy.stats.poisson.sf(299, demand)]
    np.testing.assert_allclose(left[::-1], expected, rtol=1e-10, atol=1e-300)
