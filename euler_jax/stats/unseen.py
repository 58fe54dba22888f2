"""Allow for runs that a sample has missed.

A sample's scatter alone cannot keep an interval's level. If one run in ten gets stuck with a poor policy, five runs
show no sign of it more than half of the time. So each end of an interval also moves towards the furthest value that
such a run could take.
"""

import warnings
from typing import NamedTuple

import numpy as np
import xarray as xr

from euler_jax.checks import InputError
from euler_jax.stats.ranges import DescribedMean, range_of
from euler_jax.stats.runs import Runs

_SCATTER_ONLY = "scatter_only"
# Instances differ more than seeds, so their `Range.spread` is at least this. See scripts/interval_coverage.py.
_INSTANCES_APART = 2


def scatter_only(runs: Runs) -> Runs:
    """Mark a result, or one of its variables, so that intervals make no allowance for runs that no seed has shown.

    They are then narrower, and hold only if every kind of run is among those that were seen.

    Args:
        runs: A result, or one of its variables.

    Returns:
        The same runs, with the coordinate `scatter_only`.

    Example:
        >>> import euler_jax as ej
        >>> regret = ej.simulate(ej.agents.PSRL(), ej.envs.chain(states=4), 1000, seeds=8)["regret"]
        >>> narrow, wide = (ej.stats.ranking(each)["high"].item() for each in (ej.stats.scatter_only(regret), regret))
        >>> narrow < wide
        True
    """
    if not isinstance(runs, xr.DataArray | xr.Dataset):
        raise InputError(f"runs is a {type(runs).__name__}; pass a result, or one of its variables")
    # Each agent has its own mark, since joining results would spread a single one to all their agents.
    marks = ("agent", np.ones(runs.sizes["agent"], bool)) if "agent" in runs.dims else True
    return runs.assign_coords({_SCATTER_ONLY: marks})


class Margins(NamedTuple):
    """How much further an interval reaches on each side than the sample's scatter asks, and where it must end."""

    below: xr.Variable
    above: xr.Variable
    floor: xr.Variable | float = -np.inf
    ceiling: xr.Variable | float = np.inf

    def ends(self, centre: xr.DataArray, half: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
        """Return the ends of the interval that has these margins beyond `centre` ± `half`."""
        return (centre - half - self.below).clip(min=self.floor), (centre + half + self.above).clip(max=self.ceiling)


def margins(values: xr.DataArray, over: str, tail: float) -> Margins:
    """Compute how far the mean along `over` could be moved by a kind of run that the sample has missed."""
    with np.errstate(invalid="ignore"):
        mean = values.mean(over, skipna=False)
    described = DescribedMean(mean, values.coords, values.attrs)
    return margins_of(described, values.sizes[over], over == "instance", tail, least=values.variable.min(over))


def margins_of(
    described: DescribedMean,
    count: int | xr.Variable,
    sampled: bool | xr.Variable,
    tail: float,
    least: xr.Variable | float = 0,
) -> Margins:
    """Compute `margins` from a mean. They are 0 for plain numbers, which neither come from a result nor have a range.

    An agent with no guarantee can get stuck, so its unseen runs may lie anywhere in the range. The unseen runs of an
    agent with a guarantee are taken to lie near the mean: within a share of it, a few episodes and one leap.

    Args:
        described: The mean of some units, with the name that its variable has in a result.
        count: The number of units.
        sampled: Whether they are sampled instances, which differ more than seeds do.
        tail: The probability of missing the mean on each side.
        least: The least of their values.
    """
    centre, number = described.mean.variable, described.number
    is_wanted = number(_SCATTER_ONLY, "min") != 1
    if described.is_plain or not is_wanted.any():
        return Margins(number(0), number(0))

    possible = range_of(described, least)
    relative = xr.where(sampled, max(_INSTANCES_APART, possible.spread), possible.spread) + number("leap").fillna(0)
    nearby = possible.size.fillna(abs(centre)) * relative + possible.jump.fillna(0)
    reach = xr.where(number("guaranteed", "min") == 1, nearby.fillna(np.inf), np.inf).where(is_wanted, 0)
    share = 1 - tail ** (1 / count)  # All the units miss a kind of run this common with probability `tail`.
    below, above = (room.fillna(np.inf).clip(max=reach) * share for room in (possible.below, possible.above))
    if not possible.may_be_infinite and ((below + above == np.inf) & (abs(centre) < np.inf)).any():
        warnings.warn(
            "an interval is unbounded, since a run that no seed has shown could lie anywhere and the range of these "
            "values is not known; give it with ej.stats.within(values, low, high), or use ej.stats.scatter_only",
            stacklevel=1,
        )
    return Margins(below, above, possible.floor, possible.ceiling)
