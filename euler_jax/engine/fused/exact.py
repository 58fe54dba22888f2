"""The kernel of the exact mode: plan, score, play and count, one episode at a time."""

from typing import Any, NamedTuple

import jax

from euler_jax.compiler.code import Buffer, Code
from euler_jax.compiler.scope import inline
from euler_jax.compiler.values import Value, where
from euler_jax.engine import faults
from euler_jax.engine.fused.backward import Planner
from euler_jax.engine.fused.formulas import Formulas
from euler_jax.engine.fused.rollout import draw, play


class Limits(NamedTuple):
    """How far a call goes. An exact call's first stop is where it begins, and the host has applied its budget."""

    stops: Any
    budget: Any


class Changing(NamedTuple):
    """What a kernel writes: the parts of a `State`, and a `Reading` with a row for each stop.

    On the host they hold arrays, and in a kernel a `Buffer` for each. The host counts the episodes of exact runs.
    """

    episode: Any
    runs: Any
    plans: Any
    readings: Any


def advance(code: Code, formulas: Formulas, tile: Any, limits: Limits, changing: Changing) -> None:
    """Play to each of the stops in turn, and read at each."""
    runs, stops = changing.runs, limits.stops
    with code.at_hand(runs._replace(plan=None)) as near:
        runs = near._replace(plan=runs.plan)
        planner = Planner(code, formulas, tile, runs)
        for row in code.loop(stops.shape[0] - 1):
            for played in code.loop(stops[row + 1], start=stops[row]):
                play_episode(code, tile, runs, planner, played + 1)
            with code.alone():
                read(tile, runs, changing.readings, row, stops[row + 1])


def play_episode(code: Code, tile: Any, runs: Any, planner: Planner, episode: Value) -> None:
    violation = planner.plan_and_score(episode)
    drawn = draw(code, tile, planner, episode)
    with code.alone():
        start = play(code, tile, planner, episode, drawn)
        enter(runs, planner.regret[start], violation(), episode)


def enter(runs: Any, regret: Value, violation: Value, *episodes: Value, moving: Value | bool = True) -> None:
    """Enter a plan in the ledger, with the number of its first episode and, for a leap, how many it played."""

    def update(record: Any, *entry: Value) -> None:
        after = inline(type(record).add, jax.tree.map(lambda total: total.value, record), *entry)
        for total, new in zip(record, after, strict=True):
            total.value = where(moving, new, total.value)

    update(runs.ledger, regret, violation, *episodes)
    update(runs.failure, inline(faults.if_nan, violation), episodes[0])


def read(tile: Any, runs: Any, readings: Any, row: Value, episode: Value) -> None:
    readings.episode[row] = episode
    for rows, total in zip(readings.ledger, runs.ledger, strict=True):
        rows[row] = total.value
    for rows, bound in zip(readings.bounds, runs.first, strict=True):
        rows[row] = dot(bound, tile.tables.start)


def dot(a: Buffer, b: Buffer) -> Value:
    return a.code.total(a.shape[0], lambda state: a[state] * b[state], a.dtype)
