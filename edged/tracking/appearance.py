"""Cheap appearance descriptors: color histograms for matching, templates for stationary tracks."""

import cv2
import numpy as np

from edged.core.image import Image
from edged.core.types import Array, Box, PixelBox, Size

# A box has one histogram for each horizontal band. Its margins are left out as background.
_BAND_COUNT = 4
_HISTOGRAM_REGION = (0.25, 0.05, 0.75, 0.9)  # xyxy, as fractions of the box
_HISTOGRAM_CROP_SIZE = Size(10, 6 * _BAND_COUNT)
_LUMA_BIN_COUNT, _CHROMA_BIN_COUNT = 9, 5
_CHROMA_BIN_WIDTH = 9  # levels of Cr or Cb

_TEMPLATE_REGION = (0.1, 0.1, 0.9, 0.9)
_TEMPLATE_CROP_SIZE = Size(48, 48)
_TEMPLATE_SIZE = Size(12, 12)  # averaging the crop down to this removes sensor noise
_MIN_TEMPLATE_BRIGHTNESS = 30  # gray levels
_SATURATION_LEVEL = 240
_MAX_SATURATED_FRACTION = 0.5
_MIN_TEMPLATE_NORM = 1e-6


def _compute_bin_weights(coordinates: Array, bin_count: int) -> Array:
    """Split each value between its two nearest bins, so that noise cannot flip a flat color."""
    distances = np.abs(coordinates.clip(0, bin_count - 1)[:, None] - np.arange(bin_count))
    weights: Array = np.maximum(1 - distances, 0).astype(np.float32)
    return weights


# (256, bins) lookup tables. Dark luma bins are narrower.
_LEVELS = np.arange(256)
_LUMA_WEIGHTS = _compute_bin_weights(
    np.sqrt(_LEVELS / 255) * (_LUMA_BIN_COUNT - 1), _LUMA_BIN_COUNT
)
_CHROMA_WEIGHTS = _compute_bin_weights(
    (_LEVELS - 128) / _CHROMA_BIN_WIDTH + _CHROMA_BIN_COUNT // 2, _CHROMA_BIN_COUNT
)
# Each Cr bin is repeated and the Cb bins are tiled, so that the product is the joint weight.
_CR_WEIGHTS: Array = np.repeat(_CHROMA_WEIGHTS, _CHROMA_BIN_COUNT, axis=1)
_CB_WEIGHTS: Array = np.tile(_CHROMA_WEIGHTS, _CHROMA_BIN_COUNT)


def compute_color_histograms(image: Image, boxes: Array) -> Array:
    """Return (n, bins) unit vectors, whose dot product is the Bhattacharyya coefficient."""
    regions = _compute_regions(boxes, _HISTOGRAM_REGION, image.size)
    crops = np.concatenate([image.crop_rgb(region, _HISTOGRAM_CROP_SIZE) for region in regions])
    ycrcb: Array = cv2.cvtColor(crops, cv2.COLOR_RGB2YCrCb)
    pixels: Array = ycrcb.reshape(len(boxes) * _BAND_COUNT, -1, 3)
    luma: Array = _LUMA_WEIGHTS.take(pixels[..., 0], axis=0)
    chroma: Array = _CR_WEIGHTS.take(pixels[..., 1], axis=0)
    chroma *= _CB_WEIGHTS.take(pixels[..., 2], axis=0)
    counts: Array = luma.transpose(0, 2, 1) @ chroma
    frequencies = counts.reshape(len(boxes), -1) / (_BAND_COUNT * pixels.shape[1])
    histograms: Array = np.sqrt(frequencies)
    return histograms


def compute_template(image: Image, box: Box) -> Array | None:
    """Return a zero-mean unit vector of the box's pixels; None if they are dark or saturated.

    The dot product of two is their normalized cross-correlation, which ignores brightness.
    """
    [region] = _compute_regions(np.array([box]), _TEMPLATE_REGION, image.size)
    crop = image.crop_rgb(region, _TEMPLATE_CROP_SIZE)
    resized = cv2.resize(crop, _TEMPLATE_SIZE, interpolation=cv2.INTER_AREA)
    green = resized[..., 1].ravel().astype(np.float32)
    is_saturated = (green >= _SATURATION_LEVEL).mean() > _MAX_SATURATED_FRACTION
    if is_saturated or green.max() < _MIN_TEMPLATE_BRIGHTNESS:
        return None
    green -= green.mean()
    return green / max(float(np.linalg.norm(green)), _MIN_TEMPLATE_NORM)


def _compute_regions(boxes: Array, fractions: Box, frame_size: Size) -> list[PixelBox]:
    """Return the part `fractions` of each box, as at least one whole pixel inside the frame."""
    origins, sizes = boxes[:, :2], boxes[:, 2:] - boxes[:, :2]
    top_left = (origins + sizes * fractions[:2]).clip(0, np.subtract(frame_size, 1)).astype(int)
    bottom_right = np.ceil(origins + sizes * fractions[2:]).clip(top_left + 1, frame_size)
    return list(map(tuple, np.hstack([top_left, bottom_right.astype(int)]).tolist()))
