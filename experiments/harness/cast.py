"""The agents that several experiments use, each with the one style in which every figure draws it."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

import euler_jax as ej


class UnitRange(ej.agents.Hoeffding):
    """Hoeffding's inequality for values that are known to lie in [0, 1]: sqrt(L / 2n), with no H."""

    def leading(self, variance: Array, log: Array, horizon: int) -> Array:
        return jnp.sqrt(log / 2)


class PrintedCap(ej.agents.Euler):
    """EULER with the cap H - t that line 8 of Algorithm 1 prints."""

    def limits(self, steps_left: Array, setting: ej.agents.Setting) -> tuple[float, Array]:
        return 0, steps_left - 1

    def caveat(self) -> str:
        return "no guarantee"


class Player(NamedTuple):
    """An agent in figures and reports. `options` gives any that follow a sweep's dial."""

    label: str
    agent: ej.agents.Agent
    style: dict[str, Any]
    options: Callable[[float], dict[str, float]] = lambda value: {}

    def at(self, value: float) -> ej.agents.Agent:
        return dataclasses.replace(self.agent, **options) if (options := self.options(value)) else self.agent

    def tilted(self, dial: str, power: float, origin: float) -> "Player":
        """A near miss: regret at the worst gap is nearly proportional to the bonus, so its slope is off by `power`."""

        def options(value: float) -> dict[str, float]:
            return self.options(value) | {"bonus_scale": (value / origin) ** power}

        base = dial if dial.rstrip("*").isalpha() else f"({dial})"
        return Player(f"bonus x {base}^{power:g}", self.agent, look("#882255", (2, 2), "x"), options)


def look(colour: str, dashes: tuple[float, ...], marker: str) -> dict[str, Any]:
    """A style that none of the package's agents has."""
    return {"color": colour, "linestyle": (0, dashes), "marker": marker}


EULER = Player("EULER", ej.agents.Euler(), ej.plots.style("euler"))
UNCORRECTED = Player("no correction", ej.agents.Euler(correction=False), look("#56B4E9", (6, 1.5), "P"))
UCBVI = Player("Bernstein UCBVI", ej.agents.UCBVI(bonus="bernstein"), ej.plots.style("ucbvi"))
ORLC = Player("ORLC", ej.agents.ORLC(), ej.plots.style("orlc"))
TIGHT_ORLC = Player("tight ORLC", ej.agents.ORLC(bonus="tight"), look("#332288", (4, 1.5), "v"))
EPSILON_GREEDY = Player("epsilon-greedy", ej.agents.EpsilonGreedy(), ej.plots.style("epsilon_greedy"))
HOEFFDING = Player("Hoeffding bonus", ej.agents.Euler(interval="hoeffding"), look("#999933", (3, 1, 1, 1), "<"))
UNIT_RANGE = Player("range bonus", ej.agents.Euler(interval=UnitRange()), look("#AA4499", (1, 1.5), ">"))
PRINTED_CAP = Player("printed cap", PrintedCap(), look("#882255", (2, 2), "x"))
HOEFFDING_REWARDS = HOEFFDING._replace(label="Hoeffding reward bonus", agent=ej.agents.Euler(reward_bonus="hoeffding"))
RIVALS = (UNCORRECTED, UCBVI, ORLC)
