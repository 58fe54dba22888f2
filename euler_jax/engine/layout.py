"""How many runs the JAX engine advances at once."""

import math
from typing import NamedTuple

from euler_jax.engine.tables import Shape

MOST_TILE_BYTES = 2**28


class Layout(NamedTuple):
    """The tiles in a batch and the lanes in a tile."""

    tiles: int
    lanes: int


def most_lanes(shape: Shape, platform: str, run_bytes: int, leaps: bool) -> int:
    """Rounding can depend on the lanes, so they follow from the shape and the platform, never the number of runs."""
    # Leaping runs wait for each other's rejected draws and last leaps, so on a CPU their tiles are narrow.
    cached = 32 if leaps else 128 if shape.entries <= 128 else 64
    lanes = cached if platform == "cpu" else 128
    while lanes > 1 and lanes * run_bytes > MOST_TILE_BYTES:
        lanes //= 2
    return lanes


def share_out(tiles: int, devices: int, room: int) -> tuple[int, int]:
    """The devices to use and the tiles on each, when each has room for `room`: few batches, with few spare tiles."""
    batches = math.ceil(tiles / (devices * max(room, 1)))
    each = math.ceil(tiles / (devices * batches))
    return math.ceil(tiles / (each * batches)), each
