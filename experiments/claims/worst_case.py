"""Corollary 1.1: on any MDP the leading term is sqrt(H S A T)."""

import dataclasses
import math
from functools import partial

import numpy as np

import euler_jax as ej
from experiments.harness import figures, models, presets, scaling, scaling_tests
from experiments.harness.experiment import Data, Experiment
from experiments.harness.scaling_tests import BoundedRatio, Rate, ScalingTest
from experiments.harness.verdicts import Check, Kind, context

TREE_HORIZON = 6


def ideal_regret(choices: float) -> float:
    """Return the worst-case regret, over c sqrt(K), of maximising mean + c / sqrt(n) when the means are known.

    If the best choice gets a share f of the episodes, the indices are equal at a gap of
    c (sqrt((choices - 1) / (1 - f)) - 1 / sqrt(f)) / sqrt(K), which the other episodes lose. The result is below
    sqrt(choices) and tends to it, but it rises faster than a square root on the way.
    """
    share = np.linspace(0, 1, 1001)[1:]
    return float(np.max(np.sqrt((choices - 1) * (1 - share)) - (1 - share) / np.sqrt(share)))


def ideal_term(choices: float, episodes: int) -> float:
    """Return that regret over sqrt(L) on fair coins, where Bernstein's c is sqrt(L / 2)."""
    return ideal_regret(choices) * math.sqrt(episodes / 2)


PAYING = scaling.Family(
    name="fork with G = H - 1",
    about="The fork with A = 4, whose good state pays 1 at each step",
    parameter="H",
    values=(8, 16, 32, 64),
    quick=(16, 64),
    model=lambda horizon, gap: ej.envs.fork(horizon=horizon, gap=gap, keeps_paying=True),
    term="worst_case",
    episodes=10**13,
    seeds=128,
)
TWO_STATE = dataclasses.replace(
    PAYING,
    name="two states",
    about="Two states that pay 0 and 1, with A = 4 and a chance 2 / H of switching",
    values=(16, 32, 64, 128),
    quick=(32, 128),
    model=lambda horizon, gap: ej.envs.two_state(4, horizon, chance=2 / horizon, gap=gap),
    narrowest=lambda episodes: 0.01 / math.sqrt(episodes),
    seeds=128,
)
ONE_LEAF = scaling.Family(
    name="tree, one best choice",
    about=f"A binary tree with H = {TREE_HORIZON} and G = 1, where the bound is the ideal index's regret",
    parameter="S",
    values=(5, 9, 17, 33),
    quick=(5, 17),
    model=lambda states, gap: models.tree(models.chances(states - 1, gap), TREE_HORIZON),
    term=lambda states, episodes: ideal_term(states - 1, episodes),
    episodes=10**11,
    seeds=64,
)
ONE_ACTION = dataclasses.replace(
    ONE_LEAF,
    name="fork, one best action",
    about="The fork with H = 2, where the bound is the ideal index's regret",
    parameter="A",
    values=(4, 8, 16, 32),
    quick=(4, 16),
    model=lambda actions, gap: models.forks(models.chances(actions, gap)[None]),
    term=ideal_term,
)
MANY_FORKS = dataclasses.replace(
    ONE_ACTION,
    name="forks side by side",
    about="S - 2 forks with A = 2 and H = 2, any of which starts an episode",
    parameter="S - 2",
    model=lambda count, gap: models.forks(np.tile(models.chances(2, gap), (count, 1))),
    term="return",
)
HALF_BEST = dataclasses.replace(
    ONE_ACTION,
    name="fork, half the actions best",
    about="The fork with H = 2, on which half of the actions are best",
    model=lambda actions, gap: models.forks(models.chances(actions, gap, actions // 2)[None]),
    term="return",
)
LEVELS_OFF = BoundedRatio(1.2, span=4)
TESTS = (
    ScalingTest(PAYING, LEVELS_OFF, control_power=0.25, rivals=presets.RIVALS),
    ScalingTest(ONE_LEAF, LEVELS_OFF, control_power=0.25),
    ScalingTest(ONE_ACTION, LEVELS_OFF, control_power=0.25),
    ScalingTest(TWO_STATE, LEVELS_OFF, control_power=0.25),
    ScalingTest(MANY_FORKS, Rate(0.5, 0.1), control_power=0.2, rivals=presets.RIVALS),
    ScalingTest(HALF_BEST, Rate(0.5, 0.1), control_power=0.2),
)


def judge(data: Data) -> list[Check]:
    slopes = (Rate(0.5, 0).measure(data[test.key()]) for test in TESTS if test.family in (ONE_LEAF, ONE_ACTION))
    return [
        *scaling_tests.judge(TESTS, data),
        *(context(f"EULER, one best choice: {what}", found) for what, found in slopes),
    ]


EXPERIMENT = Experiment(
    name="worst_case",
    title="The worst case is minimax",
    place="Corollary 1.1",
    statement="On any MDP with rewards in [0, 1], the leading term is at most sqrt(H S A T), which is H sqrt(S A K).",
    kind=Kind.BOUND,
    prediction="The ratio of regret to the bound levels off in H. With one best choice among many, even an ideal "
    "index policy, whose regret is provably below the square root, grows faster than a square root at these sizes; "
    "there, the ratio to that policy's regret levels off. Where the share of best choices is fixed, the slopes in S "
    "and A are 0.5.",
    margins="A ratio may grow 1.2 times over the last factor 4, where a further square root would double it. A slope "
    "may miss by 0.1, a fifth of the way to the next half power.",
    control="For the ratios, EULER with its bonus multiplied by the swept parameter to the power 0.25, which with one "
    "best choice makes regret about linear in S or A. For the two slopes, the power is 0.2.",
    limits="The square roots in S and A are seen directly only where many choices are best, and those models are not "
    "the worst. With one best choice the square root is not seen: it is inferred from the ideal index policy.",
    run=partial(scaling_tests.run, TESTS),
    judge=judge,
    draw=partial(figures.draw_tests, TESTS),
    tabulate=partial(scaling_tests.tabulate, TESTS),
    featured=True,
)
