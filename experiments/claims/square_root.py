"""Theorem 1: regret grows like the square root of the number of episodes."""

import dataclasses
from functools import partial

import jax.numpy as jnp
from jaxtyping import Array

import euler_jax as ej
from experiments.harness import figures, presets, scaling, scaling_tests
from experiments.harness.experiment import Experiment
from experiments.harness.scaling_tests import BoundedRatio, Rate, ScalingTest
from experiments.harness.verdicts import Kind


class ExploreThenCommit(ej.agents.CountAgent):
    """An agent that tries each pair K^(2/3) times, and then trusts its estimates."""

    has_lower = has_upper = False

    def prepare(self, pair: ej.agents.Pair, setting: ej.agents.Setting) -> Array:
        return jnp.where(pair.visits < jnp.exp(2 / 3 * jnp.log(setting.planned_episodes)), jnp.inf, pair.mean_reward)

    def backup(self, prepared: Array, following: ej.agents.Moments) -> ej.agents.Bracket:
        return ej.agents.Bracket.up_to(prepared + following.upper_mean)


FORK = scaling.Family(
    name="fork",
    about="The fork with A = 4, H = 8 and G = 1",
    parameter=scaling.EPISODES,
    values=(1e10, 1e11, 1e12, 1e13, 1e14),
    model=lambda episodes, gap: ej.envs.fork(gap=gap),
    term="return",
    seeds=256,
)
CONFIDENCE = dataclasses.replace(FORK, parameter="1 / delta", values=(20, 1e10, 1e28))
EXPLORE_THEN_COMMIT = presets.Variant(
    "explore then commit", ExploreThenCommit(), presets.line_style("#332288", (5, 1.5), "s")
)
TESTS = (
    ScalingTest(FORK, Rate(0.5, 0.03), control_power=0.06, controls=[EXPLORE_THEN_COMMIT], rivals=presets.RIVALS),
    ScalingTest(
        CONFIDENCE,
        BoundedRatio(1.15),
        control_power=0.005,
        variant=presets.EULER._replace(options=lambda odds: {"delta": 1 / odds}),
    ),
)

EXPERIMENT = Experiment(
    name="square_root",
    title="Regret grows like the root of K",
    place="Theorem 1",
    statement="Up to logarithms and a term that does not depend on K, regret after K episodes is of order sqrt(K).",
    kind=Kind.RATE,
    prediction="A slope of 0.5 in K once sqrt(L) is divided out, and no growth with 1 / delta beyond that factor.",
    margins="An error of 0.03 in the slope is a factor 1.3 over this range of K, and far from the nearest competing "
    "rate, 2/3. From delta = 0.05 to 10^-28, sqrt(L) grows 1.6 times, so a limit of 1.15 distinguishes it from L.",
    control="Explore then commit, whose rate is K^(2/3); and EULER with its bonus multiplied by K^0.06, or by "
    "(1 / delta)^0.005.",
    limits="On any one fixed model regret flattens, once its gap has been learnt. The square root appears only in the "
    "worst case over gaps.",
    run=partial(scaling_tests.run, TESTS),
    judge=partial(scaling_tests.judge, TESTS),
    draw=partial(figures.draw_tests, TESTS),
    tabulate=partial(scaling_tests.tabulate, TESTS),
    featured=True,
)
