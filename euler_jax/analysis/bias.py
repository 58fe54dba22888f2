"""Measure the bias that leaping adds to regret, on a user's own agents and models."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.progress import Listener
from euler_jax.runtime.batching import Instances, Models, labelled_agents
from euler_jax.runtime.options import checked_tolerance
from euler_jax.simulation import Agents, simulate


def check_leaping(
    agents: Agents,
    mdps: Models,
    episodes: int | float = 30_000,
    seeds: int = 128,
    *,
    tolerances: Iterable[float] = (0.001, 0.01, 0.1),
    exact: bool = True,
    checkpoints: ArrayLike | None = None,
    planned_episodes: int | float | None = None,
    workers: int | None = None,
    progress: bool | Listener = True,
) -> xr.Dataset:
    """Compare the final regret at several tolerances with the exact engine's.

    Args:
        seeds: The number of runs at each tolerance. Each has its own, so their errors are independent.
        tolerances: The values of `leap` to try.
        exact: Whether to run the exact engine. Without it the smallest tolerance is the reference.
        agents, mdps, episodes, checkpoints, planned_episodes, workers, progress: As in `simulate`.

    Returns:
        A Dataset over (agent, instance, leap), in which leap 0 is the exact engine; `.to_dataframe()` makes it a table.
        `regret` is the mean, and `bias` its relative excess over the reference; each has a standard error.
        `deviation`, `q05`, `median` and `q95` describe the spread over seeds. `plans` is the mean number made.

    Example:
        >>> import euler_jax as ej
        >>> table = ej.check_leaping(ej.agents.Euler(), ej.envs.river_swim())  # doctest: +SKIP
        >>> table["bias"].sel(leap=0.01)  # doctest: +SKIP
    """
    seeds = checks.whole("seeds", seeds, least=2)
    listed = tolerances if np.iterable(tolerances) else [tolerances]
    leaps = sorted({checked_tolerance("a tolerance", each) for each in listed})
    if checks.flag("exact", exact):
        leaps.insert(0, 0.0)
    if len(leaps) < 2:
        raise InputError("there is nothing to compare; give a tolerance, or with exact=False at least two")
    problem = labelled_agents(agents), Instances.of(mdps)
    options: dict[str, Any] = {"checkpoints": checkpoints, "planned_episodes": planned_episodes, "workers": workers}

    def summary(index: int) -> xr.Dataset:
        own_seeds = range(index * seeds, (index + 1) * seeds)
        result = simulate(*problem, episodes, own_seeds, leap=leaps[index] or None, progress=progress, **options)
        final = result.isel(episode=-1)
        regret = final["regret"]
        spread = {name: regret.quantile(q, "seed") for name, q in (("q05", 0.05), ("median", 0.5), ("q95", 0.95))}
        columns = {
            "regret": regret.mean("seed"),
            "regret_error": regret.std("seed", ddof=1) / seeds**0.5,
            "deviation": regret.std("seed", ddof=1),
            **spread,
            "plans": final["plans"].mean("seed")
            if leaps[index]
            else xr.full_like(spread["median"], final["episode"].item()),
        }
        return xr.Dataset({name: column.reset_coords(drop=True) for name, column in columns.items()})

    # The quickest first, so that an agent that cannot leap is refused before the exact engine has run.
    rows = [summary(index) for index in reversed(range(len(leaps)))][::-1]
    table = xr.concat(rows, "leap").assign_coords(leap=leaps).transpose(..., "leap")
    mean, error, reference = table["regret"], table["regret_error"], rows[0]
    ratio = (mean / reference["regret"]).where(mean != reference["regret"], 1)
    ratio_error = (error**2 + (ratio * reference["regret_error"]) ** 2) ** 0.5 / reference["regret"]
    table = table.assign(bias=ratio - 1, bias_error=ratio_error.where(table["leap"] != leaps[0], 0))
    return table[["regret", "regret_error", "bias", "bias_error", "deviation", "q05", "median", "q95", "plans"]]
