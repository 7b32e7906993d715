"""Lists of final detections: end-to-end YOLO, and the SSD post-processing operator."""

from collections.abc import Iterator

import numpy as np

from edged.config.model import Layout
from edged.inference.box_coders import BoxEncoding
from edged.inference.decoder import HeadDecoder
from edged.inference.scores import ExplicitClassScores
from edged.inference.specs import OutputLayout, PreprocessSpec
from edged.inference.tensors import create_view
from edged.models.layouts.context import LayoutContext

SSD_PREPROCESS = PreprocessSpec(mean=(127.5,), std=(127.5,), stretch=True)
_MAX_LIST_LENGTH = 1000
_CLASS_ID_TOLERANCE = 0.01


def match_end_to_end(context: LayoutContext) -> Iterator[OutputLayout]:
    """Match rows of an xyxy box, a score and a class id, followed by any keypoints or masks."""
    indices = [index for index in range(len(context.outputs)) if len(context.get_dims(index)) == 2]
    if len(indices) != 1 or len(context.outputs) > 2:
        return
    row_count, width = context.get_dims(indices[0])
    is_declared = context.metadata.end_to_end or context.hints.layout is Layout.END_TO_END
    is_grid = context.find_grid(row_count) or context.find_grid(width)
    is_list = row_count <= _MAX_LIST_LENGTH and not is_grid
    if (width >= 6 and is_list and is_declared) or (width == 6 and (is_list or is_declared)):
        view = create_view(indices[0], width)
        scores = ExplicitClassScores(view.slice_columns(4, 5), view.slice_columns(5, 6))
        decoder = HeadDecoder(scores, view.slice_columns(0, 4), BoxEncoding.XYXY)
        yield OutputLayout(Layout.END_TO_END, (decoder,), None)


def match_ssd(context: LayoutContext) -> Iterator[OutputLayout]:
    """Match the four outputs of TFLite_Detection_PostProcess."""
    if indices := context.postprocess_indices or _infer_output_order(context):
        box_index, *other_indices = indices
        class_ids, scores, count = (create_view(index, 1) for index in other_indices)
        decoder = HeadDecoder(
            ExplicitClassScores(scores, class_ids, count),
            create_view(box_index, 4),
            BoxEncoding.YXYX,
        )
        yield OutputLayout(Layout.SSD, (decoder,), None, SSD_PREPROCESS)


def _infer_output_order(context: LayoutContext) -> tuple[int, ...]:
    """Return the indices of the boxes, classes, scores and count, or () if the shapes differ."""
    if len(context.outputs) != 4:
        return ()
    count, first, second, boxes = sorted(range(4), key=context.count_values)
    row_count = context.count_values(first)
    if list(map(context.count_values, (count, second, boxes))) != [1, row_count, 4 * row_count]:
        return ()
    # TF1 exports boxes, classes, scores, count; TF2 exports scores, boxes, count, classes.
    classes, scores = (first, second) if boxes == 0 else (second, first)
    values = context.get_probe_values(create_view(classes, 1))
    if values is not None and np.abs(values - np.rint(values)).max() > _CLASS_ID_TOLERANCE:
        classes, scores = scores, classes
    return boxes, classes, scores, count
