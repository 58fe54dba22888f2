"""Equation 6: four terms bound the regret, and the last of them is of lower order."""

import math

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import euler_jax as ej
from experiments.harness import figures, formatting, paper, presets
from experiments.harness.experiment import Data, Experiment, Tables
from experiments.harness.runner import Runner
from experiments.harness.verdicts import Check, Estimate, Kind, Role, Rule, context

BOUNDS, IDENTITY = Rule(most=paper.DELTA), Rule(most=1e-9)
EPISODES, SETTLED = 10**12, 10**8
MODEL = ej.envs.river_swim(4, 8, reward_noise="bernoulli")
TERMS = {
    "reward": ("reward", presets.line_style("#332288", (5, 1.5), "s")),
    "optimism": ("transition optimism", presets.line_style("#44AA99", (4, 1.2, 1, 1.2), "^")),
    "estimation": ("transition estimation", presets.line_style("#999933", (1, 1), "D")),
    "lower_order": ("lower order", presets.line_style("#CC6677", (7, 1.2, 1, 1.2), "v")),
}
_ROUNDING = 1e-9


def terms(runner: Runner, agent: ej.agents.Euler) -> xr.Dataset:
    """Compute the four terms in single episodes, and the regret that the engine charged for each of those episodes."""
    episodes = np.unique(np.geomspace(2, EPISODES, runner.size(48, 16)).round().astype(int)).tolist()
    checkpoints, seeds = sorted({*episodes, *(stop - 1 for stop in episodes)}), range(runner.seeds(96, 80))
    result = runner.simulate(
        {"euler": agent}, [MODEL], EPISODES, seeds, checkpoints=checkpoints, record="all", leap=runner.leap
    )
    found, runs = ej.stats.regret_terms(result, agent, MODEL), result.isel(agent=0, instance=0)
    setting = (
        f"RiverSwim with S = 4, H = 8 and Bernoulli rewards: {found.sizes['episode']} episodes in each of {len(seeds)} "
        f"runs of 10^12; leaping at {runner.leap:g}."
    )
    engine_values = {
        "regret": runs["regret"].diff("episode"),
        "so_far": runs["regret"],
        "excess": runs["upper"] - runs["optimal_value"],
    }
    found = found.assign(engine_values).assign(total=found.to_dataarray().sum("variable"))
    return ej.stats.scatter_only(found).assign_attrs(setting=setting)  # The terms have no known range.


def run(runner: Runner) -> Data:
    return {"euler": terms(runner, ej.agents.Euler()), "greedy": terms(runner, ej.agents.Euler(bonus_scale=0))}


def judge(data: Data) -> list[Check]:
    runs = data["euler"]
    ours, greedy = (
        Estimate.of(ej.stats.tail_probability((each["regret"] - each["total"]).max("episode"), above=_ROUNDING))
        for each in (runs, data["greedy"])
    )
    residual = abs(runs["total"] - runs["regret"] - runs["excess"]).max()
    slopes = {name: Estimate.of(ej.stats.slope(abs(runs[name]).sel(episode=slice(SETTLED, None)))) for name in TERMS}
    return [
        Check("share of runs in which an episode's regret exceeds the sum", ours, BOUNDS),
        Check("the same with no bonus", greedy, BOUNDS, Role.CONTROL),
        Check("the largest error in: sum = regret + upper - V*", Estimate.exact(residual), IDENTITY),
        *(
            context(f"size of the {words} term: slope in k from 10^8", slopes[name])
            for name, (words, _) in TERMS.items()
        ),
    ]


def lemmas(episodes: np.ndarray) -> dict[str, np.ndarray]:
    """Return the bounds of Lemmas 8 to 11 on each term's sum, without their constants and further logarithms.

    C* is at most 2 L Q*, and a Bernoulli reward's variance at most 1/4. F and D are those of equations 100 and 101.
    """
    states, pairs, horizon = MODEL.states, MODEL.states * MODEL.actions, MODEL.horizon
    log, steps = paper.logarithm(MODEL, EPISODES), horizon * episodes
    j, b_v = horizon * log / 3, math.sqrt(2 * log)
    leading = np.sqrt(2 * log * ej.hardness(MODEL).q_star * pairs * steps)
    slow = pairs * horizon * (horizon * math.sqrt(states) + b_v * horizon + j + horizon * b_v + horizon**1.5)
    return {
        "reward": np.sqrt(log / 2 * pairs * steps) + pairs,
        "optimism": leading + (j + horizon * b_v) * pairs + slow,
        "estimation": leading + j * pairs,
        "lower_order": np.full(episodes.shape, math.sqrt(states) * slow + states * pairs * horizon),
    }


def tabulate(data: Data) -> Tables:
    runs = data["euler"]
    episodes = runs["episode"].values.astype(float)
    shown, allowed = [abs(np.log(episodes / near)).argmin() for near in (1e6, 1e9, 1e12)], lemmas(episodes)
    rows = []
    for name, (words, _) in TERMS.items():
        shares = abs(runs[name]).mean("seed").cumulative_integrate("episode").values / allowed[name]
        rows.append(
            {"term": words} | {f"k = {formatting.number(episodes[at])}": formatting.number(shares[at]) for at in shown}
        )
    return {"Each term's size, summed to episode k, over what its lemma allows (Lemmas 8 to 11)": pd.DataFrame(rows)}


def draw(data: Data) -> list[Figure]:
    figure, (each, summed) = figures.panels(2, width=4.6)
    runs = data["euler"]
    for name, (words, style) in TERMS.items():
        size = abs(runs[name]).sel(episode=slice(100, None))  # before that, terms are often exactly 0
        figures.curve(each, size["episode"], ej.stats.confidence_band(size), words, style, markevery=4)
    for name, slope in (("optimism", -0.5), ("lower_order", -1)):
        settled = abs(runs[name]).sel(episode=slice(SETTLED, None)).mean("seed")
        figures.slope_line(each, settled["episode"], settled, slope, dashed=slope == -1)
    total = runs["total"].cumulative_integrate("episode") + 2 * runs["total"].isel(episode=0, drop=True)
    sum_style = presets.line_style("0", (2, 1), "x")
    figures.curve(
        summed,
        runs["episode"],
        ej.stats.confidence_band(total),
        "the four terms, by trapezoids",
        sum_style,
        markevery=4,
    )
    figures.curve(
        summed, runs["episode"], ej.stats.confidence_band(runs["so_far"]), "regret", presets.EULER.style, markevery=4
    )
    for ax, quantity in ((each, "size of the term in one episode"), (summed, "sum over episodes")):
        figures.label(ax, "EULER on RiverSwim", figures.LONG_RUN, quantity)
        figures.legend(ax)
    return [figure]


EXPERIMENT = Experiment(
    name="decomposition",
    title="Regret splits into four terms",
    place="Equation 6",
    statement="Regret is at most the sum of four terms: the error and optimism of the reward, the optimism of the "
    "transitions, their error against V*, and a product of two errors that is of lower order.",
    kind=Kind.IDENTITY,
    prediction="The sum is at least the regret in every episode, which fails without a bonus. The first three terms "
    "fall at least like 1 / sqrt(k), and the last like 1 / k.",
    limits="The optimism term is computed as the remainder of the upper value, since clipping acts on the whole "
    "value. So the sum is an identity, and the fact that it bounds the regret only restates optimism. Only some "
    "episodes are measured, so sums over all episodes are estimates. The lemmas hide constants and logarithms, so a "
    "ratio above 1 contradicts nothing.",
    run=run,
    judge=judge,
    draw=draw,
    tabulate=tabulate,
    featured=True,
)
