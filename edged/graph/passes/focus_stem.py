"""CONCATENATION of the four x[i::2, j::2] -> a 2x2 CONV_2D of stride 2 with one-hot weights.

This is YOLOX's Focus stem. XNNPACK has no slice with a stride.
"""

import numpy as np

from edged.graph import ops
from edged.graph.ir import Op, Tensor, make_constant
from edged.graph.pass_id import PassId
from edged.graph.passes.base import Mismatch, make_rule_pass
from edged.graph.patterns import TO_NCHW, TO_NHWC, get_slice_ranges, get_transpose_input


def _convert_focus(op: Op) -> Tensor | Mismatch | None:
    if op.kind != "CONCATENATION" or len(op.inputs) != 4 or len(op.output.shape) != 4:
        return None
    if op.output.dtype != ops.FLOAT32:
        return Mismatch("the concatenation is not float32")
    if (channel_axis := op.options.axis % 4) not in (1, 3):
        return Mismatch("the concatenation is not along the channel axis")
    is_nchw = channel_axis == 1
    permutation = TO_NHWC if is_nchw else (0, 1, 2, 3)
    sources, slices = zip(*map(_compose_slices, op.inputs), strict=True)
    if len(set(sources)) > 1:
        return Mismatch("the inputs are not slices of one tensor")
    source, channel_count = sources[0], sources[0].shape[channel_axis]
    weights = np.zeros((4, channel_count, 2, 2, channel_count))
    for index, ranges in enumerate(slices):
        _, rows, columns, channels = (ranges[axis] for axis in permutation)
        if (rows.step, columns.step, len(channels)) != (2, 2, channel_count):
            return Mismatch("a slice does not take every second row and column of all channels")
        weights[index, :, rows.start % 2, columns.start % 2] = np.eye(channel_count)
    features = get_transpose_input(source, TO_NCHW)
    features = features or (ops.transpose(source, permutation) if is_nchw else source)
    kernel = make_constant(weights.reshape(-1, 2, 2, channel_count), np.float32)
    bias = make_constant(np.zeros(4 * channel_count), np.float32)
    output = ops.convolve(features, kernel, bias, 2, ops.VALID_PADDING)
    return ops.transpose(output, TO_NCHW) if is_nchw else output


def _compose_slices(tensor: Tensor) -> tuple[Tensor, list[range]]:
    """Return the input of the chain of slices that ends in `tensor`, and the indices kept."""
    if tensor.producer is None or (ranges := get_slice_ranges(tensor.producer)) is None:
        return tensor, [range(length) for length in tensor.shape]
    source, outer_ranges = _compose_slices(tensor.producer.inputs[0])
    pairs = zip(outer_ranges, ranges, strict=True)
    return source, [outer[inner.start : inner.stop : inner.step] for outer, inner in pairs]


PASS = make_rule_pass(PassId.CONVERT_FOCUS_TO_CONVOLUTION, _convert_focus)
