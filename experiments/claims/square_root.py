"""Theorem 1: regret grows like the square root of the number of episodes."""

import euler_jax as ej
from experiments.harness import cast, figures, scaling
from experiments.harness.experiment import Data, Experiment
from experiments.harness.lab import Lab
from experiments.harness.verdicts import Check, no_steeper_than

RULE = no_steeper_than(0.5)
FORK = scaling.Family(
    name="fork",
    about="The fork with A = 4, H = 8 and G = 1",
    dial=scaling.EPISODES,
    values=(1e8, 1e9, 1e10, 1e11, 1e12),
    quick=(1e8, 1e10, 1e12),
    model=lambda episodes, gap: ej.envs.fork(gap=gap),
    term="return",
)


def run(lab: Lab) -> Data:
    return {
        "euler": scaling.worst_regret(lab, cast.EULER, FORK),
        "greedy": scaling.worst_regret(lab, cast.EPSILON_GREEDY, FORK),
        "fixed": scaling.fixed_regret(lab, cast.EULER, FORK, gap=0.1),
    }


def judge(data: Data) -> list[Check]:
    return [
        scaling.slope_check(data["euler"], RULE),
        scaling.control(data["greedy"], RULE),
        scaling.slope_check(data["fixed"]),
        scaling.grids_suffice(data),
    ]


EXPERIMENT = Experiment(
    name="square_root",
    title="Regret grows like the root of K",
    place="Theorem 1",
    statement="Up to logarithms and a term that does not depend on K, regret after K episodes is of order sqrt(K).",
    prediction="A slope of 0.5 in the worst case over gaps. Epsilon-greedy never stops exploring, and has slope 1.",
    limits="One fixed model shows no root, since its gap is learnt: that curve is drawn for contrast.",
    run=run,
    judge=judge,
    draw=lambda data: [figures.side_by_side((list(data.values()), 0.5))],
    tabulate=scaling.ratios,
    featured=True,
)
