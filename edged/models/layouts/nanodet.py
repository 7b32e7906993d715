"""NanoDet and NanoDet-Plus: class scores first, then a distribution for each side of the box."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from edged.config.model import Layout
from edged.inference.anchors import AnchorGrid
from edged.inference.box_coders import BoxEncoding
from edged.inference.decoder import HeadDecoder
from edged.inference.scores import Activation, DenseScores
from edged.inference.specs import OutputLayout, PreprocessSpec
from edged.inference.tensors import TensorView, create_view
from edged.models.layouts.context import LayoutContext
from edged.models.layouts.feature_maps import FeatureMap, group_feature_maps

_PREPROCESS = PreprocessSpec((103.53, 116.28, 123.675), (57.375, 57.12, 58.395), bgr=True)
_BOX_WIDTHS = (32, 44, 68)  # 4 * (reg_max + 1), for the published reg_max of 7, 10 and 16
_PLUS_LEVEL_COUNT = 4  # NanoDet has 3
_MAX_BACKGROUND_SCORE = 0.2


class _Head(NamedTuple):
    classes: TensorView
    boxes: TensorView
    grid: AnchorGrid


def match_nanodet(context: LayoutContext) -> Iterator[OutputLayout]:
    """Match one output for all levels, one per level, or a class and a box output per level."""
    is_requested = context.hints.layout is Layout.NANODET
    if not is_requested and not context.probe_outputs:
        return
    for heads in _enumerate_output_heads(context):
        classes, boxes, _ = heads[0]
        if not context.probe_outputs:
            # The range of a shared output shows nothing about the classes. NanoDet's own export
            # applies the sigmoid.
            has_logits = classes.output_index != boxes.output_index and context.has_logits(classes)
            if context.label_count in (None, len(classes)):
                yield _create_layout(heads, Activation.SIGMOID if has_logits else Activation.NONE)
        elif _has_background_scores(context, classes) and context.has_logits(boxes):
            yield _create_layout(heads, Activation.NONE)
        elif is_requested and context.has_class_logits(classes):
            yield _create_layout(heads, Activation.SIGMOID)


def enumerate_nanodet_head_layouts(levels: Sequence[list[FeatureMap]]) -> Iterator[OutputLayout]:
    """Yield each way to read `levels` as the last convolutions of a NanoDet."""
    for heads in _enumerate_level_heads(levels):
        yield _create_layout(heads, Activation.SIGMOID)


def _enumerate_output_heads(context: LayoutContext) -> Iterator[list[_Head]]:
    shapes = [output.shape for output in context.outputs]
    if len(shapes) > 1:
        yield from _enumerate_level_heads(group_feature_maps(shapes, context.input_size))
    elif shapes and len(dims := context.get_dims(0)) == 2:
        for row_count, width in (dims, dims[::-1]):
            if (grid := context.find_grid(row_count)) and len(grid.levels[0].anchor_sizes) == 1:
                view = create_view(0, width, channels_first=dims[0] == width)
                yield from _enumerate_fused_heads([(view, grid)])


def _enumerate_level_heads(levels: Sequence[list[FeatureMap]]) -> Iterator[list[_Head]]:
    if len(levels) < 2 or len({tuple(sorted(map(len, maps))) for maps in levels}) > 1:
        return
    if len(levels[0]) == 1:
        yield from _enumerate_fused_heads([(map_.view, map_.create_grid()) for [map_] in levels])
    elif len(levels[0]) == 2:
        for is_reversed in (False, True):
            pairs = [sorted(maps, key=len)[:: -1 if is_reversed else 1] for maps in levels]
            if len(pairs[0][1]) in _BOX_WIDTHS:
                yield [
                    _Head(classes.view, boxes.view, boxes.create_grid()) for classes, boxes in pairs
                ]


def _enumerate_fused_heads(views: list[tuple[TensorView, AnchorGrid]]) -> Iterator[list[_Head]]:
    for box_width in _BOX_WIDTHS:
        if (class_count := len(views[0][0]) - box_width) > 0:
            yield [
                _Head(view.slice_columns(0, class_count), view.slice_columns(class_count), grid)
                for view, grid in views
            ]


def _has_background_scores(context: LayoutContext, classes: TensorView) -> bool:
    """Return whether every column is a low probability, which no box coordinate or logit is."""
    values = context.get_probe_values(classes)
    return (
        values is not None
        and not context.has_logits(classes)
        and bool(np.median(np.abs(values), axis=0).max() < _MAX_BACKGROUND_SCORE)
    )


def _create_layout(heads: list[_Head], activation: Activation) -> OutputLayout:
    # NanoDet-Plus measures distances from a cell's top-left corner, and NanoDet from its center.
    is_plus = sum(len(head.grid.levels) for head in heads) >= _PLUS_LEVEL_COUNT
    parameters = (-0.5,) if is_plus else ()
    decoders = tuple(
        HeadDecoder(
            DenseScores(classes, None, activation), boxes, BoxEncoding.DISTANCES, grid, parameters
        )
        for classes, boxes, grid in heads
    )
    return OutputLayout(Layout.NANODET, decoders, len(heads[0].classes), _PREPROCESS)
