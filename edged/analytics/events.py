"""The immutable values that scene analysis produces."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from edged.core.types import Array, Box

LineLabelTotals = Mapping[str, Mapping[str, Mapping[str, int]]]  # by line, direction, then label


class EventType(StrEnum):
    """What happened to an object. The values are those of the `type` key in MQTT payloads."""

    APPEARED = "appeared"
    ENTERED = "entered"
    LOITERING = "loitering"
    LEFT = "left"
    CROSSED = "crossed"
    STOPPED = "stopped"
    MOVED = "moved"
    GONE = "gone"


@dataclass(frozen=True)
class ObjectState:
    """A tracked object at the time of an event."""

    tracker_id: int
    label: str
    class_id: int
    score: float  # of the last detection
    top_score: float
    box: Box  # the last detection, in frame pixels
    start_time: float  # Unix time of the first detection
    last_seen_time: float  # Unix time of the last detection
    current_zones: tuple[str, ...] = ()
    entered_zones: tuple[str, ...] = ()  # every zone so far, in order of first entry
    is_stationary: bool = False
    speed_kmh: float | None = None  # with a `ground_plane`, once it can be measured


@dataclass(frozen=True)
class Event:
    """One change in the state of a tracked object."""

    event_id: str
    type: EventType
    camera: str
    unix_time: float  # when it happened, which can precede the frame that revealed it
    object: ObjectState
    zone: str | None = None  # for ENTERED, LOITERING and LEFT
    line: str | None = None  # for CROSSED
    direction: str | None = None  # for CROSSED
    duration_seconds: float | None = None  # for LEFT, in the zone; for GONE, in view
    snapshot: Array | None = field(default=None, repr=False, compare=False)  # (h, w, 3) RGB
    clip: str | None = None  # the file name of the video clip that contains the event


@dataclass(frozen=True)
class SceneCounts:
    """Current object counts and line totals. A label that the config names is present at 0."""

    counts: Mapping[str, int]  # by label
    zones: Mapping[str, Mapping[str, int]]  # by zone, then label
    lines: Mapping[str, Mapping[str, int]]  # by line, then direction
    line_labels: LineLabelTotals = field(default_factory=dict)


@dataclass(frozen=True)
class PersistedCounters:
    """The counters of earlier runs, from which a camera continues."""

    last_tracker_id: int = 0
    line_totals: Mapping[str, Mapping[str, int]] = field(default_factory=dict)  # line, direction
    line_label_totals: LineLabelTotals = field(default_factory=dict)
