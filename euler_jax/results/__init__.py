"""Results: their variables, their Dataset and their files."""

from euler_jax.results.files import encode, kept_checkpoints, read, save, stamp, versions, write
from euler_jax.results.migration import FORMAT_VERSION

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
