"""Zone entries, exits and loitering."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from edged.analytics.events import EventType
from edged.analytics.tracked_object import LabelSelector, TrackedObject, Transition
from edged.config.regions import ZoneConfig
from edged.core.boxes import get_bottom_centers
from edged.core.labels import LabelMap
from edged.core.polygons import BOUNDARY_TOLERANCE_PX, PolygonSet
from edged.core.types import Size

# Relative to the box size. A fast object may be detected inside a zone only once.
_IMMEDIATE_ENTRY_DEPTH = 0.25


class ZoneMonitor:
    """Tests bottom-center points against zones.

    An exit takes two consecutive detections, and so does an entry close to the boundary.
    """

    def __init__(
        self, zones: Mapping[str, ZoneConfig], label_map: LabelMap, frame_size: Size
    ) -> None:
        self._zones, self._names = zones, list(zones)
        self._selectors = [LabelSelector(zone.labels, label_map) for zone in zones.values()]
        self._polygons = PolygonSet([zone.points for zone in zones.values()], frame_size)
        self._max_hysteresis = max((zone.hysteresis for zone in zones.values()), default=0)

    def update_objects(
        self, objects: Sequence[TrackedObject], monotonic_time: float
    ) -> list[Transition]:
        """Return the transitions of `objects`, all of which are detected in this frame."""
        if not self._zones or not objects:
            return []
        points = get_bottom_centers(np.array([tracked.track.box for tracked in objects]))
        sizes = np.array([tracked.track.kalman.size for tracked in objects])
        distances = self._polygons.compute_signed_distances(points, sizes * self._max_hysteresis)
        depths: dict[int, dict[str, float]] = defaultdict(dict)
        for index, zone_index, distance_px in distances:
            if self._selectors[zone_index].is_selected(objects[index].track):
                depth = (distance_px + BOUNDARY_TOLERANCE_PX) / sizes[index]
                depths[index][self._names[zone_index]] = depth
        return [
            transition
            for index, tracked in enumerate(objects)
            for transition in self._update_object(tracked, depths[index], monotonic_time)
        ]

    def _update_object(
        self, tracked: TrackedObject, depths: dict[str, float], monotonic_time: float
    ) -> list[Transition]:
        """`depths` has signed distances to nearby zones, relative to the box size."""
        transitions = []
        for name, visit in list(tracked.zone_visits.items()):
            if depths.get(name, -np.inf) >= -self._zones[name].hysteresis:
                visit.last_inside_time, visit.is_exit_pending = monotonic_time, False
            elif visit.is_exit_pending:
                transitions.append(tracked.leave_zone(name))
            else:
                visit.is_exit_pending = True
        pending_times, tracked.pending_entry_times = tracked.pending_entry_times, {}
        for name, depth in depths.items():
            if depth < 0 or name in tracked.zone_visits:
                continue
            if tracked.is_new or name in pending_times or depth > _IMMEDIATE_ENTRY_DEPTH:
                transitions.append(
                    tracked.enter_zone(name, pending_times.get(name, monotonic_time))
                )
            else:
                tracked.pending_entry_times[name] = monotonic_time
        for name, visit in tracked.zone_visits.items():
            threshold_seconds = self._zones[name].loitering
            dwell_seconds = visit.last_inside_time - visit.entry_time
            if threshold_seconds and dwell_seconds >= threshold_seconds and not visit.is_loitering:
                visit.is_loitering = True
                transitions.append(Transition(EventType.LOITERING, tracked.get_state(), zone=name))
        return transitions
