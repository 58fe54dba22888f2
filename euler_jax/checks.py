"""The error for bad input, and the checks that several layers share.

Each check takes the name of an argument, for its message, and most return the value in a plain form.
"""

import difflib
import math
import numbers
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from euler_jax.memory import free_bytes


class InputError(ValueError):
    """Input that cannot be used. The message names the argument, the value found and how to correct it."""


class OptionError(InputError, TypeError):
    """An option that does not exist. It is a TypeError too, as for any Python function."""


@contextmanager
def located(place: Any) -> Iterator[None]:
    """Prefix the message of any `InputError` in the block with the place where the input was found."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error.__cause__


def readable(name: str, value: Any, read: Any = True) -> None:
    """Refuse a JAX tracer, or a masked entry among those that are `read`, since NumPy would drop its mask."""
    if isinstance(value, list | tuple):
        if not {int, float}.issuperset(map(type, value)):
            for index, each in enumerate(value):
                readable(f"{name}[{index}]", each, read[index] if np.ndim(read) else read)
    elif np.ma.is_masked(value) and (hidden := np.ma.getmaskarray(value) & read).any():
        raise InputError(f"{place(name, np.argwhere(hidden)[0])} is masked; fill it in, or leave it out")
    elif _is_traced(value):
        raise InputError(
            f"{name} is traced by jax.grad, jit or vmap, which cannot see through a simulation; pass plain numbers. "
            "For a grid, pass a list of agents; for a slope, compare two values on the same seeds; "
            "to trace episodes, use euler_jax.core"
        )


def _is_traced(value: Any) -> bool:
    jax = sys.modules.get("jax")  # If it has not been imported, none of its arrays exist.
    return bool(jax and isinstance(value, jax.core.Tracer))


def is_key(value: Any) -> bool:
    """Tell whether a value is an array of JAX's typed random keys."""
    jax = sys.modules.get("jax")
    return bool(jax and isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key))


def _plain(name: str, value: Any) -> Any:
    """Convert a NumPy or JAX scalar to the Python value that it holds."""
    readable(name, value)
    if is_key(value):
        raise InputError(f"{name} is a JAX random key; pass a plain number, such as the one that the key was made from")
    return value.item() if getattr(value, "shape", None) == () else value


def _is_finite(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and abs(value) < math.inf  # type: ignore


def whole(name: str, value: Any, *, least: int = 1, most: float = math.inf) -> int:
    """Return `value` as an int within the bounds. A float such as 1e6 is accepted."""
    value = _plain(name, value)
    if not (_is_finite(value) and value == int(value) and least <= value <= most):
        span = f"of at least {least:,}" if most == math.inf else f"from {least:,} to {int(most):,}"
        raise InputError(f"{name} is {value!r}; it must be a whole number {span}")
    return int(value)


def real(name: str, value: Any, *, least: float = -math.inf, most: float = math.inf, strict: bool = False) -> float:
    """Return `value` as a finite float within the bounds, which `strict` excludes."""
    value = _plain(name, value)
    if not (_is_finite(value) and (least < value < most if strict else least <= value <= most)):
        limits = []
        if least > -math.inf:
            limits.append(f"{'above' if strict else 'at least'} {least:g}")
        if most < math.inf:
            limits.append(f"{'below' if strict else 'at most'} {most:g}")
        raise InputError(f"{name} is {value!r}; it must be a finite number {' and '.join(limits)}".rstrip())
    return float(value)


def option(name: str, value: Any, **bounds: Any) -> Any:
    """Check an agent's option as `real` does, unless it is traced, which `euler_jax.core` allows."""
    return value if _is_traced(value) and not value.shape else real(name, value, **bounds)


def flag(name: str, value: Any) -> bool:
    """Return `value` if it is a bool. Other values are refused, since the text "no" would count as true."""
    if not isinstance(value := _plain(name, value), bool):
        raise InputError(f"{name} is {value!r}; it must be true or false")
    return value


def nearest(word: Any, known: Collection[str]) -> str | None:
    """Return the known word that a misspelt one most likely stands for, or None."""
    lowered = {each.lower(): each for each in known}
    return next((lowered[match] for match in difflib.get_close_matches(str(word).lower(), lowered, n=1)), None)


def suggest(word: Any, known: Collection[str]) -> str:
    """Complete a message about an unknown word with the nearest known one, and a list of them all."""
    listing = f"choose from {', '.join(known)}" if known else "there are none"
    return f"did you mean {near!r}? ({listing})" if (near := nearest(word, known)) else listing


def choice(name: str, value: Any, known: Collection[str]) -> str:
    """Return `value` if it is one of the known words."""
    if not isinstance(value, str) or value not in known:
        raise InputError(f"unknown {name} {value!r}; {suggest(value, known)}")
    return value


def options(owner: str, given: Iterable[str], known: Collection[str]) -> None:
    """Refuse the first option that `owner` does not have."""
    for name in given:
        if name not in known:
            raise OptionError(f"{owner} has no option {name!r}; {suggest(name, known)}")


def place(name: str, index: Iterable[Any]) -> str:
    """Name an entry of an array, as in `transitions[3, 1]`."""
    inside = ", ".join(str(int(i)) for i in index)
    return f"{name}[{inside}]" if inside else name


def entries(name: str, array: NDArray[Any], good: NDArray[np.bool_], cure: str) -> None:
    """Refuse the first entry of `array` that is not `good`."""
    if not good.all():
        index = np.unravel_index(np.argmin(good), good.shape)
        raise InputError(f"{place(name, index)} is {array[index]:.10g}; {cure}")


def floats(name: str, values: Any, *, read: bool = True) -> NDArray[np.float64]:
    """Return `values` as a float64 array. With `read=False`, the caller must look for masked entries itself."""
    readable(name, values, read)
    try:
        return np.asarray(values).astype(np.float64, casting="same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be real numbers, in rows of equal length") from error


def wholes(name: str, values: Any, *, least: int = 0, most: int) -> NDArray[np.int64]:
    """Return `values` as an int64 array within the bounds."""
    if isinstance(values, range) and values:  # A range is checked by its ends, before it takes any memory.
        first, last = (whole(f"{name}[{end}]", values[end], least=least, most=most) for end in (0, -1))
        memory(name, 8 * ((last - first) // values.step + 1), "list fewer")
        return first + (values.step if first != last else 0) * np.arange(len(values), dtype=np.int64)
    rounded = floats(name, values)
    exact = np.asarray(values)  # Integers past 2^53 must not pass through floats.
    exact = exact if exact.dtype.kind in "iu" else rounded
    good = (exact >= least) & (exact < most + 1) & (rounded == np.floor(rounded))
    entries(name, rounded, good, f"it must be a whole number from {least:,} to {most:,}")
    return exact.astype(np.int64)


def memory(what: str, size: float, cure: str) -> None:
    """Refuse a job that needs more bytes than are free."""
    if size > (free := free_bytes()):
        raise InputError(f"{what} needs {size / 1e9:,.1f} GB of memory and {free / 1e9:,.1f} GB is free; {cure}")
