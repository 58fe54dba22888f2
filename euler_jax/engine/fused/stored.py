"""The kernel's planner for count-based agents that store estimates or bounds from one episode to the next."""

from collections.abc import Iterator, Sequence

import jax

from euler_jax.compiler.code import Buffer, Code, Index
from euler_jax.compiler.scope import inline
from euler_jax.compiler.values import Operand, Value, maximum, minimum, where
from euler_jax.engine import rules
from euler_jax.engine.fused.choice import ActionValue
from euler_jax.engine.fused.estimates import LayerPair
from euler_jax.engine.fused.formulas import Formulas
from euler_jax.engine.fused.lists import Pair
from euler_jax.engine.fused.planner import Planner, Step
from euler_jax.engine.state import Counts, Runs, Tile


class StoringPlanner(Planner):
    """Keeps whichever parts of `Stored` the runs have."""

    def __init__(self, code: Code, formulas: Formulas, tile: Tile[Buffer], runs: Runs[Buffer]) -> None:
        super().__init__(code, formulas, tile, runs)
        assert runs.stored
        self._leaps = tile.tolerance is not None
        self._action_values, self._state_values = runs.stored.action_values, runs.stored.state_values
        # What each state's bounds will become if the episode comes there.
        self._tightened = [code.scratch(self._floats, *table.shape) for table in self._state_values or ()]
        self._doubled = [self._by_layer(counts) for counts in (runs.stored.frozen, runs.stored.recent) if counts]
        if self._doubled:
            self.estimates.read_from(moves=self._doubled[0], rewards=self._doubled[1])

    def observe(
        self, step: Value, outcome: tuple[Value, ...], tallies: Sequence[Value], lane: Value, times: Operand
    ) -> None:
        super().observe(step, outcome, tallies, lane, times)
        state, action, _ = outcome
        for stored, tightened in zip(self._state_values or (), self._tightened, strict=True):
            stored.lane(lane)[step, state] = tightened.lane(lane)[step, state]
        if self._doubled:
            pair = self.estimates.layer(step), state, action
            visits = self.estimates.own_visits(pair, lane)
            with self._code.when((visits & (visits - 1) == 0) & (times != 0)):
                self._freeze(pair, True, lane)

    def learn(self, episode: Value) -> None:
        """After a leap, refresh the pairs whose counts have passed a power of two."""
        for pair in self.estimates.each_pair() if self._doubled and self._leaps else ():
            frozen_visits = self.estimates.total(self._doubled[0], pair)
            with self._code.when(is_due := inline(rules.has_doubled, self.estimates.own_visits(pair), frozen_visits)):
                self._freeze(pair, is_due, None)

    def _action_value(self, step: Step, pair: Pair) -> tuple[ActionValue, dict[str, Value]]:
        value, side = super()._action_value(step, pair)
        if not self._action_values:
            return value, side
        self._check_nan(
            where(step.tables.available[pair] != 0, value.upper, 0) if step.tables.available else value.upper
        )
        upper = minimum(minimum(self._action_values[step.t, *pair], step.scope["cap"]), value.upper)
        self._action_values[step.t, *pair] = upper
        return value._replace(upper=upper, rank=-value.upper if self._formulas.tie_break == "unclipped" else None), side

    def _state_value(self, step: Step, state: Value, best: ActionValue) -> ActionValue:
        if self._state_values:
            place, limits = (step.t, state), (step.scope["floor"], step.scope["cap"])
            lower, upper = (inline(rules.clip, table[place], *limits) for table in self._state_values)
            self._check_nan(where(self._formulas.has_lower, best.lower, 0))
            self._tightened[0][place] = maximum(lower, best.lower)
            self._tightened[1][place] = minimum(upper, best.upper)
            best = best._replace(lower=lower, upper=upper)
        return super()._state_value(step, state, best)

    def _freeze(self, pair: LayerPair, is_due: Value | bool, lane: Index | None) -> None:
        """Copy a pair's counts to the frozen ones, and keep what was added since the last copy."""
        for tables in zip(*map(jax.tree.leaves, (self.estimates.counts, *self._doubled)), strict=True):
            now, frozen, recent = (table if lane is None else table.lane(lane) for table in tables)
            for entry in self._entries(now, pair):
                recent[entry] = where(is_due, now[entry] - frozen[entry], recent[entry])
                frozen[entry] = where(is_due, now[entry], frozen[entry])
        self.estimates.changed(pair)

    def _entries(self, table: Buffer, pair: LayerPair) -> Iterator[tuple[Index, ...]]:
        """Loop over a pair's entries in a table of counts, which has one for each outcome or one in all."""
        if len(table.shape) == len(pair):
            yield pair
        else:
            for slot in self._code.loop(self.lists.slots(pair[1:])):
                yield *pair, slot

    def _by_layer(self, counts: Counts[Buffer]) -> Counts[Buffer]:
        if not self._formulas.per_step:
            counts = jax.tree.map(lambda table: table.reshape(1, *table.shape), counts)
        return self.estimates.indexed(counts)
