"""Learns how objects move at each position in one camera's view.

A new track has no velocity, so at a low frame rate its second detection is ambiguous. On a road
or a path, earlier tracks show where to expect it.
"""

import math

import numpy as np

from edged.tracking.kalman import convert_to_xywh
from edged.tracking.params import VelocityPriorParams
from edged.tracking.track import Track


class VelocityPrior:
    """A kernel estimate over the latest large steps of confirmed tracks."""

    def __init__(self, params: VelocityPriorParams) -> None:
        self._params = params
        # Rows of x, y and size in pixels, the velocity in sizes per second, and the growth rate.
        self._samples = np.empty((params.max_sample_count, 6))
        self._sample_count = 0

    def add_step(self, track: Track) -> None:
        """Record the step between the track's last two detections."""
        if len(track.history) < 2:
            return
        start, end = track.history[-2], track.history[-1]
        x, y, width, height = convert_to_xywh(start.box)
        end_x, end_y, end_width, end_height = convert_to_xywh(end.box)
        size, end_size = math.sqrt(width * height), math.sqrt(end_width * end_height)
        dx, dy, seconds = end_x - x, end_y - y, end.monotonic_time - start.monotonic_time
        is_large = math.hypot(dx, dy) >= self._params.min_step * size
        if is_large and 0 < seconds <= self._params.max_step_seconds:
            # Under perspective, dividing by the final size gives the rates at the step's start.
            rates = np.divide((dx, dy, end_size - size), end_size * seconds)
            self._samples[self._sample_count % len(self._samples)] = x, y, size, *rates
            self._sample_count += 1

    def initialize_velocity(self, track: Track) -> None:
        """Give a new track the mean velocity of nearby steps, with their variance."""
        params, kalman, samples = self._params, track.kalman, self._samples[: self._sample_count]
        if not len(samples):
            return
        distances = np.hypot(samples[:, 0] - kalman.x, samples[:, 1] - kalman.y) / kalman.size
        size_errors = np.log(samples[:, 2] / kalman.size) / params.log_size_std
        weights = np.exp(-((distances / params.distance_std) ** 2 + size_errors**2) / 2)
        # The filter's own prior, zero velocity, counts as `default_weight` samples.
        total_weight = weights.sum() + params.default_weight
        mean = weights @ samples[:, 3:] / total_weight
        spread = weights @ ((samples[:, 3:5] - mean[:2]) ** 2).mean(axis=1)
        variance = (spread + params.default_weight * kalman.velocity_variance) / total_weight
        variance += params.min_speed_std**2 + params.relative_speed_std**2 * (mean[:2] @ mean[:2])
        vx, vy, growth_rate = mean.tolist()
        kalman.set_velocity(vx * kalman.size, vy * kalman.size, growth_rate, float(variance))
