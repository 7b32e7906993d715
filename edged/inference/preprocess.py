"""Letterboxes a frame into a model's input tensor, and maps boxes back to the frame."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np

from edged.core.detections import Detections
from edged.core.image import scale_size
from edged.core.types import Array, Size
from edged.inference.specs import InputSpec

PADDING_GRAY = 114
_SMALL_INPUT_SIDE_PX = 512
_NEAR_SQUARE_AREA_RATIO = 0.625  # of the square input; a 16:9 frame takes 0.6
_MINUS_128_TABLE = np.arange(-128, 128, dtype=np.int8).tobytes()


@dataclass(frozen=True)
class LetterboxTransform:
    """Scales a frame to `scaled_size`, and centers it in a model input of `input_size`."""

    frame_size: Size
    scaled_size: Size
    input_size: Size

    @property
    def padding_offset(self) -> tuple[int, int]:
        """The left and top padding. An odd pixel goes to the right or bottom, as in Ultralytics."""
        return (
            (self.input_size.width - self.scaled_size.width) // 2,
            (self.input_size.height - self.scaled_size.height) // 2,
        )

    def map_to_frame(self, detections: Detections) -> Detections:
        """Convert boxes from input pixels to frame pixels, clip them, and drop the empty ones."""
        if not len(detections):
            return detections
        scale = np.divide(self.frame_size, self.scaled_size)
        corners = (detections.boxes.reshape(-1, 2) - self.padding_offset) * scale
        boxes = np.minimum(np.maximum(corners, 0), self.frame_size).reshape(-1, 4)
        has_area = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
        return replace(detections, boxes=boxes)[has_area]


@lru_cache(maxsize=256)
def compute_letterbox(
    frame_size: Size, input_spec: InputSpec, long_side_px: int | None = None
) -> LetterboxTransform:
    """Fit a frame to the model. `long_side_px` overrides the exported size of a dynamic input."""
    input_size, multiple = input_spec.size, input_spec.size_multiple
    if multiple and long_side_px:
        sides = [side * long_side_px / max(input_size) for side in input_size]
        input_size = _round_up_size(sides, multiple)
    if input_spec.preprocess.stretch:
        return LetterboxTransform(frame_size, input_size, input_size)
    if not multiple:
        scale = min(input_size.width / frame_size.width, input_size.height / frame_size.height)
        return LetterboxTransform(frame_size, scale_size(frame_size, scale), input_size)
    scaled_size = scale_size(frame_size, (long_side_px or max(input_size)) / max(frame_size))
    min_size = _round_up_size(scaled_size, multiple)
    # Small inputs, and networks with attention, lose about 0.5 mAP without the padding that they
    # were trained with. They run without it only for frames of about 16:9 or wider.
    needs_padding = input_spec.has_attention or max(input_size) < _SMALL_INPUT_SIDE_PX
    is_near_square = math.prod(min_size) > _NEAR_SQUARE_AREA_RATIO * math.prod(input_size)
    fits = min_size.width <= input_size.width and min_size.height <= input_size.height
    keeps_padding = needs_padding and is_near_square and fits
    return LetterboxTransform(frame_size, scaled_size, input_size if keeps_padding else min_size)


def _round_up_size(sides: Iterable[float], multiple: int) -> Size:
    return Size(*(math.ceil(side / multiple) * multiple for side in sides))


@lru_cache(maxsize=16)
def _build_lookup_table(input_spec: InputSpec) -> Array:
    """Return the tensor value for each pixel value, as (256, 1) or (256, channels)."""
    tensor, preprocess = input_spec.tensor, input_spec.preprocess
    values = (np.arange(256)[:, None] - np.array(preprocess.mean)) / np.array(preprocess.std)
    if tensor.is_quantized:
        values = np.rint(values.clip(*tensor.bounds) / tensor.scale + tensor.zero_point)
    return np.array(values[:, : input_spec.channel_count], tensor.dtype)


def write_input(
    tensor: Array, rgb: Array, padding_offset: tuple[int, int], input_spec: InputSpec
) -> None:
    """Normalize and quantize `rgb`, (height, width, 3) uint8, into `tensor`, and pad the rest."""
    pixels = rgb
    if input_spec.channel_count == 1:
        pixels = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)[..., None]
    elif input_spec.preprocess.bgr:
        pixels = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    # cv2.LUT only copies bits, but rejects float16, so both arrays are viewed as integers.
    integer_dtype = f"i{tensor.itemsize}"
    target = tensor[0].view(integer_dtype)
    table = _build_lookup_table(input_spec).view(integer_dtype)
    if not input_spec.is_channels_first:
        _write_pixels(target, pixels, padding_offset, table)
        return
    table = np.broadcast_to(table, (256, input_spec.channel_count))
    for channel, plane in enumerate(cv2.split(pixels)):
        _write_pixels(target[channel, :, :, None], plane, padding_offset, table[:, [channel]])


def _write_pixels(
    target: Array, pixels: Array, padding_offset: tuple[int, int], table: Array
) -> None:
    left, top = padding_offset
    bottom, right = top + pixels.shape[0], left + pixels.shape[1]
    for padding in (target[:top], target[bottom:], target[:, :left], target[:, right:]):
        padding[...] = table[PADDING_GRAY].squeeze()
    interior = target[top:bottom, left:right]
    if table.tobytes() == _MINUS_128_TABLE:  # the usual int8 input, which needs no lookup
        np.bitwise_xor(pixels.reshape(interior.shape), 128, out=interior.view(np.uint8))
    else:
        cv2.LUT(pixels, np.ascontiguousarray(table[None]), interior)
