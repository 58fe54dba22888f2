import json
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import euler_jax as ej
from euler_jax.agents import Euler
from tests import oracle
from tests.models import Accountant, Fixed, H, deterministic, one_run


def logged(count, seed=0):
    rng = np.random.default_rng(seed)
    return rng.integers(3, size=(count, H + 1)), rng.integers(2, size=(count, H)), rng.random((count, H))


def learner(agent=None, **options):
    return ej.Learner(agent or Euler(bonus_scale=0.02), states=3, actions=2, horizon=H, episodes=1000, **options)


def assert_same_plan(one, other):
    assert_array_equal(one.policy, other.policy)
    assert_allclose(one.upper, other.upper, rtol=1e-12)
    assert_allclose(one.lower, other.lower, rtol=1e-12)


def test_a_live_learner_plays_as_the_simulation_does():
    (P, R), agent, starts = deterministic(3), Euler(bonus_scale=0.02), [0, 2, 1, 1, 3]
    mdp = ej.MDP.from_arrays(P, R, H, start_sequence=starts)
    run = one_run(ej.simulate(agent, mdp, 100, 1, checkpoints=range(1, 101), record="all"))
    live = ej.Learner(agent, 4, 2, H, 100)
    for k, played in enumerate(run["policy"].values):
        assert_array_equal(live.plan().policy, played)
        live.observe(*oracle.play(P, R, played, starts[k % 5], np.random.default_rng(0)))


def test_episodes_teach_the_same_one_by_one_or_in_any_batch_shape():
    data, single, batched = logged(60), learner(), learner()
    for episode in zip(*data, strict=True):
        single.observe(*episode)
    batched.observe(*(array.reshape(6, 10, -1) for array in data))
    batched.observe(*(array[:0] for array in data))
    assert single.observed == batched.observed == 60
    assert_same_plan(single.plan(), batched.plan())


def test_bounds_are_in_the_users_units():
    (states, actions, rewards), unit, own = logged(200), learner(), learner(reward_range=(-5, 15))
    unit.observe(states, actions, rewards)
    own.observe(states, actions, 20 * rewards - 5)
    for name in ("upper", "lower"):
        assert_allclose(getattr(own.plan(), name), 20 * getattr(unit.plan(), name) - 5 * np.c_[H:-1:-1], atol=1e-12)


def test_after_an_early_end_every_step_pays_zero():
    """Action 0 ends the episode for -3. Action 1 stays for -1, which is better only with under 3 steps to go."""
    agent = ej.Learner(Euler(bonus_scale=0), states=1, actions=2, horizon=5, episodes=9, reward_range=(-3, 0))
    agent.observe([[0, 0, 0]] * 2, [[1, 0]] * 2, [[-1, -3]] * 2)
    plan = agent.plan()
    assert_allclose(plan.upper[:, 0], [-3, -3, -3, -2, -1, 0], atol=1e-12)
    assert_allclose(plan.lower, plan.upper, atol=1e-12)
    assert plan.policy[[0, 1, 3, 4], 0].tolist() == [0, 0, 1, 1]


def test_a_log_that_was_cut_off_is_not_an_ending():
    agent = ej.Learner(Euler(bonus_scale=0), states=1, actions=1, horizon=5, episodes=9)
    agent.observe([0, 0, 0], [0, 0], [0.5, 0.5], terminated=False)
    assert_allclose(agent.plan().upper[:, 0], [2.5, 2, 1.5, 1, 0.5, 0])


def test_padding_past_an_episodes_length_is_not_read():
    (states, actions, rewards), lengths = logged(40), np.arange(40) % H + 1
    padded, ragged = learner(), learner()
    for k, n in enumerate(lengths):
        ragged.observe(states[k, : n + 1], actions[k, :n], rewards[k, :n])
        states[k, n + 1 :], actions[k, n:], rewards[k, n:] = -1, 99, np.nan
    padded.observe(states, actions, rewards, lengths=lengths)
    assert_same_plan(padded.plan(), ragged.plan())


def test_the_seed_fixes_random_ties():
    def policy(seed):
        return learner(Euler(tie_break="random"), seed=seed).plan().policy

    assert_array_equal(policy(1), policy(1))
    assert (policy(1) != policy(2)).any()


def test_a_random_policy_gives_its_probabilities_and_a_draw_from_them():
    probabilities = np.tile([0.25, 0.75], (40, 50, 1))
    plan = ej.Learner(Fixed.playing(probabilities), 50, 2, 40, 10).plan()
    assert_array_equal(plan.probabilities, probabilities)
    assert abs(plan.policy.mean() - 0.75) < 4 * np.sqrt(0.25 * 0.75 / 2000)
    assert np.isnan(plan.upper).all()
    assert_array_equal(learner().plan().probabilities, np.tile([1, 0], (H, 3, 1)))


def test_a_general_agent_learns_from_short_episodes():
    agent = learner(Accountant())
    agent.observe([[0, 2, 1], [2, 2, 0]], [[1, 1], [1, 0]], [[0.5, 0.25], [1, 0]])
    assert agent.plan().upper[0, 0] == 1.75 and agent.plan().lower[0].tolist() == [1, 0, 2]


@pytest.mark.parametrize(("agent", "ours"), [(Euler(bonus_scale=0.1, tie_break="random"), True), (Accountant(), False)])
def test_saving_and_loading_changes_nothing(tmp_path, agent, ours):
    original = learner(agent, seed=2**62 + 1, reward_range=(-1, 2))
    for round_ in range(3):
        original.save(tmp_path / "learner.nc", overwrite=True)
        loaded = ej.Learner.load(tmp_path / "learner.nc", agent=None if ours else agent)
        for each in (original, loaded):
            each.observe(*logged(30, round_), lengths=np.arange(30) % H + 1)
        assert loaded.observed == original.observed
        assert_same_plan(loaded.plan(), original.plan())


def test_loading_needs_the_users_own_agent_and_no_other(tmp_path):
    learner(Accountant()).save(tmp_path / "learner.nc")
    with pytest.raises(ej.InputError, match="pass it as agent="):
        ej.Learner.load(tmp_path / "learner.nc")
    with pytest.raises(ej.InputError, match=r"not accountant\(weight=2.0\)"):
        ej.Learner.load(tmp_path / "learner.nc", agent=Accountant(weight=2))
    with pytest.raises(ej.InputError, match="holds a euler_jax learner; name a saved result"):
        ej.load(tmp_path / "learner.nc")


@pytest.mark.parametrize(
    ("episode", "message"),
    [
        (([0, 3], [0], [0]), r"states\[1\] is 3; it must be a whole number from 0 to 2"),
        (([0, 1], [0.5], [0]), r"actions\[0\] is 0.5"),
        (([[0, 1], [0, 1]], [[0], [0]], [[0], [2]]), r"rewards\[1, 0\] is 2; that is outside reward_range \(0, 1\)"),
        (([0, 1], [0], [np.nan]), r"rewards\[0\] is nan"),
        (([0], [0], [0]), r"shapes \(1,\), \(1,\) and \(1,\)"),
        (([0] * 6, [0] * 5, [0] * 5), "with n from 1 to the horizon, 4"),
        (([[0, 1], [0]], [[0], []], [[0], []]), "rows of equal length"),
    ],
)
def test_a_bad_episode_is_named_and_nothing_is_learnt(episode, message):
    agent = learner()
    with pytest.raises(ej.InputError, match=message):
        agent.observe(*episode)
    assert agent.observed == 0


def test_an_ending_needs_zero_in_the_reward_range():
    with pytest.raises(ej.InputError, match="after which each step pays 0"):
        learner(reward_range=(1, 2)).observe([0, 1], [0], [1.5])


def test_an_ending_needs_zero_among_the_terminal_rewards():
    with pytest.raises(ej.InputError, match="give the terminal state a terminal_reward of 0"):
        learner(terminal_reward=[1, 2, 3]).observe([0, 1], [0], [0.5])


@pytest.mark.parametrize(("observed", "told"), [(10, 10), (11, 40), (20, 40), (21, 240), (100, 3200)])
def test_past_its_planned_episodes_the_agent_is_told_a_k_that_covers_them(observed, told):
    """For K = 10, the episodes after j doublings are told j (j + 1) 2^j K."""
    late, planned = (ej.Learner(Euler(bonus_scale=0.01), 1, 1, 1, episodes) for episodes in (10, told))
    for each in (late, planned):
        each.observe(np.zeros((observed, 2)), np.zeros((observed, 1)), np.full((observed, 1), 0.5))
    assert 0 < late.plan().certificate < 1
    assert_same_plan(late.plan(), planned.plan())


def test_a_general_agent_is_told_the_same_k_whether_episodes_come_singly_or_together():
    class Adder(Accountant):
        def update(self, memory, episode, setting):
            return memory | {"reward": memory["reward"] + setting.planned_episodes}

    together = ej.Learner(Adder(), 3, 2, H, episodes=2)
    together.observe(*logged(5))
    assert together.plan().upper[0, 0] == 2 + 2 + 8 + 8 + 48


def test_the_certificate_covers_every_first_state_unless_the_start_is_given():
    for start, weigh in ((None, np.max), ([0.5, 0, 0.5], lambda widths: (widths[0] + widths[2]) / 2)):
        each = learner(start=start, reward_range=(-1, 2))
        each.observe(*logged(200))
        plan = each.plan()
        assert plan.certificate == pytest.approx(weigh(plan.upper[0] - plan.lower[0]))


@pytest.mark.parametrize("agent", [Euler(bonus_scale=0.002), Accountant(), ej.agents.MVP(bonus_scale=1e-4)])
def test_a_pickled_learner_goes_on_as_the_original_does(agent):
    original = learner(agent, discount=0.9)
    original.observe(*logged(30))
    copy = pickle.loads(pickle.dumps(original))
    for each in (original, copy):
        each.observe(*logged(30, seed=1))
    assert_same_plan(copy.plan(), original.plan())


def test_a_file_keeps_the_stopping_time_and_the_known_rewards(tmp_path):
    """With no bonus, one arm is certified once both have been seen twice."""
    agent = Euler(bonus_scale=0, known_rewards=True)
    saved = ej.Learner(agent, 1, 2, 1, 10, start=0, stop_at=0.1, mean_rewards=[[3, 7]], reward_range=(0, 10))
    for action in (0, 0, 1, 1, 1):
        assert (saved.stopped_at == math.inf) == (saved.observed < 4)
        saved.observe([0, 0], [action], [0])
        saved.plan()
    saved.save(tmp_path / "learner.nc")
    loaded = ej.Learner.load(tmp_path / "learner.nc")
    assert (loaded.plan().upper[0, 0], loaded.stopped_at) == (pytest.approx(7), 4)


@pytest.mark.parametrize("name", ["euler_v1", "ucbvi_v2", "own_agent_v2"])
def test_a_learner_that_an_earlier_release_saved_makes_the_plan_that_it_made(name):
    folder = Path(__file__).parent / "fixtures" / "learners"
    loaded = ej.Learner.load(folder / f"{name}.nc", agent=Accountant() if name.startswith("own") else None)
    assert loaded.observed == 300
    for field, expected in json.loads((folder / "plans.json").read_text())[name].items():
        assert_allclose(getattr(loaded.plan(), field), expected, atol=1e-8)


ALLOWED = np.array([[0, 1], [1, 1], [1, 0]], bool)


@pytest.mark.parametrize(
    "options",
    [
        {"available": ALLOWED, "stage_dependent": True, "reward_noise": "gaussian"},
        {"discount": 0.5, "terminal_reward": [1, 0, -2], "start": [0.5, 0.5, 0]},
    ],
)
def test_a_file_keeps_the_task_and_a_later_format_is_refused(options, tmp_path):
    (states, _, rewards), saved = logged(200), learner(**options)
    data = states, ALLOWED.argmax(axis=1)[states[:, :-1]], rewards - ("reward_noise" in options) / 10
    saved.observe(*data)
    saved.save(path := tmp_path / "learner.nc")
    assert xr.load_dataset(path).attrs["format_version"] == 3
    loaded = ej.Learner.load(path)
    for each in (saved, loaded):
        each.observe(*data)
    assert_same_plan(saved.plan(), loaded.plan())
    xr.load_dataset(path).assign_attrs(format_version=4).to_netcdf(later := tmp_path / "later.nc", engine="h5netcdf")
    with pytest.raises(ej.InputError, match="has format version 4"):
        ej.Learner.load(later)


def test_an_unavailable_action_is_refused_unless_it_is_padding():
    masked = learner(available=[ALLOWED, ALLOWED, ALLOWED[::-1], ALLOWED])
    episodes = np.zeros((2, H + 1)), [[1, 1, 0, 1], [1, 1, 1, 1]], np.zeros((2, H))
    with pytest.raises(ej.InputError, match=r"actions\[1, 2\] is 1, .* in state 0 at step 2; it must be one of \[0\]"):
        masked.observe(*episodes)
    masked.observe(*episodes, lengths=[4, 2])
    assert masked.observed == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"available": ALLOWED.T}, r"available has shape \(2, 3\); it must be \[S, A\] = \(3, 2\)"),
        ({"available": 0.5 * ALLOWED}, r"available\[0, 1\] is 0.5"),
        ({"available": [[1, 1], [0, 0], [1, 1]]}, r"available\[1\] has no action"),
        ({"stage_dependent": "no"}, "stage_dependent is 'no'"),
        ({"reward_noise": "normal"}, 'pass "gaussian"'),
        ({"discount": 2}, "discount is 2"),
        ({"terminal_reward": [1, 2]}, r"terminal_reward has shape \(2,\)"),
        ({"stop_at": 0.1}, "pass it as start="),
        ({"stop_at": 0, "start": 0}, "stop_at is 0"),
        ({"agent": ej.agents.UCBVI(), "stop_at": 0.1, "start": 0}, "needs a certificate"),
        ({"agent": ej.agents.QLearning(), "stop_at": 0.1, "start": 0}, "needs a certificate"),
        ({"agent": ej.agents.BPIUCBVI()}, "pass them as mean_rewards="),
        ({"mean_rewards": np.zeros((3, 2))}, "would not use it"),
        ({"agent": ej.agents.BPIUCBVI(), "mean_rewards": np.full((3, 2), 2)}, r"mean_rewards\[0, 0\] is 2"),
    ],
)
def test_a_bad_description_of_the_task_is_refused(options, message):
    with pytest.raises(ej.InputError, match=message):
        learner(**options)


@pytest.mark.parametrize("reward", [np.nan, np.inf, -1e30])
def test_a_gaussian_reward_must_still_be_a_number_that_can_be_squared(reward):
    with pytest.raises(ej.InputError, match=r"rewards\[1\] is"):
        learner(reward_noise="gaussian").observe([0, 0, 0], [0, 0], [-7, reward])
