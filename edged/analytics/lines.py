"""Line crossings."""

import math
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from edged.analytics.events import EventType
from edged.analytics.tracked_object import LabelSelector, TrackedObject, Transition
from edged.config.regions import LineConfig
from edged.core.labels import LabelMap
from edged.core.types import Size
from edged.tracking.borders import BorderPassage, Side
from edged.tracking.track import Track, TrackPoint

_BOTTOM_MARGIN_RATIO = 0.01  # of the frame's height; a box within it continues below the frame
_OUTSIDE_PX = 1  # how far beyond the border a path is extrapolated
# At the top, the bottom-center point can be a whole box from the border, and may never reach it.
_MAX_TOP_EXTRAPOLATION_SECONDS = 2.0


class _PathPoint(NamedTuple):
    """A bottom-center point in the line's coordinates."""

    monotonic_time: float
    position: float  # along the line: 0 at one endpoint, 1 at the other
    distance_px: float  # signed; positive on the side that the first direction leads to
    is_clear: bool  # of the hysteresis band


@dataclass(slots=True)
class _CrossingState:
    """One track's progress across the line."""

    point: _PathPoint  # the latest
    is_positive_side: bool  # when it was last clear, or else at the start
    is_side_confirmed: bool  # it has been clear
    crossing_time: float | None = None  # of its last change of sides, if between the endpoints


class LineCounter:
    """Reports a crossing once the bottom-center point is beyond the hysteresis distance.

    The path of an object that enters or exits the frame is extrapolated to the border, since a
    model does not detect its first and last slivers. Paths before `start_time` are ignored.
    """

    def __init__(
        self, name: str, line: LineConfig, label_map: LabelMap, frame_size: Size, start_time: float
    ) -> None:
        self.definition = (name, line.model_dump_json(), frame_size)
        self._name, self._line, self._is_vertical = name, line, line.is_vertical
        self._frame_size, self._start_time = frame_size, start_time
        self._selector = LabelSelector(line.labels, label_map)
        # Oriented upward or rightward, so that the first direction leads to the positive side.
        endpoints = sorted(line.points, key=lambda p: -p[1] if line.is_vertical else p[0])
        (self._x, self._y), (end_x, end_y) = (
            (x * frame_size.width, y * frame_size.height) for x, y in endpoints
        )
        self._length = math.hypot(end_x - self._x, end_y - self._y)
        self._dx, self._dy = (end_x - self._x) / self._length, (end_y - self._y) / self._length
        self._states: dict[int, _CrossingState] = {}

    def update_object(self, tracked: TrackedObject) -> list[Transition]:
        """Return the crossings that the object's latest detection completes."""
        track = tracked.track
        if track.tracker_id in self._states:
            return self._follow_path(tracked, [self._project_detection(track, track.history[-1])])
        return self._start_path(tracked) if track.is_entry_known else []

    def end_object(self, tracked: TrackedObject) -> list[Transition]:
        """Return the last crossings of an object whose track has ended."""
        track = tracked.track
        crossings = [] if track.tracker_id in self._states else self._start_path(tracked)
        if (state := self._states.get(track.tracker_id)) is None:
            return crossings
        if track.exit and not track.is_detected:  # a detected one was ended by a shutdown
            outside = self._extrapolate_path(track.history[-1], track.exit, time_direction=1)
            crossings += self._follow_path(tracked, [outside])
        # An object may go out of view just past the line.
        if state.is_side_confirmed and not track.is_stationary:
            crossings += self._commit_side(tracked, state)
        del self._states[track.tracker_id]
        return crossings

    def _start_path(self, tracked: TrackedObject) -> list[Transition]:
        """Process the detections so far, including those from before its confirmation."""
        track = tracked.track
        recent = takewhile(lambda p: p.monotonic_time >= self._start_time, reversed(track.history))
        points = [self._project_detection(track, point) for point in recent][::-1]
        if track.entry and track.start_time > self._start_time:
            points.insert(0, self._extrapolate_path(track.history[0], track.entry, -1))
        if not points:
            return []
        first = points[0]
        self._states[track.tracker_id] = _CrossingState(
            first, first.distance_px > 0, first.is_clear
        )
        return self._follow_path(tracked, points[1:])

    def _follow_path(self, tracked: TrackedObject, points: list[_PathPoint]) -> list[Transition]:
        state, crossings = self._states[tracked.track.tracker_id], []
        for point in points:
            previous, state.point = state.point, point
            if (point.distance_px > 0) != (previous.distance_px > 0):
                state.crossing_time = _interpolate_crossing_time(previous, point)
            # Occlusion moves the bottom-center point of a parked car's box, but not the car.
            if point.is_clear and not tracked.track.is_stationary:
                state.is_side_confirmed = True
                crossings += self._commit_side(tracked, state)
        return crossings

    def _commit_side(self, tracked: TrackedObject, state: _CrossingState) -> list[Transition]:
        previous_side, state.is_positive_side = state.is_positive_side, state.point.distance_px > 0
        has_crossed = state.crossing_time is not None and state.is_positive_side != previous_side
        if not has_crossed or not self._selector.is_selected(tracked.track):
            return []
        crossing = Transition(
            EventType.CROSSED,
            tracked.get_state(),
            line=self._name,
            direction=self._line.direction_names[0 if state.is_positive_side else 1],
            monotonic_time=state.crossing_time,
        )
        return [crossing]

    def _project_detection(self, track: Track, point: TrackPoint) -> _PathPoint:
        left, _, right, bottom = point.box
        position, distance = self._project_point((left + right) / 2, bottom)
        is_clear = abs(distance) > self._line.hysteresis * track.kalman.size
        # The bottom border stops the point, so it can never get clear of a line close to it.
        height = self._frame_size.height
        if not self._is_vertical and bottom >= (1 - _BOTTOM_MARGIN_RATIO) * height:
            _, outside_distance = self._project_point((left + right) / 2, height + _OUTSIDE_PX)
            if outside_distance > 0:
                distance, is_clear = outside_distance, True
        return _PathPoint(point.monotonic_time, position, distance, is_clear)

    def _extrapolate_path(
        self, point: TrackPoint, passage: BorderPassage, time_direction: int
    ) -> _PathPoint:
        """Move `point` straight through the border, forward (1) or backward (-1) in time."""
        left, _, right, y = point.box
        x, (width, height) = (left + right) / 2, self._frame_size
        travel_px = (
            _OUTSIDE_PX
            + {
                Side.LEFT: x,
                Side.TOP: min(y, passage.speed_px * _MAX_TOP_EXTRAPOLATION_SECONDS),
                Side.RIGHT: width - x,
                Side.BOTTOM: height - y,
            }[passage.side]
        )
        normal_x, normal_y = passage.side.value
        position, distance = self._project_point(x + normal_x * travel_px, y + normal_y * travel_px)
        time = point.monotonic_time + time_direction * travel_px / passage.speed_px
        # Only a line across this direction is left behind for certain.
        return _PathPoint(time, position, distance, is_clear=self._is_vertical == bool(normal_x))

    def _project_point(self, x: float, y: float) -> tuple[float, float]:
        """Return the `position` and `distance_px` of a point in frame pixels."""
        x, y = x - self._x, y - self._y
        return (x * self._dx + y * self._dy) / self._length, y * self._dx - x * self._dy


def _interpolate_crossing_time(start: _PathPoint, end: _PathPoint) -> float | None:
    """Return when the path between two points on opposite sides meets the segment, if it does."""
    fraction = start.distance_px / (start.distance_px - end.distance_px)
    if not 0 <= start.position + fraction * (end.position - start.position) <= 1:
        return None
    return start.monotonic_time + fraction * (end.monotonic_time - start.monotonic_time)
