import sys
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit

import euler_jax as ej
from tests.mdp.people import P, R, close, optimum, value


class Coin(gymnasium.Env):
    """State 0 pays 5 and ends, or pays -1 and goes on."""

    def __init__(self, table=None):
        self.observation_space, self.action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(1)
        self.P = table or [[[(0.5, 0, 5, True), (0.5, np.int64(0), -1, False)]], [[(1, 1, 2, False)]]]


def listed(*flag):
    return {s: {a: [(P[s, a, to], to, R[s, a], *flag) for to in range(3)] for a in range(2)} for s in range(3)}


@pytest.mark.parametrize(
    ("identity", "horizon", "worth", "bounds"),
    [
        ("FrozenLake-v1", 100, 0.7441902878292697, (0, 1)),
        ("FrozenLake8x8-v1", 200, 0.9132201502016296, (0, 1)),
        ("CliffWalking-v1", 50, -13, (-100, 0)),
        ("Taxi-v4", 200, 7.93, (-10, 20)),
    ],
)
def test_the_standard_tables_have_the_values_that_pymdptoolbox_finds(identity, horizon, worth, bounds):
    mdp = ej.MDP.from_gymnasium(gymnasium.make(identity), horizon=horizon)
    assert ej.solve(mdp).start_value == pytest.approx(worth, rel=1e-12) and mdp.reward_range == bounds


def test_an_id_brings_its_time_limit_and_takes_options():
    by_id = ej.MDP.from_gymnasium("FrozenLake-v1", is_slippery=False)
    made = ej.MDP.from_gymnasium(gymnasium.make("FrozenLake-v1", is_slippery=False, render_mode="ansi"))
    assert by_id.horizon == 100 and ej.solve(by_id).start_value == 1 and by_id.fingerprint == made.fingerprint
    assert by_id.label == made.label == "FrozenLake-v1(is_slippery=False)"
    assert ej.MDP.from_gymnasium("FrozenLake-v1", 100).label == "FrozenLake-v1"
    assert ej.MDP.from_gymnasium("FrozenLake-v1", 7).label == "FrozenLake-v1(horizon=7)"


def test_outcomes_with_one_successor_keep_their_different_rewards():
    """Up from the start slips into the cliff, or into the edge: both return to the start."""
    outcomes = ej.MDP.from_gymnasium("CliffWalkingSlippery-v1", 5).outcomes
    up = outcomes.pair == 36 * 4
    assert list(zip(outcomes.successor[up], outcomes.reward[up], strict=True)) == [(24, -1), (36, -100), (36, -1)]
    hard = ej.hardness(ej.MDP.from_gymnasium("CliffWalkingSlippery-v1", 1))
    assert hard.q_star == pytest.approx(99**2 * 2 / 9)


def test_the_optimal_policy_earns_its_value_in_the_live_environment():
    env = gymnasium.make("FrozenLake-v1", max_episode_steps=30)
    solution, wins, episodes = ej.solve(ej.MDP.from_gymnasium(env)), 0, 1500
    env.reset(seed=0)
    for _ in range(episodes):
        state, _ = env.reset()
        for actions in solution.policy:
            state, reward, terminated, _, _ = env.step(int(actions[state]))
            wins += reward
            if terminated:
                break
    assert wins / episodes == pytest.approx(solution.start_value, abs=4 * 0.5 / episodes**0.5)


def test_any_environment_with_a_table_is_read():
    mdp = ej.MDP.from_gymnasium(Coin(), 2, start=[0.5, 0.5], reward_range=(-5, 5))
    assert ej.solve(mdp).values[0].tolist() == [2 + 0.5 * 2, 4, 0]
    assert mdp.start.tolist() == [0.5, 0.5, 0] and mdp.reward_range == (-5, 5)


def test_no_state_is_added_where_nothing_terminates():
    assert ej.MDP.from_gymnasium(Coin([[[(1, 1, 0, False)]]] * 2), 2, start=0).states == 2


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (lambda: "CartPole-v1", {}, "no transition table.*Learner"),
        (lambda: gymnasium.make("Blackjack-v1"), {}, "no transition table.*Learner"),
        (lambda: "Taxi-v4", {"fickle_passenger": True}, "fickle_passenger acts outside the table"),
        (lambda: gymnasium.wrappers.ClipReward(gymnasium.make("Taxi-v4"), -1, 1), {}, "wrapper ClipReward"),
        (lambda: "CliffWalking-v1", {}, "sets no horizon"),
        (lambda: "FrozenLak-v1", {}, "Did you mean: `FrozenLake`"),
        (lambda: "FrozenLake-v1", {"slippery": False}, "did you mean 'is_slippery'"),
        (lambda: "FrozenLake-v1", {"is_slippery": "no"}, "must be true or false"),
        (lambda: "FrozenLake-v1", {"map_name": "9x9"}, r"could not make FrozenLake-v1\(map_name=9x9\)"),
        (lambda: "Taxi-v4", {"reward_range": (0, 1)}, "outside reward_range"),
        (Coin, {"is_slippery": False}, "pass its id"),
        (Coin, {"horizon": 2}, "no initial_state_distrib; pass start"),
        (lambda: Coin([[[(1, 2, 0, False)]]] * 2), {}, r"P\[0\]\[0\] leads to 2"),
        (lambda: Coin([[[(1, 0)]]] * 2), {}, r"P\[0\]\[0\] is missing or malformed"),
        (
            lambda: Coin([[[(1, 0, 0, False)]], [[(0.9, 0, 0, True)]]]),
            {"horizon": 2, "start": 0},
            r"P\[1\]\[0\] sums to 0.9",
        ),
        (lambda: "FrozenLake-v1", {"map_name": None}, r"map_name=None\) has another table each time"),
        (lambda: "FrozenLake-v1", {"max_episode_steps": 5, "horizon": 6}, "pass only one"),
        (lambda: Coin({0: {0: [(1, 0, 0)], 1: [(1, 0, 9)]}}), {}, "P has the action 1, but they are from 0 to 0"),
        (lambda: Coin([[[(1, 0, 0)]]]), {}, r"P\[1\] is missing"),
        (lambda: SimpleNamespace(P={"home": {"go": [(1, "hoem", 0)]}}), {}, "did you mean 'home'"),
        (lambda: SimpleNamespace(P=listed(), isd=np.ma.masked_equal([1, 0, 0], 0)), {}, "isd has masked"),
        (lambda: 3, {}, "has no attribute P; .* a Gymnasium environment"),
    ],
)
def test_what_a_table_cannot_show_is_refused(env, options, message):
    with pytest.raises(ej.InputError, match=message):
        ej.MDP.from_gymnasium(env(), **options)


def test_without_gymnasium_the_message_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    with pytest.raises(ej.InputError, match=r"\[gymnasium\]"):
        ej.MDP.from_gymnasium("Taxi-v4")


def test_the_shortest_time_limit_is_the_horizon():
    assert ej.MDP.from_gymnasium(TimeLimit(gymnasium.make("FrozenLake-v1"), 1000)).horizon == 100
    assert ej.MDP.from_gymnasium(TimeLimit(Coin(), 5), start=0).horizon == 5
    mdp = ej.MDP.from_gymnasium("FrozenLake-v1", max_episode_steps=25)
    assert (mdp.horizon, mdp.label) == (25, "FrozenLake-v1(max_episode_steps=25)")


def test_a_plain_object_may_have_three_part_outcomes_and_an_isd():
    env = SimpleNamespace(
        P=[list(each.values()) for each in listed().values()], nS=np.int64(3), nA=2, isd=[0, 0.25, 0.75]
    )
    assert value(ej.MDP.from_gymnasium(env, 5, discount=0.5)) == close(env.isd @ optimum(P, R, 5, 0.5))


def test_a_wrapper_may_publish_the_table():
    env = gymnasium.Wrapper(gymnasium.make("CartPole-v1", max_episode_steps=5))
    env.P, env.observation_space = listed(np.False_), gymnasium.spaces.Discrete(3)
    assert value(ej.MDP.from_gymnasium(env, start=0)) == close(optimum(P, R, 5)[0])


def test_an_empty_pair_is_unavailable_and_an_empty_state_ends_the_episode():
    table = {0: {0: [], 1: [(0.9, 0, -1), (0.1, 1, -1), (1 - 0.9 - 0.1, 0, 0)]}, 1: {0: [], 1: []}}
    mdp = ej.MDP.from_gymnasium(SimpleNamespace(P=table), 3, start=0, known_end=True)
    assert value(mdp) == close(-1 - 0.9 - 0.81) and mdp.ends.tolist() == [False, True]


def test_states_and_actions_that_are_not_integers_become_names():
    table = {(0, 0): {"east": [(1, (0, 1), 1)]}, (0, 1): {"west": [(1, np.zeros(2, int), 2)], "out": [(1, "sea", 2.5)]}}
    env = SimpleNamespace(P=table, isd={(0, 0): 1})
    mdp = ej.MDP.from_gymnasium(env, 3)
    assert (mdp.state_names, mdp.action_names) == (("(0, 0)", "(0, 1)", "sea"), ("east", "west", "out"))
    assert value(mdp) == 1 + 2 + 1 and value(ej.MDP.from_gymnasium(env, 3, start=(0, 1))) == 2 + 1 + 2.5
