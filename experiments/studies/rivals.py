"""Every agent on six benchmarks, at its published constants and at its best bonus scale."""

import math

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import euler_jax as ej
from experiments.harness import figures, formatting
from experiments.harness.experiment import Data, Experiment, Tables
from experiments.harness.runner import Runner
from experiments.harness.verdicts import Estimate

SCALES = tuple(float(f"{digit}e-{power}") for power in range(8) for digit in (3, 1))[1:]
BENCHMARKS = {
    "RiverSwim, S = 6, H = 20": ej.envs.river_swim(),
    "chain, N = 6": ej.envs.chain(6, left_reward=0.01),
    "SixArms, H = 8": ej.envs.six_arms(8),
    "DeepSea, size 4": ej.envs.deep_sea(4),
    "grid, 3 by 3, H = 8": ej.envs.open_grid(3, 3, 8),
    "Garnet, S = 8, A = 3, H = 8": ej.envs.garnet(8, 3, 3, 8, reward_noise="bernoulli"),
}
QUICK, QUICK_AGENTS = ["chain, N = 6"], ["euler", "ucbvi", "q_learning", "psrl", "epsilon_greedy"]
FORMS = ("published", "tuned")


def compare_forms(runner: Runner, name: str, mdp: ej.MDP, episodes: int) -> xr.Dataset:
    """Return one agent's final regret, as published and as tuned. Tuning uses seeds after those that are reported."""
    agent, seeds = ej.agents.make(name), range(runner.seeds(32))

    def final(agents: dict[str, ej.agents.Agent], seeds: range) -> xr.DataArray:
        return runner.simulate(agents, [mdp], episodes, seeds, checkpoints=[episodes])["regret"][:, 0, :, 0]

    if "bonus_scale" not in agent.options:
        scale, regret = np.nan, final({name: agent}, seeds)[[0, 0]]
    else:
        grid = {str(scale): ej.agents.make(name, bonus_scale=scale) for scale in SCALES}
        scale = SCALES[final(grid, range(seeds.stop, seeds.stop + runner.seeds(8, 8))).values.mean(axis=1).argmin()]
        regret = final({"published": agent, "tuned": grid[str(scale)]}, seeds)
    labels = {"form": list(FORMS), "agent": name, "guaranteed": ("form", regret["guaranteed"].values)}
    labels |= {key: regret[key].item() for key in ("episode", "largest_regret")}  # which the intervals need
    return xr.Dataset({"regret": (("form", "seed"), regret.values), "scale": scale}, labels)


def benchmarks(runner: Runner) -> dict[str, ej.MDP]:
    return {title: BENCHMARKS[title] for title in runner.size(list(BENCHMARKS), QUICK)}


def run(runner: Runner) -> Data:
    episodes, data = runner.size(2000, 300), {}
    setting = (
        f"{episodes:,} episodes and {runner.seeds(32)} seeds, with no leaping. Each agent's scale is chosen for each "
        f"benchmark from 1, 0.3, 0.1 and so on to {SCALES[-1]:g}, on {runner.seeds(8, 8)} other seeds."
    )
    for title, mdp in benchmarks(runner).items():
        contests = [compare_forms(runner, name, mdp, episodes) for name in runner.size(ej.agents.names(), QUICK_AGENTS)]
        data[title] = xr.concat(contests, "agent", coords=["guaranteed"], compat="equals").assign_attrs(setting=setting)
    return data


def panels(data: Data, **sharing: bool) -> tuple[Figure, list[Axes]]:
    columns = min(len(data), 3)
    return figures.panels(columns, math.ceil(len(data) / columns), width=3.9, **sharing)


def draw(data: Data) -> list[Figure]:
    figure, axes = panels(data, sharey=True)
    for ax, (title, runs) in zip(axes, data.items(), strict=True):
        band = ej.stats.confidence_band(runs["regret"])
        for name in runs["agent"].values:
            ours, style = band.sel(agent=name), ej.plots.style(name) | {"marker": "o"}
            ax.plot(ours["centre"], [name] * 2, color="0.8", linewidth=0.8, zorder=1)
            for form, fill in (("tuned", "white"), ("published", style["color"])):
                mean, low, high = Estimate.of(ours.sel(form=form))
                ax.plot([low, high], [name] * 2, color=style["color"], linewidth=1.2)
                figures.dots(ax, [mean], [name], style, markerfacecolor=fill)
        figures.label(ax, title, "final regret", "", log="x")
        ax.set_xlim(float(band["centre"].min()) / 2, None)  # an interval can reach 0
        ax.tick_params(axis="x", which="minor", labelsize="x-small")
        ax.tick_params(axis="y", labelsize="small")
    axes[0].invert_yaxis()
    figure.suptitle("Filled: published constants. Hollow: best bonus scale, with no guarantee.", fontsize="small")
    return [figure]


def mean_of(regret: xr.DataArray) -> str:
    return formatting.interval(*Estimate.of(ej.stats.confidence_band(regret)))


def tabulate(data: Data) -> Tables:
    published, tuned = ({title: {} for title in data} for _ in FORMS)
    for title, runs in data.items():
        for name in runs["agent"].values:
            regret, scale = runs["regret"].sel(agent=name), float(runs["scale"].sel(agent=name))
            published[title][name] = mean_of(regret.sel(form="published"))
            if not math.isnan(scale):
                tuned[title][name] = f"{mean_of(regret.sel(form='tuned'))} at {scale:g}"
    tables = {
        "Mean final regret and its 95% interval, at the published constants": published,
        "The same at the best bonus scale, which has no guarantee below 1": tuned,
    }
    return {title: pd.DataFrame(cells).reset_index(names="agent") for title, cells in tables.items()}


EXPERIMENT = Experiment(
    name="rivals",
    title="Every agent on six benchmarks",
    place="Beyond the paper",
    statement="The paper compares bounds, and runs no agent. This study measures each agent's regret in a short run.",
    prediction="None. Regret is in each benchmark's own units.",
    limits="Many of the agents cannot leap, so the runs are short and the models small: at published constants this "
    "measures the first episodes, and not a rate. Each scale is chosen on few seeds, which can miss a rare run that "
    "gets stuck. The intervals of agents with no guarantee allow for such runs, and so reach far above their means. "
    "A best scale of 1e-07 is the end of the grid. An agent with no bonus to scale is left out of the "
    "second table.",
    run=run,
    judge=lambda data: [],
    draw=draw,
    tabulate=tabulate,
    featured=True,
)
