"""Collecting what batches report into whole arrays, in each instance's own units."""

from collections.abc import Collection

import numpy as np

from euler_jax.engine.state import Reading, Runs
from euler_jax.results.dataset import blank_arrays
from euler_jax.results.variables import OF_PLAN, ON_REQUEST, variables_of
from euler_jax.runtime.packing import Job, Packed
from euler_jax.runtime.standing import Standing


class Recorder:
    """The arrays of a result. Packedes fill disjoint parts of them, so workers need no lock."""

    def __init__(self, job: Job, extras: Collection[str]) -> None:
        self.variables = variables_of(extras, leaps=job.mode.leaps)
        self.needs_state = bool(extras)
        self.needs_plan = any(name in OF_PLAN for name in extras)
        self._job = job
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
        span, floor, ledger = self._span[instance], (self._low * self._horizon)[instance], reading.ledger
        unbounded = np.isnan(reading.bounds.upper[hit]) & np.isnan(reading.bounds.lower[hit])
        curves = {
            "regret": span * (ledger.regret[hit].astype(np.float64) + ledger.regret_error[hit]),
            "upper": span * reading.bounds.upper[hit] + floor,
            "lower": span * reading.bounds.lower[hit] + floor,
            "violations": np.where(unbounded, -1, ledger.violations[hit]),
        }
        if reading.plans is not None:
            curves["plans"] = reading.plans[hit]
        for name, values in curves.items():
            self.arrays[name][*run, first + stop] = values
        last = first + stop == len(self._job.checkpoints) - 1
        ended = tuple(index[last] for index in run)
        self.arrays["first_violation"][ended] = np.where(unbounded, -1, ledger.first_violation[hit])[last]
        self.arrays["worst_violation"][ended] = np.where(unbounded, np.nan, span * ledger.worst_violation[hit])[last]

    def add_state(self, packed: Packed, checkpoint: int, runs: Runs) -> None:
        """Store the requested arrays of a batch that stands at a checkpoint."""
        standing = Standing(self._job, packed, int(self._job.checkpoints[checkpoint]), runs)
        for name in self.variables.keys() & ON_REQUEST.keys():
            values = getattr(standing, name)()
            self.arrays[name][*packed.runs, checkpoint, *map(slice, values.shape[2:])] = values
