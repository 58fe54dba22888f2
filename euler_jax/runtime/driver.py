"""The host's loop: threads take the batches of one task after another, so none idles where a task ends."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any, Generic, Protocol, TypeVar

SECONDS_A_CALL = 0.2


class Work(Protocol):
    """A `Task`, as the driver sees it."""

    @property
    def finished(self) -> bool: ...
    def batches(self) -> Iterator[tuple[Any, Any]]: ...
    def run(self, key: Any, packed: Any, wanted: Callable[[], bool]) -> bool: ...


Task = TypeVar("Task", bound=Work)


class Driver(Generic[Task]):
    """Tasks are drawn only as they are needed. The thread that finishes one hands it to `deliver`.

    Attributes:
        open: The tasks that have been drawn and not yet delivered.
    """

    def __init__(self, tasks: Iterable[Task], threads: int, deliver: Callable[[Task], object] = lambda _: None) -> None:
        self.open: list[Task] = []
        self._threads, self._deliver = threads, deliver
        self._fresh = self._batches(tasks)
        self._paused: list[tuple[Task, Any, Any]] = []
        self._running: dict[Task, int] = {}  # until a task is delivered, how many of its batches threads hold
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

    def _batches(self, tasks: Iterable[Task]) -> Iterator[tuple[Task, Any, Any]]:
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
