"""Allow for runs that a sample has missed.

A sample's scatter alone cannot keep an interval's level. If one run in ten gets stuck with a poor policy, five runs
show no sign of it more than half of the time. So each end of an interval also moves towards the furthest value that
such a run could take.
"""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import xarray as xr

from euler_jax.checks import InputError
from euler_jax.stats.runs import SHARE, Runs


class _Kind(NamedTuple):
    """What is known of a variable's range, which begins at 0.

    Attributes:
        is_regret: Whether one episode can add `largest_regret` to it, and not 1.
        is_cumulative: Whether it is a sum over the episodes so far.
        is_steady: Whether an agent's guarantee keeps all its runs near their mean.
    """

    is_regret: bool
    is_cumulative: bool
    is_steady: bool


_KINDS: dict[Hashable, _Kind] = {
    "regret": _Kind(is_regret=True, is_cumulative=True, is_steady=True),
    "episode_regret": _Kind(is_regret=True, is_cumulative=False, is_steady=False),
    "simple_regret": _Kind(is_regret=True, is_cumulative=False, is_steady=False),
    "mistakes": _Kind(is_regret=False, is_cumulative=True, is_steady=True),
    "switches": _Kind(is_regret=False, is_cumulative=True, is_steady=True),
    "violations": _Kind(is_regret=False, is_cumulative=True, is_steady=False),
    SHARE: _Kind(is_regret=False, is_cumulative=False, is_steady=False),
}
_OF_A_RESULT = ("leap", "guaranteed", "largest_regret")  # No selection drops all of these coordinates.
_SCATTER_ONLY = "scatter_only"
_ROUNDING = 1e-4  # by which a sum in float32 may pass its ceiling

# How far an unseen unit may lie from a steady mean. These were calibrated by scripts/interval_coverage.py.
_SEEDS_APART, _INSTANCES_APART = 0.05, 2  # times the mean
_EPISODES_APART = 3  # times the most that one episode can add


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
    return runs.assign_coords({_SCATTER_ONLY: True})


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
    return margins_of(
        mean, values.coords, values.sizes[over], over == "instance", tail, least=values.variable.min(over)
    )


def margins_of(
    mean: xr.DataArray,
    described: xr.Coordinates,
    count: int | xr.Variable,
    sampled: bool | xr.Variable,
    tail: float,
    least: xr.Variable | float = 0,
) -> Margins:
    """Compute `margins` from a mean. They are 0 for anything but a result's regrets, counts of episodes and shares.

    An agent with no guarantee can get stuck, so its unseen runs may lie anywhere in the variable's range. If that range
    has been lost, or the values are outside it, they may lie infinitely far. The unseen runs of an agent with a
    guarantee are taken to lie near the mean: within a few percent, a few episodes and one leap.

    Args:
        mean: The mean of some units, with the name that its variable has in a result.
        described: The coordinates of those units.
        count: Their number.
        sampled: Whether they are sampled instances, which differ more than seeds do.
        tail: The probability of missing the mean on each side.
        least: The least of their values.
    """
    centre, kind = mean.variable, _KINDS.get(mean.name)
    zero = xr.zeros_like(centre, float)
    if kind is None or _SCATTER_ONLY in described or not any(name in described for name in _OF_A_RESULT):
        return Margins(zero, zero)

    def over_units(name: str, reduce: str = "max") -> xr.Variable:
        """Reduce a coordinate to the dimensions of the mean. One that is absent is NaN."""
        found = described[name].variable.astype(float) if name in described else xr.Variable((), np.nan)
        return getattr(found, reduce)([dim for dim in found.dims if dim not in mean.dims], skipna=False)

    in_an_episode = zero + (over_units("largest_regret") if kind.is_regret else 1)
    most = in_an_episode * (over_units("episode") if kind.is_cumulative else 1)
    floor = xr.where(zero + least >= 0, 0, -np.inf)
    ceiling = xr.where(centre <= most * (1 + _ROUNDING), most.clip(min=centre), np.inf)

    relative = xr.where(sampled, _INSTANCES_APART, _SEEDS_APART) + over_units("leap").fillna(0)
    nearby = abs(centre) * relative + _EPISODES_APART * in_an_episode.fillna(0)
    reach = xr.where((over_units("guaranteed", "min") == 1) & kind.is_steady, nearby, np.inf)
    share = 1 - tail ** (1 / count)  # All the units miss a kind of run this common with probability `tail`.
    below, above = (zero + room.clip(max=reach) * share for room in (centre - floor, ceiling - centre))
    return Margins(below, above, floor, ceiling)
