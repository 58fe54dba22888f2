"""Section 6.3 and appendix A.2: on a contextual bandit, EULER has a bandit's regret."""

import dataclasses
import math

import numpy as np
import xarray as xr

import euler_jax as ej
from experiments.harness import cast, figures, scaling
from experiments.harness.experiment import Data, Experiment
from experiments.harness.lab import Lab
from experiments.harness.verdicts import Check, Estimate, Role, Rule, no_steeper_than

RANGE, ROOT = Rule(most=1), no_steeper_than(0.5)

OVER_HORIZON = scaling.Family(
    name="contextual bandit",
    about="Three uniform contexts with two Bernoulli arms",
    dial="H",
    values=(2, 4, 8, 16),
    model=lambda horizon, gap: ej.envs.contextual_bandit(3, 2, horizon, gap=gap),
    term="variance",
    narrowest=lambda episodes: 0.25 / math.sqrt(episodes),
)
OVER_STATES = dataclasses.replace(
    OVER_HORIZON,
    about="Uniform contexts with two Bernoulli arms, and H = 2",
    dial="S",
    values=(2, 3, 5, 8),
    model=lambda states, gap: ej.envs.contextual_bandit(states, 2, 2, gap=gap),
)


def value_ranges(count: int) -> xr.Dataset:
    """Pairs of models with the same rewards. In the first, every pair has the same distribution of successors."""
    rng, ranges = np.random.default_rng(0), []
    for _ in range(count):
        rows, rewards = rng.dirichlet(np.full(6, 0.2), (6, 2)), rng.random((6, 2)) ** 3
        models = (ej.MDP.from_arrays(each, rewards, 20) for each in (np.broadcast_to(rows[0, 0], rows.shape), rows))
        ranges.append([ej.hardness(mdp).value_range for mdp in models])
    bandit, general = np.transpose(ranges)
    setting = f"{count:,} random bandits with S = 6, A = 2 and H = 20, and as many MDPs with their rewards; exact."
    return xr.Dataset({"bandit": ("model", bandit), "general": ("model", general)}, attrs={"setting": setting})


def run(lab: Lab) -> Data:
    return {
        "ranges": value_ranges(lab.size(500, 100)),
        "euler": scaling.worst_regret(lab, cast.EULER, OVER_HORIZON),
        "hoeffding": scaling.worst_regret(lab, cast.HOEFFDING, OVER_HORIZON),
        "states": scaling.worst_regret(lab, cast.EULER, OVER_STATES),
    }


def judge(data: Data) -> list[Check]:
    largest = data["ranges"].max()
    return [
        Check("random bandits: the largest range of V*", Estimate.exact(largest["bandit"]), RANGE),
        Check("random MDPs: the same", Estimate.exact(largest["general"]), RANGE, Role.CONTROL),
        scaling.slope_check(data["euler"], ROOT),
        scaling.control(data["hoeffding"], ROOT),
        scaling.slope_check(data["states"], ROOT),
        scaling.grids_suffice(data),
    ]


EXPERIMENT = Experiment(
    name="contextual_bandit",
    title="A contextual bandit costs what a bandit does",
    place="Section 6.3, appendix A.2",
    statement="If the next state ignores the state and the action, V* has a range of at most 1, and the leading term "
    "is sqrt(S A T), as for an agent that knows that it faces a bandit.",
    prediction="Slopes of 0.5 in H, from T = K H, and 0.5 in S. The Hoeffding bonus has slope 1.5 in H.",
    limits="The contexts are equally likely, so rare ones are not tried. A is not varied.",
    run=run,
    judge=judge,
    draw=lambda data: [figures.side_by_side(([data["euler"], data["hoeffding"]], 0.5), ([data["states"]], 0.5))],
    tabulate=scaling.ratios,
)
