"""Merges detections from passes at different scales with those from earlier frames."""

from typing import NamedTuple

import numpy as np

from edged.core.boxes import (
    compute_iou,
    is_truncated_by_region,
)
from edged.core.detections import Detections, concatenate_detections
from edged.core.types import Array
from edged.detection.detector import RegionDetections
from edged.detection.geometry import compute_coverage, has_overlap
from edged.detection.roi_planner import RoiPlanner

_TRUNCATION_MARGIN_PX = 2  # model input pixels
_MERGE_IOU_THRESHOLD = 0.5
_COVERAGE_THRESHOLD = 0.7  # a box of which another covers this fraction is a part of it
_FRAGMENT_SCALE_RATIO = 1.5


class FollowUps(NamedTuple):
    """(n, 4) boxes of detections that need another inference."""

    truncated_boxes: Array  # larger than their ROI
    unresolved_boxes: Array  # too small for their ROI's scale


class DetectionCache:
    """The latest detection of each object in a camera's view."""

    def __init__(self, planner: RoiPlanner, min_object_score: float) -> None:
        """A detection below `min_object_score` is kept, but never causes an inference."""
        self._planner, self._min_object_score = planner, min_object_score
        self.detections = Detections.create_empty()  # by descending score
        self._scales: Array = np.empty(0)  # at which each was detected

    @property
    def objects(self) -> Detections:
        """The detections that are likely to be objects."""
        return self.detections[self.detections.scores >= self._min_object_score]

    def merge_detections(
        self, result: RegionDetections, seed_boxes: Array, changed_boxes: Array
    ) -> FollowUps:
        """Replace the entries that `result` supersedes.

        Only detections that overlap `seed_boxes` count; the rest of an ROI is context. Entries
        that overlap `changed_boxes` are obsolete, even if no ROI resolves them.
        """
        detections, rois, roi_scales = result.detections, result.rois, result.scales
        boxes, scales = detections.boxes, roi_scales[result.roi_indices]
        is_truncated = is_truncated_by_region(
            boxes,
            rois[result.roi_indices],
            self._planner.frame_size,
            _TRUNCATION_MARGIN_PX / scales[:, None],
        )
        is_relevant = has_overlap(boxes, seed_boxes)
        new_rows = np.flatnonzero(is_relevant & ~is_truncated)

        cached = self.detections
        is_visible = compute_coverage(cached.boxes, rois) > 0.99
        is_visible &= self._planner.is_resolved(cached.boxes[:, None], roi_scales)
        is_low_score = cached.scores < self._min_object_score
        is_obsolete = (is_visible.any(axis=1) | is_low_score) & has_overlap(
            cached.boxes, seed_boxes
        )
        is_obsolete |= has_overlap(cached.boxes, changed_boxes)
        old_rows = np.flatnonzero(~is_obsolete)

        candidates = concatenate_detections([detections[new_rows], cached[old_rows]])
        candidate_scales = np.concatenate([scales[new_rows], self._scales[old_rows]])
        sources = np.concatenate([result.roi_indices[new_rows], np.full(len(old_rows), -1)])
        is_resolved = self._planner.is_resolved(candidates.boxes, candidate_scales)
        rows = self._suppress_duplicates(candidates, candidate_scales, sources, is_resolved)
        self.detections, self._scales = candidates[rows], candidate_scales[rows]

        # An ROI's edge may truncate a neighbor that is complete elsewhere.
        truncated = boxes[
            is_relevant & is_truncated & (detections.scores >= self._min_object_score)
        ]
        coverage = compute_coverage(truncated, self.objects.boxes).max(axis=1, initial=0)
        is_unresolved = (~is_resolved & (sources >= 0))[rows]
        is_unresolved &= self.detections.scores >= self._min_object_score
        return FollowUps(
            truncated[coverage < _COVERAGE_THRESHOLD], self.detections.boxes[is_unresolved]
        )

    def _suppress_duplicates(
        self, detections: Detections, scales: Array, sources: Array, is_resolved: Array
    ) -> Array:
        """Return the rows to keep, by descending score. `sources` is each one's ROI, or -1."""
        boxes, scores = detections.boxes, detections.scores
        # NMS has already run within each ROI.
        is_rival = (sources[:, None] != sources) & (
            detections.class_ids[:, None] == detections.class_ids
        )
        is_duplicate = is_rival & (compute_iou(boxes[:, None], boxes) > _MERGE_IOU_THRESHOLD)
        # A magnified part of a large object can be detected as a small object of the same class.
        is_fragment = is_rival & (compute_coverage(boxes, boxes) > _COVERAGE_THRESHOLD)
        is_fragment &= (scales[:, None] > _FRAGMENT_SCALE_RATIO * scales) & is_resolved
        is_kept = ~(is_fragment & (scores > scores[:, None])).any(axis=1)
        order = np.lexsort((-scores, sources < 0, ~is_resolved))
        for row in order[is_duplicate.any(axis=1)[order]].tolist():
            if is_kept[row]:
                is_kept[is_duplicate[row]] = False
        rows = np.flatnonzero(is_kept)
        return rows[np.argsort(-scores[rows], kind="stable")]
