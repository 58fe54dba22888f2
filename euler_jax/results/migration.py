"""Convert results and shards of format version 1 to the present meanings, as they are read.

A saved selection may lack any variable or dimension, so each step checks for what it needs.
"""

import json

import numpy as np
import xarray as xr

from euler_jax.results.dataset import SHARED_OPTIONS, run_coordinates, with_options
from euler_jax.results.variables import ALWAYS, CURVE, RECORDS, variables_of

FORMAT_VERSION = 2

# In version 1 these were integers, with -1 for padding, a missing run, or an agent with no bounds.
_COUNTS = ("violations", "first_violation", "plans", "visits", "transitions", "mistakes", "switches")
_DECLARED = variables_of(RECORDS, leaps=True, epsilons=1)


def migrated(result: xr.Dataset) -> xr.Dataset:
    """Bring the arrays of a result or shard to the present version. One that is up to date is returned as it is."""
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
    if not _is_old(result):
        return result
    result = migrated(result)
    if "settings" not in result.attrs:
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
