"""Collect what batches read into the arrays of a result, and label them."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import xarray as xr

from euler_jax import results
from euler_jax.agents import CountAgent
from euler_jax.agents.catalogue import full_caveat, recipe
from euler_jax.engine.state import Reading
from euler_jax.results.dataset import OF_INSTANCES, blank_arrays, labelled_dataset, with_options
from euler_jax.results.variables import REPORT, RUN, Variable, variables_of, with_report
from euler_jax.runtime.batching import Group, Job, Packed, as_slice
from euler_jax.runtime.options import RunOptions
from euler_jax.runtime.readings import Readings, RunModels


def variables(job: Job) -> dict[str, Variable]:
    """Declare the arrays of a job's result."""
    options = job.options
    declared = variables_of(
        options.record,
        leaps=options.mode.leaps,
        epsilons=len(options.epsilons),
        stops=options.stop_at is not None,
        by_step=any(group.by_step for group in job.groups),
    )
    for group in job.groups:
        for name, sizes in group.backend.reports.items():
            own_sizes = None if isinstance(group.program.agent, CountAgent) else sizes
            declared = with_report(declared, REPORT + name, own_sizes)
    return declared


class Recorder:
    """The arrays of a result. Batches fill disjoint parts of them, so threads need no lock."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.variables = variables(job)
        curve = len(job.agents), len(job.instances.labels), len(job.seeds), len(job.checkpoints)
        shapes = [part.shape for part in job.instances.parts]
        cure = "ask for fewer seeds, checkpoints or recorded arrays, or use a sweep"
        self.arrays = blank_arrays(self.variables, curve, shapes, "the result", cure)
        self.of_instances = {name: np.full(curve[1], np.nan) for name in OF_INSTANCES}

    def is_curve(self, name: str) -> bool:
        """Tell whether a variable has a value at each checkpoint, and not only one for each run."""
        return "episode" in self.variables[name].dims

    def dataset(self, backends: Sequence[Collection[str]], devices: Iterable[str]) -> xr.Dataset:
        """Label the arrays, without copying them. `backends` names those that ran each of the job's groups."""
        job, options, instances = self.job, self.job.options, self.job.instances
        width = np.zeros((len(job.agents), len(instances.labels)), np.int64)
        names = [", ".join(sorted(ran)) for ran in backends]
        backend = np.empty(width.shape, np.array(names).dtype)
        sizes = np.empty((len(instances.labels), 3), np.int64)
        for group, name in zip(job.groups, names, strict=True):
            cells, shape = np.ix_(group.agents, group.instances), group.program.shape
            width[cells] = group.width
            backend[cells] = name
            sizes[group.instances] = shape.states, shape.actions, shape.horizon
        noises = {part.shape.reward_noise for part in instances.parts}
        dataset = labelled_dataset(
            self.variables,
            self.arrays,
            caveats={label: full_caveat(agent, noises) for label, agent in job.agents.items()},
            instances=instances.labels,
            sizes=sizes,
            seeds=job.seeds,
            episodes=job.checkpoints,
            epsilons=options.epsilons,
            of_instances=self.of_instances,
            backend=backend,
            width=width,
            planned_episodes=options.planned_episodes,
            leap=options.leap,
            stop_at=options.stop_at,
        )
        described = attributes(
            options,
            agents={label: recipe(agent) for label, agent in job.agents.items()},
            instances=dict(zip(instances.labels, instances.recipes, strict=True)),
            backends=set().union(*backends),
            devices=devices,
            versions=results.versions(),
        )
        return with_options(dataset.assign_attrs(described))


class BatchRecorder:
    """Writes the readings of one batch into a `Recorder`.

    With `planned_episodes="each"`, only the longest runs give the variables that have no dimension of episodes.
    """

    def __init__(self, recorder: Recorder, group: Group, packed: Packed, *, is_longest: bool) -> None:
        self._recorder = recorder
        self._group = group
        self._packed = packed
        self._is_longest = is_longest
        self._models = RunModels(packed, group.program.shape)
        self._rows = np.ravel_multi_index(packed.runs, recorder.arrays["regret"].shape[: len(RUN)])
        for name, numbers in recorder.of_instances.items():
            numbers[packed.runs[1]] = getattr(packed, name)[packed.run_models]

    def add(self, stops: np.ndarray, reading: Reading, before: np.ndarray, after: np.ndarray) -> None:
        """Store a row of readings for each stop, of the runs that passed it between those two episode counts."""
        if np.ndim(after) == 0:
            if count := int(np.searchsorted(stops, after, side="right")):
                self._store(stops[:count], _rows(reading, slice(count)))
            return
        before, after = (episode.reshape(-1, 1)[self._packed.run_lanes] for episode in (before, after))
        passed = (before < stops) & (stops <= after)
        if (columns := np.flatnonzero(passed.any(axis=0))).size:
            some = slice(columns[0], columns[-1] + 1)
            with np.errstate(all="ignore"):  # the other entries may hold anything
                self._store(stops[some], _rows(reading, some), passed[:, some])

    def repeat(self, stops: np.ndarray, reading: Reading) -> None:
        """Store the last row of readings at all these checkpoints, since every run has stopped."""
        self._store(stops, _rows(reading, slice(-1, None)))

    def _store(self, stops: np.ndarray, reading: Reading, passed: np.ndarray | None = None) -> None:
        recorder, rows = self._recorder, as_slice(self._rows)
        first = int(np.searchsorted(recorder.job.checkpoints, stops[0]))
        curves = Readings(self._group, self._packed, self._models, stops[: len(reading.episode)], reading)
        latest = curves
        if passed is None:
            latest = Readings(self._group, self._packed, self._models, stops[-1:], _rows(reading, slice(-1, None)))
        for name, array in recorder.arrays.items():
            by_run = array.reshape(-1, *array.shape[len(RUN) :])
            if recorder.is_curve(name):
                if (values := curves.variable(name)) is None:
                    continue
                place = rows, slice(first, first + len(stops)), *map(slice, values.shape[2:])
                if passed is not None:
                    values = np.where(np.expand_dims(passed, tuple(range(2, values.ndim))), values, by_run[place])
                by_run[place] = values
            elif self._is_longest and (values := latest.variable(name)) is not None:
                if passed is None:
                    by_run[rows] = values[:, 0]
                else:
                    moved = np.flatnonzero(passed.any(axis=1))
                    by_run[self._rows[moved]] = values[moved, -1 - passed[moved, ::-1].argmax(axis=1)]


def _rows(reading: Reading, rows: slice) -> Reading:
    return jax.tree.map(lambda array: array[rows], reading)


def attributes(
    options: RunOptions,
    *,
    agents: Mapping[str, Any],
    instances: Mapping[str, Any],
    backends: Iterable[str],
    devices: Iterable[str],
    versions: Mapping[str, str],
) -> dict[str, Any]:
    """Make the attributes that say how to get a result again. `agents` and `instances` hold each label's recipe."""
    described = {
        "episodes": options.checkpoints[-1],  # where the runs end
        "planned_episodes": options.planned_episodes,
        "check_bounds": options.check_bounds,
        "backend": ", ".join(sorted(backends)),
        "device": ", ".join(sorted(devices)),
        "settings": json.dumps({"agents": agents, "instances": instances, "record": options.record}, default=repr),
        "versions": json.dumps(versions),
    }
    optional = {"leap": options.leap, "stop_at": options.stop_at}
    return results.stamp("result") | described | {name: value for name, value in optional.items() if value is not None}
