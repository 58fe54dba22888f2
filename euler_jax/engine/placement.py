"""An engine on its devices: one core, or `shard_map` over the tiles of a batch."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from euler_jax.engine import leaping, stepping
from euler_jax.engine.devices import Machine
from euler_jax.engine.lanes import COMPILER_OPTIONS
from euler_jax.engine.layout import share_out
from euler_jax.engine.runs import Reading, Tile
from euler_jax.runtime.packing import Group

_GPU_UNROLL = 10  # halves the kernels of an episode; more saves none, and compiles slowly
_TILES, _WHOLE = PartitionSpec("tiles"), PartitionSpec()
_EXACT = stepping.State(episode=_WHOLE, runs=_TILES)  # type: ignore[arg-type]


class Placed:
    """A group's engine, for arrays that stay on the host. The others below have the same methods."""

    def __init__(self, group: Group) -> None:
        self.group = group

    def put(self, arrays: Any) -> Any:
        """A batch or its state, where the engine wants it."""
        return arrays

    def start(self, batch: Tile, *, keep_plan: bool) -> Any:
        # Left uncommitted to a device, the first state would cost a second compilation of `advance`.
        return self.put(self.group.engine.start(batch, keep_plan=keep_plan))

    def advance(self, batch: Tile, state: Any, stops: np.ndarray, budget: int) -> tuple[Any, Reading]:
        """As the engine's own, for up to a window of stops. The readings are on the host, and may end early."""
        state, readings = self.group.engine.advance(batch, state, self._padded(stops), np.int32(budget))
        return state, jax.device_get(readings)

    def _padded(self, stops: np.ndarray) -> np.ndarray:
        engine = self.group.engine
        return np.pad(stops, (0, engine.WINDOW - len(stops)), mode="edge").astype(engine.WHOLE_NUMBERS)


class OnDevice(Placed):
    def __init__(self, group: Group, device: Any) -> None:
        self.group, self._device = group, device

    def put(self, arrays: Any) -> Any:
        return jax.device_put(arrays, self._device)


class OnMesh(Placed):
    """Each device has an equal share of the tiles. Runs never communicate, so the devices do not either."""

    def __init__(self, group: Group, devices: tuple[Any, ...]) -> None:
        self.group, self.programs = group, _programs(devices)

    def put(self, arrays: Any) -> Any:
        mesh = self.programs.mesh
        return jax.device_put(arrays, jax.tree.map(lambda x: NamedSharding(mesh, _TILES if x.ndim else _WHOLE), arrays))

    def start(self, batch: Tile, *, keep_plan: bool) -> Any:
        return self.put(self.programs.start(self.group.engine, keep_plan)(batch))

    def advance(self, batch: Tile, state: Any, stops: np.ndarray, budget: int) -> tuple[Any, Reading]:
        if self.group.engine is leaping:
            state, readings = self.programs.leap(batch, state, self._padded(stops), np.int32(budget))
            return state, jax.device_get(readings)
        # A GPU's loop of unknown length sends its condition to the host in every round, and waits. So the host counts,
        # and queues one program for each episode without waiting. A second program, for a block, could round otherwise.
        played, rows = int(state.episode), []
        for stop in np.unique(np.minimum(stops, played + budget)):
            for _ in range(played, stop):
                state = self.programs.step(batch, state)
            played = stop
            rows.append(self.programs.read(batch, state))
        return state, jax.tree.map(lambda *each: np.stack(each), *jax.device_get(rows))


class Programs:
    """The engines' functions, mapped over a mesh."""

    def __init__(self, devices: tuple[Any, ...]) -> None:
        self.mesh = Mesh(np.array(devices), ("tiles",), axis_types=(AxisType.Auto,))
        step = functools.partial(stepping.step, unroll=_GPU_UNROLL if devices[0].platform == "gpu" else 1)
        self.step = self._mapped(step, (_TILES, _EXACT), _EXACT, donate_argnums=1)
        self.read = self._mapped(stepping.read, (_TILES, _EXACT), _TILES)
        inputs, outputs = (_TILES, _TILES, _WHOLE, _WHOLE), (_TILES, PartitionSpec(None, "tiles"))
        self.leap = self._mapped(inspect.unwrap(leaping.advance), inputs, outputs)
        self.start = functools.cache(self._start)

    def _start(self, engine: Any, keep_plan: bool) -> Any:
        start = functools.partial(engine.start, keep_plan=keep_plan)
        return self._mapped(start, (_TILES,), _EXACT if engine is stepping else _TILES)

    def _mapped(self, function: Callable[..., Any], inputs: Any, outputs: Any, **options: Any) -> Any:
        # The check would refuse loops whose carry starts as a constant. It guards collectives, and there are none.
        mapped = jax.shard_map(function, mesh=self.mesh, in_specs=inputs, out_specs=outputs, check_vma=False)
        return jax.jit(mapped, compiler_options=COMPILER_OPTIONS, **options)


_programs = functools.cache(Programs)


def place(group: Group, machine: Machine) -> Placed:
    """The group on this machine, with as many tiles in a batch as its devices hold."""
    if group.backend != "jax":
        return Placed(group)
    devices, each = share_out(group.batch_count, len(machine.devices), machine.room // group.batch_bytes)
    if machine.platform == "cpu" and devices * each == 1:
        return OnDevice(group, machine.devices[0])
    return OnMesh(dataclasses.replace(group, tiles=devices * each), machine.devices[:devices])
