"""Running shards on this machine."""

import contextlib
import time
from collections.abc import Iterator

from euler_jax import checks
from euler_jax.engine.devices import Machine
from euler_jax.engine.driver import Driver
from euler_jax.engine.task import threads_for
from euler_jax.sweep.planning import Plan
from euler_jax.sweep.session import Session
from euler_jax.sweep.shards import Order, Shard

_COPIES = 3  # of a shard's result: the arrays, their file, and what the library makes between the two


def shard_bytes(plan: Plan) -> int:
    """About the memory that the largest shard takes while it is written."""
    return _COPIES * max(todo.kind.run_bytes * todo.seal.box.runs for todo in plan.todo)


def threads(plan: Plan, machine: Machine) -> int:
    """As many as free memory allows, if each has a shard of its own."""
    checks.memory("one shard", shard_bytes(plan), "lower runs_per_shard, or record less")
    most = max(1, checks.free_bytes() // shard_bytes(plan))
    count = threads_for([kind.sample for kind in plan.kinds], machine)
    return count if len(plan.todo) <= most else min(count, most)


def work(session: Session, machine: Machine) -> None:
    folder = session.folder

    def shards() -> Iterator[Shard]:
        for seal in session.seals():
            shard = Shard(Order.of(session.plan.grid, seal), machine)
            if (snapshot := folder.read_snapshot(seal.name)) and not shard.resume(snapshot):
                session.note_restart(seal.name)
            yield shard

    def watch() -> bool:
        session.report([(shard.seal.name, shard.share_done) for shard in list(driver.open)])
        return not session.stopping() and time.monotonic() < due

    def save() -> None:
        for shard in driver.open:
            if not shard.finished:
                folder.write_snapshot(shard.seal.name, *shard.snapshot_file())

    driver = Driver(
        shards(), threads(session.plan, machine), lambda shard: session.finish(shard.seal.name, shard.file())
    )
    while not session.stopping():
        due = time.monotonic() + session.seconds
        try:
            if driver.run(watch):
                return session.report([])
        except Exception:
            with contextlib.suppress(OSError):  # the first error says more
                save()
            raise
        save()
