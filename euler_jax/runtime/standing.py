"""The arrays that can be recorded, read from the state of a batch."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from euler_jax.engine.rewards import LAWS
from euler_jax.engine.rules import is_random
from euler_jax.engine.state import Runs
from euler_jax.mdp import MDP
from euler_jax.results.variables import REPORT
from euler_jax.runtime.packing import Job, Packed


class Standing:
    """A batch after some episodes. Each method gives the variable of its name as [tile, lane, ...], in users' units.

    What the counts say is pooled over the steps, and worked out with the model's float64 rewards.
    """

    def __init__(self, job: Job, packed: Packed, episodes: int, runs: Runs) -> None:
        distinct, self._owner = np.unique(packed.runs[1], return_inverse=True)
        self._mdps, self._episodes, self._runs = [job.mdps[index] for index in distinct], episodes, runs
        self._batch = packed.batch
        self._model, self._law = self._mdps[0], LAWS[self._mdps[0].reward_noise]  # all have one shape
        self._low, self._span = np.moveaxis(
            self._by_lane(lambda mdp: (mdp.reward_range.low, mdp.reward_range.span)), -1, 0
        )

    def upper_values(self) -> np.ndarray:
        return self._values(self._plan[0].upper)

    def lower_values(self) -> np.ndarray:
        return self._values(self._plan[0].lower)

    def policy(self) -> np.ndarray:
        policy = _lanes_first(self._plan[1])
        return policy.argmax(axis=-1) if is_random(policy) else policy

    def action_probabilities(self) -> np.ndarray:
        policy = _lanes_first(self._plan[1])
        return policy if is_random(policy) else policy[..., None] == np.arange(self._model.actions)

    def visits(self) -> np.ndarray:
        return self._counts.sum(axis=-1)

    def transitions(self) -> np.ndarray:
        counts, successor = self._counts, self._listed(lambda mdp, pad: pad(mdp.outcomes.successor))
        transitions = np.zeros((*counts.shape[:-1], self._model.states), np.int64)
        np.add.at(transitions, (*np.indices(counts.shape, sparse=True)[:-1], successor), counts)
        return transitions

    def mean_reward(self) -> np.ndarray:
        return self._span[..., None, None] * self._moments[0] + self._low[..., None, None]

    def reward_variance(self) -> np.ndarray:
        return self._span[..., None, None] ** 2 * self._moments[1]

    def reward(self) -> np.ndarray:
        paid = self._law.paid(self._counts * self._rewards, self._parameters, *self._tallies)
        return self._span * paid.sum(axis=(2, 3, 4)) + self._low * self._model.horizon * self._episodes

    def episode_regret(self) -> np.ndarray:
        return self._span * self._runs.records.regret

    def switches(self) -> np.ndarray:
        return np.asarray(self._runs.records.switches)

    def regret_by_pair(self) -> np.ndarray:
        gaps = self._span[..., None, None, None] * self._batch.constants.tables.gaps[self._batch.owner]
        return gaps * _lanes_first(self._runs.records.by_step.outcomes).sum(axis=-1)

    def reports(self) -> dict[str, np.ndarray]:
        return {REPORT + name: _lanes_first(array) for name, array in (self._runs.records.reports or {}).items()}

    @property
    def _plan(self) -> Any:
        return self._runs.plan

    def _values(self, bound: Any) -> np.ndarray:
        steps_left = np.arange(self._model.horizon, 0, -1)[:, None]
        return self._span[..., None, None] * _lanes_first(bound) + self._low[..., None, None] * steps_left

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Of each pair's rescaled rewards; NaN before its first visit."""
        counts, visits, law = self._counts, self.visits(), self._law
        divisor = np.where(visits, visits, np.nan)
        mean = (counts * self._rewards).sum(axis=-1) / divisor
        deviation = self._rewards - mean[..., None]
        terms = law.terms(counts, deviation, self._parameters, *self._tallies) if law.by_outcome else self._tallies
        variance = (counts * deviation**2).sum(axis=-1) / divisor
        return law.moments(mean, variance, visits, divisor, *(term.sum(axis=-1) for term in terms))

    @cached_property
    def _counts(self) -> np.ndarray:
        return self._pooled(self._runs.counts.outcomes)

    @cached_property
    def _tallies(self) -> list[np.ndarray]:
        return [
            self._pooled(each if self._law.by_outcome else each[..., None, :]) for each in self._runs.counts.tallies
        ]

    @cached_property
    def _rewards(self) -> np.ndarray:
        return self._listed(_rescaled)

    @cached_property
    def _parameters(self) -> np.ndarray | None:
        if not self._law.by_outcome:
            return None
        sd = self._by_lane(lambda mdp: mdp.reward_sd / mdp.reward_range.span)
        return self._law.parameter(sd[..., None, None, None], self._rewards, np.float64)

    def _pooled(self, counts: Any) -> np.ndarray:
        counts = _lanes_first(counts).astype(np.int64)
        return counts.sum(axis=2) if counts.ndim == 6 and not self._model.stage_dependent else _one_list(counts)

    def _listed(self, table: Callable[[MDP, Callable[[np.ndarray], np.ndarray]], Any]) -> np.ndarray:
        """A quantity of each lane's outcomes. `table` gets the model, and the function that pads its lists."""
        width = self._runs.counts.outcomes.shape[-2]
        return _one_list(self._by_lane(lambda mdp: table(mdp, lambda values: mdp.outcomes.padded(values, width))))

    def _by_lane(self, of_model: Callable[[MDP], Any]) -> np.ndarray:
        return np.array([of_model(mdp) for mdp in self._mdps])[self._owner]


def _rescaled(mdp: MDP, pad: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    return pad(mdp.reward_range.rescale(mdp.outcomes.reward))


def _one_list(table: np.ndarray) -> np.ndarray:
    """As [tile, lane, state, action, outcome], with the outcomes of all steps in one list."""
    return table if table.ndim == 5 else np.moveaxis(table, 2, -2).reshape(*table.shape[:2], *table.shape[3:5], -1)


def _lanes_first(array: Any) -> np.ndarray:
    return np.moveaxis(array, -1, 1)
