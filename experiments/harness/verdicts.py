"""Rules, the checks that compare an interval with a rule, and the verdict that follows from a claim's checks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, SupportsFloat

import numpy as np
import xarray as xr


class Estimate(NamedTuple):
    """A value and its 95% interval."""

    centre: float
    low: float
    high: float

    @classmethod
    def of(cls, band: xr.Dataset) -> "Estimate":
        """Convert an interval of `ej.stats`."""
        return cls(*(float(band[part].item()) for part in cls._fields))

    @classmethod
    def of_resamples(cls, values: np.ndarray) -> "Estimate":
        """Convert a statistic of `resampling.resampled`: its value on the sample, and then on each resample."""
        if np.isnan(values).any():
            return cls(float(values[0]), math.nan, math.nan)
        return cls(float(values[0]), *map(float, np.quantile(values[1:], (0.025, 0.975), method="nearest")))

    @classmethod
    def exact(cls, value: SupportsFloat) -> "Estimate":
        return cls(float(value), float(value), float(value))


class Outcome(StrEnum):
    HOLDS = "holds"
    BREAKS = "breaks"
    UNCLEAR = "unclear"


class Rule(NamedTuple):
    """The range of values that agree with a claim."""

    least: float = -math.inf
    most: float = math.inf

    @classmethod
    def about(cls, centre: float, margin: float) -> "Rule":
        return cls(centre - margin, centre + margin)

    def outcome(self, estimate: Estimate) -> Outcome:
        """Judge an estimate by its whole interval. An interval that straddles a limit, or is NaN, decides nothing."""
        if self.least <= estimate.low and estimate.high <= self.most:
            return Outcome.HOLDS
        return Outcome.BREAKS if estimate.high < self.least or estimate.low > self.most else Outcome.UNCLEAR

    def __str__(self) -> str:
        limits = ("at least", self.least), ("at most", self.most)
        return " and ".join(f"{words} {limit:.4g}" for words, limit in limits if math.isfinite(limit))


class Role(StrEnum):
    CLAIM = "claim"  # must hold
    CONTROL = "control"  # must break, or the experiment cannot tell the difference
    PREMISE = "premise"  # must hold, or the experiment did not measure what it set out to
    RIVAL = "rival"  # another agent under the claim's rule, which shows whether the result is EULER's alone
    PRINTED = "as printed"  # a misprinted form of the claim, which gets a verdict of its own
    CONTEXT = "context"  # counts for nothing


@dataclass(frozen=True)
class Check:
    """One measurement and its rule. A rival's check names its `agent`."""

    what: str
    estimate: Estimate
    rule: Rule | None = None
    role: Role = Role.CLAIM
    agent: str | None = None

    @property
    def outcome(self) -> Outcome | None:
        return None if self.rule is None else self.rule.outcome(self.estimate)


def context(what: str, estimate: Estimate) -> Check:
    """Return a measurement that is reported and not judged."""
    return Check(what, estimate, None, Role.CONTEXT)


class Kind(StrEnum):
    RATE = "rate"  # an exponent, between two limits
    BOUND = "bound"  # a ratio to an upper bound, which must level off
    PROBABILITY = "probability"  # a share of runs
    IDENTITY = "identity"  # an identity or a description, which is no evidence on regret or the bracket


class Verdict(StrEnum):
    """The values of `verdict` in claims.json, which programs compare with. Pages print the `conclusion`."""

    SUPPORTED = "supported"
    CONTRADICTED = "contradicted"
    UNDECIDED = "too noisy to say"


class Reason(StrEnum):
    PREMISE = "premise failed"
    STRADDLES = "straddles the limit"
    CONTROL = "control did not fail"


class Finding(NamedTuple):
    """A verdict, or None where nothing was judged; and the reason if it is undecided."""

    verdict: Verdict | None
    reason: Reason | None = None

    def conclusion(self, kind: Kind | None) -> str:
        """State the verdict in words that claim no more than an experiment of this kind can show."""
        if self.verdict is None:
            return "measured"
        if self.reason:
            return f"no verdict: {self.reason}"
        return _WORDS[kind][self.verdict == Verdict.CONTRADICTED]


_WORDS = {
    Kind.RATE: ("rate seen", "misses the rate at these sizes"),
    Kind.BOUND: ("not exceeded", "exceeds the rule at these sizes"),
    Kind.PROBABILITY: ("holds", "fails"),
    Kind.IDENTITY: ("checked", "fails"),
    None: ("supported", "contradicted"),
}


def finding(checks: Sequence[Check], of: Role = Role.CLAIM) -> Finding:
    """Return the verdict on the checks of one role, given the premises and the controls."""
    outcomes = {role: {check.outcome for check in checks if check.role == role} for role in Role}
    if not outcomes[of]:
        return Finding(None)
    if outcomes[Role.PREMISE] - {Outcome.HOLDS}:
        return Finding(Verdict.UNDECIDED, Reason.PREMISE)
    if Outcome.BREAKS in outcomes[of]:
        return Finding(Verdict.CONTRADICTED)
    if Outcome.UNCLEAR in outcomes[of]:
        return Finding(Verdict.UNDECIDED, Reason.STRADDLES)
    if outcomes[Role.CONTROL] - {Outcome.BREAKS}:
        return Finding(Verdict.UNDECIDED, Reason.CONTROL)
    return Finding(Verdict.SUPPORTED)


def control_outcome(checks: Sequence[Check]) -> Outcome | None:
    """Combine the controls' outcomes. They count as breaking their rules only if every one of them does."""
    outcomes = {check.outcome for check in checks if check.role == Role.CONTROL}
    return next((each for each in (Outcome.HOLDS, Outcome.UNCLEAR, Outcome.BREAKS) if each in outcomes), None)


def rival_outcomes(checks: Sequence[Check]) -> dict[str | None, Outcome]:
    """Combine each rival's outcomes. A rival holds only if it does so under every rule that it was tested against."""
    met = [(check.agent, check.outcome) for check in checks if check.role == Role.RIVAL]
    worst_first = Outcome.BREAKS, Outcome.UNCLEAR, Outcome.HOLDS
    return {agent: next(each for each in worst_first if (agent, each) in met) for agent, _ in met}
