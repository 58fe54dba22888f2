"""Ragged outcome lists only change where numbers are stored, so runs are those on padded lists."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import euler_jax as ej
from euler_jax import agents, core
from euler_jax.engine import shapes
from tests.support import planning
from tests.support.planning import Thorough, assert_same_runs

STATES = 20


def hub(horizon=4, per_step=False, **options):
    """Return a ring whose actions move on by one or two, but for one pair that can lead anywhere."""
    rng, ring = np.random.default_rng(0), np.eye(STATES)
    P = np.stack([0.7 * np.roll(ring, 1, 1) + 0.3 * ring, np.roll(ring, 2, 1)], axis=1)
    P[0, 1] = rng.dirichlet(np.full(STATES, 3))
    R = rng.random(P.shape)
    if per_step:
        P, R = np.stack([P[:, :: (-1) ** t] for t in range(horizon)]), rng.random((horizon, *P.shape))
        options["layout"] = "HSAS"
    mdp = ej.MDP.from_arrays(P, R, horizon, **options)
    assert shapes.Shape.of(mdp).rows
    return mdp


def padded(monkeypatch, *arguments, **options):
    with monkeypatch.context() as patch:
        patch.setattr(shapes, "_RAGGED_LENGTH", np.inf)
        return ej.simulate(*arguments, backend="fused", **options)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize("backend", [slow("jax"), "fused"])
@pytest.mark.parametrize(
    ("agent", "options", "leap"),
    [
        (Thorough(), {"reward_noise": "bernoulli"}, None),
        slow(agents.UCRL2(bonus_scale=0.02), {"reward_noise": "gaussian", "reward_sd": 0.2}, None),
        slow(agents.UCBVI(bonus="bernstein", bonus_scale=1e-3), {}, None),
        slow(agents.StrongEuler(bonus_scale=1e-4), {"per_step": True, "reward_noise": "bernoulli"}, None),
        slow(agents.QLearning(bonus_scale=1e-3), {"discount": 0.9}, None),
        slow(agents.BPIUCBVI(bonus_scale=1e-5), {}, 0.1),
        slow(agents.EpsilonGreedy(), {"per_step": True}, 0.1),
    ],
)
def test_ragged_lists_give_the_runs_of_padded_ones(agent, options, leap, backend, monkeypatch):
    job = agent, hub(**options), 3000 if leap else 200, 8
    expected = padded(monkeypatch, *job, leap=leap, record="regret_by_pair")
    assert_same_runs(ej.simulate(*job, leap=leap, record="regret_by_pair", backend=backend), expected)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"reward_noise": "bernoulli"}, {"reward_noise": "gaussian", "reward_sd": 0.2}])
def test_the_backends_draw_the_same_rewards_in_a_leap(options):
    job = agents.Euler(bonus_scale=0.01), hub(**options), 3000, 8
    assert_same_runs(*(ej.simulate(*job, leap=0.1, record="reward", backend=backend) for backend in ("jax", "fused")))


class Collisions(agents.CountAgent):
    """Shows the sum of the squares of p_hat as its upper bound."""

    has_lower = False

    def prepare(self, pair, setting):
        return None

    def backup(self, prepared, following):
        return agents.Bracket.up_to(following.extras.over_successors(lambda p, upper, lower: jnp.square(p)))


@pytest.mark.slow
@pytest.mark.parametrize("successors", [2, STATES])
def test_outcomes_that_differ_only_in_reward_are_one_successor(successors):
    """State 0 leads to each successor with a reward of 0 or of 1. The others stay where they are."""
    rows = [(0, 0, state, 0.5 / successors, reward) for state in range(successors) for reward in (0, 1)]
    rows += [(state, 0, state, 1, 0) for state in range(1, successors)]
    table = pd.DataFrame(rows, columns=["state", "action", "next_state", "probability", "reward"])
    mdp = ej.MDP.from_table(table, horizon=1)
    _, info = planning.play(Collisions(), core.Model.of(mdp), 0, 50)
    shares = np.bincount(info.states[:-1, 1]) / 49
    assert_allclose(info.upper[-1], shares @ shares, rtol=1e-5)
    assert_allclose(ej.simulate(Collisions(), mdp, 50, 1)["upper"][..., -1].item(), shares @ shares, rtol=1e-5)
