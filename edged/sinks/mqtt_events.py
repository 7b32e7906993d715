"""Sends the outbox's events, and deletes each when the broker has accepted it.

Under MQTT 5 the PUBACK's reason code shows acceptance. An MQTT 3.1.1 broker may acknowledge a
message that its ACL denies, so edged subscribes to its own events and waits for the echo. A client
that may not read them gets no echo either. Its events are therefore sent without waiting, and are
kept as unconfirmed until the broker proves that they are readable.
"""

import heapq
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial

from edged.sinks.mqtt_connection import ReasonCode, Rejection, Request
from edged.sinks.mqtt_limits import BrokerLimits
from edged.storage.outbox import Outbox
from edged.storage.sqlite_store import StoredEvent

ECHO_TIMEOUT_SECONDS = 3
_MAX_REJECTIONS = 2  # of one event, before the events behind it are sent first
_MIN_DEFERRAL_SECONDS, _MAX_DEFERRAL_SECONDS = 20, 3600
# These apply to a topic or to the client, so every other event would be rejected too.
_TOPIC_CODES = (ReasonCode.NOT_AUTHORIZED, ReasonCode.TOPIC_NAME_INVALID, ReasonCode.QUOTA_EXCEEDED)
_MESSAGE_CODES = (ReasonCode.PACKET_TOO_LARGE, ReasonCode.PAYLOAD_FORMAT_INVALID)
_NO_ECHO = Rejection(
    ReasonCode.NOT_AUTHORIZED, "the broker acknowledges events but does not deliver them"
)


class EventSender:
    """The delivery state of the events, for one broker and topic root."""

    def __init__(self, outbox: Outbox, limits: BrokerLimits, topic_root: str) -> None:
        self.is_readable = False  # under MQTT 3.1.1: a missing echo means a rejection
        self._was_readable = False
        self._outbox, self._limits, self._topic_root = outbox, limits, topic_root
        self._requires_echo = False
        self._heaps: dict[str, list[tuple[int, StoredEvent]]] = defaultdict(list)  # by topic
        self._in_flight: dict[str, set[int]] = defaultdict(set)  # sequence numbers, by topic
        self._awaiting_echo: dict[StoredEvent, float] = {}  # with its deadline, oldest first
        self._by_payload: dict[bytes, StoredEvent] = {}  # those whose echo may still arrive
        # After a rejection, a topic sends one event on each retry until one is accepted.
        self._probing_topics: set[str] = set()
        self._paused_topics: set[str] = set()
        self._deferred: dict[StoredEvent, tuple[float, str]] = {}  # its retry time, and the reason
        self._rejection_counts = Counter[StoredEvent]()
        self._rejected_snapshot_event: StoredEvent | None = None

    @property
    def is_idle(self) -> bool:
        """Whether every event is accepted, unconfirmed, or waiting for a retry."""
        topics = {*self._heaps, *self._in_flight} - self._paused_topics
        if self._outbox.has_new_events or (self._awaiting_echo and self.is_readable):
            return False
        return not any(self._peek_event(topic) or self._in_flight[topic] for topic in topics)

    def start_session(self, *, requires_echo: bool) -> None:
        """Queue every event that has not been accepted, for a new connection."""
        self._requires_echo, self.is_readable = requires_echo, False
        self.end_session()
        self._queue_events(self._outbox.take_new_events(include_taken=True))

    def end_session(self) -> None:
        """Release the references to events, which the outbox may evict during an outage."""
        for collection in (
            self._heaps,
            self._in_flight,
            self._awaiting_echo,
            self._by_payload,
            self._paused_topics,
        ):
            collection.clear()

    def update_queues(self) -> None:
        """Queue the new events, and handle the echoes that have timed out."""
        self._queue_events(self._outbox.take_new_events())
        now = time.monotonic()
        while (event := next(iter(self._awaiting_echo), None)) and self._awaiting_echo[event] < now:
            del self._awaiting_echo[event]
            if not event.is_unconfirmed:
                self._reject_event(event, _NO_ECHO)
            else:
                self._by_payload.pop(event.payload, None)
                self._probing_topics.discard(event.topic)
                self._paused_topics.discard(event.topic)
                if self._was_readable:
                    self._report_fault(event.topic, "the broker no longer echoes events")

    def retry_rejected(self) -> bool:
        """Resume the paused topics and the deferred events that are due. Return if any paused."""
        has_paused_topics = bool(self._paused_topics)
        self._paused_topics.clear()
        for event, (retry_time, reason) in list(self._deferred.items()):
            if event not in self._outbox or retry_time < time.monotonic():
                del self._deferred[event]
                self._queue_events([event])
            else:
                self._report_fault(event.topic, reason)
        for event in [event for event in self._rejection_counts if event not in self._outbox]:
            del self._rejection_counts[event]
        self._by_payload = {p: e for p, e in self._by_payload.items() if e in self._outbox}
        return has_paused_topics

    def has_earlier_events(self, topic: str, sequence_number: int) -> bool:
        """Whether an event up to `sequence_number` is undelivered, and not rejected."""
        if topic in self._paused_topics:
            return False
        next_event = self._peek_event(topic)
        return (
            self._outbox.is_new_event(sequence_number)
            or (next_event is not None and next_event.sequence_number <= sequence_number)
            or any(number <= sequence_number for number in self._in_flight.get(topic, ()))
        )

    def take_requests(self, has_earlier_message: Callable[[str, int], bool]) -> list[Request]:
        """Return the oldest sendable event's request, after that of its snapshot."""
        heads = [self._peek_event(t) for t in list(self._heaps) if t not in self._paused_topics]
        for event in sorted(filter(None, heads), key=lambda event: event.sequence_number):
            topic = event.topic
            is_probe_pending = topic in self._probing_topics and (
                self._in_flight[topic] or any(e.topic == topic for e in self._awaiting_echo)
            )
            if not is_probe_pending and not has_earlier_message(topic, event.sequence_number):
                heapq.heappop(self._heaps[topic])
                return self._create_requests(event)
        return []

    def handle_echo(self, payload: bytes) -> None:
        """Handle a message that the broker has delivered on an `events` topic."""
        if event := self._by_payload.get(payload):
            self._accept_event(event)
            self.confirm_readable()

    def confirm_readable(self) -> None:
        """Record that the broker delivers camera topics, and resend the unconfirmed events."""
        if not self.is_readable:
            self.is_readable = self._was_readable = True
            events = self._outbox.list_unconfirmed_events()
            for event in events:
                self._awaiting_echo.pop(event, None)
            self._queue_events(events)

    def _queue_events(self, events: list[StoredEvent]) -> None:
        for event in events:
            if event.is_unconfirmed and (self.is_readable or not self._requires_echo):
                self._outbox.set_unconfirmed(event, False)
            if not event.is_unconfirmed and event not in self._deferred:
                heapq.heappush(self._heaps[event.topic], (event.sequence_number, event))
                self._peek_event(event.topic)

    def _peek_event(self, topic: str) -> StoredEvent | None:
        heap = self._heaps.get(topic)
        while heap and heap[0][1] not in self._outbox:  # evicted, or accepted by a late echo
            heapq.heappop(heap)
        return heap[0][1] if heap else None

    def _create_requests(self, event: StoredEvent) -> list[Request]:
        root, requests = self._topic_root, []
        self._in_flight[event.topic].add(event.sequence_number)
        if self._requires_echo:
            self._by_payload[event.payload] = event
        if snapshot := event.snapshot:
            requests.append(
                Request(
                    f"{root}/{snapshot.topic}",
                    snapshot.payload,
                    event_id=snapshot.event_id,
                    on_result=partial(self._handle_snapshot_result, event, snapshot.topic),
                )
            )
        on_result = partial(self._handle_event_result, event)
        return [*requests, Request(f"{root}/{event.topic}", event.payload, on_result=on_result)]

    def _handle_snapshot_result(
        self, event: StoredEvent, topic: str, rejection: Rejection | None
    ) -> None:
        if rejection:
            self._report_fault(topic, rejection.reason)
            self._rejected_snapshot_event = event
            if rejection.code not in _TOPIC_CODES:
                self._outbox.drop_snapshot(event)

    def _handle_event_result(self, event: StoredEvent, rejection: Rejection | None) -> None:
        self._in_flight[event.topic].discard(event.sequence_number)
        has_rejected_snapshot = self._rejected_snapshot_event is event
        self._rejected_snapshot_event = None
        if rejection:
            self._reject_event(event, rejection)
            return
        if has_rejected_snapshot:  # otherwise it is sent again together with its event
            self._outbox.drop_snapshot(event)
        if not self._requires_echo:
            self._accept_event(event)
        elif event in self._outbox:
            self._awaiting_echo[event] = time.monotonic() + ECHO_TIMEOUT_SECONDS
            self._outbox.set_unconfirmed(event, not self.is_readable)

    def _accept_event(self, event: StoredEvent) -> None:
        self._outbox.acknowledge_event(event)
        self._awaiting_echo.pop(event, None)
        self._by_payload.pop(event.payload, None)
        self._probing_topics.discard(event.topic)
        if not any(deferred.topic == event.topic for deferred in self._deferred):
            self._limits.clear_fault(f"{self._topic_root}/{event.topic}")

    def _reject_event(self, event: StoredEvent, rejection: Rejection) -> None:
        self._report_fault(event.topic, rejection.reason)
        if rejection.code not in _TOPIC_CODES:
            self._rejection_counts[event] += 1
            excess_count = self._rejection_counts[event] - _MAX_REJECTIONS
            if excess_count >= 0 or rejection.code in _MESSAGE_CODES:
                seconds = _MIN_DEFERRAL_SECONDS * 2 ** max(excess_count, 0)
                retry_time = time.monotonic() + min(seconds, _MAX_DEFERRAL_SECONDS)
                self._deferred[event] = retry_time, rejection.reason
                return
        self._probing_topics.add(event.topic)
        self._paused_topics.add(event.topic)
        self._queue_events([event])

    def _report_fault(self, topic: str, reason: str) -> None:
        self._limits.report_fault(f"{self._topic_root}/{topic}", reason)
