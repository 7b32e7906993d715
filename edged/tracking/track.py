"""The state of one tracked object."""

import math
from collections import defaultdict, deque
from enum import Enum, auto
from typing import NamedTuple

from edged.core.frame import Frame
from edged.core.labels import LabelMap
from edged.core.types import Array, Box, Size
from edged.tracking.borders import BorderPassage, find_border_passage, is_at_border
from edged.tracking.categories import Category, get_category
from edged.tracking.kalman import KalmanFilter, compute_minmod
from edged.tracking.params import TrackerParams

_EPSILON_SECONDS = 1e-9
_MAX_STEP_SECONDS = 1  # a longer gap is an occlusion, which must not erase the class votes


class TrackState(Enum):
    """The lifecycle state of a track."""

    CANDIDATE = auto()  # only low-score detections so far; kept for its path and velocity
    TENTATIVE = auto()  # not confirmed yet, so it has no id
    TRACKED = auto()  # detected in the latest frame
    LOST = auto()  # undetected; it ends at the timeout
    HELD = auto()  # undetected, but stationary, and its image region shows no departure


class TrackPoint(NamedTuple):
    """One detection in a track's history."""

    monotonic_time: float
    box: Box


class Track:
    """One object. `box`, `score` and the `last_seen` times are those of its last detection."""

    def __init__(
        self,
        box: Box,
        score: float,
        class_id: int,
        histogram: Array,
        frame: Frame,
        label_map: LabelMap,
        params: TrackerParams,
    ) -> None:
        self._params, self._label_map = params, label_map
        self.state = TrackState.CANDIDATE
        self.tracker_id = -1  # assigned on confirmation
        self.box = box
        self.history = deque([TrackPoint(frame.monotonic_time, box)])  # the recent detections
        self.score = self.top_score = score
        self.class_id, self.histogram = class_id, histogram
        self.kalman = KalmanFilter(box, params.kalman)
        self.start_unix_time = self.last_seen_unix_time = frame.unix_time
        self.start_time = self.last_seen_time = frame.monotonic_time
        self.last_present_time = frame.monotonic_time  # when it was last detected or held
        self.entry: BorderPassage | None = None  # if it came into view through the border
        self.is_entry_known = False  # until it has moved far enough to tell
        self.exit: BorderPassage | None = None  # if its last detection was about to leave the frame
        self.tentative_scores = [score]
        self.time_since_update = 0.0  # seconds; excludes camera outages and time in HELD
        self.recheck_after_seconds = 0.0  # the time_since_update at which inference is due
        self.is_stationary = False
        # Displacement is measured from `reference_box`, where it has been since `reference_time`.
        self.reference_box, self.reference_time = box, frame.monotonic_time
        self.was_displaced = False  # in the last detection
        self.template: Array | None = None  # of `reference_box`, while stationary
        self.template_time = frame.monotonic_time
        self.last_verified_time = frame.monotonic_time  # by a detection or by the template
        self.verified_hold_seconds = 0.0  # held on its template since the last detection
        self._class_votes = defaultdict(float, {class_id: score})

    @property
    def label(self) -> str:
        """The name of its class."""
        return self._label_map[self.class_id]

    @property
    def category(self) -> Category:
        """The category of its label."""
        return get_category(self.label)

    @property
    def is_confirmed(self) -> bool:
        """Whether the track has an id."""
        return self.state not in (TrackState.CANDIDATE, TrackState.TENTATIVE)

    @property
    def is_detected(self) -> bool:
        """Whether the latest frame has a detection of it."""
        return not self.time_since_update and self.state is not TrackState.HELD

    @property
    def settled_seconds(self) -> float:
        """How long it has been detected at `reference_box`."""
        return self.last_seen_time - self.reference_time

    @property
    def is_settled(self) -> bool:
        """Whether it has stopped, even if too briefly to be stationary."""
        settle_seconds = self._params.stationary.settle_seconds
        return not self.was_displaced and self.settled_seconds >= settle_seconds

    def get_reported_box(self) -> Box:
        """Return the last detection, smoothed; or the predicted box if there was none."""
        kalman = self.kalman
        if self.is_stationary:
            return self.box
        if not self.is_detected:
            return kalman.box
        if kalman.relative_speed > self._params.kalman.fast_speed:  # the estimate would lag
            return self.box
        # A walker's stride and partial occlusion make the detected width jitter.
        weight, sides = self._params.box_smoothing, zip(self.box, kalman.box, strict=True)
        left, top, right, bottom = (a + weight * (b - a) for a, b in sides)
        return left, top, right, bottom

    def mark_confirmed(self, tracker_id: int) -> None:
        """Assign the track's id."""
        self.tracker_id, self.state = tracker_id, TrackState.TRACKED

    def mark_missed(self, elapsed_seconds: float) -> None:
        """Count `elapsed_seconds` toward the timeout."""
        self.time_since_update += elapsed_seconds
        if self.is_confirmed and self.time_since_update:
            self.state = TrackState.LOST

    def mark_held(self, monotonic_time: float, *, is_verified: bool) -> None:
        """Restart the timeout without a detection. `is_verified`: its template matches."""
        self.state, self.time_since_update = TrackState.HELD, 0.0
        if is_verified:
            self.verified_hold_seconds += monotonic_time - self.last_present_time
            self.last_verified_time = monotonic_time
        self.last_present_time = monotonic_time

    def apply_detection(
        self,
        box: Box,
        score: float,
        class_id: int,
        frame: Frame,
        *,
        histogram: Array | None = None,
        measurement_weight: float = 1.0,
    ) -> None:
        """Update the track. Omit `histogram` if other objects overlap `box`."""
        elapsed_seconds = frame.monotonic_time - self.last_seen_time
        is_truncated = all(
            is_at_border(each, frame.image.size, self._params.border) for each in (self.box, box)
        )
        self.kalman.update_state(box, measurement_weight, is_truncated=is_truncated)
        self.box, self.score, self.top_score = box, score, max(self.top_score, score)
        self.last_seen_time, self.last_seen_unix_time = frame.monotonic_time, frame.unix_time
        self.last_present_time = self.last_verified_time = frame.monotonic_time
        self.time_since_update = self.recheck_after_seconds = self.verified_hold_seconds = 0.0
        if self.is_confirmed:
            self.state = TrackState.TRACKED
        else:
            self.tentative_scores.append(score)
        if histogram is not None:
            self._update_histogram(histogram, elapsed_seconds)
        self._update_class(class_id, score, elapsed_seconds)
        self._update_stationary_state()
        self.history.append(TrackPoint(frame.monotonic_time, box))
        self._update_border_passages(frame.image.size, elapsed_seconds)
        while frame.monotonic_time - self.history[0].monotonic_time > self._params.history_seconds:
            self.history.popleft()

    def rescale_boxes(self, scale_x: float, scale_y: float) -> None:
        """Convert the track to another frame resolution."""

        def scale_box(box: Box) -> Box:
            return box[0] * scale_x, box[1] * scale_y, box[2] * scale_x, box[3] * scale_y

        self.box, self.reference_box = scale_box(self.box), scale_box(self.reference_box)
        self.history = deque(TrackPoint(time, scale_box(box)) for time, box in self.history)
        self.kalman.rescale_state(scale_x, scale_y)

    def _update_border_passages(self, frame_size: Size, elapsed_seconds: float) -> None:
        params, kalman = self._params.border, self.kalman
        lookahead = params.lookahead_frames * min(elapsed_seconds, _MAX_STEP_SECONDS)
        velocity = kalman.vx, kalman.vy
        self.exit = find_border_passage(self.box, velocity, lookahead, frame_size, params)
        if self.is_entry_known or not (age_seconds := self.last_seen_time - self.start_time):
            return
        first_box = self.history[0].box
        left, top, right, bottom = (a - b for a, b in zip(first_box, self.box, strict=True))
        dx, dy = (left + right) / 2, (top + bottom) / 2
        if age_seconds > params.max_entry_seconds:
            self.is_entry_known = True
        elif math.hypot(dx, dy) >= params.entry_distance * kalman.size:
            velocity = dx / age_seconds, dy / age_seconds  # backward in time
            self.entry = find_border_passage(first_box, velocity, lookahead, frame_size, params)
            self.is_entry_known = True

    def _update_histogram(self, histogram: Array, elapsed_seconds: float) -> None:
        window = min(
            self.last_seen_time - self.start_time, self._params.histogram_smoothing_seconds
        )
        rate = min(
            self._params.max_histogram_learning_rate,
            elapsed_seconds / (window + elapsed_seconds + _EPSILON_SECONDS),
        )
        blended = self.histogram + rate * (histogram - self.histogram)
        self.histogram = blended / math.sqrt(blended @ blended)

    def _update_class(self, class_id: int, score: float, elapsed_seconds: float) -> None:
        """Vote by score. After confirmation, another class needs a large and sustained lead."""
        params, votes = self._params, self._class_votes
        step_seconds = min(elapsed_seconds, _MAX_STEP_SECONDS)
        decay = math.exp(-step_seconds / params.vote_decay_seconds)
        for voted_class_id in votes:
            votes[voted_class_id] *= decay
        votes[class_id] += score
        required_votes = votes[self.class_id]
        if self.is_confirmed:
            required_votes = params.relabel_vote_ratio * required_votes + params.relabel_vote_margin
        if votes[class_id] > required_votes:
            self.class_id = class_id

    def _update_stationary_state(self) -> None:
        params = self._params.stationary
        drift = _compute_displacement(self.box, self.reference_box) / self.kalman.size
        max_drift = params.max_stationary_drift if self.is_stationary else params.max_drift
        is_displaced = drift > max_drift
        if is_displaced and self.was_displaced:
            self.is_stationary, self.template, is_displaced = False, None, False
            self.reference_box, self.reference_time = self.box, self.last_seen_time
        elif not (is_displaced or self.is_stationary) and (
            self.settled_seconds >= params.delay_seconds
        ):
            self.is_stationary, self.reference_box = True, self.box
        self.was_displaced = is_displaced


def _compute_displacement(box: Box, reference_box: Box) -> float:
    """Return the translation or growth in pixels. Occlusion moves one side only, so it gives 0."""
    left, top, right, bottom = (a - b for a, b in zip(box, reference_box, strict=True))
    translation = max(abs(compute_minmod(left, right)), abs(compute_minmod(top, bottom)))
    growth = max(min(-left, right), min(-top, bottom), min(left, -right, top, -bottom))
    return max(translation, growth)
