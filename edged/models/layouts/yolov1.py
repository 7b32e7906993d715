"""YOLOv1: S x S cells, each with B boxes and one distribution over C classes."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from edged.config.model import Layout
from edged.core.errors import ConfigKeyError
from edged.inference.anchors import UNIT_ANCHOR, AnchorGrid, PyramidLevel
from edged.inference.box_coders import BoxEncoding
from edged.inference.decoder import HeadDecoder
from edged.inference.scores import YoloV1Scores
from edged.inference.specs import OutputLayout, PreprocessSpec
from edged.inference.tensors import TensorView, create_view
from edged.models.layouts.context import LayoutContext

_PAPER_CELLS_PER_SIDE, _PAPER_BOXES_PER_CELL = 7, 2
_PROBABILITY_SUM_TOLERANCE = 0.2


class _GridViews(NamedTuple):
    cells_per_side: int
    boxes_per_cell: int
    boxes: TensorView
    confidence: TensorView
    classes: TensorView


def match_yolov1(context: LayoutContext) -> Iterator[OutputLayout]:
    """Match one flat or S x S output, or a box map and a class map."""
    hints = context.hints
    if not context.is_allowed(Layout.YOLOV1, Layout.YOLOV1_PLAIN) or hints.anchors:
        return
    views = _match_two_maps(context) if len(context.outputs) == 2 else _match_one_output(context)
    if views is None:
        return
    if hints.layout is Layout.AUTO:
        raise ConfigKeyError(
            ("model", "layout"),
            "the outputs match YOLOv1, but do not show how sizes are encoded. Set yolov1 for "
            "square roots, as in the paper, or yolov1-plain for plain sizes.",
        )
    width, height = (side / views.cells_per_side for side in context.input_size)
    scores = YoloV1Scores(
        views.confidence,
        views.classes,
        views.cells_per_side,
        (width, height),
        average_over_box=hints.class_from == "box",
    )
    grid = AnchorGrid((PyramidLevel((width, height), (UNIT_ANCHOR,) * views.boxes_per_cell),))
    size_exponent = 2.0 if hints.layout is Layout.YOLOV1 else 1.0
    decoder = HeadDecoder(scores, views.boxes, BoxEncoding.YOLOV1, grid, (size_exponent,))
    yield OutputLayout(hints.layout, (decoder,), len(views.classes), PreprocessSpec(stretch=True))


def _split_confidence(context: LayoutContext, view: TensorView) -> tuple[TensorView, TensorView]:
    """Split groups of 5 values into boxes and confidences."""
    rows = view.reshape_rows(5)
    if context.hints.order == "score-first":
        return rows.slice_columns(1), rows.slice_columns(0, 1)
    return rows.slice_columns(0, 4), rows.slice_columns(4)


def _match_two_maps(context: LayoutContext) -> _GridViews | None:
    shapes = [context.get_dims(0), context.get_dims(1)]
    if any(len(dims) != 3 or dims[:2] != (shapes[0][0],) * 2 for dims in shapes):
        return None

    def is_distribution(view: TensorView) -> bool:
        values = context.get_probe_values(view)
        return values is not None and bool(
            abs(values.sum(axis=1) - 1).max() < _PROBABILITY_SUM_TOLERANCE
        )

    boxes, classes = sorted(
        (create_view(index, dims[2]) for index, dims in enumerate(shapes)),
        key=lambda view: (len(view) % 5 > 0, is_distribution(view), len(view)),
    )
    if len(boxes) % 5:
        return None
    return _GridViews(shapes[0][0], len(boxes) // 5, *_split_confidence(context, boxes), classes)


def _match_one_output(context: LayoutContext) -> _GridViews | None:
    dims, value_count = context.get_dims(0), context.count_values(0)
    is_flat, is_grid = len(dims) == 1, len(dims) == 3 and dims[0] == dims[1]
    if len(context.outputs) != 1 or not (is_flat or is_grid):
        return None
    max_side = math.isqrt(value_count // 6)
    sides = [dims[0]] if is_grid else [_PAPER_CELLS_PER_SIDE, *range(3, max_side + 1)]
    factorizations = [  # (S, B, C)
        (side, box_count, value_count // side**2 - 5 * box_count)
        for box_count in (_PAPER_BOXES_PER_CELL, 1, 3, 4, 5)
        for side in sides
        if value_count % side**2 == 0 and value_count // side**2 > 5 * box_count
    ]
    if not factorizations:
        return None
    # The label count determines C. Without it, assume the paper's B.
    matching = [item for item in factorizations if item[2] == context.label_count]
    side, box_count, class_count = (matching or factorizations)[0]
    is_paper_grid = (side, box_count) == (_PAPER_CELLS_PER_SIDE, _PAPER_BOXES_PER_CELL)
    if context.hints.layout is Layout.AUTO and not matching and not is_paper_grid:
        return None
    order = context.hints.order
    if order == "planes" or (order == "auto" and is_flat):  # Darknet's order
        flat = create_view(0, value_count)
        confidence_offset, box_offset = side**2 * class_count, side**2 * (class_count + box_count)
        return _GridViews(
            side,
            box_count,
            flat.slice_columns(box_offset).reshape_rows(4),
            flat.slice_columns(confidence_offset, box_offset).reshape_rows(1),
            flat.slice_columns(0, confidence_offset).reshape_rows(class_count),
        )
    cells = create_view(0, value_count // side**2)
    if order == "score-first":
        boxes, classes = cells.slice_columns(class_count), cells.slice_columns(0, class_count)
    else:
        boxes, classes = cells.slice_columns(0, 5 * box_count), cells.slice_columns(5 * box_count)
    return _GridViews(side, box_count, *_split_confidence(context, boxes), classes)
