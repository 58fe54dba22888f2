"""The agents that can leap, at their published constants, for long enough to learn."""

import pandas as pd
from matplotlib.figure import Figure

import euler_jax as ej
from experiments.harness import figures
from experiments.harness.experiment import Data, Experiment, Tables
from experiments.harness.runner import Runner
from experiments.studies import rivals

EPISODES = 10**10
AGENTS = {name: agent for name in ej.agents.names() if (agent := ej.agents.make(name)).why_not_leap() is None}


def run(runner: Runner) -> Data:
    seeds, options = runner.seeds(16, 8), {"checkpoints": [10**power for power in range(1, 11)], "leap": runner.leap}
    setting = f"10^10 episodes and {seeds} seeds; leaping at {runner.leap:g}."
    return {
        title: runner.simulate(AGENTS, [mdp], EPISODES, range(seeds), **options)
        .isel(instance=0)
        .assign_attrs(setting=setting)
        for title, mdp in rivals.benchmarks(runner).items()
    }


def draw(data: Data) -> list[Figure]:
    figure, axes = rivals.panels(data)
    for ax, (title, runs) in zip(axes, data.items(), strict=True):
        for name in AGENTS:
            band = ej.stats.confidence_band(runs["regret"].sel(agent=name))
            figures.curve(ax, runs["episode"], band, name, ej.plots.style(name))
        figures.label(ax, title, "episode, in a run planned for $10^{10}$", "cumulative regret")
    handles, labels = axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=2 + len(data), fontsize="small", handlelength=3)
    return [figure]


def tabulate(data: Data) -> Tables:
    cells = {
        title: {name: rivals.mean_of(runs["regret"].sel(agent=name, episode=EPISODES)) for name in AGENTS}
        for title, runs in data.items()
    }
    return {"Mean final regret and its 95% interval": pd.DataFrame(cells).reset_index(names="agent")}


EXPERIMENT = Experiment(
    name="long_runs",
    title="The agents that leap, over long runs",
    place="Beyond the paper",
    statement="At their published constants the optimistic agents need long runs to learn. This study measures their "
    "regret over such runs.",
    prediction="None. Regret is in each benchmark's own units.",
    limits="These are fixed models, so the curves show no rate. The intervals do not allow for the bias of leaping. "
    "Some agents' constants were not checked against their papers, as the manual's page on agents says.",
    run=run,
    judge=lambda data: [],
    draw=draw,
    tabulate=tabulate,
    featured=True,
)
