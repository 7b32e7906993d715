"""Records which retained topics this device has published, and clears obsolete ones."""

import logging
import secrets
import threading
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, ValidationError

from edged.config.mqtt import MqttConfig
from edged.core.errors import ConfigError
from edged.sinks.homeassistant.discovery import DiscoveryRecord
from edged.sinks.mqtt_connection import (
    ONLINE,
    ConnectionRejectedError,
    MqttConnection,
    Request,
    format_connection_error,
    open_connection,
)
from edged.sinks.mqtt_ownership import CLAIM_TIMEOUT_SECONDS, parse_stats
from edged.storage.camera_state import State
from edged.storage.outbox import Outbox
from edged.utils.retry import Backoff, FaultLogger

# Keys in the persistent state. Format version 1 has only the first two.
_TOPICS_KEY, _DISCOVERY_KEY = "retained", "homeassistant"
_DESTINATION_KEY, _PREVIOUS_KEY = "destination", "previous-destinations"
_STORED_BROKER_KEYS = {"host", "port", "protocol", "username", "password_file", "tls"}  # no secret
_MAX_PREVIOUS_DESTINATIONS = 8
_MAX_RETRY_SECONDS = 300
log = logging.getLogger(__name__)


class Destination(BaseModel):
    """A broker and a topic root, and what this device may have retained there."""

    broker: MqttConfig
    topic_root: str
    topics: set[str] = set()  # relative to `topic_root`, without `status`
    discovery: DiscoveryRecord | None = None

    @property
    def key(self) -> tuple[str, int, str]:
        """What identifies the destination."""
        return *self.broker.address, self.topic_root

    def serialize_address(self) -> dict[str, Any]:
        """Return the fields that are needed to connect, as JSON values."""
        broker = self.broker.model_dump(mode="json", include=_STORED_BROKER_KEYS)
        return {"broker": broker, "topic_root": self.topic_root}


class RetainedLedger:
    """The persistent record of the current and the previous destinations. Thread-safe."""

    def __init__(self, outbox: Outbox, broker: MqttConfig, topic_root: str) -> None:
        self.current = Destination(broker=broker, topic_root=topic_root)
        self._previous: dict[tuple[str, int, str], Destination] = {}
        self._outbox, self._lock, self._merge_count = outbox, threading.RLock(), 0

    def load_changes(self) -> bool:
        """Adopt the record in a file that the outbox has merged. Return whether there was one."""
        if self._merge_count == self._outbox.merge_count:
            return False
        with self._lock:
            self._merge_count = self._outbox.merge_count
            for destination in self._parse_state(self._outbox.merged_state):
                self._add_destination(destination)
            self._save_state()
        return True

    def set_destination(self, broker: MqttConfig, topic_root: str) -> None:
        """Switch to a broker and topic root. What was retained elsewhere becomes obsolete."""
        with self._lock:
            previous, self.current = self.current, Destination(broker=broker, topic_root=topic_root)
            self._add_destination(previous)
            if same := self._previous.pop(self.current.key, None):
                self._add_destination(same)
            self._save_state()

    def set_topics(self, topics: set[str]) -> None:
        """Record the retained topics of the current destination."""
        with self._lock:
            self.current.topics = topics
            self._save_state()

    def set_discovery(self, record: DiscoveryRecord | None) -> None:
        """Record the discovery messages of the current destination."""
        with self._lock:
            self.current.discovery = record
            self._save_state()

    def list_previous(self) -> list[Destination]:
        """Return the destinations that have yet to be cleared."""
        with self._lock:
            return list(self._previous.values())

    def remove_previous(self, destination: Destination) -> None:
        """Record that `destination` needs no more clearing."""
        with self._lock:
            self._previous.pop(destination.key, None)
            self._save_state()

    def _parse_state(self, state: State) -> list[Destination]:
        address = state.get(_DESTINATION_KEY) or self.current.serialize_address()
        content = {"topics": state.get(_TOPICS_KEY, ()), "discovery": state.get(_DISCOVERY_KEY)}
        try:
            records = [*state.get(_PREVIOUS_KEY, ()), address | content]
            return [Destination.model_validate(record) for record in records]
        except (TypeError, ValidationError):
            log.warning("The outbox's record of retained topics is invalid, and is ignored")
            return []

    def _add_destination(self, destination: Destination) -> None:
        is_current = destination.key == self.current.key
        if known := self.current if is_current else self._previous.get(destination.key):
            known.topics = known.topics | destination.topics
            if known.discovery and destination.discovery:
                known.discovery = destination.discovery.merge_record(known.discovery)
            known.discovery = known.discovery or destination.discovery
        elif destination.topics or destination.discovery:
            self._previous[destination.key] = destination
            if len(self._previous) > _MAX_PREVIOUS_DESTINATIONS:
                del self._previous[next(iter(self._previous))]

    def _save_state(self) -> None:
        current, set_state = self.current, self._outbox.set_state
        previous = [
            destination.model_dump(mode="json", include={"discovery"})
            | destination.serialize_address()
            | {"topics": sorted(destination.topics)}
            for destination in self._previous.values()
        ]
        is_used = current.topics or current.discovery
        set_state(_PREVIOUS_KEY, previous or None)
        set_state(_DESTINATION_KEY, current.serialize_address() if is_used else None)
        set_state(_TOPICS_KEY, sorted(current.topics) or None)
        set_state(_DISCOVERY_KEY, current.discovery and current.discovery.model_dump(mode="json"))


class RetainedCleaner:
    """Clears the previous destinations, on a thread that exists only while there are any."""

    def __init__(self, ledger: RetainedLedger, on_cleared: Callable[[], None]) -> None:
        self._ledger, self._on_cleared = ledger, on_cleared
        self._is_running = self._is_closed = False
        self._lock, self._wakeup = threading.Lock(), threading.Event()
        self._faults: dict[tuple[str, int, str], FaultLogger] = {}

    def start_if_needed(self) -> None:
        """Try each previous destination now."""
        with self._lock:
            self._wakeup.set()
            if not self._is_running and self._ledger.list_previous():
                self._is_running = True
                threading.Thread(target=self._retry_all, name="mqtt-cleanup", daemon=True).start()

    def close(self) -> None:
        """Stop retrying. The next run continues."""
        self._is_closed = True
        self._wakeup.set()

    def _retry_all(self) -> None:
        backoff = Backoff(_MAX_RETRY_SECONDS)
        while not self._is_closed:
            self._wakeup.clear()
            for destination in self._ledger.list_previous():
                self._try_destination(destination)
            with self._lock:
                if not self._ledger.list_previous():
                    self._is_running = False
                    return
            self._wakeup.wait(backoff.get_next_delay())

    def _try_destination(self, destination: Destination) -> None:
        broker, current_broker = destination.broker, self._ledger.current.broker
        if broker.address == current_broker.address:
            broker = current_broker
        try:
            # Another client id, so that the main connection is not taken over.
            connection = open_connection(broker, f"edged{secrets.token_hex(6)}", None)
            try:
                if not _is_in_use(connection, destination.topic_root):
                    self._clear_topics(connection, destination)
            finally:
                connection.close(send_disconnect=True)
        except (OSError, ConfigError) as error:
            is_permanent = isinstance(error, ConnectionRejectedError | PermissionError)
            self._faults.setdefault(destination.key, FaultLogger(log)).report_fault(
                "Cannot clear the retained topics at {}:{} under {}/: ".format(*destination.key)
                + format_connection_error(error)
                + ("" if is_permanent else ". Retrying.")
            )
            if not is_permanent:
                return
        self._faults.pop(destination.key, None)
        self._ledger.remove_previous(destination)

    def _clear_topics(self, connection: MqttConnection, destination: Destination) -> None:
        root = destination.topic_root
        topics = destination.discovery.list_topics() if destination.discovery else []
        topics += [f"{root}/{topic}" for topic in (*sorted(destination.topics), "status")]
        rejections = []
        try:
            for topic in topics:
                if destination.key == self._ledger.current.key:
                    return
                rejections.append(connection.execute_request(Request(topic, b"", retain=True)))
        finally:
            # Two addresses may be one broker, so these may have been the current topics too.
            if root == self._ledger.current.topic_root:
                self._on_cleared()
        if rejection := next(filter(None, rejections), None):
            raise PermissionError(rejection.reason)
        log.info("Cleared the retained topics at %s:%s under %s/", *destination.key)


def _is_in_use(connection: MqttConnection, topic_root: str) -> bool:
    """Whether a device is active there, such as the one from which this SD card was cloned."""
    status_topic, stats_topic = f"{topic_root}/status", f"{topic_root}/stats"
    payloads: dict[str, bytes] = {}
    connection.on_message = lambda message: payloads.update({message.topic: bytes(message.payload)})
    for topic in (status_topic, stats_topic):  # the retained status precedes the second SUBACK
        connection.execute_request(Request(topic, None))
    if payloads.get(status_topic) != ONLINE:
        return False
    connection.execute_request(Request(status_topic, ONLINE))
    return connection.poll_until(
        lambda: parse_stats(payloads.get(stats_topic, b"")), CLAIM_TIMEOUT_SECONDS
    )
