"""Every rule of every claim is shown data that it must reject."""

import math
from functools import partial

import numpy as np
import pytest
import xarray as xr

import euler_jax as ej
from experiments.claims import CLAIMS, admissible, chain, contextual_bandit, square_root
from experiments.harness import presets, scaling_tests
from experiments.harness.runner import Runner
from experiments.harness.verdicts import Role, finding
from experiments.studies import STUDIES

pytestmark = pytest.mark.slow

EXPERIMENTS = {experiment.name: experiment for experiment in (*CLAIMS, *STUDIES)}


def wild(agent, mdp, episodes):
    """Too steep in every size, in 1 / delta and in an interval's width; and falling with variance and return."""
    if agent == contextual_bandit.BANDIT_UCB.agent:
        return 1.0
    slack, hard = getattr(getattr(agent, "interval", None), "slack", 1), ej.hardness(mdp)
    sizes = (mdp.horizon**2 * mdp.states * mdp.actions * slack) ** 3 / mdp.start[mdp.start > 0].min()
    return episodes * sizes / getattr(agent, "delta", 1) / (1e-9 + hard.q_star * hard.max_return) ** 0.5


def theorem(agent, mdp, episodes, terms_used=("variance", "return")):
    """EULER follows Theorem 1 with its logarithm and its bonus scale, and other agents do not."""
    if not isinstance(agent, ej.agents.Euler):
        return episodes ** (2 / 3)
    terms = ej.hardness(mdp).terms(episodes)
    log = math.log(28 * mdp.states * mdp.actions * mdp.horizon * episodes / agent.delta)
    leading = min(terms[name] for name in terms_used) * log**0.5
    return agent.bonus_scale * (terms["deterministic"] * log if "deterministic" in terms else leading)


def imagined(law, worst=1, noise=lambda episodes, seeds: 1 + 1e-3 * (seeds % 3), quick=True):
    """Return a runner in which regret follows a law at the narrowest gap offered, and peaks at one place."""

    class Imagined(Runner):
        def seeds(self, full=64, quick=None):
            return self.size(max(4, full // 16), 4)

        def final_regret(self, agent, mdps, episodes, seeds, leap):
            if seeds[0] > 0:
                means = 1 + (np.arange(len(mdps)) == worst % len(mdps))
            else:
                means = np.full(len(mdps), law(agent, mdps[-1], episodes) * (1 + leap))
            return xr.DataArray(np.outer(means, noise(episodes, np.array(seeds))), dims=("instance", "seed"))

    return Imagined(None, quick=quick)


def checks_of(name, runner):
    return EXPERIMENTS[name].judge(EXPERIMENTS[name].run(runner))


def assert_every_rule_breaks(checks):
    assert [check.what for check in checks if check.role == Role.CLAIM and check.outcome != "breaks"] == []
    assert finding(checks).verdict == "contradicted"


def scale(part, **factors):
    return part.assign({name: part[name] * factor for name, factor in factors.items()})


SCALING = ["square_root", "variance", "largest_return", "horizon_free", "successor_range"]


@pytest.mark.parametrize("name", [*SCALING, "deterministic", "worst_case", "contextual_bandit", "chain", "admissible"])
def test_regret_that_ignores_the_bound_contradicts_it(name, monkeypatch):
    waits = xr.Dataset({"wait": (("x", "seed"), np.outer([4**3, 16**3], [1, 2, 1])), "cut_off": 0}, {"x": [4, 16]})
    variances = scale(chain.variances(), all=chain.variances()["x"] ** 0.5) if name == "chain" else None
    monkeypatch.setattr(chain, "first_reward", lambda runner, variant: waits)
    monkeypatch.setattr(chain, "variances", lambda: variances)
    monkeypatch.setattr(admissible, "constants", lambda runner, agent, mdp: (1.0, 1.0))
    monkeypatch.setattr(admissible, "meets_assumptions", lambda interval, horizon: True)
    assert_every_rule_breaks(checks_of(name, imagined(wild)))


@pytest.mark.parametrize("name", SCALING)
def test_regret_that_follows_the_bound_passes_and_each_near_miss_fails(name):
    """Corollary 1.2 follows from equation 3 alone."""
    law = partial(theorem, terms_used=["variance"]) if name == "successor_range" else theorem
    assert finding(checks_of(name, imagined(law, worst=-2))) == ("supported", None)


ROOT = scaling_tests.ScalingTest(
    square_root.FORK, scaling_tests.Rate(0.5, 0.03), control_power=0.06, rivals=[presets.ORLC]
)


def outcomes(runner):
    return [check.outcome for check in ROOT.checks(ROOT.run(runner)) if check.role == Role.CLAIM]


@pytest.mark.parametrize("power", [0, 0.46, 0.56])
def test_a_curve_that_is_too_flat_is_no_more_a_root_than_one_that_is_too_steep(power):
    assert outcomes(imagined(lambda agent, mdp, episodes: episodes**power)) == ["breaks", "breaks"]


def test_a_tail_that_outgrows_the_root_breaks_the_quantile_though_the_mean_holds():
    def sweep(regret):
        return xr.Dataset({"regret": (("x", "seed"), regret), "log": 1.0}, {"x": [1e4, 1e8]}, {"parameter": "K"})

    usual, unlucky = np.full(2000, 1e2), np.where(np.arange(2000) < 200, 2e4, 1e4)
    found = [ROOT.target.measure(sweep([usual, unlucky]), quantile)[1] for quantile in (None, scaling_tests.QUANTILE)]
    assert [each.centre for each in found] == pytest.approx([math.log(110, 1e4), math.log(200, 1e4)])
    assert [ROOT.target.rule(scaling_tests.QUANTILE).outcome(each) for each in found] == ["holds", "breaks"]


def test_a_ratio_is_judged_over_the_last_span_of_its_parameter():
    parts = {"regret": (("x", "seed"), np.outer([1, 8, 16, 32, 70], [1, 1])), "bound": ("x", [4, 8, 16, 32, 64])}
    sweep = xr.Dataset(parts, {"x": [4, 8, 16, 32, 64]}, {"parameter": "H"})
    growths = [scaling_tests.BoundedRatio(1.2, span).measure(sweep)[1].centre for span in (4, math.inf)]
    assert growths == pytest.approx([70 / 64, 70 / 16])


def test_a_full_run_has_rivals_slopes_between_neighbours_and_finer_ends():
    """The imagined bias is the leap itself, so the finer ends have (1 + 0.05 / 3) / 1.05 of the regret."""
    data = ROOT.run(imagined(theorem, worst=-2, noise=lambda episodes, seeds: np.ones(len(seeds)), quick=False))
    (rival,) = (check for check in ROOT.checks(data) if check.role == Role.RIVAL)
    assert (rival.agent, rival.outcome) == ("ORLC", "breaks")
    (table,) = scaling_tests.tabulate([ROOT], data).values()
    assert table.values[0, -2:].tolist() == ["0.50; 0.50; 0.50; 0.50", "0.968; 0.968"]


def test_a_rival_on_half_the_seeds_is_set_beside_the_bandit_agent_on_the_same_ones(monkeypatch):
    def law(agent, mdp, episodes):
        return 1.0 if agent == contextual_bandit.BANDIT_UCB.agent else 3.0

    monkeypatch.setattr(contextual_bandit, "TESTS", contextual_bandit.TESTS[:1])
    monkeypatch.setattr(contextual_bandit, "value_ranges", lambda runner: None)
    data = contextual_bandit.run(imagined(law, noise=lambda episodes, seeds: 1 + seeds, quick=False))
    rival = data[contextual_bandit.TESTS[0].key(presets.ORLC.label)]
    assert rival.sizes["seed"] == 4 and scaling_tests.ratio(rival) == pytest.approx(3)


def test_the_reason_is_named_if_the_control_does_as_well_or_the_grid_falls_short():
    def alike(agent, mdp, episodes):
        return theorem(ej.agents.Euler(delta=getattr(agent, "delta", 0.05)), mdp, episodes)

    reasons = [
        finding(checks_of("square_root", runner)).reason for runner in (imagined(alike), imagined(theorem, worst=-1))
    ]
    assert reasons == ["control did not fail", "premise failed"]


def test_sample_complexity_is_contradicted_by_a_slower_rate_that_grows_with_every_size():
    def slow(agent, mdp, episodes):
        return 0.13 * mdp.horizon**0.15 * (mdp.states * mdp.actions) ** 0.05 * episodes**0.6

    assert_every_rule_breaks(checks_of("sample_complexity", imagined(slow)))


def _with_every_run_broken(data):
    return {"euler": data["euler"].assign(first_violation=data["euler"]["first_violation"] + 1)}


def _with_brackets_that_stay_open(data):
    return {name: scale(runs, share=50, start=runs["episode"] ** 0.06) for name, runs in data.items()}


CORRUPTIONS = {
    "bracket_holds": _with_every_run_broken,
    "bracket_closes": _with_brackets_that_stay_open,
    "decomposition": lambda data: {"euler": scale(data["euler"], total=0.01)},
    "total_variance": lambda data: {"sides": scale(data["sides"], right=1000)},
    "departures": lambda data: {"runs": data["runs"].roll(agent=1)},
}


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_real_runs_support_a_claim_and_spoilt_ones_contradict_it(name, tmp_path):
    experiment = EXPERIMENTS[name]
    data = experiment.run(Runner(tmp_path, quick=True, workers=1))
    assert finding(experiment.judge(data)).verdict == "supported"
    assert_every_rule_breaks(experiment.judge(data | CORRUPTIONS[name](data)))
