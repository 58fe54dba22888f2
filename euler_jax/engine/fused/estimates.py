"""A tile's counts, and what follows from them. It is worked out again only for the pairs that were played."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax

from euler_jax.compiler.code import Buffer, Code, Index
from euler_jax.compiler.scope import Scope, inline
from euler_jax.compiler.values import INT, Operand, Value, maximum, where
from euler_jax.engine.fused.formulas import PAIR, Formulas


class Estimates:
    """The empirical model. Its tables have a leading axis of layers: one for each step, or one in all if pooled.

    Attributes:
        counts: Those that the kernel adds to, with an axis of steps or of length 1.
        frequency, visits: p_hat on the outcome lists, and n.
        arrivals: The episodes that were in each state after each step, if the formulas ask.
    """

    def __init__(
        self,
        code: Code,
        formulas: Formulas,
        tables: Any,
        runs: Any,
        constants: Scope,
        unheard: Callable[..., Value | None],
    ) -> None:
        self._code, self._tables, self._unheard, graph = code, tables, unheard, formulas.graph
        counts, self._by_step = runs.counts, runs.records.by_step
        horizon, floats, whole = tables.gaps.shape[0], tables.probability.dtype, counts.outcomes.dtype
        states, actions, outcomes = tables.successor.shape[-3:]
        self._per_step, self._layered = formulas.per_step, formulas.per_step and not formulas.pools_steps
        self._pairs = pairs = (horizon if self._layered else 1, states, actions)

        self.counts = self._used = counts if self._per_step else jax.tree.map(lambda t: t.reshape(1, *t.shape), counts)
        self._pools = self._per_step and not self._layered
        if self._pools:
            self._used = jax.tree.map(lambda table: code.scratch(whole, 1, *table.shape[1:]), counts)
        self.arrivals = code.scratch(whole, horizon, states + 1) if graph.uses("arrivals") else None
        self._lengths = code.owned(INT, horizon if tables.stage_dependent else 1, states, actions, axis=1, width=1)
        self.frequency, self.visits = code.owned(floats, *pairs, outcomes, axis=1), code.owned(floats, *pairs, axis=1)

        # What also changes with the episode is worth keeping only if all steps share it.
        kept = graph.frontier([*constants.known, *PAIR, *["episode"] * (not self._layered)], having=PAIR)
        self._prepared = {node: code.owned(graph.nodes[node].dtype, *pairs, axis=1) for node in kept}
        self._played = None if graph.uses("episode", kept) else code.scratch(bool, *pairs, width=1)
        self._moves = self._rewards = self._used
        self._recount()

    def read_from(self, *, moves: Any, rewards: Any) -> None:
        """Estimate from counts that the caller keeps. It must then say when a pair's have `changed`."""
        self._moves, self._rewards = moves, rewards

    def layer(self, step: Index) -> Index:
        return step if self._layered else 0

    def length(self, step: Index, pair: tuple[Index, Index]) -> Value:
        """How many of a pair's outcomes can happen in some lane. The rest are padding."""
        return self._lengths[step if self._tables.stage_dependent else 0, *pair]

    def prepared(self, pair: tuple[Index, ...]) -> dict[int, Value]:
        """The nodes of the agent's graph that are kept for a pair, given as (layer, state, action)."""
        return {node: table[pair] for node, table in self._prepared.items()}

    def own_visits(self, pair: tuple[Index, ...], lane: Index | None = None) -> Value:
        """n, as the agent counts it: for one step alone if it counts per step, even where it pools its estimates."""
        outcomes = _in(self.counts.outcomes, lane)
        total = self._code.variable(0, outcomes.dtype, width=None if lane is None else 1)
        for slot in self._code.each(outcomes.shape[-1]):
            total.value += outcomes[*pair, slot]
        return total.value

    def heard(self, table: Buffer, pair: tuple[Index, ...], *slot: Index) -> Value:
        """An entry of a table of counts, as the agent has seen it."""
        unheard = self._unheard(*pair[:2])
        return table[*pair, *slot] if unheard is None else where(unheard, 0, table[*pair, *slot])

    def changed(self, pair: tuple[Index, ...]) -> None:
        if self._played:
            self._played[pair] = True

    def count(self, step: Index, outcome: tuple[Index, ...], times: Operand, lane: Index | None = None) -> None:
        """Count an outcome (state, action, slot), in one lane or in all."""
        self._add(lambda counts: counts.outcomes, step, outcome, times, lane)
        self._arrive(step, outcome, times, lane)
        if self._by_step:
            _in(self._by_step.outcomes, lane)[step, *outcome] += times
        if self._moves is self._used:
            self.changed((self.layer(step), *outcome[:2]))

    def tally(
        self, step: Index, outcome: tuple[Index, ...], amounts: Sequence[Value], lane: Index | None = None
    ) -> None:
        """Add to the tallies of an outcome that has been counted."""
        where = outcome if self._tables.law.by_outcome else outcome[:2]
        for number, amount in enumerate(amounts):
            self._add(lambda counts, number=number: counts.tallies[number], step, where, amount, lane)
            if self._by_step and self._by_step.tallies:
                _in(self._by_step.tallies[number], lane)[step, *where] += amount

    def refresh(self, scope: Scope) -> None:
        """Bring the model up to date with the counts."""
        for pair in self.each_pair():
            with self._code.when(self._played[pair] if self._played else True):
                inner = scope.given(**dict(zip(PAIR, self.estimate(pair), strict=True)))
                for node, table in self._prepared.items():
                    table[pair] = inner.node(node)
                if self._played:
                    self._played[pair] = False

    def estimate(self, pair: tuple[Index, ...]) -> tuple[Value, Value, Value]:
        """Set a pair's frequencies, and give its `PAIR`."""
        self.visits[pair], frequency = self._frequencies(self._moves, pair)
        for slot in self._code.each(self.frequency.shape[-1]):
            self.frequency[*pair, slot] = frequency(slot)
        if self._rewards is self._moves:
            return self.visits[pair], *self._reward_moments(pair, lambda slot: self.frequency[*pair, slot])
        return self.visits[pair], *self._reward_moments(pair, self._frequencies(self._rewards, pair)[1])

    def each_pair(self, layers: int | None = None) -> Iterator[tuple[Index, Index, Index]]:
        code, (_, states, actions) = self._code, self._pairs
        count = layers or self._pairs[0]
        steps = code.loop(count) if count > 1 else [0]
        return (
            (step, state, action) for step in steps for state in code.across(states) for action in code.within(actions)
        )

    def _total(self, counts: Any, pair: tuple[Index, ...]) -> Value:
        outcomes = counts.outcomes
        return self._code.total(outcomes.shape[-1], lambda slot: self.heard(outcomes, pair, slot), outcomes.dtype)

    def _frequencies(self, counts: Any, pair: tuple[Index, ...]) -> tuple[Value, Callable[[Index], Value]]:
        visits = self._total(counts, pair).astype(floats := self.frequency.dtype)
        divisor = maximum(visits, 1)
        return visits, lambda slot: self.heard(counts.outcomes, pair, slot).astype(floats) / divisor

    def _reward_moments(self, pair: tuple[Index, ...], frequency: Callable[[Index], Value]) -> tuple[Value, Value]:
        """The same sums as `scan.estimates.estimate`. What the reward's law does not use is not compiled."""
        code, tables, floats = self._code, self._tables.at_step(pair[0], Buffer.row), self.frequency.dtype
        slots, (counts, tallies), law = tables.successor.shape[-1], self._rewards, tables.law
        visits = (whole := self._total(self._rewards, pair)).astype(floats)
        base = tables.reward[*pair[1:], 0]

        def offset(slot: Index) -> Value:
            return tables.reward[*pair[1:], slot] - base

        def square(slot: Index) -> Value:
            deviation = offset(slot) - shift
            return frequency(slot) * (deviation * deviation)

        def terms(slot: Index) -> list[Value]:
            known = self.heard(counts, pair, slot), offset(slot) - shift, tables.parameter[*pair[1:], slot]
            return inline(law.terms, *known, *(self.heard(tally, pair, slot) for tally in tallies))

        shift = code.total(slots, lambda slot: frequency(slot) * offset(slot), floats)
        mean, variance = where(visits > 0, base + shift, 0), code.total(slots, square, floats)
        sums = (
            code.sums(slots, terms, floats, law.tallies) if law.by_outcome else [self.heard(t, pair) for t in tallies]
        )
        return inline(law.moments, mean, variance, whole, maximum(visits, 1), *sums)

    def _add(
        self, table: Callable[[Any], Buffer], step: Index, index: tuple[Index, ...], amount: Operand, lane: Index | None
    ) -> None:
        _in(table(self.counts), lane)[step if self._per_step else 0, *index] += amount
        if self._pools:
            _in(table(self._used), lane)[0, *index] += amount

    def _arrive(self, step: Index, outcome: tuple[Index, ...], times: Operand, lane: Index | None) -> None:
        if self.arrivals:
            successor = _in(self._tables.at_step(step, Buffer.row).successor, lane)[outcome]
            unheard = self._unheard(step, outcome[0], lane)
            _in(self.arrivals, lane)[step, successor] += times if unheard is None else (~unheard).astype(INT) * times

    def _recount(self) -> None:
        """Start from the counts alone, so that where a call ends changes no number."""
        code = self._code
        for place in self.each_pair(self._lengths.shape[0]):
            probability = self._tables.at_step(place[0], Buffer.row).probability
            self._lengths[place] = 1
            for slot in code.loop(probability.shape[-1]):
                with code.when(probability[*place[1:], slot] > 0):
                    self._lengths[place] = slot + 1
        if self._played:
            self._played.fill(True)
        pooled = list(zip(*map(jax.tree.leaves, (self._used, self.counts)), strict=True)) * self._pools
        for table in filter(None, [self.arrivals, *(used for used, _ in pooled)]):
            table.fill(0)
        with code.alone():
            for used, counted in pooled:
                for step, *index in code.grid(*counted.shape):
                    used[0, *index] += counted[step, *index]
            for step, *outcome in code.grid(*self.counts.outcomes.shape) if self.arrivals else ():
                self._arrive(step, tuple(outcome), self.counts.outcomes[step, *outcome], None)


def _in(table: Buffer, lane: Index | None) -> Buffer:
    return table if lane is None else table.lane(lane)
