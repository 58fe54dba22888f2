"""Simulate one shard, and keep the queue that hands out shards and stores their files."""

import io
import threading
from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

import h5py
import jax.errors
import numpy as np
import xarray as xr

from euler_jax import results
from euler_jax.agents import Agent
from euler_jax.checks import InputError
from euler_jax.engine.devices import Machine
from euler_jax.engine.interface import CardError
from euler_jax.runtime.batching import Instances, Job
from euler_jax.runtime.options import RunOptions
from euler_jax.runtime.runner import Segment, Task
from euler_jax.sweep.grid import Grid
from euler_jax.sweep.manifest import can_be_lengthened, seed_array
from euler_jax.sweep.schedule import PendingShard, Schedule
from euler_jax.sweep.store import FINAL_STATES, SHARDS, SNAPSHOTS, Folder, ShardFooter, engine_of, log, split_file

_STATE_DEPENDS_ON = ("euler-jax", "jax", "jaxlib")
_MOST_TEMPLATE_BYTES = 2**26  # past this, laying out a file is a small part of the time to write it


class ShardError(Exception):
    """An agent failed in the middle of a shard's runs."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(name, message)
        self.name = name
        self.message = message


class ShardInputs(NamedTuple):
    """All that a shard needs, with agents and models under their labels."""

    footer: ShardFooter
    options: RunOptions
    agents: dict[str, Agent]
    instances: Instances

    @classmethod
    def of(cls, grid: Grid, pending: PendingShard) -> "ShardInputs":
        """Collect the inputs of a shard from its grid."""
        runs = pending.footer.runs
        agents = {grid.manifest.agent(key).label: grid.agents[key] for key in runs.agents}
        return cls(pending.footer, pending.program.options, agents, grid.models(runs.instances))


class Shard(Task):
    """The simulation of one shard. It keeps the runs' final states if the sweep can be lengthened."""

    def __init__(self, inputs: ShardInputs, machine: Machine) -> None:
        self.footer, options, agents, instances = inputs
        self.name = self.footer.name
        job = Job(agents, instances, seed_array(self.footer.runs.seeds), options, machine.platform)
        super().__init__(job, machine, keep_state=can_be_lengthened(options))
        if engine_of(backend := job.groups[0].backend.name) != engine_of(self.footer.backend):
            raise InputError(
                f"this machine chose the backend {backend}, and the sweep began with {self.footer.backend}; "
                'set backend = "jax" in the spec, or use machines of one kind'
            )

    def run(self, segment: Segment, wanted: Callable[[], bool]) -> bool:
        """Run a segment as `Task` does, and turn an agent's failure into a `ShardError`."""
        try:
            return super().run(segment, wanted)
        except CardError:
            raise
        except (InputError, jax.errors.JaxRuntimeError) as error:
            raise ShardError(self.name, str(error)) from error

    def resume(self, snapshot: bytes) -> bool:
        """Resume from a saved state. Return False if it cannot be used, because other library versions saved it."""
        footer, content = split_file(snapshot)
        if any(footer.versions[name] != results.versions()[name] for name in _STATE_DEPENDS_ON):
            return False
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            self.restore(arrays)
        return True

    def files(self) -> dict[str, bytes]:
        """Return the files that hold the work so far, by their kind."""
        made_with = {"backend": ", ".join(sorted(self.backends)), "device": self.device, "versions": results.versions()}
        footer = self.footer.model_copy(update=made_with)
        files = {}
        if self.finished:
            layout = footer.layout, tuple(self.job.agents), tuple(self.job.instances.labels)
            files[SHARDS] = footer.appended_to(_encoder.encode(layout, self.result()))
        if not self.finished or can_be_lengthened(self.job.options):
            np.savez(buffer := io.BytesIO(), allow_pickle=False, **self.snapshot())
            files[FINAL_STATES if self.finished else SNAPSHOTS] = footer.appended_to(buffer.getbuffer())
        return files


class WorkQueue:
    """The shards of a schedule that are waiting or running, and the folder that takes them. Threads may share one.

    Attributes:
        save_every: The seconds for which work may go unsaved.
        stopping: Says whether to save and stop.
        failures: The message of each agent that has failed, by its key. Its other shards are left out.
    """

    def __init__(
        self,
        schedule: Schedule,
        folder: Folder,
        save_every: float,
        stopping: Callable[[], bool],
        report: Callable[[float], object],
    ) -> None:
        self.grid = schedule.grid
        self.folder = folder
        self.save_every = save_every
        self.stopping = stopping
        self.failures: dict[str, str] = {}
        self._report = report
        self._waiting = deque(schedule.pending_shards)
        self._open: dict[str, PendingShard] = {}
        self._total_cost = self._waiting_cost = sum(pending.cost for pending in schedule.pending_shards)
        self._share_done = 0.0
        self._lock = threading.RLock()

    def take(self) -> PendingShard | None:
        """Open the next shard, passing over any that another process has finished meanwhile."""
        with self._lock:
            while self._waiting:
                pending = self._waiting.popleft()
                self._waiting_cost -= pending.cost
                pending = pending.with_agents([key for key in pending.footer.runs.agents if key not in self.failures])
                if pending.footer.runs.agents and self.folder.read(SHARDS, name := pending.footer.name) is None:
                    self._open[name] = pending
                    return pending
        return None

    def saved_state(self, pending: PendingShard) -> bytes | None:
        """Return the furthest saved state from which a shard can resume, if there is one."""
        for kind, name in filter(None, [(SNAPSHOTS, pending.footer.name), pending.origin]):
            if (state := self.folder.read(kind, name)) is not None:
                return state
            if (path := self.folder.file(kind, name)).exists():
                log.warning("%s is damaged, so its runs are played again.", path)
        return None

    def note_restart(self, name: str) -> None:
        """Warn that a shard's saved state could not be used."""
        log.warning("The state of shard %s was saved with other libraries, so it starts again.", name)

    def store(self, name: str, files: Mapping[str, bytes]) -> None:
        """Write an open shard's files. If it has finished, close it, and delete the states that led to it."""
        for kind, file in files.items():
            self.folder.write(kind, name, file)
        if SHARDS in files:
            with self._lock:
                origin = self._open.pop(name).origin
            self.folder.remove(SNAPSHOTS, name)
            if origin is not None:
                self.folder.remove(*origin)

    def fail(self, name: str, message: str) -> None:
        """Drop a shard's agent from the sweep. If the shard has several, try each alone to find those that fail."""
        self.folder.remove(SNAPSHOTS, name)
        with self._lock:
            pending = self._open.pop(name)
            agent, *others = pending.footer.runs.agents
            if others:
                self._put_back([pending.with_agents([key]) for key in (agent, *others)])
            elif agent not in self.failures:
                self.failures[agent] = message
                log.warning("The sweep goes on without %s: %s", self.grid.manifest.agent(agent).label, message)

    def put_back_open_shards(self) -> None:
        """Return the running shards to the front of the queue."""
        with self._lock:
            self._put_back(list(self._open.values()))
            self._open.clear()

    def report(self, shares: Mapping[str, float]) -> None:
        """Report progress, given the share done of each open shard. It never goes back."""
        with self._lock:
            left = self._waiting_cost + sum(
                pending.cost * (1 - shares.get(name, 0)) for name, pending in self._open.items()
            )
            share_done = 1 - left / self._total_cost if self._waiting or self._open else 1.0
            self._share_done = min(1.0, max(self._share_done, share_done))
        self._report(self._share_done)

    def _put_back(self, pending_shards: Sequence[PendingShard]) -> None:
        self._waiting.extendleft(reversed(pending_shards))
        self._waiting_cost += sum(pending.cost for pending in pending_shards)


class _Encoder:
    """Encodes results as netCDF. Threads may share one.

    Laying out a file's dimensions takes about 0.1 s, however small it is. Shards that differ only in their seeds have
    one layout, so the first goes through xarray, and is the template whose arrays the others overwrite.
    """

    def __init__(self) -> None:
        self._template: tuple[Hashable, bytes] = None, b""

    def encode(self, layout: Hashable, result: xr.Dataset) -> bytes:
        last_layout, template = self._template
        if layout != last_layout:
            results.encode(result, buffer := io.BytesIO(), "result", checksums=False)  # the footer has one
            if len(content := buffer.getvalue()) <= _MOST_TEMPLATE_BYTES:
                self._template = layout, content
            return content
        with h5py.File(buffer := io.BytesIO(template), "r+") as file:
            for name in ("seed", *result.data_vars):
                file[name][...] = result.variables[name].values  # type: ignore[index]
        return buffer.getvalue()


_encoder = _Encoder()
