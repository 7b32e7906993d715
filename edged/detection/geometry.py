"""Operations on (n, 4) xyxy boxes that the ROI modules share."""

import numpy as np

from edged.core.boxes import compute_areas, compute_intersection_areas, compute_iou, get_sizes
from edged.core.types import Array

OUTWARD = np.array([-1, -1, 1, 1])


def compute_object_sizes(boxes: Array) -> Array:
    """Return the (n,) square roots of the areas, at least one pixel each."""
    return np.asarray(np.sqrt(np.maximum(compute_areas(boxes), 1)))


def pad_boxes(boxes: Array, ratio: float, margin_px: Array | float = 0) -> Array:
    """Move each side outward by `ratio` of the box's width or height, plus `margin_px`."""
    margins = ratio * get_sizes(boxes) + np.reshape(margin_px, (-1, 1))
    return np.concatenate([boxes[:, :2] - margins, boxes[:, 2:] + margins], axis=1)


def has_overlap(boxes: Array, others: Array) -> Array:
    """Return whether each of `boxes` overlaps any of `others`."""
    return np.asarray(compute_intersection_areas(boxes[:, None], others).any(axis=1))


def has_match(boxes: Array, others: Array, min_iou: float) -> Array:
    """Return whether each of `boxes` has an IoU above `min_iou` with any of `others`."""
    return np.asarray((compute_iou(boxes[:, None], others) > min_iou).any(axis=1))


def compute_coverage(boxes: Array, others: Array) -> Array:
    """Return (n, m): the fraction of each of `boxes` that is inside each of `others`."""
    areas = np.maximum(compute_areas(boxes), 1e-9)[:, None]
    return np.asarray(compute_intersection_areas(boxes[:, None], others) / areas)
