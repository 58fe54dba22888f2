"""A sweep's folder: sweep.json, the finished shards in shards/, and snapshots of unfinished ones in snapshots/.

Every file appears whole or not at all, and a shard's name fixes its runs. So processes share a folder without locks.
"""

import contextlib
import functools
import json
import logging
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from euler_jax import files, results
from euler_jax.checks import InputError
from euler_jax.sweep.store import sealing
from euler_jax.sweep.store.manifest import Manifest
from euler_jax.sweep.store.sealing import DamageError, Seal

log = logging.getLogger("euler_jax.sweep")
_NAME = "[0-9a-f]" * 24
_LITTER_SECONDS = 3600  # a scratch file that is older was left by a process that was killed


class Folder:
    """`damaged` holds the shards that were damaged when last read."""

    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file; name a sweep's folder")
        self.path, self._manifest = path, path / "sweep.json"
        self.damaged: set[Path] = set()

    def shard(self, name: str) -> Path:
        return self.path / "shards" / f"{name}.nc"

    def snapshot(self, name: str) -> Path:
        return self.path / "snapshots" / f"{name}.npz"

    def manifest(self) -> Manifest:
        if (manifest := self.manifest_if_any()) is not None:
            return manifest
        if not self.path.exists():
            raise InputError(f"there is no folder {self.path}; name the one that was given as --out")
        cure = f"name the file in it, such as {self.path / 'result.nc'}"
        if (self.path / "shards").is_dir():
            cure = "run the sweep again, which keeps its shards"
        raise InputError(f"{self.path} is a folder with no sweep.json; {cure}")

    def manifest_if_any(self) -> Manifest | None:
        if not self._manifest.exists():
            return None
        try:
            fields = json.loads(files.patiently(self._manifest.read_bytes))
            results.check_version(self._manifest, "sweep", fields["format_version"])
            return Manifest.model_validate(fields)
        except InputError:
            raise
        except (ValueError, KeyError, TypeError) as error:
            cure = "move it away and run the sweep again, which keeps its shards"
            raise InputError(f"{self._manifest} is damaged, or is not a sweep's; {cure}") from error

    def write_manifest(self, manifest: Manifest) -> None:
        self._write(self._manifest, manifest.model_dump_json(indent=1).encode())

    def shards(self, settings: str) -> list[Seal]:
        """The seals of the shards that have those settings. Their content is not checked."""
        seals = []
        for path in sorted(self.path.glob(f"shards/{_NAME}.nc")):
            with self._noting_damage(path):
                seals.append(sealing.peek(path))
        return [seal for seal in seals if seal.settings == settings]

    def read_shard(self, name: str) -> memoryview | None:
        """A shard's netCDF, unless it is absent or damaged."""
        self.damaged.discard(path := self.shard(name))
        with self._noting_damage(path):
            return sealing.unseal(files.patiently(path.read_bytes), path)[1]
        return None

    @contextlib.contextmanager
    def _noting_damage(self, path: Path) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            pass
        except DamageError:
            self.damaged.add(path)

    def write_shard(self, name: str, *parts: bytes | memoryview) -> None:
        self._write(self.shard(name), *parts)
        self.damaged.discard(self.shard(name))
        self.drop_snapshot(name)

    def snapshots(self, settings: str) -> list[Seal]:
        seals = []
        for path in sorted(self.path.glob(f"snapshots/{_NAME}.npz")):
            with contextlib.suppress(FileNotFoundError, DamageError):  # damage is reported when its shard starts
                seals.append(sealing.peek(path))
        return [seal for seal in seals if seal.settings == settings]

    def read_snapshot(self, name: str) -> bytes | None:
        """A snapshot with its seal, unless it is absent or damaged."""
        try:
            sealing.unseal(sealed := files.patiently((path := self.snapshot(name)).read_bytes), path)
        except FileNotFoundError:
            return None
        except DamageError as error:
            log.warning("%s is damaged, so its shard starts again.", error)
            return None
        return sealed

    def write_snapshot(self, name: str, *parts: bytes | memoryview) -> None:
        self._write(self.snapshot(name), *parts)

    def drop_snapshot(self, name: str) -> None:
        """One that is open elsewhere, on Windows, is left for the next run to drop."""
        with contextlib.suppress(FileNotFoundError, PermissionError):
            self.snapshot(name).unlink()

    def set_damaged_aside(self) -> None:
        """Rename the damaged files whose runs are now in other shards."""
        for path in sorted(self.damaged):
            if self.read_shard(path.stem) is None:
                with contextlib.suppress(FileNotFoundError):
                    files.patiently(functools.partial(path.replace, path.with_suffix(".damaged")))
        self.damaged.clear()

    def clear_litter(self) -> None:
        for folder in ("shards", "snapshots"):
            for scratch in self.path.glob(f"{folder}/{files.SCRATCH_PREFIX}*"):
                with contextlib.suppress(OSError):  # it may have gone, be in use, or be another user's
                    touched = max(each.stat().st_mtime for each in (scratch, *scratch.iterdir()))
                    if time.time() - touched > _LITTER_SECONDS:
                        shutil.rmtree(scratch)

    def _write(self, path: Path, *parts: bytes | memoryview) -> None:
        try:
            with files.atomic(path, overwrite=True, suffix=".partial") as scratch, scratch.open("wb") as file:
                file.writelines(parts)
        except OSError as error:
            advice = "Finished shards are whole: put that right, and run the same command again to go on"
            raise OSError(error.errno, f"cannot write {path}: {error.strerror}. {advice}") from error
