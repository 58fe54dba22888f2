"""Which backend runs, and the cache of compiled kernels."""

import platform

import jax.numpy as jnp
import llvmlite.binding as llvm
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import euler_jax as ej
from euler_jax.agents import Bracket, Euler
from euler_jax.compiler import cpu
from euler_jax.engine import interface
from euler_jax.engine.interface import Program
from euler_jax.engine.shapes import Shape
from euler_jax.engine.state import EXACT
from tests.models import Accountant, Simple, small


def with_bonus(bonus):
    class Custom(Simple):
        def backup(self, prepared, following):
            return Bracket.up_to(super().backup(prepared, following).upper + bonus(following.upper_mean))

    return Custom()


@pytest.mark.slow
def test_auto_chooses_for_each_agent_and_the_result_says_which():
    with pytest.warns(interface.BackendWarning, match="runs on the slower JAX backend") as warned:
        both = ej.simulate([Euler(), Accountant(), with_bonus(jnp.arctan)], small(), 20, 3)
    assert len(warned) == 2
    assert both["backend"].values.ravel().tolist() == ["fused", "jax", "jax"] and both.attrs["backend"] == "fused, jax"
    alone = ej.simulate(Euler(), small(), 20, [2])
    assert alone.attrs["backend"] == "fused"
    xr.testing.assert_equal(alone["regret"], both["regret"].isel(agent=[0], seed=[2]).assign_coords(alone.coords))


def test_every_agent_of_the_package_but_policy_gradient_is_fused():
    for agent in map(ej.agents.make, ej.agents.names()):
        chosen = interface.choose("auto", Program(agent, Shape.of(small()), EXACT, "cpu"), runs=1)[0].name
        assert (chosen == "fused") == (agent.name != "policy_gradient")


@pytest.mark.parametrize(
    ("agent", "reason"),
    [
        (Accountant(), "accountant: it is for count-based agents"),
        (with_bonus(jnp.arctan), "the primitive atan"),
        (with_bonus(lambda mean: mean.max(axis=1, keepdims=True)), "the primitive reduce_max"),
        (with_bonus(lambda mean: np.array([[0.1], [0.2]])), r"a table of shape \(2, 1\)"),
        (with_bonus(lambda mean: mean.astype(jnp.float16)), "numbers of type float16"),
        (with_bonus(lambda mean: mean.astype(jnp.int32) // 2), "a division of integers"),
    ],
)
def test_fused_is_refused_with_the_reason(agent, reason):
    with pytest.raises(ej.InputError, match=f"the fused backend cannot run .*{reason}"):
        ej.simulate(agent, small(), 5, 1, backend="fused")


def test_mistakes_in_an_agent_are_named_as_on_jax():
    class Asking(Simple):
        def backup(self, prepared, following):
            return following.extras.noise()

    with pytest.raises(ej.InputError, match="set perturbs = True"):
        ej.simulate(Asking(), small(), 5, 1, backend="fused")
    Asking.perturbs = True
    with pytest.raises(ej.InputError, match="return a Bracket"):
        ej.simulate(Asking(), small(), 5, 1, backend="fused")


class Constant(Simple):
    """Its upper bound is a number in its code."""

    bound = 0.25

    def backup(self, prepared, following):
        return Bracket.up_to(jnp.full_like(following.upper_mean, self.bound))


@pytest.fixture
def compiled(monkeypatch, tmp_path):
    """The sources that are compiled, from an empty cache."""
    sources, compile_source = [], cpu._compile
    monkeypatch.setattr(cpu, "_compile", lambda source: sources.append(source) or compile_source(source))
    monkeypatch.setenv("EULER_JAX_CACHE", str(tmp_path / "cache"))
    cpu._kernel.cache_clear()
    return sources


def upper():
    return ej.simulate(Constant(), small(), 1, 1, backend="fused")["upper"].item()


def test_a_grid_of_numbers_on_a_hundred_instances_compiles_once(compiled):
    grid = [Euler(bonus_scale=scale, delta=delta) for scale in (1, 0.1) for delta in (0.05, 0.2)]
    ej.simulate(grid, [small(seed) for seed in range(100)], episodes=50, seeds=3)
    ej.simulate(Euler(bonus_scale=3), small(100), episodes=700, seeds=100)
    assert len(compiled) == 1


def test_an_edited_formula_never_runs_from_the_cache(compiled, monkeypatch):
    assert upper() == upper() == 0.25 and len(compiled) == 1
    monkeypatch.setattr(Constant, "bound", 0.5)
    assert upper() == 0.5 and len(compiled) == 2


@pytest.mark.slow
def test_another_process_finds_the_kernel_compiled(compiled, python):
    expected = ej.simulate(Euler(), ej.envs.chain(3), 50, 1)["upper"].values.sum()
    code = """
import euler_jax as ej
from euler_jax.compiler import cpu
cpu._compile = None
print(ej.simulate(ej.agents.Euler(), ej.envs.chain(3), 50, 1)["upper"].values.sum())
"""
    assert_allclose(float(python(code)), expected, rtol=0)


def test_a_damaged_kernel_is_compiled_again(compiled, tmp_path):
    upper()
    (path,) = (tmp_path / "cache").glob("*/*")
    path.write_bytes(path.read_bytes()[:-9])
    for _ in range(2):
        cpu._kernel.cache_clear()
        assert upper() == 0.25 and len(compiled) == 2


def test_a_cache_that_cannot_be_written_is_done_without(compiled, tmp_path):
    (tmp_path / "cache").write_text("a file, where a folder is needed")
    assert upper() == 0.25


@pytest.mark.parametrize(
    "processor",
    [
        ("x86_64-unknown-linux-gnu", "x86-64", ""),
        ("x86_64-unknown-linux-gnu", "skylake-avx512", ""),
        ("arm64-apple-darwin", "apple-m1", ""),
    ],
    ids=lambda processor: processor[1],
)
@pytest.mark.slow
def test_the_kernels_compile_for_other_processors(compiled, monkeypatch, processor):
    for leap in (None, 0.1):
        ej.simulate(Euler(), [ej.envs.garnet(4, 2, 2, 3, seed=seed) for seed in range(8)], 1, 1, leap=leap)
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    monkeypatch.setattr(cpu, "_processor", lambda: processor)
    assert len({cpu._compile(source) for source in tuple(compiled)}) == 2


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86 code")
@pytest.mark.slow
def test_the_oldest_processors_give_the_same_results_up_to_rounding(compiled, monkeypatch):
    """They have neither AVX nor a fused multiply-add."""

    def results():
        cpu._kernel.cache_clear()
        return [ej.simulate(Euler(bonus_scale=0.1), small(), 2000, 2, leap=leap) for leap in (None, 0.1)]

    native = results()
    with monkeypatch.context() as patch:
        patch.setattr(cpu, "_processor", lambda: (llvm.get_process_triple(), "x86-64", ""))
        oldest = results()
    cpu._kernel.cache_clear()
    assert len(compiled) == 4
    for one, other in zip(native, oldest, strict=True):
        xr.testing.assert_allclose(one, other, rtol=1e-4)
