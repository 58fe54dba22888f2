"""The exact solution of a model, by backward induction in float64."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from euler_jax import checks
from euler_jax.mdp.model import MDP, require_mdp
from euler_jax.mdp.played import final_values, weights


@dataclass(frozen=True, eq=False)
class Solution:
    """Optimal values and actions, in the model's own reward units. Row t has H - t steps to go.

    Attributes:
        values: V*, as seen from step 0: row t is weighed by discount^t. The last row is the terminal reward, or 0.
        start_value: V* at the first step, averaged over the start distribution.
        policy: The lowest optimal action that is available.
    """

    values: Float[np.ndarray, "horizon+1 states"]
    start_value: float
    policy: Int[np.ndarray, "horizon states"]


def solve(mdp: MDP) -> Solution:
    """Find the optimal values and an optimal policy."""
    require_mdp("solve", mdp)
    checks.memory("the solution", 16 * mdp.horizon * mdp.states, "use a shorter horizon or fewer states")
    values = np.zeros((mdp.horizon + 1, mdp.states))
    values[-1] = final_values(mdp)
    policy = np.zeros((mdp.horizon, mdp.states), np.int64)
    for step, best, gaps in induction(mdp, mdp.outcomes.reward):
        values[step], policy[step] = best, gaps.argmin(axis=1)
    return Solution(values, float(mdp.start @ values[0]), policy)


def induction(
    mdp: MDP, rewards: Float[np.ndarray, " outcomes"]
) -> Iterator[tuple[int, Float[np.ndarray, " states"], Float[np.ndarray, "states actions"]]]:
    """From the last step to the first: the step, V*(s) and the gaps V*(s) - Q*(s, a), for these rewards.

    A gap no larger than the rounding error of its own computation is 0, so that every optimal action is free. That of
    an unavailable pair is infinite. A terminal reward stays in the model's units, whatever those of `rewards`.
    """
    # Rounding grows with the terms of a sum. Where rewards of both signs cancel, those are larger than the value.
    values, weight = final_values(mdp), weights(mdp)
    cancel, sizes = min(rewards.min(), values.min()) < 0 < max(rewards.max(), values.max()), np.abs(values)
    shape = mdp.horizon, mdp.states, mdp.actions
    available = None if mdp.available is None else np.broadcast_to(mdp.available, shape)

    @lru_cache(1)
    def tables(layer: int) -> tuple[Any, ...]:
        outcomes, own = mdp.outcomes.layer(layer)
        mean_sizes = outcomes.expect(np.abs(rewards[own])) if cancel else None
        return outcomes.matrix(outcomes.probability), outcomes.expect(rewards[own]), mean_sizes

    for step in reversed(range(mdp.horizon)):
        transitions, mean_rewards, mean_sizes = tables(step % mdp.outcomes.layers)
        action_values = weight[step] * mean_rewards + (transitions @ values).reshape(mean_rewards.shape)
        if available is not None:
            action_values[~available[step]] = -np.inf
        values = action_values.max(axis=1)
        gaps = values[:, None] - action_values
        if mean_sizes is None:
            sizes = np.abs(values)
        else:
            action_sizes = weight[step] * mean_sizes + (transitions @ sizes).reshape(mean_rewards.shape)
            sizes = np.where(gaps == 0, action_sizes, 0).max(axis=1)
        rounding = 4 * np.finfo(np.float64).eps * (mdp.horizon - step) * sizes
        yield step, values, np.where(gaps > rounding[:, None], gaps, 0.0)
