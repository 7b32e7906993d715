"""The interface of everything that consumes frame results."""

from typing import Protocol

from edged.pipeline import FrameResult


class Sink(Protocol):
    """A consumer of the results of all cameras."""

    def handle_result(self, result: FrameResult) -> None:
        """Consume `result`. Called on each camera's thread, so it must not block on I/O."""

    def close(self) -> None:
        """Flush pending output within a bounded time, and release all resources."""
