"""The two kernels. Each advances one tile in place, as `stepping.advance` and `leaping.advance` define."""

from typing import Any

from euler_jax.compiler.code import Buffer, Code
from euler_jax.compiler.scope import inline
from euler_jax.compiler.values import INT, Value, call, maximum, minimum, where
from euler_jax.engine.fused.binomial import subkey
from euler_jax.engine.fused.flows import Flows
from euler_jax.engine.fused.formulas import Formulas
from euler_jax.engine.fused.planner import Planner, key_of
from euler_jax.engine.fused.rollout import play
from euler_jax.engine.noise import Stream
from euler_jax.engine.runs import Ledger


def step(code: Code, formulas: Formulas, tile: Any, runs: Any, ends: Buffer, readings: Any) -> None:
    """Play from episode `ends[0]` to each of the other ends in turn, and read at each."""
    planner = Planner(code, formulas, tile, runs)
    for row in code.loop(ends.shape[0] - 1):
        for played in code.loop(ends[row + 1], start=ends[row]):
            violation = planner.plan(played + 1)
            start = play(code, tile, planner, played + 1)
            _enter(runs.ledger, planner.regret[start], violation, played + 1)
        _read(tile, runs, readings, row, ends[row + 1])


def leap(code: Code, formulas: Formulas, tile: Any, state: Any, stops: Buffer, budget: Buffer, readings: Any) -> None:
    """Make at most `budget` plans for each run. `stops` and `readings` end with a spare row, for lanes that wait."""
    episode, runs, plans = state
    planner, window = Planner(code, formulas, tile, runs), stops.shape[0] - 1
    flows = Flows(code, tile.tables, planner, tile.tables.gaps.shape[0] if formulas.per_step else 1)
    passed = code.variable(code.total(window, lambda row: (stops[row] <= episode.value).astype(INT), INT))
    left = code.variable(budget.value, width=1)
    with code.repeat_while(lambda: (left.value > 0) & (episode.value < stops[window]).any()):
        played, stop = episode.value, stops[passed.value]
        moving = played < stop
        violation = planner.plan(played + 1, moving)
        length = maximum(call("floor", tile.tolerance.value / flows.fastest_growth()), 1)
        episodes = where(moving, minimum(length, stop - played), 0)
        key = subkey(key_of(tile, Stream.LEAPS), plans.value, plans.value >> 32)
        starts = flows.draw_starts(key, episodes)
        flows.count_episodes(key, starts)
        _enter(runs.ledger, _dot(planner.regret, starts), violation, played + 1, episodes, moving=moving)
        episode.value = played + episodes
        plans.value += moving.astype(plans.dtype)
        with code.when(reached := moving & (episode.value == stop)):
            row = where(reached, passed.value, window)
            _read(tile, runs, readings, row, episode.value)
            readings.plans[row] = plans.value
            passed.value += reached.astype(INT)
        left.value -= 1


def _enter(ledger: Any, *plan: Value, moving: Value | bool = True) -> None:
    before = Ledger(*(total.value for total in ledger))
    for total, new in zip(ledger, inline(Ledger.add, before, *plan), strict=True):
        total.value = where(moving, new, total.value)


def _read(tile: Any, runs: Any, readings: Any, row: Value, episode: Value) -> None:
    readings.episode[row] = episode
    for rows, total in zip(readings.ledger, runs.ledger, strict=True):
        rows[row] = total.value
    for rows, bound in zip(readings.bounds, runs.first, strict=True):
        rows[row] = _dot(bound, tile.tables.start)


def _dot(a: Buffer, b: Buffer) -> Value:
    return a.code.total(a.shape[0], lambda state: a[state] * b[state], a.dtype)
