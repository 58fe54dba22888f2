"""Theorem 2: with any admissible interval, regret follows that interval's own C* or C^pi."""

import math
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import euler_jax as ej
from experiments.claims import horizon_free
from experiments.harness import cast, figures, policies, scaling, symbols, wording
from experiments.harness.experiment import Data, Experiment, Tables
from experiments.harness.lab import Lab
from experiments.harness.verdicts import Check, Estimate, Role, Rule, no_steeper_than

IN_HORIZON, IN_CONSTANT = no_steeper_than(0), no_steeper_than(0.5)
FAMILY = horizon_free.WALK
_PLANS = 16
PLAYERS = {
    "bernstein": cast.EULER,
    "freedman": cast.Player("Freedman", ej.agents.Euler(interval=cast.Freedman()), cast.look("#332288", (5, 1.5), "s")),
    "wide": cast.Player(
        "Freedman x 4", ej.agents.Euler(interval=cast.Freedman(slack=4)), cast.look("#999933", (1, 1), "D")
    ),
    "range": cast.UNIT_RANGE,
}
ADMISSIBLE = ("bernstein", "freedman", "wide")


def constants(lab: Lab, agent: Any, mdp: ej.MDP) -> tuple[float, float]:
    """C* and C^pi (equations 127 and 128), as means over plans spread evenly through a few runs."""
    episodes, log = FAMILY.episodes, np.float64(symbols.logarithm(mdp, FAMILY.episodes))
    stops = [episodes * (2 * part + 1) // (2 * _PLANS) for part in range(_PLANS)]
    result = lab.simulate(
        {"agent": agent}, [mdp], episodes, range(8), checkpoints=stops, record="policy", leap=lab.leap
    )
    played, optimal = result["policy"].values.reshape(-1, mdp.horizon, mdp.states), ej.solve(mdp).values

    def mean_square(policy: np.ndarray, values: np.ndarray) -> float:
        g = np.asarray(agent.interval.leading(policies.variances(mdp, values), log, mdp.horizon), float)
        return mdp.start @ policies.to_go(mdp, policy, g**2)[0] / mdp.horizon

    each = [
        (mean_square(policy, optimal), mean_square(policy, policies.policy_values(mdp, policy))) for policy in played
    ]
    return tuple(np.mean(each, axis=0))


def run(lab: Lab) -> Data:
    data = {}
    for name, player in PLAYERS.items():
        sweep = scaling.worst_regret(lab, player, FAMILY)
        mdp = FAMILY.model(int(sweep["x"][-1]), float(sweep["gap"][-1]))
        c_star, c_pi = constants(lab, player.agent, mdp)
        steps = mdp.states * mdp.actions * mdp.horizon * FAMILY.episodes
        data[name] = sweep.assign(c_star=c_star, c_pi=c_pi, theorem=math.sqrt(min(c_star, c_pi) * steps))
    return data


def meets_assumptions(interval: ej.agents.Interval) -> bool:
    try:
        ej.check_interval(interval)
    except ej.InputError:
        return False
    return True


def _by_constant(data: Data) -> xr.DataArray:
    """The regret of the admissible intervals at the largest H, against their C*."""
    regret = xr.concat([data[name]["regret"].isel(x=-1, drop=True) for name in ADMISSIBLE], "c_star")
    return regret.assign_coords(c_star=[float(data[name]["c_star"]) for name in ADMISSIBLE])


def judge(data: Data) -> list[Check]:
    failures = sum(not meets_assumptions(cast.Freedman(slack=slack)) for slack in (1, 4))
    slope = Estimate.of(ej.stats.slope(_by_constant(data), "c_star"))
    return [
        *(scaling.slope_check(data[name], IN_HORIZON) for name in ADMISSIBLE),
        scaling.control(data["range"], IN_HORIZON),
        Check("the three intervals at the largest H: slope in C*", slope, IN_CONSTANT),
        Check("Freedman intervals that fail equations 41 to 45", Estimate.exact(failures), Rule(most=0), Role.PREMISE),
        scaling.grids_suffice(data),
    ]


def draw(data: Data) -> list[Figure]:
    figure, (horizon, constant) = figures.panels(2)
    figures.sweeps(horizon, list(data.values()), 0)
    for name, sweep in data.items():
        mean, low, high = Estimate.of(ej.stats.confidence_band(sweep["regret"].isel(x=-1)))
        constant.vlines(sweep["c_star"], low, high, color=PLAYERS[name].style["color"])
        figures.dots(constant, [float(sweep["c_star"])], [mean], PLAYERS[name].style, label=PLAYERS[name].label)
    regret = _by_constant(data)
    figures.guide(constant, regret["c_star"], regret.mean("seed"), 0.5)
    figures.label(constant, f"{FAMILY.name}, H = {data['range']['x'].values[-1]:g}", "C*", "worst-case regret")
    figures.legend(constant, loc="lower right")
    return [figure]


def tabulate(data: Data) -> Tables:
    rows = {}
    for sweep in data.values():
        regret = sweep["regret"].isel(x=-1).mean()
        rows[sweep.attrs["label"]] = [*map(float, (sweep["c_star"], sweep["c_pi"], regret, regret / sweep["theorem"]))]
    columns = ["C*", "C^pi", "regret", "regret / sqrt(min(C*, C^pi) S A T)"]
    table = pd.DataFrame.from_dict(rows, orient="index", columns=columns).map(wording.number)
    return {"At the largest H": table.reset_index(names="interval"), **scaling.ratios(data)}


EXPERIMENT = Experiment(
    name="admissible",
    title="Any admissible interval works",
    place="Algorithm 2, Theorem 2",
    statement="With any interval that meets Assumptions 1 and 2, the leading term is sqrt(C S A T), where C is the "
    "mean square of the interval's coefficient g along the run, on V* (C*) or on the values of the policy played "
    "(C^pi).",
    prediction="Bernstein's interval, Freedman's, and Freedman's made four times as wide all have slope 0 in H on the "
    "single goal, and together slope 0.5 in C*. The range bonus is not admissible, and has slope 0.5 in H.",
    limits="All three coefficients are multiples of a standard deviation. Assumptions 1 and 2 are checked numerically. "
    "Algorithm 1's own B_p can fail Assumption 2, which touches only the lower-order term. Rewards have no noise.",
    run=run,
    judge=judge,
    draw=draw,
    tabulate=tabulate,
)
