"""Theorem 2: with any admissible interval, regret follows that interval's own C* or C^pi."""

import dataclasses
import math
from functools import partial
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Array

import euler_jax as ej
from experiments.claims import horizon_free
from experiments.harness import cast, figures, policies, symbols, trials, wording
from experiments.harness.experiment import Data, Experiment, Tables
from experiments.harness.lab import Lab
from experiments.harness.trials import Level, Trial
from experiments.harness.verdicts import Check, Estimate, Kind, Role, Rule, context

_PLANS = 16


class Freedman(ej.agents.Interval):
    """Freedman's inequality, widened by `slack`: 2 sqrt((e - 2) Var L / n) + H L / (n - 1).

    For any rate up to 1 / H, a mean errs by at most (e - 2) rate Var + L / (rate n). This is that at its best rate.
    """

    slack: float = 1.0
    _FACTOR: ClassVar[float] = 4 * (math.e - 2)

    def leading(self, variance: Array, log: Array, horizon: int) -> Array:
        return self.slack * jnp.sqrt(self._FACTOR * variance * log)

    def lower_order(self, visits: Array, log: Array, horizon: int) -> Array:
        return horizon * log / (visits - 1)

    def constants(self, log: Array, horizon: int) -> ej.agents.Constants:
        b_v = self.slack * jnp.sqrt(self._FACTOR * log)
        return ej.agents.Constants(j=horizon * log, b_v=b_v, b_p=2 * horizon * b_v * jnp.sqrt(log))


class Kinked(ej.agents.StrictBernstein):
    """Bernstein's interval with 0.1 added to the deviation, or 3 times the deviation if that is less.

    It is admissible and no multiple of a deviation, so its C* grows with H where the others' stands still.
    """

    def leading(self, variance: Array, log: Array, horizon: int) -> Array:
        deviation = jnp.sqrt(variance)
        return jnp.sqrt(2 * log) * (deviation + jnp.minimum(3 * deviation, 0.1))

    def constants(self, log: Array, horizon: int) -> ej.agents.Constants:
        j, b_v, b_p = super().constants(log, horizon)
        return ej.agents.Constants(j, 4 * b_v, 4 * b_p)


def player(label: str, interval: ej.agents.Interval, *look: Any) -> cast.Player:
    return cast.Player(label, ej.agents.Euler(interval=interval), cast.look(*look))


FAMILY = dataclasses.replace(
    horizon_free.WALK,
    about=f"{horizon_free.WALK.about}; the bound is sqrt(C S A T), with the lesser of the run's own C* and C^pi",
    values=(4, 8, 16, 32),
    quick=(4, 16),
    seeds=128,
)
PLAYERS = (
    player("strict Bernstein", ej.agents.StrictBernstein(), "#0072B2", (1, 0), "o"),
    player("Freedman", Freedman(), "#332288", (5, 1.5), "s"),
    player("Freedman x 4", Freedman(slack=4), "#999933", (1, 1), "D"),
    player("kinked", Kinked(), "#44AA99", (4, 1.2, 1, 1.2), "^"),
)
TRIALS = tuple(Trial(FAMILY, Level(1.15), tilt=0.15, player=each) for each in PLAYERS)
ALIKE = Rule(most=1.25)


def constants(lab: Lab, agent: Any, mdp: ej.MDP) -> tuple[float, float]:
    """C* and C^pi (equations 127 and 128), as means over plans spread evenly through a few runs."""
    episodes, log = FAMILY.episodes, np.float64(symbols.logarithm(mdp, FAMILY.episodes))
    stops = [episodes * (2 * part + 1) // (2 * _PLANS) for part in range(_PLANS)]
    options = {"checkpoints": stops, "record": "policy", "leap": lab.leap}
    result = lab.simulate({"agent": agent}, [mdp], episodes, range(8), **options)
    played, optimal = result["policy"].values.reshape(-1, mdp.horizon, mdp.states), ej.solve(mdp).values
    values = np.array([[optimal, policies.policy_values(mdp, policy)] for policy in played])
    variances = np.array([[policies.variances(mdp, each) for each in both] for both in values])
    squares = np.asarray(agent.interval.leading(variances, log, mdp.horizon), float) ** 2
    totals = [
        [mdp.start @ policies.to_go(mdp, policy, each)[0] for each in both]
        for policy, both in zip(played, squares, strict=True)
    ]
    return tuple(np.mean(totals, axis=0) / mdp.horizon)


def with_theorem(lab: Lab, trial: Trial) -> Data:
    """The trial, with Theorem 2's leading term for its bound. That holds L already, in g."""
    data = trial.run(lab)
    own = data[trial.key()]
    mdps = [FAMILY.model(int(value), float(gap)) for value, gap in zip(own["x"], own["gap"], strict=True)]
    c_star, c_pi = (
        own["x"].copy(data=each) for each in np.transpose([constants(lab, trial.player.agent, m) for m in mdps])
    )
    steps = own["x"] * mdps[0].states * mdps[0].actions * FAMILY.episodes
    found = xr.Dataset({"c_star": c_star, "c_pi": c_pi, "bound": (np.minimum(c_star, c_pi) * steps) ** 0.5})
    return {key: sweep.assign(found.sel(x=sweep["x"]).data_vars) for key, sweep in data.items()}


def run(lab: Lab) -> Data:
    return {key: sweep for trial in TRIALS for key, sweep in with_theorem(lab, trial).items()}


def meets_assumptions(interval: ej.agents.Interval, horizon: int) -> bool:
    log = symbols.logarithm(FAMILY.model(horizon, 0), FAMILY.episodes)
    try:
        ej.check_interval(interval, horizon=horizon, log=log)
    except ej.InputError:
        return False
    return True


def judge(data: Data) -> list[Check]:
    ours = [data[trial.key()] for trial in TRIALS]
    horizons = ours[0]["x"].values.astype(int).tolist()

    def failures(*players: cast.Player) -> Estimate:
        intervals = [each.agent.options["interval"] for each in players]
        return Estimate.exact(sum(not meets_assumptions(each, horizon) for each in intervals for horizon in horizons))

    ratios = np.stack([trials.ratio(sweep)[:, -1] for sweep in ours])
    spread = Estimate.of_resamples(ratios.max(axis=0) / ratios.min(axis=0))
    apart = max(float(abs(sweep["c_pi"] / sweep["c_star"] - 1).max()) for sweep in ours)
    return [
        *trials.judge(TRIALS, data),
        Check("at the largest H, the highest of the four ratios over the lowest", spread, ALIKE),
        Check("intervals and horizons that fail equations 41 to 45", failures(*PLAYERS), Rule(most=0), Role.PREMISE),
        context("horizons at which Algorithm 1's own interval fails them", failures(cast.EULER)),
        context("the largest relative difference of C^pi from C*", Estimate.exact(apart)),
    ]


def tabulate(data: Data) -> Tables:
    rows = [
        {"interval": sweep.attrs["label"]}
        | {name: wording.numbers(sweep[part].values, "; ") for name, part in (("C*", "c_star"), ("C^pi", "c_pi"))}
        | {"regret": wording.numbers(sweep["regret"].mean("seed").values, "; ")}
        for sweep in (data[trial.key()] for trial in TRIALS)
    ]
    return {"At each H": pd.DataFrame(rows), **trials.tabulate(TRIALS, data)}


EXPERIMENT = Experiment(
    name="admissible",
    title="Any admissible interval works",
    place="Algorithm 2, Theorem 2",
    statement="With any interval that meets Assumptions 1 and 2, the leading term is sqrt(C S A T), where C is the "
    "mean square of the interval's coefficient g along the run, on V* (C*) or on the values of the policy played "
    "(C^pi).",
    kind=Kind.BOUND,
    prediction="For strict Bernstein, Freedman's interval, Freedman's made four times as wide, and one with a kink, "
    "the ratio of regret to the interval's own term is level in H, and about the same for all four.",
    margins="A ratio may grow 1.15 times over the factor 8 in H, which is less than the kinked interval's own term "
    "grows. The four may differ by a factor 1.25, while their terms differ by a factor 4.8.",
    control="Each interval with its bonus multiplied by H^0.15, which its C does not count.",
    limits="Assumptions 1 and 2 are checked numerically, at each run's H and L. C* and C^pi are all but equal here. By "
    "Lemma 14 they must be wherever regret per step is small, so these runs cannot tell the two apart. Rewards have no "
    "noise.",
    run=run,
    judge=judge,
    draw=partial(figures.of_trials, TRIALS),
    tabulate=tabulate,
    featured=True,
)
