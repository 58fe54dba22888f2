"""Test how regret scales with a parameter, beside controls that must fail the test and rivals that may pass it."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from experiments.harness import formatting, paper, presets, scaling
from experiments.harness.experiment import Data, Tables
from experiments.harness.resampling import resampled, slope
from experiments.harness.runner import Runner
from experiments.harness.verdicts import Check, Estimate, Role, Rule

QUANTILE = 1 - paper.DELTA


class Rate(NamedTuple):
    """Requires the slope of regret, divided by its known logarithm, to lie within the margin of the exponent."""

    exponent: float
    margin: float

    def rule(self, quantile: float | None = None) -> Rule:
        """Return the rule. A quantile gets a wider margin: it is noisier, and also moves as the runs concentrate."""
        return Rule.about(self.exponent, self.margin * (1 if quantile is None else 1.5))

    def ends(self, values: Sequence[float]) -> tuple[float, float]:
        return values[0], values[-1]

    def measure(self, sweep: xr.Dataset, quantile: float | None = None) -> tuple[str, Estimate]:
        fitted = slope(sweep["x"].values, resampled(sweep["regret"] / sweep["log"], quantile))
        return f"slope in {sweep.attrs['parameter']}", Estimate.of_resamples(fitted)


class BoundedRatio(NamedTuple):
    """Allows the ratio of regret to its bound to grow by at most `growth` over the parameter's last factor `span`."""

    growth: float
    span: float = math.inf

    def rule(self, quantile: float | None = None) -> Rule:
        return Rule(most=self.growth)

    def ends(self, values: Sequence[float]) -> tuple[float, float]:
        return next(value for value in values if value * self.span >= values[-1]), values[-1]

    def measure(self, sweep: xr.Dataset, quantile: float | None = None) -> tuple[str, Estimate]:
        ends = self.ends(sweep["x"].values.tolist())
        first, last = ratio(sweep.sel(x=list(ends)), quantile).T
        what = f"growth of the ratio, {sweep.attrs['parameter']} = {formatting.numbers(ends, ' to ')}"
        return what, Estimate.of_resamples(last / first)


def ratio(sweep: xr.Dataset, quantile: float | None = None) -> np.ndarray:
    """Return resamples of regret over its bound, [resample, x]. The bound may be another agent's regret."""
    return resampled(sweep["regret"], quantile) / resampled(sweep["bound"], quantile)


@dataclasses.dataclass(frozen=True)
class ScalingTest:
    """One family under one rule. Controls and rivals run only at the two ends of the range that is judged.

    Attributes:
        control_power: If given, one control is the agent with its bonus multiplied by this power of the parameter.
        controls: Any other controls.
        rivals: Agents whose outcome is reported and not judged, on half the seeds. A quick run leaves them out.
        variant: The agent under test.
        role: The role of that agent's own checks.
    """

    family: scaling.Family
    target: Rate | BoundedRatio
    _: dataclasses.KW_ONLY
    control_power: float | None = None
    controls: Sequence[presets.Variant] = ()
    rivals: Sequence[presets.Variant] = ()
    variant: presets.Variant = presets.EULER
    role: Role = Role.CLAIM

    def key(self, label: str | None = None) -> str:
        """Return the key of a sweep in the data; by default, that of the agent under test."""
        return f"{self.family.name} | {self.family.parameter} | {self.variant.label} | {label or ''}"

    def sweeps(self, data: Data) -> list[xr.Dataset]:
        """Return this test's sweeps, with that of the agent under test first."""
        return [sweep for key, sweep in data.items() if key.startswith(self.key())]

    def run(self, runner: Runner) -> Data:
        own = scaling.worst_regret(runner, self.variant, self.family).assign_attrs(role=self.role)
        if self.role == Role.CLAIM and not runner.quick:
            own = scaling.with_finer_ends(runner, self.variant, self.family, own)
        ends = self.target.ends(self.family.settings(runner))
        near_miss = (
            [self.variant.with_bonus_power(self.family.parameter, self.control_power, ends[self.control_power < 0])]
            if self.control_power
            else []
        )
        others = (
            (Role.CONTROL, self.family.only(*ends), [*near_miss, *self.controls]),
            (Role.RIVAL, self.family.only(*ends).with_half_the_seeds(), runner.size(self.rivals, ())),
        )
        return {self.key(): own} | {
            self.key(each.label): scaling.worst_regret(runner, each, family).assign_attrs(role=role, setting="")
            for role, family, variants in others
            for each in variants
        }

    def checks(self, data: Data) -> list[Check]:
        """Judge each mean. The theorems hold with probability 1 - delta, so also judge that quantile of the runs."""
        checks = []
        target = self.target
        for sweep in self.sweeps(data):
            (what, mean), label, role = target.measure(sweep), sweep.attrs["label"], sweep.attrs["role"]
            checks.append(Check(f"{label}, {self.family.name}: {what}", mean, target.rule(), role, label))
            if role == Role.CLAIM and not self.family.sampled:
                high = target.measure(sweep, QUANTILE)[1]
                checks.append(
                    Check(f"the same for the {QUANTILE:.0%} quantile", high, target.rule(QUANTILE), role, label)
                )
        return checks


def run(tests: Sequence[ScalingTest], runner: Runner) -> Data:
    return {key: sweep for test in tests for key, sweep in test.run(runner).items()}


def judge(tests: Sequence[ScalingTest], data: Data) -> list[Check]:
    return [*(check for test in tests for check in test.checks(data)), scaling.check_gap_grids(data)]


def tabulate(tests: Sequence[ScalingTest], data: Data) -> Tables:
    """Tabulate what an interval over seeds leaves out: curvature, and the bias of leaping."""
    rows = []
    for sweep in (data[test.key()] for test in tests):
        x, regret = sweep["x"].values, (sweep["regret"] / sweep["log"]).mean("seed").values
        rows.append(
            {
                "sweep": f"{sweep.attrs['label']}, {sweep.attrs['family']}",
                "parameter": f"{sweep.attrs['parameter']} = {formatting.numbers(x)}",
                "regret / bound": formatting.numbers(ratio(sweep)[0], "; "),
                "slopes between neighbours": "; ".join(
                    map(formatting.slope, np.diff(np.log(regret)) / np.diff(np.log(x)))
                ),
                "regret at a third of the leap / regret, at each end": _finer(sweep) if "finer" in sweep else "",
            }
        )
    return {"Along each sweep, with the logarithm divided out": pd.DataFrame(rows)}


def _finer(sweep: xr.Dataset) -> str:
    shares = resampled(sweep["finer"].rename(finer_seed="seed")) / resampled(sweep["regret"].isel(x=[0, -1]))
    return "; ".join(formatting.interval(*Estimate.of_resamples(end)) for end in shares.T)
