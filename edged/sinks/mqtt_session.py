"""What happens on one connection: subscriptions, the order of sending, and retries."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from paho.mqtt.client import MQTTMessage

from edged.config.mqtt import MqttConfig
from edged.sinks.messages import encode_payload
from edged.sinks.mqtt_connection import OFFLINE, ONLINE, MqttConnection, Rejection, Request
from edged.sinks.mqtt_discovery import DiscoverySender
from edged.sinks.mqtt_events import ECHO_TIMEOUT_SECONDS, EventSender
from edged.sinks.mqtt_limits import BrokerLimits
from edged.sinks.mqtt_ownership import NameOwnership, Role
from edged.sinks.mqtt_queue import MessageQueue, QueuedMessage
from edged.sinks.mqtt_retained import RetainedLedger

_RETRY_SECONDS = 4  # after a rejection
_IDLE_POLL_SECONDS = 0.5
_REFRESH_DELAY_SECONDS = 3  # for Home Assistant to subscribe, or for another device to stand by
_REFRESH_SECONDS = 30  # without retain, current values are repeated at this interval
_SUSPECT_SECONDS = 2  # a QoS 0 message may have caused a disconnect for this long
_CAMERA_STATUS_FILTER = "+/status"
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SessionContext:
    """The state that outlives a connection, for one broker and topic root."""

    config: MqttConfig
    topic_root: str
    queue: MessageQueue
    ledger: RetainedLedger
    limits: BrokerLimits
    ownership: NameOwnership
    events: EventSender
    on_command: Callable[[bytes], None]


class MqttSession:
    """Drains the queues into one connection. Runs on the network thread."""

    def __init__(self, connection: MqttConnection, context: SessionContext) -> None:
        self.connection = connection
        self.discovery = DiscoverySender(context.ledger, context.limits)
        self._context, self._limits, self._events = context, context.limits, context.events
        self._queue, self._ownership = context.queue, context.ownership
        self._requests: deque[Request] = deque()  # sent next, with nothing in between
        self._isolated_request: Request | None = None
        self._recent_qos0: dict[str, tuple[Request, float]] = {}  # the largest, by topic
        self._rejected_topics: set[str] = set()  # retained ones
        self._active_topics: frozenset[str] = frozenset()
        self._is_event_next = self._is_closing = False
        self._retry_time, self._refresh_time = time.monotonic() + _RETRY_SECONDS, math.inf
        self._unechoed_status_count, self._last_ack_time = 0, 0.0
        self._unechoed_since = math.inf  # under MQTT 3.1.1, for `status` or `stats`
        self._can_subscribe, self._has_status_echo = True, False
        connection.on_message, connection.on_result = self._dispatch_message, self._handle_result
        connection.ack_timeout_seconds = self._limits.ack_timeout_seconds
        self._limits.declared_max_bytes = connection.max_packet_bytes
        self._ownership.start_session(has_retain=connection.has_retain)
        self._events.start_session(requires_echo=not connection.is_mqtt5)
        self._queue_subscriptions()
        if self._ownership.role is not Role.STANDBY:
            self._queue_online()
            self._queue.open()
            self._schedule_refresh()

    @property
    def is_idle(self) -> bool:
        """Whether everything that can be delivered now has been."""
        is_sent = not self._requests and not len(self._queue) and self._events.is_idle
        return is_sent and self.connection.is_idle

    def set_active_topics(self, topics: frozenset[str]) -> None:
        """Record the retained `topics` before they are sent, and clear all others."""
        self._active_topics, ledger = topics, self._context.ledger
        ledger.set_topics(ledger.current.topics | topics)
        self._queue.clear_topics(sorted(ledger.current.topics - topics))

    def republish_retained(self) -> None:
        """Publish `status`, discovery and every other retained topic again."""
        self._queue_online()
        self.discovery.republish_device()
        self._queue.requeue_retained()
        self._schedule_refresh()

    def process_io(self, max_wait_seconds: float, wakeup_fd: int | None = None) -> None:
        """Send what may be sent, then wait for the broker, `wakeup_fd` or the rate limit."""
        self._run_timers()
        self._events.update_queues()
        wait_seconds = min(max_wait_seconds, _IDLE_POLL_SECONDS)
        while self.connection.has_capacity and not self._isolated_request:
            if not self._requests and not self._queue_next_requests():
                break
            request = self._requests[0]
            if rejection := self._limits.check_request(request):
                self._requests.popleft().on_result(rejection)
                continue
            is_isolated = self._limits.requires_isolation(request)
            if is_isolated and not self.connection.is_idle:
                break
            if request.qos and (delay_seconds := self._limits.rate_limiter.get_delay_seconds()):
                wait_seconds = min(wait_seconds, max(delay_seconds, 0.005))
                break
            self._send_request(self._requests.popleft(), is_isolated=is_isolated)
        self.connection.poll_socket(wait_seconds, wakeup_fd)

    def publish_offline(self, deadline: float, *, flush_retained: bool) -> bool:
        """Publish `offline`, after the final retained values. Return if that was acknowledged."""
        self._is_closing = True
        requests = []
        if flush_retained and self._ownership.role is Role.ACTIVE:
            # Counts of 0 and `offline` must not stay behind a backlog until the next start.
            requests = [request for request in self._requests if request.retain]
            requests += map(self._create_request, self._queue.take_final_values())
        requests.append(Request(self._format_topic("status"), OFFLINE, retain=True))
        connection = self.connection
        for request in requests:
            if not self._limits.check_request(request):
                if not connection.poll_until(
                    lambda: connection.has_capacity, deadline - time.monotonic()
                ):
                    return False
                connection.send_request(request)
        return connection.poll_until(lambda: connection.is_idle, deadline - time.monotonic())

    def record_failure(self, error: OSError) -> bool:
        """Learn from `error`, which ended the connection. Return if a request was isolated."""
        suspects = self.connection.list_unacknowledged()
        is_isolated = suspects == [self._isolated_request]
        if not is_isolated:
            min_time = time.monotonic() - _SUSPECT_SECONDS
            suspects += [r for r, send_time in self._recent_qos0.values() if send_time > min_time]
        self._limits.record_failure(error, suspects, is_isolated)
        return is_isolated

    def _format_topic(self, topic: str) -> str:
        return f"{self._context.topic_root}/{topic}"

    def _queue_subscriptions(self) -> None:
        config = self._context.config
        filters = ["status", "stats"]
        if self._ownership.role is not Role.STANDBY:
            filters += ["set"]
            filters += [] if self.connection.is_mqtt5 else [_CAMERA_STATUS_FILTER, "+/events"]
        for topic in filters:
            on_result = partial(self._handle_suback, topic)
            self._requests.append(Request(self._format_topic(topic), None, on_result=on_result))
        if config.homeassistant:
            self._requests.append(Request(f"{config.discovery_prefix}/status", None))

    def _handle_suback(self, topic: str, rejection: Rejection | None) -> None:
        if rejection and topic == "status":
            self._can_subscribe = False
        if rejection and topic == "set" and self._context.config.tuning:
            log.error("Cannot subscribe to %s: %s", self._format_topic(topic), rejection.reason)

    def _queue_online(self) -> None:
        def handle_result(rejection: Rejection | None) -> None:
            self._unechoed_status_count -= rejection is not None
            self._handle_retained_result("status", ONLINE, rejection)
            self._ownership.start_claim()

        if not self._is_closing:
            topic = self._format_topic("status")
            self._requests.append(Request(topic, ONLINE, retain=True, on_result=handle_result))
            self._unechoed_status_count += 1

    def _queue_next_requests(self) -> bool:
        if self._ownership.role is not Role.ACTIVE:
            return False
        if request := self.discovery.take_request():
            self._requests.append(request)
            return True
        for _ in range(2):  # events alternate with other messages, so that neither starves
            self._is_event_next = not self._is_event_next
            if self._is_event_next:
                self._requests += self._events.take_requests(self._queue.has_earlier_message)
            elif message := self._queue.take_message(self._events.has_earlier_events):
                self._requests.append(self._create_request(message))
            if self._requests:
                return True
        return False

    def _create_request(self, message: QueuedMessage) -> Request:
        topic = self._format_topic(message.topic)
        if message.retain:
            on_result = partial(self._handle_retained_result, message.topic, message.payload)
        else:
            on_result = partial(self._handle_qos0_result, topic)
        return Request(topic, message.payload, int(message.retain), message.retain, None, on_result)

    def _send_request(self, request: Request, *, is_isolated: bool) -> None:
        now = time.monotonic()
        if is_isolated:
            self._isolated_request, request.qos = request, 1
        if request.qos:
            self._limits.rate_limiter.record_send()
        else:
            largest, send_time = self._recent_qos0.get(request.topic, (request, now))
            if request.size_bytes >= largest.size_bytes or now - send_time > _SUSPECT_SECONDS:
                self._recent_qos0[request.topic] = request, now
        is_echoed = request.topic in (self._format_topic("status"), self._format_topic("stats"))
        if is_echoed and request.payload and not self.connection.is_mqtt5:
            self._unechoed_since = min(self._unechoed_since, now)
        self.connection.send_request(request)

    def _handle_result(self, request: Request, rejection: Rejection | None) -> None:
        self._isolated_request, self._last_ack_time = None, time.monotonic()
        self._limits.record_result(request, rejection)

    def _handle_retained_result(
        self, topic: str, payload: bytes, rejection: Rejection | None
    ) -> None:
        if rejection:
            self._rejected_topics.add(topic)
            self._limits.report_fault(self._format_topic(topic), rejection.reason)
            return
        self._limits.clear_fault(self._format_topic(topic))
        if not payload and topic not in self._active_topics:
            self._context.ledger.set_topics(self._context.ledger.current.topics - {topic})

    def _handle_qos0_result(self, topic: str, rejection: Rejection | None) -> None:
        if rejection:
            self._queue.dropped_count += 1
            self._limits.report_fault(topic, rejection.reason)

    def _schedule_refresh(self) -> None:
        if not self.connection.has_retain:
            self._refresh_time = time.monotonic() + _REFRESH_DELAY_SECONDS

    def _run_timers(self) -> None:
        now = time.monotonic()
        if self._ownership.role is not Role.ACTIVE:
            return
        if now >= self._refresh_time:
            self._refresh_time = math.inf if self.connection.has_retain else now + _REFRESH_SECONDS
            self._queue_online()
            self._queue.requeue_retained()
        if now >= self._retry_time:
            self._retry_time = now + _RETRY_SECONDS
            self._retry_rejected()
            # Without a later acknowledgement, the echo may only be delayed.
            min_time = min(now - ECHO_TIMEOUT_SECONDS, self._last_ack_time)
            if self._can_subscribe and self._unechoed_since < min_time:
                self._limits.report_fault(
                    self._format_topic("#"),
                    "the broker delivers none of this device's messages back to it, which is "
                    "MQTT 3.1.1's only proof; its ACL must allow reading and writing",
                )

    def _retry_rejected(self) -> None:
        if self._events.retry_rejected() and not self.connection.is_mqtt5:
            # The ACL may now deny only reading. If not, a retained status will arrive again.
            self._events.is_readable = False
            self._requests.append(Request(self._format_topic(_CAMERA_STATUS_FILTER), None))
        self.discovery.retry_rejected()
        topics, self._rejected_topics = self._rejected_topics, set()
        if "status" in topics:
            self._queue_online()
        self._queue.requeue_retained(topics)
        self._queue.clear_topics(topics & self._context.ledger.current.topics)

    def _dispatch_message(self, message: MQTTMessage) -> None:
        payload, is_active = bytes(message.payload), self._ownership.role is Role.ACTIVE
        topic = message.topic.removeprefix(self._format_topic(""))
        if topic == "status":
            self._handle_status(payload, is_retained=bool(message.retain))
        elif topic != message.topic and topic.endswith("/status"):
            self._events.confirm_readable()
        elif message.retain:  # stale, and delivered again on each subscription
            pass
        elif topic == "stats":
            self._handle_stats(payload)
        elif topic.endswith("/events"):
            self._events.handle_echo(payload)
        elif topic == "set" and is_active:
            self._context.on_command(payload)
        elif topic == message.topic and payload == ONLINE and is_active:  # Home Assistant started
            self.republish_retained()

    def _handle_status(self, payload: bytes, *, is_retained: bool) -> None:
        if payload == ONLINE and self._unechoed_status_count and not is_retained:
            self._unechoed_status_count -= 1
            self._record_echo(has_missed_echo=False)
            return
        self._ownership.handle_foreign_status(payload, is_retained=is_retained)
        if is_retained or self._ownership.role is Role.STANDBY:
            return
        if payload == OFFLINE:  # the will of a previous connection can arrive late
            self._queue_online()
        elif (
            payload == ONLINE and self._ownership.role is Role.ACTIVE and self._ownership.own_stats
        ):
            # The answer to another device's claim.
            stats = encode_payload(self._ownership.own_stats)
            self._requests.append(Request(self._format_topic("stats"), stats, qos=0))

    def _handle_stats(self, payload: bytes) -> None:
        if self._ownership.handle_stats(payload):
            # Restore what the other device has overwritten, once it stands by.
            self._refresh_time = min(self._refresh_time, time.monotonic() + _REFRESH_DELAY_SECONDS)
        elif self._unechoed_since < math.inf:
            is_late = time.monotonic() - self._unechoed_since > ECHO_TIMEOUT_SECONDS
            self._record_echo(has_missed_echo=is_late or not self._has_status_echo)

    def _record_echo(self, *, has_missed_echo: bool) -> None:
        self._unechoed_since, self._has_status_echo = math.inf, True
        self._limits.clear_fault(self._format_topic("#"))
        if has_missed_echo:  # the ACL allows publishing again
            self._unechoed_status_count = 0
            self.republish_retained()
