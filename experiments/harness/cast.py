"""The agents that several experiments use, each with the one style in which every figure draws it."""

import math
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

import euler_jax as ej


class UnitRange(ej.agents.Hoeffding):
    """Hoeffding's inequality for values that are known to lie in [0, 1]: sqrt(L / 2n), with no H."""

    def leading(self, variance: Array, log: Array, horizon: int) -> Array:
        return jnp.sqrt(log / 2)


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


class PrintedCap(ej.agents.Euler):
    """EULER with the cap H - t that line 8 of Algorithm 1 prints."""

    def limits(self, steps_left: Array, setting: ej.agents.Setting) -> tuple[float, Array]:
        return 0, steps_left - 1

    def caveat(self) -> str:
        return "no guarantee"


class Player(NamedTuple):
    label: str
    agent: ej.agents.Agent
    style: dict[str, Any]


def look(colour: str, dashes: tuple[float, ...], marker: str) -> dict[str, Any]:
    """A style that none of the package's agents has."""
    return {"color": colour, "linestyle": (0, dashes), "marker": marker}


EULER = Player("EULER", ej.agents.Euler(), ej.plots.style("euler"))
UCBVI = Player("UCBVI", ej.agents.UCBVI(), ej.plots.style("ucbvi"))
UCRL2 = Player("UCRL2", ej.agents.UCRL2(), ej.plots.style("ucrl2"))
EPSILON_GREEDY = Player("epsilon-greedy", ej.agents.EpsilonGreedy(), ej.plots.style("epsilon_greedy"))
HOEFFDING = Player("Hoeffding bonus", ej.agents.Euler(interval="hoeffding"), look("#117733", (3, 1, 1, 1), "<"))
UNIT_RANGE = Player("range bonus", ej.agents.Euler(interval=UnitRange()), look("#AA4499", (1, 1.5), ">"))
PRINTED_CAP = Player("printed cap", PrintedCap(), look("#882255", (2, 2), "x"))
