"""A user's agent that knows nothing of discounts, on a model with every feature, against a backward pass in NumPy."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import euler_jax as ej

pytestmark = pytest.mark.slow

S, A, H, END, DISCOUNT, LOW, SPAN = 4, 2, 3, 3, 0.7, -1, 3
START, TERMINAL = np.array([0.5, 0.3, 0.1, 0.1]), np.array([5.0, -4, 1, 0])
AVAILABLE = np.array([[True, True], [False, True], [True, True], [True, True]])
STATES = np.arange(S)


class Cautious(ej.agents.CountAgent):
    """Widens its bonus by the successors seen, certifies by a carried value, and recommends by its lower bound."""

    def prepare(self, pair, setting):
        return pair.mean_reward, 0.3 / jnp.sqrt(pair.visits)

    def backup(self, prepared, following):
        reward, width = prepared
        bonus = width * (1 + 0.1 * following.extras.over_successors(lambda p, *_: jnp.ones_like(p)))
        bounds = ej.agents.Bracket(reward + following.lower_mean - bonus, reward + following.upper_mean + bonus)
        error = jnp.minimum(2 * bonus + following.extras.mean("error"), following.steps_left)
        return ej.agents.Backup(bounds, {"error": error}, preference=bounds.lower)

    def certificate(self, bounds, carried, setting):
        return carried["error"]


def tables(seed):
    rng = np.random.default_rng(seed)
    P, R = rng.dirichlet(np.ones(S), (S, A)), rng.uniform(LOW, LOW + SPAN, (S, A))
    P[END], R[END] = np.eye(S)[END], 0
    return P, R


def model(seed):
    options = {"discount": DISCOUNT, "terminal_reward": TERMINAL, "available": AVAILABLE, "known_end": True}
    return ej.MDP.from_arrays(
        *tables(seed), H, start=START, reward_range=(LOW, LOW + SPAN), reward_noise="bernoulli", **options
    )


def best(values):
    return np.where(AVAILABLE, np.maximum(values, -1e30), -np.inf).argmax(axis=1)


def planned(counts, mean_reward):
    """Return the upper and lower bounds, the certificate and the simple regret, all in the model's own units."""
    (P, R), visits = tables(0), counts.sum(axis=-1)
    p_hat, reward = counts / np.maximum(visits, 1)[..., None], np.nan_to_num(mean_reward)
    bonus = np.where(
        visits == 0, np.inf, SPAN * 0.3 * (1 + 0.1 * (counts > 0).sum(axis=-1)) / np.maximum(visits, 1) ** 0.5
    )
    upper = lower = optimal = recommended = TERMINAL
    floor, cap, error = TERMINAL.min(), TERMINAL.max(), np.zeros(S)
    for _ in range(H):
        floor, cap = LOW + DISCOUNT * floor, LOW + SPAN + DISCOUNT * cap
        high, low = reward + DISCOUNT * p_hat @ upper + bonus, reward + DISCOUNT * p_hat @ lower - bonus
        played = STATES, best(high)
        error = np.minimum(2 * bonus + DISCOUNT * p_hat @ error, cap - floor)[played]
        upper, lower = np.clip(high[played], floor, cap), np.clip(low[played], floor, cap)
        upper[END] = lower[END] = error[END] = 0
        recommended = (R + DISCOUNT * P @ recommended)[STATES, best(low)]
        optimal = np.where(AVAILABLE, R + DISCOUNT * P @ optimal, -np.inf).max(axis=1)
    return [START @ values for values in (upper, lower, error, optimal - recommended)]


@pytest.mark.parametrize("backend", ["fused", "jax"])
def test_each_plan_and_the_stopping_time_are_those_of_the_backward_pass(backend):
    options = {"checkpoints": range(1, 201), "record": "all", "stop_at": 0.5, "backend": backend}
    run = ej.simulate(Cautious(), model(0), 200, 1, **options).squeeze()
    expected = np.array(list(map(planned, run["transitions"].values, run["mean_reward"].values)))
    found = run[["upper", "lower", "certificate", "simple_regret"]].to_dataarray().values.T
    assert_allclose(found[1:], expected[:-1], atol=1e-4)
    assert run["stopped_at"] == 1 + np.flatnonzero(expected[:, 2] <= 0.5)[0]
    assert run["visits"][-1].sum() == H * run["stopped_at"]


def test_a_member_of_a_batch_that_goes_on_has_the_bits_of_one_call_alone():
    options = {"checkpoints": [10, 50, 200], "record": "all", "stop_at": 0.5, "planned_episodes": 200}
    simulation = ej.Simulation(Cautious(), ej.MDPBatch.from_models(map(model, range(3))), 3, **options)
    for episodes in (7, 50, 150):
        simulation.run(episodes)
    member, alone = (
        simulation.run(200).isel(instance=[0], seed=[2]),
        ej.simulate(Cautious(), model(0), 200, [2], **options),
    )
    assert np.isfinite(alone["stopped_at"]).all()
    for name in alone:
        np.testing.assert_array_equal(member[name], alone[name], err_msg=name)
