"""Finds the layout of a head by comparing each candidate with the exporter's post-processing.

Both decode synthetic head tensors in which every cell has a unique score, which identifies its box
in either result. The post-processing runs in float32, so quantization loss cannot hide a match.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from edged.core.boxes import get_sizes
from edged.core.detections import DecodeThresholds, Detections
from edged.core.errors import PermanentError
from edged.core.types import Array, Size
from edged.graph.dequantization import dequantize_graph
from edged.graph.ir import Graph, Tensor
from edged.graph.serialization import serialize_graph
from edged.inference.activations import sigmoid
from edged.inference.anchors import AnchorGrid
from edged.inference.box_coders import BoxEncoding
from edged.inference.decoder import HeadDecoder, decode_outputs
from edged.inference.interpreter import TfliteInterpreter
from edged.inference.scores import Activation, DenseScores
from edged.inference.specs import OutputLayout, TensorSpec
from edged.inference.tensors import OutputTensor
from edged.models.layouts import match_layouts
from edged.models.layouts.context import LayoutContext
from edged.models.layouts.heads import enumerate_head_layouts

_THRESHOLDS = DecodeThresholds(0.01, 0.01, 1)  # below every synthetic score
# Fractions of the input's long side. Quantized post-processing stores cell centers in 256 steps.
_FLOAT_BOX_TOLERANCE, _QUANTIZED_BOX_TOLERANCE = 0.002, 0.012
_SCORE_TOLERANCE = 1e-4
_MIN_DETECTION_COUNT = 20
_MIN_MATCH_FRACTION = 0.995
_ABSENT_CLASS_LOGIT, _PRESENT_CLASS_LOGIT = -12, 4


@dataclass(frozen=True)
class HeadMatch:
    """Two layouts that decode the same boxes: from the head, and from the exported outputs."""

    head_layout: OutputLayout
    exported_layout: OutputLayout


def match_head_layout(
    graph: Graph, heads: Sequence[Tensor], context: LayoutContext, runtime: str
) -> HeadMatch | None:
    """Return the first layout of `heads` that reproduces the outputs of `graph`."""
    postprocess = Graph(heads, graph.outputs)
    interpreter = TfliteInterpreter(serialize_graph(dequantize_graph(postprocess)), runtime)
    size = context.input_size
    is_quantized = any(head.quantization for head in heads)
    tolerance_px = max(size) * (_QUANTIZED_BOX_TOLERANCE if is_quantized else _FLOAT_BOX_TOLERANCE)
    for candidate in _enumerate_candidates(heads, context):
        head_outputs = _make_synthetic_heads(candidate, heads)
        outputs = interpreter.run_inference([output.raw for output in head_outputs])
        for exported in _list_layouts(replace(context, class_count=candidate.class_count)):
            expected = decode_outputs(exported.decoders, outputs, size, _THRESHOLDS)
            decoders = [
                _fit_anchor_sizes(decoder, head_outputs, expected, size)
                for decoder in candidate.decoders
            ]
            actual = decode_outputs(decoders, head_outputs, size, _THRESHOLDS)
            if _is_match(actual, expected, tolerance_px):
                if _is_multi_label(postprocess):
                    decoders = list(map(_enable_multi_label, decoders))
                head_layout = replace(candidate, decoders=tuple(decoders), name=exported.name)
                return HeadMatch(head_layout, replace(exported, preprocess=candidate.preprocess))
    return None


def _is_multi_label(postprocess: Graph) -> bool:
    """End-to-end post-processing selects the top cells, and then the top of all their classes."""
    return sum(op.kind == "TOPK_V2" for op in postprocess.list_ops()) == 2


def _enable_multi_label(decoder: HeadDecoder) -> HeadDecoder:
    assert isinstance(decoder.scores, DenseScores)
    return replace(decoder, scores=replace(decoder.scores, multi_label=True))


def _list_layouts(context: LayoutContext) -> list[OutputLayout]:
    """Return the layouts that match, up to the first that would need a config key."""
    layouts: list[OutputLayout] = []
    with suppress(PermanentError):
        layouts.extend(match_layouts(context))
    return layouts


def _enumerate_candidates(
    heads: Sequence[Tensor], context: LayoutContext
) -> Iterator[OutputLayout]:
    yield from enumerate_head_layouts([head.shape for head in heads], context.input_size)
    # If the post-processing only transposes raw grids, the heads are such grids too, in NHWC.
    specs = tuple(TensorSpec(head.shape, "float32") for head in heads)
    for layout in _list_layouts(replace(context, outputs=specs, probe_outputs=None)):
        if all(isinstance(each.scores, DenseScores) and each.grid for each in layout.decoders):
            yield layout


def _make_synthetic_heads(layout: OutputLayout, heads: Sequence[Tensor]) -> list[OutputTensor]:
    rng = np.random.default_rng(0)
    outputs = [OutputTensor(rng.normal(size=head.shape).astype(np.float32)) for head in heads]
    max_row_count = max(len(decoder.boxes.get_raw_values(outputs)) for decoder in layout.decoders)
    for level_index, decoder in enumerate(layout.decoders):
        scores = decoder.scores
        assert isinstance(scores, DenseScores)
        boxes = decoder.boxes.get_raw_values(outputs)
        row_count = len(boxes)
        # The levels' ranks interleave, so that a top-k in the post-processing keeps some of each.
        ranks = rng.permutation(row_count) + level_index / len(layout.decoders)
        logits = 2 - 4 * ranks / max_row_count
        classes = scores.classes.get_raw_values(outputs)
        class_logits = np.full(classes.shape, _ABSENT_CLASS_LOGIT, np.float32)
        class_ids = rng.integers(len(scores.classes), size=row_count)
        present_logits = _PRESENT_CLASS_LOGIT if scores.objectness else logits
        class_logits[np.arange(row_count), class_ids] = present_logits
        are_logits = scores.activation == Activation.SIGMOID
        classes[...] = class_logits if are_logits else sigmoid(class_logits)
        if scores.objectness:
            objectness = scores.objectness.get_raw_values(outputs)
            objectness[:, 0] = logits if are_logits else sigmoid(logits)
        if len(decoder.boxes) == 4:
            boxes[...] = rng.uniform(0.1, 0.9, boxes.shape)
    return outputs


def _find_nearest_indices(scores: Array, query_scores: Array) -> Array:
    order = np.argsort(scores)
    midpoints = (scores[order][1:] + scores[order][:-1]) / 2
    return order[np.searchsorted(midpoints, query_scores)]


def _fit_anchor_sizes(
    decoder: HeadDecoder, head_outputs: list[OutputTensor], expected: Detections, size: Size
) -> HeadDecoder:
    """A YOLOv5 anchor is the expected box size over the size decoded with a 1x1 anchor."""
    grid = decoder.grid
    is_yolov5 = decoder.box_encoding == BoxEncoding.YOLOV5
    if not is_yolov5 or not isinstance(grid, AnchorGrid) or not len(expected):
        return decoder
    actual = decoder.decode_outputs(head_outputs, size, _THRESHOLDS)
    rows = _find_nearest_indices(actual.scores, expected.scores)
    is_in_level = np.abs(actual.scores[rows] - expected.scores) < 1e-6
    rows = rows[is_in_level]
    ratios = get_sizes(expected.boxes[is_in_level]) / get_sizes(actual.boxes[rows])
    level = grid.levels[0]
    anchor_count = len(level.anchor_sizes)
    if grid.anchor_major:
        anchor_indices = rows * anchor_count // level.count_candidates(size)
    else:
        anchor_indices = rows % anchor_count
    if len(set(anchor_indices)) < anchor_count:
        return decoder
    medians = [np.median(ratios[anchor_indices == index], axis=0) for index in range(anchor_count)]
    anchor_sizes = tuple(map(tuple, np.array(medians, float).round(2).tolist()))
    level = replace(level, anchor_sizes=anchor_sizes)
    return replace(decoder, grid=replace(grid, levels=(level,)))


def _is_match(actual: Detections, expected: Detections, tolerance_px: float) -> bool:
    if len(expected) < _MIN_DETECTION_COUNT:
        return False
    actual = actual[_find_nearest_indices(actual.scores, expected.scores)]
    is_equal = np.abs(actual.scores - expected.scores) < _SCORE_TOLERANCE
    is_equal &= actual.class_ids == expected.class_ids
    is_equal &= np.abs(actual.boxes - expected.boxes).max(axis=1) < tolerance_px
    return bool(is_equal.mean() > _MIN_MATCH_FRACTION)
