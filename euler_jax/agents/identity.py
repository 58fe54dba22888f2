"""Telling the values of options apart, where `==` and `repr` would confuse them or fail."""

import dataclasses
import hashlib
import re
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import jax
import jax.core
import numpy as np

from euler_jax import checks

PLAIN = str | int | float | None
_MOST_SHOWN = 8  # entries of an array


def key(value: Any) -> Hashable:
    """Equal only for values that a formula cannot tell apart, so not for 1, 1.0 and True. Any value has one."""
    if isinstance(value, PLAIN):
        return type(value), repr(value)
    if _is_array(value):
        return type(value), _digest(value)
    if (parts := _parts(value)) is not None:
        return type(value), tuple(map(key, parts))
    try:
        hash(value)
    except TypeError:
        return type(value), id(value)
    return type(value), value


def described(value: Any) -> PLAIN:
    """A value as JSON can hold it. Arrays are known by their digests, since their `repr` drops entries and digits."""
    if isinstance(value, PLAIN):
        return value
    if not _is_array(value):
        return " #".join([repr(value), *_digests(value)])
    array = _entries(value)
    if array.ndim == 0 and isinstance(number := array.item(), PLAIN):
        return number
    return str(array.tolist()) if array.size <= _MOST_SHOWN else f"{array.dtype}{list(array.shape)} #{_digest(value)}"


def holds_array(value: Any) -> bool:
    return any(_digests(value))


def is_literal(value: Any) -> bool:
    """Whether its `repr` tells all of it."""
    return all(map(is_literal, value)) if isinstance(value, tuple | list) else isinstance(value, PLAIN)


def without_addresses(text: str) -> str:
    """The `repr` of a function holds its address, which differs in every process."""
    return re.sub(r" at 0x\w+", "", text)


def _is_array(value: Any) -> bool:
    return (hasattr(type(value), "__array__") or checks.is_key(value)) and not isinstance(value, jax.core.Tracer)


def _entries(array: Any) -> np.ndarray:
    return np.asarray(jax.random.key_data(array) if checks.is_key(array) else array)


def _digest(value: Any) -> str:
    array = _entries(value)
    content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
    return hashlib.sha256(f"{array.dtype}{array.shape}".encode() + content).hexdigest()[:16]


def _digests(value: Any) -> Iterator[str]:
    if _is_array(value) and not isinstance(value, np.generic):
        yield _digest(value)
    for part in _parts(value) or ():
        yield from _digests(part)


def _parts(value: Any) -> list[Any] | None:
    """What a container holds, or None for any other value."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    if isinstance(value, Mapping):
        return list(value.items())
    return list(value) if isinstance(value, tuple | list) else None
