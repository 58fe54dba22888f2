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
    """Return a hashable key for any value. Values that a formula can tell apart, such as 1 and 1.0, differ in it."""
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
    """Describe a value for JSON. An array is known by its digest, since its `repr` drops entries and digits."""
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
    """Tell whether the value's `repr` describes it completely."""
    return all(map(is_literal, value)) if isinstance(value, tuple | list) else isinstance(value, PLAIN)


def without_addresses(text: str) -> str:
    """Remove memory addresses, which the `repr` of a function holds and which differ in every process."""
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
    """Return the contents of a container, or None for any other value."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    if isinstance(value, Mapping):
        return list(value.items())
    return list(value) if isinstance(value, tuple | list) else None
