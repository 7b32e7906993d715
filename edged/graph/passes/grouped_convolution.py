"""A CONV_2D with one group per channel, or SPLIT, a CONV_2D per channel and CONCATENATION ->
DEPTHWISE_CONV_2D.

onnx2tf exports some depthwise convolutions in these forms.
"""

from dataclasses import replace

import numpy as np

from edged.graph.ir import (
    OMITTED_INPUT,
    Op,
    Tensor,
    add_op,
    make_constant,
    make_options,
    make_quantization,
)
from edged.graph.pass_id import PassId
from edged.graph.passes.base import Mismatch, make_rule_pass


def _convert_to_depthwise(op: Op) -> Tensor | Mismatch | None:
    if op.kind == "CONV_2D":
        features, convolutions = op.inputs[0], [op]
    elif op.kind == "CONCATENATION":
        convolutions = [conv for tensor in op.inputs if (conv := tensor.get_producer("CONV_2D"))]
        if len(convolutions) != len(op.inputs):
            return None
        split = convolutions[0].inputs[0].get_producer("SPLIT")
        if split is None or split.outputs != [conv.inputs[0] for conv in convolutions]:
            return Mismatch("the convolutions do not read the outputs of one SPLIT in order")
        features = split.inputs[1]
    else:
        return None
    kernels, biases = ([conv.inputs[index] for conv in convolutions] for index in (1, 2))
    channel_count = features.shape[3]
    if channel_count == 1 or kernels[0].shape[3] != 1 or op.output.shape[3] != channel_count:
        return Mismatch("the convolution does not have one group for each channel")
    if any(bias is OMITTED_INPUT for bias in biases):
        return Mismatch("a convolution has no bias")
    inputs = [features, _stack_constants(kernels, op.output), _stack_constants(biases, op.output)]
    options = make_options("DepthwiseConv2D", depthMultiplier=1)
    old_fields = vars(convolutions[0].options)
    vars(options).update({key: old_fields[key] for key in vars(options) if key in old_fields})
    return add_op("DEPTHWISE_CONV_2D", inputs, op.output.clone_spec(), options)


def _stack_constants(constants: list[Tensor], output: Tensor) -> Tensor:
    """Concatenate kernels or biases, with the output channels last as depthwise weights have."""
    if output.quantization is None:
        data = np.concatenate([constant.get_real_values() for constant in constants])
        return make_constant(data.swapaxes(0, -1), data.dtype)
    raw_constants = [replace(constant, quantization=None) for constant in constants]
    data = np.concatenate([constant.get_real_values() for constant in raw_constants])
    scales = np.concatenate(
        [np.resize(constant.quantization.scale, constant.shape[0]) for constant in constants]
    )
    quantization = make_quantization(scales, np.zeros(len(scales)), axis=data.ndim - 1)
    return make_constant(data.swapaxes(0, -1), data.dtype, quantization)


PASS = make_rule_pass(PassId.CONVERT_GROUPED_TO_DEPTHWISE, _convert_to_depthwise)
