"""A count-based agent as the kernel sees it: one graph from a pair's numbers to its bounds."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from euler_jax.agents import CountAgent, Moments, Pair
from euler_jax.agents.protocols import Extras
from euler_jax.compiler.graph import Graph, given
from euler_jax.engine.rules import bracket_of, plays_at_random, report_of, undeclared
from euler_jax.engine.state import Mode, counts_per_step
from euler_jax.engine.tables import Shape

PAIR = ("visits", "mean_reward", "reward_variance")
_MOMENTS = ("upper_mean", "upper_variance", "lower_mean", "lower_variance", "distance")


class Formulas(NamedTuple):
    """All that a kernel depends on in an agent. Its numbers are the inputs "option 0", "option 1" and so on.

    The outputs are "upper", "lower", "floor", "cap" and, if the agent `explores`, "exploration". `prepare` and `backup`
    are traced as one: the kernel finds for itself which parts change with the episode, the counts and the step.
    """

    graph: Graph
    tie_break: str
    per_step: bool
    pools_steps: bool
    has_lower: bool
    has_upper: bool
    explores: bool
    is_random: bool

    @classmethod
    def of(cls, agent: CountAgent, shape: Shape, mode: Mode, *, reports: bool) -> "Formulas":
        graph = Graph.of(lambda: _outputs(agent, shape, mode.floats, mode.whole_numbers, reports))
        counting = counts_per_step(agent, shape), agent.pools_steps and not shape.staged
        flags = *counting, agent.has_lower, agent.has_upper, agent.exploration is not None
        return cls(graph, agent.tie_break, *map(bool, (*flags, plays_at_random(agent))))

    @property
    def reports(self) -> list[str]:
        """Each is the output "report <name>"."""
        return [name.removeprefix("report ") for name, _ in self.graph.outputs if name.startswith("report ")]


def _outputs(agent: CountAgent, shape: Shape, floats: Any, whole_numbers: Any, reports: bool) -> dict[str, Array]:
    """The inputs have the JAX engine's axes, so a formula that is not elementwise shows itself and is refused."""
    numbers, structure = jax.tree.flatten(agent)
    lanes, pairs = (2,), (shape.states, shape.actions, 2)
    agent = jax.tree.unflatten(structure, [given(f"option {index}", floats, lanes) for index in range(len(numbers))])
    numbers = {"planned_episodes": given("planned_episodes", floats), "episode": given("episode", whole_numbers)}
    mask = given("available", bool, pairs) if shape.mask else np.True_
    setting = dataclasses.replace(shape.setting(), **numbers, mask=mask)
    steps_left = given("steps_left", floats)
    moments = {name: given(name, floats, pairs) for name in _MOMENTS}
    prepared = agent.prepare(Pair(**{name: given(name, floats, pairs) for name in PAIR}), setting)
    following = Moments(**moments, steps_left=steps_left, extras=_Extras(agent, floats, pairs))
    outputs = bracket_of(agent, prepared, following)._asdict()
    outputs["floor"], outputs["cap"] = agent.limits(steps_left, setting)
    if agent.exploration is not None:
        outputs["exploration"] = agent.exploration
    if reports:
        outputs |= {f"report {name}": array for name, array in report_of(agent, prepared, following).items()}
    return {name: jnp.asarray(value).astype(floats) for name, value in outputs.items()}


class _Extras(Extras):
    """Each extra is an input of its own name."""

    def __init__(self, agent: CountAgent, floats: Any, pairs: tuple[int, ...]) -> None:
        self._agent, self._floats, self._pairs = agent, floats, pairs

    def _of_step(self, name: str) -> Array:
        return given(name, self._floats, self._pairs[-1:])

    def _of_pair(self, name: str, *arguments: Array) -> Array:
        return given(name, self._floats, self._pairs, *(jnp.asarray(each, self._floats) for each in arguments))

    def highest(self) -> Array:
        return self._of_step("highest")

    def lowest(self) -> Array:
        return self._of_step("lowest")

    def average(self) -> Array:
        return self._of_step("average")

    def best_mean(self, radius: Array) -> Array:
        return self._of_pair("best_mean", radius, self.highest())

    def total_gap(self) -> Array:
        return self._of_step("total_gap")

    def root_weighted_gap(self) -> Array:
        return self._of_pair("root_weighted_gap")

    def mean_over_arrivals(self, function: Callable[[Array], Array]) -> Array:
        if not self._agent.per_step:
            raise undeclared("mean_over_arrivals")
        return self._of_pair("mean_over_arrivals", function(self._of_step("arrivals")))

    def fewest_visits(self) -> Array:
        if not self._agent.tracks_visits:
            raise undeclared("fewest_visits")
        return self._of_step("fewest_visits")

    def noise(self) -> Array:
        if not self._agent.perturbs:
            raise undeclared("noise")
        return self._of_pair("noise")
