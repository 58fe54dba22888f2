"""Compare agents, fit rates of growth, and find the worst case over a family of instances."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.stats import unseen
from euler_jax.stats.bands import band, mean_and_half_width, mean_band, tail
from euler_jax.stats.runs import final, finite, measured, notes, require_distinct, units

Member = TypeVar("Member")
Measure = Callable[[list[Member], range], xr.DataArray]
Selection = Mapping[Any, Any]


def paired_difference(
    values: xr.DataArray, first: str, second: str, *, level: float = 0.95, over: str = "seed"
) -> xr.Dataset:
    """Compute the mean of one agent less another, paired by unit, with the interval of `confidence_band`.

    Args:
        values: One variable of a result.
        first: The label of one agent.
        second: The label of the agent to subtract.
        level: The interval's coverage.
        over: The independent unit, "seed" or "instance".

    Returns:
        `centre`, `low` and `high`. They are NaN where either agent has a missing or censored run.

    Example:
        >>> import xarray as xr
        >>> import euler_jax as ej
        >>> regret = xr.DataArray([[11, 22, 33], [10, 20, 30]], {"agent": ["a", "b"]}, ("agent", "seed"))
        >>> ej.stats.paired_difference(regret, "a", "b").to_pandas().round(2).to_dict()
        {'centre': 2.0, 'low': -0.48, 'high': 4.48}
    """
    values = units(values, over)
    agents = _agents(values)
    values = values.where(finite(values))
    one, other = ({"agent": agents.index(checks.choice("agent", label, agents))} for label in (first, second))
    return _difference(values, one, other, over, tail(level))


def _difference(values: xr.DataArray, first: Selection, second: Selection, over: str, tail: float) -> xr.Dataset:
    """Compute the paired difference of two selections of agents. Either may have runs that no seed has shown."""
    mean, half = mean_and_half_width(values.isel(first, drop=True) - values.isel(second, drop=True), over, tail)
    each, agents = unseen.margins(values, over, tail), xr.Variable("agent", np.arange(values.sizes["agent"]))
    below = each.below.isel(first) + each.above.isel(second)
    above = each.above.isel(first) + each.below.isel(second)
    differ = agents.isel(first) != agents.isel(second)
    return band(mean, *unseen.Margins(xr.where(differ, below, 0), xr.where(differ, above, 0)).ends(mean, half))


def ranking(values: xr.DataArray, *, level: float = 0.95, over: str = "seed", best: str = "lowest") -> pd.DataFrame:
    """Rank the agents on each instance by their mean at the latest checkpoint, with the best first.

    An agent whose runs are all censored ranks after those with a finite mean. One with a missing run, or with some
    runs censored, has no known mean: it comes last, with a rank of NaN.

    Args:
        values: One variable of a result.
        level: The coverage of each mean's interval, and of all the differences on one instance together.
        over: The independent unit, "seed" or "instance".
        best: "lowest", as for regret, or "highest", as for reward.

    Returns:
        A row for each instance and agent. The columns are `rank`; `mean`, with its interval `low` and `high`; `behind`,
        the paired difference from the leader, with `behind_low` and `behind_high`; and `caveat`, if `values` has
        caveats. An agent is clearly behind if its `behind_low` is above 0.

    Example:
        >>> import xarray as xr
        >>> import euler_jax as ej
        >>> regret = xr.DataArray([[11, 22, 33], [10, 20, 30]], {"agent": ["a", "b"]}, ("agent", "seed"))
        >>> ej.stats.ranking(regret)["rank"].to_dict()
        {'b': 1, 'a': 2}
    """
    sign, runs = sign_of(best), final(values)
    latest = units(runs, over)
    agents = _agents(latest)
    table, latest = standings(latest, over, level, sign).reset_coords(drop=True), latest.reset_coords(drop=True)
    has_mean = finite(table["mean"])
    score = (sign * table["mean"]).where(has_mean, np.inf)
    rank = 1 + (score.rename(agent="rival") < score).sum("rival")
    known = has_mean | ((latest == np.inf).all(over) & has_mean.any("agent"))
    table["rank"] = rank if known.all() else rank.where(known)
    columns = ["rank", "mean", "low", "high", "behind", "behind_low", "behind_high"]
    caveats = [notes(runs.isel(agent=row), runs) for row in range(len(agents))]
    if "caveat" in runs.coords or any(caveats):
        table["caveat"] = "agent", caveats
        columns.append("caveat")
    others = [str(dim) for dim in table.dims if dim != "agent"]
    return table.to_dataframe([*others, "agent"]).reindex(columns=columns).sort_values([*others, "rank"], kind="stable")


def sign_of(best: str) -> int:
    """Return the sign that makes the best mean the lowest."""
    return 1 if checks.choice("best", best, ["lowest", "highest"]) == "lowest" else -1


def standings(values: xr.DataArray, over: str, level: float, sign: int = 1) -> xr.Dataset:
    """Compute each agent's mean, and how far it is behind the leader, whose finite mean times `sign` is the lowest.

    The leader is chosen from the data, so any pair of agents might be the one compared. Bonferroni's correction over
    all the pairs makes the intervals of the differences hold together.
    """
    table = mean_band(values, over, tail(level)).rename(centre="mean")
    has_mean = finite(table["mean"])
    leader = {"agent": (sign * table["mean"]).where(has_mean, np.inf).variable.argmin("agent")}
    pairs = max(1, math.comb(int(has_mean.sum("agent").max()), 2))
    rows = ({}, leader) if sign > 0 else (leader, {})
    behind = _difference(values.where(has_mean.variable), *rows, over, tail(level) / pairs)
    named = {"behind": "centre", "behind_low": "low", "behind_high": "high"}
    return table.assign({name: behind[part].variable for name, part in named.items()})


def slope(values: xr.DataArray, against: str = "episode", *, level: float = 0.95, over: str = "seed") -> xr.Dataset:
    """Fit the exponent of a power law: the least-squares slope of ln(mean) against the logarithm of a coordinate.

    Select the range first, as in `values.sel(episode=slice(10_000, None))`. With `over="instance"` and a coordinate of
    the instances, each instance is one point, and the interval comes from their scatter about the line.

    Args:
        values: One variable of a result.
        against: "episode", or another coordinate such as "horizon".
        level: The interval's coverage.
        over: The independent unit, "seed" or "instance".

    Returns:
        `centre`, `low` and `high`. They are NaN where a run is missing or censored.

    Example:
        >>> import xarray as xr
        >>> import euler_jax as ej
        >>> regret = xr.DataArray([[10, 100], [20, 200]], {"episode": [100, 10_000]}, ("seed", "episode"))
        >>> round(ej.stats.slope(regret)["centre"].item(), 3)
        0.5
    """
    values = units(values, over)
    values = values.where(finite(values))
    axes = [str(name) for name, axis in values.coords.items() if axis.ndim == 1 and axis.dtype.kind in "iuf"]
    x = values[checks.choice("coordinate", against, [name for name in axes if values[name].dims != ("seed",)])]
    along = str(x.dims[0])
    require_distinct(values, along)
    if not (np.isfinite(x) & (x > 0)).all() or len(np.unique(x)) < 2:
        raise InputError(f"{against} must have two or more different values, all finite and above 0, to fit a slope")
    means = values if along == over else values.mean(over, skipna=False)
    if (means <= 0).any():
        raise InputError(f"some means are not above 0, so they have no logarithm; select a range of {against} without")
    centred = xr.Variable(along, np.log(x.values) - np.log(x.values).mean())
    weights = centred / (centred**2).sum()
    logarithms = means.copy(data=np.log(means.values))
    centre = (logarithms * weights).sum(along, skipna=False)
    if along == over:
        residuals = logarithms - logarithms.mean(along, skipna=False) - centre * centred
        half = xr.apply_ufunc(_scatter_width, residuals, centred, tail(level), input_core_dims=[[along], [along], []])
        return band(centre, centre - half, centre + half)
    # The delta method: to first order, the slope's error is the mean over the units of these terms.
    _, half = mean_and_half_width((values / means * weights).sum(along, skipna=False), over, tail(level))
    # Unseen runs could move each mean either way. The slope is steepest if the later ones rise and the earlier fall.
    each = unseen.margins(values, over, tail(level))
    with np.errstate(divide="ignore"):
        fall, rise = -np.log1p(-(each.below / means.variable).clip(max=1)), np.log1p(each.above / means.variable)
    lower = xr.where(weights > 0, fall, xr.where(weights < 0, rise, 0)) * abs(weights)
    higher = xr.where(weights > 0, rise, xr.where(weights < 0, fall, 0)) * abs(weights)
    return band(centre, *unseen.Margins(lower.sum(along), higher.sum(along)).ends(centre, half))


def _scatter_width(residuals: np.ndarray, centred: np.ndarray, tail: float) -> np.ndarray:
    """Compute half the width of a least-squares slope's interval, for points that are independent.

    The variance is the larger of the classical one and MacKinnon and White's HC3, which allows the scatter to change
    along the line.
    """
    count, spread = len(centred), centred @ centred
    if count < 3:
        return np.full(residuals.shape[:-1], np.nan)
    leverage = np.minimum(1 / count + centred**2 / spread, 1 - 1e-9)  # a point alone at its x has a residual of 0
    terms = centred / spread * residuals / (1 - leverage)
    classical, robust = (residuals**2).sum(axis=-1) / (count - 2) / spread, (terms**2).sum(axis=-1)
    return -special.stdtrit(count - 2, tail) * np.sqrt(np.maximum(classical, robust))


def _agents(values: xr.DataArray) -> list[str]:
    """List the agents' labels, which must differ."""
    if not values.sizes.get("agent"):
        raise InputError("values has no agent dimension; select agents with a list, as in .sel(agent=['a', 'b'])")
    require_distinct(values, "agent")
    return values["agent"].values.tolist()


@dataclasses.dataclass(frozen=True, eq=False)
class WorstCase:
    """The member of a family that `worst_case` chose, and its values.

    Attributes:
        position: The worst member's place in the family.
        inside: Whether that is neither end. If it is an end, a longer family may hold a worse member.
        scores: Each member's mean on the trial seeds. The largest of these is biased high.
        values: The worst member's values on the other seeds, which are what to report.

    Example:
        >>> import euler_jax as ej
        >>> worst = ej.stats.worst_case(measure, family)  # doctest: +SKIP
        >>> ej.stats.confidence_band(worst.values)  # doctest: +SKIP
    """

    position: int
    inside: bool
    scores: xr.DataArray
    values: xr.DataArray


def worst_case(
    measure: Measure[Member],
    family: Iterable[Member],
    *,
    seeds: int = 32,
    trial_seeds: int = 8,
    trial: Measure[Member] | None = None,
) -> WorstCase:
    """Find the member of a family with the largest mean, and measure it again on fresh seeds.

    Args:
        measure: A function of some members and some seeds that gives one agent's values over (instance, seed). The
            latest checkpoint counts.
        family: MDPs, or whatever `measure` builds them from, in the order of the parameter that varies.
        seeds: The values reported are those of seeds 0 to `seeds` - 1.
        trial_seeds: How many of the seeds after those choose the member.
        trial: A cheaper function to choose with, such as `measure` at a larger tolerance.

    Returns:
        The chosen member's position and its values on the fresh seeds.

    Example:
        >>> import euler_jax as ej
        >>> def first_episode(mdps, seeds):
        ...     return ej.simulate(ej.agents.Euler(), mdps, 1, seeds)["regret"]
        >>> ej.stats.worst_case(first_episode, [ej.envs.fork(gap=gap) for gap in (0.1, 0.4, 0.2)]).position
        1
    """
    members = list(family) if isinstance(family, Iterable) else []
    if not members:
        raise InputError(f"family is {family!r:.60}; list its members, such as an MDP for each gap")
    seeds = checks.whole("seeds", seeds)
    held_out = range(seeds, seeds + checks.whole("trial_seeds", trial_seeds))
    scores = _measure_final(trial or measure, members, held_out).mean("seed")
    position = int(scores.values.argmax())
    values = _measure_final(measure, [members[position]], range(seeds)).isel(instance=0)
    return WorstCase(position, 0 < position < len(members) - 1, scores, values)


def _measure_final(measure: Measure[Member], members: list[Member], seeds: range) -> xr.DataArray:
    """Call the user's function, and check that it gave one number for each member and seed."""
    values = measure(members, seeds)
    if not isinstance(values, xr.DataArray):
        raise InputError(f"measure gave a {type(values).__name__}; return one variable, such as result['regret']")
    values = measured(final(values))
    if values.sizes.get("agent") == 1:
        values = values.isel(agent=0)
    if dict(values.sizes) != (wanted := {"instance": len(members), "seed": len(seeds)}):
        raise InputError(
            f"measure gave the sizes {dict(values.sizes)}, not {wanted}; run one agent on what it is given"
        )
    if values.isnull().any():
        raise InputError(
            "measure gave NaN or missing runs, which cannot be ranked; return a variable that this agent keeps"
        )
    return values
