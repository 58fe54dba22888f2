"""Cut a grid into shards, and find those that a folder lacks."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from euler_jax import checks, results
from euler_jax.checks import InputError
from euler_jax.results.dataset import blank_arrays
from euler_jax.runtime.batching import Group, Job
from euler_jax.runtime.options import RunOptions, no_reports
from euler_jax.runtime.recording import variables
from euler_jax.sweep.grid import Grid
from euler_jax.sweep.manifest import Coverage, Pair, RunSet, can_be_lengthened, can_resume, seed_count, split_seeds
from euler_jax.sweep.store import FINAL_STATES, SHARDS, SNAPSHOTS, Folder, ShardFooter, engine_of, log, stored_backends

MOST_SHARDS = 10**6
_CPU_SHARD_BYTES = 2**25
_ACCELERATOR_SHARD_BYTES = 2**30
_CPU_SHARD_EPISODES = 10**8
_LEAPING_EPISODES = 10**5  # A long leaping run costs about as much as this many exact episodes.
_FEWEST_RUNS = 128  # one tile
_HEADER_BYTES = 40_000  # what a shard's file takes besides its arrays


class Part(NamedTuple):
    """Part `number` of `total`, which has every `total`th shard of the grid."""

    number: int = 0
    total: int = 1

    @classmethod
    def checked(cls, given: Any) -> "Part":
        """Validate the option `shard`, which is (I, N), "I/N" or None."""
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
        options: The sweep's options, with the backend that these runs began on, if they must stay there.
        sample: Some of the runs, as the runtime would set them up.
        run_bytes: The size of one run in its shard's files.
    """

    runs: RunSet
    options: RunOptions
    sample: Group
    run_bytes: int
    runs_per_shard: int

    @property
    def run_cost(self) -> float:
        """The work of one run, in arbitrary units."""
        return self.sample.layout.tile_effort / self.sample.layout.lanes

    @property
    def _shard_shape(self) -> tuple[int, int, int]:
        """The numbers of instances, agents and seeds in a shard. It is filled with seeds first, and instances last."""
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


class PendingShard(NamedTuple):
    """A shard that is left to do. `origin` is the kind and name of the file of a shorter sweep that it resumes from."""

    program: Program
    footer: ShardFooter
    origin: tuple[str, str] | None = None

    @property
    def cost(self) -> float:
        return self.program.run_cost * self.footer.runs.size

    @property
    def file_bytes(self) -> int:
        return self.program.run_bytes * self.footer.runs.size

    def with_agents(self, agents: Sequence[str]) -> "PendingShard":
        """Restrict the shard to these agents."""
        if (runs := self.footer.runs._replace(agents=tuple(agents))) == self.footer.runs:
            return self
        return PendingShard(self.program, self.footer.model_copy(update={"runs": runs}))


class Schedule:
    """What one part of a sweep has left to do. Making it changes nothing in the folder.

    Shards are dealt to parts before the finished ones are taken out, so parts that start at different times agree.

    Attributes:
        runs: The number of runs in this part, finished or not.
        states: The kind and name of each saved state that is of no more use once the sweep is complete.
    """

    def __init__(self, grid: Grid, folder: Folder | None, part: Part, platform: str, workers: int = 1) -> None:
        self.grid = grid
        manifest = grid.manifest
        finished = folder.footers(SHARDS, manifest.key) if folder else []
        states = list(_saved_states(grid, folder)) if folder else []
        begun = {pair: each.backend for _, each in states for pair in manifest.intersection(each.runs).pairs}
        stored = stored_backends(finished, manifest, folder) if folder else {}
        with checks.located(grid.source.name):
            self.programs = list(_programs(grid, platform, part.total * workers, begun | stored))
            has_reports = any(program.sample.backend.reports for program in self.programs)
            if "reports" in grid.source.spec.options.record and not has_reports:
                raise no_reports()
            if (count := sum(program.shard_count for program in self.programs)) > MOST_SHARDS:
                raise InputError(f"that is {count:,} shards, and the limit is {MOST_SHARDS:,}; raise runs_per_shard")
            for program in self.programs if stored else ():
                _check_backend(grid, program, stored)
        every = ((program, runs) for program in self.programs for runs in program.shards())
        dealt = list(itertools.islice(every, part.number, None, part.total))
        own = Coverage(runs for _, runs in dealt)
        self.runs = sum(runs.size for _, runs in dealt)

        reused = [each for each in finished if folder and own.overlap(each.runs) and folder.read(SHARDS, each.name)]
        _warn_of_other_versions(reused)
        covered = Coverage(footer.runs for footer in reused)
        self.states = [(kind, each.name) for kind, each in states if manifest.intersection(each.runs) == each.runs]
        self.pending_shards: list[PendingShard] = []
        for kind, footer in states:
            if not own.missing(footer.runs) and not covered.overlap(footer.runs):
                self._resume_from(kind, footer, covered)
        self.pending_shards += [
            self._pending_shard(program, rest) for program, runs in dealt for rest in covered.missing(runs)
        ]

    @property
    def runs_left(self) -> int:
        return sum(pending.footer.runs.size for pending in self.pending_shards)

    @property
    def disk_bytes(self) -> int:
        """About the size of the shards that are left."""
        return sum(pending.file_bytes + _HEADER_BYTES for pending in self.pending_shards)

    def _pending_shard(self, program: Program, runs: RunSet) -> PendingShard:
        footer = ShardFooter(settings=self.grid.manifest.key, runs=runs, backend=program.sample.backend.name)
        return PendingShard(program, footer)

    def _resume_from(self, kind: str, footer: ShardFooter, covered: Coverage) -> None:
        """Schedule the runs of a saved state as one shard, if they can still resume from it."""
        if footer.format_version == 1:
            log.warning("A snapshot is from an earlier version of euler-jax, so its shard starts again.")
            return
        agents, instances, _ = footer.runs
        for program in self.programs:
            fits = set(agents) <= set(program.runs.agents) and set(instances) <= set(program.runs.instances)
            if fits and engine_of(footer.backend) == engine_of(program.sample.backend.name):
                is_shorter = footer.settings != self.grid.manifest.key
                pending = self._pending_shard(program, footer.runs)
                self.pending_shards.append(pending._replace(origin=(kind, footer.name)) if is_shorter else pending)
                covered.add(footer.runs)


def size_text(size: int) -> str:
    """Format a number of bytes in MB or GB."""
    if size >= 1e9:
        return f"{size / 1e9:,.1f} GB"
    return f"{size / 1e6:,.1f} MB" if size < 1e7 else f"{size / 1e6:,.0f} MB"


def _saved_states(grid: Grid, folder: Folder) -> Iterator[tuple[str, ShardFooter]]:
    """Yield the kind and the footer of each state that the grid's runs could resume from, the furthest first."""
    yield from ((SNAPSHOTS, footer) for footer in folder.footers(SNAPSHOTS, grid.manifest.key))
    lengths = {
        each.key: each.options.checkpoints[-1] for each in grid.history if can_resume(grid.options, each.options)
    }
    for key in sorted(lengths, key=lengths.__getitem__, reverse=True):
        for kind in (FINAL_STATES, SNAPSHOTS):
            yield from ((kind, footer) for footer in folder.footers(kind, key))


def _programs(grid: Grid, platform: str, parts: int, begun: Mapping[Pair, str]) -> Iterator[Program]:
    """Sort a grid's runs by compiled program, and check each as `simulate` would."""
    manifest = grid.manifest
    seeds = np.arange(min(seed_count(manifest.seeds), _FEWEST_RUNS))
    ever_keeps_states = any(can_be_lengthened(each.options) for each in (manifest, *grid.history))
    for shape, instances in _grouped(grid.shapes).items():
        models = grid.models(instances[: _FEWEST_RUNS // len(seeds)])
        for agents in _grouped({key: jax.tree.structure(agent) for key, agent in grid.agents.items()}).values():
            runs = RunSet(tuple(agents), tuple(instances), manifest.seeds)
            options = grid.options._replace(backend=_continuing_backend(grid.options, runs, begun))
            job = Job({manifest.agent(key).label: grid.agents[key] for key in agents}, models, seeds, options, platform)
            (sample,) = job.groups
            one_run = 1, 1, 1, len(options.checkpoints)
            arrays = blank_arrays(variables(job), one_run, [shape], "one run", "record less, or at fewer checkpoints")
            result_bytes = sum(array.nbytes for array in arrays.values())
            state_bytes = result_bytes + sample.workload.state_bytes
            held = result_bytes + shape.table_bytes * len(instances) // runs.size
            if ever_keeps_states:
                held += state_bytes
            size = grid.source.spec.runs_per_shard or _default_shard_size(grid, held, job.platform, parts)
            run_bytes = result_bytes + state_bytes if can_be_lengthened(options) else result_bytes
            yield Program(runs, options, sample, run_bytes, size)


def _grouped(values: Mapping[str, Any]) -> dict[Any, list[str]]:
    keys = defaultdict(list)
    for key, value in values.items():
        keys[value].append(key)
    return keys


def _continuing_backend(options: RunOptions, runs: RunSet, begun: Mapping[Pair, str]) -> str:
    """Under "auto", keep runs on the backend that they began on, where another would round differently."""
    backends = {begun[pair] for pair in runs.pairs if pair in begun} if begun else set()
    if options.backend == "auto" and (backends == {"jax"} or (backends == {"fused"} and options.leap is not None)):
        return backends.pop()
    return options.backend


def _check_backend(grid: Grid, program: Program, stored: Mapping[Pair, str]) -> None:
    """Refuse to add seeds from another engine than the stored ones, or when leaping from another kernel."""
    now = program.sample.backend.name
    agents = {stored[pair]: pair[0] for pair in program.runs.pairs if pair in stored}  # one for each backend
    other_kernel = grid.options.leap is not None and not any(now in backend for backend in agents)
    for before, agent in agents.items():
        if other_kernel or engine_of(before) != engine_of(now):
            raise InputError(
                f"the folder holds runs of {grid.manifest.agent(agent).label} from the backend {before}, and here "
                f'they would come from {now}; set backend = "{before}" in the spec, or choose another folder'
            )


def _default_shard_size(grid: Grid, run_bytes: int, platform: str, parts: int) -> int:
    """Choose a power of two: about a minute's work on a CPU, a wide batch on an accelerator, and a shard per part."""
    wanted = grid.manifest.runs.size // parts if parts > 1 else math.inf
    most_bytes = _ACCELERATOR_SHARD_BYTES
    if platform == "cpu":
        # A sweep that is lengthened keeps its cut, so that each part finds the final states of its own shards.
        episodes = min(manifest.options.episodes for manifest in (grid.manifest, *grid.history))
        if grid.options.leap is not None:
            episodes = min(episodes, _LEAPING_EPISODES)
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
