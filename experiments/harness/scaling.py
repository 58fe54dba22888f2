"""Regret as one dial turns: in the worst case over gaps, or at one gap."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import xarray as xr

import euler_jax as ej
from experiments.harness import wording
from experiments.harness.cast import Player
from experiments.harness.experiment import Data, Tables
from experiments.harness.lab import Lab
from experiments.harness.verdicts import Check, Estimate, Role, Rule

EPISODES = "K"
SIZES = ("H", "S", "A", "N")
SlopeRule = Rule | Callable[[xr.Dataset], Rule]  # a function may read the settings of a sweep, never its results


@dataclasses.dataclass(frozen=True, kw_only=True)
class Family:
    """Models with a dial and a gap.

    Attributes:
        name, about: What figures and the report call it.
        dial, values: The dial's symbol and settings. If it is `EPISODES`, each value is a run planned for that length.
        quick: The settings of a quick run; by default the ends of its large values.
        model: The MDP for a setting and a gap, and if `sampled` a seed.
        term: The key of `Hardness.terms` that regret is divided by.
        episodes: K, for any other dial.
        widest, narrowest, ratio: The grid of gaps falls by `ratio`, from the widest that the family allows at a
            setting to a narrowest for K episodes.
        sampled: Whether seeds draw models. Otherwise they draw the noise of one model.
    """

    name: str
    about: str
    dial: str
    values: Sequence[float]
    model: Callable[..., ej.MDP]
    term: str
    quick: Sequence[float] | None = None
    episodes: int = 10**12
    widest: Callable[[float], float] = lambda value: 0.5
    narrowest: Callable[[int], float] = lambda episodes: episodes**-0.5
    ratio: int = 2
    sampled: bool = False

    def settings(self, lab: Lab) -> Sequence[float]:
        return lab.size(self.values, self.quick or [min(large_values(self.dial, self.values)), self.values[-1]])

    def length(self, value: float) -> int:
        return int(value) if self.dial == EPISODES else self.episodes

    def gaps(self, value: float) -> list[float]:
        widest = self.widest(value)
        steps = math.floor(math.log(widest / self.narrowest(self.length(value)), self.ratio))
        return [widest / self.ratio**step for step in range(steps + 1)]


def large_values(dial: str, values: Sequence[float]) -> list[float]:
    """The last factor 4 of a size, and all the values of any other dial."""
    return [value for value in values if dial not in SIZES or 4 * value >= max(values)]


def worst_regret(lab: Lab, player: Player, family: Family) -> xr.Dataset:
    """At each setting, the final regret on the worst gap, measured again on fresh seeds."""
    return _sweep(lab, player, family, [_worst_point(lab, player, family, value) for value in family.settings(lab)])


def _worst_point(lab: Lab, player: Player, family: Family, value: float) -> xr.Dataset:
    """The peak can be a cusp, which a coarse grid misses by a quarter, so a finer one is laid over its best point."""
    measure = functools.partial(_regret, lab, player, family, value, lab.leap)
    trial = functools.partial(_regret, lab, player, family, value, lab.trial_leap)
    coarse = family.gaps(value)
    best = int(trial(coarse, range(lab.seeds(), lab.seeds() + lab.seeds(8, 4))).mean("seed").values.argmax())
    fine = [coarse[best] / family.ratio ** (quarter / 4) for quarter in range(-4 if best else 0, 5)]
    worst = ej.stats.worst_case(measure, fine, seeds=lab.seeds(), trial_seeds=lab.seeds(16, 8), trial=trial)
    gap = fine[worst.position]
    return _point(family, value, gap, worst.values, widest=gap == coarse[0], narrowest=best == len(coarse) - 1)


def fixed_regret(lab: Lab, player: Player, family: Family, gap: float | None = None) -> xr.Dataset:
    """At each setting, the final regret on one gap, or on a family that has none."""
    points = [
        _point(family, value, gap, _regret(lab, player, family, value, lab.leap, [gap], range(lab.seeds()))[0])
        for value in family.settings(lab)
    ]
    attrs = {
        "label": f"{player.label}, fixed model",
        "setting": setting(lab, family, gap="" if gap is None else f", at a gap of {gap:g}"),
    }
    return _sweep(lab, player, family, points).assign_attrs(attrs, fixed=True)


def _regret(
    lab: Lab, player: Player, family: Family, value: float, leap: float, gaps: Sequence[float | None], seeds: range
) -> xr.DataArray:
    episodes = family.length(value)
    if not family.sampled:
        return lab.final_regret(player.agent, [family.model(value, gap) for gap in gaps], episodes, seeds, leap)
    mdps = [family.model(value, gap, seed) for gap in gaps for seed in seeds]
    regret = lab.final_regret(player.agent, mdps, episodes, range(1), leap)
    return xr.DataArray(regret.values.reshape(len(gaps), len(seeds)), dims=("instance", "seed"))


def _point(
    family: Family,
    value: float,
    gap: float | None,
    regret: xr.DataArray,
    *,
    widest: bool = False,
    narrowest: bool = False,
) -> xr.Dataset:
    bound = ej.hardness(family.model(value, gap)).terms(family.length(value))[family.term]
    return xr.Dataset({"regret": regret, "gap": gap, "widest": widest, "narrowest": narrowest, "bound": bound})


def _sweep(lab: Lab, player: Player, family: Family, points: list[xr.Dataset]) -> xr.Dataset:
    attrs = {"label": player.label, "style": player.style, "family": family.name, "dial": family.dial}
    attrs |= {"term": family.term, "episodes": family.episodes, "setting": setting(lab, family)}
    return xr.concat(points, "x").assign_coords(x=np.array(family.settings(lab), float)).assign_attrs(attrs)


def setting(lab: Lab, family: Family, lengths: Sequence[int] = (), gap: str = ", at the worst gap") -> str:
    """A sweep in words, or several that differ in their `lengths`."""
    length = "" if family.dial == EPISODES else f"; K = {wording.numbers(lengths or [family.episodes])}"
    return (
        f"{family.about}{gap}. {family.dial} = {wording.numbers(family.settings(lab))}{length}; "
        f"{lab.seeds()} {'models' if family.sampled else 'seeds'} a point; leaping at {lab.leap:g}."
    )


def slope(sweep: xr.Dataset) -> Estimate:
    return Estimate.of(ej.stats.slope(sweep["regret"], "x"))


def rounded_slope(sweep: xr.Dataset) -> str:
    return f"{round(slope(sweep).centre, 2) + 0:.2f}"


def slope_check(sweep: xr.Dataset, rule: SlopeRule | None = None, role: Role = Role.CLAIM, *, where: str = "") -> Check:
    """The slope over the whole sweep and, if it has a rule, also over its large sizes."""

    def check(part: xr.Dataset, what: str) -> Check:
        return Check(what, slope(part), rule(part) if callable(rule) else rule, role if rule else Role.CONTEXT)

    dial = sweep.attrs["dial"]
    whole = check(sweep, f"{sweep.attrs['label']}, {sweep.attrs['family']}{where}: slope in {dial}")
    large = large_values(dial, sweep["x"].values.tolist())
    if rule is None or len(large) == sweep.sizes["x"]:
        return whole
    return dataclasses.replace(whole, large=check(sweep.sel(x=large), f"the same at large sizes, from {large[0]:g}"))


def control(sweep: xr.Dataset, rule: SlopeRule) -> Check:
    return slope_check(sweep, rule, Role.CONTROL)


def grids_suffice(data: Data) -> Check:
    """A maximum at the widest gap is the family's own. One at the narrowest may lie beyond the grid."""
    missed = sum(int(sweep["narrowest"].sum()) for sweep in data.values() if "narrowest" in sweep)
    return Check("maxima at the narrow end of their grid of gaps", Estimate.exact(missed), Rule(most=0), Role.PREMISE)


def ratios(data: Data) -> Tables:
    """Each sweep's slope beside its ratios to the bound's leading term, which has no constant and no logarithm."""
    rows = [
        {
            "agent": sweep.attrs["label"],
            "family": sweep.attrs["family"],
            "dial": f"{sweep.attrs['dial']} = {wording.numbers(sweep['x'].values)}",
            "K": "" if sweep.attrs["dial"] == EPISODES else wording.number(sweep.attrs["episodes"]),
            "slope over all": rounded_slope(sweep),
            "term": sweep.attrs["term"],
            "regret / term": wording.numbers((sweep["regret"].mean("seed") / sweep["bound"]).values, "; "),
        }
        for sweep in data.values()
        if "bound" in sweep
    ]
    return {"Ratios to the bound": pd.DataFrame(rows)}
