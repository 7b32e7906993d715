"""RESIZE_BILINEAR by 2 or 1/2 -> average pools, which do not contain the output size."""

import numpy as np

from edged.graph import ops
from edged.graph.ir import Op, Tensor, add_op, make_constant, make_options
from edged.graph.pass_id import PassId
from edged.graph.passes.base import Mismatch, make_rule_pass


def _average_pool(features: Tensor, height: int, width: int, stride: int = 1) -> Tensor:
    batch_size, row_count, column_count, channel_count = features.shape
    shape = (batch_size, row_count // stride, column_count // stride, channel_count)
    options = make_options(
        "Pool2D",
        padding=ops.SAME_PADDING,
        strideW=stride,
        strideH=stride,
        filterWidth=width,
        filterHeight=height,
    )
    return add_op("AVERAGE_POOL_2D", [features], features.clone_spec(shape), options)


def _scale_features(features: Tensor, factor: float) -> Tensor:
    return ops.apply_binary_op("MUL", features, make_constant([factor], np.float32))


def _replace_resize(op: Op) -> Tensor | Mismatch | None:
    if op.kind != "RESIZE_BILINEAR":
        return None
    features = op.inputs[0]
    if not op.options or op.options.alignCorners or not op.options.halfPixelCenters:
        return Mismatch("the resize does not use half-pixel centers")
    if features.dtype != ops.FLOAT32:
        return Mismatch("the resize is not float32")
    factors = np.divide(op.output.shape[1:3], features.shape[1:3])
    if (factors == 0.5).all():
        return _average_pool(features, 2, 2, stride=2)
    if (factors != 2).any():
        return Mismatch("the resize neither doubles nor halves both sides")
    copies = ops.concatenate([features] * 4)
    options = make_options("DepthToSpace", blockSize=2)
    result = add_op("DEPTH_TO_SPACE", [copies], op.output.clone_spec(), options)
    # A [1, 2, 1] / 4 filter on each axis. The pool excludes padding, which clamps at the border.
    for window in ((3, 1), (1, 3)):
        mean = _average_pool(result, *window)
        result = ops.apply_binary_op(
            "ADD", _scale_features(mean, 0.75), _scale_features(result, 0.25)
        )
    return result


PASS = make_rule_pass(PassId.RESIZE_BY_POOLING, _replace_resize)
