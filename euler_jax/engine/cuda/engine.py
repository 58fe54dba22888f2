"""The cuda backend: a batch's tiles are shared among the cards, and stay there between calls."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from euler_jax.compiler.graph import UnsupportedError
from euler_jax.engine.cuda import proof
from euler_jax.engine.cuda.arguments import WINDOW, arguments, kernel_for
from euler_jax.engine.devices import Machine
from euler_jax.engine.fused.calls import Calls, by_stop
from euler_jax.engine.fused.exact import KernelOutputs, Limits
from euler_jax.engine.interface import Program, Report
from euler_jax.engine.layout import Demand, Layout, share_out
from euler_jax.engine.state import Batch, State

_LANES = 32
_MOST_RUNS = 2**17  # on a card at once: many times what fills one, and few enough for the host's copies
_SHARE_OF_ROOM = 3  # JAX takes three quarters of a card at the start, and a batch must fit in half of the rest


class CudaBackend:
    name = "cuda"

    def __init__(self, program: Program) -> None:
        if program.platform != "gpu":
            raise UnsupportedError(
                f"it is for NVIDIA GPUs, and JAX's default device is a {program.platform.upper()} "
                "(on a machine that has one, pip install '.[cuda]' in the clone)"
            )
        self._calls = Calls(program)
        self.reports, self.needs = self._calls.reports, self._calls.needs

    def width(self, demand: Demand) -> int:
        return demand.fitting(_LANES)

    def layout(self, demand: Demand) -> Layout:
        """Any run may lie beside any other, at no cost."""
        lanes = self.width(demand)
        tables = math.ceil(3 * demand.instances * demand.table_bytes / demand.tile_count(lanes, mixed=True))
        return Layout(1, lanes, True, WINDOW, lanes * demand.run_bytes + tables, lanes * demand.effort)

    def on(self, machine: Machine, demand: Demand) -> "CudaEngine":
        from euler_jax.compiler.targets import cuda  # a sweep's planner needs no driver

        tile = self.layout(demand)
        room = min(machine.room // _SHARE_OF_ROOM // tile.bytes, _MOST_RUNS // tile.lanes)
        used, each = share_out(demand.batch_count(tile), len(machine.devices), room)
        cards = [cuda.card(device.local_hardware_id) for device in machine.devices[:used]]
        return CudaEngine(self._calls, tile._replace(tiles=used * each), cards)


class CudaEngine:
    def __init__(self, calls: Calls, layout: Layout, cards: Sequence[Any]) -> None:
        self._calls, self.layout, self._cards, self.blank = calls, layout, cards, calls.blank

    def load(self, batch: Batch, state: State) -> "CudaRunner":
        runner = CudaRunner(self._calls, self._cards, batch, state)
        for part in runner.parts:
            proof.require(part.card, part.kernel, self._calls, batch, CudaRunner)
        return runner


class CudaRunner:
    def __init__(self, calls: Calls, cards: Sequence[Any], batch: Batch, state: State) -> None:
        each = len(batch.owner) // len(cards)
        shares = (slice(index * each, (index + 1) * each) for index in range(len(cards)))
        self.parts = [
            _Part(calls, card, batch.part(some), state.part(some)) for card, some in zip(cards, shares, strict=True)
        ]
        self._calls, self._episode = calls, state.episode

    def advance(self, stops: np.ndarray, budget: int) -> Report:
        limits, episode = self._calls.limits(self._episode, stops, budget, WINDOW)
        for part in self.parts:
            part.launch(limits)
        self._episode = self._fetch(lambda changing: changing.episode) if episode is None else episode
        failure, readings = self._fetch(lambda changing: (changing.runs.failure, changing.readings))
        return Report(self._episode, failure, by_stop(readings, stops))

    def state(self) -> State:
        return State(self._episode, *self._fetch(lambda changing: (changing.runs, changing.plans)))

    def _fetch(self, wanted: Callable[[KernelOutputs], Any]) -> Any:
        shares = (wanted(part.changing) for part in self.parts)
        return jax.tree.map(lambda *arrays: np.concatenate([array.read() for array in arrays]), *shares)


class _Part:
    """One card's share of a batch."""

    def __init__(self, calls: Calls, card: Any, batch: Batch, state: State) -> None:
        on_host = arguments(calls, batch, state)
        self.card, self.kernel = card, kernel_for(calls, *on_host, card.room)
        self._constants, self.changing = jax.tree.map(card.array, on_host)
        self._blocks = on_host[0].owner.size // self.kernel.block.runs
        self._scratch = card.empty((self._blocks, self.kernel.global_bytes), np.uint8)

    def launch(self, limits: Limits) -> None:
        jax.tree.map(lambda array, values: array.write(values), self._constants.limits, limits)
        self.card.launch(self.kernel, self._blocks, jax.tree.leaves((self._constants, self.changing, self._scratch)))
