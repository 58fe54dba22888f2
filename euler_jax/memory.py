"""How much memory this process can have, from the machine and from a container's or a job's limit."""

import itertools
from collections.abc import Iterator

import psutil

_CGROUPS, _MEMBERSHIP = "/sys/fs/cgroup", "/proc/self/cgroup"
_NO_LIMIT = 2**62  # version 1 has no word for it, and gives about 2^63


def free_bytes() -> int:
    """The memory that this process can get without swapping, from the machine and from each cgroup that it is in."""
    return max(0, min([psutil.virtual_memory().available, *(limit - _held(group) for group, limit in _cgroups())]))


def total_bytes() -> int:
    """The memory that this process could have if nothing else held any."""
    return min([psutil.virtual_memory().total, *(limit for _, limit in _cgroups())])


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
