"""The seal that ends a shard's file: JSON that says which runs it holds, and a checksum of the whole file.

HDF5 ignores bytes past its own end, so a sealed result is still netCDF. Its own checksums leave out labels and
structure, and the seal can be read without the library.
"""

import os
import struct
import zlib
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from euler_jax import files, results
from euler_jax.sweep.store.boxes import Box, count
from euler_jax.sweep.store.manifest import key_of

_END = struct.Struct("<II")  # the length of the JSON, and the CRC-32 of all before these two numbers


class DamageError(Exception):
    """A file is not as it was written."""


class Seal(BaseModel, frozen=True):
    """`settings` is the manifest's key. A snapshot also has its task's packing, as `plan`."""

    format_version: int = results.FORMAT_VERSION
    settings: str
    box: Box
    backend: str
    device: str = ""
    versions: dict[str, str] = {}
    plan: Any = None

    @property
    def name(self) -> str:
        return key_of(self.settings, self.box, self.backend)

    @property
    def layout(self) -> str:
        """The same for shards whose files differ only in their seeds and those seeds' runs."""
        agents, instances, seeds = self.box
        made_with = self.backend, self.device, self.versions, self.format_version
        return key_of(self.settings, agents, instances, count(seeds), *made_with)

    def after(self, content: bytes | memoryview) -> bytes:
        """The bytes that follow `content` in its file."""
        text = self.model_dump_json().encode()
        return text + _END.pack(len(text), zlib.crc32(text, zlib.crc32(content)))


def peek(path: Path) -> Seal:
    """A file's seal. The file's name vouches for the runs that it lists, but the content is not checked."""
    with files.patiently(lambda: path.open("rb")) as file:
        room = file.seek(0, os.SEEK_END) - _END.size
        file.seek(max(room, 0))
        if room < 0 or (length := _END.unpack(file.read())[0]) > room:
            raise DamageError(path)
        file.seek(room - length)
        text = file.read(length)
    return _parsed(text, path)


def unseal(sealed: bytes, path: Path) -> tuple[Seal, memoryview]:
    """The seal and the content of the file at `path`, if all its bytes are as written."""
    body = memoryview(sealed)[: -_END.size]
    length, checksum = _END.unpack(sealed[-_END.size :].rjust(_END.size, b"\0"))
    if not length or zlib.crc32(body) != checksum:
        raise DamageError(path)
    seal = _parsed(bytes(body[-length:]), path)
    results.check_version(path, "shard", seal.format_version)
    return seal, body[:-length]


def _parsed(text: bytes, path: Path) -> Seal:
    try:
        seal = Seal.model_validate_json(text)
    except ValueError as error:
        raise DamageError(path) from error
    if seal.name != path.stem:
        raise DamageError(path)
    return seal
