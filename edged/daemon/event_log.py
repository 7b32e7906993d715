"""The sink that logs one line for each event."""

import logging
import threading
from collections import deque
from dataclasses import replace

from edged.analytics.events import Event
from edged.pipeline import FrameResult

_MAX_UNLOGGED_EVENTS = 10_000
_CLOSE_TIMEOUT_SECONDS = 0.2
log = logging.getLogger(__name__)


class EventLog:
    """Logs on its own thread, because a write to a full pipe or a slow journal blocks."""

    def __init__(self) -> None:
        self._unlogged_events: deque[Event] = deque(maxlen=_MAX_UNLOGGED_EVENTS)
        self._condition, self._is_closed = threading.Condition(), False
        self._thread = threading.Thread(target=self._log_events, name="event-log", daemon=True)
        self._thread.start()

    def handle_result(self, result: FrameResult) -> None:
        """Queue the events of `result`."""
        if result.events:
            events = [replace(event, snapshot=None) for event in result.events]
            with self._condition:
                self._unlogged_events.extend(events)
                self._condition.notify()

    def close(self) -> None:
        """Log the queued events, within a bounded time."""
        with self._condition:
            self._is_closed = True
            self._condition.notify()
        self._thread.join(_CLOSE_TIMEOUT_SECONDS)

    def _log_events(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._unlogged_events or self._is_closed)
                if not self._unlogged_events:
                    return
                event = self._unlogged_events.popleft()
            log.info("%s", format_event(event))


def format_event(event: Event) -> str:
    """Return a line such as `front: car 7 crossed gate in (score 0.91)`."""
    tracked = event.object
    words = (tracked.label, str(tracked.tracker_id), event.type, event.zone, event.line)
    summary = " ".join(filter(None, (*words, event.direction)))
    return f"{event.camera}: {summary} (score {tracked.top_score:.2f})"
