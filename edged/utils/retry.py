"""Retry delays, and logging of an error that repeats on each retry."""

import logging
import random

_INITIAL_DELAY_SECONDS = 0.5


class Backoff:
    """Exponential backoff. The jitter keeps a fleet from reconnecting simultaneously."""

    def __init__(self, max_delay_seconds: float = 10) -> None:
        self._delay_seconds, self._max_delay_seconds = _INITIAL_DELAY_SECONDS, max_delay_seconds

    def get_next_delay(self) -> float:
        """Return the seconds to wait before the next attempt."""
        delay_seconds = self._delay_seconds
        self._delay_seconds = min(2 * delay_seconds, self._max_delay_seconds)
        return delay_seconds * random.uniform(0.5, 1)

    def reset(self) -> None:
        """Return to the initial delay, after a success."""
        self._delay_seconds = _INITIAL_DELAY_SECONDS


class FaultLogger:
    """Holds a component's current fault, and logs it only when it changes."""

    def __init__(self, logger: logging.Logger, level: int = logging.WARNING) -> None:
        self.fault: str | None = None
        self._logger, self._level = logger, level

    def report_fault(self, fault: str, message: str | None = None) -> None:
        """Set `fault`. If it is new, log `message`, which defaults to `fault`."""
        if fault != self.fault:
            self._logger.log(self._level, "%s", message or fault)
        self.fault = fault

    def clear_fault(self) -> None:
        """Record a recovery, so that the next fault is logged again."""
        self.fault = None
