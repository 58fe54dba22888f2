"""The kernel of leaping: each plan is played for as many episodes as leave the counts nearly unchanged."""

import functools

import numpy as np

from euler_jax.compiler.code import Buffer, Code
from euler_jax.compiler.scope import inline
from euler_jax.compiler.values import INT, Value, where
from euler_jax.engine import rules
from euler_jax.engine.fused.binomial import subkey
from euler_jax.engine.fused.exact import KernelOutputs, Limits
from euler_jax.engine.fused.flows import Flows
from euler_jax.engine.fused.formulas import Formulas
from euler_jax.engine.fused.planner import Planner, dot, key_of
from euler_jax.engine.fused.recording import Played, is_running, judge_plan, read, record_episodes
from euler_jax.engine.noise import Stream
from euler_jax.engine.state import Tile


def advance(code: Code, formulas: Formulas, tile: Tile, limits: Limits, outputs: KernelOutputs) -> None:
    """Make at most `budget` plans for each run, and read each run at each stop that it reaches.

    The readings end with a spare row, which the lanes that are not at a stop write to.
    """
    (episode, runs, plans, readings), stops, count = outputs, limits.stops, limits.count.value
    planner = (formulas.planner or Planner)(code, formulas, tile, runs)
    flows = Flows(code, formulas, planner)
    passed = code.variable(code.total(count, lambda row: (stops[row] <= episode.value).astype(INT), INT))
    budget = code.variable(limits.budget.value, width=1)

    def leap(active: Value, stop: Value) -> None:
        first = episode.value + 1
        violation = planner.plan_and_score(first, active, at_checkpoint=True)()
        playing = judge_plan(planner, runs, first, violation, active)
        length = inline(rules.leap_length, flows.fastest_growth(), tile.tolerance.value, stop - episode.value)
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
