"""The daemon's status. `stats`, the unit's status, /healthz and /metrics all derive from it."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from edged import __version__
from edged.analytics.events import EventType, SceneCounts
from edged.core.types import Json
from edged.sinks.messages import CameraState, format_timestamp
from edged.storage.outbox import OutboxStatus

_TEMPERATURE_PATH = Path("/sys/class/thermal/thermal_zone0/temp")
_TEMPERATURE_CACHE_SECONDS = 5


class Component(StrEnum):
    """The daemon's own keys in `DaemonStatus.faults`. Backends add their device names."""

    CONFIG = "config"  # the last reload was rejected
    MODEL = "model"  # the model or its device is unavailable
    WEB = "web"  # the web server cannot listen
    OVERRIDES = "overrides"  # runtime overrides cannot be read or saved


@dataclass(frozen=True)
class CameraStatus:
    """One camera. Rates and latency are averages over the last 10 seconds."""

    state: CameraState
    fault: str | None
    has_ended: bool  # its file or directory was played to the end
    source_fps: float
    fps: float
    latency_seconds: float | None  # from capture to result; None if no frame was processed
    processed_frame_count: int
    dropped_frame_count: int
    counts: SceneCounts | None  # None without tracking
    # With a substream: the fault of each stream that is down, by its config key.
    stream_faults: Mapping[str, str] = field(default_factory=dict)
    # The events since the start, by type and label.
    event_counts: Mapping[tuple[EventType, str], int] = field(default_factory=dict)

    @property
    def is_online(self) -> bool:
        """Whether frames are being processed."""
        return self.state is CameraState.ONLINE

    @property
    def is_healthy(self) -> bool:
        """Whether the camera is online, or stopped as configured."""
        return self.state is not CameraState.OFFLINE or self.has_ended


@dataclass(frozen=True)
class DaemonStatus:
    """An immutable snapshot of the daemon's state."""

    unix_time: float
    instance_id: str
    uptime_seconds: float
    model_name: str | None  # None until the model is loaded
    device: str | None
    faults: Mapping[str, str]  # by component
    temperature_celsius: float | None
    is_broker_connected: bool
    has_delivery_fault: bool  # connected or not, the broker does not accept all messages
    dropped_message_count: int  # at QoS 0
    outbox: OutboxStatus
    cameras: Mapping[str, CameraStatus]

    @property
    def health_checks(self) -> dict[str, bool]:
        """The result of each check. One fails while frames, events or overrides are at risk."""
        cameras = self.cameras.values()
        return {
            "cameras": bool(cameras) and all(camera.is_healthy for camera in cameras),
            "broker": self.is_broker_connected,
            "delivery": not self.has_delivery_fault,
            "storage": self.outbox.fault is None and Component.OVERRIDES not in self.faults,
        }

    @property
    def is_healthy(self) -> bool:
        """Whether every health check passes."""
        return all(self.health_checks.values())


def format_status(status: DaemonStatus) -> str:
    """Return the line that `systemctl status` shows."""
    faults = dict(status.faults) | ({"outbox": status.outbox.fault} if status.outbox.fault else {})
    if status.model_name is None:
        summary = f"Waiting: {faults.pop(Component.MODEL, 'the model is loading')}"
    else:
        online_count = sum(camera.is_online for camera in status.cameras.values())
        disabled_count = sum(c.state is CameraState.DISABLED for c in status.cameras.values())
        disabled_text = f"{disabled_count} disabled, " if disabled_count else ""
        summary = (
            f"{online_count} of {len(status.cameras)} cameras online, {disabled_text}"
            f"on {status.device or 'no device'}; "
            f"broker {'connected' if status.is_broker_connected else 'disconnected'}"
        )
    parts = [summary, *(f"{component}: {fault}" for component, fault in faults.items())]
    if status.outbox.dropped_count:
        parts.append("the outbox has dropped events")
    return "; ".join(parts)


def serialize_stats(status: DaemonStatus) -> Json:
    """Return the payload of the `stats` topic."""
    outbox = status.outbox
    return {
        "time": format_timestamp(status.unix_time),
        "version": __version__,
        "instance": status.instance_id,
        "uptime": round(status.uptime_seconds),
        "ok": status.is_healthy,
        "checks": status.health_checks,
        "device": status.device,
        "faults": {str(component): fault for component, fault in status.faults.items()},
        "temperature": status.temperature_celsius,
        "messages_dropped": status.dropped_message_count,
        "outbox": {
            "depth": outbox.depth,
            "dropped": outbox.dropped_count,
            "unconfirmed": outbox.unconfirmed_count,
            "snapshots_dropped": outbox.dropped_snapshot_count,
            "fault": outbox.fault,
        },
        "cameras": {name: _serialize_camera(camera) for name, camera in status.cameras.items()},
    }


def _serialize_camera(camera: CameraStatus) -> Json:
    latency_seconds = camera.latency_seconds
    return {
        "status": camera.state.value,
        "source_fps": round(camera.source_fps, 2),
        "fps": round(camera.fps, 2),
        "latency_ms": None if latency_seconds is None else round(1000 * latency_seconds, 1),
        "dropped": camera.dropped_frame_count,
        "fault": camera.fault,
        "stream_faults": dict(camera.stream_faults),
    }


class Thermometer:
    """The board's temperature sensor. A read can be slow, so its result is cached."""

    def __init__(self) -> None:
        self._celsius: float | None = None
        self._expiry_time = 0.0

    def read_temperature(self) -> float | None:
        """Return degrees Celsius, or None if there is no sensor."""
        if time.monotonic() >= self._expiry_time:
            self._expiry_time = time.monotonic() + _TEMPERATURE_CACHE_SECONDS
            try:
                self._celsius = round(int(_TEMPERATURE_PATH.read_text()) / 1000, 1)
            except (OSError, ValueError):
                self._celsius = None
        return self._celsius
