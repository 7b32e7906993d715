"""Shares inference backends between threads, in FIFO order."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from edged.core.errors import UnavailableError
from edged.inference.backends.base import InferenceBackend


class BackendPool:
    """Uses the accelerators that have no fault, and falls back to the other backends.

    `unavailable_message` is the error for when no backend works; `{faults}` in it is replaced.
    """

    def __init__(
        self,
        backends: Sequence[InferenceBackend],
        unavailable_message: str = "No inference backend is available: {faults}.",
    ) -> None:
        self._backends, self._unavailable_message = backends, unavailable_message
        self.accelerators = [each for each in backends if each.capabilities.is_accelerator]
        self._fallbacks = [each for each in backends if not each.capabilities.is_accelerator]
        single_threaded_count = sum(not _is_multi_threaded(each) for each in self._fallbacks)
        self.max_concurrency = max(1, single_threaded_count, len(self.accelerators))
        self._busy_backends: set[InferenceBackend] = set()
        self._waiters: deque[object] = deque()
        self._condition = threading.Condition()

    @property
    def device(self) -> str | None:
        """The names of the backends that take work now, or None if all have a fault."""
        return ", ".join(dict.fromkeys(each.name for each in self._list_active_backends())) or None

    @property
    def has_dynamic_shape(self) -> bool:
        """Whether the backends that take work now accept other input sizes."""
        backends = self._list_active_backends()
        return bool(backends) and all(each.capabilities.has_dynamic_shape for each in backends)

    @property
    def faults(self) -> dict[str, str]:
        """The fault of each unavailable backend, by its name."""
        return {backend.name: fault for backend in self._backends if (fault := backend.fault)}

    def create_unavailable_error(self) -> UnavailableError:
        """Return the error for a pool in which every backend has a fault."""
        faults = "; ".join(dict.fromkeys(self.faults.values()))
        return UnavailableError(self._unavailable_message.format(faults=faults))

    @contextmanager
    def acquire_backend(self, *, prefer_throughput: bool = False) -> Iterator[InferenceBackend]:
        """Wait for exclusive use of a backend. Raises UnavailableError if all have a fault.

        Set `prefer_throughput` if more frames are about to arrive, so that this one takes one core.
        """
        with self._condition:
            self._waiters.append(ticket := object())
            try:
                while self._waiters[0] is not ticket or not (
                    backend := self._find_idle_backend(prefer_throughput)
                ):
                    prefer_throughput = True
                    self._condition.wait()
            finally:
                self._waiters.remove(ticket)
                self._condition.notify_all()
            self._busy_backends.add(backend)
        try:
            yield backend
        finally:
            with self._condition:
                self._busy_backends.remove(backend)
                self._condition.notify_all()

    def close(self) -> None:
        """Close every backend."""
        for backend in self._backends:
            backend.close()

    def _list_active_backends(self) -> list[InferenceBackend]:
        accelerators = [backend for backend in self.accelerators if not backend.fault]
        return accelerators or [backend for backend in self._fallbacks if not backend.fault]

    def _find_idle_backend(self, prefer_throughput: bool) -> InferenceBackend | None:
        backends = self._list_active_backends()
        if not backends:
            raise self.create_unavailable_error()
        multi_threaded = next(filter(_is_multi_threaded, backends), None)
        if multi_threaded in self._busy_backends:
            return None  # it occupies every core
        if multi_threaded and not prefer_throughput and not self._busy_backends:
            return multi_threaded
        candidates = [each for each in backends if each is not multi_threaded] or backends
        return next((each for each in candidates if each not in self._busy_backends), None)


def _is_multi_threaded(backend: InferenceBackend) -> bool:
    return backend.capabilities.thread_count > 1
