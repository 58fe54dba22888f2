"""Section 6.3 and appendix A.2: on a contextual bandit, EULER has a bandit's regret."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import xarray as xr

import euler_jax as ej
from experiments.harness import figures, models, presets, scaling, scaling_tests
from experiments.harness.experiment import Data, Experiment
from experiments.harness.runner import Runner
from experiments.harness.scaling_tests import BoundedRatio, ScalingTest
from experiments.harness.verdicts import Check, Estimate, Kind, Role, Rule

RANGE, NEAR_BANDIT_UCB = Rule(most=1), Rule(most=1.8)


class BernsteinUCB(ej.agents.Euler):
    """An agent that knows that it faces a bandit. In each context it maximises the mean reward plus EULER's b_r."""

    has_lower = has_upper = False

    def backup(self, prepared: Any, following: ej.agents.Moments) -> ej.agents.Bracket:
        index = prepared.mean_reward + prepared.terms["reward"]
        return ej.agents.Bracket.up_to(jnp.where(jnp.isinf(prepared.fixed_bonus), jnp.inf, index))


def model(gap: float, *, states: int = 2, actions: int = 2, horizon: int = 2, rarity: float = 1) -> ej.MDP:
    """Build a bandit in which half of the contexts pay about 1/4, and half about 3/4.

    The first context is `rarity` times as likely as the last. A rarer context has a wider gap, so that all are hard at
    once.
    """
    shares = np.geomspace(rarity, 1, states)
    gaps = np.minimum(gap * np.sqrt(rarity / shares), 0.25)
    means = 0.25 + 0.5 * (np.arange(states) % 2)[:, None] + np.outer(gaps, np.arange(actions) == actions - 1)
    return models.bandit(means, shares / shares.sum(), horizon)


def family(parameter: str, argument: str, values: Sequence[float], **fixed: int) -> scaling.Family:
    sizes = {"states": 2, "actions": 2, "horizon": 2} | fixed
    held = ", ".join(f"{name[0].upper()} = {size}" for name, size in sizes.items() if name != argument)
    return scaling.Family(
        name=f"bandit, {held}",
        about=f"Contexts with Bernoulli arms of mean about 1/4 or 3/4, and {held}; the bound is Bernstein UCB's regret",
        parameter=parameter,
        values=values,
        model=lambda value, gap: model(gap, **fixed, **{argument: value}),
        term="variance",
        seeds=128,
        widest=lambda value: 0.25,
        narrowest=lambda episodes: 0.1 / math.sqrt(episodes),
    )


BANDIT_UCB = presets.Variant("Bernstein UCB", BernsteinUCB(), presets.line_style("#332288", (5, 1.5), "s"))
LEVEL = BoundedRatio(1.25)
TESTS = (
    ScalingTest(family("H", "horizon", (2, 8, 32)), LEVEL, control_power=0.15, rivals=presets.RIVALS),
    ScalingTest(family("S", "states", (2, 4, 8)), LEVEL, control_power=0.3),
    ScalingTest(family("A", "actions", (2, 4, 8)), LEVEL, control_power=0.3),
    ScalingTest(family("rarity", "rarity", (1, 100, 10_000), states=4), LEVEL, control_power=0.1),
)


def value_ranges(runner: Runner) -> xr.Dataset:
    count, rng = runner.size(500, 100), runner.generator()
    bandits = (models.bandit(rng.random((6, 2)) ** 3, rng.dirichlet(np.full(6, 0.2)), 20) for _ in range(count))
    setting = f"{count:,} random bandits with S = 6, A = 2 and H = 20; exact."
    return xr.Dataset(
        {"range": ("model", [ej.hardness(mdp).value_range for mdp in bandits])}, attrs={"setting": setting}
    )


def relative_to(bandit_runs: xr.Dataset, sweep: xr.Dataset) -> xr.Dataset:
    """Return the sweep with the bandit agent's regret, at the same values and on the same seeds, as its bound."""
    return sweep.assign(bound=bandit_runs["regret"].sel(x=sweep["x"]).isel(seed=slice(sweep.sizes["seed"])))


def run(runner: Runner) -> Data:
    """Run each agent on its own worst gap."""
    data = {}
    for test in TESTS:
        bandit_runs = scaling.worst_regret(runner, BANDIT_UCB, test.family).assign_attrs(setting="")
        data |= {key: relative_to(bandit_runs, sweep) for key, sweep in test.run(runner).items()}
        data[f"{BANDIT_UCB.label}, {test.family.parameter}"] = bandit_runs
    first = TESTS[0].family.only(TESTS[0].family.values[0])
    range_bonus = scaling.worst_regret(runner, presets.UNIT_RANGE, first).assign_attrs(setting="")
    return data | {
        "range bonus": relative_to(data[f"{BANDIT_UCB.label}, {first.parameter}"], range_bonus),
        "ranges": value_ranges(runner),
    }


def judge(data: Data) -> list[Check]:
    largest_ratio = np.hstack([scaling_tests.ratio(data[test.key()]) for test in TESTS]).max(axis=1)
    range_bonus = scaling_tests.ratio(data["range bonus"])[:, 0]
    return [
        Check(
            "EULER: the largest ratio to Bernstein UCB, at any point",
            Estimate.of_resamples(largest_ratio),
            NEAR_BANDIT_UCB,
        ),
        Check(
            "range bonus: the ratio at the first point",
            Estimate.of_resamples(range_bonus),
            NEAR_BANDIT_UCB,
            Role.CONTROL,
        ),
        *scaling_tests.judge(TESTS, data),
        Check("algebra: the largest range of V*", Estimate.exact(data["ranges"]["range"].max()), RANGE, Role.PREMISE),
    ]


EXPERIMENT = Experiment(
    name="contextual_bandit",
    title="A contextual bandit costs what a bandit does",
    place="Section 6.3, appendix A.2",
    statement="If the next state ignores the state and the action, V* has a range of at most 1, and the leading term "
    "is sqrt(S A T), as for an agent that knows that it faces a bandit.",
    kind=Kind.BOUND,
    prediction="EULER's regret stays within a constant of that of a Bernstein UCB for each context, as H, S and A grow "
    "and as contexts become rare. The constant is about 1.58, since EULER adds the deviation of the next context's "
    "value, 0.25, to that of the reward, 0.43.",
    margins="The ratio may reach 1.8, between that 1.58 and the 2.15 of a bonus from the range of V*. It may grow 1.25 "
    "times along each sweep, where a further root would at least double it.",
    control="The range bonus, which is told that values lie in [0, 1]; and EULER with its bonus multiplied by H^0.15, "
    "S^0.3, A^0.3 or rarity^0.1.",
    limits="The bound on the range of V* follows from algebra, so it is checked as a premise and is not evidence. The "
    "last three sweeps have H = 2, so half of their steps have no next context.",
    run=run,
    judge=judge,
    draw=partial(figures.draw_tests, TESTS),
    tabulate=partial(scaling_tests.tabulate, TESTS),
    featured=True,
)
