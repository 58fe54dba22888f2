"""Terms of single agents, against hand calculation or against a reference after very many visits."""

import math

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import euler_jax as ej
from euler_jax import agents
from euler_jax.agents.posterior import log_gamma
from tests.support import references
from tests.support.replay import K


@pytest.mark.slow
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


@pytest.mark.slow
def test_bernstein_ucbvi_counts_arrivals_at_the_next_step():
    """S = A = H = 1 and K = 3 x 10^6 give L = ln(5 K / 0.9), and m = 100^2 L^2 / N = 0.92 after K episodes."""
    n = 3 * 10**6
    log = math.log(5 * n / 0.9)
    expected = math.sqrt(log / (2 * n)) + 14 * log / (3 * n) + math.sqrt(8 * (100**2 * log**2 / n) / n)
    mdp, options = ej.MDP.from_arrays([[[1]]], [[0]], 1), {"bonus": "bernstein", "delta": 0.9}
    result = ej.simulate([agents.UCBVI(**options), agents.MonotoneUCBVI(**options)], mdp, n, 1, checkpoints=[n])
    assert_allclose(result["upper"], expected, rtol=1e-5)


@pytest.mark.slow
def test_gamma_draws_are_right_from_tiny_shapes_to_huge():
    shapes = np.float32([1e-3, 1 / 6, 1, 7.5, 1e3, 1e6])
    draws = jax.jit(log_gamma)(jax.random.key(0), np.tile(shapes[:, None], 20_000))
    for shape, sample in zip(shapes, np.float64(draws), strict=True):
        assert stats.kstest(sample, stats.loggamma(float(shape)).cdf).pvalue > 0.001


@pytest.mark.slow
def test_ucrl2_has_the_number_of_steps_in_its_logarithm():
    """After 10 episodes the last step's value is sqrt(7 ln(2 * 10 H / 0.05) / (2 * 10 H)), times the scale."""
    for horizon, width in ((5, 0.729427), (10, 0.538787)):
        learner = ej.Learner(agents.UCRL2(bonus_scale=0.5), 1, 1, horizon, episodes=10)
        learner.observe(np.zeros((10, horizon + 1)), np.zeros((10, horizon)), np.zeros((10, horizon)))
        assert learner.plan().upper[-2, 0] == pytest.approx(0.5 * width, rel=1e-5)


@pytest.mark.slow
def test_ucrl2_finds_the_best_model_among_many_successors():
    rng, options = np.random.default_rng(0), {"bonus_scale": 0.05}
    learner, reference = ej.Learner(agents.UCRL2(**options), 12, 1, 2, K), references.UCRL2(12, 1, 2, K, **options)
    states = rng.integers(12, size=(200, 3))
    learner.observe(states, 0 * states[:, 1:], states[:, :-1] / 20)
    for path in states:
        reference.observe(path, [0, 0], path[:-1] / 20)
    assert_allclose(learner.plan().upper, reference.plan()[1], rtol=1e-9)


@pytest.mark.slow
def test_running_means_keep_moving_after_millions_of_visits():
    """Steps of 1 / n fall below float32's spacing. Two million visits pay 0.52, and as many more pay 0.5."""
    learner = ej.Learner(agents.UCBMQ(bonus="simplified", bonus_scale=0), 1, 1, 1, episodes=1)
    for reward in (0.52, 0.5):
        learner.observe(np.zeros((2 * 10**6, 2)), np.zeros((2 * 10**6, 1)), np.full((2 * 10**6, 1), reward))
    assert learner.plan().upper[0, 0] == pytest.approx(0.51, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("planned", "width"), [(100, 43.21653), (10**6, 935.8726)])
def test_eqos_constant_is_the_larger_of_its_two_terms(planned, width):
    """S = A = H = 1, so l1 = ln 480 = 6.173786. The terms are 7 l1 and 1.4 sqrt(K l1 / ln(1 + K))."""
    learner, n = ej.Learner(agents.EQO(), 1, 1, 1, planned), min(planned - 1, 2000)
    learner.observe(np.zeros((n, 2)), np.zeros((n, 1)), np.full((n, 1), 0.25))
    assert learner.plan().upper[0, 0] == pytest.approx(0.25 + width / n, rel=1e-5)


@pytest.mark.slow
def test_ucb_advantage_is_its_reference_at_the_papers_scale_and_sets_its_reference_at_the_papers_time():
    """N0 = S A H^6 ln(2 / delta) is 473 here. Only after thousands of visits is the advantage's bonus less."""
    learner, rng = ej.Learner(agents.UCBAdvantage(), 2, 1, 2, 20_000), np.random.default_rng(0)
    reference, states = references.UCBAdvantage(2, 1, 2, K), rng.integers(2, size=(20_000, 3)) * [0, 1, 1]
    learner.observe(states, 0 * states[:, 1:], 0.3 * states[:, :-1])
    for path in states.tolist():
        reference.observe(path, [0, 0], [0, 0.3 * path[1]])
    assert reference.winners[2] and reference.W[1, 0] < 1
    assert_allclose(learner.plan().upper, reference.plan()[1], rtol=3e-6)


@pytest.mark.parametrize(
    ("name", "option", "values"),
    [
        ("eqo", "cap", [None, 4]),
        ("eqo", "delta", [0, 1, math.nan]),
        ("ucb_advantage", "reference_visits", [0, 0.5, math.nan, math.inf, True, "20", [20]]),
        ("opsrl", "samples", [0, 2.5, True, None, 10**6]),
        ("opsrl", "prior_visits", [0, math.nan, math.inf, None]),
        ("rand_ql", "copies", [0, 2.5, True, None, 10**6]),
        ("rand_ql", "inflation", [0, math.nan, math.inf, None]),
        ("rand_ql", "prior_visits", [0, math.nan, math.inf, True, "1"]),
    ],
)
def test_a_bad_option_is_refused_by_name(name, option, values):
    for value in values:
        with pytest.raises(ej.InputError, match=option):
            agents.make(name, **{option: value})


def test_only_the_settings_of_a_theorem_have_no_caveat():
    """UCB-Advantage's Proposition 4 fails with probability 4 T (H^2 T^3 + 3) delta, which is above 1."""
    assert agents.EQO().caveat() is agents.UCRL2().caveat() is None
    others = agents.UCBAdvantage(reference_visits=20), agents.OPSRL(), agents.RandQL(), agents.UCRL2(widths="osband")
    assert {agent.caveat() for agent in others} == {"no guarantee"}
    assert agents.UCBAdvantage().caveat() == "no guarantee: delta is for one event"


@pytest.mark.slow
def test_options_whose_default_is_none_pass_through_a_sweep_and_a_file(tmp_path):
    both = [agents.UCBAdvantage(bonus_scale=0.02, reference_visits=5), agents.RandQL(copies=2, prior_visits=3)]
    entries = [
        {"name": "ucb_advantage", "bonus_scale": 0.02, "reference_visits": 5},
        {"name": "rand_ql", "copies": 2, "prior_visits": 3},
    ]
    spec = {"episodes": 60, "seeds": 2, "envs": [{"name": "chain", "states": 3}], "agents": entries}
    ej.sweep.run(spec, tmp_path / "swept", workers=1, progress=False)
    found = ej.load(tmp_path / "swept")
    assert found["agent"].values.tolist() == [agent.label for agent in both]
    assert (found["regret"].values == ej.simulate(both, ej.envs.chain(3), 60, 2)["regret"].values).all()
    for agent in both:
        ej.Learner(agent, 1, 2, 1, 10).save(tmp_path / "learner.nc", overwrite=True)
        assert ej.Learner.load(tmp_path / "learner.nc")._agent == agent
