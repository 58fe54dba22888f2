"""The host's loop: threads take the batches of one task after another, so none idles where a task ends."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Generic, TypeVar

from euler_jax.runtime.packing import Batch
from euler_jax.runtime.task import SECONDS_A_CALL, Key, Task

Work = TypeVar("Work", bound=Task)


class Driver(Generic[Work]):
    """Tasks are drawn only as they are needed. The thread that finishes one hands it to `deliver`.

    Attributes:
        open: The tasks that have been drawn and not yet delivered.
    """

    def __init__(self, tasks: Iterable[Work], threads: int, deliver: Callable[[Work], object] = lambda _: None) -> None:
        self.open: list[Work] = []
        self._threads, self._deliver = threads, deliver
        self._fresh = self._batches(tasks)
        self._paused: list[tuple[Work, Key, Batch]] = []
        self._running: dict[Work, int] = {}  # until a task is delivered, how many of its batches threads hold
        self._lock = threading.Lock()
        self._wanted = False

    def run(self, watch: Callable[[], bool]) -> bool:
        """Work until all is done or `watch`, called here a few times a second, is false; and say whether all is done.

        No batch is running once it has returned or raised. Calling it again goes on.
        """
        self._wanted = True
        with ThreadPoolExecutor(self._threads, "euler-jax") as pool:
            try:
                threads = running = {pool.submit(self._work) for _ in range(self._threads)}
                while running and watch():
                    ended, running = wait(running, SECONDS_A_CALL, FIRST_EXCEPTION)
                    for thread in ended:
                        thread.result()
            finally:
                self._wanted = False
        exhausted = [thread.result() for thread in threads]
        return any(exhausted) and not self.open

    def _batches(self, tasks: Iterable[Work]) -> Iterator[tuple[Work, Key, Batch]]:
        for task in tasks:
            self.open.append(task)
            for key, batch in task.batches():
                yield task, key, batch

    def _work(self) -> bool:
        """Whether it ended for want of batches. JAX and the fused kernel release the interpreter's lock."""
        while self._wanted:
            with self._lock:
                taken = self._paused.pop() if self._paused else next(self._fresh, None)
                if taken is None:
                    return True
                task, key, batch = taken
                self._running[task] = self._running.get(task, 0) + 1
            finished = task.run(key, batch, lambda: self._wanted)
            with self._lock:
                self._running[task] -= 1
                if not finished:
                    self._paused.append(taken)
                if self._running[task] or not task.finished:
                    continue
                del self._running[task]
            self._deliver(task)
            self.open.remove(task)
        return False
