"""Theorem 1, equation 3: regret falls with the root of Q*, which the agent is not told."""

import math

import euler_jax as ej
from experiments.harness import cast, figures, scaling
from experiments.harness.experiment import Data, Experiment
from experiments.harness.lab import Lab
from experiments.harness.verdicts import Check, no_flatter_than

RULE = no_flatter_than(0.5)


def chance(variance: float) -> float:
    """The q up to 1/2 with q (1 - q) = variance."""
    return 0.5 - math.sqrt(0.25 - variance)


FORK = scaling.Family(
    name="fork",
    about="The fork with A = 4, H = 8, G = 1 and a chance q of winning, where q (1 - q) = Q* and the gap is at most q",
    dial="Q*",
    values=(1e-4, 1e-3, 1e-2, 0.1, 0.25),
    quick=(1e-4, 1e-2, 0.25),
    model=lambda variance, gap: ej.envs.fork(chance=chance(variance), gap=gap),
    term="variance",
    episodes=10**13,
    widest=chance,
    narrowest=lambda episodes: 0.02 / math.sqrt(episodes),
)


def run(lab: Lab) -> Data:
    return {
        "euler": scaling.worst_regret(lab, cast.EULER, FORK),
        "hoeffding": scaling.worst_regret(lab, cast.HOEFFDING, FORK),
    }


def judge(data: Data) -> list[Check]:
    return [
        scaling.slope_check(data["euler"], RULE),
        scaling.control(data["hoeffding"], RULE),
        scaling.grids_suffice(data),
    ]


EXPERIMENT = Experiment(
    name="variance",
    title="Regret falls with the variance",
    place="Theorem 1, equation 3",
    statement="The leading term is sqrt(Q* S A T), with Q* the largest variance of one step, though EULER is not told "
    "Q*.",
    prediction="A slope of 0.5 in Q*. The Hoeffding bonus cannot see a variance, and is flat.",
    limits="The axis has Q* at a gap of 0. Only transitions are random here; the contextual bandit has noisy rewards.",
    run=run,
    judge=judge,
    draw=lambda data: [figures.side_by_side((list(data.values()), 0.5))],
    tabulate=scaling.ratios,
    featured=True,
)
