"""From a state's bounds for each action to its policy, by the same rules as the JAX engine's planner."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from euler_jax.engine.fused.code import Buffer, Code, Index
from euler_jax.engine.fused.formulas import Formulas
from euler_jax.engine.fused.graph import Scope
from euler_jax.engine.fused.values import INT, Value, maximum, minimum, where


class Worth(NamedTuple):
    """Of an action, or of a state under the policy: its bounds, its regret, and the fewest visits of a pair played."""

    upper: Value
    lower: Value
    regret: Value
    visits: Value


class Choice:
    """Takes each of a state's actions in turn, and then decides.

    Attributes:
        policy: Actions [horizon, states], or their probabilities [horizon, states, actions].
    """

    def __init__(self, code: Code, formulas: Formulas, floats: np.dtype, shape: tuple[int, int, int]) -> None:
        self._code, self._formulas, self._floats, self._actions = code, formulas, floats, shape[2]
        self.policy = code.scratch(floats, *shape) if formulas.is_random else code.scratch(INT, *shape[:2])
        self._each = Worth(*(code.scratch(floats, self._actions) for _ in Worth._fields))  # type: ignore[arg-type]

    def decide(
        self, place: tuple[Value, Value], scope: Scope, worth: Callable[[Index], Worth], draw: Callable[[Index], Value]
    ) -> Worth:
        """Set the policy at a (step, state). `worth` is called once, and `draw` gives an action's number for ties."""
        floor, cap = scope["floor"], scope["cap"]

        def clip(bound: Value) -> Value:
            return minimum(cap, maximum(floor, bound))

        if not self._formulas.is_random:
            best, self.policy[place] = self._best(worth, cap, draw)
            return best._replace(upper=clip(best.upper), lower=clip(best.lower))
        each: Buffer
        for action in self._code.each(self._actions):
            for each, value in zip(self._each, worth(action), strict=True):  # type: ignore[assignment]
                each[action] = value
        if self._formulas.tie_break == "shared":
            best, chance = self._shared(clip)
        else:
            best, chosen = self._best(self._stored, cap, draw)
            best = best._replace(upper=clip(best.upper), lower=clip(best.lower))
            chance = lambda action: (chosen == action).astype(self._floats)  # noqa: E731

        def loss(action: Index) -> Value:
            played = chance(action)
            if self._formulas.explores:
                played = (1 - scope["exploration"]) * played + scope["exploration"] / self._actions
            self.policy[*place, action] = played
            return played * self._stored(action).regret

        return best._replace(regret=self._code.total(self._actions, loss, self._floats))

    def _stored(self, action: Index) -> Worth:
        return Worth(*(each[action] for each in self._each))  # type: ignore[index]

    def _best(self, worth: Callable[[Index], Worth], cap: Value, draw: Callable[[Index], Value]) -> tuple[Worth, Value]:
        """The one action with the highest score, or else the lowest rank."""
        code, rule = self._code, self._formulas.tie_break
        best = [code.variable(0, self._floats) for _ in Worth._fields]
        chosen, best_rank = code.variable(0, INT), code.variable(0, INT)
        for action in code.each(self._actions):
            candidate = worth(action)
            if rule != "unclipped":
                candidate = candidate._replace(upper=minimum(cap, candidate.upper))
            wins = (action == 0) | (candidate.upper > best[0].value)
            if rule == "random":
                rank = (draw(action) >> self._actions.bit_length()).astype(INT)
                wins |= (candidate.upper == best[0].value) & (rank < best_rank.value)
                best_rank.value = where(wins, rank, best_rank.value)
            for variable, value in zip((*best, chosen), (*candidate, action), strict=True):
                variable.value = where(wins, value, variable.value)
        return Worth(*(variable.value for variable in best)), chosen.value

    def _shared(self, clip: Callable[[Value], Value]) -> tuple[Worth, Callable[[Index], Value]]:
        """Equal chances for all the best actions."""
        code, floats = self._code, self._floats
        highest, fewest = code.variable(-math.inf, floats), code.variable(math.inf, floats)
        for action in code.each(self._actions):
            highest.value = maximum(highest.value, clip(self._stored(action).upper))

        def tied(action: Index) -> Value:
            return clip(self._stored(action).upper) == highest.value

        def terms(action: Index) -> list[Value]:
            worth = self._stored(action)
            fewest.value = minimum(fewest.value, where(tied(action), worth.visits, math.inf))
            return [tied(action).astype(floats), where(tied(action), clip(worth.lower), 0)]

        count, lower = code.sums(self._actions, terms, floats, 2)
        share = 1 / count
        return Worth(highest.value, lower / count, lower, fewest.value), lambda action: where(tied(action), share, 0)
