"""The kernel of leaping: each plan is played for as many episodes as leave the counts nearly unchanged."""

import functools
from typing import Any

import numpy as np

from euler_jax.compiler.code import Buffer, Code
from euler_jax.compiler.scope import inline
from euler_jax.compiler.values import INT, Value, where
from euler_jax.engine import rules
from euler_jax.engine.fused.backward import Planner, key_of
from euler_jax.engine.fused.binomial import subkey
from euler_jax.engine.fused.exact import KernelOutputs, Limits, dot, enter, read, record
from euler_jax.engine.fused.flows import Flows
from euler_jax.engine.fused.formulas import Formulas
from euler_jax.engine.noise import Stream


def advance(code: Code, formulas: Formulas, tile: Any, limits: Limits, changing: KernelOutputs) -> None:
    """Make at most `budget` plans for each run. Stops and readings end with a spare row, for lanes that wait."""
    (episode, runs, plans, readings), (stops, count, budget) = changing, limits
    planner, window = Planner(code, formulas, tile, runs), count.value
    flows = Flows(code, tile.tables, planner, tile.tables.gaps.shape[0] if formulas.per_step else 1)
    passed = code.variable(code.total(window, lambda row: (stops[row] <= episode.value).astype(INT), INT))
    left = code.variable(budget.value, width=1)
    with code.repeat_while(lambda: (left.value > 0) & (episode.value < stops[window]).any()):
        played, stop = episode.value, stops[passed.value]
        moving = played < stop
        violation = planner.plan_and_score(played + 1, moving)()
        length = inline(rules.leap_length, flows.fastest_growth(), tile.tolerance.value, stop - played)
        episodes = where(moving, length, 0)
        key = subkey(key_of(tile, Stream.LEAPS), plans.value, plans.value >> 32)
        starts = flows.draw_starts(key, episodes)
        flows.count_episodes(key, starts)
        regret = dot(planner.regret, starts)
        enter(runs, regret, violation, played + 1, episodes, moving=moving)
        mistakes = functools.partial(_mistakes, planner.regret, starts)
        record(tile, runs, planner.policy, played + 1, regret / episodes, mistakes, moving)
        episode.value = played + episodes
        plans.value += moving.astype(plans.dtype)
        with code.when(reached := moving & (episode.value == stop)):
            row = where(reached, passed.value, window)
            read(tile, runs, readings, row, episode.value, plans)
            passed.value += reached.astype(INT)
        left.value -= 1


def _mistakes(regret: Buffer, starts: Buffer, epsilon: Value) -> Value:
    return starts.code.total(
        regret.shape[0], lambda state: where(regret[state] > epsilon, starts[state], 0), np.float64
    )
