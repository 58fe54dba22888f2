import jax.extend.random
import numpy as np
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import euler_jax as ej
from euler_jax.engine import noise
from tests.models import H, small, stochastic


def test_threefry_gives_the_published_answer():
    """The test vector of Random123, made from the digits of pi."""
    key, counter = np.uint32([[0x13198A2E], [0x03707344]]), np.uint32([[0x243F6A88], [0x85A308D3]])
    assert_array_equal(noise.threefry(key, *counter), [[0xC4923A9C], [0x483DF7A0]])


def test_threefry_agrees_with_jax():
    key, counters = np.uint32([7, 2**32 - 1]), np.random.default_rng(0).integers(2**32, size=(2, 50), dtype=np.uint32)
    expected = jax.extend.random.threefry_2x32(key, counters.ravel())
    assert_array_equal(np.ravel(noise.threefry(key[:, None], *counters)), expected)


def test_every_stream_of_every_seed_has_its_own_key():
    seeds = np.array([0, 1, 2**32, 2**32 + 1, 2**63 - 1])
    keys = noise.run_keys(small().instance_key[:, None], seeds)
    assert len(np.unique(np.moveaxis(keys, 1, -1).reshape(-1, 2), axis=0)) == len(seeds) * len(noise.Stream)


def test_an_instances_key_follows_its_content_but_not_its_name_or_units():
    P, R = stochastic(0)
    key = small().instance_key
    assert_array_equal(key, ej.MDP.from_arrays(P, 10 * R - 3, H, reward_range=(-3, 7), name="x").instance_key)
    for other in (small(1), small(start=1), small(reward_noise="bernoulli")):
        assert (key != other.instance_key).all()


def test_normal_draws_are_standard_and_independent():
    words = np.random.default_rng(0).integers(2**32, size=(2, 2**18), dtype=np.uint32)
    x, y = np.float64(noise.normals(*jax.numpy.asarray(words)))
    for angle in np.linspace(0, np.pi, 8, endpoint=False):  # every projection of such a pair is standard normal
        assert scipy.stats.kstest(np.cos(angle) * x + np.sin(angle) * y, "norm").pvalue > 1e-3
    assert scipy.stats.kstest(x**2 + y**2, "chi2", [2]).pvalue > 1e-3


def test_the_extreme_words_give_finite_normal_draws():
    ends = jax.numpy.array([0, 2**32 - 1], np.uint32)
    assert_allclose(np.hypot(*noise.normals(ends, ends)), [np.sqrt(64 * np.log(2)), 0], atol=1e-4)
