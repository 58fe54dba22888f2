import math

import pytest

from experiments.harness import wording
from experiments.harness.verdicts import Check, Estimate, Role, Rule, context, verdict

RULE = Rule(most=1)
HOLDS, BREAKS, UNCLEAR = Estimate(0.5, 0, 1), Estimate(2, 1.1, 3), Estimate(0.5, 0, 1.1)


@pytest.mark.parametrize(
    ("rule", "estimate", "outcome"),
    [
        (RULE, HOLDS, "holds"),
        (RULE, BREAKS, "breaks"),
        (RULE, UNCLEAR, "unclear"),
        (RULE, Estimate(2, 0.9, 3), "unclear"),
        (RULE, Estimate.exact(math.nan), "unclear"),
        (Rule(least=1.05), HOLDS, "breaks"),
        (Rule(least=1.05), BREAKS, "holds"),
    ],
)
def test_only_a_whole_interval_decides(rule, estimate, outcome):
    assert rule.outcome(estimate) == outcome


@pytest.mark.parametrize(
    ("claims", "control", "premise", "expected"),
    [
        ([HOLDS, HOLDS], BREAKS, HOLDS, "supported"),
        ([HOLDS, BREAKS], BREAKS, HOLDS, "contradicted"),
        ([UNCLEAR, BREAKS], HOLDS, HOLDS, "contradicted"),
        ([HOLDS, UNCLEAR], BREAKS, HOLDS, "too noisy to say"),
        ([HOLDS], HOLDS, HOLDS, "too noisy to say"),
        ([HOLDS], UNCLEAR, HOLDS, "too noisy to say"),
        ([HOLDS], BREAKS, BREAKS, "too noisy to say"),
        ([BREAKS], BREAKS, BREAKS, "too noisy to say"),
        ([], BREAKS, HOLDS, None),
    ],
)
def test_a_verdict_follows_from_claims_controls_and_premises(claims, control, premise, expected):
    others = [Check("", control, RULE, Role.CONTROL), Check("", premise, RULE, Role.PREMISE), context("", BREAKS)]
    assert verdict([*(Check("", claim, RULE) for claim in claims), *others]) == expected


def test_a_misprint_has_a_verdict_of_its_own():
    checks = [Check("", HOLDS, RULE), Check("", BREAKS, RULE, Role.PRINTED)]
    assert (verdict(checks), verdict(checks, Role.PRINTED)) == ("supported", "contradicted")


def test_numbers_are_short():
    values = [1e12, 12345.6, 999.9, 0.12345, -0.0, 2.5e7, math.nan]
    assert wording.numbers(values, " ") == "10^12 12,346 1,000 0.123 0 2.5e+07 n/a"
