"""What each of JAX's elementwise primitives does to a kernel's values."""

import functools
import operator
from collections.abc import Callable

import numpy as np
from jax import lax

from euler_jax.compiler.values import Value, call, sqrt, where

_OPERATORS = ("add", "sub", "mul", "neg", "abs", "xor", "eq", "ne", "lt", "le", "gt", "ge")
_INTRINSICS = ("sqrt", "floor", "ceil", "exp", "exp2", "sin", "cos", "tanh")


def _extreme(beats: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    """A NaN on either side comes through, as in XLA. With a constant first, that takes one instruction."""
    a, b = (b, a) if b.is_constant else (a, b)
    return where(beats(a, b) | (a != a), a, b)


def _integer_power(x: Value, power: int) -> Value:
    if power < 0:
        return 1 / _integer_power(x, -power)
    if power < 2:
        return x if power else x.code.constant(1, x.dtype)
    root = _integer_power(x, power // 2)
    return root * root * x if power % 2 else root * root


def _power(x: Value, y: Value) -> Value:
    return call("pow", x, y.astype(x.dtype))


def _shift(shift: Callable[[Value, Value], Value], kind: str, x: Value, bits: Value) -> Value:
    """LLVM leaves a shift by the whole word undefined, so it is made in two halves."""
    size, unsigned = 8 * x.dtype.itemsize, np.dtype(f"u{x.dtype.itemsize}")
    word, bits = x.view(f"{kind}{x.dtype.itemsize}"), bits.view(unsigned)
    bits = where(bits < size, bits, size).view(word.dtype)
    return shift(shift(word, bits >> 1), bits - (bits >> 1)).view(x.dtype)


def _select(which: Value, *cases: Value) -> Value:
    return functools.reduce(lambda rest, case: where(which == case, cases[case], rest), range(1, len(cases)), cases[0])


_maximum, _minimum = (functools.partial(_extreme, beats) for beats in (operator.gt, operator.lt))
_PLAIN: dict[str, Callable[..., Value]] = {
    **{name: getattr(operator, name) for name in _OPERATORS},
    **{name: functools.partial(call, name) for name in _INTRINSICS},
    "div": operator.truediv,
    "rem": functools.partial(call, "frem"),
    "and": operator.and_,
    "or": operator.or_,
    "not": Value.__invert__,
    "max": _maximum,
    "min": _minimum,
    "clamp": lambda low, x, high: _minimum(_maximum(x, low), high),
    "sign": lambda x: where(x > 0, 1, where(x < 0, -1 if x.dtype.kind != "u" else 0, x)),
    "square": lambda x: x * x,
    "pow": _power,
    "rsqrt": lambda x: 1 / sqrt(x),
    "logistic": lambda x: 1 / (1 + call("exp", -x)),
    "is_finite": lambda x: abs(x) < np.inf,
    "select_n": _select,
    "shift_left": functools.partial(_shift, operator.lshift, "u"),
    "shift_right_logical": functools.partial(_shift, operator.rshift, "u"),
    "shift_right_arithmetic": functools.partial(_shift, operator.rshift, "i"),
}

# Each takes the graph's node, and the values of its arguments.
PRIMITIVES: dict[str, Callable[..., Value]] = {
    **{name: lambda node, *values, plain=plain: plain(*values) for name, plain in _PLAIN.items()},
    "convert_element_type": lambda node, x: x.astype(node.dtype),
    "bitcast_convert_type": lambda node, x: x.view(node.dtype),
    "integer_pow": lambda node, x: _integer_power(x, node.detail),
    "round": lambda node, x: call("round" if node.detail == lax.RoundingMethod.AWAY_FROM_ZERO else "rint", x),
}
