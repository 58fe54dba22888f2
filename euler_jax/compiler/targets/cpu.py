"""From a function that writes a kernel to machine code for this processor, which is cached between processes."""

import contextlib
import ctypes
import functools
import hashlib
import os
import threading
import zlib
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import jax
import llvmlite.binding as llvm
import numpy as np
import platformdirs

from euler_jax import files
from euler_jax.compiler.code import ALIGNMENT, Buffer, Code

_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)  # a call through it releases Python's lock
_LOCK = threading.Lock()
Writer = Callable[..., None]


def run(write: Writer, constants: Hashable, lanes: int, *arguments: Any) -> None:
    """Run, on each tile in turn, the kernel that `write(code, constants, *arguments)` writes.

    The arguments are pytrees of arrays [tiles or 1, ..., lanes or 1], which the kernel reads and writes in place.
    `write` gets each as the `Buffer` of one tile.
    """
    arrays, structure = jax.tree.flatten(arguments)
    with _LOCK:
        kernel = _kernel(write, constants, lanes, structure, tuple((each.dtype, each.shape[1:]) for each in arrays))
    kernel(arrays)


class _Kernel:
    def __init__(self, source: str, scratch_bytes: int) -> None:
        self._scratch_bytes = scratch_bytes
        self._library = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target())  # it owns the machine code
        self._library.add_object_file(llvm.ObjectFileRef.from_data(_cached(source)))
        self._library.finalize_object()
        self._function = _SIGNATURE(self._library.get_function_address("kernel"))

    def __call__(self, arrays: list[np.ndarray]) -> None:
        tiles = max(map(len, arrays))
        assert all(array.flags.c_contiguous and len(array) in (1, tiles) for array in arrays)
        places = [number for array in arrays for number in (array.ctypes.data, array.strides[0] * (len(array) > 1))]
        table, scratch = np.array([tiles, *places], np.int64), np.empty(self._scratch_bytes + ALIGNMENT, "u1")
        self._function(table.ctypes.data, scratch.ctypes.data + -scratch.ctypes.data % ALIGNMENT)


@functools.lru_cache(256)
def _kernel(write: Writer, constants: Hashable, lanes: int, structure: Any, forms: tuple) -> _Kernel:
    """The kernel's first argument lists the number of tiles, and then each array's address and stride."""
    code = Code(lanes)
    table = Buffer(code, "%table", np.dtype(np.int64), (1 + 2 * len(forms),), 1)
    for tile in code.loop(table[0].astype(np.int32)):
        buffers = []
        for index, (dtype, shape) in enumerate(forms):
            address = table[1 + 2 * index] + table[2 + 2 * index] * tile.astype(np.int64)
            buffers.append(Buffer(code, code.assign(f"inttoptr {address} to ptr"), dtype, shape[:-1], shape[-1]))
        write(code, constants, *jax.tree.unflatten(structure, buffers))
    head = f"define void @kernel(ptr noalias %table, ptr noalias align {ALIGNMENT} %scratch) nounwind {{"
    return _Kernel("\n".join([head, *code.preamble, *code.lines, "ret void", "}"]), code.scratch_bytes)


def _processor() -> tuple[str, str, str]:
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _target() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, name, features = _processor()
    return llvm.Target.from_triple(triple).create_target_machine(cpu=name, features=features, opt=2, jit=True)


def _compile(source: str) -> bytes:
    target, module = _target(), llvm.parse_assembly(source, llvm.create_context())
    module.triple, module.data_layout = target.triple, str(target.target_data)
    module.verify()
    tuning: Any = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False  # the source has done these
    builder = llvm.create_pass_builder(target, tuning)
    builder.getModulePassManager().run(module, builder)
    return target.emit_object(module)


def _cached(source: str) -> bytes:
    """A file's name is the hash of all that went into it, so none is ever stale. zlib's checksum tells of damage."""
    folder = Path(os.environ.get("EULER_JAX_CACHE") or platformdirs.user_cache_path("euler-jax", appauthor=False))
    name = hashlib.sha256(repr((source, _processor(), llvm.llvm_version_info)).encode()).hexdigest()
    path = folder / "kernels-v1" / name
    with contextlib.suppress(OSError, zlib.error):
        return zlib.decompress(path.read_bytes())
    compiled = _compile(source)
    with (
        contextlib.suppress(OSError),
        files.atomic(path, overwrite=True) as scratch,
    ):  # a read-only home only costs time
        scratch.write_bytes(zlib.compress(compiled))
    return compiled
