"""The program for accelerators, as far as it can be checked without one."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import euler_jax as ej
from euler_jax.engine import packing, stepping


def rounded_products(text):
    """Matrix products that a GPU or TPU would compute in less than float32."""
    products = re.findall(r"stablehlo\.(?:dot_general|dot|convolution)\b.*", text)
    return [product for product in products if "HIGHEST" not in product]


def lowered(function, platform, *arguments):
    return function.trace(*arguments).lower(lowering_platforms=(platform,)).as_text()


def test_the_check_tells_a_rounded_product_from_a_full_one():
    x = jnp.ones((2, 2))
    assert rounded_products(lowered(jax.jit(lambda x: x @ x), "cuda", x))
    assert not rounded_products(lowered(jax.jit(lambda x: jnp.dot(x, x, precision="highest")), "cuda", x))


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize(("instances", "seeds"), [(1, 1024), (40, 1)])
def test_the_program_lowers_in_32_bits_with_no_rounded_product(platform, instances, seeds):
    mdps = [ej.envs.garnet(32, 4, 32, 10, reward_noise="bernoulli", seed=seed) for seed in range(instances)]
    job = packing.Job([ej.agents.Euler()], mdps, np.arange(seeds), np.array([10]), 10)
    (group,) = packing.groups(job, platform)
    assert group.layout.tiles > 1
    tiles = next(group.batches()).tiles
    state = jax.eval_shape(lambda tiles: stepping.start(tiles, keep_plan=False), tiles)
    text = lowered(stepping.advance, platform, tiles, state, np.int32([10]), np.int32(10))
    assert "stablehlo.while" in text and "f64" not in text and "custom_call" not in text
    assert not rounded_products(text)
