"""Raises the brightness and contrast of underexposed frames."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from edged.core.image import Image
from edged.core.types import Array, PixelBox, Size

# The 90th percentile measures exposure, since lamps and headlights saturate the top few percent.
_PERCENTILES = np.array([0.01, 0.9, 0.99])
_DARK_LEVEL, _NORMAL_LEVEL = 48, 96  # of the 90th percentile: full strength, and none
_MIN_RANGE_LEVELS = 16  # limits the amplification of noise
_MAX_HIGHLIGHT_RATIO = 6  # limits the white point, in distances from black to the 90th percentile
_LOG_CURVE_GAIN = 4
_MIN_BLUR_SIGMA_PX, _MAX_BLUR_SIGMA_PX = 0.3, 0.7  # less than the minimum has no effect
_FULL_BLUR_GAIN = 12
_SMOOTHING_SECONDS = 2.0
_NORMAL_INTERVAL_SECONDS = 0.5  # between measurements while the exposure is normal
_STEP_RATIO = 1.5  # a larger change of exposure, such as a light switch, applies immediately
_SAMPLE_SIZE = Size(64, 48)
_LEVELS = np.arange(256)


@dataclass(frozen=True)
class ToneMappedImage:
    """An `Image` whose RGB values pass through a lookup table."""

    image: Image
    lookup_table: Array  # (256,) uint8
    blur_sigma_px: float = 0  # in source pixels; suppresses the noise that the table amplifies

    @property
    def size(self) -> Size:
        return self.image.size

    def to_rgb(self, size: Size) -> Array:
        return self._map_pixels(self.image.to_rgb(size), size.width / self.size.width)

    def crop_rgb(self, box: PixelBox, size: Size) -> Array:
        return self._map_pixels(self.image.crop_rgb(box, size), size.width / (box[2] - box[0]))

    def to_gray(self, size: Size) -> Array:
        """Return the source's own levels, so that a change of the table is never motion."""
        return self.image.to_gray(size)

    def _map_pixels(self, rgb: Array, scale: float) -> Array:
        rgb, sigma_px = cv2.LUT(rgb, self.lookup_table), self.blur_sigma_px * scale
        return cv2.GaussianBlur(rgb, (0, 0), sigma_px) if sigma_px > _MIN_BLUR_SIGMA_PX else rgb


class ToneMapper:
    """Adapts a tone curve to one camera's exposure over time."""

    def __init__(self) -> None:
        self.strength = 0.0  # from 0, for a normally exposed frame, to 1
        self.gain = 1.0  # the curve's mean slope below the 90th percentile
        self._levels = np.zeros(len(_PERCENTILES))
        self._last_time = -math.inf

    def map_image(self, image: Image, monotonic_time: float) -> Image:
        """Return `image` tone-mapped, or itself if it is normally exposed."""
        if not self.strength and 0 <= monotonic_time - self._last_time < _NORMAL_INTERVAL_SECONDS:
            return image
        black, exposure, white = self._update_levels(image, monotonic_time)
        self.strength = min(max(_NORMAL_LEVEL - exposure, 0) / (_NORMAL_LEVEL - _DARK_LEVEL), 1)
        if not self.strength:
            self.gain = 1.0
            return image
        span = max(min(white - black, _MAX_HIGHLIGHT_RATIO * (exposure - black)), _MIN_RANGE_LEVELS)
        normalized = ((_LEVELS - black) / span).clip(0, 1)
        curve = 255 * np.log1p(_LOG_CURVE_GAIN * normalized) / math.log1p(_LOG_CURVE_GAIN)
        table = _LEVELS + self.strength * (curve - _LEVELS)
        low, high = max(math.floor(black), 0), math.ceil(exposure) + 1
        self.gain = max(float(table[high] - table[low]) / (high - low), 1.0)
        blur_sigma_px = _MAX_BLUR_SIGMA_PX * min(self.gain / _FULL_BLUR_GAIN, 1)
        return ToneMappedImage(image, table.round().astype(np.uint8), blur_sigma_px)

    def _update_levels(self, image: Image, monotonic_time: float) -> list[float]:
        """Return the smoothed `_PERCENTILES` of each pixel's brightest channel."""
        red, green, blue = cv2.split(image.to_rgb(_SAMPLE_SIZE))
        values = cv2.max(cv2.max(red, green), blue)
        histogram = cv2.calcHist([values], [0], None, [256], [0, 256])
        levels = histogram.cumsum().searchsorted(_PERCENTILES * values.size)
        weight = -math.expm1((self._last_time - monotonic_time) / _SMOOTHING_SECONDS)
        low, high = sorted([float(levels[1]), float(self._levels[1])])
        if high > _STEP_RATIO * max(low, _MIN_RANGE_LEVELS):
            weight = 1
        # A geometric mean, so that passing headlights do not drag the white point up.
        self._levels = (self._levels + 1) ** (1 - weight) * (levels + 1) ** weight - 1
        self._last_time = monotonic_time
        return list(self._levels.tolist())
