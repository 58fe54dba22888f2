"""Cutting a grid into shards, and finding those that a folder lacks."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from euler_jax import checks, results
from euler_jax.checks import InputError
from euler_jax.runtime.options import RunOptions, require_reports
from euler_jax.runtime.packing import Group, groups, programs
from euler_jax.runtime.recorder import Recorder
from euler_jax.sweep.spec.grid import Grid, prefixed
from euler_jax.sweep.store import boxes
from euler_jax.sweep.store.boxes import Box, Coverage
from euler_jax.sweep.store.folder import Folder, log
from euler_jax.sweep.store.manifest import Manifest
from euler_jax.sweep.store.sealing import Seal
from euler_jax.sweep.store.stock import backends_of

MOST_SHARDS = 10**6
_CPU_SHARD_BYTES, _ACCELERATOR_SHARD_BYTES = 2**25, 2**30
_CPU_SHARD_EPISODES = 10**8
_LEAPT_EPISODES = 10**5  # about what a long leapt run costs
_FEWEST_RUNS = 128  # one tile
_ONE = np.zeros(1, np.int64)


class Part(NamedTuple):
    """Part `index` of `count`: every `count`th shard of the grid."""

    index: int = 0  # type: ignore[assignment]
    count: int = 1  # type: ignore[assignment]

    @classmethod
    def checked(cls, given: Any) -> "Part":
        if given is None:
            return cls()
        match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", given) if isinstance(given, str) else None
        pair = tuple(map(int, match.groups())) if match else given
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(f"shard is {given!r}; write it as I/N, such as 0/4 for the first of four parts")
        count = checks.whole("the N of shard I/N", pair[1])
        return cls(checks.whole("the I of shard I/N", pair[0], least=0, most=count - 1), count)


class Kind(NamedTuple):
    """The runs that share one compiled program, a sample of one of them, and the most of them in a shard."""

    box: Box
    sample: Group
    run_bytes: int
    runs_per_shard: int

    @property
    def effort(self) -> float:
        """A run's work, in arbitrary units."""
        return self.sample.layout.tile_effort / self.sample.layout.lanes

    @property
    def _steps(self) -> tuple[int, int, int]:
        """A shard takes seeds first, then agents, which share an instance's tables, and then instances."""
        seeds, size = boxes.count(self.box.seeds), self.runs_per_shard
        return max(1, size // (seeds * len(self.box.agents))), max(1, size // seeds), size

    @property
    def block_count(self) -> int:
        sizes = len(self.box.instances), len(self.box.agents), boxes.count(self.box.seeds)
        return math.prod(math.ceil(size / step) for size, step in zip(sizes, self._steps, strict=True))

    def blocks(self) -> Iterator[Box]:
        """The shards of an empty folder."""
        instances, agents, seeds = self._steps
        for some, alike in itertools.product(_chunks(self.box.instances, instances), _chunks(self.box.agents, agents)):
            yield from (Box(alike, some, spans) for spans in boxes.cut(self.box.seeds, seeds))


class Todo(NamedTuple):
    kind: Kind
    seal: Seal

    @property
    def effort(self) -> float:
        return self.kind.effort * self.seal.box.runs


class Schedule:
    """What one part of a sweep has left to do. Making it changes nothing in the folder.

    Blocks are dealt to parts before the folder is looked at, so parts that start at different times agree.

    Attributes:
        runs: The runs of this part, finished or not.
        spent: The snapshots whose runs have been finished since.
    """

    def __init__(self, grid: Grid, folder: Folder | None, part: Part, platform: str, workers: int = 1) -> None:
        self.grid = grid
        seals, snapshots = (folder.shards(key := grid.manifest.key), folder.snapshots(key)) if folder else ([], [])
        with prefixed(grid.source.name):
            self.kinds = list(_kinds(grid, platform, part.count * workers, [*seals, *snapshots]))
            require_reports(grid.settings, [kind.sample for kind in self.kinds])
            if (count := sum(kind.block_count for kind in self.kinds)) > MOST_SHARDS:
                raise InputError(f"that is {count:,} shards, and the limit is {MOST_SHARDS:,}; raise runs_per_shard")
        every = ((kind, box) for kind in self.kinds for box in kind.blocks())
        blocks = list(itertools.islice(every, part.index, None, part.count))
        self.runs = sum(box.runs for _, box in blocks)
        self.todo: list[Todo] = []
        self.spent: list[str] = []
        covered = Coverage()
        if folder is not None:
            self._reuse(folder, seals, snapshots, Coverage(box for _, box in blocks), covered)
        self.todo += [self._todo(kind, rest) for kind, box in blocks for rest in covered.missing(box)]

    @property
    def runs_left(self) -> int:
        return sum(todo.seal.box.runs for todo in self.todo)

    @property
    def disk_bytes(self) -> int:
        """About what the shards that are left will take."""
        return sum(todo.kind.run_bytes * todo.seal.box.runs + 40_000 for todo in self.todo)

    def _todo(self, kind: Kind, box: Box) -> Todo:
        return Todo(kind, Seal(settings=self.grid.manifest.key, box=box, backend=kind.sample.backend.name))

    def _reuse(
        self, folder: Folder, seals: list[Seal], snapshots: list[Seal], own: Coverage, covered: Coverage
    ) -> None:
        """Cover what whole shards hold, and take up each snapshot that lies within this part."""
        manifest = self.grid.manifest
        if (before := folder.manifest_if_any()) is not None:
            _check_settings(before, manifest, folder)
        kinds = {cell: kind for kind in self.kinds for cell in kind.box.cells}
        for cell, backend in backends_of(seals, manifest, folder).items():
            if backend != (now := kinds[cell].sample.backend.name):
                raise InputError(
                    f"{folder.path} holds runs of {manifest.agent(cell[0]).label} from the backend {backend}, and here "
                    f'they would come from {now}; set backend = "{backend}" in the spec, or choose another folder'
                )
        reused = [seal for seal in seals if own.shared(seal.box) and folder.read_shard(seal.name) is not None]
        for seal in reused:
            covered.add(seal.box)
        _tell_of_changes(before, manifest, reused)
        self.spent = [seal.name for seal in snapshots if not covered.missing(seal.box)]
        for seal in snapshots:
            if not own.missing(seal.box) and not covered.shared(seal.box):
                self.todo.append(self._todo(kinds[next(seal.box.cells)], seal.box))
                covered.add(seal.box)


def size_text(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.{int(size < 1e7)}f} MB"


def _kinds(grid: Grid, platform: str, parts: int, begun: Sequence[Seal]) -> Iterator[Kind]:
    """Each is checked as `simulate` would check it. Under "auto", an agent that began on JAX stays there."""
    manifest = grid.manifest
    on_jax = {agent for seal in begun if seal.backend == "jax" for agent in seal.box.agents}
    elsewhere = {cell for seal in begun if seal.backend != "jax" and on_jax for cell in seal.box.cells}
    for agents, instances in programs(grid.agents, grid.shapes):
        box = Box(tuple(agents), tuple(instances), manifest.seeds)
        mdps = {manifest.instance(instances[0]).label: grid.mdp(instances[0])}
        job = grid.settings.job({manifest.agent(key).label: grid.agents[key] for key in agents}, mdps, _ONE, platform)
        stays = job.backend == "auto" and not on_jax.isdisjoint(agents) and elsewhere.isdisjoint(box.cells)
        job = replace(job, agents=job.agents[:1], backend="jax" if stays else job.backend)
        (sample,) = groups(job, platform)
        run_bytes = sum(array.nbytes for array in Recorder(job, [sample]).arrays.values())
        held = run_bytes + sample.demand.shape.table_bytes * len(instances) // box.runs
        size = grid.source.spec.runs_per_shard or _default_size(grid, held, platform, parts)
        yield Kind(box, sample, run_bytes, size)


def _default_size(grid: Grid, run_bytes: int, platform: str, parts: int) -> int:
    """A power of two: on a CPU about a minute's work, on an accelerator a wide batch, and a shard for every part."""
    settings, on_cpu = grid.settings, platform == "cpu"
    wanted = grid.manifest.box.runs // parts if parts > 1 else math.inf
    if on_cpu:
        episodes = settings.episodes if settings.leap is None else min(settings.episodes, _LEAPT_EPISODES)
        wanted = min(wanted, _CPU_SHARD_EPISODES // episodes)
    fitting = (_CPU_SHARD_BYTES if on_cpu else _ACCELERATOR_SHARD_BYTES) // run_bytes
    return 2 ** int(math.log2(max(1, min(max(wanted, _FEWEST_RUNS), fitting))))


def _chunks(keys: Sequence[str], size: int) -> list[tuple[str, ...]]:
    return [tuple(keys[start : start + size]) for start in range(0, len(keys), size)]


def _check_settings(before: Manifest, now: Manifest, folder: Folder) -> None:
    for name in RunOptions._fields:
        if (held := getattr(before.settings, name)) != (wanted := getattr(now.settings, name)):
            raise InputError(
                f"{folder.path} holds a sweep with {name} = {held!r:.80}, and this spec has {wanted!r:.80}; "
                "choose another folder, or change the spec back"
            )


def _tell_of_changes(before: Manifest | None, now: Manifest, reused: Sequence[Seal]) -> None:
    if before is not None:
        keys = {(type(m), m.label): m.key for m in (*before.agents, *before.instances)}
        if changed := [m.label for m in (*now.agents, *now.instances) if keys.get((type(m), m.label), m.key) != m.key]:
            others = f" and {len(changed) - 1:,} more" * (len(changed) > 1)
            log.warning("The code or content of %s%s has changed: its old runs are not used.", changed[0], others)
        elif left_out := before.box.runs - now.within(before.box).runs:
            log.warning("This spec leaves out %s runs of the last one. Their shards are kept.", f"{left_out:,}")
    here = results.versions()
    for name in ("euler-jax", "jax"):
        if others := {seal.versions[name] for seal in reused} - {here[name]}:
            log.warning("Some shards come from %s %s, and this is %s.", name, ", ".join(sorted(others)), here[name])
