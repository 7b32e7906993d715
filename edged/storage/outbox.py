"""The event queue: each event is on disk before it is sent, and until the broker accepts it.

The whole queue is in memory, and one thread mirrors it to disk. A slow disk therefore blocks no
frame, and events are still delivered after a disk failure. A file that becomes available later is
merged into memory before anything is written to it.
"""

import logging
import os
import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from edged.core.types import Json
from edged.storage.camera_state import State, find_open_tracks, merge_counters, select_counters
from edged.storage.sqlite_store import (
    FileChangedError,
    Snapshot,
    SqliteStore,
    StoreContent,
    StoredEvent,
    StoreError,
)
from edged.utils.retry import FaultLogger

# Accepted events are deleted in batches, to reduce SD card wear.
_DELETE_BATCH_SIZE = 100
_POLL_SECONDS = 2.0  # the interval of smaller batches, of retries, and of checks for a new file
_RUN_ID_KEY = "run-id"  # identifies the process that last wrote the file
log = logging.getLogger(__name__)

# (camera, serialized open track, Unix time) -> the topic and payload of each event that ends it
RecoverySerializer = Callable[[str, Json, float], Iterable[tuple[str, bytes]]]


class OutboxStatus(NamedTuple):
    """The outbox's counters and fault."""

    depth: int  # events that the broker has not acknowledged
    dropped_count: int
    fault: str | None
    unconfirmed_count: int = 0  # events kept after their PUBACK; see StoredEvent.is_unconfirmed
    dropped_snapshot_count: int = 0


class Outbox:
    """A persistent event queue, and key-value state that is committed together with it."""

    def __init__(
        self, directory: Path, max_megabytes: float, serialize_recovery_events: RecoverySerializer
    ) -> None:
        self.max_bytes = self.max_snapshot_bytes = max_megabytes * 1e6  # separate budgets
        self.on_ready: Callable[[], None] = lambda: None  # called when events become sendable
        self.merge_count = 0  # increases when the content of a file was merged into memory
        self.merged_state: State = {}  # the state of that file
        self.has_unknown_counters = False  # the file is unreadable, or was corrupt
        self._store = SqliteStore(directory)
        self._serialize_recovery_events = serialize_recovery_events
        self._run_id = secrets.token_hex(6)
        self._condition = threading.Condition()
        # Each is by sequence number, oldest first. The last two are subsets of the first.
        self._events: OrderedDict[int, StoredEvent] = OrderedDict()
        self._unconfirmed: OrderedDict[int, StoredEvent] = OrderedDict()
        self._snapshots: OrderedDict[int, StoredEvent] = OrderedDict()
        self._event_bytes = self._snapshot_bytes = 0
        self._dropped_count = self._dropped_snapshot_count = 0
        self._first_number = self._last_number = 0  # the range of numbers used so far
        self._last_numbers: dict[str, int] = {}  # by topic
        self._released_number = 0  # events up to this one are saved, or the disk has failed
        self._new_events: dict[int, StoredEvent] = {}  # not yet returned by `take_new_events`
        self._state: dict[str, Any] = {}
        self._baseline: dict[str, int] = {}  # see merge_counters
        self._deleted_prefixes: set[str] = set()
        self._unsaved_numbers: set[int] = set()
        self._unsaved_keys: set[str] = set()
        self._must_replace_all = self._is_stopping = False
        self._disk_faults = FaultLogger(log, logging.ERROR)
        self._overflow_faults = FaultLogger(log, logging.ERROR)
        self._quarantine_path: Path | None = None
        self._thread = threading.Thread(target=self._mirror_to_disk, name="outbox", daemon=True)

    def __len__(self) -> int:
        with self._condition:
            return len(self._events) - len(self._unconfirmed)

    def __contains__(self, event: StoredEvent) -> bool:
        return event.sequence_number in self._events

    @property
    def has_new_events(self) -> bool:
        """Whether `take_new_events` has yet to return any event."""
        return bool(self._new_events)

    def start(self) -> None:
        """Load the file, end the tracks that the previous run left open, and start writing."""
        self._synchronize_file()
        self._released_number = self._last_number
        self._thread.start()

    def close(self, timeout_seconds: float = 0.5) -> None:
        """Write all changes, waiting at most `timeout_seconds` for the disk."""
        with self._condition:
            self._is_stopping = True
            self._condition.notify()
        if self._thread.is_alive():
            self._thread.join(timeout_seconds)

    def get_status(self) -> OutboxStatus:
        """Return the current counters and fault."""
        fault = self._disk_faults.fault or self._overflow_faults.fault or self._format_corruption()
        return OutboxStatus(
            len(self),
            self._dropped_count,
            fault,
            len(self._unconfirmed),
            self._dropped_snapshot_count,
        )

    def add_event(
        self,
        topic: str,
        payload: bytes,
        compute_changes: Callable[[State], State] | None = None,
        snapshot: Snapshot | None = None,
    ) -> None:
        """Queue an event, and atomically apply the state changes that `compute_changes` returns."""
        with self._condition:
            self._last_number += 1
            self._insert_event(StoredEvent(self._last_number, topic, payload, snapshot=snapshot))
            self._unsaved_numbers.add(self._last_number)
            self._enforce_size_limits()
            for key, value in compute_changes(self._state).items() if compute_changes else ():
                self.set_state(key, value)
            self._condition.notify()

    def take_new_events(self, *, include_taken: bool = False) -> list[StoredEvent]:
        """Return the events that have become sendable since the last call."""
        with self._condition:
            candidates = (self._events if include_taken else self._new_events).values()
            events = [e for e in candidates if e.sequence_number <= self._released_number]
            if events:  # a new dictionary, since iteration is slow after many deletions
                self._new_events = {
                    n: event for n, event in self._new_events.items() if n > self._released_number
                }
            return events

    def get_last_number(self, topic: str) -> int | None:
        """Return the sequence number of the newest event that was ever queued on `topic`."""
        return self._last_numbers.get(topic)

    def is_new_event(self, sequence_number: int) -> bool:
        """Whether `take_new_events` has yet to return that event."""
        return sequence_number in self._new_events

    def list_unconfirmed_events(self) -> list[StoredEvent]:
        """Return the events that `set_unconfirmed` has marked."""
        with self._condition:
            return list(self._unconfirmed.values())

    def set_unconfirmed(self, event: StoredEvent, is_unconfirmed: bool) -> None:
        """Mark or unmark `event` as sent without proof. Such events are evicted first."""
        with self._condition:
            if event in self and event.is_unconfirmed != is_unconfirmed:
                event.is_unconfirmed = is_unconfirmed
                if is_unconfirmed:
                    self._unconfirmed[event.sequence_number] = event
                else:
                    del self._unconfirmed[event.sequence_number]
                self._record_delivery(event)

    def acknowledge_event(self, event: StoredEvent) -> None:
        """Delete an event that the broker has accepted."""
        with self._condition:
            if event in self:
                self._delete_event(event)
                self._record_delivery(event)

    def drop_snapshot(self, event: StoredEvent) -> None:
        """Delete and count a snapshot that cannot be delivered. Its event stays."""
        with self._condition:
            if self._delete_snapshot(event) and not event.is_unconfirmed:
                self._dropped_snapshot_count += 1

    def copy_state(self) -> dict[str, Any]:
        """Return a shallow copy of the persistent state."""
        with self._condition:
            return dict(self._state)

    def set_state(self, key: str, value: Any) -> None:
        """Persist a JSON-serializable `value`, which must not be mutated. None deletes `key`."""
        with self._condition:
            if self._state.get(key) != value:
                self._state[key] = value
                if value is None:
                    del self._state[key]
                self._unsaved_keys.add(key)
                self._condition.notify()

    def delete_state(self, prefix: str) -> None:
        """Delete each key that starts with `prefix`, also from a file that is merged later."""
        with self._condition:
            self._deleted_prefixes.add(prefix)
            for key in [key for key in self._state if key.startswith(prefix)]:
                self.set_state(key, None)

    def adopt_counters(self, counters: State) -> None:
        """Continue from `counters`, which earlier runs counted. A later merge counts them once."""
        with self._condition:
            self._merge_counters(counters)
            self._unsaved_keys.update(counters)

    def _insert_event(self, event: StoredEvent) -> None:
        number = event.sequence_number
        self._events[number] = self._new_events[number] = event
        self._last_numbers[event.topic] = max(number, self._last_numbers.get(event.topic, number))
        self._event_bytes += len(event.payload)
        if event.is_unconfirmed:
            self._unconfirmed[number] = event
        if event.snapshot:
            self._snapshots[number] = event
            self._snapshot_bytes += len(event.snapshot.payload)

    def _delete_event(self, event: StoredEvent) -> None:
        self._delete_snapshot(event)
        for events in (self._events, self._unconfirmed, self._new_events):
            events.pop(event.sequence_number, None)
        self._event_bytes -= len(event.payload)
        self._unsaved_numbers.add(event.sequence_number)

    def _delete_snapshot(self, event: StoredEvent) -> bool:
        if event.snapshot is None:
            return False
        self._snapshot_bytes -= len(event.snapshot.payload)
        event.snapshot = None
        del self._snapshots[event.sequence_number]
        self._unsaved_numbers.add(event.sequence_number)
        return True

    def _record_delivery(self, event: StoredEvent) -> None:
        self._unsaved_numbers.add(event.sequence_number)
        if not len(self) or self._event_bytes < self.max_bytes / 2:
            self._overflow_faults.clear_fault()
        if len(self._unsaved_numbers) == _DELETE_BATCH_SIZE:
            self._condition.notify()

    def _enforce_size_limits(self) -> None:
        while self._snapshot_bytes > self.max_snapshot_bytes:
            self.drop_snapshot(next(iter(self._snapshots.values())))
        while self._event_bytes > self.max_bytes and len(self._events) > 1:
            event = next(iter((self._unconfirmed or self._events).values()))
            if not event.is_unconfirmed:
                self._dropped_count += 1
                self._overflow_faults.report_fault(
                    f"The outbox is full at mqtt.outbox_megabytes = {self.max_bytes / 1e6:g}, "
                    "so the oldest events are dropped"
                )
            self.drop_snapshot(event)
            self._delete_event(event)

    def _is_write_due(self) -> bool:
        if self._is_stopping or self._last_number > self._released_number:
            return True
        is_due = bool(self._unsaved_keys) or len(self._unsaved_numbers) >= _DELETE_BATCH_SIZE
        return is_due and self._disk_faults.fault is None

    def _mirror_to_disk(self) -> None:
        retry_time, is_final_write = 0.0, False
        while not is_final_write:
            with self._condition:
                self._condition.wait_for(self._is_write_due, _POLL_SECONDS)
                last_number, is_final_write = self._last_number, self._is_stopping
            if (time.monotonic() >= retry_time or is_final_write) and not self._synchronize_file():
                retry_time = time.monotonic() + _POLL_SECONDS
            if self._quarantine_path and not os.path.isfile(self._quarantine_path):
                self._quarantine_path = None
            with self._condition:  # `take_new_events` reads it repeatedly, and needs one value
                self._released_number = max(self._released_number, last_number)
            if self._new_events:
                self.on_ready()
        self._store.close()

    def _synchronize_file(self) -> bool:
        """Merge the file if it has changed, then write to it. Return whether that succeeded."""
        try:
            try:
                self._merge_changed_file()
                self._write_changes()
            except FileChangedError:
                self._merge_changed_file()
                self._write_changes()
        except StoreError as error:
            self._disk_faults.report_fault(str(error), f"Events are kept in memory only: {error}")
            with self._condition:
                if len(self._unsaved_numbers) > 2 * len(self._events) + _DELETE_BATCH_SIZE:
                    # This bounds memory during a long failure.
                    self._must_replace_all = True
                    self._unsaved_numbers, self._unsaved_keys = set(), set()
            return False
        if self._disk_faults.fault:
            log.info("Events are written to %s again", self._store.path)
        self._disk_faults.clear_fault()
        return True

    def _merge_changed_file(self) -> None:
        if not self._store.has_changed():
            return
        try:
            content = self._store.read_content()
        except StoreError:
            # Ids and totals must continue even from a file that is locked.
            state = {} if self.merge_count else self._store.peek_state()
            with self._condition:
                if state.get(_RUN_ID_KEY) != self._run_id and self._merge_counters(state):
                    self.merge_count += 1
                self.has_unknown_counters = not (state or self.merge_count)
            raise
        self.has_unknown_counters = content.quarantine_path is not None
        if content.quarantine_path:
            self._quarantine_path = content.quarantine_path
            log.error("%s", self._format_corruption())
        # Memory already contains everything that is valid in a file from this run.
        is_from_this_run = content.state.pop(_RUN_ID_KEY, None) == self._run_id or (
            content.quarantine_path and content.is_known_file
        )
        with self._condition:
            is_memory_empty = not (
                self._first_number or self._last_number or self._state or self._deleted_prefixes
            )
            if not is_from_this_run and (content.events or content.state):
                self._merge_content(content, keep_numbers=is_memory_empty)
            if not is_memory_empty or (content.quarantine_path and (self._events or self._state)):
                self._must_replace_all = True

    def _merge_content(self, content: StoreContent, *, keep_numbers: bool) -> None:
        """Queue the file's events, and those that end its open tracks, ahead of this run's."""
        events, state = list(content.events.values()), dict(content.state)
        number = events[-1].sequence_number if events else 0
        for key, camera, open_track in find_open_tracks(content.state):
            for topic, payload in self._serialize_recovery_events(camera, open_track, time.time()):
                events.append(StoredEvent(number := number + 1, topic, payload))
                self._unsaved_numbers.add(number)
            del state[key]
            self._unsaved_keys.add(key)
        if keep_numbers:
            self._first_number = min(events[0].sequence_number, 0) if events else 0
            self._last_number = self._released_number = max(number, 0)
        else:
            queued_payloads = {event.payload for event in self._events.values()}
            events = [event for event in events if event.payload not in queued_payloads]
            self._first_number -= len(events)
            for number, event in enumerate(events, self._first_number):
                event.sequence_number = number
        for event in events:
            self._insert_event(event)
        if not keep_numbers:
            self._events = OrderedDict(sorted(self._events.items()))
            self._snapshots = OrderedDict(sorted(self._snapshots.items()))
        self._enforce_size_limits()
        self._merge_counters(state)
        counters = select_counters(state)
        self._state = {k: value for k, value in state.items() if k not in counters} | self._state
        self.merged_state = state
        self.merge_count += 1

    def _merge_counters(self, state: State) -> bool:
        """Continue from the counters in `state`. Return whether any counter has changed."""
        deleted_prefixes, has_changed = tuple(self._deleted_prefixes), False
        for key, value in merge_counters(state, self._state, self._baseline).items():
            if not key.startswith(deleted_prefixes) and (step := value - self._state.get(key, 0)):
                self._state[key], has_changed = value, True
                self._baseline[key] = self._baseline.get(key, 0) + step
        return has_changed

    def _write_changes(self) -> None:
        with self._condition:
            replace_all = self._must_replace_all
            numbers, keys = self._unsaved_numbers, self._unsaved_keys
            if not (replace_all or numbers or keys):
                return
            self._must_replace_all, self._unsaved_numbers, self._unsaved_keys = False, set(), set()
            events = [(n, self._events.get(n)) for n in (self._events if replace_all else numbers)]
            state = [(key, self._state.get(key)) for key in (self._state if replace_all else keys)]
        try:
            state.append((_RUN_ID_KEY, self._run_id))
            self._store.write_changes(events, state, replace_all=replace_all)
        except StoreError:
            with self._condition:
                self._must_replace_all |= replace_all
                self._unsaved_numbers |= numbers
                self._unsaved_keys |= keys
            raise

    def _format_corruption(self) -> str | None:
        if (path := self._quarantine_path) is None:
            return None
        return (
            f"The outbox was corrupt, so events or line totals may be lost. It is quarantined as "
            f"{path}; move or delete that file to clear this fault"
        )
