"""Search for models whose regret grows faster in S or A than that of the models with one best choice."""

import dataclasses
import math

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from scipy.special import expit

import euler_jax as ej
from experiments.claims import worst_case
from experiments.harness import figures, formatting, models, presets, scaling
from experiments.harness.experiment import Data, Experiment, Tables
from experiments.harness.resampling import resampled, slope
from experiments.harness.runner import Runner
from experiments.harness.verdicts import Check, Estimate, context

EPISODES, KNOTS = 10**10, 4
BUILDERS = {
    "S": lambda wins: models.tree(wins, worst_case.TREE_HORIZON),
    "A": lambda wins: models.forks(wins[None]),
}
# For S and for A: the family with one best choice, and the parameter's value less the number of choices.
CASES = (
    (dataclasses.replace(worst_case.ONE_LEAF, episodes=EPISODES, values=(5, 9, 17)), 1),
    (dataclasses.replace(worst_case.ONE_ACTION, episodes=EPISODES, values=(4, 8, 16)), 0),
)


def wins(vector: np.ndarray, choices: int) -> np.ndarray:
    """Convert a search vector to each choice's probability of winning.

    The vector holds the best choice's chance, and the logarithms of the others' gaps at a few interpolation knots.
    """
    best = 0.05 + 0.9 * expit(vector[0] / 2)
    profile = np.interp(np.linspace(0, 1, choices - 1), np.linspace(0, 1, KNOTS), vector[1:])
    gaps = 4 * math.sqrt(choices / EPISODES) * np.exp(profile / 2)
    return np.append(best - np.minimum(gaps, best / 2), best)


def searched(runner: Runner, family: scaling.Family, choices: int) -> np.ndarray:
    def build(vector: np.ndarray) -> ej.MDP:
        return BUILDERS[family.parameter](wins(vector, choices))

    effort = {"generations": runner.size(16, 2), "population": 32, "leap": 0.3}
    mdp = runner.search(presets.EULER.agent, build, 1 + KNOTS, episodes=EPISODES, **effort)
    return runner.final_regret(presets.EULER.agent, [mdp], EPISODES, range(family.runs(runner)), runner.leap).values[0]


def run(runner: Runner) -> Data:
    data = {}
    for family, more in runner.size(CASES, CASES[1:]):
        family = family.only(*runner.size(family.values, (4, 16)))
        sweep = scaling.worst_regret(runner, presets.EULER, family)
        found = [searched(runner, family, int(value) - more) for value in family.values]
        data[family.parameter] = sweep.assign(found=(("x", "seed"), found))
    return data


def _gain(sweep: xr.Dataset) -> np.ndarray:
    return resampled(sweep["found"]) / resampled(sweep["regret"])


def _slope(sweep: xr.Dataset, part: str) -> Estimate:
    return Estimate.of_resamples(slope(sweep["x"].values, resampled(sweep[part] / sweep["log"])))


def judge(data: Data) -> list[Check]:
    return [
        *(
            context(f"{words}: slope in {parameter}", _slope(sweep, part))
            for parameter, sweep in data.items()
            for part, words in (("found", "the models found"), ("regret", "one best choice"))
        ),
        scaling.check_gap_grids(data),
    ]


def tabulate(data: Data) -> Tables:
    rows = [
        {"size": f"{parameter} = {value:g}", "found": formatting.number(float(sweep["found"][at].mean()))}
        | {"found / one best choice": formatting.interval(*Estimate.of_resamples(_gain(sweep)[:, at]))}
        for parameter, sweep in data.items()
        for at, value in enumerate(sweep["x"].values)
    ]
    return {"Mean regret on fresh seeds": pd.DataFrame(rows)}


def answer(data: Data) -> str:
    gains = np.hstack([_gain(sweep)[0] for sweep in data.values()])
    slopes = " and ".join(
        f"{formatting.slope(_slope(sweep, 'found').centre)} in {parameter}" for parameter, sweep in data.items()
    )
    return (
        f"The models found have {gains.min():.2f} to {gains.max():.2f} times the regret of those with one best choice, "
        f"and a slope of {slopes}, where a root has 0.5."
    )


def draw(data: Data) -> list[Figure]:
    figure, axes = figures.panels(len(data))
    for ax, (parameter, sweep) in zip(axes, data.items(), strict=True):
        for part, name, style in (
            ("regret", "one best choice", presets.EULER.style),
            ("found", "found by the search", presets.line_style("#D55E00", (5, 1.5), "s")),
        ):
            figures.curve(ax, sweep["x"], figures.band_of(resampled(sweep[part] / sweep["log"])), name, style)
        figures.slope_line(ax, sweep["x"], (sweep["regret"] / sweep["log"]).mean("seed"), 0.5, "a root")
        figures.label(ax, "EULER", figures.AXIS_LABELS[parameter], r"regret / $\sqrt{L}$")
        figures.ticks(ax, sweep["x"])
        figures.legend(ax, loc="upper left")
    return [figure]


EXPERIMENT = Experiment(
    name="roots",
    title="A search for worse models in S and A",
    place="Beyond the paper",
    statement="The worst case in S and A is measured on models with one best choice. Here worst_mdp sets the best "
    "choice's chance and the gaps of all the others, on the same trees and forks, in 16 generations of 32 models.",
    prediction="If those models are the worst of their form, the search matches their regret and does not exceed it.",
    limits="A search gives only a lower bound on the worst case. Its gaps follow a profile with four knots, and it "
    "does not change the graph: a search over whole tables falls short of the plain fork at these lengths.",
    run=run,
    judge=judge,
    draw=draw,
    tabulate=tabulate,
    answer=answer,
    featured=True,
)
