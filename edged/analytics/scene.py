"""Turns one camera's tracks into events and counts."""

import math
from collections.abc import Iterable, Sequence
from itertools import count

from edged.analytics.counts import LineTotals, compute_counts
from edged.analytics.events import Event, EventType, PersistedCounters, SceneCounts
from edged.analytics.lines import LineCounter
from edged.analytics.snapshots import SnapshotSelector
from edged.analytics.speed import SpeedEstimator
from edged.analytics.tracked_object import TrackedObject, Transition
from edged.analytics.zones import ZoneMonitor
from edged.config.camera import CameraConfig
from edged.config.media import SnapshotsConfig
from edged.core.frame import Frame
from edged.core.labels import LabelMap
from edged.core.types import Size
from edged.tracking.track import Track


class SceneAnalyzer:
    """Holds the confirmed objects of one camera, its zones and lines, and the line totals."""

    def __init__(
        self,
        camera_name: str,
        camera: CameraConfig,
        label_map: LabelMap,
        counters: PersistedCounters,
        run_id: str = "",
    ) -> None:
        self._camera_name, self._camera, self._label_map = camera_name, camera, label_map
        self._event_ids = (f"{run_id}-{camera_name}-{number}" for number in count(1))
        self._objects: dict[int, TrackedObject] = {}
        self.restore_totals(counters)
        self._snapshot_selector: SnapshotSelector | None = None
        self._line_counters: list[LineCounter] = []
        self._last_time = -math.inf
        self._build_regions(Size(1, 1))

    def analyze_frame(
        self, frame: Frame, tracks: Sequence[Track], ended_tracks: Sequence[Track]
    ) -> list[Event]:
        """Return the events of `frame`, given the confirmed `tracks` and those that ended in it."""
        transitions = self._end_objects(ended_tracks)
        self._last_time = frame.monotonic_time
        if frame.image.size != self._frame_size:
            self._build_regions(frame.image.size)
        for track in tracks:
            if track.tracker_id not in self._objects:
                tracked = self._objects[track.tracker_id] = TrackedObject(
                    track, self._speed_estimator
                )
                transitions.append(Transition(EventType.APPEARED, tracked.get_state()))
        detected = [tracked for tracked in self._objects.values() if tracked.track.is_detected]
        for tracked in detected:
            if tracked.is_stationary != tracked.track.is_stationary:
                tracked.is_stationary = tracked.track.is_stationary
                event_type = EventType.STOPPED if tracked.is_stationary else EventType.MOVED
                transitions.append(Transition(event_type, tracked.get_state()))
            for line_counter in self._line_counters:
                transitions += line_counter.update_object(tracked)
        transitions += self._zone_monitor.update_objects(detected, frame.monotonic_time)
        for tracked in detected:
            tracked.is_new = False
        if self._snapshot_selector:
            self._snapshot_selector.update_snapshots((t.track for t in detected), frame.image)
        return self._emit_events(transitions, frame)

    def end_tracks(self, tracks: Iterable[Track], frame: Frame) -> list[Event]:
        """Return the final events of `tracks`, which have ended outside `analyze_frame`."""
        return self._emit_events(self._end_objects(tracks), frame)

    def leave_removed_zones(self, camera: CameraConfig, frame: Frame) -> list[Event]:
        """Return a `left` for each object in a zone that `camera` lacks."""
        transitions = [
            tracked.leave_zone(zone)
            for tracked in self._objects.values()
            for zone in list(tracked.zone_visits)
            if zone not in camera.zones
        ]
        return self._emit_events(transitions, frame)

    def apply_config(self, camera: CameraConfig, label_map: LabelMap) -> None:
        """Call `leave_removed_zones` first, and end all tracks before a change of `label_map`."""
        if label_map != self._label_map:
            self._line_counters = []
        self._camera, self._label_map = camera, label_map
        self._build_regions(self._frame_size)

    def restore_totals(self, counters: PersistedCounters) -> None:
        """Replace the totals of all lines."""
        self._line_totals = LineTotals(counters)

    def set_snapshots(self, config: SnapshotsConfig | bool | None) -> None:
        """Set whether events carry snapshots, and of which kind. True means the defaults."""
        crop = config.crop if isinstance(config, SnapshotsConfig) else True
        if not config:
            self._snapshot_selector = None
        elif not self._snapshot_selector or self._snapshot_selector.crop != crop:
            self._snapshot_selector = SnapshotSelector(crop=crop)

    def get_counts(self) -> SceneCounts:
        """Return the current counts and totals."""
        objects = self._objects.values()
        return compute_counts(self._camera, self._label_map, objects, self._line_totals)

    def _build_regions(self, frame_size: Size) -> None:
        self._frame_size, camera, label_map = frame_size, self._camera, self._label_map
        plane = camera.ground_plane
        self._speed_estimator = SpeedEstimator(plane, frame_size) if plane else None
        for tracked in self._objects.values():
            tracked.speed_estimator = self._speed_estimator
        self._zone_monitor = ZoneMonitor(camera.zones, label_map, frame_size)
        # An unchanged line keeps its counter, and with it the crossings in progress.
        existing = {counter.definition: counter for counter in self._line_counters}
        rebuilt = (
            LineCounter(name, line, label_map, frame_size, self._last_time)
            for name, line in camera.lines.items()
        )
        self._line_counters = [existing.get(counter.definition, counter) for counter in rebuilt]

    def _end_objects(self, tracks: Iterable[Track]) -> list[Transition]:
        transitions: list[Transition] = []
        for track in tracks:
            tracked = self._objects.pop(track.tracker_id)
            for line_counter in self._line_counters:
                transitions += line_counter.end_object(tracked)
            transitions += [tracked.leave_zone(zone) for zone in list(tracked.zone_visits)]
            seconds = track.last_present_time - track.start_time
            transitions.append(
                Transition(EventType.GONE, tracked.get_state(), duration_seconds=seconds)
            )
        return transitions

    def _emit_events(self, transitions: Iterable[Transition], frame: Frame) -> list[Event]:
        """Add crossings to the totals, and give each transition its id, time and snapshot."""
        events = []
        for transition in transitions:
            if transition.line and transition.direction:
                self._line_totals.add_crossing(
                    transition.line, transition.direction, transition.object.label
                )
            age_seconds = 0.0
            if transition.monotonic_time is not None:
                age_seconds = max(frame.monotonic_time - transition.monotonic_time, 0)
            snapshot = None
            if self._snapshot_selector:
                snapshot = self._snapshot_selector.take_snapshot(
                    transition.object.tracker_id, transition.type
                )
            events.append(
                Event(
                    event_id=next(self._event_ids),
                    type=transition.type,
                    camera=self._camera_name,
                    unix_time=frame.unix_time - age_seconds,
                    object=transition.object,
                    zone=transition.zone,
                    line=transition.line,
                    direction=transition.direction,
                    duration_seconds=transition.duration_seconds,
                    snapshot=snapshot,
                )
            )
        return events
