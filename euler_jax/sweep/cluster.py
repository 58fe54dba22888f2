"""Run shards on a Dask cluster.

A long shard is a chain of tasks. Each takes a snapshot, works until its time is up, and returns the next snapshot or
the finished shard. So workers need no disk in common, and a lost worker costs one task, which Dask runs again.
"""

import contextlib
import functools
import math
import sys
import threading
import time
import uuid
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from euler_jax import results
from euler_jax.agents import Agent
from euler_jax.checks import InputError
from euler_jax.engine.devices import Machine
from euler_jax.engine.shapes import Shape
from euler_jax.runtime.driver import Driver
from euler_jax.runtime.runner import threads_for
from euler_jax.sweep.builders import AgentBuilder, importable, program_hash
from euler_jax.sweep.manifest import AgentMember, key_of
from euler_jax.sweep.matching import described
from euler_jax.sweep.schedule import PendingShard
from euler_jax.sweep.shard import Shard, ShardError, ShardInputs, WorkQueue
from euler_jax.sweep.store import SNAPSHOTS, log

try:
    import distributed
    from distributed.comm.core import CommClosedError
except ModuleNotFoundError as error:
    raise InputError("a scheduler needs Dask; install the extra, with pip install '.[dask]' in the clone") from error

_TASKS_PER_THREAD = 2  # so that a worker never waits for its next task
_CONNECT_SECONDS = 30
_GRACE_SECONDS = 20  # how long to wait for snapshots after a signal
_POLL_SECONDS = 0.1
_HALT_POLL_SECONDS = 1
_accelerators = threading.Lock()  # A shard uses all of its process's accelerators.
_building = threading.Lock()
_agents: dict[tuple[str, Shape], Agent] = {}  # A worker caches its agents, to check and compile each only once.


@contextlib.contextmanager
def connected(scheduler: Any) -> Iterator[distributed.Client]:
    """Yield the caller's client, which stays open, or one that is opened for the block."""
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
    """Return the platform of the workers, and how many tasks they run at once."""
    if not _threads(client):
        log.warning("Waiting for a worker to join the scheduler.")
    platform = client.submit(_platform, pure=False).result()
    return platform, max(1, _threads(client))


def work(queue: WorkQueue, client: distributed.Client, workers: int | None) -> None:
    """Keep the cluster supplied with the queue's shards, and store what comes back."""
    chains = _Chains(queue, client, workers)
    had_workers = True
    try:
        while not queue.stopping():
            threads = _threads(client)
            if had_workers and not threads:
                log.warning("No worker is left. Waiting for one to join the scheduler.")
            had_workers = threads > 0
            while len(chains.running) < _TASKS_PER_THREAD * max(threads, 1) and (pending := queue.take()):
                chains.submit(pending, queue.saved_state(pending))
            if not chains.running:
                return queue.report({})
            chains.collect()
        chains.halt.set()
        deadline = time.monotonic() + _GRACE_SECONDS
        while chains.running and time.monotonic() < deadline:
            chains.collect()
    except (distributed.KilledWorker, distributed.CancelledError, CommClosedError) as error:
        advice = "Finished shards are whole: run the same sweep again to go on"
        raise OSError(f"Dask gave up ({error}). {advice}") from error
    finally:
        if chains.running and client.status == "running":
            with contextlib.suppress(OSError):
                chains.halt.set()
                client.cancel(list(chains.running))


def _threads(client: distributed.Client) -> int:
    return sum(client.nthreads().values())  # type: ignore[union-attr]


class _WorkerOptions(NamedTuple):
    """What all of a sweep's tasks are told. `halt` names the event that a signal sets."""

    base: Path
    version: str
    seconds: float
    halt: str
    workers: int | None


class _Outcome(NamedTuple):
    """What a task returns. `files` holds the finished shard, or else a snapshot."""

    worker: str
    share_done: float
    restarted: bool
    files: dict[str, bytes]


class _Chains:
    """The tasks that Dask has been given, one for each open shard."""

    def __init__(self, queue: WorkQueue, client: distributed.Client, workers: int | None) -> None:
        self.running: dict[distributed.Future, PendingShard] = {}
        self.halt = distributed.Event(f"euler-jax-{uuid.uuid4().hex}", client)
        self._queue = queue
        self._client = client
        self._completed = distributed.as_completed(loop=client.loop, with_results=True, raise_errors=False)
        self._shares: dict[str, float] = {}
        base = queue.grid.source.base.absolute()
        self._options = _WorkerOptions(base, results.versions()["euler-jax"], queue.save_every, self.halt.name, workers)

    def submit(self, pending: PendingShard, snapshot: bytes | None, last_worker: str | None = None) -> None:
        """Add a task to a shard's chain. Later tasks go first, so that few shards are open at once."""
        grid = self._queue.grid
        inputs = ShardInputs.of(grid, pending)._replace(agents={})
        agents = [(grid.manifest.agent(key), grid.tables[key]) for key in pending.footer.runs.agents]
        # As one object, which Dask does not search for tasks and keys.
        call = functools.partial(_advance, self._options, inputs, agents, snapshot)
        preference = {"workers": [last_worker], "allow_other_workers": True} if last_worker else {}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            key = f"shard-{uuid.uuid4().hex}"
            future = self._client.submit(call, key=key, priority=int(snapshot is not None), **preference)
        self.running[future] = pending
        self._completed.add(future)

    def collect(self) -> None:
        """Store the results that have arrived, or wait a moment if there are none."""
        if not self._completed.has_ready():
            time.sleep(_POLL_SECONDS)
        while self._completed.has_ready():
            future, outcome = next(self._completed)
            pending = self.running.pop(future)
            if isinstance(outcome, _Outcome):
                self._store(pending, outcome)
            elif isinstance(outcome, ShardError):
                self._queue.fail(outcome.name, outcome.message)
            elif outcome is not None:
                future.result()  # raises the task's error
        self._queue.report(self._shares)

    def _store(self, pending: PendingShard, outcome: _Outcome) -> None:
        name = pending.footer.name
        if outcome.restarted:
            self._queue.note_restart(name)
        self._queue.store(name, outcome.files)
        self._shares[name] = outcome.share_done
        if SNAPSHOTS in outcome.files and not self._queue.stopping():
            self.submit(pending, outcome.files[SNAPSHOTS], outcome.worker)


def _platform() -> str:
    return Machine.local(None).platform


@functools.cache
def _machine(workers: int | None, cpu_only: bool) -> Machine:
    """Return the one machine that a worker's tasks share, so that a card that has failed is not tried again."""
    return Machine.local(workers, "fused" if cpu_only else "auto")


def _advance(
    options: _WorkerOptions,
    inputs: ShardInputs,
    agents: list[tuple[AgentMember, dict[str, Any]]],
    snapshot: bytes | None,
) -> _Outcome | ShardError | None:
    """On a worker, advance a shard by one slice of time. Return None if the sweep has been stopped."""
    if (version := results.versions()["euler-jax"]) != options.version:
        cure = "install one version on all"
        raise InputError(f"a worker has euler-jax {version}, and the sweep {options.version}; {cure}")
    machine = _machine(options.workers, inputs.options.backend == "fused")
    shape = inputs.instances.parts[0].shape
    halt = distributed.Event(options.halt, distributed.get_client())
    reports = "reports" in inputs.options.record
    built = {member.label: _rebuild(member, table, shape, reports, options.base) for member, table in agents}
    with contextlib.nullcontext() if machine.platform == "cpu" else _accelerators:
        if halt.is_set():
            return None
        shard = Shard(inputs._replace(agents=built), machine)
        restarted = snapshot is not None and not shard.resume(snapshot)
        # Workers that cannot use each other's snapshots must not restart a shard in turn, so a restart goes to the end.
        due = math.inf if restarted else time.monotonic() + options.seconds
        asked = time.monotonic()

        def watch() -> bool:
            nonlocal asked
            if time.monotonic() - asked > _HALT_POLL_SECONDS:
                asked = time.monotonic()
                if halt.is_set():
                    return False
            return time.monotonic() < due

        try:
            Driver([shard], threads_for(shard.job.groups, machine)).run(watch)
        except ShardError as error:
            return error
    return _Outcome(distributed.get_worker().address, shard.share_done, restarted, shard.files())


def _rebuild(member: AgentMember, table: dict[str, Any], shape: Shape, reports: bool, base: Path) -> Agent:
    """On a worker, build an agent from its table in the spec, and check that it is the one that the sweep has."""
    with _building:
        if (member.key, shape) not in _agents:
            cure = "give every worker the same module: install it, or send it with the client's upload_file"
            options = {name: value for name, value in table.items() if name != "name"}
            with importable(base):
                try:
                    agent, recipe = AgentBuilder(table["name"]).build(options)
                except InputError as error:
                    raise InputError(f"a worker cannot build {member.label} ({error}); {cure}") from error
                traced = program_hash(agent, shape, reports=reports) if member.programs else None
            if described(recipe) != described(member.recipe) or traced != member.programs.get(key_of(shape)):
                raise InputError(f"a worker has other code for {member.label}, or another version of JAX; {cure}")
            if str(base) not in sys.path:  # for the modules that the agent's methods import
                sys.path.append(str(base))
            _agents[member.key, shape] = agent
        return _agents[member.key, shape]
