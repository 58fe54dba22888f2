"""From a state's bounds for each action to its policy."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from euler_jax.compiler.code import Code, Index
from euler_jax.compiler.scope import Scope, inline
from euler_jax.compiler.values import INT, Value, maximum, minimum, where
from euler_jax.engine import rules
from euler_jax.engine.fused.formulas import Formulas


class ActionValue(NamedTuple):
    """Of an action, or of a state under the policy: its bounds, its regret, and the fewest visits of a pair played.

    An action may have a `rank` that breaks its ties, the lowest winning.
    """

    upper: Value
    lower: Value
    regret: Value
    visits: Value
    rank: Value | None = None


_NUMBERS = 4  # in a `ActionValue`, beside its rank
_Worths = Callable[[Index], ActionValue]  # of each action
_Numbers = Callable[[Index], Value]


class Choice:
    """Takes each of a state's actions in turn, and then decides.

    Attributes:
        policy: Actions [horizon, states], or their probabilities [horizon, states, actions].
    """

    def __init__(self, code: Code, formulas: Formulas, floats: np.dtype, shape: tuple[int, int, int]) -> None:
        self._code, self._formulas, self._floats, self._actions = code, formulas, floats, shape[2]
        self.policy = code.scratch(floats, *shape) if formulas.is_random else code.scratch(INT, *shape[:2])
        self._worths = [code.private(floats, self._actions) for _ in range(_NUMBERS)]

    def decide(
        self, place: tuple[Value, Value], scope: Scope, worth: _Worths, draw: _Numbers, offered: _Numbers | None
    ) -> ActionValue:
        """Set the policy at a (step, state).

        `worth` is asked once for each action, `draw` breaks ties, and
        `offered` says which actions the state has, if not all.
        """
        formulas, cap = self._formulas, scope["cap"]

        def clipped(best: ActionValue) -> ActionValue:
            upper, lower = (inline(rules.clip, bound, scope["floor"], cap) for bound in best[:2])
            return best._replace(upper=upper, lower=lower)

        if not formulas.is_random:
            best, self.policy[place] = self._best(worth, cap, draw, offered)
            return clipped(best)
        for action in self._code.each(self._actions):
            for table, value in zip(self._worths, worth(action)[:_NUMBERS], strict=True):
                table[action] = value
        if formulas.tie_break == "shared":
            best = self._share(place, lambda action: clipped(self._stored(action)), offered)
        else:
            best, chosen = self._best(self._stored, cap, draw, offered)
            for action in self._code.each(self._actions):
                self.policy[*place, action] = (chosen == action).astype(self._floats)

        def loss(action: Index) -> Value:
            if formulas.explores:
                chance = inline(rules.explore, self.policy[*place, action], scope["exploration"], count)
                self.policy[*place, action] = where(offered(action), chance, 0) if offered else chance
            return self.policy[*place, action] * self._stored(action).regret

        count = self._actions
        if offered:
            count = self._code.total(count, lambda action: offered(action).astype(self._floats), self._floats)
        return clipped(best)._replace(regret=self._code.total(self._actions, loss, self._floats))

    def _stored(self, action: Index) -> ActionValue:
        return ActionValue(*(table[action] for table in self._worths))

    def _best(self, worth: _Worths, cap: Value, draw: _Numbers, offered: _Numbers | None) -> tuple[ActionValue, Value]:
        """The one action with the highest score, or else the lowest rank."""
        code, rule = self._code, self._formulas.tie_break
        best = [code.variable(0, self._floats) for _ in range(_NUMBERS)]
        chosen, best_rank = code.variable(-1, INT), code.variable(0, INT if rule == "random" else self._floats)
        for action in code.each(self._actions):
            candidate = worth(action)
            candidate = candidate._replace(upper=inline(rules.score, candidate.upper, cap, rule))
            rank = inline(rules.random_rank, draw(action), self._actions) if rule == "random" else candidate.rank
            ranks = () if rank is None else (rank, best_rank.value)
            wins = inline(rules.beats, candidate.upper, best[0].value, *ranks)
            wins = offered(action) & ((chosen.value < 0) | wins) if offered else (action == 0) | wins
            if ranks:
                best_rank.value = where(wins, *ranks)
            for variable, value in zip((*best, chosen), (*candidate[:_NUMBERS], action), strict=True):
                variable.value = where(wins, value, variable.value)
        return ActionValue(*(variable.value for variable in best)), chosen.value

    def _share(self, place: tuple[Value, Value], worth: _Worths, offered: _Numbers | None) -> ActionValue:
        """Give equal chances to all the best actions. Their regret is left to the caller."""
        code, floats = self._code, self._floats
        highest, fewest = code.variable(-math.inf, floats), code.variable(math.inf, floats)
        for action in code.each(self._actions):
            higher = maximum(highest.value, worth(action).upper)
            highest.value = where(offered(action) if offered else True, higher, highest.value)

        def tied(action: Index) -> Value:
            return (worth(action).upper == highest.value) & (offered(action) if offered else True)

        def terms(action: Index) -> list[Value]:
            _, lower, _, visits, _ = worth(action)
            fewest.value = minimum(fewest.value, where(best := tied(action), visits, math.inf))
            return [best.astype(floats), where(best, lower, 0)]

        count, lower = code.sums(self._actions, terms, floats, 2)
        for action in code.each(self._actions):
            self.policy[*place, action] = where(tied(action), 1 / count, 0)
        return ActionValue(highest.value, lower / count, code.constant(math.nan, floats), fewest.value)
