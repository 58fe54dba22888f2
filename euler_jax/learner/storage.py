"""A learner's file. It has format version 2 only if it holds settings that a reader of version 1 does not know."""

import contextlib
import io

import xarray as xr

from euler_jax import files, results
from euler_jax.checks import InputError
from euler_jax.files import PathLike

_KIND = "learner"
_EXTENDED = results.stamp(_KIND) | {"format_version": 2}


def write(dataset: xr.Dataset, path: PathLike, *, extended: bool, overwrite: bool) -> None:
    if not extended:
        return results.write(dataset, path, _KIND, overwrite=overwrite)
    import h5netcdf  # learning works without it

    with files.atomic(path, overwrite=overwrite) as scratch:
        results.encode(dataset, buffer := io.BytesIO(), _KIND)
        with h5netcdf.File(buffer, "r+") as file:
            file.attrs.update(_EXTENDED)
        scratch.write_bytes(buffer.getbuffer())


def read(path: PathLike) -> xr.Dataset:
    """Whatever is not a sound file of version 2 is opened, or refused, as results are."""
    try:
        return results.read(path, _KIND)
    except InputError:
        with contextlib.suppress(OSError, KeyError, RuntimeError, ValueError):
            dataset = xr.load_dataset(files.checked_path("path", path), engine="h5netcdf")
            if all(dataset.attrs.get(name) == value for name, value in _EXTENDED.items()):
                return dataset.drop_encoding()
        raise
