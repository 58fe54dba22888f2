"""Correcting what earlier releases stored. Every result and shard passes through here as it is read."""

import numpy as np
import xarray as xr

from euler_jax.results.variables import ABSENT


def migrated(result: xr.Dataset) -> xr.Dataset:
    """The first release gave a run with no bounds 0 violations, as if its bounds had held.

    Such a run is known by its content and not by a version, since a shard that went on from an old snapshot is part old
    and part new. A saved selection may lack any variable or dimension.
    """
    if "upper" not in result or "lower" not in result:
        return result
    unbounded = result["upper"].variable.isnull() & result["lower"].variable.isnull()
    if not unbounded.any():
        return result
    result = result.copy()
    for name in {"violations", "first_violation", "worst_violation"} & set(result.data_vars):
        stored = result[name].variable
        wrong = (stored == 0) & unbounded.all([dim for dim in unbounded.dims if dim not in stored.dims])
        result[name] = stored.copy(data=np.where(wrong, ABSENT if stored.dtype.kind == "i" else np.nan, stored))
    return result
