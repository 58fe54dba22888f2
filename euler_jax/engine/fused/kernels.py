"""The two kernels. Each advances one tile in place, as `stepping.advance` and `leaping.advance` define."""

from typing import Any

import jax

from euler_jax.agents import Bracket
from euler_jax.engine.fused.binomial import subkey
from euler_jax.engine.fused.code import Buffer, Code, Index
from euler_jax.engine.fused.flows import Flows
from euler_jax.engine.fused.formulas import Formulas
from euler_jax.engine.fused.graph import inline
from euler_jax.engine.fused.planner import Planner, key_of
from euler_jax.engine.fused.rollout import play
from euler_jax.engine.fused.values import INT, Value, call, maximum, minimum, where
from euler_jax.engine.noise import Stream
from euler_jax.engine.runs import Ledger, Reading


def step(code: Code, formulas: Formulas, tile: Any, runs: Any, ends: Buffer, readings: Any) -> None:
    """Play from episode `ends[0]` to each of the other ends in turn, and read at each."""
    planner = Planner(code, formulas, tile, runs)
    for row in code.loop(ends.shape[0] - 1):
        for played in code.loop(ends[row + 1], start=ends[row]):
            violation = planner.plan(played + 1)
            start = play(code, tile, planner, played + 1)
            _enter(runs.ledger, planner.regret[start], violation, played + 1)
        _read(readings, row, Reading(ends[row + 1], *_totals(code, tile, runs)))  # type: ignore[arg-type]


def leap(code: Code, formulas: Formulas, tile: Any, state: Any, stops: Buffer, budget: Buffer, readings: Any) -> None:
    """Make at most `budget` plans for each run. `stops` ends with a spare copy of the last, as `readings` has a spare row."""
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
        regret = code.total(*planner.regret.shape, lambda state: starts[state] * planner.regret[state], played.dtype)
        _enter(runs.ledger, regret, violation, played + 1, episodes, moving=moving)
        episode.value = played + episodes
        plans.value += moving.astype(plans.dtype)
        with code.when(reached := moving & (episode.value == stop)):
            reading = Reading(episode.value, *_totals(code, tile, runs), plans.value)  # type: ignore[arg-type]
            _read(readings, where(reached, passed.value, window), reading)
            passed.value += reached.astype(INT)
        left.value -= 1


def _enter(ledger: Any, *plan: Value, moving: Value | bool = True) -> None:
    before = _values(ledger)
    for total, old, new in zip(ledger, before, inline(Ledger.add, before, *plan), strict=True):
        total.value = where(moving, new, old)


def _totals(code: Code, tile: Any, runs: Any) -> tuple[Ledger, Bracket]:
    start = tile.tables.start

    def at_start(bound: Buffer) -> Any:
        return code.total(*start.shape, lambda state: bound[state] * start[state], start.dtype)

    return _values(runs.ledger), Bracket(*map(at_start, runs.first))


def _read(readings: Any, row: Index, reading: Reading) -> None:
    for rows, value in zip(jax.tree.leaves(readings), jax.tree.leaves(reading), strict=True):
        rows[row] = value


def _values(buffers: Any) -> Any:
    return jax.tree.map(lambda buffer: buffer.value, buffers)
