"""Identifies tensors that contain one pyramid level of a head."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from edged.core.types import Size
from edged.inference.anchors import UNIT_ANCHOR, AnchorGrid, FloatSize, PyramidLevel
from edged.inference.tensors import TensorView, create_view

YOLO_ANCHORS_PER_CELL = 3
_STRIDES = (4, 8, 16, 32, 64, 128)
_MIN_FLATTENED_CELL_COUNT = 10  # a smaller dimension matches a coarse stride by accident


@dataclass(frozen=True)
class FeatureMap:
    """A tensor with a fixed number of channels per grid cell. Its `len` is that number."""

    view: TensorView  # (cells, channels)
    stride: int
    is_spatial: bool  # it is (height, width, channels) or the transpose, as a convolution returns
    anchor_major: bool = False

    def __len__(self) -> int:
        return len(self.view)

    def create_grid(self, anchor_sizes: Sequence[FloatSize] = (UNIT_ANCHOR,)) -> AnchorGrid:
        """Return the single-level grid of this map."""
        level = PyramidLevel((self.stride, self.stride), tuple(anchor_sizes))
        return AnchorGrid((level,), self.anchor_major)


def group_feature_maps(
    shapes: Sequence[tuple[int, ...]], input_size: Size
) -> list[list[FeatureMap]]:
    """Return the feature maps of each level, finest first; [] if any tensor is not a map."""
    alternatives = [
        _list_interpretations(index, shape[1:], input_size) for index, shape in enumerate(shapes)
    ]
    if not alternatives or not all(alternatives):
        return []
    # (80, 80, 80) may be HWC or CHW, and then has the same order as the other tensors.
    channels_first = any(all(map_.view.channels_first for map_ in maps) for maps in alternatives)
    selected = [
        max(maps, key=lambda map_: map_.view.channels_first == channels_first)
        for maps in alternatives
    ]
    strides = sorted({map_.stride for map_ in selected})
    return [[map_ for map_ in selected if map_.stride == stride] for stride in strides]


def _list_interpretations(
    output_index: int, dims: tuple[int, ...], input_size: Size
) -> list[FeatureMap]:
    maps = []
    for stride in _STRIDES if len(dims) > 1 else ():
        grid_shape = PyramidLevel((stride, stride)).get_grid_shape(input_size)
        cell_count = math.prod(grid_shape)
        channel_count = math.prod(dims) // cell_count
        view = create_view(output_index, channel_count)
        is_flattened = (
            cell_count >= _MIN_FLATTENED_CELL_COUNT
            and dims[0] in (cell_count, YOLO_ANCHORS_PER_CELL * cell_count)
            and (len(dims) == 2 or dims[1] == YOLO_ANCHORS_PER_CELL)
        )
        if dims[:2] == grid_shape and len(dims) > 2:
            maps.append(FeatureMap(view, stride, is_spatial=len(dims) == 3))
        elif len(dims) == 4 and dims[1:3] == grid_shape:
            maps.append(FeatureMap(view, stride, is_spatial=False, anchor_major=True))
        elif is_flattened:
            maps.append(FeatureMap(view, stride, is_spatial=False))
        if dims[1:] in (grid_shape, (cell_count,)):
            view = create_view(output_index, channel_count, channels_first=True)
            maps.append(FeatureMap(view, stride, is_spatial=len(dims) == 3))
    return maps
