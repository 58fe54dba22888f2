import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import euler_jax as ej
from euler_jax.agents import Euler
from tests import oracle
from tests.models import H, deterministic, one_run, small, stochastic

VARIANTS = [
    ({}, {}),
    ({"delta": 0.3, "bonus_scale": 0.02}, {"delta": 0.3, "scale": 0.02}),
    ({"bonus_scale": 0.1, "tie_break": "first"}, {"scale": 0.1, "tie": "first"}),
    ({"bonus_scale": 0.1, "interval": "strict_bernstein"}, {"scale": 0.1, "phi": "strict"}),
    ({"interval": "hoeffding", "reward_bonus": "hoeffding"}, {"phi": "hoeffding", "b_r": "hoeffding"}),
]


def test_one_bonus_worked_by_hand():
    """S = 2, A = 1, H = 2, K = 10,000 and delta = 0.5, so L = ln(4 * 2 * 20,000 * 14) = 14.621986.

    State 1 is never left, so its bounds stay 1 and 0. State 0 has n = 10,000: half the rewards are 0 and half are 1,
    and half the successors are state 1. So var_r = 2500 / 9999, and

        b_r      = sqrt(2 var_r L / n) + 7 L / 29997                        = 0.0270402 + 0.0034121
        constant = 2 L / 29997 + (8 L / 3 + 2 sqrt(2 L)) / n                = 0.0009749 + 0.0049808
        last step: 0.5 +- 0.0364080
        first step: the next upper values are (0.536408, 1) and the lower (0.463592, 0), each with deviation 0.231796.
        With sqrt(2 L / n) = 0.0540777 and distance = sqrt((0.072816^2 + 1) / 2) = 0.708979, the bonus is
        0.0364080 + 0.0540777 * (0.231796 + 0.708979) = 0.0872829.
    """
    learner = ej.Learner(Euler(delta=0.5), states=2, actions=1, horizon=2, episodes=10_000)
    half = np.arange(10_000) % 2
    learner.observe(np.stack([0 * half, half], 1), 0 * half[:, None], half[:, None], terminated=False)
    plan = learner.plan()
    assert_allclose(plan.upper[:, 0], [0.5 + 0.768204 + 0.0872829, 0.536408, 0], atol=1e-6)
    assert_allclose(plan.lower[:, 0], [0.5 + 0.231796 - 0.0872829, 0.463592, 0], atol=1e-6)


def test_with_no_data_the_upper_values_count_down_from_the_horizon():
    plan = ej.Learner(Euler(), states=3, actions=2, horizon=3, episodes=10).plan()
    assert_array_equal(plan.upper, np.tile([[3], [2], [1], [0]], 3))
    assert not plan.lower.any()
    first = one_run(ej.simulate(Euler(), small(), episodes=1, seeds=1, record="all")).sel(episode=1)
    assert_array_equal(first["upper_values"], np.tile([[4], [3], [2], [1]], 3))


@pytest.mark.parametrize(("ours", "theirs"), VARIANTS)
@pytest.mark.slow
def test_learner_plans_as_the_oracle_does_from_the_same_data(ours, theirs):
    rng, (P, _) = np.random.default_rng(1), stochastic(1)
    R = rng.random((3, 2, 3))
    learner, reference = ej.Learner(Euler(**ours), 3, 2, H, 5000), oracle.Oracle(3, 2, H, 5000, **theirs)
    for count in (1, 2, 30, 2500):
        episodes = [oracle.play(P, R, rng.integers(2, size=(H, 3)), 0, rng) for _ in range(count)]
        learner.observe(*map(np.array, zip(*episodes, strict=True)))
        for episode in episodes:
            reference.observe(*episode)
        plan, (policy, upper, lower) = learner.plan(), reference.plan()
        assert_array_equal(plan.policy, policy)
        assert_allclose(plan.upper, upper, rtol=1e-12)
        assert_allclose(plan.lower, lower, rtol=1e-12, atol=1e-13)
    assert lower[0].min() > 0 and upper[0].max() < H, "the clips must not be all that was compared"


@pytest.mark.parametrize(("ours", "theirs"), VARIANTS)
@pytest.mark.slow
def test_simulation_follows_the_oracle_episode_by_episode_on_a_deterministic_model(simulate, ours, theirs):
    (P, R), episodes, starts = deterministic(3), 400, [0, 2, 1, 1, 3]
    mdp = ej.MDP.from_arrays(P, R, horizon=H, start_sequence=starts)
    run = one_run(simulate(Euler(**ours), mdp, episodes, 1, checkpoints=range(1, episodes + 1), record="all"))
    regret, policy, upper, lower = oracle.run(P, R, H, episodes, starts, **theirs)
    assert regret.sum() > 1
    assert_allclose(run["regret"], regret.cumsum(), rtol=1e-6, atol=1e-9)
    assert_array_equal(run["policy"], policy)
    assert_allclose(run["upper_values"], upper[:, :-1], atol=1e-5)
    assert_allclose(run["lower_values"], lower[:, :-1], atol=1e-5)
    assert_allclose(run["upper"], upper[:, 0, starts].mean(axis=1), atol=1e-5)
    assert_allclose(run["lower"], lower[:, 0, starts].mean(axis=1), atol=1e-5)


@pytest.mark.slow
def test_mean_regret_on_river_swim_matches_an_independent_implementation(simulate):
    """The reference, 10,591 with standard error 9, is from a separate prototype."""
    mdp = ej.envs.river_swim(reward_noise="bernoulli")
    result = simulate(Euler(), mdp, episodes=30_000, seeds=128)
    final = result["regret"].sel(episode=30_000)
    assert abs(final.mean() - 10_591) < 3 * math.hypot(9, final.std() / math.sqrt(128))
    assert not result["violations"].any()
    assert ((result["lower"] <= 3.3972639591508393) & (result["upper"] >= 3.3972639591508393)).all()


@pytest.mark.slow
def test_every_option_changes_the_result():
    changes = [
        {"delta": 0.5},
        {"bonus_scale": 0.5},
        {"tie_break": "first"},
        {"tie_break": "random"},
        {"interval": "strict_bernstein"},
        {"interval": "hoeffding"},
        {"reward_bonus": "hoeffding"},
        {"correction": False},
        {"logarithm": "visits"},
        {"known_rewards": True},
    ]
    assert {key for change in changes for key in change} == set(Euler().options)
    result = ej.simulate([Euler(), *(Euler(**change) for change in changes)], small(), episodes=1500, seeds=1)
    assert len(np.unique(result["regret"].isel(episode=-1))) == 1 + len(changes)


def test_the_logarithm_of_visits_needs_no_planned_episodes():
    learners = [ej.Learner(Euler(logarithm="visits"), 1, 1, 1, episodes) for episodes in (1, 10**9)]
    for learner in learners:
        learner.observe(np.zeros((1000, 2)), np.zeros((1000, 1)), np.zeros((1000, 1)))
    assert learners[0].plan().upper[0, 0] == learners[1].plan().upper[0, 0] < 1
    assert Euler(logarithm="visits").caveat() == Euler(correction=False).caveat() == "no guarantee"


def test_random_ties_are_uniform_and_independent_across_states():
    mdp = ej.MDP.from_arrays(np.full((2, 3, 2), 0.5), np.zeros((2, 3)), horizon=2)
    policy = ej.simulate(Euler(tie_break="random"), mdp, 1, 4096, record="policy")["policy"].values.reshape(4096, 4)
    joint = np.bincount(policy @ 3 ** np.arange(4), minlength=81)
    assert ((joint - 4096 / 81) ** 2 / (4096 / 81)).sum() < 125  # chi-squared with 80 degrees, p = 0.001


def test_a_users_interval_and_reward_bonus_plug_in():
    class Flat(ej.agents.Interval):
        size: float = 1.0

        def leading(self, variance, log, horizon):
            return self.size

        def lower_order(self, visits, log, horizon):
            return 0 * visits

        def constants(self, log, horizon):
            return ej.agents.Constants(0.0, 0.0, 0.0)

    class Trusting(ej.agents.RewardBonus):
        def width(self, visits, variance, log):
            return jnp.zeros_like(visits)

    agents = [Euler(interval=Flat(size=size), reward_bonus=Trusting()) for size in (1, 2)]
    bandit = ej.MDP.from_arrays([[[1]]], [[0.5]], horizon=1)
    result = ej.simulate(agents, bandit, episodes=101, seeds=1)
    assert_allclose(result["upper"].sel(episode=101).values.ravel(), [0.6, 0.7], rtol=1e-6)  # 0.5 + size / sqrt(100)
    assert result["agent"][1] == "euler(interval=flat(size=2.0), reward_bonus=trusting)"


def test_only_numbers_are_leaves():
    assert jax.tree.leaves(Euler(delta=0.1, bonus_scale=2)) == [0.1, 2.0]
    assert jax.tree.structure(Euler(delta=0.1)) == jax.tree.structure(Euler(bonus_scale=np.float32(3)))
    assert jax.tree.structure(Euler()) != jax.tree.structure(Euler(tie_break="first"))


def test_settings_that_void_the_theorem_are_marked():
    assert [agent.caveat() for agent in (Euler(), Euler(bonus_scale=0.9), Euler(interval="hoeffding"))] == [
        None,
        "no guarantee",
        "outside Theorem 2",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delta": 0}, "delta is 0; it must be a finite number above"),
        ({"delta": 1}, "below 1"),
        ({"bonus_scale": -1}, "bonus_scale is -1"),
        ({"bonus_scale": float("nan")}, "bonus_scale is nan"),
        ({"bonus_scale": "big"}, "bonus_scale is 'big'"),
        ({"tie_break": "frist"}, "unknown tie_break 'frist'; did you mean 'first'"),
        ({"interval": "chernoff"}, "unknown interval 'chernoff'"),
        ({"bonus_scael": 1}, "euler has no option 'bonus_scael'; did you mean 'bonus_scale'"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ej.InputError, match=message):
        Euler(**options)
