"""The kernel of the exact mode: plan, score, play and count, one episode at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from euler_jax.agents import Bracket
from euler_jax.compiler.code import Buffer, Code
from euler_jax.compiler.scope import inline
from euler_jax.compiler.values import INT, Value, where
from euler_jax.engine import faults
from euler_jax.engine.fused.backward import Planner
from euler_jax.engine.fused.formulas import Formulas
from euler_jax.engine.fused.rollout import draw, play
from euler_jax.engine.state import observe


class Limits(NamedTuple):
    """How far a call goes.

    Attributes:
        stops: The episode counts at which to read. An exact call's begin with the episodes already played, and the host
            has cut them to its budget. A leaping call's end with a copy of the last.
        count: The number of readings. A kernel never uses the length of `stops` or of the readings.
        budget: The most plans that a leaping call makes.
    """

    stops: Any
    count: Any
    budget: Any


class KernelOutputs(NamedTuple):
    """What a kernel writes: the parts of a `State`, and a `Reading` with a row for each stop.

    On the host they hold arrays, and in a kernel a `Buffer` for each. The host counts the episodes of exact runs.
    """

    episode: Any
    runs: Any
    plans: Any
    readings: Any


def advance(code: Code, formulas: Formulas, tile: Any, limits: Limits, changing: KernelOutputs) -> None:
    """Play to each of the stops in turn, and read at each."""
    runs, stops = changing.runs, limits.stops
    often = {name: getattr(runs, name) for name in ("counts", "totals", "first", "failure")}
    with code.at_hand(often) as near:
        runs = runs._replace(**near)
        planner = (formulas.planner or Planner)(code, formulas, tile, runs)
        with code.when(stops[0] == 0):
            planner.start()
        for row in code.loop(limits.count.value):
            for played in code.loop(stops[row + 1], start=stops[row]):
                play_episode(code, tile, runs, planner, played + 1)
            with code.alone():
                read(tile, runs, changing.readings, row, stops[row + 1])


def play_episode(code: Code, tile: Any, runs: Any, planner: Planner, episode: Value) -> None:
    violation = planner.plan_and_score(episode)
    drawn = draw(code, tile, planner, episode)
    with code.alone():
        start = play(code, tile, planner, episode, drawn)
        regret = planner.regret[start]
        enter(runs, regret, violation(), episode)
        record(tile, runs, planner.policy, episode, regret, lambda epsilon: (regret > epsilon).astype(INT))
    planner.learn(episode)


def enter(runs: Any, regret: Value, violation: Value, *episodes: Value, moving: Value | bool = True) -> None:
    """Enter a plan in the totals, with the number of its first episode and, for a leap, how many it played."""
    _add(runs.totals, moving, regret, violation, *episodes)
    _add(runs.failure, moving, (violation != violation).astype(INT) * faults.Cause.NAN, episodes[0])


def record(
    tile: Any,
    runs: Any,
    policy: Buffer,
    episode: Value,
    regret: Value,
    mistakes: Callable[[Value], Value],
    moving: Value | bool = True,
) -> None:
    """Keep what was asked for of a plan, as `scan.exact.record` does."""
    code, records = policy.code, runs.records
    if records.thresholds:
        bounds = Bracket(*(dot(bound, tile.tables.start) for bound in runs.first))  # type: ignore[arg-type]
        for index in code.loop(*tile.tables.epsilons.shape):
            epsilon, totals = (
                tile.tables.epsilons[index],
                jax.tree.map(lambda table, i=index: table.row(i), records.thresholds),
            )
            _add(totals, moving, epsilon, mistakes(epsilon), bounds.upper - bounds.lower, episode)
    if records.regret:
        records.regret.value = where(moving, regret, records.regret.value)
    if records.switches:
        changed = code.variable(False, bool)
        for place in code.grid(*policy.shape):
            changed.value |= policy[place] != records.policy[place]
            records.policy[place] = where(moving, policy[place], records.policy[place])
        records.switches.value += (changed.value & (episode > 1) & moving).astype(records.switches.dtype)


def _add(totals: Any, moving: Value | bool, *entry: Any) -> None:
    """Apply a shared record's own `add` to its buffers."""
    after = inline(type(totals).add, jax.tree.map(lambda total: total.value, totals), *entry)
    for total, new in zip(totals, after, strict=True):
        total.value = where(moving, new, total.value)


def read(tile: Any, runs: Any, readings: Any, row: Value, episode: Value, plans: Any = None) -> None:
    """Copy what is recorded of the runs into one row of the readings."""
    bounds = Bracket(*(dot(bound, tile.tables.start) for bound in runs.first))
    observed = observe(runs, episode, bounds, plans, counts=readings.counts is not None)
    for rows, source in zip(jax.tree.leaves(readings), jax.tree.leaves(observed), strict=True):
        if isinstance(source, Value):
            rows[row] = source
            continue
        for index in source.code.grid(*source.shape):
            rows[row, *index] = source[index]


def dot(a: Buffer, b: Buffer) -> Value:
    return a.code.total(a.shape[0], lambda state: a[state] * b[state], a.dtype)
