"""Theorem 1, equation 3: regret falls with the root of Q*, which the agent is not told."""

import dataclasses
import math
from functools import partial

import numpy as np

import euler_jax as ej
from experiments.harness import figures, models, presets, scaling, scaling_tests
from experiments.harness.experiment import Experiment
from experiments.harness.scaling_tests import Rate, ScalingTest
from experiments.harness.verdicts import Kind


def chance(variance: float) -> float:
    """Return the q up to 1/2 for which q (1 - q) = variance."""
    return 0.5 - math.sqrt(0.25 - variance)


FORK = scaling.Family(
    name="fork",
    about="The fork with A = 4, H = 8, G = 1 and a chance q of winning, where q (1 - q) = Q* and the gap is at most q",
    parameter="Q*",
    values=(1e-4, 1e-3, 1e-2, 0.1, 0.25),
    model=lambda variance, gap: ej.envs.fork(chance=chance(variance), gap=gap),
    term="variance",
    episodes=10**14,
    widest=chance,
    narrowest=lambda episodes: 0.02 / math.sqrt(episodes),
)
ARMS = dataclasses.replace(
    FORK,
    name="Bernoulli arms",
    about="One state with four Bernoulli arms of mean q and H = 2, so that all of Q* comes from the rewards",
    model=lambda variance, gap: models.bandit(chance(variance) + np.array([[0, 0, 0, gap]]), np.ones(1), 2),
)
TESTS = tuple(
    ScalingTest(family, Rate(0.5, 0.05), control_power=-0.1, rivals=(*presets.RIVALS, blind))
    for family, blind in ((FORK, presets.HOEFFDING), (ARMS, presets.HOEFFDING_REWARDS))
)

EXPERIMENT = Experiment(
    name="variance",
    title="Regret falls with the variance",
    place="Theorem 1, equation 3",
    statement="The leading term is sqrt(Q* S A T), with Q* the largest variance of one step, though EULER is not told "
    "Q*.",
    kind=Kind.RATE,
    prediction="A slope of 0.5 in Q*, whether the variance comes from the transitions or from the rewards.",
    margins="An error of 0.05 in the slope is a factor 1.5 over this range, in which Q* varies 2,500 times. It leaves "
    "room for the lower-order term at the smallest Q*.",
    control="EULER with its bonus multiplied by Q*^-0.1, on each family.",
    limits="The axis has Q* at a gap of 0. UCBVI and ORLC bound a reward by its range, which sets a floor under "
    "their regret even where rewards have no noise. For UCBVI, whose paper takes rewards as known, that is our choice. "
    "Each Hoeffding bonus is EULER without the variance in that one term.",
    run=partial(scaling_tests.run, TESTS),
    judge=partial(scaling_tests.judge, TESTS),
    draw=partial(figures.draw_tests, TESTS),
    tabulate=partial(scaling_tests.tabulate, TESTS),
    featured=True,
)
