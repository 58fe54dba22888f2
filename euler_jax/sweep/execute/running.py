"""`run`: do what a folder lacks of a spec."""

import contextlib
import functools
import os
import shutil
from collections.abc import Mapping
from typing import Any

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.engine.devices import Machine
from euler_jax.files import PathLike, checked_path
from euler_jax.progress import Listener, reporter
from euler_jax.sweep.execute import local
from euler_jax.sweep.execute.attempt import Attempt
from euler_jax.sweep.execute.scheduling import Part, Schedule, size_text
from euler_jax.sweep.execute.stopping import deferred_signals
from euler_jax.sweep.spec import code
from euler_jax.sweep.spec.grid import Grid
from euler_jax.sweep.spec.schema import read
from euler_jax.sweep.store.folder import Folder, log
from euler_jax.sweep.store.stock import Status, take_stock


def run(
    spec: PathLike | Mapping[str, Any],
    out: PathLike,
    *,
    shard: str | tuple[int, int] | None = None,
    scheduler: Any = None,
    workers: int | None = None,
    save_every: float = 60,
    progress: bool | Listener = True,
) -> Status:
    """Run a grid into a folder, doing only what is not there yet. SIGTERM and Ctrl-C save before they take effect.

    Args:
        spec: A TOML file, or a dict with the same keys. One that names an import path runs that code.
        out: The folder.
        shard: (I, N) or "I/N", to do only part I of N, counting from 0.
        scheduler: A Dask scheduler's address or a `distributed.Client`, to run there instead of here.
        workers: How many cores or accelerators to use, here or in each Dask worker. By default all.
        save_every: The seconds between snapshots of unfinished shards.
        progress: As for `simulate`.

    Returns:
        The state of the whole folder afterwards.
    """
    spec = checked_path("spec", spec) if isinstance(spec, str | os.PathLike) else spec
    source, folder, part = read(spec), Folder(checked_path("out", out)), Part.checked(shard)
    seconds = checks.real("save_every", save_every, least=0.1)
    with code.importable(source.base), contextlib.ExitStack() as stack:
        grid = Grid(source)
        if scheduler is None:
            machine = Machine.local(workers)
            schedule = Schedule(grid, folder, part, machine.platform)
            work = functools.partial(local.work, machine=local.fitted(machine, schedule))
        else:
            from euler_jax.sweep.execute import cluster

            client = stack.enter_context(cluster.connected(scheduler))
            platform, tasks = cluster.survey(client)
            # Parts must agree on their shards, and each may see another number of workers.
            schedule = Schedule(grid, folder, part, platform, tasks if shard is None else 1)
            work = functools.partial(cluster.work, client=client, workers=workers)
        _prepare(schedule, folder)
        with deferred_signals() as stopping, reporter(progress) as report:
            if schedule.todo:
                work(Attempt(schedule, folder, seconds, stopping, report))
            if stopping():
                log.warning("Stopped, with the work saved. Run the same sweep again to go on.")
    status = take_stock(folder, grid.manifest)
    if status.complete and status.damaged:
        folder.set_damaged_aside()
        return take_stock(folder, grid.manifest)
    return status


def _prepare(schedule: Schedule, folder: Folder) -> None:
    manifest = schedule.grid.manifest
    before = folder.manifest_if_any()
    if before is not None and before.key != manifest.key:  # since the schedule was made
        raise InputError(f"another process has just begun a sweep with other settings in {folder.path}; choose another")
    if before is None or before.model_dump() != manifest.model_dump():
        folder.write_manifest(manifest)
    folder.clear_litter()
    for name in schedule.spent:
        folder.drop_snapshot(name)
    for path in sorted(folder.damaged):
        log.warning("%s is damaged, so its runs are done again.", path)
    shards = f"{len(schedule.todo):,} shard{'s' * (len(schedule.todo) != 1)}"
    if schedule.runs:
        log.info("%s of %s runs are left to do, in %s.", f"{schedule.runs_left:,}", f"{schedule.runs:,}", shards)
    else:
        log.warning("This part has no shard, since there are more parts than shards; lower runs_per_shard to use it.")
    if schedule.disk_bytes > (free := shutil.disk_usage(folder.path).free):
        log.warning("They need about %s of disk, and only %s is free.", size_text(schedule.disk_bytes), size_text(free))
