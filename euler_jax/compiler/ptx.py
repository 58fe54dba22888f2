"""Compile a kernel to PTX, which NVIDIA's driver then compiles for its GPU. This step needs no GPU."""

import functools
import re
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import llvmlite.binding as llvm

from euler_jax.compiler import building
from euler_jax.compiler.code import ALIGNMENT, Buffer
from euler_jax.compiler.team import Block, Team

OLDEST_CARD = 7, 5  # The compute capability that the PTX asks for. Newer GPUs take it too.
SHARED = f"@shared = external addrspace(3) global [0 x i8], align {ALIGNMENT}"
_TRIPLE, _PROCESSOR = "nvptx64-nvidia-cuda", "sm_{}{}".format(*OLDEST_CARD)
_WARP = 32
_MAX_THREADS = 512  # With more threads in a block, each would have under 128 registers.

# Several small blocks on one multiprocessor hide each other's waits at barriers. They then share its registers.
_BLOCKS_TOGETHER = 3
_MAX_THREADS_TOGETHER = 1024  # With more, each would have under 64 registers.

# A correctly rounded root of 0 takes a slow subroutine, and variances are often 0. So the root of 1 is taken instead,
# and discarded. LLVM would optimise that away, which is why it is written into the finished PTX.
_ROOT = re.compile(r"sqrt\.rn\.f32\s+(?P<root>%\w+),\s*(?P<square>%\w+);")
_GUARDED_ROOT = (
    r"{.reg .pred z; .reg .f32 t; setp.eq.f32 z, \g<square>, 0f00000000; selp.f32 t, 0f3F800000, \g<square>, z; "
    r"sqrt.rn.f32 t, t; selp.f32 \g<root>, \g<square>, t, z;}"
)


class Kernel(NamedTuple):
    """A GPU kernel. It takes a pointer to each array, and then one to `global_bytes` of scratch for each block."""

    source: str
    block: Block
    scratch_bytes: int

    @property
    def shared_bytes(self) -> int:
        return self.scratch_bytes if self.block.shared else 0

    @property
    def global_bytes(self) -> int:
        return self.scratch_bytes - self.shared_bytes

    @property
    def ptx(self) -> bytes:
        with building.LOCK:
            return building.cached(_compile, self.source, (_TRIPLE, _PROCESSOR, _GUARDED_ROOT))


def write(
    writer: Callable[..., None], constants: Hashable, read: Any, changed: Any, *, lanes: int, rounds: int, room: int
) -> Kernel:
    """Build the kernel that `writer(code, constants, read, changed)` writes.

    Args:
        read, changed: Pytrees of arrays [any, ..., lanes or 1]. The writer gets each as the `Buffer` of its first
            entry in this thread's lane, and finds the others with `at`.
        lanes: The number of runs in a tile, which is a power of two.
        rounds: The length of the kernel's main `parallel_for`, which is how many threads a run can keep busy.
        room: The bytes of shared memory that a block may have.
    """
    arrays, structure = jax.tree.flatten((read, changed))
    forms = tuple((array.dtype, array.shape[1:]) for array in arrays)
    with building.LOCK:
        return _fitted(writer, constants, structure, forms, lanes, rounds, room)


@functools.lru_cache(256)
def _fitted(
    writer: Callable[..., None], constants: Hashable, structure: Any, forms: tuple, lanes: int, rounds: int, room: int
) -> Kernel:
    """Fit as many runs in a block as its threads and shared memory allow. Below a warp, global memory is faster."""
    written = functools.partial(_written, writer, constants, structure, forms, lanes, room)
    members = min(rounds, _MAX_THREADS)
    most = runs = min(lanes, _WARP, 1 << (_MAX_THREADS // members).bit_length() - 1)
    while members > 1 and runs * members >= min(_WARP, most * members):
        if (kernel := written(Block(runs, members, shared=True))).shared_bytes <= room:
            return kernel
        runs //= 2
    return written(Block(most, members, shared=False))


def _written(
    writer: Callable[..., None], constants: Hashable, structure: Any, forms: tuple, lanes: int, room: int, block: Block
) -> Kernel:
    """Write a kernel's LLVM source for one layout of its blocks."""
    code, read = Team(block, lanes), structure.children()[0].num_leaves
    buffers = [Buffer(code, f"%a{i}", dtype, shape[:-1], shape[-1]) for i, (dtype, shape) in enumerate(forms)]
    writer(code, constants, *jax.tree.unflatten(structure, [buffer.lane(code.lane) for buffer in buffers]))
    # Only what is never written may be `noalias`: LLVM would move other such loads across barriers.
    parameters = [
        f"ptr noalias readonly %a{index}" if index < read else f"ptr %a{index}" for index in range(len(forms))
    ]
    parameters.append(f"ptr align {ALIGNMENT} %global")
    scratch = ["%scratch = addrspacecast ptr addrspace(3) @shared to ptr"]
    if not block.shared:
        scratch = [f"%scratch = getelementptr [{code.scratch_bytes} x i8], ptr %global, {code.block_number}"]
    head = f"define ptx_kernel void @kernel({', '.join(parameters)}) convergent nounwind {{"
    # These bounds make ptxas fit a block's registers, and let a thread have its whole share of them. They are written
    # as annotations because LLVM 20, in llvmlite before 0.48, silently drops the equivalent attributes.
    bounds = [
        "!nvvm.annotations = !{!0, !1}",
        f'!0 = !{{ptr @kernel, !"maxntidx", i32 {block.threads}}}',
        f'!1 = !{{ptr @kernel, !"minctasm", i32 {_blocks_together(block, code.scratch_bytes, room)}}}',
    ]
    lines = [SHARED, *bounds, head, *code.opening, *scratch, *code.preamble, *code.lines, "ret void", "}"]
    return Kernel("\n".join(lines), block, code.scratch_bytes)


def _blocks_together(block: Block, scratch_bytes: int, room: int) -> int:
    """Return how many blocks a multiprocessor should hold at least. Room for one more is left to cache their spills."""
    has_room = block.shared and (_BLOCKS_TOGETHER + 1) * scratch_bytes <= room
    return _BLOCKS_TOGETHER if has_room and _BLOCKS_TOGETHER * block.threads <= _MAX_THREADS_TOGETHER else 1


def _compile(source: str) -> bytes:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(_TRIPLE).create_target_machine(cpu=_PROCESSOR, opt=3)
    return _ROOT.sub(_GUARDED_ROOT, target.emit_assembly(building.optimised(source, target))).encode()
