"""Measure the memory that this process can use, within the limits of the machine and of any container or job."""

import itertools
from collections.abc import Iterator

import psutil

_CGROUPS, _MEMBERSHIP = "/sys/fs/cgroup", "/proc/self/cgroup"
_NO_LIMIT = 2**62  # Version 1 of cgroups reports about 2^63 where there is no limit.


def free_bytes() -> int:
    """Return the memory that this process can get without swapping, within the machine and each of its cgroups."""
    return max(0, min([psutil.virtual_memory().available, *(limit - _held(group) for group, limit in _cgroups())]))


def total_bytes() -> int:
    """Return the memory that this process could have if no other process held any."""
    return min([psutil.virtual_memory().total, *(limit for _, limit in _cgroups())])


def _cgroups() -> Iterator[tuple[str, int]]:
    """Yield the folder and memory limit of this process's cgroup and of its ancestors, as Docker and Slurm set them.

    A container may be told its group's whole path, and yet have that group mounted as the root, so the root is read.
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
    """Return the bytes that a cgroup uses, less its file cache, which the kernel reclaims when it must."""
    used = _kernel_text(f"{group}/memory.current") or _kernel_text(f"{group}/memory.usage_in_bytes")
    counts = dict(line.split() for line in _kernel_text(f"{group}/memory.stat").splitlines())
    # Version 1 counts the groups within only under the names that begin with "total_".
    cache = sum(int(counts.get(f"total_{name}", counts.get(name, 0))) for name in ("active_file", "inactive_file"))
    return max(0, int(used or 0) - cache)


def _kernel_text(path: str) -> str:
    """Read one of the kernel's files. The text is empty if there is no such file, as on systems other than Linux."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path would double the time)
            return file.read().decode(errors="surrogateescape").strip()
    except OSError:
        return ""
