"""A sweep put to a rule, beside the controls that must fail it and the rivals that may pass."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from experiments.harness import cast, scaling, symbols, wording
from experiments.harness.experiment import Data, Tables
from experiments.harness.lab import Lab
from experiments.harness.resampling import resampled, slope
from experiments.harness.verdicts import Check, Estimate, Role, Rule

QUANTILE = 1 - symbols.DELTA


class Rate(NamedTuple):
    """The slope of regret, less its known logarithm, must lie within the margin of the exponent."""

    exponent: float
    margin: float

    def rule(self, quantile: float | None = None) -> Rule:
        """A quantile is noisier than a mean, and also moves as the runs draw together."""
        return Rule.about(self.exponent, self.margin * (1 if quantile is None else 1.5))

    def ends(self, values: Sequence[float]) -> tuple[float, float]:
        return values[0], values[-1]

    def measure(self, sweep: xr.Dataset, quantile: float | None = None) -> tuple[str, Estimate]:
        fitted = slope(sweep["x"].values, resampled(sweep["regret"] / sweep["log"], quantile))
        return f"slope in {sweep.attrs['dial']}", Estimate.of_resamples(fitted)


class Level(NamedTuple):
    """The ratio of regret to its bound may grow by at most `growth` over the last factor `span` of the dial."""

    growth: float
    span: float = math.inf

    def rule(self, quantile: float | None = None) -> Rule:
        return Rule(most=self.growth)

    def ends(self, values: Sequence[float]) -> tuple[float, float]:
        return next(value for value in values if value * self.span >= values[-1]), values[-1]

    def measure(self, sweep: xr.Dataset, quantile: float | None = None) -> tuple[str, Estimate]:
        ends = self.ends(sweep["x"].values.tolist())
        first, last = ratio(sweep.sel(x=list(ends)), quantile).T
        what = f"growth of the ratio, {sweep.attrs['dial']} = {wording.numbers(ends, ' to ')}"
        return what, Estimate.of_resamples(last / first)


def ratio(sweep: xr.Dataset, quantile: float | None = None) -> np.ndarray:
    """Resamples of regret over its bound, [resample, x]. The bound may be another agent's runs."""
    return resampled(sweep["regret"], quantile) / resampled(sweep["bound"], quantile)


@dataclasses.dataclass(frozen=True)
class Trial:
    """One family under one rule. Controls and rivals run only at the two ends of the range that is judged.

    Attributes:
        tilt: For a control that is the player with its bonus multiplied by this power of the dial.
        controls: Any others.
        rivals: Agents whose outcome is reported and not judged, on half the seeds. A quick run leaves them out.
        role: That of the player's own checks.
    """

    family: scaling.Family
    target: Rate | Level
    _: dataclasses.KW_ONLY
    tilt: float | None = None
    controls: Sequence[cast.Player] = ()
    rivals: Sequence[cast.Player] = ()
    player: cast.Player = cast.EULER
    role: Role = Role.CLAIM

    def key(self, label: str | None = None) -> str:
        """Where a sweep is in the data; by default the player's."""
        return f"{self.family.name} | {self.family.dial} | {self.player.label} | {label or ''}"

    def sweeps(self, data: Data) -> list[xr.Dataset]:
        """The player's first."""
        return [sweep for key, sweep in data.items() if key.startswith(self.key())]

    def run(self, lab: Lab) -> Data:
        own = scaling.worst_regret(lab, self.player, self.family).assign_attrs(role=self.role)
        if self.role == Role.CLAIM and not lab.quick:
            own = scaling.with_finer_ends(lab, self.player, self.family, own)
        ends = self.target.ends(self.family.settings(lab))
        tilted = [self.player.tilted(self.family.dial, self.tilt, ends[self.tilt < 0])] if self.tilt else []
        others = (
            (Role.CONTROL, self.family.only(*ends), [*tilted, *self.controls]),
            (Role.RIVAL, self.family.only(*ends).halved(), lab.size(self.rivals, ())),
        )
        return {self.key(): own} | {
            self.key(each.label): scaling.worst_regret(lab, each, family).assign_attrs(role=role, setting="")
            for role, family, players in others
            for each in players
        }

    def checks(self, data: Data) -> list[Check]:
        """The theorems hold with probability 1 - delta, so the player is judged by that quantile of its runs too."""
        checks, target = [], self.target
        for sweep in self.sweeps(data):
            (what, mean), label, role = target.measure(sweep), sweep.attrs["label"], sweep.attrs["role"]
            checks.append(Check(f"{label}, {self.family.name}: {what}", mean, target.rule(), role, label))
            if role == Role.CLAIM and not self.family.sampled:
                high = target.measure(sweep, QUANTILE)[1]
                checks.append(
                    Check(f"the same for the {QUANTILE:.0%} quantile", high, target.rule(QUANTILE), role, label)
                )
        return checks


def run(trials: Sequence[Trial], lab: Lab) -> Data:
    return {key: sweep for trial in trials for key, sweep in trial.run(lab).items()}


def judge(trials: Sequence[Trial], data: Data) -> list[Check]:
    return [*(check for trial in trials for check in trial.checks(data)), scaling.grids_suffice(data)]


def tabulate(trials: Sequence[Trial], data: Data) -> Tables:
    """What an interval over seeds leaves out: curvature, and the bias of leaping."""
    rows = []
    for sweep in (data[trial.key()] for trial in trials):
        x, regret = sweep["x"].values, (sweep["regret"] / sweep["log"]).mean("seed").values
        rows.append(
            {
                "sweep": f"{sweep.attrs['label']}, {sweep.attrs['family']}",
                "dial": f"{sweep.attrs['dial']} = {wording.numbers(x)}",
                "regret / bound": wording.numbers(ratio(sweep)[0], "; "),
                "slopes between neighbours": "; ".join(
                    map(wording.slope, np.diff(np.log(regret)) / np.diff(np.log(x)))
                ),
                "regret at a third of the leap / regret, at each end": _finer(sweep) if "finer" in sweep else "",
            }
        )
    return {"Along each sweep, with the logarithm divided out": pd.DataFrame(rows)}


def _finer(sweep: xr.Dataset) -> str:
    shares = resampled(sweep["finer"].rename(finer_seed="seed")) / resampled(sweep["regret"].isel(x=[0, -1]))
    return "; ".join(wording.interval(*Estimate.of_resamples(end)) for end in shares.T)
