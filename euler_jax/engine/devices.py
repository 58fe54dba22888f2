"""Where batches run, and under which of JAX's settings."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import jax
import joblib
from jax._src import xla_bridge

from euler_jax import checks, memory

_USED_SHARE = 0.5  # of an accelerator's memory; the size of a batch is only an estimate
_ASSUMED_BYTES = 2**32  # for one that does not tell its memory
_forked_after_start = False


class Machine(NamedTuple):
    """The devices of this process, and the threads that feed them: one for each core, or one for all accelerators."""

    devices: tuple[Any, ...]
    threads: int

    @classmethod
    def local(cls, workers: int | None) -> "Machine":
        """The first `workers` cores or accelerators, or all of them."""
        with pinned_settings(x64=False):
            default = jax.device_put(0).device
        devices = tuple(jax.local_devices(backend=default.platform))
        if default.platform != "cpu":
            return cls(devices[: None if workers is None else checks.whole("workers", workers, most=len(devices))], 1)
        count = joblib.cpu_count() if workers is None else checks.whole("workers", workers, most=4096)
        return cls(devices[: None if workers is None else count], count)

    @property
    def platform(self) -> str:
        return self.devices[0].platform

    @property
    def kind(self) -> str:
        return self.devices[0].device_kind

    @property
    def room(self) -> int:
        """The bytes that a batch may take on each device. A CPU has none to spare: one tile fills its cache."""
        if self.platform == "cpu":
            return 0
        limits = ((device.memory_stats() or {}).get("bytes_limit", _ASSUMED_BYTES) for device in self.devices)
        host = memory.total_bytes() // len(self.devices)  # where a batch's tables are put together
        return int(_USED_SHARE * min(*limits, host))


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
    """A fork copies none of JAX's threads, so its child would wait for them for ever."""
    if _forked_after_start:
        raise checks.InputError(
            "this process was forked after JAX had started, so JAX would hang in it; start processes with "
            'multiprocessing.get_context("spawn"), or pass all the seeds to one call, which uses every core'
        )


@contextmanager
def _refusing_to_compile() -> Iterator[None]:
    """Compiling needs those threads. Tracing, the fused kernel and a small program that is compiled already do not."""

    def listen(event: str, value: float, **_: str | int) -> None:
        if event == "/jax/core/compile/jaxpr_to_mlir_module_duration":  # sent as its first step begins
            refuse_if_forked()

    jax.monitoring.register_scalar_listener(listen)
    try:
        yield
    finally:
        jax.monitoring.unregister_scalar_listener(listen)


def _note_fork() -> None:
    global _forked_after_start
    _forked_after_start = bool(xla_bridge._backends)  # any public way of asking would start JAX


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
