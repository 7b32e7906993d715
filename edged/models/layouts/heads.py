"""The last convolutions of a YOLO head, level by level: cut from a graph, or exported so."""

from collections.abc import Iterator, Sequence
from itertools import permutations

from edged.config.model import Layout
from edged.core.types import Size
from edged.inference.anchors import UNIT_ANCHOR
from edged.inference.box_coders import BoxEncoding
from edged.inference.decoder import HeadDecoder
from edged.inference.scores import Activation, DenseScores
from edged.inference.specs import OutputLayout
from edged.inference.tensors import TensorView
from edged.models.layouts.context import LayoutContext
from edged.models.layouts.dense import COCO_CLASS_COUNT, DFL_CHANNEL_COUNT, YOLOX_PREPROCESS
from edged.models.layouts.feature_maps import YOLO_ANCHORS_PER_CELL, FeatureMap, group_feature_maps
from edged.models.layouts.grid_channels import infer_anchor_count
from edged.models.layouts.nanodet import enumerate_nanodet_head_layouts

Levels = list[list[FeatureMap]]


def enumerate_head_layouts(
    shapes: Sequence[tuple[int, ...]], input_size: Size
) -> Iterator[OutputLayout]:
    """Yield every layout that fits `shapes`. The post-processing subgraph then selects one."""
    levels = group_feature_maps(shapes, input_size)
    if not levels:
        return
    # The mask prototypes of a segmentation model form a level with other channel counts.
    widths = list(map(len, levels[-1]))
    levels = [maps for maps in levels if list(map(len, maps)) == widths]
    if len(widths) == 1:
        yield from _enumerate_fused_layouts(levels, widths[0])
    yield from enumerate_nanodet_head_layouts(levels)
    for order in permutations(range(len(widths))) if len(widths) in (2, 3) else ():
        boxes, classes, *extra = ([maps[index].view for maps in levels] for index in order)
        if len(boxes[0]) == 4 and extra and len(extra[0][0]) == 1:
            yield _create_anchor_free_layout(levels, boxes, classes, objectness=extra[0])
        if len(boxes[0]) % 4 == 0:
            yield _create_anchor_free_layout(levels, boxes, classes)


def match_raw_heads(context: LayoutContext) -> Iterator[OutputLayout]:
    """Match a model that ends at its head. Nothing can verify a guess, so only DFL is accepted."""
    shapes = [output.shape for output in context.outputs]
    levels = group_feature_maps(shapes, context.input_size)
    if len(levels) < 2 or len(levels[0]) > 2 or context.hints.anchors:
        return
    could_have_anchors = (
        len(levels[0]) == 1
        and len(levels[0][0]) % YOLO_ANCHORS_PER_CELL == 0
        and infer_anchor_count(context, levels[0][0]) != 0
    )
    for layout in enumerate_head_layouts(shapes, context.input_size):
        decoder = layout.decoders[0]
        assert isinstance(decoder.scores, DenseScores)
        is_unambiguous = not could_have_anchors or layout.class_count == COCO_CLASS_COUNT
        if (
            len(decoder.boxes) == DFL_CHANNEL_COUNT
            and (is_unambiguous or context.hints.layout is Layout.DISTRIBUTION)
            and context.has_class_logits(decoder.scores.classes)
        ):
            yield OutputLayout(Layout.DISTRIBUTION, layout.decoders, layout.class_count)


def _create_anchor_free_layout(
    levels: Levels,
    boxes: list[TensorView],
    classes: list[TensorView],
    objectness: list[TensorView] | None = None,
) -> OutputLayout:
    decoders = tuple(
        HeadDecoder(
            DenseScores(
                classes[index], objectness[index] if objectness else None, Activation.SIGMOID
            ),
            boxes[index],
            BoxEncoding.YOLOX if objectness else BoxEncoding.DISTANCES,
            maps[0].create_grid(),
        )
        for index, maps in enumerate(levels)
    )
    if objectness:
        return OutputLayout(Layout.YOLOX, decoders, len(classes[0]), YOLOX_PREPROCESS)
    return OutputLayout(Layout.YOLOV8, decoders, len(classes[0]))


def _enumerate_fused_layouts(levels: Levels, width: int) -> Iterator[OutputLayout]:
    """Yield the layouts of a head whose boxes and scores share one tensor per level."""

    def slice_levels(start: int, stop: int | None = None) -> list[TensorView]:
        return [maps[0].view.slice_columns(start, stop) for maps in levels]

    row_width, remainder = divmod(width, YOLO_ANCHORS_PER_CELL)
    if not remainder and row_width > 5:
        decoders = tuple(_create_yolov5_decoder(maps[0], row_width) for maps in levels)
        yield OutputLayout(Layout.YOLOV5, decoders, row_width - 5)
    for box_width in (DFL_CHANNEL_COUNT, 4):
        if width > box_width:
            boxes, classes = slice_levels(0, box_width), slice_levels(box_width)
            yield _create_anchor_free_layout(levels, boxes, classes)
    if width > 5:
        boxes, objectness, classes = slice_levels(0, 4), slice_levels(4, 5), slice_levels(5)
        yield _create_anchor_free_layout(levels, boxes, classes, objectness)


def _create_yolov5_decoder(map_: FeatureMap, row_width: int) -> HeadDecoder:
    """Return a decoder with unit anchors; the real sizes are measured from the graph later.

    In an Edge TPU file, the smaller levels are not spatial: the TPU has already decoded them.
    """
    rows = map_.view.reshape_rows(row_width)
    activation = Activation.SIGMOID if map_.is_spatial else Activation.NONE
    return HeadDecoder(
        DenseScores(rows.slice_columns(5), rows.slice_columns(4, 5), activation),
        rows.slice_columns(0, 4),
        BoxEncoding.YOLOV5 if map_.is_spatial else BoxEncoding.CXCYWH,
        map_.create_grid([UNIT_ANCHOR] * YOLO_ANCHORS_PER_CELL),
    )
