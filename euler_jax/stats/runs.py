"""Select runs for a statistic or a figure, and describe them, however they were joined or reordered."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from euler_jax import checks
from euler_jax.checks import InputError

Runs = TypeVar("Runs", xr.DataArray, xr.Dataset)
SHARE = "share"  # the name of true-or-false values, whose mean is a share of the runs
RANGE = "range"  # the attribute in which `within` records a range


def measured(values: xr.DataArray) -> xr.DataArray:
    """Load one variable into memory, with NaN for the missing runs of an incomplete sweep."""
    if not isinstance(values, xr.DataArray):
        raise InputError(f"values is a {type(values).__name__}; pass one variable, such as result['regret']")
    values = values.compute()
    if values.dtype == bool:  # a comparison such as `regret > 10` keeps its variable's name and attributes
        values = values.rename(SHARE).drop_attrs(deep=False)
    if "finished" in values.coords:  # a comparison such as `values > 0` loses the NaN, but keeps this coordinate
        values = values.where(values["finished"].variable)
    return values


def units(values: xr.DataArray, over: str) -> xr.DataArray:
    """Return one value for each independent unit. A sampled instance counts as the mean of its seeds."""
    values = independent(values, over)
    if over == "instance" and "seed" in values.dims:
        return values.mean("seed", skipna=False, keep_attrs=True)
    return values


def independent(values: xr.DataArray, over: str) -> xr.DataArray:
    """Load one variable, and check that it has the dimension `over` and holds no run twice."""
    values = measured(values)
    checks.choice("dimension", over, [str(dim) for dim in values.dims])
    if not values.sizes[over]:
        raise InputError(f"values is empty; select at least one {over}")
    require_distinct(values, "seed", over)
    return values


def require_distinct(runs: xr.DataArray | xr.Dataset, *dims: str) -> None:
    """Refuse a repeated label on any of the dimensions, which joining results can leave."""
    for dim in dims:
        if dim in runs.dims and dim in runs.indexes and not (index := runs.indexes[dim]).is_unique:
            label = index[index.duplicated()].tolist()[0]
            raise InputError(
                f"the {dim} {label!r} appears more than once, as after joining results; keep one with "
                f".drop_duplicates({dim!r}), or relabel runs that differ with .assign_coords({dim}=...)"
            )


def final(runs: Runs) -> Runs:
    """Select the latest checkpoint, wherever it stands. Anything that has no checkpoints is returned as it is."""
    if "episode" not in getattr(runs, "dims", ()):
        return runs
    if not runs.sizes["episode"]:
        raise InputError("no checkpoint is selected; select at least one episode")
    episodes = runs.coords["episode"].values
    latest = runs.isel(episode=np.flatnonzero(episodes == episodes.max()))
    require_distinct(latest, "episode")
    return latest.isel(episode=0)


def numbered(runs: Runs, sizes: Mapping[str, int], model: str) -> Runs:
    """Select a model's own steps, states and actions in order, however a selection left them, and without padding.

    Args:
        runs: A result, or one of its variables.
        sizes: The model's size on each of those dimensions.
        model: Its label, for the refusal of a selection that lacks some.
    """
    places = {}
    for dim, size in sizes.items():
        numbers = np.ravel(runs[dim].data)
        order = np.argsort(numbers)[:size]
        if not np.array_equal(numbers[order], np.arange(size)):
            raise InputError(f"result holds only some steps, states or actions of {model}; pass them all, once")
        places[dim] = slice(size) if np.array_equal(order, np.arange(size)) else order
    return runs.isel(places)


def finite(values: xr.DataArray) -> xr.DataArray:
    """Mark the values that are neither missing nor censored."""
    return abs(values) < np.inf


def distinct(runs: xr.DataArray | xr.Dataset, name: str) -> list[Any]:
    """List the different values of a coordinate, over whatever dimensions it has. NaN is left out."""
    if name not in runs.coords:
        return []
    return [value for value in dict.fromkeys(runs[name].values.ravel().tolist()) if value == value]


def count_text(count: int) -> str:
    """Write a count with commas, or as a power of ten if it is a large one."""
    exponent = len(str(count)) - 1
    return f"10^{exponent}" if count == 10**exponent and exponent > 5 else f"{count:,}"


def planned_text(runs: xr.DataArray | xr.Dataset) -> str:
    """Say for how many episodes the agents planned, or return nothing if that is not known."""
    if "planned_episodes" not in runs.coords or runs["planned_episodes"].isnull().any():
        return ""
    if "episode" in runs["planned_episodes"].dims and (runs["planned_episodes"] == runs["episode"]).all():
        return "planned for each checkpoint"
    return "planned for " + " or ".join(count_text(int(count)) for count in distinct(runs, "planned_episodes"))


def leap_text(runs: xr.DataArray | xr.Dataset) -> str:
    """Say at which leaping tolerance the runs were made, or return nothing if all were exact."""
    tolerances = distinct(runs, "leap")
    if not tolerances:  # Joined results of format 1 have only their first part's attributes.
        return "leaping" if "leap" in runs.attrs else ""
    listed = " or ".join(f"{tolerance:g}" for tolerance in tolerances if tolerance)
    if not listed:
        return ""
    return f"partly leaping at tolerance {listed}" if 0 in tolerances else f"leaping at tolerance {listed}"


def stop_text(runs: xr.DataArray | xr.Dataset) -> str:
    """Say at which accuracy the runs stop, or nothing if none has a stopping rule."""
    accuracies = distinct(runs, "stop_at")
    listed = " or ".join(f"{accuracy:g}" for accuracy in accuracies if accuracy)
    return listed and f"{'some ' if 0 in accuracies else ''}runs stop at accuracy {listed}"


def notes(part: xr.DataArray | xr.Dataset, whole: xr.DataArray | xr.Dataset) -> str:
    """List the caveats of some runs, with their planned episodes, tolerance and stopping rule if those vary.

    One variable at a checkpoint always has its stopping rule named, since a stopped run's value is an earlier one.
    """
    found = [each for caveat in distinct(part, "caveat") for each in str(caveat).split("; ")]
    if len(distinct(whole, "planned_episodes")) > 1 and planned_text(whole) != "planned for each checkpoint":
        found.append(planned_text(part))
    if len(distinct(whole, "leap")) > 1:
        found.append(leap_text(part))
    at_checkpoint = isinstance(whole, xr.DataArray) and "episode" in whole.coords
    if "stop_at" not in whole.dims and (at_checkpoint or len(distinct(whole, "stop_at")) > 1):
        found.append(stop_text(part))
    return "; ".join(dict.fromkeys(filter(None, found)))


def noted(label: object, note: str) -> str:
    """Append a note to a label, in brackets."""
    return f"{label} [{note}]" if note else str(label)
