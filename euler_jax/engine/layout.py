"""Arrange runs in tiles and batches, and estimate the memory and the time that those take."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from euler_jax.agents import GeneralAgent, Setting
from euler_jax.engine.shapes import Shape
from euler_jax.engine.state import Mode

MOST_TILE_BYTES = 2**28
_TILE_READING_BYTES = 2**24  # for the readings of one call, where the window is part of the compiled program
_MEMORY_COPIES = 4  # of a general agent's memory: the old, the new, and what is computed from them
_POLICY_COPIES = 2
_TABLE_COPIES = 3  # as tabulated, as copied to a tile, and in the backend's own layout
_STATE_COPIES = 2  # on the host and in the backend
_MIXED_SLOWDOWN = 3  # a tile with an instance in each lane, against one whose lanes share an instance


class Layout(NamedTuple):
    """The form of a batch.

    Attributes:
        tiles: The most tiles in a batch.
        mixed: Whether a tile's lanes may hold different instances.
        window: The most checkpoints that one call passes.
        tile_bytes: An estimate of all the memory that one tile needs, with its tables and its readings.
        tile_effort: A tile's work in one episode, in arbitrary units, for estimates of time.
        padded: Whether a smaller batch is filled up with spare tiles, because its size is compiled in.
    """

    tiles: int
    lanes: int
    mixed: bool
    window: int
    tile_bytes: int
    tile_effort: int
    padded: bool = True

    @property
    def bytes(self) -> int:
        return self.tiles * self.tile_bytes

    @property
    def effort(self) -> int:
        return self.tiles * self.tile_effort


class RunCost(NamedTuple):
    """What one run of an agent costs on a backend, beyond what its model's `Shape` says.

    Attributes:
        per_step: Whether the counts have an axis of steps.
        bytes, effort: What the agent adds to the working memory, and to `Shape.effort`.
    """

    per_step: bool
    bytes: int = 0
    effort: int = 0


@dataclass(frozen=True)
class Workload:
    """The runs that one compiled program is to play: `runs_each` on each of the `instances`.

    Attributes:
        state_bytes: The size of one run's state, with its optional records.
        reading_bytes: The memory that it takes to read and record one run at one checkpoint.
    """

    cost: RunCost
    shape: Shape
    mode: Mode
    instances: int
    runs_each: int
    episodes: int
    state_bytes: int
    reading_bytes: int

    @property
    def runs(self) -> int:
        return self.instances * self.runs_each

    @property
    def working_bytes(self) -> int:
        """The memory in which one run plans and plays. It does not depend on what is recorded."""
        layers = self.shape.horizon if self.cost.per_step else 1
        return self._words * (layers * self.shape.count_bytes + self.shape.plan_bytes) + self.cost.bytes

    @property
    def run_bytes(self) -> int:
        """The memory of one run, apart from its tables and its readings."""
        return self.working_bytes + _STATE_COPIES * self.state_bytes

    @property
    def table_bytes(self) -> int:
        """The memory of one instance's tables, with their copies."""
        return _TABLE_COPIES * self._words * self.shape.table_bytes

    @property
    def effort(self) -> int:
        return self.shape.effort + self.cost.effort

    @property
    def _words(self) -> int:
        """How many 32-bit words a number takes."""
        return np.dtype(self.mode.floats).itemsize // 4

    def fitting(self, lanes: int) -> int:
        """Return that many lanes, or fewer if the model is very large."""
        while lanes > 1 and lanes * self.working_bytes > MOST_TILE_BYTES:
            lanes //= 2
        return lanes

    def tile_count(self, lanes: int, mixed: bool) -> int:
        if mixed:
            return math.ceil(self.runs / lanes)
        return self.instances * math.ceil(self.runs_each / lanes)

    def batch_count(self, layout: Layout) -> int:
        return math.ceil(self.tile_count(layout.lanes, layout.mixed) / layout.tiles)

    def one_tile(self, lanes: int, slowdown: int = 1) -> Layout:
        """Lay out a batch of one tile. Its lanes hold different instances if each instance has too few runs to fill it.

        Ragged models are never mixed, since the lanes of a tile walk through their outcome lists together.
        """
        can_mix = not self.shape.rows and lanes * self.table_bytes <= _TABLE_COPIES * MOST_TILE_BYTES
        mixed = can_mix and _MIXED_SLOWDOWN * self.tile_count(lanes, True) < self.tile_count(lanes, False)
        size = lanes * self.run_bytes + (lanes if mixed else 1) * self.table_bytes
        effort = lanes * self.effort * (_MIXED_SLOWDOWN if mixed else 1) * slowdown
        tile = Layout(1, lanes, mixed, 0, size, effort)
        return self.with_window(tile, self.mode.window, _TILE_READING_BYTES)

    def with_window(self, layout: Layout, most: int, room: int) -> Layout:
        """Give a layout the longest window, from 1 to `most`, at which a batch's readings fit in `room` bytes."""
        row = layout.lanes * self.reading_bytes
        window = min(max(room // (layout.tiles * row), 1), most)
        return layout._replace(window=window, tile_bytes=layout.tile_bytes + (window - layout.window) * row)


def memory_bytes(agent: GeneralAgent, setting: Setting) -> int:
    """Estimate the memory that one run of a general agent works in, without allocating any."""
    tables = jax.tree.leaves(jax.eval_shape(type(agent).start, agent, setting))
    return _MEMORY_COPIES * sum(table.size * table.dtype.itemsize for table in tables)


def random_policy_bytes(shape: Shape, mode: Mode) -> int:
    """Estimate what one run needs for a random policy: its probabilities, and the thresholds that draw from them."""
    return _POLICY_COPIES * np.dtype(mode.floats).itemsize * shape.horizon * shape.states * shape.actions


def share_out(tiles: int, devices: int, room: int) -> tuple[int, int]:
    """Choose the number of devices and the tiles on each, at most `room`, for few batches and few spare tiles."""
    batches = math.ceil(tiles / (devices * max(room, 1)))
    each = math.ceil(tiles / (devices * batches))
    return math.ceil(tiles / (each * batches)), each
