"""Section 6.2 and appendix A.1: the chain, which defeats dithering, is easy for EULER."""

import dataclasses
import functools
import math

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from scipy import optimize

import euler_jax as ej
from experiments.harness import cast, figures, scaling, wording
from experiments.harness.experiment import Data, Experiment
from experiments.harness.lab import Lab
from experiments.harness.verdicts import Check, Estimate, Role, context, no_steeper_than

VARIANCE, WORST_CASE = no_steeper_than(-1), no_steeper_than(0.5)
POLYNOMIAL = no_steeper_than(4)  # Theorem 1's lower-order term at S = H = N


@functools.cache
def even_reward(length: int) -> float:
    """The reward on the left at which staying there is as good as setting out to the right."""

    def advantage(reward: float) -> float:
        mdp = ej.envs.chain(length, left_reward=reward)
        transitions, rewards = mdp.to_arrays()
        left, right = rewards[0] + transitions[0] @ ej.solve(mdp).values[1]
        return left - right

    return float(optimize.brentq(advantage, 0, 1, xtol=1e-15))  # type: ignore[arg-type]


CONTESTED = scaling.Family(
    name="chain with a reward on the left",
    about="The chain, whose reward on the left is gap / N more than would make both ways equal",
    dial="N",
    values=(4, 8, 16, 32),
    model=lambda length, gap: ej.envs.chain(length, left_reward=even_reward(length) + gap / length),
    term="variance",
    widest=lambda length: 2**-6,
    narrowest=lambda episodes: 2 / math.sqrt(episodes),
)
PLAIN = dataclasses.replace(
    CONTESTED, name="chain", about="The paper's chain", model=lambda length, gap: ej.envs.chain(length)
)


def variances() -> xr.Dataset:
    lengths = [8, 16, 32, 64, 128]
    hard = [ej.hardness(ej.envs.chain(length)) for length in lengths]
    columns = {"all": [each.q_star for each in hard], "reachable": [each.reachable.q_star for each in hard]}
    setting = f"Q* of the paper's chain for N = {wording.numbers(lengths)}; exact."
    return xr.Dataset({name: ("x", column) for name, column in columns.items()}, {"x": lengths}, {"setting": setting})


def first_reward(lab: Lab, player: cast.Player) -> xr.Dataset:
    """The first checkpoint by which a run has been paid, or its length if it never was."""
    lengths, stops = PLAIN.settings(lab), [2**power for power in range(41)]
    mdps = [PLAIN.model(length, None) for length in lengths]
    options = {"checkpoints": stops, "record": "reward", "leap": lab.leap}
    result = lab.simulate({"agent": player.agent}, mdps, stops[-1], range(lab.seeds()), **options).isel(agent=0)
    wait = result["episode"].where(result["reward"] > 0, stops[-1]).min("episode").transpose("instance", "seed")
    setting = f"The wait for a first reward on the paper's chain, rounded up to a power of 2; {lab.seeds()} seeds."
    attrs = {"label": player.label, "style": player.style, "setting": setting}
    return xr.Dataset({"wait": (("x", "seed"), wait.values.astype(float))}, {"x": list(lengths)}, attrs)


def run(lab: Lab) -> Data:
    return {
        "variances": variances(),
        "euler": scaling.worst_regret(lab, cast.EULER, CONTESTED),
        "hoeffding": scaling.worst_regret(lab, cast.HOEFFDING, CONTESTED),
        "fixed": scaling.fixed_regret(lab, cast.EULER, PLAIN),
        "fixed_hoeffding": scaling.fixed_regret(lab, cast.HOEFFDING, PLAIN),
        "wait": first_reward(lab, cast.EULER),
        "greedy_wait": first_reward(lab, cast.EPSILON_GREEDY),
    }


def judge(data: Data) -> list[Check]:
    exact = data["variances"]
    slope = np.polyfit(np.log(exact["x"]), np.log(exact["all"]), 1)[0]
    wait, greedy_wait = (Estimate.of(ej.stats.slope(data[name]["wait"], "x")) for name in ("wait", "greedy_wait"))
    return [
        Check("Q* over all states: slope in N", Estimate.exact(slope), VARIANCE),
        context("the largest N Q* over all states", Estimate.exact((exact["x"] * exact["all"]).max())),
        context("the largest N Q* over reachable states", Estimate.exact((exact["x"] * exact["reachable"]).max())),
        scaling.slope_check(data["euler"], WORST_CASE),
        scaling.control(data["hoeffding"], WORST_CASE),
        scaling.slope_check(data["fixed"], POLYNOMIAL),
        scaling.slope_check(data["fixed_hoeffding"]),
        Check("EULER, wait for a first reward: slope in N", wait, POLYNOMIAL),
        Check("epsilon-greedy, the same", greedy_wait, POLYNOMIAL, Role.CONTROL),
        scaling.grids_suffice(data),
    ]


def draw(data: Data) -> list[Figure]:
    figure, (variance, worst, fixed, wait) = figures.panels(2, 2)
    exact = data["variances"]
    variance.plot(exact["x"], exact["all"], "s--", color="0", label="all states")
    variance.plot(exact["x"], exact["reachable"], "o-", color="0", label="reachable states")
    figures.guide(variance, exact["x"], exact["reachable"], -1)
    figures.sweeps(worst, [data["euler"], data["hoeffding"]], 0.5)
    figures.sweeps(fixed, [data["fixed"], data["fixed_hoeffding"]], 4, name="lower-order term")
    for part in (data["wait"], data["greedy_wait"]):
        figures.curve(wait, part["x"], ej.stats.confidence_band(part["wait"]), part.attrs["label"], part.attrs["style"])
    for ax, part, quantity in (
        (variance, exact, "largest variance Q*"),
        (wait, data["wait"], "episodes to a first reward"),
    ):
        figures.label(ax, PLAIN.name, figures.DIALS["N"], quantity)
        figures.ticks(ax, part["x"])
        figures.legend(ax)
    return [figure]


EXPERIMENT = Experiment(
    name="chain",
    title="The chain is easy",
    place="Section 6.2, appendix A.1",
    statement="On the chain of length N, Q* is of order 1 / N, so the leading term is sqrt(N A K) where the worst case "
    "has sqrt(N^3 A K). Epsilon-greedy needs a time exponential in N.",
    prediction="Slopes in N of -1 for Q* and 0.5 for the worst case over a reward on the left, which the Hoeffding "
    "bonus exceeds. The plain chain shows only the lower-order term, N^4, which epsilon-greedy's wait outgrows.",
    limits="Equation 17's 1 / N holds as it stands only over reachable states; over all, it needs a constant. The "
    "paper does not say where a failed move leads. Here it goes back one state.",
    run=run,
    judge=judge,
    draw=draw,
    tabulate=scaling.ratios,
)
