"""One connection to the broker, driven by one thread. paho never queues or retries."""

import contextlib
import select
import socket
import ssl
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple, cast

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from edged.config.mqtt import MqttConfig
from edged.sinks.credentials import create_tls_context, read_password

ONLINE, OFFLINE = b"online", b"offline"  # the payloads of `status`
MAX_IN_FLIGHT = 20
RESPONSE_TIMEOUT_SECONDS = 5.0
_KEEPALIVE_SECONDS = 15
_LINGER_SECONDS = 1  # for the broker to close the connection after DISCONNECT
_MAX_INBOUND_BYTES = 256 << 10
_SEND_BUFFER_BYTES = 64 << 10  # more would delay acknowledgements on a slow link
_MIN_BYTES_PER_SECOND = 4000  # the slowest link for which acknowledgement timeouts allow
_PUBLISH_OVERHEAD_BYTES = 24  # an upper bound for the headers, the packet id and a property's key
_CLOSED_BEFORE_CONNACK = "it closed the connection; does it require TLS or a client certificate?"


class ReasonCode(IntEnum):
    """The MQTT 5 reason codes that edged acts on."""

    UNSUPPORTED_PROTOCOL_VERSION = 0x84
    NOT_AUTHORIZED = 0x87
    SERVER_BUSY = 0x89
    SERVER_SHUTTING_DOWN = 0x8B
    KEEP_ALIVE_TIMEOUT = 0x8D
    SESSION_TAKEN_OVER = 0x8E
    TOPIC_NAME_INVALID = 0x90
    PACKET_TOO_LARGE = 0x95
    MESSAGE_RATE_TOO_HIGH = 0x96
    QUOTA_EXCEEDED = 0x97
    PAYLOAD_FORMAT_INVALID = 0x99
    RETAIN_NOT_SUPPORTED = 0x9A


class Rejection(NamedTuple):
    """Why the broker did not accept a request."""

    code: int
    reason: str


@dataclass(eq=False)
class Request:
    """A PUBLISH or, without a payload, a SUBSCRIBE."""

    topic: str
    payload: bytes | None
    qos: int = 1
    retain: bool = False
    event_id: str | None = None  # sent as an MQTT 5 user property
    on_result: Callable[[Rejection | None], None] = lambda _: None  # None means accepted

    @property
    def size_bytes(self) -> int:
        """An upper bound for the size of the packet."""
        text_bytes = len((self.topic + (self.event_id or "")).encode())
        return _PUBLISH_OVERHEAD_BYTES + text_bytes + len(self.payload or b"")


class ConnectionRejectedError(ConnectionError):
    """The broker answered CONNECT with a failure code."""

    def __init__(self, rejection: Rejection) -> None:
        super().__init__(f"it rejected the connection: {rejection.reason}")
        self.code = rejection.code


class NoConnackError(ConnectionError):
    """The broker closed the connection, or timed out, instead of answering CONNECT."""


class ConnectionLostError(ConnectionError):
    """An established connection was closed. `code` is that of the broker's DISCONNECT."""

    def __init__(self, message: str, code: int | None) -> None:
        super().__init__(message)
        self.code = code


class AckTimeoutError(TimeoutError):
    """The broker did not acknowledge a request."""


class _Mqtt311Client(paho.Client):
    """MQTT 3.1.1 cannot limit the size of inbound packets, which may reach 256 MB."""

    oversized_read_time = 0.0  # monotonic; acknowledgements queue behind such a packet

    def _sock_recv(self, size: int) -> bytes:
        if size > _MAX_INBOUND_BYTES:
            self.oversized_read_time = time.monotonic()
        del self._in_packet["packet"][_MAX_INBOUND_BYTES:]
        return super()._sock_recv(min(size, _MAX_INBOUND_BYTES))


class MqttConnection:
    """A connected client. Every failure raises an OSError that states its cause."""

    def __init__(
        self,
        config: MqttConfig,
        client_id: str,
        will_topic: str | None,
        *,
        is_mqtt5: bool,
        has_retain: bool,
        timeout_seconds: float = RESPONSE_TIMEOUT_SECONDS,
    ) -> None:
        self.is_mqtt5, self.has_retain = is_mqtt5, has_retain
        self.max_packet_bytes: int | None = None
        self.max_in_flight = MAX_IN_FLIGHT
        self.ack_timeout_seconds = RESPONSE_TIMEOUT_SECONDS
        self.on_message: Callable[[paho.MQTTMessage], None] = lambda _: None
        self.on_result: Callable[[Request, Rejection | None], None] = lambda *_: None
        self._in_flight: dict[int, Request] = {}  # by packet id, oldest first
        self._results: dict[int, Rejection | None] = {}  # by packet id, until it is the oldest
        self._messages: deque[paho.MQTTMessage] = deque()
        self._oldest_request_time = 0.0  # since when the oldest request has been the oldest
        self._rejection: Rejection | None = None  # from CONNACK or DISCONNECT
        self._has_fixed_client_id = bool(config.client_id)
        self._client = client = (paho.Client if is_mqtt5 else _Mqtt311Client)(
            CallbackAPIVersion.VERSION2,
            client_id,
            protocol=paho.MQTTv5 if is_mqtt5 else paho.MQTTv311,
            reconnect_on_failure=False,
        )
        client.max_inflight_messages = 0  # unlimited: callers keep to `max_in_flight`
        if will_topic:
            client.will_set(will_topic, OFFLINE, qos=1, retain=has_retain)
        client.username_pw_set(config.username, read_password(config))
        if context := create_tls_context(config):
            client.tls_set_context(context)
        client.on_connect, client.on_disconnect = self._on_connack, self._on_disconnect
        client.on_publish, client.on_subscribe = self._on_puback, self._on_suback
        client.on_message = lambda _client, _data, message: self._messages.append(message)
        properties = _create_properties(PacketTypes.CONNECT, MaximumPacketSize=_MAX_INBOUND_BYTES)
        client.connect(
            *config.address, _KEEPALIVE_SECONDS, properties=properties if is_mqtt5 else None
        )
        self._socket = cast(socket.socket, client.socket())
        if client.socket() is None:
            raise NoConnackError(_CLOSED_BEFORE_CONNACK)
        try:
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
            self._wait_for_connack(timeout_seconds)
        except OSError:
            self.close()
            raise

    @property
    def protocol(self) -> str:
        """The MQTT version in use."""
        return "5" if self.is_mqtt5 else "3.1.1"

    @property
    def has_capacity(self) -> bool:
        """Whether a request can be sent without queueing."""
        return not self._client.want_write() and len(self._in_flight) < self.max_in_flight

    @property
    def is_idle(self) -> bool:
        """Whether everything is written and acknowledged."""
        return not self._client.want_write() and not self._in_flight

    def list_unacknowledged(self) -> list[Request]:
        """Return the requests without an acknowledgement, oldest first."""
        return [request for mid, request in self._in_flight.items() if mid not in self._results]

    def send_request(self, request: Request) -> None:
        """Send `request`. `poll_socket` reports the results of all but QoS 0, in sending order."""
        if request.payload is None:
            packet_id = self._client.subscribe(request.topic)[1] or 0
        else:
            properties = None
            if self.is_mqtt5 and request.event_id:
                user_property = ("event_id", request.event_id)
                properties = _create_properties(PacketTypes.PUBLISH, UserProperty=user_property)
            retain = request.retain and self.has_retain
            packet_id = self._client.publish(
                request.topic, request.payload, request.qos, retain, properties
            ).mid
        if request.qos:
            if not self._in_flight:
                self._oldest_request_time = time.monotonic()
            self._in_flight[packet_id] = request

    def execute_request(self, request: Request) -> Rejection | None:
        """Send a QoS 1 `request`, and wait for its result."""
        results: list[Rejection | None] = []
        request.on_result = results.append
        self.send_request(request)
        while not results:
            self.poll_socket(0.1)
        return results[0]

    def poll_until(self, condition: Callable[[], object], timeout_seconds: float) -> bool:
        """Process I/O until `condition()` is true. Return False after `timeout_seconds`."""
        deadline = time.monotonic() + timeout_seconds
        while not condition():
            if time.monotonic() > deadline:
                return False
            self.poll_socket(0.02)
        return True

    def poll_socket(self, timeout_seconds: float, wakeup_fd: int | None = None) -> None:
        """Wait for the socket or `wakeup_fd`, read and write without blocking, run callbacks."""
        client, now = self._client, time.monotonic()
        has_input = False
        if client.socket():
            has_buffered_input = isinstance(self._socket, ssl.SSLSocket) and self._socket.pending()
            socket_fd = self._socket.fileno()
            readable, writable, _ = select.select(
                [socket_fd] if wakeup_fd is None else [socket_fd, wakeup_fd],
                [socket_fd] if client.want_write() else [],
                [],
                0 if has_buffered_input else timeout_seconds,
            )
            if has_input := bool(has_buffered_input or socket_fd in readable):
                client.loop_read()
            if writable:
                client.loop_write()
            client.loop_misc()
        while self._messages:
            self.on_message(self._messages.popleft())
        while (packet_id := next(iter(self._in_flight), None)) in self._results:
            self._oldest_request_time = time.monotonic()
            request, rejection = self._in_flight.pop(packet_id), self._results.pop(packet_id)
            self.on_result(request, rejection)
            request.on_result(rejection)
        if not client.socket():
            raise self._create_lost_error()
        # Unread input may contain the acknowledgement, as after this process was suspended.
        if self._in_flight and not has_input:
            oldest = next(iter(self._in_flight.values()))
            allowed_seconds = self.ack_timeout_seconds + oldest.size_bytes / _MIN_BYTES_PER_SECOND
            start_time = max(self._oldest_request_time, getattr(client, "oversized_read_time", 0))
            if now - start_time > allowed_seconds:
                raise AckTimeoutError("timed out waiting for an acknowledgement")

    def close(self, *, send_disconnect: bool = False) -> None:
        """Close the socket. Without `send_disconnect`, the broker publishes the will."""
        if send_disconnect:
            with contextlib.suppress(OSError):
                self._disconnect_gracefully()
        self._socket.close()

    def _disconnect_gracefully(self) -> None:
        """Send DISCONNECT, and discard input until the broker closes the connection.

        Closing a socket with unread input resets the connection. The broker may then fail on a
        write before it reads DISCONNECT, and publish the will.
        """
        deadline = time.monotonic() + _LINGER_SECONDS
        # paho closes its own descriptor as soon as DISCONNECT is written.
        with socket.fromfd(self._socket.fileno(), self._socket.family, socket.SOCK_STREAM) as copy:
            self._client.disconnect()
            while (remaining_seconds := deadline - time.monotonic()) > 0:
                is_readable = select.select([copy], [], [], remaining_seconds)[0]
                if not is_readable or not copy.recv(_MAX_INBOUND_BYTES):
                    return

    def _wait_for_connack(self, timeout_seconds: float) -> None:
        try:
            if not self.poll_until(self._client.is_connected, timeout_seconds):
                raise NoConnackError("timed out waiting for CONNACK; is it an MQTT broker?")
        except ConnectionLostError:
            if self._rejection:
                raise ConnectionRejectedError(self._rejection) from None
            raise NoConnackError(_CLOSED_BEFORE_CONNACK) from None

    def _create_lost_error(self) -> ConnectionLostError:
        code, reason = self._rejection or (None, None)
        message = f"it disconnected: {reason}" if reason else "the connection closed or timed out"
        if self._has_fixed_client_id and code in (None, ReasonCode.SESSION_TAKEN_OVER):
            message += "; if this repeats, another client uses the same mqtt.client_id"
        return ConnectionLostError(message, code)

    def _on_connack(self, _client: Any, _data: Any, _flags: Any, reason: Any, limits: Any) -> None:
        self._rejection = _convert_reason_code(reason)
        self.max_packet_bytes = getattr(limits, "MaximumPacketSize", None)
        self.max_in_flight = min(MAX_IN_FLIGHT, getattr(limits, "ReceiveMaximum", MAX_IN_FLIGHT))
        self.has_retain &= bool(getattr(limits, "RetainAvailable", True))

    def _on_disconnect(self, _client: Any, _data: Any, flags: Any, reason: Any, _more: Any) -> None:
        if flags.is_disconnect_packet_from_server:
            self._rejection = _convert_reason_code(reason)

    def _on_puback(self, _client: Any, _data: Any, mid: int, reason: Any, _more: Any) -> None:
        if mid in self._in_flight:  # paho also reports each QoS 0 message that it has written
            self._results[mid] = _convert_reason_code(reason)

    def _on_suback(self, _client: Any, _data: Any, mid: int, reasons: Any, _more: Any) -> None:
        self._on_puback(_client, _data, mid, reasons[0], _more)


def open_connection(config: MqttConfig, client_id: str, will_topic: str | None) -> MqttConnection:
    """Connect with MQTT 5 and a retained will, or else with the most that the broker supports."""
    # (is_mqtt5, has_retain), in order of preference
    modes = [(True, True), (True, False)] if config.protocol == "auto" else []
    modes += [(False, True), (False, False)] if will_topic else [(False, True)]
    unanswered_modes: list[tuple[bool, bool]] = []

    def connect(mode: tuple[bool, bool], timeout_seconds: float) -> MqttConnection:
        return MqttConnection(
            config,
            client_id,
            will_topic,
            is_mqtt5=mode[0],
            has_retain=mode[1],
            timeout_seconds=timeout_seconds,
        )

    while True:
        mode, start_time = modes.pop(0), time.monotonic()
        try:
            connection = connect(mode, RESPONSE_TIMEOUT_SECONDS)
            break
        except (ConnectionRejectedError, NoConnackError) as error:
            if isinstance(error, NoConnackError):
                unanswered_modes.append(mode)
            code = getattr(error, "code", None)
            if code in (None, ReasonCode.UNSUPPORTED_PROTOCOL_VERSION):
                modes = [mode for mode in modes if not mode[0]]
            elif code != ReasonCode.RETAIN_NOT_SUPPORTED:
                raise
            if not modes:
                raise
    if not unanswered_modes:
        return connection
    # A broker that was still starting also gives no CONNACK, so each such mode is tried again.
    timeout_seconds = 1 + 4 * (time.monotonic() - start_time)
    connection.close(send_disconnect=True)
    for unanswered_mode in unanswered_modes:
        try:
            return connect(unanswered_mode, timeout_seconds)
        except (ConnectionRejectedError, NoConnackError):
            continue
    return connect(mode, RESPONSE_TIMEOUT_SECONDS)


def format_connection_error(error: Exception) -> str:
    """Return the cause of a failed connection, without an errno prefix or a final period."""
    return (getattr(error, "strerror", None) or str(error)).rstrip(".")


def _create_properties(packet_type: int, **values: object) -> Properties:
    properties = Properties(packet_type)  # type: ignore[no-untyped-call]
    for name, value in values.items():
        setattr(properties, name, value)
    return properties


def _convert_reason_code(reason: Any) -> Rejection | None:
    return Rejection(reason.value, str(reason).lower()) if reason.is_failure else None
