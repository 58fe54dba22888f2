"""The kernel's planner for a `VisitAgent`. It reads the plan from the entries, and updates only the pairs played."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from euler_jax.agents import Visit, VisitAgent
from euler_jax.agents.catalogue import is_built_in
from euler_jax.agents.visits import for_one_pair, initial_entries, updated_entries, updated_kept
from euler_jax.compiler import draws
from euler_jax.compiler.code import Buffer, Code, Index
from euler_jax.compiler.graph import Graph, UnsupportedError, given
from euler_jax.compiler.scope import Scope, inline
from euler_jax.compiler.values import BOOL, INT, TYPES, Value, maximum, minimum, where
from euler_jax.engine import faults, overflow
from euler_jax.engine.fused.choice import ActionValue
from euler_jax.engine.fused.formulas import Formulas, Inputs, Table
from euler_jax.engine.fused.general import General
from euler_jax.engine.fused.moments import Successors
from euler_jax.engine.fused.planner import Step
from euler_jax.engine.noise import Use
from euler_jax.engine.shapes import Shape
from euler_jax.engine.state import EXACT, Runs, Tile

_BETA_EFFORT = 32  # against one outcome in a backup


class _Updates(NamedTuple):
    """The graphs that start and update the agent's memory. Each number has one name as table, input and output.

    The name begins with its kind: "pair", "successor", "copy" or "state". A pair's `q` is "pair q".
    """

    first: Graph
    pair: Graph
    state: Graph


class Visits(General):
    """Plans greedily from the stored action values, and updates them after each episode."""

    @classmethod
    def formulas(cls, agent: VisitAgent, shape: Shape) -> Formulas:
        tracer = _Tracer(agent, shape)
        updates = _Updates(*map(Graph.of, (tracer.first, tracer.pair, tracer.state)))
        pairs = shape.horizon, shape.states, shape.actions
        sizes = {
            "state": pairs[:2],
            "pair": pairs,
            "successor": (shape.horizon, *shape.lists),
            "copy": (*pairs, agent.copies),
        }
        memory = tuple(Table(name, _stored(leaf.dtype), sizes[_kind(name)]) for name, leaf in tracer.leaves.items())
        effort = _BETA_EFFORT * shape.horizon * max(agent.copies, 1) * len(updates.pair.inputs("beta"))
        own = {"memory": memory, "updates": updates, "copies": agent.copies, "effort": effort, "reads_path": True}
        return Formulas(
            Graph.of(tracer.plan), shape, shape.stage_dependent, has_upper=bool(agent.has_upper), planner=cls, **own
        )

    def __init__(self, code: Code, formulas: Formulas, tile: Tile[Buffer], runs: Runs[Buffer]) -> None:
        super().__init__(code, formulas, tile, runs)
        self._first, *self._updates = (Scope(code, each).given(**self._options).hoisted() for each in formulas.updates)
        self._wrapped = code.scratch(bool, self._horizon)
        self._memory = self._memory | self.lists.indexed(self._tables_of("successor"))
        # The discounted value of each state and of an end, at each step and after the last.
        self._values = code.scratch(self._floats, self._horizon + 1, self._states + 1)
        self._values.fill(0)
        if terminal_value := tile.tables.terminal_value:
            for state in code.parallel_for(self._states):
                self._values[self._horizon, state] = self._discounted(terminal_value[state])
        if self._ended:
            for step in code.parallel_for(self._horizon + 1):
                self._values[step, self._states] = self._discounted(self._ended[step])

    def start(self) -> None:
        for step in self._code.loop(self._horizon):
            first = self._first.given(steps_left=self._steps_left(step)).hoisted()
            for name, table in self._memory.items():
                table.row(step).fill(first[name])

    def _refresh(self, scope: Scope, episode: Value, everywhere: Value | bool) -> None:
        """Do nothing: these agents keep no model."""

    def _backup(self, step: Step, successors: Successors) -> dict[str, Value]:
        return self._upper_only(self._memory["pair q"][step.t, *successors.pair], successors)

    def _state_value(self, step: Step, state: Value, best: ActionValue) -> ActionValue:
        kept = {name: table[step.t, state] for name, table in self._tables_of("state").items()}
        value = step.scope.given(**kept, best=best.upper)["value"]
        self._values[step.t, state] = self._discounted(value)
        self._check_nan(value)
        return best._replace(upper=value)

    def learn(self, episode: Value) -> None:
        """Update the pairs played and then their states, since a pair reads what the next state kept before."""
        code, key = self._code, self._fresh_key(episode, Use.UPDATE)
        for_pairs, for_states = (scope.given(episode=episode).hoisted() for scope in self._updates)
        for step in code.parallel_for(self._horizon):
            self._update_pair(for_pairs, step, key)
        for step in code.parallel_for(self._horizon) if self._tables_of("state") else ():
            self._update_state(for_states, step)
        if "wrapped" in dict(self._formulas.updates.pair.outputs):
            with code.single_thread():
                for step in code.loop(self._horizon):
                    self.fail(self._wrapped[step], faults.Cause.OVERFLOW, episode)

    def _update_pair(self, scope: Scope, step: Value, key: tuple[Value, Value]) -> None:
        code, graph, tables = self._code, self._formulas.updates.pair, self._tables_of("pair", "successor", "copy")
        changed = {name: table for name, table in tables.items() if not graph.is_input(name)}
        old = self._fetched(step, {name: tables[name] for name in tables if graph.reads(name)}, axes=2)
        new = {name: self._room(name, table, axes=2) for name, table in changed.items()}
        slots = self._slots_played(step)
        following, successor_values = self._following(step)
        scope = scope.given(
            **{name: near.value for name, near in old.items() if not near.shape},
            **following,
            reward=self._rewards[step],
            steps_left=self._steps_left(step),
        ).hoisted()

        def inputs(kind: str, index: Index) -> dict[str, Value]:
            entries = {name: near[index] for name, near in old.items() if _kind(name) == kind}
            return entries | ({"copy": code.index(index)} if kind == "copy" else {"values": successor_values[index]})

        def reached(function: Callable[..., Value]) -> Value:
            found = code.variable(function(**inputs("successor", 0)))
            for slot in code.unrolled(slots):
                found.value = where(self._path[step, 2] == slot, function(**inputs("successor", slot)), found.value)
            return found.value

        def highest(function: Callable[..., Value]) -> Value:
            most = code.variable(-math.inf, self._floats)
            for copy in code.loop(self._formulas.copies):
                known = {graph.output(name): new[name][copy] for name in finished}  # or they would be drawn again
                most.value = inline(jnp.maximum, function(known, **inputs("copy", copy)), most.value)
            return most.value

        def gammas(name: str, half: int) -> draws.Gammas:
            shape, column = scope.arguments(name)[half], 2 * int(name.split()[1]) + half
            return draws.Gammas(
                code, key, copies, copies, lambda i: (step * copies + i, column), lambda i: shape(**inputs("copy", i))
            )

        def beta(first: draws.Gammas, second: draws.Gammas) -> Callable[..., Value]:
            return lambda a, b, copy: inline(draws.beta, first[copy()], second[copy()])

        finished, copies = list[str](), max(self._formulas.copies, 1)
        scope = scope.given(reached=reached, highest=highest)
        for name in filter(graph.uses, graph.inputs("beta")):
            scope = scope.given(**{name: beta(gammas(name, 0), gammas(name, 1))})
        for kind in ("successor", "copy"):
            names = [name for name in new if _kind(name) == kind]
            for index in code.loop(slots if kind == "successor" else self._formulas.copies) if names else ():
                inner = scope.given(**inputs(kind, index))
                for name in names:
                    new[name][index] = inner[name]
            finished += names * (kind == "copy")
        for name in (name for name in new if _kind(name) == "pair"):
            new[name].value = scope[name]
        self._store(step, changed, new, axes=2)
        if "wrapped" in dict(graph.outputs):
            self._wrapped[step] = scope["wrapped"] & self._taken(step, self._path[step, 0])

    def _update_state(self, scope: Scope, step: Value) -> None:
        code, tables, available = self._code, self._tables_of("state"), self._tables.at_step(step, Buffer.row).available
        old, best = self._fetched(step, tables | {"q": self._memory["pair q"]}, axes=1), code.variable(-math.inf, "f4")
        for action in code.unrolled(self._actions):
            offered = available[self._path[step, 0], action] != 0 if available else True
            best.value = where(offered, maximum(best.value, old["q"][action]), best.value)
        scope = scope.given(**{name: old[name].value for name in tables}, best=best.value)
        for name in tables:
            old[name].value = scope[name]
        self._store(step, tables, old, axes=1)
        if "wrapped" in dict(self._formulas.updates.state.outputs):
            self._wrapped[step] |= scope["wrapped"] & self._taken(step, self._path[step, 0])

    def _following(self, step: Value) -> tuple[dict[str, Value], Buffer]:
        """Return the inputs that describe the state reached, and the value of each successor of the pair played."""
        code, graph, horizon, states = self._code, self._formulas.updates.pair, self._horizon, self._states
        kept = {f"next {name}": table for name, table in self._tables_of("state").items()}
        kept = {name: table for name, table in kept.items() if graph.reads(name)}
        local = {name: code.thread_local(table.dtype) for name, table in kept.items()}
        successor, after = self._tables.at_step(step, Buffer.row).successor, minimum(step + 1, horizon - 1)
        values = code.thread_local(self._floats, self.lists.widest)
        next_value, is_end = code.thread_local(self._floats), code.thread_local(bool)
        for lane in code.loop(code.lanes):
            state, action, slot = (self._path.lane(lane)[step, field] for field in range(3))
            reached = successor.lane(lane)[state, action, slot]
            is_end.lane(lane).value = reached == states
            next_value.lane(lane).value = self._values.lane(lane)[step + 1, reached]
            for name, table in kept.items():
                local[name].lane(lane).value = table.lane(lane)[after, minimum(reached, states - 1)]
            for other in code.unrolled(self.lists.slots((state, action))) if graph.reads("values") else ():
                values.lane(lane)[other] = self._values.lane(lane)[step + 1, successor.lane(lane)[state, action, other]]
        is_last = is_end.value | (step + 1 == horizon)
        inputs = {name: where(is_last, 0, each.value) for name, each in local.items()}
        return inputs | {"next_value": next_value.value, "is_last": is_last}, values

    def _slots_played(self, step: Value) -> Index:
        """Return the most slots that the pair played at this step has in any lane."""
        if not self.lists.is_ragged:
            return self.lists.widest
        most = self._code.variable(0, INT, width=1)
        for _, (_, state, action) in self._each_lane(step, 2):
            most.value = maximum(most.value, self.lists.slots((state, action)))
        return most.value

    def _room(self, name: str, table: Buffer, *, axes: int) -> Buffer:
        """Allocate room for one state's entries of a table, or with two `axes` for one pair's."""
        shape = (self.lists.widest,) if _kind(name) == "successor" else table.shape[1 + axes :]
        return self._code.thread_local(table.dtype, *shape)

    def _fetched(self, step: Value, tables: dict[str, Buffer], *, axes: int) -> dict[str, Buffer]:
        """Return each lane's entries for the state that it played, or with two `axes` for the pair."""
        local = {name: self._room(name, table, axes=axes) for name, table in tables.items()}
        for lane, place in self._each_lane(step, axes):
            for name, table in tables.items():
                for index in self._entries(name, local[name], place):
                    local[name].lane(lane)[index] = table.lane(lane)[*place, *index]
        return local

    def _store(self, step: Value, tables: dict[str, Buffer], local: dict[str, Buffer], *, axes: int) -> None:
        for lane, place in self._each_lane(step, axes):
            with self._code.when(self._taken(step, place[1], lane)):
                for name, table in tables.items():
                    for index in self._entries(name, local[name], place):
                        table.lane(lane)[*place, *index] = local[name].lane(lane)[index]

    def _entries(self, name: str, room: Buffer, place: tuple[Value, ...]) -> Iterator[tuple[Index, ...]]:
        if not room.shape:
            return iter([()])
        count = self.lists.slots((place[1], place[2])) if _kind(name) == "successor" else room.shape[0]
        return ((index,) for index in self._code.unrolled(count))

    def _each_lane(self, step: Value, axes: int) -> Iterator[tuple[Value, tuple[Value, ...]]]:
        for lane in self._code.loop(self._code.lanes):
            yield lane, (step, *(self._path.lane(lane)[step, field] for field in range(axes)))

    def _tables_of(self, *kinds: str) -> dict[str, Buffer]:
        return {name: table for name, table in self._memory.items() if _kind(name) in kinds}


def _kind(name: str) -> str:
    return name.split()[0]


def _stored(dtype: Any) -> np.dtype:
    if dtype not in TYPES:
        raise UnsupportedError(f"numbers of type {dtype}")
    return INT if dtype == BOOL else np.dtype(dtype)


class _Tracer:
    """Traces the agent's formulas on named inputs. Those have JAX's axes, so a formula must be elementwise."""

    def __init__(self, agent: VisitAgent, shape: Shape) -> None:
        self._agent, self._shape = agent, shape
        entries, kept = forms = jax.eval_shape(self._first)
        kinds = dict.fromkeys(agent.by_successor, "successor") | dict.fromkeys(agent.by_copy, "copy")

        def named(tree: Any, prefix: str) -> Any:
            return jax.tree_util.tree_map_with_path(lambda path, _: prefix + jax.tree_util.keystr(path), tree)

        fields = (named(tree, f"{kinds.get(name, 'pair')} {name}") for name, tree in entries._asdict().items())
        self._names = type(entries)(*fields), named(kept, "state kept")
        self.leaves = dict(zip(*map(jax.tree.leaves, (self._names, forms)), strict=True))

    def first(self) -> dict[str, Array]:
        return self._outputs(self._names, self._first())

    def plan(self) -> dict[str, Array]:
        inputs, best = Inputs(self._agent, self._shape, EXACT), given("best", EXACT.floats)
        value = inputs.agent.state_value(
            best, self._given(self._names[1]), inputs.steps_left, for_one_pair(inputs.setting)
        )
        return inputs.floats(value=value, floor=-math.inf, cap=math.inf)

    def pair(self) -> dict[str, Array]:
        inputs, entries = Inputs(self._agent, self._shape, EXACT), self._given(self._names[0])
        visit = _Traced(
            **{name: given(name, EXACT.floats) for name in ("reward", "next_value")},
            next_kept=self._given(self._names[1], "next "),
            is_last=given("is_last", bool),
            steps_left=inputs.steps_left,
            successor_values=given("values", EXACT.floats, [self._shape.states]),
            copies=self._agent.copies,
            numbers=itertools.count(),
        )
        return self._watched(
            self._names[0], lambda: updated_entries(inputs.agent, entries, visit, for_one_pair(inputs.setting))
        )

    def state(self) -> dict[str, Array]:
        inputs, kept, best = Inputs(self._agent, self._shape, EXACT), self._given(self._names[1]), given("best", "f4")
        return self._watched(
            self._names[1], lambda: updated_kept(inputs.agent, kept, best, for_one_pair(inputs.setting))
        )

    def _first(self) -> tuple[Any, Any]:
        inputs = Inputs(self._agent, self._shape, EXACT)
        return initial_entries(
            inputs.agent, inputs.steps_left, dataclasses.replace(for_one_pair(inputs.setting), episode=jnp.int32(1))
        )

    def _given(self, names: Any, prefix: str = "") -> Any:
        def one(name: str) -> Array:
            leaf = self.leaves[name]
            return given(prefix + name, _stored(leaf.dtype), leaf.shape).astype(leaf.dtype)

        return jax.tree.map(one, names)

    def _outputs(self, names: Any, values: Any) -> dict[str, Array]:
        named = zip(jax.tree.leaves(names), jax.tree.leaves(values), strict=True)
        return {name: jnp.asarray(value, _stored(self.leaves[name].dtype)) for name, value in named}

    def _watched(self, names: Any, function: Callable[[], Any]) -> dict[str, Array]:
        if is_built_in(self._agent):
            return self._outputs(names, function())
        values, wrapped = overflow.watched(function)
        return self._outputs(names, values) | {"wrapped": wrapped}


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Traced(Visit):
    copies: int
    numbers: Iterator[int]

    def reached(self, by_successor: Array) -> Array:
        by_successor = jnp.broadcast_to(by_successor, self.successor_values.shape)
        return given("reached", by_successor.dtype, (), by_successor)

    def highest(self, by_copy: Array) -> Array:
        if jnp.shape(by_copy) != (self.copies,) or by_copy.dtype != EXACT.floats:
            raise UnsupportedError("the highest of something other than a float for each copy")
        return given("highest", by_copy.dtype, (), by_copy)

    def beta(self, a: Array | float, b: Array | float) -> Array:
        shape = [self.copies] if self.copies else []
        shapes = (jnp.asarray(each, EXACT.floats) for each in (a, b))
        copy = given("copy", INT, shape) if self.copies else jnp.int32(0)
        return given(f"beta {next(self.numbers)}", EXACT.floats, shape, *shapes, copy)
