"""How many runs the JAX engine advances at once."""

from typing import NamedTuple

from euler_jax.engine.tables import Shape

MOST_TILE_BYTES = 2**28
_ACCELERATOR_BATCH_BYTES = 2**27


class Layout(NamedTuple):
    """The tiles in a batch and the lanes in a tile.

    Rounding could depend on them, so they are set by the problem's shape and the platform, never by the number of runs.
    """

    tiles: int
    lanes: int

    @classmethod
    def of(cls, shape: Shape, platform: str, run_bytes: int, leaps: bool) -> "Layout":
        # Leaping runs wait for each other's rejected draws and last leaps, so on a CPU their tiles are narrow.
        cached = 32 if leaps else 128 if shape.entries <= 128 else 64
        lanes = cached if platform == "cpu" else 128
        while lanes > 1 and lanes * run_bytes > MOST_TILE_BYTES:
            lanes //= 2
        tiles = 1 if platform == "cpu" else _ACCELERATOR_BATCH_BYTES // (lanes * run_bytes)
        return cls(min(max(tiles, 1), 512), lanes)
