"""Rules, the checks that put an interval to a rule, and the verdict that follows from a claim's checks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, SupportsFloat

import xarray as xr

# The bounds hide constants and logarithms. A logarithm's root adds about 0.02 to a slope at these sizes, the search
# for the worst gap about 0.04, and offsets such as H - 1 for H about 0.06. Rival rates are 0.5 apart.
ALLOWANCE = 0.15


class Estimate(NamedTuple):
    """A value and its 95% interval."""

    centre: float
    low: float
    high: float

    @classmethod
    def of(cls, band: xr.Dataset) -> "Estimate":
        """From an interval of `ej.stats`."""
        return cls(*(float(band[part].item()) for part in cls._fields))

    @classmethod
    def exact(cls, value: SupportsFloat) -> "Estimate":
        return cls(float(value), float(value), float(value))


class Outcome(StrEnum):
    HOLDS = "holds"
    BREAKS = "breaks"
    UNCLEAR = "unclear"


class Rule(NamedTuple):
    """The values that agree with a claim."""

    least: float = -math.inf
    most: float = math.inf

    def outcome(self, estimate: Estimate) -> Outcome:
        """The whole interval decides. One that straddles a limit, or is NaN, decides nothing."""
        if self.least <= estimate.low and estimate.high <= self.most:
            return Outcome.HOLDS
        return Outcome.BREAKS if estimate.high < self.least or estimate.low > self.most else Outcome.UNCLEAR

    def __str__(self) -> str:
        limits = ("at least", self.least), ("at most", self.most)
        return " and ".join(f"{words} {limit:.3g}" for words, limit in limits if math.isfinite(limit))


def no_steeper_than(slope: float) -> Rule:
    """For a bound that limits growth."""
    return Rule(most=slope + ALLOWANCE)


def no_flatter_than(slope: float) -> Rule:
    """For a bound that promises a gain as its quantity falls from the worst case."""
    return Rule(least=slope - ALLOWANCE)


class Role(StrEnum):
    CLAIM = "claim"  # must hold
    CONTROL = "control"  # must break, or the experiment cannot tell the difference
    PREMISE = "premise"  # must hold, or the experiment did not measure what it set out to
    PRINTED = "as printed"  # a misprinted form of the claim, which gets a verdict of its own
    CONTEXT = "context"  # has no rule


@dataclass(frozen=True)
class Check:
    """One measurement and its rule. A slope in a size also has the same check over only the `large` sizes."""

    what: str
    estimate: Estimate
    rule: Rule | None = None
    role: Role = Role.CLAIM
    large: "Check | None" = None

    @property
    def outcome(self) -> Outcome | None:
        return None if self.rule is None else self.rule.outcome(self.estimate)


def context(what: str, estimate: Estimate) -> Check:
    return Check(what, estimate, None, Role.CONTEXT)


class Verdict(StrEnum):
    SUPPORTED = "supported"
    CONTRADICTED = "contradicted"
    NOISY = "too noisy to say"


def verdict(checks: Sequence[Check], of: Role = Role.CLAIM) -> Verdict | None:
    """The verdict on the checks of one role, or None if there are none."""
    outcomes = {role: {check.outcome for check in checks if check.role == role} for role in Role}
    if not outcomes[of]:
        return None
    if outcomes[Role.PREMISE] - {Outcome.HOLDS}:
        return Verdict.NOISY
    if Outcome.BREAKS in outcomes[of]:
        return Verdict.CONTRADICTED
    if Outcome.UNCLEAR in outcomes[of] or outcomes[Role.CONTROL] - {Outcome.BREAKS}:
        return Verdict.NOISY
    return Verdict.SUPPORTED


def verdict_at_large_sizes(checks: Sequence[Check]) -> Verdict | None:
    """A second opinion, or None if no check has one."""
    return verdict([check.large or check for check in checks]) if any(check.large for check in checks) else None
