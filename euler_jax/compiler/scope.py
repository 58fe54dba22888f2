"""Writing a graph into a kernel, each part as far out of the loops as its inputs allow."""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from euler_jax.compiler.graph import Graph, Node, given
from euler_jax.compiler.primitives import PRIMITIVES
from euler_jax.compiler.values import Listing, Value


class Scope:
    """A graph at one place in a kernel: its inputs so far, and the nodes that have been written before that place.

    An input is a value, or a function that writes it when it is first needed. Such a function gets each of its
    arguments as a function too, which takes what `given` takes.
    """

    def __init__(self, code: Listing, graph: Graph) -> None:
        self._code, self._graph = code, graph
        self._inputs: dict[str, Value | Callable[..., Value]] = {}
        self._written: dict[int, Value] = {}

    @property
    def known(self) -> Collection[str]:
        return self._inputs.keys()

    def given(self, written: Mapping[int, Value] | None = None, /, **inputs: Value | Callable[..., Value]) -> "Scope":
        """A scope within this one. An input that is given anew hides what was made of the old one."""
        inner = Scope(self._code, self._graph)
        anew = inputs.keys() & self._inputs.keys()
        kept = {n: value for n, value in self._written.items() if not any(self._graph.uses(name, [n]) for name in anew)}
        inner._inputs, inner._written = self._inputs | inputs, {**kept, **(written or {})}
        return inner

    def hoisted(self) -> "Scope":
        """Write now all that can be written, so that loops further in do not repeat it."""
        return self.given({index: self.node(index).rounded() for index in self._graph.frontier(self.known)})

    def __getitem__(self, output: str) -> Value:
        return self.node(self._graph.output(output))

    def node(self, index: int) -> Value:
        if index not in self._written:
            self._written[index] = self._write(self._graph.nodes[index])
        return self._written[index]

    def arguments(self, name: str) -> list[Callable[..., Value]]:
        """What the function for an input would get. The graph must have that input only once."""
        (node,) = (node for node in self._graph.nodes if (node.operation, node.detail) == ("given", name))
        return [functools.partial(self._argument, index) for index in node.arguments]

    def _write(self, node: Node) -> Value:
        if node.operation == "constant":
            return self._code.constant(np.frombuffer(node.detail, node.dtype)[0], node.dtype)
        if node.operation != "given":
            return PRIMITIVES[node.operation](node, *map(self.node, node.arguments))
        source = self._inputs[node.detail]
        if isinstance(source, Value):
            return source
        return source(*(functools.partial(self._argument, index) for index in node.arguments))

    def _argument(self, index: int, written: Mapping[int, Value] | None = None, /, **inputs: Value) -> Value:
        return self.given(written, **inputs).node(index)


def inline(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call an elementwise `jnp` function on pytrees of a kernel's values. All backends then share its definition.

    Other leaves, such as numbers and words, reach the function as they are.
    """
    leaves, structure = jax.tree.flatten(arguments)
    values = {str(index): leaf for index, leaf in enumerate(leaves) if isinstance(leaf, Value)}
    graph, results = _traced(function, structure, *(leaf.dtype if isinstance(leaf, Value) else leaf for leaf in leaves))
    scope = Scope(next(iter(values.values())).code, graph).given(**values)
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
