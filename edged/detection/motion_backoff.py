"""Delays inference on motion that keeps yielding no object, such as foliage, rain or a clock."""

import math

import numpy as np

from edged.core.boxes import compute_areas
from edged.core.image import limit_size
from edged.core.types import Array, Size
from edged.detection.geometry import OUTWARD

_GRID_SIDE_CELLS = 48
_DELAY_SECONDS_PER_MISS = 0.05
MAX_DELAY_SECONDS = 2.0
MAX_LARGE_BOX_DELAY_SECONDS = 1.0  # a near object can cross the frame in little more
_LARGE_BOX_RATIO = 0.1  # of the frame's area
_DECAY_SECONDS = 60.0  # the time constant of the miss counts


class MotionBackoff:
    """Counts, for each cell of a coarse grid, the inferences that detected nothing there."""

    def __init__(self, frame_size: Size) -> None:
        grid_size = limit_size(frame_size, _GRID_SIDE_CELLS)
        self._grid_scale = np.tile(np.divide(grid_size, frame_size), 2)
        self._miss_counts = np.zeros(grid_size[::-1])
        self._miss_times = np.full(grid_size[::-1], -math.inf)
        self._due_times = self._miss_times.copy()

    def select_due_boxes(self, boxes: Array, now: float) -> Array:
        """Return the rows of `boxes` that are due, sorted by due time and then descending area.

        A box's least delayed cell decides, so motion that reaches a new cell is due at once.
        """
        due_times = np.array([self._due_times[cells].min() for cells in self._list_cells(boxes)])
        waits = np.maximum(due_times - now, -_DECAY_SECONDS)
        order = np.lexsort((-compute_areas(boxes), waits))
        return np.asarray(boxes[order[waits[order] <= 0]])

    def record_misses(self, boxes: Array, now: float) -> None:
        """Lengthen the delay in and around (n, 4) `boxes`."""
        for cells in self._list_cells(boxes, margin_cells=0.5):
            elapsed_seconds = now - self._miss_times[cells]
            self._miss_counts[cells] *= np.exp(-elapsed_seconds / _DECAY_SECONDS)
            self._miss_counts[cells] += elapsed_seconds > 0
            self._miss_times[cells] = now
            is_large = elapsed_seconds.size > _LARGE_BOX_RATIO * self._miss_times.size
            max_delay = MAX_LARGE_BOX_DELAY_SECONDS if is_large else MAX_DELAY_SECONDS
            delays = np.minimum(self._miss_counts[cells] * _DELAY_SECONDS_PER_MISS, max_delay)
            self._due_times[cells] = now + delays

    def record_hits(self, boxes: Array) -> None:
        """Remove the delay in (n, 4) `boxes`."""
        for cells in self._list_cells(boxes):
            self._miss_times[cells] = self._due_times[cells] = -math.inf

    def _list_cells(self, boxes: Array, margin_cells: float = 0) -> list[tuple[slice, slice]]:
        cells = boxes * self._grid_scale + margin_cells * OUTWARD
        return [
            (slice(int(top), math.ceil(bottom)), slice(int(left), math.ceil(right)))
            for left, top, right, bottom in cells.clip(0).tolist()
        ]
