"""Cut a grid into shards, find those that a folder lacks, and hand them out."""

import itertools
import math
import re
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from euler_jax import checks, results
from euler_jax.checks import InputError
from euler_jax.runtime.options import require_reports
from euler_jax.runtime.packing import Group, groups, programs
from euler_jax.runtime.recorder import Recorder
from euler_jax.sweep.grid import Grid, prefixed
from euler_jax.sweep.manifest import Coverage, Pair, RunSet, seed_count, split_seeds
from euler_jax.sweep.store import SHARDS, SNAPSHOTS, Folder, ShardFooter, engine_of, log, stored_backends

MOST_SHARDS = 10**6
_CPU_SHARD_BYTES = 2**25
_ACCELERATOR_SHARD_BYTES = 2**30
_CPU_SHARD_EPISODES = 10**8
_LEAPT_EPISODES = 10**5  # about what a long leapt run costs
_FEWEST_RUNS = 128  # one tile
_HEADER_BYTES = 40_000  # of a shard's file


class Part(NamedTuple):
    """Part `number` of `total`, which has every `total`th shard of the grid."""

    number: int = 0
    total: int = 1

    @classmethod
    def checked(cls, given: Any) -> "Part":
        if given is None:
            return cls()
        match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", given) if isinstance(given, str) else None
        pair = tuple(map(int, match.groups())) if match else given
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(f"shard is {given!r}; write it as I/N, such as 0/4 for the first of four parts")
        total = checks.whole("the N of shard I/N", pair[1])
        return cls(checks.whole("the I of shard I/N", pair[0], least=0, most=total - 1), total)


class Program(NamedTuple):
    """The runs that share one compiled program.

    Attributes:
        sample: One of the runs, as the runtime would set it up.
        run_bytes: The size of one run's results.
    """

    runs: RunSet
    sample: Group
    run_bytes: int
    runs_per_shard: int

    @property
    def run_cost(self) -> float:
        """The work of one run, in arbitrary units."""
        return self.sample.layout.tile_effort / self.sample.layout.lanes

    @property
    def _shard_shape(self) -> tuple[int, int, int]:
        """A shard takes seeds first, then agents, which share an instance's tables, and then instances."""
        agents = self.runs_per_shard // seed_count(self.runs.seeds)
        return max(1, agents // len(self.runs.agents)), max(1, agents), self.runs_per_shard

    @property
    def shard_count(self) -> int:
        sizes = len(self.runs.instances), len(self.runs.agents), seed_count(self.runs.seeds)
        return math.prod(math.ceil(size / step) for size, step in zip(sizes, self._shard_shape, strict=True))

    def shards(self) -> Iterator[RunSet]:
        """Yield the runs of each shard, as they are cut for an empty folder."""
        instance_step, agent_step, seed_step = self._shard_shape
        for instances in _chunks(self.runs.instances, instance_step):
            for agents in _chunks(self.runs.agents, agent_step):
                yield from (RunSet(agents, instances, seeds) for seeds in split_seeds(self.runs.seeds, seed_step))


class Todo(NamedTuple):
    """A shard that is left to do."""

    program: Program
    footer: ShardFooter

    @property
    def cost(self) -> float:
        return self.program.run_cost * self.footer.runs.size

    @property
    def result_bytes(self) -> int:
        return self.program.run_bytes * self.footer.runs.size

    def with_agents(self, agents: Sequence[str]) -> "Todo":
        runs = self.footer.runs._replace(agents=tuple(agents))
        return self._replace(footer=self.footer.model_copy(update={"runs": runs}))


class Schedule:
    """What one part of a sweep has left to do. Making it changes nothing in the folder.

    Shards are dealt to parts before the finished ones are taken out, so parts that start at different times agree.

    Attributes:
        runs: The number of runs in this part, finished or not.
        spent: The names of the snapshots whose runs have since been finished.
    """

    def __init__(self, grid: Grid, folder: Folder | None, part: Part, platform: str, workers: int = 1) -> None:
        self.grid = grid
        manifest = grid.manifest
        finished = folder.footers(SHARDS, manifest.key) if folder else []
        paused = folder.footers(SNAPSHOTS, manifest.key) if folder else []
        begun = {pair: each.backend for each in paused for pair in manifest.intersection(each.runs).pairs}
        stored = stored_backends(finished, manifest, folder) if folder else {}
        with prefixed(grid.source.name):
            self.programs = list(_programs(grid, platform, part.total * workers, begun | stored))
            require_reports(grid.options, [program.sample for program in self.programs])
            if (count := sum(program.shard_count for program in self.programs)) > MOST_SHARDS:
                raise InputError(f"that is {count:,} shards, and the limit is {MOST_SHARDS:,}; raise runs_per_shard")
            self._check_backends(stored)
        every = ((program, runs) for program in self.programs for runs in program.shards())
        dealt = list(itertools.islice(every, part.number, None, part.total))
        own = Coverage(runs for _, runs in dealt)
        self.runs = sum(runs.size for _, runs in dealt)

        reused = [each for each in finished if folder and own.overlap(each.runs) and folder.read(SHARDS, each.name)]
        _warn_of_other_versions(reused)
        covered = Coverage(footer.runs for footer in reused)
        self.spent = [footer.name for footer in paused if not covered.missing(footer.runs)]
        self.todo: list[Todo] = []
        for footer in paused:
            if not own.missing(footer.runs) and not covered.overlap(footer.runs):
                self._add_paused(footer, covered)
        self.todo += [self._todo(program, rest) for program, runs in dealt for rest in covered.missing(runs)]

    @property
    def runs_left(self) -> int:
        return sum(todo.footer.runs.size for todo in self.todo)

    @property
    def disk_bytes(self) -> int:
        """About the size of the shards that are left."""
        return sum(todo.result_bytes + _HEADER_BYTES for todo in self.todo)

    def _todo(self, program: Program, runs: RunSet) -> Todo:
        footer = ShardFooter(settings=self.grid.manifest.key, runs=runs, backend=program.sample.backend.name)
        return Todo(program, footer)

    def _add_paused(self, footer: ShardFooter, covered: Coverage) -> None:
        """Schedule a snapshot's runs as one shard, if they still share a program."""
        if footer.format_version == 1:
            log.warning("A snapshot is from an earlier version of euler-jax, so its shard starts again.")
            return
        agents, instances, _ = footer.runs
        for program in self.programs:
            if set(agents) <= set(program.runs.agents) and set(instances) <= set(program.runs.instances):
                self.todo.append(self._todo(program, footer.runs))
                covered.add(footer.runs)

    def _check_backends(self, stored: dict[Pair, str]) -> None:
        """Refuse to add seeds whose bits would follow other rules than those of the stored seeds."""
        leaps = self.grid.options.leap is not None
        for program in self.programs if stored else ():
            now = program.sample.backend.name
            for pair in program.runs.pairs:
                before = stored.get(pair, now)
                if engine_of(before) != engine_of(now) or (leaps and self.grid.options.backend not in ("auto", before)):
                    raise InputError(
                        f"the folder holds runs of {self.grid.manifest.agent(pair[0]).label} from the backend {before}, "
                        f'and here they would come from {now}; set backend = "{before}", or choose another folder'
                    )


class WorkQueue:
    """A schedule being carried out into a folder. Threads may share one.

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
        report: Callable[[float], None],
    ) -> None:
        self.grid = schedule.grid
        self.folder = folder
        self.save_every = save_every
        self.stopping = stopping
        self.failures: dict[str, str] = {}
        self._report = report
        self._waiting = deque(schedule.todo)
        self._open: dict[str, Todo] = {}
        self._total_cost = self._waiting_cost = sum(todo.cost for todo in schedule.todo)
        self._share_done = 0.0
        self._lock = threading.RLock()
        for name in schedule.spent:
            folder.remove(SNAPSHOTS, name)

    def take(self) -> ShardFooter | None:
        """Open the next shard, passing over any that another process has finished meanwhile."""
        with self._lock:
            while self._waiting:
                todo = self._waiting.popleft()
                self._waiting_cost -= todo.cost
                todo = todo.with_agents([key for key in todo.footer.runs.agents if key not in self.failures])
                if todo.footer.runs.agents and self.folder.read(SHARDS, name := todo.footer.name) is None:
                    self._open[name] = todo
                    return todo.footer
        return None

    def snapshot(self, name: str) -> bytes | None:
        """Return the saved state from which an open shard can go on, if there is one."""
        snapshot = self.folder.read(SNAPSHOTS, name)
        if snapshot is None and (path := self.folder.file(SNAPSHOTS, name)).exists():
            log.warning("%s is damaged, so its shard starts again.", path)
        return snapshot

    def note_restart(self, name: str) -> None:
        path = self.folder.file(SNAPSHOTS, name)
        log.warning("%s is from other devices or libraries, so its shard starts again.", path)

    def finish(self, name: str, file: bytes) -> None:
        self.folder.write(SHARDS, name, file)
        self.folder.remove(SNAPSHOTS, name)
        with self._lock:
            del self._open[name]

    def fail(self, name: str, message: str) -> None:
        """Give up a shard's agent. If the shard has several, try each alone to find those that fail."""
        self.folder.remove(SNAPSHOTS, name)
        with self._lock:
            todo = self._open.pop(name)
            agents = todo.footer.runs.agents
            if len(agents) > 1:
                self._put_back([todo.with_agents([key]) for key in agents])
            elif agents[0] not in self.failures:
                self.failures[agents[0]] = message
                log.warning("The sweep goes on without %s: %s", self.grid.manifest.agent(agents[0]).label, message)

    def put_back_open_shards(self) -> None:
        with self._lock:
            self._put_back(list(self._open.values()))
            self._open.clear()

    def report(self, shares: Mapping[str, float]) -> None:
        """Report progress, given the share done of each open shard. It never goes back."""
        with self._lock:
            left = self._waiting_cost + sum(todo.cost * (1 - shares.get(name, 0)) for name, todo in self._open.items())
            share_done = 1 - left / self._total_cost if self._waiting or self._open else 1.0
            self._share_done = min(1.0, max(self._share_done, share_done))
        self._report(self._share_done)

    def _put_back(self, todos: Sequence[Todo]) -> None:
        self._waiting.extendleft(reversed(todos))
        self._waiting_cost += sum(todo.cost for todo in todos)


def size_text(size: int) -> str:
    if size >= 1e9:
        return f"{size / 1e9:,.1f} GB"
    return f"{size / 1e6:,.1f} MB" if size < 1e7 else f"{size / 1e6:,.0f} MB"


def _programs(grid: Grid, platform: str, parts: int, begun: dict[Pair, str]) -> Iterator[Program]:
    """Check each program as `simulate` would. Under "auto", an agent that began on JAX stays there."""
    manifest = grid.manifest
    on_jax = {agent for (agent, _), backend in begun.items() if backend == "jax"}
    for agents, instances in programs(grid.agents, grid.shapes):
        runs = RunSet(tuple(agents), tuple(instances), manifest.seeds)
        mdps = {manifest.instance(instances[0]).label: grid.model(instances[0])}
        labelled = {manifest.agent(key).label: grid.agents[key] for key in agents}
        job = grid.options.job(labelled, mdps, np.zeros(1, np.int64), platform)
        backend = job.backend
        if backend == "auto" and on_jax & set(agents) and all(begun.get(pair, "jax") == "jax" for pair in runs.pairs):
            backend = "jax"
        job = replace(job, agents=job.agents[:1], backend=backend)
        (sample,) = groups(job, platform)
        run_bytes = sum(array.nbytes for array in Recorder(job, [sample]).arrays.values())
        held = run_bytes + sample.demand.shape.table_bytes * len(instances) // runs.size
        size = grid.source.spec.runs_per_shard or _default_shard_size(grid, held, platform, parts)
        yield Program(runs, sample, run_bytes, size)


def _default_shard_size(grid: Grid, run_bytes: int, platform: str, parts: int) -> int:
    """Choose a power of two: on a CPU about a minute's work, on an accelerator a wide batch, and one for every part."""
    wanted = grid.manifest.runs.size // parts if parts > 1 else math.inf
    most_bytes = _ACCELERATOR_SHARD_BYTES
    if platform == "cpu":
        # A sweep that is lengthened keeps its cut, so that each part finds the final states of its own shards.
        episodes = min(manifest.options.episodes for manifest in (grid.manifest, *grid.history))
        if grid.options.leap is not None:
            episodes = min(episodes, _LEAPT_EPISODES)
        wanted = min(wanted, _CPU_SHARD_EPISODES // episodes)
        most_bytes = _CPU_SHARD_BYTES
    return 2 ** int(math.log2(max(1, min(max(wanted, _FEWEST_RUNS), most_bytes // run_bytes))))


def _chunks(keys: Sequence[str], size: int) -> Iterator[tuple[str, ...]]:
    return (tuple(keys[start : start + size]) for start in range(0, len(keys), size))


def _warn_of_other_versions(reused: Sequence[ShardFooter]) -> None:
    here = results.versions()
    for name in ("euler-jax", "jax"):
        if others := {footer.versions[name] for footer in reused} - {here[name]}:
            log.warning("Some shards come from %s %s, and this is %s.", name, ", ".join(sorted(others)), here[name])
