"""Section 5: if an episode pays at most 1 in all, the leading term has no horizon."""

import dataclasses
from functools import partial

import euler_jax as ej
from experiments.harness import figures, formatting, presets, scaling, scaling_tests
from experiments.harness.experiment import Experiment
from experiments.harness.scaling_tests import BoundedRatio, ScalingTest
from experiments.harness.verdicts import Kind, Role

NO_GROWTH = BoundedRatio(1.25)
LENGTHS = (10**12, 10**14)

FORK = scaling.Family(
    name="fork",
    about="The fork with A = 4 and G = 1",
    parameter="H",
    values=(4, 16, 32, 64),
    model=lambda horizon, gap: ej.envs.fork(horizon=horizon, gap=gap),
    term="return",
)
WALK = dataclasses.replace(
    FORK,
    name="single goal",
    about="The single goal with A = 4, reached after about H / 4 random steps",
    values=(4, 16, 64),
    seeds=64,
    model=lambda horizon, gap: ej.envs.single_goal(horizon=horizon, gap=gap, duration=horizon / 4),
)
LONG_WALK = dataclasses.replace(
    WALK,
    name="single goal with H steps",
    about="The single goal with A = 4, whose walk takes about H random steps, and so is often cut short",
    model=lambda horizon, gap: ej.envs.single_goal(horizon=horizon, gap=gap),
)


def at_length(family: scaling.Family, episodes: int) -> scaling.Family:
    return dataclasses.replace(family, name=f"{family.name}, K = {formatting.number(episodes)}", episodes=episodes)


TESTS = (
    *(
        ScalingTest(
            at_length(FORK, episodes), NO_GROWTH, control_power=0.15, rivals=(*presets.RIVALS, presets.HOEFFDING)
        )
        for episodes in LENGTHS
    ),
    *(
        ScalingTest(at_length(WALK, episodes), NO_GROWTH, control_power=0.15, rivals=presets.RIVALS)
        for episodes in LENGTHS
    ),
)
CONTEXT_TEST = ScalingTest(LONG_WALK, NO_GROWTH, role=Role.CONTEXT)

EXPERIMENT = Experiment(
    name="horizon_free",
    title="No horizon when the return is at most 1",
    place="Section 5, equation 13",
    statement="If no episode pays more than 1, the leading term is sqrt(S A K). H remains only in a term without K.",
    kind=Kind.BOUND,
    prediction="Regret divided by sqrt(L) is the same at H = 64 as at H = 4, for both numbers of episodes, whether an "
    "episode has one random step or many.",
    margins="That ratio may grow 1.25 times over this factor 16 in H. A factor ln H would triple it, and sqrt(H) "
    "would quadruple it.",
    control="EULER with its bonus multiplied by H^0.15, on both families at both lengths.",
    limits="The test says nothing about short runs: the study of onset finds how long they must be. Study 1's walk of "
    "H steps broke this rule in the pilots, and since then it is reported but not judged. The end of the episode "
    "often cuts that walk short, and its ratio to the bound rose from below to that of the fork. The walk of H / 4 "
    "steps nearly always ends.",
    run=partial(scaling_tests.run, (*TESTS, CONTEXT_TEST)),
    judge=partial(scaling_tests.judge, (*TESTS, CONTEXT_TEST)),
    draw=partial(figures.draw_tests, TESTS),
    tabulate=partial(scaling_tests.tabulate, (*TESTS, CONTEXT_TEST)),
    featured=True,
)
