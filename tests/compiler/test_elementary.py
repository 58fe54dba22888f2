import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

from euler_jax.compiler import elementary


@pytest.mark.parametrize(("dtype", "most", "error"), [(np.float32, 1e37, 3e-7), (np.float64, 1e300, 1e-15)])
def test_the_logarithm_has_the_precision_of_numpys(dtype, most, error):
    y = np.r_[np.geomspace(1 / most, most, 5001), np.linspace(0.5, 2, 999)].astype(dtype)
    x = np.r_[np.geomspace(1e-18, 50, 999), -np.geomspace(1e-18, 0.999, 999)].astype(dtype)
    with jax.enable_x64(True):
        assert_allclose(elementary.log(jnp.asarray(y)), np.log(y.astype(float)), rtol=error)
        assert_allclose(elementary.log1p(jnp.asarray(x)), np.log1p(x.astype(float)), rtol=error)


def test_the_checked_logarithm_knows_the_ends_of_its_domain():
    edges = jnp.array([0, -0.0, -1, np.inf, -np.inf, np.nan, 1])
    assert_array_equal(elementary.checked_log(edges), [-np.inf, -np.inf, np.nan, np.inf, np.nan, np.nan, 0])


def test_cosine_and_sine_are_numpys():
    angle = np.linspace(-np.pi / 4, np.pi / 4, 999, dtype=np.float32)
    assert_allclose(elementary.cos_and_sin(jnp.asarray(angle)), [np.cos(angle), np.sin(angle)], atol=2e-7)


def test_the_exponential_is_numpys_down_to_where_it_underflows():
    x = np.linspace(-87, 88, 9999, dtype=np.float32)
    assert_allclose(elementary.exp(jnp.asarray(x)), np.exp(x.astype(float)), rtol=3e-7)
    assert_array_equal(elementary.exp(jnp.array([-np.inf, -200, 0, np.nan])), [0, 0, 1, np.nan])


def test_normal_quantiles_are_scipys_out_to_the_last_word():
    top = np.r_[0:999, 0 : 2**24 : 997, 2**24 - 999 : 2**24]
    found = elementary.normal_quantile(jnp.asarray(top << 8, jnp.uint32))
    assert_allclose(found, scipy.stats.norm.ppf((top + 0.5) / 2**24), rtol=1e-6)
