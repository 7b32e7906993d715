"""Splits a large frame into overlapping tiles, and merges their detections."""

import math
from collections.abc import Sequence
from itertools import compress

import numpy as np

from edged.core.boxes import compute_enclosing_boxes, compute_intersections, compute_iou, get_sizes
from edged.core.detections import Detections, concatenate_detections
from edged.core.types import Array, Size

_MERGE_IOU_THRESHOLD = 0.5  # measured within the intersection of the two regions
_TRUNCATION_MARGIN_RATIO = 0.01  # of a tile's side


def compute_tiles(frame_size: Size, side_px: int, overlap: float) -> Array:
    """Return (n, 4) evenly spaced tiles that overlap by at least the fraction `overlap`."""

    def compute_spans(length: int) -> list[tuple[int, int]]:
        tile_count = max(1, math.ceil((length - side_px * overlap) / (side_px * (1 - overlap))))
        starts = np.linspace(0, max(length - side_px, 0), tile_count).round().astype(int)
        return [(start, min(start + side_px, length)) for start in starts]

    x_spans, y_spans = map(compute_spans, frame_size)
    return np.array([(x0, y0, x1, y1) for y0, y1 in y_spans for x0, x1 in x_spans])


def merge_tile_detections(
    frame_size: Size,
    frame_detections: Detections,
    tiles: Array,
    tile_detections: Sequence[Detections],
) -> Detections:
    """Merge a full-frame pass with each tile's detections, which are in that tile's pixels.

    A box that no tile edge truncates is preferred. An object without one gets the enclosing box
    of its fragments.
    """
    full_frame, parts = np.array([0, 0, *frame_size]), [frame_detections, *tile_detections]
    regions = np.repeat([full_frame, *tiles], list(map(len, parts)), axis=0).astype(float)
    detections = concatenate_detections(parts)
    boxes = detections.boxes + regions[:, [0, 1, 0, 1]]
    scores, class_ids = detections.scores.copy(), detections.class_ids
    margins = np.tile(get_sizes(regions), 2) * _TRUNCATION_MARGIN_RATIO
    is_truncated = ((np.abs(boxes - regions) < margins) & (regions != full_frame)).any(axis=1)

    kept_by_class: dict[int, list[int]] = {}
    for row in np.lexsort((-scores, is_truncated)):
        kept = kept_by_class.setdefault(class_ids[row], [])
        overlaps = compute_intersections(regions[kept], regions[row])
        iou = compute_iou(*(compute_intersections(boxes[rows], overlaps) for rows in (kept, row)))
        iou[(regions[kept] == regions[row]).all(axis=1)] = 0  # NMS has run within a region
        if not kept or iou.max() < _MERGE_IOU_THRESHOLD:
            kept.append(row)
            continue
        best_row = kept[iou.argmax()]
        # This fragment may connect others whose regions do not overlap each other.
        matches = compress(kept, iou >= _MERGE_IOU_THRESHOLD)
        connected = [other for other in matches if is_truncated[other] and other != best_row]
        for fragment in (row, *connected):
            scores[best_row] = max(scores[best_row], scores[fragment])
            if is_truncated[best_row]:
                boxes[best_row] = compute_enclosing_boxes(boxes[best_row], boxes[fragment])
                regions[best_row] = compute_enclosing_boxes(regions[best_row], regions[fragment])
        kept[:] = [other for other in kept if other not in connected]
    rows = np.array([row for kept in kept_by_class.values() for row in kept], int)
    return Detections(boxes, scores, class_ids)[rows].sort_by_score()
