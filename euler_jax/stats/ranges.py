"""Find the values that a run could have, from a variable's name and coordinates or from a range that the user gives."""

import math
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from euler_jax.checks import InputError
from euler_jax.stats.runs import RANGE, SHARE, measured

_OF_A_RESULT = ("leap", "guaranteed", "largest_regret")  # No selection drops all of these coordinates.
_ROUNDING = 1e-4  # by which a sum in float32 may pass its ceiling

# How far a run of a guaranteed agent may lie from the mean. These were calibrated by scripts/interval_coverage.py.
_STEADY, _LOOSE, _ANYWHERE = 0.05, 0.5, np.inf  # times the mean's size
_EPISODES_APART = 3  # times the most that one episode can add to a sum


class _Amount(NamedTuple):
    """What is known of a variable whose range begins at 0.

    Attributes:
        most: Its largest value in one episode, or the coordinate that holds it.
        is_cumulative: Whether it is a sum over the episodes so far.
        spread: The share of the mean by which a run of an agent with a guarantee may differ from it.
    """

    most: str | float
    is_cumulative: bool
    spread: float


_AMOUNTS: dict[Hashable, _Amount] = {
    name: amount
    for names, amount in [
        (["regret"], _Amount("largest_regret", is_cumulative=True, spread=_STEADY)),
        (["episode_regret", "simple_regret"], _Amount("largest_regret", is_cumulative=False, spread=_ANYWHERE)),
        (["regret_by_pair"], _Amount("value_span", is_cumulative=True, spread=_LOOSE)),
        (["worst_violation"], _Amount("value_span", is_cumulative=False, spread=_ANYWHERE)),
        (["visits", "transitions"], _Amount("horizon", is_cumulative=True, spread=_LOOSE)),
        (["mistakes", "switches", "plans"], _Amount(1, is_cumulative=True, spread=_LOOSE)),
        (["violations"], _Amount(1, is_cumulative=True, spread=_ANYWHERE)),
        ([SHARE, "action_probabilities"], _Amount(1, is_cumulative=False, spread=_ANYWHERE)),
        (["certified_at", "stopped_at"], _Amount(np.inf, is_cumulative=False, spread=_STEADY)),
    ]
    for name in names
}


def within(values: xr.DataArray, low: float | xr.DataArray, high: float | xr.DataArray) -> xr.DataArray:
    """Give the range of values that you have computed, so that intervals can allow for runs that no seed has shown.

    Args:
        values: Numbers of your own, or a quantity computed from a result.
        low: The least value that any run could have, whether or not it is among these runs. Of an array, the least
            entry is taken.
        high: The greatest, in the same way. Either end may be infinite.

    Returns:
        The same values as floats, with the attribute `range`.

    Example:
        >>> import euler_jax as ej
        >>> result = ej.simulate(ej.agents.PSRL(), ej.envs.chain(states=4), 1000, seeds=8)
        >>> average = ej.stats.within(result["regret"] / result["episode"], 0, result["largest_regret"])
        >>> bool((ej.stats.confidence_band(average)["high"] <= result["largest_regret"]).all())
        True
    """
    values = measured(values).astype(float)
    least, most = _end("low", low).min(), _end("high", high).max()
    if ((values < least - _ROUNDING * abs(least)) | (values > most + _ROUNDING * abs(most))).any():
        raise InputError(
            f"some values are not between {least:g} and {most:g}: they run from {values.min().item():g} to "
            f"{values.max().item():g}; give a range that holds every run"
        )
    return values.assign_attrs({RANGE: (float(least), float(most))})


def _end(name: str, end: float | xr.DataArray) -> np.ndarray:
    """Return the numbers given for one end of a range. An instance with no finished run has NaN, which is left out."""
    given = np.asarray(end)
    if given.dtype.kind not in "iuf" or np.isnan(given).all():
        raise InputError(f"{name} must be a number or an array of numbers; use infinity for an end that is not known")
    return given[~np.isnan(given)]


class DescribedMean(NamedTuple):
    """A mean, with the coordinates and attributes of the units that it is the mean of."""

    mean: xr.DataArray
    coordinates: xr.Coordinates
    attributes: Mapping[Hashable, Any]

    @property
    def is_plain(self) -> bool:
        """Whether the units neither come from a result nor have been given a range."""
        return RANGE not in self.attributes and not any(name in self.coordinates for name in _OF_A_RESULT)

    def number(self, name: str | float, reduce: str = "max") -> xr.Variable:
        """Reduce a coordinate to the shape of the mean. One that is absent is NaN, and a number stands for itself."""
        zero = xr.zeros_like(self.mean.variable, float)
        if not isinstance(name, str) or name not in self.coordinates:
            return zero + (np.nan if isinstance(name, str) else name)
        found = self.coordinates[name].variable.astype(float)
        return zero + getattr(found, reduce)([dim for dim in found.dims if dim not in zero.dims], skipna=False)


class Range(NamedTuple):
    """Where a run could lie. A distance or a size is NaN if a selection has dropped a coordinate that it needs.

    Attributes:
        below, above: How far below and above the mean a run could lie.
        size: The mean's distance from 0 or, for a reward or a bound, from the optimal value.
        jump, spread: A run of an agent with a guarantee may differ from the mean by `jump` + `spread` * `size`.
        may_be_infinite: Whether an infinite distance is the truth, and not a sign that the range is unknown.
        floor, ceiling: The values at which an interval is clipped.
    """

    below: xr.Variable
    above: xr.Variable
    size: xr.Variable
    jump: xr.Variable
    spread: float = _LOOSE
    may_be_infinite: bool = False
    floor: xr.Variable | float = -np.inf
    ceiling: xr.Variable | float = np.inf


def range_of(described: DescribedMean, least: xr.Variable | float) -> Range:
    """Find the range about a mean. `least` is the least of the values that it is the mean of."""
    name, centre, number = described.mean.name, described.mean.variable, described.number
    if RANGE in described.attributes:
        low, high = described.attributes[RANGE]
        found = _between(centre, least, number(low), number(high))
        return found._replace(spread=_ANYWHERE, may_be_infinite=math.isinf(high - low))
    if amount := _AMOUNTS.get(name):
        most = number(amount.most)
        found = _between(centre, least, number(0), most * number("episode" if amount.is_cumulative else 1))
        jump = _EPISODES_APART * most if amount.is_cumulative else number(0)
        return found._replace(jump=jump, spread=amount.spread, may_be_infinite=amount.most == np.inf)
    span, optimal = number("value_span"), number("optimal_value", "mean")
    if name == "reward":  # It falls as regret rises, and a few episodes may also be lucky or unlucky.
        most, luck = number("episode") * number("largest_regret"), _EPISODES_APART * span
        lost = (number("episode") * optimal - centre).clip(0, most)
        return Range(most - lost + luck, lost + luck, size=lost, jump=luck, spread=_STEADY)
    # A lower bound is that of the policy being played. So it and the certificate jump when a run tries a poor one.
    if name == "certificate":
        return _between(centre, least, number(0), span)._replace(jump=number("largest_regret"))
    if name in ("upper", "lower", "upper_values", "lower_values"):
        size = abs(centre - optimal if name in ("upper", "lower") else centre)
        return Range(span, span, size, jump=number("largest_regret" if name in ("lower", "lower_values") else 0))
    return Range(number(np.inf), number(np.inf), size=abs(centre), jump=number(0))


def _between(centre: xr.Variable, least: xr.Variable | float, low: xr.Variable, high: xr.Variable) -> Range:
    """Return the range between two ends. An end that the values have passed, as after arithmetic, is not known."""
    floor = xr.where(low - _ROUNDING * abs(low) <= least, low.clip(max=centre), -np.inf)
    ceiling = xr.where(centre <= high + _ROUNDING * abs(high), high.clip(min=centre), np.inf)
    return Range(centre - floor, ceiling - centre, abs(centre), xr.zeros_like(low), floor=floor, ceiling=ceiling)
