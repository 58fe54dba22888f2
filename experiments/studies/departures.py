"""Measure the effect of the printed cap H - t, and of each rule for ties."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import euler_jax as ej
from experiments.harness import figures, formatting, presets
from experiments.harness.experiment import Data, Experiment, Tables
from experiments.harness.runner import Runner
from experiments.harness.verdicts import Check, Estimate, Role, Rule

LEARNS = Rule(most=0.5)  # regret in the last tenth of a run, as a share of the optimal value
TIES = {"unclipped": "solid", "first": "dashed", "random": "dotted", "shared": "dashdot"}
MODELS = {"chain, N = 6": ej.envs.chain(6), "RiverSwim, S = 4, H = 8": ej.envs.river_swim(4, 8)}
VARIANTS = [
    *(
        presets.Variant(
            f"ties: {tie}",
            ej.agents.Euler(tie_break=tie),
            presets.EULER.style | {"linestyle": dashes, "marker": marker},
        )
        for (tie, dashes), marker in zip(TIES.items(), "os^D", strict=True)
    ),
    presets.PRINTED_CAP,
]


def run(runner: Runner) -> Data:
    episodes, seeds, models = (
        runner.size(100_000, 20_000),
        runner.seeds(64),
        runner.size(list(MODELS), list(MODELS)[:1]),
    )
    checkpoints = sorted({*np.geomspace(1, episodes, 41).round().astype(int).tolist(), episodes * 9 // 10})
    agents = {variant.label: variant.agent for variant in VARIANTS}
    result = runner.simulate(agents, [MODELS[name] for name in models], episodes, range(seeds), checkpoints=checkpoints)
    setting = f"{'; '.join(models)}: {episodes:,} episodes and {seeds} seeds, with no leaping."
    return {"runs": result.assign_coords(instance=models).assign_attrs(setting=setting)}


def late_loss(runs: xr.Dataset) -> xr.DataArray:
    """Return the regret per episode in the last tenth of the run, as a share of the optimal value.

    Its intervals come from the scatter alone, since the rule `LEARNS` is fixed for those.
    """
    end = int(runs["episode"][-1])
    lost = runs["regret"].sel(episode=end) - runs["regret"].sel(episode=end * 9 // 10)
    return ej.stats.scatter_only(lost / (end / 10) / runs["optimal_value"])


def judge(data: Data) -> list[Check]:
    loss = ej.stats.confidence_band(late_loss(data["runs"]).isel(instance=0))
    mended, printed = (Estimate.of(loss.sel(agent=variant.label)) for variant in (VARIANTS[0], presets.PRINTED_CAP))
    return [
        Check("chain, cap H - t + 1: share of V* lost in the last tenth", mended, LEARNS),
        Check("chain, cap H - t: the same", printed, LEARNS, Role.PRINTED),
    ]


def draw(data: Data) -> list[Figure]:
    runs = data["runs"]
    figure, axes = figures.panels(runs.sizes["instance"], width=4.6)
    for ax, name in zip(axes, runs["instance"].values, strict=True):
        for offset, variant in enumerate(VARIANTS):
            band = ej.stats.confidence_band(runs["regret"].sel(agent=variant.label, instance=name))
            figures.curve(ax, runs["episode"], band, variant.label, variant.style, markevery=(offset, len(VARIANTS)))
        figures.label(
            ax, name, f"episode, in a run planned for {int(runs['episode'][-1]):,}", "cumulative regret", log="x"
        )
        ax.set_ylim(0, 1.3 * float(runs["regret"].sel(instance=name).isel(agent=slice(len(TIES))).max()))
        figures.legend(ax, loc="upper left")
    return [figure]


def tabulate(data: Data) -> Tables:
    runs = data["runs"]
    final = runs["regret"].isel(episode=-1)
    agents = runs["agent"].values.tolist()
    differences = [ej.stats.paired_difference(final, agent, agents[0]) for agent in agents]
    bands = {
        "regret": ej.stats.confidence_band(final),
        "less that of unclipped ties": xr.concat(differences, "agent").assign_coords(agent=agents),
        "share of V* lost in the last tenth": ej.stats.confidence_band(late_loss(runs)),
    }
    rows = [
        {"model": model, "agent": agent}
        | {
            name: formatting.interval(*Estimate.of(band.sel(agent=agent, instance=model)))
            for name, band in bands.items()
        }
        for model in runs["instance"].values
        for agent in runs["agent"].values
    ]
    return {"Means with 95% intervals": pd.DataFrame(rows)}


EXPERIMENT = Experiment(
    name="departures",
    title="Departures from the printed algorithm",
    place="Algorithm 1, lines 8 and 10",
    statement="With its cap corrected to H - t + 1, EULER learns. Line 8 prints H - t, which makes the last step "
    "worth 0. It also reads the reward at a policy that does not exist yet, and Algorithm 2 never adds to the reward "
    "sum; neither can be run as printed. Line 10 allows any maximiser, and while every value is at its cap the rule "
    "for ties decides the whole policy.",
    prediction="With the printed cap, a reward in the last step does not raise the value of any earlier step, so the "
    "chain is never learnt. Every rule for ties keeps the guarantee, and changes only the cost of the first episodes.",
    limits="The printed cap is run with unclipped ties, which still choose well in the last step itself. The rules for "
    "ties are measured, and not judged.",
    run=run,
    judge=judge,
    draw=draw,
    tabulate=tabulate,
    featured=True,
)
