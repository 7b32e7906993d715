"""Stretching, flips and right-angle rotations."""

import math
from dataclasses import dataclass

import cv2

from edged.config.source import SourceConfig
from edged.core.image import Image
from edged.core.types import Array, PixelBox, Size

_ROTATE_CODES = {
    90: cv2.ROTATE_90_CLOCKWISE,
    180: cv2.ROTATE_180,
    270: cv2.ROTATE_90_COUNTERCLOCKWISE,
}


@dataclass(frozen=True)
class StretchedImage:
    """An `Image` that is presented at another `size`. Pixels are scaled once, on conversion."""

    image: Image
    size: Size

    def to_rgb(self, size: Size) -> Array:
        return self.image.to_rgb(size)

    def to_gray(self, size: Size) -> Array:
        return self.image.to_gray(size)

    def crop_rgb(self, box: PixelBox, size: Size) -> Array:
        return self.image.crop_rgb(scale_pixel_box(box, self.size, self.image.size), size)


def scale_pixel_box(box: PixelBox, size: Size, new_size: Size) -> PixelBox:
    """Map `box` from an image of `size` to one of `new_size`, rounding outward."""
    left, top, right, bottom = box
    return (
        left * new_size.width // size.width,
        top * new_size.height // size.height,
        math.ceil(right * new_size.width / size.width),
        math.ceil(bottom * new_size.height / size.height),
    )


def stretch_image(image: Image, size: Size) -> Image:
    """Return `image` presented at `size`."""
    return image if image.size == size else StretchedImage(image, size)


def apply_aspect_ratio(image: Image, aspect_ratio: float) -> Image:
    """Scale the width so that width / height is `aspect_ratio`, as video players do."""
    height = image.size.height
    return stretch_image(image, Size(max(round(height * aspect_ratio), 1), height))


@dataclass(frozen=True)
class OrientedImage:
    """An `Image` that is flipped and then rotated. Both follow scaling, to move fewer pixels."""

    image: Image
    rotation_degrees: int  # clockwise
    hflip: bool = False
    vflip: bool = False

    @property
    def size(self) -> Size:
        return self._rotate_size(self.image.size)

    def to_rgb(self, size: Size) -> Array:
        return self._orient_pixels(self.image.to_rgb(self._rotate_size(size)))

    def to_gray(self, size: Size) -> Array:
        return self._orient_pixels(self.image.to_gray(self._rotate_size(size)))

    def crop_rgb(self, box: PixelBox, size: Size) -> Array:
        (left, top, right, bottom), (width, height) = box, self.size
        for _ in range(self.rotation_degrees // 90):  # undo one clockwise quarter turn
            left, top, right, bottom = top, width - right, bottom, width - left
            width, height = height, width
        if self.hflip:
            left, right = width - right, width - left
        if self.vflip:
            top, bottom = height - bottom, height - top
        rgb = self.image.crop_rgb((left, top, right, bottom), self._rotate_size(size))
        return self._orient_pixels(rgb)

    def _rotate_size(self, size: Size) -> Size:
        return Size(size.height, size.width) if self.rotation_degrees % 180 else size

    def _orient_pixels(self, pixels: Array) -> Array:
        if self.hflip or self.vflip:
            pixels = cv2.flip(pixels, -1 if self.hflip and self.vflip else int(self.hflip))
        if self.rotation_degrees:
            pixels = cv2.rotate(pixels, _ROTATE_CODES[self.rotation_degrees])
        return pixels


def apply_orientation(image: Image, config: SourceConfig) -> Image:
    """Apply `config.aspect_ratio`, the flips and `config.rotation`, in that order and lazily."""
    if config.aspect_ratio:
        image = apply_aspect_ratio(image, config.aspect_ratio)
    if config.rotation or config.hflip or config.vflip:
        return OrientedImage(image, config.rotation, config.hflip, config.vflip)
    return image
