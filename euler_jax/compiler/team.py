"""The kernel language on an NVIDIA GPU, where a team of threads shares each run.

Thread i of a block is member i // runs of run i % runs. So with 32 runs, a warp executes one iteration of
`parallel_for` in 32 runs. Every `parallel_for` and `single_thread` ends at a barrier, so no team may reach one that
the others in its block do not.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from euler_jax.compiler.code import Buffer, Code, Combine, Fold, Index, Subset
from euler_jax.compiler.scope import inline
from euler_jax.compiler.values import INT, TYPES, Value

BARRIER = 'call void asm sideeffect "bar.sync 0;", "~{memory}"() convergent'
THREAD, BLOCK = (f"call i32 @llvm.nvvm.read.ptx.sreg.{register}.x()" for register in ("tid", "ctaid"))
_MAX_PRIVATE = 256  # The most entries of a table that one thread keeps for itself.
_MAX_COPIED = 40  # The most entries of a constant table that are worth a thread's registers.


class Block(NamedTuple):
    """The runs in a block, the threads for each, and whether their scratch is in shared memory or else in global."""

    runs: int
    members: int
    shared: bool

    @property
    def threads(self) -> int:
        return self.runs * self.members


@dataclasses.dataclass(kw_only=True)
class _Slice(Buffer):
    """A buffer that holds only this thread's entries along `axis`, so that constant indices put it in registers."""

    axis: int

    def _address(self, index: Any) -> tuple[str, int, bool]:
        shape, index = (each[: self.axis] + each[self.axis + 1 :] for each in (self.shape, index))
        return Buffer(self.code, self.pointer, self.dtype, shape, 1)._address(index)


@dataclasses.dataclass(kw_only=True)
class _Records(Buffer):
    """A buffer in which each run's entries along the last axis are adjacent, so that LLVM merges their loads."""

    run: Value
    runs: int

    def _address(self, index: Any) -> tuple[str, int, bool]:
        shape = (*self.shape[:-1], self.runs, self.shape[-1])
        return Buffer(self.code, self.pointer, self.dtype, shape, 1)._address((*index[:-1], self.run, index[-1]))

    def _alignment(self, index: Any) -> int:
        return self.stored.itemsize * math.gcd(index[-1], self.shape[-1] & -self.shape[-1])


class _SharedFold(Fold):
    """A fold whose terms pass through a double buffer: one turn's are read while the next turn's are written."""

    def __init__(self, code: Code, rounds: int, dtype: DTypeLike, neutral: Sequence[float], combine: Combine) -> None:
        super().__init__(code, dtype, neutral, combine)
        self._terms = code.scratch(dtype, 2, rounds, len(neutral))

    def add(self, turn: Index, index: Value, terms: Sequence[Value]) -> None:
        for field, term in enumerate(terms):
            self._terms[turn & 1, index, field] = term

    def take(self, turn: Index) -> list[Value]:
        _, rounds, fields = self._terms.shape
        for index in self._terms.code.loop(rounds):
            super().add(turn, index, [self._terms[turn & 1, index, field] for field in range(fields)])
        return super().take(turn)


class Team(Code):
    """The body of a kernel as one thread sees it. Its values are scalars.

    Attributes:
        tile, lane: Where this thread's run lies, in tiles of `tile_lanes`.
    """

    def __init__(self, block: Block, tile_lanes: int) -> None:
        super().__init__(lanes=1)
        self.block = block
        self._divided = False
        thread, self.block_number = (self.emit(register, INT, 1) for register in (THREAD, BLOCK))
        self._member, self._run = self._divmod(thread, block.runs)
        self.tile, part = self._divmod(self.block_number, tile_lanes // block.runs)
        self.lane = part * block.runs + self._run
        self.opening = self.lines  # Scratch is addressed with these values, so they come before the preamble.
        self.lines = []

    def scratch(self, dtype: DTypeLike, *shape: int, width: int | None = None) -> Buffer:
        return super().scratch(dtype, *shape, width=self.block.runs).lane(self._run)

    def record_scratch(self, dtype: DTypeLike, *shape: int) -> Buffer:
        room = self.scratch(dtype, *shape)
        return _Records(self, room.pointer, room.dtype, shape, 1, run=self._run, runs=self.block.runs)

    def thread_local(self, dtype: DTypeLike, *shape: int) -> Buffer:
        buffer = Buffer(self, f"%{self.fresh_name()}", np.dtype(dtype), shape, 1)
        self.preamble.append(f"{buffer.pointer} = alloca [{math.prod(shape)} x {TYPES[buffer.stored]}]")
        return buffer

    def thread_owned(self, dtype: DTypeLike, *shape: int, axis: int, width: int | None = None) -> Buffer:
        entries = math.prod(shape) // shape[axis]
        if self.block.members != shape[axis] or entries > _MAX_PRIVATE:
            return self.scratch(dtype, *shape)
        return _Slice(self, self.thread_local(dtype, entries).pointer, np.dtype(dtype), shape, 1, axis=axis)

    def thread_rows(self, table: Buffer) -> Buffer:
        rows, *rest = table.shape
        if self.block.members != rows or math.prod(rest) > _MAX_COPIED:
            return table
        mine = self.thread_owned(table.dtype, *table.shape, axis=0)
        for index in np.ndindex(*rest):
            mine[self._member, *index] = table[self._member, *index]
        return mine

    @contextmanager
    def cached_locally(self, tables: Any) -> Iterator[Any]:
        if not self.block.shared:
            yield tables
            return
        copies = jax.tree.map(lambda table: self.scratch(table.dtype, *table.shape), tables)
        jax.tree.map(self._copy, tables, copies)
        yield copies
        jax.tree.map(self._copy, copies, tables)

    def parallel_for(self, stop: int) -> Iterator[Value]:
        members = self.block.members
        with self._until_barrier():
            yield from [self._member] if members == stop else self.loop(stop, start=self._member, stride=members)

    def parallel_subsets(self, flags: Buffer) -> Subset:
        """Let each thread keep its own index, and test its flag."""

        def subset(row: Index, everything: Value | bool = False) -> Iterator[Value]:
            for index in self.parallel_for(flags.shape[1]):
                with self.when((flags[row, index] != 0) | everything):
                    yield index

        return subset

    def worthwhile_when(self, condition: Value | bool) -> AbstractContextManager[None]:
        """Always run the block if it may hold barriers, which all the teams of a thread block must reach."""
        return self.when(condition) if self.block.members == 1 else nullcontext()

    def owned_loop(self, stop: int) -> Iterator[Index]:
        return self.unrolled(stop)

    @contextmanager
    def single_thread(self) -> Iterator[None]:
        with self._until_barrier(), self.when(self._member == 0):
            yield

    def fold(self, rounds: int, dtype: DTypeLike, neutral: Sequence[float], combine: Combine) -> Fold:
        if self.block.members == 1:
            return super().fold(rounds, dtype, neutral, combine)
        return _SharedFold(self, rounds, dtype, neutral, combine)

    def max_over_threads(self, number: Value) -> Callable[[], Value]:
        if self.block.members == 1:
            return super().max_over_threads(number)
        table = self.scratch(number.dtype, self.block.members)
        table[self._member] = number

        def reduce() -> Value:
            most = self.variable(number)
            for member in self.unrolled(self.block.members):
                most.value = inline(jnp.maximum, table[member], most.value)
            return most.value

        return reduce

    @contextmanager
    def _until_barrier(self) -> Iterator[None]:
        if self.block.members == 1:
            yield
            return
        assert not self._divided, "a barrier that only some threads reach would hang"
        self._divided = True
        yield
        self._divided = False
        self.lines.append(BARRIER)

    def _copy(self, source: Buffer, target: Buffer) -> None:
        size = math.prod(source.shape)
        for index in self.parallel_for(size):
            target.reshape(size)[index] = source.reshape(size)[index]

    def _divmod(self, number: Value, divisor: int) -> tuple[Value, Value]:
        return self.emit(f"udiv {number}, {divisor}", INT, 1), self.emit(f"urem {number}, {divisor}", INT, 1)
