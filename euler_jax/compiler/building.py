"""Optimise a kernel's LLVM source, and cache the compiled code between processes."""

import contextlib
import hashlib
import os
import threading
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from euler_jax import files

LOCK = threading.RLock()  # It is held while a kernel is written and compiled, so that only one thread does so.


def optimised(source: str, target: Any) -> Any:
    """Parse, verify and optimise a module for a target machine."""
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple, module.data_layout = target.triple, str(target.target_data)
    module.verify()
    tuning: Any = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False  # The source has done these.
    builder = llvm.create_pass_builder(target, tuning)
    builder.getModulePassManager().run(module, builder)
    return module


def cached(compile_source: Callable[[str], bytes], source: str, processor: tuple[str, ...]) -> bytes:
    """Compile through the cache. Files are named by a hash of all the inputs, and zlib's checksum detects damage."""
    name = hashlib.sha256(repr((source, processor, llvm.llvm_version_info)).encode()).hexdigest()
    path = _folder() / "kernels-v1" / name
    with contextlib.suppress(OSError, zlib.error):
        return zlib.decompress(path.read_bytes())
    compiled = compile_source(source)
    # A read-only home only costs time.
    with contextlib.suppress(OSError), files.atomic(path, overwrite=True) as scratch:
        scratch.write_bytes(zlib.compress(compiled))
    return compiled


def _folder() -> Path:
    if chosen := os.environ.get("EULER_JAX_CACHE"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("euler-jax", appauthor=False)
