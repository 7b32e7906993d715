"""Decides which of two devices with the same topic root publishes under it.

A device that finds `status` already `online` publishes `online` again, and an active device answers
that with its `stats`. The newcomer then stands by, without a will, until the other one stops. If
two devices are active nevertheless, the one that started later stands by.
"""

import contextlib
import logging
import math
import time
from datetime import datetime
from enum import Enum, auto

import orjson

from edged.core.types import Json
from edged.sinks.mqtt_connection import OFFLINE, ONLINE
from edged.utils.retry import FaultLogger

CLAIM_TIMEOUT_SECONDS = 2  # how long an active device has to answer
_TAKEOVER_DELAY_SECONDS = 10  # after the other's `offline`, so that its restart keeps the name
_STANDBY_TIMEOUT_SECONDS = 30  # after the other's last `stats`
_CONFLICT_LIFETIME_SECONDS = 15
log = logging.getLogger(__name__)


class Role(Enum):
    """What this device may publish."""

    CLAIMING = auto()  # only `status`
    ACTIVE = auto()  # everything
    STANDBY = auto()  # nothing


class NameOwnership:
    """The role of this process for one broker and topic root."""

    def __init__(self, topic_root: str, instance_id: str) -> None:
        self.role = Role.CLAIMING
        self.own_stats: Json = {}  # the last that was published
        self._instance_id = instance_id
        self._message = f"Another edged also publishes to {topic_root}/#; give each its own `name`"
        self._faults, self._claims = FaultLogger(log, logging.ERROR), FaultLogger(log)
        self._may_be_taken = False
        self._deadline = math.inf  # of the current role, or of an active device's fault

    @property
    def fault(self) -> str | None:
        """A description of the current name conflict."""
        return self._faults.fault

    def start_session(self, *, has_retain: bool) -> None:
        """Reset what was learned on the previous connection."""
        if self.role is Role.CLAIMING:
            self._may_be_taken, self._deadline = not has_retain, math.inf

    def start_claim(self) -> None:
        """Record that the broker has answered this device's `online`."""
        if self.role is Role.CLAIMING:
            self._deadline = time.monotonic() + (CLAIM_TIMEOUT_SECONDS * self._may_be_taken)

    def update_role(self) -> None:
        """Apply the timeouts."""
        if time.monotonic() >= self._deadline:
            self._deadline = math.inf
            self.role = Role.CLAIMING if self.role is Role.STANDBY else Role.ACTIVE
            if self.role is Role.ACTIVE:
                self._faults.clear_fault()

    def handle_foreign_status(self, payload: bytes, *, is_retained: bool) -> None:
        """Handle a message on `status` that this connection has not published."""
        if self.role is Role.STANDBY and payload in (ONLINE, OFFLINE):
            seconds = _STANDBY_TIMEOUT_SECONDS if payload == ONLINE else _TAKEOVER_DELAY_SECONDS
            self._deadline = time.monotonic() + seconds
        elif payload == ONLINE:
            self._may_be_taken = True
            if self.role is Role.ACTIVE and not is_retained:
                self._claims.report_fault(self._message)

    def handle_stats(self, payload: bytes) -> bool:
        """Handle a message on `stats`. Return whether it is from another device."""
        stats = parse_stats(payload)
        if stats is None or stats["instance"] == self._instance_id:
            return False
        own_stats = self.own_stats | {"instance": self._instance_id}
        if self.role is Role.ACTIVE and _get_seniority(own_stats) < _get_seniority(stats):
            self._faults.report_fault(self._message)
            self._deadline = time.monotonic() + _CONFLICT_LIFETIME_SECONDS
        else:
            self._faults.report_fault(f"{self._message}. This one keeps its events until then")
            self.role, self._deadline = Role.STANDBY, time.monotonic() + _STANDBY_TIMEOUT_SECONDS
        return True


def parse_stats(payload: bytes) -> Json | None:
    """Return the `stats` of any edged, or None for another payload."""
    with contextlib.suppress(orjson.JSONDecodeError):
        stats = orjson.loads(payload)
        if isinstance(stats, dict) and isinstance(stats.get("instance"), str):
            return stats
    return None


def _get_seniority(stats: Json) -> tuple[float, str]:
    """Return a sort key that both devices compute alike, and that is lowest for the older."""
    try:
        start_time = datetime.fromisoformat(stats["time"]).timestamp() - stats["uptime"]
    except (KeyError, TypeError, ValueError):
        start_time = math.inf
    return start_time, stats["instance"]
