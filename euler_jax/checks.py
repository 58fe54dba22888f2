"""The error for bad input, and the checks that several layers share."""

import difflib
import itertools
import math
import numbers
import sys
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray


class InputError(ValueError):
    """Input that cannot be used. The message names the place, the value found and the cure."""


class OptionError(InputError, TypeError):
    """An option that does not exist. It is a TypeError too, as for any Python function."""


def readable(name: str, value: Any, read: Any = True) -> None:
    """Refuse what NumPy would take for other numbers: a JAX tracer, or a masked entry among those `read`."""
    jax = sys.modules.get("jax")  # without it, none of its arrays exist
    if isinstance(value, list | tuple):
        if not {int, float}.issuperset(map(type, value)):
            for index, each in enumerate(value):
                readable(f"{name}[{index}]", each, read[index] if np.ndim(read) else read)
    elif np.ma.is_masked(value) and (hidden := np.ma.getmaskarray(value) & read).any():
        raise InputError(f"{place(name, np.argwhere(hidden)[0])} is masked; fill it in, or leave it out")
    elif jax and isinstance(value, jax.core.Tracer):
        raise InputError(
            f"{name} is traced by jax.grad, jit or vmap, which cannot see through a simulation; pass plain numbers. "
            "For a grid, pass a list of agents; for a slope, compare two values on the same seeds"
        )


def is_key(value: Any) -> bool:
    """Whether a value is an array of JAX's typed random keys."""
    jax = sys.modules.get("jax")
    return bool(jax and isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key))


def _plain(name: str, value: Any) -> Any:
    """A NumPy or JAX scalar as the Python value that it holds."""
    readable(name, value)
    if is_key(value):
        raise InputError(f"{name} is a JAX random key; pass a plain number, such as the one that the key was made from")
    return value.item() if getattr(value, "shape", None) == () else value


def _is_finite(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and abs(value) < math.inf  # type: ignore


def whole(name: str, value: Any, *, least: int = 1, most: float = math.inf) -> int:
    """`value` as an int within the bounds. A float such as 1e6 will do."""
    value = _plain(name, value)
    if not (_is_finite(value) and value == int(value) and least <= value <= most):
        span = f"of at least {least:,}" if most == math.inf else f"from {least:,} to {int(most):,}"
        raise InputError(f"{name} is {value!r}; it must be a whole number {span}")
    return int(value)


def real(name: str, value: Any, *, least: float = -math.inf, most: float = math.inf, strict: bool = False) -> float:
    """`value` as a finite float within the bounds, which `strict` excludes."""
    value = _plain(name, value)
    if not (_is_finite(value) and (least < value < most if strict else least <= value <= most)):
        limits = [f"{'above' if strict else 'at least'} {least:g}"] * (least > -math.inf)
        limits += [f"{'below' if strict else 'at most'} {most:g}"] * (most < math.inf)
        raise InputError(f"{name} is {value!r}; it must be a finite number {' and '.join(limits)}".rstrip())
    return float(value)


def flag(name: str, value: Any) -> bool:
    """`value` as a bool. Other values are refused: the text "no" would count as true."""
    if not isinstance(value := _plain(name, value), bool):
        raise InputError(f"{name} is {value!r}; it must be true or false")
    return value


def nearest(word: Any, known: Collection[str]) -> str | None:
    """The known word that a misspelt one most likely stands for."""
    lowered = {each.lower(): each for each in known}
    return next((lowered[match] for match in difflib.get_close_matches(str(word).lower(), lowered, n=1)), None)


def suggest(word: Any, known: Collection[str]) -> str:
    """The end of a sentence about an unknown word: the nearest known one, and all of them."""
    listing = f"choose from {', '.join(known)}" if known else "there are none"
    return f"did you mean {near!r}? ({listing})" if (near := nearest(word, known)) else listing


def choice(name: str, value: Any, known: Collection[str]) -> str:
    """`value`, if it is one of the known words."""
    if not isinstance(value, str) or value not in known:
        raise InputError(f"unknown {name} {value!r}; {suggest(value, known)}")
    return value


def options(owner: str, given: Iterable[str], known: Collection[str]) -> None:
    """Refuse the first option that `owner` does not have."""
    for name in given:
        if name not in known:
            raise OptionError(f"{owner} has no option {name!r}; {suggest(name, known)}")


def place(name: str, index: Iterable[Any]) -> str:
    """An array entry as one would write it: `transitions[3, 1]`."""
    inside = ", ".join(str(int(i)) for i in index)
    return f"{name}[{inside}]" if inside else name


def entries(name: str, array: NDArray[Any], good: NDArray[np.bool_], cure: str) -> None:
    """Refuse the first entry of `array` that is not `good`."""
    if not good.all():
        index = np.unravel_index(np.argmin(good), good.shape)
        raise InputError(f"{place(name, index)} is {array[index]:.10g}; {cure}")


def floats(name: str, values: Any, *, read: bool = True) -> NDArray[np.float64]:
    """`values` as a float64 array. A caller that will not `read` every entry must check its own with `readable`."""
    readable(name, values, read)
    try:
        return np.asarray(values).astype(np.float64, casting="same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be real numbers, in rows of equal length") from error


def wholes(name: str, values: Any, *, least: int = 0, most: int) -> NDArray[np.int64]:
    """`values` as an int64 array within the bounds."""
    if isinstance(values, range) and values:  # judged by its ends, before it takes any memory
        first, last = (whole(f"{name}[{end}]", values[end], least=least, most=most) for end in (0, -1))
        memory(name, 8 * ((last - first) // values.step + 1), "list fewer")
        return first + (values.step if first != last else 0) * np.arange(len(values), dtype=np.int64)
    rounded = floats(name, values)
    exact = np.asarray(values)  # integers past 2^53 must not pass through floats
    exact = exact if exact.dtype.kind in "iu" else rounded
    good = (exact >= least) & (exact < most + 1) & (rounded == np.floor(rounded))
    entries(name, rounded, good, f"it must be a whole number from {least:,} to {most:,}")
    return exact.astype(np.int64)


def free_bytes() -> int:
    """The memory that this process can get without swapping, from the machine and from each cgroup that it is in."""
    return max(0, min([psutil.virtual_memory().available, *(limit - _held(group) for group, limit in _cgroups())]))


def total_bytes() -> int:
    """The memory that this process could have if nothing else held any."""
    return min([psutil.virtual_memory().total, *(limit for _, limit in _cgroups())])


_CGROUPS, _MEMBERSHIP = "/sys/fs/cgroup", "/proc/self/cgroup"
_NO_LIMIT = 2**62  # version 1 has no word for it, and gives about 2^63


def _cgroups() -> Iterator[tuple[str, int]]:
    """The folder and the memory limit of this process's cgroup and of those around it, as Docker and Slurm set them.

    A container may be told its group's whole path, and yet have that group mounted as the root. The way up ends there.
    """
    for line in _kernel_text(_MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            root, files = _CGROUPS, ("memory.max", "memory.high")
        elif "memory" in controllers.split(","):
            root, files = f"{_CGROUPS}/{controllers}", ("memory.limit_in_bytes",)
        else:
            continue
        for group in itertools.accumulate([root, *filter(None, path.split("/"))], "{}/{}".format):
            texts = (_kernel_text(f"{group}/{name}") for name in files)
            if (limit := min((int(text) for text in texts if text.isdigit()), default=_NO_LIMIT)) < _NO_LIMIT:
                yield group, limit


def _held(group: str) -> int:
    """The bytes that a cgroup uses, less its file cache, which the kernel takes back when it must."""
    used = _kernel_text(f"{group}/memory.current") or _kernel_text(f"{group}/memory.usage_in_bytes")
    counts = dict(line.split() for line in _kernel_text(f"{group}/memory.stat").splitlines())
    # Version 1 counts the groups within only under the names that begin with "total_".
    cache = sum(int(counts.get(f"total_{name}", counts.get(name, 0))) for name in ("active_file", "inactive_file"))
    return max(0, int(used or 0) - cache)


def _kernel_text(path: str) -> str:
    """Empty where there is no such file, as on other systems than Linux."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path would double the time)
            return file.read().decode(errors="surrogateescape").strip()
    except OSError:
        return ""


def memory(what: str, size: float, cure: str) -> None:
    """Refuse a job that needs more bytes than are free."""
    if size > (free := free_bytes()):
        raise InputError(f"{what} needs {size / 1e9:,.1f} GB of memory and {free / 1e9:,.1f} GB is free; {cure}")
