"""Elementwise `jnp` formulas, traced into a graph and written out again on a kernel's values."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jaxtyping import Array

from euler_jax.engine import elementary
from euler_jax.engine.fused.primitives import PRIMITIVES
from euler_jax.engine.fused.values import TYPES, Listing, Value

_CALLS = ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call")
_SAME_NUMBER = ("broadcast_in_dim", "copy", "stop_gradient")
_OPTIONS = {"integer_pow": "y", "round": "rounding_method"}
_REWRITTEN = {  # LLVM would call the C library for these, one lane at a time, or has no such function
    "log": elementary.checked_log,
    "log1p": lambda x: elementary.checked_log(1 + x, x),
    "expm1": lambda x: jnp.where(abs(x) < 1, 2 / (1 / jnp.tanh(x / 2) - 1), jnp.exp(x) - 1),
}

_given = core.Primitive("given")
_given.def_abstract_eval(lambda *_, name, shape, dtype: jax.core.ShapedArray(shape, dtype))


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
        nodes: dict[Node, int] = {}
        outputs = _read(traced, [], nodes)
        return cls(tuple(nodes), tuple(zip(sorted(shapes), outputs, strict=True)))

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

    def frontier(self, known: Collection[str], having: Collection[str] | None = None) -> list[int]:
        """The last nodes before the outputs that follow from the `known` inputs, and need one of those in `having`."""
        found, wanted = [], set(dict(self.outputs).values())
        for index in reversed(range(len(self.nodes))):
            if index in wanted and not self._needs[index].issubset(known):
                wanted.update(self.nodes[index].arguments)
            elif index in wanted and (having is None or not self._needs[index].isdisjoint(having)):
                found.append(index)
        return found


def _read(closed: Any, inputs: Sequence[int], nodes: dict[Node, int]) -> list[int]:
    """Add a jaxpr's equations to `nodes`, each distinct one once, and give its outputs."""

    def add(node: Node) -> int:
        if node.dtype not in TYPES:
            raise UnsupportedError(f"numbers of type {node.dtype}")
        return nodes.setdefault(node, len(nodes))

    def constant(number: Any, dtype: Any) -> int:
        if np.size(number) != 1:
            raise UnsupportedError(f"a table of shape {np.shape(number)}")
        return add(Node("constant", (), np.dtype(dtype), np.asarray(number, dtype).tobytes()))

    def find(atom: Any) -> int:
        return constant(atom.val, atom.aval.dtype) if isinstance(atom, core.Literal) else found[atom]

    jaxpr = closed.jaxpr
    found = dict(zip(jaxpr.invars, inputs, strict=True))
    found |= {
        each: constant(value, each.aval.dtype) for each, value in zip(jaxpr.constvars, closed.consts, strict=True)
    }
    for equation in jaxpr.eqns:
        name, options, arguments = equation.primitive.name, equation.params, tuple(map(find, equation.invars))
        if name in _CALLS:
            results = _read(options.get("jaxpr") or options["call_jaxpr"], arguments, nodes)
        elif name in _SAME_NUMBER:
            results = arguments[:1]
        elif name in _REWRITTEN:
            aval = equation.invars[0].aval
            results = _read(_rewritten(name, aval.dtype), arguments, nodes)
        elif name in PRIMITIVES or name == "given":
            dtype = equation.outvars[0].aval.dtype
            if name in ("div", "rem") and dtype.kind != "f":
                raise UnsupportedError("a division of integers")
            results = [add(Node(name, arguments, dtype, options.get(_OPTIONS.get(name, "name"))))]
        else:
            raise UnsupportedError(f"the primitive {name}")
        found.update(zip(equation.outvars, results, strict=True))
    return list(map(find, jaxpr.outvars))


@functools.cache
def _rewritten(name: str, dtype: np.dtype) -> Any:
    return jax.make_jaxpr(_REWRITTEN[name])(jax.ShapeDtypeStruct((), dtype))


class Scope:
    """A graph at one place in a kernel: its inputs so far, and the nodes that have been written before that place.

    An input is a value, or a function that writes it when it is first needed. Such a function gets each of its
    arguments as a function too, which takes any further inputs by name.
    """

    def __init__(self, code: Listing, graph: Graph) -> None:
        self._code, self._graph = code, graph
        self._inputs: dict[str, Value | Callable[..., Value]] = {}
        self._written: dict[int, Value] = {}

    @property
    def known(self) -> Collection[str]:
        return self._inputs.keys()

    def given(self, written: Mapping[int, Value] | None = None, **inputs: Value | Callable[..., Value]) -> "Scope":
        """A scope within this one."""
        inner = Scope(self._code, self._graph)
        inner._inputs, inner._written = self._inputs | inputs, {**self._written, **(written or {})}
        return inner

    def hoisted(self) -> "Scope":
        """Write now all that can be written, so that loops further in do not repeat it."""
        return self.given({index: self.node(index).rounded() for index in self._graph.frontier(self.known)})

    def __getitem__(self, output: str) -> Value:
        return self.node(dict(self._graph.outputs)[output])

    def node(self, index: int) -> Value:
        if index not in self._written:
            self._written[index] = self._write(self._graph.nodes[index])
        return self._written[index]

    def _write(self, node: Node) -> Value:
        if node.operation == "constant":
            return self._code.constant(np.frombuffer(node.detail, node.dtype)[0], node.dtype)
        if node.operation != "given":
            return PRIMITIVES[node.operation](node, *map(self.node, node.arguments))
        source = self._inputs[node.detail]
        if isinstance(source, Value):
            return source
        return source(*(functools.partial(self._argument, index) for index in node.arguments))

    def _argument(self, index: int, **inputs: Value) -> Value:
        return self.given(None, **inputs).node(index)


def inline(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call an elementwise `jnp` function on pytrees of a kernel's values. Both backends then share its definition."""
    values, structure = jax.tree.flatten(arguments)
    graph, results = _traced(function, structure, tuple(value.dtype for value in values))
    scope = Scope(values[0].code, graph).given(None, **{str(index): value for index, value in enumerate(values)})
    return jax.tree.unflatten(results, [scope[str(index)] for index in range(results.num_leaves)])


@functools.cache
def _traced(function: Callable[..., Any], structure: Any, dtypes: tuple[np.dtype, ...]) -> tuple[Graph, Any]:
    structures = []

    def flat() -> dict[str, Array]:
        inputs = [given(str(index), dtype) for index, dtype in enumerate(dtypes)]
        results, form = jax.tree.flatten(function(*jax.tree.unflatten(structure, inputs)))
        structures.append(form)
        return {str(index): result for index, result in enumerate(results)}

    return Graph.of(flat), structures[0]
