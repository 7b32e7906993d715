"""Keeps the resident memory of a long-running process flat."""

import ctypes
import gc
import time

_TRIM_INTERVAL_SECONDS = 20


class HeapTrimmer:
    """Collects garbage periodically, and returns free heap memory to the kernel."""

    def __init__(self) -> None:
        gc.freeze()  # excludes the imported modules, so that collections are short
        self._due_time, self._malloc_trim = 0.0, ctypes.CDLL(None).malloc_trim

    def trim_if_due(self) -> None:
        """Collect and trim, unless that was done within the interval."""
        if time.monotonic() >= self._due_time:
            # A closed source holds descriptors and buffers in reference cycles. They contain few
            # objects, so Python's own thresholds would leave them for days.
            gc.collect()
            self._malloc_trim(0)  # otherwise each thread's arena stays at its peak size
            self._due_time = time.monotonic() + _TRIM_INTERVAL_SECONDS
