"""Appendix B: with a return of at most 1, the episodes needed for a small average regret do not depend on H."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import euler_jax as ej
from experiments.claims import horizon_free, worst_case
from experiments.harness import figures, presets, scaling
from experiments.harness.experiment import Data, Experiment
from experiments.harness.resampling import resampled, slope
from experiments.harness.runner import Runner
from experiments.harness.verdicts import Check, Estimate, Kind, Role, Rule

LENGTHS = (10**10, 10**12, 10**14)
ACCURACIES = np.array([2e-6, 1e-6, 5e-7, 2e-7])  # over sqrt(L)
IN_ACCURACY = Rule.about(2, 0.1)
# Each family at its ends, with the exponent of its parameter. The episodes needed scale as regret squared.
CASES = (
    (horizon_free.FORK.only(4, 64), Rule.about(0, 0.2)),
    (worst_case.MANY_FORKS.only(4, 16), Rule.about(1, 0.2)),
    (worst_case.HALF_BEST.only(4, 16), Rule.about(1, 0.2)),
)
SLOWER = presets.Variant("bonus x K^0.05", presets.EULER.agent, presets.line_style("#882255", (2, 2), "x"))
CONTROL_POWER = 0.05


def over_lengths(
    runner: Runner, family: scaling.Family, lengths: Sequence[int], variants: Sequence[presets.Variant]
) -> xr.Dataset:
    sweeps = [
        scaling.worst_regret(runner, variant, dataclasses.replace(family, episodes=episodes))
        for episodes, variant in zip(lengths, variants, strict=True)
    ]
    runs = xr.concat(sweeps, "episodes").assign_coords(episodes=np.array(lengths, float))
    return runs.assign_attrs(setting=scaling.setting(runner, family, lengths))


def run(runner: Runner) -> Data:
    lengths = runner.size(LENGTHS, LENGTHS[::2])
    data = {
        family.parameter: over_lengths(runner, family, lengths, [presets.EULER] * len(lengths)) for family, _ in CASES
    }
    slower = [
        SLOWER._replace(agent=ej.agents.Euler(bonus_scale=(episodes / lengths[0]) ** CONTROL_POWER))
        for episodes in lengths
    ]
    return data | {"control": over_lengths(runner, CASES[0][0].only(64), lengths, slower).assign_attrs(setting="")}


def episodes_needed(lengths: np.ndarray, regret: np.ndarray) -> np.ndarray:
    """Interpolate the K at which regret [..., K] / K falls to each accuracy, [..., accuracy].

    It is NaN outside the range of `lengths`.
    """

    def invert(fall: np.ndarray) -> np.ndarray:
        return np.exp(np.interp(-np.log(ACCURACIES), fall, np.log(lengths), np.nan, np.nan))

    return np.apply_along_axis(invert, -1, np.log(lengths / regret))


def _needed(runs: xr.Dataset) -> np.ndarray:
    """Return resamples of the episodes needed, [resample, x, accuracy]."""
    return episodes_needed(runs["episodes"].values, resampled((runs["regret"] / runs["log"]).transpose("x", ...)))


def judge(data: Data) -> list[Check]:
    def in_accuracy(name: str, end: int, role: Role = Role.CLAIM) -> Check:
        runs = data[name]
        found = Estimate.of_resamples(slope(1 / ACCURACIES, _needed(runs)[:, end]))
        return Check(
            f"{runs.attrs['label']}, H = {runs['x'].values[end]:g}: slope in 1 / eps", found, IN_ACCURACY, role
        )

    def in_parameter(family: scaling.Family, rule: Rule) -> Check:
        found = Estimate.of_resamples(slope(family.values, _needed(data[family.parameter])[..., -1]))
        return Check(f"EULER, {family.name}, at the least eps: slope in {family.parameter}", found, rule)

    accuracy = in_accuracy("H", 0), in_accuracy("H", -1), in_accuracy("control", -1, Role.CONTROL)
    return [*accuracy, *(in_parameter(*case) for case in CASES), scaling.check_gap_grids(data)]


def draw(data: Data) -> list[Figure]:
    figure, (ax,) = figures.panels()
    for name, end, more in (("H", 0, {"linestyle": "dotted", "marker": "s"}), ("H", -1, {}), ("control", -1, {})):
        runs = data[name]
        band, text = figures.band_of(_needed(runs)[:, end]), f"{runs.attrs['label']}, H = {runs['x'].values[end]:g}"
        figures.curve(ax, 1 / ACCURACIES, band, text, runs.attrs["style"], **more)
    figures.slope_line(ax, 1 / ACCURACIES, _needed(data["H"])[0, 0], 2)
    figures.label(ax, "fork", r"$\sqrt{L} / \epsilon$", r"episodes until average regret < $\epsilon$")
    figures.legend(ax, loc="upper left")
    return [figure]


EXPERIMENT = Experiment(
    name="sample_complexity",
    title="Average sample complexity has no horizon",
    place="Appendix B, equation 22",
    statement="If no episode pays more than 1, regret per episode is below eps after about S A / eps^2 episodes, and H "
    "enters only a term in 1 / eps.",
    kind=Kind.RATE,
    corollary_of="horizon_free",
    prediction="For eps / sqrt(L) from 2e-06 to 2e-07, slopes of 2 in 1 / eps, 0 in H, and 1 in S and in A.",
    margins="They are twice the margins on regret, since the episodes needed scale as its square: 0.1 in 1 / eps, and "
    "0.2 in H, S or A.",
    control="EULER with its bonus multiplied by K^0.05, which has slope 2.22 in 1 / eps.",
    limits="The experiment inverts regret curves on the families of horizon_free and worst_case, some of them from "
    "the same runs, so it adds no new evidence. The episodes needed are interpolated, on logarithmic axes, between "
    "runs planned for the lengths given. The claim is about an average over episodes, and is not a PAC guarantee.",
    run=run,
    judge=judge,
    draw=draw,
)
