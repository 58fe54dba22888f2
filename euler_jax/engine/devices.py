"""Where batches run, and under which of JAX's settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import joblib

from euler_jax import checks


def workplaces(workers: int | None) -> list[Any]:
    """The device of each worker: one worker for each core, or for each accelerator."""
    default = jax.device_put(0).device
    devices = jax.local_devices(backend=default.platform)
    if default.platform != "cpu":
        return devices[: None if workers is None else checks.whole("workers", workers, most=len(devices))]
    count = joblib.cpu_count() if workers is None else checks.whole("workers", workers, most=4096)
    return [devices[worker % len(devices)] for worker in range(count)]


@contextmanager
def pinned_settings(*, x64: bool) -> Iterator[None]:
    """Make results independent of the caller's configuration, and leave it as it was. It holds for one thread only."""
    with jax.enable_x64(x64), jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield
