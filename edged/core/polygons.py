"""Point-in-polygon tests for zones and masks."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from edged.core.types import Array, Size

BOUNDARY_TOLERANCE_PX = 0.01  # a point on the boundary is inside, despite rounding
NormalizedPolygon = Sequence[tuple[float, float]]  # vertices as fractions of the frame


class PolygonSet:
    """Polygons scaled to a frame's pixels."""

    def __init__(self, polygons: Sequence[NormalizedPolygon], frame_size: Size) -> None:
        self._contours = [
            (np.array(polygon, np.float32) * frame_size).astype(np.float32) for polygon in polygons
        ]
        bounds = [[*contour.min(0), *contour.max(0)] for contour in self._contours]
        self._bounds = np.array(bounds).reshape(-1, 4)

    def compute_signed_distances(
        self, points: Array, margin_px: Array | float = 0
    ) -> Iterator[tuple[int, int, float]]:
        """Yield (point index, polygon index, distance in pixels, positive inside).

        `points` is (n, 2). A pair is omitted if the point is more than `margin_px`, a scalar or
        (n,), outside the polygon's bounding box.
        """
        margins = np.reshape(margin_px, (-1, 1, 1)) + BOUNDARY_TOLERANCE_PX
        is_near = (points[:, None] >= self._bounds[:, :2] - margins) & (
            points[:, None] <= self._bounds[:, 2:] + margins
        )
        coordinates = points.tolist()
        for point_index, polygon_index in np.argwhere(is_near.all(axis=2)).tolist():
            contour, point = self._contours[polygon_index], coordinates[point_index]
            yield point_index, polygon_index, cv2.pointPolygonTest(contour, point, True)
