"""Propositions 1 and 7: on a deterministic MDP, regret is logarithmic in K and of order S A H^2."""

import dataclasses
from functools import partial

import euler_jax as ej
from experiments.harness import figures, presets, scaling, scaling_tests
from experiments.harness.experiment import Experiment
from experiments.harness.scaling_tests import BoundedRatio, ScalingTest
from experiments.harness.verdicts import Kind

OVER_EPISODES = scaling.Family(
    name="deterministic, S = 4, H = 8",
    about="Random deterministic models with S = 4, A = 2 and H = 8",
    parameter=scaling.EPISODES,
    values=(1e6, 1e8, 1e10, 1e12),
    model=lambda episodes, gap, seed=0: ej.envs.deterministic(4, 2, 8, gap=gap, seed=seed),
    term="deterministic",
    logarithms=1,
    seeds=64,
    widest=lambda value: 1,
    narrowest=lambda episodes: 1 / episodes,  # a bonus of 1 / n leaves regret level over all wider gaps
    ratio=4,
    sampled=True,
)
OVER_HORIZON = dataclasses.replace(
    OVER_EPISODES,
    name="deterministic, S = 4",
    about="Random deterministic models with S = 4 and A = 2",
    parameter="H",
    values=(4, 8, 16, 32, 64),
    quick=(8, 32),
    model=lambda horizon, gap, seed=0: ej.envs.deterministic(4, 2, horizon, gap=gap, seed=seed),
    episodes=10**8,
)
OVER_STATES = dataclasses.replace(
    OVER_HORIZON,
    name="deterministic, H = 16",
    about="Random deterministic models with A = 2 and H = 16",
    parameter="S",
    values=(4, 8, 16, 32, 64),
    quick=(4, 16),
    model=lambda states, gap, seed=0: ej.envs.deterministic(states, 2, 16, gap=gap, seed=seed),
)
TESTS = (
    ScalingTest(OVER_EPISODES, BoundedRatio(1.15), control_power=0.025, rivals=presets.RIVALS),
    ScalingTest(OVER_HORIZON, BoundedRatio(1.2, span=4), control_power=0.55),
    ScalingTest(OVER_STATES, BoundedRatio(1.2, span=4), control_power=0.25),
)

EXPERIMENT = Experiment(
    name="deterministic",
    title="Deterministic models cost a logarithm",
    place="Propositions 1 and 7",
    statement="On a deterministic MDP, regret is of order S A H^2, with K only in the logarithm.",
    kind=Kind.BOUND,
    prediction="The ratio of regret to S A H^2 L is constant in K, and levels off in H and in S.",
    margins="From K = 10^6 to 10^12, L grows 1.5 times, so a limit of 1.15 distinguishes L from L^1.5. In H and S the "
    "ratio may grow 1.2 times over the last factor 4, where a further square root would double it.",
    control="EULER with its bonus multiplied by K^0.025, by S^0.25, or by H^0.55. The power of H is larger because "
    "regret on these models stays a factor sqrt(H) below the bound.",
    limits="These models need not be the hardest in H or S. Their runs have no noise, so intervals are over models, "
    "and there is no quantile to judge. In the pilots the ratio was still rising in S, at about the limit; the rule "
    "was left as it was. No slope or ratio at these sizes can refute an upper bound.",
    run=partial(scaling_tests.run, TESTS),
    judge=partial(scaling_tests.judge, TESTS),
    draw=partial(figures.draw_tests, TESTS),
    tabulate=partial(scaling_tests.tabulate, TESTS),
    featured=True,
)
