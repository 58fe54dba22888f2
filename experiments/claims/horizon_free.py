"""Section 5: if an episode pays at most 1 in all, the leading term has no horizon."""

import dataclasses
import math

import xarray as xr
from matplotlib.figure import Figure

import euler_jax as ej
from experiments.harness import cast, figures, scaling, wording
from experiments.harness.experiment import Data, Experiment
from experiments.harness.lab import Lab
from experiments.harness.verdicts import Check, Role, no_steeper_than

RULE = no_steeper_than(0)
LENGTHS, QUICK_LENGTHS = (10**6, 10**8, 10**10, 10**12), (10**6, 10**12)

FORK = scaling.Family(
    name="fork with G = 1",
    about="The fork with A = 4 and G = 1",
    dial="H",
    values=(4, 8, 16, 32, 64),
    model=lambda horizon, gap: ej.envs.fork(horizon=horizon, gap=gap),
    term="return",
)
WALK = dataclasses.replace(
    FORK,
    name="single goal",
    about="The single goal with A = 4, reached after about H random steps",
    values=(4, 8, 16, 32, 64, 128),
    model=lambda horizon, gap: ej.envs.single_goal(horizon=horizon, gap=gap),
)
# A bonus that knows the range of the values is flat on the fork too, which has only one random step.
CASES = ((FORK, (cast.EULER, cast.UCBVI, cast.HOEFFDING)), (WALK, (cast.EULER, cast.UNIT_RANGE)))


def at_length(lab: Lab, player: cast.Player, family: scaling.Family, episodes: int) -> xr.Dataset:
    return scaling.worst_regret(lab, player, dataclasses.replace(family, episodes=episodes))


def run(lab: Lab) -> Data:
    lengths = lab.size(LENGTHS, QUICK_LENGTHS)
    return {
        f"{family.name}, {player.label}, {episodes}": at_length(lab, player, family, episodes).assign_attrs(
            setting=scaling.setting(lab, family, lengths)
        )
        for family, players in CASES
        for player in players
        for episodes in lengths
    }


def judge(data: Data) -> list[Check]:
    """The claim is about the leading term, so only the longest runs are judged."""
    checks = []
    for sweep in data.values():
        ours, episodes = sweep.attrs["label"] == cast.EULER.label, sweep.attrs["episodes"]
        if ours or episodes == LENGTHS[-1]:
            rule = RULE if episodes == LENGTHS[-1] else None
            role, where = Role.CLAIM if ours else Role.CONTROL, f", K = {wording.number(episodes)}"
            checks.append(scaling.slope_check(sweep, rule, role, where=where))
    return [*checks, scaling.grids_suffice(data)]


def draw(data: Data) -> list[Figure]:
    return [_row([sweep for sweep in data.values() if sweep.attrs["family"] == family.name]) for family, _ in CASES]


def _row(sweeps: list[xr.Dataset]) -> Figure:
    """A panel for each K. Dividing by sqrt(K) lets them share an axis, on which the leading term stands still."""
    lengths = sorted({sweep.attrs["episodes"] for sweep in sweeps})
    figure, axes = figures.panels(len(lengths), width=3.1, sharey=True)
    for ax, episodes in zip(axes, lengths, strict=True):
        here = [sweep for sweep in sweeps if sweep.attrs["episodes"] == episodes]
        figures.sweeps(
            ax, [sweep.assign(regret=sweep["regret"] / math.sqrt(episodes)) for sweep in here], 0, room=False
        )
        ax.set(title=f"$K = 10^{{{round(math.log10(episodes))}}}$ episodes", ylabel="")
    figures.headroom(axes[0], len(sweeps) // len(lengths) + 1)
    axes[0].set_ylabel(r"worst-case regret / $\sqrt{K}$")
    figure.suptitle(f"An episode pays at most 1: {sweeps[0].attrs['family']}", fontsize="medium")
    note = "Hollow: worst at the widest gap. Bands: 95%."
    figure.supxlabel(note, fontsize="small")
    return figure


EXPERIMENT = Experiment(
    name="horizon_free",
    title="No horizon when the return is at most 1",
    place="Section 5, equation 13",
    statement="If no episode pays more than 1, the leading term is sqrt(S A K). H remains only in a term without K.",
    prediction="EULER's slope in H falls to 0 as K grows. UCBVI and the Hoeffding bonus have slope 1 on the fork. With "
    "about H random steps, even a Hoeffding bonus that is told that values lie in [0, 1] has slope 0.5.",
    limits="It says nothing for short runs, where the lower-order term rules and EULER's regret does grow with H. "
    "UCBVI looks flat there only because it has learnt almost nothing, and loses nearly all that it can.",
    run=run,
    judge=judge,
    draw=draw,
    tabulate=scaling.ratios,
    featured=True,
)
