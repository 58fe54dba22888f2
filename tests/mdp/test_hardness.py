import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import euler_jax as ej
from tests.mdp.strategies import quick, tables


def by_definition(P, R, mdp, reachable):
    """Each measure by plain loops over dense tables."""
    (states, actions, _), horizon, (low, high) = P.shape, mdp.horizon, mdp.reward_range
    discount, last = mdp.discount, np.zeros(states) if mdp.terminal_reward is None else mdp.terminal_reward

    def draws(s, a):
        """Every (probability, successor, reward paid)."""
        for to in np.flatnonzero(P[s, a]):
            share = (R[s, a, to] - low) / (high - low)
            pays = [(share, high), (1 - share, low)] if mdp.reward_noise == "bernoulli" else [(1, R[s, a, to])]
            yield from ((P[s, a, to] * chance, to, pay) for chance, pay in pays if chance > 0)

    def variance(chances, values):
        return np.average((np.array(values) - np.average(values, weights=chances)) ** 2, weights=chances)

    def luckiest(s, steps):
        if not steps:
            return last[s]
        return max(pay + discount * luckiest(to, steps - 1) for a in range(actions) for _, to, pay in draws(s, a))

    V, Q = np.zeros((horizon + 1, states)), np.zeros((horizon, states, actions))
    V[-1] = discount**horizon * last
    for t in reversed(range(horizon)):
        Q[t] = (P * (discount**t * R + V[t + 1])).sum(axis=-1)
        V[t] = Q[t].max(axis=-1)
    here = set(np.flatnonzero(mdp.start)) if reachable else set(range(states))
    found = {"max_return": [luckiest(s, horizon) for s in here]}
    for t in range(horizon):
        found.setdefault("value_range", []).append(np.ptp(V[t, list(here)]))
        for s in here:
            for a in range(actions):
                chances, successors, pays = zip(*draws(s, a), strict=True)
                pays, following = discount**t * np.array(pays), V[t + 1, list(successors)]
                found.setdefault("reward_variance", []).append(variance(chances, pays))
                found.setdefault("q_star", []).append(variance(chances, pays) + variance(chances, following))
                found.setdefault("successor_range", []).append(np.ptp(following))
                found.setdefault("max_gap", []).append(V[t, s] - Q[t, s, a])
        here = set(np.flatnonzero(P[list(here)].sum(axis=(0, 1)))) if reachable else here
    least = min((gap for gap in found["max_gap"] if gap > 1e-12), default=math.inf)
    return {name: max(values) for name, values in found.items()} | {"min_gap": least}


@quick
@given(
    tables().filter(lambda table: np.count_nonzero(table[0][0]) ** table[2]["horizon"] < 1000),
    st.sampled_from([1, 0.7]),
    st.sampled_from([0, 5]),
)
def test_every_measure_equals_its_definition(table, discount, last):
    P, R, options = table
    terminal_reward = last * np.cos(np.arange(len(P)))
    mdp = ej.MDP.from_arrays(P, R, layout="SAS", discount=discount, terminal_reward=terminal_reward, **options)
    hard = ej.hardness(mdp)
    for measures, reachable in ((hard, False), (hard.reachable, True)):
        expected = by_definition(P, R, mdp, reachable)
        assert {name: getattr(measures, name) for name in expected} == pytest.approx(expected, abs=1e-11)


@quick
@given(tables())
def test_q_star_is_at_most_a_quarter_of_phi_squared_plus_the_reward_variance(table):
    hard = ej.hardness(ej.MDP.from_arrays(*table[:2], layout="SAS", **table[2]))
    for each in (hard, hard.reachable):
        assert each.q_star <= each.successor_range**2 / 4 + each.reward_variance + 1e-12
        assert each.successor_range <= each.value_range


@pytest.mark.parametrize(
    ("states", "value", "reachable", "everywhere", "staying"),
    [
        (5, 0.409600, 0.160000, 0.785705, 0.249201),
        (10, 0.387420, 0.090000, 0.442916, 0.111111),
        (20, 0.377354, 0.047500, 0.210526, 0.052632),
        (50, 0.371602, 0.019600, 0.081633, 0.020408),
    ],
)
def test_the_chain_has_its_reference_values(states, value, reachable, everywhere, staying):
    back, stay = (ej.hardness(ej.envs.chain(states, failure=failure)) for failure in ("back", "stay"))
    found = ej.solve(ej.envs.chain(states)).start_value, back.reachable.q_star, back.q_star, stay.q_star
    assert found == pytest.approx((value, reachable, everywhere, staying), abs=5e-7)
    assert stay.reachable.q_star == pytest.approx((1 - 1 / states) / states)
    assert (back.max_return, back.reachable.max_return) == (states, 1)


def test_gaps_are_blank_where_they_cannot_be_reached():
    hard = ej.hardness(ej.envs.fork(actions=2, horizon=2, gap=0.25))
    assert hard.gaps.tolist() == [[[0.25, 0], [0, 0], [0, 0]], [[0, 0]] * 3]
    np.testing.assert_array_equal(hard.reachable.gaps[..., 0], [[0.25, np.nan, np.nan], [np.nan, 0, 0]])


def test_the_terms_are_those_worked_by_hand():
    """S = 3, A = 3, H = 4 and K = 100, so S A T = 60^2. Q* = 9/4, G = 4 and Phi = 3."""
    terms = ej.hardness(ej.envs.fork(actions=3, horizon=4, keeps_paying=True)).terms([100, 400])
    lower = math.sqrt(3) * 9 * 16 * (math.sqrt(3) + 2)
    expected = {"variance": 90, "return": 120, "worst_case": 120, "successor_range": 60 * math.sqrt(10)}
    assert terms.keys() == {*expected, "lower_order", "theorem", "inverse_gaps", "gap_dependent"}
    for name, first in expected.items():
        np.testing.assert_allclose(terms[name], [first, 2 * first])
    np.testing.assert_allclose([terms["lower_order"], terms["theorem"]], [[lower, lower], [lower + 90, lower + 180]])


def test_the_gap_terms_are_those_worked_by_hand():
    """State 0 has the gaps 0, 1/4 and 1/2 at both steps. State 1, whose gaps are smaller, cannot be reached."""
    P, R = np.eye(2)[:, None].repeat(3, axis=1), [[0.75, 0.5, 0.25], [0.5, 0.49, 0.48]]
    hard = ej.hardness(ej.MDP.from_arrays(P, R, 2, start=0))
    M = (2 * 3 * 2) ** 2
    factor = 2**3 * (4 + 2) + 2**3 * 1 * 4 + 2**4 * 6 * 2 * math.log(M * 2 * 4)
    for terms in (hard.terms([0, 100], delta=0.1), hard.reachable.terms([0, 100], delta=0.1)):
        assert terms["inverse_gaps"] == pytest.approx([0, 2 * (4 + 2) * math.log(100)])
        assert terms["gap_dependent"] == pytest.approx([0, factor * math.log(M * 200 / 0.1)])
    discounted = ej.hardness(ej.MDP.from_arrays(P, R, 2, start=0, discount=0.5)).terms(100)
    assert discounted["inverse_gaps"] == pytest.approx(1.5 * (4 + 2) * math.log(100))


def test_a_pair_that_is_optimal_at_some_step_counts_with_the_least_gap():
    """In state 0, staying pays 1/2, and leaving pays 3/4 and then nothing. Each is best at one of the two steps."""
    mdp = ej.MDP.from_arrays([[[1, 0], [0, 1]], [[0, 1], [0, 1]]], [[0.5, 0.75], [0, 0]], 2, layout="SAS")
    terms, M = ej.hardness(mdp).terms(100), (2 * 2 * 2) ** 2
    assert terms["inverse_gaps"] == pytest.approx((2 + 4) * math.log(100))
    factor = 2**3 * 4 / 0.25 + 2**4 * 4 * 2 * math.log(M * 2 / 0.25)
    assert terms["gap_dependent"] == pytest.approx(factor * math.log(M * 200 / 0.05))


def test_the_gap_terms_are_0_where_every_action_is_optimal():
    terms = ej.hardness(ej.envs.fork(gap=0)).terms(100)
    assert terms["inverse_gaps"] == terms["gap_dependent"] == 0


def test_a_constant_terminal_reward_or_a_discount_of_nearly_1_changes_no_term():
    P, R = ej.envs.garnet(5, 2, 3).to_arrays()
    plain = ej.hardness(ej.MDP.from_arrays(P, R, 6)).terms(1e4)
    for options in ({"terminal_reward": [10] * 5}, {"discount": 1 - 1e-12}):
        assert ej.hardness(ej.MDP.from_arrays(P, R, 6, **options)).terms(1e4) == pytest.approx(plain)


def test_the_range_of_a_discounted_return_takes_the_place_of_the_horizon():
    """The return ranges over 1 + 1/2 + 4/4, and S A K = 2 * 1 * 50."""
    mdp = ej.MDP.from_arrays([[[0, 1]], [[0, 1]]], [1, 1], 2, discount=0.5, terminal_reward=[3, 7])
    terms = ej.hardness(mdp).terms(50)
    assert (terms["worst_case"], terms["return"], terms["deterministic"]) == pytest.approx((25, 25, 2 * 2 * 2.5))


def test_the_theorem_takes_the_return_term_where_that_is_less():
    terms = ej.hardness(ej.envs.fork(actions=3, horizon=16)).terms(100)
    assert (terms["variance"], terms["theorem"] - terms["lower_order"]) == pytest.approx((60, 30))


def test_terms_scale_with_the_reward_units_and_ignore_a_shift():
    P, R = ej.envs.garnet(5, 2, 3).to_arrays()
    unit = ej.hardness(ej.MDP.from_arrays(P, R, 6)).terms(1e4)
    own = ej.hardness(ej.MDP.from_arrays(P, 30 * R - 10, 6, reward_range=(-10, 20))).terms(1e4)
    assert own == pytest.approx({name: 30 * term for name, term in unit.items()})


def test_proposition_1_is_offered_only_where_nothing_is_random():
    P = np.array([[[1, 0]], [[0.5, 0.5]]])
    hard = ej.hardness(ej.MDP.from_arrays(P, [0.5, 0], horizon=3, start=0))
    assert "deterministic" not in hard.terms(1) and hard.reachable.terms(1)["deterministic"] == 2 * 3**2
    noisy = ej.MDP.from_arrays(P, [0.5, 0], 3, start=0, reward_noise="bernoulli")
    assert not ej.hardness(noisy).reachable.deterministic


def test_a_negative_number_of_episodes_is_refused():
    with pytest.raises(ej.InputError, match=r"episodes\[1\] is -1"):
        ej.hardness(ej.envs.fork()).terms([1, -1])
