"""A confirmed track with its analytics state."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from edged.analytics.events import EventType, ObjectState
from edged.analytics.speed import SpeedEstimator
from edged.core.labels import LabelMap
from edged.tracking.track import Track


@dataclass(frozen=True)
class Transition:
    """An event before it is given an id and a snapshot."""

    type: EventType
    object: ObjectState
    zone: str | None = None
    line: str | None = None
    direction: str | None = None
    duration_seconds: float | None = None
    monotonic_time: float | None = None  # if it happened before the frame that reveals it


@dataclass
class ZoneVisit:
    """One stay in a zone. Times are monotonic."""

    entry_time: float
    last_inside_time: float  # of the last detection within the zone's hysteresis
    is_exit_pending: bool = False  # the last detection was outside; it takes a second one
    is_loitering: bool = False


@dataclass
class TrackedObject:
    """A confirmed track, and the state that its events have reported so far."""

    track: Track
    speed_estimator: SpeedEstimator | None = None
    is_new: bool = True  # until the end of the frame in which it was confirmed
    is_stationary: bool = False
    zone_visits: dict[str, ZoneVisit] = field(default_factory=dict)  # its current zones
    entered_zones: list[str] = field(default_factory=list)
    pending_entry_times: dict[str, float] = field(default_factory=dict)  # need a second detection

    def get_state(self) -> ObjectState:
        """Return an immutable copy of the current state."""
        track, estimator = self.track, self.speed_estimator
        return ObjectState(
            tracker_id=track.tracker_id,
            label=track.label,
            class_id=track.class_id,
            score=track.score,
            top_score=track.top_score,
            box=track.box,
            start_time=track.start_unix_time,
            last_seen_time=track.last_seen_unix_time,
            current_zones=tuple(self.zone_visits),
            entered_zones=tuple(self.entered_zones),
            is_stationary=self.is_stationary,
            speed_kmh=estimator.estimate_speed_kmh(track) if estimator else None,
        )

    def enter_zone(self, zone: str, entry_time: float) -> Transition:
        """Record the entry into `zone`, in which it was first detected at `entry_time`."""
        self.zone_visits[zone] = ZoneVisit(entry_time, self.track.last_seen_time)
        if zone not in self.entered_zones:
            self.entered_zones.append(zone)
        return Transition(EventType.ENTERED, self.get_state(), zone, monotonic_time=entry_time)

    def leave_zone(self, zone: str) -> Transition:
        """Record the exit from `zone`, at the last time that it was known to be inside."""
        visit = self.zone_visits.pop(zone)
        exit_time = (
            visit.last_inside_time if visit.is_exit_pending else self.track.last_present_time
        )
        return Transition(
            EventType.LEFT,
            self.get_state(),
            zone,
            duration_seconds=exit_time - visit.entry_time,
            monotonic_time=exit_time,
        )


class LabelSelector:
    """Tests tracks against the `labels` of a zone or a line. None selects every class."""

    def __init__(self, labels: Iterable[str] | None, label_map: LabelMap) -> None:
        self._class_ids = None
        if labels is not None:
            self._class_ids = {i for label in labels for i in label_map.get_class_ids(label)}

    def is_selected(self, track: Track) -> bool:
        """Return whether the track's class is among the labels."""
        return self._class_ids is None or track.class_id in self._class_ids
