"""The `Image` protocol, and operations on (height, width, 3) uint8 RGB arrays."""

from typing import Protocol

import cv2
import numpy as np

from edged.core.types import Array, PixelBox, Size


class Image(Protocol):
    """Pixels that are converted on demand, and only at the requested size."""

    @property
    def size(self) -> Size: ...

    def to_rgb(self, size: Size) -> Array:
        """Return a (height, width, 3) uint8 array. It may be cached, so do not modify it."""

    def crop_rgb(self, box: PixelBox, size: Size) -> Array:
        """Return the region `box`, which is inside the image, at `size`. Do not modify it."""

    def to_gray(self, size: Size) -> Array:
        """Return a smoothed (height, width) uint8 array, for comparison with the same source's."""


class RgbImage:
    """An `Image` backed by `rgb`, a (height, width, 3) uint8 array."""

    def __init__(self, rgb: Array) -> None:
        self.rgb, self.size = rgb, Size(rgb.shape[1], rgb.shape[0])
        self._rgb_by_size = {self.size: rgb}

    def to_rgb(self, size: Size) -> Array:
        if size not in self._rgb_by_size:
            self._rgb_by_size[size] = cv2.resize(self.rgb, size)
        return self._rgb_by_size[size]

    def crop_rgb(self, box: PixelBox, size: Size) -> Array:
        left, top, right, bottom = box
        return resize_pixels(self.rgb[top:bottom, left:right], size)

    def to_gray(self, size: Size) -> Array:
        return cv2.cvtColor(downsample_image(self.rgb, size), cv2.COLOR_RGB2GRAY)


def validate_rgb(array: Array) -> Array:
    """Return `array`, or raise ValueError unless it is a non-empty (height, width, 3) uint8."""
    array = np.asarray(array)
    if array.ndim != 3 or array.shape[2] != 3 or array.dtype != np.uint8 or not array.size:
        raise ValueError(
            f"the image has shape {array.shape} and dtype {array.dtype}; "
            "expected RGB with shape (height, width, 3) and dtype uint8."
        )
    return array


def resize_pixels(pixels: Array, size: Size) -> Array:
    """Resize bilinearly, or with antialiasing below half scale."""
    if 2 * size.width < pixels.shape[1]:
        return downsample_image(pixels, size)
    return cv2.resize(pixels, size)


def downsample_image(pixels: Array, size: Size) -> Array:
    """Average 16 samples per output pixel: nearly the noise of an area mean, but much faster."""
    double_size = cv2.resize(pixels, (2 * size.width, 2 * size.height))
    return cv2.resize(double_size, size, interpolation=cv2.INTER_AREA)


def scale_size(size: Size, scale: float) -> Size:
    """Multiply both sides by `scale`, and round each to at least one pixel."""
    return Size(*(max(1, round(side * scale)) for side in size))


def limit_size(size: Size, max_side_px: int) -> Size:
    """Scale `size` down, keeping its aspect ratio, until no side exceeds `max_side_px`."""
    return scale_size(size, min(1, max_side_px / max(size)))


def encode_jpeg(rgb: Array, quality: int = 90) -> bytes:
    """Encode `rgb` at a `quality` from 0 to 100."""
    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()
