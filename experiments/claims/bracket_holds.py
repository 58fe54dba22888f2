"""Proposition 4: with probability 1 - delta, lower <= V* <= upper in every episode, step and state."""

import xarray as xr
from matplotlib.figure import Figure

import euler_jax as ej
from experiments.harness import cast, figures, symbols, wording
from experiments.harness.experiment import Data, Experiment
from experiments.harness.lab import Lab
from experiments.harness.verdicts import Check, Estimate, Role, Rule, context

RULE = Rule(most=symbols.DELTA)
CLOSED = Rule(most=0.5)  # of H. Bounds that stayed on their clips, 0 and H, could not break.
SCALES = (1.0, 0.5, 0.3, 0.1, 0.03, 0.01)
MODELS = {
    "fork": ej.envs.fork(2, 3, keeps_paying=True),
    "chain": ej.envs.chain(3, left_reward=0.1, reward_noise="bernoulli"),
    "Garnet": ej.envs.garnet(3, 2, 2, 3, reward_noise="bernoulli"),
}


def run(lab: Lab) -> Data:
    """On the exact engine: leaping would miss a bound that broke between two plans."""
    episodes, seeds = lab.size(50_000, 5000), range(lab.seeds(512, 128))

    def simulate(agents: dict[str, ej.agents.Agent], episodes: int, setting: str) -> xr.Dataset:
        result = lab.simulate(agents, list(MODELS.values()), episodes, seeds, checkpoints=[episodes])
        setting += f": {episodes:,} episodes and {len(seeds)} seeds, with no leaping."
        return result.isel(episode=-1).assign_coords(instance=list(MODELS)).assign_attrs(setting=setting)

    scaled: dict[str, ej.agents.Agent] = {f"{scale:g}": ej.agents.Euler(bonus_scale=scale) for scale in SCALES}
    about = f"A fork, a chain and a Garnet with S = 3, A = 2 and H = 3, at bonus scales {wording.numbers(SCALES)}"
    return {
        "scaled": simulate(scaled, episodes, about).assign_coords(agent=list(SCALES)),
        "printed": simulate({"printed": cast.PRINTED_CAP.agent}, 100, "The same with the printed cap").isel(agent=0),
    }


def broken(runs: xr.Dataset) -> xr.Dataset:
    """The share of runs that ever broke a bound."""
    return ej.stats.tail_probability(runs["first_violation"], above=0)


def judge(data: Data) -> list[Check]:
    runs, shares = data["scaled"].sel(agent=1.0), broken(data["scaled"])
    width = ((runs["upper"] - runs["lower"]) / runs["horizon"]).max()
    checks = [
        Check(f"{name}: share of runs that ever break it", Estimate.of(shares.sel(agent=1.0, instance=name)), RULE)
        for name in MODELS
    ]
    weakest, printed = shares.sel(agent=SCALES[-1], instance="Garnet"), broken(data["printed"]).sel(instance="Garnet")
    failing = shares["agent"].where((shares["low"] > RULE.most).any("instance")).max()
    return [
        *checks,
        Check(f"Garnet, bonus scale {SCALES[-1]:g}: the same", Estimate.of(weakest), RULE, Role.CONTROL),
        Check("Garnet, cap H - t: the same", Estimate.of(printed), RULE, Role.PRINTED),
        Check("the widest final bracket at the start, over H", Estimate.exact(width), CLOSED, Role.PREMISE),
        context("the largest scale that breaks the rule on some model", Estimate.exact(failing)),
    ]


def draw(data: Data) -> list[Figure]:
    figure, (ax,) = figures.panels()
    shares = broken(data["scaled"])
    for name, dashes, marker in zip(MODELS, ("solid", "dashed", "dotted"), "os^", strict=True):
        style = cast.EULER.style | {"linestyle": dashes, "marker": marker}
        figures.curve(ax, shares["agent"], shares.sel(instance=name), name, style)
    ax.axhline(symbols.DELTA, label=r"$\delta$", **figures.GUIDE)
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
    prediction="At most a share delta = 0.05 of runs ever breaks a bound. A much smaller bonus breaks more, and so "
    "does the printed cap H - t, which puts the last step's upper value at 0.",
    limits="The models are small, so that the bounds leave their clips within the run. Intervals are Clopper-Pearson.",
    run=run,
    judge=judge,
    draw=draw,
)
