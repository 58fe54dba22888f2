"""Backups over the empirical model that remember more than its counts."""

import math
from collections.abc import Sequence
from typing import Any

import jax

from euler_jax.agents import MVP, Bracket, MonotoneUCBVI
from euler_jax.agents.greedy import Greedy
from euler_jax.agents.model_based import ModelAgent
from euler_jax.agents.options import cap_of
from euler_jax.compiler.code import Code, Index
from euler_jax.compiler.graph import Graph
from euler_jax.compiler.values import INT, Operand, Value, maximum, minimum, where
from euler_jax.engine.fused.choice import ActionValue
from euler_jax.engine.fused.formulas import Formulas, Inputs, Table
from euler_jax.engine.fused.general.base import General
from euler_jax.engine.fused.planner import Step
from euler_jax.engine.rewards import LAWS
from euler_jax.engine.state import EXACT, Counts, Runs, Tile
from euler_jax.engine.tables import Shape

_FLOAT = EXACT.floats


def _graph(agent: ModelAgent, shape: Shape, cap: str | None) -> Graph:
    def outputs() -> dict[str, Any]:
        inputs = Inputs(agent, shape, EXACT)
        traced, setting = inputs.agent, inputs.setting
        bounds = traced.backup(traced.prepare(inputs.pair(), setting), inputs.moments(), setting)
        highest = math.inf if cap is None else cap_of(cap, inputs.steps_left, setting)
        return inputs.floats(**bounds._asdict(), floor=-math.inf, cap=highest)

    return Graph.of(outputs)


class Doubling(General):
    """A pair's estimates are those of the visit at which its count last reached a power of two.

    `frozen` has the counts up to that visit, and `latest` those since the one before, from which rewards are estimated.
    """

    @classmethod
    def formulas(cls, agent: MVP, shape: Shape) -> Formulas:
        law, layers = LAWS[shape.reward_noise], shape.horizon if shape.stage_dependent else 1
        pairs, lists = (layers, shape.states, shape.actions), (layers, *shape.lists)
        sizes = lists, *[lists if law.by_outcome else pairs] * law.tallies
        memory = [Table(f"{name} {i}", INT, size) for name in ("frozen", "latest") for i, size in enumerate(sizes)]
        return Formulas(
            _graph(agent, shape, agent.cap), shape, per_step=shape.stage_dependent, planner=cls, memory=tuple(memory)
        )

    def __init__(self, code: Code, formulas: Formulas, tile: Tile, runs: Runs) -> None:
        super().__init__(code, formulas, tile, runs)
        tables = [self._memory[table.name] for table in formulas.memory]
        frozen, latest = tables[: len(tables) // 2], tables[len(tables) // 2 :]
        self._frozen, self._latest = (self.estimates.indexed(Counts(t[0], tuple(t[1:]))) for t in (frozen, latest))
        self.estimates.read_from(moves=self._frozen, rewards=self._latest)

    def observe(
        self, step: Value, outcome: tuple[Value, ...], tallies: Sequence[Value], lane: Value, times: Operand
    ) -> None:
        super().observe(step, outcome, tallies, lane, times)
        pair = (self.estimates.layer(step), *outcome[:2])
        visits = self.estimates.own_visits(pair, lane)
        with self._code.when(visits & (visits - 1) == 0):
            for tables in zip(*map(jax.tree.leaves, (self.estimates.counts, self._frozen, self._latest)), strict=True):
                now, frozen, latest = (table.lane(lane) for table in tables)
                slots = self._code.loop(self.lists.slots(outcome[:2]))
                for slot in ((slot,) for slot in slots) if len(now.shape) > 3 else [()]:
                    latest[*pair, *slot] = now[*pair, *slot] - frozen[*pair, *slot]
                    frozen[*pair, *slot] = now[*pair, *slot]
            self.estimates.changed(pair)


class Monotone(General):
    """No Q rises above that of the episode before. Ties go to the highest before that minimum."""

    @classmethod
    def formulas(cls, agent: MonotoneUCBVI, shape: Shape) -> Formulas:
        graph, q = _graph(agent, shape, agent.cap), Table("q", _FLOAT, (shape.horizon, shape.states, shape.actions))
        per_step = shape.stage_dependent or graph.uses("arrivals")
        return Formulas(
            graph, shape, per_step=per_step, pools_steps=not shape.stage_dependent, planner=cls, memory=(q,)
        )

    def start(self) -> None:
        self._memory["q"].fill(math.inf)

    def _action_value(self, step: Step, pair: tuple[Index, Index]) -> tuple[ActionValue, dict[str, Value]]:
        (raw, side), table = super()._action_value(step, pair), self._memory["q"]
        table[step.index, *pair] = q = minimum(minimum(table[step.index, *pair], step.scope["cap"]), raw.upper)
        return raw._replace(upper=q, rank=-raw.upper), side


class Tightening(General):
    """The bounds persist. A backup reads those of the next step, and takes effect only if the episode comes there."""

    @classmethod
    def formulas(cls, agent: Greedy, shape: Shape) -> Formulas:
        memory = tuple(Table(name, _FLOAT, (shape.horizon, shape.states)) for name in Bracket._fields)
        flags: dict[str, Any] = {"per_step": shape.stage_dependent or agent._per_step, "has_lower": agent._has_lower}
        return Formulas(_graph(agent, shape, None), shape, **flags, planner=cls, memory=memory, reads_path=True)

    def __init__(self, code: Code, formulas: Formulas, tile: Tile, runs: Runs) -> None:
        super().__init__(code, formulas, tile, runs)
        self._backups = {name: code.scratch(self._floats, self._horizon, self._states) for name in Bracket._fields}

    def start(self) -> None:
        for place, steps_left in self._each_state():
            self._memory["upper"][place] = steps_left

    def _state_value(self, step: Step, state: Value, best: ActionValue) -> ActionValue:
        place = step.index, state
        self._backups["lower"][place], self._backups["upper"][place] = best.lower, best.upper
        self._check_nan(best.lower)
        kept = {name: table[place] for name, table in self._memory.items()}
        return best._replace(**kept)

    def learn(self, episode: Value) -> None:
        for step in self._code.across(self._horizon):
            for lane in self._code.loop(self._code.lanes):
                place = step, self._path.lane(lane)[step, 0]
                for name, tighter in [("upper", minimum), ("lower", maximum)][: 1 + self._formulas.has_lower]:
                    bound, backup = self._memory[name].lane(lane), self._backups[name].lane(lane)
                    bound[place] = where(self._taken(*place, lane), tighter(backup[place], bound[place]), bound[place])
