"""Section 6.2: on common benchmarks, the root of Q* is much smaller than the range of V*."""

import math

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import euler_jax as ej
from experiments.harness import figures, formatting
from experiments.harness.experiment import Data, Experiment, Tables
from experiments.harness.runner import Runner
from experiments.harness.verdicts import Check, Estimate, Kind, context

BENCHMARKS = ("mountain_car", "pinball", "taxi", "bottleneck", "inventory", "red_herring")
_COLUMNS = {"deviation": "sqrt(Q*)", "phi": "Phi", "range": "range of V*", "horizon": "H"}


def measure(mdps: dict[str, ej.MDP], setting: str) -> xr.Dataset:
    """Measure sqrt(Q*), Phi and the range of V*, in units of each model's reward range, in which H bounds all three."""
    rows = {}
    for name, mdp in mdps.items():
        hard, span = ej.hardness(mdp), mdp.reward_range.span
        rows[name] = math.sqrt(hard.q_star) / span, hard.successor_range / span, hard.value_range / span, mdp.horizon
    table = pd.DataFrame.from_dict(rows, orient="index", columns=list(_COLUMNS)).rename_axis("model")
    return table.to_xarray().assign_attrs(setting=setting)


def run(runner: Runner) -> Data:
    hard = {"fork": ej.envs.fork(horizon=100, keeps_paying=True), "tree": ej.envs.tree(horizon=100)}
    return {
        "benchmarks": measure(
            {name: ej.envs.make(name) for name in BENCHMARKS},
            "The package's stand-ins for the six benchmarks, over all states and steps; exact.",
        ),
        "hard": measure(hard, "For contrast, the fork that keeps paying and the lower-bound tree, with H = 100."),
    }


def judge(data: Data) -> list[Check]:
    usual, hard = (data[name]["deviation"] / data[name]["range"] for name in ("benchmarks", "hard"))
    return [
        context("benchmarks: the median of sqrt(Q*) / range of V*", Estimate.exact(usual.median())),
        context("hard models: the same", Estimate.exact(hard.median())),
        context("benchmarks: its largest value", Estimate.exact(usual.max())),
    ]


def draw(data: Data) -> list[Figure]:
    figure, (ax,) = figures.panels(width=6.4)
    both = xr.concat(list(data.values()), "model")
    notes = xr.where(both["model"].isin(data["hard"]["model"]), " (hard)", xr.where(both["phi"], "", " (Q* = Phi = 0)"))
    names = [name + note for name, note in zip(both["model"].values, notes.values, strict=True)]
    for (column, name), marker, fill in zip(_COLUMNS.items(), "os^|", ("0", "0.6", "1", "0"), strict=True):
        ax.plot(both[column], names, marker, color="0", markerfacecolor=fill, label=name)
    figures.label(ax, "", "size, in units of the reward range", "model", log="x")
    ax.invert_yaxis()
    figures.legend(ax, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4)
    return [figure]


def tabulate(data: Data) -> Tables:
    table = xr.concat(list(data.values()), "model").to_dataframe()
    return {"In units of the reward range": table.rename(columns=_COLUMNS).map(formatting.number).reset_index()}


EXPERIMENT = Experiment(
    name="benchmark_variance",
    title="The variance is small on benchmarks",
    place="Section 6.2",
    statement="On six common benchmarks, the environmental norm sqrt(Q*) is often far below the range of V*.",
    kind=Kind.IDENTITY,
    prediction="None that can be judged. The ratio is 1/2 on the hardest models, and 0 on a deterministic one.",
    limits="The paper cites measurements on models whose settings could not be recovered, so these are stand-ins. It "
    "gives no threshold, and no agent runs, so there is no verdict.",
    run=run,
    judge=judge,
    draw=draw,
    tabulate=tabulate,
)
