"""Detects the objects in one camera's frames, with inference only where it is needed."""

import math
from dataclasses import dataclass, field

import numpy as np

from edged.config.camera import CameraConfig
from edged.core.detections import Detections
from edged.core.frame import Frame
from edged.core.image import Image
from edged.core.types import Array, Size
from edged.detection.detector import Detector, RegionDetections, concatenate_region_detections
from edged.detection.filters import DetectionFilter
from edged.detection.motion import MotionDetector
from edged.detection.roi_planner import RoiPlanner, Seeds
from edged.detection.roi_scheduler import FULL_FRAME_INTERVAL_SECONDS, RoiScheduler, TrackHints
from edged.detection.tone_mapping import ToneMapper

__all__ = ["LOW_SCORE_THRESHOLD", "RoiDetector", "RoiResult", "TrackHints"]

LOW_SCORE_THRESHOLD = 0.1  # from this score up, a detection may continue a track
_BACKGROUND_RANK = 24  # plus one per high-score detection; a candidate this far down is background
_BACKGROUND_SCORE_RATIO = 1.3
_MIN_OBJECT_SCORE_RATIO = 0.5  # of min_score; a detection above it gets an ROI of its own


@dataclass(frozen=True)
class RoiResult:
    """The state of a camera's view after one frame."""

    detections: Detections  # new and cached, by descending score; filtered by label only
    rois: Array  # (n, 4) the regions on which the model ran, in frame pixels
    has_inference: bool
    image: Image  # the frame as the model received it: tone-mapped in low light
    roi_scales: Array = field(default_factory=lambda: np.empty(0))  # (n,) input px per frame px


class RoiDetector:
    """Runs a shared `Detector` for one camera. Create a new one when the config changes."""

    def __init__(
        self, detector: Detector, camera: CameraConfig, detection_filter: DetectionFilter
    ) -> None:
        self._detector, self._camera, self._filter = detector, camera, detection_filter
        min_score = detection_filter.thresholds.min_score
        self._thresholds = detection_filter.thresholds._replace(
            min_score=min(min_score, LOW_SCORE_THRESHOLD)
        )
        self._min_object_score = max(_MIN_OBJECT_SCORE_RATIO * min_score, LOW_SCORE_THRESHOLD)
        self._tone_mapper = ToneMapper()
        self._frame_size: Size | None = None

    def detect_objects(self, frame: Frame, hints: TrackHints) -> RoiResult:
        """Run inference where `frame` needs it, and return all the objects that it contains."""
        now = frame.monotonic_time
        image = self._tone_mapper.map_image(frame.image, now)
        if image.size != self._frame_size:
            self._reset_state(image.size)
        if self._scheduler:
            result = self._detect_rois(self._scheduler, image, hints, now)
        else:
            result = self._detect_unless_unchanged(image, hints, now)
        rois, scales = (result.rois, result.scales) if result else Seeds()
        return RoiResult(self._detections, rois, len(rois) > 0, image, scales)

    def _reset_state(self, frame_size: Size) -> None:
        detector, camera = self._detector, self._camera
        self._frame_size, scaled_size = frame_size, detector.get_scaled_size(frame_size)
        self._frame_scale = math.sqrt(math.prod(scaled_size) / math.prod(frame_size))
        self._detections = Detections.create_empty()
        self._scheduler: RoiScheduler | None = None
        self._motion_detector: MotionDetector | None = None  # only with `detect.tiles`
        self._next_full_frame_time = -math.inf
        if camera.skip_unchanged and camera.detect.tiles:
            self._motion_detector = MotionDetector(frame_size, camera.masks)
        elif camera.skip_unchanged:
            planner = RoiPlanner(
                frame_size,
                self._frame_scale,
                math.prod(detector.get_input_size(frame_size)),
                detector.max_roi_pixels,
            )
            self._scheduler = RoiScheduler(
                planner, camera.masks, self._min_object_score, detector.long_side
            )

    def _detect_rois(
        self, scheduler: RoiScheduler, image: Image, hints: TrackHints, now: float
    ) -> RegionDetections | None:
        scheduler.planner.darkness = self._tone_mapper.strength
        scheduler.planner.has_dynamic_shape = self._detector.pool.has_dynamic_shape
        schedule = scheduler.schedule_inference(image, self._tone_mapper.gain, hints, now)
        if schedule is None:
            return None
        parts = [self._detect_full_frame(image)] if schedule.plan.has_full_frame else []
        if len(schedule.plan.rois.boxes):
            parts.append(
                self._detector.detect_regions(image, *schedule.plan.rois, self._thresholds)
            )
        result = concatenate_region_detections(parts)
        result = result._replace(detections=self._filter.merge_classes(result.detections))
        is_kept = self._filter.is_label_reported(result.detections.class_ids)
        is_kept &= result.detections.scores >= self._estimate_score_floor(result.detections.scores)
        scheduler.record_result(schedule, result.select_rows(is_kept), now)
        self._detections = self._filter.filter_by_label(scheduler.cache.detections)
        return result

    def _estimate_score_floor(self, scores: Array) -> float:
        """Return the score below which candidates are background, at most `min_score`.

        Some models, such as SSDs, score dozens of background boxes at 0.3 in every image. Those
        would each take an ROI, and keep false tracks alive.
        """
        min_score = self._filter.thresholds.min_score
        low_scores = np.sort(scores[scores < min_score])
        rank = _BACKGROUND_RANK + len(scores) - len(low_scores)
        if len(low_scores) < rank:
            return 0
        return min(_BACKGROUND_SCORE_RATIO * float(low_scores[-rank]), min_score)

    def _detect_unless_unchanged(
        self, image: Image, hints: TrackHints, now: float
    ) -> RegionDetections | None:
        """Process the full frame, with its tiles: always, or on motion with `skip_unchanged`."""
        if self._motion_detector:
            motion = self._motion_detector.detect_motion(
                image, self._tone_mapper.gain, hints.active_boxes
            )
            if now < self._next_full_frame_time and not (len(motion) or len(hints.recheck_boxes)):
                return None
        result = self._detect_full_frame(image)
        if self._motion_detector:
            self._motion_detector.update_reference(result.rois)
        self._next_full_frame_time = now + FULL_FRAME_INTERVAL_SECONDS
        self._detections = self._filter.filter_by_label(result.detections)
        return result

    def _detect_full_frame(self, image: Image) -> RegionDetections:
        detections = self._detector.detect_frame(
            image,
            self._thresholds,
            tiles=self._camera.detect.tiles,
            prefer_throughput=bool(self._camera.fps)
            and self._detector.prefers_single_thread(image.size),
        )
        rois, scales = np.array([[0, 0, *image.size]]), np.array([self._frame_scale])
        return RegionDetections(detections, np.zeros(len(detections), int), rois, scales)
