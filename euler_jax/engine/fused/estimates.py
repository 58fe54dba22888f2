"""A tile's counts, and what follows from them. It is worked out again only for the pairs that were played."""

from typing import Any

from euler_jax.compiler.code import Buffer, Code, Index
from euler_jax.compiler.scope import Scope, inline
from euler_jax.compiler.values import INT, Operand, Value, maximum, where
from euler_jax.engine import rules
from euler_jax.engine.fused.formulas import PAIR, Formulas


class Estimates:
    """The empirical model. Its tables have a leading axis of layers: one for each step, or one in all if pooled.

    Attributes:
        length: How many of each pair's outcomes can happen in some lane. The rest are padding.
        frequency, visits: p_hat on the outcome lists, and n.
        arrivals: The episodes that were in each state after each step, if the formulas ask.
    """

    def __init__(self, code: Code, formulas: Formulas, tables: Any, counts: Any, constants: Scope) -> None:
        self._code, self._tables, graph = code, tables, formulas.graph
        horizon, floats, whole = tables.gaps.shape[0], tables.probability.dtype, counts.outcomes.dtype
        states, actions, outcomes = tables.successor.shape
        self._per_step, self._layered = formulas.per_step, formulas.per_step and not formulas.pools_steps
        counted = (horizon if self._per_step else 1, states, actions)
        self._pairs = pairs = (horizon if self._layered else 1, states, actions)

        self._outcomes = self._used_outcomes = counts.outcomes.reshape(*counted, outcomes)
        self._wins = self._used_wins = counts.wins and counts.wins.reshape(*counted)
        self._pools = self._per_step and not self._layered
        if self._pools:
            self._used_outcomes = code.scratch(whole, *pairs, outcomes)
            self._used_wins = counts.wins and code.scratch(whole, *pairs)
        self.arrivals = code.scratch(whole, horizon, states) if graph.uses("arrivals") else None
        self.length = code.owned(INT, states, actions, axis=0, width=1)
        self.frequency, self.visits = code.owned(floats, *pairs, outcomes, axis=1), code.owned(floats, *pairs, axis=1)

        # What also changes with the episode is worth keeping only if all steps share it.
        kept = graph.frontier([*constants.known, *PAIR, *["episode"] * (not self._layered)], having=PAIR)
        self._prepared = {node: code.owned(graph.nodes[node].dtype, *pairs, axis=1) for node in kept}
        self._played = None if graph.uses("episode", kept) else code.scratch(bool, *pairs, width=1)
        self._recount()

    def layer(self, step: Index) -> Index:
        return step if self._layered else 0

    def prepared(self, pair: tuple[Index, ...]) -> dict[int, Value]:
        """The nodes of the agent's graph that are kept for a pair, given as (layer, state, action)."""
        return {node: table[pair] for node, table in self._prepared.items()}

    def own_visits(self, pair: tuple[Index, ...]) -> Value:
        """n, as the agent counts it: for one step alone if it counts per step, even where it pools its estimates."""
        slots = self._outcomes.shape[-1]
        return self._code.total(slots, lambda slot: self._outcomes[*pair, slot], self._outcomes.dtype)

    def count(self, step: Index, outcome: tuple[Index, ...], times: Operand, lane: Index | None = None) -> None:
        """Count an outcome (state, action, slot), in one lane or in all."""
        _add(self._outcomes, (step if self._per_step else 0, *outcome), times, lane)
        self._note(step, outcome, times, lane)
        if self._played:
            self._played[self.layer(step), *outcome[:2]] = True

    def count_wins(self, step: Index, pair: tuple[Index, ...], wins: Value, lane: Index | None = None) -> None:
        _add(self._wins, (step if self._per_step else 0, *pair), wins, lane)
        if self._pools:
            _add(self._used_wins, (0, *pair), wins, lane)

    def refresh(self, scope: Scope) -> None:
        """Bring the model up to date with the counts."""
        code, (layers, states, actions) = self._code, self._pairs
        steps = code.loop(layers) if layers > 1 else [0]
        for pair in ((t, s, a) for t in steps for s in code.across(states) for a in code.within(actions)):
            with code.when(self._played[pair] if self._played else True):
                inner = scope.given(**dict(zip(PAIR, self._estimate(pair), strict=True)))
                for node, table in self._prepared.items():
                    table[pair] = inner.node(node)
                if self._played:
                    self._played[pair] = False

    def _estimate(self, pair: tuple[Index, ...]) -> tuple[Value, Value, Value]:
        """The same sums as `scan.estimates.estimate`."""
        code, tables, floats = self._code, self._tables, self.frequency.dtype
        slots, counts = tables.successor.shape[-1], self._used_outcomes
        whole = code.total(slots, lambda slot: counts[*pair, slot], counts.dtype)
        self.visits[pair] = visits = whole.astype(floats)
        divisor = maximum(visits, 1)
        for slot in code.each(slots):
            self.frequency[*pair, slot] = counts[*pair, slot].astype(floats) / divisor
        if self._used_wins:
            return visits, *inline(rules.coin_moments, self._used_wins[pair], whole, divisor)
        base = tables.reward[*pair[1:], 0]

        def offset(slot: Index) -> Value:
            return tables.reward[*pair[1:], slot] - base

        def square(slot: Index) -> Value:
            deviation = offset(slot) - shift
            return self.frequency[*pair, slot] * (deviation * deviation)

        shift = code.total(slots, lambda slot: self.frequency[*pair, slot] * offset(slot), floats)
        return visits, where(visits > 0, base + shift, 0), code.total(slots, square, floats)

    def _note(self, step: Index, outcome: tuple[Index, ...], times: Operand, lane: Index | None) -> None:
        """Keep the sums over the counts in line with them."""
        if self._pools:
            _add(self._used_outcomes, (0, *outcome), times, lane)
        if self.arrivals:
            successor = self._tables.successor if lane is None else self._tables.successor.lane(lane)
            _add(self.arrivals, (step, successor[outcome]), times, lane)

    def _recount(self) -> None:
        """Start from the counts alone, so that where a call ends changes no number."""
        code, probability = self._code, self._tables.probability
        states, actions, slots = probability.shape
        for pair in ((state, action) for state in code.across(states) for action in code.within(actions)):
            self.length[pair] = 1
            for slot in code.loop(slots):
                with code.when(probability[*pair, slot] > 0):
                    self.length[pair] = slot + 1
        if self._played:
            self._played.fill(True)
        for table in filter(None, [self.arrivals, *[self._used_outcomes, self._used_wins] * self._pools]):
            table.fill(0)
        with code.alone():
            if self._pools or self.arrivals:
                for step, *outcome in code.grid(*self._outcomes.shape):
                    self._note(step, tuple(outcome), self._outcomes[step, *outcome], None)
            if self._pools and self._wins:
                for step, *pair in code.grid(*self._wins.shape):
                    _add(self._used_wins, (0, *pair), self._wins[step, *pair], None)


def _add(table: Buffer, index: tuple[Index, ...], amount: Operand, lane: Index | None) -> None:
    (table if lane is None else table.lane(lane))[index] += amount
