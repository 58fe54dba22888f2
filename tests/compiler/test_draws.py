import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

from euler_jax.compiler import draws

KEY, ROWS = jnp.array([3, 4], jnp.uint32), jnp.arange(100_000)


@jax.jit
def gammas(shape, column=0):
    return draws.gammas(KEY, ROWS, column, jnp.float32(shape))


@pytest.mark.parametrize("shape", [1e-4, 0.02, 0.9, 1, 2.5, 1e3, 1e7])
def test_gamma_draws_have_their_distribution(shape):
    """In logarithms, since most draws of a small shape are below the least float."""
    factor, power = np.array(gammas(shape), float)
    assert scipy.stats.kstest(np.log(factor) - power, scipy.stats.loggamma(shape).cdf).pvalue > 0.001


def test_a_shape_of_zero_gives_zero_and_a_negative_one_nan():
    assert not gammas(0.0).factor.any() and np.isnan(gammas(-1.0).factor).all()


@pytest.mark.parametrize(("a", "b"), [(1 / 6, 40), (21, 7 / 6), (0.01, 0.01)])
def test_beta_draws_have_their_distribution_where_float32_can_tell(a, b):
    drawn, law = np.array(draws.beta(gammas(a), gammas(b, 1))), scipy.stats.beta(a, b)
    edges = np.array([1e-20, 1e-6, 1e-3, 0.02, 0.5, 0.9, 0.98, 0.999])
    assert abs((drawn[:, None] <= edges).mean(axis=0) - law.cdf(edges)).max() < 0.005
