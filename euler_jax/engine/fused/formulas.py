"""An agent as the kernel sees it: one graph from a pair's numbers to its bounds, and how those are used."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from euler_jax.agents import Agent, Backup, Bracket, CountAgent, Moments, Pair
from euler_jax.agents.base import Extras
from euler_jax.compiler.graph import Graph, given
from euler_jax.engine.rules import backup_of, plays_at_random, report_of, uncarried, undeclared
from euler_jax.engine.shapes import Shape
from euler_jax.engine.state import Mode, counts_per_step

PAIR = ("visits", "mean_reward", "reward_variance")
_MOMENTS = ("upper_mean", "upper_variance", "lower_mean", "lower_variance", "distance")


class Table(NamedTuple):
    """One of a run's own. It starts as zeros."""

    name: str
    dtype: Any
    shape: tuple[int, ...]


class Formulas(NamedTuple):
    """All that a kernel depends on in an agent. Its numbers are the inputs "option 0", "option 1" and so on.

    `prepare` and `backup` are traced as one graph. The kernel finds for itself which of its parts change with the
    episode, the counts and the step.

    Attributes:
        graph: Its outputs are "upper", "lower", "floor" and "cap", and where they apply "exploration", "preference",
            "carried <name>" and "report <name>".
        certificate: A graph from the values at the start, named as those outputs, to the output "certificate".
        planner: The `Planner` of a general agent. The fields after it are for that planner.
        memory: The tables that it keeps from episode to episode.
        reads_path: Whether it learns from each episode's steps, and not from the counts alone.
        updates, copies: Its further graphs, and the size of its ensemble.
        scratch, effort: What it adds to a run's working numbers, and to `Shape.effort`.
    """

    graph: Graph
    shape: Shape
    per_step: bool
    certificate: Graph | None = None
    best_lower: bool = False
    known_rewards: bool = False
    pools_steps: bool = False
    tie_break: str = "unclipped"
    has_lower: bool = False
    has_upper: bool = True
    explores: bool = False
    is_random: bool = False
    planner: Any = None
    memory: tuple[Table, ...] = ()
    reads_path: bool = False
    updates: Any = None
    copies: int = 0
    scratch: int = 0
    effort: int = 0

    @classmethod
    def of(cls, agent: CountAgent, shape: Shape, mode: Mode, *, reports: bool) -> "Formulas":
        """Trace a count-based agent."""
        backups: list[Backup] = []

        def outputs() -> dict[str, Array]:
            inputs = Inputs(agent, shape, mode)
            prepared, following = inputs.agent.prepare(inputs.pair(), inputs.setting), inputs.moments()
            backups.append(backup_of(inputs.agent, prepared, following))
            return _outputs(inputs, backups[0], report_of(inputs.agent, prepared, following) if reports else {})

        graph = Graph.of(outputs)
        for name in graph.inputs("mean "):
            if name.removeprefix("mean ") not in backups[0].carried:
                raise uncarried(name.removeprefix("mean "), backups[0].carried)
        return cls(
            graph,
            shape,
            best_lower=bool(backups[0].best_lower),
            known_rewards=bool(agent.known_rewards),
            per_step=bool(counts_per_step(agent, shape)),
            pools_steps=bool(agent.pools_steps and not shape.stage_dependent),
            tie_break=agent.tie_break,
            has_lower=bool(agent.has_lower),
            has_upper=bool(agent.has_upper),
            explores=agent.exploration is not None,
            is_random=plays_at_random(agent),
        )

    @property
    def reports(self) -> list[str]:
        """The names of the agent's reports."""
        return self._outputs_of_kind("report ")

    @property
    def carried(self) -> list[str]:
        """The names of the further values that the agent carries backward."""
        return self._outputs_of_kind("carried ")

    def has_output(self, name: str) -> bool:
        return name in dict(self.graph.outputs)

    def with_certificate(self, agent: Agent, mode: Mode) -> "Formulas":
        """Trace the agent's certificate too."""

        def output() -> dict[str, Array]:
            inputs = Inputs(agent, self.shape, mode)
            bounds = Bracket(*(given(name, mode.floats) for name in Bracket._fields))
            carried = {name: given(f"carried {name}", mode.floats) for name in self.carried}
            setting = dataclasses.replace(inputs.setting, mask=None)
            return inputs.floats(certificate=inputs.agent.certificate(bounds, carried, setting))

        return self._replace(certificate=Graph.of(output))

    def _outputs_of_kind(self, prefix: str) -> list[str]:
        return [name.removeprefix(prefix) for name, _ in self.graph.outputs if name.startswith(prefix)]


class Inputs:
    """What formulas are traced on. They have the JAX engine's axes, so one that is not elementwise shows itself."""

    def __init__(self, agent: Agent, shape: Shape, mode: Mode) -> None:
        (numbers, structure), floats = jax.tree.flatten(agent), mode.floats
        lanes = (2,) if isinstance(agent, CountAgent) else ()
        self._floats, self._pairs = floats, (shape.states, shape.actions, 2)
        options = [given(f"option {index}", floats, lanes) for index in range(len(numbers))]
        self.agent: Any = jax.tree.unflatten(structure, options)
        self.setting = dataclasses.replace(
            shape.setting(),
            planned_episodes=given("planned_episodes", floats),
            episode=given("episode", mode.whole_numbers),
            mask=given("available", bool, self._pairs) if shape.mask else np.True_,
        )
        if shape.discounted:
            self.setting = dataclasses.replace(
                self.setting,
                horizon=shape.horizon if agent.knows_discount else shape.ceiling,
                discount=given("discount", floats),
                largest_value=given("largest_value", floats),
                terminal_value=None,
            )
        self.steps_left = given("steps_left", floats)

    def pair(self) -> Pair:
        return Pair(**{name: given(name, self._floats, self._pairs) for name in PAIR})

    def moments(self) -> Moments:
        moments = {name: given(name, self._floats, self._pairs) for name in _MOMENTS}
        return Moments(**moments, steps_left=self.steps_left, extras=_Extras(self.agent, self._floats, self._pairs))

    def floats(self, **outputs: Any) -> dict[str, Array]:
        return {name: jnp.asarray(value).astype(self._floats) for name, value in outputs.items()}


def _outputs(inputs: Inputs, backup: Backup, report: dict[str, Array]) -> dict[str, Array]:
    outputs = backup.bounds._asdict()
    outputs["floor"], outputs["cap"] = inputs.agent.limits(inputs.steps_left, inputs.setting)
    outputs |= {"exploration": inputs.agent.exploration, "preference": backup.preference}
    outputs |= {f"carried {name}": value for name, value in backup.carried.items()}
    outputs |= {f"report {name}": value for name, value in report.items()}
    return inputs.floats(**{name: value for name, value in outputs.items() if value is not None})


class _Extras(Extras):
    """Each extra is an input of its own name."""

    def __init__(self, agent: Any, floats: Any, pairs: tuple[int, ...]) -> None:
        self._agent, self._floats, self._pairs, self._calls = agent, floats, pairs, itertools.count()

    def _of_step(self, name: str) -> Array:
        return given(name, self._floats, self._pairs[-1:])

    def _of_pair(self, name: str, *arguments: Array, binds: Sequence[str] = ()) -> Array:
        arrays = (jnp.asarray(each, self._floats) for each in arguments)
        return given(name, self._floats, self._pairs, *arrays, binds=binds)

    def _of_successors(self, name: str, function: Callable[..., Array], *parameters: str) -> Array:
        """Trace a sum over successors. Each call has inputs of its own, so that one may lie within another."""
        call = next(self._calls)
        names = [f"{parameter} {call}" for parameter in parameters]
        return self._of_pair(f"{name} {call}", function(*map(self._of_pair, names)), binds=names)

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

    def expect(self, function: Callable[[Array, Array], Array]) -> Array:
        return self._of_successors("expect", function, "upper", "lower")

    def over_successors(self, function: Callable[[Array, Array, Array], Array]) -> Array:
        return self._of_successors("over_successors", function, "p_hat", "upper", "lower")

    def mean(self, name: str) -> Array:
        return self._of_pair(f"mean {name}")

    def mean_over_arrivals(self, function: Callable[[Array], Array]) -> Array:
        if isinstance(self._agent, CountAgent) and not self._agent.per_step:
            raise undeclared("mean_over_arrivals")
        return self._of_pair("mean_over_arrivals", function(self._of_step("arrivals")), binds=["arrivals"])

    def fewest_visits(self) -> Array:
        if not self._agent.tracks_visits:
            raise undeclared("fewest_visits")
        return self._of_step("fewest_visits")

    def noise(self) -> Array:
        if not self._agent.perturbs:
            raise undeclared("noise")
        return self._of_pair("noise")
