"""Collecting what batches report into whole arrays, in each instance's own units."""

import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from euler_jax import checks
from euler_jax.engine.runs import Reading, Runs
from euler_jax.engine.survey import is_random
from euler_jax.mdp import MDP
from euler_jax.runtime.packing import Batch, Job

RUN = ("agent", "instance", "seed")
CURVE = (*RUN, "episode")


class Variable(NamedTuple):
    """An array of the result. `blank` pads it where instances differ in size."""

    dims: tuple[str, ...]
    dtype: type
    blank: float
    meaning: str


ALWAYS = {
    "regret": Variable(CURVE, np.float64, np.nan, "cumulative regret"),
    "upper": Variable(CURVE, np.float64, np.nan, "upper bound on the optimal start value"),
    "lower": Variable(CURVE, np.float64, np.nan, "lower bound on the optimal start value"),
    "violations": Variable(CURVE, np.int64, 0, "episodes so far that broke lower <= V* <= upper anywhere"),
    "first_violation": Variable(RUN, np.int64, 0, "first episode that broke the bounds, or 0"),
    "worst_violation": Variable(RUN, np.float64, np.nan, "largest amount by which a bound was broken"),
}
_OF_LEAPS = {"plans": Variable(CURVE, np.int64, 0, "plans made so far")}
_OF_PLAN = {
    "upper_values": Variable((*CURVE, "step", "state"), np.float64, np.nan, "upper bound on V*"),
    "lower_values": Variable((*CURVE, "step", "state"), np.float64, np.nan, "lower bound on V*"),
    "policy": Variable((*CURVE, "step", "state"), np.int32, -1, "action played, or the likeliest one"),
    "action_probabilities": Variable((*CURVE, "step", "state", "action"), np.float32, np.nan, "policy played"),
}
_PAIRS = (*CURVE, "state", "action")
_OF_REWARDS = {
    "mean_reward": Variable(_PAIRS, np.float64, np.nan, "mean of the rewards so far"),
    "reward_variance": Variable(_PAIRS, np.float64, np.nan, "variance of the rewards so far, with divisor n"),
}
ON_REQUEST = {
    **_OF_PLAN,
    "visits": Variable(_PAIRS, np.int64, -1, "visits so far"),
    "transitions": Variable((*_PAIRS, "next_state"), np.int64, -1, "transitions so far"),
    **_OF_REWARDS,
    "reward": Variable(CURVE, np.float64, np.nan, "reward collected so far"),
}


class Recorder:
    """The arrays of a result. Batches fill disjoint parts of them, so workers need no lock."""

    def __init__(self, job: Job, extras: Collection[str]) -> None:
        self.variables = ALWAYS | ({} if job.leap is None else _OF_LEAPS) | {name: ON_REQUEST[name] for name in extras}
        self.needs_state = bool(extras)
        self.needs_plan = any(name in _OF_PLAN for name in extras)
        self._job = job
        self.sizes: dict[str, int] = dict(
            zip(CURVE, map(len, (job.agents, job.mdps, job.seeds, job.checkpoints)), strict=True)
        )
        for dim, attribute in (("step", "horizon"), ("state", "states"), ("action", "actions")):
            self.sizes[dim] = max(getattr(mdp, attribute) for mdp in job.mdps)
        self.sizes["next_state"] = self.sizes["state"]
        shapes = {name: [self.sizes[dim] for dim in variable.dims] for name, variable in self.variables.items()}
        size = sum(math.prod(shapes[name]) * np.dtype(v.dtype).itemsize for name, v in self.variables.items())
        checks.memory("the result", size, "ask for fewer seeds, checkpoints or recorded arrays")
        self.arrays = {name: np.full(shapes[name], v.blank, v.dtype) for name, v in self.variables.items()}
        self.optimal_value = np.empty(len(job.mdps))
        self._low, self._span, self._horizon = np.array(
            [(mdp.reward_range.low, mdp.reward_range.span, mdp.horizon) for mdp in job.mdps]
        ).T

    def add_readings(self, batch: Batch, first: int, stops: np.ndarray, reading: Reading) -> None:
        """Store those readings [stop, tile, lane] that fell on checkpoints; `stops[0]` is checkpoint `first`."""
        self.optimal_value[batch.runs[1]] = batch.optimal_value
        hit = stop, *lane = np.nonzero(np.asarray(reading.episode)[: len(stops)] == stops[:, None, None])
        run = _, instance, _ = tuple(index[*lane] for index in batch.runs)
        span, floor, ledger = self._span[instance], (self._low * self._horizon)[instance], reading.ledger
        curves = {
            "regret": span * (ledger.regret[hit].astype(np.float64) + ledger.regret_error[hit]),
            "upper": span * reading.bounds.upper[hit] + floor,
            "lower": span * reading.bounds.lower[hit] + floor,
            "violations": ledger.violations[hit],
        }
        if reading.plans is not None:
            curves["plans"] = reading.plans[hit]
        for name, values in curves.items():
            self.arrays[name][*run, first + stop] = values
        last = first + stop == self.sizes["episode"] - 1
        ended = tuple(index[last] for index in run)
        self.arrays["first_violation"][ended] = ledger.first_violation[hit][last]
        self.arrays["worst_violation"][ended] = (span * ledger.worst_violation[hit])[last]

    def add_state(self, batch: Batch, checkpoint: int, runs: Runs) -> None:
        """Store the requested arrays of a batch that stands at a checkpoint."""
        for name in self.variables.keys() & ON_REQUEST.keys():
            values = self._extra(name, batch, self._job.checkpoints[checkpoint], runs)
            self.arrays[name][*batch.runs, checkpoint, *map(slice, values.shape[2:])] = values

    def _extra(self, name: str, batch: Batch, episodes: int, runs: Runs) -> np.ndarray:
        """One requested array, as [tile, lane, ...]."""
        instance = batch.runs[1]
        low, span = self._low[instance], self._span[instance]
        _, horizon, _, actions, _ = batch.tiles.tables.gaps.shape
        if name == "visits":
            return _pooled(runs.counts.outcomes, 3).sum(axis=-1)
        if name == "transitions":
            return self._transitions(instance, runs)
        if name in _OF_REWARDS:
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
