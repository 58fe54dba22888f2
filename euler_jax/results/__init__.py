"""Results: their variables, their Dataset and their files."""

from euler_jax.results.files import FORMAT_VERSION, encode, kept_checkpoints, read, save, stamp, versions, write

__all__ = [
    "FORMAT_VERSION",
    "encode",
    "kept_checkpoints",
    "read",
    "save",
    "stamp",
    "versions",
    "write",
]
