"""The in-memory queue of retained and QoS 0 messages."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from itertools import count
from typing import NamedTuple

from edged.sinks.messages import CameraState, Message, encode_payload
from edged.storage.outbox import Outbox

MAX_QUEUED_BYTES = 2 << 20  # of QoS 0 messages
_MAX_QUEUED_VALUES = 16  # of one retained topic; above that, the newest value is replaced
_MAX_QOS0_DELAY_SECONDS = 2  # `detections` are live data, so they overtake a longer backlog


class QueuedMessage(NamedTuple):
    """A message that must follow its camera's events up to `after_number`."""

    queue_index: int
    topic: str  # relative to the topic root
    payload: bytes
    retain: bool
    events_topic: str
    after_number: int | None
    deadline: float  # monotonic; from then on it does not wait for those events


class MessageQueue:
    """Keeps the last value of each retained topic, and all messages in order. Thread-safe."""

    def __init__(self, outbox: Outbox) -> None:
        self.dropped_count = 0  # QoS 0 messages
        self._outbox, self._lock, self._indices = outbox, threading.Lock(), count()
        self._queues: dict[str, deque[QueuedMessage]] = {}  # by topic; none is empty
        self._retained: dict[str, QueuedMessage] = {}  # the last value, by topic
        self._active_topics: frozenset[str] | None = None  # None means all
        self._qos0_bytes = 0
        self._is_open = False

    def __len__(self) -> int:
        with self._lock:
            return sum(map(len, self._queues.values()))

    def add_message(self, message: Message) -> None:
        """Queue `message`. Without a connection, only a retained message is kept."""
        queued = self._create_entry(message.topic, encode_payload(message.payload), message.retain)
        with self._lock:
            if message.retain:
                self._add_retained(queued)
            elif self._is_open:
                self._queues.setdefault(queued.topic, deque()).append(queued)
                self._qos0_bytes += len(queued.payload)
                self._drop_oldest(MAX_QUEUED_BYTES + len(queued.payload))
            else:
                self.dropped_count += 1

    def set_active_topics(self, topics: frozenset[str]) -> None:
        """Publish only these retained topics, so that a stopping camera cannot restore its own."""
        with self._lock:
            previous_topics = self._active_topics
            if previous_topics is None:
                previous_topics = frozenset(self._retained)
            self._active_topics = topics
            for topic in previous_topics - topics:
                self._retained.pop(topic, None)
            for topic in (topics - previous_topics) & self._retained.keys():
                self._add_retained(self._retained[topic])

    def clear_topics(self, topics: Iterable[str]) -> None:
        """Queue the deletion of each inactive retained topic in `topics`."""
        with self._lock:
            for topic in topics:
                if topic not in (self._active_topics or ()):
                    self._append_retained(self._create_entry(topic, b"", True))

    def requeue_retained(self, topics: Iterable[str] | None = None) -> None:
        """Queue the last value of each retained topic in `topics`, or of all."""
        with self._lock:
            for topic in list(self._retained if topics is None else topics):
                if topic in self._retained and topic not in self._queues:
                    self._add_retained(self._retained[topic])

    def open(self) -> None:
        """Start queueing for a new connection, beginning with all retained values."""
        self._is_open = True
        self.requeue_retained()

    def close(self) -> None:
        """Discard what was queued for a connection that has ended."""
        with self._lock:
            self._is_open = False
            self._drop_oldest(-1)
            self._queues.clear()

    def take_message(self, has_earlier_events: Callable[[str, int], bool]) -> QueuedMessage | None:
        """Remove and return the oldest message that does not wait for an event."""
        with self._lock:
            now = time.monotonic()
            for message in sorted(queue[0] for queue in self._queues.values()):
                if (
                    message.after_number is None
                    or now >= message.deadline
                    or not has_earlier_events(message.events_topic, message.after_number)
                ):
                    return self._pop_message(message.topic)
            return None

    def has_earlier_message(self, events_topic: str, sequence_number: int) -> bool:
        """Whether a message of that camera was queued before the event with `sequence_number`."""
        with self._lock:
            heads = (queue[0] for queue in self._queues.values())
            return any(
                message.events_topic == events_topic
                and (message.after_number is None or message.after_number < sequence_number)
                for message in heads
            )

    def take_final_values(self) -> list[QueuedMessage]:
        """Remove and return the last queued value of each retained topic."""
        with self._lock:
            messages = sorted(queue[-1] for queue in self._queues.values() if queue[-1].retain)
            for message in messages:
                del self._queues[message.topic]
            return messages

    def _create_entry(self, topic: str, payload: bytes, retain: bool) -> QueuedMessage:
        events_topic = f"{topic.rpartition('/')[0]}/events"  # unused unless it is a camera's topic
        # No event causes `online`, so it does not wait for a backlog.
        is_online = payload == CameraState.ONLINE.encode()
        after_number = None if is_online else self._outbox.get_last_number(events_topic)
        deadline = math.inf if retain else time.monotonic() + _MAX_QOS0_DELAY_SECONDS
        return QueuedMessage(
            next(self._indices), topic, payload, retain, events_topic, after_number, deadline
        )

    def _add_retained(self, message: QueuedMessage) -> None:
        self._retained[message.topic] = message
        if self._active_topics is None or message.topic in self._active_topics:
            self._append_retained(message)

    def _append_retained(self, message: QueuedMessage) -> None:
        if self._is_open:
            queue = self._queues.setdefault(message.topic, deque())
            # Values that wait for a backlog are obsolete if the new one does not.
            while queue and message.after_number is None and queue[-1].after_number is not None:
                queue.pop()
            if len(queue) == _MAX_QUEUED_VALUES:
                queue.pop()
            queue.append(message)

    def _pop_message(self, topic: str) -> QueuedMessage:
        message = self._queues[topic].popleft()
        if not self._queues[topic]:
            del self._queues[topic]
        if not message.retain:
            self._qos0_bytes -= len(message.payload)
        return message

    def _drop_oldest(self, max_bytes: int) -> None:
        while self._qos0_bytes > max_bytes:
            heads = [queue[0] for queue in self._queues.values() if not queue[0].retain]
            if not heads:
                return
            self._pop_message(min(heads).topic)
            self.dropped_count += 1
