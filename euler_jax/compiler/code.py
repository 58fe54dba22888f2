"""Loops, branches and memory of the kernel that is being written.

Python runs once, to write the kernel: the body of `for step in code.loop(...)` is executed a single time, with `step`
standing for the counter. A plain `if` chooses what to emit, and `code.when` emits a branch.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from euler_jax.compiler.values import BOOL, INT, TYPES, Listing, Operand, Value, llvm_type, minimum, where

Index = Value | int
ALIGNMENT = 64
MAX_UNROLLED = 8
_LONG = np.dtype(np.int64)
Combine = Callable[[Sequence[Value], Sequence[Value]], Sequence[Value]]  # It takes the totals so far, and new terms.
Subset = Callable[..., Iterator[Value]]  # `Code.parallel_subsets` returns one.


@dataclasses.dataclass
class Buffer:
    """An array in the kernel's memory. Booleans are stored as 0 and -1.

    Attributes:
        width: The length of a last axis that is not indexed. It holds the lanes, or is 1 if they share the entries.
            Where an index differs between lanes, each lane looks up its own entry.
        only: The one lane that this view is restricted to, if any.
    """

    code: "Code"
    pointer: str
    dtype: np.dtype
    shape: tuple[int, ...]
    width: int
    only: Index | None = None

    def lane(self, lane: Index) -> "Buffer":
        """View one lane's entries, as scalars."""
        return dataclasses.replace(self, only=lane) if self.width > 1 and self.only is None else self

    def row(self, index: Index) -> "Buffer":
        """View one entry of the first axis."""
        row = dataclasses.replace(self, shape=self.shape[1:])
        return row.at(self.code.index(index))

    def part(self, *indices: Index) -> "Buffer":
        """View one entry of the leading axes."""
        return functools.reduce(Buffer.row, indices, self)

    def at(self, index: Value) -> "Buffer":
        """View the buffer of this shape that lies `index` such buffers further on."""
        form = f"[{math.prod(self.shape) * self.width} x {TYPES[self.stored]}]"
        return dataclasses.replace(
            self, pointer=self.code.assign(f"getelementptr inbounds {form}, ptr {self.pointer}, {index}")
        )

    def reshape(self, *shape: int) -> "Buffer":
        """View the same entries with another shape."""
        assert math.prod(shape) == math.prod(self.shape)
        return dataclasses.replace(self, shape=shape)

    def fill(self, number: Operand) -> None:
        """Set every entry to one number."""
        flat = self.reshape(math.prod(self.shape))
        for index in self.code.parallel_for(*flat.shape):
            flat[index] = number

    @property
    def value(self) -> Value:
        """The only entry of a buffer that has no axes, such as a variable."""
        return self[()]

    @value.setter
    def value(self, number: Operand) -> None:
        self[()] = number

    def __getitem__(self, index: Index | tuple[Index, ...]) -> Value:
        address, width, scattered = self._address(index)
        kind = llvm_type(self.stored, width)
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
        """Compute a row-major position, which scalar lookups in tables of one shape can then share."""
        code = self.code
        position = code.constant(0, _LONG)
        for index, size in zip(indices, self.shape, strict=True):
            wide = code.emit(f"zext nneg {index} to i64", _LONG, 1).name if isinstance(index, Value) else index
            position = code.emit(
                f"add nuw nsw {code.emit(f'mul nuw nsw {position}, {size}', _LONG, 1)}, {wide}", _LONG, 1
            )
        return position

    def _address(self, index: Index | tuple[Index, ...]) -> tuple[str, int, bool]:
        """Return an entry's typed pointer, the width of what it points to, and whether each lane has its own."""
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

    On a GPU several threads share each run. So a kernel says which of its loops they may divide among them, and which
    thread uses each array. Whatever they share may be written only within `parallel_for` or `single_thread`.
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
        """Convert an index to a kernel value."""
        return index if isinstance(index, Value) else self.constant(index, INT)

    def variable(self, initial: Operand, dtype: DTypeLike | None = None, *, width: int | None = None) -> Buffer:
        """Declare a mutable number for each lane, which lives in a register."""
        dtype = initial.dtype if isinstance(initial, Value) else np.dtype(dtype)
        variable = Buffer(self, f"%{self.fresh_name()}", dtype, (), width or self.lanes)
        self.preamble.append(f"{variable.pointer} = alloca {llvm_type(variable.stored, variable.width)}")
        variable.value = initial
        return variable

    def scratch(self, dtype: DTypeLike, *shape: int, width: int | None = None) -> Buffer:
        """Allocate a working array. It is uninitialised at the start of each tile."""
        buffer = Buffer(self, f"%{self.fresh_name()}", np.dtype(dtype), shape, width or self.lanes)
        self.preamble.append(f"{buffer.pointer} = getelementptr inbounds i8, ptr %scratch, i64 {self.scratch_bytes}")
        size = math.prod(shape) * buffer.width * buffer.stored.itemsize
        self.scratch_bytes += size + -size % ALIGNMENT
        return buffer

    def record_scratch(self, dtype: DTypeLike, *shape: int) -> Buffer:
        """Allocate scratch whose last axis is always read whole."""
        return self.scratch(dtype, *shape)

    def thread_local(self, dtype: DTypeLike, *shape: int) -> Buffer:
        """Allocate scratch for use within one iteration of `parallel_for`, or within one `single_thread`."""
        return self.scratch(dtype, *shape)

    def thread_owned(self, dtype: DTypeLike, *shape: int, axis: int, width: int | None = None) -> Buffer:
        """Allocate scratch whose entry i along `axis` is used only in iteration i of `parallel_for`."""
        return self.scratch(dtype, *shape, width=width)

    def thread_rows(self, table: Buffer) -> Buffer:
        """Declare that each iteration of `parallel_for` reads only its own row of a constant table."""
        return table

    @contextmanager
    def cached_locally(self, tables: Any) -> Iterator[Any]:
        """Yield a pytree of buffers that the block uses often. A target may keep them in faster memory meanwhile."""
        yield tables

    def parallel_for(self, stop: int) -> Iterator[Value]:
        """Loop over independent iterations. All of them have finished when the loop ends."""
        return self.loop(stop)

    def parallel_subsets(self, flags: Buffer) -> "Subset":
        """Prepare parallel loops that visit only the indices that one row of `flags` marks in any lane.

        The function returned takes the row, and a condition under which it visits every index all the same.
        """
        rows, size = flags.shape
        listed, counts = self.scratch(INT, rows + 1, size, width=1), self.scratch(INT, rows + 1, width=1)
        for row in self.loop(rows + 1):  # The last row lists every index.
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
        """Open a block that has no effect unless the condition holds, so that a target may skip it or run it."""
        return self.when(condition)

    def owned_loop(self, stop: int) -> Iterator[Index]:
        """Loop over another axis of `thread_owned` scratch."""
        return self.loop(stop)

    @contextmanager
    def single_thread(self) -> Iterator[None]:
        """Open a block that only one thread of each run executes."""
        yield

    def fold(self, rounds: int, dtype: DTypeLike, neutral: Sequence[float], combine: Combine) -> "Fold":
        """Prepare a reduction over the iterations of a `parallel_for` that is run repeatedly."""
        return Fold(self, dtype, neutral, combine)

    def max_over_threads(self, number: Value) -> Callable[[], Value]:
        """Prepare the maximum of a number over a run's threads, which is NaN if any is.

        Call the function returned within `single_thread`, after the next `parallel_for`.
        """
        return lambda: number

    @contextmanager
    def when(self, condition: Value | bool) -> Iterator[None]:
        """Open a block that runs if the condition holds in any lane."""
        test = condition.any() if isinstance(condition, Value) else self.constant(condition, BOOL)
        body, after = self.fresh_name(), self.fresh_name()
        self.lines += [f"br {test}, label %{body}, label %{after}", f"{body}:"]
        yield
        self.lines += [f"br label %{after}", f"{after}:"]

    @contextmanager
    def repeat_while(self, condition: Callable[[], Value]) -> Iterator[None]:
        """Open a block that repeats while the condition holds in any lane."""
        head = self.fresh_name()
        self.lines += [f"br label %{head}", f"{head}:"]
        with self.when(condition()):
            yield
            self.lines += [f"br label %{head}", f"{self.fresh_name()}:"]

    def loop(self, stop: Index, *, start: Index = 0, stride: int = 1) -> Iterator[Value]:
        """Loop over a range, with one counter for all the lanes."""
        counter = self.variable(start, INT, width=1)
        with self.repeat_while(lambda: counter.value < stop):
            index = counter.value
            yield index
            counter.value = self.emit(f"add nsw {index}, {stride}", INT, 1)

    def unrolled(self, stop: Index) -> Iterator[Index]:
        """Loop over a range, and unroll the loop if it is short."""
        return iter(range(stop)) if isinstance(stop, int) and stop <= MAX_UNROLLED else self.loop(stop)

    def grid(self, *sizes: int) -> Iterator[tuple[Value, ...]]:
        """Loop over every index of a shape, in row-major order."""
        if not sizes:
            yield ()
            return
        for index in self.loop(sizes[0]):
            for rest in self.grid(*sizes[1:]):
                yield index, *rest

    def sums(self, stop: Index, terms: Callable[[Index], list[Value]], dtype: DTypeLike, count: int) -> list[Value]:
        """Sum each of `count` terms over a range, in order."""
        totals = [self.variable(-0.0, dtype) for _ in range(count)]  # Adding -0 changes nothing, so it is free.
        for index in self.unrolled(stop):
            for total, term in zip(totals, terms(index), strict=True):
                total.value += term
        return [total.value for total in totals]

    def total(self, stop: Index, term: Callable[[Index], Value], dtype: DTypeLike) -> Value:
        """Sum one term over a range, in order."""
        return self.sums(stop, lambda index: [term(index)], dtype, 1)[0]


class Fold:
    """A reduction over a parallel loop. After each `turn` of that loop, every thread can take the same totals."""

    def __init__(self, code: Code, dtype: DTypeLike, neutral: Sequence[float], combine: Combine) -> None:
        self._totals = [code.variable(each, dtype) for each in neutral]
        self._neutral = neutral
        self._combine = combine

    def add(self, turn: Index, index: Value, terms: Sequence[Value]) -> None:
        """Add the terms of one iteration."""
        for total, new in zip(self._totals, self._combine([total.value for total in self._totals], terms), strict=True):
            total.value = new

    def take(self, turn: Index) -> list[Value]:
        """Return the totals, and reset them."""
        totals = [total.value for total in self._totals]
        for total, neutral in zip(self._totals, self._neutral, strict=True):
            total.value = neutral
        return totals
