"""Detects motion by differencing a small grayscale image against a reference."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from edged.core.boxes import compute_areas
from edged.core.image import Image, limit_size
from edged.core.polygons import NormalizedPolygon
from edged.core.types import Array, Size
from edged.detection.geometry import compute_coverage, has_overlap, pad_boxes

_CELL_SIZE_PX = 6  # frame pixels per motion pixel; the smallest detectable object spans a few
_MIN_SIDE_CELLS, _MAX_SIDE_CELLS = 80, 480
MIN_DIFF_THRESHOLD, MAX_DIFF_THRESHOLD = 4, 25  # gray levels
_CODEC_NOISE_RANGE = (1, 2)  # gray levels that rounding and compression cause, by brightness
_CONTRAST_RATIO = 0.09  # of the mean brightness, up to _MID_GRAY
_MID_GRAY = 128
_NOISE_MULTIPLIER = 7  # times the mean absolute difference between consecutive frames
_MAX_NOISE_INCREASE = 0.1  # gray levels per frame, so that a flash does not mask later motion
_NOISE_GRID = (4, 4)
_GLOBAL_MOTION_RATIO = 0.05  # of the cells; above it, exposure change and shake are compensated
_MAX_EXPOSURE_RATIO = 2  # a larger change can reveal objects, so it counts as motion
_MIN_BLOB_AREA = 9  # cells, after dilation: one changed cell is too small to be an object
_MAX_BOX_COUNT = 100
MAX_CLUTTER_COUNT = 8  # more blobs than this outside known objects are foliage, rain or shake
_CLUTTER_THRESHOLD_RATIO = 1.5
_HYSTERESIS_RATIO = 0.5
_LARGE_OBJECT_RATIO = 0.05  # of the frame's area
_NEAR_OBJECT_RATIO = 0.2  # of a box's sides; clutter suppression spares this margin too
_KERNEL = np.ones((3, 3), np.uint8)


class MotionDetector:
    """The reference is each region as of its last inference, so slow motion accumulates."""

    def __init__(
        self,
        frame_size: Size,
        masks: Sequence[NormalizedPolygon],
        cell_size_px: int = _CELL_SIZE_PX,
    ) -> None:
        side_cells = min(max(max(frame_size) // cell_size_px, _MIN_SIDE_CELLS), _MAX_SIDE_CELLS)
        self._size = limit_size(frame_size, side_cells)
        self.cell_size_px = max(frame_size) / max(self._size)
        self._frame_scale = np.tile(np.divide(frame_size, self._size), 2)
        self._unmasked = np.full(self._size[::-1], 255, np.uint8)
        for mask in masks:
            cv2.fillPoly(self._unmasked, [np.multiply(mask, self._size).astype(np.int32)], (0,))
        self._reference: Array | None = None
        self._gray: Array | None = None
        self._noise_level = 0.0
        self._exposure_ratio = 1.0  # by which the reference has been scaled since it was taken

    def detect_motion(self, image: Image, gain: float, object_boxes: Array) -> Array:
        """Return (n, 4) boxes in frame pixels.

        `gain` is the tone curve's slope. Clutter never lowers the sensitivity in `object_boxes`.
        """
        previous, self._gray = self._gray, image.to_gray(self._size)
        if previous is None or self._reference is None:
            self._reference = self._gray.copy()
            return np.empty((0, 4))
        difference = cv2.absdiff(self._gray, self._reference)
        mean_level = cv2.mean(self._gray)[0]
        min_threshold = min(
            max(_CONTRAST_RATIO * mean_level, _CODEC_NOISE_RANGE[0]), _CODEC_NOISE_RANGE[1]
        )
        brightness = min(gain * mean_level, _MID_GRAY)
        threshold = max(_CONTRAST_RATIO * brightness, MIN_DIFF_THRESHOLD) / gain
        threshold = max(threshold, min_threshold)
        if difference.max() <= threshold:
            return np.empty((0, 4))
        noise_threshold = _NOISE_MULTIPLIER * self._estimate_noise(previous)
        threshold = min(max(threshold, noise_threshold), MAX_DIFF_THRESHOLD)
        mask = self._apply_threshold(difference, threshold)
        if cv2.countNonZero(mask) > _GLOBAL_MOTION_RATIO * mask.size:
            self._compensate_exposure()
            difference = cv2.absdiff(self._gray, self._reference)
            mask = self._apply_threshold(difference, threshold)
        object_cells = pad_boxes(object_boxes / self._frame_scale, 0, 1)
        low_threshold = max(_HYSTERESIS_RATIO * threshold, noise_threshold, min_threshold)
        other_motion = self._find_other_motion(
            mask, difference, (low_threshold, threshold), object_cells
        )
        boxes = np.concatenate([_find_extents(mask, object_cells), other_motion])
        return np.asarray(boxes * self._frame_scale)

    def _find_other_motion(
        self, mask: Array, difference: Array, thresholds: tuple[float, float], object_cells: Array
    ) -> Array:
        """Return the blobs outside known objects, which would join them into larger ones."""
        low_threshold, threshold = thresholds
        boxes = _find_blobs(mask, object_cells)
        near_cells = pad_boxes(object_cells, 0, 1)
        clutter_count = len(boxes) - np.count_nonzero(has_overlap(boxes, near_cells))
        if clutter_count > MAX_CLUTTER_COUNT:
            robust_mask = self._suppress_clutter(threshold)
            _copy_regions(mask, robust_mask, pad_boxes(object_cells, _NEAR_OBJECT_RATIO))
            boxes = _find_blobs(robust_mask, object_cells)
        elif clutter_count:
            # Hysteresis: weaker change around a blob is probably the rest of its object.
            extents = _find_blobs(self._apply_threshold(difference, low_threshold), object_cells)
            extents = extents[has_overlap(extents, boxes) & ~has_overlap(extents, near_cells)]
            is_covered = (compute_coverage(boxes, extents) == 1).any(axis=1)
            boxes = np.concatenate([extents, boxes[~is_covered]])
        if len(boxes) > _MAX_BOX_COUNT:  # one box encloses the smallest, to bound the later work
            boxes = boxes[np.argsort(-compute_areas(boxes))]
            rest = boxes[_MAX_BOX_COUNT:]
            boxes = np.vstack([boxes[:_MAX_BOX_COUNT], [*rest[:, :2].min(0), *rest[:, 2:].max(0)]])
        return boxes

    def update_reference(self, boxes: Array) -> None:
        """Copy (n, 4) `boxes` of the last image into the reference."""
        assert self._gray is not None and self._reference is not None
        _copy_regions(self._gray, self._reference, boxes / self._frame_scale)

    def _apply_threshold(self, difference: Array, threshold: float) -> Array:
        return cv2.threshold(difference, threshold, 255, cv2.THRESH_BINARY)[1] & self._unmasked

    def _suppress_clutter(self, threshold: float) -> Array:
        """Return a mask of only the strong changes.

        Foliage and camera shake shift the reference by about a cell, so a cell has changed only
        if it is outside the range of its neighborhood there.
        """
        assert self._gray is not None and self._reference is not None
        brighter = cv2.subtract(self._gray, cv2.dilate(self._reference, _KERNEL))
        darker = cv2.subtract(cv2.erode(self._reference, _KERNEL), self._gray)
        return self._apply_threshold(brighter | darker, _CLUTTER_THRESHOLD_RATIO * threshold)

    def _compensate_exposure(self) -> None:
        """Scale the reference by the median ratio of brightness, which objects do not shift."""
        assert self._gray is not None and self._reference is not None
        ratio = float(np.median((self._gray[::4, ::4] + 1.0) / (self._reference[::4, ::4] + 1.0)))
        self._exposure_ratio *= ratio
        if abs(math.log(self._exposure_ratio)) > math.log(_MAX_EXPOSURE_RATIO):
            self._exposure_ratio = 1.0
        else:
            self._reference = cv2.convertScaleAbs(self._reference, alpha=ratio)

    def _estimate_noise(self, previous: Array) -> float:
        """Return the median block's mean absolute difference, which moving objects do not raise."""
        assert self._gray is not None
        differences = cv2.absdiff(self._gray[::2], previous[::2]).astype(np.float32)
        blocks = np.sort(cv2.resize(differences, _NOISE_GRID, interpolation=cv2.INTER_AREA), None)
        median = float(blocks[len(blocks) // 2])
        self._noise_level = min(median, self._noise_level + _MAX_NOISE_INCREASE)
        return self._noise_level


def _find_blobs(mask: Array, excluded_boxes: Array) -> Array:
    """Return the (n, 4) boxes of the dilated `mask`'s components outside `excluded_boxes`."""
    mask = mask.copy()
    for region in _list_slices(excluded_boxes):
        mask[region] = 0
    contours, _ = cv2.findContours(
        cv2.dilate(mask, _KERNEL), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    rectangles = map(cv2.boundingRect, contours)
    boxes = [(x, y, x + w, y + h) for x, y, w, h in rectangles if w * h > _MIN_BLOB_AREA]
    return np.array(boxes, float).reshape(-1, 4)


def _find_extents(mask: Array, boxes: Array) -> Array:
    """Return the dilated extent of `mask` within each of `boxes`; in a large one, of each blob."""
    extents = []
    for rows, columns in _list_slices(boxes):
        region = mask[rows, columns]
        x, y, width, height = cv2.boundingRect(region)
        if width and region.size > _LARGE_OBJECT_RATIO * mask.size:
            blobs = _find_blobs(region, np.empty((0, 4))) + [columns.start, rows.start] * 2
            extents += blobs.tolist()
        elif width:
            left, top = columns.start + x, rows.start + y
            extents.append((left - 1, top - 1, left + width + 1, top + height + 1))
    return np.array(extents, float).reshape(-1, 4)


def _copy_regions(source: Array, target: Array, boxes: Array) -> None:
    for region in _list_slices(boxes):
        target[region] = source[region]


def _list_slices(boxes: Array) -> list[tuple[slice, slice]]:
    corners = boxes.round().clip(0).astype(int).tolist()
    return [(slice(top, bottom), slice(left, right)) for left, top, right, bottom in corners]
