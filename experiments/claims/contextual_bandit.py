"""Section 6.3 and appendix A.2: on a contextual bandit, EULER has a bandit's regret."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import xarray as xr

import euler_jax as ej
from experiments.harness import cast, figures, models, scaling, trials
from experiments.harness.experiment import Data, Experiment
from experiments.harness.lab import Lab
from experiments.harness.trials import Level, Trial
from experiments.harness.verdicts import Check, Estimate, Kind, Role, Rule

RANGE, NEAR_THE_BANDITS = Rule(most=1), Rule(most=1.8)


class BernsteinUCB(ej.agents.Euler):
    """Knows that it faces a bandit: in each context it plays the highest mean reward + EULER's own b_r."""

    has_lower = has_upper = False

    def backup(self, prepared: Any, following: ej.agents.Moments) -> ej.agents.Bracket:
        index = prepared.mean_reward + prepared.terms["reward"]
        return ej.agents.Bracket.up_to(jnp.where(jnp.isinf(prepared.fixed_bonus), jnp.inf, index))


def model(gap: float, *, states: int = 2, actions: int = 2, horizon: int = 2, rarity: float = 1) -> ej.MDP:
    """Half of the contexts pay about 1/4 and half 3/4. The first is `rarity` times as likely as the last.

    A rarer context has a wider gap, so that all are hard at once.
    """
    shares = np.geomspace(rarity, 1, states)
    gaps = np.minimum(gap * np.sqrt(rarity / shares), 0.25)
    means = 0.25 + 0.5 * (np.arange(states) % 2)[:, None] + np.outer(gaps, np.arange(actions) == actions - 1)
    return models.bandit(means, shares / shares.sum(), horizon)


def family(dial: str, argument: str, values: Sequence[float], **fixed: int) -> scaling.Family:
    sizes = {"states": 2, "actions": 2, "horizon": 2} | fixed
    held = ", ".join(f"{name[0].upper()} = {size}" for name, size in sizes.items() if name != argument)
    return scaling.Family(
        name=f"bandit, {held}",
        about=f"Contexts with Bernoulli arms of mean about 1/4 or 3/4, and {held}; the bound is Bernstein UCB's regret",
        dial=dial,
        values=values,
        model=lambda value, gap: model(gap, **fixed, **{argument: value}),
        term="variance",
        seeds=128,
        widest=lambda value: 0.25,
        narrowest=lambda episodes: 0.1 / math.sqrt(episodes),
    )


KNOWS = cast.Player("Bernstein UCB", BernsteinUCB(), cast.look("#332288", (5, 1.5), "s"))
LEVEL = Level(1.25)
TRIALS = (
    Trial(family("H", "horizon", (2, 8, 32)), LEVEL, tilt=0.15, rivals=cast.RIVALS),
    Trial(family("S", "states", (2, 4, 8)), LEVEL, tilt=0.3),
    Trial(family("A", "actions", (2, 4, 8)), LEVEL, tilt=0.3),
    Trial(family("rarity", "rarity", (1, 100, 10_000), states=4), LEVEL, tilt=0.1),
)


def value_ranges(lab: Lab) -> xr.Dataset:
    count, rng = lab.size(500, 100), lab.generator()
    bandits = (models.bandit(rng.random((6, 2)) ** 3, rng.dirichlet(np.full(6, 0.2)), 20) for _ in range(count))
    setting = f"{count:,} random bandits with S = 6, A = 2 and H = 20; exact."
    return xr.Dataset(
        {"range": ("model", [ej.hardness(mdp).value_range for mdp in bandits])}, attrs={"setting": setting}
    )


def beside(theirs: xr.Dataset, sweep: xr.Dataset) -> xr.Dataset:
    """The sweep, with their regret at its settings and on its seeds as its bound."""
    return sweep.assign(bound=theirs["regret"].sel(x=sweep["x"]).isel(seed=slice(sweep.sizes["seed"])))


def run(lab: Lab) -> Data:
    """Each agent has its own worst gap."""
    data = {}
    for trial in TRIALS:
        theirs = scaling.worst_regret(lab, KNOWS, trial.family).assign_attrs(setting="")
        data |= {key: beside(theirs, sweep) for key, sweep in trial.run(lab).items()}
        data[f"{KNOWS.label}, {trial.family.dial}"] = theirs
    first = TRIALS[0].family.only(TRIALS[0].family.values[0])
    told = scaling.worst_regret(lab, cast.UNIT_RANGE, first).assign_attrs(setting="")
    return data | {"range bonus": beside(data[f"{KNOWS.label}, {first.dial}"], told), "ranges": value_ranges(lab)}


def judge(data: Data) -> list[Check]:
    ours = np.hstack([trials.ratio(data[trial.key()]) for trial in TRIALS]).max(axis=1)
    told = trials.ratio(data["range bonus"])[:, 0]
    return [
        Check("EULER: the largest ratio to Bernstein UCB, at any point", Estimate.of_resamples(ours), NEAR_THE_BANDITS),
        Check("range bonus: the ratio at the first point", Estimate.of_resamples(told), NEAR_THE_BANDITS, Role.CONTROL),
        *trials.judge(TRIALS, data),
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
    limits="The range of V* is algebra, so it is a premise and no evidence. The last three sweeps have H = 2, so half "
    "of their steps have no next context.",
    run=run,
    judge=judge,
    draw=partial(figures.of_trials, TRIALS),
    tabulate=partial(trials.tabulate, TRIALS),
    featured=True,
)
