"""Corollary 1.2: regret depends on the range of V* among successors, and not on its whole range."""

import math
from functools import partial

import numpy as np
import xarray as xr

import euler_jax as ej
from experiments.harness import figures, models, presets, scaling, scaling_tests
from experiments.harness.experiment import Data, Experiment
from experiments.harness.runner import Runner
from experiments.harness.scaling_tests import Rate, ScalingTest
from experiments.harness.verdicts import Check, Estimate, Kind, Role, Rule

INEQUALITY = Rule(most=1)
HORIZON = 16


def spread_fork(phi: float, gap: float) -> ej.MDP:
    """Build a fork to two states whose values are Phi apart. Some episodes start in a state that always pays 1 or 0."""
    transitions, wins = np.repeat(np.eye(5)[:, None], 4, axis=1), models.chances(4, gap)
    transitions[0, :, :3] = np.stack([0 * wins, wins, 1 - wins], axis=-1)
    half = phi / (HORIZON - 1) / 2
    return ej.MDP.from_arrays(transitions, [0, 0.5 + half, 0.5 - half, 1, 0], HORIZON, start={0: 0.5, 3: 0.25, 4: 0.25})


SPREAD = scaling.Family(
    name=f"fork, range of V* = {HORIZON}",
    about=f"A fork with A = 4 and H = {HORIZON} whose two ends differ in value by Phi, while V* has a range of H",
    parameter="Phi",
    values=(1, 2, 4, 8, 15),
    model=spread_fork,
    term="successor_range",
    episodes=10**14,
)
TRAP = scaling.Family(
    name="bandit with a trap",
    about="Two contexts with two Bernoulli arms, and a trap that pays nothing: Phi = 1/4, and V* has a range of H / 2",
    parameter="H",
    values=(4, 8, 16, 32),
    model=lambda horizon, gap: ej.envs.contextual_bandit(2, 2, horizon, gap=gap, spread=0.25, trap=True),
    term="successor_range",
    narrowest=lambda episodes: 0.25 / math.sqrt(episodes),
)
LEVEL = scaling.Family(
    name="bandit with Phi = 0",
    about="Three contexts with two Bernoulli arms and H = 2, all of the same value",
    parameter=scaling.EPISODES,
    values=(1e8, 1e10, 1e12),
    model=lambda episodes, gap: ej.envs.contextual_bandit(3, 2, 2, gap=gap),
    term="successor_range",
    seeds=64,
)
TESTS = (
    ScalingTest(SPREAD, Rate(1, 0.075), control_power=-0.15, rivals=presets.RIVALS),
    ScalingTest(TRAP, Rate(0.5, 0.1), control_power=0.2, rivals=presets.RIVALS),
    ScalingTest(LEVEL, Rate(0, 0.1), role=Role.PRINTED),  # with Phi = 0 the printed bound is a term that has no K
)


def random_models(runner: Runner) -> xr.Dataset:
    """Measure Q* and Phi on Garnets with sparse rewards and nearly deterministic rows, which have the widest ranges."""
    count, rng, measures = runner.size(1000, 100), runner.generator(), []
    for seed in range(count):
        sizes = rng.integers((2, 1, 1, 1), (12, 4, 3, 40)).tolist()  # S, A, successors and H
        options = {"rewarded": rng.uniform(0.1, 1), "reward_noise": "bernoulli", "seed": runner.first_seed + seed}
        hard = ej.hardness(ej.envs.garnet(*sizes, **options))
        measures.append((hard.q_star, hard.successor_range))
    setting = (
        f"{count:,} Garnets with Bernoulli rewards, S up to 11, A up to 3, 1 or 2 successors and H up to 39; exact."
    )
    q_star, phi = np.transpose(measures)
    return xr.Dataset({"q_star": ("model", q_star), "phi": ("model", phi)}, attrs={"setting": setting})


def judge(data: Data) -> list[Check]:
    share = Estimate.exact((data["models"]["q_star"] / (1 + data["models"]["phi"] ** 2)).max())
    return [
        *scaling_tests.judge(TESTS, data),
        Check("algebra: the largest Q* / (1 + Phi^2)", share, INEQUALITY, Role.PREMISE),
    ]


EXPERIMENT = Experiment(
    name="successor_range",
    title="Only the range among successors counts",
    place="Corollary 1.2",
    statement="With Phi the largest range of V* among one pair's successors, Q* is at most 1 + Phi^2, and the leading "
    "term is sqrt((1 + Phi^2) S A T). The corollary prints Phi sqrt(S A T), which drops the variance of the reward.",
    kind=Kind.RATE,
    prediction="With rewards that have no noise, the slope in Phi is 1 while H and the range of V* are held fixed. At "
    "a fixed Phi the slope in H is 0.5, from T = K H, although that range grows like H. By the printed form, regret "
    "would not grow with K where Phi = 0.",
    margins="They are 0.075 in Phi and 0.1 in H, each a factor 1.23 over its range. An agent whose bonus used the "
    "whole range of V* would miss both slopes by 1.",
    control="EULER with its bonus multiplied by Phi^-0.15, or by H^0.2.",
    limits="The inequality follows from algebra, with a factor 4 to spare, so it is checked as a premise and is not "
    "evidence. On the fork Q* is Phi^2 / 4, as it must be for the corollary to be tight.",
    run=lambda runner: scaling_tests.run(TESTS, runner) | {"models": random_models(runner)},
    judge=judge,
    draw=partial(figures.draw_tests, TESTS),
    tabulate=partial(scaling_tests.tabulate, TESTS),
    featured=True,
)
