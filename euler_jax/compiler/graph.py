"""Trace elementwise `jnp` formulas into a graph of scalar operations and fixed-length loops."""

import functools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend import core
from jaxtyping import Array

from euler_jax.compiler import elementary
from euler_jax.compiler.values import BOOL, INT, PRIMITIVES, TYPES

_CALLS = ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call")
_IDENTITIES = ("broadcast_in_dim", "copy", "stop_gradient")
_DETAILS = {"given": "name", "integer_pow": "y", "round": "rounding_method"}
# LLVM would call the C library for these, one lane at a time, or has no such function. A GPU has no such library, and
# libraries differ in their last bits, so every kernel computes them in the same plain arithmetic.
_REWRITTEN: dict[str, Callable[..., Array]] = {
    **{name: functools.partial(elementary.in_float64, each) for name, each in elementary.LIBRARY_FUNCTIONS.items()},
    "logistic": lambda x: 1 / (1 + jnp.exp(-x)),
    "log": elementary.checked_log,
    "log1p": lambda x: elementary.checked_log(1 + x, x),
    "log2": lambda x: elementary.checked_log(x) / math.log(2),
    "expm1": lambda x: jnp.where(abs(x) < 1, 2 / (1 / jnp.tanh(x / 2) - 1), jnp.exp(x) - 1),
}
_MAX_SCANNED = 256  # Each iteration picks its entry of a scanned array with one comparison per entry.

_given = core.Primitive("given")
_given.def_abstract_eval(lambda *_, name, shape, dtype, binds: ShapedArray(shape, dtype))


class UnsupportedError(Exception):
    """A formula uses something that the kernel cannot compile. The message names it."""


def given(
    name: str, dtype: Any, shape: Sequence[int] = (), *arguments: Array, binds: Sequence[str] | None = None
) -> Array:
    """Declare, within a traced function, an input that the kernel will supply.

    Args:
        name, dtype, shape: The input's name and type.
        arguments: If there are any, the kernel supplies a function of them instead of a number.
        binds: The inputs that this function sets when it evaluates its arguments, like the index of a sum. The parts
            of the arguments that do not depend on them are computed once, before the call. With None, the function
            may set any input, and its arguments are computed afresh on each evaluation.
    """
    binds = None if binds is None else tuple(binds)
    return _given.bind(*arguments, name=name, shape=tuple(shape), dtype=np.dtype(dtype), binds=binds)


class Node(NamedTuple):
    """One operation on earlier nodes.

    The arguments of a "loop" are the initial values of its carry, followed by the updated values. It binds a counter
    and then the carry. A "result" node selects one of its final values.

    Attributes:
        detail: An input's name, a constant's bytes, a primitive's option, a loop's length or a result's position.
        binds: The names of the inputs that are local to its arguments, as in `given`.
    """

    operation: str
    arguments: tuple[int, ...]
    dtype: np.dtype
    detail: Any = None
    binds: tuple[str, ...] | None = ()


@dataclass(frozen=True)
class Graph:
    """A formula's nodes in topological order, and its named outputs. Equal formulas give equal, hashable graphs."""

    nodes: tuple[Node, ...]
    outputs: tuple[tuple[str, int], ...]

    @classmethod
    def of(cls, function: Callable[[], Mapping[str, Array]]) -> "Graph":
        """Trace a function whose inputs come from `given`. Raise `UnsupportedError` if it is not elementwise."""
        try:
            traced, shapes = jax.make_jaxpr(function, return_shape=True)()
        except NotImplementedError as error:
            if "'given'" not in str(error):
                raise
            raise UnsupportedError("a derivative or a vmap through the engine's own quantities") from error
        reader = _Reader()
        outputs = [output.node for output in reader.read(traced, [])]
        return cls(tuple(reader.nodes), tuple(zip(sorted(shapes), outputs, strict=True)))

    @functools.cached_property
    def free(self) -> list[frozenset[str]]:
        """The inputs that each node needs from outside, which excludes those bound within it."""
        return self._dependencies(include_bound=False)

    @functools.cached_property
    def _mentioned(self) -> list[frozenset[str]]:
        return self._dependencies(include_bound=True)

    def _dependencies(self, *, include_bound: bool) -> list[frozenset[str]]:
        found: list[frozenset[str]] = []
        for node in self.nodes:
            own = frozenset([node.detail] if node.operation == "given" else [])
            names = own.union(*(found[argument] for argument in node.arguments))
            found.append(names if include_bound else names.difference(node.binds or ()))
        return found

    @functools.cached_property
    def operands(self) -> list[tuple[int, ...]]:
        """The nodes to compute before each node: the largest parts of its arguments that need nothing it binds."""
        operands: list[tuple[int, ...]] = []
        for node in self.nodes:
            bound, found, seen = node.binds or (), [], set()
            pending = [] if node.binds is None else list(reversed(node.arguments))
            while pending:
                index = pending.pop()
                if index in seen:
                    continue
                seen.add(index)
                if self.free[index].isdisjoint(bound):
                    found.append(index)
                else:
                    pending += reversed(operands[index])
            operands.append(tuple(found))
        return operands

    def uses(self, name: str, nodes: Collection[int] | None = None) -> bool:
        """Tell whether the given nodes, by default the outputs, depend on an input, whether free or bound."""
        nodes = dict(self.outputs).values() if nodes is None else nodes
        return any(name in self._mentioned[node] for node in nodes)

    def output(self, name: str) -> int:
        """Return the index of an output's node."""
        return dict(self.outputs)[name]

    def inputs(self, prefix: str) -> list[str]:
        """List the names of the inputs that start with a prefix."""
        return [node.detail for node in self.nodes if node.operation == "given" and node.detail.startswith(prefix)]

    def is_input(self, name: str) -> bool:
        """Tell whether an output is just the input of the same name."""
        node = self.nodes[self.output(name)]
        return (node.operation, node.detail) == ("given", name)

    def reads(self, name: str) -> bool:
        """Tell whether an input is used for more than being passed on under its own name."""
        return self.uses(name, [node for output, node in self.outputs if not self.is_input(output)])

    def frontier(self, known: Collection[str], having: Collection[str] | None = None) -> list[int]:
        """Find the last nodes that can be computed from the `known` inputs, and that need one of those in `having`."""
        found, wanted = [], set(dict(self.outputs).values())
        for index in reversed(range(len(self.nodes))):
            if index in wanted and not self.free[index].issubset(known):
                wanted.update(self.nodes[index].arguments)
            elif index in wanted and (having is None or not self.free[index].isdisjoint(having)):
                found.append(index)
        return found


def _not_constant() -> Any:
    raise UnsupportedError("a scan over an array that is not a constant")


class _Variable(NamedTuple):
    """A variable of a jaxpr.

    Attributes:
        outcome: Its node, or the reason that it has none. That reason matters only if the variable is needed.
        evaluate: Computes its value, if it is a constant. This serves for the arrays that a scan runs over.
    """

    outcome: int | UnsupportedError
    evaluate: Callable[[], Any] = _not_constant

    @property
    def node(self) -> int:
        if isinstance(self.outcome, UnsupportedError):
            raise self.outcome
        return self.outcome


class _Reader:
    """Converts jaxprs to nodes, and merges the nodes that are equal."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._indices: dict[Node, int] = {}
        self._loop_depth = 0

    def read(self, closed: Any, inputs: Sequence[_Variable]) -> list[_Variable]:
        """Add the equations of a closed jaxpr, and return its outputs."""

        def find(atom: Any) -> _Variable:
            return self._literal(atom.val, atom.aval.dtype) if hasattr(atom, "val") else found[atom]

        jaxpr = closed.jaxpr
        found = dict(zip(jaxpr.invars, inputs, strict=True))
        for variable, value in zip(jaxpr.constvars, closed.consts, strict=True):
            found[variable] = self._literal(value, variable.aval.dtype)
        for equation in jaxpr.eqns:
            arguments = [find(atom) for atom in equation.invars]
            try:
                results = self._equation(equation, arguments)
            except UnsupportedError as error:
                results = [_Variable(error)] * len(equation.outvars)
            if not equation.primitive.multiple_results and equation.primitive is not _given:
                results = [results[0]._replace(evaluate=functools.partial(_evaluate, equation, arguments))]
            found.update(zip(equation.outvars, results, strict=True))
        return [find(atom) for atom in jaxpr.outvars]

    def _equation(self, equation: Any, arguments: list[_Variable]) -> list[_Variable]:
        name, options = equation.primitive.name, equation.params
        if name in _CALLS:
            return self.read(options.get("jaxpr") or options["call_jaxpr"], arguments)
        if name in _IDENTITIES or (name.startswith("reduce_") and options.get("axes") == ()):
            return arguments[:1]
        if name in ("div", "rem") and equation.outvars[0].aval.dtype.kind != "f":
            raise UnsupportedError("a division of integers")
        if name in _REWRITTEN:
            return self.read(_rewritten(name, *(atom.aval.dtype for atom in equation.invars)), arguments)
        if name == "scan":
            return self._scan(equation, arguments)
        if name == "while":
            raise UnsupportedError("a loop whose length is not a Python int")
        nodes = tuple(argument.node for argument in arguments)
        if name not in PRIMITIVES and name != "given":
            raise UnsupportedError(f"the primitive {name}")
        dtype, binds = equation.outvars[0].aval.dtype, options.get("binds", ())
        if binds is None and nodes and self._loop_depth:
            raise UnsupportedError(f"{options['name'].split()[0]} within a loop")
        node = Node(name, nodes, dtype, options.get(_DETAILS.get(name)), binds)
        return [_Variable(self._add(self._as_in_xla(node)))]

    def _scan(self, equation: Any, arguments: list[_Variable]) -> list[_Variable]:
        """Add a loop. Its arguments are constants, the carry and scanned arrays; its results the carry and stacks."""
        body, length = equation.params["jaxpr"], equation.params["length"]
        carried = _count_unstacked(equation.outvars, body.jaxpr.outvars)
        first_scanned = _count_unstacked(equation.invars, body.jaxpr.invars)
        first_carried = first_scanned - carried
        initial = [argument.node for argument in arguments[first_carried:first_scanned]]
        names = tuple(f"loop {self._loop_depth} variable {index}" for index in range(1 + carried))
        dtypes = [INT, *(self.nodes[index].dtype for index in initial)]
        counter, *carry = (self._add(Node("given", (), *each)) for each in zip(dtypes, names, strict=True))
        entries = [self._entry(counter, each, equation.params["reverse"]) for each in arguments[first_scanned:]]
        self._loop_depth += 1
        outputs = self.read(body, [*arguments[:first_carried], *map(_Variable, carry), *entries])
        self._loop_depth -= 1
        loop = self._add(Node("loop", (*initial, *(output.node for output in outputs[:carried])), INT, length, names))
        results = [_Variable(self._add(Node("result", (loop,), dtypes[1 + index], index))) for index in range(carried)]
        return results + [_Variable(UnsupportedError("the stacked outputs of a scan"))] * (len(outputs) - carried)

    def _entry(self, counter: int, scanned: _Variable, reverse: bool) -> _Variable:
        """Select the current iteration's entry of a constant array."""
        table = np.asarray(scanned.evaluate())
        if table.ndim != 1 or not 0 < len(table) <= _MAX_SCANNED:
            raise UnsupportedError(f"a scan over shape {table.shape}, which is not a vector of 1 to {_MAX_SCANNED}")
        cases = [self._constant(entry, table.dtype) for entry in (table[::-1] if reverse else table)]
        return _Variable(self._add(Node("select_n", (counter, *cases), table.dtype)))

    def _as_in_xla(self, node: Node) -> Node:
        """Turn a product with a boolean into a selection, as XLA does, so that `(n == 0) * inf` is never NaN."""
        if node.operation != "mul":
            return node
        for factor, other in (node.arguments, node.arguments[::-1]):
            operation, sources, *_ = self.nodes[factor]
            if operation == "convert_element_type" and self.nodes[sources[0]].dtype == BOOL:
                return Node("select_n", (sources[0], self._constant(0, node.dtype), other), node.dtype)
        return node

    def _literal(self, value: Any, dtype: Any) -> _Variable:
        try:
            return _Variable(self._constant(value, dtype), lambda: np.asarray(value, dtype))
        except UnsupportedError as error:
            return _Variable(error, lambda: np.asarray(value, dtype))

    def _constant(self, number: Any, dtype: Any) -> int:
        if np.size(number) != 1:
            raise UnsupportedError(f"a table of shape {np.shape(number)}")
        if dtype not in TYPES:
            raise UnsupportedError(f"numbers of type {dtype}")
        return self._add(Node("constant", (), np.dtype(dtype), np.asarray(number, dtype).tobytes()))

    def _add(self, node: Node) -> int:
        if node.dtype not in TYPES:
            raise UnsupportedError(f"numbers of type {node.dtype}")
        if node not in self._indices:
            self._indices[node] = len(self.nodes)
            self.nodes.append(node)
        return self._indices[node]


def _evaluate(equation: Any, arguments: Sequence[_Variable]) -> Any:
    return equation.primitive.bind(*(argument.evaluate() for argument in arguments), **equation.params)


def _count_unstacked(outer: Sequence[Any], inner: Sequence[Any]) -> int:
    """Count the variables of a scan that have the same rank outside its body as inside."""
    return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outer, inner, strict=True))


@functools.cache
def _rewritten(name: str, *dtypes: np.dtype) -> Any:
    with jax.enable_x64(True):
        return jax.make_jaxpr(_REWRITTEN[name])(*(jax.ShapeDtypeStruct((), dtype) for dtype in dtypes))
