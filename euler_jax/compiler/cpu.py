"""Compile a kernel for this machine's CPU, and run it."""

import contextlib
import contextvars
import ctypes
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import llvmlite.binding as llvm
import numpy as np

from euler_jax.compiler import building
from euler_jax.compiler.code import ALIGNMENT, Buffer, Code

_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)  # A call through it releases the GIL.
# Without the alignment, spilled vectors straddle cache lines in some processes.
_ATTRIBUTES = 'nounwind alignstack(64) "stackrealign"'
_emulates_fma = contextvars.ContextVar("emulates_fma", default=False)
Writer = Callable[..., None]


def has_fma() -> bool:
    """Tell whether this processor fuses multiply-adds. If it does not, its kernels round differently from a GPU's."""
    triple, _, features = _processor()
    return not triple.startswith("x86") or not {"+fma", "+fma4"}.isdisjoint(features.split(","))


@contextlib.contextmanager
def fused_multiply_adds() -> Iterator[None]:
    """Make this thread's kernels round as a GPU's do. Without `has_fma`, they call the C library, which is slow."""
    token = _emulates_fma.set(not has_fma())
    try:
        yield
    finally:
        _emulates_fma.reset(token)


def run(write: Writer, constants: Hashable, lanes: int, *arguments: Any) -> None:
    """Run, on each tile in turn, the kernel that `write(code, constants, *arguments)` writes.

    The arguments are pytrees of arrays [tiles or 1, ..., lanes or 1], which the kernel reads and writes in place.
    `write` gets each as the `Buffer` of one tile.
    """
    arrays, structure = jax.tree.flatten(arguments)
    forms = tuple((array.dtype, array.shape[1:]) for array in arrays)
    with building.LOCK:
        kernel = _kernel(write, constants, lanes, structure, forms, _emulates_fma.get())
    kernel(arrays)


class _Kernel:
    def __init__(self, source: str, scratch_bytes: int) -> None:
        self._scratch_bytes = scratch_bytes
        self._library = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target())  # It owns the machine code.
        self._library.add_object_file(llvm.ObjectFileRef.from_data(building.cached(_compile, source, _processor())))
        self._library.finalize_object()
        self._function = _SIGNATURE(self._library.get_function_address("kernel"))

    def __call__(self, arrays: list[np.ndarray]) -> None:
        tiles = max(map(len, arrays))
        assert all(array[:1].flags.c_contiguous and len(array) in (1, tiles) for array in arrays)
        places = [number for array in arrays for number in (array.ctypes.data, array.strides[0] * (len(array) > 1))]
        table, scratch = np.array([tiles, *places], np.int64), np.empty(self._scratch_bytes + ALIGNMENT, "u1")
        self._function(table.ctypes.data, scratch.ctypes.data + -scratch.ctypes.data % ALIGNMENT)


@functools.lru_cache(256)
def _kernel(write: Writer, constants: Hashable, lanes: int, structure: Any, forms: tuple, emulate_fma: bool) -> _Kernel:
    """Build a kernel. Its first argument lists the number of tiles, and then each array's address and stride."""
    code = Code(lanes)
    table = Buffer(code, "%table", np.dtype(np.int64), (1 + 2 * len(forms),), 1)
    for tile in code.loop(table[0].astype(np.int32)):
        buffers = []
        for index, (dtype, shape) in enumerate(forms):
            address = table[1 + 2 * index] + table[2 + 2 * index] * tile.astype(np.int64)
            buffers.append(Buffer(code, code.assign(f"inttoptr {address} to ptr"), dtype, shape[:-1], shape[-1]))
        write(code, constants, *jax.tree.unflatten(structure, buffers))
    head = f"define void @kernel(ptr noalias %table, ptr noalias align {ALIGNMENT} %scratch) {_ATTRIBUTES} {{"
    source = "\n".join([head, *code.preamble, *code.lines, "ret void", "}"])
    return _Kernel(source.replace("@llvm.fmuladd", "@llvm.fma") if emulate_fma else source, code.scratch_bytes)


def _processor() -> tuple[str, str, str]:
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _target() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, name, features = _processor()
    return llvm.Target.from_triple(triple).create_target_machine(cpu=name, features=features, opt=2, jit=True)


def _compile(source: str) -> bytes:
    target = _target()
    return target.emit_object(building.optimised(source, target))
