"""The kernel of leaping: each plan is played for as many episodes as leave the counts nearly unchanged."""

import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

from euler_jax.compiler.code import Buffer, Code, Index
from euler_jax.compiler.scope import inline
from euler_jax.compiler.values import INT, Value, maximum, where
from euler_jax.engine import rules
from euler_jax.engine.fused.binomial import Key, Multinomial, binomial, normal_tallies, subkey
from euler_jax.engine.fused.exact import KernelOutputs, Limits
from euler_jax.engine.fused.formulas import Formulas
from euler_jax.engine.fused.planner import Planner, dot, key_of
from euler_jax.engine.fused.recording import Played, is_running, judge_plan, read, record_episodes
from euler_jax.engine.noise import Purpose, Stream
from euler_jax.engine.rewards import Bernoulli
from euler_jax.engine.state import Tile
from euler_jax.engine.tables import Tables

_Count = Callable[[Value, tuple[Index, ...], Value], None]


def advance(
    code: Code, formulas: Formulas, tile: Tile[Buffer], limits: Limits[Buffer], outputs: KernelOutputs[Buffer]
) -> None:
    """Make at most `budget` plans for each run, and read each run at each stop that it reaches.

    The readings end with a spare row, which the lanes that are not at a stop write to.
    """
    (episode, runs, plans, readings), stops, count = outputs, limits.stops, limits.readings.value
    tolerance = tile.tolerance
    assert episode and plans and tolerance and limits.budget  # which only exact runs lack
    planner = (formulas.planner or Planner)(code, formulas, tile, runs)
    flows = Flows(code, formulas, planner)
    passed = code.variable(code.total(count, lambda row: (stops[row] <= episode.value).astype(INT), INT))
    budget = code.variable(limits.budget.value, width=1)

    def leap(active: Value, stop: Value) -> None:
        first = episode.value + 1
        violation = planner.plan_and_score(first, active, at_checkpoint=True)()
        playing = judge_plan(planner, runs, first, violation, active)
        length = inline(rules.leap_length, flows.fastest_growth(), tolerance.value, stop - episode.value)
        episodes = where(playing, length, 0)
        key = subkey(key_of(tile, Stream.LEAPS), plans.value, plans.value >> 32)
        starts = flows.draw_starts(key, episodes)
        flows.count_episodes(key, starts)
        planner.learn(first)
        mistakes = functools.partial(_mistakes, planner.regret, starts)
        record_episodes(
            planner, runs, Played(first, episodes, dot(planner.regret, starts), mistakes), violation, playing
        )
        episode.value += episodes
        plans.value += active.astype(plans.dtype)

    with code.repeat_while(lambda: (budget.value > 0) & (episode.value < stops[count]).any()):
        stop = stops[passed.value]
        is_short = episode.value < stop
        with code.when(active := is_short & is_running(runs)):
            leap(active, stop)
        episode.value = where(is_running(runs), episode.value, stop)
        with code.when(reached := is_short & (episode.value == stop)):
            read(planner, runs, readings, where(reached, passed.value, count), episode.value, plans)
            passed.value += reached.astype(INT)
        budget.value -= 1


def _mistakes(regret: Buffer, starts: Buffer, epsilon: Value) -> Value:
    return starts.code.total(
        regret.shape[0], lambda state: where(regret[state] > epsilon, starts[state], 0), np.float64
    )


class Flows:
    """Forward passes through the true model: where one episode is expected to go, and where many episodes do go.

    They follow the planner's policy, and skip the states that no lane is in and the actions that no lane takes.
    """

    def __init__(self, code: Code, formulas: Formulas, planner: Planner) -> None:
        self._code, self._is_random = code, formulas.is_random
        self._tables, self._lists, self._states_at = planner.tables, planner.lists, planner.states_at
        self._policy, self._estimates = planner.policy, planner.estimates
        self._horizon, self._states, self._actions = planner.tables.gaps.shape
        self._here = code.scratch(np.float64, 2, self._states)  # two steps take turns
        self._layers = self._horizon if formulas.per_step else 1

    def fastest_growth(self) -> Value:
        """Return the largest share by which one episode is expected to raise a count of the agent's."""
        code, tables = self._code, self._tables
        expected = code.scratch(np.float64, self._layers, self._states, self._actions)
        expected.fill(0)
        self._begin(tables.start)
        for step, state in self._reachable():
            here = self._leave(step, state)
            for action in code.unrolled(self._actions):
                with code.when((visits := here * self._chance(step, state, action)) > 0):
                    expected[self._layer(step), state, action] += visits
                    for slot in code.loop(self._estimates.length(step, (state, action))):
                        self._arrive(
                            step, (state, action, slot), visits * self._at(step).probability[state, action, slot]
                        )
        growth = code.variable(0, np.float64)
        for layer, state, action in code.grid(*expected.shape):
            pair = layer, state, action
            growth.value = maximum(inline(rules.growth, expected[pair], self._estimates.own_visits(pair)), growth.value)
        return growth.value

    def draw_starts(self, key: Key, episodes: Value) -> Buffer:
        """Draw how many of the episodes begin in each state."""
        starts = Multinomial(self._code, self._states)
        for state in self._code.loop(self._states):
            starts.chances[state] = self._tables.start[state]
        starts.use_key(subkey(key, Purpose.START))
        starts.split(0, episodes, self._states)
        return starts.shares

    def count_episodes(self, key: Key, starts: Buffer) -> None:
        """Add to the counts what those episodes would, with exactly the distribution of playing them one by one."""
        code, lists = self._code, self._lists
        moves, actions = Multinomial(code, lists.widest), Multinomial(code, self._actions)
        added = self._tables.parameter and lists.indexed(code.scratch(np.float64, self._layers, *lists.shape))
        if added:
            added.fill(0)

        def count(step: Value, outcome: tuple[Index, ...], times: Value) -> None:
            self._arrive(step, outcome, times)
            self._estimates.count(step, outcome, times)
            if added:
                added[self._layer(step), *outcome] += times

        self._begin(starts)
        for step in code.loop(self._horizon):
            moves.use_key(subkey(key, Purpose.MOVES, step))
            if self._is_random:
                actions.use_key(subkey(key, Purpose.ACTIONS, step))
            for state in self._states_at(step):
                with code.when((here := self._leave(step, state)) > 0):
                    if self._is_random:
                        self._split_over_actions(actions, moves, (step, state), here, count)
                    else:
                        self._follow_action(moves, (step, state), here, count)
        if added:
            self._tally(subkey(key, Purpose.REWARDS), added)

    def _follow_action(self, moves: Multinomial, place: tuple[Value, Value], here: Value, count: _Count) -> None:
        """Split a state's episodes over the outcomes of each lane's one action, in a single draw for all lanes."""
        code, (step, state), length = self._code, place, functools.partial(self._estimates.length, place[0])
        chosen, longest = self._policy[place], code.variable(1, INT, width=1)
        for action in code.unrolled(self._actions):
            with code.when(chosen == action):
                longest.value = maximum(longest.value, length((state, action)))
        for slot in code.loop(longest.value):
            moves.chances[slot] = 0
        for action in code.unrolled(self._actions):
            with code.when(taken := chosen == action):
                for slot in code.loop(length((state, action))):
                    chance = self._at(step).probability[state, action, slot]
                    moves.chances[slot] = where(taken, chance, moves.chances[slot])
        moves.split(state, here, longest.value)
        for action in code.unrolled(self._actions):
            with code.when(taken := chosen == action):
                for slot in code.loop(length((state, action))):
                    count(step, (state, action, slot), where(taken, moves.shares[slot], 0))

    def _split_over_actions(
        self, actions: Multinomial, moves: Multinomial, place: tuple[Value, Value], here: Value, count: _Count
    ) -> None:
        code, (step, state) = self._code, place
        for action in code.loop(self._actions):
            actions.chances[action] = self._policy[*place, action]
        actions.split(state, here, self._actions)
        for action in code.loop(self._actions):
            length = self._estimates.length(step, (state, action))
            for slot in code.loop(length):
                moves.chances[slot] = self._at(step).probability[state, action, slot]
            moves.split(state * self._actions + action, actions.shares[action], length)
            for slot in code.loop(length):
                count(step, (state, action, slot), moves.shares[slot])

    def _tally(self, key: Key, added: Buffer) -> None:
        """Draw the rewards of the transitions that were added."""
        code, entries = self._code, math.prod(self._lists.shape)
        for layer, state, action in code.grid(self._layers, self._states, self._actions):
            for slot in code.loop(self._estimates.length(layer, (state, action))):
                with code.when((trials := added[layer, state, action, slot]) > 0):
                    position = layer * entries + self._lists.entry((state, action), slot)
                    if self._tables.law is Bernoulli:
                        reward = self._at(layer).reward[state, action, slot]
                        tallies = [binomial(code, key, position, trials, reward, 1 - reward)]
                    else:
                        tallies = normal_tallies(code, key, position, trials)
                    self._estimates.tally(layer, (state, action, slot), tallies)

    def _reachable(self) -> Iterator[tuple[Value, Value]]:
        return ((step, state) for step in self._code.loop(self._horizon) for state in self._states_at(step))

    def _at(self, step: Value) -> Tables[Buffer]:
        return self._tables.at_step(step, Buffer.row)

    def _begin(self, starts: Buffer) -> None:
        for state in self._code.loop(self._states):
            self._here[0, state], self._here[1, state] = starts[state], 0

    def _leave(self, step: Value, state: Value) -> Value:
        here = self._here[step & 1, state]
        self._here[step & 1, state] = 0
        return here

    def _arrive(self, step: Value, outcome: tuple[Index, ...], flow: Value) -> None:
        self._here[(step + 1) & 1, self._at(step).successor[outcome]] += flow

    def _chance(self, step: Value, state: Value, action: Index) -> Value:
        if self._is_random:
            return self._policy[step, state, action]
        return (self._policy[step, state] == action).astype(np.float64)

    def _layer(self, step: Value) -> Index:
        return step if self._layers > 1 else 0
