"""Detecting signed integer overflow in a user's formula. Unsigned integers are taken to wrap on purpose.

A formula's jaxpr is evaluated with a taint beside each value, which marks the entries that rest on a wrapped number.
The taint follows `where`, so an overflow in a branch that is not taken is no fault.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal
from jaxtyping import Array

Result = TypeVar("Result")
Taint = Array | None  # of the value's shape, or one flag for all its entries; None where nothing can have wrapped

_ARITHMETIC = {"add", "sub", "mul", "neg", "abs", "square", "integer_pow", "shift_left"}
_TOTALS = {"reduce_sum", "reduce_prod", "cumsum", "cumprod", "dot_general"}
_ELEMENTWISE = _ARITHMETIC | {
    *("convert_element_type", "div", "rem", "pow", "sqrt", "rsqrt", "cbrt", "exp", "exp2", "expm1", "log", "log1p"),
    *("tanh", "logistic", "sign", "floor", "ceil", "round", "max", "min", "clamp", "is_finite"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "xor", "not", "shift_right_arithmetic", "shift_right_logical"),
}
_MOVES = {"broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "slice", "dynamic_slice"}
_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint"}


def watched(function: Callable[[], Result]) -> tuple[Result, Array]:
    """Call a function, and also tell whether its result depends on a signed integer that overflowed."""
    traced, form = jax.make_jaxpr(lambda: function(), return_shape=True)()  # a new function, so never a kept trace
    outputs, wrapped = _flagged(traced, [])
    return jax.tree.unflatten(jax.tree.structure(form), outputs), wrapped


def can_wrap(jaxpr: Jaxpr) -> bool:
    """Tell whether a program has any operation that could overflow a signed integer."""
    return any(map(_is_risky, jaxpr.eqns))


def _is_risky(equation: JaxprEqn) -> bool:
    name = equation.primitive.name
    if _is_call(equation) or name in _CONTROL:
        return any(can_wrap(each.jaxpr) for each in _inner(equation))
    if name not in {*_ARITHMETIC, *_TOTALS, "scatter-add", "scatter-sub", "scatter-mul", "convert_element_type"}:
        return False
    source, target = (variables[0].aval.dtype for variables in (equation.invars, equation.outvars))  # type: ignore
    if name == "convert_element_type" and not jnp.issubdtype(source, jnp.floating):
        return _is_signed(source) and _is_signed(target) and source.itemsize > target.itemsize
    return _is_signed(target)


def _is_call(equation: JaxprEqn) -> bool:
    """Tell whether to look inside a call. `jax.random.randint` is skipped, since it wraps on purpose."""
    return equation.primitive.name in _CALLS and equation.params.get("name") != "_randint"


def _is_signed(dtype: Any) -> bool:
    return jnp.issubdtype(dtype, jnp.signedinteger)


def _inner(equation: JaxprEqn) -> list[ClosedJaxpr]:
    found = jax.tree.leaves(list(equation.params.values()))
    return [
        ClosedJaxpr(each, []) if isinstance(each, Jaxpr) else each
        for each in found
        if isinstance(each, Jaxpr | ClosedJaxpr)
    ]


def _flagged(program: ClosedJaxpr, inputs: Sequence[Any]) -> tuple[list[Any], Array]:
    outputs, taints = _evaluate(program, inputs, [None] * len(inputs))
    wrapped = _anywhere(taints)
    return outputs, jnp.asarray(False) if wrapped is None else wrapped


def _evaluate(program: ClosedJaxpr, inputs: Sequence[Any], taints: Sequence[Taint]) -> tuple[list[Any], list[Taint]]:
    jaxpr = program.jaxpr
    known = {variable: (value, None) for variable, value in zip(jaxpr.constvars, program.consts, strict=True)}
    known |= dict(zip(jaxpr.invars, zip(inputs, taints, strict=True), strict=True))

    def read(variables: Sequence[Any]) -> tuple[list[Any], list[Taint]]:
        pairs = [(each.val, None) if isinstance(each, Literal) else known[each] for each in variables]
        return [value for value, _ in pairs], [taint for _, taint in pairs]

    for equation in jaxpr.eqns:
        known |= dict(zip(equation.outvars, zip(*_apply(equation, *read(equation.invars)), strict=True), strict=True))
    return read(jaxpr.outvars)


def _apply(equation: JaxprEqn, inputs: list[Any], taints: list[Taint]) -> tuple[list[Any], list[Taint]]:
    name, is_risky = equation.primitive.name, _is_risky(equation)
    is_clean = all(taint is None for taint in taints)
    if _is_call(equation) and (is_risky or not is_clean):
        return _evaluate(_inner(equation)[0], inputs, taints)
    if name in _CONTROL and is_risky:
        outputs, wrapped = _CONTROL[name](inputs, equation)
        return outputs, [_anywhere([wrapped, *taints])] * len(outputs)
    outputs = _bind(equation, inputs)
    taint = None if is_clean else _passed_on(equation, inputs, taints)
    if is_risky:
        taint = _either([taint, _wrapped(equation, inputs, outputs[0])])
    return outputs, [taint] * len(outputs)


def _bind(equation: JaxprEqn, inputs: Sequence[Any], **changes: Any) -> list[Any]:
    primitive = equation.primitive
    outputs = primitive.bind(*inputs, **primitive.get_bind_params(equation.params | changes))
    return list(outputs) if primitive.multiple_results else [outputs]


def _passed_on(equation: JaxprEqn, inputs: list[Any], taints: list[Taint]) -> Taint:
    name, (first, *others) = equation.primitive.name, taints
    if name == "select_n":
        shape = jnp.shape(inputs[1])
        cases = [jnp.broadcast_to(False if taint is None else taint, shape) for taint in others]
        return _either([first, lax.select_n(inputs[0], *cases)])
    if name in (*_MOVES, "gather") and first is not None and first.ndim:
        unfilled = {"fill_value": False} if name == "gather" else {}
        return _either([_bind(equation, [first, *inputs[1:]], **unfilled)[0], _anywhere(others)])
    return _either(taints) if name in _ELEMENTWISE else _anywhere(taints)


def _wrapped(equation: JaxprEqn, inputs: list[Any], output: Array) -> Array:
    """Find overflow by repeating an operation in floats: wrapping moves a result far more than rounding can."""
    name, half_span = equation.primitive.name, -float(jnp.iinfo(output.dtype).min)
    if name == "convert_element_type":
        return jnp.isfinite(inputs[0]) & ((inputs[0] >= half_span) | (inputs[0] < -half_span))
    found, floats = output.astype(jnp.float32), [jnp.asarray(each, jnp.float32) for each in inputs]
    if name.startswith("scatter"):
        layout = {option: equation.params[option] for option in ("dimension_numbers", "mode")}
        if name != "scatter-mul":
            # The table may be large, so only the entries that change are read: by the transpose, which is a gather.
            scatter = functools.partial(lax.scatter_add, jnp.zeros_like(found), inputs[1], **layout)
            return (abs(jax.linear_transpose(scatter, floats[2])(found - floats[0])[0]) > half_span).any()
        true = lax.scatter_mul(floats[0], inputs[1], floats[2], **layout)
    elif name == "shift_left":
        true = floats[0] * 2 ** floats[1]
    else:
        typed = {option: None for option in ("preferred_element_type", "out_dtype") if option in equation.params}
        true = _bind(equation, floats, **typed)[0]
    return abs(true - found) > half_span


def _either(taints: Iterable[Taint]) -> Taint:
    present = [taint for taint in taints if taint is not None]
    return functools.reduce(jnp.logical_or, present) if present else None


def _anywhere(taints: Iterable[Taint]) -> Taint:
    return _either(taint.any() for taint in taints if taint is not None)


# A loop or a branch has one flag for all its outputs.


def _scan(inputs: list[Any], equation: JaxprEqn) -> tuple[list[Any], Array]:
    """Run a scan with a flag in its carry. The carry is found by rank, as versions of JAX describe it differently."""
    options, (body,) = equation.params, _inner(equation)

    def whole(outside: Sequence[Any], inside: Sequence[Any]) -> int:
        return sum(outer.aval.ndim == inner.ndim for outer, inner in zip(outside, inside, strict=True))

    carried = whole(equation.outvars, body.out_avals)
    fixed = whole(equation.invars, body.in_avals) - carried

    def step(carry: tuple[list[Any], Array], row: list[Any]) -> tuple[tuple[list[Any], Array], list[Any]]:
        outputs, wrapped = _flagged(body, [*inputs[:fixed], *carry[0], *row])
        return (outputs[:carried], carry[1] | wrapped), outputs[carried:]

    first, rows = (inputs[fixed : fixed + carried], jnp.asarray(False)), inputs[fixed + carried :]
    (last, wrapped), stacked = lax.scan(step, first, rows, options["length"], options["reverse"], options["unroll"])
    return [*last, *stacked], wrapped


def _while(inputs: list[Any], equation: JaxprEqn) -> tuple[list[Any], Array]:
    options = equation.params
    tested = options["cond_nconsts"]
    fixed = tested + options["body_nconsts"]

    def with_test(values: list[Any], so_far: Array) -> tuple[list[Any], Array, Array]:
        (goes_on,), wrapped = _flagged(options["cond_jaxpr"], [*inputs[:tested], *values])
        return values, so_far | wrapped, goes_on

    def step(carry: tuple[list[Any], Array, Array]) -> tuple[list[Any], Array, Array]:
        values, wrapped = _flagged(options["body_jaxpr"], [*inputs[tested:fixed], *carry[0]])
        # Under the agent's own `vmap` the test has an entry for each loop, and those that have ended stand still.
        if jnp.ndim(carry[2]):
            values = jax.tree.map(functools.partial(_where_leading, carry[2]), values, carry[0])
        return with_test(values, wrapped)

    # It stops at the first overflow, after which it might never end.
    first = with_test(inputs[fixed:], jnp.asarray(False))
    return lax.while_loop(lambda carry: jnp.any(carry[2]) & ~carry[1], step, first)[:2]


def _where_leading(chosen: Array, new: Array, old: Array) -> Array:
    return lax.select(lax.broadcast_in_dim(chosen, jnp.shape(new), range(chosen.ndim)), new, old)


def _cond(inputs: list[Any], equation: JaxprEqn) -> tuple[list[Any], Array]:
    return lax.switch(inputs[0], [functools.partial(_flagged, branch) for branch in _inner(equation)], inputs[1:])


_CONTROL = {"scan": _scan, "while": _while, "cond": _cond}
