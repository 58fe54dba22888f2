"""Tune an agent's option on some seeds, and report its regret on others."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from euler_jax import checks
from euler_jax.agents import Agent
from euler_jax.checks import InputError
from euler_jax.runtime.batching import Instances, Models, labelled_agents
from euler_jax.simulation import simulate


@dataclasses.dataclass(frozen=True, eq=False)
class Tuning:
    """What `tune` found.

    Attributes:
        agent: The agent with the best value.
        scores: Each candidate's mean final regret on the tuning seeds. The least of these is biased low.
        result: The best agent's runs on the other seeds, which is what to report.

    Example:
        >>> import euler_jax as ej
        >>> agent, mdp = ej.agents.Euler(), ej.envs.chain()
        >>> tuning = ej.tune(agent, mdp, "bonus_scale", [0.1, 1], episodes=1000)  # doctest: +SKIP
        >>> ej.plots.regret(tuning.result)  # doctest: +SKIP
    """

    agent: Agent
    scores: xr.DataArray
    result: xr.Dataset


def tune(
    agent: Agent,
    mdps: Models,
    option: str,
    values: Iterable[Any],
    *,
    episodes: int | float,
    seeds: int = 256,
    tuning_seeds: int = 32,
    **options: Any,
) -> Tuning:
    """Choose the value of an agent's option that has the least mean final regret over all the instances.

    Args:
        agent: The agent.
        mdps: The instances, as in `simulate`.
        option: The name of the option to tune.
        values: The values to try.
        episodes: The length of a run.
        seeds: The result has seeds 0 to `seeds` - 1, so that it pairs with other results.
        tuning_seeds: The number of seeds on which the values are compared. They follow those of the result.
        **options: Further options of `simulate`.

    Returns:
        The best agent, the score of each value, and the best agent's runs on seeds that did not choose it.

    Example:
        >>> import euler_jax as ej
        >>> agent, mdp = ej.agents.Euler(), ej.envs.river_swim()
        >>> ej.tune(agent, mdp, "bonus_scale", [0.01, 0.1, 1], episodes=10_000).agent  # doctest: +SKIP
    """
    (agent,) = labelled_agents([agent]).values()
    instances = Instances.of(mdps)
    checks.options(agent.name, [option], agent.options)
    listed = list(values) if np.iterable(values) and not isinstance(values, str) else []
    if not listed:
        raise InputError(f"values is {values!r}; list the values of {option} to try")
    candidates = [dataclasses.replace(agent, **{option: value}) for value in listed]
    seeds = checks.whole("seeds", seeds)
    held_apart = range(seeds, seeds + checks.whole("tuning_seeds", tuning_seeds))
    unrecorded = {name: value for name, value in options.items() if name != "record"}
    trial = simulate(candidates, instances, episodes, held_apart, **unrecorded)
    scores = trial["regret"].isel(episode=-1).mean(["instance", "seed"])
    best = candidates[int(scores.values.argmin())]
    return Tuning(best, scores, simulate(best, instances, episodes, seeds, **options))
