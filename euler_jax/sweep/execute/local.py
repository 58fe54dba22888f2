"""Running shards on this machine."""

import contextlib
import time
from collections.abc import Iterator

from euler_jax import checks, memory
from euler_jax.engine.devices import Machine
from euler_jax.runtime.driver import Driver
from euler_jax.runtime.task import threads_for
from euler_jax.sweep.execute.attempt import Attempt
from euler_jax.sweep.execute.scheduling import Schedule
from euler_jax.sweep.execute.shards import Order, Shard

_COPIES = 3  # of a shard's result: the arrays, their file, and what the library makes between the two


def shard_bytes(schedule: Schedule) -> int:
    """About the memory that the largest shard takes while it is written."""
    return _COPIES * max(todo.kind.run_bytes * todo.seal.box.runs for todo in schedule.todo)


def fitted(machine: Machine, schedule: Schedule) -> Machine:
    """The machine with as many threads as free memory allows, if each has a shard of its own."""
    if not schedule.todo:
        return machine
    checks.memory("one shard", largest := shard_bytes(schedule), "lower runs_per_shard, or record less")
    threads, most = (
        threads_for([kind.sample for kind in schedule.kinds], machine),
        max(1, memory.free_bytes() // largest),
    )
    return machine._replace(threads=threads if len(schedule.todo) <= most else min(threads, most))


def work(attempt: Attempt, machine: Machine) -> None:
    folder = attempt.folder

    def shards() -> Iterator[Shard]:
        for seal in attempt.seals():
            shard = Shard(Order.of(attempt.schedule.grid, seal), machine)
            if (snapshot := folder.read_snapshot(seal.name)) and not shard.resume(snapshot):
                attempt.note_restart(seal.name)
            yield shard

    def watch() -> bool:
        attempt.report([(shard.seal.name, shard.task.share_done) for shard in list(driver.open)])
        return not attempt.stopping() and time.monotonic() < due

    def save() -> None:
        for shard in driver.open:
            if not shard.finished:
                folder.write_snapshot(shard.seal.name, *shard.snapshot_file())

    driver = Driver(shards(), machine.threads, lambda shard: attempt.finish(shard.seal.name, shard.file()))
    while not attempt.stopping():
        due = time.monotonic() + attempt.seconds
        try:
            if driver.run(watch):
                return attempt.report([])
        except Exception:
            with contextlib.suppress(OSError):  # the first error says more
                save()
            raise
        save()
