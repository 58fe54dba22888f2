"""Running shards on a Dask cluster.

A task works on one shard until its time is up, and returns the bytes of the shard or of a snapshot. So workers need no
disk in common, and one that is lost costs only its last time slice. Dask does the scheduling and the retries.

A snapshot serves only the devices and libraries that made it. A worker of another kind declines it, and is not asked
again. The shard starts again only if all that are present have declined.
"""

import contextlib
import functools
import threading
import time
import uuid
import warnings
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future
from pathlib import Path
from typing import Any, NamedTuple

from euler_jax import results
from euler_jax.agents import Agent
from euler_jax.checks import InputError
from euler_jax.engine.devices import Machine
from euler_jax.runtime.driver import SECONDS_A_CALL, Driver
from euler_jax.runtime.task import threads_for
from euler_jax.sweep.execute.attempt import Attempt
from euler_jax.sweep.execute.shards import Order, SealedFile, Shard
from euler_jax.sweep.spec import code
from euler_jax.sweep.spec.builders import AgentMaker, AgentOrder
from euler_jax.sweep.store import sealing
from euler_jax.sweep.store.folder import log
from euler_jax.sweep.store.manifest import key_of
from euler_jax.sweep.store.sealing import Seal

try:
    import distributed
    from distributed.comm.core import CommClosedError
except ModuleNotFoundError as error:
    raise InputError("a scheduler needs Dask; install the extra, with pip install '.[dask]' in the clone") from error

_TASKS_A_THREAD = 2  # so that a worker never waits for its next
_DOWNLOADS = 2  # at once, since each is a whole shard in memory
_CONNECT_SECONDS = 30
_GRACE_SECONDS = 20  # for snapshots to come back after a signal
_POLL_SECONDS = 1
_accelerators = threading.Lock()  # a shard takes all that its process has
_agents: dict[str, Agent] = {}  # a worker's, by key, so that it compiles each once


@contextlib.contextmanager
def connected(scheduler: Any) -> Iterator[distributed.Client]:
    """The caller's client, which stays open, or one of our own."""
    if isinstance(scheduler, distributed.Client):
        yield scheduler
        return
    if not isinstance(scheduler, str) or not scheduler.strip():
        raise InputError(f"scheduler is {scheduler!r:.60}; it must be an address such as tcp://host:8786, or a Client")
    try:
        client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {scheduler} ({error}); check the address it printed") from error
    with client:
        yield client


def survey(client: distributed.Client) -> tuple[str, int]:
    """The platform of the workers, and how many tasks they run at once."""
    if not client.nthreads():
        log.warning("Waiting for a worker to join the scheduler.")
    platform = client.submit(_platform, pure=False).result()
    return platform, max(1, sum(client.nthreads().values()))  # type: ignore[union-attr]


def work(attempt: Attempt, client: distributed.Client, workers: int | None) -> None:
    slices, seals, had_workers = _Slices(attempt, client, workers), attempt.seals(), True
    try:
        while not attempt.stopping():
            present: dict[str, int] = client.nthreads()  # type: ignore[assignment]
            slices.note_workers(set(present))
            threads = sum(present.values())
            if had_workers and not threads:
                log.warning("No worker is left. Waiting for one to join the scheduler.")
            had_workers = threads > 0
            while len(slices.running) < _TASKS_A_THREAD * max(threads, 1) and (seal := next(seals, None)):
                slices.submit(seal)
            if not slices.running:
                return attempt.report([])
            slices.collect()
        slices.halt.set()
        deadline = time.monotonic() + _GRACE_SECONDS
        while slices.running and time.monotonic() < deadline:
            slices.collect()
    except (distributed.KilledWorker, CancelledError, CommClosedError) as error:
        raise OSError(
            f"Dask gave up ({error}). Finished shards are whole: run the same sweep again to go on"
        ) from error
    finally:
        if slices.running and client.status == "running":
            with contextlib.suppress(OSError):
                slices.halt.set()
                client.cancel(list(slices.running))


class _Slice(NamedTuple):
    """A task's shard, the kind of worker that its snapshot needs, and the workers that it is kept to, if any."""

    seal: Seal
    needs: str | None
    workers: set[str]


class _Slices:
    """The tasks that Dask has been given, one for each open shard."""

    def __init__(self, attempt: Attempt, client: distributed.Client, workers: int | None) -> None:
        self.running: dict[distributed.Future, _Slice] = {}
        self.halt = distributed.Event(f"euler-jax-{uuid.uuid4().hex}", client)
        self._attempt, self._client, self._grid = attempt, client, attempt.schedule.grid
        base, version = self._grid.source.base.absolute(), results.versions()["euler-jax"]
        self._options = _WorkerOptions(base, version, attempt.seconds, self.halt.name, workers)
        self._shares: dict[str, float] = {}
        self._news = threading.Event()
        self._present: set[str] = set()
        self._declined: dict[str | None, set[str]] = defaultdict(set)  # workers, by what the snapshot needed
        self._downloads: dict[distributed.Future, Future[_Outcome | _Declined | None]] = {}

    def note_workers(self, present: set[str]) -> None:
        """Dask would keep a task waiting for ever once all the workers that it is kept to have left."""
        self._present = present
        for future, (seal, _, workers) in list(self.running.items()):
            if workers and not workers & present and not future.done():
                self._client.cancel([future])
                self._forget(future)
                self.submit(seal)

    def submit(self, seal: Seal) -> None:
        """Go on from the shard's snapshot, if it has one."""
        snapshot = self._attempt.folder.read_snapshot(seal.name)
        needs = None if snapshot is None else _needs(snapshot, seal)
        unlike = self._present & self._declined[needs]
        workers = self._present - unlike if unlike else set()
        if unlike and not workers:
            self._attempt.note_restart(seal.name)
            snapshot = needs = None
        order = Order.of(self._grid, seal)
        agents = {label: self._grid.orders[key] for label, key in zip(order.agents, seal.box.agents, strict=True)}
        # As one object, which Dask does not search for tasks and keys.
        call = functools.partial(_time_slice, self._options, order._replace(agents={}), agents, snapshot)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            # Later slices go first, so that few shards are open at once. Any idle worker may steal a task that only
            # prefers others, so the list is strict.
            key, priority = f"shard-{uuid.uuid4().hex}", int(snapshot is not None)
            future = self._client.submit(call, key=key, priority=priority, workers=sorted(workers) or None)
        future.add_done_callback(lambda _: self._news.set())
        self.running[future] = _Slice(seal, needs, workers)

    def collect(self) -> None:
        """Wait a moment, and store what has come back."""
        self._news.wait(SECONDS_A_CALL)
        self._news.clear()
        for future, download in list(self._downloads.items()):
            if download.done():
                self._store(self._forget(future), download.result())
        # A task whose worker is lost ceases to be done, so its download makes way while Dask does it again.
        room = _DOWNLOADS - sum(future.done() for future in self._downloads)
        for future in [each for each in self.running if each.done() and each not in self._downloads][: max(room, 0)]:
            self._downloads[future] = Future()
            threading.Thread(target=self._download, args=(future, self._downloads[future]), daemon=True).start()
        self._attempt.report(self._shares.items())

    def _download(self, future: distributed.Future, download: Future[Any]) -> None:
        """A link may be of any speed, so this has no time limit, and must not keep a signal or the exit waiting."""
        try:
            download.set_result(future.result())
        except BaseException as error:
            download.set_exception(error)
        self._news.set()

    def _forget(self, future: distributed.Future) -> _Slice:
        self._downloads.pop(future, None)
        future.release()
        return self.running.pop(future)

    def _store(self, task: _Slice, outcome: "_Outcome | _Declined | None") -> None:
        attempt, name = self._attempt, task.seal.name
        if outcome is None:
            return
        if isinstance(outcome, _Declined):
            self._declined[task.needs].add(outcome.worker)
        elif outcome.finished:
            attempt.finish(name, outcome.file)
            self._shares.pop(name, None)
            return
        else:
            attempt.folder.write_snapshot(name, *outcome.file)
            self._shares[name] = outcome.share
        if not attempt.stopping():
            self.submit(task.seal)


def _needs(snapshot: bytes, seal: Seal) -> str:
    """The same for snapshots that any one worker either takes or declines."""
    made = sealing.unseal(snapshot, Path(seal.name))[0]
    return key_of(made.layout, made.plan)


class _WorkerOptions(NamedTuple):
    """What all of a sweep's tasks are told."""

    base: Path
    version: str
    seconds: float
    halt: str
    workers: int | None


class _Outcome(NamedTuple):
    finished: bool
    share: float
    file: SealedFile


class _Declined(NamedTuple):
    worker: str


def _platform() -> str:
    return Machine.local(None).platform


def _time_slice(
    options: _WorkerOptions, order: Order, agents: dict[str, AgentOrder], snapshot: bytes | None
) -> _Outcome | _Declined | None:
    """On a worker: one time slice of work on a shard, or None if the sweep has been stopped."""
    if (version := results.versions()["euler-jax"]) != options.version:
        raise InputError(
            f"a worker has euler-jax {version}, and the sweep {options.version}; install one version on all"
        )
    machine, halt = Machine.local(options.workers), distributed.Event(options.halt, distributed.get_client())
    with contextlib.nullcontext() if machine.platform == "cpu" else _accelerators, code.importable(options.base):
        if halt.is_set():
            return None
        shard = Shard(order._replace(agents={label: _agent(label, each) for label, each in agents.items()}), machine)
        if snapshot is not None and not shard.resume(snapshot):
            return _Declined(distributed.get_worker().address)
        due, asked = time.monotonic() + options.seconds, time.monotonic()

        def watch() -> bool:
            nonlocal asked
            if time.monotonic() - asked > _POLL_SECONDS:
                asked = time.monotonic()
                if halt.is_set():
                    return False
            return time.monotonic() < due

        Driver([shard], threads_for(shard.task.groups, machine)).run(watch)
    return _Outcome(shard.finished, shard.task.share_done, shard.file() if shard.finished else shard.snapshot_file())


def _agent(label: str, order: AgentOrder) -> Agent:
    if order.key not in _agents:
        cure = "give every worker the same module: install it, or send it with the client's upload_file"
        try:
            agent, _, built = AgentMaker(order.name).make(order.options)
        except InputError as error:
            raise InputError(f"a worker cannot build {label} ({error}); {cure}") from error
        if built.key != order.key:
            raise InputError(f"a worker has other code for {label}; {cure}")
        _agents[order.key] = agent
    return _agents[order.key]
