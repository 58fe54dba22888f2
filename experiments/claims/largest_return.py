"""Theorem 1, equation 4: regret falls with the largest return, and follows the lesser of the theorem's two terms."""

import dataclasses
import functools
import math
from functools import partial

from matplotlib.figure import Figure
from scipy import optimize

import euler_jax as ej
from experiments.harness import figures, presets, scaling, scaling_tests
from experiments.harness.experiment import Data, Experiment
from experiments.harness.resampling import resampled
from experiments.harness.runner import Runner
from experiments.harness.scaling_tests import Rate, ScalingTest
from experiments.harness.verdicts import Kind

HORIZON, LEAST_RETURN = 64, 2**-7


def walk(most: float, duration: float, gap: float) -> ej.MDP:
    """Build a single goal that pays `most` after a random walk of this mean duration."""
    transitions, rewards = ej.envs.single_goal(horizon=HORIZON, gap=gap, duration=duration).to_arrays()
    return ej.MDP.from_arrays(transitions, most * rewards, HORIZON, start=0, layout="SAS")


@functools.cache
def duration_for(share: float) -> float:
    """Find the walk's mean length at which Q* is this share of G^2. The share is 1/4 if the walk ends at once."""

    def excess(log_duration: float) -> float:
        return ej.hardness(walk(1, math.exp(log_duration), 0)).q_star - share

    return 1.0 if share >= 0.25 else math.exp(optimize.brentq(excess, 0, 30))  # type: ignore[arg-type]


def model(most: float, variance: float, gap: float) -> ej.MDP:
    """Build a single goal with the given G and Q*. The longer its walk, the less variance any one step has."""
    return walk(most, duration_for(variance / most**2), gap)


OVER_RETURN = scaling.Family(
    name="fixed Q*",
    about=f"The single goal with A = 4 and H = {HORIZON}, which pays G after a walk so long that Q* = 2^-16",
    parameter="G",
    values=tuple(2.0**power for power in (-7, -6, -5, -3.5, -2, -1, 0)),
    model=lambda most, gap: model(most, LEAST_RETURN**2 / 4, gap),
    term="return",
    episodes=10**14,
    seeds=64,
)
OVER_VARIANCE = dataclasses.replace(
    OVER_RETURN,
    name="G = 1",
    about="The same with G = 1, and a walk whose length sets Q*",
    parameter="Q*",
    values=tuple(2.0**power for power in (-16, -14, -12, -9, -6, -4, -2)),
    model=lambda variance, gap: model(1, variance, gap),
)


def side(family: scaling.Family, part: slice, equation: int) -> scaling.Family:
    """Return the part of a sweep on which the given equation is the smaller bound."""
    family = dataclasses.replace(family, term={3: "variance", 4: "return"}[equation])
    return dataclasses.replace(
        family, name=f"{family.name}, equation {equation} the lesser", values=family.values[part]
    )


LOW, HIGH = slice(3), slice(-3, None)
TESTS = (
    ScalingTest(side(OVER_RETURN, LOW, 4), Rate(1, 0.15), control_power=-0.3, rivals=presets.RIVALS),
    ScalingTest(side(OVER_RETURN, HIGH, 3), Rate(0, 0.15), control_power=0.3),
    ScalingTest(side(OVER_VARIANCE, LOW, 3), Rate(0.5, 0.075), control_power=-0.15),
    ScalingTest(side(OVER_VARIANCE, HIGH, 4), Rate(0, 0.075), control_power=0.15),
)
WHOLE_SWEEPS = (OVER_RETURN, OVER_VARIANCE)


def run(runner: Runner) -> Data:
    """Run each whole sweep: its two judged sides, whose runs come from the cache, and the point between them."""
    shown = {
        family.name: dataclasses.replace(family, quick=[family.values[at] for at in (0, 2, -3, -1)])
        for family in WHOLE_SWEEPS
    }
    whole = {name: scaling.worst_regret(runner, presets.EULER, family) for name, family in shown.items()}
    return whole | {key: sweep.assign_attrs(setting="") for key, sweep in scaling_tests.run(TESTS, runner).items()}


def draw(data: Data) -> list[Figure]:
    figure, axes = figures.panels(2)
    for ax, family in zip(axes, WHOLE_SWEEPS, strict=True):
        sweep = data[family.name]
        band = figures.band_of(resampled(sweep["regret"] / sweep["log"]))
        figures.curve(ax, sweep["x"], band, "EULER", presets.EULER.style)
        terms = [ej.hardness(family.model(value, 0)).terms(family.episodes) for value in sweep["x"].values]
        for term, name, dashes in (("variance", "equation 3", "dashed"), ("return", "equation 4", "solid")):
            ax.plot(sweep["x"], [each[term] for each in terms], linestyle=dashes, label=name, **figures.REFERENCE_LINE)
        figures.label(
            ax, f"single goal, {family.name}", figures.AXIS_LABELS[family.parameter], r"worst-case regret / $\sqrt{L}$"
        )
        figures.legend(ax, loc="upper left")
    return [figure]


EXPERIMENT = Experiment(
    name="largest_return",
    title="Regret follows the lesser of two terms",
    place="Theorem 1, equation 4",
    statement="The leading term is also at most G sqrt(S A K), with G the most that an episode can pay, so regret "
    "follows the lesser of equations 3 and 4.",
    kind=Kind.RATE,
    prediction="At a fixed Q*, the slope in G is 1 while equation 4 is the lesser, and then 0. At a fixed G, the slope "
    "in Q* is 0.5 while equation 3 is the lesser, and then 0.",
    margins="Each side of the bend spans a factor 4 in G, or 16 in Q*, and may miss by a factor 1.23 over that range. "
    "This gives margins of 0.15 and 0.075, while the other equation's slope differs by 1 or by 0.5. The point in the "
    "bend is drawn and not judged.",
    control="On each side, EULER with its bonus multiplied by a power of the parameter, which moves the slope by "
    "twice the margin towards that of the other equation.",
    limits="The two sweeps are one family in two units of reward, so they are hardly independent evidence.",
    run=run,
    judge=partial(scaling_tests.judge, TESTS),
    draw=draw,
    tabulate=partial(scaling_tests.tabulate, TESTS),
    featured=True,
)
