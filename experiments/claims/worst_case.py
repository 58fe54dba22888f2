"""Corollary 1.1: on any MDP the leading term is sqrt(H S A T)."""

import dataclasses
import math

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import euler_jax as ej
from experiments.harness import cast, figures, scaling
from experiments.harness.experiment import Data, Experiment
from experiments.harness.lab import Lab
from experiments.harness.verdicts import Check, Rule, no_steeper_than

IN_HORIZON = no_steeper_than(1)

PAYING = scaling.Family(
    name="fork with G = H - 1",
    about="The fork with A = 4, whose good state pays 1 at each step",
    dial="H",
    values=(8, 16, 32, 64),
    model=lambda horizon, gap: ej.envs.fork(horizon=horizon, gap=gap, keeps_paying=True),
    term="worst_case",
)
TWO_STATE = scaling.Family(
    name="two states",
    about="Two states that pay 0 and 1, with A = 2 and a chance 2 / H of switching",
    dial="H",
    values=(8, 16, 32, 64, 128),
    model=lambda horizon, gap: ej.envs.two_state(horizon=horizon, chance=2 / horizon, gap=gap),
    term="worst_case",
    narrowest=lambda episodes: 0.01 / math.sqrt(episodes),
)


def tree(states: int, gap: float) -> ej.MDP:
    """A binary tree has S - 1 choices. Two steps follow the last, so that G is the same at every size."""
    depth = (states - 1).bit_length() - 1
    return ej.envs.tree(depth, horizon=depth + 2, gap=gap)


OVER_STATES = scaling.Family(
    name="tree",
    about="The binary tree, with H two more than its depth",
    dial="S",
    values=(5, 9, 17, 33),
    quick=(5, 17),
    model=tree,
    term="worst_case",
    episodes=10**10,
)
OVER_ACTIONS = dataclasses.replace(
    OVER_STATES,
    name="tree of depth 1",
    about="The tree of depth 1, with S = 3 and H = 3",
    dial="A",
    values=(4, 8, 16, 32),
    quick=(4, 16),
    model=lambda actions, gap: ej.envs.tree(1, actions, horizon=3, gap=gap),
)


def ideal_regret(choices: int) -> float:
    """The worst-case regret, over c sqrt(K), of playing the highest mean + c / sqrt(n) when the means are known.

    If the best choice gets a share f of the episodes, the indices are level at a gap of
    c (sqrt((choices - 1) / (1 - f)) - 1 / sqrt(f)) / sqrt(K), which the other 1 - f lose. The result is below
    sqrt(choices) and tends to it, but it rises faster than a root on the way.
    """
    share = np.linspace(0, 1, 1001)[1:]
    return float(np.max(np.sqrt((choices - 1) * (1 - share)) - (1 - share) / np.sqrt(share)))


def ideal_slope(sweep: xr.Dataset) -> float:
    """The slope of `ideal_regret` over a sweep's range. It depends on the settings alone."""
    sizes = sweep["x"].values
    choices = sizes - 1 if sweep.attrs["dial"] == "S" else sizes
    return float(np.polyfit(np.log(sizes), np.log([ideal_regret(count) for count in choices]), 1)[0])


def like_the_ideal(sweep: xr.Dataset) -> Rule:
    return no_steeper_than(ideal_slope(sweep))


def run(lab: Lab) -> Data:
    return {
        "fork": scaling.worst_regret(lab, cast.EULER, PAYING),
        "two_state": scaling.worst_regret(lab, cast.EULER, TWO_STATE),
        "hoeffding": scaling.worst_regret(lab, cast.HOEFFDING, TWO_STATE),
        "states": scaling.worst_regret(lab, cast.EULER, OVER_STATES),
        "ucrl2": scaling.worst_regret(lab, cast.UCRL2, OVER_STATES),
        "actions": scaling.worst_regret(lab, cast.EULER, OVER_ACTIONS),
    }


def judge(data: Data) -> list[Check]:
    return [
        scaling.slope_check(data["fork"], IN_HORIZON),
        scaling.slope_check(data["two_state"], IN_HORIZON),
        scaling.control(data["hoeffding"], IN_HORIZON),
        scaling.slope_check(data["states"], like_the_ideal),
        scaling.control(data["ucrl2"], like_the_ideal),
        scaling.slope_check(data["actions"], like_the_ideal),
        scaling.grids_suffice(data),
    ]


def draw(data: Data) -> list[Figure]:
    figure, (fork, two_state, states, actions) = figures.panels(2, 2)
    figures.sweeps(fork, [data["fork"]], 1)
    figures.sweeps(two_state, [data["two_state"], data["hoeffding"]], 1)
    for ax, shown in ((states, [data["states"], data["ucrl2"]]), (actions, [data["actions"]])):
        figures.sweeps(ax, shown, ideal_slope(shown[0]), other=(0.5, "its limit"), name="ideal index")
    return [figure]


EXPERIMENT = Experiment(
    name="worst_case",
    title="The worst case is minimax",
    place="Corollary 1.1",
    statement="On any MDP with rewards in [0, 1], the leading term is at most sqrt(H S A T), which is H sqrt(S A K).",
    prediction="A slope of 1 in H, and 1.5 for the Hoeffding bonus on two states. In S and A the root is a limit: the "
    "best choice loses nothing and has a bonus too, so even an ideal index, whose regret is provably below the root, "
    "is steeper at these sizes. Its slope sets the rule. UCRL2 has a further sqrt(S).",
    limits="The slopes in S and A are well above 0.5, and the ratio to the bound is still rising at the largest size. "
    "So the root in S and A is inferred from agreement with the ideal index, and is not seen directly. A has no "
    "control.",
    run=run,
    judge=judge,
    draw=draw,
    tabulate=scaling.ratios,
    featured=True,
)
