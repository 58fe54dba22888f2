"""Bootstrap intervals for any function of means or quantiles over seeds."""

import numpy as np
import xarray as xr
from jaxtyping import Float
from numpy.typing import ArrayLike

_RESAMPLES = 2000


def resampled(values: xr.DataArray, quantile: float | None = None) -> Float[np.ndarray, "1+resamples ..."]:
    """Return the mean over seeds, or a quantile: first of the sample itself, and then of each bootstrap resample.

    Samples of one size get the same resamples. Values with no seeds are exact, and come back as a single row.
    """
    if "seed" not in values.dims:
        return values.values[None]
    sample, count = values.transpose(..., "seed").values, values.sizes["seed"]
    draws = np.vstack([np.arange(count), np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))])
    rows = [
        row[draws].mean(axis=-1) if quantile is None else np.quantile(row[draws], quantile, axis=-1)
        for row in sample.reshape(-1, count)
    ]
    return np.transpose(rows).reshape(-1, *sample.shape[:-1])


def gradient(x: ArrayLike, y: Float[np.ndarray, "... points"]) -> Float[np.ndarray, " ..."]:
    """Return the least-squares slope of y against x."""
    centred = np.asarray(x, float) - np.mean(x)  # type: ignore[arg-type]
    return y @ centred / (centred @ centred)


def slope(x: ArrayLike, y: Float[np.ndarray, "... points"]) -> Float[np.ndarray, " ..."]:
    """Return the least-squares slope of log y against log x."""
    return gradient(np.log(x), np.log(y))
