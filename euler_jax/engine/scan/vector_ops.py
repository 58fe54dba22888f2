"""Lookups and reductions, in the forms that XLA compiles well, on arrays whose last axis ("lanes") holds runs.

On a CPU, XLA gives each output of an elementwise computation a loop of its own, and stores what they share. Only a
reduction of several arrays at once makes one loop with several outputs, and LLVM vectorises that loop over the lanes
only if the reduced axis is short enough to unroll. `fold` is built around those two facts.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int, Shaped

from euler_jax.engine.shapes import FAN_IN
from euler_jax.engine.tables import Tables

Arrays = tuple[Array, ...]


def _take(array: Array, index: Array) -> Array:
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def is_shared(table: Array) -> bool:
    """Tell whether all lanes have the same table, which is then stored once."""
    return table.shape[-1] == 1


def _flat_index(index: Int[Array, "... lanes"], lanes: int) -> Int[Array, "... lanes"]:
    """Locate each lane's row `index` in a flattened table whose last axis has length `lanes`."""
    return index if lanes == 1 else index * lanes + jnp.arange(lanes, dtype=index.dtype)


def gather(table: Shaped[Array, "... #lanes"], index: Int[Array, "... #lanes"]) -> Shaped[Array, "... lanes"]:
    """Look up each lane's entry of `table`, at a row-major index into its leading axes.

    A last axis of 1, on either argument, is shared by all lanes. A shared index copies whole rows, which is fast.
    """
    if is_shared(index):
        return _take(table.reshape(-1, table.shape[-1]), index[..., 0])
    return _take(table.ravel(), _flat_index(index, table.shape[-1]))


def scatter_add(table: Shaped[Array, "... lanes"], index: Int[Array, "... #lanes"], amount: Array) -> Array:
    """Add each amount to `table` at the place where `gather` would look."""
    if is_shared(index):
        where = table.reshape(-1, table.shape[-1]).at[index[..., 0]]
    else:
        where = table.ravel().at[_flat_index(index, table.shape[-1])]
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
    """Sum each of the `count` arrays `term(*arrays)` along the axis before the lanes."""
    return fold(lambda a, b: tuple(map(lax.add, a, b)), [0] * count, arrays, term, inline=inline)


def total(term: Callable[..., Array], *arrays: Array) -> Array:
    """Sum `term(*arrays)` along the axis before the lanes."""
    return sums(1, lambda *parts: (term(*parts),), *arrays)[0]


def maximum(array: Array) -> Array:
    """Take the maximum along the axis before the lanes."""
    return fold(lambda a, b: (lax.max(a[0], b[0]),), [-jnp.inf], [array])[0]


def minimum(array: Array) -> Array:
    """Take the minimum along the axis before the lanes."""
    return -maximum(-array)


def in_one_loop(arrays: Arrays) -> Arrays:
    """Make XLA compute these arrays in one loop, so that the work they share is neither repeated nor stored."""
    first = jnp.arange(2)[:, None] == 0
    return sums(len(arrays), lambda *each: each, *(jnp.where(first, array[..., None, :], 0) for array in arrays))


def over_tiles(function: Callable[..., Any], *batches: Any) -> Any:
    """Map a function over the tiles of a batch. A lone tile skips `vmap`, since a batch axis slows every lookup."""
    if len(jax.tree.leaves(batches)[0]) > 1:
        return jax.vmap(function)(*batches)
    return jax.tree.map(lambda leaf: leaf[None], function(*jax.tree.map(lambda leaf: leaf[0], batches)))


class ListIndex(NamedTuple):
    """Which entries of the outcome lists belong to which state-action pair.

    Padded lists have the shape [states, actions, outcomes, lanes], and need no index: every field is None. Ragged
    lists have the shape [rows, 1, outcomes, lanes], and each pair owns consecutive rows, as `Tables` describes.
    The methods hide the difference. Those that take arrays allow a leading axis of steps, unless they say otherwise.
    """

    first_row: Int[Array, "states actions #lanes"] | None = None
    row_count: Int[Array, "states actions #lanes"] | None = None
    row_pair: Int[Array, "rows #lanes"] | None = None

    @classmethod
    def of(cls, tables: Tables) -> "ListIndex":
        """Return the index of a model's lists."""
        return cls(tables.first_row, tables.row_count, tables.row_pair)

    @property
    def is_ragged(self) -> bool:
        """Whether pairs own different numbers of rows."""
        return self.row_pair is not None

    def sums(self, count: int, term: Callable[..., Arrays], *lists: Array, inline: bool = False) -> Arrays:
        """Sum each of the `count` arrays `term(*lists)` over each pair's outcomes."""
        by_row = sums(count, term, *lists, inline=inline)
        return tuple(map(self._add_rows, by_row)) if self.is_ragged else by_row

    def total(self, term: Callable[..., Array], *lists: Array) -> Array:
        """Sum `term(*lists)` over each pair's outcomes."""
        return self.sums(1, lambda *parts: (term(*parts),), *lists)[0]

    def spread(self, by_pair: Shaped[Array, "... states actions #lanes"]) -> Array:
        """Arrange one number per pair so that it broadcasts against the lists."""
        if self.row_pair is None:
            return by_pair[..., None, :]
        return _gather_by_step(by_pair, self.row_pair, axes=2)[..., None, None, :]

    def slot(self, lists: Array, slot: Array | int) -> Shaped[Array, "... states actions #lanes"]:
        """Select one entry of each pair's list. A ragged list that is too short gives its last entry."""
        if self.first_row is None or self.row_count is None:
            return lists[..., slot, :]
        width = lists.shape[-2]
        return _gather_by_step(lists, self.first_row * width + jnp.minimum(slot, self.row_count * width - 1), axes=3)

    def lengths(self, width: int) -> Int[Array, "states actions #lanes"]:
        """Return the number of slots of each pair in ragged lists whose rows have that width."""
        assert self.row_count is not None
        return self.row_count * width

    def pair_of(self, entry: Int[Array, "... lanes"], width: int) -> Int[Array, "... lanes"]:
        """Convert flat indices into the lists to flat indices into a table of pairs, with any axis of steps."""
        if self.row_pair is None or self.first_row is None:
            return entry // width
        step, row = jnp.divmod(entry // width, len(self.row_pair))
        return step * self.first_row[..., 0].size + gather(self.row_pair, row)

    def same_as_next(self, lists: Array) -> Bool[Array, "..."]:
        """Mark the entries of one step's lists that equal the next entry of the same pair."""
        flat = lists.reshape(-1, lists.shape[-1])
        entry = jnp.arange(len(flat), dtype=jnp.int32)[:, None]
        pair = self.pair_of(entry, lists.shape[-2])
        same = (flat == jnp.roll(flat, -1, axis=0)) & (pair == jnp.roll(pair, -1, axis=0)) & (entry < len(flat) - 1)
        return same.reshape(*lists.shape[:-1], -1)

    def suffix_sums(self, lists: Array, joins_next: Bool[Array, "..."]) -> Array:
        """Add to each entry of one step's lists the later entries that an unbroken run of `joins_next` leads to."""

        def combine(later: Arrays, earlier: Arrays) -> Arrays:
            return earlier[0] + jnp.where(earlier[1], later[0], 0), earlier[1] & later[1]

        arrays = jnp.broadcast_arrays(lists, joins_next)
        shape = arrays[0].shape
        runs = tuple(array.reshape(-1, shape[-1]) if self.is_ragged else array for array in arrays)
        return lax.associative_scan(combine, runs, reverse=True, axis=runs[0].ndim - 2)[0].reshape(shape)

    def _add_rows(self, by_row: Shaped[Array, "... rows 1 #lanes"]) -> Shaped[Array, "... states actions #lanes"]:
        assert self.row_pair is not None and self.first_row is not None
        if by_row.ndim > 3:
            return jax.vmap(self._add_rows)(by_row)
        rows, _ = jnp.broadcast_arrays(by_row[:, 0], self.row_pair)
        return scatter_add(jnp.zeros((*self.first_row.shape[:2], rows.shape[-1]), rows.dtype), self.row_pair, rows)


def _gather_by_step(table: Array, index: Array, axes: int) -> Array:
    """Gather from the `axes` axes before the lanes, separately for each step if the table has an axis of steps."""
    return gather(table, index) if table.ndim == axes + 1 else jax.vmap(gather, (0, None))(table, index)
