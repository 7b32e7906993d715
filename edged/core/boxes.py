"""Arithmetic on (..., 4) arrays of xyxy boxes: left, top, right, bottom.

Functions of two arrays broadcast, so `compute_iou(a[:, None], b)` compares every pair.
"""

import numpy as np

from edged.core.types import Array, Size

_MIN_UNION_AREA = 1e-9  # avoids a division by zero for two empty boxes


def get_sizes(boxes: Array) -> Array:
    """Return (..., 2) widths and heights."""
    return boxes[..., 2:] - boxes[..., :2]


def get_centers(boxes: Array) -> Array:
    """Return (..., 2) center points."""
    centers: Array = (boxes[..., :2] + boxes[..., 2:]) / 2
    return centers


def get_bottom_centers(boxes: Array) -> Array:
    """Return (..., 2) bottom-center points, which approximate the contact with the ground."""
    return np.stack([(boxes[..., 0] + boxes[..., 2]) / 2, boxes[..., 3]], axis=-1)


def compute_areas(boxes: Array) -> Array:
    """Return (...) areas. An inverted box has area 0."""
    sizes: Array = np.maximum(get_sizes(boxes), 0)
    return sizes[..., 0] * sizes[..., 1]


def compute_intersections(boxes: Array, others: Array) -> Array:
    """Return the intersection boxes, which are inverted where a pair does not overlap."""
    top_left = np.maximum(boxes[..., :2], others[..., :2])
    bottom_right = np.minimum(boxes[..., 2:], others[..., 2:])
    return np.concatenate([top_left, bottom_right], axis=-1)


def compute_enclosing_boxes(boxes: Array, others: Array) -> Array:
    """Return the smallest box that contains both boxes of each pair."""
    top_left = np.minimum(boxes[..., :2], others[..., :2])
    bottom_right = np.maximum(boxes[..., 2:], others[..., 2:])
    return np.concatenate([top_left, bottom_right], axis=-1)


def compute_intersection_areas(boxes: Array, others: Array) -> Array:
    """Return the overlap areas. For many pairs, this is several times faster than via boxes."""
    return _compute_overlaps(boxes, others, axis=0) * _compute_overlaps(boxes, others, axis=1)


def _compute_overlaps(boxes: Array, others: Array, axis: int) -> Array:
    # Without these annotations, mypy spends a minute on NumPy's overloads here.
    starts: Array = np.maximum(boxes[..., axis], others[..., axis])
    ends: Array = np.minimum(boxes[..., axis + 2], others[..., axis + 2])
    overlaps: Array = np.maximum(ends - starts, 0)
    return overlaps


def compute_iou(boxes: Array, others: Array) -> Array:
    """Return the intersection over union of each pair."""
    intersections = compute_intersection_areas(boxes, others)
    unions = compute_areas(boxes) + compute_areas(others) - intersections
    iou: Array = intersections / np.maximum(unions, _MIN_UNION_AREA)
    return iou


def clip_boxes(boxes: Array, frame_size: Size) -> Array:
    """Return `boxes` clipped to the frame."""
    clipped: Array = boxes.clip(0, [*frame_size] * 2)
    return clipped


def compute_border_distances(boxes: Array, frame_size: Size) -> Array:
    """Return (..., 4) distances from each side to the same side of the frame; negative outside."""
    far_distances: Array = np.subtract(frame_size, boxes[..., 2:])
    return np.concatenate([boxes[..., :2], far_distances], axis=-1)


def is_truncated_by_region(
    boxes: Array, regions: Array, frame_size: Size, margin_px: Array | float
) -> Array:
    """Return whether each box is within `margin_px` of a side of its region (an ROI or a tile).

    Sides on the frame's border do not count, since no larger region could show more there.
    """
    is_interior_side = compute_border_distances(regions, frame_size) > margin_px
    return np.asarray(((np.abs(boxes - regions) < margin_px) & is_interior_side).any(axis=-1))
