"""Sends the Home Assistant discovery messages on one connection."""

import time
from collections import deque
from functools import partial

from edged.sinks.homeassistant.discovery import (
    MIGRATION_PAYLOAD,
    Device,
    DiscoveryMessage,
    DiscoveryRecord,
    plan_discovery,
)
from edged.sinks.mqtt_connection import Rejection, Request
from edged.sinks.mqtt_limits import BrokerLimits
from edged.sinks.mqtt_retained import RetainedLedger

_MIGRATION_SECONDS = 2  # for Home Assistant to unload entities before they appear on another topic


class DiscoverySender:
    """Plans the messages from the ledger's record, and updates it as each is accepted."""

    def __init__(self, ledger: RetainedLedger, limits: BrokerLimits) -> None:
        self._ledger, self._limits = ledger, limits
        self._device: Device | None = None
        self._messages: deque[DiscoveryMessage] = deque()
        self._is_known = self._needs_plan = self._has_rejection = False
        self._in_flight_count = 0
        self._resume_time = 0.0

    def set_device(self, device: Device | None) -> None:
        """Publish `device` if it has changed. None removes it from Home Assistant."""
        if not self._is_known or device != self._device:
            self._device, self._is_known, self._needs_plan = device, True, True

    def republish_device(self) -> None:
        """Publish every part again."""
        self._needs_plan = self._is_known

    def retry_rejected(self) -> None:
        """Publish again if the broker has rejected a part."""
        self._needs_plan |= self._has_rejection

    def take_request(self) -> Request | None:
        """Return the next message, if it may be sent now."""
        if self._needs_plan:
            if self._in_flight_count:  # their results change the record
                return None
            topic = self._device.topic if self._device else ""
            max_bytes = self._limits.get_safe_size(topic)
            record = self._ledger.current.discovery
            self._messages = deque(plan_discovery(self._device, record, max_bytes))
            self._needs_plan = self._has_rejection = False
        if not self._messages:
            return None
        if self._messages[0].payload == MIGRATION_PAYLOAD:
            self._resume_time = time.monotonic() + _MIGRATION_SECONDS
        elif time.monotonic() < self._resume_time:
            return None
        message = self._messages.popleft()
        self._in_flight_count += 1
        on_result = partial(self._handle_result, message)
        return Request(message.topic, message.payload, retain=True, on_result=on_result)

    def _handle_result(self, message: DiscoveryMessage, rejection: Rejection | None) -> None:
        self._in_flight_count -= 1
        if rejection:
            self._has_rejection = True
            self._limits.report_fault(message.topic, rejection.reason)
            return
        self._limits.clear_fault(message.topic)
        if message.platforms is not None:
            record = self._ledger.current.discovery
            if record is None or record.topic != message.base_topic:
                record = DiscoveryRecord(topic=message.base_topic)
            record = record.replace_part(message.part_index, message.platforms)
            self._ledger.set_discovery(record if record.platforms else None)
