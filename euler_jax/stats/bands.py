"""Intervals in closed form. Each is a Dataset of `centre`, `low` and `high`."""

from typing import Any

import xarray as xr
from scipy import special

from euler_jax import checks
from euler_jax.checks import InputError

# A result's arrays of integers, in which -1 stands for NaN. In an array of the user's own it may be a number.
COUNTS = ("violations", "first_violation", "plans", "policy", "visits", "transitions", "mistakes", "switches")


def confidence_band(values: xr.DataArray, *, level: float = 0.95, over: str = "seed") -> xr.Dataset:
    """The mean, and Student's t interval for it, which is NaN for a single run."""
    values = units(values, over)
    count, mean = values.sizes[over], values.mean(over, skipna=False)
    spread = values.std(over, ddof=min(1, count - 1), skipna=False)
    half = special.stdtrit(count - 1, 1 - tail(level)) * spread / count**0.5
    return band(mean, mean - half, mean + half)


def quantile_band(values: xr.DataArray, *, level: float = 0.95, over: str = "seed") -> xr.Dataset:
    """The median, and the quantiles between which a share `level` of the runs lie."""
    quantiles = units(values, over).quantile([0.5, tail(level), 1 - tail(level)], over, skipna=False)
    return band(*quantiles.drop_vars("quantile"))


def tail_probability(values: xr.DataArray, above: Any, *, level: float = 0.95, over: str = "seed") -> xr.Dataset:
    """The share of runs whose value exceeds `above`, and its exact (Clopper-Pearson) interval."""
    values = units(values, over)
    known = (values > above) | (values <= above)  # neither holds if either side is NaN
    count, hits = values.sizes[over], (values > above).where(known).sum(over, skipna=False)
    low = xr.where(hits == 0, 0, special.betaincinv(hits, count - hits + 1, tail(level)))
    high = xr.where(hits == count, 1, special.betaincinv(hits + 1, count - hits, 1 - tail(level)))
    return band(hits / count, low, high)


def band(centre: xr.DataArray, low: xr.DataArray, high: xr.DataArray) -> xr.Dataset:
    return xr.Dataset({"centre": centre, "low": low, "high": high})


def units(values: xr.DataArray, over: str) -> xr.DataArray:
    """One value for each independent unit."""
    if not isinstance(values, xr.DataArray):
        raise InputError(f"values is a {type(values).__name__}; pass one variable, such as result['regret']")
    checks.choice("dimension", over, [str(dim) for dim in values.dims])
    values = measured(values)
    return values.mean("seed", skipna=False) if over == "instance" and "seed" in values.dims else values


def measured(values: xr.DataArray) -> xr.DataArray:
    """NaN for all that was not measured: a missing run, or the violations of an agent with no bounds."""
    if values.name in COUNTS and values.dtype.kind == "i" and (values == -1).any():
        values = values.where(values != -1)
    if "finished" in values.coords:  # it outlasts arithmetic and comparisons, which NaN and -1 may not
        values = values.where(values["finished"].variable)
    return values


def tail(level: float) -> float:
    return (1 - checks.real("level", level, least=0, most=1, strict=True)) / 2
