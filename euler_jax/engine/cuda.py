"""The cuda backend: the kernels of `fused`, compiled for NVIDIA's cards.

A batch is loaded on whichever card is free, and stays there between calls. Before a kernel is trusted on a card, it
plays a short job beside the CPU kernel.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import numpy as np

from euler_jax.checks import InputError
from euler_jax.compiler import cpu, ptx
from euler_jax.compiler.graph import UnsupportedError
from euler_jax.compiler.team import Team
from euler_jax.engine.devices import Machine
from euler_jax.engine.fused.engine import FusedRunner, KernelBackend, stops_first
from euler_jax.engine.fused.exact import KernelOutputs, Limits
from euler_jax.engine.interface import CardError, Program, Report, Runner
from euler_jax.engine.layout import Layout, Workload, share_out
from euler_jax.engine.rewards import LAWS
from euler_jax.engine.state import Batch, Counts, State, Tile
from euler_jax.engine.tables import Tables

_LANES = 32
_MOST_RUNS = 2**17  # on a card at once: many times what fills one, and few enough for the host's copies
_READING_BYTES = 2**28  # of one call
_SHARE_OF_ROOM = 3  # JAX takes three quarters of a card at the start, and a batch must fit in half of the rest

_TRIAL_TILES = 2
_MOST_TRIAL_PLANS = 16
_TRIAL_EFFORT = 10**8  # about a tenth of a second on a CPU
_MOST_TRIAL_VISITS = 10**6

_passed: set[tuple[Any, ptx.Kernel]] = set()


class Constants(NamedTuple):
    """What a kernel only reads. Each instance's tables are held once, and a run finds its own by `owner`."""

    tile: Tile[Any]
    tables: Tables[Any]
    owner: Any
    limits: Limits[Any]


class CudaBackend(KernelBackend):
    """The kernel on NVIDIA's cards."""

    name = "cuda"

    def __init__(self, program: Program) -> None:
        if program.platform != "gpu":
            raise UnsupportedError(
                f"it is for NVIDIA GPUs, and JAX's default device is a {program.platform.upper()} "
                "(on a machine that has one, pip install '.[cuda]' in the clone)"
            )
        super().__init__(program)

    @property
    def has_cpu_bits(self) -> bool:
        """Whether a card rounds exactly as this machine's CPU kernel does."""
        return cpu.has_fma()

    def width(self, workload: Workload) -> int:
        return workload.fitting(_LANES)

    def layout(self, workload: Workload) -> Layout:
        """Lay out one tile. On a card any run may lie beside any other, at no cost."""
        lanes = self.width(workload)
        tables = math.ceil(workload.instances * workload.table_bytes / workload.tile_count(lanes, mixed=True))
        tile = Layout(1, lanes, True, 0, lanes * workload.run_bytes + tables, lanes * workload.effort, padded=False)
        return workload.with_window(tile, 1, 0)

    def on(self, machine: Machine, workload: Workload) -> "CudaEngine":
        """Divide the runs evenly among the cards, in as few batches as their memory allows."""
        tile = self.layout(workload)
        room = machine.room // _SHARE_OF_ROOM
        reading_room = min(_READING_BYTES, room // 2)
        fitting = min((room - reading_room) // tile.bytes, _MOST_RUNS // tile.lanes)
        _, tiles = share_out(workload.batch_count(tile), len(machine.devices), fitting)
        layout = workload.with_window(tile._replace(tiles=tiles), self.mode.window, reading_room)
        return CudaEngine(self, layout, machine)

    def arguments(self, batch: Batch, state: State) -> tuple[Constants, KernelOutputs]:
        """Arrange a batch and its state as a card holds them, with one stop and one row of readings for each tile."""
        tile = self.constants(batch.constants._replace(tables=None))
        tables = jax.tree.map(lambda table: table[..., None], batch.constants.tables)
        owner = np.broadcast_to(batch.owner, (len(batch.owner), tile.lanes)).astype(np.int32)
        limits = self.limits(0, np.ones(1), 1)
        outputs = self.outputs(state)
        readings = jax.tree.map(lambda row: row[:, None], outputs.readings)
        constants = Constants(tile, tables, owner, limits._replace(stops=limits.stops[:1, None, None]))
        return constants, outputs._replace(readings=readings)

    def write_kernel(self, constants: Constants, outputs: KernelOutputs, shared_bytes: int) -> ptx.Kernel:
        """Write the kernel, with a thread for each state of a run. It needs no card.

        Leaping runs end at different times, so each has one thread and no barrier.
        """
        rounds = 1 if self.mode.leaps else self.shape.states
        program = self.kernel, self.formulas, self.rows(0)
        return ptx.write(
            _advance, program, constants, outputs, lanes=constants.tile.lanes, rounds=rounds, room=shared_bytes
        )


def _advance(code: Team, program: Any, constants: Constants, outputs: KernelOutputs) -> None:
    """Write the kernel of one thread, which finds its own tile, tables and rows."""
    advance, formulas, spare_rows = program
    # A call's readings lie together at the start of their memory, so the host copies only the rows that were written.
    first_row = code.tile * (constants.limits.readings.value + spare_rows)
    readings = jax.tree.map(lambda rows: rows.at(first_row), outputs.readings)
    by_tile = constants.tile, constants.owner, outputs._replace(readings=None)
    tile, owner, outputs = jax.tree.map(lambda buffer: buffer.at(code.tile), by_tile)
    instance = owner.value
    tables = jax.tree.map(lambda table: table.at(instance), constants.tables)
    advance(code, formulas, tile._replace(tables=tables), constants.limits, outputs._replace(readings=readings))


@contextmanager
def _using_a_card() -> Iterator[None]:
    """Report any failure of the bindings, the driver or a card as a `CardError`."""
    try:
        yield
    except (InputError, OSError, RuntimeError) as error:  # the bindings raise the last if there is no driver
        raise CardError(str(error)) from error


class CudaEngine:
    def __init__(self, backend: CudaBackend, layout: Layout, machine: Machine) -> None:
        self._backend = backend
        self._free_cards = machine.free_cards
        self.layout = layout
        self.blank = backend.blank

    def load(self, batch: Batch, state: State) -> "CudaRunner":
        device = self._free_cards.get()
        try:
            with _using_a_card():
                from euler_jax.compiler import cuda  # planning a sweep needs no bindings

                card = cuda.card(device.local_hardware_id)
                runner = CudaRunner(self._backend, card, batch, state, self.layout.window)
                check_kernel(card, runner.kernel, self._backend, batch)
        except BaseException:
            self._free_cards.put(device)
            raise
        runner.release = lambda: self._free_cards.put(device)
        return runner


class CudaRunner:
    """A batch and its state on one card. `release` is called when it is closed."""

    def __init__(self, backend: CudaBackend, card: Any, batch: Batch, state: State, window: int) -> None:
        self._backend = backend
        self._card = card
        self._episode = state.episode
        self._tiles = len(batch.owner)
        self.release = lambda: None
        constants, outputs = backend.arguments(batch, state)
        self.kernel = backend.write_kernel(constants, outputs, card.room)
        self._blocks = constants.owner.size // self.kernel.block.runs

        stops = np.resize(constants.limits.stops, window + 1)
        self._constants = jax.tree.map(card.array, constants._replace(limits=constants.limits._replace(stops=stops)))
        rows = self._tiles * backend.rows(window)
        readings = jax.tree.map(lambda row: card.empty((rows, *row.shape[2:]), row.dtype), outputs.readings)
        self._outputs = jax.tree.map(card.array, outputs._replace(readings=None))._replace(readings=readings)
        self._scratch = card.empty((self._blocks, self.kernel.global_bytes), np.uint8)

    def advance(self, stops: np.ndarray, budget: int) -> Report:
        backend, outputs = self._backend, self._outputs
        limits = backend.limits(self._episode, stops, budget)
        count = limits.readings.item()
        rows = backend.rows(count)
        with _using_a_card():
            jax.tree.map(
                lambda array, values: array.write(np.resize(values, array.shape)), self._constants.limits, limits
            )
            self._card.launch(self.kernel, self._blocks, jax.tree.leaves((self._constants, outputs, self._scratch)))
            leapt, failure = _read((outputs.episode, outputs.runs.failure))
            readings = jax.tree.map(
                lambda array: array.read(self._tiles * rows).reshape(self._tiles, rows, *array.shape[1:]),
                outputs.readings,
            )
        self._episode = leapt if backend.mode.leaps else limits.stops[-1]
        return Report(self._episode, failure, stops_first(readings, count))

    def state(self) -> State:
        with _using_a_card():
            return State(self._episode, *_read((self._outputs.runs, self._outputs.plans)))

    def close(self) -> None:
        del self._constants, self._outputs, self._scratch  # which frees the card's memory for the next batch
        self.release()


def _read(arrays: Any) -> Any:
    return jax.tree.map(lambda array: array.read(), arrays)


def check_kernel(card: Any, kernel: ptx.Kernel, backend: CudaBackend, batch: Batch) -> None:
    """Refuse a kernel that does not give the CPU's bits on this card. The trial uses the job's own first tiles."""
    if (card, kernel) in _passed:
        return
    shape, mode = backend.shape, backend.mode
    batch = batch.part(slice(_TRIAL_TILES))
    keys = batch.constants.keys + np.arange(batch.constants.lanes, dtype=np.uint32)  # so that no lane is a spare one
    batch = batch._replace(constants=batch.constants._replace(keys=keys))
    if shape.rows or not batch.owner.any():  # a CPU cannot mix ragged models, and need not copy one model to each lane
        batch = batch._replace(owner=batch.owner[:, :1])
    state = _with_made_up_counts(backend, batch, backend.blank(batch))
    plans = int(np.clip(_TRIAL_EFFORT // (batch.zeros(bool).size * shape.effort), 2, _MOST_TRIAL_PLANS))
    stops = np.array([1, mode.most_steps // shape.horizon // 2 if mode.leaps else plans])

    def played(runner: Runner) -> list[np.ndarray]:
        """Return the final state and the readings that every run has reached, as arrays [tiles, ..., lanes]."""
        readings = runner.advance(stops, plans).readings
        readings = jax.tree.map(lambda rows: rows[: 1 if mode.leaps else None].swapaxes(0, 1), readings)
        return [leaf for leaf in jax.tree.leaves((runner.state(), readings)) if leaf.ndim]

    found = played(CudaRunner(backend, card, batch, state, len(stops)))
    with cpu.fused_multiply_adds():
        expected = played(FusedRunner(backend, batch, state))
    diverged = batch.zeros(bool)
    for one, other in zip(found, expected, strict=True):
        diverged |= ~np.isclose(one, other, 0, 0, equal_nan=True).all(axis=tuple(range(1, one.ndim - 1)))
    if diverged.any():
        raise CardError(
            f"the cuda backend gave other numbers than the CPU kernel in {diverged.sum()} of {diverged.size} trial "
            f'runs on the {card.name} with CUDA driver {card.driver}, so it is not used; use backend "fused", and '
            "please report what scripts/check_accelerator.py prints"
        )
    _passed.add((card, kernel))


def _with_made_up_counts(backend: CudaBackend, batch: Batch, state: State) -> State:
    """Give each run few or many visits, since early in a run every bound is at its cap and would hide a fault."""
    outcomes, tallies = state.runs.counts
    shape, random = backend.shape, np.random.default_rng(0)
    most = min(_MOST_TRIAL_VISITS, backend.mode.most_steps / (2 * shape.entries * shape.horizon))
    scale = most ** random.random((len(outcomes), *[1] * (outcomes.ndim - 2), outcomes.shape[-1]))
    probability = batch.tiles().tables.probability
    probability = probability.reshape(len(outcomes), *[1] * (outcomes.ndim - probability.ndim), *probability.shape[1:])
    outcomes = np.floor(scale * probability * random.uniform(0.5, 1, outcomes.shape)).astype(outcomes.dtype)
    most_tallied = outcomes
    if not LAWS[shape.reward_noise].by_outcome:  # a ragged model's counts do not lie by pair, so it tallies nothing
        most_tallied = 0 if shape.rows else outcomes.sum(axis=-2)
    tallies = tuple(np.floor(most_tallied * random.random(each.shape)).astype(each.dtype) for each in tallies)
    return state._replace(runs=state.runs._replace(counts=Counts(outcomes, tallies)))  # type: ignore[arg-type]
