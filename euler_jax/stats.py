"""Summaries of curves over seeds. Bands are pointwise: each holds at one checkpoint, not along the whole curve."""

import xarray as xr
from scipy import special

from euler_jax import checks
from euler_jax.checks import InputError

__all__ = ["confidence_band", "quantile_band"]


def confidence_band(values: xr.DataArray, *, level: float = 0.95, over: str = "seed") -> xr.Dataset:
    """The mean as `centre`, and Student's t interval for it as `low` and `high`, which are NaN for a single run.

    `over` is the independent unit. Where instances were sampled, average over seeds first and pass "instance".
    """
    tail, count = _tail(values, level, over), values.sizes[over]
    mean = values.mean(over, skipna=False)
    spread = values.std(over, ddof=min(1, count - 1), skipna=False)
    half = special.stdtrit(count - 1, 1 - tail) * spread / count**0.5
    return xr.Dataset({"centre": mean, "low": mean - half, "high": mean + half})


def quantile_band(values: xr.DataArray, *, level: float = 0.95, over: str = "seed") -> xr.Dataset:
    """The median as `centre`, and as `low` and `high` the quantiles between which a share `level` of the runs lie."""
    tail = _tail(values, level, over)
    quantiles = values.quantile([0.5, tail, 1 - tail], over, skipna=False)
    return quantiles.assign_coords(quantile=["centre", "low", "high"]).to_dataset("quantile")


def _tail(values: xr.DataArray, level: float, over: str) -> float:
    if not isinstance(values, xr.DataArray):
        raise InputError(f"values is a {type(values).__name__}; pass one variable, such as result['regret']")
    checks.choice("dimension", over, [str(dim) for dim in values.dims])
    return (1 - checks.real("level", level, least=0, most=1, strict=True)) / 2
