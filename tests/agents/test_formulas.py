"""Each agent's plan, against a plain NumPy version of its formulas on the same episodes."""

import math

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import euler_jax as ej
from euler_jax import agents
from euler_jax.agents.psrl import log_gamma
from euler_jax.engine import noise
from tests import oracle
from tests.agents import references
from tests.models import H, stochastic

K = 5000
# Scales are such that 300 episodes bring the bounds inside their clips.
CASES = [
    ("Euler", {"bonus_scale": 0.1, "correction": False}),
    ("Euler", {"bonus_scale": 0.05, "logarithm": "visits"}),
    ("UCBVI", {"bonus_scale": 0.005, "delta": 0.2}),
    ("UCBVI", {"bonus_scale": 0.02, "bonus": "bernstein", "cap": "horizon"}),
    ("UCBVI", {"bonus_scale": 0.005, "bonus": "bernstein", "stage_dependent": True}),
    ("UCBVI", {"bonus": "simplified", "stage_dependent": True, "cap": "horizon"}),
    ("MonotoneUCBVI", {"bonus_scale": 0.005, "delta": 0.2}),
    ("MonotoneUCBVI", {"bonus_scale": 0.02, "bonus": "bernstein", "cap": "horizon"}),
    ("GreedyUCBVI", {"bonus_scale": 0.8}),
    ("GreedyUCBVI", {"stage_dependent": False}),
    ("UCRL2", {"bonus_scale": 0.3, "delta": 0.2}),
    ("UCRL2", {"bonus_scale": 0.5, "widths": "osband"}),
    ("UBEV", {"bonus_scale": 0.2, "delta": 0.2}),
    ("UBEV", {"bonus_scale": 0.05, "form": "paper"}),
    ("UBEVS", {"bonus_scale": 0.03, "delta": 0.2}),
    ("ORLC", {"bonus_scale": 0.001, "delta": 0.2}),
    ("ORLC", {"bonus_scale": 0.1, "bonus": "tight"}),
    ("StrongEuler", {"bonus_scale": 0.01, "delta": 0.2}),
    ("EulerGP", {"bonus_scale": 0.03, "delta": 0.2}),
    ("MVP", {"bonus_scale": 0.001, "delta": 0.2}),
    ("MVP", {"bonus_scale": 0.001, "cap": "horizon"}),
    ("QLearning", {"bonus_scale": 0.02, "delta": 0.2, "cap": "horizon"}),
    ("QLearning", {"bonus_scale": 0.05, "bonus": "bernstein"}),
    ("QLearning", {"bonus_scale": 0.8, "bonus": "simplified"}),
    ("UCBMQ", {"bonus_scale": 1e-6, "delta": 0.2}),
    ("UCBMQ", {"bonus_scale": 0.8, "bonus": "simplified"}),
]


def stages(learner, reference, counts=(0, 1, 9, 290)):
    """Feeds both the same random play, and yields after each batch."""
    rng, (P, _) = np.random.default_rng(1), stochastic(1)
    R = rng.random((3, 2, 3))
    for count in counts:
        for _ in range(count):
            episode = oracle.play(P, R, rng.integers(2, size=(H, 3)), rng.integers(3), rng)
            learner.observe(*episode)
            reference.observe(*episode)
        yield learner.plan(), reference.plan()


def pair_of(name, options):
    return ej.Learner(getattr(agents, name)(**options), 3, 2, H, K), getattr(references, name)(3, 2, H, K, **options)


def assert_maximises(policy, Q):
    assert_allclose(np.take_along_axis(Q, policy[..., None], -1)[..., 0], Q.max(axis=-1), atol=1e-5)


@pytest.mark.parametrize(("name", "options"), CASES, ids=str)
def test_plan_is_that_of_the_formulas(name, options):
    learner, reference = pair_of(name, options)
    tolerance = 1e-9 if issubclass(getattr(agents, name), agents.CountAgent) else 3e-6
    for plan, (Q, upper, lower) in stages(learner, reference):
        assert_maximises(plan.policy, Q)
        assert_allclose(plan.upper, upper, rtol=tolerance)
        if lower is None:
            assert np.isnan(plan.lower[:-1]).all()
        else:
            assert_allclose(plan.lower, lower, atol=tolerance)
    assert upper[0].max() < H and (lower is None or lower[0].min() > 0), "the clips must not be all that was compared"


def test_no_option_goes_untried():
    """So none is accepted and then ignored. The engine applies the tie rule, and EULER's tests try it."""
    for name in {name for name, _ in CASES} - {"Euler"}:
        tried = {option for kind, options in CASES if kind == name for option in options}
        assert tried == set(getattr(agents, name)().options) - {"tie_break"}, name


def test_planning_leaves_the_estimates_as_they_were():
    learner, reference = pair_of("UCRL2", {"bonus_scale": 0.3, "delta": 0.2})
    ((first, _),) = stages(learner, reference, [300])
    assert first.upper[0].max() < H
    assert_array_equal(learner.plan().upper, first.upper)


@pytest.mark.parametrize(
    ("name", "options"), [("QLearning", {"bonus": "bernstein", "bonus_scale": 0.2}), ("UCBMQ", {"bonus_scale": 0.005})]
)
def test_model_free_variance_terms_are_those_of_the_formulas(name, options):
    """They count only after many visits of one pair, so the model is as small as can be."""
    learner, rng = ej.Learner(getattr(agents, name)(**options), 2, 1, 3, K), np.random.default_rng(0)
    reference = getattr(references, name)(2, 1, 3, K, **options)
    states = rng.integers(2, size=(3000, 4)) * [0, 1, 1, 1]
    learner.observe(states, 0 * states[:, 1:], 0.5 * states[:, :-1])
    for path in states:
        reference.observe(path, [0, 0, 0], 0.5 * path[:-1])
    assert reference.V[0, 0] < 3
    assert_allclose(learner.plan().upper, reference.V, rtol=3e-6)


def test_bernstein_ucbvi_counts_arrivals_at_the_next_step():
    """S = A = H = K = 1 and delta = 0.9 give L = ln(5 / 0.9), and m = 100^2 L^2 / N = 0.294 after 100,000 episodes."""
    n, log = 100_000, math.log(5 / 0.9)
    expected = math.sqrt(log / (2 * n)) + 14 * log / (3 * n) + math.sqrt(8 * (100**2 * log**2 / n) / n)
    for kind in (agents.UCBVI, agents.MonotoneUCBVI):
        learner = ej.Learner(kind(bonus="bernstein", delta=0.9), 1, 1, 1, episodes=1)
        learner.observe(np.zeros((n, 2)), np.zeros((n, 1)), np.zeros((n, 1)))
        assert learner.plan().upper[0, 0] == pytest.approx(expected, rel=1e-5)


def test_epsilon_greedy_shares_its_ties():
    for plan, (Q, _, _) in stages(*pair_of("EpsilonGreedy", {"epsilon": 0.3})):
        best = np.isclose(Q, Q.max(axis=-1, keepdims=True), rtol=1e-12)
        assert_allclose(plan.probabilities, 0.7 * best / best.sum(axis=-1, keepdims=True) + 0.15)
        assert np.isnan(plan.upper[:-1]).all() and np.isnan(plan.lower[:-1]).all()


@pytest.mark.parametrize("options", [{"bonus_scale": 0.05}, {"bonus": "simplified", "stage_dependent": False}], ids=str)
def test_rlsvi_plans_as_its_formulas_do_with_the_same_noise(options):
    learner, reference = pair_of("RLSVI", options)
    key, plain = noise.run_keys(np.zeros((2, 1), np.uint32), np.array([0]))[noise.Stream.AGENT], reference.plan

    def with_noise():
        words = noise.threefry(key, np.uint32([reference.k]), 2**31 + np.arange(H * 3, dtype=np.uint32).reshape(H, 3))
        reference.noise = np.hstack(noise.normals(*map(jax.numpy.asarray, words))).reshape(H, 3, 2)
        return plain()

    reference.plan = with_noise
    for plan, (Q, _, _) in stages(learner, reference, [0, *[2] * 60]):
        assert_array_equal(plan.policy, Q.argmax(axis=-1))


def test_policy_gradient_takes_reinforce_steps():
    for plan, probabilities in stages(*pair_of("PolicyGradient", {"learning_rate": 0.05})):
        assert_allclose(plan.probabilities, probabilities, atol=1e-5)
    assert probabilities.max() > 0.6


@pytest.mark.parametrize(("reward_prior", "prior_visits"), [("normal", 1), ("normal_gamma", 9)])
@pytest.mark.slow
def test_psrl_plays_each_action_as_often_as_the_posterior_finds_it_best(reward_prior, prior_visits):
    agent, draws, rng = (
        agents.PSRL(reward_prior=reward_prior, prior_visits=prior_visits),
        20_000,
        np.random.default_rng(0),
    )
    learner, reference = ej.Learner(agent, 3, 2, H, K), references.EpsilonGreedy(3, 2, H, K)
    list(stages(learner, reference, [6]))
    estimates = [[reference.estimate(0, s, a) for a in range(2)] for s in range(3)]
    n, r, variance, p = (np.array([[pair[part] for pair in row] for row in estimates]) for part in range(4))
    weights = rng.gamma(n[..., None] * p + prior_visits / 3, size=(draws, 3, 2, 3))
    if reward_prior == "normal":
        rewards = rng.normal(n * r / (n + 1), (n + 1) ** -0.5, (draws, 3, 2))
    else:  # the mean's marginal is Student's t
        rate = 1 + n * variance / 2 + n * (r - 1) ** 2 / (2 * (n + 1))
        rewards = (1 + n * r) / (n + 1) + np.sqrt(rate / (1 + n / 2) / (n + 1)) * rng.standard_t(2 + n, (draws, 3, 2))
    V, expected = np.zeros((draws, 3)), np.zeros((H, 3))
    for t in reversed(range(H)):
        Q = rewards + np.einsum("dsay,dy->dsa", weights, V) / weights.sum(axis=-1)
        V, expected[t] = Q.max(axis=-1), Q.argmax(axis=-1).mean(axis=0)

    setting = agents.Setting(states=3, actions=2, horizon=H, planned_episodes=K, episode=7)
    plans = jax.jit(jax.vmap(lambda key: agent.plan(learner._knowledge._memory, setting, key).policy))
    assert_allclose(plans(jax.random.split(jax.random.key(0), draws)).mean(axis=0), expected, atol=0.018)
    assert abs(expected - 0.5).max() > 0.1


def test_gamma_draws_are_right_from_tiny_shapes_to_huge():
    shapes = np.float32([1e-3, 1 / 6, 1, 7.5, 1e3, 1e6])
    draws = jax.jit(log_gamma)(jax.random.key(0), np.tile(shapes[:, None], 20_000))
    for shape, sample in zip(shapes, np.float64(draws), strict=True):
        assert stats.kstest(sample, stats.loggamma(float(shape)).cdf).pvalue > 0.001


def test_ucrl2_has_the_number_of_steps_in_its_logarithm():
    """After 10 episodes the last step's value is sqrt(7 ln(2 * 10 H / 0.05) / (2 * 10 H)), times the scale."""
    for horizon, width in ((5, 0.729427), (10, 0.538787)):
        learner = ej.Learner(agents.UCRL2(bonus_scale=0.5), 1, 1, horizon, episodes=10)
        learner.observe(np.zeros((10, horizon + 1)), np.zeros((10, horizon)), np.zeros((10, horizon)))
        assert learner.plan().upper[-2, 0] == pytest.approx(0.5 * width, rel=1e-5)


def test_ucrl2_has_no_guarantee_with_episodes_for_steps_in_its_logarithm():
    assert [agents.UCRL2(widths=widths).caveat() for widths in ("jaksch", "osband")] == [None, "no guarantee"]


def test_ucrl2_finds_the_best_model_among_many_successors():
    rng, options = np.random.default_rng(0), {"bonus_scale": 0.05}
    learner, reference = ej.Learner(agents.UCRL2(**options), 12, 1, 2, K), references.UCRL2(12, 1, 2, K, **options)
    states = rng.integers(12, size=(200, 3))
    learner.observe(states, 0 * states[:, 1:], states[:, :-1] / 20)
    for path in states:
        reference.observe(path, [0, 0], path[:-1] / 20)
    assert_allclose(learner.plan().upper, reference.plan()[1], rtol=1e-9)


def test_running_means_keep_moving_after_millions_of_visits():
    """Steps of 1 / n fall below float32's spacing. Two million visits pay 0.52, and as many more pay 0.5."""
    learner = ej.Learner(agents.UCBMQ(bonus="simplified", bonus_scale=0), 1, 1, 1, episodes=1)
    for reward in (0.52, 0.5):
        learner.observe(np.zeros((2 * 10**6, 2)), np.zeros((2 * 10**6, 1)), np.full((2 * 10**6, 1), reward))
    assert learner.plan().upper[0, 0] == pytest.approx(0.51, abs=1e-6)
