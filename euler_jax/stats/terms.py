"""The four terms into which equation 6 of Zanette and Brunskill (2019) splits an episode's regret."""

import json
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from euler_jax.agents import Euler, Pair, RewardBonus, Setting
from euler_jax.agents.catalogue import recipe
from euler_jax.checks import InputError
from euler_jax.engine.devices import pinned_settings
from euler_jax.mdp import MDP, solve
from euler_jax.mdp.model import require_mdp
from euler_jax.stats.runs import distinct, numbered, require_distinct

_OF_PLAN = ("upper_values", "action_probabilities")
_OF_COUNTS = ("transitions", "mean_reward", "reward_variance")
_CURVE = ("seed", "episode")


def regret_terms(result: xr.Dataset, agent: Euler, mdp: MDP) -> xr.Dataset:
    """Split EULER's bound on the regret of single episodes into the four terms of the paper's equation 6.

    Each term is summed over the steps, in expectation under the policy played. With U the upper values, and
    r_tilde = min(1, r_hat + b_r):

        reward         r_tilde - r
        optimism       (p_tilde - p_hat) . U, the rest of what U holds beyond r_tilde + p_hat . U: b_pv after the clip
        estimation     (p_hat - p) . V*
        lower_order    (p_hat - p) . (U - V*)

    They add up to U - V^pi at the start, which is at least the episode's regret while U is optimistic. An unvisited
    pair has p_hat = 0. A known end adds nothing to any term. With `known_rewards`, r_tilde is r.

    Args:
        result: From `simulate` with `record="all"`. The plan of episode k rests on the counts of episode k - 1, so
            the terms are given for each checkpoint k that follows a checkpoint k - 1.
        agent: One of its agents.
        mdp: One of its models, which must be stationary, with no discount and no terminal reward.

    Returns:
        The four terms over (seed, episode), in the model's reward units and averaged over its start distribution.

    Example:
        >>> import euler_jax as ej
        >>> agent, mdp = ej.agents.Euler(), ej.envs.chain(states=3)
        >>> result = ej.simulate(agent, mdp, 100, 2, checkpoints=[99, 100], record="all")  # doctest: +SKIP
        >>> list(ej.stats.regret_terms(result, agent, mdp))  # doctest: +SKIP
        ['reward', 'optimism', 'estimation', 'lower_order']
    """
    runs = _runs_of(result, agent, mdp)
    follows = np.flatnonzero(np.diff(runs["episode"]) == 1)
    if not follows.size:
        raise InputError("no checkpoint k follows a checkpoint k - 1; ask for pairs, as in checkpoints=[99, 100]")
    if len(planned := distinct(runs, "planned_episodes")) != 1:
        raise InputError("the terms need runs with one known planned_episodes; select those, or simulate with a number")
    upper, policy = (runs[name].isel(episode=follows + 1).values for name in _OF_PLAN)
    counts, mean, variance = (runs[name].isel(episode=follows).values for name in _OF_COUNTS)

    # From here on, rewards are as the agent sees them: in [0, 1].
    units, (transitions, rewards) = mdp.reward_range, mdp.to_arrays()
    floor = units.low * np.arange(mdp.horizon, -1, -1)[:, None]
    optimal = (solve(mdp).values - floor) / units.span
    upper = (np.pad(upper, [(0, 0), (0, 0), (0, 1), (0, 0)]) - floor) / units.span
    visits = counts.sum(axis=-1)
    frequency = counts / np.maximum(visits, 1)[..., None]
    with pinned_settings(x64=bool(jax.enable_x64.value)):
        bonus = _reward_bonus(agent, mdp, planned[0], visits, variance / units.span**2)
    # A noisy mean may be below 0, and is not clipped there.
    optimistic_reward = np.where(visits < 2, 1, np.minimum((mean - units.low) / units.span + bonus, 1))
    if agent.known_rewards:
        optimistic_reward[...] = units.rescale(rewards)

    def following(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.einsum("...sax,...tx->...tsa", weights, values[..., 1:, :])

    terms = {
        "reward": (optimistic_reward - units.rescale(rewards))[:, :, None],
        "optimism": upper[:, :, :-1, :, None] - optimistic_reward[:, :, None] - following(frequency, upper),
        "estimation": following(frequency - transitions, optimal),
        "lower_order": following(frequency - transitions, upper - optimal),
    }
    weights = units.span * _occupancy(mdp.start, transitions, policy)
    if mdp.known_end:
        weights[..., mdp.ends, :] = 0
    return xr.Dataset(
        {name: (_CURVE, (weights * term).sum(axis=(2, 3, 4))) for name, term in terms.items()},
        {"seed": runs["seed"].values, "episode": runs["episode"].values[follows + 1]},
    )


def _runs_of(result: xr.Dataset, agent: Euler, mdp: MDP) -> xr.Dataset:
    """Select the part of a result that this agent made on this model, without padding."""
    if not isinstance(result, xr.Dataset) or "settings" not in result.attrs:
        raise InputError(f"regret_terms got a {type(result).__name__} with no settings; pass the result of simulate")
    if not isinstance(agent, Euler):
        raise InputError(f"agent is {agent!r:.60}; equation 6 is for agents.Euler")
    require_mdp("regret_terms", mdp)
    unfit = {
        "is stage-dependent": mdp.stage_dependent,
        "has a discount": mdp.discount != 1,
        "has a terminal_reward": mdp.terminal_reward is not None,
    }
    if found := [reason for reason, holds in unfit.items() if holds]:
        raise InputError(
            f"{mdp.label} {found[0]}; equation 6 is for a stationary model with no discount and no terminal reward"
        )
    if missing := [name for name in (*_OF_PLAN, *_OF_COUNTS) if name not in result]:
        raise InputError(f"the result has no {', '.join(missing)}; simulate with record='all'")
    result = result.expand_dims([dim for dim in ("agent", "instance", *_CURVE) if dim not in result.dims])
    require_distinct(result, "agent", "instance", *_CURVE)
    settings = json.loads(result.attrs["settings"])
    agents = [label for label in result["agent"].values if settings["agents"].get(label) == recipe(agent)]
    models = {settings["instances"].get(label, {}).get("fingerprint"): label for label in result["instance"].values}
    if not agents or mdp.fingerprint not in models:
        raise InputError(f"the result has no runs of {agent.label} on {mdp.label}; pass those that were simulated")
    runs = result.sel(agent=agents[0], instance=models[mdp.fingerprint]).sortby("episode").transpose(*_CURVE, ...)
    sizes = {"step": mdp.horizon, "state": mdp.states, "action": mdp.actions, "next_state": mdp.states}
    return numbered(runs, sizes, mdp.label)


def _reward_bonus(agent: Euler, mdp: MDP, planned: int, visits: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Compute b_r by the agent's own formulas, for pairs with at least two visits."""
    count = jnp.maximum(jnp.asarray(visits.astype(float)), 2)
    episodes = jnp.asarray(float(planned))
    setting = Setting(
        states=mdp.states, actions=mdp.actions, horizon=mdp.horizon, planned_episodes=episodes, episode=episodes
    )
    log = agent.prepare(Pair(visits=count, mean_reward=0 * count, reward_variance=0 * count), setting).log
    width = cast(RewardBonus, agent.reward_bonus).width(count, count / (count - 1) * variance, log)
    return agent.bonus_scale * np.asarray(width, np.float64)


def _occupancy(start: np.ndarray, transitions: np.ndarray, policy: np.ndarray) -> np.ndarray:
    """Compute the probability of each step, state and action, for policies [..., step, state, action]."""
    weights, here = np.empty(policy.shape), start
    for step in range(policy.shape[-3]):
        weights[..., step, :, :] = here[..., None] * policy[..., step, :, :]
        here = np.einsum("...sa,sax->...x", weights[..., step, :, :], transitions)
    return weights
