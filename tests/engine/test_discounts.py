"""Discounts, terminal rewards and further values in the backward pass, against plain NumPy and on every backend."""

import functools

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import euler_jax as ej
from euler_jax import agents, core
from euler_jax.agents.empirical import Empirical
from tests.support import planning
from tests.support.planning import ALLOWED, DISCOUNT, START, TASK, TERMINAL, A, H, S, Thorough, discounted

EPISODES, SEED = 60, 3
EVERY = range(1, EPISODES + 1)
CLOSE = {"rtol": 1e-4, "atol": 1e-4}
BACKENDS = ["fused", pytest.param("jax", marks=pytest.mark.slow)]


@functools.cache
def history(known_rewards=False):
    """Return the core's run of `Thorough`, and the plans that NumPy makes from the same episodes."""
    plans, info = planning.play(Thorough(known_rewards=known_rewards), core.Model.of(discounted()), SEED, EPISODES)
    episodes = list(zip(*planning.logged(info), strict=True))
    means = np.multiply(*planning.arrays()).sum(axis=-1) if known_rewards else None
    by_hand = (planning.thorough_by_hand(episodes[:played], means) for played in range(EPISODES))
    return plans, info, [np.array(column) for column in zip(*by_hand, strict=True)]


@pytest.mark.parametrize("known_rewards", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_core_plans_and_scores_as_numpy_does(known_rewards):
    plans, info, (policy, recommended, upper, lower, certificate) = history(known_rewards)
    assert_array_equal(plans.policy, policy)
    assert_array_equal(info.policy, policy)
    assert_array_equal(plans.recommendation, recommended)
    assert (policy != recommended).any()
    assert_allclose([plans.upper, plans.lower], [upper, lower], **CLOSE)
    assert_allclose([info.upper, info.lower], [upper[:, 0] @ START, lower[:, 0] @ START], **CLOSE)
    assert_allclose([plans.certificate, info.certificate], [certificate] * 2, **CLOSE)
    losses = [planning.values_by_hand() - list(map(planning.values_by_hand, each)) for each in (policy, recommended)]
    assert_allclose(info.regret, losses[0][range(EPISODES), info.states[:, 0]], **CLOSE)
    assert_allclose(plans.simple_regret, losses[1] @ START, **CLOSE)
    weighted = planning.logged(info)[2] * DISCOUNT ** np.arange(H)
    weighted[:, -1] += DISCOUNT**H * TERMINAL[info.states[:, -1]]
    assert_allclose(info.rewards, weighted, **CLOSE)


@pytest.mark.parametrize("backend", BACKENDS)
def test_simulate_records_what_numpy_plans(backend):
    plans, info, (policy, _, upper, lower, certificate) = history()
    record = ["policy", "upper_values", "lower_values", "reward", "certificate", "simple_regret"]
    result = ej.simulate(Thorough(), discounted(), EPISODES, [SEED], checkpoints=EVERY, record=record, backend=backend)
    run = result.isel(agent=0, instance=0, seed=0)
    assert_array_equal(run["policy"], policy)
    assert_allclose([run["upper_values"], run["lower_values"]], [upper, lower], **CLOSE)
    assert_allclose([run["certificate"], run["simple_regret"]], [certificate, plans.simple_regret], **CLOSE)
    assert_allclose([run["regret"], run["reward"]], [info.regret.cumsum(), info.rewards.sum(axis=1).cumsum()], **CLOSE)


@pytest.mark.parametrize("known_rewards", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_learner_plans_and_stops_as_numpy_does(known_rewards):
    _, info, (policy, recommended, upper, lower, certificate) = history(known_rewards)
    stop_at = (certificate[:30].min() + certificate.min()) / 2
    options = TASK | {"available": ALLOWED, "start": START, "stop_at": stop_at}
    if known_rewards:
        options["mean_rewards"] = np.multiply(*planning.arrays()).sum(axis=-1)
    learner = ej.Learner(Thorough(known_rewards=known_rewards), S, A, H, EPISODES, **options)
    for k, episode in enumerate(zip(*planning.logged(info), strict=True)):
        plan = learner.plan()
        assert_array_equal([plan.policy, plan.recommendation], [policy[k], recommended[k]])
        assert_allclose([plan.upper[:-1], plan.lower[:-1]], [upper[k], lower[k]], atol=1e-12)
        assert_allclose(plan.upper[-1], DISCOUNT**H * TERMINAL, atol=1e-12)
        assert plan.certificate == pytest.approx(certificate[k])
        learner.observe(*episode)
    assert learner.stopped_at == np.argmax(certificate <= stop_at) >= 30


class Undiscounted(agents.GeneralAgent):
    """Plans by plain value iteration on its empirical model, as if no discount existed. Unseen pairs pay the most."""

    def start(self, setting):
        return Empirical.empty(setting)

    def update(self, memory, episode, setting):
        return memory.add(episode)

    def plan(self, memory, setting, key):
        values, rows = jnp.zeros(setting.states), []
        for t in reversed(range(setting.horizon)):
            visits, steps_left = memory.visits[t], setting.horizon - t
            onward = (
                memory.moves[t] @ jnp.append(values, memory.idle_reward * (steps_left - 1)) / jnp.maximum(visits, 1)
            )
            q = jnp.where(visits > 0, memory.rewards.mean.value[t] + onward, steps_left)
            values = q.max(axis=1)
            rows.append((q.argmax(axis=1), values))
        return agents.Proposal(*map(jnp.stack, zip(*rows[::-1], strict=True)))


def cash_in_or_wait(known_end):
    """State 0 ends the episode for 2, moves to state 1 for -1, or stays for 0.5. State 1 pays 0, and 40 at the end.

    With discount 1/2 and 4 steps, staying three times and then moving is worth 0.875 - 0.125 + 2.5 = 3.25.
    """
    P, R = np.eye(4)[[[3, 1, 0], [1, 1, 2], [2, 2, 2], [3, 3, 3]]], [[2, -1, 0.5], [0, 0, 0], [0, 0, 0], [0, 0, 0]]
    options = {"reward_range": (-1, 2), "discount": 0.5, "terminal_reward": [0, 40, -8, 0]}
    return ej.MDP.from_arrays(P, R, 4, known_end=known_end, **options), options


@pytest.mark.parametrize("known_end", [False, True])
@pytest.mark.slow
def test_a_general_agent_that_knows_nothing_of_discounts_finds_the_optimal_return(known_end):
    """The model is deterministic, so optimism ends with the exact value."""
    result = ej.simulate(Undiscounted(), cash_in_or_wait(known_end)[0], 80, 1, checkpoints=[70, 80], backend="jax")
    run = result.isel(agent=0, instance=0, seed=0)
    assert run["regret"][0] == run["regret"][1] > 0
    assert_allclose(run["upper"], 3.25, rtol=1e-4)
    assert_array_equal(run["violations"], 0)


@pytest.mark.parametrize("agent", [agents.Euler(bonus_scale=0), pytest.param(Undiscounted(), marks=pytest.mark.slow)])
def test_a_learner_values_a_terminated_episode_without_the_terminal_reward(agent):
    mdp, options = cash_in_or_wait(known_end=False)
    (P, R), learner = mdp.to_arrays(), ej.Learner(agent, 4, 3, 4, 80, **options)
    for _ in range(80):
        policy, states, actions = learner.plan().policy, [0], []
        while len(actions) < 4 and states[-1] != 3:
            actions.append(policy[len(actions), states[-1]])
            states.append(P[states[-1], actions[-1]].argmax())
        learner.observe(states, actions, R[states[:-1], actions], terminated=states[-1] == 3)
    plan = learner.plan()
    assert plan.policy[:, 0].tolist() == [2, 2, 2, 1]
    assert plan.upper[0, 0] == pytest.approx(3.25, rel=1e-4)


class Mistaken(agents.CountAgent):
    """Claims that every state is worth nothing at the last step, and claims nothing before it."""

    has_lower = False

    def prepare(self, pair, setting):
        return pair

    def backup(self, prepared, following):
        return agents.Bracket.up_to(jnp.where(following.steps_left > 1, jnp.inf, 0 * prepared.visits))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("check_bounds", "worst"), [("reachable", 0.25 * 0.5), ("everywhere", 0.25 * 1)])
def test_a_violation_is_discounted_and_counts_only_where_bounds_are_checked(backend, check_bounds, worst):
    """The run stays in state 0, which pays 0.5. State 1 pays 1, but cannot be reached."""
    mdp = ej.MDP.from_arrays(np.eye(2)[:, None], [[0.5], [1]], 3, discount=0.5, start=0)
    result = ej.simulate(Mistaken(), mdp, 5, 1, backend=backend, check_bounds=check_bounds)
    assert result["worst_violation"].item() == worst


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "leap"),
    [
        (agents.Euler(bonus_scale=0.003, tie_break="shared"), None),
        (agents.UCRL2(bonus_scale=0.05), None),
        (agents.BPIUCBVI(bonus_scale=1e-4), None),
        (agents.RFExpress(bonus_scale=1e-4), 0.1),
        (agents.KLUCRL(bonus_scale=0.05), None),
        (Thorough(), 0.1),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_the_backends_play_the_same_runs_on_a_discounted_model(agent, leap):
    mdp, episodes = discounted(known_end=True, reward_noise="bernoulli"), 3000 if leap else 150
    planning.assert_same_runs(*(ej.simulate(agent, mdp, episodes, 8, leap=leap, backend=b) for b in ("jax", "fused")))
