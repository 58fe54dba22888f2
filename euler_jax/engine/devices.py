"""The devices that batches run on, and the JAX settings that they run under."""

import os
import queue
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import jax
import joblib

from euler_jax import checks, memory

_USED_SHARE = 0.5  # of an accelerator's memory; the size of a batch is only an estimate
_ASSUMED_BYTES = 2**32  # for an accelerator that does not report its memory
_MOST_THREADS = 4096
_forked_after_start = False


class Machine:
    """The devices and the processor cores of this process. Tasks that run at the same time share one `Machine`.

    Attributes:
        devices: JAX's devices. There are none on a machine that is only for the CPU kernel.
        threads: The most batches that are worked on at once.
        free_cards: The GPUs on which no batch of the cuda backend is loaded.
        card_failure: Why the GPUs were given up, or None.
    """

    def __init__(self, devices: Sequence[Any], threads: int) -> None:
        self.devices = tuple(devices)
        self.threads = threads
        self.free_cards: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for device in self.devices:
            self.free_cards.put(device)
        self.card_failure: str | None = None
        self._slots: dict[str, threading.Semaphore] = {}
        self._lock = threading.Lock()

    @classmethod
    def local(cls, workers: int | None, backend: str = "auto") -> "Machine":
        """Take the first `workers` accelerators or, for the CPU, that many cores. None takes them all."""
        cores = joblib.cpu_count() if workers is None else checks.whole("workers", workers, most=_MOST_THREADS)
        if backend == "fused":
            return cls((), cores)
        devices = default_devices()
        if devices[0].platform == "cpu":
            return cls(devices if workers is None else devices[:cores], cores)
        if workers is not None:
            devices = devices[: checks.whole("workers", workers, most=len(devices))]
        return cls(devices, max(joblib.cpu_count(), 2 * len(devices)))

    @property
    def platform(self) -> str:
        return self.devices[0].platform if self.devices else "cpu"

    def kind(self, backend: str) -> str:
        """Name the kind of processor that a backend runs on here."""
        return "cpu" if backend == "fused" else self.devices[0].device_kind

    def is_remote(self, backend: str) -> bool:
        """Tell whether a backend runs on an accelerator, which leaves the host free to record meanwhile."""
        return backend != "fused" and self.platform != "cpu"

    def batches_at_once(self, backend: str) -> int:
        """Count the batches that a backend can use at once.

        Each card runs one while the next is built. One batch of the JAX backend spans all the accelerators.
        """
        if not self.is_remote(backend):
            return self.threads
        return 2 * len(self.devices) if backend == "cuda" else 1

    def slots(self, backend: str) -> threading.Semaphore:
        """Return the semaphore that holds all tasks together to `batches_at_once`."""
        return self._slots.setdefault(backend, threading.Semaphore(self.batches_at_once(backend)))

    def give_up_cards(self, reason: str) -> bool:
        """Note that the GPUs cannot be used, and tell whether that is news."""
        with self._lock:
            is_news = self.card_failure is None
            self.card_failure = self.card_failure or reason
        return is_news

    @property
    def room(self) -> int:
        """The bytes that a batch may take on each device. A CPU has none to spare: one tile fills its cache."""
        if self.platform == "cpu":
            return 0
        limits = ((device.memory_stats() or {}).get("bytes_limit", _ASSUMED_BYTES) for device in self.devices)
        host = memory.total_bytes() // len(self.devices)  # where a batch's tables are put together
        return int(_USED_SHARE * min(*limits, host))


def default_devices() -> list[Any]:
    """List this process's devices of the platform that JAX uses by default."""
    with pinned_settings(x64=False):
        return jax.local_devices(backend=jax.device_put(0).device.platform)


@contextmanager
def pinned_settings(*, x64: bool) -> Iterator[None]:
    """Make results independent of the caller's configuration, and leave it as it was. It holds for one thread only."""
    with (
        jax.enable_x64(x64),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.default_prng_impl("threefry2x32"),
        jax.threefry_partitionable(True),
        jax.debug_nans(False),  # NaN stands for an absent bound, and infinity for an unvisited pair's
        jax.debug_infs(False),
        jax.disable_jit(False),
        jax.transfer_guard("allow"),
        _refusing_to_compile() if _forked_after_start else nullcontext(),
    ):
        yield


def refuse_if_forked() -> None:
    """Refuse to use JAX in a forked child. A fork copies none of JAX's threads, so it would wait for them for ever."""
    if _forked_after_start:
        raise checks.InputError(
            "this process was forked after JAX had started, so JAX would hang in it; start processes with "
            'multiprocessing.get_context("spawn"), or pass all the seeds to one call, which uses every core'
        )


@contextmanager
def _refusing_to_compile() -> Iterator[None]:
    """Refuse to compile, which needs JAX's threads. Tracing and the fused kernel do not need them."""

    def listen(event: str, value: float, **_: str | int) -> None:
        if event == "/jax/core/compile/jaxpr_to_mlir_module_duration":  # sent as its first step begins
            refuse_if_forked()

    jax.monitoring.register_scalar_listener(listen)
    try:
        yield
    finally:
        jax.monitoring.unregister_scalar_listener(listen)


def _note_fork() -> None:
    """Note whether JAX had started before a fork.

    Any public way of asking would start it. If JAX has renamed its private list, assume that it had.
    """
    global _forked_after_start
    _forked_after_start = bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", True))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
