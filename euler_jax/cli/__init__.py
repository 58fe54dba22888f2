"""The `euler-jax` command."""

import io
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import euler_jax as ej
from euler_jax.cli.commands import app


def main() -> None:
    """Run the command. Bad input and failed files end in one sentence. Any other error is a bug, with a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a user's labels may hold signs that the output's encoding lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _plain_notices():
            app(prog_name="euler-jax")
    except Exception as error:
        if not isinstance(error, ej.InputError | OSError):
            raise
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, ej.InputError) else 1)


class _PlainHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr, flush=True)  # looked up now, since a progress bar redirects it


@contextmanager
def _plain_notices() -> Iterator[None]:
    """Print the library's notices and warnings as plain lines."""
    log = logging.getLogger("euler_jax")
    handler = _PlainHandler()
    level = log.level
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: log.warning("warning: %s", message)
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
