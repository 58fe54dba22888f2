"""Measure regret as one parameter varies, in the worst case over the model's gap."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import xarray as xr

import euler_jax as ej
from experiments.harness import formatting, paper
from experiments.harness.experiment import Data
from experiments.harness.presets import Variant
from experiments.harness.runner import ROUGH_LEAP, Runner
from experiments.harness.verdicts import Check, Estimate, Role, Rule

EPISODES = "K"
FINER = 3  # how many times smaller the leap is when a sweep's ends are repeated


@dataclasses.dataclass(frozen=True, kw_only=True)
class Family:
    """Models that vary in one swept parameter and in the gap between their best action and the others.

    Attributes:
        name, about: What figures and the report call it.
        parameter, values: The parameter's symbol and values. For `EPISODES`, each value is the length of a run.
        quick: The values of a quick run; by default the first and the last.
        model: The MDP for a value and a gap, and if `sampled` a seed.
        term: The bound without its logarithm: a key of `Hardness.terms`, or a function of the value and K.
        logarithms: The power of L that is known to be in the regret.
        episodes: K, for any other parameter.
        seeds: The runs at each value. A quarter as many choose its gap.
        widest, narrowest, ratio: The grid of gaps falls by `ratio`, from the widest that the family allows at a
            value to the narrowest for K episodes.
        sampled: Whether seeds draw models. Otherwise they draw the noise of one model.
    """

    name: str
    about: str
    parameter: str
    values: Sequence[float]
    model: Callable[..., ej.MDP]
    term: str | Callable[[float, int], float]
    logarithms: float = 0.5
    quick: Sequence[float] | None = None
    episodes: int = 10**12
    seeds: int = 128
    widest: Callable[[float], float] = lambda value: 0.5
    narrowest: Callable[[int], float] = lambda episodes: episodes**-0.5
    ratio: int = 2
    sampled: bool = False

    def settings(self, runner: Runner) -> Sequence[float]:
        """Return the values of the parameter to run."""
        return runner.size(self.values, self.quick or sorted({self.values[0], self.values[-1]}))

    def only(self, *values: float) -> "Family":
        """Return the family restricted to these values of its parameter."""
        return dataclasses.replace(self, values=values, quick=values)

    def with_half_the_seeds(self) -> "Family":
        """Return the family with half the seeds, for runs on which no verdict rests."""
        return dataclasses.replace(self, seeds=self.seeds // 2)

    def runs(self, runner: Runner) -> int:
        """Return the number of runs at each value."""
        return runner.seeds(self.seeds, 32)

    def length(self, value: float) -> int:
        """Return the number of episodes at this value of the parameter."""
        return int(value) if self.parameter == EPISODES else self.episodes

    def gaps(self, value: float) -> list[float]:
        """Return the coarse grid of gaps, from the widest to the narrowest."""
        widest = self.widest(value)
        steps = math.floor(math.log(widest / self.narrowest(self.length(value)), self.ratio))
        return [widest / self.ratio**step for step in range(steps + 1)]


def worst_regret(runner: Runner, variant: Variant, family: Family) -> xr.Dataset:
    """Find the worst `gap` at each value `x`, and measure the final `regret` there again on fresh seeds.

    The result also holds `log`, the known logarithmic factor, and `bound`, the paper's bound with that factor.
    """
    points = [_worst_point(runner, variant, family, value) for value in family.settings(runner)]
    attrs = {"label": variant.label, "style": variant.style, "family": family.name, "parameter": family.parameter}
    sweep = xr.concat(points, "x").assign_coords(x=np.array(family.settings(runner), float))
    return sweep.assign_attrs(attrs, setting=setting(runner, family))


def _worst_point(runner: Runner, variant: Variant, family: Family, value: float) -> xr.Dataset:
    """Search a coarse grid of gaps, and then a finer one around its best point.

    The peak can be a cusp, which the coarse grid alone misses by a quarter.
    """
    measure, trial, rough = (
        functools.partial(_regret, runner, variant, family, value, leap)
        for leap in (runner.leap, runner.trial_leap, ROUGH_LEAP)
    )
    seeds, coarse = family.runs(runner), family.gaps(value)
    best = int(rough(coarse, range(seeds, seeds + runner.seeds(8, 8))).values.mean(axis=1).argmax())
    fine = [coarse[best] / family.ratio ** (quarter / 4) for quarter in range(-3 if best else 0, 4)]
    worst = ej.stats.worst_case(measure, fine, seeds=seeds, trial_seeds=seeds // 4, trial=trial)
    gap, episodes = fine[worst.position], family.length(value)
    mdp, delta = family.model(value, gap), getattr(variant.at(value), "delta", paper.DELTA)
    log = paper.logarithm(mdp, episodes, delta) ** family.logarithms
    term = family.term(value, episodes) if callable(family.term) else ej.hardness(mdp).terms(episodes)[family.term]
    found = {"gap": gap, "widest": gap == coarse[0], "narrowest": best == len(coarse) - 1}
    return xr.Dataset({"regret": ("seed", worst.values.values), "log": log, "bound": log * term, **found})


def with_finer_ends(runner: Runner, variant: Variant, family: Family, sweep: xr.Dataset) -> xr.Dataset:
    """Add `finer`: half as many runs at the first and last values, on the same gaps, with a smaller leap."""
    settings, seeds = family.settings(runner), range(family.runs(runner) // 2)
    ends = [
        _regret(runner, variant, family, settings[end], runner.leap / FINER, [float(sweep["gap"][end])], seeds).values[
            0
        ]
        for end in (0, -1)
    ]
    return sweep.assign(finer=(("end", "finer_seed"), ends))


def _regret(
    runner: Runner, variant: Variant, family: Family, value: float, leap: float, gaps: Sequence[float], seeds: range
) -> xr.DataArray:
    """Return the final regret over (gap, seed)."""
    agent, episodes = variant.at(value), family.length(value)
    if not family.sampled:
        return runner.final_regret(agent, [family.model(value, gap) for gap in gaps], episodes, seeds, leap)
    mdps = [family.model(value, gap, runner.first_seed + seed) for gap in gaps for seed in seeds]
    regret = runner.final_regret(agent, mdps, episodes, range(1), leap)
    return xr.DataArray(regret.values.reshape(len(gaps), len(seeds)), dims=("instance", "seed"))


def setting(runner: Runner, family: Family, lengths: Sequence[int] = ()) -> str:
    """Describe a sweep in words, or several sweeps that differ only in their `lengths`."""
    length = "" if family.parameter == EPISODES else f"; K = {formatting.numbers(lengths or [family.episodes])}"
    return (
        f"{family.about}. {family.parameter} = {formatting.numbers(family.settings(runner))}{length}; "
        f"{family.runs(runner)} {'models' if family.sampled else 'seeds'} a point; leaping at {runner.leap:g}."
    )


def check_gap_grids(data: Data) -> Check:
    """Check that no maximum lies at the narrowest gap, since the true one could then lie beyond the grid.

    A maximum at the widest gap is sound, because the family allows no wider one.
    """
    missed = sum(int(sweep["narrowest"].sum()) for sweep in data.values() if "narrowest" in sweep)
    return Check("maxima at the narrow end of their grid of gaps", Estimate.exact(missed), Rule(most=0), Role.PREMISE)
