"""Collecting what batches report into whole arrays, in each instance's own units."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from euler_jax.engine.rules import is_random
from euler_jax.engine.state import Reading, Runs
from euler_jax.mdp import MDP
from euler_jax.results.dataset import blank_arrays
from euler_jax.results.variables import OF_PLAN, OF_REWARDS, ON_REQUEST, variables_of
from euler_jax.runtime.packing import Job, Packed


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
        for name in self.variables.keys() & ON_REQUEST.keys():
            values = self._extra(name, packed, self._job.checkpoints[checkpoint], runs)
            self.arrays[name][*packed.runs, checkpoint, *map(slice, values.shape[2:])] = values

    def _extra(self, name: str, packed: Packed, episodes: int, runs: Runs) -> np.ndarray:
        """One requested array, as [tile, lane, ...]."""
        instance = packed.runs[1]
        low, span = self._low[instance], self._span[instance]
        _, horizon, _, actions = packed.batch.constants.tables.gaps.shape
        if name == "visits":
            return _pooled(runs.counts.outcomes, 3).sum(axis=-1)
        if name == "transitions":
            return self._transitions(instance, runs)
        if name in OF_REWARDS:
            mean, variance = self._reward_moments(instance, runs)
            low, span = low[..., None, None], span[..., None, None]
            return span * mean + low if name == "mean_reward" else span**2 * variance
        if name == "reward":
            return span * self._collected(instance, runs) + low * horizon * episodes
        assert runs.plan is not None
        bounds, policy = runs.plan[0], _lanes_first(runs.plan[1])
        if name == "policy":
            return policy.argmax(axis=-1) if is_random(runs.plan[1]) else policy
        if name == "action_probabilities":
            return policy if is_random(runs.plan[1]) else policy[..., None] == np.arange(actions)
        bound = _lanes_first(bounds.upper if name == "upper_values" else bounds.lower)
        return span[..., None, None] * bound + low[..., None, None] * np.arange(horizon, 0, -1)[:, None]

    def _collected(self, instance: np.ndarray, runs: Runs) -> np.ndarray:
        """Each lane's sum of rescaled rewards, from its counts and the model's float64 rewards."""
        if runs.counts.wins is not None:
            return _pooled(runs.counts.wins, 0)
        counts = _pooled(runs.counts.outcomes, 3)
        return (counts * self._rewards(instance, counts.shape[-1])).sum(axis=(2, 3, 4))

    def _reward_moments(self, instance: np.ndarray, runs: Runs) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of each pair's rescaled rewards; NaN before its first visit."""
        counts = _pooled(runs.counts.outcomes, 3)
        visits = np.where(counts.any(axis=-1), counts.sum(axis=-1), np.nan)
        if runs.counts.wins is not None:
            mean = _pooled(runs.counts.wins, 2) / visits
            return mean, mean * (1 - mean)
        rewards = self._rewards(instance, counts.shape[-1])
        mean = (counts * rewards).sum(axis=-1) / visits
        return mean, (counts * (rewards - mean[..., None]) ** 2).sum(axis=-1) / visits

    def _transitions(self, instance: np.ndarray, runs: Runs) -> np.ndarray:
        """The counts of outcomes, gathered by successor."""
        counts = _pooled(runs.counts.outcomes, 3)
        successor = self._by_lane(instance, counts.shape[-1], lambda mdp: mdp.outcomes.successor)
        transitions = np.zeros((*counts.shape[:-1], counts.shape[2]), np.int64)
        np.add.at(transitions, (*np.indices(counts.shape, sparse=True)[:-1], successor), counts)
        return transitions

    def _rewards(self, instance: np.ndarray, width: int) -> np.ndarray:
        return self._by_lane(instance, width, lambda mdp: mdp.reward_range.rescale(mdp.outcomes.reward))

    def _by_lane(self, instance: np.ndarray, width: int, of_outcomes: Callable[[MDP], np.ndarray]) -> np.ndarray:
        """A quantity of each lane's outcome lists, as [tile, lane, state, action, outcome]."""
        distinct, owner = np.unique(instance, return_inverse=True)
        mdps = (self._job.mdps[index] for index in distinct)
        return np.stack([mdp.outcomes.padded(of_outcomes(mdp), width) for mdp in mdps])[owner]


def _pooled(counts: Any, keep: int) -> np.ndarray:
    """Counts as [tile, lane, ...] in int64, summed over all but the last `keep` of their other axes."""
    counts = _lanes_first(counts).astype(np.int64)
    return counts.sum(axis=tuple(range(2, counts.ndim - keep)))


def _lanes_first(array: Any) -> np.ndarray:
    return np.moveaxis(array, -1, 1)
