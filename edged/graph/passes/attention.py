"""The attention block of YOLOv10, 11, 12 and 26 -> an equivalent that runs at any shape.

The pattern is CONV_2D(attention(q, k, v) + DEPTHWISE_CONV_2D(v)), where one CONV_2D computes q, k
and v. Exporters flatten the feature map into tokens and restore it with reshapes that contain its
size. Here the queries keep the feature map's shape, so no reshape has to restore it.

YOLO12's area attention applies separately to horizontal bands of the feature map.
"""

import math
from itertools import pairwise

import numpy as np

from edged.graph import ops
from edged.graph.ir import Op, Tensor, add_op, collect_ancestor_ops, make_constant, make_options
from edged.graph.pass_id import PassId
from edged.graph.passes.base import Mismatch, make_rule_pass
from edged.graph.patterns import CONVOLUTION_OPS


def _rebuild_attention(op: Op) -> Tensor | Mismatch | None:
    """The root of the pattern is the output projection."""
    if op.kind != "CONV_2D":
        return None
    block_ops = collect_ancestor_ops(
        op.inputs[:1], lambda tensor: bool(tensor.get_producer(*CONVOLUTION_OPS))
    )
    softmaxes = [block_op for block_op in block_ops if block_op.kind == "SOFTMAX"]
    if not softmaxes:
        return None
    block_inputs = (tensor for block_op in block_ops for tensor in block_op.inputs)
    sources = {conv for tensor in block_inputs if (conv := tensor.get_producer(*CONVOLUTION_OPS))}
    sources_by_kind = {source.kind: source for source in sources}
    if len(softmaxes) != 1 or len(sources) != 2 or len(sources_by_kind) != 2:
        return Mismatch("expected one SOFTMAX, fed by one CONV_2D and one DEPTHWISE_CONV_2D")
    qkv, position_op = sources_by_kind["CONV_2D"].output, sources_by_kind["DEPTHWISE_CONV_2D"]
    _, height, width, channel_count = qkv.shape
    token_count = softmaxes[0].output.shape[-1]
    band_count = height * width // token_count
    head_count = math.prod(softmaxes[0].output.shape) // (height * width * token_count)
    if not head_count or not band_count or qkv.shape[1:3] != position_op.output.shape[1:3]:
        return Mismatch("the attention does not span the feature map")
    if height % band_count:
        return Mismatch("the attention areas are not whole rows")
    value_size = position_op.output.shape[3] // head_count
    key_size = (channel_count // head_count - value_size) // 2
    if key_size < 1 or head_count * (2 * key_size + value_size) != channel_count:
        return Mismatch("the channels do not divide into a query, key and value for each head")

    head_bounds = [
        list(pairwise(np.cumsum([start, key_size, key_size, value_size]).tolist()))
        for start in range(0, channel_count, channel_count // head_count)
    ]
    band_outputs = []
    for band in ops.split_rows(ops.convert_to_float(qkv), band_count):
        heads = ([ops.slice_axis(band, *pair) for pair in bounds] for bounds in head_bounds)
        band_outputs.append(ops.concatenate([_compute_attention(*head) for head in heads]))
    values = [ops.slice_axis(qkv, *value_bounds) for *_, value_bounds in head_bounds]
    position_input = ops.convert_like(ops.concatenate(values), position_op.inputs[0])
    encoding = position_op.clone_with_inputs([position_input, *position_op.inputs[1:]])
    old_encoding = position_op.output
    for block_op in block_ops:  # some exporters add that convolution's bias as a separate operator
        is_add = block_op.kind == "ADD" and block_op.inputs[0] is old_encoding
        if is_add and block_op.inputs[1].data is not None:
            encoding = block_op.clone_with_inputs([encoding, block_op.inputs[1]])
            old_encoding = block_op.output
    total = ops.apply_binary_op(
        "ADD", ops.concatenate(band_outputs, axis=1), ops.convert_to_float(encoding)
    )
    return op.clone_with_inputs([ops.convert_like(total, op.inputs[0]), *op.inputs[1:]])


def _compute_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """In float32: int8 cannot represent weights that sum to 1 over hundreds of cells."""
    keys, values = (ops.reshape(tensor, (1, 1, -1, tensor.shape[3])) for tensor in (key, value))
    scale = make_constant(query.shape[3] ** -0.5, np.float32)
    scaled_query = ops.apply_binary_op("MUL", query, scale)
    similarity = _multiply_matrices(scaled_query, ops.transpose(keys, (0, 1, 3, 2)))
    return _multiply_matrices(ops.softmax(similarity), values)


def _multiply_matrices(left: Tensor, right: Tensor) -> Tensor:
    output = left.clone_spec((*left.shape[:3], right.shape[3]))
    return add_op("BATCH_MATMUL", [left, right], output, make_options("BatchMatMul"))


PASS = make_rule_pass(PassId.REBUILD_ATTENTION, _rebuild_attention)
