"""Taking stock of a folder: which runs of its grid are finished."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from euler_jax.checks import InputError
from euler_jax.files import PathLike, checked_path
from euler_jax.sweep.store import boxes
from euler_jax.sweep.store.boxes import Box, Coverage
from euler_jax.sweep.store.folder import Folder
from euler_jax.sweep.store.manifest import Manifest
from euler_jax.sweep.store.sealing import Seal


@dataclass(frozen=True)
class Status:
    """How far a sweep has come.

    Attributes:
        runs: The runs in its grid.
        finished: Those of them that are in whole shards.
        by_agent: Each agent's finished runs.
        shards: The files that hold them.
        snapshots: The shards that have been begun, and saved part of the way.
        damaged: The files that are not as they were written. Running the sweep again redoes them.
    """

    runs: int
    finished: int
    by_agent: dict[str, int]
    shards: int
    snapshots: int
    damaged: list[Path]

    @property
    def complete(self) -> bool:
        return self.finished == self.runs

    def __str__(self) -> str:
        state = "complete" if self.complete else "incomplete"
        saved = f", with {self.snapshots:,} more saved part of the way" * (self.snapshots > 0)
        shards = f"{self.shards:,} shard{'s' * (self.shards != 1)}"
        return f"{state}: {self.finished:,} of {self.runs:,} runs are finished, in {shards}{saved}"


def status(folder: PathLike) -> Status:
    """Check every shard in a sweep's folder. It may be in use."""
    opened = Folder(checked_path("folder", folder))
    return take_stock(opened, opened.manifest(), lambda seal: opened.read_shard(seal.name) is not None)


def take_stock(folder: Folder, manifest: Manifest, is_whole: Callable[[Seal], bool] | None = None) -> Status:
    """Without `is_whole`, a shard counts unless it is known to be damaged."""
    by_agent, shards, covered = dict.fromkeys(manifest.agent_index, 0), 0, Coverage()
    for seal, parts in contributions(folder.shards(manifest.key), manifest, covered):
        if is_whole(seal) if is_whole else folder.shard(seal.name) not in folder.damaged:
            covered.add(seal.box)
            shards += 1
            for part in parts:
                for agent in part.agents:
                    by_agent[agent] += len(part.instances) * boxes.count(part.seeds)
    return Status(
        runs=manifest.box.runs,
        finished=sum(by_agent.values()),
        by_agent={manifest.agent(key).label: runs for key, runs in by_agent.items()},
        shards=shards,
        snapshots=sum(1 for _ in contributions(folder.snapshots(manifest.key), manifest, covered)),
        damaged=sorted(folder.damaged),
    )


def contributions(seals: Iterable[Seal], manifest: Manifest, covered: Coverage) -> Iterator[tuple[Seal, list[Box]]]:
    """Each shard that has runs of the grid which are not yet covered, and those runs. The caller adds to `covered`."""
    for seal in seals:
        if parts := covered.missing(manifest.within(seal.box)):
            yield seal, parts


def backends_of(seals: Iterable[Seal], manifest: Manifest, folder: Folder) -> dict[tuple[str, str], str]:
    """The backend of each agent on each instance, which must be the same for all its seeds."""
    backends: dict[tuple[str, str], str] = {}
    for seal in seals:
        for cell in manifest.within(seal.box).cells:
            if backends.setdefault(cell, seal.backend) != seal.backend:
                raise InputError(
                    f"{folder.path} mixes the backends {backends[cell]} and {seal.backend} for "
                    f"{manifest.agent(cell[0]).label}; set backend in the spec, and run it into a new folder"
                )
    return backends
