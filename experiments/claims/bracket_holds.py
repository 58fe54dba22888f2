"""Proposition 4: with probability 1 - delta, lower <= V* <= upper in every episode, step and state."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import euler_jax as ej
from euler_jax.plots import styles
from experiments.harness import figures, formatting, paper, presets
from experiments.harness.experiment import Data, Experiment
from experiments.harness.runner import Runner
from experiments.harness.verdicts import Check, Estimate, Kind, Role, Rule, context

RULE = Rule(most=paper.DELTA)
CLOSED = Rule(most=0.5)  # of H. Bounds that stayed on their clips, 0 and H, could not break.
SCALES, CONTROL = (1.0, 0.5, 0.3, 0.2, 0.1), 0.2
# The proposition covers every step and state, including those that no policy can reach.
EVERYWHERE: dict[str, Any] = {"check_bounds": "everywhere"}
MODELS = {
    "fork, H = 3": ej.envs.fork(2, 3, keeps_paying=True),
    "Garnet, H = 3": ej.envs.garnet(3, 2, 2, 3, reward_noise="bernoulli"),
    "RiverSwim, H = 12": ej.envs.river_swim(3, 12, reward_noise="bernoulli"),
    "fork, H = 32": ej.envs.fork(2, 32, keeps_paying=True),
}


def margin(runs: xr.Dataset, mdp: ej.MDP) -> xr.DataArray:
    """Return each seed's least distance from V* to a bound that is not clipped, as a share of the bracket's width.

    The share is 1/2 if V* is in the middle of the bracket, and negative if it is outside.
    """
    runs = runs.isel(step=slice(mdp.horizon), state=slice(mdp.states))
    upper, lower = runs["upper_values"], runs["lower_values"]
    optimal = xr.DataArray(ej.solve(mdp).values[:-1], dims=("step", "state"))
    cap = xr.DataArray(np.arange(mdp.horizon, 0, -1), dims="step")
    distance = xr.concat([(upper - optimal).where(upper < cap), (optimal - lower).where(lower > 0)], "side")
    return (distance / (upper - lower)).min(["side", "episode", "step", "state"])


def margins(runner: Runner, variant: presets.Variant, mdp: ej.MDP, episodes: int, seeds: range) -> xr.Dataset:
    """Measure violations and margins in exact mode, since leaping would miss a bound that broke between two plans."""
    checkpoints = np.unique(np.geomspace(10, episodes, 24).round().astype(int)).tolist()
    options = {"checkpoints": checkpoints, "record": ["upper_values", "lower_values"], **EVERYWHERE}
    runs = runner.simulate({"agent": variant.agent}, [mdp], episodes, seeds, **options).isel(agent=0, instance=0)
    width = (runs["upper"] - runs["lower"]).isel(episode=-1) / mdp.horizon
    parts = {"first_violation": runs["first_violation"], "margin": margin(runs, mdp), "width": width}
    return xr.Dataset({name: ("seed", part.values) for name, part in parts.items()})


def run(runner: Runner) -> Data:
    episodes, seeds = runner.size(50_000, 25_000), range(runner.seeds(256, 80))
    names = runner.size(list(MODELS), list(MODELS)[:2])
    mdps = [MODELS[name] for name in names]

    def with_margins(variant: presets.Variant) -> xr.Dataset:
        runs = xr.concat([margins(runner, variant, mdp, episodes, seeds) for mdp in mdps], "instance")
        about = f"{'; '.join(names)}; each with S = 3 and A = 2"
        setting = f"{about}: {episodes:,} episodes and {len(seeds)} seeds, with no leaping. Margins are from 24 plans."
        return runs.assign_coords(instance=names).assign_attrs(setting=setting)

    def played(agents: dict[str, ej.agents.Agent], episodes: int, setting: str) -> xr.Dataset:
        result = runner.simulate(
            agents, mdps, episodes, seeds[: runner.seeds(80, 80)], checkpoints=[episodes], **EVERYWHERE
        )
        setting += f": {episodes:,} episodes and {result.sizes['seed']} seeds."
        return result.isel(episode=-1).assign_coords(instance=names).assign_attrs(setting=setting)

    scaled: dict[str, ej.agents.Agent] = {f"{scale:g}": ej.agents.Euler(bonus_scale=scale) for scale in SCALES[1:]}
    return {
        "euler": with_margins(presets.EULER),
        "uncorrected": with_margins(presets.UNCORRECTED),
        "scaled": played(scaled, episodes, f"The same at bonus scales {formatting.numbers(SCALES[1:])}").assign_coords(
            agent=list(SCALES[1:])
        ),
        "printed": played({"printed": presets.PRINTED_CAP.agent}, 100, "The same with the printed cap").isel(agent=0),
    }


def broken(runs: xr.Dataset) -> xr.Dataset:
    """Return the share of runs that ever broke a bound, with its interval."""
    return ej.stats.tail_probability(runs["first_violation"], above=0)


def judge(data: Data) -> list[Check]:
    def each(runs: xr.Dataset, label: str, role: Role) -> list[Check]:
        shares = broken(runs)
        return [
            Check(
                f"{label}, {name}: share of runs that ever break it",
                Estimate.of(shares.sel(instance=name)),
                RULE,
                role,
                label,
            )
            for name in shares["instance"].values
        ]

    return [
        *each(data["euler"], presets.EULER.label, Role.CLAIM),
        *each(data["scaled"].sel(agent=CONTROL).isel(instance=[0]), f"bonus scale {CONTROL:g}", Role.CONTROL),
        *each(data["uncorrected"], presets.UNCORRECTED.label, Role.RIVAL),
        *each(data["printed"].isel(instance=[1]), "cap H - t", Role.PRINTED),
        Check(
            "the widest final bracket at the start, over H",
            Estimate.exact(data["euler"]["width"].max()),
            CLOSED,
            Role.PREMISE,
        ),
        context("EULER: the least margin, as a share of the width", Estimate.exact(data["euler"]["margin"].min())),
        context("no correction: the same", Estimate.exact(data["uncorrected"]["margin"].min())),
    ]


def draw(data: Data) -> list[Figure]:
    figure, (ax,) = figures.panels()
    shares = xr.concat(
        [
            broken(data["euler"]),
            *(broken(data["scaled"].sel(agent=scale)).reset_coords(drop=True) for scale in SCALES[1:]),
        ],
        "scale",
    )
    for name, style in zip(shares["instance"].values, styles.spare_styles(len(MODELS)), strict=False):
        figures.curve(ax, SCALES, shares.sel(instance=name), name, style)
    ax.axhline(paper.DELTA, label=r"$\delta$", **figures.REFERENCE_LINE)
    figures.label(
        ax, "EULER", "bonus scale (below 1 it has no guarantee)", "share of runs that ever break a bound", log="x"
    )
    figures.ticks(ax, SCALES)
    figures.legend(ax)
    return [figure]


EXPERIMENT = Experiment(
    name="bracket_holds",
    title="The bounds bracket the optimal value",
    place="Proposition 4",
    statement="With probability at least 1 - delta, lower <= V* <= upper in every episode, at every step and state.",
    kind=Kind.PROBABILITY,
    prediction="At most a share delta = 0.05 of runs ever breaks a bound. With the printed cap H - t every run breaks "
    "one, since that cap sets the last step's upper value to 0.",
    margins="The limit is delta itself.",
    control=f"EULER with {CONTROL:g} times its bonus, on the short fork.",
    limits="The models are small, so that the bounds move away from their clipping limits within the run. These "
    "models do not need the correction term; the study of the correction has one that does. Intervals are "
    "Clopper-Pearson.",
    run=run,
    judge=judge,
    draw=draw,
    featured=True,
)
