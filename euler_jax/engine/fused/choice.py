"""Choosing a state's action from the bounds of each (Algorithm 1, lines 10 and 11)."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from euler_jax.compiler.code import Code, Index
from euler_jax.compiler.scope import Scope, inline
from euler_jax.compiler.values import INT, Value, maximum, minimum, where
from euler_jax.engine import rules
from euler_jax.engine.fused.formulas import Formulas


class ActionValue(NamedTuple):
    """The values of an action, or of a state under the policy.

    Attributes:
        regret: The true regret from here on.
        visits: The fewest visits of a pair that is played here.
        carried: The agent's further values.
        rank: What breaks an action's ties, if the agent says. The lowest wins.
    """

    upper: Value
    lower: Value
    regret: Value
    visits: Value
    carried: tuple[Value, ...] = ()
    rank: Value | None = None

    @property
    def numbers(self) -> tuple[Value, ...]:
        """All but the rank, as a flat tuple."""
        return self.upper, self.lower, self.regret, self.visits, *self.carried

    @classmethod
    def of(cls, numbers: Sequence[Value]) -> "ActionValue":
        """Invert `numbers`."""
        upper, lower, regret, visits, *carried = numbers
        return cls(upper, lower, regret, visits, tuple(carried))


_ActionValues = Callable[[Index], ActionValue]
_ByAction = Callable[[Index], Value]


class Choice:
    """Writes the choice of an action at each state.

    Attributes:
        policy: Actions [horizon, states], or their probabilities [horizon, states, actions].
    """

    def __init__(self, code: Code, formulas: Formulas, floats: np.dtype) -> None:
        self._code, self._formulas, self._floats, self._actions = code, formulas, floats, formulas.shape.actions
        table = formulas.shape.horizon, formulas.shape.states
        self.policy = code.scratch(floats, *table, self._actions) if formulas.is_random else code.scratch(INT, *table)
        self._values = [code.thread_local(floats, self._actions) for _ in range(4 + len(formulas.carried))]

    def decide(
        self,
        place: tuple[Value, Value],
        scope: Scope,
        value: _ActionValues,
        tie_draw: _ByAction,
        is_available: _ByAction | None,
    ) -> ActionValue:
        """Set the policy at a (step, state), and return that state's clipped values.

        `value` is called once for each action. `is_available` is None if the state has every action.
        """
        formulas, cap = self._formulas, scope["cap"]

        def clipped(best: ActionValue) -> ActionValue:
            upper, lower = (inline(rules.clip, bound, scope["floor"], cap) for bound in (best.upper, best.lower))
            return best._replace(upper=upper, lower=lower)

        if not formulas.is_random:
            best, self.policy[place] = self._best(value, cap, tie_draw, is_available)
            return clipped(best)
        for action in self._code.unrolled(self._actions):
            for table, number in zip(self._values, value(action).numbers, strict=True):
                table[action] = number
        if formulas.tie_break == "shared":
            best = self._share(place, lambda action: clipped(self._stored(action)), is_available)
        else:
            best, chosen = self._best(self._stored, cap, tie_draw, is_available)
            for action in self._code.unrolled(self._actions):
                self.policy[*place, action] = (chosen == action).astype(self._floats)

        def weighted_regret(action: Index) -> Value:
            if formulas.explores:
                chance = inline(rules.explore, self.policy[*place, action], scope["exploration"], count)
                self.policy[*place, action] = where(is_available(action), chance, 0) if is_available else chance
            return self.policy[*place, action] * self._stored(action).regret

        count = self._actions
        if is_available:
            count = self._code.total(count, lambda action: is_available(action).astype(self._floats), self._floats)
        return clipped(best)._replace(regret=self._code.total(self._actions, weighted_regret, self._floats))

    def _stored(self, action: Index) -> ActionValue:
        return ActionValue.of([table[action] for table in self._values])

    def _best(
        self, value: _ActionValues, cap: Value, tie_draw: _ByAction, is_available: _ByAction | None
    ) -> tuple[ActionValue, Value]:
        """Find the action with the highest score, and among those the lowest rank."""
        code, rule = self._code, self._formulas.tie_break
        best = [code.variable(0, self._floats) for _ in self._values]
        chosen, best_rank = code.variable(-1, INT), code.variable(0, INT if rule == "random" else self._floats)
        for action in code.unrolled(self._actions):
            candidate = value(action)
            candidate = candidate._replace(upper=inline(rules.score, candidate.upper, cap, rule))
            rank = inline(rules.random_rank, tie_draw(action), self._actions) if rule == "random" else candidate.rank
            ranks = () if rank is None else (rank, best_rank.value)
            wins = inline(rules.beats, candidate.upper, best[0].value, *ranks)
            wins = is_available(action) & ((chosen.value < 0) | wins) if is_available else (action == 0) | wins
            if ranks:
                best_rank.value = where(wins, *ranks)
            for variable, number in zip((*best, chosen), (*candidate.numbers, action), strict=True):
                variable.value = where(wins, number, variable.value)
        return ActionValue.of([variable.value for variable in best]), chosen.value

    def _share(self, place: tuple[Value, Value], value: _ActionValues, is_available: _ByAction | None) -> ActionValue:
        """Give equal probabilities to all the best actions. Their regret is left to the caller."""
        code, floats = self._code, self._floats
        highest, fewest = code.variable(-math.inf, floats), code.variable(math.inf, floats)
        for action in code.unrolled(self._actions):
            higher = maximum(highest.value, value(action).upper)
            highest.value = where(is_available(action) if is_available else True, higher, highest.value)

        def is_tied(action: Index) -> Value:
            return (value(action).upper == highest.value) & (is_available(action) if is_available else True)

        def terms(action: Index) -> list[Value]:
            own, tied = value(action), is_tied(action)
            fewest.value = minimum(fewest.value, where(tied, own.visits, math.inf))
            return [tied.astype(floats), *(where(tied, number, 0) for number in (own.lower, *own.carried))]

        count, *totals = code.sums(self._actions, terms, floats, 2 + len(self._formulas.carried))
        for action in code.unrolled(self._actions):
            self.policy[*place, action] = where(is_tied(action), 1 / count, 0)
        lower, *carried = (total / count for total in totals)
        return ActionValue(highest.value, lower, code.constant(math.nan, floats), fewest.value, tuple(carried))
