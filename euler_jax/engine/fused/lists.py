"""Indexing a pair's outcome list in a kernel, whether the lists are padded to one length or are ragged."""

import dataclasses
import math
from typing import TypeVar

import jax

from euler_jax.compiler.code import MAX_UNROLLED, Buffer, Index
from euler_jax.compiler.values import Value
from euler_jax.engine.state import Counts
from euler_jax.engine.tables import Tables

Tree = TypeVar("Tree")
Pair = tuple[Index, Index]  # a state and an action
_LISTS = ("successor", "probability", "threshold", "reward", "parameter")


@dataclasses.dataclass(kw_only=True)
class _Ragged(Buffer):
    """A table [..., rows, 1, slots] that is indexed by (..., state, action, slot), as a padded one is."""

    first_row: Buffer

    def reshape(self, *shape: int) -> Buffer:
        return Buffer(self.code, self.pointer, self.dtype, self.shape, self.width, self.only).reshape(*shape)

    def _address(self, index: Index | tuple[Index, ...]) -> tuple[str, int, bool]:
        assert isinstance(index, tuple)
        *outer, state, action, slot = index
        flat = self.reshape(*self.shape[:-3], math.prod(self.shape[-3:]))
        return flat._address((*outer, self.first_row[state, action] * self.shape[-1] + slot))


class Lists:
    """The layout of a model's outcome lists.

    Attributes:
        shape: The shape in memory of a table that has an entry for each outcome at one step.
        widest: A bound on the slots of one pair.
    """

    def __init__(self, tables: Tables[Buffer], widest: int) -> None:
        self._first_row, self._row_count = tables.first_row, tables.row_count
        self._actions = tables.gaps.shape[-1]
        self.shape = tables.successor.shape[-3:]
        self.widest = widest

    @property
    def is_ragged(self) -> bool:
        return self._first_row is not None

    @property
    def is_unrolled(self) -> bool:
        """Whether a loop over a pair's slots is written out in full."""
        return not self.is_ragged and self.widest <= MAX_UNROLLED

    def slots(self, pair: Pair) -> Index:
        """Return the number of slots that a pair has, with its padding."""
        return self.widest if self._row_count is None else self._row_count[pair] * self.shape[-1]

    def entry(self, pair: Pair, slot: Value) -> Value:
        """Return an outcome's position among all those of one step."""
        row = pair[0] * self._actions + pair[1] if self._first_row is None else self._first_row[pair]
        return slot + row * self.shape[-1]

    def indexed(self, tables: Tree) -> Tree:
        """Make each table of outcomes in a pytree take (state, action, slot) as its last three indices."""
        first_row = self._first_row
        if first_row is None:
            return tables
        return jax.tree.map(lambda table: _Ragged(**vars(table) | {"first_row": first_row}), tables)

    def indexed_model(self, tables: Tables[Buffer]) -> Tables[Buffer]:
        """Apply `indexed` to the model's own lists."""
        return tables._replace(**{name: self.indexed(getattr(tables, name)) for name in _LISTS})

    def indexed_counts(self, counts: Counts[Buffer], *, tallies_by_outcome: bool) -> Counts[Buffer]:
        """Apply `indexed` to those counts that are kept for each outcome."""
        tallies = self.indexed(counts.tallies) if tallies_by_outcome else counts.tallies
        return Counts(self.indexed(counts.outcomes), tallies)
