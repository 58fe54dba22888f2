"""Proposition 5: the bracket is no wider than the bonuses along the policy, so it closes where the policy goes."""

import math

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import euler_jax as ej
from experiments.harness import cast, figures, policies, symbols
from experiments.harness.experiment import Data, Experiment
from experiments.harness.lab import Lab
from experiments.harness.verdicts import Check, Estimate, Role, Rule, no_steeper_than

INEQUALITY, CLOSES = Rule(most=1), no_steeper_than(-0.5)
EPISODES, SETTLED = 10**12, 10**8
RIVER = ej.envs.river_swim()
TRAP = ej.envs.contextual_bandit(2, 2, 4, spread=0.25, trap=True, reward_noise="none")


def allowed_width(mdp: ej.MDP, visits: np.ndarray, policy: np.ndarray) -> np.ndarray:
    """The proposition's right side [H, S], with the constants that its proof reaches in equations 113 and 114.

    The models' rewards have no noise, so b_r has only its term in 1 / n.
    """
    horizon, log = mdp.horizon, symbols.logarithm(mdp, EPISODES)
    n, b_v, j = np.maximum(visits, 2), math.sqrt(2 * log), horizon * log / 3
    g, b_p, b_r = b_v * np.sqrt(policies.variances(mdp, ej.solve(mdp).values)), horizon * b_v, 7 * log / (3 * (n - 1))
    slow = horizon * math.sqrt(mdp.states) * b_v + 2 * g + 4 * b_v * horizon
    costs = np.minimum(2 * b_r + slow / np.sqrt(n) + (2 * j + 4 * (4 * j + b_p)) / n, horizon)
    return policies.to_go(mdp, policy, costs)[:-1]


def widths(lab: Lab, mdp: ej.MDP, about: str) -> xr.Dataset:
    """A checkpoint just before each one gives the counts that its plan was made from."""
    stops = [int(10 ** (half / 2)) for half in range(4, 25)]
    options = {"checkpoints": [*stops, *(stop - 1 for stop in stops)], "leap": lab.leap}
    record = ["upper_values", "lower_values", "policy", "visits"]
    result = lab.simulate({"euler": cast.EULER.agent}, [mdp], EPISODES, range(lab.seeds()), record=record, **options)
    runs = result.isel(agent=0, instance=0)
    plans, counts = runs.isel(episode=slice(1, None, 2)), runs["visits"].values[:, ::2]
    width = plans["upper_values"] - plans["lower_values"]
    allowed = [allowed_width(mdp, counts[at], plans["policy"].values[at]) for at in np.ndindex(counts.shape[:2])]
    parts = {
        "start": plans["upper"] - plans["lower"],
        "last_state": width.isel(step=0, state=-1, drop=True),
        "share": (width / np.reshape(allowed, width.shape)).max(["step", "state"]),
    }
    setting = f"{about}: {len(stops)} plans in each of {lab.seeds()} runs of 10^12 episodes; leaping at {lab.leap:g}."
    return xr.Dataset(parts, attrs={"setting": setting})


def run(lab: Lab) -> Data:
    return {
        "river": widths(lab, RIVER, "RiverSwim with S = 6 and H = 20"),
        "trap": widths(lab, TRAP, "A bandit with a trap, S = 3 and H = 4"),
    }


def judge(data: Data) -> list[Check]:
    def slope(model: str, part: str) -> Estimate:
        return Estimate.of(ej.stats.slope(data[model][part].sel(episode=slice(SETTLED, None))))

    share = max(float(runs["share"].max()) for runs in data.values())
    return [
        Check("the largest width / allowed, over all runs, plans, steps and states", Estimate.exact(share), INEQUALITY),
        Check("RiverSwim, width at the start: slope in k from 10^8", slope("river", "start"), CLOSES),
        Check("bandit, width at the start: the same", slope("trap", "start"), CLOSES),
        Check("bandit, width in the trap: the same", slope("trap", "last_state"), CLOSES, Role.CONTROL),
    ]


def draw(data: Data) -> list[Figure]:
    figure, (width, share) = figures.panels(2)
    curves = [
        (width, "river", "start", "RiverSwim, at the start", "solid", "o"),
        (width, "trap", "start", "bandit, at the start", "dashed", "s"),
        (width, "trap", "last_state", "bandit, in the trap", "dotted", "^"),
        (share, "river", "share", "RiverSwim", "solid", "o"),
        (share, "trap", "share", "bandit", "dashed", "s"),
    ]
    for ax, model, part, name, dashes, marker in curves:
        style = cast.EULER.style | {"linestyle": dashes, "marker": marker, "markevery": 2}
        figures.curve(ax, data[model]["episode"], ej.stats.confidence_band(data[model][part]), name, style)
    settled = data["trap"]["start"].sel(episode=slice(SETTLED, None)).mean("seed")
    figures.guide(width, settled["episode"], settled, -0.5)
    share.axhline(1, label="the proposition's limit", **figures.GUIDE)
    for ax, quantity in ((width, "upper - lower, at the first step"), (share, "largest width / allowed, over (s, t)")):
        figures.label(ax, "EULER", figures.LONG_RUN, quantity)
        figures.legend(ax, loc="lower left")
    return [figure]


EXPERIMENT = Experiment(
    name="bracket_closes",
    title="The bracket closes",
    place="Proposition 5",
    statement="At each step and state, upper - lower is at most the expected sum, along the policy, of terms that fall "
    "like 1 / sqrt(n).",
    prediction="The inequality holds everywhere, and the width at the start has slope -0.5 in the episode k. In a trap "
    "that the policy has learnt to avoid, n stands still and the bracket stays open.",
    limits="The proposition hides a constant, which is taken from its proof and leaves much room. Only the plans at "
    "checkpoints are seen.",
    run=run,
    judge=judge,
    draw=draw,
)
