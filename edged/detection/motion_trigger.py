"""Decides from a camera's substream whether its main stream must be decoded."""

import math
from collections import deque

import cv2
import numpy as np

from edged.config.camera import CameraConfig
from edged.core.boxes import compute_areas, compute_intersection_areas
from edged.core.frame import Frame
from edged.core.types import Array, Size
from edged.detection.motion import MotionDetector
from edged.detection.tone_mapping import ToneMapper

_GRID = Size(32, 18)
_NEIGHBORHOOD = np.ones((3, 3), np.uint8)
_MOTION_CELL_SIZE_PX = 4  # averages out most of a substream's compression artifacts
_EXPOSURE_INTERVAL_SECONDS = 1
# An artifact changes at a keyframe and as it is refined, whereas an object keeps changing.
_MAX_ARTIFACT_AREA = 0.01  # of the frame
_MIN_REPEAT_COUNT = 4
_MAX_REPEAT_GAP_SECONDS = 0.55
_PERSISTENT_SECONDS = 10  # of motion in a cell, after which it counts as background
_MAX_GAP_SECONDS = 2.5  # within one run of motion
_MAX_BACKGROUND_FRACTION = 0.05  # of the cells; more, as in rain, could hide an object


class MotionTrigger:
    """Ignores masks, compression artifacts, and small regions that keep moving with no object."""

    def __init__(self, config: CameraConfig) -> None:
        self._masks = config.masks
        self._tone_mapper, self._exposure_time = ToneMapper(), -math.inf
        self._size: Size | None = None
        self._recent_blobs: deque[tuple[float, Array, Array]] = deque()  # time, boxes, repeats
        # Each is (rows, columns), by grid cell.
        self._first_motion_times = np.zeros(_GRID[::-1])  # of the current run of motion
        self._last_motion_times = np.full(_GRID[::-1], -math.inf)

    def detect_motion(self, frame: Frame) -> bool:
        """Return whether `frame` has motion that could be an object."""
        size, now = frame.image.size, frame.monotonic_time
        if is_first_frame := size != self._size:
            self._size = size
            self._detector = MotionDetector(size, self._masks, _MOTION_CELL_SIZE_PX)
        if now - self._exposure_time >= _EXPOSURE_INTERVAL_SECONDS:
            self._exposure_time = now
            self._tone_mapper.map_image(frame.image, now)
        # Within object boxes, blobs are neither suppressed as clutter nor grown by hysteresis.
        full_frame = np.array([[0, 0, *size]])
        boxes = self._detector.detect_motion(frame.image, self._tone_mapper.gain, full_frame)
        if not len(boxes):
            return is_first_frame
        self._detector.update_reference(boxes)
        is_moving = _mark_cells(self._remove_artifacts(boxes, size, now), size)
        self._first_motion_times[is_moving & (now - self._last_motion_times > _MAX_GAP_SECONDS)] = (
            now
        )
        self._last_motion_times[is_moving] = now
        return bool((is_moving & ~self._find_background(now)).any())

    def record_objects(self, frame: Frame, boxes: Array) -> None:
        """Keep the motion in (n, 4) `boxes`, the objects in `frame`, from becoming background."""
        self._first_motion_times[_mark_cells(boxes, frame.image.size)] = frame.monotonic_time

    def _remove_artifacts(self, boxes: Array, size: Size, now: float) -> Array:
        """Return the boxes that are large, or that continue a chain of overlapping boxes."""
        repeat_counts = np.ones(len(boxes), int)
        while self._recent_blobs and now - self._recent_blobs[0][0] > _MAX_REPEAT_GAP_SECONDS:
            self._recent_blobs.popleft()
        for _, earlier_boxes, earlier_counts in self._recent_blobs:
            is_overlapping = compute_intersection_areas(boxes[:, None], earlier_boxes) > 0
            repeat_counts = np.maximum(repeat_counts, (is_overlapping * earlier_counts).max(1) + 1)
        self._recent_blobs.append((now, boxes, repeat_counts))
        is_large = compute_areas(boxes) > _MAX_ARTIFACT_AREA * size.width * size.height
        return np.asarray(boxes[is_large | (repeat_counts >= _MIN_REPEAT_COUNT)])

    def _find_background(self, now: float) -> Array:
        """Return the cells of persistent motion, such as a flag's, and their neighbors."""
        is_persistent = now - self._first_motion_times > _PERSISTENT_SECONDS
        is_persistent &= now - self._last_motion_times <= _MAX_GAP_SECONDS
        if is_persistent.mean() > _MAX_BACKGROUND_FRACTION:
            return np.zeros_like(is_persistent)
        return np.asarray(cv2.dilate(is_persistent.astype(np.uint8), _NEIGHBORHOOD) > 0)


def _mark_cells(boxes: Array, frame_size: Size) -> Array:
    """Return a (rows, columns) bool array of the cells that (n, 4) `boxes` overlap."""
    is_marked = np.zeros(_GRID[::-1], bool)
    cell_boxes = (boxes * np.tile(np.divide(_GRID, frame_size), 2)).clip(0)
    for left, top, right, bottom in cell_boxes.tolist():
        is_marked[int(top) : math.ceil(bottom), int(left) : math.ceil(right)] = True
    return is_marked
