"""Every rule of every claim is shown data that it must reject."""

import numpy as np
import pytest
import xarray as xr

import euler_jax as ej
from experiments.claims import CLAIMS, admissible, chain
from experiments.harness import cast, scaling
from experiments.harness.lab import Lab
from experiments.harness.verdicts import Role, no_steeper_than, verdict, verdict_at_large_sizes
from experiments.studies import STUDIES

EXPERIMENTS = {experiment.name: experiment for experiment in (*CLAIMS, *STUDIES)}


def wild(agent, mdp, episodes):
    """Too steep in every size and in an interval's width, and blind to the variance and the return."""
    slack = getattr(getattr(agent, "interval", None), "slack", 1)
    return float(episodes) * mdp.horizon**6 * mdp.states**3 * mdp.actions**3 * slack**3


def theorem(agent, mdp, episodes):
    """EULER follows Theorem 1, and its controls do not."""
    if agent != cast.EULER.agent:
        return wild(agent, mdp, episodes)
    terms = ej.hardness(mdp).terms(episodes)
    return terms.get("deterministic", min(terms["variance"], terms["return"]))


def imagined(law, worst=1):
    """A lab in which regret follows a law, with a little noise, and is worst at one place in any list of models."""

    class Imagined(Lab):
        def seeds(self, full=None, quick=None):
            return 3

        def final_regret(self, agent, mdps, episodes, seeds, leap):
            peak = 1 + 1e6 * (np.arange(len(mdps)) == worst % len(mdps)) * (seeds[0] > 0)
            means = peak * [law(agent, mdp, episodes) for mdp in mdps]
            return xr.DataArray(np.outer(means, 1 + 0.01 * np.array(seeds)), dims=("instance", "seed"))

    return Imagined(None, quick=True)


def assert_every_rule_breaks(checks):
    assert [check.what for check in checks if check.role == Role.CLAIM and check.outcome != "breaks"] == []
    assert verdict(checks) == "contradicted"


def scale(part, **factors):
    return part.assign({name: part[name] * factor for name, factor in factors.items()})


SPOIL_EXACT_PARTS = {
    "successor_range": lambda data: {"models": scale(data["models"], q_star=5)},
    "contextual_bandit": lambda data: {"ranges": scale(data["ranges"], bandit=1.1)},
    "chain": lambda data: {"variances": scale(data["variances"], all=data["variances"]["x"] ** 0.5)},
}
SCALING = ["square_root", "variance", "largest_return", "horizon_free", "successor_range", "deterministic"]


@pytest.mark.parametrize("name", [*SCALING, "worst_case", "contextual_bandit", "chain", "admissible"])
def test_regret_that_ignores_the_bound_contradicts_it(name, monkeypatch):
    waits = xr.Dataset({"wait": (("x", "seed"), np.outer([2**4, 2**16], [1, 2, 1]))}, {"x": [4, 16]})
    monkeypatch.setattr(chain, "first_reward", lambda lab, player: waits)
    monkeypatch.setattr(
        admissible, "constants", lambda lab, agent, mdp: [getattr(agent.interval, "slack", 0.8) ** 2] * 2
    )
    data = EXPERIMENTS[name].run(imagined(wild))
    assert_every_rule_breaks(EXPERIMENTS[name].judge(data | SPOIL_EXACT_PARTS.get(name, lambda data: {})(data)))


@pytest.mark.parametrize("name", SCALING)
def test_regret_that_follows_the_bound_supports_it(name):
    assert verdict(EXPERIMENTS[name].judge(EXPERIMENTS[name].run(imagined(theorem)))) == "supported"


def test_nothing_is_said_if_the_control_does_as_well_or_the_grid_falls_short():
    def alike(agent, mdp, episodes):
        return episodes**0.5

    experiment = EXPERIMENTS["square_root"]
    for lab in (imagined(alike), imagined(theorem, worst=-1)):
        assert verdict(experiment.judge(experiment.run(lab))) == "too noisy to say"


def test_the_verdict_is_on_all_sizes_and_large_sizes_give_a_second_one():
    regret = np.outer([1, 4, 16, 16, 16], [1, 1.01])
    attrs = {"label": "a", "family": "b", "dial": "H"}
    sweep = xr.Dataset({"regret": (("x", "seed"), regret)}, {"x": [4, 8, 16, 32, 64]}, attrs)
    check = scaling.slope_check(sweep, no_steeper_than(0))
    assert (check.estimate.centre, check.large.estimate.centre) == pytest.approx((1, 0))
    assert (verdict([check]), verdict_at_large_sizes([check])) == ("contradicted", "supported")
    assert verdict_at_large_sizes([scaling.slope_check(sweep.assign_attrs(dial="K"), no_steeper_than(0))]) is None


def test_sample_complexity_is_contradicted_by_a_slower_rate_that_holds_the_horizon():
    def slow(agent, mdp, episodes):
        return 0.01 * mdp.horizon**0.5 * episodes**0.75

    experiment = EXPERIMENTS["sample_complexity"]
    assert_every_rule_breaks(experiment.judge(experiment.run(imagined(slow))))


def _with_every_run_broken(data):
    return {"scaled": data["scaled"].assign(first_violation=data["scaled"]["first_violation"] + 1)}


def _with_brackets_that_stay_open(data):
    return {name: scale(runs, share=5, start=runs["episode"] ** 0.25) for name, runs in data.items()}


def _with_terms_that_fall_slowly_and_short(data):
    slower = dict.fromkeys(("reward", "optimism", "estimation", "lower_order"), data["euler"]["episode"] ** 0.25)
    return {"euler": scale(data["euler"], total=0.01, **slower)}


SPOIL = {
    "benchmark_variance": lambda data: {"benchmarks": data["hard"]},
    "bracket_holds": _with_every_run_broken,
    "bracket_closes": _with_brackets_that_stay_open,
    "decomposition": _with_terms_that_fall_slowly_and_short,
    "total_variance": lambda data: {"sides": scale(data["sides"], right=1000)},
    "departures": lambda data: {"runs": data["runs"].roll(agent=1)},
}


@pytest.mark.parametrize("name", SPOIL)
def test_real_runs_support_a_claim_and_spoilt_ones_contradict_it(name, tmp_path):
    experiment = EXPERIMENTS[name]
    data = experiment.run(Lab(tmp_path, quick=True, workers=1))
    assert verdict(experiment.judge(data)) == "supported"
    assert_every_rule_breaks(experiment.judge(data | SPOIL[name](data)))
