"""Allocate memory on a GPU and launch kernels there, through NVIDIA's bindings of its driver API."""

import functools
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from euler_jax.checks import InputError
from euler_jax.compiler.ptx import OLDEST_CARD, Kernel

try:
    from cuda.bindings import driver  # type: ignore[attr-defined]
except ModuleNotFoundError as error:
    raise InputError(
        "the cuda backend needs cuda-bindings; install it with pip install '.[cuda]' in the clone"
    ) from error

_DEFAULT_STREAM = 0  # Work on it is done in order, and a copy to the host waits for all earlier work.


def _call(name: str, *arguments: Any) -> Any:
    status, *results = getattr(driver, name)(*arguments)
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise InputError(
            "the card is out of memory; JAX takes three quarters of it at the start, so set "
            "XLA_PYTHON_CLIENT_PREALLOCATE=false, or use a smaller model"
        )
    if status != driver.CUresult.CUDA_SUCCESS:
        raise OSError(f'NVIDIA\'s driver failed in {name} with {status.name}; use backend "fused"')
    return results[0] if results else None


class Card:
    """One GPU, in the primary context, which JAX uses too.

    Attributes:
        room: The bytes of shared memory that a block may have.
    """

    def __init__(self, ordinal: int) -> None:
        _call("cuInit", 0)
        device = _call("cuDeviceGet", ordinal)

        def attribute(name: str) -> int:
            return _call(
                "cuDeviceGetAttribute", getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device
            )

        self.name = _call("cuDeviceGetName", 256, device).partition(b"\0")[0].decode()
        self.driver = "{}.{}".format(*divmod(_call("cuDriverGetVersion") // 10, 100))
        if (found := (attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR"))) < OLDEST_CARD:
            needs = "the cuda backend needs compute capability {}.{}, and the {} has {}.{}"
            raise InputError(needs.format(*OLDEST_CARD, self.name, *found) + '; use backend "fused"')
        self.room = attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self._context = _call("cuDevicePrimaryCtxRetain", device)
        self._functions: dict[Kernel, Any] = {}

    def call(self, name: str, *arguments: Any) -> Any:
        """Call a function of the driver in this GPU's context."""
        with self._current():
            return _call(name, *arguments)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> "Array":
        """Allocate an uninitialised array."""
        return Array(self, shape, dtype)

    def array(self, values: np.ndarray) -> "Array":
        """Copy an array to the GPU."""
        array = self.empty(values.shape, values.dtype)
        array.write(values)
        return array

    def free(self, pointer: int) -> None:
        """Free an array's memory. After a failed launch the driver refuses every call, which was reported then."""
        with suppress(OSError):
            self.call("cuMemFree", pointer)

    def launch(self, kernel: Kernel, blocks: int, arrays: Sequence["Array"]) -> None:
        """Start a kernel, without waiting for it."""
        pointers = np.array([array.pointer for array in arrays], np.uint64)
        places = pointers.ctypes.data + pointers.itemsize * np.arange(len(pointers), dtype=np.uint64)
        sizes = (blocks, 1, 1), (kernel.block.threads, 1, 1)
        launch = *sizes[0], *sizes[1], kernel.shared_bytes, _DEFAULT_STREAM, places.ctypes.data, 0
        self.call("cuLaunchKernel", self._function(kernel), *launch)

    def _function(self, kernel: Kernel) -> Any:
        if kernel not in self._functions:
            function = self.call("cuModuleGetFunction", self.call("cuModuleLoadData", kernel.ptx + b"\0"), b"kernel")
            allowance = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            self.call("cuFuncSetAttribute", function, allowance, kernel.shared_bytes)  # The default is 48 kB.
            self._functions[kernel] = function
        return self._functions[kernel]

    @contextmanager
    def _current(self) -> Iterator[None]:
        """Make this GPU's context current. The thread's own is restored afterwards, since XLA may rely on it."""
        _call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            _call("cuCtxPopCurrent")


card = functools.cache(Card)


class Array:
    """An array on a GPU, uninitialised until it is written. Its memory is freed with it."""

    def __init__(self, card: Card, shape: tuple[int, ...], dtype: Any) -> None:
        self._card = card
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self.pointer = int(card.call("cuMemAlloc", max(int(np.prod(shape)) * self.dtype.itemsize, 1)))
        weakref.finalize(self, card.free, self.pointer).atexit = False

    def write(self, values: np.ndarray) -> None:
        """Copy values of the array's shape and type from the host."""
        assert (values.shape, values.dtype) == (self.shape, self.dtype)
        values = np.ascontiguousarray(values)
        self._card.call("cuMemcpyHtoD", self.pointer, values.ctypes.data, values.nbytes)

    def read(self, length: int | None = None) -> np.ndarray:
        """Copy the array to the host, or only that many entries of its first axis."""
        values = np.empty((self.shape[0] if length is None else length, *self.shape[1:]), self.dtype)
        self._card.call("cuMemcpyDtoH", values.ctypes.data, self.pointer, values.nbytes)
        return values
