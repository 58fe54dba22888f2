"""`estimate`: what a sweep will take, from timing a little of it."""

import os
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import psutil

from euler_jax.engine.devices import Machine
from euler_jax.files import PathLike, checked_path
from euler_jax.runtime.driver import Driver
from euler_jax.sweep.execute import local
from euler_jax.sweep.execute.scheduling import Part, Schedule, Todo, size_text
from euler_jax.sweep.execute.shards import Order, Shard
from euler_jax.sweep.spec import code
from euler_jax.sweep.spec.grid import Grid
from euler_jax.sweep.spec.schema import read
from euler_jax.sweep.store.folder import Folder

_TRIAL_SECONDS = 2.0
_MOST_TRIALS = 12  # further programs are scaled from these by their size


@dataclass(frozen=True)
class Estimate:
    """What a sweep, or one part of it, has left to do on this machine.

    Attributes:
        runs: Its runs, finished or not.
        runs_left, shards_left: What the folder lacks.
        memory_bytes: About the most that the process will hold.
        disk_bytes: About what the new shards will take.
        seconds: About how long it will take, compiling included.
        device: The kind of device that was timed.
    """

    runs: int
    runs_left: int
    shards_left: int
    memory_bytes: int
    disk_bytes: int
    seconds: float
    device: str

    def __str__(self) -> str:
        return "\n".join(
            [
                f"runs    {self.runs_left:,} to do, of {self.runs:,}",
                f"shards  {self.shards_left:,} to do",
                f"memory  about {size_text(self.memory_bytes)}",
                f"disk    about {size_text(self.disk_bytes)}",
                f"time    about {_duration(self.seconds)}, as timed here on {self.device}",
            ]
        )


def estimate(
    spec: PathLike | Mapping[str, Any],
    out: PathLike | None = None,
    *,
    shard: str | tuple[int, int] | None = None,
    workers: int | None = None,
) -> Estimate:
    """Check a spec, and time each of its programs for a few seconds. It writes nothing. Arguments are as for `run`."""
    spec = checked_path("spec", spec) if isinstance(spec, str | os.PathLike) else spec
    source, machine = read(spec), Machine.local(workers)
    folder = None if out is None else Folder(checked_path("out", out))
    with code.importable(source.base):
        schedule = Schedule(Grid(source), folder, Part.checked(shard), machine.platform)
        machine = local.fitted(machine, schedule)
        by_kind: dict[int, list[Todo]] = defaultdict(list)
        for todo in schedule.todo:
            by_kind[id(todo.kind)].append(todo)
        kinds = sorted(by_kind.values(), key=_effort, reverse=True)
        trials = [_Trial(schedule, todos, machine) for todos in kinds[:_MOST_TRIALS]]
    seconds = 0.0
    if trials:
        seconds = (
            sum(trial.seconds for trial in trials) * _effort(schedule.todo) / sum(map(_effort, kinds[:_MOST_TRIALS]))
        )
        seconds += sum(trial.compiling for trial in trials) * len(kinds) / len(trials)
    memory = max((trial.memory for trial in trials), default=_resident())
    return Estimate(
        schedule.runs, schedule.runs_left, len(schedule.todo), memory, schedule.disk_bytes, seconds, machine.kind
    )


class _Trial:
    """The first moments of some shards of one kind, run as in a sweep but never written."""

    def __init__(self, schedule: Schedule, todos: Sequence[Todo], machine: Machine) -> None:
        finished: list[int] = []

        def deliver(shard: Shard) -> None:
            shard.file()
            finished.append(shard.seal.box.runs)

        def runs_done() -> float:
            return sum(finished) + sum(each.seal.box.runs * each.task.share_done for each in list(driver.open))

        threads, began = machine.threads, time.monotonic()
        driver = Driver((Shard(Order.of(schedule.grid, todo.seal), machine) for todo in todos), threads, deliver)
        ended = driver.run(lambda: not runs_done())
        self.compiling, self.seconds = time.monotonic() - began, 0.0
        before, began = runs_done(), time.monotonic()
        writers = min(threads, len(todos))
        self.memory = _resident() + writers * local.shard_bytes(schedule)
        if not ended:
            driver.run(lambda: time.monotonic() - began < _TRIAL_SECONDS or runs_done() <= before)
            left = sum(todo.seal.box.runs for todo in todos) - before
            self.seconds = (time.monotonic() - began) * (left / (runs_done() - before) if left else 1)
            self.memory = max(self.memory, _resident())


def _effort(todos: Sequence[Todo]) -> float:
    return sum(todo.effort for todo in todos)


def _resident() -> int:
    return psutil.Process().memory_info().rss


def _duration(seconds: float) -> str:
    units = (2 * 86400, 86400, "days"), (7200, 3600, "hours"), (120, 60, "minutes"), (0, 1, "seconds")
    return next(f"{seconds / unit:,.{int(unit > 60)}f} {name}" for least, unit, name in units if seconds >= least)
