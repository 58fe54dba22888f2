"""Emit a graph into a kernel, with each node as far out of the loops as its inputs allow."""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any, cast

import jax
import numpy as np
from jaxtyping import Array

from euler_jax.compiler.code import Code
from euler_jax.compiler.graph import Graph, given
from euler_jax.compiler.values import PRIMITIVES, Value


class Scope:
    """A graph at one place in a kernel: its inputs so far, and the nodes that were emitted before that place.

    An input is a value, or a function that emits the value when it is first needed. Such a function receives each of
    its arguments as a function too, whose parameters are those of `given`.
    """

    def __init__(self, code: Code, graph: Graph) -> None:
        self._code = code
        self._graph = graph
        self._inputs: dict[str, Value | Callable[..., Value]] = {}
        self._emitted: dict[int, Any] = {}  # A loop has a list of values, and any other node has one.

    @property
    def known(self) -> Collection[str]:
        """The names of the inputs that have been given."""
        return self._inputs.keys()

    def given(self, emitted: Mapping[int, Value] | None = None, /, **inputs: Value | Callable[..., Value]) -> "Scope":
        """Open an inner scope with more inputs and nodes. Replacing an input discards the nodes that depend on it."""
        inner = Scope(self._code, self._graph)
        replaced, free = inputs.keys() & self._inputs.keys(), self._graph.free
        inner._inputs = self._inputs | inputs
        inner._emitted = {index: value for index, value in self._emitted.items() if replaced.isdisjoint(free[index])}
        inner._emitted.update(emitted or {})
        return inner

    def hoisted(self) -> "Scope":
        """Emit every node whose inputs are known, so that inner loops do not repeat it."""
        return self.given({index: self.node(index).rounded() for index in self._graph.frontier(self.known)})

    def __getitem__(self, output: str) -> Value:
        return self.node(self._graph.output(output))

    def node(self, index: int) -> Value:
        """Return a node's value, emitting it and its operands if necessary."""
        pending = [index]  # Recursion would overflow Python's stack on a long formula.
        while pending:
            current = pending[-1]
            if current in self._emitted:
                pending.pop()
            elif missing := [each for each in self._graph.operands[current] if each not in self._emitted]:
                pending += reversed(missing)
            else:
                self._emitted[current] = self._emit(current)
        return self._emitted[index]

    def arguments(self, name: str) -> list[Callable[..., Value]]:
        """Return what the function for an input would receive. The graph must have that input only once."""
        (node,) = (node for node in self._graph.nodes if (node.operation, node.detail) == ("given", name))
        return [functools.partial(self._argument, index) for index in node.arguments]

    def _emit(self, index: int) -> Any:
        node = self._graph.nodes[index]
        if node.operation == "constant":
            return self._code.constant(np.frombuffer(node.detail, node.dtype)[0], node.dtype)
        if node.operation == "loop":
            return self._loop(index)
        if node.operation == "result":
            return self._emitted[node.arguments[0]][node.detail]
        if node.operation != "given":
            return PRIMITIVES[node.operation](node, *map(self.node, node.arguments))
        source = self._inputs[node.detail]
        if isinstance(source, Value):
            return source
        return source(*(functools.partial(self._argument, argument) for argument in node.arguments))

    def _loop(self, index: int) -> list[Value]:
        """Emit a loop, and return the final values of its carry."""
        code, graph = self._code, self._graph
        node = graph.nodes[index]
        carried = len(node.arguments) // 2
        # The carry is a vector if anything that the body reads is one, as the result of a function may be.
        calls_function = any(callable(self._inputs.get(name)) for name in graph.free[index])
        width = code.lanes if calls_function else max((self.node(i).width for i in graph.operands[index]), default=1)
        carry = [code.variable(self.node(initial), width=width) for initial in node.arguments[:carried]]
        for counter in code.loop(node.detail):
            current = [counter, *(variable.value for variable in carry)]
            body = self.given(**dict(zip(node.binds or (), current, strict=True)))
            for variable, updated in zip(carry, node.arguments[carried:], strict=True):
                variable.value = body.node(updated)
        return [variable.value for variable in carry]

    def _argument(self, index: int, emitted: Mapping[int, Value] | None = None, /, **inputs: Value) -> Value:
        return self.given(emitted, **inputs).node(index)


def inline(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call an elementwise `jnp` function on pytrees of a kernel's values. All backends then share its definition.

    Other leaves, such as numbers and strings, reach the function as they are.
    """
    leaves, structure = jax.tree.flatten(arguments)
    values = {str(index): leaf for index, leaf in enumerate(leaves) if isinstance(leaf, Value)}
    graph, results = _traced(function, structure, *(leaf.dtype if isinstance(leaf, Value) else leaf for leaf in leaves))
    scope = Scope(cast(Code, next(iter(values.values())).code), graph).given(**values)
    return jax.tree.unflatten(results, [scope[str(index)] for index in range(results.num_leaves)])


@functools.lru_cache(None, typed=True)
def _traced(function: Callable[..., Any], structure: Any, *leaves: Any) -> tuple[Graph, Any]:
    structures = []

    def flat() -> dict[str, Array]:
        inputs = [given(str(index), leaf) if isinstance(leaf, np.dtype) else leaf for index, leaf in enumerate(leaves)]
        results, form = jax.tree.flatten(function(*jax.tree.unflatten(structure, inputs)))
        structures.append(form)
        return {str(index): result for index, result in enumerate(results)}

    return Graph.of(flat), structures[0]
