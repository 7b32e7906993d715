"""Generates the standard anchors of the SSD family."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from edged.core.types import Array, Size
from edged.inference.anchors import AnchorGrid, FloatSize, PyramidLevel

_FPN_STRIDES = (8, 16, 32, 64, 128)
_ASPECT_RATIOS = (1, 2, 1 / 2)
_OBJECT_DETECTION_API_DIVISORS = (10.0, 10.0, 5.0, 5.0)


class SsdPreset(NamedTuple):
    """An anchor generator and the conventions of the models that use it."""

    generate_anchors: Callable[[Size], Array]  # see inference.anchors for the array's columns
    box_divisors: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0)  # y, x, height, width
    has_background: bool = False  # the first score column is not a class


def _apply_aspect_ratio(size: FloatSize, ratio: float) -> FloatSize:
    return size[0] * math.sqrt(ratio), size[1] / math.sqrt(ratio)


def _compute_cell_size(input_size: Size, stride: int) -> FloatSize:
    """Return the cell size at which a level's cells tile the input exactly."""
    width, height = (side / math.ceil(side / stride) for side in input_size)
    return width, height


def _generate_mobilenet_anchors(input_size: Size) -> Array:
    scales = [*np.linspace(0.2, 0.95, 6), 1.0]
    levels = []
    for index, scale in enumerate(scales[:-1]):
        shapes = [(scale, ratio) for ratio in (*_ASPECT_RATIOS, 3, 1 / 3)]
        shapes.append((math.sqrt(scale * scales[index + 1]), 1))
        if index == 0:  # `reduce_boxes_in_lowest_layer`
            shapes = [(0.1, 1), *shapes[1:3]]
        sizes = tuple(
            _apply_aspect_ratio((side * min(input_size),) * 2, ratio) for side, ratio in shapes
        )
        levels.append(PyramidLevel(_compute_cell_size(input_size, 16 << index), sizes))
    return AnchorGrid(tuple(levels)).get_anchors(input_size)


def _generate_fpn_anchors(input_size: Size) -> Array:
    arrays = []
    for stride in _FPN_STRIDES:
        squares = [(4 * stride * scale,) * 2 for scale in (1, math.sqrt(2))]
        sizes = tuple(
            _apply_aspect_ratio(square, ratio) for ratio in _ASPECT_RATIOS for square in squares
        )
        grid = AnchorGrid((PyramidLevel((stride, stride), sizes),))
        anchors = grid.get_anchors(input_size).copy()
        # If the stride does not divide the input, the first center is at 0, not at half a cell.
        anchors[:, :2] -= [stride / 2 if side % stride else 0 for side in input_size]
        arrays.append(anchors)
    return np.concatenate(arrays)


def _generate_octave_anchors(
    input_size: Size, scale: float, aspect_ratios: tuple[float, ...] = _ASPECT_RATIOS
) -> Array:
    levels = []
    for stride in _FPN_STRIDES:
        width, height = cell_size = _compute_cell_size(input_size, stride)
        factors = [scale * 2 ** (step / 3) for step in range(3)]
        sizes = tuple(
            _apply_aspect_ratio((width * factor, height * factor), ratio)
            for factor in factors
            for ratio in aspect_ratios
        )
        levels.append(PyramidLevel(cell_size, sizes))
    return AnchorGrid(tuple(levels)).get_anchors(input_size)


SSD_PRESETS = {
    "ssd-mobilenet": SsdPreset(_generate_mobilenet_anchors, _OBJECT_DETECTION_API_DIVISORS, True),
    "ssd-fpn": SsdPreset(_generate_fpn_anchors, _OBJECT_DETECTION_API_DIVISORS, True),
    "efficientdet-lite": SsdPreset(partial(_generate_octave_anchors, scale=3)),
    "efficientdet": SsdPreset(partial(_generate_octave_anchors, scale=4)),
    "retinanet": SsdPreset(partial(_generate_octave_anchors, scale=4, aspect_ratios=(1 / 2, 1, 2))),
}
