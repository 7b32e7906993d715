"""The network thread: connects, reconnects, and runs a session on each connection."""

import contextlib
import logging
import os
import random
import secrets
import threading
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from edged.config.mqtt import MqttConfig
from edged.core.errors import ConfigError
from edged.core.types import Json
from edged.sinks.homeassistant.discovery import Device
from edged.sinks.messages import Message
from edged.sinks.mqtt_connection import AckTimeoutError, format_connection_error, open_connection
from edged.sinks.mqtt_events import EventSender
from edged.sinks.mqtt_limits import BrokerLimits
from edged.sinks.mqtt_ownership import NameOwnership, Role
from edged.sinks.mqtt_queue import MessageQueue
from edged.sinks.mqtt_retained import RetainedCleaner, RetainedLedger
from edged.sinks.mqtt_session import MqttSession, SessionContext
from edged.storage.outbox import Outbox
from edged.utils.retry import Backoff, FaultLogger

_DRAIN_TIMEOUT_SECONDS, _OFFLINE_TIMEOUT_SECONDS = 0.8, 0.4  # the two phases of a shutdown
_STABLE_CONNECTION_SECONDS = 10
_RECONNECT_JITTER_SECONDS = 3  # a whole fleet is disconnected at the same time
_NON_CONNECTION_KEYS = {"stats_interval", "outbox_megabytes"}
_NO_RETAIN_WARNING = "The broker does not support retain, so current values are repeated instead"
log = logging.getLogger(__name__)


class PublisherTarget(NamedTuple):
    """Where to publish, and what must be retained there."""

    config: MqttConfig
    topic_root: str
    retained_topics: frozenset[str] | None = None  # None until they are known
    device: Device | None = None  # None without Home Assistant, or until the model is loaded

    def has_same_connection(self, other: "PublisherTarget") -> bool:
        """Whether a connection for this target also serves `other`."""
        keys = MqttConfig.model_fields.keys() - _NON_CONNECTION_KEYS
        is_same_config = all(getattr(self.config, k) == getattr(other.config, k) for k in keys)
        return is_same_config and self.topic_root == other.topic_root


class MqttStatus(NamedTuple):
    """The state of delivery to the broker."""

    is_connected: bool
    dropped_count: int  # QoS 0 messages
    faults: Mapping[str, str]  # `broker`: it rejects messages; `name`: another device has it
    warnings: Mapping[str, str]  # limits of the broker that put no message at risk
    protocol: str | None  # "5" or "3.1.1"; None while disconnected


class MqttPublisher:
    """Publishes to a broker that may be unreachable or slow, without blocking the caller."""

    def __init__(
        self, target: PublisherTarget, outbox: Outbox, on_command: Callable[[bytes], None]
    ) -> None:
        self.instance_id = secrets.token_hex(6)  # cloned SD cards share everything else
        self.first_attempt_done = threading.Event()
        self._target, self._outbox, self._on_command = target, outbox, on_command
        self._queue = MessageQueue(outbox)
        self._ledger = RetainedLedger(outbox, target.config, target.topic_root)
        self._cleaner = RetainedCleaner(self._ledger, self._request_republish)
        self._context = self._create_context(target)
        self._session: MqttSession | None = None
        self._connection_faults = FaultLogger(log)
        self._is_stopping = self._must_republish = False
        self._wakeup_fd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._disconnect_requested = threading.Event()  # set to stop, or to switch brokers
        self._thread = threading.Thread(target=self._maintain_connection, name="mqtt", daemon=True)
        outbox.on_ready = self._wake_network_thread

    def start(self) -> None:
        """Start the network thread."""
        self._thread.start()

    def close(self) -> None:
        """Flush the queues and publish `offline`, within a bounded time."""
        self._is_stopping = True
        self._cleaner.close()
        self._disconnect_requested.set()
        self._wake_network_thread()
        if self._thread.is_alive():
            timeout_seconds = _DRAIN_TIMEOUT_SECONDS + _OFFLINE_TIMEOUT_SECONDS
            self._thread.join(0.1 + (timeout_seconds if self._session else 0))

    def get_status(self) -> MqttStatus:
        """Return the current connection state, counters and faults."""
        context, session = self._context, self._session
        faults = {"broker": context.limits.get_fault(), "name": context.ownership.fault}
        return MqttStatus(
            session is not None,
            self._queue.dropped_count,
            {key: fault for key, fault in faults.items() if fault},
            {"retain": _NO_RETAIN_WARNING} if session and not session.connection.has_retain else {},
            session.connection.protocol if session else None,
        )

    def set_target(self, target: PublisherTarget) -> None:
        """Update the retained topics and discovery, and reconnect if `target` requires it."""
        if target.retained_topics is not None:
            self._queue.set_active_topics(target.retained_topics)
        previous_target, self._target = self._target, target
        if not target.has_same_connection(previous_target):
            self._disconnect_requested.set()
        self._wake_network_thread()

    def publish_message(self, message: Message) -> None:
        """Queue a retained or QoS 0 message."""
        self._queue.add_message(message)
        self._wake_network_thread()

    def publish_stats(self, stats: Json) -> None:
        """Queue `stats`, and keep them as the answer to another device with this name."""
        self._context.ownership.own_stats = stats
        self.publish_message(Message("stats", stats))

    def _wake_network_thread(self) -> None:
        os.eventfd_write(self._wakeup_fd, 1)

    def _request_republish(self) -> None:
        self._must_republish = True
        self._wake_network_thread()

    def _create_context(self, target: PublisherTarget) -> SessionContext:
        limits, root = BrokerLimits(), target.topic_root
        return SessionContext(
            target.config,
            root,
            self._queue,
            self._ledger,
            limits,
            NameOwnership(root, self.instance_id),
            EventSender(self._outbox, limits, root),
            self._on_command,
        )

    def _maintain_connection(self) -> None:
        backoff, target = Backoff(), self._target
        while True:
            self._disconnect_requested.clear()
            if self._is_stopping:
                return
            self._ledger.load_changes()
            previous_target, target = target, self._target
            if not target.has_same_connection(previous_target):
                backoff.reset()
                self._context = self._create_context(target)
            self._ledger.set_destination(target.config, target.topic_root)
            start_time = time.monotonic()
            try:
                self._run_session(target, backoff)
            except (OSError, ConfigError) as error:
                was_connected = self._connection_faults.fault is None
                reason, (host, port) = format_connection_error(error), target.config.address
                self._connection_faults.report_fault(
                    reason, f"Broker at {host}:{port}: {reason}. Retrying."
                )
                self.first_attempt_done.set()
                if was_connected or target is not previous_target:
                    self._cleaner.start_if_needed()
                if was_connected and time.monotonic() - start_time > _STABLE_CONNECTION_SECONDS:
                    backoff.reset()
                    self._disconnect_requested.wait(random.uniform(0, _RECONNECT_JITTER_SECONDS))
                self._disconnect_requested.wait(backoff.get_next_delay())

    def _run_session(self, target: PublisherTarget, backoff: Backoff) -> None:
        config, context = target.config, self._context
        is_standby = context.ownership.role is Role.STANDBY
        # A device that stands by has neither a will nor a client id that the other may share.
        client_id = (not is_standby and config.client_id) or f"edged{self.instance_id}"
        will_topic = None if is_standby else f"{target.topic_root}/status"
        connection = open_connection(config, client_id, will_topic)
        self._connection_faults.clear_fault()
        log.log(
            logging.DEBUG if context.ownership.fault else logging.INFO,
            "Connected to the broker at %s:%s with MQTT %s, publishing to %s/#",
            *config.address,
            connection.protocol,
            target.topic_root,
        )
        if not connection.has_retain:
            log.warning(_NO_RETAIN_WARNING)
        session, send_disconnect = MqttSession(connection, context), False
        try:
            self._session = session
            self.first_attempt_done.set()
            self._process_session(session, target, is_standby)
            send_disconnect = context.ownership.role is Role.STANDBY or is_standby
            send_disconnect = send_disconnect or self._end_session(session)
        except OSError as error:
            # A broker that only throttles must not publish the will.
            send_disconnect = isinstance(error, AckTimeoutError) and not self._is_stopping
            if session.record_failure(error) or send_disconnect:
                backoff.reset()
            raise
        finally:
            self._session = None
            connection.close(send_disconnect=send_disconnect)
            self._queue.close()
            context.events.end_session()

    def _process_session(
        self, session: MqttSession, connected_target: PublisherTarget, is_standby: bool
    ) -> None:
        """Return when the daemon stops, the target needs another connection, or the role does."""
        ownership, applied_target = self._context.ownership, None
        if is_standby:
            self._cleaner.start_if_needed()
        while not self._disconnect_requested.is_set():
            with contextlib.suppress(BlockingIOError):
                os.eventfd_read(self._wakeup_fd)
            ownership.update_role()
            if (ownership.role is Role.STANDBY) != is_standby:
                return
            if ownership.role is Role.ACTIVE:
                target, is_merged = self._target, self._ledger.load_changes()
                if target is not applied_target or is_merged:
                    if not target.has_same_connection(connected_target):
                        return
                    if applied_target is None or is_merged:
                        self._cleaner.start_if_needed()
                        session.discovery.republish_device()
                    _apply_target(session, applied_target := target)
                if self._must_republish:
                    self._must_republish = False
                    session.republish_retained()
            session.process_io(1, self._wakeup_fd)

    def _end_session(self, session: MqttSession) -> bool:
        """Publish `offline`, on a stop after what is queued. Return if that was acknowledged."""
        deadline = time.monotonic() + _DRAIN_TIMEOUT_SECONDS
        ownership = self._context.ownership
        while self._is_stopping and not session.is_idle and time.monotonic() < deadline:
            ownership.update_role()
            session.process_io(0.01)
        if ownership.role is Role.STANDBY:
            return True
        deadline += _OFFLINE_TIMEOUT_SECONDS
        return session.publish_offline(deadline, flush_retained=self._is_stopping)


def _apply_target(session: MqttSession, target: PublisherTarget) -> None:
    if target.retained_topics is None:
        return
    session.set_active_topics(target.retained_topics)
    if target.device or not target.config.homeassistant:
        session.discovery.set_device(target.device)
