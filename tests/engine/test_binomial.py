import jax
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_array_equal

from euler_jax.engine.scan import leaping

DRAWS = 2**17
KEY = np.random.default_rng(0).integers(2**32, size=(2, 64), dtype=np.uint32)
_binomial = jax.jit(leaping.binomial)


def draw(n, p):
    key = KEY + np.uint32(hash((n, p)) % 2**32)  # numbers hash alike in every process
    with jax.enable_x64(True):
        return np.ravel(_binomial(key, np.full((DRAWS // 64, 64), float(n)), np.float64(p), np.float64(1 - p)))


@pytest.mark.parametrize("p", [1e-11, 1e-6, 0.003, 0.3, 0.5, 0.9, 1 - 1e-10])
@pytest.mark.parametrize("n", [1, 2, 20, 35, 1000, 10**6, 10**9, 10**12, 9 * 10**15])
def test_mean_and_variance_are_the_binomials(n, p):
    """Each is allowed 4.5 standard errors, and one rare event where hardly any is expected."""
    draws = draw(n, p)
    assert (draws == np.floor(draws)).all() and draws.min() >= 0 and draws.max() <= n
    errors, variance = (draws - n * p if p <= 0.5 else (draws - n) + n * (1 - p)), n * p * (1 - p)
    fourth = variance * (1 + 3 * (n - 2) * p * (1 - p))
    assert abs(errors.mean()) <= 4.5 * np.sqrt(variance / DRAWS) + 1 / DRAWS
    assert abs((errors**2).mean() - variance) <= 4.5 * np.sqrt((fourth - variance**2) / DRAWS) + 1 / DRAWS


@pytest.mark.parametrize(
    ("n", "p"), [(7, 0.4), (19, 0.5), (20, 0.5), (10**12, 0.99e-11), (10**12, 1.01e-11), (300, 0.8), (10**12, 0.3)]
)
def test_the_whole_distribution_is_the_binomial(n, p):
    law = scipy.stats.binom(n, p)
    edges = np.unique(law.ppf(np.r_[0.0005, np.linspace(0.01, 0.99, 50), 0.9995]))
    edges = edges[edges < n]
    observed = np.bincount(np.searchsorted(edges, draw(n, p)), minlength=len(edges) + 1)
    assert scipy.stats.chisquare(observed, DRAWS * np.diff(np.r_[0, law.cdf(edges), 1])).pvalue > 1e-3


def test_certain_draws_are_certain():
    assert (draw(10**12, 1.0) == 10**12).all() and not draw(10**12, 0.0).any() and not draw(0, 0.5).any()


def test_multinomial_has_the_right_total_means_and_covariances():
    chances, n = np.array([0.2, 0, 0.5, 0.3 - 1e-9, 1e-9, 0]), 10**11
    with jax.enable_x64(True):
        trials, table = np.full((512, 64), float(n)), np.broadcast_to(chances[:, None], (512, 6, 1))
        shares = np.moveaxis(np.asarray(jax.jit(leaping.multinomial)(KEY, trials, table)), 1, 0).reshape(6, -1)
    assert_array_equal(shares.sum(axis=0), n)
    covariance = n * (np.diag(chances) - np.outer(chances, chances))
    scale = np.sqrt(np.diag(covariance))
    assert (abs(shares.mean(axis=1) - n * chances) <= 4 * scale / np.sqrt(2**15)).all()
    assert (abs(np.cov(shares) - covariance) <= 4 * np.outer(scale, scale) * np.sqrt(2 / 2**15)).all()
