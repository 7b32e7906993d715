"""Boxes in one output and scores in another, with a row for every candidate."""

from collections.abc import Iterator
from itertools import permutations

from edged.config.model import Layout
from edged.inference.box_coders import BoxEncoding
from edged.inference.decoder import HeadDecoder
from edged.inference.scores import Activation, DenseScores, ExplicitClassScores
from edged.inference.specs import OutputLayout
from edged.inference.tensors import TensorView, create_view
from edged.models.layouts.context import LayoutContext
from edged.models.layouts.dense import DFL_CHANNEL_COUNT

_MAX_SCORE_BOUND = 1.5  # of a quantized tensor's range


def create_candidate_views(context: LayoutContext) -> tuple[int, list[TensorView]]:
    """Return the candidate count and one view per output; (0, []) if they share no dimension."""
    shapes = [
        [dim for dim in context.get_dims(index) if dim > 1] for index in range(len(context.outputs))
    ]
    if len(shapes) not in (2, 3) or any(len(shape) not in (1, 2) for shape in shapes):
        return 0, []
    row_count = max(set.intersection(*map(set, shapes)), default=0)
    if not row_count:
        return 0, []
    return row_count, [
        create_view(
            index, context.count_values(index) // row_count, channels_first=shape[0] != row_count
        )
        for index, shape in enumerate(shapes)
    ]


def match_split(context: LayoutContext) -> Iterator[OutputLayout]:
    """Match boxes and class scores, or boxes, scores and class ids."""
    row_count, views = create_candidate_views(context)
    grid = context.find_grid(row_count)
    if sorted(map(len, views)) == [1, 1, 4]:
        yield from _match_explicit_classes(context, row_count, *sorted(views, key=len))
        return
    if len(views) == 3:  # some Edge TPU exports add the maximum score of each row
        views = sorted(views, key=len)[1:] if min(map(len, views)) == 1 else []
    for boxes, classes in rank_box_class_pairs(context, views, (4, DFL_CHANNEL_COUNT)):
        has_logits = context.has_logits(classes)
        activation = Activation.SIGMOID if has_logits else Activation.NONE
        scores = DenseScores(classes, activation=activation)
        decoded, raw = [], []
        if len(boxes) == 4 and (grid or context.hints.layout is Layout.SPLIT or not has_logits):
            for encoding in context.rank_absolute_encodings(boxes, grid):
                decoder = HeadDecoder(scores, boxes, encoding, grid)
                decoded.append(OutputLayout(Layout.SPLIT, (decoder,), len(classes)))
        if grid:
            decoder = HeadDecoder(scores, boxes, BoxEncoding.DISTANCES, grid)
            raw.append(OutputLayout(Layout.DISTRIBUTION, (decoder,), len(classes)))
        is_raw = has_logits and not context.is_correlated_with_grid(boxes, grid)
        yield from raw + decoded if is_raw else decoded + raw


def rank_box_class_pairs(
    context: LayoutContext, views: list[TensorView], box_widths: tuple[int, ...]
) -> list[tuple[TensorView, TensorView]]:
    """Return each (boxes, classes) assignment of two `views` that fits, most likely first."""
    pairs = [pair for pair in permutations(views, 2) if len(pair[0]) in box_widths]
    if len(pairs) < 2:
        return pairs

    def estimate_mean(view: TensorView) -> float:
        values, spec = context.get_probe_values(view), context.outputs[view.output_index]
        if values is not None:
            return float(values.mean())
        return sum(spec.bounds) if spec.is_quantized else -view.output_index

    # On the background, class scores are far below box values.
    return sorted(pairs, key=lambda pair: estimate_mean(pair[1]))


def _match_explicit_classes(
    context: LayoutContext,
    row_count: int,
    scores: TensorView,
    class_ids: TensorView,
    boxes: TensorView,
) -> Iterator[OutputLayout]:
    def has_probabilities(view: TensorView) -> bool:
        values = context.get_probe_values(view)
        if values is None:
            return context.outputs[view.output_index].bounds[1] < _MAX_SCORE_BOUND
        return bool(values.max() <= 1 and (values % 1).any())

    if has_probabilities(class_ids) and not has_probabilities(scores):
        scores, class_ids = class_ids, scores
    grid = context.find_grid(row_count)
    encodings = context.rank_absolute_encodings(boxes, grid)
    values = context.get_probe_values(boxes)
    if values is None or (values[:, 2:] >= values[:, :2]).all():
        # These exports usually contain corners.
        encodings.sort(key=lambda encoding: encoding is BoxEncoding.CXCYWH)
    for encoding in encodings:
        decoder = HeadDecoder(ExplicitClassScores(scores, class_ids), boxes, encoding, grid)
        yield OutputLayout(Layout.SPLIT, (decoder,), None)
