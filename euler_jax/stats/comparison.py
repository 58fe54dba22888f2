"""Comparisons with percentile bootstrap intervals. Whole curves are resampled, by a fixed generator."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.stats.bands import band, confidence_band, tail, units

_RESAMPLES = 4000
_NUMBERS_AT_ONCE = 2**22


def paired_difference(
    values: xr.DataArray, first: str, second: str, *, level: float = 0.95, over: str = "seed"
) -> xr.Dataset:
    """The mean of agent `first` less agent `second`, paired by seed, as `centre`, `low` and `high`."""
    values = units(values, over)
    one, other = (
        values.sel(agent=checks.choice("agent", label, _agents(values)), drop=True) for label in (first, second)
    )
    return _bootstrap(one - other, [over], np.mean, level)


def ranking(values: xr.DataArray, *, level: float = 0.95, over: str = "seed") -> pd.DataFrame:
    """Agents from the lowest mean to the highest, at the last checkpoint, on each instance.

    The columns are `rank`; `mean` with its t interval `low` and `high`; and `behind`, the paired difference from the
    leader, with `behind_low` and `behind_high`. The intervals do not allow for having chosen the leader from the data.
    An agent whose mean is NaN, as when a run is missing, comes last and has a rank of NaN.
    """
    values = units(values, over)
    _agents(values)
    final = values.isel(episode=-1, missing_dims="ignore").reset_coords(drop=True)
    table = confidence_band(final, level=level, over=over).rename(centre="mean")
    leader = final.isel(table["mean"].fillna(np.inf).argmin(["agent"]), drop=True)  # type: ignore[arg-type]
    for name, array in _bootstrap(final - leader, [over], np.mean, level).items():
        table["behind" if name == "centre" else f"behind_{name}"] = array
    better = table["mean"].rename(agent="rival") < table["mean"]
    rank, known = 1 + better.sum("rival"), table["mean"].notnull()
    others = [str(dim) for dim in table.dims if dim != "agent"]
    frame = table.assign(rank=rank if known.all() else rank.where(known)).to_dataframe([*others, "agent"])
    return frame.reindex(columns=["rank", *table.data_vars]).sort_values([*others, "rank"], kind="stable")


def slope(values: xr.DataArray, against: str = "episode", *, level: float = 0.95, over: str = "seed") -> xr.Dataset:
    """The least-squares slope of ln(mean) against the logarithm of a coordinate, as `centre`, `low` and `high`.

    Select the range first, as in `values.sel(episode=slice(10_000, None))`. `against` may also be a coordinate of the
    instances, such as "horizon".
    """
    values = units(values, over)
    axes = [str(name) for name, axis in values.coords.items() if axis.ndim == 1 and axis.dims != (over,)]
    x = values[checks.choice("coordinate", against, [name for name in axes if values[name].dtype.kind in "iuf"])]
    if (x <= 0).any() or len(np.unique(x)) < 2:
        raise InputError(f"{against} must have two or more different values, all above 0, to fit a slope")
    if (values.mean(over, skipna=False) <= 0).any():
        raise InputError(f"some means are not above 0, so they have no logarithm; select a range of {against} without")
    centred = np.log(x.values) - np.log(x.values).mean()

    def fit(sample: np.ndarray, axis: int) -> np.ndarray:
        means = np.moveaxis(sample.mean(axis), values.ndim - 2, -1)  # scipy adds an axis of resamples after it
        return np.log(np.maximum(means, np.finfo(float).tiny)) @ centred / (centred @ centred)

    return _bootstrap(values, [str(x.dims[0]), over], fit, level)


def _agents(values: xr.DataArray) -> list[str]:
    if "agent" not in values.dims:
        raise InputError("values has no agent dimension; select agents with a list, as in .sel(agent=['a', 'b'])")
    return values["agent"].values.tolist()


def _bootstrap(values: xr.DataArray, core: list[str], statistic: Callable[..., Any], level: float) -> xr.Dataset:
    """`statistic` removes the dimensions `core`, of which the last is resampled."""
    from scipy.stats import bootstrap  # slow to import

    def interval(sample: np.ndarray) -> tuple[Any, Any, Any]:
        centre = statistic(sample, axis=-1)
        if sample.shape[-1] < 2:
            return centre, centre * np.nan, centre * np.nan
        low, high = bootstrap(
            (np.where(np.isnan(sample), 0, sample),),  # SciPy would warn of NaN, and blame another cause
            statistic,
            n_resamples=_RESAMPLES,
            batch=max(1, _NUMBERS_AT_ONCE // sample.size),
            axis=-1,
            confidence_level=confidence,
            method="percentile",
            rng=np.random.default_rng(0),
        ).confidence_interval
        return centre, *np.where(np.isnan(centre), np.nan, [low, high])

    confidence = 1 - 2 * tail(level)
    return band(*xr.apply_ufunc(interval, values, input_core_dims=[core], output_core_dims=[[], [], []]))
