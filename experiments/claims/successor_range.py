"""Corollary 1.2: regret depends on the range of V* among successors, and not on its whole range."""

import math

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import euler_jax as ej
from experiments.claims import contextual_bandit
from experiments.harness import cast, figures, scaling
from experiments.harness.experiment import Data, Experiment
from experiments.harness.lab import Lab
from experiments.harness.verdicts import Check, Estimate, Role, Rule, no_steeper_than

INEQUALITY, IN_HORIZON = Rule(most=1), no_steeper_than(0.5)
AS_PRINTED = no_steeper_than(0)  # with Phi = 0 the printed bound is its lower-order term, which has no K

TRAP = scaling.Family(
    name="bandit with a trap",
    about="Two contexts with two Bernoulli arms, and a trap that pays nothing: Phi = 1/4, and V* has a range of H / 2",
    dial="H",
    values=(4, 8, 16, 32),
    model=lambda horizon, gap: ej.envs.contextual_bandit(2, 2, horizon, gap=gap, spread=0.25, trap=True),
    term="successor_range",
    narrowest=lambda episodes: 0.25 / math.sqrt(episodes),
)
LEVEL = scaling.Family(
    name="bandit with Phi = 0",
    about="Three contexts with two Bernoulli arms and H = 2, all of the same value",
    dial=scaling.EPISODES,
    values=(1e8, 1e10, 1e12),
    model=lambda episodes, gap: contextual_bandit.OVER_HORIZON.model(2, gap),
    term="successor_range",
)


def random_models(count: int) -> xr.Dataset:
    """Sparse rewards and nearly deterministic rows make for the widest ranges."""
    rng = np.random.default_rng(0)
    measures = []
    for seed in range(count):
        sizes = rng.integers((2, 1, 1, 1), (12, 4, 3, 40)).tolist()  # S, A, successors and H
        options = {"rewarded": rng.uniform(0.1, 1), "reward_noise": "bernoulli", "seed": seed}
        hard = ej.hardness(ej.envs.garnet(*sizes, **options))
        measures.append((hard.q_star, hard.successor_range))
    setting = (
        f"{count:,} Garnets with Bernoulli rewards, S up to 11, A up to 3, 1 or 2 successors and H up to 39; exact."
    )
    q_star, phi = np.transpose(measures)
    return xr.Dataset({"q_star": ("model", q_star), "phi": ("model", phi)}, attrs={"setting": setting})


def run(lab: Lab) -> Data:
    return {
        "models": random_models(lab.size(1000, 100)),
        "euler": scaling.worst_regret(lab, cast.EULER, TRAP),
        "hoeffding": scaling.worst_regret(lab, cast.HOEFFDING, TRAP),
        "level": scaling.worst_regret(lab, cast.EULER, LEVEL),
    }


def judge(data: Data) -> list[Check]:
    share = data["models"]["q_star"] / (1 + data["models"]["phi"] ** 2)
    return [
        Check("the largest Q* / (1 + Phi^2)", Estimate.exact(share.max()), INEQUALITY),
        scaling.slope_check(data["euler"], IN_HORIZON),
        scaling.control(data["hoeffding"], IN_HORIZON),
        scaling.slope_check(data["level"], AS_PRINTED, Role.PRINTED),
        scaling.grids_suffice(data),
    ]


def draw(data: Data) -> list[Figure]:
    figure, (models, trap, level) = figures.panels(3)
    phi = np.linspace(0, float(data["models"]["phi"].max()), 200)
    models.scatter(data["models"]["phi"], data["models"]["q_star"], s=5, color="0.15", label="a random model")
    models.plot(phi, 1 + phi**2, label=r"$1 + \Phi^2$", **figures.GUIDE)
    figures.label(models, "random models", r"successor range $\Phi$", "largest variance Q*", log="")
    models.set_yscale("symlog", linthresh=0.1)
    models.set_ylim(0, None)
    figures.legend(models, loc="lower right")
    figures.sweeps(trap, [data["euler"], data["hoeffding"]], 0.5)
    figures.sweeps(level, [data["level"]], 0.5, other=(0, "as printed"))
    return [figure]


EXPERIMENT = Experiment(
    name="successor_range",
    title="Only the range among successors counts",
    place="Corollary 1.2",
    statement="With Phi the largest range of V* among one pair's successors, Q* is at most 1 + Phi^2, and the leading "
    "term is sqrt((1 + Phi^2) S A T). The corollary prints Phi sqrt(S A T), which drops the variance of the reward.",
    prediction="A slope of 0.5 in H, from T = K H, while the range of V* grows like H. The Hoeffding bonus grows with "
    "that range, and has slope 1.5. As printed, regret would not grow with K where Phi = 0.",
    limits="The inequality has room to spare: a variance is at most a quarter of a squared range.",
    run=run,
    judge=judge,
    draw=draw,
    tabulate=scaling.ratios,
)
