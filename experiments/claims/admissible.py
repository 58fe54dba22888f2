"""Theorem 2: with any admissible interval, regret follows that interval's own C* or C^pi."""

import dataclasses
import math
from functools import partial
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Array

import euler_jax as ej
from experiments.claims import horizon_free
from experiments.harness import figures, formatting, paper, policies, presets, scaling_tests
from experiments.harness.experiment import Data, Experiment, Tables
from experiments.harness.runner import Runner
from experiments.harness.scaling_tests import BoundedRatio, ScalingTest
from experiments.harness.verdicts import Check, Estimate, Kind, Role, Rule, context

_PLANS = 16


class Freedman(ej.agents.Interval):
    """Freedman's inequality, widened by `slack`: 2 sqrt((e - 2) Var L / n) + H L / (n - 1).

    For any rate up to 1 / H, a mean errs by at most (e - 2) rate Var + L / (rate n). This interval uses the best rate.
    """

    slack: float = 1.0
    _FACTOR: ClassVar[float] = 4 * (math.e - 2)

    def leading(self, variance: Array, log: Array, horizon: Array | int) -> Array:
        return self.slack * jnp.sqrt(self._FACTOR * variance * log)

    def lower_order(self, visits: Array, log: Array, horizon: Array | int) -> Array:
        return horizon * log / (visits - 1)

    def constants(self, log: Array, horizon: Array | int) -> ej.agents.Constants:
        b_v = self.slack * jnp.sqrt(self._FACTOR * log)
        return ej.agents.Constants(j=horizon * log, b_v=b_v, b_p=2 * horizon * b_v * jnp.sqrt(log))


class Kinked(ej.agents.StrictBernstein):
    """Bernstein's interval, with the standard deviation raised by 0.1, or by 3 times itself if that is less.

    It is admissible but is not a multiple of the deviation, so its C* grows with H while the others' stays constant.
    """

    def leading(self, variance: Array, log: Array, horizon: Array | int) -> Array:
        deviation = jnp.sqrt(variance)
        return jnp.sqrt(2 * log) * (deviation + jnp.minimum(3 * deviation, 0.1))

    def constants(self, log: Array, horizon: Array | int) -> ej.agents.Constants:
        j, b_v, b_p = super().constants(log, horizon)
        return ej.agents.Constants(j, 4 * b_v, 4 * b_p)


def variant(label: str, interval: ej.agents.Interval, *line_style: Any) -> presets.Variant:
    return presets.Variant(label, ej.agents.Euler(interval=interval), presets.line_style(*line_style))


FAMILY = dataclasses.replace(
    horizon_free.WALK,
    about=f"{horizon_free.WALK.about}; the bound is sqrt(C S A T), with the lesser of the run's own C* and C^pi",
    values=(4, 8, 16, 32),
    quick=(4, 16),
    seeds=128,
)
VARIANTS = (
    variant("strict Bernstein", ej.agents.StrictBernstein(), "#0072B2", (1, 0), "o"),
    variant("Freedman", Freedman(), "#332288", (5, 1.5), "s"),
    variant("Freedman x 4", Freedman(slack=4), "#999933", (1, 1), "D"),
    variant("kinked", Kinked(), "#44AA99", (4, 1.2, 1, 1.2), "^"),
)
TESTS = tuple(ScalingTest(FAMILY, BoundedRatio(1.15), control_power=0.15, variant=each) for each in VARIANTS)
SIMILAR_RATIOS = Rule(most=1.25)


def constants(runner: Runner, agent: Any, mdp: ej.MDP) -> tuple[float, float]:
    """Estimate C* and C^pi (equations 127 and 128) as means over plans spread evenly through a few runs."""
    episodes, log = FAMILY.episodes, np.float64(paper.logarithm(mdp, FAMILY.episodes))
    checkpoints = [episodes * (2 * part + 1) // (2 * _PLANS) for part in range(_PLANS)]
    options = {"checkpoints": checkpoints, "record": "policy", "leap": runner.leap}
    result = runner.simulate({"agent": agent}, [mdp], episodes, range(8), **options)
    played, optimal = result["policy"].values.reshape(-1, mdp.horizon, mdp.states), ej.solve(mdp).values
    values = np.array([[optimal, policies.policy_values(mdp, policy)] for policy in played])
    variances = np.array([[policies.variances(mdp, each) for each in both] for both in values])
    squares = np.asarray(agent.interval.leading(variances, log, mdp.horizon), float) ** 2
    totals = [
        [mdp.start @ policies.expected_cost_to_go(mdp, policy, each)[0] for each in both]
        for policy, both in zip(played, squares, strict=True)
    ]
    return tuple(np.mean(totals, axis=0) / mdp.horizon)


def with_theorem(runner: Runner, test: ScalingTest) -> Data:
    """Run the test with Theorem 2's leading term as its bound. That term already contains L, through g."""
    data = test.run(runner)
    own = data[test.key()]
    mdps = [FAMILY.model(int(value), float(gap)) for value, gap in zip(own["x"], own["gap"], strict=True)]
    c_star, c_pi = (
        own["x"].copy(data=each) for each in np.transpose([constants(runner, test.variant.agent, m) for m in mdps])
    )
    steps = own["x"] * mdps[0].states * mdps[0].actions * FAMILY.episodes
    found = xr.Dataset({"c_star": c_star, "c_pi": c_pi, "bound": (np.minimum(c_star, c_pi) * steps) ** 0.5})
    return {key: sweep.assign(found.sel(x=sweep["x"]).data_vars) for key, sweep in data.items()}


def run(runner: Runner) -> Data:
    return {key: sweep for test in TESTS for key, sweep in with_theorem(runner, test).items()}


def meets_assumptions(interval: ej.agents.Interval, horizon: int) -> bool:
    log = paper.logarithm(FAMILY.model(horizon, 0), FAMILY.episodes)
    try:
        ej.check_interval(interval, horizon=horizon, log=log)
    except ej.InputError:
        return False
    return True


def judge(data: Data) -> list[Check]:
    ours = [data[test.key()] for test in TESTS]
    horizons = ours[0]["x"].values.astype(int).tolist()

    def failures(*variants: presets.Variant) -> Estimate:
        intervals = [each.agent.options["interval"] for each in variants]
        return Estimate.exact(sum(not meets_assumptions(each, horizon) for each in intervals for horizon in horizons))

    ratios = np.stack([scaling_tests.ratio(sweep)[:, -1] for sweep in ours])
    spread = Estimate.of_resamples(ratios.max(axis=0) / ratios.min(axis=0))
    apart = max(float(abs(sweep["c_pi"] / sweep["c_star"] - 1).max()) for sweep in ours)
    return [
        *scaling_tests.judge(TESTS, data),
        Check("at the largest H, the highest of the four ratios over the lowest", spread, SIMILAR_RATIOS),
        Check("intervals and horizons that fail equations 41 to 45", failures(*VARIANTS), Rule(most=0), Role.PREMISE),
        context("horizons at which Algorithm 1's own interval fails them", failures(presets.EULER)),
        context("the largest relative difference of C^pi from C*", Estimate.exact(apart)),
    ]


def tabulate(data: Data) -> Tables:
    rows = [
        {"interval": sweep.attrs["label"]}
        | {name: formatting.numbers(sweep[part].values, "; ") for name, part in (("C*", "c_star"), ("C^pi", "c_pi"))}
        | {"regret": formatting.numbers(sweep["regret"].mean("seed").values, "; ")}
        for sweep in (data[test.key()] for test in TESTS)
    ]
    return {"At each H": pd.DataFrame(rows), **scaling_tests.tabulate(TESTS, data)}


EXPERIMENT = Experiment(
    name="admissible",
    title="Any admissible interval works",
    place="Algorithm 2, Theorem 2",
    statement="With any interval that meets Assumptions 1 and 2, the leading term is sqrt(C S A T), where C is the "
    "mean square of the interval's coefficient g along the run, on V* (C*) or on the values of the policy played "
    "(C^pi).",
    kind=Kind.BOUND,
    prediction="The ratio of regret to the interval's own leading term does not grow with H, and is about the same "
    "for four intervals: strict Bernstein, Freedman's, Freedman's made four times as wide, and one with a kink.",
    margins="A ratio may grow 1.15 times over the factor 8 in H, which is less than the growth of the kinked "
    "interval's own term. The four ratios may differ by a factor 1.25, while the four terms differ by a factor 4.8.",
    control="Each interval with its bonus multiplied by H^0.15, a factor that its C does not include.",
    limits="Assumptions 1 and 2 are checked numerically, at each run's H and L. C* and C^pi are almost equal here. By "
    "Lemma 14 they must be wherever the regret per step is small, so these runs cannot tell the two apart. Rewards "
    "have no noise.",
    run=run,
    judge=judge,
    draw=partial(figures.draw_tests, TESTS),
    tabulate=tabulate,
    featured=True,
)
