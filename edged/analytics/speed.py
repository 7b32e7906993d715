"""Ground speed, from the homography of a camera's `ground_plane`."""

import math

import cv2
import numpy as np

from edged.config.regions import GroundPlaneConfig
from edged.core.boxes import compute_areas, compute_border_distances, get_bottom_centers
from edged.core.types import Array, Size
from edged.tracking.track import Track

_KMH_PER_METER_PER_SECOND = 3.6
_BORDER_MARGIN_RATIO = 0.005  # of the frame's longer side; a box within it is truncated
_POINT_NOISE_STD = 0.03  # of a detected bottom-center point, relative to the box size
_WINDOWS_SECONDS = (1.5, 3.0, math.inf)  # the shortest that is precise enough is used
# Limits of the standard error: a fraction of the speed, plus meters per second.
_TARGET_ERROR = (0.03, 0.15)
_MAX_ERROR = (0.15, 0.5)
_OUTLIER_STD = 2.0  # the scale of the Cauchy loss
_FIT_ITERATIONS = 4


class SpeedEstimator:
    """Fits a constant velocity to a track's recent bottom-center points on the ground."""

    def __init__(self, plane: GroundPlaneConfig, frame_size: Size) -> None:
        width, length = plane.width_meters, plane.length_meters
        image_points = np.multiply(plane.points, frame_size).astype(np.float32)
        ground_points = np.array([[0, 0], [width, 0], [width, length], [0, length]], np.float32)
        homography = cv2.getPerspectiveTransform(image_points, ground_points)
        # With this sign, the homogeneous coordinate is positive below the horizon.
        self._homography = homography * np.sign(homography[2] @ [*image_points[0], 1])
        self._frame_size = frame_size

    def estimate_speed_kmh(self, track: Track) -> float | None:
        """Return the speed up to the last detection, or None if that is too uncertain."""
        if track.is_stationary:
            return 0.0
        times, points, noise_stds = self._project_history(track)
        speed, error = 0.0, math.inf
        for window_seconds in _WINDOWS_SECONDS:
            is_recent = times >= times.max(initial=-math.inf) - window_seconds
            if len(np.unique(times[is_recent])) < 2:
                continue
            speed, error = _fit_speed(times[is_recent], points[is_recent], noise_stds[is_recent])
            if error <= _TARGET_ERROR[0] * speed + _TARGET_ERROR[1]:
                break
        if error > _MAX_ERROR[0] * speed + _MAX_ERROR[1]:
            return None
        return speed * _KMH_PER_METER_PER_SECOND

    def _project_history(self, track: Track) -> tuple[Array, Array, Array]:
        """Return the usable detections' (n,) times, (n, 2) points and (n,) noise, in meters."""
        times = np.array([point.monotonic_time for point in track.history])
        boxes = np.array([point.box for point in track.history])
        projected = np.column_stack([get_bottom_centers(boxes), np.ones(len(boxes))])
        projected = projected @ self._homography.T
        # Truncation at the left, right or bottom displaces the bottom-center point.
        distances = compute_border_distances(boxes, self._frame_size)[:, [0, 2, 3]].min(axis=1)
        is_whole = distances > _BORDER_MARGIN_RATIO * max(self._frame_size)
        is_usable = is_whole & (projected[:, 2] > 0)
        points, depths = projected[is_usable, :2], projected[is_usable, 2:]
        points = points / depths
        # The Jacobian's norm is the meters per pixel, which grows quickly toward the horizon.
        jacobians = self._homography[:2, :2] - points[:, :, None] * self._homography[2, :2]
        meters_per_px = np.linalg.norm(jacobians, ord=2, axis=(1, 2)) / depths[:, 0]
        noise_px = _POINT_NOISE_STD * np.sqrt(compute_areas(boxes[is_usable]))
        return times[is_usable], points, noise_px * meters_per_px


def _fit_speed(times: Array, points: Array, noise_stds: Array) -> tuple[float, float]:
    """Return the speed and its standard error, by iteratively reweighted least squares."""
    weights = noise_stds**-2
    for _ in range(_FIT_ITERATIONS):
        dt = times - np.average(times, weights=weights)
        offsets = points - np.average(points, axis=0, weights=weights)
        information = weights @ dt**2
        velocity = (weights * dt) @ offsets / information
        residuals = np.linalg.norm(offsets - dt[:, None] * velocity, axis=1)
        weights = 1 / (noise_stds**2 + (residuals / _OUTLIER_STD) ** 2)
    return math.hypot(*velocity), float(information**-0.5)
