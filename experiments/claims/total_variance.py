"""Lemma 15: the variance of a return is the expected sum of the variances of its steps."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import euler_jax as ej
from experiments.harness import figures, policies
from experiments.harness.experiment import Data, Experiment
from experiments.harness.runner import Runner
from experiments.harness.verdicts import Check, Estimate, Kind, Role, Rule

EQUAL, WITHIN_RETURN = Rule(most=1e-9), Rule(most=1)


def return_variance(mdp: ej.MDP, policy: np.ndarray) -> np.ndarray:
    """Return the lemma's left side for each first state, from the first two moments of the sum of mean rewards."""
    (transitions, rewards), states = mdp.to_arrays(), np.arange(mdp.states)
    first = second = np.zeros(mdp.states)
    for actions in policy[::-1]:
        reward, row = rewards[states, actions], transitions[states, actions]
        first, second = reward + row @ first, reward**2 + 2 * reward * (row @ first) + row @ second
    return second - first**2


def summed_variance(mdp: ej.MDP, policy: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the lemma's right side for each first state, if `values` are the policy's own."""
    return policies.expected_cost_to_go(mdp, policy, policies.variances(mdp, values))[0]


def run(runner: Runner) -> Data:
    count, rng, rows = runner.size(1000, 100), runner.generator(), []
    for seed in range(count):
        mdp = ej.envs.garnet(*rng.integers((3, 3, 2, 2), (12, 4, 4, 40)).tolist(), seed=runner.first_seed + seed)
        policy = rng.integers(mdp.actions, size=(mdp.horizon, mdp.states))
        right, wrong = (
            summed_variance(mdp, policy, v)[0] for v in (policies.policy_values(mdp, policy), ej.solve(mdp).values)
        )
        rows.append((return_variance(mdp, policy)[0], right, wrong, ej.hardness(mdp).max_return))
    sides = pd.DataFrame(rows, columns=["left", "right", "optimal", "max_return"]).to_xarray()
    setting = f"{count:,} Garnets with S up to 11, A = 3 and H up to 39, each under a random policy; exact."
    return {"sides": sides.assign_attrs(setting=setting)}


def judge(data: Data) -> list[Check]:
    sides = data["sides"]
    errors = (abs(sides - sides["left"]) / sides["max_return"] ** 2).max()
    share = (sides["right"] / sides["max_return"] ** 2).max()
    return [
        Check("the largest difference of the two sides, over G^2", Estimate.exact(errors["right"]), EQUAL),
        Check("the same with V* for the policy's values", Estimate.exact(errors["optimal"]), EQUAL, Role.CONTROL),
        Check("the largest sum of variances, over G^2", Estimate.exact(share), WITHIN_RETURN),
    ]


def draw(data: Data) -> list[Figure]:
    figure, (ax,) = figures.panels()
    sides = data["sides"]
    ax.plot(sides["left"], sides["optimal"], "x", color="0.6", markersize=3, label="of V* (control)")
    ax.plot(sides["left"], sides["right"], ".", color="0", markersize=4, label="of the policy's own values")
    ends = [sides["left"].min(), sides["left"].max()]
    ax.plot(ends, ends, label="equality", **figures.REFERENCE_LINE)
    figures.label(ax, "random models and policies", "variance of the return", "expected sum of the steps' variances")
    figures.legend(ax)
    return [figure]


EXPERIMENT = Experiment(
    name="total_variance",
    title="The law of total variance",
    place="Lemma 15, equation 156",
    statement="Under any policy, the variance of the sum of mean rewards equals the expected sum over steps of the "
    "variance of the policy's next value. So that sum is at most G^2.",
    kind=Kind.IDENTITY,
    prediction="The two sides, computed by separate recursions, agree up to rounding. With V* in place of the "
    "policy's values they differ.",
    limits="This is an identity, and involves no agent. It does not include noise in the rewards.",
    run=run,
    judge=judge,
    draw=draw,
)
