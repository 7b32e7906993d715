"""Operator classes and pattern matchers that several passes share."""

from edged.graph.ir import Op, Tensor

TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)  # permutations
CONVERSION_OPS = ("QUANTIZE", "DEQUANTIZE")
CONVOLUTION_OPS = ("CONV_2D", "DEPTHWISE_CONV_2D")
ELEMENTWISE_OPS = frozenset(
    {"ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "LOGISTIC", "TANH", "HARD_SWISH", "GELU"}
    | {"RELU", "RELU6", "RELU_0_TO_1", "LEAKY_RELU", "PRELU", "EXP", "LOG", "NEG", *CONVERSION_OPS}
)


def get_transpose_input(tensor: Tensor, permutation: tuple[int, ...]) -> Tensor | None:
    """Return x if `tensor` is TRANSPOSE(x, permutation)."""
    op = tensor.get_producer("TRANSPOSE")
    return op.inputs[0] if op and tuple(op.inputs[1].get_real_values()) == permutation else None


def is_channel_gather(op: Op) -> bool:
    """Return whether `op` selects constant indices on the last axis of a feature map."""
    if op.kind != "GATHER" or not op.options or len(op.inputs[0].shape) != 4:
        return False
    indices = op.inputs[1].data
    is_last_axis = op.options.axis % 4 == 3 and not op.options.batchDims
    return is_last_axis and indices is not None and indices.ndim == 1


def skip_conversions(tensor: Tensor) -> Tensor:
    """Return the input of the chain of QUANTIZE and DEQUANTIZE operators that ends in `tensor`."""
    while op := tensor.get_producer(*CONVERSION_OPS):
        tensor = op.inputs[0]
    return tensor


def get_slice_ranges(op: Op) -> list[range] | None:
    """Return the indices kept on each axis, if `op` is a constant slice that keeps its rank."""
    if op.kind not in ("SLICE", "STRIDED_SLICE"):
        return None
    if any(tensor.data is None for tensor in op.inputs[1:]):
        return None
    shape = op.inputs[0].shape
    begin, extent = op.inputs[1].get_real_values(), op.inputs[2].get_real_values()
    if op.kind == "SLICE":
        axes = zip(shape, begin, extent, strict=True)
        return [range(start, length if size < 0 else start + size) for length, start, size in axes]
    masks = op.options
    if masks.shrinkAxisMask or masks.newAxisMask or masks.ellipsisMask or len(begin) != len(shape):
        return None
    ranges = []
    for axis, step in enumerate(op.inputs[3].get_real_values()):
        start = None if masks.beginMask >> axis & 1 else begin[axis]
        stop = None if masks.endMask >> axis & 1 else extent[axis]
        ranges.append(range(shape[axis])[start:stop:step])
    return ranges


def match_axis_slice(op: Op, axis: int) -> range | None:
    """Return the contiguous indices kept, if `op` is a slice that shortens only `axis`."""
    ranges = get_slice_ranges(op)
    if ranges is None:
        return None
    shape = op.inputs[0].shape
    sliced_axes = [index for index, kept in enumerate(ranges) if len(kept) < shape[index]]
    return ranges[axis] if sliced_axes == [axis % len(shape)] and ranges[axis].step == 1 else None
