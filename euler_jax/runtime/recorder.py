"""Collecting what batches report into whole arrays, in each instance's own units."""

from collections.abc import Iterable

import numpy as np

from euler_jax.agents import CountAgent
from euler_jax.engine.state import Reading, Runs
from euler_jax.results.dataset import blank_arrays
from euler_jax.results.variables import REPORT, variables_of, with_report
from euler_jax.runtime.packing import Group, Job, Packed
from euler_jax.runtime.standing import Standing


class Recorder:
    """The arrays of a result. Batches fill disjoint parts of them, so workers need no lock."""

    def __init__(self, job: Job, groups: Iterable[Group]) -> None:
        self.variables = variables_of(job.record, leaps=job.mode.leaps, epsilons=len(job.epsilons))
        for group in groups:
            for name, sizes in group.backend.reports.items():
                own_sizes = None if isinstance(job.agents[group.agents[0]], CountAgent) else sizes
                self.variables = with_report(self.variables, REPORT + name, own_sizes)
        self.needs_state, self._job = bool(job.record), job
        curve = len(job.agents), len(job.mdps), len(job.seeds), len(job.checkpoints)
        cure = "ask for fewer seeds, checkpoints or recorded arrays"
        self.arrays = blank_arrays(self.variables, curve, job.mdps, "the result", cure)
        self.optimal_value = np.empty(len(job.mdps))
        self._low, self._span, self._horizon = np.array(
            [(mdp.reward_range.low, mdp.reward_range.span, mdp.horizon) for mdp in job.mdps]
        ).T

    def add_readings(self, packed: Packed, first: int, stops: np.ndarray, reading: Reading) -> None:
        """Store those readings [stop, tile, lane] that fell on checkpoints; `stops[0]` is checkpoint `first`."""
        self.optimal_value[packed.runs[1]] = packed.optimal_value
        hit = stop, *lane = np.nonzero(np.asarray(reading.episode)[: len(stops)] == stops[:, None, None])
        run = _, instance, _ = tuple(index[*lane] for index in packed.runs)
        span, floor, totals = self._span[instance], (self._low * self._horizon)[instance], reading.totals
        unbounded = np.isnan(reading.bounds.upper[hit]) & np.isnan(reading.bounds.lower[hit])
        curves = {
            "regret": span * (totals.regret[hit].astype(np.float64) + totals.regret_error[hit]),
            "upper": span * reading.bounds.upper[hit] + floor,
            "lower": span * reading.bounds.lower[hit] + floor,
            "violations": np.where(unbounded, np.nan, totals.violations[hit]),
        }
        final = {
            "first_violation": np.where(unbounded, np.nan, totals.first_violation[hit]),
            "worst_violation": np.where(unbounded, np.nan, span * totals.worst_violation[hit]),
        }
        if reading.plans is not None:
            curves["plans"] = reading.plans[hit]
        if reading.records.thresholds is not None:
            mistakes, certified_at = (np.moveaxis(np.asarray(each), 2, -1)[hit] for each in reading.records.thresholds)
            curves["mistakes"] = mistakes
            certified_at = np.where(certified_at == 0, np.inf, certified_at)
            final["certified_at"] = np.where(np.isnan(curves["upper"] - curves["lower"])[:, None], np.nan, certified_at)
        for name, values in curves.items():
            self.arrays[name][*run, first + stop] = values
        last = first + stop == len(self._job.checkpoints) - 1
        for name, values in final.items():
            self.arrays[name][*(index[last] for index in run)] = values[last]

    def add_state(self, packed: Packed, checkpoint: int, runs: Runs) -> None:
        """Store the requested arrays of a batch that stands at a checkpoint."""
        standing = Standing(self._job, packed, int(self._job.checkpoints[checkpoint]), runs)
        found = {name: getattr(standing, name)() for name in self._job.record if name != "reports"}
        for name, values in (found | standing.reports()).items():
            self.arrays[name][*packed.runs, checkpoint, *map(slice, values.shape[2:])] = values
