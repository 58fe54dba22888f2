"""What the runtime knows of a backend.

A `Backend` is built for one `Program`, and needs no device: a sweep plans for a cluster's platform without holding it.
On a machine it gives an `Engine`, which loads each batch as a `Runner`.
"""

from typing import NamedTuple, Protocol

import numpy as np

from euler_jax.agents import Agent
from euler_jax.engine.devices import Machine
from euler_jax.engine.faults import Failure
from euler_jax.engine.layout import Demand, Layout, Needs
from euler_jax.engine.state import Batch, Mode, Reading, RecordFlags, State
from euler_jax.engine.tables import Shape


class Program(NamedTuple):
    """What is compiled once. The agent stands for all that differ from it only in their numbers."""

    agent: Agent
    shape: Shape
    mode: Mode
    platform: str
    wanted: RecordFlags = RecordFlags()


class Report(NamedTuple):
    """What a call brings to the host: how far the runs are, any that failed, and readings [stop, tile, lane].

    The readings may end before the stops do. One is a checkpoint's where its episode equals its stop.
    """

    episode: np.ndarray
    failure: Failure
    readings: Reading


class Runner(Protocol):
    """A batch and its state, on the devices."""

    def advance(self, stops: np.ndarray, budget: int) -> Report:
        """Play towards each of the rising `stops` in turn, with at most `budget` plans for a run.

        The slowest run must be short of the first stop. The budget changes no result. Stops change only that of
        leaping, whose leaps they cut short.
        """
        ...

    def state(self) -> State:
        """A copy on the host."""
        ...


class Engine(Protocol):
    """A backend on a machine. Several threads may load batches at once."""

    layout: Layout

    def blank(self, batch: Batch) -> State:
        """The state before the first episode."""
        ...

    def load(self, batch: Batch, state: State) -> Runner: ...


class Backend(Protocol):
    """Building one raises `UnsupportedError` if it cannot run the program.

    Attributes:
        reports: The shape of each array that the agent reports, if they are wanted.
    """

    name: str
    reports: dict[str, tuple[int, ...]]
    needs: Needs

    def __init__(self, program: Program) -> None: ...

    def width(self, demand: Demand) -> int:
        """The lanes of a full tile. Rounding can depend on them, so they never depend on the number of runs."""
        ...

    def layout(self, demand: Demand) -> Layout:
        """The smallest batch worth running, which a machine with room may widen."""
        ...

    def on(self, machine: Machine, demand: Demand) -> Engine: ...
