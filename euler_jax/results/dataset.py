"""A result's arrays, and the labelled Dataset around them. `simulate` and a sweep's folder both end here."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

import numpy as np
import xarray as xr

from euler_jax import checks
from euler_jax.results.variables import CURVE, Variable

_SIZED_BY = {"step": "horizon", "state": "states", "next_state": "states", "action": "actions"}


class Instance(Protocol):
    """A model, or what a sweep remembers of one."""

    @property
    def states(self) -> int: ...
    @property
    def actions(self) -> int: ...
    @property
    def horizon(self) -> int: ...


def blank_arrays(
    variables: Mapping[str, Variable], curve: Sequence[int], instances: Collection[Instance], what: str, cure: str
) -> dict[str, np.ndarray]:
    """Arrays with room for the largest instance, if memory has room for them. `curve` is the shape of the regret."""
    sizes = {dim: max(getattr(each, name) for each in instances) for dim, name in _SIZED_BY.items()}
    sizes |= zip(CURVE, curve, strict=True)
    for variable in variables.values():
        sizes |= zip(variable.dims[::-1], variable.sizes[::-1], strict=False)
    shapes = {name: [sizes[dim] for dim in variable.dims] for name, variable in variables.items()}
    size = sum(math.prod(shapes[name]) * np.dtype(variable.dtype).itemsize for name, variable in variables.items())
    checks.memory(what, size, cure)
    return {name: np.full(shapes[name], variable.blank, variable.dtype) for name, variable in variables.items()}


def labelled_dataset(
    variables: Mapping[str, Variable],
    arrays: Mapping[str, np.ndarray],
    *,
    caveats: Mapping[str, str],
    instances: Mapping[str, Instance],
    seeds: np.ndarray,
    episodes: np.ndarray,
    epsilons: Sequence[float],
    optimal_value: np.ndarray,
    backend: np.ndarray,
    width: np.ndarray,
) -> xr.Dataset:
    """`caveats` and `instances` are keyed by label. `backend` and `width` are [agent, instance]."""
    dataset = xr.Dataset({name: (v.dims, arrays[name], {"long_name": v.meaning}) for name, v in variables.items()})
    sizes = {name: [getattr(each, name) for each in instances.values()] for name in ("states", "actions", "horizon")}
    return dataset.assign_coords(
        {dim: np.arange(size) for dim, size in dataset.sizes.items() if dim not in CURVE}
    ).assign_coords(
        {
            "seed": seeds,
            "episode": episodes,
            **({"epsilon": list(epsilons)} if epsilons else {}),
            "caveat": ("agent", list(caveats.values())),
            "optimal_value": ("instance", optimal_value),
            "backend": (("agent", "instance"), backend.astype(str)),
            "width": (("agent", "instance"), width),
            **{name: ("instance", values) for name, values in sizes.items()},
            "agent": list(caveats),
            "instance": list(instances),
        }
    )
