"""Numbers in the kernel that is being written. Arithmetic on them appends LLVM instructions to its listing."""

import functools
import itertools
import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import lax
from numpy.typing import DTypeLike

BOOL, INT, UINT = np.dtype(bool), np.dtype(np.int32), np.dtype(np.uint32)
TYPES = {
    np.dtype(name): spelling
    for spelling, names in {"i1": "?", "i32": "i4 u4", "i64": "i8 u8", "float": "f4", "double": "f8"}.items()
    for name in names.split()
}


def llvm_type(dtype: np.dtype, width: int) -> str:
    """Return the LLVM type of a scalar or a vector."""
    return TYPES[dtype] if width == 1 else f"<{width} x {TYPES[dtype]}>"


class Listing:
    """The instructions that have been emitted so far."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._numbers = itertools.count()

    def fresh_name(self) -> str:
        """Return a name that no instruction or label has used."""
        return f"v{next(self._numbers)}"

    def assign(self, instruction: str) -> str:
        """Append an instruction, and return the name of its result."""
        name = f"%{self.fresh_name()}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def emit(self, instruction: str, dtype: np.dtype, width: int) -> "Value":
        """Append an instruction, and return its result as a value."""
        return Value(self, self.assign(instruction), dtype, width)

    def function(self, name: str, values: Sequence["Value"], dtype: np.dtype) -> "Value":
        """Call an elementwise LLVM intrinsic. A target may substitute its own implementation."""
        first = values[0]
        return self.emit(
            f"call {llvm_type(dtype, first.width)} @llvm.{name}({', '.join(map(str, values))})", dtype, first.width
        )

    def constant(self, number: Any, dtype: DTypeLike) -> "Value":
        """Make a scalar constant."""
        dtype = np.dtype(dtype)
        number = dtype.type(number)
        text = "0x" + struct.pack(">d", number).hex() if dtype.kind == "f" else str(int(number))
        return Value(self, text, dtype, 1)


def _operator(floats: str, signed: str, unsigned: str = "", *, reflected: bool = False) -> Callable[..., "Value"]:
    """Make a binary operator from the names of its instruction for each kind of number."""

    def method(self: "Value", other: "Operand") -> "Value":
        a, b = unify(other, self) if reflected else unify(self, other)
        name = {"f": floats, "i": signed}.get(a.dtype.kind, unsigned or signed)
        return a.code.emit(f"{name} {a}, {b.name}", BOOL if "cmp" in name else a.dtype, a.width)

    return method


class Value:
    """One number for each lane of a vector, or with `width` 1 a single number, which broadcasts.

    A product that is then added becomes one fused multiply-add. That is settled here and not left to the optimiser, so
    an expression rounds the same way in every kernel, whatever its lanes and however its loops were unrolled.
    """

    __array_ufunc__ = None  # NumPy's scalars then defer to the reflected operators.

    def __init__(self, code: Listing, name: str, dtype: np.dtype, width: int) -> None:
        self.code = code
        self.name = name
        self.dtype = dtype
        self.width = width
        self._factors: tuple[Value, Value] | None = None

    def __str__(self) -> str:
        return f"{llvm_type(self.dtype, self.width)} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is not known while it is written; use Code.when")

    @property
    def is_constant(self) -> bool:
        return not self.name.startswith("%")

    def rounded(self) -> "Value":
        """Return the same number, marked so that it is never fused with a later addition."""
        return Value(self.code, self.name, self.dtype, self.width)

    def broadcast(self, width: int) -> "Value":
        """Repeat a scalar in every lane. A vector is returned as it is."""
        if width == self.width:
            return self
        assert self.width == 1
        if self.is_constant:
            return Value(self.code, f"splat ({self})", self.dtype, width)
        first = self.code.emit(f"insertelement {llvm_type(self.dtype, width)} poison, {self}, i32 0", self.dtype, width)
        return shuffle(first, first, [0] * width)

    def astype(self, dtype: DTypeLike) -> "Value":
        """Convert as XLA does: floats are truncated to integers, and saturate."""
        old, new = self.dtype, np.dtype(dtype)
        if old == new:
            return self
        if new == BOOL:
            return self != 0
        if old.kind == "f" and new.kind != "f":
            return call("fptosi.sat" if new.kind == "i" else "fptoui.sat", self, dtype=new)
        if old.kind == "f":
            return self._cast("fpext" if new.itemsize > old.itemsize else "fptrunc", new)
        if new.kind == "f":
            return self._cast("sitofp" if old.kind == "i" else "uitofp", new)
        if new.itemsize > old.itemsize:
            return self._cast("sext" if old.kind == "i" else "zext", new)
        return self._cast("trunc" if new.itemsize < old.itemsize else "bitcast", new)

    def view(self, dtype: DTypeLike) -> "Value":
        """Reinterpret the bits as another type."""
        return self._cast("bitcast", np.dtype(dtype))

    def any(self) -> "Value":
        """Reduce a boolean over the lanes."""
        return self if self.width == 1 else self.code.emit(f"call i1 @llvm.vector.reduce.or({self})", BOOL, 1)

    def _cast(self, how: str, dtype: np.dtype) -> "Value":
        return self.code.emit(f"{how} {self} to {llvm_type(dtype, self.width)}", dtype, self.width)

    _sum, _difference, _product = _operator("fadd", "add"), _operator("fsub", "sub"), _operator("fmul", "mul")

    def __mul__(self, other: "Operand") -> "Value":
        product = self._product(other)
        if self.dtype.kind == "f":
            product._factors = self, self._like(other)
        return product

    def __add__(self, other: "Operand") -> "Value":
        other = self._like(other)
        for product, rest in ((other, self), (self, other)):
            if product._factors:
                return call("fmuladd", *product._factors, rest)
        return self._sum(other)

    def __sub__(self, other: "Operand") -> "Value":
        other = self._like(other)
        if other._factors:
            return call("fmuladd", -other._factors[0], other._factors[1], self)
        return call("fmuladd", *self._factors, -other) if self._factors else self._difference(other)

    def __rsub__(self, other: "Operand") -> "Value":
        return self._like(other) - self

    def __neg__(self) -> "Value":
        return self.code.emit(f"fneg {self}", self.dtype, self.width) if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> "Value":
        return call("fabs", self) if self.dtype.kind == "f" else where(self < 0, -self, self)

    def __invert__(self) -> "Value":
        return self ^ ~self.dtype.type(0)

    def _like(self, other: "Operand") -> "Value":
        return other if isinstance(other, Value) else self.code.constant(other, self.dtype)

    __radd__, __rmul__ = __add__, __mul__
    __truediv__, __rtruediv__ = _operator("fdiv", ""), _operator("fdiv", "", reflected=True)
    __mod__ = _operator("", "srem", "urem")
    __and__ = __rand__ = _operator("", "and")
    __or__ = __ror__ = _operator("", "or")
    __xor__ = _operator("", "xor")
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "ashr", "lshr")
    __lt__, __le__ = _operator("fcmp olt", "icmp slt", "icmp ult"), _operator("fcmp ole", "icmp sle", "icmp ule")
    __gt__, __ge__ = _operator("fcmp ogt", "icmp sgt", "icmp ugt"), _operator("fcmp oge", "icmp sge", "icmp uge")
    __eq__: Callable[..., "Value"] = _operator("fcmp oeq", "icmp eq")  # type: ignore[assignment]
    __ne__: Callable[..., "Value"] = _operator("fcmp une", "icmp ne")  # type: ignore[assignment]


Operand = Value | float | np.generic


def unify(*operands: Operand, width: int = 1) -> list[Value]:
    """Convert operands to values of one type and width. At least one must already be a `Value`."""
    values = [each for each in operands if isinstance(each, Value)]
    assert all(each.dtype == values[0].dtype for each in values), [each.dtype for each in values]
    width = max(width, *(each.width for each in values))
    return [values[0]._like(each).broadcast(width) for each in operands]


def call(intrinsic: str, *operands: Operand, dtype: np.dtype | None = None) -> Value:
    """Call an elementwise LLVM intrinsic on operands of one type."""
    first, *_ = values = unify(*operands)
    return first.code.function(intrinsic, values, first.dtype if dtype is None else dtype)


def where(condition: Value | bool, yes: Operand, no: Operand) -> Value:
    """Select between two operands, lane by lane."""
    if not isinstance(condition, Value):
        return unify(yes, no)[0 if condition else 1]
    yes, no = unify(yes, no, width=condition.width)
    return yes.code.emit(f"select {condition}, {yes}, {no}", yes.dtype, yes.width)


def maximum(a: Operand, b: Operand) -> Value:
    """Take the larger in one instruction. If either is NaN, the result is `b`."""
    return where(a > b, a, b)  # type: ignore[operator]


def minimum(a: Operand, b: Operand) -> Value:
    """Take the smaller in one instruction. If either is NaN, the result is `b`."""
    return where(a < b, a, b)  # type: ignore[operator]


def sqrt(x: Value) -> Value:
    """Take the square root, correctly rounded."""
    return call("sqrt", x)


def shuffle(a: Value, b: Value, order: Sequence[int]) -> Value:
    """Select entries from the concatenation of two vectors."""
    mask = ", ".join(f"i32 {index}" for index in order)
    return a.code.emit(f"shufflevector {a}, {b}, <{len(order)} x i32> <{mask}>", a.dtype, len(order))


# The rest gives each of JAX's elementwise primitives its meaning for these values.

_OPERATORS = ("add", "sub", "mul", "neg", "abs", "xor", "eq", "ne", "lt", "le", "gt", "ge")
_INTRINSICS = ("sqrt", "floor", "ceil")


def _extreme(beats: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    """Take a maximum or minimum that propagates NaN, as XLA does. With a constant first, it is one instruction."""
    a, b = (b, a) if b.is_constant else (a, b)
    return where(beats(a, b) | (a != a), a, b)


def _integer_power(x: Value, power: int) -> Value:
    if power < 0:
        return 1 / _integer_power(x, -power)
    if power < 2:
        return x if power else x.code.constant(1, x.dtype)
    root = _integer_power(x, power // 2)
    return root * root * x if power % 2 else root * root


def _shift(shift: Callable[[Value, Value], Value], kind: str, x: Value, bits: Value) -> Value:
    """Shift in two halves, since LLVM leaves a shift by the whole word undefined."""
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
    "and": operator.and_,
    "or": operator.or_,
    "not": Value.__invert__,
    "max": _maximum,
    "min": _minimum,
    "clamp": lambda low, x, high: _minimum(_maximum(x, low), high),
    "sign": lambda x: where(x > 0, 1, where(x < 0, -1 if x.dtype.kind != "u" else 0, x)),
    "square": lambda x: x * x,
    "rsqrt": lambda x: 1 / sqrt(x),
    "is_finite": lambda x: abs(x) < np.inf,
    "select_n": _select,
    "shift_left": functools.partial(_shift, operator.lshift, "u"),
    "shift_right_logical": functools.partial(_shift, operator.rshift, "u"),
    "shift_right_arithmetic": functools.partial(_shift, operator.rshift, "i"),
}

# Each takes the graph's node and then the values of its arguments.
PRIMITIVES: dict[str, Callable[..., Value]] = {
    **{name: lambda node, *values, plain=plain: plain(*values) for name, plain in _PLAIN.items()},
    "convert_element_type": lambda node, x: x.astype(node.dtype),
    "bitcast_convert_type": lambda node, x: x.view(node.dtype),
    "integer_pow": lambda node, x: _integer_power(x, node.detail),
    "round": lambda node, x: call("round" if node.detail == lax.RoundingMethod.AWAY_FROM_ZERO else "rint", x),
}
