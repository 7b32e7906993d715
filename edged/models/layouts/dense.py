"""One output with a row for every candidate: YOLOv8 and later, YOLOv5 to v7, and YOLOX."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from edged.config.model import Layout
from edged.core.errors import ConfigKeyError
from edged.inference.anchors import AnchorGrid
from edged.inference.box_coders import BoxEncoding
from edged.inference.decoder import HeadDecoder
from edged.inference.scores import Activation, DenseScores
from edged.inference.specs import OutputLayout, PreprocessSpec
from edged.inference.tensors import TensorView, create_view
from edged.models.layouts.context import LayoutContext

YOLOX_PREPROCESS = PreprocessSpec(std=(1.0,), bgr=True)
DFL_CHANNEL_COUNT = 64  # distribution focal loss: 4 sides of 16 bins
COCO_CLASS_COUNT = 80
_MIN_CONSTANT_OBJECTNESS = 0.9
_MAX_BACKGROUND_SCORE_SUM = 0.1
_MIN_KEYPOINT_CORRELATION = 0.6
_PERCENT = 100.0


def match_dense(context: LayoutContext) -> Iterator[OutputLayout]:
    """Match a (candidates, values) output or its transpose, with optional mask prototypes."""
    ranks = [len(context.get_dims(index)) for index in range(len(context.outputs))]
    if sorted(ranks) not in ([2], [2, 3]):
        return
    output_index = ranks.index(2)
    dims = context.get_dims(output_index)
    row_count, width = sorted(
        dims, key=lambda dim: (bool(context.find_grid(dim)), dim), reverse=True
    )
    if width < 5:
        return
    view = create_view(output_index, width, channels_first=dims[0] == width)
    grid = context.find_grid(row_count)
    mask_count = min(context.get_dims(ranks.index(3))) if 3 in ranks else 0
    if grid and width > DFL_CHANNEL_COUNT and context.probe_outputs:
        yield from _match_distribution(context, view, grid)
    layouts = list(_match_classes(context, view, grid, mask_count))
    # SSCMA's exports, such as Swift-YOLO, have scores in percent.
    percent_layouts = list(map(_scale_scores_to_percent, layouts))
    is_percent = layouts and _has_percent_scores(context, layouts[0].decoders[0])
    yield from percent_layouts + layouts if is_percent else layouts + percent_layouts


def _match_classes(
    context: LayoutContext, view: TensorView, grid: AnchorGrid | None, mask_count: int
) -> Iterator[OutputLayout]:
    boxes, objectness = view.slice_columns(0, 4), view.slice_columns(4, 5)
    if not mask_count and (keypoints := _find_keypoint_columns(context, view)):
        if keypoints.start == 5 and keypoints.stop < len(view) and _is_anchor_based(grid):
            classes = view.slice_columns(keypoints.stop)  # as in YOLO5Face
            yield from _match_rows(context, boxes, classes, objectness, grid)
        view = view.slice_columns(0, keypoints.start)
    is_objectness_likely = _has_objectness(context, view, grid)
    for has_objectness in (is_objectness_likely, not is_objectness_likely):
        offset = 5 if has_objectness else 4
        class_count = context.class_count or len(view) - offset - mask_count
        if 0 < class_count <= len(view) - offset:
            classes = view.slice_columns(offset, offset + class_count)
            yield from _match_rows(
                context, boxes, classes, objectness if has_objectness else None, grid
            )


def _find_keypoint_columns(context: LayoutContext, view: TensorView) -> range:
    """Return the columns from the first keypoint's x to the last one's y, or an empty range.

    Decoded keypoints lie near their box, so their x and y correlate with its x and y.
    """
    values = context.get_varying_probe_values(view)
    if values is None:
        return range(0)
    with np.errstate(all="ignore"):  # a constant column has no correlation
        standardized = (values - values.mean(axis=0)) / values.std(axis=0)
        with_x, with_y = standardized[:, :2].T @ standardized / len(values)
    is_x = with_x - np.abs(with_y) > _MIN_KEYPOINT_CORRELATION
    is_y = with_y - np.abs(with_x) > _MIN_KEYPOINT_CORRELATION
    columns = [column for column in range(5, len(view) - 1) if is_x[column] and is_y[column + 1]]
    return range(columns[0], columns[-1] + 2) if columns else range(0)


def _scale_scores_to_percent(layout: OutputLayout) -> OutputLayout:
    [decoder] = layout.decoders
    assert isinstance(decoder.scores, DenseScores)
    scores = replace(decoder.scores, max_score=_PERCENT)
    return replace(layout, decoders=(replace(decoder, scores=scores),))


def _has_percent_scores(context: LayoutContext, decoder: HeadDecoder) -> bool:
    """Class scores that are conditional on an objectness are high on the background too.

    Without an objectness, only the post-processing subgraph can show the scale.
    """
    assert isinstance(decoder.scores, DenseScores)
    values = context.get_probe_values(decoder.scores.classes)
    if values is None or not decoder.scores.objectness:
        return False
    return bool(values.min() > -0.05 * _PERCENT and 0.2 * _PERCENT < values.max() < 1.05 * _PERCENT)


def _match_distribution(
    context: LayoutContext, view: TensorView, grid: AnchorGrid
) -> Iterator[OutputLayout]:
    boxes, logits = view.slice_columns(0, DFL_CHANNEL_COUNT), view.slice_columns(DFL_CHANNEL_COUNT)
    if context.has_class_logits(logits):
        scores = DenseScores(logits, activation=Activation.SIGMOID)
        decoder = HeadDecoder(scores, boxes, BoxEncoding.DISTANCES, grid)
        yield OutputLayout(Layout.DISTRIBUTION, (decoder,), len(logits))


def _match_rows(
    context: LayoutContext,
    boxes: TensorView,
    classes: TensorView,
    objectness: TensorView | None,
    grid: AnchorGrid | None,
) -> Iterator[OutputLayout]:
    scores = DenseScores(classes, objectness)
    decoders = [
        HeadDecoder(scores, boxes, encoding, grid)
        for encoding in context.rank_absolute_encodings(boxes, grid)
    ]
    name = Layout.YOLOV5 if objectness else Layout.YOLOV8
    layouts = [OutputLayout(name, (decoder,), len(classes)) for decoder in decoders]
    if not objectness or not grid or _is_anchor_based(grid):
        yield from layouts
        return
    yolox_decoders = [HeadDecoder(scores, boxes, BoxEncoding.YOLOX, grid), decoders[0]]
    if context.is_correlated_with_grid(boxes, grid):
        yolox_decoders.reverse()
        values = context.get_probe_values(objectness)
        if values is not None and values.min() > _MIN_CONSTANT_OBJECTNESS:
            yield from layouts  # YOLOv6 fills the objectness column with 1
    for decoder in yolox_decoders:
        yield OutputLayout(Layout.YOLOX, (decoder,), len(classes), YOLOX_PREPROCESS)
    yield from layouts


def _is_anchor_based(grid: AnchorGrid | None) -> bool:
    return grid is not None and len(grid.levels[0].anchor_sizes) > 1


def _has_objectness(context: LayoutContext, view: TensorView, grid: AnchorGrid | None) -> bool:
    width = len(view)
    if context.hints.layout is not Layout.AUTO:
        return context.hints.layout is not Layout.YOLOV8
    if _is_anchor_based(grid):
        return True
    if width == 5 or context.class_count:
        return width - 5 == context.class_count
    if view.channels_first:
        return False
    values = context.get_probe_values(view)
    if grid and values is not None and values[:, :4].any(axis=1).mean() > 0.5:
        # Without an objectness, every class score is near 0 on the background.
        return bool(np.median(values[:, 4:].sum(axis=1)) > _MAX_BACKGROUND_SCORE_SUM)
    if (class_count := context.label_count or COCO_CLASS_COUNT) in (width - 4, width - 5):
        return class_count == width - 5
    raise ConfigKeyError(
        ("model", "layout"),
        f"rows of {width} values are ambiguous. Set yolov8 for a box and {width - 4} classes, or "
        f"yolov5 or yolox for a box, an objectness and {width - 5} classes.",
    )
