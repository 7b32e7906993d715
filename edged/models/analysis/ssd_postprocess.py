"""Replaces TFLite_Detection_PostProcess, which keeps only a few boxes, with edged's decoder."""

import numpy as np
from flatbuffers import flexbuffers

from edged.config.model import Layout
from edged.core.types import Size
from edged.graph.custom_ops import SSD_POSTPROCESS_OP
from edged.graph.ir import Graph
from edged.graph.patterns import skip_conversions
from edged.inference.anchors import PriorBoxes
from edged.inference.box_coders import BoxEncoding
from edged.inference.decoder import HeadDecoder
from edged.inference.scores import DenseScores
from edged.inference.specs import OutputLayout
from edged.inference.tensors import create_view
from edged.models.layouts.detection_list import SSD_PREPROCESS


def remove_ssd_postprocess(graph: Graph, input_size: Size) -> tuple[Graph, OutputLayout] | None:
    """Return the graph up to the operator's box offsets and scores, and their layout."""
    op = next((op for op in graph.list_ops() if op.kind == SSD_POSTPROCESS_OP), None)
    if op is None:
        return None
    boxes, scores, anchors = map(skip_conversions, op.inputs)
    options = flexbuffers.Loads(op.options)
    class_count, column_count = options["num_classes"], scores.shape[-1]
    priors = anchors.get_real_values()[:, [1, 0, 3, 2]] * np.array([*input_size, *input_size])
    decoder = HeadDecoder(
        DenseScores(create_view(1, column_count).slice_columns(column_count - class_count)),
        create_view(0, boxes.shape[-1]).slice_columns(0, 4),
        BoxEncoding.SSD,
        PriorBoxes(tuple(map(tuple, priors.tolist()))),
        tuple(options[f"{coordinate}_scale"] for coordinate in "yxhw"),
    )
    layout = OutputLayout(
        Layout.SSD, (decoder,), class_count, SSD_PREPROCESS, options["nms_iou_threshold"]
    )
    return Graph(graph.inputs, [boxes, scores]), layout
