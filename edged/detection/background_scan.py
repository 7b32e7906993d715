"""Scans a large frame tile by tile for small objects that do not move."""

import math

import numpy as np

from edged.core.types import Array, Size
from edged.detection.roi_planner import Seeds

# The scan only has to yield a low-score candidate, which a follow-up then magnifies.
SCAN_SCALE = 0.5
_MIN_MAGNIFICATION = 1.4  # over the full frame's scale; less would reveal little
_TILE_SIDE_RATIO = 0.7  # of the model's size, so that a tile fits the input with its margins
IDLE_TILE_INTERVAL_SECONDS = 30.0
MIN_RESCAN_INTERVAL_SECONDS = 60.0


class BackgroundScan:
    """Yields a tile per frame until all are done, and after that one per idle interval."""

    def __init__(self, frame_size: Size, frame_scale: float, model_side_px: int) -> None:
        self._tiles: Array = np.empty((0, 4))
        if _MIN_MAGNIFICATION * frame_scale < SCAN_SCALE:
            max_side_px = _TILE_SIDE_RATIO * model_side_px / SCAN_SCALE
            xs, ys = (
                np.linspace(0, side, math.ceil(side / max_side_px) + 1) for side in frame_size
            )
            corners = np.dstack(np.meshgrid(xs, ys))
            self._tiles = np.dstack([corners[:-1, :-1], corners[1:, 1:]]).reshape(-1, 4)
        self._tile_index, self._remaining_count = 0, len(self._tiles)
        self._last_tile_time = -math.inf
        self._last_scan_time = math.inf  # when the last complete scan ended

    def get_due_tile(self, now: float) -> Seeds:
        """Return the next tile if it is due, or else no seeds."""
        is_due = self._remaining_count or now - self._last_tile_time >= IDLE_TILE_INTERVAL_SECONDS
        if not is_due or not len(self._tiles):
            return Seeds()
        return Seeds(self._tiles[[self._tile_index]], np.array([SCAN_SCALE]))

    def advance_tile(self, now: float) -> None:
        """Record that the due tile has had its inference."""
        self._tile_index, self._last_tile_time = (self._tile_index + 1) % len(self._tiles), now
        if self._remaining_count:
            self._remaining_count -= 1
            self._last_scan_time = math.inf if self._remaining_count else now

    def request_rescan(self, now: float) -> None:
        """Scan all the tiles again after a scene change, unless a scan has ended recently."""
        if now - self._last_scan_time >= MIN_RESCAN_INTERVAL_SECONDS:
            self._remaining_count, self._last_scan_time = len(self._tiles), math.inf
