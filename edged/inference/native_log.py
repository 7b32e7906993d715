"""Filters the banner that the runtime's native code prints to file descriptor 2."""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

_BANNER = b"INFO: Created TensorFlow Lite XNNPACK delegate for CPU.\n"
_STDERR_FD = 2
_lock = threading.Lock()
_has_allocated = threading.Event()


@contextmanager
def suppress_delegate_banner() -> Iterator[None]:
    """Wrap `allocate_tensors`, whose first call in a process prints the banner.

    The runtimes export no log level. So that call's stderr is captured, and then written out
    without the banner; what other threads write meanwhile is delayed, not lost.
    """
    if not _has_allocated.is_set():
        with _lock:
            if not _has_allocated.is_set():
                with _filter_stderr():
                    yield
                _has_allocated.set()
                return
    yield


@contextmanager
def _filter_stderr() -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stderr = stack.enter_context(os.fdopen(os.dup(_STDERR_FD), "wb", buffering=0))
            capture = stack.enter_context(tempfile.TemporaryFile())
        except OSError:  # stderr is closed, or no temporary directory is writable
            yield
            return
        os.dup2(capture.fileno(), _STDERR_FD)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), _STDERR_FD)
            capture.seek(0)
            with suppress(OSError):
                stderr.write(capture.read().replace(_BANNER, b""))
