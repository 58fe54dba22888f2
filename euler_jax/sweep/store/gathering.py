"""A folder's shards as the one Dataset that `simulate` would have given."""

import functools
from collections import defaultdict
from pathlib import Path

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from euler_jax import results
from euler_jax.results.dataset import blank_arrays, labelled_dataset, with_options
from euler_jax.results.variables import CURVE, REPORT, RUN, variables_of, with_report
from euler_jax.simulation import attributes
from euler_jax.sweep.store import boxes
from euler_jax.sweep.store.reading import Reader


def gather(path: Path, checkpoints: ArrayLike | None, partial: bool) -> xr.Dataset:
    reader = Reader(path, partial)
    manifest, settings = reader.manifest, reader.manifest.settings
    episodes = results.kept_checkpoints(
        settings.checkpoints if checkpoints is None else checkpoints, settings.checkpoints
    )
    variables = variables_of(settings.record, leaps=settings.leap is not None, epsilons=len(settings.epsilons))
    shape = len(manifest.agents), len(manifest.instances), boxes.count(manifest.seeds)
    cure = "load fewer checkpoints, or use sweep.summary, which streams"
    blank = functools.partial(
        blank_arrays, curve=(*shape, len(episodes)), instances=manifest.instances, what="the whole sweep", cure=cure
    )
    arrays = blank(variables)
    seeds, finished, optimal_value = boxes.seeds_of(manifest.seeds), np.zeros(shape, bool), np.full(shape[1], np.nan)
    backend, width, made_with = np.full(shape[:2], "", object), np.zeros(shape[:2], np.int64), defaultdict(set)
    for runs, agents, instances, seal in reader.pieces():
        runs = runs if checkpoints is None else runs.sel(episode=episodes)
        where = np.ix_(np.array(agents), np.array(instances), np.searchsorted(seeds, runs["seed"].values))
        for name, found in ((str(name), array) for name, array in runs.data_vars.items()):
            if name.startswith(REPORT):  # only the shards know these
                known, sizes = variables.get(name), None if "step" in found.dims else found.shape[len(CURVE) :]
                if (variables := with_report(variables, name, sizes))[name] != known:
                    before, arrays[name] = arrays.get(name), blank({name: variables[name]})[name]
                    if before is not None:
                        arrays[name][*map(slice, before.shape)] = before
            arrays[name][*where, *map(slice, found.shape[len(RUN) :])] = found.values
        cells = np.ix_(agents, instances)
        finished[where], optimal_value[instances] = True, runs["optimal_value"].values
        backend[cells], width[cells] = runs["backend"].values, runs["width"].values
        for name, value in (seal.versions | {"backend": seal.backend, "device": seal.device}).items():
            made_with[name].add(value)
    whole = labelled_dataset(
        variables,
        arrays,
        caveats={agent.label: agent.caveat for agent in manifest.agents},
        instances=[instance.label for instance in manifest.instances],
        sizes=[(each.states, each.actions, each.horizon) for each in manifest.instances],
        seeds=seeds,
        episodes=episodes,
        epsilons=settings.epsilons,
        optimal_value=optimal_value,
        backend=backend,
        width=width,
        planned_episodes=settings.planned_episodes,
        leap=settings.leap,
    )
    described = attributes(
        settings,
        agents={agent.label: agent.recipe for agent in manifest.agents},
        instances={instance.label: instance.recipe for instance in manifest.instances},
        backends=made_with.pop("backend"),
        devices=made_with.pop("device"),
        versions={name: ", ".join(sorted(values)) for name, values in made_with.items()},
    )
    whole = with_options(whole.assign_attrs(described))
    return whole.assign_coords(finished=(RUN, finished)) if partial else whole
