"""Results on disk: netCDF files that carry a format version."""

import errno
import functools
import io
import os
from importlib import metadata
from pathlib import Path
from typing import BinaryIO

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray
from xarray.backends import H5NetCDFStore

from euler_jax import checks, files, memory
from euler_jax.checks import InputError
from euler_jax.files import PathLike
from euler_jax.results.migration import completed, migrated

FORMAT_VERSION = 1
_NEWEST = {"learner": 2}  # written only where a file holds what a reader of version 1 does not know


def save(result: xr.Dataset, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a result as netCDF. The file appears whole or not at all, and replaces another only if asked."""
    if not isinstance(result, xr.Dataset):
        raise InputError(f"save got a {type(result).__name__}; it needs the Dataset from simulate, and then the path")
    write(result, path, "result", overwrite=overwrite)


def stamp(kind: str, version: int = FORMAT_VERSION) -> dict[str, str | int]:
    """The attributes that say what a file is."""
    return {"format": f"euler_jax {kind}", "format_version": version}


@functools.cache
def versions() -> dict[str, str]:
    """The libraries on which the numbers depend."""
    return {name: metadata.version(name) for name in ("euler-jax", "jax", "jaxlib", "numpy", "scipy", "xarray")}


def write(dataset: xr.Dataset, path: PathLike, kind: str, *, overwrite: bool, version: int = FORMAT_VERSION) -> None:
    with files.atomic(path, overwrite=overwrite) as scratch, scratch.open("w+b") as file:
        if 2 * dataset.nbytes > memory.free_bytes():
            encode(dataset, file, kind, version=version)
        else:  # HDF5 can crash when it meets a full disk itself
            encode(dataset, buffer := io.BytesIO(), kind, version=version)
            file.write(buffer.getbuffer())


def encode(
    dataset: xr.Dataset, target: BinaryIO, kind: str, *, checksums: bool = True, version: int = FORMAT_VERSION
) -> None:
    """Numeric arrays get checksums, so that damage is noticed instead of being read as numbers."""
    import h5netcdf  # simulating works without it

    encoding = {
        name: {"fletcher32": True}
        for name, variable in dataset.variables.items()
        if checksums and variable.ndim and variable.size and variable.dtype.kind in "iuf"
    }
    # Beside a Dask client, `to_netcdf` would ask the scheduler for a lock, and fail.
    with h5netcdf.File(target, "w") as file:
        store = H5NetCDFStore(file, mode="w", lock=False)  # type: ignore[arg-type]
        dataset.drop_encoding().assign_attrs(stamp(kind, version)).dump_to_store(store, encoding=encoding)


def read(path: PathLike, kind: str) -> xr.Dataset:
    path = files.checked_path("path", path)
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    if path.is_dir():
        raise InputError(f"{path} is a folder; name the file in it, such as {path / 'result.nc'}")
    try:
        dataset = xr.load_dataset(path, engine="h5netcdf")
    except PermissionError:
        raise
    except (OSError, KeyError, RuntimeError, ValueError) as error:
        raise InputError(f"{path} is truncated, damaged or not netCDF; copy it again or make it anew") from error
    if (found := dataset.attrs.get("format")) != stamp(kind)["format"]:
        held = f"holds a {found}" if found else "was not saved by euler_jax"
        raise InputError(f"{path} {held}; name a saved {kind}")
    check_version(path, kind, dataset.attrs["format_version"])
    return (completed(migrated(dataset)) if kind == "result" else dataset).drop_encoding()


def check_version(path: Path, kind: str, version: int) -> None:
    if version > (newest := _NEWEST.get(kind, FORMAT_VERSION)):
        raise InputError(f"{path} has format version {version}, and this is {newest}; upgrade euler-jax")


def kept_checkpoints(wanted: ArrayLike, stored: ArrayLike) -> NDArray[np.int64]:
    """The wanted episode counts in rising order, if all were recorded."""
    listed, stored = np.unique(checks.wholes("checkpoints", wanted, least=1, most=2**63 - 1)), np.ravel(stored)
    if not listed.size:
        raise InputError("checkpoints is empty; list one or more episode counts, or leave it out")
    if (absent := np.setdiff1d(listed, stored)).size:
        nearest = stored[np.abs(stored - absent[0]).argmin()]
        raise InputError(f"nothing was recorded at episode {absent[0]:,}; the nearest checkpoint is {nearest:,}")
    return listed
