"""Measure how long a run must be before an agent's regret stops depending on the horizon."""

import dataclasses
import math
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from experiments.claims import horizon_free
from experiments.harness import figures, formatting, presets, scaling
from experiments.harness.experiment import Data, Experiment, Tables
from experiments.harness.resampling import resampled
from experiments.harness.runner import Runner
from experiments.harness.verdicts import Estimate

LENGTHS = tuple(10**power for power in range(6, 15))
FAMILIES = (horizon_free.FORK.with_half_the_seeds(), horizon_free.WALK.only(4, 64).with_half_the_seeds())
# The tight bonus was added after the others' results had been published. Nothing else in the study changed with it.
VARIANTS = (
    presets.EULER,
    presets.UNCORRECTED,
    presets.UCBVI,
    presets.ORLC._replace(label="simple ORLC"),
    presets.TIGHT_ORLC,
)
LIMIT = horizon_free.NO_GROWTH.growth


def run(runner: Runner) -> Data:
    lengths, data = runner.size(LENGTHS, LENGTHS[::4]), {}
    for family in runner.size(FAMILIES, FAMILIES[:1]):
        by_agent = [
            xr.concat(
                [scaling.worst_regret(runner, variant, dataclasses.replace(family, episodes=each)) for each in lengths],
                "episodes",
            )
            for variant in VARIANTS
        ]
        coords = {"agent": [variant.label for variant in VARIANTS], "episodes": np.array(lengths, float)}
        runs = xr.concat(by_agent, "agent").assign_coords(coords)
        data[family.name] = runs.assign_attrs(setting=scaling.setting(runner, family, lengths))
    return data


def growth(runs: xr.Dataset, label: str, horizon: float) -> np.ndarray:
    """Return resamples of regret / sqrt(L) at this horizon, relative to the shortest horizon, [resample, K]."""
    level = (runs["regret"] / runs["log"]).sel(agent=label)
    return resampled(level.sel(x=horizon)) / resampled(level.isel(x=0))


def onset(lengths: np.ndarray, growths: np.ndarray) -> float:
    """Interpolate, on logarithmic axes, the K at which the growth falls below the limit for the last time.

    An agent that has learnt nothing shows no growth either, so an earlier dip does not count. The result is 0 if no
    length is above the limit, and infinite if the longest is.
    """
    above = np.flatnonzero(growths > LIMIT)
    if not above.size or above[-1] == len(lengths) - 1:
        return math.inf if above.size else 0
    between = slice(above[-1], above[-1] + 2)
    return math.exp(np.interp(-math.log(LIMIT), -np.log(growths[between]), np.log(lengths[between])))


def estimate_onset(runs: xr.Dataset, label: str, horizon: float) -> Estimate:
    return Estimate.of_resamples(
        np.array([onset(runs["episodes"].values, row) for row in growth(runs, label, horizon)])
    )


def format_length(runs: xr.Dataset, episodes: float) -> str:
    least, most = runs["episodes"].values[[0, -1]]
    if least <= episodes <= most:
        return f"10^{math.log10(episodes):.1f}"
    return f"below {formatting.number(least)}" if episodes < least else f"beyond {formatting.number(most)}"


def tabulate(data: Data) -> Tables:
    def cell(runs: xr.Dataset, label: str, horizon: float) -> str:
        centre, low, high = (format_length(runs, each) for each in estimate_onset(runs, label, horizon))
        return centre if low == high else f"{centre} ({low} to {high})"

    def table(cell: Any) -> pd.DataFrame:
        return pd.DataFrame(
            {"family": name, "H": f"{horizon:g}"} | {each.label: cell(runs, each.label, horizon) for each in VARIANTS}
            for name, runs in data.items()
            for horizon in runs["x"].values[1:]
        )

    return {
        f"The K from which regret at H is at most {LIMIT:g} times that at H = 4": table(cell),
        "That ratio in the longest runs": table(
            lambda *at: formatting.interval(*Estimate.of_resamples(growth(*at)[:, -1]))
        ),
    }


def answer(data: Data) -> str:
    def of(name: str, runs: xr.Dataset, horizon: float) -> str:
        each = (
            f"{one.label} {format_length(runs, estimate_onset(runs, one.label, horizon).centre)}" for one in VARIANTS
        )
        return f"On the {name} at H = {horizon:g}: {', '.join(each)}."

    text = (
        of(name, runs, horizon) for name, runs in data.items() for horizon in runs["x"].values if horizon in (16, 64)
    )
    return (
        f"These are the numbers of episodes K from which regret is at most {LIMIT:g} times that at H = 4. "
        f"{' '.join(text)} ORLC's tight bonus was added after the other results were known. Compare EULER with ORLC "
        "only where its two bonuses agree."
    )


def draw(data: Data) -> list[Figure]:
    figure, axes = figures.panels(len(data), width=4.8, sharey=True)
    for ax, (name, runs) in zip(axes, data.items(), strict=True):
        least, most = runs["x"].values[[0, -1]]
        for variant in VARIANTS:
            band = figures.band_of(growth(runs, variant.label, most))
            figures.curve(ax, runs["episodes"], band, variant.label, variant.style)
        ax.axhline(LIMIT, label=f"limit: {LIMIT:g}", **figures.REFERENCE_LINE)
        quantity = f"worst-case regret at H = {most:g} / at H = {least:g}"
        figures.label(
            ax, f"{name}: an episode pays at most 1", figures.AXIS_LABELS["K"], "" if ax is not axes[0] else quantity
        )
    axes[0].yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}")
    figures.legend(axes[0], loc="upper right")
    return [figure]


EXPERIMENT = Experiment(
    name="onset",
    title="When each agent becomes horizon-free",
    place="Beyond the paper",
    statement="Every regret bound has a lower-order term that grows with H. So even when an episode pays at most 1, "
    "an agent's regret stops depending on the horizon only after some number of episodes K.",
    prediction="None. The bounds hide the constants that decide this K.",
    limits="ORLC has a simple bonus, from its Algorithm 1, and a tight one, from its appendix. The study first ran "
    "only the simple one. The tight one was added afterwards, when a trial had shown that it changes the comparison; "
    "the families, seeds and limit were left as they were. The constants of both bonuses were recalled, and could not "
    "be checked against ORLC's paper. Regret is divided by EULER's sqrt(L) for every agent. The K is interpolated "
    "between powers of ten, and depends on the limit chosen. Leaping cannot pass 10^14 episodes at H = 64. On the "
    "single goal, UCBVI and both forms of ORLC pay a bonus for the reward's range at each step of the walk, which "
    "gives a leading term that grows like sqrt(H). UCBVI's paper takes rewards as known, so that bonus is our choice.",
    run=run,
    judge=lambda data: [scaling.check_gap_grids(data)],
    draw=draw,
    tabulate=tabulate,
    answer=answer,
    featured=True,
)
