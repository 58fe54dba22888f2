"""Compiling the JAX backend's programs, and running them on one core or by `shard_map` over several devices."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from euler_jax.agents import Agent, CountAgent, GeneralAgent
from euler_jax.engine import rules
from euler_jax.engine.devices import Machine, refuse_if_forked
from euler_jax.engine.interface import Program, Report
from euler_jax.engine.layout import Layout, RunCost, Workload, memory_bytes, random_policy_bytes, share_out
from euler_jax.engine.scan import episode, general, leaping, trial
from euler_jax.engine.scan.episode import Options
from euler_jax.engine.shapes import Shape
from euler_jax.engine.state import Batch, Mode, Reading, State, Tile, blank_state, counts_per_step, stored_bytes

COMPILER_OPTIONS = {
    # From jax 0.12 this pass would compile the whole simulation as one scalar loop, 2 to 8 times slower.
    "xla_disable_hlo_passes": "small-while-loop-hoisting",
}
_SLOWDOWN = 3  # against the fused kernel
_TEMPORARIES = 16  # arrays as large as a general agent's largest; PSRL's draws by rejection take about that many
_GPU_UNROLL = 10  # halves the kernels of an episode; more saves none, and compiles slowly
_TILES, _WHOLE = PartitionSpec("tiles"), PartitionSpec()
_EXACT = State(episode=_WHOLE, runs=_TILES)  # type: ignore[arg-type]
# The working memory of each kind of agent, and whether it has a certificate. Tracing again can take a second a call.
_TRACED: dict[Hashable, tuple[int, bool]] = {}


def _own_bytes(agent: Agent, shape: Shape, mode: Mode) -> int:
    """Estimate the memory that one run of the agent needs beyond its counts and its plan."""
    setting = shape.setting(mode.floats, mode.whole_numbers)
    if isinstance(agent, GeneralAgent):
        temporaries = _TEMPORARIES * 4 * trial.largest_array(agent, setting)
        return memory_bytes(agent, general.presented(agent, setting)) + temporaries
    return random_policy_bytes(shape, mode) if isinstance(agent, CountAgent) and rules.plays_at_random(agent) else 0


class JaxBackend:
    """The `Backend` that runs any agent, on any device that JAX supports."""

    name = "jax"
    memory_lane_axis = 1

    def __init__(self, program: Program) -> None:
        agent, shape, mode, _, wanted = self._program = program
        setting = shape.setting(mode.floats, mode.whole_numbers)
        self._signature = trial.signature(agent, setting, reports=wanted.reports)
        self.reports = trial.report_shapes(agent, setting) if wanted.reports else {}
        key = jax.tree.structure(agent), self._signature, shape, mode
        if key not in _TRACED:
            _TRACED[key] = _own_bytes(agent, shape, mode), trial.has_certificate(agent, setting)
        own, self.has_certificate = _TRACED[key]
        self.cost = RunCost(counts_per_step(agent, shape), own + stored_bytes(agent, shape))

    def width(self, workload: Workload) -> int:
        # Leaping runs wait for each other's rejected draws and last leaps, so on a CPU their tiles are narrow.
        cached = 32 if workload.mode.leaps else 128 if workload.shape.entries <= 128 else 64
        return workload.fitting(cached if self._program.platform == "cpu" else 128)

    def layout(self, workload: Workload) -> Layout:
        return workload.one_tile(self.width(workload), _SLOWDOWN)

    def on(self, machine: Machine, workload: Workload) -> "JaxEngine":
        """Return an engine whose batches have as many tiles as the machine's devices can hold."""
        refuse_if_forked()
        tile, mode = self.layout(workload), workload.mode
        devices, each = share_out(workload.batch_count(tile), len(machine.devices), machine.room // tile.bytes)
        place = OnDevice if machine.platform == "cpu" and devices * each == 1 else OnMesh
        options = Options.of(workload.shape, counts=self._program.flags.counts)
        programs = _compiled_programs(place, machine.devices[:devices], mode, options, self._signature)
        return JaxEngine(self._program, self.reports, tile._replace(tiles=devices * each), programs)


class JaxEngine:
    """The JAX backend's `Engine`."""

    def __init__(self, program: Program, reports: dict[str, Any], layout: Layout, programs: "OnDevice") -> None:
        self._program = program
        self._reports = reports
        self.layout = layout
        self._programs = programs

    def blank(self, batch: Batch) -> State:
        agent, shape, mode, _, wanted = self._program
        blank = functools.partial(blank_state, batch, shape, mode, wanted, self._reports)
        if isinstance(agent, CountAgent):
            return blank(is_random=rules.plays_at_random(agent))
        assert isinstance(agent, GeneralAgent)
        state = blank(
            is_random=(wanted.plan or wanted.switches)
            and rules.is_random(general.proposal_form(agent, shape.setting()).policy)
        )
        return state._replace(runs=state.runs._replace(memory=self._programs.start(self._programs.put(batch.tiles()))))

    def load(self, batch: Batch, state: State) -> "JaxRunner":
        return JaxRunner(self._programs, self.layout.window, *self._programs.put((batch.tiles(), state)))


class JaxRunner:
    """The JAX backend's `Runner`: a batch and its state, on the devices."""

    def __init__(self, programs: "OnDevice", window: int, tiles: Tile, state: State) -> None:
        self._window = window
        self._programs = programs
        self._tiles = tiles
        self._state = state

    def advance(self, stops: np.ndarray, budget: int) -> Report:
        self._state, readings = self._programs.advance(self._tiles, self._state, stops, budget, self._window)
        return Report(*jax.device_get((self._state.episode, self._state.runs.failure)), readings=readings)

    def state(self) -> State:
        return jax.device_get(self._state)

    def close(self) -> None:
        """Do nothing, since JAX frees the arrays itself."""


class OnDevice:
    """The compiled programs of one mode, for one tile on one core."""

    def __init__(self, devices: tuple[Any, ...], mode: Mode, options: Options) -> None:
        self._devices = devices
        self._mode = mode
        self.start = self._compiled(
            jax.vmap(functools.partial(episode.first_memories, options=options)), (_TILES,), _TILES
        )
        inputs, outputs = (_TILES, _TILES, _WHOLE, _WHOLE), (_TILES, PartitionSpec(None, "tiles"))
        self.loop = self._compiled(
            functools.partial((leaping if mode.leaps else episode).advance, options=options), inputs, outputs
        )

    def put(self, arrays: Any) -> Any:
        return jax.device_put(arrays, self._devices[0])

    def advance(self, tiles: Tile, state: State, stops: np.ndarray, budget: int, window: int) -> tuple[State, Reading]:
        state, readings = self.loop(tiles, state, self._mode.padded(stops, window), np.int32(budget))
        return state, jax.device_get(readings)

    def _compiled(self, function: Callable[..., Any], inputs: Any, outputs: Any, **options: Any) -> Any:
        # JAX keeps traces by the function, so each of these must be a new one.
        def program(*arguments: Any) -> Any:
            return function(*arguments)

        program.__name__ = getattr(getattr(function, "func", function), "__name__", "program")  # for profiles and logs
        return jax.jit(program, compiler_options=COMPILER_OPTIONS, **options)


class OnMesh(OnDevice):
    """The same programs with an equal share of the tiles on each device. The devices never communicate."""

    def __init__(self, devices: tuple[Any, ...], mode: Mode, options: Options) -> None:
        self.mesh = Mesh(np.array(devices), ("tiles",), axis_types=(AxisType.Auto,))
        super().__init__(devices, mode, options)
        unrolled = options._replace(unroll=_GPU_UNROLL if devices[0].platform == "gpu" else 1)
        self.episode = self._compiled(
            functools.partial(episode.next_episode, options=unrolled), (_TILES, _EXACT), _EXACT, donate_argnums=1
        )
        self._read = self._compiled(functools.partial(episode.read, options=options), (_TILES, _EXACT), _TILES)

    def put(self, arrays: Any) -> Any:
        places = jax.tree.map(lambda array: NamedSharding(self.mesh, _TILES if array.ndim else _WHOLE), arrays)
        return jax.device_put(arrays, places)

    def advance(self, tiles: Tile, state: State, stops: np.ndarray, budget: int, window: int) -> tuple[State, Reading]:
        if self._mode.leaps:
            return super().advance(tiles, state, stops, budget, window)
        # A GPU's loop of unknown length sends its condition to the host in every round, and waits. So the host counts,
        # and queues one program for each episode without waiting. A second program, for a block, could round otherwise.
        played, rows = int(state.episode), []
        for stop in np.unique(np.minimum(stops, played + budget)):
            for _ in range(played, stop):
                state = self.episode(tiles, state)
            played = stop
            rows.append(self._read(tiles, state))
        return state, jax.tree.map(lambda *each: np.stack(each), *jax.device_get(rows))

    def _compiled(self, function: Callable[..., Any], inputs: Any, outputs: Any, **options: Any) -> Any:
        # The check would refuse loops whose carry starts as a constant. It guards collectives, and there are none.
        mapped = jax.shard_map(function, mesh=self.mesh, in_specs=inputs, out_specs=outputs, check_vma=False)
        return super()._compiled(mapped, inputs, outputs, **options)


@functools.lru_cache(256)
def _compiled_programs(
    place: type[OnDevice], devices: tuple[Any, ...], mode: Mode, options: Options, signature: str
) -> OnDevice:
    """Return the programs for an agent's signature. Keeping them saves compiling again."""
    return place(devices, mode, options)
