"""`tune`: choosing an agent's option on some seeds, and reporting on others."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from euler_jax import checks
from euler_jax.agents import Agent
from euler_jax.checks import InputError
from euler_jax.simulation import Instances, labelled, simulate


@dataclasses.dataclass(frozen=True, eq=False)
class Tuning:
    """What `tune` found.

    Attributes:
        agent: The agent with the best value.
        scores: Each candidate's mean final regret on the tuning seeds. The least of these is biased low.
        result: The best agent's runs on the other seeds, which is what to report.
    """

    agent: Agent
    scores: xr.DataArray
    result: xr.Dataset


def tune(
    agent: Agent,
    mdps: Instances,
    option: str,
    values: Iterable[Any],
    *,
    episodes: int | float,
    seeds: int = 256,
    tuning_seeds: int = 32,
    **options: Any,
) -> Tuning:
    """Choose the value of `option` with the least mean final regret over all the instances.

    The result has seeds 0 to `seeds` - 1, so it pairs with other results. Tuning uses the `tuning_seeds` after them.
    Further options go to `simulate`.
    """
    _, instances = labelled([agent], mdps)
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
