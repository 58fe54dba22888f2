"""Appendix B: with a return of at most 1, the episodes needed for a small average regret do not depend on H."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from scipy import stats

import euler_jax as ej
from experiments.claims import horizon_free
from experiments.harness import cast, figures, scaling, wording
from experiments.harness.experiment import Data, Experiment
from experiments.harness.lab import Lab
from experiments.harness.verdicts import ALLOWANCE, Check, Estimate, Role, Rule

# The episodes needed go like the square of the regret's constant, so whatever the allowance is for counts twice.
IN_ACCURACY, IN_HORIZON = Rule(most=2 + 2 * ALLOWANCE), Rule(most=2 * ALLOWANCE)
LENGTHS, QUICK_LENGTHS = (*horizon_free.LENGTHS, 10**14), (10**6, 10**10, 10**14)
ACCURACIES = np.array([1e-3, 3e-4, 1e-4, 3e-5])
PLAYERS = {"euler": cast.EULER, "hoeffding": cast.HOEFFDING}


def run(lab: Lab) -> Data:
    lengths, data = lab.size(LENGTHS, QUICK_LENGTHS), {}
    for name, player in PLAYERS.items():
        sweeps = [horizon_free.at_length(lab, player, horizon_free.FORK, episodes) for episodes in lengths]
        data[name] = xr.concat(sweeps, "episodes").assign_coords(episodes=np.array(lengths, float))
        data[name].attrs["setting"] = scaling.setting(lab, horizon_free.FORK, lengths)
    return data


def episodes_needed(lengths: np.ndarray, regret: np.ndarray) -> np.ndarray:
    """The K at which regret [K, H] / K comes down to each accuracy, as [H, accuracy]; NaN outside the lengths run."""
    falls = np.log(lengths[:, None] / regret).T
    return np.exp([np.interp(-np.log(ACCURACIES), fall, np.log(lengths), np.nan, np.nan) for fall in falls])


def _slope(runs: xr.Dataset, x: np.ndarray, part: tuple[Any, Any]) -> Estimate:
    """The slope of a row or a column of `episodes_needed`, with a bootstrap interval over seeds."""
    regret, centred = runs["regret"].transpose("episodes", "x", "seed").values, np.log(x) - np.log(x).mean()

    def fit(seeds: np.ndarray) -> float:
        needed = episodes_needed(runs["episodes"].values, regret[..., seeds].mean(axis=-1))
        return np.log(needed[part]) @ centred / (centred @ centred)

    seeds = np.arange(regret.shape[-1])
    if np.isnan(fit(seeds)):
        return Estimate.exact(np.nan)
    interval = stats.bootstrap((seeds,), fit, n_resamples=2000, method="percentile", rng=0).confidence_interval
    return Estimate(*map(float, (fit(seeds), *interval)))


def judge(data: Data) -> list[Check]:
    euler, finest = data["euler"], wording.number(ACCURACIES[-1])
    ours, theirs = (_slope(runs, runs["x"].values, np.s_[:, -1]) for runs in (euler, data["hoeffding"]))
    return [
        Check("EULER: slope in 1 / eps at the least H", _slope(euler, 1 / ACCURACIES, np.s_[0, :]), IN_ACCURACY),
        Check("EULER: slope in 1 / eps at the largest H", _slope(euler, 1 / ACCURACIES, np.s_[-1, :]), IN_ACCURACY),
        Check(f"EULER: slope in H at eps = {finest}", ours, IN_HORIZON),
        Check("Hoeffding bonus: the same", theirs, IN_HORIZON, Role.CONTROL),
        scaling.grids_suffice(data),
    ]


def draw(data: Data) -> list[Figure]:
    figure, (accuracy, horizon) = figures.panels(2)
    horizons = data["euler"]["x"].values
    for ax, x, part, slope in ((accuracy, 1 / ACCURACIES, np.s_[-1, :], 2), (horizon, horizons, np.s_[:, -1], 0)):
        bands = {}
        for name, runs in data.items():
            regret = ej.stats.confidence_band(runs["regret"]).transpose("episodes", "x")
            needed = {end: ("x", episodes_needed(runs["episodes"].values, regret[end].values)[part]) for end in regret}
            bands[name] = xr.Dataset(needed)
            figures.curve(ax, x, bands[name], PLAYERS[name].label, PLAYERS[name].style)
        figures.guide(ax, x, bands["euler"]["centre"], slope)
    quantity = r"episodes until average regret < $\epsilon$"
    figures.label(accuracy, f"H = {horizons[-1]:g}", r"$1 / \epsilon$", quantity)
    figures.label(horizon, rf"$\epsilon$ = {ACCURACIES[-1]:g}", figures.DIALS["H"], quantity)
    figures.ticks(horizon, horizons)
    for ax in (accuracy, horizon):
        figures.legend(ax, loc="upper left")
    return [figure]


EXPERIMENT = Experiment(
    name="sample_complexity",
    title="Average sample complexity has no horizon",
    place="Appendix B, equation 22",
    statement="If no episode pays more than 1, regret per episode is below eps after about S A / eps^2 episodes, and H "
    "enters only a term in 1 / eps.",
    prediction="A slope of 2 in 1 / eps, and 0 in H once eps is small. The Hoeffding bonus has slope 2 in H.",
    limits="The episodes needed are interpolated, on logarithmic axes, between runs planned for the lengths given. "
    "This is an average over episodes, and no PAC guarantee. S and A are not varied.",
    run=run,
    judge=judge,
    draw=draw,
)
