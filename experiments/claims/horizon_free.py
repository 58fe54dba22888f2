"""Section 5: if an episode pays at most 1 in all, the leading term has no horizon."""

import dataclasses
from functools import partial

import euler_jax as ej
from experiments.harness import cast, figures, scaling, trials, wording
from experiments.harness.experiment import Experiment
from experiments.harness.trials import Level, Trial
from experiments.harness.verdicts import Kind, Role

FLAT = Level(1.25)
LENGTHS = (10**12, 10**14)

FORK = scaling.Family(
    name="fork",
    about="The fork with A = 4 and G = 1",
    dial="H",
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
    return dataclasses.replace(family, name=f"{family.name}, K = {wording.number(episodes)}", episodes=episodes)


TRIALS = (
    *(Trial(at_length(FORK, episodes), FLAT, tilt=0.15, rivals=(*cast.RIVALS, cast.HOEFFDING)) for episodes in LENGTHS),
    *(Trial(at_length(WALK, episodes), FLAT, tilt=0.15, rivals=cast.RIVALS) for episodes in LENGTHS),
)
BESIDE = Trial(LONG_WALK, FLAT, role=Role.CONTEXT)

EXPERIMENT = Experiment(
    name="horizon_free",
    title="No horizon when the return is at most 1",
    place="Section 5, equation 13",
    statement="If no episode pays more than 1, the leading term is sqrt(S A K). H remains only in a term without K.",
    kind=Kind.BOUND,
    prediction="Regret over sqrt(L) is the same at H = 64 as at H = 4, at both lengths of run, with one random step or "
    "with many.",
    margins="It may grow 1.25 times over this factor 16 in H. A factor ln H would triple it, and sqrt(H) quadruple it.",
    control="EULER with its bonus multiplied by H^0.15, on both families at both lengths.",
    limits="It says nothing for short runs: the study of onset finds how long they must be. Study 1's walk of H steps "
    "broke this rule in the pilots, and was then made context. The end of the episode often cuts it short, and its "
    "ratio to the bound rose from below to that of the fork. The walk of H / 4 steps nearly always ends.",
    run=partial(trials.run, (*TRIALS, BESIDE)),
    judge=partial(trials.judge, (*TRIALS, BESIDE)),
    draw=partial(figures.of_trials, TRIALS),
    tabulate=partial(trials.tabulate, (*TRIALS, BESIDE)),
    featured=True,
)
