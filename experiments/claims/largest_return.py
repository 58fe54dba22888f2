"""Theorem 1, equation 4: regret falls with the largest return, and follows the lesser of the theorem's two terms."""

from matplotlib.figure import Figure

import euler_jax as ej
from experiments.claims import contextual_bandit, horizon_free
from experiments.harness import cast, figures, scaling
from experiments.harness.experiment import Data, Experiment
from experiments.harness.lab import Lab
from experiments.harness.verdicts import Check, no_flatter_than, no_steeper_than

IN_RETURN, WHERE_4_IS_LESS, WHERE_3_IS_LESS = no_flatter_than(1), no_steeper_than(0), no_steeper_than(0.5)
_HORIZON = 16

PAYING = scaling.Family(
    name="fork that keeps paying",
    about=f"The fork with A = 4 and H = {_HORIZON}, whose good state pays G / {_HORIZON - 1} at each step",
    dial="G",
    values=(1, 2, 4, 8, 15),
    quick=(1, 4, 15),
    model=lambda most, gap: ej.envs.fork(horizon=_HORIZON, gap=gap, reward=most / (_HORIZON - 1), keeps_paying=True),
    term="return",
)


def run(lab: Lab) -> Data:
    """On the first family Q* moves with G. The other two tell equations 3 and 4 apart."""
    return {
        "euler": scaling.worst_regret(lab, cast.EULER, PAYING),
        "hoeffding": scaling.worst_regret(lab, cast.HOEFFDING, PAYING),
        "fork": scaling.worst_regret(lab, cast.EULER, horizon_free.FORK),
        "bandit": scaling.worst_regret(lab, cast.EULER, contextual_bandit.OVER_HORIZON),
    }


def judge(data: Data) -> list[Check]:
    return [
        scaling.slope_check(data["euler"], IN_RETURN),
        scaling.control(data["hoeffding"], IN_RETURN),
        scaling.slope_check(data["fork"], WHERE_4_IS_LESS),
        scaling.slope_check(data["bandit"], WHERE_3_IS_LESS),
        scaling.grids_suffice(data),
    ]


def draw(data: Data) -> list[Figure]:
    figure, (returns, fork, bandit) = figures.panels(3)
    figures.sweeps(returns, [data["euler"], data["hoeffding"]], 1)
    figures.sweeps(fork, [data["fork"]], 0, other=(0.5, "equation 3"), name="equation 4")
    figures.sweeps(bandit, [data["bandit"]], 0.5, other=(1, "equation 4"), name="equation 3")
    return [figure]


EXPERIMENT = Experiment(
    name="largest_return",
    title="Regret falls with the largest return",
    place="Theorem 1, equation 4",
    statement="The leading term is also at most G sqrt(S A K), with G the most that an episode can pay, so regret "
    "follows the lesser of equations 3 and 4.",
    prediction="A slope of 1 in G, where the Hoeffding bonus is flat. In H, equations 3 and 4 have slopes 0.5 and 0 on "
    "the fork with G = 1, and 0.5 and 1 on a contextual bandit; EULER has the lesser on each.",
    limits="Q* is G^2 / 4 on the first family, so that slope alone would not tell the two equations apart.",
    run=run,
    judge=judge,
    draw=draw,
    tabulate=scaling.ratios,
)
