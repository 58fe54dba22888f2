import jax
import numpy as np
from numpy.testing import assert_array_equal

from euler_jax.compiler import cpu
from euler_jax.engine.fused.binomial import binomial
from euler_jax.engine.scan import leaping as definition


def write(code, _, key, trials, chance, wins):
    for position in code.loop(*wins.shape):
        odds = chance[position], 1 - chance[position]
        wins[position] = binomial(code, (key[0], key[1]), position, trials[position], *odds)


def test_draws_are_the_jax_engines_for_every_size_and_chance():
    """Each vector mixes both methods. The quick test of acceptance, which only the kernel has, changes no draw."""
    rng, shape = np.random.default_rng(0), (20_000, 8)
    key = rng.integers(2**32, size=(2, 8), dtype=np.uint32)
    trials = rng.choice([0, 1, 2, 20, 21, 35, 100, 1000, 1e6, 1e9, 1e12], shape)
    chance, wins = rng.choice([0, 1e-11, 1e-6, 0.003, 0.1, 0.3, 0.5, 0.9, 1 - 1e-10, 1], shape), np.empty(shape)
    with jax.enable_x64(True):
        cpu.run(write, None, 8, key[None], trials[None], chance[None], wins[None])
        assert_array_equal(wins, jax.jit(definition.binomial)(key, trials, chance, 1 - chance))
