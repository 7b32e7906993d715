"""The track lifecycle: creation, confirmation, update and termination."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edged.core.boxes import (
    clip_boxes,
    compute_areas,
    compute_intersection_areas,
    get_centers,
)
from edged.core.detections import Detections
from edged.core.frame import Frame
from edged.core.image import Image
from edged.core.labels import LabelMap
from edged.core.types import Array, Box, Size
from edged.detection.roi_detector import TrackHints
from edged.tracking.association import DetectionFeatures, compute_features, match_detections
from edged.tracking.borders import Side, is_at_border
from edged.tracking.frame_factory import FrameFactory
from edged.tracking.params import TrackerParams
from edged.tracking.stationary import compute_stationary_timeout, verify_stationary_tracks
from edged.tracking.track import Track, TrackState
from edged.tracking.velocity_prior import VelocityPrior


class Observation(NamedTuple):
    """The result of inference on one frame."""

    detections: Detections  # inside the frame, by descending score, including low scores
    min_scores: Array  # (n,) the score at which each detection is high-score
    image: Image  # as the model received it, so tone-mapped in low light


class Tracker:
    """Assigns persistent ids to detections, by motion, size and color.

    Args:
        fps: The rate at which `update` is called. With 0, each call needs a timestamp.
        min_score: Detections at or above this start tracks. Lower ones only continue tracks, so
            run the detector with a `min_score` of about 0.1.
        params: Timeouts, gates and weights.
        first_tracker_id: The id of the first confirmed track.
    """

    def __init__(
        self,
        *,
        fps: float = 0.0,
        min_score: float = 0.5,
        params: TrackerParams | None = None,
        first_tracker_id: int = 1,
    ) -> None:
        if not fps >= 0:
            raise ValueError(f"fps is {fps}; expected 0 or more.")
        if not 0 <= min_score <= 1:
            raise ValueError(f"min_score is {min_score}; expected a value from 0 to 1.")
        self.fps, self.min_score, self.params = fps, min_score, params or TrackerParams()
        self.tracks: list[Track] = []
        self.next_tracker_id = first_tracker_id
        self._velocity_prior = VelocityPrior(self.params.velocity_prior)
        self._frame_factory = FrameFactory()
        self._last_time: float | None = None
        self._frame_size: Size | None = None

    @property
    def confirmed_tracks(self) -> list[Track]:
        """The tracks that have an id, including those that are lost or held."""
        return [track for track in self.tracks if track.is_confirmed]

    def update(
        self, detections: Detections, frame: Frame | Array, timestamp: float | None = None
    ) -> Detections:
        """Process one frame's detections, and return the visible objects with `tracker_ids`.

        `frame` is a (height, width, 3) uint8 RGB array or a `Frame`. `timestamp` is an array's
        capture time in seconds; it defaults to the previous one plus `1 / fps`. An object is
        returned from its second or third detection on.
        """
        frame = self._frame_factory.create_frame(frame, timestamp, self.fps)
        frame_size = frame.image.size
        clipped = replace(detections, boxes=clip_boxes(detections.boxes, frame_size))
        valid = clipped[compute_areas(clipped.boxes) > 0].sort_by_score()
        min_scores = np.full(len(valid), self.min_score, np.float32)
        self.update_tracks(frame, Observation(valid, min_scores, frame.image))
        return self.get_visible_detections(detections.label_map)

    def update_tracks(self, frame: Frame, observation: Observation | None) -> list[Track]:
        """Process one frame, and return the confirmed tracks that have ended.

        `observation` is None if inference was skipped because the image is unchanged.
        """
        ended_tracks = self._apply_frame_size(frame.image.size)
        elapsed_seconds = 0.0 if self._last_time is None else frame.monotonic_time - self._last_time
        self._last_time = frame.monotonic_time
        # A camera outage is no evidence that an object has gone.
        missed_seconds = min(elapsed_seconds, self._step_limit_seconds)
        for track in self.tracks:
            track.kalman.predict_state(elapsed_seconds)
            if not observation and track.is_detected:
                track.apply_detection(track.box, track.score, track.class_id, frame)
            elif observation or track.state is not TrackState.HELD:
                track.mark_missed(missed_seconds)
        if observation:
            self._associate_detections(frame, observation)
        verify_stationary_tracks(
            self.tracks, frame, bool(observation), self._step_limit_seconds, self.params.stationary
        )
        return ended_tracks + self.remove_tracks(lambda t: self._has_ended(t, frame.image.size))

    def remove_tracks(self, predicate: Callable[[Track], bool] = lambda _: True) -> list[Track]:
        """Remove the tracks that match `predicate`, by default all. Return the confirmed ones."""
        kept: list[Track] = []
        removed: list[Track] = []
        for track in self.tracks:
            (removed if predicate(track) else kept).append(track)
        self.tracks = kept
        return [track for track in removed if track.is_confirmed]

    def schedule_hints(self) -> TrackHints:
        """Return the boxes that guide the next inference, and advance the recheck schedule."""
        tracks = [track for track in self.tracks if track.state is not TrackState.CANDIDATE]
        active = [t for t in tracks if t.time_since_update <= self.params.coasting_seconds]
        settled = [track for track in active if track.is_confirmed and track.is_settled]
        rechecked = [track for track in tracks if track.state is TrackState.TENTATIVE]
        for track in tracks:
            # A motionless object that was missed once would otherwise never be detected again.
            missed_seconds = track.time_since_update
            if track.state is TrackState.LOST and missed_seconds >= track.recheck_after_seconds:
                interval = missed_seconds + self.params.recheck_interval_seconds
                track.recheck_after_seconds = missed_seconds + interval
                rechecked.append(track)
        groups = active, settled, rechecked
        return TrackHints(*(np.array([t.box for t in group]).reshape(-1, 4) for group in groups))

    def get_visible_detections(self, label_map: LabelMap) -> Detections:
        """Return the confirmed tracks by descending score; a coasting one at its predicted box."""
        tracks = [track for track in self.confirmed_tracks if self._is_visible(track)]
        if not tracks or self._frame_size is None:
            empty = Detections.create_empty()
            return replace(empty, tracker_ids=np.empty(0, int), label_map=label_map)
        is_predicted = np.array([not (t.is_detected or t.is_stationary) for t in tracks])
        boxes = np.array([track.get_reported_box() for track in tracks])
        clipped = clip_boxes(boxes, self._frame_size)
        min_areas = self.params.min_visible_fraction * compute_areas(boxes)
        is_exiting = is_predicted & (compute_areas(clipped) < min_areas)
        detections = Detections(
            clipped,
            np.array([track.score for track in tracks]),
            np.array([track.class_id for track in tracks]),
            np.array([track.tracker_id for track in tracks]),
            label_map,
        )
        return detections[~is_exiting].sort_by_score()

    @property
    def _step_limit_seconds(self) -> float:
        frame_interval = 1 / self.fps if self.fps else 0
        params = self.params
        return max(params.min_step_limit_seconds, params.step_limit_frames * frame_interval)

    def _is_visible(self, track: Track) -> bool:
        """A lost track is reported only while its predicted box is reliable."""
        params = self.params
        if track.state is not TrackState.LOST:
            return True
        if track.is_stationary or track.kalman.position_std <= params.max_coasting_std:
            if track.time_since_update <= params.coasting_seconds:
                return True
            if track.time_since_update <= params.occluded_coasting_seconds:
                others = np.reshape([t.box for t in self.tracks if t.is_detected], (-1, 4))
                box = np.array(track.kalman.box)
                covered = compute_intersection_areas(others, box).sum()
                return bool(covered > params.min_occluded_fraction * compute_areas(box))
        return False

    def _apply_frame_size(self, frame_size: Size) -> list[Track]:
        """Cameras change resolution with bandwidth. Another aspect ratio means another view."""
        previous_size, self._frame_size = self._frame_size, frame_size
        if previous_size is None or frame_size == previous_size:
            return []
        scale_x = frame_size.width / previous_size.width
        scale_y = frame_size.height / previous_size.height
        self._velocity_prior = VelocityPrior(self.params.velocity_prior)
        if abs(scale_x / scale_y - 1) > self.params.max_aspect_ratio_change:
            return self.remove_tracks()
        for track in self.tracks:
            track.rescale_boxes(scale_x, scale_y)
        return []

    def _associate_detections(self, frame: Frame, observation: Observation) -> None:
        detections, min_scores = observation.detections, observation.min_scores
        can_start = detections.scores >= self.params.min_candidate_score_ratio * min_scores
        if not len(detections) or not (self.tracks or can_start.any()):
            return
        params = self.params.association
        features = compute_features(detections, min_scores, observation.image, params)
        matches = match_detections(self.tracks, features, self._step_limit_seconds, params)
        max_ious = features.ious[:, list(matches)].max(axis=1, initial=0)
        is_clean = features.is_high_score & (max_ious < params.max_appearance_update_iou)
        for index, track in matches.items():
            is_high_score = features.is_high_score[index]
            has_histogram = is_clean[index] or track.state is TrackState.CANDIDATE
            track.apply_detection(
                *_get_row(detections, index),
                frame,
                histogram=features.histograms[index] if has_histogram else None,
                measurement_weight=1.0 if is_high_score else self.params.low_score_weight,
            )
        self._start_tracks(frame, features, matches, can_start)
        for index, track in matches.items():
            is_tentative = track.state is TrackState.TENTATIVE
            if is_tentative and self._should_confirm(track, float(min_scores[index])):
                track.mark_confirmed(self.next_tracker_id)
                self.next_tracker_id += 1
            if track.is_confirmed and features.is_high_score[index]:
                self._velocity_prior.add_step(track)

    def _start_tracks(
        self, frame: Frame, features: DetectionFeatures, matches: dict[int, Track], can_start: Array
    ) -> None:
        """Create a candidate for each new object, and make it tentative on a high score."""
        detections, params = features.detections, self.params
        used_indices = [i for i, t in matches.items() if t.state is not TrackState.CANDIDATE]
        capacity = len(used_indices) + params.max_candidate_count
        is_available = can_start & features.is_unique
        is_available[used_indices] = False
        for index in np.flatnonzero(is_available).tolist():
            is_high_score = features.is_high_score[index]
            if not is_high_score and len(used_indices) >= capacity:
                continue
            if self._is_duplicate(index, used_indices, features, frame.image.size):
                continue
            used_indices.append(index)
            if (track := matches.get(index)) is None:
                row, histogram = _get_row(detections, index), features.histograms[index]
                track = Track(*row, histogram, frame, detections.label_map, params)
                self._velocity_prior.initialize_velocity(track)
                self.tracks.append(track)
            if is_high_score:
                track.state = TrackState.TENTATIVE

    def _is_duplicate(
        self, index: int, other_indices: list[int], features: DetectionFeatures, frame_size: Size
    ) -> bool:
        """Models detect one object twice, especially if the frame's border truncates it."""
        ious, groups, boxes = features.ious[index], features.groups, features.detections.boxes
        others = np.array(other_indices, int)
        others = others[(ious[others] > 0) & (groups[others] == groups[index])]
        if not len(others):
            return False
        params, box = self.params.association, boxes[index]
        is_truncated = is_at_border(tuple(box.tolist()), frame_size, self.params.border)
        overlap = compute_intersection_areas(boxes[others], box).max()
        is_contained = overlap > params.min_containment * compute_areas(box)
        # A low-score box inside another is a part, such as a truck's cab.
        is_part = is_contained and (is_truncated or not features.is_high_score[index])
        return bool(is_part or ious[others].max() > params.duplicate_iou)

    def _should_confirm(self, track: Track, min_score: float) -> bool:
        params = self.params
        scores = [score for score in track.tentative_scores if score >= min_score]
        fast_score = min(
            min_score + params.fast_confirmation_margin, params.max_fast_confirmation_score
        )
        if (
            len(scores) >= params.fast_confirmation_count
            and sum(scores) / len(scores) >= fast_score
        ):
            return True
        if len(track.tentative_scores) >= params.moving_confirmation_count:
            start, end = get_centers(np.array([track.history[0].box, track.box]))
            if math.dist(start, end) >= params.moving_confirmation_distance * track.kalman.size:
                return True
        age_seconds = track.last_seen_time - track.start_time
        return len(scores) >= params.confirmation_count and (
            age_seconds >= params.confirmation_seconds
        )

    def _has_ended(self, track: Track, frame_size: Size) -> bool:
        params, kalman = self.params, track.kalman
        if not track.is_confirmed:
            return (
                track.time_since_update > params.tentative_timeout_seconds
                or len(track.tentative_scores) > params.max_tentative_detections
            )
        if track.is_detected:
            return False
        # An object that has left must end early, or the next one to enter could continue its track.
        if not (0 < kalman.x < frame_size.width and 0 < kalman.y < frame_size.height):
            is_fast = kalman.relative_speed > params.border.fast_exit_speed
            return is_fast or track.time_since_update > params.border.outside_timeout_seconds
        timeout_seconds = params.timeout_seconds
        if track.is_stationary:
            extended_seconds = compute_stationary_timeout(track, params.stationary)
            timeout_seconds = max(timeout_seconds, extended_seconds)
        # A near object that moves away keeps its top outside the frame, without leaving the view.
        elif track.exit and track.exit.side is not Side.TOP:
            timeout_seconds = min(timeout_seconds, params.border.exit_timeout_seconds)
        return track.time_since_update > timeout_seconds


def _get_row(detections: Detections, index: int) -> tuple[Box, float, int]:
    box = tuple(detections.boxes[index].tolist())
    return box, float(detections.scores[index]), int(detections.class_ids[index])
