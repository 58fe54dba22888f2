"""The exact solution of a model, by backward induction in float64."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Generic, TypeVar, overload

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import NDArray

from euler_jax import checks
from euler_jax.mdp.batch import MDPBatch, stacked
from euler_jax.mdp.model import MDP
from euler_jax.mdp.stack import Stack

Number = TypeVar("Number", float, NDArray[np.float64])  # a float for one model, and an array for a batch


@dataclass(frozen=True, eq=False)
class Solution(Generic[Number]):
    """Optimal values and actions, in the model's own reward units. For a batch, each field has a leading axis.

    Attributes:
        values: V*, as seen from step 0: row t is weighed by discount^t. The last row is the terminal reward, or 0.
        start_value: V* at the first step, averaged over the start distribution.
        policy: The lowest optimal action that is available.
    """

    values: Float[np.ndarray, "*models horizon+1 states"]
    start_value: Number
    policy: Int[np.ndarray, "*models horizon states"]


@overload
def solve(mdp: MDP) -> Solution[float]: ...
@overload
def solve(mdp: MDPBatch) -> Solution[NDArray[np.float64]]: ...
def solve(mdp: MDP | MDPBatch) -> Solution[Any]:
    """Compute the optimal values and an optimal policy by backward induction.

    Args:
        mdp: A model, or a batch of models.

    Returns:
        The optimal value of each step and state, the optimal value at the start, and an optimal policy.

    Example:
        >>> import euler_jax as ej
        >>> round(ej.solve(ej.envs.river_swim()).start_value, 6)
        3.397264
    """
    models = stacked("solve", mdp)
    shape = len(models), models.horizon, models.states
    checks.memory("the solution", 16 * np.prod(shape, dtype=float), "use a shorter horizon or fewer states")
    values = np.empty((len(models), models.horizon + 1, models.states))
    policy = np.empty(shape, np.int64)
    values[:, -1] = models.terminal_reward
    for members, chunk in models.chunks():
        for step, best, gaps in induction(chunk):
            values[members, step] = best
            policy[members, step] = gaps.argmin(axis=-1)
        values[members] *= chunk.weights[..., None]
    start_values = at_start(models, values[:, 0])
    if isinstance(mdp, MDP):
        return Solution(values[0], float(start_values[0]), policy[0])
    return Solution(values, start_values, policy)


def at_start(models: Stack, values: Float[np.ndarray, "models states"]) -> Float[np.ndarray, " models"]:
    """Average each model's first-step values over its start distribution."""
    return np.vecdot(models.start, values)


def induction(
    models: Stack, *, rescaled: bool = False
) -> Iterator[tuple[int, Float[np.ndarray, "models states"], Float[np.ndarray, "models states actions"]]]:
    """Yield the step, V*(s) and the gaps V*(s) - Q*(s, a), from the last step to the first.

    Values are discounted to their own step, not to step 0. A gap no larger than the rounding error of its own
    computation is 0, so that every optimal action is free. The gap of an unavailable pair is infinite.

    Args:
        models: The models to solve.
        rescaled: Whether to work in the units that agents see, and not in each model's own.
    """
    rewards = models.rescaled_rewards if rescaled else models.outcomes.reward
    values = models.rescaled_terminal_reward if rescaled else models.terminal_reward
    shape = len(models), models.states, models.actions
    discount = models.discount[:, None, None]
    # Rounding grows with the terms of a sum. Where rewards of both signs cancel, those are larger than the value.
    some_negative = (models.outcomes.reduce_by_model(np.minimum, rewards) < 0) | (values.min(axis=1) < 0)
    some_positive = (models.outcomes.reduce_by_model(np.maximum, rewards) > 0) | (values.max(axis=1) > 0)
    cancels = some_negative & some_positive
    sizes = np.abs(values)

    @lru_cache(1)
    def tables(layer: int) -> tuple[Any, ...]:
        outcomes, entries = models.outcomes.layer(layer)
        mean_sizes = outcomes.expect(np.abs(rewards[entries])) if cancels.any() else None
        return outcomes.matrix(outcomes.probability), outcomes.expect(rewards[entries]), mean_sizes

    for step in reversed(range(models.horizon)):
        transitions, mean_rewards, mean_sizes = tables(step % models.outcomes.layers)
        action_values = mean_rewards + discount * (transitions @ values.ravel()).reshape(shape)
        if models.available is not None:
            by_step = models.available.ndim == 4
            action_values[~(models.available[:, step] if by_step else models.available)] = -np.inf
        values = max_over_actions(action_values)
        gaps = values[..., None] - action_values
        if mean_sizes is None:
            sizes = np.abs(values)
        else:
            action_sizes = mean_sizes + discount * (transitions @ sizes.ravel()).reshape(shape)
            sizes = np.where(cancels[:, None], max_over_actions(np.where(gaps == 0, action_sizes, 0)), np.abs(values))
        rounding = 4 * np.finfo(np.float64).eps * (models.horizon - step) * sizes
        yield step, values, np.where(gaps > rounding[..., None], gaps, 0.0)


def max_over_actions(table: NDArray[Any]) -> NDArray[Any]:
    """Take the maximum over the last axis. NumPy is many times slower along a short last axis than along the first."""
    return np.ascontiguousarray(table.transpose(2, 0, 1)).max(axis=0)


def reachable_states(models: Stack) -> Bool[np.ndarray, "models horizon states"]:
    """Tell whether some policy is in each state at each step with positive probability, however small."""

    @lru_cache(1)
    def arrivals(layer: int) -> Any:
        outcomes, _ = models.outcomes.layer(layer)
        return outcomes.matrix(np.ones(len(outcomes.successor))).T

    reached = np.empty((len(models), models.horizon, models.states), bool)
    reached[:, 0] = models.start > 0
    for step in range(1, models.horizon):
        departures = np.repeat(reached[:, step - 1], models.actions)
        reached[:, step] = (arrivals((step - 1) % models.outcomes.layers) @ departures).reshape(len(models), -1) > 0
        if not models.stage_dependent and (reached[:, step] == reached[:, step - 1]).all():
            reached[:, step:] = reached[:, step, None]
            break
    return reached
