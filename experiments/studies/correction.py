"""Find out whether EULER needs its correction term for its bounds to bracket V*."""

import dataclasses
from functools import partial

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import euler_jax as ej
from euler_jax.analysis.worst_family import every_table
from experiments.claims import bracket_holds
from experiments.claims.bracket_holds import EVERYWHERE
from experiments.harness import figures, formatting, paper, presets
from experiments.harness.experiment import Data, Experiment, Tables
from experiments.harness.runner import Runner
from experiments.harness.verdicts import Check, Estimate, context

VARIANTS = (presets.UNCORRECTED, presets.EULER)
SEARCH_SCALE, SEARCH_EPISODES = 0.3, 2000
HORIZON, TRIES, CYCLE = 64, 200, 6
EPISODES = TRIES * CYCLE
DELTAS = (paper.DELTA, *(10.0**-power for power in range(2, 13)))


def rare_prize(chance: float) -> ej.MDP:
    """Build a fork with one action, which seldom reaches the state that pays at every step.

    Five episodes in six start in the state that pays nothing, so that the bonus of that state is soon small.
    """
    transitions = np.array([[[0, chance, 1 - chance]], [[0, 1, 0]], [[0, 0, 1]]])
    return ej.MDP.from_arrays(transitions, [0, 1, 0], HORIZON, start_sequence=[2] * (CYCLE - 1) + [0])


def floors(runner: Runner, agent: ej.agents.Agent) -> xr.Dataset:
    """For each delta, find the worst `chance` of `rare_prize` and a lower bound, `floor`, on the risk of a violation.

    Until the prize is seen, a run equals one without a prize, which has no noise. If its upper value after n tries is
    below V* = chance (H - 1), the bracket breaks with probability at least (1 - chance)^n.
    """
    agents = {f"{delta:g}": dataclasses.replace(agent, delta=delta) for delta in DELTAS}
    tries = np.arange(2, TRIES)
    checkpoints = (CYCLE * (tries + 1)).tolist()  # the next try, which is planned on those before it
    result = runner.simulate(
        agents, [rare_prize(0)], EPISODES, range(1), checkpoints=checkpoints, record="upper_values"
    )
    upper = result["upper_values"].isel(instance=0, seed=0, step=0, state=0).values
    chances = np.minimum(1.001 * upper / (HORIZON - 1), 1)
    unseen = (1 - chances) ** tries
    worst = chances[np.arange(len(DELTAS)), unseen.argmax(axis=1)]
    return xr.Dataset({"chance": ("delta", worst), "floor": ("delta", unseen.max(axis=1))}, {"delta": list(DELTAS)})


def breaks(result: xr.Dataset) -> xr.DataArray:
    return 1.0 * (result["first_violation"] > 0)


def searched(runner: Runner, horizon: int) -> xr.Dataset:
    """Search for a model on which the bounds break without the correction.

    At the full bonus no run breaks, so the search would have no signal. It therefore uses a smaller bonus.
    """
    sizes, agent = {"states": 3, "actions": 2, "horizon": horizon}, presets.UNCORRECTED.agent
    effort = {"generations": runner.size(16, 2), "population": 32, "search_seeds": runner.size(8, 1)}
    weak = dataclasses.replace(agent, bonus_scale=SEARCH_SCALE)
    mdp = runner.search(
        weak,
        partial(every_table, **sizes),
        24,
        episodes=SEARCH_EPISODES,
        leap=None,
        score=breaks,
        **effort,
        **EVERYWHERE,
    )
    seeds = range(runner.seeds(2048, 64))
    runs = runner.simulate(
        {"weak": weak, "whole": agent}, [mdp], SEARCH_EPISODES, seeds, checkpoints=[SEARCH_EPISODES], **EVERYWHERE
    )
    setting = (
        f"A search over all tables with S = 3, A = 2 and H = {horizon}, for the most runs of {SEARCH_EPISODES:,} "
        f"episodes that break at a bonus scale of {SEARCH_SCALE:g}: {effort['generations']} generations of 32 models. "
        f"Its winner is run on {len(seeds):,} fresh seeds."
    )
    return runs[["first_violation"]].isel(instance=0).assign_attrs(setting=setting, horizon=horizon)


def run(runner: Runner) -> Data:
    exact = xr.concat([floors(runner, variant.agent) for variant in VARIANTS], "agent")
    chance, seeds = float(exact["chance"][0, 0]), range(runner.seeds(2**16, 2**10))
    agents = {variant.label: variant.agent for variant in VARIANTS}
    runs = runner.simulate(agents, [rare_prize(chance)], EPISODES, seeds, checkpoints=[EPISODES], **EVERYWHERE)
    setting = (
        f"The rare prize: one action, H = {HORIZON}, and a chance of {chance:.3g} of reaching a state that pays at "
        f"every step. Five episodes in six start in the state that pays nothing. {EPISODES:,} episodes and "
        f"{len(seeds):,} seeds, with no leaping."
    )
    return {
        **{f"search {horizon}": searched(runner, horizon) for horizon in runner.size((8, 32), (8,))},
        "prize": runs[["first_violation"]].isel(instance=0).assign_attrs(setting=setting),
        "floors": exact.assign_coords(agent=list(agents)).assign_attrs(
            setting="The same at the worst chance for each delta: the probability that the prize goes unseen until "
            "the upper value is below V*; exact."
        ),
    }


def _searches(data: Data) -> list[xr.Dataset]:
    return [runs for name, runs in data.items() if name.startswith("search")]


def judge(data: Data) -> list[Check]:
    def share(runs: xr.Dataset, agent: str) -> Estimate:
        return Estimate.of(bracket_holds.broken(runs.sel(agent=agent)))

    checks = [
        context(
            f"model found at H = {runs.attrs['horizon']}, no correction, {words}: share of runs that break",
            share(runs, agent),
        )
        for runs in _searches(data)
        for agent, words in (("weak", f"scale {SEARCH_SCALE:g}"), ("whole", "scale 1"))
    ]
    for variant in VARIANTS:
        floor = Estimate.exact(data["floors"]["floor"].sel(agent=variant.label)[0])
        checks += [
            context(f"rare prize, {variant.label}: share of runs that break", share(data["prize"], variant.label)),
            context("the exact floor under that probability", floor),
        ]
    return checks


def answer(data: Data) -> str:
    def broke(runs: xr.Dataset, agent: str) -> int:
        return int((runs["first_violation"].sel(agent=agent) > 0).sum())

    prize, floor = data["prize"], data["floors"]["floor"].sel(agent=presets.UNCORRECTED.label)
    beyond = floor["delta"].values[floor > floor["delta"]]
    promise = (
        f"At delta = {beyond.max():g} the exact probability without it exceeds delta, so the guarantee needs it."
        if beyond.size
        else "Its exact floor there is below every delta tried."
    )
    searches = xr.concat([runs.reset_coords(drop=True) for runs in _searches(data)], "seed")
    return (
        "On the models that the search found, EULER without its correction broke its bracket in "
        f"{broke(searches, 'whole')} of {searches.sizes['seed']:,} runs. On a model built for it, with a rare prize, "
        f"it did in {broke(prize, presets.UNCORRECTED.label)} of {prize.sizes['seed']:,} runs at delta = "
        f"{paper.DELTA:g}, and EULER in {broke(prize, presets.EULER.label)}. {promise}"
    )


def tabulate(data: Data) -> Tables:
    table = data["floors"]["floor"].to_pandas().T.map(formatting.number).rename(index=formatting.number)
    return {"The exact floor under the probability of a break, on the rare prize": table.reset_index()}


def draw(data: Data) -> list[Figure]:
    figure, (ax,) = figures.panels()
    for variant in VARIANTS:
        floor = data["floors"]["floor"].sel(agent=variant.label)
        ax.plot(DELTAS, floor, label=f"{variant.label}: exact floor", markersize=4.5, **variant.style)
    mean, low, high = Estimate.of(bracket_holds.broken(data["prize"].sel(agent=presets.UNCORRECTED.label)))
    ax.errorbar(DELTAS[0], mean, [[mean - low], [high - mean]], fmt="ko", markersize=3, label="no correction: measured")
    ax.plot(DELTAS, DELTAS, label=r"the promise, $\delta$", **figures.REFERENCE_LINE)
    figures.label(ax, "a rare prize", r"$\delta$", "probability that the bracket breaks")
    ax.set_ylim(1e-42, 1)
    figures.legend(ax, loc="lower left")
    return [figure]


EXPERIMENT = Experiment(
    name="correction",
    title="What the correction is for",
    place="Beyond the paper",
    statement="Without its correction term, EULER trusts an empirical variance of 0 until it has seen a rare outcome. "
    "Only H L / 3 (n - 1) and the reward's bonus then cover the outcomes that it has not seen.",
    prediction="A prize with probability p stays unseen long enough to break the bounds with probability about exp(-c "
    "L), where c is a little over 1/3. That falls like a root of delta, so it exceeds delta when delta is small. With "
    "the correction, c is over 5/3.",
    limits="The model was built from that argument, and not found by the search. It needs the correction's term in "
    "1 / n; no model here needs its term in upper - lower. At the default delta the breaks are far rarer than the "
    "guarantee allows.",
    run=run,
    judge=judge,
    draw=draw,
    tabulate=tabulate,
    answer=answer,
    featured=True,
)
