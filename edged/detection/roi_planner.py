"""Selects each ROI's extent and scale, within a budget of model input pixels."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edged.core.boxes import clip_boxes, compute_areas, compute_intersection_areas, get_sizes
from edged.core.types import Array, Size
from edged.detection.geometry import OUTWARD, compute_object_sizes, has_overlap, pad_boxes

# An object's size is the square root of its box's area. These are in model input pixels.
MIN_OBJECT_SIZE_PX = 40  # smaller objects are magnified to this, up to MAX_SCALE
DARK_MIN_OBJECT_SIZE_PX = 64  # in low light, each pixel has less signal
MAX_OBJECT_SIZE_PX = 88  # larger objects are reduced to this
MAX_SCALE = 1.5  # interpolation adds no detail, but gives a tiny object more cells of the model
_SCORES, _SCORE_ZOOMS = (0.5, 0.8), (1.15, 0.8)  # factors of the minimum size, interpolated
_MARGIN_PX, _MARGIN_RATIO = 8, 0.12  # around a seed, plus a fraction of its sides
_DARK_MARGIN_RATIO = 0.2  # in low light, motion covers only the lit parts of an object
_MIN_PROBE_SIDE_RATIO = 1.6  # of the minimum object size

_RESOLVED_RATIO = 0.7  # of an object's own scale; a coarser pass is no evidence about it
_FULL_FRAME_COST_RATIO = 0.75  # ROIs that cost this fraction of a full frame are replaced by one
_MERGE_COST_RATIO = 1.1  # merged ROIs may cost this much more, since they pack more tightly
_PACKING_RATIO = 0.85  # of an input's area, what ROIs typically fill
_SCALE_STEP = 0.8
_PROBE_BUDGET_RATIOS = (0.15, 0.3)  # of the budget: what probes always get, and at most
_GROUP_BUDGET_RATIO = 0.2  # of the budget, for one box of motion that may be several objects
_MAX_OBJECT_ASPECT_RATIO = 2.5
_MAX_ROI_COUNT = 32
_MAX_SEED_COUNT = 150
_MAX_WAITING_PROBE_COUNT = 12
_MIN_MAGNIFICATION = 1.2  # over the full frame's scale; a full-frame pass can replace a coarser ROI
_MAX_MOTION_SIZE_RATIO = 3  # motion that is this much larger than an object is not that object's
_OBJECT_MOTION_RATIO = 0.2  # limbs and shadows move this far outside a box, relative to its sides
_MIN_MOTION_COVERAGE = 0.3  # of a motion box, by the padded objects that explain it


class Seeds(NamedTuple):
    """Regions that need inference."""

    boxes: Array = np.empty((0, 4))  # (n, 4) in frame pixels
    scales: Array = np.empty(0)  # (n,) model input pixels per frame pixel

    def select_rows(self, rows: Array | slice) -> "Seeds":
        """Return the seeds at `rows`."""
        return Seeds(self.boxes[rows], self.scales[rows])


def concatenate_seeds(*parts: Seeds) -> Seeds:
    """Join `parts` in order."""
    return Seeds(*map(np.concatenate, zip(*parts, strict=True)))


def is_motion_of_object(motion_boxes: Array, objects: Array) -> Array:
    """Return whether each motion box overlaps an object that is not much smaller than it."""
    return np.asarray(_compute_motion_overlaps(motion_boxes, objects, 0).any(axis=1))


def _compute_motion_overlaps(motion_boxes: Array, objects: Array, margin_px: float) -> Array:
    """Return (n, m) overlap areas with the padded objects; 0 where an object is too small."""
    padded = pad_boxes(objects, _OBJECT_MOTION_RATIO, margin_px)
    max_sizes = _MAX_MOTION_SIZE_RATIO * compute_object_sizes(objects)
    is_comparable = compute_object_sizes(motion_boxes)[:, None] < max_sizes
    return np.asarray(compute_intersection_areas(motion_boxes[:, None], padded) * is_comparable)


class RoiPlan(NamedTuple):
    """The inference for one frame."""

    has_full_frame: bool
    rois: Seeds
    is_probe_served: Array  # (probe count,) False where a probe has to wait for another frame


@dataclass
class RoiPlanner:
    """The geometry of one camera's frames for one model."""

    frame_size: Size
    frame_scale: float  # of a full-frame pass
    full_frame_pixels: int  # of a full-frame pass's input
    max_roi_pixels: int  # the budget of all ROIs of a frame
    has_dynamic_shape: bool = True  # changes when an Edge TPU fails or recovers
    darkness: float = 0.0  # the strength of tone mapping, from 0 to 1

    @property
    def _min_object_size_px(self) -> float:
        return self._blend_by_darkness(MIN_OBJECT_SIZE_PX, DARK_MIN_OBJECT_SIZE_PX)

    def _blend_by_darkness(self, normal_value: float, dark_value: float) -> float:
        return normal_value + self.darkness * (dark_value - normal_value)

    def compute_scales(self, boxes: Array, zoom: Array | float = 1) -> Array:
        """Return the (n,) scales that suit objects with `boxes`; `zoom` enlarges small ones."""
        sizes = compute_object_sizes(boxes)
        scales = np.clip(
            self.frame_scale, zoom * self._min_object_size_px / sizes, MAX_OBJECT_SIZE_PX / sizes
        )
        return np.asarray(np.minimum(scales, max(self.frame_scale, MAX_SCALE)))

    def is_resolved(self, boxes: Array, scales: Array | float) -> Array:
        """Return whether a pass at `scales` is fine enough for objects with `boxes`."""
        return np.asarray(scales >= _RESOLVED_RATIO * self.compute_scales(boxes))

    def create_object_seeds(self, boxes: Array, scores: Array | float = 0) -> Seeds:
        """Return seeds for known objects. The lower an object's last score, the finer its scale."""
        return Seeds(boxes, self.compute_scales(boxes, np.interp(scores, _SCORES, _SCORE_ZOOMS)))

    def create_probes(self, boxes: Array) -> Seeds:
        """Return seeds for regions of unknown content, between the full frame's scale and 1."""
        return Seeds(boxes, self.compute_scales(boxes).clip(max=1).clip(min=self.frame_scale))

    def create_motion_probes(self, boxes: Array, objects: Seeds) -> Seeds:
        """Return probes for motion. A large box may be a group of small objects.

        That is likely if it is elongated or overlaps small known objects, so it is then magnified
        as far as its share of the budget allows.
        """
        sides = get_sizes(boxes)
        member_sides = np.minimum(sides, _MAX_OBJECT_ASPECT_RATIO * sides[:, ::-1])
        member_scales = self.compute_scales(np.hstack([np.zeros_like(sides), member_sides]))
        is_near = compute_intersection_areas(boxes[:, None], objects.boxes) > 0
        near_scales = (is_near * objects.scales).max(axis=1, initial=0)
        max_scales = math.sqrt(_GROUP_BUDGET_RATIO * self.max_roi_pixels) / compute_object_sizes(
            boxes
        )
        group_scales: Array = np.maximum(member_scales, near_scales).clip(
            max=max_scales.clip(max=1)
        )
        return Seeds(boxes, np.maximum(self.create_probes(boxes).scales, group_scales))

    def assign_motion_scales(self, motion_boxes: Array, objects: Seeds, margin_px: float) -> Array:
        """Return the (n,) scale of the objects that explain each motion box, or 0 if none does.

        A fragment of motion on a large object thus gets that object's scale, not a small one's.
        """
        if not len(objects.boxes):
            return np.zeros(len(motion_boxes))
        overlaps = _compute_motion_overlaps(motion_boxes, objects.boxes, margin_px)
        is_explained = overlaps.sum(axis=1) > _MIN_MOTION_COVERAGE * compute_areas(motion_boxes)
        scales = np.where(overlaps > 0, objects.scales, 0).max(axis=1, initial=0)
        return np.asarray(scales * is_explained)

    def create_object_motion_seeds(self, motion: Seeds, moving_boxes: Array) -> Seeds:
        """Return seeds for `motion`, which has the scales of the objects that explain it.

        Motion on a large object at rest may be another object, such as a cat on a bed. It is not
        magnified, but neither is it reduced with the large one.
        """
        own_scales = self.compute_scales(motion.boxes).clip(max=self.frame_scale)
        own_scales[has_overlap(motion.boxes, moving_boxes)] = 0
        return Seeds(motion.boxes, np.maximum(motion.scales, own_scales))

    def plan_rois(
        self, required: Seeds, probes: Seeds, motion_count: int, has_full_frame: bool
    ) -> RoiPlan:
        """Cover all of `required`, and as many of `probes`, in order, as the budget allows.

        The first `motion_count` probes are motion. If too many of those would have to wait, a
        full-frame pass serves them.
        """
        fine_rois, coarse_rois = self._fit_required_rois(required)
        probe_rois = self._pad_seeds(probes, _MIN_PROBE_SIDE_RATIO * self._min_object_size_px)
        is_probe_fine = self._is_magnified(probe_rois)
        spare_ratio = _PACKING_RATIO - _compute_pixel_counts(fine_rois).sum() / self.max_roi_pixels
        probe_budget = np.clip(spare_ratio, *_PROBE_BUDGET_RATIOS) * self.max_roi_pixels
        pixel_counts = _compute_pixel_counts(probe_rois) * is_probe_fine
        is_served = ~is_probe_fine | (pixel_counts.cumsum() - pixel_counts < probe_budget)
        fine_rois = concatenate_seeds(fine_rois, probe_rois.select_rows(is_probe_fine & is_served))
        if np.count_nonzero(~is_served[:motion_count]) > _MAX_WAITING_PROBE_COUNT:
            has_full_frame = is_served[:motion_count] = True

        coarse_rois = _merge_rois(
            concatenate_seeds(coarse_rois, probe_rois.select_rows(~is_probe_fine))
        )
        coarse_ratio = _compute_pixel_counts(coarse_rois).sum() / self.full_frame_pixels
        # A fixed input costs the same for one ROI as for the full frame, which has more context.
        is_free = not self.has_dynamic_shape and not len(fine_rois.boxes)
        if has_full_frame or is_free or coarse_ratio > _FULL_FRAME_COST_RATIO:
            return RoiPlan(True, _merge_rois(fine_rois), is_served)
        return RoiPlan(False, _merge_rois(concatenate_seeds(fine_rois, coarse_rois)), is_served)

    def _fit_required_rois(self, seeds: Seeds) -> tuple[Seeds, Seeds]:
        """Return the magnified ROIs and the others. Over budget, lower the largest scales."""
        while True:
            rois = self._pad_seeds(seeds, min_side_px=0)
            is_fine = self._is_magnified(rois)
            fine_rois = _merge_rois(rois.select_rows(is_fine))
            budget_ratio = _PACKING_RATIO - _PROBE_BUDGET_RATIOS[0]
            if _compute_pixel_counts(fine_rois).sum() <= budget_ratio * self.max_roi_pixels:
                return fine_rois, rois.select_rows(~is_fine)
            seeds = Seeds(seeds.boxes, seeds.scales.clip(max=_SCALE_STEP * seeds.scales.max()))

    def _is_magnified(self, rois: Seeds) -> Array:
        return np.asarray(rois.scales > _MIN_MAGNIFICATION * self.frame_scale)

    def _pad_seeds(self, seeds: Seeds, min_side_px: float) -> Seeds:
        boxes = pad_boxes(
            clip_boxes(seeds.boxes, self.frame_size),
            self._blend_by_darkness(_MARGIN_RATIO, _DARK_MARGIN_RATIO),
            _MARGIN_PX / seeds.scales,
        )
        shortfalls = np.maximum(min_side_px / seeds.scales[:, None] - get_sizes(boxes), 0)
        boxes = clip_boxes(boxes + np.tile(shortfalls / 2, 2) * OUTWARD, self.frame_size)
        return Seeds(boxes, seeds.scales)


def _compute_pixel_counts(rois: Seeds) -> Array:
    return np.asarray(compute_areas(rois.boxes) * rois.scales**2)


def _merge_rois(rois: Seeds) -> Seeds:
    """Replace ROIs by their enclosing box, at the larger scale, wherever that costs no more."""
    if len(rois.boxes) < 2:
        return rois
    pending = np.column_stack([*rois, _compute_pixel_counts(rois)]).tolist()
    merged: list[list[float]] = []
    while pending and len(rois.boxes) <= _MAX_SEED_COUNT:
        left, top, right, bottom, scale, pixel_count = roi = pending.pop()
        for other in merged:
            if not (left < other[2] and other[0] < right and top < other[3] and other[1] < bottom):
                continue
            x0, y0 = min(left, other[0]), min(top, other[1])
            x1, y1, max_scale = max(right, other[2]), max(bottom, other[3]), max(scale, other[4])
            merged_pixel_count = (x1 - x0) * (y1 - y0) * max_scale**2
            if merged_pixel_count <= _MERGE_COST_RATIO * (pixel_count + other[5]):
                merged.remove(other)
                pending.append([x0, y0, x1, y1, max_scale, merged_pixel_count])
                break
        else:
            merged.append(roi)
    if pending or len(merged) > _MAX_ROI_COUNT:  # margins would take most of the budget
        enclosing_box = np.hstack([rois.boxes[:, :2].min(axis=0), rois.boxes[:, 2:].max(axis=0)])
        return Seeds(enclosing_box[None], rois.scales.max(keepdims=True))
    table = np.array(merged)
    return Seeds(table[:, :4], table[:, 4])
