"""Proposition 5: the bracket is no wider than the bonuses along the policy, so it closes where the policy goes."""

import math

import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array
from matplotlib.figure import Figure

import euler_jax as ej
from experiments.harness import figures, paper, policies, presets, scaling_tests
from experiments.harness.experiment import Data, Experiment
from experiments.harness.resampling import resampled, slope
from experiments.harness.runner import Runner
from experiments.harness.verdicts import Check, Estimate, Kind, Role, Rule, context

INEQUALITY, CLOSES = Rule(most=paper.DELTA), Rule.about(-0.5, 0.05)
EPISODES, SETTLED, MEDIAN = 10**12, 10**8, 0.5
RIVER = ej.envs.river_swim()
TRAP = ej.envs.contextual_bandit(2, 2, 4, spread=0.25, trap=True, reward_noise="none")


class Slow(ej.agents.Bernstein):
    """Bernstein's interval with a further sqrt(L) / (4 n^0.4)."""

    def lower_order(self, visits: Array, log: Array, horizon: Array | int) -> Array:
        return super().lower_order(visits, log, horizon) + jnp.sqrt(log) / 4 * jnp.exp(-0.4 * jnp.log(visits))


SLOW, WIDE = ej.agents.Euler(interval=Slow()), ej.agents.Euler(interval="hoeffding", bonus_scale=8)


def allowed_width(mdp: ej.MDP, visits: np.ndarray, policy: np.ndarray) -> np.ndarray:
    """Return the proposition's right side, [H, S], with the constants of its proof (equations 113 and 114).

    The models' rewards have no noise, so b_r has only its term in 1 / n.
    """
    horizon, log = mdp.horizon, paper.logarithm(mdp, EPISODES)
    n, b_v, j = np.maximum(visits, 2), math.sqrt(2 * log), horizon * log / 3
    g, b_p, b_r = b_v * np.sqrt(policies.variances(mdp, ej.solve(mdp).values)), horizon * b_v, 7 * log / (3 * (n - 1))
    slow = horizon * math.sqrt(mdp.states) * b_v + 2 * g + 4 * b_v * horizon
    costs = np.minimum(2 * b_r + slow / np.sqrt(n) + (2 * j + 4 * (4 * j + b_p)) / n, horizon)
    return policies.expected_cost_to_go(mdp, policy, costs)[:-1]


def widths(runner: Runner, agent: ej.agents.Agent, mdp: ej.MDP, about: str) -> xr.Dataset:
    """Measure the bracket's width at several plans.

    A further checkpoint just before each plan gives the counts from which it was made.
    """
    checkpoints = [int(10 ** (half / 2)) for half in range(4, 25, runner.size(1, 4))]
    options = {"checkpoints": [*checkpoints, *(stop - 1 for stop in checkpoints)], "leap": runner.leap}
    record = ["upper_values", "lower_values", "policy", "visits"]
    seeds = range(runner.seeds(96, 80))
    result = runner.simulate({"agent": agent}, [mdp], EPISODES, seeds, record=record, **options)
    runs = result.isel(agent=0, instance=0)
    plans, counts = runs.isel(episode=slice(1, None, 2)), runs["visits"].values[:, ::2]
    width = plans["upper_values"] - plans["lower_values"]
    allowed = [allowed_width(mdp, counts[at], plans["policy"].values[at]) for at in np.ndindex(counts.shape[:2])]
    parts = {
        "start": plans["upper"] - plans["lower"],
        "last_state": width.isel(step=0, state=-1, drop=True),
        "share": (width / np.reshape(allowed, width.shape)).max(["step", "state"]),
    }
    setting = (
        f"{about}: {len(checkpoints)} plans in each of {len(seeds)} runs of 10^12 episodes; leaping at {runner.leap:g}."
    )
    return xr.Dataset(parts, attrs={"setting": setting})


def run(runner: Runner) -> Data:
    trap = "A bandit with a trap, S = 3 and H = 4"
    return {
        "river": widths(runner, presets.EULER.agent, RIVER, "RiverSwim with S = 6 and H = 20"),
        "trap": widths(runner, presets.EULER.agent, TRAP, trap),
        "slow": widths(runner, SLOW, TRAP, trap),
        "wide": widths(runner, WIDE, TRAP, trap),
        "uncorrected": widths(runner, presets.UNCORRECTED.agent, TRAP, trap),
    }


def judge(data: Data) -> list[Check]:
    def closing(name: str, part: str = "start", quantile: float = MEDIAN) -> Estimate:
        settled = data[name][part].sel(episode=slice(SETTLED, None))
        return Estimate.of_resamples(slope(settled["episode"].values, resampled(settled, quantile)))

    def exceeding(name: str) -> Estimate:
        return Estimate.of(ej.stats.tail_probability(data[name]["share"].max("episode"), above=1))

    checks, rival = [], presets.UNCORRECTED.label
    for name, model in (("river", "RiverSwim"), ("trap", "bandit")):
        checks += [
            Check(f"{model}: slope of the median width at the start, in k from 10^8", closing(name), CLOSES),
            Check(
                f"the same for the {scaling_tests.QUANTILE:.0%} quantile",
                closing(name, quantile=scaling_tests.QUANTILE),
                CLOSES,
            ),
            Check(f"{model}: share of runs in which some width exceeds the allowed", exceeding(name), INEQUALITY),
        ]
    ours = max(float(data[name]["share"].max()) for name in ("river", "trap"))
    return [
        *checks,
        Check("bandit, a bonus in n^-0.4: the slope", closing("slow"), CLOSES, Role.CONTROL),
        Check("bandit, 8 times the Hoeffding bonus: the share", exceeding("wide"), INEQUALITY, Role.CONTROL),
        Check(f"bandit, {rival}: the slope", closing("uncorrected"), CLOSES, Role.RIVAL, rival),
        Check(f"bandit, {rival}: the share", exceeding("uncorrected"), INEQUALITY, Role.RIVAL, rival),
        context("EULER: the largest width / allowed", Estimate.exact(ours)),
        context("8 times the Hoeffding bonus: the same", Estimate.exact(data["wide"]["share"].max())),
        context("EULER, bandit: slope of the width in the trap", closing("trap", "last_state")),
    ]


def draw(data: Data) -> list[Figure]:
    figure, (width, share) = figures.panels(2)
    river, bandit = presets.EULER.style, presets.EULER.style | {"linestyle": "dashed", "marker": "s"}
    curves = [
        (width, "river", "start", "RiverSwim", river),
        (width, "trap", "start", "bandit", bandit),
        (width, "slow", "start", "bandit, a bonus in $n^{-0.4}$", presets.line_style("#882255", (2, 2), "x")),
        (share, "river", "share", "RiverSwim", river),
        (share, "trap", "share", "bandit", bandit),
        (share, "wide", "share", "bandit, 8 x Hoeffding", presets.HOEFFDING.style),
    ]
    for ax, model, part, name, style in curves:
        band = figures.band_of(resampled(data[model][part], MEDIAN))
        figures.curve(ax, data[model]["episode"], band, name, style, markevery=2)
    settled = data["trap"]["start"].sel(episode=slice(SETTLED, None)).median("seed")
    figures.slope_line(width, settled["episode"], settled, -0.5)
    share.axhline(1, label="the proposition's limit", **figures.REFERENCE_LINE)
    for ax, quantity in ((width, "upper - lower, at the start"), (share, "largest width / allowed, over (s, t)")):
        figures.label(ax, "EULER: medians over runs", figures.LONG_RUN, quantity)
    figures.legend(width)
    figures.legend(share, loc="center right", bbox_to_anchor=(1, 0.25))
    return [figure]


EXPERIMENT = Experiment(
    name="bracket_closes",
    title="The bracket closes",
    place="Proposition 5",
    statement="At each step and state, upper - lower is at most the expected sum, along the policy, of terms that fall "
    "like 1 / sqrt(n).",
    kind=Kind.RATE,
    prediction="The inequality holds everywhere, and the width at the start state has slope -0.5 in the episode k. In "
    "a trap that the policy has learnt to avoid, n stops growing and the bracket stays open.",
    margins="An error of 0.05 in the slope is a factor 1.6 over this range. The inequality may fail in a share delta "
    "of runs.",
    control="A bonus that falls like n^-0.4, for the slope; and 8 times the Hoeffding bonus, for the inequality.",
    limits="The proposition hides a constant. We take it from the proof, and it is loose. Any bonus of order 1 / "
    "sqrt(n) has this slope. Only the plans at checkpoints are seen. The slope is fitted to the median and not to the "
    "mean, because in a pilot a single plan that tried a worse arm, whose bracket is wide, left the mean's slope "
    "undecided.",
    run=run,
    judge=judge,
    draw=draw,
    featured=True,
)
