"""Selects the frames of one camera that are most useful for retraining."""

from collections import deque
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from edged.core.boxes import compute_iou
from edged.core.detections import Detections, concatenate_detections
from edged.core.frame import Frame
from edged.core.types import Array, Size
from edged.pipeline import FrameResult

WINDOW_SECONDS = 2  # at most one frame, that of the highest priority, is selected per window
ROUTINE_INTERVAL_SECONDS = 60  # a frame with only high-score objects needs this gap before it
_RATE_PERIOD_SECONDS = 3600
_SCORE_MARGIN = 0.15  # a score within this of `min_score` is uncertain
_LABEL_CHANGE_PRIORITY = 2.0  # relative to 1 for a score exactly at `min_score`
_MISSED_DETECTION_PRIORITY = 2.0
_SAME_OBJECT_IOU = 0.4
_DUPLICATE_IOU = 0.6
_DUPLICATE_GRAY_LEVELS = 12  # the mean absolute difference of two thumbnails
_THUMBNAIL_SIZE = Size(32, 24)
_MAX_SIGNATURES = 256


class TrainingSample(NamedTuple):
    """A frame and its model-labelled objects."""

    frame: Frame
    labels: Detections


@dataclass(frozen=True)
class _Assessment:
    sample: TrainingSample
    priority: float
    boxes: Array  # (n, 4) of the labels and the uncertain candidates
    missed_ids: frozenset[int]  # tracks without a detection at `min_score`
    detected_ids: frozenset[int]


class _Signature(NamedTuple):
    thumbnail: Array  # (height, width) uint8
    boxes: Array  # (n, 4)


class SampleSelector:
    """Prefers scores near the threshold, label changes, and detections missed inside a track.

    It holds at most two frames, and reads no clock.
    """

    def __init__(self, frames_per_hour: int) -> None:
        self._selection_times: deque[float] = deque(maxlen=frames_per_hour)
        self._signatures: deque[_Signature] = deque(maxlen=_MAX_SIGNATURES)
        self._previous: _Assessment | None = None
        self._best: tuple[_Assessment, _Signature] | None = None
        self._window_end_time = 0.0

    def select_sample(self, result: FrameResult) -> TrainingSample | None:
        """Consider `result`, and return the best earlier frame if its window has ended."""
        if result.is_final:
            return self.flush_sample()
        now = result.frame.monotonic_time
        sample = self._end_window(now) if now >= self._window_end_time else None
        times = self._selection_times
        is_rate_limited = len(times) == times.maxlen and now - times[0] < _RATE_PERIOD_SECONDS
        current = None if is_rate_limited or not result.has_inference else _assess_frame(result)
        previous, self._previous = self._previous, current
        if previous and not is_rate_limited:
            # Only a later detection shows that a missed object had not simply left.
            miss_count = len(previous.missed_ids & current.detected_ids) if current else 0
            priority = previous.priority + _MISSED_DETECTION_PRIORITY * miss_count
            self._consider_frame(replace(previous, priority=priority), now)
        return sample

    def flush_sample(self) -> TrainingSample | None:
        """Return the best frame of the open window, at the end of a stream."""
        previous, self._previous = self._previous, None
        if previous:
            self._consider_frame(previous, previous.sample.frame.monotonic_time)
        return self._end_window(self._window_end_time)

    def _consider_frame(self, assessment: _Assessment, now: float) -> None:
        if not len(assessment.boxes) or (
            self._best and self._best[0].priority >= assessment.priority
        ):
            return
        times = self._selection_times
        if not assessment.priority and times and now - times[-1] < ROUTINE_INTERVAL_SECONDS:
            return
        thumbnail = assessment.sample.frame.image.to_gray(_THUMBNAIL_SIZE)
        signature = _Signature(thumbnail, assessment.boxes)
        if not any(_is_duplicate(signature, other) for other in reversed(self._signatures)):
            if self._best is None:
                self._window_end_time = now + WINDOW_SECONDS
            self._best = assessment, signature

    def _end_window(self, now: float) -> TrainingSample | None:
        if self._best is None:
            return None
        (assessment, signature), self._best = self._best, None
        self._signatures.append(signature)
        self._selection_times.append(now)
        return assessment.sample


def _is_duplicate(signature: _Signature, saved: _Signature) -> bool:
    """A thumbnail shows the lighting but not a small object, so the boxes must match too."""
    difference = cv2.norm(signature.thumbnail, saved.thumbnail, cv2.NORM_L1)
    if difference > _DUPLICATE_GRAY_LEVELS * saved.thumbnail.size:
        return False
    iou = compute_iou(signature.boxes[:, None], saved.boxes)
    return bool((iou.max(axis=1) >= _DUPLICATE_IOU).all())


def _assess_frame(result: FrameResult) -> _Assessment:
    detection_filter, visible = result.detection_filter, result.detections
    assert detection_filter
    candidates = detection_filter.filter_detections(
        result.candidates.sort_by_score(), result.frame.image.size, ignore_score=True
    )
    margins = candidates.scores - detection_filter.get_min_scores(candidates.class_ids)
    uncertainties = np.maximum(1 - np.abs(margins) / _SCORE_MARGIN, 0)
    accepted = candidates[margins >= 0]
    is_match = compute_iou(visible.boxes[:, None], accepted.boxes) >= _SAME_OBJECT_IOU
    is_detected = is_match.any(axis=1)
    tracker_ids, label_change_count = np.zeros(len(visible), int), 0
    if visible.tracker_ids is not None and len(accepted):
        top_class_ids = accepted.class_ids[is_match.argmax(axis=1)]
        label_change_count = int(np.sum(is_detected & (top_class_ids != visible.class_ids)))
    if visible.tracker_ids is not None:
        tracker_ids = visible.tracker_ids
    # A tracked box fills a missed detection, and a detection fills a track not yet confirmed.
    labels = concatenate_detections([visible, accepted[~is_match.any(axis=0)]])
    return _Assessment(
        sample=TrainingSample(result.frame, replace(labels, label_map=visible.label_map)),
        priority=float(uncertainties.sum() + _LABEL_CHANGE_PRIORITY * label_change_count),
        boxes=np.vstack([labels.boxes, candidates.boxes[uncertainties > 0]]),
        missed_ids=frozenset(tracker_ids[~is_detected].tolist()),
        detected_ids=frozenset(tracker_ids[is_detected].tolist()),
    )
