"""The host's loop: workers take batches and advance them in short calls, between which they can be stopped."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any

import jax
import numpy as np

from euler_jax import checks
from euler_jax.engine.devices import pinned_settings
from euler_jax.engine.packing import Batch, Group
from euler_jax.engine.recorder import Recorder

_SECONDS_A_CALL = 0.2


def drive(groups: Sequence[Group], devices: Sequence[Any], recorder: Recorder, report: Callable[[float], None]) -> None:
    """Run every batch. `report` is called on this thread, a few times a second, with the share of the work done."""
    largest = max(group.batch_bytes for group in groups)
    checks.memory("one batch of runs", largest, "use a smaller model or a shorter horizon")
    queue = _Queue(groups)
    workers = [_Worker(device, queue, recorder) for device in devices[: max(1, checks.free_bytes() // largest)]]
    work = sum(group.batch_count * group.effort for group in groups)
    with ThreadPoolExecutor(len(workers), "euler-jax") as pool:
        try:
            running = {pool.submit(worker.work) for worker in workers}
            while running:
                report(min(sum(worker.done for worker in workers) / work, 1.0))
                ended, running = wait(running, _SECONDS_A_CALL, FIRST_EXCEPTION)
                for future in ended:
                    future.result()
        finally:
            queue.closed = True
    report(1.0)


class _Queue:
    """The batches that no worker has taken yet."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self._batches = ((group, batch) for group in groups for batch in group.batches())
        self._lock = threading.Lock()
        self.closed = False

    def __iter__(self) -> Iterator[tuple[Group, Batch]]:
        return self

    def __next__(self) -> tuple[Group, Batch]:
        with self._lock:
            if self.closed:
                raise StopIteration
            return next(self._batches)


class _Worker:
    """A thread that keeps one core or one accelerator busy. JAX releases the interpreter's lock while it computes."""

    def __init__(self, device: Any, queue: _Queue, recorder: Recorder) -> None:
        self._device, self._queue, self._recorder = device, queue, recorder
        self._budgets: dict[int, int] = {}  # for each group, the plans that fill one call
        self.done = 0.0

    def work(self) -> None:
        for group, batch in self._queue:
            with pinned_settings(x64=group.engine.FLOATS is np.float64):
                self._run(group, batch)

    def _run(self, group: Group, batch: Batch) -> None:
        engine, checkpoints, recorder = group.engine, group.job.checkpoints, self._recorder
        tiles = jax.device_put(batch.tiles, self._device)
        # Left uncommitted to a device, the first state would cost a second compilation of `advance`.
        state = jax.device_put(engine.start(tiles, keep_plan=recorder.needs_plan), self._device)
        passed, done_before = 0, self.done
        while passed < len(checkpoints) and not self._queue.closed:
            # The state itself can be read only where a call ends.
            ahead = checkpoints[passed : passed + (1 if recorder.needs_state else engine.WINDOW)]
            stops = np.pad(ahead, (0, engine.WINDOW - len(ahead)), mode="edge").astype(engine.WHOLE_NUMBERS)
            budget, began = self._budgets.get(id(group), 1), time.perf_counter()
            state, reading = engine.advance(tiles, state, stops, np.int32(budget))
            reading, episode = jax.device_get((reading, state.episode))
            reached = int(np.searchsorted(ahead, episode.min(), side="right"))
            self._budgets[id(group)] = _paced(budget, time.perf_counter() - began, spent=reached < len(ahead))

            recorder.add_readings(batch, passed, ahead, reading)
            if reached and recorder.needs_state:
                recorder.add_state(batch, passed, jax.device_get(state.runs))
            passed += reached
            self.done = done_before + group.effort * engine.share_done(episode, checkpoints[-1])


def _paced(budget: int, seconds: float, *, spent: bool) -> int:
    """The budget for the next call. One that ended before its budget was spent says nothing in favour of more."""
    factor = min(_SECONDS_A_CALL / max(seconds, 1e-6), 16 if spent else 1)
    return max(1, int(budget * factor))
