"""Runs file writes on a background thread, so that a slow disk never delays detection."""

import contextlib
import logging
import queue
import threading
from collections.abc import Callable

from edged.core.errors import EdgedError
from edged.utils.retry import FaultLogger

_CLOSE_TIMEOUT_SECONDS = 0.2
log = logging.getLogger(__name__)


class WriteQueue:
    """A bounded queue of writes. A write that raises OSError sets `fault`, and is not retried.

    Args:
        description: What is written, and where, for errors: "snapshots to /media".
        max_size: The number of queued writes above which new ones are dropped.
        blocking: For offline commands: write in the caller's thread, and raise EdgedError.
    """

    def __init__(self, description: str, max_size: int, *, blocking: bool = False) -> None:
        self._description, self._is_blocking = description, blocking
        self._queue: queue.Queue[Callable[[], None] | None] = queue.Queue(max_size)
        self._faults = FaultLogger(log)
        self._is_closed = False
        self._thread = threading.Thread(target=self._process_queue, name="writer", daemon=True)
        if not blocking:
            self._thread.start()

    @property
    def fault(self) -> str | None:
        """Why the last write failed or was dropped, or None if it succeeded."""
        return self._faults.fault

    def submit(self, write: Callable[[], None]) -> None:
        """Queue `write`, or drop it if the queue is full."""
        if self._is_blocking:
            self._run_write(write)
            return
        try:
            self._queue.put_nowait(write)
        except queue.Full:
            self._faults.report_fault(f"Cannot write {self._description}: the disk is too slow.")

    def close(self) -> None:
        """Finish the queued writes, unless the disk is stalled."""
        if not self._is_blocking:
            self._is_closed = True
            with contextlib.suppress(queue.Full):
                self._queue.put_nowait(None)
            self._thread.join(_CLOSE_TIMEOUT_SECONDS)

    def _process_queue(self) -> None:
        while not (self._is_closed and self._queue.empty()) and (write := self._queue.get()):
            try:
                self._run_write(write)
                if self._queue.empty():  # a backlog is still a slow disk
                    self._faults.clear_fault()
            except EdgedError as error:
                self._faults.report_fault(str(error))

    def _run_write(self, write: Callable[[], None]) -> None:
        try:
            write()
        except OSError as error:
            raise EdgedError(f"Cannot write {self._description}: {error.strerror}.") from None
