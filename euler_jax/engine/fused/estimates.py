"""A tile's counts, and the empirical model that follows from them (Algorithm 1, line 6)."""

import math
from collections.abc import Callable, Iterator, Sequence

import jax

from euler_jax.compiler.code import Buffer, Code, Index
from euler_jax.compiler.scope import Scope, inline
from euler_jax.compiler.values import INT, Operand, Value, maximum, where
from euler_jax.engine import rules
from euler_jax.engine.fused.formulas import PAIR, Formulas
from euler_jax.engine.fused.lists import Lists, Pair
from euler_jax.engine.state import Counts, Runs
from euler_jax.engine.tables import Tables

LayerPair = tuple[Index, Index, Index]  # a layer, a state and an action


class Estimates:
    """The empirical model. A pair's estimates are worked out again only after it has been played.

    The tables have a leading axis of layers: one for each step, or one in all if the steps are pooled.

    Attributes:
        counts: The counts that the kernel adds to, with an axis of steps or of length 1.
        frequency, visits: p_hat on the outcome lists, and n.
        arrivals: The episodes that were in each state after each step, if the formulas ask.
    """

    def __init__(
        self,
        code: Code,
        formulas: Formulas,
        tables: Tables[Buffer],
        lists: Lists,
        runs: Runs[Buffer],
        constants: Scope,
        is_past_end: Callable[..., Value | None],
    ) -> None:
        self._code, self._tables, self._lists, self._is_past_end = code, tables, lists, is_past_end
        self._per_step, self._known_rewards = formulas.per_step, formulas.known_rewards
        self._is_layered = formulas.per_step and not formulas.pools_steps
        self._pools = formulas.per_step and formulas.pools_steps
        horizon, states, actions = tables.gaps.shape
        floats, whole, graph = tables.probability.dtype, runs.counts.outcomes.dtype, formulas.graph
        self._pairs = pairs = (horizon if self._is_layered else 1, states, actions)

        counts = runs.counts if self._per_step else jax.tree.map(lambda t: t.reshape(1, *t.shape), runs.counts)
        self.counts = self._used = self.indexed(counts)
        if self._pools:
            self._used = self.indexed(jax.tree.map(lambda table: code.scratch(whole, 1, *table.shape[1:]), counts))
        self._by_step = runs.records.by_step and self.indexed(runs.records.by_step)
        self.arrivals = code.scratch(whole, horizon, states + 1) if graph.uses("arrivals") else None
        self._lengths = code.thread_owned(
            INT, horizon if tables.stage_dependent else 1, states, actions, axis=1, width=1
        )
        self.visits = code.thread_owned(floats, *pairs, axis=1)
        if lists.is_ragged:
            self.frequency = lists.indexed(code.scratch(floats, pairs[0], *lists.shape))
        else:
            self.frequency = code.thread_owned(floats, *pairs, lists.widest, axis=1)

        # What also changes with the episode is worth keeping only if all steps share it.
        kept = graph.frontier([*constants.known, *PAIR, *([] if self._is_layered else ["episode"])], having=PAIR)
        self._prepared = {node: code.thread_owned(graph.nodes[node].dtype, *pairs, axis=1) for node in kept}
        self._is_stale = None if graph.uses("episode", kept) else code.scratch(bool, *pairs, width=1)
        self._moves = self._rewards = self._used
        self._rebuild()

    def indexed(self, counts: Counts[Buffer]) -> Counts[Buffer]:
        """Make counts take (state, action, slot) as indices, whatever the layout of the lists."""
        return self._lists.indexed_counts(counts, tallies_by_outcome=self._tables.law.by_outcome)

    def read_from(self, *, moves: Counts[Buffer], rewards: Counts[Buffer]) -> None:
        """Estimate from counts that the caller freezes at powers of two. It must say when a pair's have `changed`."""
        self._moves, self._rewards = moves, rewards

    def layer(self, step: Index) -> Index:
        return step if self._is_layered else 0

    def length(self, step: Index, pair: Pair) -> Value:
        """Return how many of a pair's outcomes can happen in some lane. The rest are padding."""
        return self._lengths[step if self._tables.stage_dependent else 0, *pair]

    def prepared(self, pair: LayerPair) -> dict[int, Value]:
        """Return the nodes of the agent's graph that are kept for a pair."""
        return {node: table[pair] for node, table in self._prepared.items()}

    def own_visits(self, pair: LayerPair, lane: Index | None = None) -> Value:
        """Return n as the agent counts it: at one step if it counts per step, even where it pools its estimates."""
        outcomes = _in_lane(self.counts.outcomes, lane)
        total = self._code.variable(0, outcomes.dtype, width=None if lane is None else 1)
        for slot in self._code.unrolled(self._lists.slots(pair[1:])):
            total.value += outcomes[*pair, slot]
        return total.value

    def seen(self, table: Buffer, pair: LayerPair, *slot: Index) -> Value:
        """Return an entry of a table of counts, or 0 if the agent does not see the steps played from that state."""
        hidden = self._is_past_end(*pair[:2])
        return table[*pair, *slot] if hidden is None else where(hidden, 0, table[*pair, *slot])

    def changed(self, pair: LayerPair) -> None:
        """Mark a pair's estimates as out of date."""
        if self._is_stale:
            self._is_stale[pair] = True

    def count(self, step: Index, outcome: tuple[Index, ...], times: Operand, lane: Index | None = None) -> None:
        """Count an outcome (state, action, slot), in one lane or in all."""
        for counts, layer in self._destinations(step):
            _in_lane(counts.outcomes, lane)[layer, *outcome] += times
        self._arrive(step, outcome, times, lane)
        if self._moves is self._used:
            self.changed((self.layer(step), outcome[0], outcome[1]))

    def tally(
        self, step: Index, outcome: tuple[Index, ...], amounts: Sequence[Value], lane: Index | None = None
    ) -> None:
        """Add to the reward tallies of an outcome that has been counted."""
        index = outcome if self._tables.law.by_outcome else outcome[:2]
        for counts, layer in self._destinations(step):
            for table, amount in zip(counts.tallies, amounts, strict=False):  # leaping records no tallies by step
                _in_lane(table, lane)[layer, *index] += amount

    def refresh(self, scope: Scope, states_at: Callable[[Index], Iterator[Value]]) -> None:
        """Bring the model up to date with the counts. A layer of one step needs only the states planned there."""
        for pair in self.each_pair(states_at=states_at if self._is_layered else None):
            with self._code.when(self._is_stale[pair] if self._is_stale else True):
                inner = scope.given(**dict(zip(PAIR, self.estimate(pair), strict=True)))
                for node, table in self._prepared.items():
                    table[pair] = inner.node(node)
                if self._is_stale:
                    self._is_stale[pair] = False

    def estimate(self, pair: LayerPair) -> tuple[Value, Value, Value]:
        """Set a pair's frequencies, and return its visits and the mean and variance of its rewards."""
        self.visits[pair], frequency = self._frequencies(self._moves, pair)
        if self._moves is not self._used:
            self.visits[pair] = inline(rules.round_down_to_power_of_two, self.visits[pair])
        for slot in self._code.unrolled(self._lists.slots(pair[1:])):
            self.frequency[*pair, slot] = frequency(slot)
        if self._known_rewards:
            probability = self._tables.at_step(pair[0], Buffer.row).probability
            base, shift, _ = self._reward_offsets(pair, lambda slot: probability[*pair[1:], slot])
            return self.visits[pair], base + shift, self._code.constant(0, self.visits.dtype)
        if self._rewards is self._moves:
            return self.visits[pair], *self._reward_moments(pair, lambda slot: self.frequency[*pair, slot])
        return self.visits[pair], *self._reward_moments(pair, self._frequencies(self._rewards, pair)[1])

    def each_pair(
        self, layers: int | None = None, states_at: Callable[[Index], Iterator[Value]] | None = None
    ) -> Iterator[LayerPair]:
        """Loop over the pairs of every layer."""
        code, (own_layers, states, actions) = self._code, self._pairs
        for layer in code.loop(layers or own_layers) if (layers or own_layers) > 1 else [0]:
            for state in states_at(layer) if states_at else code.parallel_for(states):
                for action in code.owned_loop(actions):
                    yield layer, state, action

    def _destinations(self, step: Index) -> list[tuple[Counts[Buffer], Index]]:
        """Return every set of counts that a step is added to, each with its layer."""
        destinations = [(self.counts, step if self._per_step else 0)]
        if self._pools:
            destinations.append((self._used, 0))
        if self._by_step:
            destinations.append((self._by_step, step))
        return destinations

    def total(self, counts: Counts[Buffer], pair: LayerPair) -> Value:
        """Return a pair's visits in these counts."""
        outcomes = counts.outcomes
        return self._code.total(self._lists.slots(pair[1:]), lambda j: self.seen(outcomes, pair, j), outcomes.dtype)

    def _frequencies(self, counts: Counts[Buffer], pair: LayerPair) -> tuple[Value, Callable[[Index], Value]]:
        floats = self.frequency.dtype
        visits = self.total(counts, pair).astype(floats)
        divisor = maximum(visits, 1)
        return visits, lambda slot: self.seen(counts.outcomes, pair, slot).astype(floats) / divisor

    def _reward_offsets(
        self, pair: LayerPair, weight: Callable[[Index], Value]
    ) -> tuple[Value, Value, Callable[[Index], Value]]:
        """Return the first outcome's reward, the mean offset from it, and each outcome's offset.

        The offsets are exactly 0 when all outcomes pay alike, so that equal pairs stay tied.
        """
        reward = self._tables.at_step(pair[0], Buffer.row).reward
        base = reward[*pair[1:], 0]

        def offset(slot: Index) -> Value:
            return reward[*pair[1:], slot] - base

        shift = self._code.total(self._lists.slots(pair[1:]), lambda slot: weight(slot) * offset(slot), base.dtype)
        return base, shift, offset

    def _reward_moments(self, pair: LayerPair, frequency: Callable[[Index], Value]) -> tuple[Value, Value]:
        """Take the same sums as the JAX backend. Those that the reward's law does not use are not compiled."""
        code, tables, floats = self._code, self._tables.at_step(pair[0], Buffer.row), self.frequency.dtype
        slots, (counts, tallies), law = self._lists.slots(pair[1:]), self._rewards, tables.law
        whole_visits = self.total(self._rewards, pair)
        visits = whole_visits.astype(floats)
        base, shift, offset = self._reward_offsets(pair, frequency)

        def square(slot: Index) -> Value:
            deviation = offset(slot) - shift
            return frequency(slot) * (deviation * deviation)

        def terms(slot: Index) -> list[Value]:
            assert tables.parameter
            known = self.seen(counts, pair, slot), offset(slot) - shift, tables.parameter[*pair[1:], slot]
            return inline(law.terms, *known, *(self.seen(tally, pair, slot) for tally in tallies))

        mean, variance = where(visits > 0, base + shift, 0), code.total(slots, square, floats)
        sums = code.sums(slots, terms, floats, law.tallies) if law.by_outcome else [self.seen(t, pair) for t in tallies]
        return inline(law.moments, mean, variance, whole_visits, maximum(visits, 1), *sums)

    def _arrive(self, step: Index, outcome: tuple[Index, ...], times: Operand, lane: Index | None) -> None:
        if not self.arrivals:
            return
        successor = _in_lane(self._tables.at_step(step, Buffer.row).successor, lane)[outcome]
        hidden = self._is_past_end(step, outcome[0], lane)
        _in_lane(self.arrivals, lane)[step, successor] += times if hidden is None else (~hidden).astype(INT) * times

    def _rebuild(self) -> None:
        """Derive everything from the counts alone, so that no result depends on where a call ends."""
        code, (_, states, actions) = self._code, self._pairs
        for layer, state, action in self.each_pair(self._lengths.shape[0]):
            probability = self._tables.at_step(layer, Buffer.row).probability
            self._lengths[layer, state, action] = 1
            for slot in code.loop(self._lists.slots((state, action))):
                with code.when(probability[state, action, slot] > 0):
                    self._lengths[layer, state, action] = slot + 1
        if self._is_stale:
            self._is_stale.fill(True)
        if self._pools:
            for pooled, by_step in zip(jax.tree.leaves(self._used), jax.tree.leaves(self.counts), strict=True):
                _sum_steps(by_step, pooled)
        if self.arrivals:
            self.arrivals.fill(0)
            with code.single_thread():
                for step, state, action in code.grid(self.counts.outcomes.shape[0], states, actions):
                    for slot in code.loop(self._lists.slots((state, action))):
                        outcome = state, action, slot
                        self._arrive(step, outcome, self.counts.outcomes[step, *outcome], None)


def _sum_steps(by_step: Buffer, pooled: Buffer) -> None:
    steps, size = by_step.shape[0], math.prod(pooled.shape)
    by_step, pooled = by_step.reshape(steps, size), pooled.reshape(size)
    for index in pooled.code.parallel_for(size):
        pooled[index] = pooled.code.total(steps, lambda step, index=index: by_step[step, index], pooled.dtype)


def _in_lane(table: Buffer, lane: Index | None) -> Buffer:
    return table if lane is None else table.lane(lane)
