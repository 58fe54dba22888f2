"""Estimate the time, memory and disk space that a sweep needs, by timing a little of it."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import psutil

from euler_jax.checks import InputError
from euler_jax.engine.devices import Machine
from euler_jax.files import PathLike, checked_path
from euler_jax.runtime.driver import Driver
from euler_jax.sweep.builders import importable
from euler_jax.sweep.execution import ShardWriter, count_threads, shard_memory
from euler_jax.sweep.grid import Grid
from euler_jax.sweep.schedule import Part, PendingShard, Schedule, size_text
from euler_jax.sweep.shard import Shard, ShardError, ShardInputs
from euler_jax.sweep.spec import SpecLike, read
from euler_jax.sweep.store import Folder

_TRIAL_SECONDS = 2.0
_MOST_TRIALS = 12  # further programs are scaled from these by their size


@dataclass(frozen=True)
class Estimate:
    """What a sweep, or one part of it, has left to do on this machine.

    Attributes:
        runs: The number of its runs, finished or not.
        runs_left: The number of runs that the folder lacks.
        shards_left: The number of shards that they make.
        memory_bytes: About the most that the process will hold.
        disk_bytes: About what the new shards will take.
        seconds: About how long it will take, compiling included.
        device: The kind of device that was timed.

    Example:
        >>> import euler_jax as ej
        >>> hours = ej.sweep.estimate("sweep.toml").seconds / 3600  # doctest: +SKIP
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
    spec: SpecLike,
    out: PathLike | None = None,
    *,
    shard: str | tuple[int, int] | None = None,
    workers: int | None = None,
) -> Estimate:
    """Check a spec, and time each of its compiled programs for a few seconds. Nothing is written.

    Args:
        spec: A TOML file, or a dict with the same keys. One that names an import path runs that code.
        out: The sweep's folder, whose finished runs are then left out.
        shard: (I, N) or "I/N", to estimate only part I of N, counting from 0.
        workers: How many cores or accelerators to use. By default all.

    Returns:
        The runs and shards that are left, and the memory, disk space and time that they need.

    Example:
        >>> import euler_jax as ej
        >>> spec = {"episodes": 10, "seeds": 4, "agents": [{"name": "euler"}], "envs": [{"name": "river_swim"}]}
        >>> ej.sweep.estimate(spec).runs_left
        4
    """
    source = read(spec)
    machine = Machine.local(workers, source.spec.options.backend)
    folder = None if out is None else Folder(checked_path("out", out))
    with importable(source.base):
        grid = Grid(source, folder.history() if folder else ())
        schedule = Schedule(grid, folder, Part.checked(shard), machine.platform)
        by_program: dict[int, list[PendingShard]] = defaultdict(list)
        for pending in schedule.pending_shards:
            by_program[id(pending.program)].append(pending)
        programs = sorted(by_program.values(), key=_cost, reverse=True)
        timed = programs[:_MOST_TRIALS]
        try:
            trials = [_Trial(schedule, pending_shards, machine) for pending_shards in timed]
        except ShardError as error:
            raise InputError(error.message) from error.__cause__
    seconds = 0.0
    if trials:
        seconds = sum(trial.seconds for trial in trials) * _cost(schedule.pending_shards) / sum(map(_cost, timed))
        seconds += sum(trial.compile_seconds for trial in trials) * len(programs) / len(trials)
    memory = max((trial.memory for trial in trials), default=_resident_bytes())
    device = ", ".join(sorted({device for trial in trials for device in trial.devices})) or machine.platform
    return Estimate(
        schedule.runs, schedule.runs_left, len(schedule.pending_shards), memory, schedule.disk_bytes, seconds, device
    )


class _Trial:
    """A timing of the first few seconds of one program's shards, which are run and encoded but never written."""

    def __init__(self, schedule: Schedule, pending_shards: Sequence[PendingShard], machine: Machine) -> None:
        delivered: list[int] = []
        self.devices: set[str] = set()

        def deliver(shard: Shard) -> None:
            writer.submit(shard)
            self.devices.add(shard.device)
            delivered.append(shard.footer.runs.size)

        def runs_done() -> float:
            return sum(delivered) + sum(each.footer.runs.size * each.share_done for each in list(driver.open))

        shards = (Shard(ShardInputs.of(schedule.grid, pending), machine) for pending in pending_shards)
        driver = Driver(shards, threads := count_threads(schedule, machine), deliver)
        self.seconds = 0.0
        with ShardWriter(Shard.files) as writer:
            began = time.monotonic()
            ended = driver.run(lambda: not runs_done())
            self.compile_seconds = time.monotonic() - began
            self.memory = _resident_bytes() + min(threads, len(pending_shards)) * shard_memory(schedule)
            if not ended:
                before = runs_done()
                began = time.monotonic()
                driver.run(lambda: time.monotonic() - began < _TRIAL_SECONDS or runs_done() <= before)
                left = sum(pending.footer.runs.size for pending in pending_shards) - before
                self.seconds = (time.monotonic() - began) * (left / (runs_done() - before) if left else 1)
                self.memory = max(self.memory, _resident_bytes())
        self.devices.update(shard.device for shard in driver.open)


def _cost(pending_shards: Sequence[PendingShard]) -> float:
    return sum(pending.cost for pending in pending_shards)


def _resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def _duration(seconds: float) -> str:
    for unit, name in ((86400, "days"), (3600, "hours")):
        if seconds >= 2 * unit:
            return f"{seconds / unit:,.1f} {name}"
    return f"{seconds / 60:.0f} minutes" if seconds >= 120 else f"{seconds:.0f} seconds"
