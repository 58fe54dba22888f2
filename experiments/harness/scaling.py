"""Regret as one dial turns, in the worst case over gaps."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import xarray as xr

import euler_jax as ej
from experiments.harness import symbols, wording
from experiments.harness.cast import Player
from experiments.harness.experiment import Data
from experiments.harness.lab import ROUGH_LEAP, Lab
from experiments.harness.verdicts import Check, Estimate, Role, Rule

EPISODES = "K"
FINER = 3  # how many times smaller the leap is when a sweep's ends are repeated


@dataclasses.dataclass(frozen=True, kw_only=True)
class Family:
    """Models with a dial and a gap.

    Attributes:
        name, about: What figures and the report call it.
        dial, values: The dial's symbol and settings. If it is `EPISODES`, each value is a run planned for that length.
        quick: The settings of a quick run; by default the first and the last.
        model: The MDP for a setting and a gap, and if `sampled` a seed.
        term: The bound without its logarithm: a key of `Hardness.terms`, or a function of the setting and K.
        logarithms: The power of L that is known to be in the regret.
        episodes: K, for any other dial.
        seeds: The runs at each setting. A quarter as many choose its gap.
        widest, narrowest, ratio: The grid of gaps falls by `ratio`, from the widest that the family allows at a
            setting to a narrowest for K episodes.
        sampled: Whether seeds draw models. Otherwise they draw the noise of one model.
    """

    name: str
    about: str
    dial: str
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

    def settings(self, lab: Lab) -> Sequence[float]:
        return lab.size(self.values, self.quick or sorted({self.values[0], self.values[-1]}))

    def only(self, *values: float) -> "Family":
        return dataclasses.replace(self, values=values, quick=values)

    def halved(self) -> "Family":
        """With half the seeds, for runs on which no verdict rests."""
        return dataclasses.replace(self, seeds=self.seeds // 2)

    def runs(self, lab: Lab) -> int:
        return lab.seeds(self.seeds, 32)

    def length(self, value: float) -> int:
        return int(value) if self.dial == EPISODES else self.episodes

    def gaps(self, value: float) -> list[float]:
        widest = self.widest(value)
        steps = math.floor(math.log(widest / self.narrowest(self.length(value)), self.ratio))
        return [widest / self.ratio**step for step in range(steps + 1)]


def worst_regret(lab: Lab, player: Player, family: Family) -> xr.Dataset:
    """At each setting `x`, the final `regret` on the worst `gap`, measured again on fresh seeds.

    Beside it are the known logarithm's factor, `log`, and the `bound` with that factor.
    """
    points = [_worst_point(lab, player, family, value) for value in family.settings(lab)]
    attrs = {"label": player.label, "style": player.style, "family": family.name, "dial": family.dial}
    sweep = xr.concat(points, "x").assign_coords(x=np.array(family.settings(lab), float))
    return sweep.assign_attrs(attrs, setting=setting(lab, family))


def _worst_point(lab: Lab, player: Player, family: Family, value: float) -> xr.Dataset:
    """The peak can be a cusp, which a coarse grid misses by a quarter, so a finer one is laid over its best point."""
    measure, trial, rough = (
        functools.partial(_regret, lab, player, family, value, leap) for leap in (lab.leap, lab.trial_leap, ROUGH_LEAP)
    )
    seeds, coarse = family.runs(lab), family.gaps(value)
    best = int(rough(coarse, range(seeds, seeds + lab.seeds(8, 8))).values.mean(axis=1).argmax())
    fine = [coarse[best] / family.ratio ** (quarter / 4) for quarter in range(-3 if best else 0, 4)]
    worst = ej.stats.worst_case(measure, fine, seeds=seeds, trial_seeds=seeds // 4, trial=trial)
    gap, episodes = fine[worst.position], family.length(value)
    mdp, delta = family.model(value, gap), getattr(player.at(value), "delta", symbols.DELTA)
    log = symbols.logarithm(mdp, episodes, delta) ** family.logarithms
    term = family.term(value, episodes) if callable(family.term) else ej.hardness(mdp).terms(episodes)[family.term]
    found = {"gap": gap, "widest": gap == coarse[0], "narrowest": best == len(coarse) - 1}
    return xr.Dataset({"regret": ("seed", worst.values.values), "log": log, "bound": log * term, **found})


def with_finer_ends(lab: Lab, player: Player, family: Family, sweep: xr.Dataset) -> xr.Dataset:
    """Adds `finer`: half as many runs at the first and last settings, on the same gaps, with a smaller leap."""
    settings, seeds = family.settings(lab), range(family.runs(lab) // 2)
    ends = [
        _regret(lab, player, family, settings[end], lab.leap / FINER, [float(sweep["gap"][end])], seeds).values[0]
        for end in (0, -1)
    ]
    return sweep.assign(finer=(("end", "finer_seed"), ends))


def _regret(
    lab: Lab, player: Player, family: Family, value: float, leap: float, gaps: Sequence[float], seeds: range
) -> xr.DataArray:
    agent, episodes = player.at(value), family.length(value)
    if not family.sampled:
        return lab.final_regret(agent, [family.model(value, gap) for gap in gaps], episodes, seeds, leap)
    mdps = [family.model(value, gap, lab.first_seed + seed) for gap in gaps for seed in seeds]
    regret = lab.final_regret(agent, mdps, episodes, range(1), leap)
    return xr.DataArray(regret.values.reshape(len(gaps), len(seeds)), dims=("instance", "seed"))


def setting(lab: Lab, family: Family, lengths: Sequence[int] = ()) -> str:
    """A sweep in words, or several that differ in their `lengths`."""
    length = "" if family.dial == EPISODES else f"; K = {wording.numbers(lengths or [family.episodes])}"
    return (
        f"{family.about}. {family.dial} = {wording.numbers(family.settings(lab))}{length}; "
        f"{family.runs(lab)} {'models' if family.sampled else 'seeds'} a point; leaping at {lab.leap:g}."
    )


def grids_suffice(data: Data) -> Check:
    """A maximum at the widest gap is the family's own. One at the narrowest may lie beyond the grid."""
    missed = sum(int(sweep["narrowest"].sum()) for sweep in data.values() if "narrowest" in sweep)
    return Check("maxima at the narrow end of their grid of gaps", Estimate.exact(missed), Rule(most=0), Role.PREMISE)
