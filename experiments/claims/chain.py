"""Section 6.2 and appendix A.1: the chain, which defeats dithering, is easy for EULER."""

import functools
import math
from functools import partial

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from scipy import optimize

import euler_jax as ej
from experiments.harness import figures, formatting, presets, scaling, scaling_tests
from experiments.harness.experiment import Data, Experiment
from experiments.harness.resampling import gradient, resampled, slope
from experiments.harness.runner import Runner
from experiments.harness.scaling_tests import Rate, ScalingTest
from experiments.harness.verdicts import Check, Estimate, Kind, Role, Rule, context

VARIANCE = Rule.about(-1, 0.1)
EXPONENTIAL = Rule.about(math.log(2), 0.2)  # a walk at random goes right N times in a row once in about 2^N episodes
LONGEST_WAIT = 2**40


@functools.cache
def even_reward(length: int) -> float:
    """Find the reward on the left at which staying there is as good as setting out to the right."""

    def advantage(reward: float) -> float:
        mdp = ej.envs.chain(length, left_reward=reward)
        transitions, rewards = mdp.to_arrays()
        left, right = rewards[0] + transitions[0] @ ej.solve(mdp).values[1]
        return left - right

    return float(optimize.brentq(advantage, 0, 1, xtol=1e-15))  # type: ignore[arg-type]


CONTESTED = scaling.Family(
    name="chain with a reward on the left",
    about="The chain, whose reward on the left is gap / N more than would make both ways equal",
    parameter="N",
    values=(8, 16, 32),
    quick=(8, 16),
    model=lambda length, gap: ej.envs.chain(length, left_reward=even_reward(length) + gap / length),
    term="variance",
    episodes=10**14,
    widest=lambda length: 2**-12,
    narrowest=lambda episodes: 2 / math.sqrt(episodes),
)
TESTS = (ScalingTest(CONTESTED, Rate(0.5, 0.1), control_power=0.2, rivals=[presets.UNCORRECTED]),)


def variances() -> xr.Dataset:
    """Compute Q* for chains of several lengths, over all states and over the reachable ones."""
    lengths = [8, 16, 32, 64, 128]
    hard = [ej.hardness(ej.envs.chain(length)) for length in lengths]
    columns = {"all": [each.q_star for each in hard], "reachable": [each.reachable.q_star for each in hard]}
    setting = f"Q* of the paper's chain for N = {formatting.numbers(lengths)}; exact."
    return xr.Dataset({name: ("x", column) for name, column in columns.items()}, {"x": lengths}, {"setting": setting})


def first_reward(runner: Runner, variant: presets.Variant) -> xr.Dataset:
    """Measure the first checkpoint by which each run has been paid, or the last checkpoint if it never was."""
    lengths, seeds = runner.size((12, 16, 24, 32), (8, 16)), range(runner.seeds(32, 16))
    checkpoints = sorted({round(2 ** (half / 2)) for half in range(2 * LONGEST_WAIT.bit_length() - 1)})
    options = {"checkpoints": checkpoints, "record": "reward", "leap": runner.trial_leap}
    mdps = [ej.envs.chain(length) for length in lengths]
    result = runner.simulate({"agent": variant.agent}, mdps, LONGEST_WAIT, seeds, **options).isel(agent=0)
    paid = (result["reward"] > 0).transpose("instance", "seed", "episode")
    wait = result["episode"].where(paid, LONGEST_WAIT).min("episode").transpose("instance", "seed")
    setting = (
        f"The wait for a first reward on the paper's chain, rounded up to a power of sqrt(2) and cut off at 2^40. "
        f"N = {formatting.numbers(lengths)}; {len(seeds)} seeds; leaping at {runner.trial_leap:g}."
    )
    parts = {"wait": (("x", "seed"), wait.values.astype(float)), "cut_off": int((~paid.any("episode")).sum())}
    return xr.Dataset(parts, {"x": list(lengths)}, {"label": variant.label, "style": variant.style, "setting": setting})


def run(runner: Runner) -> Data:
    waits = {"wait": first_reward(runner, presets.EULER), "greedy_wait": first_reward(runner, presets.EPSILON_GREEDY)}
    return {"variances": variances(), **scaling_tests.run(TESTS, runner), **waits}


def judge(data: Data) -> list[Check]:
    exact, waits = data["variances"], (data["greedy_wait"], data["wait"])
    rises = (gradient(each["x"].values, resampled(xr.ufuncs.log(each["wait"]))) for each in waits)
    greedy, ours = map(Estimate.of_resamples, rises)
    cut_off = Estimate.exact(sum(int(each["cut_off"]) for each in waits))
    return [
        Check(
            "Q* over all states: slope in N", Estimate.exact(slope(exact["x"].values, exact["all"].values)), VARIANCE
        ),
        context("the largest N Q* over all states", Estimate.exact((exact["x"] * exact["all"]).max())),
        context("the largest N Q* over reachable states", Estimate.exact((exact["x"] * exact["reachable"]).max())),
        *scaling_tests.judge(TESTS, data),
        Check("epsilon-greedy: the rise of ln(wait) with each state", greedy, EXPONENTIAL),
        Check("EULER: the same", ours, EXPONENTIAL, Role.CONTROL),
        Check("waits that were cut off", cut_off, Rule(most=0), Role.PREMISE),
    ]


def draw(data: Data) -> list[Figure]:
    figure, (variance, worst, wait) = figures.panels(3)
    exact = data["variances"]
    variance.plot(exact["x"], exact["all"], "s--", color="0", label="all states")
    variance.plot(exact["x"], exact["reachable"], "o-", color="0", label="reachable states")
    figures.slope_line(variance, exact["x"], exact["reachable"], -1)
    figures.draw_test(worst, TESTS[0], data)
    for part in (data["wait"], data["greedy_wait"]):
        band = figures.band_of(np.exp(resampled(np.log(part["wait"]))))  # type: ignore[arg-type]
        figures.curve(wait, part["x"], band, part.attrs["label"], part.attrs["style"])
    figures.label(variance, "chain", figures.AXIS_LABELS["N"], "largest variance Q*")
    figures.label(wait, "chain", figures.AXIS_LABELS["N"], "episodes to a first reward, geometric mean", log="y")
    for ax, part in ((variance, exact), (wait, data["wait"])):
        figures.ticks(ax, part["x"])
        figures.legend(ax)
    return [figure]


EXPERIMENT = Experiment(
    name="chain",
    title="The chain is easy",
    place="Section 6.2, appendix A.1",
    statement="On the chain of length N, Q* is of order 1 / N, so the leading term is sqrt(N A K) where the worst case "
    "has sqrt(N^3 A K). Epsilon-greedy needs a time exponential in N.",
    kind=Kind.RATE,
    prediction="The slope in N is -1 for Q*, and 0.5 for regret in the worst case over a reward on the left. "
    "Epsilon-greedy's wait for a first reward doubles with each state, so its logarithm rises by 0.69.",
    margins="A slope may miss by 0.1, a fifth of the way to the next half power. The rise may miss by 0.2, which still "
    "excludes every power of N up to the ninth over this range.",
    control="EULER with its bonus multiplied by N^0.2; and EULER's own wait, which must not look exponential.",
    limits="Equation 17's 1 / N holds as printed only over reachable states; over all states it needs a constant. The "
    "paper does not say where a failed move leads. Here it goes back one state. In the pilots the slope of regret was "
    "above 0.5 and near its limit; the rule was left as it was. An error of 5% in the search for the worst gap moves "
    "that slope by 0.035, which its interval leaves out.",
    run=run,
    judge=judge,
    draw=draw,
    tabulate=partial(scaling_tests.tabulate, TESTS),
    featured=True,
)
