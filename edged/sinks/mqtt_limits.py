"""What a broker accepts: its declared limits, and those inferred from its failures.

MQTT 3.1.1 has no way to reject one message, so a broker closes the connection or never sends the
PUBACK. The requests that were in flight are then suspects. A similar request is next sent in
isolation, at QoS 1, so that another failure identifies its cause.
"""

import logging
import math
import threading
import time
from collections import Counter, deque

from edged.sinks.mqtt_connection import (
    RESPONSE_TIMEOUT_SECONDS,
    AckTimeoutError,
    ConnectionLostError,
    ReasonCode,
    Rejection,
    Request,
)

# A broker drops messages for a slow subscriber, so even an unthrottled backlog is rate-limited.
_MIN_RATE, _MAX_RATE = 2.0, 1000.0  # QoS 1 messages per second
_RATE_GROWTH_PER_SECOND = 1.05
_MAX_RECOVERY_SECONDS = math.log(_MAX_RATE / _MIN_RATE, _RATE_GROWTH_PER_SECOND)
_BURST_SECONDS = 0.1
_MAX_ACK_TIMEOUT_SECONDS = 40
_MAX_ISOLATED_FAILURES = 2
_SIMILAR_SIZE_RATIO = 0.8  # a request is similar to a suspect from this fraction of its size
_MIN_SIZE_LIMIT_BYTES = 1000  # a smaller packet is assumed not to fail because of its size
_SIZE_LIMIT_LIFETIME_SECONDS = 900
_MIN_BLOCK_SECONDS, _MAX_BLOCK_SECONDS = 5, 300
_FAULT_LIFETIME_SECONDS = 60
_THROTTLING_CODES = (
    ReasonCode.SERVER_BUSY,
    ReasonCode.MESSAGE_RATE_TOO_HIGH,
    ReasonCode.QUOTA_EXCEEDED,
)
_UNRELATED_CODES = (  # of a DISCONNECT that no request has caused
    ReasonCode.SERVER_SHUTTING_DOWN,
    ReasonCode.KEEP_ALIVE_TIMEOUT,
    ReasonCode.SESSION_TAKEN_OVER,
)
_TOPIC_BLOCKED = Rejection(
    ReasonCode.NOT_AUTHORIZED, "the broker closes the connection or sends no acknowledgement"
)
log = logging.getLogger(__name__)


class RateLimiter:
    """Paces QoS 1 messages: halves the rate on a loss, and raises it slowly afterwards."""

    def __init__(self) -> None:
        self._rate_after_loss = _MAX_RATE
        self._loss_time, self._next_time = -math.inf, 0.0
        self._ack_times: deque[float] = deque()  # of the second before the last acknowledgement

    @property
    def rate(self) -> float:
        """Messages per second. It grows with time, so that rare outages do not accumulate."""
        seconds = min(time.monotonic() - self._loss_time, _MAX_RECOVERY_SECONDS)
        return min(self._rate_after_loss * math.pow(_RATE_GROWTH_PER_SECOND, seconds), _MAX_RATE)

    def get_delay_seconds(self) -> float:
        """Return the time until the next message may be sent."""
        return max(self._next_time - time.monotonic(), 0)

    def record_send(self) -> None:
        """Count a sent message."""
        self._next_time = max(self._next_time, time.monotonic() - _BURST_SECONDS) + 1 / self.rate

    def record_ack(self) -> None:
        """Count an accepted message."""
        self._ack_times.append(now := time.monotonic())
        while self._ack_times[0] < now - 1:
            self._ack_times.popleft()

    def record_loss(self) -> None:
        """Lower the rate to half of what the broker last accepted in one second."""
        if time.monotonic() - self._loss_time < 1:  # the other messages that were in flight
            return
        # A loss at a low rate is more likely an outage than throttling, so one step is bounded.
        accepted_rate = max(min(len(self._ack_times), self.rate), self.rate / 10)
        self._rate_after_loss, self._loss_time = max(accepted_rate / 2, _MIN_RATE), time.monotonic()


class BrokerLimits:
    """The limits of one broker. Only `get_fault` may be called from another thread."""

    def __init__(self) -> None:
        self.rate_limiter = RateLimiter()
        self.ack_timeout_seconds = RESPONSE_TIMEOUT_SECONDS
        self.declared_max_bytes: int | None = None
        self._largest_accepted_bytes = 0
        # By the last topic level, so that one denied topic cannot limit every other size.
        self._rejected_sizes: dict[str, tuple[int, float]] = {}  # the smallest, and its expiry
        self._suspect_sizes: dict[str, int] = {}  # by request key
        self._failure_counts = Counter[str]()  # consecutive, in isolation; by request key
        self._blocked_until: dict[str, float] = {}  # by request key
        self._faults: dict[str, tuple[str, float]] = {}  # by topic: the text, and its expiry
        self._fault_lock = threading.Lock()

    def get_safe_size(self, topic: str) -> float:
        """Return a packet size that the broker probably accepts on `topic`."""
        rejected_bytes = self._get_rejected_size(topic)
        inferred_bytes = max(self._largest_accepted_bytes, rejected_bytes / 2)
        return min(self.declared_max_bytes or math.inf, inferred_bytes, rejected_bytes - 1)

    def check_request(self, request: Request) -> Rejection | None:
        """Return why `request` would fail, so that it need not be sent."""
        max_bytes = min(
            self.declared_max_bytes or math.inf, self._get_rejected_size(request.topic) - 1
        )
        if (size_bytes := request.size_bytes) > max_bytes:
            reason = f"the packet has {size_bytes} bytes; the broker accepts at most {max_bytes}"
            return Rejection(ReasonCode.PACKET_TOO_LARGE, reason)
        is_blocked = time.monotonic() < self._blocked_until.get(_get_key(request), 0)
        return _TOPIC_BLOCKED if is_blocked else None

    def requires_isolation(self, request: Request) -> bool:
        """Whether `request` may be one that makes the broker close the connection."""
        size_bytes = request.size_bytes
        has_limit = self._get_rejected_size(request.topic) < math.inf
        suspect_bytes = self._suspect_sizes.get(_get_key(request), math.inf)
        return size_bytes >= _SIMILAR_SIZE_RATIO * suspect_bytes or (
            has_limit and size_bytes > self._largest_accepted_bytes
        )

    def record_result(self, request: Request, rejection: Rejection | None) -> None:
        """Learn from the broker's answer to `request`."""
        if self.requires_isolation(request):
            self._suspect_sizes.pop(key := _get_key(request), None)
            del self._failure_counts[key]
            self._blocked_until.pop(key, None)
        if rejection is None:
            self._largest_accepted_bytes = max(self._largest_accepted_bytes, request.size_bytes)
            self.rate_limiter.record_ack()
        elif rejection.code in _THROTTLING_CODES:
            self.rate_limiter.record_loss()

    def record_failure(self, error: OSError, suspects: list[Request], is_isolated: bool) -> None:
        """Learn from a lost connection, on which `suspects` were unacknowledged."""
        code = error.code if isinstance(error, ConnectionLostError) else None
        is_timeout = isinstance(error, AckTimeoutError)
        if is_timeout or code in _THROTTLING_CODES:
            self.rate_limiter.record_loss()
        if code in _THROTTLING_CODES or code in _UNRELATED_CODES:
            return
        for request in sorted(suspects, key=lambda request: request.size_bytes):
            self._suspect_sizes[_get_key(request)] = request.size_bytes
        if not is_isolated:
            return
        [request] = suspects
        key, size_bytes = _get_key(request), request.size_bytes
        if is_timeout:  # the link may be slow
            self.ack_timeout_seconds = min(2 * self.ack_timeout_seconds, _MAX_ACK_TIMEOUT_SECONDS)
        self._failure_counts[key] += 1
        excess_count = self._failure_counts[key] - _MAX_ISOLATED_FAILURES
        has_limit = self._get_rejected_size(request.topic) < math.inf
        if size_bytes > max(self._largest_accepted_bytes, _MIN_SIZE_LIMIT_BYTES):
            if excess_count >= 0 or has_limit:
                expiry_time = time.monotonic() + _SIZE_LIMIT_LIFETIME_SECONDS
                self._rejected_sizes[_get_last_level(request.topic)] = size_bytes, expiry_time
                del self._failure_counts[key]
        elif excess_count >= 0:
            # The cause is this message or, if the next one fails too, its topic.
            request.on_result(Rejection(ReasonCode.PAYLOAD_FORMAT_INVALID, _TOPIC_BLOCKED.reason))
            if excess_count:
                seconds = min(_MIN_BLOCK_SECONDS * 2 ** (excess_count - 1), _MAX_BLOCK_SECONDS)
                self._blocked_until[key] = time.monotonic() + seconds

    def report_fault(self, topic: str, reason: str) -> None:
        """Report that a message on `topic` was not delivered. It expires unless it repeats."""
        fault, now = f"Cannot publish to {topic}: {reason}", time.monotonic()
        with self._fault_lock:
            if self._faults.get(topic, ("", 0))[1] < now:
                log.error("%s", fault)
            self._faults[topic] = fault, now + _FAULT_LIFETIME_SECONDS

    def clear_fault(self, topic: str) -> None:
        """Report that the broker accepts `topic` again."""
        with self._fault_lock:
            if self._faults.pop(topic, None):
                log.info("The broker accepts %s again", topic)

    def get_fault(self) -> str | None:
        """Return a description of the topics that currently fail."""
        with self._fault_lock:
            now = time.monotonic()
            faults = [fault for fault, expiry_time in self._faults.values() if expiry_time > now]
        if len(faults) > 1:
            return f"{faults[0]} (and {len(faults) - 1} more topics)"
        return faults[0] if faults else None

    def _get_rejected_size(self, topic: str) -> float:
        size_bytes, expiry_time = self._rejected_sizes.get(_get_last_level(topic), (0, 0))
        return size_bytes if time.monotonic() < expiry_time else math.inf


def _get_key(request: Request) -> str:
    return f"#{request.topic}" if request.payload is None else request.topic  # no topic starts so


def _get_last_level(topic: str) -> str:
    return topic.rpartition("/")[2]
