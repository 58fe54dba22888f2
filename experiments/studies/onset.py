"""How long a run must be before an agent's regret stops depending on the horizon."""

import dataclasses
import math
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from experiments.claims import horizon_free
from experiments.harness import cast, figures, scaling, wording
from experiments.harness.experiment import Data, Experiment, Tables
from experiments.harness.lab import Lab
from experiments.harness.resampling import resampled
from experiments.harness.verdicts import Estimate

LENGTHS = tuple(10**power for power in range(6, 15))
FAMILIES = (horizon_free.FORK.halved(), horizon_free.WALK.only(4, 64).halved())
# The tight bonus was added after the others' results had been published. Nothing else in the study changed with it.
PLAYERS = (cast.EULER, cast.UNCORRECTED, cast.UCBVI, cast.ORLC._replace(label="simple ORLC"), cast.TIGHT_ORLC)
LIMIT = horizon_free.FLAT.growth


def run(lab: Lab) -> Data:
    lengths, data = lab.size(LENGTHS, LENGTHS[::4]), {}
    for family in lab.size(FAMILIES, FAMILIES[:1]):
        by_agent = [
            xr.concat(
                [scaling.worst_regret(lab, player, dataclasses.replace(family, episodes=each)) for each in lengths],
                "episodes",
            )
            for player in PLAYERS
        ]
        coords = {"agent": [player.label for player in PLAYERS], "episodes": np.array(lengths, float)}
        runs = xr.concat(by_agent, "agent").assign_coords(coords)
        data[family.name] = runs.assign_attrs(setting=scaling.setting(lab, family, lengths))
    return data


def growth(runs: xr.Dataset, label: str, horizon: float) -> np.ndarray:
    """Resamples of regret / sqrt(L) at that horizon over the same at the least, [resample, K]."""
    level = (runs["regret"] / runs["log"]).sel(agent=label)
    return resampled(level.sel(x=horizon)) / resampled(level.isel(x=0))


def onset(lengths: np.ndarray, growths: np.ndarray) -> float:
    """The K at which the growth comes down through the limit for the last time, on logarithmic axes.

    An agent that has learnt nothing is flat too, so an earlier dip does not count. It is 0 if no length is above the
    limit, and infinite if the longest is.
    """
    above = np.flatnonzero(growths > LIMIT)
    if not above.size or above[-1] == len(lengths) - 1:
        return math.inf if above.size else 0
    between = slice(above[-1], above[-1] + 2)
    return math.exp(np.interp(-math.log(LIMIT), -np.log(growths[between]), np.log(lengths[between])))


def found(runs: xr.Dataset, label: str, horizon: float) -> Estimate:
    return Estimate.of_resamples(
        np.array([onset(runs["episodes"].values, row) for row in growth(runs, label, horizon)])
    )


def in_words(runs: xr.Dataset, episodes: float) -> str:
    least, most = runs["episodes"].values[[0, -1]]
    if least <= episodes <= most:
        return f"10^{math.log10(episodes):.1f}"
    return f"below {wording.number(least)}" if episodes < least else f"beyond {wording.number(most)}"


def tabulate(data: Data) -> Tables:
    def cell(runs: xr.Dataset, label: str, horizon: float) -> str:
        centre, low, high = (in_words(runs, each) for each in found(runs, label, horizon))
        return centre if low == high else f"{centre} ({low} to {high})"

    def table(cell: Any) -> pd.DataFrame:
        return pd.DataFrame(
            {"family": name, "H": f"{horizon:g}"} | {each.label: cell(runs, each.label, horizon) for each in PLAYERS}
            for name, runs in data.items()
            for horizon in runs["x"].values[1:]
        )

    return {
        f"The K from which regret at H is at most {LIMIT:g} times that at H = 4": table(cell),
        "That ratio in the longest runs": table(
            lambda *at: wording.interval(*Estimate.of_resamples(growth(*at)[:, -1]))
        ),
    }


def answer(data: Data) -> str:
    def of(name: str, runs: xr.Dataset, horizon: float) -> str:
        each = (f"{one.label} {in_words(runs, found(runs, one.label, horizon).centre)}" for one in PLAYERS)
        return f"On the {name} at H = {horizon:g}: {', '.join(each)}."

    said = (
        of(name, runs, horizon) for name, runs in data.items() for horizon in runs["x"].values if horizon in (16, 64)
    )
    return f"The K from which regret is at most {LIMIT:g} times that at H = 4. {' '.join(said)}"


def draw(data: Data) -> list[Figure]:
    figure, axes = figures.panels(len(data), width=4.8, sharey=True)
    for ax, (name, runs) in zip(axes, data.items(), strict=True):
        least, most = runs["x"].values[[0, -1]]
        for player in PLAYERS:
            band = figures.band_of(growth(runs, player.label, most))
            figures.curve(ax, runs["episodes"], band, player.label, player.style)
        ax.axhline(LIMIT, label=f"limit: {LIMIT:g}", **figures.GUIDE)
        quantity = f"worst-case regret at H = {most:g} / at H = {least:g}"
        figures.label(
            ax, f"{name}: an episode pays at most 1", figures.DIALS["K"], "" if ax is not axes[0] else quantity
        )
    axes[0].yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}")
    figures.legend(axes[0], loc="upper right")
    return [figure]


EXPERIMENT = Experiment(
    name="onset",
    title="When each agent becomes horizon-free",
    place="Beyond the paper",
    statement="Every bound has a lower-order term that grows with H, so an agent is horizon-free only from some K on.",
    prediction="None. The bounds hide the constants that decide it.",
    limits="Regret is divided by EULER's sqrt(L) for every agent. The K is interpolated between powers of ten, and "
    "depends on the limit chosen. Leaping cannot pass 10^14 episodes at H = 64. On the single goal both rivals pay a "
    "bonus for the reward's range at each of the walk's steps, which is a leading term that grows like sqrt(H). For "
    "UCBVI, whose paper takes rewards as known, that bonus is our choice.",
    run=run,
    judge=lambda data: [scaling.grids_suffice(data)],
    draw=draw,
    tabulate=tabulate,
    answer=answer,
    featured=True,
)
