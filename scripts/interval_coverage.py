"""Measure how often the 95% intervals of `euler_jax.stats` hold the truth, for the tables in docs/comparing.md.

The first table resamples real runs of many agents and models. The second draws plain numbers, whose range is not known.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import euler_jax as ej

TRIALS, UNITS = 10_000, (3, 5, 10, 30, 100)
EPISODES = np.array([100, 1000, 10_000])
POOL, RESAMPLES = 2048, 1000  # the real runs that stand for all runs, and the samples that are drawn from them
SHORT = 0.93  # three standard errors under the level
_SLOW_AGENTS = ("kl_ucrl", "policy_gradient")
_RECORDS = ("reward", "certificate", "episode_regret", "simple_regret")
_OTHERS = (*_RECORDS, "upper", "lower", "violations", "worst_violation", "mistakes", "certified_at")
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


def pools(held: bool) -> Iterator[tuple[xr.Dataset, str]]:
    """Yield the results of many runs, over (agent, unit, episode), each with the name of its unit.

    The constants of the intervals were chosen with the models in view that are not `held` out.
    """
    agents = [ej.agents.make(name) for name in ej.agents.names() if name not in _SLOW_AGENTS]
    for name in ("euler", "ucbvi", "q_learning", "rlsvi"):
        agents += [ej.agents.make(name, bonus_scale=scale) for scale in (0.1, 0.01, 0.001)]
    leaping = [ej.agents.make(name) for name in ("euler", "ucbvi", "ubev", "orlc")]
    leaping.append(ej.agents.Euler(bonus_scale=0.01))
    stay = np.eye(2)[:, None].repeat(2, axis=1)
    calibrated_on = [
        ej.MDP.from_arrays(stay, [[0.49, 0.5], [0, 1]], 1, layout="SAS", start=[0.999, 0.001]),  # a rare, costly start
        ej.envs.river_swim(states=4, horizon=8),
        ej.envs.chain(4),
        ej.envs.fork(),
        ej.envs.garnet(5, 2, 3, 5, reward_noise="bernoulli"),
        ej.envs.deep_sea(4),
        ej.envs.instances("garnet", POOL, states=5, actions=2, branching=3, horizon=5),
        ej.envs.river_swim(states=3, horizon=6, reward_noise="bernoulli"),
        ej.envs.chain(6),
        ej.envs.fork(gap=0.02),
        ej.envs.garnet(6, 3, 2, 4),
        ej.envs.instances("dirichlet", POOL, states=3, actions=3, horizon=4),
    ]
    held_out = [
        ej.envs.river_swim(states=5, horizon=7),
        ej.envs.chain(3, reward_noise="bernoulli"),
        ej.envs.deep_sea(3),
        ej.envs.garnet(4, 2, 2, 6, seed=1),
        ej.envs.instances("garnet", POOL, states=4, actions=3, branching=2, horizon=4),
    ]
    for mdps in held_out if held else calibrated_on:
        seeds, unit = (POOL, "seed") if isinstance(mdps, ej.MDP) else (1, "instance")
        for group, stops, leap in ((agents, [3, 30, 300, 3000], None), (leaping, [10**5, 10**7, 10**9], 0.2)):
            options = {"checkpoints": stops, "leap": leap, "record": _RECORDS, "epsilons": [0.1]}
            yield ej.simulate(group, mdps, stops[-1], seeds, **options, progress=False).squeeze(), unit


def resampled(pool: xr.DataArray, over: str, units: int) -> xr.DataArray:
    """Draw samples of this many units from a pool, along the new dimension `trial`."""
    chosen = np.random.default_rng(0).integers(POOL, size=(RESAMPLES, units))
    return pool.drop_vars(over).isel({over: xr.Variable(("trial", over), chosen)})


def holds(low: xr.DataArray, true: xr.DataArray, high: xr.DataArray) -> xr.DataArray:
    """Tell whether each interval holds its true value, up to rounding."""
    rounding = 1e-6 * abs(true)
    return (low - rounding <= true) & (true <= high + rounding)


def shares(band: xr.Dataset, true: xr.DataArray) -> np.ndarray:
    """Return the coverage in each case whose true value is finite."""
    found = holds(band["low"], true, band["high"]).mean("trial").where(np.isfinite(true)).values.ravel()
    return found[~np.isnan(found)]


def other_coverages(result: xr.Dataset, over: str, units: int) -> dict[str, np.ndarray]:
    """Return the coverage of the mean of each quantity but the regret, in each case of a pool."""
    proved = result.isel(agent=result["guaranteed"].values)
    quantities = {name: result[name] for name in _OTHERS} | {
        "regret / episode, guaranteed": proved["regret"] / proved["episode"],
        "upper - lower, guaranteed": proved["upper"] - proved["lower"],
    }
    return {
        f"mean of {name}": shares(
            ej.stats.confidence_band(resampled(pool, over, units), over=over), pool.mean(over, skipna=False)
        )
        for name, pool in quantities.items()
    }


def regret_coverages(pool: xr.DataArray, over: str, units: int) -> dict[str, np.ndarray]:
    """Return each statistic's coverage in each case of a pool of regrets, for samples of this many units."""
    samples = resampled(pool, over, units)
    truth, (first, *others) = pool.mean(over), pool["agent"].values.tolist()
    gaps = truth - truth.sel(agent=first, drop=True)
    differences = [
        shares(ej.stats.paired_difference(samples.sel(agent=[agent, first]), agent, first, over=over), gap)
        for agent in others
        for gap in [gaps.sel(agent=agent, drop=True)]
    ]
    late = samples.isel(episode=[-2, -1]).isel(agent=pool.isel(episode=-2).min(over).values > 0)
    exponent = np.log(truth[:, -1] / truth[:, -2]) / np.log(truth["episode"][-1] / truth["episode"][-2])
    table = xr.Dataset.from_dataframe(ej.stats.ranking(samples, over=over))
    behind = truth[:, -1] - truth[:, -1].sel(agent=table["mean"].idxmin("agent"), drop=True)
    return {
        "mean": shares(ej.stats.confidence_band(samples, over=over), truth),
        "difference": np.concatenate(differences),
        "slope": shares(ej.stats.slope(late, over=over), exponent),  # type: ignore[arg-type]
        "ranking": holds(table["behind_low"], behind, table["behind_high"]).all("agent").mean().values.ravel(),
    }


def show_real_runs(held: bool) -> None:
    """Print the lowest coverage of any case, and in brackets the number of cases that fall short."""
    rows = [
        (method, statistic, units, share)
        for pool, over in pools(held)
        for method, values in (("default", pool), ("scatter alone", ej.stats.scatter_only(pool)))
        for units in UNITS
        for measured in (regret_coverages(values["regret"], over, units), other_coverages(values, over, units))
        for statistic, cases in measured.items()
        for share in cases
    ]
    found = pd.DataFrame(rows, columns=["method", "statistic", "units", "share"])
    for labels, part in found.groupby(["method", "statistic"], sort=False):
        columns = [column["share"] for _, column in part.groupby("units")]
        cells = (f"{100 * cases.min():.1f} ({(cases < SHORT).sum()})" for cases in columns)
        print("|", " | ".join([*labels, str(len(columns[0])), *cells]), "|")  # type: ignore[misc]


def show_plain_numbers() -> None:
    """Print a row for each law and statistic, with a column for each number of units."""
    laws: dict[str, tuple[Law, float]] = {
        "normal": (lambda rng, shape: rng.normal(10, 1, shape), 10),
        "exponential": (lambda rng, shape: rng.exponential(1, shape), 1),
        "lognormal": (lambda rng, shape: rng.lognormal(0, 1, shape), np.exp(0.5)),
    }
    for name, (law, mean) in laws.items():
        columns = [coverages(law, mean, units) for units in UNITS]
        for statistic in columns[0]:
            print(f"| {name} | {statistic} |", *(f"{100 * column[statistic]:.1f} |" for column in columns))


if __name__ == "__main__":
    for title, held in (("Held-out models", True), ("Models of the calibration", False)):
        print(title)
        show_real_runs(held)
    print("Plain numbers")
    show_plain_numbers()
