"""Propositions 1 and 7: on a deterministic MDP, regret is logarithmic in K and of order S A H^2."""

import dataclasses

from matplotlib.figure import Figure

import euler_jax as ej
from experiments.harness import cast, figures, scaling
from experiments.harness.experiment import Data, Experiment
from experiments.harness.lab import Lab
from experiments.harness.verdicts import Check, no_steeper_than

IN_EPISODES, IN_HORIZON, IN_STATES = no_steeper_than(0), no_steeper_than(2), no_steeper_than(1)

OVER_EPISODES = scaling.Family(
    name="deterministic, S = 4, H = 8",
    about="Random deterministic models with S = 4, A = 2 and H = 8",
    dial=scaling.EPISODES,
    values=(1e6, 1e8, 1e10, 1e12),
    quick=(1e8, 1e12),
    model=lambda episodes, gap, seed=0: ej.envs.deterministic(4, 2, 8, gap=gap, seed=seed),
    term="deterministic",
    widest=lambda value: 1,
    narrowest=lambda episodes: 1 / episodes,  # a bonus of 1 / n leaves regret level over all wider gaps
    ratio=4,
    sampled=True,
)
OVER_HORIZON = dataclasses.replace(
    OVER_EPISODES,
    name="deterministic, S = 4",
    about="Random deterministic models with S = 4 and A = 2",
    dial="H",
    values=(4, 8, 16, 32, 64),
    quick=None,
    model=lambda horizon, gap, seed=0: ej.envs.deterministic(4, 2, horizon, gap=gap, seed=seed),
    episodes=10**8,
)
OVER_STATES = dataclasses.replace(
    OVER_HORIZON,
    name="deterministic, H = 16",
    about="Random deterministic models with A = 2 and H = 16",
    dial="S",
    values=(2, 4, 8, 16, 32, 64),
    quick=(8, 32),
    model=lambda states, gap, seed=0: ej.envs.deterministic(states, 2, 16, gap=gap, seed=seed),
)


def run(lab: Lab) -> Data:
    return {
        "euler": scaling.worst_regret(lab, cast.EULER, OVER_EPISODES),
        "hoeffding": scaling.worst_regret(lab, cast.HOEFFDING, OVER_EPISODES),
        "horizon": scaling.worst_regret(lab, cast.EULER, OVER_HORIZON),
        "states": scaling.worst_regret(lab, cast.EULER, OVER_STATES),
    }


def judge(data: Data) -> list[Check]:
    return [
        scaling.slope_check(data["euler"], IN_EPISODES),
        scaling.control(data["hoeffding"], IN_EPISODES),
        scaling.slope_check(data["horizon"], IN_HORIZON),
        scaling.slope_check(data["states"], IN_STATES),
        scaling.grids_suffice(data),
    ]


def draw(data: Data) -> list[Figure]:
    panels = ([data["euler"], data["hoeffding"]], 0), ([data["horizon"]], 2), ([data["states"]], 1)
    return [figures.side_by_side(*panels)]


EXPERIMENT = Experiment(
    name="deterministic",
    title="Deterministic models cost a logarithm",
    place="Propositions 1 and 7",
    statement="On a deterministic MDP, regret is of order S A H^2, with K only in the logarithm.",
    prediction="Slopes of 0 in K, at most 2 in H and at most 1 in S. The Hoeffding bonus has slope 0.5 in K, though "
    "only in the worst case over gaps: on one fixed model it is logarithmic too.",
    limits="A break in S says that regret outgrows S at these sizes, and not that the bound fails: see whether its "
    "ratio to S A H^2, in the report, levels off. At large sizes that slope is near its limit, and on another sample "
    "of models it can straddle it. A slope cannot tell a logarithm from a very small power. These models need not be "
    "the hardest in H or S. Their runs have no noise, so intervals are over models. Only the slope in K has a control.",
    run=run,
    judge=judge,
    draw=draw,
    tabulate=scaling.ratios,
)
