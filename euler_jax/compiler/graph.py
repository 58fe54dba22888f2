"""Elementwise `jnp` formulas, traced into a graph of operations on single numbers."""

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
from euler_jax.compiler.primitives import PRIMITIVES
from euler_jax.compiler.values import BOOL, TYPES

_CALLS = ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call")
_SAME_NUMBER = ("broadcast_in_dim", "copy", "stop_gradient")
_DETAILS = {"given": "name", "integer_pow": "y", "round": "rounding_method"}
_REWRITTEN = {  # LLVM would call the C library for these, one lane at a time, or has no such function
    "log": elementary.checked_log,
    "log1p": lambda x: elementary.checked_log(1 + x, x),
    "log2": lambda x: elementary.checked_log(x) / math.log(2),
    "expm1": lambda x: jnp.where(abs(x) < 1, 2 / (1 / jnp.tanh(x / 2) - 1), jnp.exp(x) - 1),
}

_given = core.Primitive("given")
_given.def_abstract_eval(lambda *_, name, shape, dtype: ShapedArray(shape, dtype))


class UnsupportedError(Exception):
    """A formula does what the kernel cannot. The message says what."""


def given(name: str, dtype: Any, shape: Sequence[int] = (), *arguments: Array) -> Array:
    """Within a traced function, an input that the kernel will supply: a number, or a function of the `arguments`."""
    return _given.bind(*arguments, name=name, shape=tuple(shape), dtype=np.dtype(dtype))


class Node(NamedTuple):
    """One operation on earlier nodes. `detail` is an input's name, a constant's bytes, or a primitive's option."""

    operation: str
    arguments: tuple[int, ...]
    dtype: np.dtype
    detail: Any = None


@dataclass(frozen=True)
class Graph:
    """Equal formulas give equal graphs, so a graph can be the key of a cache."""

    nodes: tuple[Node, ...]
    outputs: tuple[tuple[str, int], ...]

    @classmethod
    def of(cls, function: Callable[[], Mapping[str, Array]]) -> "Graph":
        traced, shapes = jax.make_jaxpr(function, return_shape=True)()
        reader = _Reader()
        outputs = reader.read(traced, [])
        return cls(tuple(reader.nodes), tuple(zip(sorted(shapes), outputs, strict=True)))

    @functools.cached_property
    def _needs(self) -> list[frozenset[str]]:
        """The inputs on which each node depends."""
        needs: list[frozenset[str]] = []
        for node in self.nodes:
            own = frozenset([node.detail] if node.operation == "given" else [])
            needs.append(own.union(*(needs[argument] for argument in node.arguments)))
        return needs

    def uses(self, name: str, nodes: Collection[int] | None = None) -> bool:
        """Whether those nodes, or else the outputs, depend on an input."""
        return any(name in self._needs[node] for node in (dict(self.outputs).values() if nodes is None else nodes))

    def output(self, name: str) -> int:
        return dict(self.outputs)[name]

    def inputs(self, prefix: str) -> list[str]:
        """The names that begin so."""
        return [node.detail for node in self.nodes if node.operation == "given" and node.detail.startswith(prefix)]

    def is_input(self, name: str) -> bool:
        """Whether an output is just the input of its name."""
        operation, _, _, detail = self.nodes[self.output(name)]
        return (operation, detail) == ("given", name)

    def reads(self, name: str) -> bool:
        """Whether an input is used for more than being passed on under its own name."""
        return self.uses(name, [node for output, node in self.outputs if not self.is_input(output)])

    def frontier(self, known: Collection[str], having: Collection[str] | None = None) -> list[int]:
        """The last nodes before the outputs that follow from the `known` inputs, and need one of those in `having`."""
        found, wanted = [], set(dict(self.outputs).values())
        for index in reversed(range(len(self.nodes))):
            if index in wanted and not self._needs[index].issubset(known):
                wanted.update(self.nodes[index].arguments)
            elif index in wanted and (having is None or not self._needs[index].isdisjoint(having)):
                found.append(index)
        return found


class _Reader:
    """Turns jaxprs into nodes, each distinct one once."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._indices: dict[Node, int] = {}

    def read(self, closed: Any, inputs: Sequence[int]) -> list[int]:
        """Add a jaxpr's equations, and give its outputs."""

        def find(atom: Any) -> int:
            return self._constant(atom.val, atom.aval.dtype) if hasattr(atom, "val") else found[atom]  # a literal

        jaxpr = closed.jaxpr
        found = dict(zip(jaxpr.invars, inputs, strict=True))
        for variable, value in zip(jaxpr.constvars, closed.consts, strict=True):
            found[variable] = self._constant(value, variable.aval.dtype)
        for equation in jaxpr.eqns:
            results = self._equation(equation, tuple(map(find, equation.invars)))
            found.update(zip(equation.outvars, results, strict=True))
        return list(map(find, jaxpr.outvars))

    def _equation(self, equation: Any, arguments: tuple[int, ...]) -> Sequence[int]:
        name, options = equation.primitive.name, equation.params
        if name in _CALLS:
            return self.read(options.get("jaxpr") or options["call_jaxpr"], arguments)
        if name in _SAME_NUMBER or (name.startswith("reduce_") and options.get("axes") == ()):
            return arguments[:1]
        if name in _REWRITTEN:
            return self.read(_rewritten(name, equation.invars[0].aval.dtype), arguments)
        if name not in PRIMITIVES and name != "given":
            raise UnsupportedError(f"the primitive {name}")
        dtype = equation.outvars[0].aval.dtype
        if name in ("div", "rem") and dtype.kind != "f":
            raise UnsupportedError("a division of integers")
        return [self._add(self._as_in_xla(Node(name, arguments, dtype, options.get(_DETAILS.get(name)))))]

    def _as_in_xla(self, node: Node) -> Node:
        """XLA makes a product with a truth value a choice, so that there `(n == 0) * inf` is never NaN."""
        for factor, other in (node.arguments, node.arguments[::-1]) if node.operation == "mul" else ():
            operation, sources, *_ = self.nodes[factor]
            if operation == "convert_element_type" and self.nodes[sources[0]].dtype == BOOL:
                return Node("select_n", (sources[0], self._constant(0, node.dtype), other), node.dtype)
        return node

    def _constant(self, number: Any, dtype: Any) -> int:
        if np.size(number) != 1:
            raise UnsupportedError(f"a table of shape {np.shape(number)}")
        return self._add(Node("constant", (), np.dtype(dtype), np.asarray(number, dtype).tobytes()))

    def _add(self, node: Node) -> int:
        if node.dtype not in TYPES:
            raise UnsupportedError(f"numbers of type {node.dtype}")
        if node not in self._indices:
            self._indices[node] = len(self.nodes)
            self.nodes.append(node)
        return self._indices[node]


@functools.cache
def _rewritten(name: str, dtype: np.dtype) -> Any:
    return jax.make_jaxpr(_REWRITTEN[name])(jax.ShapeDtypeStruct((), dtype))
