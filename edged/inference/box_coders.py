"""Decodes each family's box encoding to (n, 4) xyxy boxes in input pixels."""

from collections.abc import Callable
from enum import StrEnum, auto
from functools import partial

import numpy as np

from edged.core.boxes import get_centers
from edged.core.types import Array, Size
from edged.inference.activations import sigmoid, softmax
from edged.inference.anchors import ANCHOR_SIZE, CELL_SIZE, CENTER

_MAX_NORMALIZED_CENTER = 1.5  # a box's center lies inside the image, or nearly


class BoxEncoding(StrEnum):
    """What a candidate's box values mean. Absolute ones are in pixels or normalized."""

    CXCYWH = auto()
    XYXY = auto()
    YXYX = auto()
    # From the cell's center to each side, in cells; plain or DFL logits. Parameter: an offset of
    # that center, in cells.
    DISTANCES = auto()
    YOLOX = auto()  # an offset in the cell, and the logarithm of the size in cells
    DARKNET = auto()  # YOLOv2 to v4; parameter: scale_x_y
    YOLOV5 = auto()  # logits of an offset in the cell and of a size relative to the anchor
    YOLOV1 = auto()  # an offset in the cell, and a normalized size; parameter: its exponent
    SSD = auto()  # y, x, log height, log width relative to the anchor; parameters: 4 divisors
    SSD_LINEAR = auto()  # the same, without the logarithms


ABSOLUTE_ENCODINGS = (BoxEncoding.CXCYWH, BoxEncoding.XYXY, BoxEncoding.YXYX)  # need no anchors


def decode_boxes(
    encoding: BoxEncoding,
    values: Array,
    anchors: Array | None,
    input_size: Size,
    parameters: tuple[float, ...] = (),
) -> Array:
    """Decode (n, k) `values`. `anchors` is (n, 6), or None for ABSOLUTE_ENCODINGS."""
    return _DECODERS[encoding](values, anchors, input_size, *parameters)


def convert_cxcywh_to_xyxy(centers: Array, sizes: Array) -> Array:
    """Return (n, 4) xyxy boxes from (n, 2) centers and (n, 2) sizes."""
    half_sizes = sizes / 2
    return np.concatenate([centers - half_sizes, centers + half_sizes], axis=1)


def _convert_to_pixels(boxes: Array, input_size: Size) -> Array:
    """Scale normalized boxes. Exporters use both units, and do not record which."""
    pixel_count = np.count_nonzero(get_centers(boxes).max(axis=1) > _MAX_NORMALIZED_CENTER)
    is_in_pixels = 2 * pixel_count > len(boxes)
    return boxes if is_in_pixels else boxes * np.array([*input_size, *input_size], np.float32)


def _compute_centers(offsets: Array, anchors: Array) -> Array:
    """Offset 0 is the cell's top-left corner, and 1 its bottom-right corner."""
    centers: Array = anchors[CENTER] + (offsets - 0.5) * anchors[CELL_SIZE]
    return centers


def _decode_cxcywh(values: Array, _anchors: Array, input_size: Size) -> Array:
    return _convert_to_pixels(convert_cxcywh_to_xyxy(values[:, :2], values[:, 2:]), input_size)


def _decode_xyxy(values: Array, _anchors: Array, input_size: Size) -> Array:
    return _convert_to_pixels(values, input_size)


def _decode_yxyx(values: Array, _anchors: Array, input_size: Size) -> Array:
    return _convert_to_pixels(values[:, [1, 0, 3, 2]], input_size)


def _decode_distances(
    values: Array, anchors: Array, _input_size: Size, center_offset: float = 0.0
) -> Array:
    if (bin_count := values.shape[1] // 4) > 1:
        probabilities = softmax(values.reshape(-1, bin_count))
        values = (probabilities * np.arange(bin_count, dtype=np.float32)).sum(axis=1).reshape(-1, 4)
    centers, cell_sizes = anchors[CENTER], anchors[CELL_SIZE]
    if center_offset:
        centers = centers + center_offset * cell_sizes
    top_left = centers - values[:, :2] * cell_sizes
    return np.concatenate([top_left, centers + values[:, 2:] * cell_sizes], axis=1)


def _decode_yolox(values: Array, anchors: Array, _input_size: Size) -> Array:
    sizes = np.exp(values[:, 2:]) * anchors[CELL_SIZE]
    return convert_cxcywh_to_xyxy(_compute_centers(values[:, :2], anchors), sizes)


def _decode_darknet(
    values: Array, anchors: Array, _input_size: Size, scale_x_y: float = 1.0
) -> Array:
    offsets = (sigmoid(values[:, :2]) - 0.5) * scale_x_y + 0.5
    sizes = np.exp(values[:, 2:]) * anchors[ANCHOR_SIZE]
    return convert_cxcywh_to_xyxy(_compute_centers(offsets, anchors), sizes)


def _decode_yolov5(values: Array, anchors: Array, _input_size: Size) -> Array:
    doubled = 2 * sigmoid(values)
    sizes = doubled[:, 2:] ** 2 * anchors[ANCHOR_SIZE]
    return convert_cxcywh_to_xyxy(_compute_centers(doubled[:, :2] - 0.5, anchors), sizes)


def _decode_yolov1(
    values: Array, anchors: Array, input_size: Size, size_exponent: float = 2.0
) -> Array:
    sizes = values[:, 2:] ** size_exponent * np.array(input_size)
    return convert_cxcywh_to_xyxy(_compute_centers(values[:, :2], anchors), sizes)


def _decode_ssd(
    values: Array, anchors: Array, _input_size: Size, *divisors: float, has_log_sizes: bool = True
) -> Array:
    values = (values / np.array(divisors, np.float32))[:, [1, 0, 3, 2]]
    centers = anchors[CENTER] + values[:, :2] * anchors[ANCHOR_SIZE]
    scales = np.exp(values[:, 2:]) if has_log_sizes else values[:, 2:]
    return convert_cxcywh_to_xyxy(centers, scales * anchors[ANCHOR_SIZE])


_DECODERS: dict[BoxEncoding, Callable[..., Array]] = {
    BoxEncoding.CXCYWH: _decode_cxcywh,
    BoxEncoding.XYXY: _decode_xyxy,
    BoxEncoding.YXYX: _decode_yxyx,
    BoxEncoding.DISTANCES: _decode_distances,
    BoxEncoding.YOLOX: _decode_yolox,
    BoxEncoding.DARKNET: _decode_darknet,
    BoxEncoding.YOLOV5: _decode_yolov5,
    BoxEncoding.YOLOV1: _decode_yolov1,
    BoxEncoding.SSD: _decode_ssd,
    BoxEncoding.SSD_LINEAR: partial(_decode_ssd, has_log_sizes=False),
}
