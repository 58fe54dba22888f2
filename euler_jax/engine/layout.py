"""How runs lie in tiles and batches, and what those cost."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from euler_jax.agents import GeneralAgent, Setting
from euler_jax.engine.state import Mode
from euler_jax.engine.tables import Shape

MOST_TILE_BYTES = 2**28
_READING_BYTES = 4 * 9
_COPIES = 4  # of a general agent's memory: the old, the new, and what is worked out from them
_MIXED_SLOWDOWN = 3  # a tile with an instance in each lane, against one whose lanes share an instance


class Layout(NamedTuple):
    """The form of a batch.

    Attributes:
        mixed: Whether a tile's lanes may hold different instances.
        window: The most stops that one call takes.
        tile_bytes: About a tile's memory, with the host's copy of its tables.
        tile_effort: A tile's work in one episode, in arbitrary units, for estimates of time.
    """

    tiles: int
    lanes: int
    mixed: bool
    window: int
    tile_bytes: int
    tile_effort: int

    @property
    def bytes(self) -> int:
        return self.tiles * self.tile_bytes

    @property
    def effort(self) -> int:
        return self.tiles * self.tile_effort


class Needs(NamedTuple):
    """Of one run of an agent on a backend: whether it counts by step, and the bytes and effort that it adds."""

    per_step: bool
    bytes: int = 0
    effort: int = 0


@dataclass(frozen=True)
class Demand:
    """The runs that one program is to play: `runs_each` on each of the `instances`."""

    needs: Needs
    shape: Shape
    mode: Mode
    instances: int
    runs_each: int
    episodes: int

    @property
    def run_bytes(self) -> int:
        shape, layers = self.shape, self.shape.horizon if self.needs.per_step else 1
        shared = layers * shape.count_bytes + shape.plan_bytes + self.mode.window * _READING_BYTES
        return self._words * shared + self.needs.bytes

    @property
    def effort(self) -> int:
        return self.shape.effort + self.needs.effort

    @property
    def table_bytes(self) -> int:
        return self._words * self.shape.table_bytes

    @property
    def _words(self) -> int:
        """How many 32-bit words a number takes."""
        return np.dtype(self.mode.floats).itemsize // 4

    def fitting(self, lanes: int) -> int:
        """That many lanes, or for a very large model fewer."""
        while lanes > 1 and lanes * self.run_bytes > MOST_TILE_BYTES:
            lanes //= 2
        return lanes

    def tile_count(self, lanes: int, mixed: bool) -> int:
        if mixed:
            return math.ceil(self.instances * self.runs_each / lanes)
        return self.instances * math.ceil(self.runs_each / lanes)

    def batch_count(self, layout: Layout) -> int:
        return math.ceil(self.tile_count(layout.lanes, layout.mixed) / layout.tiles)

    def one_tile(self, lanes: int, slowdown: int = 1) -> Layout:
        """Its lanes hold different instances where that beats padding, which is when each has few runs."""
        fits = lanes * self.table_bytes <= MOST_TILE_BYTES
        mixed = fits and _MIXED_SLOWDOWN * self.tile_count(lanes, True) < self.tile_count(lanes, False)
        size = lanes * self.run_bytes + 3 * (lanes if mixed else 1) * self.table_bytes
        effort = lanes * self.effort * (_MIXED_SLOWDOWN if mixed else 1) * slowdown
        return Layout(1, lanes, mixed, self.mode.window, size, effort)


def memory_bytes(agent: GeneralAgent, setting: Setting) -> int:
    """About the memory that one run of the agent works in. It allocates nothing."""
    tables = jax.tree.leaves(jax.eval_shape(type(agent).start, agent, setting))
    return _COPIES * sum(table.size * table.dtype.itemsize for table in tables)


def share_out(tiles: int, devices: int, room: int) -> tuple[int, int]:
    """The devices to use and the tiles on each, when each has room for `room`: few batches, with few spare tiles."""
    batches = math.ceil(tiles / (devices * max(room, 1)))
    each = math.ceil(tiles / (devices * batches))
    return math.ceil(tiles / (each * batches)), each
