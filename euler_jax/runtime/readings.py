"""Compute a result's variables, in each model's own units, from what a backend read at some checkpoints."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from euler_jax.engine.rewards import LAWS
from euler_jax.engine.rules import is_random
from euler_jax.engine.shapes import Shape
from euler_jax.engine.state import Counts, Reading
from euler_jax.engine.tables import Tables, tabulate, value_units
from euler_jax.results.variables import BY_STEP, REPORT
from euler_jax.runtime.batching import Group, Packed


class RunModels:
    """What recording needs of each run's model. Arrays are [run, 1, ...], or [1, 1, ...] if all play one model."""

    def __init__(self, packed: Packed, shape: Shape) -> None:
        self.shape = shape
        self._models = packed.models
        self._index = packed.run_models if len(packed.models) > 1 else slice(None)
        self.scale, self.offset = map(self.by_run, value_units(packed.models))
        self.span = self.by_run(packed.models.span)
        self.low = self.by_run(packed.models.low)

    def by_run(self, by_model: Any) -> np.ndarray:
        return by_model[self._index, None]

    @cached_property
    def tables(self) -> Tables:
        """The models' tables in float64, so that recorded rewards are not rounded."""
        return tabulate(self._models, np.float64, shape=self.shape, check_bounds="everywhere")[0]

    def listed(self, table: Any) -> np.ndarray:
        """Arrange one of the outcome lists as [run, 1, steps or 1, entry]."""
        return self.by_run(table.reshape(len(table), -1, self.shape.entries))

    @cached_property
    def pair(self) -> np.ndarray:
        """The pair, s A + a, to which each entry of the outcome lists belongs."""
        shape = self.shape
        if not shape.rows:
            return np.arange(shape.entries).reshape(1, 1, 1, -1) // shape.outcomes
        return self.listed(np.repeat(np.asarray(self.tables.row_pair, np.int64), shape.outcomes, axis=-1))


class _Statistics:
    """What some counts say of each pair, as [run, checkpoint, steps or 1, state, action]. Rewards are rescaled.

    With `pooled`, the steps are summed and that axis has length 1.
    """

    def __init__(self, models: RunModels, counts: "_FlatCounts", *, pooled: bool) -> None:
        self._models = models
        self._counts, self._tallies = counts
        self._pooled = pooled
        self._pairs = models.shape.states, models.shape.actions
        self._law = LAWS[models.shape.reward_noise]

    @cached_property
    def visits(self) -> np.ndarray:
        return self._by_pair(self._counts)

    @property
    def transitions(self) -> np.ndarray:
        models, states = self._models, self._pairs[0]
        cell = models.pair * states + models.listed(models.tables.successor)
        return self._summed(self._counts, cell, (*self._pairs, states))

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance of the rewards. Both are NaN before the first visit."""
        counts, law, models = self._counts, self._law, self._models
        rewards = models.listed(models.tables.reward)
        divisor = np.where(self.visits, self.visits, np.nan)
        mean = self._by_pair(counts * rewards) / divisor
        deviation = rewards - np.take_along_axis(np.nan_to_num(mean).reshape(*mean.shape[:3], -1), models.pair, axis=-1)
        if law.by_outcome:
            parameter = models.listed(models.tables.parameter)
            sums = [self._by_pair(term) for term in law.terms(counts, deviation, parameter, *self._tallies)]
        else:
            pairs = np.arange(math.prod(self._pairs))
            sums = [self._summed(tally, pairs, self._pairs) for tally in self._tallies]
        return law.moments(mean, self._by_pair(counts * deviation**2) / divisor, self.visits, divisor, *sums)

    @property
    def paid(self) -> np.ndarray:
        """The sum of the rewards, as [run, checkpoint, steps or 1]."""
        models = self._models
        parameter = models.listed(models.tables.parameter) if self._law.by_outcome else None
        means = self._counts * models.listed(models.tables.reward)
        return self._law.paid(means, parameter, *self._tallies).sum(axis=-1)

    def _by_pair(self, values: np.ndarray) -> np.ndarray:
        return self._summed(values, self._models.pair, self._pairs)

    def _summed(self, values: np.ndarray, cell: np.ndarray, cells: tuple[int, ...]) -> np.ndarray:
        """Add each entry of `values` [run, checkpoint, step, entry] to its cell of an array of the shape `cells`."""
        outer = (*values.shape[:2], 1 if self._pooled else values.shape[2])
        size = math.prod(cells)
        places = np.broadcast_to(size * np.arange(math.prod(outer)).reshape(*outer, 1) + cell, values.shape)
        return np.bincount(places.ravel(), values.ravel(), size * math.prod(outer)).reshape(*outer, *cells)


class _FlatCounts(NamedTuple):
    """`Counts` as [run, checkpoint, steps or 1, entry or pair]."""

    outcomes: np.ndarray
    tallies: list[np.ndarray]


class Readings:
    """A batch's readings at some checkpoints. Each method gives the variable of its name as [run, checkpoint, ...]."""

    def __init__(self, group: Group, packed: Packed, models: RunModels, stops: np.ndarray, reading: Reading) -> None:
        self._has_certificate = group.backend.has_certificate
        self._has_steps = group.by_step
        self._lanes = packed.run_lanes
        self._models = models
        self._stops = stops
        self._reading = reading
        self._records: Any = reading.records

    def variable(self, name: str) -> np.ndarray | None:
        """Compute a variable, or return None if these runs do not have it."""
        if name.startswith(REPORT):
            report = (self._records.reports or {}).get(name.removeprefix(REPORT))
            return None if report is None else self._by_run(report)
        if name.endswith(BY_STEP):
            return getattr(self, name.removesuffix(BY_STEP))(by_step=True) if self._has_steps else None
        return getattr(self, name)()

    # Totals and bounds

    def regret(self) -> np.ndarray:
        totals = self._reading.totals
        regret = self._by_run(np.add(totals.regret, totals.regret_error, dtype=np.float64))
        return _converted(regret, self._models.span)

    def upper(self) -> np.ndarray:
        return _converted(self._by_run(self._reading.bounds.upper), self._models.span, self._models.offset[..., 0])

    def lower(self) -> np.ndarray:
        return _converted(self._by_run(self._reading.bounds.lower), self._models.span, self._models.offset[..., 0])

    def violations(self) -> np.ndarray:
        return self._if_bounded(self._reading.totals.violations)

    def first_violation(self) -> np.ndarray:
        return self._if_bounded(self._reading.totals.first_violation)

    def worst_violation(self) -> np.ndarray:
        return self._models.span * self._if_bounded(self._reading.totals.worst_violation)

    def plans(self) -> np.ndarray:
        return self._by_run(self._reading.plans)

    def episode_regret(self) -> np.ndarray:
        return _converted(self._by_run(self._records.regret), self._models.span)

    def switches(self) -> np.ndarray:
        return self._by_run(self._records.switches)

    # Certificates and stopping

    def mistakes(self) -> np.ndarray:
        return self._by_run(self._records.thresholds.mistakes)

    def certified_at(self) -> np.ndarray | None:
        episode = self._by_run(self._records.thresholds.certified_at)
        return np.where(episode == 0, np.inf, episode) if self._has_certificate else None

    def certificate(self) -> np.ndarray | None:
        return self._models.span * self._by_run(self._records.certificate) if self._has_certificate else None

    def simple_regret(self) -> np.ndarray:
        return self._models.span * self._by_run(self._records.simple_regret)

    def stopped_at(self) -> np.ndarray:
        episode = self._by_run(self._records.stopped_in)
        return np.where(episode == 0, np.inf, episode - 1)

    # The plan

    def upper_values(self) -> np.ndarray:
        return self._values(self._plan[0].upper)

    def lower_values(self) -> np.ndarray:
        return self._values(self._plan[0].lower)

    def policy(self) -> np.ndarray:
        policy = self._by_run(self._plan[1], self._plan[1].dtype)
        return policy.argmax(axis=-1) if is_random(policy) else policy

    def action_probabilities(self) -> np.ndarray:
        policy = self._by_run(self._plan[1], self._plan[1].dtype)
        return policy if is_random(policy) else policy[..., None] == np.arange(self._models.shape.actions)

    # The counts

    def visits(self, by_step: bool = False) -> np.ndarray:
        return _steps_if(by_step, self._statistics(by_step).visits)

    def transitions(self, by_step: bool = False) -> np.ndarray:
        return _steps_if(by_step, self._statistics(by_step).transitions)

    def mean_reward(self, by_step: bool = False) -> np.ndarray:
        span, low = (unit[..., None, None, None] for unit in (self._models.span, self._models.low))
        return _steps_if(by_step, span * self._statistics(by_step).moments[0] + low)

    def reward_variance(self, by_step: bool = False) -> np.ndarray:
        return _steps_if(by_step, self._models.span[..., None, None, None] ** 2 * self._statistics(by_step).moments[1])

    def regret_by_pair(self) -> np.ndarray:
        models = self._models
        visits = _Statistics(models, self._flat(self._records.by_step), pooled=False).visits
        return models.span[..., None, None, None] * models.by_run(models.tables.gaps) * visits

    def reward(self) -> np.ndarray:
        """Sum the discounted returns, with their terminal rewards."""
        models, counts = self._models, self._counts
        episodes = self._stops if self._records.stopped_in is None else np.minimum(self._stops, self.stopped_at())
        least = models.offset[..., 0] * episodes
        if not models.shape.discounted:
            return models.span * self._by_step.paid.sum(axis=-1) + least
        if counts.outcomes.shape[2] < models.shape.horizon:
            counts = self._flat(self._records.by_step)
        tables: Any = models.tables
        paid = (models.by_run(tables.weight) * _Statistics(models, counts, pooled=False).paid).sum(axis=-1)
        last_successor = models.listed(tables.successor)[:, :, -1]
        terminal = np.take_along_axis(models.by_run(tables.terminal_value), last_successor, axis=-1)
        final_weight = models.by_run(tables.weight[:, -1] * tables.discount)
        return models.span * (paid + final_weight * (counts.outcomes[:, :, -1] * terminal).sum(axis=-1)) + least

    @property
    def _plan(self) -> Any:
        return self._reading.plan

    @cached_property
    def _counts(self) -> _FlatCounts:
        return self._flat(self._reading.counts)  # type: ignore[arg-type]

    @cached_property
    def _pooled(self) -> _Statistics:
        return _Statistics(self._models, self._counts, pooled=True)

    @cached_property
    def _by_step(self) -> _Statistics:
        return _Statistics(self._models, self._counts, pooled=False)

    def _statistics(self, by_step: bool) -> _Statistics:
        return self._by_step if by_step else self._pooled

    def _flat(self, counts: Counts) -> _FlatCounts:
        outcomes = self._by_run(counts.outcomes)
        outcomes = outcomes.reshape(*outcomes.shape[:2], -1, self._models.shape.entries)
        return _FlatCounts(outcomes, [self._by_run(each).reshape(*outcomes.shape[:3], -1) for each in counts.tallies])

    def _values(self, bound: Any) -> np.ndarray:
        return _converted(self._by_run(bound), self._models.scale[..., None], self._models.offset[..., None])

    def _if_bounded(self, total: Any) -> np.ndarray:
        """Give a total of violations, or NaN for an agent that keeps neither bound."""
        lower, upper = self._reading.bounds
        unbounded = np.isnan(upper)
        return self._by_run(np.where(unbounded & np.isnan(lower), np.nan, total) if unbounded.any() else total)

    def _by_run(self, rows: Any, dtype: Any = np.float64) -> np.ndarray:
        """Copy an array [checkpoint, tile, ..., lane] to a new one [run, checkpoint, ...]."""
        by_lane = np.moveaxis(rows, (1, -1), (0, 1)).astype(dtype, order="C")
        return by_lane.reshape(-1, *by_lane.shape[2:])[self._lanes]


def _converted(values: np.ndarray, scale: np.ndarray, offset: np.ndarray | None = None) -> np.ndarray:
    """Convert values to the models' own units, in place. Most models need no pass over them."""
    if (scale != 1).any():
        values *= scale
    if offset is not None and offset.any():
        values += offset
    return values


def _steps_if(by_step: bool, values: np.ndarray) -> np.ndarray:
    return values if by_step else values[:, :, 0]
