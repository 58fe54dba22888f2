"""Turning SIGTERM and Ctrl-C into a request to stop, so that work can be saved first."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def deferred_signals() -> Iterator[Callable[[], bool]]:
    """Yield a function that says whether a signal has come. It takes effect once the block has ended.

    A second Ctrl-C takes effect at once. A second SIGTERM does not, since schedulers send several.
    """
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(number)

    may_handle = threading.current_thread() is threading.main_thread()
    heeded = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) not in (signal.SIG_IGN, None)]
    before = {number: signal.signal(number, note) for number in heeded if may_handle}
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if received:
        if before[signal.Signals(received[0])] is signal.SIG_DFL:
            raise SystemExit(128 + received[0])
        signal.raise_signal(received[0])
