"""Serializes results to the messages that docs/topics.md describes."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from typing import TYPE_CHECKING

import orjson

from edged.analytics.events import Event, EventType, SceneCounts
from edged.core.detections import Detections
from edged.core.frame import Frame
from edged.core.image import encode_jpeg
from edged.core.types import Array, Json
from edged.storage.media_directory import format_media_stem

if TYPE_CHECKING:
    from edged.pipeline import FrameResult

DETECTIONS_REPEAT_SECONDS = 10  # an unchanged `detections` message is repeated at this interval
_SNAPSHOT_JPEG_QUALITY = 85


class CameraState(StrEnum):
    """The payload of `<camera>/status`."""

    ONLINE = "online"
    OFFLINE = "offline"
    DISABLED = "disabled"


@dataclass(frozen=True)
class Message:
    """One MQTT message."""

    topic: str  # relative to the topic root, `<prefix>/<name>`
    payload: Json | str | bytes
    retain: bool = False  # a current value, so that only the newest matters


@dataclass(frozen=True)
class SnapshotMessage(Message):
    """A JPEG of the object of the next event."""

    payload: bytes


@dataclass(frozen=True, kw_only=True)
class EventMessage(Message):
    """A message that is delivered through the outbox."""

    payload: Json
    event: Event
    snapshot: SnapshotMessage | None = None  # is stored and resent with it


class ResultSerializer:
    """Converts one camera's results to messages, omitting those that are not due."""

    def __init__(self, camera: str) -> None:
        self.published_detections = Detections.create_empty()
        self._camera = camera
        self._published_time: float | None = None  # monotonic; None before a stream's first frame
        self._published_counts: SceneCounts | None = None

    def serialize_result(
        self, result: "FrameResult", *, include_snapshots: bool = True
    ) -> list[Message]:
        """Return the events, each after its snapshot, then `detections` and `state` if due."""
        messages: list[Message] = []
        for event in result.events:
            message = create_event_message(event, include_snapshot=include_snapshots)
            messages += [message.snapshot, message] if message.snapshot else [message]
        return messages + self._serialize_detections(result) + self.serialize_state(result.counts)

    def serialize_state(self, counts: SceneCounts | None) -> list[Message]:
        """Return the `state` message if `counts` changed. `counts` is None without tracking."""
        previous_counts, self._published_counts = self._published_counts, counts
        if counts is None or counts == previous_counts:
            return []
        return [Message(f"{self._camera}/state", serialize_counts(counts), retain=True)]

    def _serialize_detections(self, result: "FrameResult") -> list[Message]:
        detections, previous = result.detections, self.published_detections
        now = result.frame.monotonic_time
        published_time = self._published_time
        if published_time is None or result.is_final:
            published_time = now
        is_due = (
            (result.has_inference and len(detections) > 0)
            or len(detections) != len(previous)
            or set(_list_tracker_ids(detections)) != set(_list_tracker_ids(previous))
            or now - published_time >= DETECTIONS_REPEAT_SECONDS
        )
        self._published_time = None if result.is_final else now if is_due else published_time
        if not is_due:
            return []
        self.published_detections = detections
        payload = serialize_detections(self._camera, result.frame, detections)
        return [Message(f"{self._camera}/detections", payload)]


def encode_payload(payload: Json | str | bytes) -> bytes:
    """Encode a dictionary as JSON, and text as UTF-8."""
    if isinstance(payload, dict):
        return orjson.dumps(payload)
    return payload.encode() if isinstance(payload, str) else payload


def encode_snapshot(rgb: Array) -> bytes:
    """Encode an event's snapshot, a (height, width, 3) uint8 array, as JPEG."""
    return encode_jpeg(rgb, _SNAPSHOT_JPEG_QUALITY)


def format_timestamp(unix_time: float) -> str:
    """Return RFC 3339 text in UTC, with milliseconds."""
    utc_time = datetime.fromtimestamp(round(unix_time, 3), UTC)
    return utc_time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def format_snapshot_name(event: Event) -> str:
    """Return a file name that sorts by time and is valid for any camera name and label."""
    state = event.object
    stem = format_media_stem(state.start_time, event.camera, state.label, str(state.tracker_id))
    return f"{stem}.jpg"


def serialize_detections(camera: str, frame: Frame, detections: Detections) -> Json:
    """Return the payload of `<camera>/detections`."""
    scores = detections.scores.astype(float).round(4).tolist()
    boxes = detections.boxes.astype(float).round(1).tolist()
    columns = zip(detections.labels, detections.class_ids.tolist(), scores, boxes, strict=True)
    rows = [
        {"label": label, "class_id": class_id, "score": score, "box": box}
        for label, class_id, score, box in columns
    ]
    for row, tracker_id in zip(rows, _list_tracker_ids(detections), strict=False):
        row["id"] = tracker_id
    width, height = frame.image.size
    return {
        "camera": camera,
        "frame": frame.index,
        "time": format_timestamp(frame.unix_time),
        "width": width,
        "height": height,
        "detections": rows,
    }


def serialize_counts(counts: SceneCounts) -> Json:
    """Return the payload of `<camera>/state`."""
    return {
        "counts": counts.counts,
        "zones": counts.zones,
        "lines": counts.lines,
        "line_labels": counts.line_labels,
    }


def serialize_event(event: Event) -> Json:
    """Return the payload of `<camera>/events`."""
    state, duration_seconds = event.object, event.duration_seconds
    optional_values = {
        "zone": event.zone,
        "line": event.line,
        "direction": event.direction,
        "duration_seconds": None if duration_seconds is None else round(duration_seconds, 3),
        "snapshot": None if event.snapshot is None else format_snapshot_name(event),
        "clip": event.clip,
    }
    return {
        "event_id": event.event_id,
        "type": event.type.value,
        "time": format_timestamp(event.unix_time),
        "camera": event.camera,
        **{key: value for key, value in optional_values.items() if value is not None},
        "object": {
            "id": state.tracker_id,
            "label": state.label,
            "score": round(state.score, 4),
            "top_score": round(state.top_score, 4),
            "box": [round(coordinate, 1) for coordinate in state.box],
            "start_time": format_timestamp(state.start_time),
            "last_seen": format_timestamp(state.last_seen_time),
            "current_zones": list(state.current_zones),
            "entered_zones": list(state.entered_zones),
            "stationary": state.is_stationary,
            **({} if state.speed_kmh is None else {"speed_kmh": round(state.speed_kmh, 1)}),
        },
    }


def create_event_message(event: Event, *, include_snapshot: bool = True) -> EventMessage:
    """Return `event` as a message on its camera's `events` topic."""
    snapshot = None
    if include_snapshot and event.snapshot is not None:
        snapshot = SnapshotMessage(f"{event.camera}/snapshot", encode_snapshot(event.snapshot))
    return EventMessage(
        f"{event.camera}/events", payload=serialize_event(event), event=event, snapshot=snapshot
    )


def serialize_recovery_events(
    camera: str, open_track: Json, unix_time: float
) -> Iterator[tuple[str, bytes]]:
    """Yield the topic and payload of each `left`, then the `gone`, that a crash has prevented.

    `open_track` is the `object` of the track's last event. The event ids derive from it, so that
    a repeated recovery, as from a read-only disk, is recognizable as a duplicate.
    """
    digest = hashlib.sha256(orjson.dumps([camera, open_track])).hexdigest()[:12]
    zones = open_track["current_zones"]
    start_time, end_time = (
        datetime.fromisoformat(open_track[k]) for k in ("start_time", "last_seen")
    )
    duration_seconds = (end_time - start_time).total_seconds()
    for index, zone in enumerate([*zones, None]):
        payload = {
            "event_id": f"{digest}-{index}",
            "type": (EventType.LEFT if zone else EventType.GONE).value,
            "time": format_timestamp(unix_time),
            "camera": camera,
            **({"zone": zone} if zone else {"duration_seconds": round(duration_seconds, 3)}),
            "object": open_track | {"current_zones": zones[index + 1 :]},
        }
        yield f"{camera}/events", encode_payload(payload)


def _list_tracker_ids(detections: Detections) -> list[int]:
    return [] if detections.tracker_ids is None else detections.tracker_ids.tolist()
