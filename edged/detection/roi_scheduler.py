"""Decides which regions of a frame need inference, and keeps the detections of the others."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edged.core.boxes import compute_areas, compute_intersection_areas
from edged.core.detections import Detections
from edged.core.image import Image
from edged.core.polygons import NormalizedPolygon
from edged.core.types import Array
from edged.detection.background_scan import BackgroundScan
from edged.detection.detection_cache import DetectionCache
from edged.detection.detector import RegionDetections
from edged.detection.geometry import has_match, has_overlap, pad_boxes
from edged.detection.motion import MAX_CLUTTER_COUNT, MotionDetector
from edged.detection.motion_backoff import MotionBackoff
from edged.detection.roi_planner import (
    RoiPlan,
    RoiPlanner,
    Seeds,
    concatenate_seeds,
    is_motion_of_object,
)

FULL_FRAME_INTERVAL_SECONDS = 30.0  # for changes that stay below the motion threshold
STATIONARY_RECHECK_SECONDS = 1.0
_MAX_FOLLOW_UP_COUNT = 64
_TRUNCATED_GROWTH_RATIO = 0.5
_SAME_BOX_IOU = 0.7
_KNOWN_IOU = 0.2  # with an object's box in the previous frame
_SCENE_CHANGE_RATIO = 0.5  # of the frame's area


class TrackHints(NamedTuple):
    """Boxes of tracks, each (n, 4) in frame pixels."""

    active_boxes: Array  # all visible tracks
    stationary_boxes: Array  # those of them that do not move
    recheck_boxes: Array  # tracks that need an inference even without motion


class RoiSchedule(NamedTuple):
    """A frame's plan, and the reasons for it. Boxes are (n, 4) in frame pixels."""

    plan: RoiPlan
    seed_boxes: Array  # everything that the plan covers
    object_motion: Array  # motion of known objects
    new_motion: Array  # other motion
    recheck_boxes: Array
    object_boxes: Array  # known objects that get an ROI
    deferred_follow_ups: Seeds
    has_scan_tile: bool


class RoiScheduler:
    """The state of one camera at one frame size.

    In order of priority, a frame's seeds are known objects that moved or need a recheck, other
    motion, follow-ups of the last inference, and a tile of the background scan.
    """

    def __init__(
        self,
        planner: RoiPlanner,
        masks: Sequence[NormalizedPolygon],
        min_object_score: float,
        model_side_px: int,
    ) -> None:
        self.planner, self._min_object_score = planner, min_object_score
        self.cache = DetectionCache(planner, min_object_score)
        self._motion_detector = MotionDetector(planner.frame_size, masks)
        self._backoff = MotionBackoff(planner.frame_size)
        self._scan = BackgroundScan(planner.frame_size, planner.frame_scale, model_side_px)
        self._follow_ups, self._full_frame = Seeds(), np.array([[0, 0, *planner.frame_size]])
        self._next_full_frame_time = self._next_stationary_check_time = -math.inf

    def schedule_inference(
        self, image: Image, tone_gain: float, hints: TrackHints, now: float
    ) -> RoiSchedule | None:
        """Return the inference that `image` needs, if any. Pass its result to `record_result`."""
        object_boxes, object_scores = self._list_known_objects(hints.active_boxes)
        motion = self._motion_detector.detect_motion(image, tone_gain, object_boxes)
        motion = self._defer_stationary_motion(motion, hints.stationary_boxes, now)
        is_full_frame_due = now >= self._next_full_frame_time
        scan_tile = Seeds() if is_full_frame_due else self._scan.get_due_tile(now)
        other_boxes = hints.recheck_boxes, self._follow_ups.boxes, scan_tile.boxes
        is_due = is_full_frame_due or any(map(len, other_boxes))
        if not is_due and not len(motion):
            return None

        planner, cell_size_px = self.planner, self._motion_detector.cell_size_px
        objects = planner.create_object_seeds(object_boxes, object_scores)
        scales = planner.assign_motion_scales(motion, objects, 2 * cell_size_px)
        object_motion = motion[scales > 0]
        new_motion = self._backoff.select_due_boxes(motion[scales == 0], now)
        if not (is_due or len(object_motion) or len(new_motion)):
            return None

        recheck_boxes = hints.recheck_boxes
        motion_probes = planner.create_motion_probes(new_motion, objects)
        changed_boxes = np.concatenate([object_motion, new_motion, recheck_boxes])
        objects = concatenate_seeds(
            objects.select_rows(has_overlap(objects.boxes, changed_boxes)),
            planner.create_object_seeds(recheck_boxes),
        )
        undilated = Seeds(pad_boxes(object_motion, 0, -cell_size_px), scales[scales > 0])
        is_moving = ~has_match(hints.active_boxes, hints.stationary_boxes, _SAME_BOX_IOU)
        required = concatenate_seeds(
            objects, planner.create_object_motion_seeds(undilated, hints.active_boxes[is_moving])
        )
        probes = concatenate_seeds(motion_probes, self._follow_ups, scan_tile)
        plan = planner.plan_rois(required, probes, len(new_motion), is_full_frame_due)
        is_motion_served, is_follow_up_served, is_tile_served = np.split(
            plan.is_probe_served, np.cumsum([len(new_motion), len(self._follow_ups.boxes)])
        )
        return RoiSchedule(
            plan,
            np.concatenate([required.boxes, probes.boxes[plan.is_probe_served]]),
            object_motion,
            new_motion[is_motion_served],  # the rest stays in the next frame's difference
            recheck_boxes,
            objects.boxes,
            self._follow_ups.select_rows(~is_follow_up_served),
            bool(is_tile_served.any()),
        )

    def record_result(self, schedule: RoiSchedule, result: RegionDetections, now: float) -> None:
        """Update the cache with `result`, which contains only reported labels."""
        planner, seed_boxes = self.planner, schedule.seed_boxes
        if schedule.plan.has_full_frame:
            seed_boxes = self._full_frame
            self._next_full_frame_time = now + FULL_FRAME_INTERVAL_SECONDS
        if schedule.has_scan_tile:
            self._scan.advance_tile(now)
        changed_ratio = compute_areas(schedule.new_motion).sum() / math.prod(planner.frame_size)
        if changed_ratio > _SCENE_CHANGE_RATIO:
            self._scan.request_rescan(now)

        motion = np.concatenate([schedule.object_motion, schedule.new_motion])
        self._motion_detector.update_reference(
            seed_boxes if schedule.plan.has_full_frame else motion
        )
        self._update_backoff(schedule, result.detections, now)

        changed_boxes = np.concatenate([motion, schedule.recheck_boxes])
        truncated_boxes, unresolved_boxes = self.cache.merge_detections(
            result, seed_boxes, changed_boxes
        )
        # A known object is unresolved only if the budget reduced its scale, as it would again.
        is_known = has_match(unresolved_boxes, schedule.object_boxes, _KNOWN_IOU)
        self._follow_ups = concatenate_seeds(
            planner.create_probes(pad_boxes(truncated_boxes, _TRUNCATED_GROWTH_RATIO)),
            planner.create_object_seeds(unresolved_boxes[~is_known]),
            schedule.deferred_follow_ups,
        ).select_rows(slice(_MAX_FOLLOW_UP_COUNT))

    def _update_backoff(self, schedule: RoiSchedule, detections: Detections, now: float) -> None:
        """New motion is a hit if it has yielded a new object, and a miss if it is near none."""
        objects = detections.boxes[detections.scores >= self._min_object_score]
        is_hit = is_motion_of_object(
            schedule.new_motion, objects[~has_match(objects, schedule.object_boxes, _KNOWN_IOU)]
        )
        misses = schedule.new_motion[~is_motion_of_object(schedule.new_motion, objects)]
        if schedule.plan.has_full_frame and len(misses) > MAX_CLUTTER_COUNT:
            misses = self._full_frame  # rain falls on other cells in each frame
        else:
            self._backoff.record_hits(schedule.new_motion[is_hit])
        self._backoff.record_misses(misses, now)

    def _list_known_objects(self, active_boxes: Array) -> tuple[Array, Array]:
        """Return the boxes and scores of the cached objects, and of tracks without a detection."""
        cached = self.cache.objects
        if not len(active_boxes):
            return cached.boxes, cached.scores
        missed_boxes = active_boxes[~has_match(active_boxes, cached.boxes, _SAME_BOX_IOU)]
        scores = np.concatenate([cached.scores, np.zeros(len(missed_boxes))])
        return np.concatenate([cached.boxes, missed_boxes]), scores

    def _defer_stationary_motion(self, motion: Array, stationary_boxes: Array, now: float) -> Array:
        """Drop minor motion inside stationary boxes: an arrival or exit also moves outside them."""
        if not len(motion) or not len(stationary_boxes):
            return motion
        if now >= self._next_stationary_check_time:
            self._next_stationary_check_time = now + STATIONARY_RECHECK_SECONDS
            return motion
        padded = pad_boxes(stationary_boxes, 0.05, 2 * self._motion_detector.cell_size_px)
        overlaps = compute_intersection_areas(motion[:, None], padded)
        is_inside = overlaps > 0.999 * compute_areas(motion)[:, None]
        # If most of the box has changed, the object itself may have left.
        is_minor = is_inside & (overlaps < 0.5 * compute_areas(padded))
        return motion[~is_minor.any(axis=1)]
