"""Measure how well the model that a run has learnt serves for planning with rewards that the run never saw."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from jaxtyping import Float
from numpy.typing import ArrayLike

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.mdp import MDP, solve
from euler_jax.mdp.model import require_mdp
from euler_jax.stats.runs import numbered

_PAIR_DIMS = ("state", "action", "next_state")
_CHUNK_ENTRIES = 2**22  # runs are planned in groups whose temporaries have about this many entries


def planning_error(result: xr.Dataset, mdp: MDP | Iterable[MDP], rewards: ArrayLike) -> xr.DataArray:
    """Plan for each reward function in the model that each run has learnt, and compute the loss in the true model.

    This is the measure of reward-free exploration. The learnt model has the empirical transition frequencies, by step
    where the run kept its counts by step. A pair that was never visited leads to every state with equal probability,
    and ties go to the lowest action. The horizon, start, discount and available actions are those of `mdp`. Its own
    rewards, including any terminal reward, play no part.

    Args:
        result: A result of `simulate` with `record="transitions"`, or a selection from one.
        mdp: The true model, which selects its own instance of the result; or one model for each instance, in order.
        rewards: M reward functions, as means of shape [M, S, A] or [M, H, S, A], in any units.

    Returns:
        The optimal start value less the exact value of the planned policy, over the result's (agent, instance, seed,
        episode) and a last dimension `reward` of length M. It is NaN for a missing run.

    Example:
        >>> import numpy as np, euler_jax as ej
        >>> mdp = ej.envs.chain(states=3)
        >>> result = ej.simulate(ej.agents.Euler(), mdp, 1000, seeds=2, record="transitions", progress=False)
        >>> rewards = np.random.default_rng(0).random((5, 3, 2))
        >>> ej.planning_error(result, mdp, rewards).dims
        ('agent', 'instance', 'seed', 'episode', 'reward')
    """
    if not isinstance(result, xr.Dataset):
        raise InputError(f"result is a {type(result).__name__}; pass the whole Dataset that simulate returned")
    if "transitions" not in result:
        raise InputError("result holds no counts of transitions; simulate with record='transitions'")
    if missing := [dim for dim in _PAIR_DIMS if dim not in result["transitions"].dims]:
        raise InputError(f"result has no dimension {missing[0]!r}; pass the counts of every state and action")
    if "instance" not in result.dims:
        return planning_error(result.expand_dims("instance"), mdp, rewards).squeeze("instance")
    labels = result["instance"].values.tolist()
    if isinstance(mdp, MDP) and len(labels) > 1:
        if labels.count(mdp.label) != 1:
            raise InputError(
                f"result has {len(labels):,} instances, and {mdp.label} is not the label of exactly one; "
                "select it with result.sel(instance=...), or pass a model for each instance"
            )
        result = result.isel(instance=[labels.index(mdp.label)])
    mdps: list[Any] = list(mdp) if isinstance(mdp, Iterable) else [mdp]
    for each in mdps:
        require_mdp("planning_error", each)
    if len(mdps) != result.sizes["instance"]:
        raise InputError(f"result has {len(labels):,} instances and mdp has {len(mdps):,} models; pass one for each")
    table = checks.floats("rewards", rewards)
    checks.entries("rewards", table, np.isfinite(table), "it must be a finite number")
    instances = [result.isel(instance=[index]) for index in range(len(mdps))]
    for instance, each in zip(instances, mdps, strict=True):
        _check(instance, each, table)
    errors = [_errors(instance, each, table) for instance, each in zip(instances, mdps, strict=True)]
    joined = xr.concat(errors, "instance", coords="minimal", compat="override", join="exact")
    return joined.rename("planning_error").assign_attrs(long_name="loss of planning in the learnt model")


def _check(result: xr.Dataset, mdp: MDP, rewards: Float[np.ndarray, "..."]) -> None:
    """Refuse rewards of the wrong shape, and a result of one instance that was not made on this model."""
    sizes = mdp.horizon, mdp.states, mdp.actions
    if rewards.shape[1:] not in (sizes, sizes[1:]) or not len(rewards):
        raise InputError(
            f"rewards has shape {rewards.shape}; for {mdp.label} it must be [M, S, A] = (M, {sizes[1]}, {sizes[2]}) "
            f"or [M, H, S, A] = (M, {', '.join(map(str, sizes))}). For one reward function, pass rewards[None]"
        )
    own = dict(zip(("horizon", "states", "actions"), sizes, strict=True)) | {"optimal_value": solve(mdp).start_value}
    for name, value in own.items():
        found = result[name].item() if name in result.coords else value
        if not math.isnan(found) and not math.isclose(found, value, rel_tol=1e-6, abs_tol=1e-6 * mdp.reward_range.span):
            raise InputError(
                f"the runs on {result['instance'].item()} have {name} = {found:.7g}, and {mdp.label} has {value:.7g}; "
                "pass the model that was simulated"
            )
    if mdp.stage_dependent and not any("step" in result[name].dims for name in _count_names(result)):
        raise InputError(f"{mdp.label} is stage-dependent, but the counts in result are not by step; simulate again")


def _count_names(result: xr.Dataset) -> list[str]:
    return [name for name in ("transitions", "transitions_by_step") if name in result]


def _errors(result: xr.Dataset, mdp: MDP, rewards: Float[np.ndarray, "..."]) -> xr.DataArray:
    """Compute the errors on one instance. A run that has counts by step is planned with those."""
    errors: Any = None
    for name in _count_names(result):
        counts = result[name]
        own = {"step": mdp.horizon, "state": mdp.states, "action": mdp.actions, "next_state": mdp.states}
        own = {dim: size for dim, size in own.items() if dim in counts.dims}
        counts = numbered(counts, own, mdp.label).transpose(..., *own)
        runs = counts.isel(dict.fromkeys(own, 0), drop=True)
        table = counts.values.reshape(runs.size, own.get("step", 1), mdp.states * mdp.actions, mdp.states)
        losses = _losses(table, mdp, rewards).reshape(*runs.shape, len(rewards))
        found = xr.DataArray(losses, runs.coords, (*runs.dims, "reward")).assign_coords(reward=np.arange(len(rewards)))
        errors = found if errors is None else found.fillna(errors)
    return errors


def _losses(
    counts: Float[np.ndarray, "runs layers pairs states"], mdp: MDP, rewards: Float[np.ndarray, "..."]
) -> Float[np.ndarray, "runs rewards"]:
    """Plan in each run's model, and add up the true gaps of its policy, so that an optimal one loses exactly 0."""
    horizon, states, actions, count = mdp.horizon, mdp.states, mdp.actions, len(rewards)
    shape = horizon, states, actions, count
    checks.memory("planning for these rewards", 16 * math.prod(shape), "pass fewer at a time")
    allowed = np.True_ if mdp.available is None else mdp.available[..., None]
    pays = np.broadcast_to(np.where(allowed, np.moveaxis(rewards, 0, -1), -np.inf), shape)
    true = np.broadcast_to(mdp.to_arrays()[0], (horizon, states, actions, states))

    gaps, values = np.empty(shape), np.zeros((states, count))
    for step in reversed(range(horizon)):
        action_values = pays[step] + mdp.discount * (true[step] @ values)
        values = action_values.max(axis=1)
        gaps[step] = values[:, None] - action_values

    # Actions whose values differ only by the rounding of their sums are tied.
    rounding = 4 * np.finfo(np.float64).eps * horizon**2 * np.abs(rewards).reshape(count, -1).max(axis=1)
    losses = np.full((len(counts), count), np.nan)
    recorded = np.flatnonzero(~np.isnan(counts[:, 0, 0, 0]))
    size = max(1, _CHUNK_ENTRIES // (states * actions * (count + states)))
    for runs in np.split(recorded, range(size, len(recorded), size)):
        values = loss = np.zeros((len(runs), states, count))
        for step in reversed(range(horizon)):
            seen = counts[runs, step % counts.shape[1]]
            visits = seen.sum(axis=-1, keepdims=True)
            learnt = np.where(visits > 0, seen / np.maximum(visits, 1), 1 / states)
            action_values = pays[step] + mdp.discount * (learnt @ values).reshape(len(runs), *shape[1:])
            action_losses = gaps[step] + mdp.discount * (true[step] @ loss[:, None])
            values = action_values.max(axis=2)
            chosen = (action_values >= (values - rounding)[:, :, None]).argmax(axis=2, keepdims=True)
            loss = np.take_along_axis(action_losses, chosen, axis=2)[:, :, 0]
        losses[runs] = mdp.start @ loss
    return losses
