"""Lookups and reductions on arrays whose last axis holds runs, in the forms that XLA compiles well.

On a CPU, XLA gives each output of an elementwise computation a loop of its own, and stores what they share. Only a
reduction of several arrays at once makes one loop with several outputs, and LLVM vectorises that loop over the lanes
only if the reduced axis is short enough to unroll. `fold` is built around those two facts.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int, Shaped

from euler_jax.engine.tables import FAN_IN

Arrays = tuple[Array, ...]

# From jax 0.12 this pass would compile the whole simulation as one scalar loop, 2 to 8 times slower.
COMPILER_OPTIONS = {"xla_disable_hlo_passes": "small-while-loop-hoisting"}


def _take(array: Array, index: Array) -> Array:
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def is_shared(table: Array) -> bool:
    """Whether all lanes have the same table, which is then stored once."""
    return table.shape[-1] == 1


def flat_index(index: Int[Array, "... lanes"], lanes: int) -> Int[Array, "... lanes"]:
    """Where each lane's row `index` lies in a flattened table whose last axis has `lanes` entries, or one for all."""
    return index if lanes == 1 else index * lanes + jnp.arange(lanes, dtype=index.dtype)


def pick(table: Shaped[Array, "... #lanes"], index: Int[Array, "... #lanes"]) -> Shaped[Array, "... lanes"]:
    """Each lane's entry of `table`, at a row-major index into its leading axes.

    A last axis of 1, on either argument, is shared by all lanes. A shared index copies whole rows, which is fast.
    """
    if is_shared(index):
        return _take(table.reshape(-1, table.shape[-1]), index[..., 0])
    return _take(table.ravel(), flat_index(index, table.shape[-1]))


def accumulate(table: Shaped[Array, "... lanes"], index: Int[Array, "... #lanes"], amount: Array) -> Array:
    """`table` with each amount added where `pick` would look."""
    if is_shared(index):
        where = table.reshape(-1, table.shape[-1]).at[index[..., 0]]
    else:
        where = table.ravel().at[flat_index(index, table.shape[-1])]
    added = where.add(amount.astype(table.dtype), mode="promise_in_bounds", wrap_negative_indices=False)
    return added.reshape(table.shape)


def fold(
    combine: Callable[[Arrays, Arrays], Arrays],
    neutral: Sequence[Any],
    arrays: Sequence[Array],
    term: Callable[..., Arrays] = lambda *arrays: arrays,
    *,
    inline: bool = False,
) -> Arrays:
    """Reduce the arrays `term(*arrays)` together, along the axis before the lanes. `combine` must be commutative.

    `term` is elementwise, and an input may have length 1 on that axis. With `inline` the terms are written out one by
    one and fuse into whatever uses the result. A lone array is always inlined, since XLA would hand its reduction to
    a library that is many times slower on this layout.
    """
    size = max(array.shape[-2] for array in arrays)
    if size > FAN_IN:
        if size % FAN_IN:
            return fold(combine, neutral, list(map(_pad, jnp.broadcast_arrays(*term(*arrays)), neutral)))
        blocks = [a.reshape(*a.shape[:-2], -1, min(a.shape[-2], FAN_IN), a.shape[-1]) for a in arrays]
        return fold(combine, neutral, fold(combine, neutral, blocks, term))
    if inline or len(neutral) == 1:
        terms = (term(*(a[..., min(i, a.shape[-2] - 1), :] for a in arrays)) for i in range(size))
        return functools.reduce(combine, terms)
    terms = jnp.broadcast_arrays(*term(*arrays))
    start = tuple(np.asarray(value, array.dtype) for value, array in zip(neutral, terms, strict=True))
    return lax.reduce(tuple(terms), start, combine, (terms[0].ndim - 2,))


def _pad(array: Array, value: Any) -> Array:
    widths = [(0, 0)] * (array.ndim - 2) + [(0, -array.shape[-2] % FAN_IN), (0, 0)]
    return jnp.pad(array, widths, constant_values=np.asarray(value, array.dtype))


def sums(count: int, term: Callable[..., Arrays], *arrays: Array, inline: bool = False) -> Arrays:
    """The sum of each of the `count` arrays `term(*arrays)` along the axis before the lanes."""
    return fold(lambda a, b: tuple(map(lax.add, a, b)), [0] * count, arrays, term, inline=inline)


def total(term: Callable[..., Array], *arrays: Array) -> Array:
    """The sum of `term(*arrays)` along the axis before the lanes."""
    return sums(1, lambda *parts: (term(*parts),), *arrays)[0]


def maximum(array: Array) -> Array:
    """The maximum along the axis before the lanes."""
    return fold(lambda a, b: (lax.max(a[0], b[0]),), [-jnp.inf], [array])[0]


def minimum(array: Array) -> Array:
    """The minimum along the axis before the lanes."""
    return -maximum(-array)


def together(arrays: Arrays) -> Arrays:
    """The same arrays, worked out in one loop, so that what they share is neither repeated nor stored."""
    first = jnp.arange(2)[:, None] == 0
    return sums(len(arrays), lambda *each: each, *(jnp.where(first, array[..., None, :], 0) for array in arrays))


def over_tiles(function: Callable[..., Any], *batches: Any) -> Any:
    """`vmap` over the tiles of a batch. A lone tile goes without, since a batch axis slows every lookup."""
    if len(jax.tree.leaves(batches)[0]) > 1:
        return jax.vmap(function)(*batches)
    return jax.tree.map(lambda leaf: leaf[None], function(*jax.tree.map(lambda leaf: leaf[0], batches)))
