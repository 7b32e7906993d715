"""A constant-velocity Kalman filter for one box, in seconds, so frame intervals may vary."""

import math

from edged.core.types import Box
from edged.tracking.params import KalmanParams

_MIN_INTERVAL_SECONDS = 1e-3  # avoids a division by zero for equal timestamps
_MAX_UNDAMPED_SECONDS = 1.0


class KalmanFilter:
    """Estimates a box's center (`x`, `y`), velocity (`vx`, `vy`), `width` and `height` in pixels.

    Variances are relative to the box size, and are shared by both axes.
    """

    def __init__(self, box: Box, params: KalmanParams) -> None:
        self._params = params
        self._measurement_variance = params.measurement_noise_std**2
        self.x, self.y, self.width, self.height = convert_to_xywh(box)
        self.vx = self.vy = 0.0
        self._position_variance = self._measurement_variance
        self.velocity_variance = params.initial_speed_std**2
        self._covariance = 0.0
        self._time_since_update = 0.0
        self._growth_rate = 0.0
        self._measured_size = self.width, self.height

    @property
    def size(self) -> float:
        """The box size in pixels: the square root of its area."""
        return math.sqrt(self.width * self.height)

    @property
    def box(self) -> Box:
        """The estimated box."""
        dx, dy = self.width / 2, self.height / 2
        return self.x - dx, self.y - dy, self.x + dx, self.y + dy

    @property
    def innovation_variance(self) -> float:
        """The variance of the next detection's center, in square pixels."""
        return (self._position_variance + self._measurement_variance) * self.width * self.height

    @property
    def variance_ratio(self) -> float:
        """The innovation variance, divided by that of an exactly known position."""
        return 1 + self._position_variance / self._measurement_variance

    @property
    def position_std(self) -> float:
        """The standard deviation of the center, relative to the box size."""
        return math.sqrt(self._position_variance)

    @property
    def relative_speed(self) -> float:
        """The speed in box sizes per second."""
        return math.hypot(self.vx, self.vy) / self.size

    @property
    def _growth_weight(self) -> float:
        """A slow object's changes of size are mostly noise and pose, not perspective."""
        return min(self.relative_speed / self._params.fast_speed, 1) ** 2

    def set_velocity(self, vx: float, vy: float, growth_rate: float, variance: float) -> None:
        """Replace the initial velocity, of zero, with a better prior."""
        self.vx, self.vy, self._growth_rate, self.velocity_variance = vx, vy, growth_rate, variance

    def predict_state(self, elapsed_seconds: float) -> None:
        """Advance the estimate by `elapsed_seconds`."""
        params = self._params
        dt, decay = elapsed_seconds, 1.0
        if self._time_since_update or elapsed_seconds > _MAX_UNDAMPED_SECONDS:
            decay = math.exp(-elapsed_seconds / params.velocity_decay_seconds)
            dt = params.velocity_decay_seconds * (1 - decay)
        # Under perspective, 1 / size is linear in time, and the velocity grows as size squared.
        growth_seconds = max(
            min(elapsed_seconds, params.max_growth_seconds - self._time_since_update), 0
        )
        shrinkage = self._growth_rate * growth_seconds * self._growth_weight
        scale = 1 / max(1 - shrinkage, 1 / params.max_growth_factor)
        self._growth_rate *= scale
        self.width, self.height = self.width * scale, self.height * scale
        self.x, self.y = self.x + self.vx * scale * dt, self.y + self.vy * scale * dt
        self.vx, self.vy = self.vx * decay * scale**2, self.vy * decay * scale**2
        speed_factor = max(1.0, self.relative_speed / params.fast_speed)
        noise = params.process_noise_std**2 * speed_factor**2 * dt
        self._position_variance += dt * (
            2 * self._covariance + dt * (self.velocity_variance + noise / 3)
        )
        self._covariance += dt * (self.velocity_variance + noise / 2)
        self.velocity_variance += noise
        self._time_since_update += elapsed_seconds

    def update_state(
        self, box: Box, measurement_weight: float = 1.0, *, is_truncated: bool = False
    ) -> None:
        """Correct the estimate with a detected `box`. A lower weight means a noisier detection.

        `is_truncated`: this box and the previous one touch the frame's border. A larger box then
        shows more of the object, which is no perspective growth.
        """
        x, y, width, height = convert_to_xywh(box)
        # Partial occlusion changes a box's size, and shifts its center by half of that change.
        size_error = max(abs(width - self.width), abs(height - self.height)) / (2 * self.size)
        noise = (self._measurement_variance + size_error**2) / measurement_weight
        variance = self._position_variance + noise
        gain, velocity_gain = self._position_variance / variance, self._covariance / variance
        dx, dy = x - self.x, y - self.y
        self.x, self.y = self.x + gain * dx, self.y + gain * dy
        self.vx, self.vy = self.vx + velocity_gain * dx, self.vy + velocity_gain * dy
        self.velocity_variance -= velocity_gain * self._covariance
        self._position_variance *= 1 - gain
        self._covariance *= 1 - gain
        self._update_size(width, height, measurement_weight, 0 if is_truncated else math.inf)
        self._time_since_update = 0.0

    def rescale_state(self, scale_x: float, scale_y: float) -> None:
        """Convert the estimate to another frame resolution."""
        self.x, self.vx, self.width = self.x * scale_x, self.vx * scale_x, self.width * scale_x
        self.y, self.vy, self.height = self.y * scale_y, self.vy * scale_y, self.height * scale_y
        self._measured_size = self._measured_size[0] * scale_x, self._measured_size[1] * scale_y

    def reset_state(self, box: Box) -> None:
        """Set the estimate to `box`, with zero velocity."""
        self.x, self.y, self.width, self.height = convert_to_xywh(box)
        self.vx = self.vy = self._covariance = self._time_since_update = 0.0
        self._position_variance = self._measurement_variance
        self.velocity_variance = self._params.process_noise_std**2

    def _update_size(
        self, width: float, height: float, measurement_weight: float, max_log_growth: float
    ) -> None:
        smoothing = 1 - math.exp(-self._time_since_update / self._params.size_smoothing_seconds)
        # Only the change common to width and height is growth; the rest is pose or occlusion.
        growth = compute_minmod(
            math.log(width / self._measured_size[0]), math.log(height / self._measured_size[1])
        )
        rate = math.expm1(min(growth, max_log_growth)) / max(
            self._time_since_update, _MIN_INTERVAL_SECONDS
        )
        limit = self._params.max_growth_rate
        self._growth_rate += smoothing * (max(min(rate, limit), -limit) - self._growth_rate)
        self._measured_size = width, height
        # Growth that was not predicted has accelerated the object too.
        surprise = compute_minmod(math.log(width / self.width), math.log(height / self.height))
        surprise = min(surprise, max_log_growth)
        acceleration = math.exp(self._params.growth_acceleration * surprise * self._growth_weight)
        self.vx, self.vy = self.vx * acceleration, self.vy * acceleration
        self.width += measurement_weight * smoothing * (width - self.width)
        self.height += measurement_weight * smoothing * (height - self.height)


def compute_minmod(first: float, second: float) -> float:
    """Return the value of smaller magnitude if both have the same sign, and otherwise 0."""
    return min(first, second, key=abs) if first * second > 0 else 0.0


def convert_to_xywh(box: Box) -> tuple[float, float, float, float]:
    """Return the center, width and height of `box`. Each side is at least one pixel."""
    left, top, right, bottom = box
    return (left + right) / 2, (top + bottom) / 2, max(right - left, 1), max(bottom - top, 1)
