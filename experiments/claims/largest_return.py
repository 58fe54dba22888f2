"""Theorem 1, equation 4: regret falls with the largest return, and follows the lesser of the theorem's two terms."""

import dataclasses
import functools
import math
from functools import partial

from matplotlib.figure import Figure
from scipy import optimize

import euler_jax as ej
from experiments.harness import cast, figures, scaling, trials
from experiments.harness.experiment import Data, Experiment
from experiments.harness.lab import Lab
from experiments.harness.resampling import resampled
from experiments.harness.trials import Rate, Trial
from experiments.harness.verdicts import Kind

HORIZON, LEAST_RETURN = 64, 2**-7


def walk(most: float, duration: float, gap: float) -> ej.MDP:
    transitions, rewards = ej.envs.single_goal(horizon=HORIZON, gap=gap, duration=duration).to_arrays()
    return ej.MDP.from_arrays(transitions, most * rewards, HORIZON)


@functools.cache
def duration_for(share: float) -> float:
    """The walk's mean length at which Q* is that share of G^2, which is 1/4 if it ends at once."""

    def excess(log_duration: float) -> float:
        return ej.hardness(walk(1, math.exp(log_duration), 0)).q_star - share

    return 1.0 if share >= 0.25 else math.exp(optimize.brentq(excess, 0, 30))  # type: ignore[arg-type]


def model(most: float, variance: float, gap: float) -> ej.MDP:
    """A single goal with G and Q* as given. The longer its walk, the less of the variance any one step has."""
    return walk(most, duration_for(variance / most**2), gap)


OVER_RETURN = scaling.Family(
    name="fixed Q*",
    about=f"The single goal with A = 4 and H = {HORIZON}, which pays G after a walk so long that Q* = 2^-16",
    dial="G",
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
    dial="Q*",
    values=tuple(2.0**power for power in (-16, -14, -12, -9, -6, -4, -2)),
    model=lambda variance, gap: model(1, variance, gap),
)


def side(family: scaling.Family, part: slice, equation: int) -> scaling.Family:
    family = dataclasses.replace(family, term={3: "variance", 4: "return"}[equation])
    return dataclasses.replace(
        family, name=f"{family.name}, equation {equation} the lesser", values=family.values[part]
    )


LOW, HIGH = slice(3), slice(-3, None)
TRIALS = (
    Trial(side(OVER_RETURN, LOW, 4), Rate(1, 0.15), tilt=-0.3, rivals=cast.RIVALS),
    Trial(side(OVER_RETURN, HIGH, 3), Rate(0, 0.15), tilt=0.3),
    Trial(side(OVER_VARIANCE, LOW, 3), Rate(0.5, 0.075), tilt=-0.15),
    Trial(side(OVER_VARIANCE, HIGH, 4), Rate(0, 0.075), tilt=0.15),
)
BENDS = (OVER_RETURN, OVER_VARIANCE)


def run(lab: Lab) -> Data:
    """Each whole sweep is its two judged sides, whose runs are kept, and the point between them."""
    shown = {
        family.name: dataclasses.replace(family, quick=[family.values[at] for at in (0, 2, -3, -1)]) for family in BENDS
    }
    whole = {name: scaling.worst_regret(lab, cast.EULER, family) for name, family in shown.items()}
    return whole | {key: sweep.assign_attrs(setting="") for key, sweep in trials.run(TRIALS, lab).items()}


def draw(data: Data) -> list[Figure]:
    figure, axes = figures.panels(2)
    for ax, family in zip(axes, BENDS, strict=True):
        sweep = data[family.name]
        band = figures.band_of(resampled(sweep["regret"] / sweep["log"]))
        figures.curve(ax, sweep["x"], band, "EULER", cast.EULER.style)
        terms = [ej.hardness(family.model(value, 0)).terms(family.episodes) for value in sweep["x"].values]
        for term, name, dashes in (("variance", "equation 3", "dashed"), ("return", "equation 4", "solid")):
            ax.plot(sweep["x"], [each[term] for each in terms], linestyle=dashes, label=name, **figures.GUIDE)
        figures.label(ax, f"single goal, {family.name}", figures.DIALS[family.dial], r"worst-case regret / $\sqrt{L}$")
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
    margins="Each side spans a factor 4 in G, or 16 in Q*, and may miss by a factor 1.23 over it: 0.15 and 0.075. The "
    "other equation's slope is 1, or 0.5, away. The point in the bend is drawn and not judged.",
    control="On each side, EULER with its bonus tilted by twice the margin towards the other equation's slope.",
    limits="The two sweeps are one family in two units of reward, so they are hardly independent evidence.",
    run=run,
    judge=partial(trials.judge, TRIALS),
    draw=draw,
    tabulate=partial(trials.tabulate, TRIALS),
    featured=True,
)
