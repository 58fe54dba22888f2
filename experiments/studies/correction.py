"""Whether EULER needs its correction for its bounds to bracket V*."""

import dataclasses
from functools import partial

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import euler_jax as ej
from euler_jax.analysis.families import every_table
from experiments.claims import bracket_holds
from experiments.harness import cast, figures, symbols, wording
from experiments.harness.experiment import Data, Experiment, Tables
from experiments.harness.lab import Lab
from experiments.harness.verdicts import Check, Estimate, context

PLAYERS = (cast.UNCORRECTED, cast.EULER)
SEARCH_SCALE, SEARCH_EPISODES = 0.3, 2000
HORIZON, TRIES, CYCLE = 64, 200, 6
EPISODES = TRIES * CYCLE
DELTAS = (symbols.DELTA, *(10.0**-power for power in range(2, 13)))


def rare_prize(chance: float) -> ej.MDP:
    """A fork with one action, which seldom reaches the state that pays at every step.

    Five episodes in six start in the state that pays nothing, so that its own bonus is soon small.
    """
    transitions = np.array([[[0, chance, 1 - chance]], [[0, 1, 0]], [[0, 0, 1]]])
    return ej.MDP.from_arrays(transitions, [0, 1, 0], HORIZON, start_sequence=[2] * (CYCLE - 1) + [0])


def floors(lab: Lab, agent: ej.agents.Agent) -> xr.Dataset:
    """For each delta, the worst `chance` of `rare_prize`, and a `floor` under the probability of a break there.

    While the prize has not been seen, a run is the same as one in which there is none, and that has no noise. If its
    upper value after n tries is below V* = chance (H - 1), the bracket breaks with probability (1 - chance)^n or more.
    """
    agents = {f"{delta:g}": dataclasses.replace(agent, delta=delta) for delta in DELTAS}
    tries = np.arange(2, TRIES)
    stops = (CYCLE * (tries + 1)).tolist()  # the next try, which is planned on those before it
    result = lab.simulate(agents, [rare_prize(0)], EPISODES, range(1), checkpoints=stops, record="upper_values")
    upper = result["upper_values"].isel(instance=0, seed=0, step=0, state=0).values
    chances = np.minimum(1.001 * upper / (HORIZON - 1), 1)
    unseen = (1 - chances) ** tries
    worst = chances[np.arange(len(DELTAS)), unseen.argmax(axis=1)]
    return xr.Dataset({"chance": ("delta", worst), "floor": ("delta", unseen.max(axis=1))}, {"delta": list(DELTAS)})


def breaks(result: xr.Dataset) -> xr.DataArray:
    return 1.0 * (result["first_violation"] > 0)


def searched(lab: Lab, horizon: int) -> xr.Dataset:
    """At the full bonus no run of a search breaks, which leaves it nothing to climb. So it climbs at a smaller one."""
    sizes, agent = {"states": 3, "actions": 2, "horizon": horizon}, cast.UNCORRECTED.agent
    effort = {"generations": lab.size(16, 2), "population": 32, "search_seeds": lab.size(8, 1)}
    weak = dataclasses.replace(agent, bonus_scale=SEARCH_SCALE)
    mdp = lab.search(
        weak, partial(every_table, **sizes), 24, episodes=SEARCH_EPISODES, leap=None, score=breaks, **effort
    )
    seeds = range(lab.seeds(2048, 64))
    runs = lab.simulate({"weak": weak, "whole": agent}, [mdp], SEARCH_EPISODES, seeds, checkpoints=[SEARCH_EPISODES])
    setting = (
        f"A search over all tables with S = 3, A = 2 and H = {horizon}, for the most runs of {SEARCH_EPISODES:,} "
        f"episodes that break at a bonus scale of {SEARCH_SCALE:g}: {effort['generations']} generations of 32 models. "
        f"Its winner is run on {len(seeds):,} fresh seeds."
    )
    return runs[["first_violation"]].isel(instance=0).assign_attrs(setting=setting, horizon=horizon)


def run(lab: Lab) -> Data:
    exact = xr.concat([floors(lab, player.agent) for player in PLAYERS], "agent")
    chance, seeds = float(exact["chance"][0, 0]), range(lab.seeds(2**16, 2**10))
    agents = {player.label: player.agent for player in PLAYERS}
    runs = lab.simulate(agents, [rare_prize(chance)], EPISODES, seeds, checkpoints=[EPISODES])
    setting = (
        f"The rare prize: one action, H = {HORIZON}, and a chance of {chance:.3g} of reaching a state that pays at "
        f"every step. Five episodes in six start in the state that pays nothing. {EPISODES:,} episodes and "
        f"{len(seeds):,} seeds, with no leaping."
    )
    return {
        **{f"search {horizon}": searched(lab, horizon) for horizon in lab.size((8, 32), (8,))},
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
    for player in PLAYERS:
        floor = Estimate.exact(data["floors"]["floor"].sel(agent=player.label)[0])
        checks += [
            context(f"rare prize, {player.label}: share of runs that break", share(data["prize"], player.label)),
            context("the exact floor under that probability", floor),
        ]
    return checks


def answer(data: Data) -> str:
    def broke(runs: xr.Dataset, agent: str) -> int:
        return int((runs["first_violation"].sel(agent=agent) > 0).sum())

    prize, floor = data["prize"], data["floors"]["floor"].sel(agent=cast.UNCORRECTED.label)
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
        f"it did in {broke(prize, cast.UNCORRECTED.label)} of {prize.sizes['seed']:,} runs at delta = "
        f"{symbols.DELTA:g}, and EULER in {broke(prize, cast.EULER.label)}. {promise}"
    )


def tabulate(data: Data) -> Tables:
    table = data["floors"]["floor"].to_pandas().T.map(wording.number).rename(index=wording.number)
    return {"The exact floor under the probability of a break, on the rare prize": table.reset_index()}


def draw(data: Data) -> list[Figure]:
    figure, (ax,) = figures.panels()
    for player in PLAYERS:
        floor = data["floors"]["floor"].sel(agent=player.label)
        ax.plot(DELTAS, floor, label=f"{player.label}: exact floor", markersize=4.5, **player.style)
    mean, low, high = Estimate.of(bracket_holds.broken(data["prize"].sel(agent=cast.UNCORRECTED.label)))
    ax.errorbar(DELTAS[0], mean, [[mean - low], [high - mean]], fmt="ko", markersize=3, label="no correction: measured")
    ax.plot(DELTAS, DELTAS, label=r"the promise, $\delta$", **figures.GUIDE)
    figures.label(ax, "a rare prize", r"$\delta$", "probability that the bracket breaks")
    ax.set_ylim(1e-42, 1)
    figures.legend(ax, loc="lower left")
    return [figure]


EXPERIMENT = Experiment(
    name="correction",
    title="What the correction is for",
    place="Beyond the paper",
    statement="Without its correction, EULER takes a variance of 0 at face value until it has seen a rare outcome. "
    "Only H L / 3 (n - 1) and the reward's bonus are then left to cover what it has not seen.",
    prediction="A prize with chance p goes unseen for long enough with probability about exp(-c L), where c is a "
    "little over 1/3. That falls like a root of delta, and so passes delta when that is small. With the correction c "
    "is over 5/3.",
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
