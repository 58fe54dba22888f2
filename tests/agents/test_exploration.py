"""The agents that stop, against closed forms on tiny models, and KL-UCRL's inner step against outside values."""

import types
from math import e, log, sqrt

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

import euler_jax as ej
from euler_jax import agents
from euler_jax.agents.kl_ucrl import best_mean_within_kl
from tests.support import references
from tests.support.replay import PLAIN

# With one state and one action, every step's count is the number n of episodes played, and every variance is 0.
ONE_PATH = ej.MDP.from_arrays([[[1]]], [[0.5]], horizon=2)
CONFIDENCE = log(3 * 2 / 0.05)


def rate(n):
    return (CONFIDENCE + log(8 * e * (n + 1))) / n


def rf_express(n):
    """W is 60 beta / n at the last step, and 1 + 1.5 times that at the first."""
    return 2 * (3 * e * sqrt(150 * rate(n)) + 150 * rate(n))


def bpi_ucbvi(n):
    """G is 144 beta / n at the last step, and 1 + 2.5 times that at the first."""
    return 504 * rate(n)


def bpi_ucrl(n):
    """The bounds are 2 b + b on either side of the value."""
    return 6 * (sqrt((CONFIDENCE + log(e * (1 + n))) / 2) + sqrt(2 * CONFIDENCE)) / sqrt(n)


def first_below(certificate, accuracy):
    return np.ceil(optimize.brentq(lambda n: certificate(n) - accuracy, 10, 1e16))


@pytest.mark.parametrize(("certificate", "accuracy"), [(rf_express, 1.5), (bpi_ucbvi, 0.5), (bpi_ucrl, 0.5)])
def test_an_exact_run_stops_when_its_closed_form_first_meets_the_accuracy(certificate, accuracy):
    result = ej.simulate(agents.make(certificate.__name__), ONE_PATH, 10**6, 1, stop_at=accuracy)
    assert result["stopped_at"].item() == pytest.approx(first_below(certificate, accuracy), abs=1)


@pytest.mark.parametrize(
    ("certificate", "accuracy"),
    [
        (rf_express, 3e-4),
        pytest.param(bpi_ucbvi, 1e-9, marks=pytest.mark.slow),
        pytest.param(bpi_ucrl, 1e-5, marks=pytest.mark.slow),
    ],
)
def test_a_leaping_run_stops_within_one_leap_of_its_closed_form_after_trillions_of_episodes(certificate, accuracy):
    result = ej.simulate(agents.make(certificate.__name__), ONE_PATH, 10**14, 1, stop_at=accuracy, leap=0.01)
    expected = first_below(certificate, accuracy)
    assert expected > 10**12 and expected * (1 - 1e-6) <= result["stopped_at"].item() <= expected * 1.01


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bpi_ucbvi", "bpi_ucrl", "kl_ucrl"])
def test_bounds_hold_and_close_in_up_to_ten_to_the_fourteen_episodes(name):
    record = [] if name == "kl_ucrl" else ["certificate", "simple_regret"]
    result = ej.simulate(agents.make(name), PLAIN.mdp, 10**14, 4, leap=0.05, record=record)
    assert not result["violations"].any()
    assert (result["upper"] - result["optimal_value"]).isel(episode=-1).max() < 1e-4
    assert not record or (result["simple_regret"] <= result["certificate"] + 1e-12).all()


def test_known_rewards_is_refused_where_it_would_be_ignored():
    with pytest.raises(ej.InputError, match="rf_express reads no rewards"):
        agents.RFExpress(known_rewards=True)
    with pytest.raises(ej.InputError, match="leaves no reward bonus"):
        agents.Euler(known_rewards=True, reward_bonus="hoeffding")
    with pytest.raises(ej.InputError, match="psrl has no option 'known_rewards'"):
        agents.PSRL(known_rewards=True)


@jax.jit
def kl_step(p, values, radius):
    """Run the agent's inner step on dense rows [states, cases], for values of at most 3."""
    extras = types.SimpleNamespace(
        highest=lambda: values.max(axis=0), expect=lambda f: jnp.where(p > 0, p * f(values, values), 0).sum(axis=0)
    )
    return best_mean_within_kl(types.SimpleNamespace(extras=extras, upper_mean=radius, steps_left=3.0), radius)


def random_cases(count):
    rng = np.random.default_rng(0)
    p = rng.dirichlet(np.ones(4), count) * (rng.random((count, 4)) < [1, 0.8, 0.5, 0.5])
    return references.shares(p), 3 * rng.random((count, 4))


def test_the_kl_step_has_its_known_value_and_is_the_optimum_that_scipy_finds():
    assert kl_step(np.array([0.5, 0.5, 0]), np.array([0, 1, 2.0]), 0.1) == pytest.approx(0.7203666517, abs=2e-6)
    (p, values), radii = random_cases(12), np.geomspace(0.003, 1, 12)
    expected = [scipys_optimum(*case) for case in zip(p, values, radii, strict=True)]
    assert np.array(kl_step(p.T, values.T, radii)) == pytest.approx(expected, abs=1e-5)


def scipys_optimum(q, V, radius):
    """Maximise over the logarithms y of the probabilities, in which the KL constraint is linear."""
    entropy = -q[q > 0] @ np.log(q[q > 0])
    within = {"type": "ineq", "fun": lambda y: radius + entropy + q @ y, "jac": lambda y: q}
    total = {"type": "eq", "fun": lambda y: np.exp(y).sum() - 1, "jac": np.exp}
    start = np.log(0.9 * q + 0.025)
    best = optimize.minimize(
        lambda y: -np.exp(y) @ V, start, jac=lambda y: -np.exp(y) * V, constraints=[within, total], tol=1e-12
    )
    assert best.success
    return -best.fun


def test_the_kl_step_is_optimistic_and_tight_in_float32_for_every_radius():
    """Rounding is at most 3 eps ln(10^7), or 6 x 10^-6: the exponential of a logarithm of up to 10^7."""
    (p, values), radii = random_cases(400), np.geomspace(1e-9, 100, 400)
    expected = np.array([references.best_in_kl_ball(*case) for case in zip(p, values, radii, strict=True)])
    excess = kl_step(p.T, values.T, radii) - expected
    assert (excess > -6e-6).all() and (excess < 6e-6 + 1e-4 * (expected - (p * values).sum(axis=1))).all()


def test_the_kl_step_is_the_normal_approximation_at_ten_to_the_fourteen_visits():
    p, values, radius = np.array([0.25, 0.75]), np.array([3.0, 1.0]), 1e-13
    with jax.enable_x64():
        assert float(kl_step(p, values, radius)) - 1.5 == pytest.approx(sqrt(2 * 0.75 * radius), rel=1e-4)
