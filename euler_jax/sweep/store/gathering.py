"""A folder's shards as the one Dataset that `simulate` would have given."""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from euler_jax import checks, results
from euler_jax.runtime.recorder import CURVE, RUN
from euler_jax.simulation import attributes
from euler_jax.sweep.store import boxes
from euler_jax.sweep.store.manifest import Manifest
from euler_jax.sweep.store.reading import Reader

_SIZED_BY = {"step": "horizon", "state": "states", "next_state": "states", "action": "actions"}


def gather(path: Path, checkpoints: ArrayLike | None, partial: bool) -> xr.Dataset:
    reader = Reader(path, partial)
    manifest, settings = reader.manifest, reader.manifest.settings
    episodes = (
        settings.checkpoints if checkpoints is None else results.kept_checkpoints(checkpoints, settings.checkpoints)
    )
    whole, made_with = None, defaultdict(set)
    for runs, agents, instances, seal in reader.pieces():
        runs = runs if checkpoints is None else runs.sel(episode=episodes)
        whole = _blank(manifest, runs) if whole is None else whole
        seeds = np.searchsorted(whole["seed"].values, runs["seed"].values)
        where, cells = np.ix_(np.array(agents), np.array(instances), seeds), np.ix_(agents, instances)
        for name, variable in runs.data_vars.items():
            whole.variables[name].values[*where, *map(slice, variable.shape[len(RUN) :])] = variable.values
        whole.variables["finished"].values[where] = True
        whole.variables["optimal_value"].values[instances] = runs["optimal_value"].values
        for name in ("backend", "width"):
            whole.variables[name].values[cells] = runs[name].values
        for name, value in (seal.versions | {"backend": seal.backend, "device": seal.device}).items():
            made_with[name].add(value)
    assert whole is not None
    described = attributes(
        settings,
        agents={agent.label: agent.recipe for agent in manifest.agents},
        instances={instance.label: instance.recipe for instance in manifest.instances},
        backends=made_with.pop("backend"),
        devices=made_with.pop("device"),
        versions={name: ", ".join(sorted(values)) for name, values in made_with.items()},
    )
    whole = whole.assign_coords(backend=whole["backend"].variable.astype(str)).assign_attrs(described)
    return whole if partial else whole.drop_vars("finished")


def _blank(manifest: Manifest, like: xr.Dataset) -> xr.Dataset:
    """The whole grid with no run in it, and the variables of one shard."""
    agents, instances = manifest.agents, manifest.instances
    sizes: dict[Any, int] = {dim: max(getattr(each, name) for each in instances) for dim, name in _SIZED_BY.items()}
    sizes |= zip(CURVE, (len(agents), len(instances), boxes.count(manifest.seeds), like.sizes["episode"]), strict=True)
    shapes = {name: [sizes[dim] for dim in variable.dims] for name, variable in like.data_vars.items()}
    size = sum(math.prod(shape) * like[name].dtype.itemsize for name, shape in shapes.items())
    checks.memory("the whole sweep", size, "load fewer checkpoints, or use sweep.summary, which streams")
    whole = xr.Dataset(
        {
            name: (each.dims, np.full(shapes[name], np.nan if each.dtype.kind == "f" else -1, each.dtype), each.attrs)
            for name, each in like.data_vars.items()
        }
    )
    pairs = len(agents), len(instances)
    return (
        whole.assign_coords(
            {dim: np.arange(size) for dim, size in whole.sizes.items() if dim not in CURVE},
        )
        .assign_coords(
            {
                name: ("instance", [getattr(each, name) for each in instances])
                for name in ("states", "actions", "horizon")
            },
        )
        .assign_coords(
            agent=[agent.label for agent in agents],
            instance=[instance.label for instance in instances],
            seed=boxes.seeds_of(manifest.seeds),
            episode=like["episode"].values,
            caveat=("agent", [agent.caveat for agent in agents]),
            optimal_value=("instance", np.full(len(instances), np.nan)),
            backend=(("agent", "instance"), np.full(pairs, "", object)),
            width=(("agent", "instance"), np.zeros(pairs, np.int64)),
            finished=(RUN, np.zeros([sizes[dim] for dim in RUN], bool)),
        )
    )
