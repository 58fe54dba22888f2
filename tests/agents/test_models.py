"""Every agent on a model that changes with the step, lacks actions, has a known end and pays Gaussian rewards."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import euler_jax as ej
from euler_jax import agents
from euler_jax.sweep.grid import Grid
from euler_jax.sweep.spec import read
from tests.models import H, Simple, one_run
from tests.support.agents import NO_BOUNDS, brisk
from tests.support.replay import DISCOUNTED, RICH

S, A = 3, 3
UNBOUNDED = {"psrl", "epsilon_greedy", "policy_gradient", "bpi_ucbvi"}

NO_GUARANTEE = {"eqo", "greedy_ucbvi"}  # that their upper bounds hold
STAY_AT_THE_CAP = {"monotone_ucbvi", "ucbmq"}  # for as long as a test can run them at their papers' constants

# Actions 1 and 2 take turns to pay. Action 0 leads to the end, state 2. State 0 lacks it, and state 1 at odd steps.
P, R, ALLOWED = np.zeros((H, S, A, S)), np.zeros((H, S, A)), np.ones((H, S, A), bool)
P[:, :2, 1], P[:, :2, 2], P[:, :, 0], P[:, 2] = [0.7, 0.3, 0], [0.4, 0.6, 0], [0, 0, 1], [0, 0, 1]
R[::2, :2], R[1::2, :2] = [0, 0.7, -0.2], [0, -0.2, 0.7]
R[2, 1] = [0.9, -0.2, -0.2]  # ending is best here, since one step is left to pay 0.7 after -0.2
ALLOWED[:, 0, 0] = ALLOWED[1::2, 1, 0] = False
BEST = [[1, 1], [2, 2], [1, 0], [2, 2]]
NOISE = {"reward_noise": "gaussian", "reward_sd": 0.3, "reward_range": (-0.25, 1)}
MODEL = ej.MDP.from_arrays(P, R, layout="HSAS", available=ALLOWED, known_end=True, start=[0.45, 0.45, 0.1], **NOISE)


@pytest.mark.parametrize("name", [name for name in agents.names() if name != "rf_express"])
@pytest.mark.slow
def test_agent_learns_each_step_apart_and_keeps_to_the_actions_that_exist(name):
    pair, record = {"published": agents.make(name), "brisk": brisk(name)}, "action_probabilities"
    result = ej.simulate(pair, MODEL, 1000, 4, checkpoints=[1, 2, 30, 1000], record=record).squeeze()
    published, chances = result.sel(agent="published"), result[record]
    assert not chances.values[..., ~ALLOWED].any()
    assert_array_equal(chances.sel(agent="brisk", episode=1000).mean("seed").argmax("action")[:, :2], BEST)
    assert name in NO_BOUNDS or not published["violations"].any()
    assert published["caveat"].item().endswith("assumes bounded rewards") == (name not in UNBOUNDED)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mvp", "q_learning"])
def test_a_learner_fed_a_runs_episodes_plans_as_the_run_did(name):
    """An action fixes the next state. Only the general agent is told of the end, which it meets as `terminated`."""
    moves, known, units = P.argmax(axis=-1), name == "q_learning", {"reward_range": (-0.25, 1), "available": ALLOWED}
    mdp = ej.MDP.from_arrays(np.eye(S)[moves], R, layout="HSAS", known_end=known, start=1, **units)
    agent = agents.make(name, bonus_scale=0.001)
    run = one_run(ej.simulate(agent, mdp, 60, 1, checkpoints=range(1, 61), record=["policy", "upper_values"]))
    learner, lengths = ej.Learner(agent, S, A, H, 60, **units), set()
    for policy, upper in zip(run["policy"].values, run["upper_values"].values, strict=True):
        assert_array_equal(learner.plan().policy, policy)
        assert_allclose(learner.plan().upper[:-1], upper, atol=1e-5)
        states, actions = [1], []
        while (step := len(actions)) < H and not (known and states[-1] == 2):
            actions.append(policy[step, states[-1]])
            states.append(moves[step, states[-1], actions[-1]])
        learner.observe(states, actions, R[range(step), states[:-1], actions])
        lengths.add(step)
    assert (run["upper"] < H).any() and (len(lengths) > 1) == known


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted({*agents.names()} - NO_BOUNDS - NO_GUARANTEE - STAY_AT_THE_CAP))
def test_bounds_at_the_papers_constants_hold_with_a_discount_and_a_terminal_reward(name):
    """Those that leap go on until their bounds are close to V*."""
    agent = agents.make(name)
    episodes, leap = (200_000, None) if agent.why_not_leap() else (10**12, 0.1)
    result = ej.simulate(agent, [DISCOUNTED.mdp, RICH.mdp], episodes, 4, leap=leap)
    excess = result["upper"] - result["optimal_value"]
    assert not result["violations"].any()
    assert (excess.isel(episode=-1) < (0.01 if leap else excess.isel(episode=0))).all()


class Fearless(Simple):
    assumes_bounded_rewards = False


def test_a_users_agent_has_the_caveat_unless_it_opts_out():
    assert ej.simulate([Simple(), Fearless()], MODEL, 1, 1)["caveat"].values.tolist() == ["assumes bounded rewards", ""]


def test_a_sweep_has_the_caveat_if_any_model_is_gaussian_and_its_agents_keep_their_keys():
    spec = {"episodes": 1, "seeds": 1, "agents": [{"name": "euler", "bonus_scale": 0.5}]}
    envs = [{"name": "chain"}, {"name": "chain", "reward_noise": "gaussian", "reward_sd": 0.1}]
    plain, mixed = (Grid(read(spec | {"envs": envs[:count]})).manifest.agents[0] for count in (1, 2))
    assert (plain.caveat, mixed.caveat) == ("no guarantee", "no guarantee; assumes bounded rewards")
    assert plain.key == mixed.key
