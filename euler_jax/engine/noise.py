"""Random numbers as a pure function of seed, instance, purpose, episode and position.

The generator is Threefry-2x32 with 20 rounds (Salmon et al., 2011), the one JAX uses. It is written out in plain
operators, so that it serves NumPy, JAX and kernels alike, and does not depend on JAX's configuration.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from euler_jax.compiler import elementary
from euler_jax.compiler.draws import threefry, uniform

CERTAIN = 2**31  # draws have 31 bits, so that a threshold for probability 1 fits in 32
_NORMALS = np.uint32(2**31)  # the first position of an agent's normal draws; those before it break ties


class Stream(IntEnum):
    """What numbers are for. Each has its own key, so an agent's draws never move the environment's."""

    ENVIRONMENT = 0
    ACTIONS = 1
    AGENT = 2
    LEAPS = 3


class Use(IntEnum):
    """What a general agent gets a fresh key for, in each episode."""

    PLAN = 0
    UPDATE = 1


class Purpose(IntEnum):
    """What a leap draws numbers for."""

    START = 0
    ACTIONS = 1
    MOVES = 2
    REWARDS = 3


def run_keys(
    instance: UInt32[np.ndarray, "2 *runs"], seeds: Int[np.ndarray, "*runs"]
) -> UInt32[np.ndarray, "streams 2 *runs"]:
    """Each run's key for each stream."""
    return np.array(stream_keys(instance, seeds.astype(np.uint32), (seeds >> 32).astype(np.uint32)))


def stream_keys(instance: Any, low: Any, high: Any, derive: Callable[..., Any] = threefry) -> list[Any]:
    """From the two halves of a seed. `derive` gives Threefry's bits."""
    run = derive(instance, low, high)
    return [derive(run, np.uint32(stream), np.uint32(0)) for stream in Stream]


def words(key: Any, episode: Any, position: Any) -> tuple[Any, Any]:
    """Two random words for a position within an episode."""
    return threefry(key, episode.astype(np.uint32), position.astype(np.uint32))


def draws(key: Any, episode: Any, position: Any) -> tuple[Any, Any]:
    """The same as `words`, uniform on range(CERTAIN)."""
    first, second = words(key, episode, position)
    return first >> 1, second >> 1


def tie_draw(key: Any, episode: Any, step: Any, pair: Any, pairs: int) -> Any:
    """The draw that ranks a pair among those that it ties with."""
    return draws(key, episode, step * pairs + pair)[0]


def normal_words(key: Any, episode: Any, step: Any, counter: Any, pairs: int) -> tuple[Any, Any]:
    """What `normals` takes. The first of the two draws of each counter go to the first half of the pairs."""
    return words(key, episode, _NORMALS + (step * normal_counters(pairs) + counter).astype(np.uint32))


def normal_counters(draws: int) -> int:
    return -(-draws // 2)


def normals(first: UInt32[Array, "..."], second: UInt32[Array, "..."]) -> tuple[Array, Array]:
    """Two independent standard normal draws in float32, from two words (Box and Muller).

    The angle is drawn within a quarter of the circle, and two more bits mirror it onto the other three.
    """
    radius = jnp.sqrt(-2 * elementary.log(uniform(first)))
    turn = (second >> 7 | 1).astype(jnp.int32) - 2**24  # odd, so symmetric about 0, and exact in float32
    x, y = elementary.cos_and_sin(turn.astype(jnp.float32) * (np.pi / 4 / 2**24))
    radius, swapped = jnp.where(second & 1 == 1, -radius, radius), second & 2 == 2
    return radius * jnp.where(swapped, y, x), radius * jnp.where(swapped, x, y)


def thresholds(probability: Float[np.ndarray, "..."]) -> UInt32[np.ndarray, "..."]:
    """What a draw falls below with this probability."""
    return np.rint(np.minimum(probability, 1) * CERTAIN).astype(np.uint32)
