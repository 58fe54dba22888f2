"""How much the host adds to a card's time, measured with stand-in cards of known duration.

A stand-in computes nothing. It holds its arrays in the host's memory, copies them as a card would, and keeps a copy
waiting until its launches would have ended. So this times the host alone, and says nothing of any real card.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.measure import best_times, euler, header, river_swim, row, scaled
from euler_jax import compiler
from euler_jax.engine import cuda, devices

_RUNS, _EPISODES = 100_000, 10_000
_CARD_SECONDS = 2.0


class Card:
    """Stands in for `compiler.cuda.Card`. It takes `seconds_each` for one episode of one run."""

    room = 227 * 1024

    def __init__(self, seconds_each: float) -> None:
        self._seconds_each = seconds_each
        self._busy_until = 0.0

    def empty(self, shape: tuple[int, ...], dtype: Any) -> "Array":
        return Array(self, np.zeros(shape, dtype))

    def array(self, values: np.ndarray) -> "Array":
        return Array(self, values.copy())

    def launch(self, kernel: Any, blocks: int, arrays: Sequence["Array"]) -> None:
        stops, count = (array.values for array in arrays if array.was_written)  # a call writes only its limits
        episodes = int(stops[count.item()] - stops[0])
        seconds = self._seconds_each * episodes * blocks * kernel.block.runs
        self._busy_until = max(self._busy_until, time.perf_counter()) + seconds

    def wait(self) -> None:
        if (left := self._busy_until - time.perf_counter()) > 0:
            time.sleep(left)


class Array:
    """Stands in for `compiler.cuda.Array`."""

    def __init__(self, card: Card, values: np.ndarray) -> None:
        self._card = card
        self.values = values
        self.shape = values.shape
        self.was_written = False

    def write(self, values: np.ndarray) -> None:
        self._card.wait()
        self.values[...] = values
        self.was_written = True

    def read(self, length: int | None = None) -> np.ndarray:
        self._card.wait()
        return self.values[:length].copy()


@contextmanager
def stand_ins(count: int, seconds_each: float) -> Iterator[None]:
    """Give this machine some stand-in cards, whose kernels need no check."""
    described = {"platform": "gpu", "device_kind": "stand-in", "memory_stats": lambda: {"bytes_limit": 60 * 2**30}}
    found = [SimpleNamespace(**described, local_hardware_id=ordinal) for ordinal in range(count)]
    driver = SimpleNamespace(card=[Card(seconds_each) for _ in found].__getitem__)
    with (
        mock.patch.object(devices, "default_devices", lambda: found),
        mock.patch.object(cuda, "check_kernel", lambda *_: None),
        mock.patch.object(compiler, "cuda", driver, create=True),
    ):
        yield


def host_overhead(duration: float) -> None:
    """Time a whole call of `simulate` on stand-ins that are each busy for a known time with their share of it."""
    seconds = _CARD_SECONDS * min(duration, 1)
    header(f"RiverSwim, {_EPISODES:,} episodes, default checkpoints", "each card is busy", "the whole call", "ratio")
    for cards, runs in (1, _RUNS), (4, _RUNS), (4, 4 * _RUNS):
        runs = scaled(runs, duration)
        with stand_ins(cards, seconds * cards / (runs * _EPISODES)):
            (taken,) = best_times(partial(euler, river_swim(), _EPISODES, runs, backend="cuda"), repeats=2)
        row(f"{runs:,} runs on {cards} stand-in cards", f"{seconds:.2f} s", f"{taken:.2f} s", f"{taken / seconds:.2f}")
