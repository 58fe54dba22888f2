"""What the runtime knows of a backend, and which backend runs a program.

A `Backend` is built for one `Program`, and needs no device: a sweep plans for a cluster's platform without holding it.
On a machine it gives an `Engine`, which loads each batch as a `Runner`.
"""

import itertools
import pkgutil
import sys
import traceback
import warnings
from typing import NamedTuple, Protocol

import numpy as np

from euler_jax.agents import Agent
from euler_jax.checks import InputError
from euler_jax.compiler.graph import UnsupportedError
from euler_jax.engine import faults
from euler_jax.engine.devices import Machine, pinned_settings
from euler_jax.engine.layout import Layout, RunCost, Workload
from euler_jax.engine.shapes import Shape
from euler_jax.engine.state import Batch, Mode, Reading, RecordFlags, State

# Each is imported when it is first asked for, since loading LLVM takes time that the JAX backend can save.
BACKENDS = {
    "jax": "euler_jax.engine.scan.engine:JaxBackend",
    "fused": "euler_jax.engine.fused.engine:FusedBackend",
    "cuda": "euler_jax.engine.cuda:CudaBackend",
}
CHOICES = ("auto", *BACKENDS)
FEWEST_RUNS_ON_A_CARD = 256  # eight blocks of threads. This is a guess, as no job so small has been timed.


class BackendWarning(UserWarning):
    """`backend="auto"` had to take a slower backend. The message says why, and the results are as valid."""


def warn(message: str) -> None:
    """Give a `BackendWarning` that points at the first caller outside this package."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    inside = itertools.takewhile(lambda frame: frame.f_globals.get("__name__", "").startswith("euler_jax."), frames)
    warnings.warn(message, BackendWarning, stacklevel=1 + len(list(inside)))


class CardError(InputError):
    """A GPU cannot run the kernel. With `backend="auto"`, the job then goes on with the CPU kernel."""


class Program(NamedTuple):
    """What is compiled once. The agent stands for all that differ from it only in their numbers."""

    agent: Agent
    shape: Shape
    mode: Mode
    platform: str
    flags: RecordFlags = RecordFlags()


class Report(NamedTuple):
    """What a call brings back to the host. Later calls leave its readings as they are.

    Attributes:
        episode: The episodes played: one number for exact runs, and [tile, lane] for leaping runs.
        readings: Arrays [stop, tile, ..., lane]. A run's entry is valid if it reached that stop during this call.
            The last row of exact runs describes their present state, even between two stops.
    """

    episode: np.ndarray
    failure: faults.Failure
    readings: Reading


class Runner(Protocol):
    """A batch and its state, on the devices."""

    def advance(self, stops: np.ndarray, budget: int) -> Report:
        """Play towards each of the rising `stops` in turn, with at most `budget` plans for a run.

        The slowest run must be short of the first stop. The budget changes no result. The stops change only the result
        of leaping, whose leaps they cut short.
        """
        ...

    def state(self) -> State:
        """Copy the state to the host."""
        ...

    def close(self) -> None:
        """Leave the devices to other batches."""
        ...


class Engine(Protocol):
    """A backend on a machine. Several threads may load batches at once."""

    layout: Layout

    def blank(self, batch: Batch) -> State:
        """Make the state before the first episode."""
        ...

    def load(self, batch: Batch, state: State) -> Runner:
        """Copy a batch and its state to the devices, and wait for a free one if need be."""
        ...


class Backend(Protocol):
    """One way to run a program. Its constructor raises `UnsupportedError` if it cannot.

    Attributes:
        reports: The shape of each array that the agent reports, if they are recorded.
        has_certificate: Whether the agent bounds its own error.
        memory_lane_axis: Where the lanes lie in a general agent's memory. In the rest of the state they are last.
    """

    name: str
    reports: dict[str, tuple[int, ...]]
    cost: RunCost
    has_certificate: bool
    memory_lane_axis: int

    def __init__(self, program: Program) -> None: ...

    def width(self, workload: Workload) -> int:
        """Return the lanes of a full tile. Rounding can depend on them, so they never depend on the number of runs."""
        ...

    def layout(self, workload: Workload) -> Layout:
        """Return the smallest batch worth running, which a machine with room may widen."""
        ...

    def on(self, machine: Machine, workload: Workload) -> Engine:
        """Prepare to run on a machine."""
        ...


def choose(name: str, program: Program, runs: int) -> tuple[Backend, str | None]:
    """Build the backend of that name, or the best one for "auto". Also say why, if no kernel can run the agent.

    The number of runs decides only between the two kernels, and only where they give the same bits.
    """
    try:
        if name != "auto":
            return build(name, program), None
        if program.platform != "gpu":
            return build("fused" if program.platform == "cpu" else "jax", program), None
        on_card = build("cuda", program)
        small = runs < FEWEST_RUNS_ON_A_CARD and on_card.has_cpu_bits  # type: ignore[attr-defined]
        return build("fused", program) if small else on_card, None
    except UnsupportedError as error:
        if name == "auto":
            return build("jax", program), str(error)
        label = program.agent.label
        raise InputError(f'the {name} backend cannot run {label}: {error}; use backend "auto" or "jax"') from error


def build(name: str, program: Program) -> Backend:
    """Build the backend of that name, which traces the agent."""
    with pinned_settings(x64=program.mode.leaps), faults.tracing(program.agent):
        return pkgutil.resolve_name(BACKENDS[name])(program)
