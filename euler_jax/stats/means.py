"""The interval for a mean. It covers the scatter of the runs that were seen, and allows for runs unlike any of them.

The scatter alone cannot keep the level. If one run in ten gets stuck with a poor policy, five runs show no sign of it
more than half of the time. So each end of the interval also moves towards the furthest value that a run could take.
"""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import special

from euler_jax.stats.runs import SHARE


class _Range(NamedTuple):
    """What is known of a variable's range, which begins at 0.

    Attributes:
        is_regret: Whether one episode can add `largest_regret` to it, and not 1.
        is_cumulative: Whether it is a sum over the episodes so far.
        is_steady: Whether an agent's guarantee keeps all its runs near their mean.
    """

    is_regret: bool
    is_cumulative: bool
    is_steady: bool


_RANGES: dict[Hashable, _Range] = {
    "regret": _Range(is_regret=True, is_cumulative=True, is_steady=True),
    "episode_regret": _Range(is_regret=True, is_cumulative=False, is_steady=False),
    "simple_regret": _Range(is_regret=True, is_cumulative=False, is_steady=False),
    "mistakes": _Range(is_regret=False, is_cumulative=True, is_steady=True),
    "switches": _Range(is_regret=False, is_cumulative=True, is_steady=True),
    "violations": _Range(is_regret=False, is_cumulative=True, is_steady=False),
    SHARE: _Range(is_regret=False, is_cumulative=False, is_steady=False),
}
# How far an unseen unit may lie from a steady mean. These were calibrated by scripts/interval_coverage.py.
_SEEDS_APART, _INSTANCES_APART = 0.05, 2  # times the mean
_EPISODES_APART = 5  # times what an episode adds on average


class Margins(NamedTuple):
    """How far an interval reaches on each side of its centre."""

    below: xr.DataArray
    above: xr.DataArray

    def less(self, other: "Margins") -> "Margins":
        """Return the margins of a difference, which is lowest where the other term is highest."""
        return Margins(self.below + other.above, self.above + other.below)

    def around(self, centre: xr.DataArray, half: xr.DataArray) -> xr.Dataset:
        """Return the interval that has these margins beyond a symmetric one."""
        return band(centre, centre - half - self.below.variable, centre + half + self.above.variable)


def band(centre: xr.DataArray, low: xr.DataArray, high: xr.DataArray) -> xr.Dataset:
    """Bundle an estimate with the two ends of its interval."""
    return xr.Dataset({"centre": centre, "low": low, "high": high})


def mean_band(values: xr.DataArray, over: str, tail: float) -> xr.Dataset:
    """Compute the mean along `over`, and an interval that misses it on each side with probability `tail` at most."""
    return unseen_margins(values, over, tail).around(*mean_and_half_width(values, over, tail))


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


def unseen_margins(values: xr.DataArray, over: str, tail: float) -> Margins:
    """Compute how far the mean along `over` could be moved by a kind of run that the sample has missed."""
    with np.errstate(invalid="ignore"):
        mean = values.mean(over, skipna=False)
    return margins_of(mean, values.coords, values.sizes[over], over == "instance", tail)


def margins_of(
    mean: xr.DataArray, described: xr.Coordinates, count: int | xr.Variable, sampled: bool | xr.Variable, tail: float
) -> Margins:
    """Compute `unseen_margins` from a mean. They are 0 for a variable whose range is not known.

    An agent with no guarantee can get stuck, so its unseen runs may lie anywhere in the variable's range. Those of an
    agent that keeps its guarantee are taken to lie near the mean: within a few percent, a few episodes and one leap.

    Args:
        mean: The mean of some units, with the name that its variable has in a result.
        described: The coordinates of those units.
        count: Their number.
        sampled: Whether they are sampled instances, which differ more than seeds do.
        tail: The probability of missing the mean on each side.
    """

    def largest(coordinate: xr.DataArray) -> xr.Variable:
        return coordinate.variable.max([dim for dim in coordinate.dims if dim not in mean.dims])

    known = _RANGES.get(mean.name) if "largest_regret" in described else None
    if known is None or (known.is_cumulative and "episode" not in described):
        return Margins(*[xr.zeros_like(mean, float)] * 2)
    episodes = largest(described["episode"]) if known.is_cumulative else 1
    ceiling = episodes * (largest(described["largest_regret"]) if known.is_regret else 1)
    tolerance = largest(described["leap"].fillna(0)) if "leap" in described else 0
    apart = xr.where(sampled, _INSTANCES_APART, _SEEDS_APART) + _EPISODES_APART / episodes + tolerance
    reach = xr.where(~largest(can_get_stuck(described)) & known.is_steady, mean.variable * apart, np.inf)
    # All the units miss a kind of run with probability `tail` if it has this share.
    share = 1 - tail ** (1 / count)
    return Margins(*((room.clip(max=reach).clip(min=0) * share).fillna(0) for room in (mean, -mean + ceiling)))


def can_get_stuck(described: xr.Coordinates) -> xr.DataArray:
    """Mark the agents that are not known to have a guarantee that holds with probability 1 - delta."""
    if "delta" not in described or "caveat" not in described:
        return xr.DataArray(True)
    return described["delta"].isnull() | (described["caveat"] != "")
