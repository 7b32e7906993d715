"""Determines whether a graph can run at input sizes other than the exported one."""

import numpy as np

from edged.graph.ir import Graph, Op
from edged.graph.patterns import (
    CONVOLUTION_OPS,
    ELEMENTWISE_OPS,
    is_channel_gather,
    match_axis_slice,
)

_SHAPE_INDEPENDENT_OPS = frozenset(
    {*CONVOLUTION_OPS, "MAX_POOL_2D", "AVERAGE_POOL_2D", "PAD", "PADV2"}
    | {"CONCATENATION", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "SPLIT", "SPLIT_V"}
    | {"SOFTMAX", "BATCH_MATMUL", "TRANSPOSE"}
)


def find_static_shape_op(graph: Graph) -> Op | None:
    """Return the first operator that depends on the exported input size."""
    return next((op for op in graph.list_ops() if not _is_shape_independent(op)), None)


def compute_size_multiple(graph: Graph) -> int:
    """Return the number of pixels that each side of the NHWC input must be a multiple of."""
    ops = graph.list_ops()
    # The backbone may have a larger stride than any level of the head.
    heights = [op.output.shape[1] for op in ops if op.kind == "CONV_2D"]
    # Area attention splits the rows of a feature map into bands of equal height.
    heights += [
        op.output.shape[1]
        for op in ops
        if op.kind == "SPLIT" and op.output.shape[1] != op.inputs[1].shape[1]
    ]
    return graph.inputs[0].shape[1] // min(heights, default=1)


def _is_shape_independent(op: Op) -> bool:
    if op.kind in ELEMENTWISE_OPS:
        constant_shapes = [tensor.shape for tensor in op.inputs if tensor.data is not None]
        return all(np.prod(shape[:-1]) == 1 for shape in constant_shapes)
    if op.kind == "RESHAPE":
        new_shape = op.inputs[1].data if len(op.inputs) > 1 else None
        return new_shape is not None and new_shape.tolist() == [1, 1, -1, op.inputs[0].shape[-1]]
    if op.kind == "STRIDED_SLICE":
        return bool(match_axis_slice(op, -1))
    return op.kind in _SHAPE_INDEPENDENT_OPS or is_channel_gather(op)
