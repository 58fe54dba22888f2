"""The backward pass: the agent plans each step, and the true model scores it at once."""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from euler_jax.agents import Bracket
from euler_jax.compiler.code import MOST_UNROLLED, Buffer, Code, Index
from euler_jax.compiler.scope import Scope, inline
from euler_jax.compiler.values import INT, Value, maximum, minimum, where
from euler_jax.engine import faults, noise, rules
from euler_jax.engine.fused.choice import ActionValue, Choice
from euler_jax.engine.fused.estimates import Estimates
from euler_jax.engine.fused.formulas import Formulas
from euler_jax.engine.fused.moments import Successors
from euler_jax.engine.fused.rows import Row, Rows
from euler_jax.engine.noise import Stream

Place = tuple[Value, Value]  # a step and a state
_SUMMARIES = ("highest", "lowest", "average", "total_gap", "fewest_visits")


class Planner:
    """Plans for a tile of runs. `tile` and `runs` are the shared records, with a `Buffer` for each array.

    This one serves count-based agents. Those in `general` change how a pair and a state get their bounds.

    Attributes:
        policy: Actions [horizon, states], or their probabilities [horizon, states, actions].
        regret: The policy's regret from each first state.
    """

    def __init__(self, code: Code, formulas: Formulas, tile: Any, runs: Any, successors: int | None = None) -> None:
        self._code, self._formulas, self._runs = code, formulas, runs
        self._key, self._floats = key_of(tile, Stream.AGENT), tile.tables.probability.dtype
        self._horizon, self._states, self._actions = shape = tile.tables.gaps.shape
        self._options = options = {f"option {index}": option.value for index, option in enumerate(tile.agent)}
        options["planned_episodes"] = tile.planned_episodes.value
        self._constants = Scope(code, formulas.graph).given(**options).hoisted()
        self.estimates = Estimates(code, formulas, tile.tables, runs, self._constants, self._unheard)
        lists = () if tile.tables.stage_dependent else ("successor", "probability")
        own = {name: code.own_rows(getattr(tile.tables, name)) for name in lists}
        self._tables = tile.tables._replace(**own)
        self._rows = Rows.of(code, self._tables.successor, successors or self._states, self._floats)
        self._choice = Choice(code, formulas, self._floats, shape)
        self._at_zero = False
        self._skips_zeros = formulas.has_lower and not tile.tables.end_value and formulas.graph.uses("lower_mean")
        self._noise = code.scratch(self._floats, 2, noise.normal_counters(self._states * self._actions))
        self.policy, self.regret = self._choice.policy, code.scratch(self._floats, self._states)

    def start(self) -> None:
        """Set the memory before the first episode."""

    def observe(self, step: Value, outcome: tuple[Value, ...], tallies: Sequence[Value], lane: Value) -> None:
        """Take in one lane's step: its (state, action, slot), and what its reward adds to the tallies."""
        self.estimates.count(step, outcome, 1, lane)
        self.estimates.tally(step, outcome, tallies, lane)

    def learn(self, episode: Value) -> None:
        """Update the memory, once all the steps of an episode have been observed."""

    def fail(self, faulty: Value, cause: faults.Cause, episode: Value) -> None:
        failure = self._runs.failure
        before = faults.Failure(*(each.value for each in failure))  # type: ignore[arg-type]
        after = inline(faults.Failure.add, before, faulty.astype(INT) * cause, episode)
        failure.cause.value, failure.episode.value = after

    def plan_and_score(self, episode: Value, moving: Value | bool = True) -> Callable[[], Value]:
        """Plan an episode. What it gives tells the most by which the bounds miss V*, or NaN if any was NaN.

        Only `moving` lanes record the plan.
        """
        code, floats = self._code, self._floats
        scope = self._constants.given(episode=episode).hoisted()
        self._refresh(scope, episode)
        self._rows.clear(self._horizon)
        summary, worst = _Summary(code, self._formulas, self._horizon, self._states, floats), code.variable(0, floats)
        self._squares, lowers = code.variable(0, floats), code.variable(0, floats)
        for done in code.loop(self._horizon):
            step, steps_left = self._horizon - 1 - done, (done + 1).astype(floats)
            now = scope.given(steps_left=steps_left, **summary.after(step)).hoisted()
            self._watch(now["floor"], now["cap"])
            if self._formulas.graph.uses("noise"):
                self._draw_noise(episode, step)
            for at_zero in self._forms(lowers.value):
                self._at_zero, lowers.value = at_zero, 0
                for state in code.across(self._states):
                    row = self._state(now, episode, (step, state), steps_left, summary, moving)
                    self._rows.store(step, state, row)
                    bounds, optimal = self._declared(row, -math.inf, math.inf), self._tables.optimal[step, state]
                    worst.value = inline(rules.violation, worst.value, bounds, optimal, steps_left)
                    if self._formulas.has_lower:
                        lowers.value += abs(row.lower)
                    if self._runs.plan is not None:
                        self._record(row, (step, state), moving)
                self._watch(lowers.value)
        violation = code.largest(where(self._squares.value == self._squares.value, worst.value, math.nan))
        for state in code.across(self._states):
            row = self._rows.load(0, state)
            self.regret[state] = row.regret
            self._record_bounds(self._runs.first, (state,), row, moving)
        return violation

    def _forms(self, lowers: Value) -> Iterator[bool]:
        """A step is written twice: in full, and for when all lower bounds after it are 0, as they long are.

        On a GPU the threads of a block could not take different ways, and a leap's time goes elsewhere.
        """
        if self._code.lanes == 1 or self._floats != np.float32 or not self._skips_zeros:
            yield False
            return
        raised = (lowers != 0).any()
        for at_zero, condition in ((True, ~raised), (False, raised)):
            with self._code.when(condition):
                yield at_zero

    def _refresh(self, scope: Scope, episode: Value) -> None:
        self.estimates.refresh(scope)

    def _unheard(self, step: Index, state: Index, lane: Index | None = None) -> Value | None:
        """Whether the agent is kept from seeing the steps played from a state, if it ever is."""
        return None

    def _state(
        self, scope: Scope, episode: Value, place: Place, steps_left: Value, summary: "_Summary", moving: Value | bool
    ) -> Row:
        step, state = place

        def draw(action: Index) -> Value:
            pair = state * self._actions + action
            return noise.tie_draw(self._key, episode, step, pair, self._states * self._actions)

        def worth(action: Index) -> ActionValue:
            inner = scope.given(available=offered(action)) if offered else scope
            found = self._pair(inner, tables, step, (state, action), moving)
            self._watch(where(offered(action) if offered else True, found.upper, 0))
            return found

        tables = self._tables.at_step(step, Buffer.row)
        offered = tables.available and (lambda action: tables.available[state, action] != 0)
        best = self._settle(place, self._choice.decide(place, scope, worth, draw, offered), steps_left)
        lower = best.lower if self._formulas.has_lower else self._code.constant(0, self._floats)
        distance = best.upper - lower
        summary.add(step, state, best.upper, lower, best.visits)
        return Row(best.upper, lower, distance * distance, best.regret)

    def _settle(self, place: Place, best: ActionValue, steps_left: Value) -> ActionValue:
        """What a state is worth, given its best action."""
        if not self._tables.end_value:
            return best
        end_value = self._tables.end_value[place]
        upper, lower = (inline(rules.apply_end_value, bound, end_value) for bound in best[:2])
        return ActionValue(upper, lower, best.regret, where(end_value == end_value, math.inf, best.visits))

    def _pair(
        self, scope: Scope, tables: Any, step: Value, pair: tuple[Value, Index], moving: Value | bool
    ) -> ActionValue:
        """A pair with one outcome has no variance, so it gets a shorter backup of its own."""
        code, estimates, slots = self._code, self.estimates, self._tables.successor.shape[-1]
        place, length = (estimates.layer(step), *pair), estimates.length(step, pair)
        upper, lower, regret = (code.variable(0, self._floats) for _ in range(3))

        def backup(slots: Index) -> None:
            successors = Successors(code, tables, estimates, self._rows, step, pair, slots, self._at_zero)
            upper.value, lower.value, later = self._backup(scope, successors, place, moving)
            regret.value = self._tables.gaps[step, *pair] + later

        with code.when(length == 1 if slots > 1 else True):
            backup(1)
        if slots > 1:
            with code.when(length != 1):
                backup(slots if slots <= MOST_UNROLLED else length)
        return ActionValue(upper.value, lower.value, regret.value, estimates.visits[place])

    def _backup(
        self, scope: Scope, successors: Successors, place: tuple[Index, ...], moving: Value | bool
    ) -> tuple[Value, Value, Value]:
        """A pair's upper and lower bounds, and the regret that is to come. `place` is its layer, state and action."""
        (moments, later), noises = successors.moments(), self._noise.reshape(math.prod(self._noise.shape))
        inner = scope.given(
            self.estimates.prepared(place),
            **moments,
            **{name: functools.partial(successors.expect, name) for name in self._formulas.graph.inputs("expect")},
            best_mean=lambda radius, highest: successors.best_mean(radius(), highest()),
            noise=lambda: noises[place[1] * self._actions + place[2]],
        )
        bounds, where_kept = (inner["upper"], inner["lower"]), (successors.step, *successors.pair)
        for name, table in (self._runs.records.reports or {}).items():
            table[where_kept] = where(moving, inner[f"report {name}"], table[where_kept])
        return *bounds, later

    def _draw_noise(self, episode: Value, step: Value) -> None:
        for counter in self._code.across(self._noise.shape[1]):
            words = noise.normal_words(self._key, episode, step, counter, self._states * self._actions)
            for half, normal in enumerate(inline(noise.normals, *words)):
                self._noise[half, counter] = normal.astype(self._floats)

    def _watch(self, *numbers: Value) -> None:
        """A sum of squares is NaN only if one of them is, and costs one instruction for each."""
        for number in numbers:
            self._squares.value += number * number

    def _declared(self, row: Row, no_lower: float = math.nan, no_upper: float = math.nan) -> Bracket:
        lower, upper = (
            where(self._formulas.has_lower, row.lower, no_lower),
            where(self._formulas.has_upper, row.upper, no_upper),
        )
        return Bracket(lower, upper)  # type: ignore[arg-type]

    def _record(self, row: Row, place: Place, moving: Value | bool) -> None:
        bounds, policy = self._runs.plan
        self._record_bounds(bounds, place, row, moving)
        for action in self._code.grid(*policy.shape[2:]):  # only probabilities have that axis
            policy[*place, *action] = where(moving, self.policy[*place, *action], policy[*place, *action])

    def _record_bounds(self, tables: Any, place: tuple[Value, ...], row: Row, moving: Value | bool) -> None:
        for table, bound in zip(tables, self._declared(row), strict=True):
            table[place] = where(moving, bound, table[place])  # type: ignore[arg-type]


class _Summary:
    """The extras that are the same for all the pairs of a step: totals over the states of the step after it."""

    def __init__(self, code: Code, formulas: Formulas, horizon: int, states: int, floats: np.dtype) -> None:
        self._states, self._fewest, self._fold = states, code.variable(math.inf, floats), None
        if any(map(formulas.graph.uses, _SUMMARIES)):
            self._fold = code.fold(states, floats, (-math.inf, math.inf, 0, 0, math.inf), self._combine)
            for state in code.across(states):
                self.add(horizon, state, *(code.constant(each, floats) for each in (0, 0, math.inf)))

    def add(self, step: Index, state: Value, upper: Value, lower: Value, visits: Value) -> None:
        if self._fold:
            self._fold.add(step, state, (upper, upper, upper, upper - lower, visits))

    def after(self, step: Value) -> dict[str, Value]:
        if not self._fold:
            return {}
        highest, lowest, upper, gap, fewest = self._fold.take(step + 1)
        self._fewest.value = minimum(self._fewest.value, fewest)
        return dict(zip(_SUMMARIES, (highest, lowest, upper / self._states, gap, self._fewest.value), strict=True))

    @staticmethod
    def _combine(totals: Sequence[Value], terms: Sequence[Value]) -> list[Value]:
        ways = maximum, minimum, operator.add, operator.add, minimum
        return [way(total, term) for way, total, term in zip(ways, totals, terms, strict=True)]


def key_of(tile: Any, stream: Stream) -> tuple[Value, Value]:
    return tile.keys[int(stream), 0], tile.keys[int(stream), 1]
