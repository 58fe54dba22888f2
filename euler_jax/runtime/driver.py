"""The host's loop. Threads take the batches of one task after another, so none idles where a task ends."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, Generic, Protocol, TypeVar

SECONDS_A_CALL = 0.2  # about how long one call of a backend lasts, and so how soon Ctrl-C takes effect
_MOST_BUDGET = 2**30
_QUEUED_CALLS = 4  # by which an accelerator may be ahead of the thread that records


class Work(Protocol):
    """A `Task`, as the driver sees it."""

    @property
    def finished(self) -> bool: ...
    def batches(self) -> Iterator[Any]: ...
    def run(self, segment: Any, wanted: Callable[[], bool]) -> bool: ...


Task = TypeVar("Task", bound=Work)


class Driver(Generic[Task]):
    """Runs tasks on threads. Tasks are drawn only as they are needed, and the thread that ends one calls `deliver`.

    Attributes:
        open: The tasks that have been drawn and not yet delivered.
        threads: How many the next `run` uses.
    """

    def __init__(self, tasks: Iterable[Task], threads: int, deliver: Callable[[Task], object] = lambda _: None) -> None:
        self.open: list[Task] = []
        self.threads = threads
        self._tasks = iter(tasks)
        self._deliver = deliver
        self._lock = threading.Lock()
        self._exhausted = False
        self._wanted = False
        self._pool: ThreadPoolExecutor | None = None

    def run(self, watch: Callable[[], bool]) -> bool:
        """Work until all is done or `watch` returns false, and tell whether all is done.

        `watch` is called in this thread a few times a second. No batch is running once this has returned or raised,
        and calling it again goes on.
        """
        self.join()
        while self.open or not self._exhausted:  # a second pass takes up the batches that a failed card left
            if not self._one_pass(watch):
                break
        return self._exhausted and not self.open

    def join(self) -> None:
        """Wait for the threads. They outlive `run` only if a second interrupt cut its own wait short."""
        if self._pool is not None:
            self._pool.shutdown()

    def _one_pass(self, watch: Callable[[], bool]) -> bool:
        """Run each unfinished batch once, and tell whether `watch` let that end."""
        batches = self._batches()
        held: Counter[Task] = Counter()
        self._pool = ThreadPoolExecutor(self.threads, "euler-jax")
        try:
            self._wanted = True
            threads = running = {self._pool.submit(self._work, batches, held) for _ in range(self.threads)}
            while running and watch():
                ended, running = wait(running, SECONDS_A_CALL, FIRST_EXCEPTION)
                for thread in ended:
                    thread.result()
        finally:
            self._wanted = False
            self.join()
        for thread in threads:
            thread.result()
        return not running

    def _batches(self) -> Iterator[tuple[Task, Any]]:
        """Yield the batches of the open tasks and then of new ones. A task that has none left yields None."""
        for task in self._open_and_new():
            batches = task.batches()
            yield task, next(batches, None)
            for batch in batches:
                yield task, batch

    def _open_and_new(self) -> Iterator[Task]:
        yield from list(self.open)
        for task in self._tasks:
            self.open.append(task)
            yield task
        self._exhausted = True

    def _work(self, batches: Iterator[tuple[Task, Any]], held: Counter[Task]) -> None:
        """Take batches until there are none. JAX and the kernels release the interpreter's lock while they run."""
        while self._wanted:
            with self._lock:
                if (taken := next(batches, None)) is None:
                    return
                task, batch = taken
                held[task] += 1
            if batch is not None:
                task.run(batch, lambda: self._wanted)
            with self._lock:
                held[task] -= 1
                if held[task] or not task.finished:
                    continue
                del held[task]
            self._deliver(task)
            self.open.remove(task)


def paced(budget: int, seconds: float, *, spent: bool) -> int:
    """Choose the next call's budget of plans. It grows only after a call that spent its whole budget."""
    factor = min(SECONDS_A_CALL / max(seconds, 1e-6), 16 if spent else 1)
    return min(max(1, int(budget * factor)), _MOST_BUDGET)


@contextmanager
def in_background(wanted: bool) -> Iterator[tuple[Callable[..., None], Callable[[], None]]]:
    """Give a function that makes calls in order, on another thread if that is wanted, and one that waits for them."""
    queued: deque[Future[None]] = deque()

    def finish(left: int = 0) -> None:
        while len(queued) > left:
            queued.popleft().result()

    def call(function: Callable[..., None], *arguments: Any) -> None:
        if wanted:
            finish(_QUEUED_CALLS)
            queued.append(pool.submit(function, *arguments))
        else:
            function(*arguments)

    with ThreadPoolExecutor(1, "euler-jax-recorder") as pool:
        yield call, finish
        finish()
