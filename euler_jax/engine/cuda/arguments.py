"""A kernel's arguments as a card holds them, and the kernel that takes them. It needs no card."""

from typing import Any, NamedTuple

import jax
import numpy as np

from euler_jax.compiler.targets import ptx
from euler_jax.compiler.targets.team import Team
from euler_jax.engine.fused.calls import Calls
from euler_jax.engine.fused.exact import KernelOutputs, Limits
from euler_jax.engine.state import Batch, State

WINDOW = 4  # a call's readings are copied whole, so it has few


class Constants(NamedTuple):
    """`tile` has no tables. Each instance's are in `tables` once, and a run finds its own by `owner`."""

    tile: Any
    tables: Any
    owner: Any
    limits: Limits


def arguments(calls: Calls, batch: Batch, state: State) -> tuple[Constants, KernelOutputs]:
    """On the host, with limits that are still to be filled in."""
    tile = calls.constants(batch.constants._replace(tables=None))
    tables = jax.tree.map(lambda table: table[..., None], batch.constants.tables)
    owner = np.broadcast_to(batch.owner, (len(batch.owner), tile.lanes)).astype(np.int32)
    limits, _ = calls.limits(0, np.ones(1), 0, WINDOW)
    return Constants(tile, tables, owner, limits), calls.changing(batch, state, WINDOW)


def kernel_for(calls: Calls, constants: Constants, changing: KernelOutputs, room: int) -> ptx.Kernel:
    """A thread for each state of a run. Leaping runs end at different times, so they have one thread and no barrier."""
    sizes = {"lanes": constants.owner.shape[-1], "rounds": 1 if calls.mode.leaps else calls.shape.states, "room": room}
    return ptx.write(_advance, (calls.kernel, calls.formulas), constants, changing, **sizes)


def _advance(code: Team, program: Any, constants: Constants, changing: KernelOutputs) -> None:
    (advance, formulas), (tile, tables, owner, limits) = program, constants
    tile, owner, changing = jax.tree.map(lambda buffer: buffer.at(code.tile), (tile, owner, changing))
    instance = owner.value
    advance(
        code, formulas, tile._replace(tables=jax.tree.map(lambda table: table.at(instance), tables)), limits, changing
    )
