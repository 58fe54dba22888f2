"""Compute the exact values of an optimal policy or of a given one, by backward induction in float64."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Generic, TypeVar, overload

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike, NDArray

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.mdp.batch import MDPBatch, stacked
from euler_jax.mdp.model import MDP, require_mdp
from euler_jax.mdp.names import describe_pair
from euler_jax.mdp.outcomes import ROUNDING_BELOW_ZERO, SUM_TOLERANCE, sums_to_one
from euler_jax.mdp.stack import Stack

Number = TypeVar("Number", float, NDArray[np.float64])  # a float for one model, and an array for a batch
Probabilities = Float[np.ndarray, "horizon states actions"]
_NAMED_AXES: tuple[str, ...] = ("step", "state", "action")


@dataclass(frozen=True, eq=False)
class Solution(Generic[Number]):
    """Optimal values and actions, in the model's own reward units. For a batch, each field has a leading axis.

    Attributes:
        values: V*, as seen from step 0: row t is weighed by discount^t. The last row is the terminal reward, or 0.
        start_value: V* at the first step, averaged over the start distribution.
        policy: The lowest optimal action that is available.

    Example:
        >>> import euler_jax as ej
        >>> solution = ej.solve(ej.envs.chain(states=3))
        >>> solution.values.shape, solution.policy[0].tolist()
        ((4, 3), [1, 1, 1])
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


def worst_values(models: Stack) -> Float[np.ndarray, "models states"]:
    """Compute the least value of any policy from each first state, in the units that agents see."""
    rewards, negated = models.rescaled_rewards, -models.rescaled_terminal_reward

    @lru_cache(1)
    def tables(layer: int) -> tuple[Any, ...]:
        outcomes, entries = models.outcomes.layer(layer)
        return outcomes.matrix(outcomes.probability), outcomes.expect(rewards[entries])

    for step in reversed(range(models.horizon)):
        transitions, mean_rewards = tables(step % models.outcomes.layers)
        losses = (transitions @ (models.discount[:, None] * negated).ravel()).reshape(mean_rewards.shape)
        losses -= mean_rewards
        if models.available is not None:
            losses[~(models.available[:, step] if models.available.ndim == 4 else models.available)] = -np.inf
        negated = max_over_actions(losses)
    return -negated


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


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The values and occupancy measure of a policy, in the model's own reward units. Row t has H - t steps to go.

    Attributes:
        values: As seen from step 0: row t is weighed by discount^t. The last row is the terminal reward, or 0.
        start_value: The value at the first step, averaged over the start distribution.
        occupancy: The probability of each state and action at each step. It is not discounted: each step sums to 1.

    Example:
        >>> import euler_jax as ej
        >>> always_left = [0] * 6
        >>> ej.evaluate(ej.envs.river_swim(), always_left).occupancy[0, 0].tolist()
        [1.0, 0.0]
    """

    values: Float[np.ndarray, "horizon+1 states"]
    start_value: float
    occupancy: Probabilities


def evaluate(mdp: MDP, policy: ArrayLike) -> Evaluation:
    """Compute the exact values of a policy by backward induction, and its occupancy measure.

    Args:
        mdp: The model.
        policy: Actions [S] or [H, S], or probabilities [S, A] or [H, S, A]. Integers on two axes are always actions.
            A DataArray, such as one run's `policy` in a result, is read by the names of its dimensions.

    Returns:
        The value of each step and state, the value at the start, and the occupancy measure.

    Example:
        >>> import euler_jax as ej
        >>> always_left = [0] * 6
        >>> round(ej.evaluate(ej.envs.river_swim(), always_left).start_value, 3)
        0.1
    """
    require_mdp("evaluate", mdp)
    size = 8 * mdp.horizon * mdp.states * (3 * mdp.actions + 2)
    checks.memory("the evaluation", size, "use a shorter horizon or fewer states")
    chances = _probabilities(mdp, policy)
    _check_available(mdp, chances)

    @lru_cache(1)
    def tables(layer: int) -> tuple[Any, ...]:
        outcomes, _ = mdp.outcomes.layer(layer)
        transitions = outcomes.matrix(outcomes.probability)
        return transitions, transitions.T, outcomes.expect(outcomes.reward)

    weight = mdp.stack.weights[0]
    values = np.empty((mdp.horizon + 1, mdp.states))
    values[-1] = 0 if mdp.terminal_reward is None else weight[-1] * mdp.terminal_reward
    for step in reversed(range(mdp.horizon)):
        transitions, _, mean_rewards = tables(step % mdp.outcomes.layers)
        action_values = weight[step] * mean_rewards + (transitions @ values[step + 1]).reshape(mean_rewards.shape)
        values[step] = (chances[step] * action_values).sum(axis=1)

    occupancy, here = np.empty(chances.shape), mdp.start
    for step in range(mdp.horizon):
        _, arrivals, _ = tables(step % mdp.outcomes.layers)
        occupancy[step] = here[:, None] * chances[step]
        here = arrivals @ occupancy[step].ravel()
    return Evaluation(values, float(mdp.start @ values[0]), occupancy)


def _probabilities(mdp: MDP, policy: Any) -> Probabilities:
    """Validate a policy in any form, and return the probability of each action at each step."""
    full = horizon, states, actions = mdp.horizon, mdp.states, mdp.actions
    if hasattr(policy, "dims"):
        table, is_random = _by_name(mdp, policy)
    else:
        table = _array(policy)
        is_random = _holds_probabilities(mdp, table)
    if table.shape not in ((full, full[1:]) if is_random else (full[:2], (states,))):
        raise InputError(
            f"policy has shape {table.shape}; for {mdp.label} it must be actions, {(states,)} or {(horizon, states)}, "
            f"or probabilities as floats, {(states, actions)} or {full}"
        )
    if not is_random:
        chosen = checks.wholes("policy", table, most=actions - 1)
        return np.broadcast_to((chosen[..., None] == np.arange(actions)).astype(np.float64), full)
    chances = checks.floats("policy", table)
    in_range = (chances >= -ROUNDING_BELOW_ZERO) & (chances <= 1 + SUM_TOLERANCE)
    checks.entries("policy", chances, in_range, "a probability must be a number from 0 to 1")
    chances = np.maximum(chances, 0)
    totals = chances.sum(axis=-1)
    checks.entries("the sum of policy", totals, sums_to_one(totals, SUM_TOLERANCE), "divide each row by its sum")
    return np.broadcast_to(chances / totals[..., None], full)


def _array(policy: Any) -> NDArray[Any]:
    if hasattr(policy, "policy"):
        raise InputError(f"policy is a {type(policy).__name__}; pass the array that it holds, such as its .policy")
    numbers = checks.floats("policy", policy)
    # Asking np.ma finds masked rows inside a list too.
    if (hidden := np.ma.getmaskarray(np.ma.asarray(policy))).any():
        place = checks.place("policy", np.argwhere(hidden)[0])
        raise InputError(f"{place} is masked, but a policy needs every entry; fill it in, as with .filled(0)")
    return given if (given := np.asarray(policy)).dtype.kind in "iu" else numbers


def _holds_probabilities(mdp: MDP, table: NDArray[Any]) -> bool:
    """Tell probabilities from actions. The shape decides, except where H = S = A, when the entries must."""
    if table.shape != (mdp.states, mdp.actions) or table.dtype.kind != "f":
        return table.ndim == 3
    if table.shape != (mdp.horizon, mdp.states) or (table != np.floor(table)).any():
        return True
    if (table.sum(axis=1) == 1).all():
        raise InputError(
            f"policy has shape {table.shape}, and could be actions [H, S] or probabilities [S, A]; pass actions as "
            f"integers, with .astype(int), or probabilities with shape {(mdp.horizon, *table.shape)}"
        )
    return False


def _by_name(mdp: MDP, policy: Any) -> tuple[NDArray[Any], bool]:
    """Return a DataArray's entries in the order (step, state, action), and whether they are probabilities."""
    if "state" not in policy.dims:
        raise InputError(f"policy has the dimensions {policy.dims}; name them from {_NAMED_AXES}, or pass its .values")
    others = [name for name in policy.dims if name not in _NAMED_AXES]
    if several := [name for name in others if policy.sizes[name] != 1]:
        example = ", ".join(f"{name}={-1 if name == 'episode' else 0}" for name in several)
        raise InputError(f"policy holds several policies; select one, as with .isel({example})")
    sizes = dict(zip(_NAMED_AXES, (mdp.horizon, mdp.states, mdp.actions), strict=True))
    axes = [name for name in _NAMED_AXES if name in policy.dims]
    table = policy.squeeze(others).transpose(*axes).values
    # A result pads smaller instances, with NaN or -1.
    own = table[tuple(slice(sizes[name]) for name in axes)]
    filled, own_filled = ((checks.floats("policy", each) >= 0).sum() for each in (table, own))
    return own if filled == own_filled else table, "action" in axes


def _check_available(mdp: MDP, chances: Probabilities) -> None:
    if mdp.available is not None and (wrong := (chances > 0) & ~mdp.available).any():
        step, state, action = map(int, np.unravel_index(wrong.argmax(), wrong.shape))
        offered = np.flatnonzero(np.broadcast_to(mdp.available, wrong.shape)[step, state]).tolist()
        raise InputError(
            f"policy gives probability {chances[step, state, action]:.6g} to "
            f"{describe_pair(mdp.state_names, mdp.action_names, step, state, action)}, which is unavailable; "
            f"choose there from the actions {offered!r:.60}"
        )
