"""Run the shards that a sweep's folder lacks, on this machine or on a cluster."""

import contextlib
import functools
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from euler_jax import checks, memory
from euler_jax.checks import InputError
from euler_jax.engine.devices import Machine
from euler_jax.files import PathLike, checked_path
from euler_jax.progress import Listener, reporter
from euler_jax.runtime.driver import Driver
from euler_jax.runtime.runner import threads_for
from euler_jax.sweep.builders import importable
from euler_jax.sweep.grid import Grid
from euler_jax.sweep.manifest import Manifest, lengthens
from euler_jax.sweep.matching import changed_meaning
from euler_jax.sweep.schedule import Part, Schedule, size_text
from euler_jax.sweep.shard import Shard, ShardError, ShardInputs, WorkQueue
from euler_jax.sweep.spec import SpecLike, read
from euler_jax.sweep.store import SHARDS, Folder, Status, folder_status, log, shard_count

# While a shard is written its results are held three times: as arrays, as a file, and in the library's buffers.
_COPIES = 3


def run(
    spec: SpecLike,
    out: PathLike,
    *,
    shard: str | tuple[int, int] | None = None,
    scheduler: Any = None,
    workers: int | None = None,
    save_every: float = 60,
    progress: bool | Listener = True,
) -> Status:
    """Run a grid into a folder, doing only what is not there yet. SIGTERM and Ctrl-C save before they take effect.

    Args:
        spec: A TOML file, or a dict with the same keys. One that names an import path runs that code.
        out: The folder.
        shard: (I, N) or "I/N", to do only part I of N, counting from 0.
        scheduler: A Dask scheduler's address or a `distributed.Client`, to run there instead of here.
        workers: How many cores or accelerators to use, here or in each Dask worker. By default all.
        save_every: The seconds between snapshots of unfinished shards.
        progress: As for `simulate`.

    Returns:
        The status of the whole folder afterwards.

    Raises:
        InputError: Before any work, if the spec is bad or conflicts with the folder. Or at the end, once all other
            agents have finished, if an agent failed in the middle of a run.

    Example:
        >>> import tempfile, euler_jax as ej
        >>> spec = {"episodes": 10, "seeds": 4, "agents": [{"name": "euler"}], "envs": [{"name": "river_swim"}]}
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     print(ej.sweep.run(spec, folder))
        complete: 4 of 4 runs are finished, in 1 shard
    """
    source = read(spec)
    folder = Folder(checked_path("out", out))
    if folder.root != folder.path:
        raise InputError(f"{folder.path} only opens an earlier form of the sweep in {folder.root}; name that folder")
    part = Part.checked(shard)
    save_every = checks.real("save_every", save_every, least=0.1)
    with importable(source.base), contextlib.ExitStack() as stack:
        grid = Grid(source, folder.history())
        if scheduler is None:
            machine = Machine.local(workers, grid.options.backend)
            schedule = Schedule(grid, folder, part, machine.platform)
            count_threads(schedule, machine)  # which refuses a shard that does not fit in memory
            work = functools.partial(_work_locally, schedule=schedule, machine=machine)
        else:
            from euler_jax.sweep import cluster

            client = stack.enter_context(cluster.connected(scheduler))
            platform, tasks = cluster.survey(client)
            # Parts must agree on their shards, and each may see another number of workers.
            schedule = Schedule(grid, folder, part, platform, tasks if shard is None else 1)
            work = functools.partial(cluster.work, client=client, workers=workers)
        _update_manifest(grid, folder)
        _announce(schedule, folder)
        with _deferred_signals() as stopping, reporter(progress) as report:
            queue = WorkQueue(schedule, folder, save_every, stopping, report)
            if schedule.pending_shards:
                work(queue)
            if stopping():
                log.warning("Stopped, with the work saved. Run the same sweep again to go on.")
    status = folder_status(folder, grid.manifest)
    if queue.failures:
        raise _failure(queue.failures, grid.manifest, status)
    if status.complete:
        for kind, name in schedule.states:
            folder.remove(kind, name)
    if status.complete and status.damaged:
        folder.set_damaged_aside()
        return folder_status(folder, grid.manifest)
    return status


def shard_memory(schedule: Schedule) -> int:
    """Estimate the memory that the largest shard takes while it is written."""
    return _COPIES * max(pending.file_bytes for pending in schedule.pending_shards)


def count_threads(schedule: Schedule, machine: Machine) -> int:
    """Count the threads that the machine can use and that free memory allows, if each has a shard of its own."""
    if not schedule.pending_shards:
        return 1
    checks.memory("one shard", largest := shard_memory(schedule), "lower runs_per_shard, or record less")
    threads = threads_for([program.sample for program in schedule.programs], machine)
    most = max(1, memory.free_bytes() // largest - 1)  # one more is being written
    return threads if len(schedule.pending_shards) <= most else min(threads, most)


def _work_locally(queue: WorkQueue, schedule: Schedule, machine: Machine) -> None:
    """Run the queue's shards on this machine. An agent that fails is dropped, and the others continue."""
    with ShardWriter(lambda shard: queue.store(shard.name, shard.files())) as writer:
        while not queue.stopping():
            try:
                return _drive(queue, schedule, machine, writer)
            except ShardError as error:
                writer.wait()
                queue.fail(error.name, error.message)
                queue.put_back_open_shards()


def _drive(queue: WorkQueue, schedule: Schedule, machine: Machine, writer: "ShardWriter") -> None:
    """Run the queue's shards until all are written or a signal comes, with snapshots at intervals and at any error."""

    def shards() -> Iterator[Shard]:
        while pending := queue.take():
            shard = Shard(ShardInputs.of(queue.grid, pending), machine)
            if (state := queue.saved_state(pending)) and not shard.resume(state):
                queue.note_restart(shard.name)
            yield shard

    def watch() -> bool:
        shares = {shard.name: shard.share_done for shard in list(driver.open)}
        queue.report(shares | dict.fromkeys(writer.names, 1.0))
        return not queue.stopping() and time.monotonic() < due and machine.card_failure == card_failure

    def save() -> None:
        for shard in driver.open:
            if not shard.finished:
                queue.store(shard.name, shard.files())

    driver = Driver(shards(), count_threads(schedule, machine), writer.submit)
    while not queue.stopping():
        due = time.monotonic() + queue.save_every
        card_failure = machine.card_failure
        try:
            if driver.run(watch):
                writer.wait()
                return queue.report({})
        except Exception:
            with contextlib.suppress(OSError):  # The first error is the more informative one.
                save()
            raise
        save()
        if machine.card_failure != card_failure:  # The CPU kernel uses more threads than a GPU does.
            driver.threads = count_threads(schedule, machine)


class ShardWriter(contextlib.AbstractContextManager["ShardWriter"]):
    """Writes finished shards on a thread of its own, so that the thread that feeds a device never waits for a disk.

    A caller waits only while the shard before its own is still being written, which bounds the memory.

    Attributes:
        names: The shard that was submitted last, if any.
    """

    def __init__(self, write: Callable[[Shard], object]) -> None:
        self._write = write
        self._thread = ThreadPoolExecutor(1, "euler-jax-writer")
        self._pending: Future[object] | None = None
        self.names: list[str] = []
        self._lock = threading.RLock()

    def submit(self, shard: Shard) -> None:
        """Start writing a shard, once the one before it is written."""
        with self._lock:
            self.wait()
            self.names = [shard.name]
            self._pending = self._thread.submit(self._write, shard)

    def wait(self) -> None:
        """Wait until every shard is written, and raise any error that writing met."""
        with self._lock:
            if self._pending is not None:
                self._pending.result()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._thread.shutdown()
        if kind is None:
            self.wait()


def _update_manifest(grid: Grid, folder: Folder) -> None:
    """Write this grid's manifest. If finished runs fall outside it, archive the old manifest, which opens them."""
    manifest = grid.manifest
    before = folder.manifest() if folder.has_manifest else None
    if before is not None and before.key not in {each.key for each in (manifest, *grid.history[:1])}:
        raise InputError(f"another process has just begun a sweep with other settings in {folder.path}; choose another")
    if before is not None and before.model_dump() == manifest.model_dump():
        return
    reason = None if before is None else _what_is_set_aside(before, grid)
    # A shorter sweep is kept even with no finished shard, since its snapshots and its cut into shards are still used.
    if before is not None and reason and (before.key != manifest.key or folder.footers(SHARDS, before.key)):
        log.warning("%s The sweep as it was still opens as %s", reason, folder.archive(before))
    folder.write_manifest(manifest)


def _what_is_set_aside(before: Manifest, grid: Grid) -> str | None:
    """Explain why the new grid does not use all the runs of the last manifest, or return None if it does."""
    now = grid.manifest
    stored = {(type(member), member.label): member.key for member in (*before.agents, *before.instances)}
    changed = [m for m in (*now.agents, *now.instances) if stored.get((type(m), m.label), m.key) != m.key]
    if changed:
        first = changed[0]
        subject = first.label if len(changed) == 1 else f"{first.label} and {len(changed) - 1:,} more"
        if first.key in now.instance_index and changed_meaning(grid.model(first.key), before):
            return f"Agents now treat discounts and ends differently, so the runs on {subject} are done again."
        return f"The code or content of {subject} has changed: its old runs are not used."
    if before.key != now.key:
        change = "lengthened" if lengthens(now.options, before.options) else "taken back"
        return f"The sweep is {change} to {now.options.checkpoints[-1]:,} episodes."
    if left_out := before.runs.size - now.intersection(before.runs).size:
        return f"This spec leaves out {left_out:,} runs of the last one."
    return None


def _announce(schedule: Schedule, folder: Folder) -> None:
    """Log the work that is left, and warn of damaged shards, slow backends and a lack of disk space."""
    for path in sorted(folder.damaged):
        log.warning("%s is damaged, so its runs are done again.", path)
    for label, reason in {p.sample.label: p.sample.why_not_kernel for p in schedule.programs}.items():
        if reason:
            log.warning("%s runs on the slower JAX backend, since the kernel cannot run it: %s", label, reason)
    if schedule.runs:
        counts = f"{schedule.runs_left:,}", f"{schedule.runs:,}", shard_count(len(schedule.pending_shards))
        log.info("%s of %s runs are left to do, in %s.", *counts)
    else:
        log.warning("This part has no shard, since there are more parts than shards; lower runs_per_shard to use it.")
    if schedule.disk_bytes > (free := shutil.disk_usage(folder.path).free):
        log.warning("They need about %s of disk, and only %s is free.", size_text(schedule.disk_bytes), size_text(free))


def _failure(failures: Mapping[str, str], manifest: Manifest, status: Status) -> InputError:
    labels = ", ".join(manifest.agent(key).label for key in failures)
    return InputError(
        f"the sweep went on without {labels}, and is {status}. The first failure: {next(iter(failures.values()))}"
    )


@contextlib.contextmanager
def _deferred_signals() -> Iterator[Callable[[], bool]]:
    """Yield a function that says whether SIGTERM or Ctrl-C has come. The signal takes effect once the block has ended.

    A second Ctrl-C takes effect at once. A second SIGTERM does not, since schedulers send several.
    """
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(number)

    may_handle = threading.current_thread() is threading.main_thread()
    heeded = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) not in (signal.SIG_IGN, None)]
    before = {number: signal.signal(number, note) for number in heeded if may_handle}
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if received:
        if before[signal.Signals(received[0])] is signal.SIG_DFL:
            raise SystemExit(128 + received[0])
        signal.raise_signal(received[0])
