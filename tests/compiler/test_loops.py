"""Loops in formulas: their results, what is refused, and the size of the kernel."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose

import euler_jax as ej
from euler_jax.compiler import cpu
from euler_jax.compiler.code import Code
from euler_jax.compiler.graph import Graph, UnsupportedError, given
from euler_jax.compiler.scope import Scope, inline

X = np.float32([[0.25, 1, 2, 9]])


def root_by_bisection(x):
    def halve(_, ends):
        middle = sum(ends) / 2
        return jnp.where(middle**2 < x, middle, ends[0]), jnp.where(middle**2 < x, ends[1], middle)

    return lax.fori_loop(0, 24, halve, (0 * x, x + 1))[1]


def nested(x):
    def outer(i, total):
        return lax.fori_loop(1, 4, lambda j, inner: inner + i * j * x, total)

    return lax.fori_loop(2, 5, outer, 0 * x)


def horner(x, reverse=False):
    return lax.scan(lambda total, each: (total * x + each, total), 0 * x, jnp.linspace(1, 3, 3), reverse=reverse)[0]


def swapped(x):
    a, b, odd = lax.fori_loop(0, 5, lambda _, c: (c[1], c[0] + c[1], ~c[2]), (0 * x, x, False))
    return jnp.where(odd, a, b)


CASES = {
    "bisection": (root_by_bisection, np.sqrt(X)),
    "nested": (nested, (2 + 3 + 4) * (1 + 2 + 3) * X),
    "scanned array": (horner, X**2 + 2 * X + 3),
    "reversed": (lambda x: horner(x, reverse=True), 3 * X**2 + 2 * X + 1),
    "carry changes places": (swapped, 5 * X),
    "no iterations": (lambda x: lax.fori_loop(3, 3, lambda _, y: y + 1, x), X),
    "one after another": (lambda x: root_by_bisection(root_by_bisection(x)), X**0.25),
    "result read by a later loop": (lambda x: nested(root_by_bisection(x)), 54 * np.sqrt(X)),
    "only constants": (lambda x: x * lax.scan(lambda y, _: (2 * y, None), 1.0, length=10)[0], 1024 * X),
}


def apply(code, function, x, result):
    result.value = inline(function, x.value)


@pytest.mark.parametrize(("function", "expected"), CASES.values(), ids=CASES)
def test_a_loop_gives_the_value_worked_by_hand(function, expected):
    result = np.empty_like(X)
    cpu.run(apply, function, X.size, X, result)
    assert_allclose(result, expected, rtol=3e-6)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: lax.while_loop(lambda y: (y < 9).all(), lambda y: 2 * y, x), "length is not a Python int"),
        (lambda x: lax.scan(lambda total, each: (total + each, None), 0.0, x)[0], "not a constant"),
        (lambda x: lax.scan(lambda y, _: (y + 1, y), x[0], length=2)[1], "the primitive"),
        (lambda x: lax.scan(lambda y, _: (y + 1, y), x, length=2)[1], "stacked outputs"),
        (lambda x: lax.scan(lambda y, each: (y + each, None), x, jnp.ones((3, 2)))[0], r"shape \(3, 2\)"),
        (lambda x: jax.grad(lambda y: given("f", "f4", (), y))(1.0), "a derivative"),
    ],
)
def test_a_loop_that_is_not_elementwise_or_of_fixed_length_is_refused(function, reason):
    with pytest.raises(UnsupportedError, match=reason):
        Graph.of(lambda: {"y": function(given("x", "f4", (2,)))})


def instructions(rounds, *, unrolled):
    """Count the instructions of a recurrence in which each round uses the last both within and outside two sums."""

    def step(name, y):
        sums = (given("sum", "f4", (), given(f"{name} {k}", "f4") / y, binds=[f"{name} {k}"]) for k in range(2))
        return y + sum(sums)

    def formula():
        y = given("x", "f4")
        for _ in range(rounds if unrolled else 0):
            y = step("term", y)
        return {"y": y if unrolled else lax.fori_loop(0, rounds, lambda _, y: step("term", y), y)}

    code = Code(lanes=4)
    x = code.variable(1.0, "f4").value

    def total(term):
        return code.total(3, lambda _: term(**{"term 0": x, "term 1": x}), "f4")

    Scope(code, Graph.of(formula)).given(x=x, sum=total)["y"]
    return len(code.lines)


def test_the_kernel_grows_in_proportion_to_the_formula():
    one, two, many = (instructions(rounds, unrolled=True) for rounds in (1, 2, 400))
    assert many == one + 399 * (two - one)
    assert instructions(2, unrolled=False) == instructions(400, unrolled=False)


class Searcher(ej.agents.CountAgent):
    """Finds the mean of the next values by an outer iteration around an inner one, both of which sum over successors.

    The inner loop halves its distance to the mean 8 times, so 4 outer iterations leave 2^-32 of it.
    """

    has_lower = False

    def prepare(self, pair, setting):
        return pair.mean_reward + 0.3 / jnp.sqrt(pair.visits)

    def backup(self, prepared, following):
        extras = following.extras

        def outer(_, centre):
            def inner(_, shift):
                return shift + extras.over_successors(lambda p, upper, _: p * (upper - centre - shift)) / 2

            shift = lax.fori_loop(0, 8, inner, jnp.zeros_like(centre))
            return extras.expect(lambda upper, _: 0 * upper + centre + shift)

        return ej.agents.Bracket.up_to(prepared + lax.fori_loop(0, 4, outer, jnp.zeros_like(following.upper_mean)))


class Direct(Searcher):
    def backup(self, prepared, following):
        return ej.agents.Bracket.up_to(prepared + following.upper_mean)


def test_sums_over_successors_may_read_the_carry_of_nested_loops():
    mdp = ej.envs.garnet(states=3, actions=2, branching=3, horizon=3)
    result = ej.simulate({"loops": Searcher(), "direct": Direct()}, mdp, 30, 4, backend="fused", progress=False)
    loops, direct = result["upper"].isel(episode=-1).values
    assert (direct < 3).all()
    assert_allclose(loops, direct, rtol=1e-5)
