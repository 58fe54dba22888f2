import math

import pytest

from experiments.harness import formatting
from experiments.harness.verdicts import (
    Check,
    Estimate,
    Kind,
    Role,
    Rule,
    context,
    control_outcome,
    finding,
    rival_outcomes,
)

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
        (Rule.about(0.5, 0.1), Estimate(0, -0.1, 0.1), "breaks"),
        (Rule.about(0.5, 0.1), Estimate(0.5, 0.45, 0.55), "holds"),
    ],
)
def test_only_a_whole_interval_decides(rule, estimate, outcome):
    assert rule.outcome(estimate) == outcome


@pytest.mark.parametrize(
    ("claims", "control", "premise", "verdict", "conclusion"),
    [
        ([HOLDS, HOLDS], BREAKS, HOLDS, "supported", "not exceeded"),
        ([HOLDS, BREAKS], BREAKS, HOLDS, "contradicted", "exceeds the rule at these sizes"),
        ([UNCLEAR, BREAKS], HOLDS, HOLDS, "contradicted", "exceeds the rule at these sizes"),
        ([HOLDS, UNCLEAR], BREAKS, HOLDS, "too noisy to say", "no verdict: straddles the limit"),
        ([HOLDS], HOLDS, HOLDS, "too noisy to say", "no verdict: control did not fail"),
        ([HOLDS], UNCLEAR, HOLDS, "too noisy to say", "no verdict: control did not fail"),
        ([HOLDS], BREAKS, BREAKS, "too noisy to say", "no verdict: premise failed"),
        ([BREAKS], BREAKS, BREAKS, "too noisy to say", "no verdict: premise failed"),
        ([], BREAKS, HOLDS, None, "measured"),
    ],
)
def test_a_verdict_follows_from_claims_controls_and_premises(claims, control, premise, verdict, conclusion):
    others = [Check("", control, RULE, Role.CONTROL), Check("", premise, RULE, Role.PREMISE), context("", BREAKS)]
    found = finding([*(Check("", claim, RULE) for claim in claims), *others, Check("", BREAKS, RULE, Role.RIVAL)])
    assert (found.verdict, found.conclusion(Kind.BOUND)) == (verdict, conclusion)


def test_a_misprint_has_a_verdict_of_its_own():
    checks = [Check("", HOLDS, RULE), Check("", BREAKS, RULE, Role.PRINTED)]
    assert (finding(checks).verdict, finding(checks, Role.PRINTED).verdict) == ("supported", "contradicted")


def test_controls_fail_only_if_all_do_and_a_rival_passes_only_if_it_passes_everywhere():
    def controls(*estimates):
        return control_outcome([Check("", each, RULE, Role.CONTROL) for each in estimates])

    assert [controls(BREAKS, each) for each in (BREAKS, UNCLEAR, HOLDS)] == ["breaks", "unclear", "holds"]
    met = {"a": (HOLDS, HOLDS), "b": (HOLDS, UNCLEAR), "c": (UNCLEAR, BREAKS)}
    checks = [Check("", each, RULE, Role.RIVAL, name) for name, estimates in met.items() for each in estimates]
    assert rival_outcomes(checks) == {"a": "holds", "b": "unclear", "c": "breaks"}


def test_numbers_are_short():
    values = [1e12, 12345.6, 999.9, 0.12345, -0.0, 2.5e7, math.nan]
    assert formatting.numbers(values, " ") == "10^12 12,346 1,000 0.123 0 2.5e+07 n/a"
