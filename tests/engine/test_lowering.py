"""The program for accelerators, as far as it can be checked without one."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from benchmarks.kernels import example, launches

import euler_jax as ej
from euler_jax.engine.devices import pinned_settings
from euler_jax.engine.scan.engine import COMPILER_OPTIONS, OnMesh
from euler_jax.engine.scan.episode import Options
from euler_jax.engine.state import EXACT, LEAPING
from tests.models import small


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
def test_an_episode_lowers_in_32_bits_with_no_rounded_product(platform, instances, seeds):
    mdps = [ej.envs.garnet(32, 4, 32, 10, reward_noise="bernoulli", seed=seed) for seed in range(instances)]
    text = lowered(OnMesh(tuple(jax.devices()[:1]), EXACT, Options()).episode, platform, *example(mdps, seeds, 4))
    assert "stablehlo.while" in text and "f64" not in text and "custom_call" not in text
    assert not rounded_products(text)


def test_leaping_lowers_for_cuda_with_no_call_to_the_host():
    with pinned_settings(x64=True):
        arguments = *example([small()], 512, 4, leap=0.1), np.float64([10]), np.int32(10)
        text = lowered(OnMesh(tuple(jax.devices()[:1]), LEAPING, Options()).loop, "cuda", *arguments)
    assert "f64" in text and "callback" not in text


def test_kernels_and_waits_are_counted_as_by_hand():
    hlo = """
%fused (p: f32[]) -> f32[] {
  ROOT %sine = f32[] sine(%p)
}
%body (p: (s32[], f32[])) -> (s32[], f32[]) {
  %a = f32[] get-tuple-element(%p), index=1
  %b = (f32[], /*index=1*/f32[]) fusion(%a), kind=kLoop, calls=%fused
  %c = f32[] copy(%a)
}
%test (p: (s32[], f32[])) -> pred[] {
  ROOT %less = pred[] fusion(%p), kind=kLoop, calls=%fused
}
ENTRY %main (p: f32[]) -> f32[] {
  %p = f32[] parameter(0)
  %w = (s32[], f32[]) while(%p), condition=%test, body=%body, backend_config={"known_trip_count":{"n":"20"}}
  %v = (s32[], f32[]) while(%w), condition=%test, body=%body
  ROOT %last = f32[] fusion(%v), kind=kLoop, calls=%fused
}
"""
    assert launches(hlo) == (20 * 2 + (2 + 1) + 1, 1)


def test_a_compiled_loop_waits_for_the_host_only_if_its_length_is_unknown():
    def loop(x, rounds):
        return jax.lax.fori_loop(0, rounds, lambda _, x: jnp.sin(x), x)

    programs = (jax.jit(loop, static_argnums=static, compiler_options=COMPILER_OPTIONS) for static in (1, ()))
    assert [launches(each.lower(jnp.ones(10**5), 7).compile().as_text()).waits for each in programs] == [0, 1]
