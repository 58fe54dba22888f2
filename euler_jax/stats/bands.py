"""Intervals for a mean, a quantile and a probability. Each is a Dataset of `centre`, `low` and `high`."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import special

from euler_jax import checks
from euler_jax.stats import unseen
from euler_jax.stats.runs import independent, units


def confidence_band(values: xr.DataArray, *, level: float = 0.95, over: str = "seed") -> xr.Dataset:
    """Compute the mean and its confidence interval.

    The interval is Student's, widened by the sample's skewness. For the runs of a result, it also allows for rare
    runs that no seed has shown, such as those that get stuck. Their range comes from the variable's name and
    coordinates. Give that of a quantity that you have computed with `within`.

    Args:
        values: One variable of a result.
        level: The interval's coverage.
        over: The independent unit, "seed" or "instance".

    Returns:
        `centre`, `low` and `high`, without the dimension `over`. The interval is NaN for a single unit, and where a
        censored run makes the mean infinite.

    Example:
        >>> import xarray as xr
        >>> import euler_jax as ej
        >>> band = ej.stats.confidence_band(xr.DataArray([1, 2, 3, 4, 5], dims="seed"))
        >>> band.to_pandas().round(2).to_dict()
        {'centre': 3.0, 'low': 1.04, 'high': 4.96}
    """
    return mean_band(units(values, over), over, tail(level))


def quantile_band(values: xr.DataArray, *, level: float = 0.95, over: str = "seed") -> xr.Dataset:
    """Compute the median and the spread of the runs. The spread describes the sample, and is not a confidence interval.

    Args:
        values: One variable of a result.
        level: The share of the runs that lie between `low` and `high`.
        over: The independent unit, "seed" or "instance".

    Returns:
        `centre`, `low` and `high`. A quantile that falls among censored runs is infinite.

    Example:
        >>> import xarray as xr
        >>> import euler_jax as ej
        >>> runs = xr.DataArray([1, 2, 3, 4, float("inf")], dims="seed")
        >>> ej.stats.quantile_band(runs, level=0.5).to_pandas().to_dict()
        {'centre': 3.0, 'low': 2.0, 'high': 4.0}
    """
    values = units(values, over)
    return band(*(_quantile(values, share, over) for share in (0.5, tail(level), 1 - tail(level))))


def tail_probability(values: xr.DataArray, above: Any, *, level: float = 0.95, over: str = "seed") -> xr.Dataset:
    """Compute the share of runs whose value exceeds a threshold, and its exact (Clopper-Pearson) interval.

    Args:
        values: One variable of a result. A censored run exceeds every threshold, so keep to the length of the runs.
        above: The threshold: a number, or a DataArray of several.
        level: The interval's coverage.
        over: The independent unit, "seed" or "instance".

    Returns:
        `centre`, `low` and `high`.

    Example:
        >>> import xarray as xr
        >>> import euler_jax as ej
        >>> share = ej.stats.tail_probability(xr.DataArray([0] * 100, dims="seed"), above=0)
        >>> share.to_pandas().round(3).to_dict()
        {'centre': 0.0, 'low': 0.0, 'high': 0.036}
    """
    values = units(values, over)
    known = (values > above) | (values <= above)  # neither holds if either side is NaN
    count = values.sizes[over]
    hits = (values > above).where(known).sum(over, skipna=False)
    low = xr.where(hits == 0, 0, special.betaincinv(hits, count - hits + 1, tail(level)))
    high = xr.where(hits == count, 1, special.betaincinv(hits + 1, count - hits, 1 - tail(level)))
    return band(hits / count, low, high)


def stopping_time(
    values: xr.DataArray, *, quantile: float = 0.5, level: float = 0.95, over: str = "seed"
) -> xr.Dataset:
    """Compute the median time of an event, or another quantile, with the runs that never met it treated as censored.

    The interval lies between two order statistics, so it holds for any distribution. For a median at 95% it is bounded
    from 6 units up.

    Args:
        values: `stopped_at` or `certified_at` of a result, which are infinite for a run that ended first.
        quantile: The share of runs that have stopped by the time reported.
        level: The interval's coverage.
        over: The independent unit. With "instance", each counts as the median of its seeds.

    Returns:
        `centre`, `low` and `high`, each infinite if it lies beyond the end of the runs; and `stopped`, the share of
        all the runs that stopped.

    Example:
        >>> import xarray as xr
        >>> import euler_jax as ej
        >>> times = xr.DataArray([10, 20, 30, 40, 50, 60, 70, float("inf")], dims="seed")
        >>> ej.stats.stopping_time(times).to_pandas().to_dict()
        {'centre': 45.0, 'low': 10.0, 'high': inf, 'stopped': 0.875}
    """
    quantile = checks.real("quantile", quantile, least=0, most=1, strict=True)
    values = independent(values, over)
    stopped = (values < np.inf).where(values.notnull())
    if over == "instance" and "seed" in values.dims:
        values = _quantile(values, 0.5, "seed")
    count = values.sizes[over]
    # The number of units below the true quantile is binomial. Rank 0 stands for time 0, and rank count + 1 for never.
    below = special.bdtr(np.arange(count + 1), count, quantile)
    ranks = [np.sum(below <= tail(level)), np.sum(below < 1 - tail(level)) + 1]

    def order_statistic(sample: np.ndarray, rank: int) -> np.ndarray:
        time = 0.0 if rank == 0 else np.inf if rank > count else np.sort(sample)[..., rank - 1]
        return np.where(np.isnan(sample).any(axis=-1), np.nan, time)

    low, high = (xr.apply_ufunc(order_statistic, values, rank, input_core_dims=[[over], []]) for rank in ranks)
    share = units(stopped, over).mean(over, skipna=False)
    return band(_quantile(values, quantile, over), low, high).assign(stopped=share)


def mean_band(values: xr.DataArray, over: str, tail: float) -> xr.Dataset:
    """Compute the mean along `over`, and an interval that misses it on each side with probability `tail` at most."""
    mean, half = mean_and_half_width(values, over, tail)
    return band(mean, *unseen.margins(values, over, tail).ends(mean, half))


def mean_and_half_width(values: xr.DataArray, over: str, tail: float) -> tuple[xr.DataArray, xr.DataArray]:
    """Compute the mean along `over`, and the `half_width` that comes from the scatter about it."""
    with np.errstate(invalid="ignore"):  # infinite values have no deviation
        mean = values.mean(over, skipna=False)
        deviation = values - mean
    squares, cubes = ((deviation**power).sum(over, skipna=False) for power in (2, 3))
    return mean, mean.copy(data=half_width(values.sizes[over], squares.values, cubes.values, tail))


def half_width(count: int, squares: ArrayLike, cubes: ArrayLike, tail: float) -> np.ndarray:
    """Compute half the width of the interval for a mean, from the sample's scatter alone.

    Student's interval is exact for normal data, but at 95% it covers only 88% of small samples whose skewness is 2, as
    regret's can be. So it is widened by the sample's skewness. The factor was calibrated by simulation, to keep the
    level up to that skewness from 3 units up. It falls as 1 / count, as the shortfall of Student's interval does.

    Args:
        count: The number of units. With one, the width is NaN.
        squares: The sum of the squared deviations from the mean.
        cubes: The sum of their cubes.
        tail: The probability of missing the mean on each side.
    """
    deviation = np.sqrt(np.divide(squares, max(count - 1, 1)))
    student = -special.stdtrit(count - 1, tail) * deviation / count**0.5
    if count < 3:
        return student
    skewness = count / ((count - 1) * (count - 2)) * np.divide(cubes, np.where(deviation**3 > 0, deviation**3, 1))
    return student * (1 - 5 * special.ndtri(tail) * np.abs(skewness) / (count + 2))


def band(centre: xr.DataArray, low: xr.DataArray, high: xr.DataArray) -> xr.Dataset:
    """Bundle an estimate with the two ends of its interval."""
    return xr.Dataset({"centre": centre, "low": low, "high": high})


def tail(level: float) -> float:
    """Check a coverage, and return the probability that it leaves on each side."""
    return (1 - checks.real("level", level, least=0, most=1, strict=True)) / 2


def _quantile(values: xr.DataArray, share: float, over: str) -> xr.DataArray:
    """Interpolate a quantile as NumPy does, except that NumPy gives NaN beside an infinite value."""

    def interpolate(sample: np.ndarray) -> np.ndarray:
        place = share * (sample.shape[-1] - 1)
        ordered, weight = np.sort(sample.astype(float)), place % 1
        below, above = ordered[..., int(place)], ordered[..., int(np.ceil(place))]
        with np.errstate(invalid="ignore"):
            between = np.where(below == above, below, (1 - weight) * below + weight * above)
        return np.where(np.isnan(ordered[..., -1]), np.nan, between)

    return xr.apply_ufunc(interpolate, values, input_core_dims=[[over]])
