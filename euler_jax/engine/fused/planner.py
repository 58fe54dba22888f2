"""The kernel's backward pass: the agent plans each step, and the true model scores that step at once."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from euler_jax.agents import Bracket
from euler_jax.compiler.code import Buffer, Code, Index
from euler_jax.compiler.scope import Scope, inline
from euler_jax.compiler.values import INT, Operand, Value, maximum, where
from euler_jax.engine import faults, noise, rules
from euler_jax.engine.fused.choice import ActionValue, Choice
from euler_jax.engine.fused.estimates import Estimates
from euler_jax.engine.fused.formulas import Formulas
from euler_jax.engine.fused.lists import Lists, Pair
from euler_jax.engine.fused.moments import SUMMARIES, TERMINAL, Row, Rows, StepSummary, Successors
from euler_jax.engine.noise import Stream
from euler_jax.engine.state import Runs, Tile
from euler_jax.engine.tables import Tables

Place = tuple[Value, Value]  # a step and a state
_RECOMMENDED = "recommended regret"


class Step(NamedTuple):
    """What all the backups of one step share.

    Attributes:
        t: The step, from 0.
        scope: The agent's graph, with everything that is known at this step.
        tables: The model at this step.
        following: The layer of `Rows` that holds the next step.
        steps_left: The most that this step and those after it can pay.
        active: The lanes that record this plan.
        lower_is_zero: Whether every lower bound of the next step is 0.
    """

    t: Value
    episode: Value
    scope: Scope
    tables: Tables[Buffer]
    following: Value
    steps_left: Value
    active: Value | bool
    lower_is_zero: bool


class Planner:
    """Writes the planning of a tile of count-based agents. Subclasses serve the other kinds of agent.

    Only the (step, state) that some policy can reach are planned, unless something reads the others.

    Attributes:
        tables: The true model.
        policy: Actions [horizon, states], or their probabilities [horizon, states, actions].
        regret: The policy's regret from each first state.
        states_at: A loop over the reachable states of a step.
    """

    reads_all_states = False

    def __init__(
        self, code: Code, formulas: Formulas, tile: Tile[Buffer], runs: Runs[Buffer], successors: int | None = None
    ) -> None:
        self._code, self._formulas, self._runs = code, formulas, runs
        self._key, self._floats = key_of(tile, Stream.AGENT), tile.tables.probability.dtype
        self._horizon, self._states, self._actions = tile.tables.gaps.shape
        self._options = _constant_inputs(code, tile)
        self._constants = Scope(code, formulas.graph).given(**self._options).hoisted()
        self.lists = Lists(tile.tables, formulas.shape.widest)
        self.tables = self.lists.indexed_model(tile.tables)
        self.states_at = code.parallel_subsets(tile.tables.reachable)
        self.estimates = Estimates(code, formulas, self.tables, self.lists, runs, self._constants, self._is_past_end)
        self._tables = self.tables  # as the backups read them
        if not (tile.tables.stage_dependent or self.lists.is_ragged):
            own = {name: code.thread_rows(getattr(tile.tables, name)) for name in ("successor", "probability")}
            self._tables = tile.tables._replace(**own)

        self._recommends = formulas.has_output("preference") and runs.records.simple_regret is not None
        further = [f"carried {name}" for name in formulas.carried] + ([_RECOMMENDED] if self._recommends else [])
        self._rows = Rows.of(code, self._tables.successor, successors or self._states, self._floats, further)
        if terminal_value := tile.tables.terminal_value:
            for state in code.parallel_for(self._states):
                self._store_exact(TERMINAL, state, terminal_value[state])
        self._choice = Choice(code, formulas, self._floats)
        self._noise = code.scratch(self._floats, 2, noise.normal_counters(self._states * self._actions))
        self._at_start = {name: code.scratch(self._floats, self._states) for name in ("regret", *further)}
        self.policy, self.regret = self._choice.policy, self._at_start["regret"]
        for table in (self.policy, *self._at_start.values()):
            table.fill(0)

    def start(self) -> None:
        """Set the agent's memory before the first episode."""

    def observe(
        self, step: Value, outcome: tuple[Value, ...], tallies: Sequence[Value], lane: Value, times: Operand
    ) -> None:
        """Take in one lane's step: its (state, action, slot) and its reward's tallies. `times` is 0 once it stops."""
        self.estimates.count(step, outcome, times, lane)
        self.estimates.tally(step, outcome, [tally * times for tally in tallies], lane)

    def learn(self, episode: Value) -> None:
        """Update the agent's memory, once all the steps of an episode have been observed."""

    def fail(self, faulty: Value, cause: faults.Cause, episode: Value) -> None:
        """Record a failure in the faulty lanes."""
        failure = self._runs.failure
        before = faults.Failure(*(each.value for each in failure))
        after = inline(faults.Failure.add, before, faulty.astype(INT) * cause, episode)
        failure.cause.value, failure.episode.value = after

    def plan_and_score(self, episode: Value, active: Value | bool, at_checkpoint: Value | bool) -> Callable[[], Value]:
        """Plan an episode. Return a function that gives the largest bound violation, or NaN if any bound was NaN.

        Only `active` lanes record the plan. `at_checkpoint` says whether it may be read before the next one is made.
        """
        code, floats = self._code, self._floats
        scope = self._constants.given(episode=episode).hoisted()
        everywhere = self._plans_everywhere(at_checkpoint)
        self._refresh(scope, episode, everywhere)
        summary = StepSummary(code, self._formulas, self._floats, lambda state: self._rows.load(TERMINAL, state))
        worst, self._squares = code.variable(0, floats), code.variable(0, floats)
        lowers = code.variable(1 if self.tables.terminal_value else 0, floats)  # 0 while all lower bounds are
        for done in code.loop(self._horizon):
            index = self._horizon - 1 - done
            steps_left = self._steps_left(index)
            now = scope.given(steps_left=steps_left, **summary.after(index)).hoisted()
            self._check_nan(now["floor"], now["cap"])
            if self._formulas.graph.uses("noise"):
                self._draw_noise(episode, index)
            self._begin_step(index)
            tables, following = self._tables.at_step(index, Buffer.row), where(done == 0, TERMINAL, (index + 1) & 1)
            for lower_is_zero in self._step_variants(lowers.value):
                step = Step(index, episode, now, tables, following, steps_left, active, lower_is_zero)
                lowers.value = 0
                for state in self.states_at(index, everywhere):
                    best = self._plan_state(step, state, summary, everywhere)
                    worst.value = self._violation(worst.value, (index, state), best)
                    lowers.value += abs(best.lower)
                self._check_nan(lowers.value)
        return code.max_over_threads(where(self._squares.value == self._squares.value, worst.value, math.nan))

    def certificate(self, episode: Value) -> Value:
        """Return the agent's bound on its own error, for the last plan."""
        values = self._runs.first._asdict() | self._at_start
        graph, start = self._formulas.certificate, self.tables.start
        assert graph is not None
        inputs = {name: functools.partial(dot, table, start) for name, table in values.items()}
        return Scope(self._code, graph).given(**self._options, **inputs, episode=episode)["certificate"]

    def simple_regret(self) -> Value:
        """Return the regret of the policy that the last plan recommends."""
        return dot(self._at_start[_RECOMMENDED if self._recommends else "regret"], self.tables.start)

    def _plans_everywhere(self, at_checkpoint: Value | bool) -> Value | bool:
        records = self._runs.records
        if self.reads_all_states or records.switches or any(map(self._formulas.graph.uses, SUMMARIES)):
            return True
        if self._runs.plan is None and not records.reports:
            return False
        # A plan that ends a run is read too, and a plan that remembers must have been made in every episode.
        return True if records.stopped_in or self._formulas.memory or self._runs.stored else at_checkpoint

    def _step_variants(self, lowers: Value) -> Iterator[bool]:
        """Write a step twice: in full, and for the long first phase of a run, in which all lower bounds are 0.

        The threads of a GPU's block could not take different branches, and a leap spends its time elsewhere.
        """
        formulas = self._formulas
        reads_lower = formulas.has_lower and formulas.graph.uses("lower_mean") and not self.tables.end_value
        if self._code.lanes == 1 or self._floats != np.float32 or not reads_lower:
            yield False
            return
        raised = (lowers != 0).any()
        for lower_is_zero, condition in ((True, ~raised), (False, raised)):
            with self._code.when(condition):
                yield lower_is_zero

    def _refresh(self, scope: Scope, episode: Value, everywhere: Value | bool) -> None:
        """Work out, before a plan, what all of its steps share."""
        self.estimates.refresh(scope, lambda step: self.states_at(step, everywhere))

    def _begin_step(self, step: Value) -> None:
        """Prepare the backups of one step."""

    def _is_past_end(self, step: Index, state: Index, lane: Index | None = None) -> Value | None:
        """Tell whether the agent is kept from seeing the steps played from a state. None stands for never."""
        return None

    def _plan_state(self, step: Step, state: Value, summary: StepSummary, everywhere: Value | bool) -> ActionValue:
        """Back up a state's actions, choose among them, and store the result for the step before."""
        place, squares = (step.t, state), self._squares.value
        best, further = self._best_action(step, state)
        best = self._state_value(step, state, best)
        if not self._formulas.has_lower:
            best = best._replace(lower=self._code.constant(0, self._floats))
        if self.tables.reachable.width > 1 and everywhere is not True:
            # A lane in which this state is unreachable has read successors that were not planned.
            is_planned = (self.tables.reachable[place] != 0) | everywhere
            self._squares.value = where(is_planned, self._squares.value, squares)
            best = ActionValue.of([where(is_planned, number, 0) for number in best.numbers])
            further = {name: where(is_planned, value, 0) for name, value in further.items()}

        upper, lower = self._discounted(best.upper), self._discounted(best.lower)
        distance = upper - lower
        summary.add(step.t, state, upper, lower, best.visits)
        self._rows.store(step.t & 1, state, Row(upper, lower, distance * distance, best.regret))
        carried = {f"carried {name}": value for name, value in zip(self._formulas.carried, best.carried, strict=True)}
        self._check_nan(*carried.values())
        for name, value in (further | {name: self._discounted(value) for name, value in carried.items()}).items():
            self._rows.further[name][step.t & 1, state] = value
        with self._code.when(step.t == 0):
            self._record_first_state(state, best, further | carried, step.active)
        if self._runs.plan is not None:
            self._record_plan(place, best, step.active)
        return best

    def _best_action(self, step: Step, state: Value) -> tuple[ActionValue, dict[str, Value]]:
        """Set the policy at a state. Return its values, and the regret of the recommended policy if that is wanted."""
        code, formulas, available = self._code, self._formulas, step.tables.available
        is_available = available and (lambda action: available[state, action] != 0)
        best_lower, preferred, recommended = (code.variable(first, self._floats) for first in (-math.inf, math.nan, 0))

        def tie_draw(action: Index) -> Value:
            pair = state * self._actions + action
            return noise.tie_draw(self._key, step.episode, step.t, pair, self._states * self._actions)

        def action_value(action: Index) -> ActionValue:
            allowed = is_available(action) if is_available else True
            scope = step.scope.given(available=allowed) if isinstance(allowed, Value) else step.scope
            value, side = self._action_value(step._replace(scope=scope), (state, action))
            self._check_nan(where(allowed, value.upper, 0))
            if formulas.best_lower:
                self._check_nan(where(allowed, value.lower, 0))
                best_lower.value = where(allowed, maximum(value.lower, best_lower.value), best_lower.value)
            if self._recommends:
                self._check_nan(where(allowed, side["preference"], 0))
                wins = ~(side["preference"] <= preferred.value) & allowed  # the first action beats the NaN
                preferred.value = where(wins, side["preference"], preferred.value)
                recommended.value = where(wins, side[_RECOMMENDED], recommended.value)
            return value

        best = self._choice.decide((step.t, state), step.scope, action_value, tie_draw, is_available)
        if formulas.best_lower:
            best = best._replace(lower=inline(rules.clip, best_lower.value, step.scope["floor"], step.scope["cap"]))
        return best, {_RECOMMENDED: recommended.value} if self._recommends else {}

    def _state_value(self, step: Step, state: Value, best: ActionValue) -> ActionValue:
        """Return a state's values from those of its best action. A known end has its exact value."""
        if not self.tables.end_value:
            return best
        end_value = self.tables.end_value[step.t, state]
        is_end = end_value == end_value
        upper, lower = (inline(rules.apply_end_value, bound, end_value) for bound in (best.upper, best.lower))
        carried = tuple(where(is_end, 0, value) for value in best.carried)
        return ActionValue(upper, lower, best.regret, where(is_end, math.inf, best.visits), carried)

    def _action_value(self, step: Step, pair: Pair) -> tuple[ActionValue, dict[str, Value]]:
        """Back up one pair. A pair with one outcome has no variance, so it gets a shorter backup of its own."""
        code, estimates, lists = self._code, self.estimates, self.lists
        length, results = estimates.length(step.t, pair), dict[str, Buffer]()

        def backup(slots: Index) -> None:
            successors = Successors(
                code, step.tables, estimates, self._rows, step.following, step.t, pair, slots, step.lower_is_zero
            )
            for name, value in self._backup(step, successors).items():
                results[name].value = value

        names = ["upper", "lower", "regret", *(f"carried {name}" for name in self._formulas.carried)]
        side_names = ["preference", _RECOMMENDED] if self._recommends else []
        results |= {name: code.variable(0, self._floats) for name in (*names, *side_names)}
        with code.when(length == 1 if lists.widest > 1 else True):
            backup(1)
        if lists.widest > 1:
            with code.when(length != 1):
                backup(lists.widest if lists.is_unrolled else length)
        upper, lower, later, *carried = (results[name].value for name in names)
        gap, visits = self.tables.gaps[step.t, *pair], estimates.visits[estimates.layer(step.t), *pair]
        side = {name: results[name].value for name in side_names}
        if self._recommends:
            side[_RECOMMENDED] += gap
        return ActionValue(upper, lower, gap + later, visits, tuple(carried)), side

    def _backup(self, step: Step, successors: Successors) -> dict[str, Value]:
        """Return by name a pair's bounds, the "regret" of the steps after it, and what else the agent gives."""
        graph, (state, action) = self._formulas.graph, successors.pair
        inputs, later = successors.moments()
        for kind in ("expect", "over_successors", "mean"):
            for name in graph.inputs(f"{kind} "):
                inputs[name] = functools.partial(getattr(successors, kind), name.removeprefix(f"{kind} "))
        inputs["noise"] = lambda: self._noise.reshape(math.prod(self._noise.shape))[state * self._actions + action]
        scope = step.scope.given(self.estimates.prepared((self.estimates.layer(step.t), state, action)), **inputs)
        names = ["upper", "lower", *(f"carried {name}" for name in self._formulas.carried)]
        values = {name: scope[name] for name in names} | {"regret": later}
        if self._recommends:
            values |= {"preference": scope["preference"], _RECOMMENDED: successors.regret(_RECOMMENDED)}
        for name, table in (self._runs.records.reports or {}).items():
            _assign(table, (step.t, state, action), scope[f"report {name}"], step.active)
        return values

    def _violation(self, worst: Value, place: Place, best: ActionValue) -> Value:
        """Return the largest violation so far, as seen from step 0."""
        bounds, steps = self._declared(best, -math.inf, math.inf), (self._horizon - place[0]).astype(self._floats)
        weight = self.tables.weight and self.tables.weight[place[0]]
        checked = self.tables.reachable[place] != 0
        return where(checked, inline(rules.violation, worst, bounds, self.tables.optimal[place], steps, weight), worst)

    def _steps_left(self, step: Value) -> Value:
        value_range = self.tables.value_range
        return value_range[step] if value_range else (self._horizon - step).astype(self._floats)

    def _discounted(self, value: Value) -> Value:
        return (self.tables.discount.value * value).rounded() if self.tables.discount else value

    def _store_exact(self, layer: Index, state: Index, value: Value) -> None:
        """Store the row of a state whose value the agent knows."""
        value, zero = self._discounted(value), self._code.constant(0, self._floats)
        self._rows.store(layer, state, Row(value, value if self._formulas.has_lower else zero, zero, zero))

    def _draw_noise(self, episode: Value, step: Value) -> None:
        for counter in self._code.parallel_for(self._noise.shape[1]):
            words = noise.normal_words(self._key, episode, step, counter, self._states * self._actions)
            for half, normal in enumerate(inline(noise.normals, *words)):
                self._noise[half, counter] = normal.astype(self._floats)

    def _check_nan(self, *numbers: Value) -> None:
        """Add to a sum of squares, which is NaN only if one of its terms is. That costs one instruction for each."""
        for number in numbers:
            self._squares.value += number * number

    def _declared(self, best: ActionValue, no_lower: float = math.nan, no_upper: float = math.nan) -> Bracket[Value]:
        """Return the bounds, with a stand-in for each that the agent does not keep."""
        lower = where(self._formulas.has_lower, best.lower, no_lower)
        return Bracket(lower, where(self._formulas.has_upper, best.upper, no_upper))

    def _record_first_state(
        self, state: Value, values: ActionValue, further: dict[str, Value], active: Value | bool
    ) -> None:
        for name, value in (further | {"regret": values.regret}).items():
            self._at_start[name][state] = value
        for table, bound in zip(self._runs.first, self._declared(values), strict=True):
            _assign(table, (state,), bound, active)

    def _record_plan(self, place: Place, best: ActionValue, active: Value | bool) -> None:
        assert self._runs.plan is not None
        bounds, policy = self._runs.plan
        for table, bound in zip(bounds, self._declared(best), strict=True):
            _assign(table, place, bound, active)
        for action in self._code.grid(*policy.shape[2:]):  # only probabilities have that axis
            _assign(policy, (*place, *action), self.policy[*place, *action], active)


def _constant_inputs(code: Code, tile: Tile[Buffer]) -> dict[str, Value]:
    """Return the inputs of the agent's graphs that stay the same throughout a run."""
    inputs = {f"option {index}": option.value for index, option in enumerate(jax.tree.leaves(tile.agent))}
    inputs["planned_episodes"] = tile.planned_episodes.value
    if (ranges := tile.tables.value_range) and tile.tables.discount:
        # The range is monotonic in the step.
        inputs["largest_value"] = maximum(ranges[0], ranges[ranges.shape[0] - 1])
        inputs["discount"] = tile.tables.discount.value
    return inputs


def _assign(table: Buffer, index: tuple[Index, ...], value: Value, active: Value | bool) -> None:
    table[index] = where(active, value, table[index])


def key_of(tile: Tile[Buffer], stream: Stream) -> tuple[Value, Value]:
    """Return each run's key for a stream of random numbers."""
    return tile.keys[int(stream), 0], tile.keys[int(stream), 1]


def dot(values: Buffer, weights: Buffer) -> Value:
    """Return a weighted sum over states. A value may be infinite where its weight is 0."""

    def term(state: Index) -> Value:
        return where(weights[state] > 0, values[state], 0) * weights[state]

    return values.code.total(values.shape[0], term, values.dtype)
