"""Keeps a check from changing the streams, logging and warning filters of the process that it runs in."""

import contextlib
import io
import logging
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any

# Generators, warning filters and streams belong to the whole process, so checks that use them take turns.
_lock = threading.RLock()


@contextlib.contextmanager
def preserve_process_state() -> Iterator[None]:
    """Frameworks add filters and configure the root logger when they are imported, and when they convert."""
    with _lock, warnings.catch_warnings():
        level, handlers = logging.root.level, list(logging.root.handlers)
        try:
            yield
        finally:
            logging.root.setLevel(level)
            logging.root.handlers[:] = handlers


class _MutedStream:
    """Drops what one thread writes, until it is unmuted. A log handler that is made meanwhile then works as usual."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream or io.StringIO()
        self.muted_thread: int | None = threading.get_ident()

    def write(self, content: str) -> int:
        return len(content) if threading.get_ident() == self.muted_thread else self._stream.write(content)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def mute_streams() -> Iterator[None]:
    stdout: Any = _MutedStream(sys.stdout)
    stderr: Any = _MutedStream(sys.stderr)
    try:
        with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
            yield
    finally:
        stdout.muted_thread = stderr.muted_thread = None
