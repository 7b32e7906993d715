"""The sink that keeps the latest events for the web UI."""

import contextlib
import errno
import os
import threading
from collections import deque
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import orjson

from edged.core.types import Json
from edged.pipeline import FrameResult
from edged.sinks.messages import format_snapshot_name, serialize_event
from edged.storage.media_directory import check_free_space
from edged.storage.write_queue import WriteQueue
from edged.utils.files import create_private_directory, open_private_file, write_atomically

HISTORY_FILE_NAME = "history.jsonl"  # each line is {"version": 1, "event": {...}}
FORMAT_VERSION = 1
MAX_EVENT_COUNT = 5000
_MAX_QUEUED_WRITES = 1000


@dataclass(frozen=True)
class EventQuery:
    """A filter of events. An empty text matches every value."""

    camera: str = ""
    label: str = ""
    zone: str = ""  # matches each event of an object that has entered the zone
    limit: int = 50

    def matches_event(self, event: Json) -> bool:
        """Return whether `event`, a payload of `<camera>/events`, passes the filter."""
        return (
            self.camera in ("", event["camera"])
            and self.label.casefold() in ("", event["object"]["label"].casefold())
            and self.zone in ("", *event["object"]["entered_zones"])
        )


class EventHistory:
    """Keeps event payloads in memory, and appends them to `path` unless it is None."""

    def __init__(self, path: Path | None, max_event_count: int = MAX_EVENT_COUNT) -> None:
        self._path, self._max_event_count = path, max_event_count
        self._events: deque[bytes] = deque(maxlen=max_event_count)  # JSON: a fifth of the memory
        self._lock = threading.Lock()
        self._line_count: int | None = None  # None until the file has been read
        self._writes = WriteQueue(f"the event history to {path}", _MAX_QUEUED_WRITES)
        if path:
            self._writes.submit(partial(self._load_file, path))

    @property
    def fault(self) -> str | None:
        """Why the file could not be read or written, or None."""
        return self._writes.fault

    def handle_result(self, result: FrameResult) -> None:
        """Record the events of `result`."""
        # An event without a new snapshot shows the object's best one so far.
        events = [
            orjson.dumps(serialize_event(event) | {"snapshot": format_snapshot_name(event)})
            for event in result.events
        ]
        with self._lock:
            self._events.extend(events)
        if events and self._path:
            self._writes.submit(partial(self._append_events, self._path, events))

    def list_events(self, query: EventQuery) -> list[Json]:
        """Return the payloads that match `query`, newest first."""
        with self._lock:
            events = list(self._events)
        matches = filter(query.matches_event, map(orjson.loads, reversed(events)))
        return list(islice(matches, query.limit))

    def close(self) -> None:
        """Write the queued events, unless the disk is stalled."""
        self._writes.close()

    def _load_file(self, path: Path) -> None:
        stored_events = _read_events(path)
        with self._lock:
            self._events = deque([*stored_events, *self._events], self._max_event_count)
        self._line_count = len(stored_events)

    def _append_events(self, path: Path, events: list[bytes]) -> None:
        if self._line_count is None:
            self._load_file(path)
        assert self._line_count is not None
        content = _format_lines(events)
        create_private_directory(path.parent)
        check_free_space(path.parent, len(content))
        with open(path, "ab", opener=open_private_file) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        self._line_count += len(events)
        if self._line_count >= 2 * self._max_event_count:
            write_atomically(path, _format_lines(_read_events(path)[-self._max_event_count :]))
            self._line_count = self._max_event_count


def _format_lines(events: list[bytes]) -> bytes:
    """Each line starts with its newline, so that it is intact after a truncated one."""
    return b"".join(b'\n{"version":%d,"event":%s}' % (FORMAT_VERSION, event) for event in events)


def _read_events(path: Path) -> list[bytes]:
    """Skip corrupt lines. Raises OSError for a newer format, which must not be rewritten."""
    events = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
            entry = orjson.loads(line)
            if entry["version"] > FORMAT_VERSION:
                raise OSError(errno.EPROTO, "a newer edged wrote this file")
            EventQuery().matches_event(entry["event"])  # raises if a key is missing
            events.append(orjson.dumps(entry["event"]))
    return events
