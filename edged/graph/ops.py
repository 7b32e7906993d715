"""Operator builders that infer their output tensors. Feature maps are NHWC."""

from collections.abc import Sequence

import numpy as np

from edged.core.types import Array
from edged.graph.ir import Op, Tensor, add_op, make_constant, make_options

FLOAT32 = np.dtype(np.float32)
SAME_PADDING, VALID_PADDING = 0, 1  # the schema's Padding enum


def transpose(tensor: Tensor, permutation: Sequence[int]) -> Tensor:
    """Add a TRANSPOSE, whose output axis i is the input's axis `permutation[i]`."""
    output = tensor.clone_spec([tensor.shape[axis] for axis in permutation])
    return add_op("TRANSPOSE", [tensor, make_constant(permutation)], output)


def reshape(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """Add a RESHAPE. One dimension of `shape` may be -1, and is then inferred at run time."""
    output = tensor.clone_spec(np.empty(tensor.shape, bool).reshape(shape).shape)
    return add_op("RESHAPE", [tensor, make_constant(shape)], output)


def concatenate(tensors: Sequence[Tensor], axis: int = -1) -> Tensor:
    """Add a CONCATENATION, unless there is only one tensor."""
    if len(tensors) == 1:
        return tensors[0]
    shape = list(tensors[0].shape)
    shape[axis] = sum(tensor.shape[axis] for tensor in tensors)
    options = make_options("Concatenation", axis=axis % len(shape))
    return add_op("CONCATENATION", tensors, tensors[0].clone_spec(shape), options)


def slice_axis(tensor: Tensor, start: int, stop: int, axis: int = -1) -> Tensor:
    """Add a STRIDED_SLICE of one axis, which keeps the other axes whole at any input size."""
    rank = len(tensor.shape)
    axis %= rank
    begin, end, shape = [0] * rank, [0] * rank, list(tensor.shape)
    begin[axis], end[axis], shape[axis] = start, stop, stop - start
    other_axes_mask = (1 << rank) - 1 - (1 << axis)
    return add_op(
        "STRIDED_SLICE",
        [tensor, make_constant(begin), make_constant(end), make_constant([1] * rank)],
        tensor.clone_spec(shape),
        make_options("StridedSlice", beginMask=other_axes_mask, endMask=other_axes_mask),
    )


def gather_channels(features: Tensor, indices: Array) -> Tensor:
    """Add a GATHER that computes `features[..., indices]`."""
    output = features.clone_spec((*features.shape[:-1], len(indices)))
    options = make_options("Gather", axis=len(features.shape) - 1)
    return add_op("GATHER", [features, make_constant(indices)], output, options)


def split_rows(features: Tensor, band_count: int) -> list[Tensor]:
    """Add a SPLIT into `band_count` horizontal bands of equal height, unless there is only one."""
    if band_count == 1:
        return [features]
    batch_size, height, width, channel_count = features.shape
    shape = (batch_size, height // band_count, width, channel_count)
    bands = [features.clone_spec(shape) for _ in range(band_count)]
    options = make_options("Split", numSplits=band_count)
    return Op("SPLIT", [make_constant(1), features], bands, options).outputs


def apply_binary_op(kind: str, first: Tensor, second: Tensor) -> Tensor:
    """Add a broadcasting ADD, SUB or MUL. The output has the dtype and quantization of `first`."""
    output = first.clone_spec(np.broadcast_shapes(first.shape, second.shape))
    return add_op(kind, [first, second], output, make_options(kind.title()))


def softmax(tensor: Tensor) -> Tensor:
    """Add a SOFTMAX over the last axis."""
    return add_op("SOFTMAX", [tensor], tensor.clone_spec(), make_options("Softmax", beta=1.0))


def convolve(
    features: Tensor, weights: Tensor, bias: Tensor, stride: int = 1, padding: int = SAME_PADDING
) -> Tensor:
    """Add a CONV_2D. `weights` is (output channels, height, width, input channels)."""
    batch_size, height, width, _ = features.shape
    if padding == VALID_PADDING:
        height, width = height - weights.shape[1] + 1, width - weights.shape[2] + 1
    shape = (batch_size, -(-height // stride), -(-width // stride), weights.shape[0])
    options = make_options("Conv2D", padding=padding, strideW=stride, strideH=stride)
    return add_op("CONV_2D", [features, weights, bias], features.clone_spec(shape), options)


def convert_like(tensor: Tensor, template: Tensor) -> Tensor:
    """Convert `tensor` to the dtype and quantization of `template`, if they differ."""
    if has_same_encoding(tensor, template):
        return tensor
    kind = "DEQUANTIZE" if template.quantization is None else "QUANTIZE"
    return add_op(kind, [tensor], template.clone_spec(tensor.shape))


def convert_to_float(tensor: Tensor) -> Tensor:
    """Dequantize `tensor`, unless it is float32."""
    return convert_like(tensor, Tensor((), FLOAT32))


def has_same_encoding(first: Tensor, second: Tensor) -> bool:
    """Return whether two tensors have the same dtype and quantization."""
    if first.quantization is None or second.quantization is None:
        return first.dtype == second.dtype and first.quantization is second.quantization
    return (
        first.dtype == second.dtype
        and np.array_equal(first.quantization.scale, second.quantization.scale)
        and np.array_equal(first.quantization.zeroPoint, second.quantization.zeroPoint)
    )
