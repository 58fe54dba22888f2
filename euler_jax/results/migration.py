"""Correcting what earlier releases stored. Every result and shard passes through `migrated` as it is read."""

import json

import numpy as np
import xarray as xr

from euler_jax.results.coordinates import SHARED, with_options
from euler_jax.results.variables import ABSENT, ALWAYS, CURVE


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


def completed(result: xr.Dataset) -> xr.Dataset:
    """The first releases had no options among a result's coordinates. Its recipes have them.

    Results that were joined have the recipes of the first alone, which may not hold for a label in the others.
    """
    if "caveat" not in result.coords or "settings" not in result.attrs or set(SHARED) & set(result.variables):
        return result
    settings = json.loads(result.attrs["settings"])
    labels = {f"{dim}s": result[dim].values.ravel().tolist() for dim in ("agent", "instance") if dim in result.coords}
    known = all(len(set(each) & settings.get(kind, {}).keys()) == len(each) for kind, each in labels.items())
    dims = {dim for name in ALWAYS if name in result for dim in result[name].dims}
    return with_options(result, trusted=known and dims <= set(CURVE))
