"""A sweep's folder, the footer that ends each of its shards, and its status.

Every file appears whole or not at all, and a shard's name fixes its runs. So processes share a folder without locks.
"""

import contextlib
import json
import logging
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from pydantic import AliasChoices, BaseModel, Field

from euler_jax import files
from euler_jax.checks import InputError
from euler_jax.files import PathLike, checked_path
from euler_jax.sweep.manifest import FORMAT_VERSION, Coverage, Manifest, Pair, RunSet, key_of, seed_count

log = logging.getLogger("euler_jax.sweep")
SHARDS = "shards/{}.nc"  # finished runs
SNAPSHOTS = "snapshots/{}.npz"  # the state of an unfinished shard
FINAL_STATES = "final_states/{}.npz"  # the state of a finished shard, from which a longer sweep resumes
_MANIFEST = "sweep.json"
_EARLIER = "earlier"  # has a folder for each manifest that was replaced
_TRAILER = struct.Struct("<II")  # the length of the footer's JSON, and the CRC-32 of all before these two numbers


class DamageError(Exception):
    """A file is not as it was written."""


class ShardFooter(BaseModel, frozen=True):
    """The JSON that follows the data of a shard or a snapshot, and says which runs it holds.

    HDF5 ignores bytes past its own end, so a shard is still netCDF. HDF5's own checksums leave out labels and
    structure, so the footer has one for the whole file.

    Attributes:
        settings: The key of the manifest.
        backend, device: What ran the shard. Where a card failed part of the way, both are lists, as "cuda, fused".
    """

    format_version: int = FORMAT_VERSION
    settings: str
    runs: Annotated[RunSet, Field(validation_alias=AliasChoices("runs", "box"))]
    backend: str
    device: str = ""
    versions: dict[str, str] = {}

    @property
    def name(self) -> str:
        """The stem of the file's name, which is the same whichever kernel ran the shard."""
        return key_of(self.settings, self.runs, self.backend if self.format_version == 1 else engine_of(self.backend))

    @property
    def layout(self) -> str:
        """A key that is equal for shards whose files differ only in their seeds and in those seeds' results."""
        agents, instances, seeds = self.runs
        return key_of(self.settings, agents, instances, seed_count(seeds), self.backend, self.device, self.versions)

    def appended_to(self, content: bytes | memoryview) -> bytes:
        """Return the bytes of a whole file: the content, this footer and the checksum."""
        text = self.model_dump_json().encode()
        return b"".join([content, text, _TRAILER.pack(len(text), zlib.crc32(text, zlib.crc32(content)))])


def engine_of(backend: str) -> str:
    """Return "jax" or "kernel". The backends "fused" and "cuda" are one kernel on two kinds of device."""
    return "jax" if backend == "jax" else "kernel"


def split_file(file: bytes) -> tuple[ShardFooter, memoryview]:
    """Return the footer and the content of a file, or raise `DamageError` if any byte has changed."""
    body = memoryview(file)[: -_TRAILER.size]
    length, checksum = _TRAILER.unpack(file[-_TRAILER.size :].rjust(_TRAILER.size, b"\0"))
    if not length or zlib.crc32(body) != checksum:
        raise DamageError
    return _parse_footer(bytes(body[-length:])), body[:-length]


def _read_footer(path: Path) -> ShardFooter:
    """Read a file's footer, without reading or checking its content."""
    with path.open("rb") as file:
        end = file.seek(0, os.SEEK_END) - _TRAILER.size
        file.seek(max(end, 0))
        if end < 0 or (length := _TRAILER.unpack(file.read())[0]) > end:
            raise DamageError
        file.seek(end - length)
        return _parse_footer(file.read(length))


def _parse_footer(text: bytes) -> ShardFooter:
    try:
        return ShardFooter.model_validate_json(text)
    except ValueError as error:
        raise DamageError from error


def _check_footer(footer: ShardFooter, path: Path) -> None:
    files.check_version(path, footer.format_version, FORMAT_VERSION)
    if footer.name != path.stem:
        raise DamageError


class Folder:
    """A sweep's folder. A `kind` of file is one of `SHARDS`, `SNAPSHOTS` and `FINAL_STATES`.

    Attributes:
        root: Where the shards are. For a folder in earlier/, that is the sweep's own folder.
        damaged: The shards that were damaged when they were last read.
    """

    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file; name a sweep's folder")
        above = path.resolve().parent
        is_earlier = above.name == _EARLIER and (above.parent / _MANIFEST).exists() and not (path / "shards").exists()
        self.path = path
        self.root = above.parent if is_earlier else path
        self.damaged: set[Path] = set()

    @property
    def has_manifest(self) -> bool:
        return (self.path / _MANIFEST).exists()

    def manifest(self) -> Manifest:
        """Read the folder's manifest, and refuse a folder that has none or a damaged one."""
        path = self.path / _MANIFEST
        if not self.path.exists():
            raise InputError(f"there is no folder {self.path}; name the one that was given as --out")
        if not path.exists():
            cure = f"name the file in it, such as {self.path / 'result.nc'}"
            if (self.path / "shards").is_dir():
                cure = "run the sweep again, which keeps its shards"
            raise InputError(f"{self.path} is a folder with no {_MANIFEST}; {cure}")
        try:
            fields = json.loads(path.read_bytes())
            files.check_version(path, fields["format_version"], FORMAT_VERSION)
            return Manifest.model_validate(fields)
        except InputError:
            raise
        except (ValueError, KeyError, TypeError) as error:
            cure = "move it away and run the sweep again, which keeps its shards"
            raise InputError(f"{path} is damaged, or is not a sweep's; {cure}") from error

    def earlier(self) -> list["Folder"]:
        """Return the sweeps that this folder held before its spec changed, the latest first."""
        paths = sorted(self.path.glob(f"{_EARLIER}/*/{_MANIFEST}"), key=lambda path: -path.stat().st_mtime_ns)
        return [Folder(path.parent) for path in paths]

    def history(self) -> list[Manifest]:
        """Return the current manifest, if there is one, and then the earlier ones."""
        return [each.manifest() for each in (self, *self.earlier()) if each.has_manifest]

    def write_manifest(self, manifest: Manifest) -> None:
        """Write the folder's manifest, replacing any that it has."""
        self._write(self.path / _MANIFEST, manifest.model_dump_json(indent=1).encode())

    def archive(self, manifest: Manifest) -> Path:
        """Keep a manifest that is about to be replaced, and return the folder that opens its sweep."""
        name = f"{manifest.options.checkpoints[-1]}-episodes-{key_of(manifest.key, manifest.runs)[:8]}"
        Folder(path := self.path / _EARLIER / name).write_manifest(manifest)
        return path

    def file(self, kind: str, name: str) -> Path:
        """Return the path of a shard's file of that kind."""
        return self.root / kind.format(name)

    def footers(self, kind: str, settings: str) -> list[ShardFooter]:
        """Return the footers of the files that have those settings. Their content is not checked."""
        found = []
        for path in sorted(self.root.glob(kind.format("[0-9a-f]" * 24))):
            with self._noting_damage(kind, path):
                _check_footer(footer := _read_footer(path), path)
                found.append(footer)
        return [footer for footer in found if footer.settings == settings]

    def read(self, kind: str, name: str) -> bytes | None:
        """Return the bytes of a file, or None if it is absent or damaged."""
        self.damaged.discard(path := self.file(kind, name))
        with self._noting_damage(kind, path):
            _check_footer(split_file(file := path.read_bytes())[0], path)
            return file
        return None

    def write(self, kind: str, name: str, file: bytes) -> None:
        """Write a shard's file of that kind, atomically."""
        self._write(path := self.file(kind, name), file)
        self.damaged.discard(path)

    def remove(self, kind: str, name: str) -> None:
        """Delete a file. One that is open elsewhere, on Windows, is left for the next run to delete."""
        with contextlib.suppress(FileNotFoundError, PermissionError):
            self.file(kind, name).unlink()

    def set_damaged_aside(self) -> None:
        """Rename the damaged shards, once their runs are all in other shards."""
        for path in sorted(self.damaged):
            if self.read(SHARDS, path.stem) is None:
                with contextlib.suppress(FileNotFoundError):
                    path.replace(path.with_suffix(".damaged"))
        self.damaged.clear()

    @contextlib.contextmanager
    def _noting_damage(self, kind: str, path: Path) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            pass
        except DamageError:
            if kind == SHARDS:
                self.damaged.add(path)

    def _write(self, path: Path, content: bytes) -> None:
        try:
            with files.atomic(path, overwrite=True, suffix=".partial") as scratch:
                scratch.write_bytes(content)
        except OSError as error:
            advice = "Finished shards are whole: put that right, and run the same command again to go on"
            raise OSError(error.errno, f"cannot write {path}: {error.strerror}. {advice}") from error


@dataclass(frozen=True)
class Status:
    """How far a sweep has come.

    Attributes:
        runs: The number of runs in its grid.
        finished: The number of those that are in undamaged shards.
        by_agent: The number of finished runs of each agent.
        shards: The number of files that hold them.
        snapshots: The number of shards that have been begun, and saved part of the way.
        damaged: The files that are not as they were written. Running the sweep again redoes them.
        earlier: Folders that open the sweep as it was before each change of its spec that set runs aside.

    Example:
        >>> import euler_jax as ej
        >>> ej.sweep.status("results/small").complete  # doctest: +SKIP
        True
    """

    runs: int
    finished: int
    by_agent: dict[str, int]
    shards: int
    snapshots: int
    damaged: list[Path]
    earlier: list[Path] = field(default_factory=list)

    @property
    def complete(self) -> bool:
        """Whether every run is finished."""
        return self.finished == self.runs

    def __str__(self) -> str:
        state = "complete" if self.complete else "incomplete"
        saved = f", with {self.snapshots:,} more saved part of the way" if self.snapshots else ""
        return f"{state}: {self.finished:,} of {self.runs:,} runs are finished, in {shard_count(self.shards)}{saved}"


def shard_count(count: int) -> str:
    """Format a number of shards."""
    return "1 shard" if count == 1 else f"{count:,} shards"


def status(folder: PathLike) -> Status:
    """Check every shard of a sweep against its checksum, and count the finished runs.

    Args:
        folder: The sweep's folder. The sweep may be running.

    Returns:
        The counts, and the names of any damaged files.

    Example:
        >>> import euler_jax as ej
        >>> print(ej.sweep.status("results/small"))  # doctest: +SKIP
        complete: 64 of 64 runs are finished, in 1 shard
    """
    opened = Folder(checked_path("folder", folder))
    return folder_status(opened, opened.manifest(), verify=True)


def folder_status(folder: Folder, manifest: Manifest, *, verify: bool = False) -> Status:
    """Count a manifest's finished runs. Without `verify`, a shard counts unless it is already known to be damaged."""
    by_agent = dict.fromkeys(manifest.agent_index, 0)
    covered = Coverage()
    shards = 0
    for footer, parts in contributions(folder.footers(SHARDS, manifest.key), manifest, covered):
        if verify:
            folder.read(SHARDS, footer.name)
        if folder.file(SHARDS, footer.name) not in folder.damaged:
            covered.add(footer.runs)
            shards += 1
            for part in parts:
                for agent in part.agents:
                    by_agent[agent] += part.size // len(part.agents)
    return Status(
        runs=manifest.runs.size,
        finished=sum(by_agent.values()),
        by_agent={manifest.agent(key).label: runs for key, runs in by_agent.items()},
        shards=shards,
        snapshots=sum(1 for _ in contributions(folder.footers(SNAPSHOTS, manifest.key), manifest, covered)),
        damaged=sorted(folder.damaged),
        earlier=[each.path for each in folder.earlier()],
    )


def contributions(
    footers: Iterable[ShardFooter], manifest: Manifest, covered: Coverage
) -> Iterator[tuple[ShardFooter, list[RunSet]]]:
    """Yield each shard that has runs of the grid outside `covered`, with those runs. The caller adds to `covered`."""
    for footer in footers:
        if parts := covered.missing(manifest.intersection(footer.runs)):
            yield footer, parts


def stored_backends(footers: Iterable[ShardFooter], manifest: Manifest, folder: Folder) -> dict[Pair, str]:
    """Return the backend of each agent on each instance, and refuse a pair whose seeds come from both engines."""
    backends: dict[Pair, str] = {}
    for footer in footers:
        for pair in manifest.intersection(footer.runs).pairs:
            if engine_of(backends.setdefault(pair, footer.backend)) != engine_of(footer.backend):
                raise InputError(
                    f"{folder.path} mixes the backends {backends[pair]} and {footer.backend} for "
                    f"{manifest.agent(pair[0]).label}; set backend in the spec, and run it into a new folder"
                )
    return backends
