"""The agents that several experiments use, each with the style in which every figure draws it."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

import euler_jax as ej


class UnitRange(ej.agents.Hoeffding):
    """Hoeffding's inequality for values that are known to lie in [0, 1]: sqrt(L / 2n), with no H."""

    def leading(self, variance: Array, log: Array, horizon: Array | int) -> Array:
        return jnp.sqrt(log / 2)


class PrintedCap(ej.agents.Euler):
    """EULER with the cap H - t that line 8 of Algorithm 1 prints."""

    def limits(self, steps_left: Array, setting: ej.agents.Setting) -> tuple[float, Array]:
        return 0, steps_left - 1

    def caveat(self) -> str:
        return "no guarantee"


class Variant(NamedTuple):
    """An agent with its label and line style.

    `options` maps the value of a swept parameter to the agent's options that depend on it.
    """

    label: str
    agent: ej.agents.Agent
    style: dict[str, Any]
    options: Callable[[float], dict[str, float]] = lambda value: {}

    def at(self, value: float) -> ej.agents.Agent:
        """Return the agent to run at this value of the swept parameter."""
        return dataclasses.replace(self.agent, **options) if (options := self.options(value)) else self.agent

    def with_bonus_power(self, parameter: str, power: float, origin: float) -> "Variant":
        """Return a control whose bonus is multiplied by (parameter / origin) ** power.

        Regret at the worst gap is nearly proportional to the bonus, so the control's slope is wrong by `power`.
        """

        def options(value: float) -> dict[str, float]:
            return self.options(value) | {"bonus_scale": (value / origin) ** power}

        base = parameter if parameter.rstrip("*").isalpha() else f"({parameter})"
        return Variant(f"bonus x {base}^{power:g}", self.agent, line_style("#882255", (2, 2), "x"), options)


def line_style(colour: str, dashes: tuple[float, ...], marker: str) -> dict[str, Any]:
    """Return a Matplotlib style, for a curve that is not one of the package's agents."""
    return {"color": colour, "linestyle": (0, dashes), "marker": marker}


EULER = Variant("EULER", ej.agents.Euler(), ej.plots.style("euler"))
UNCORRECTED = Variant("no correction", ej.agents.Euler(correction=False), line_style("#56B4E9", (6, 1.5), "P"))
UCBVI = Variant("Bernstein UCBVI", ej.agents.UCBVI(bonus="bernstein"), ej.plots.style("ucbvi"))
ORLC = Variant("ORLC", ej.agents.ORLC(), ej.plots.style("orlc"))
TIGHT_ORLC = Variant("tight ORLC", ej.agents.ORLC(bonus="tight"), line_style("#332288", (4, 1.5), "v"))
EPSILON_GREEDY = Variant("epsilon-greedy", ej.agents.EpsilonGreedy(), ej.plots.style("epsilon_greedy"))
HOEFFDING = Variant("Hoeffding bonus", ej.agents.Euler(interval="hoeffding"), line_style("#999933", (3, 1, 1, 1), "<"))
UNIT_RANGE = Variant("range bonus", ej.agents.Euler(interval=UnitRange()), line_style("#AA4499", (1, 1.5), ">"))
PRINTED_CAP = Variant("printed cap", PrintedCap(), line_style("#882255", (2, 2), "x"))
HOEFFDING_REWARDS = HOEFFDING._replace(label="Hoeffding reward bonus", agent=ej.agents.Euler(reward_bonus="hoeffding"))
RIVALS = (UNCORRECTED, UCBVI, ORLC)
