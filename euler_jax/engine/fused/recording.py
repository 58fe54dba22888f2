"""How a kernel keeps its totals, records and readings. The exact and the leaping kernel share this."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from euler_jax.agents import Bracket
from euler_jax.compiler.code import Buffer
from euler_jax.compiler.scope import inline
from euler_jax.compiler.values import INT, Value, where
from euler_jax.engine import faults
from euler_jax.engine.fused.planner import Planner, dot
from euler_jax.engine.state import Reading, Runs, observe


def is_running(runs: Runs[Buffer]) -> Value | bool:
    """Tell which lanes have not yet met their stopping rule."""
    return runs.records.stopped_in.value == 0 if runs.records.stopped_in else True


def judge_plan(
    planner: Planner, runs: Runs[Buffer], episode: Value, violation: Value, active: Value | bool
) -> Value | bool:
    """Record what a plan says before it is played, and apply the stopping rule. Return the lanes that play it."""
    records, tables = runs.records, planner.tables
    _add(runs.failure, active, (violation != violation).astype(INT) * faults.Cause.NAN, episode)
    if records.simple_regret:
        _set(records.simple_regret, planner.simple_regret(), active)
    if not (records.certificate or records.thresholds or records.stopped_in):
        return active
    certificate = planner.certificate(episode)
    if records.certificate:
        _set(records.certificate, certificate, active)
    if records.thresholds and tables.epsilons:
        certified_at = records.thresholds.certified_at
        for index in certified_at.code.loop(*tables.epsilons.shape):
            is_first = (certified_at[index] == 0) & (certificate <= tables.epsilons[index]) & active
            certified_at[index] = where(is_first, episode, certified_at[index])
    if not (records.stopped_in and tables.stop_at):
        return active
    stops = (certificate <= tables.stop_at.value) & active
    _set(records.stopped_in, episode, stops)
    return ~stops & active


class Played(NamedTuple):
    """The episodes for which one plan was played.

    Attributes:
        first, episodes: The number of the first episode, and how many there were.
        regret: Their total regret.
        mistakes: A function that counts those whose regret was above an epsilon.
    """

    first: Value
    episodes: Value
    regret: Value
    mistakes: Callable[[Value], Value]


def record_episodes(
    planner: Planner, runs: Runs[Buffer], played: Played, violation: Value, active: Value | bool
) -> None:
    """Add a plan's episodes to the totals and records of the lanes that played it."""
    code, records, policy, epsilons = planner.policy.code, runs.records, planner.policy, planner.tables.epsilons
    _add(runs.totals, active, played.regret, violation, played.first, played.episodes)
    if records.thresholds and epsilons:
        for index in code.loop(*epsilons.shape):
            records.thresholds.mistakes[index] += where(active, played.mistakes(epsilons[index]), 0)
    if records.regret:
        _set(records.regret, played.regret / played.episodes.astype(played.regret.dtype), active)
    if records.switches and records.policy:
        changed = code.variable(False, bool)
        for place in code.grid(*policy.shape):
            changed.value |= policy[place] != records.policy[place]
            records.policy[place] = where(active, policy[place], records.policy[place])
        records.switches.value += (changed.value & (played.first > 1) & active).astype(records.switches.dtype)


def read(
    planner: Planner, runs: Runs[Buffer], readings: Reading[Buffer], row: Value, episode: Value, plans: Buffer | None
) -> None:
    """Copy what is recorded of the runs into one row of the readings."""
    bounds = Bracket(*(dot(bound, planner.tables.start) for bound in runs.first))
    observed = observe(runs, episode, bounds, plans, counts=readings.counts is not None)
    for rows, source in zip(jax.tree.leaves(readings), jax.tree.leaves(observed), strict=True):
        if isinstance(source, Value):
            rows[row] = source
            continue
        for index in source.code.grid(*source.shape):
            rows[row, *index] = source[index]


def _set(variable: Buffer, value: Value, active: Value | bool) -> None:
    variable.value = where(active, value, variable.value)


def _add(totals: Any, active: Value | bool, *entry: Value) -> None:
    """Apply the `add` method of a record that all backends share to that record's buffers."""
    after = inline(type(totals).add, jax.tree.map(lambda total: total.value, totals), *entry)
    for total, new in zip(totals, after, strict=True):
        _set(total, new, active)
