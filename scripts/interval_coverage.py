"""Measure how often the 95% intervals of `euler_jax.stats` hold the truth, for the table in docs/comparing.md."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

import euler_jax as ej

TRIALS, UNITS = 10_000, (3, 5, 10, 30, 100)
EPISODES = np.array([100, 1000, 10_000])
Law = Callable[[np.random.Generator, tuple[int, ...]], Any]


def coverages(law: Law, mean: float, units: int) -> dict[str, float]:
    """Return each statistic's coverage for samples of this many units, drawn from a law with this mean."""
    rng = np.random.default_rng(0)

    def draw(**sizes: int) -> xr.DataArray:
        return xr.DataArray(law(rng, (TRIALS, *sizes.values())), dims=("trial", *sizes))

    def share(band: xr.Dataset, truth: float) -> float:
        return ((band["low"] <= truth) & (truth <= band["high"])).mean().item()

    pair = draw(agent=2, seed=units) * xr.DataArray([1, 0.2], {"agent": ["a", "b"]})
    curves = (draw(seed=units, episode=3) * np.diff(EPISODES**0.5, prepend=0)).cumsum("episode")
    hardness = xr.DataArray(rng.uniform(0.1, 1, units), dims="instance")
    points = (draw(instance=units) * hardness**0.5).assign_coords(hardness=hardness)
    behind = ej.stats.ranking(draw(agent=21, seed=units)[:2000])["behind_low"] > 0
    return {
        "mean": share(ej.stats.confidence_band(draw(seed=units)), mean),
        "difference": share(ej.stats.paired_difference(pair, "a", "b"), 0.8 * mean),
        "slope": share(ej.stats.slope(curves.assign_coords(episode=EPISODES)), 0.5),
        "slope over instances": share(ej.stats.slope(points, "hardness", over="instance"), 0.5),
        "ranking of 21": 1 - behind.groupby(level="trial").any().to_numpy().mean(),
    }


def main() -> None:
    """Print a row for each law and statistic, with a column for each number of units."""
    result = ej.simulate(ej.agents.EpsilonGreedy(), ej.envs.river_swim(states=4, horizon=8), 3000, 1024)
    regrets = result["regret"].isel(episode=-1).values.ravel()
    laws: dict[str, tuple[Law, float]] = {
        "normal": (lambda rng, shape: rng.normal(10, 1, shape), 10),
        "exponential": (lambda rng, shape: rng.exponential(1, shape), 1),
        "lognormal": (lambda rng, shape: rng.lognormal(0, 1, shape), np.exp(0.5)),
        "epsilon-greedy": (lambda rng, shape: rng.choice(regrets, shape), regrets.mean()),
    }
    for name, (law, mean) in laws.items():
        columns = [coverages(law, mean, units) for units in UNITS]
        for statistic in columns[0]:
            print(f"| {name} | {statistic} |", *(f"{100 * column[statistic]:.1f} |" for column in columns))


if __name__ == "__main__":
    main()
