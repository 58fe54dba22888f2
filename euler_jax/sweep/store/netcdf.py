"""Shards as netCDF, quickly.

Laying out or parsing a file's dimensions takes about 0.1 s, however small it is. Shards that differ only in their
seeds have one layout, so the first goes through xarray and the others only have their arrays exchanged.
"""

import io
from collections.abc import Callable, Hashable, Mapping

import h5py
import numpy as np
import xarray as xr

from euler_jax import results

_MOST_KEPT_BYTES = 2**26  # past this the layout is a small part of the time


class Writer:
    """Threads may share one."""

    def __init__(self) -> None:
        self._last: tuple[Hashable, bytes] = None, b""

    def encode(self, layout: Hashable, result: Callable[[], xr.Dataset], arrays: Mapping[str, np.ndarray]) -> bytes:
        """The file of `result()`. `arrays` holds all that differs between results with an equal `layout`."""
        last_layout, last = self._last
        if layout != last_layout:
            results.encode(result(), buffer := io.BytesIO(), "result", checksums=False)  # the seal has one
            if len(content := buffer.getvalue()) <= _MOST_KEPT_BYTES:
                self._last = layout, content
            return content
        with h5py.File(buffer := io.BytesIO(last), "r+") as file:
            for name, array in arrays.items():
                file[name][...] = array  # type: ignore[index]
        return buffer.getvalue()


class Parser:
    def __init__(self) -> None:
        self._layout, self._last = None, xr.Dataset()

    def decode(self, layout: Hashable, content: memoryview) -> xr.Dataset:
        """Files with an equal `layout` get the labels and attributes of the first."""
        if layout != self._layout:
            self._layout, self._last = layout, xr.load_dataset(io.BytesIO(content), engine="h5netcdf").drop_encoding()
            return self._last
        with h5py.File(io.BytesIO(content), "r") as file:
            arrays = {name: file[name][...] for name in ("seed", *self._last.data_vars)}  # type: ignore[index]
        seeds = arrays.pop("seed")
        self._last = self._last.copy(data=arrays).assign_coords(seed=seeds)
        return self._last
