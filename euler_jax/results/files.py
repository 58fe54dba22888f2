"""Write and read results as netCDF files that carry a format version, and convert those of older versions."""

import errno
import functools
import io
import json
import os
from importlib import metadata
from typing import Any, BinaryIO

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray
from xarray.backends import H5NetCDFStore

from euler_jax import checks, files, memory
from euler_jax.checks import InputError
from euler_jax.files import PathLike
from euler_jax.results.dataset import SHARED_OPTIONS, run_coordinates, with_options
from euler_jax.results.variables import ALWAYS, CURVE, RECORDS, variables_of

FORMAT_VERSION = 2
# The newest format version of each kind of file.
_VERSIONS = {"result": FORMAT_VERSION, "learner": 3}
_JSON_NAMES = "json_attributes"  # lists the attributes that are stored as JSON, because netCDF has no type for them

# In version 1 these were integers, with -1 for padding, a missing run, or an agent with no bounds.
_COUNTS = ("violations", "first_violation", "plans", "visits", "transitions", "mistakes", "switches")
_DECLARED = variables_of(RECORDS, leaps=True, epsilons=1)


def save(result: xr.Dataset, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a result as a netCDF file, which appears whole or not at all.

    Args:
        result: The Dataset from `simulate` or `load`, or a selection from it. Attributes of your own are kept if they
            are numbers, text, arrays or anything that JSON can hold.
        path: The file to write. Its folder is made if needed.
        overwrite: Whether an existing file may be replaced.

    Example:
        >>> import euler_jax as ej
        >>> result = ej.simulate(ej.agents.Euler(), ej.envs.chain(), 100, seeds=4)  # doctest: +SKIP
        >>> ej.save(result.assign_attrs(note="first try"), "chain.nc")  # doctest: +SKIP
    """
    if not isinstance(result, xr.Dataset):
        raise InputError(f"save got a {type(result).__name__}; it needs the Dataset from simulate, and then the path")
    result = upgraded(result).copy()  # xarray itself may have opened an old file
    for holder in (result, *result.variables.values()):
        holder.attrs = _encoded_attributes(holder.attrs)
    write(result, path, "result", overwrite=overwrite)


def stamp(kind: str, version: int | None = None) -> dict[str, str | int]:
    """Return the attributes that give a file's kind and its format version, by default the newest."""
    return {"format": f"euler_jax {kind}", "format_version": version or _VERSIONS[kind]}


@functools.cache
def versions() -> dict[str, str]:
    """Return the versions of the libraries on which the numbers depend."""
    return {name: metadata.version(name) for name in ("euler-jax", "jax", "jaxlib", "numpy", "scipy", "xarray")}


def write(dataset: xr.Dataset, path: PathLike, kind: str, *, overwrite: bool, version: int | None = None) -> None:
    """Write a Dataset as a netCDF file of the given kind, atomically."""
    with files.atomic(path, overwrite=overwrite) as scratch, scratch.open("w+b") as file:
        if 2 * dataset.nbytes > memory.free_bytes():
            encode(dataset, file, kind, version=version)
        else:  # HDF5 can crash when it meets a full disk itself
            encode(dataset, buffer := io.BytesIO(), kind, version=version)
            file.write(buffer.getbuffer())


def encode(
    dataset: xr.Dataset, target: BinaryIO, kind: str, *, checksums: bool = True, version: int | None = None
) -> None:
    """Write netCDF to an open file. Numeric arrays get checksums, so that damage is not read as numbers."""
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
    """Read a netCDF file of the given kind into memory. An older result is converted."""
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
    files.check_version(path, dataset.attrs["format_version"], _VERSIONS[kind])
    for holder in (dataset, *dataset.variables.values()):
        for name in json.loads(holder.attrs.pop(_JSON_NAMES, "[]")):
            holder.attrs[name] = json.loads(holder.attrs[name])
    return (upgraded(dataset) if kind == "result" else dataset).drop_encoding()


def kept_checkpoints(wanted: ArrayLike, stored: ArrayLike) -> NDArray[np.int64]:
    """Return the wanted episode counts in rising order, or refuse one that was not recorded."""
    listed, stored = np.unique(checks.wholes("checkpoints", wanted, least=1, most=2**63 - 1)), np.ravel(stored)
    if not listed.size:
        raise InputError("checkpoints is empty; list one or more episode counts, or leave it out")
    if (absent := np.setdiff1d(listed, stored)).size:
        nearest = stored[np.abs(stored - absent[0]).argmin()]
        raise InputError(f"nothing was recorded at episode {absent[0]:,}; the nearest checkpoint is {nearest:,}")
    return listed


def _encoded_attributes(attributes: dict[Any, Any]) -> dict[str, Any]:
    """Turn the attributes that netCDF has no type for into JSON text, and list their names."""
    as_json = {}
    for name, value in attributes.items():
        if not isinstance(name, str) or not name.isprintable() or not name:
            raise InputError(f"an attribute is named {name!r}; a file needs printable text for a name")
        if not _is_native(value):
            try:
                as_json[name] = json.dumps(value, default=lambda array: array.tolist())
            except (AttributeError, TypeError, ValueError) as error:
                raise InputError(
                    f"the attribute {name!r} is {value!r:.60}, which no file can hold; make it text or remove it"
                ) from error
    return attributes | as_json | {_JSON_NAMES: json.dumps(list(as_json))} if as_json else attributes


def _is_native(value: Any) -> bool:
    """Tell whether netCDF gives an attribute back as it was: text, a number, or a NumPy vector of numbers."""
    if isinstance(value, str):
        return value.isprintable()
    if not isinstance(value, int | float | np.generic | np.ndarray):
        return False
    return np.asarray(value).dtype.kind in "iuf" and np.ndim(value) <= 1


def migrated(result: xr.Dataset) -> xr.Dataset:
    """Bring the arrays of a result or shard to the present version. One that is up to date is returned as it is.

    A saved selection may lack any variable or dimension, so each step checks for what it needs.
    """
    if "optimal_value" in result.coords and "largest_regret" not in result.variables:
        optimal = result["optimal_value"].variable  # It bounds the regret of an episode if no reward is negative.
        result = result.assign_coords(largest_regret=optimal.where(optimal >= 0))
    if "horizon" in result.coords and "value_span" not in result.variables:
        result = result.assign_coords(value_span=result["horizon"].variable.astype(float))  # for rewards in [0, 1]
    if not _is_old(result):
        return result
    result = result.assign_attrs(format_version=FORMAT_VERSION)
    for name in _COUNTS:
        if name in result:
            result[name] = _replaced(result[name].variable, result[name].variable == -1, np.nan)
    if "certified_at" in result:
        result["certified_at"] = _replaced(
            result["certified_at"].variable, result["certified_at"].variable == 0, np.inf
        )
    for name in ("certified_at", "policy"):
        if name in result:
            result[name] = result[name].assign_attrs(_DECLARED[name].attributes)
    return _without_false_zeros(result)


def upgraded(result: xr.Dataset) -> xr.Dataset:
    """Migrate a whole result, and add the coordinates that version 1 kept only in its attributes.

    Results that were joined have the attributes of the first alone. Where the labels show a join, the new coordinates
    are NaN, since their values are not known.
    """
    is_old, result = _is_old(result), migrated(result)
    if not is_old or "settings" not in result.attrs:
        return result
    trusted = not _was_joined(result)
    described = run_coordinates((), result.attrs.get("planned_episodes", np.nan), result.attrs.get("leap"))
    for name, value in described.items():
        if name not in result.variables and name not in result.dims:
            result.coords[name] = value if trusted else np.nan
    if "caveat" not in result.coords or set(SHARED_OPTIONS) & set(result.variables):
        return result
    return with_options(result, trusted=trusted)


def _is_old(result: xr.Dataset) -> bool:
    return result.attrs.get("format_version") == 1


def _replaced(stored: xr.Variable, where: xr.Variable, value: float) -> xr.Variable:
    return stored.copy(data=np.where(where.set_dims(stored.sizes).values, value, stored.values.astype(np.float64)))


def _without_false_zeros(result: xr.Dataset) -> xr.Dataset:
    """Correct the first release, which gave a run with no bounds 0 violations, as if its bounds had held."""
    if "upper" not in result or "lower" not in result:
        return result
    unbounded = result["upper"].variable.isnull() & result["lower"].variable.isnull()
    for name in {"violations", "first_violation", "worst_violation"} & set(result.data_vars):
        stored = result[name].variable
        throughout = unbounded.all([dim for dim in unbounded.dims if dim not in stored.dims])
        result[name] = _replaced(stored, (stored == 0) & throughout, np.nan)
    return result


def _was_joined(result: xr.Dataset) -> bool:
    """Tell whether a result has a new dimension, or a label that is repeated or that its settings lack."""
    settings = json.loads(result.attrs["settings"])
    for dim in {"agent", "instance"} & set(result.coords):
        labels = result[dim].values.ravel().tolist()
        if len(set(labels) & settings.get(f"{dim}s", {}).keys()) < len(labels):
            return True
    return any(dim not in CURVE for name in ALWAYS if name in result for dim in result[name].dims)
