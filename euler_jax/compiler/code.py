"""Loops, branches and memory of the kernel that is being written.

Python runs once, to write the kernel: the body of `for step in code.loop(...)` is executed a single time, with `step`
standing for the counter. A plain `if` chooses what to write, and `code.when` writes a branch.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from euler_jax.compiler.values import BOOL, INT, TYPES, Listing, Operand, Value, minimum, spelt, where

Index = Value | int
ALIGNMENT = 64
MOST_UNROLLED = 8
_LONG = np.dtype(np.int64)
Combine = Callable[[Sequence[Value], Sequence[Value]], Sequence[Value]]  # the totals so far, and a round's terms
Subset = Callable[..., Iterator[Value]]  # see `Code.subsets`


@dataclasses.dataclass
class Buffer:
    """An array in memory. A last axis of length `width` is not indexed: it holds the lanes, or is 1 if they share.

    Where an index differs between lanes, each lane looks up its own entry. Truth values are stored as 0 and -1.
    """

    code: "Code"
    pointer: str
    dtype: np.dtype
    shape: tuple[int, ...]
    width: int
    only: Index | None = None

    def lane(self, lane: Index) -> "Buffer":
        """One lane's entries, as single numbers."""
        return dataclasses.replace(self, only=lane) if self.width > 1 and self.only is None else self

    def row(self, index: Index) -> "Buffer":
        """One entry of the first axis."""
        row = dataclasses.replace(self, shape=self.shape[1:])
        return row.at(self.code.index(index))

    def part(self, *indices: Index) -> "Buffer":
        """One entry of the first axes."""
        return functools.reduce(Buffer.row, indices, self)

    def at(self, index: Value) -> "Buffer":
        """The buffer of this form that lies `index` places further on."""
        form = f"[{math.prod(self.shape) * self.width} x {TYPES[self.stored]}]"
        return dataclasses.replace(
            self, pointer=self.code.assign(f"getelementptr inbounds {form}, ptr {self.pointer}, {index}")
        )

    def reshape(self, *shape: int) -> "Buffer":
        assert math.prod(shape) == math.prod(self.shape)
        return dataclasses.replace(self, shape=shape)

    def fill(self, number: Operand) -> None:
        flat = self.reshape(math.prod(self.shape))
        for index in self.code.across(*flat.shape):
            flat[index] = number

    @property
    def value(self) -> Value:
        """The entry of a buffer with no axis to index: a variable."""
        return self[()]

    @value.setter
    def value(self, number: Operand) -> None:
        self[()] = number

    def __getitem__(self, index: Index | tuple[Index, ...]) -> Value:
        address, width, scattered = self._address(index)
        kind = spelt(self.stored, width)
        instruction = f"load {kind}, {address}, align {self._alignment(index)}"
        if scattered:
            instruction = f"call {kind} @llvm.masked.gather({address}, i32 4, {self._everywhere}, {kind} poison)"
        loaded = self.code.emit(instruction, self.stored, width)
        return loaded < 0 if self.dtype == BOOL else loaded

    def __setitem__(self, index: Index | tuple[Index, ...], number: Operand) -> None:
        address, width, scattered = self._address(index)
        value = number if isinstance(number, Value) else self.code.constant(number, self.dtype)
        assert value.dtype == self.dtype, (value.dtype, self.dtype)
        value = (-value.astype(INT) if self.dtype == BOOL else value).broadcast(width)
        self.code.lines.append(
            f"call void @llvm.masked.scatter({value}, {address}, i32 4, {self._everywhere})"
            if scattered
            else f"store {value}, {address}, align {self._alignment(index)}"
        )

    @property
    def stored(self) -> np.dtype:
        return INT if self.dtype == BOOL else self.dtype

    def _alignment(self, index: Index | tuple[Index, ...]) -> int:
        return self.stored.itemsize

    @property
    def _everywhere(self) -> Value:
        return self.code.constant(True, BOOL).broadcast(self.code.lanes)

    def _position(self, indices: Sequence[Index]) -> Value:
        """In row-major order. Lookups of single numbers in tables of one shape then share this arithmetic."""
        code = self.code
        position = code.constant(0, _LONG)
        for index, size in zip(indices, self.shape, strict=True):
            wide = code.emit(f"zext nneg {index} to i64", _LONG, 1).name if isinstance(index, Value) else index
            position = code.emit(
                f"add nuw nsw {code.emit(f'mul nuw nsw {position}, {size}', _LONG, 1)}, {wide}", _LONG, 1
            )
        return position

    def _address(self, index: Index | tuple[Index, ...]) -> tuple[str, int, bool]:
        """The typed pointer, the width of what lies there, and whether each lane has a pointer of its own."""
        indices, lanes = index if isinstance(index, tuple) else (index,), self.code.lanes
        assert len(indices) == len(self.shape)
        scattered = any(isinstance(each, Value) and each.width > 1 for each in indices)
        if len(indices) > 1 and lanes > 1 and not scattered and (self.width == 1 or self.only is not None):
            return self.reshape(math.prod(self.shape))._address(self._position(indices))
        kind = TYPES[self.stored]
        for size in (self.width, *reversed(self.shape)):
            kind = f"[{size} x {kind}]"
        lane = self.code.lane_numbers if scattered and self.width > 1 else 0 if self.only is None else self.only
        path = ", ".join(str(each) if isinstance(each, Value) else f"i64 {each}" for each in (0, *indices, lane))
        pointer = self.code.assign(f"getelementptr inbounds {kind}, ptr {self.pointer}, {path}")
        if scattered:
            return f"<{lanes} x ptr> {pointer}", lanes, True
        return f"ptr {pointer}", self.width if self.only is None else 1, False


class Code(Listing):
    """The body of a kernel that works on one tile, as a CPU runs it.

    On a GPU several threads share each run. So a kernel says which of its loops they may divide, and who uses each
    array. Whatever they share may be written only within `across` or `alone`.
    """

    def __init__(self, lanes: int) -> None:
        super().__init__()
        self.lanes = lanes
        self.preamble: list[str] = []
        self.scratch_bytes = 0

    @property
    def lane_numbers(self) -> Value:
        return Value(self, "<" + ", ".join(f"i32 {lane}" for lane in range(self.lanes)) + ">", INT, self.lanes)

    def index(self, index: Index) -> Value:
        return index if isinstance(index, Value) else self.constant(index, INT)

    def variable(self, initial: Operand, dtype: DTypeLike | None = None, *, width: int | None = None) -> Buffer:
        """A number in each lane that can be assigned to. It lives in a register."""
        dtype = initial.dtype if isinstance(initial, Value) else np.dtype(dtype)
        variable = Buffer(self, f"%{self.fresh_name()}", dtype, (), width or self.lanes)
        self.preamble.append(f"{variable.pointer} = alloca {spelt(variable.stored, variable.width)}")
        variable.value = initial
        return variable

    def scratch(self, dtype: DTypeLike, *shape: int, width: int | None = None) -> Buffer:
        """An array of the kernel's own. It starts each tile holding anything."""
        buffer = Buffer(self, f"%{self.fresh_name()}", np.dtype(dtype), shape, width or self.lanes)
        self.preamble.append(f"{buffer.pointer} = getelementptr inbounds i8, ptr %scratch, i64 {self.scratch_bytes}")
        size = math.prod(shape) * buffer.width * buffer.stored.itemsize
        self.scratch_bytes += size + -size % ALIGNMENT
        return buffer

    def records(self, dtype: DTypeLike, *shape: int) -> Buffer:
        """Scratch whose last axis is always read whole."""
        return self.scratch(dtype, *shape)

    def private(self, dtype: DTypeLike, *shape: int) -> Buffer:
        """Scratch that is used within one round of `across`, or within one `alone`."""
        return self.scratch(dtype, *shape)

    def owned(self, dtype: DTypeLike, *shape: int, axis: int, width: int | None = None) -> Buffer:
        """Scratch whose entries along `axis` are each used only in that round of `across`."""
        return self.scratch(dtype, *shape, width=width)

    def own_rows(self, table: Buffer) -> Buffer:
        """A constant table, of which each round of `across` reads only its own row."""
        return table

    @contextmanager
    def at_hand(self, tables: Any) -> Iterator[Any]:
        """A pytree of arguments that are read and written often within the block."""
        yield tables

    def across(self, stop: int) -> Iterator[Value]:
        """A loop whose rounds do not depend on each other. All are done when it ends."""
        return self.loop(stop)

    def subsets(self, flags: Buffer) -> "Subset":
        """Prepare loops like `across` that visit only some indices: those that one row of `flags` marks in any lane.

        The loop takes the row, and a condition under which it visits every index all the same.
        """
        rows, size = flags.shape
        listed, counts = self.scratch(INT, rows + 1, size, width=1), self.scratch(INT, rows + 1, width=1)
        for row in self.loop(rows + 1):  # the last row lists every index
            counts[row] = 0
            for index in self.loop(size):
                with self.when((flags[minimum(row, rows - 1), index] != 0) | (row == rows)):
                    listed[row, counts[row]] = index
                    counts[row] += 1

        def subset(row: Index, everything: Value | bool = False) -> Iterator[Value]:
            row = where(everything, rows, self.index(row))
            return (listed[row, position] for position in self.loop(counts[row]))

        return subset

    def worthwhile_when(self, condition: Value | bool) -> AbstractContextManager[None]:
        """A block that changes nothing unless the condition holds, so that a target may skip it or run it."""
        return self.when(condition)

    def within(self, stop: int) -> Iterator[Index]:
        """A loop over another axis of what is `owned`."""
        return self.loop(stop)

    @contextmanager
    def alone(self) -> Iterator[None]:
        """A block that runs once for each run."""
        yield

    def fold(self, rounds: int, dtype: DTypeLike, neutral: Sequence[float], combine: Combine) -> "Fold":
        """Totals over the rounds of an `across` that is repeated."""
        return Fold(self, dtype, neutral, combine)

    def largest(self, number: Value) -> Callable[[], Value]:
        """The largest that any thread of a run holds, or NaN. Ask for it when `alone`, after the next `across`."""
        return lambda: number

    @contextmanager
    def when(self, condition: Value | bool) -> Iterator[None]:
        """A block that runs if the condition holds in any lane."""
        test = condition.any() if isinstance(condition, Value) else self.constant(condition, BOOL)
        body, after = self.fresh_name(), self.fresh_name()
        self.lines += [f"br {test}, label %{body}, label %{after}", f"{body}:"]
        yield
        self.lines += [f"br label %{after}", f"{after}:"]

    @contextmanager
    def repeat_while(self, condition: Callable[[], Value]) -> Iterator[None]:
        """A block that is repeated while the condition holds in any lane."""
        head = self.fresh_name()
        self.lines += [f"br label %{head}", f"{head}:"]
        with self.when(condition()):
            yield
            self.lines += [f"br label %{head}", f"{self.fresh_name()}:"]

    def loop(self, stop: Index, *, start: Index = 0, stride: int = 1) -> Iterator[Value]:
        counter = self.variable(start, INT, width=1)
        with self.repeat_while(lambda: counter.value < stop):
            index = counter.value
            yield index
            counter.value = self.emit(f"add nsw {index}, {stride}", INT, 1)

    def each(self, stop: Index) -> Iterator[Index]:
        """A loop that is written out in full if it is short."""
        return iter(range(stop)) if isinstance(stop, int) and stop <= MOST_UNROLLED else self.loop(stop)

    def grid(self, *sizes: int) -> Iterator[tuple[Value, ...]]:
        """Nested loops."""
        if not sizes:
            yield ()
            return
        for index in self.loop(sizes[0]):
            for rest in self.grid(*sizes[1:]):
                yield index, *rest

    def sums(self, stop: Index, terms: Callable[[Index], list[Value]], dtype: DTypeLike, count: int) -> list[Value]:
        """The sums, in order, of each of `count` terms."""
        totals = [self.variable(-0.0, dtype) for _ in range(count)]  # adding -0 changes no float, so it costs nothing
        for index in self.each(stop):
            for total, term in zip(totals, terms(index), strict=True):
                total.value += term
        return [total.value for total in totals]

    def total(self, stop: Index, term: Callable[[Index], Value], dtype: DTypeLike) -> Value:
        return self.sums(stop, lambda index: [term(index)], dtype, 1)[0]


class Fold:
    """Each `turn` of the loop adds its rounds' terms, and every thread can then take their totals, in one order."""

    def __init__(self, code: Code, dtype: DTypeLike, neutral: Sequence[float], combine: Combine) -> None:
        self._totals, self._neutral, self._combine = [code.variable(each, dtype) for each in neutral], neutral, combine

    def add(self, turn: Index, index: Value, terms: Sequence[Value]) -> None:
        for total, new in zip(self._totals, self._combine([total.value for total in self._totals], terms), strict=True):
            total.value = new

    def take(self, turn: Index) -> list[Value]:
        totals = [total.value for total in self._totals]
        for total, neutral in zip(self._totals, self._neutral, strict=True):
            total.value = neutral
        return totals
