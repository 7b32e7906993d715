"""Builds the float reference of a graph: the same structure and weights, without rounding."""

import copy

import numpy as np

from edged.graph import ops
from edged.graph.ir import Graph, Op, Tensor, make_constant
from edged.graph.patterns import CONVERSION_OPS, CONVOLUTION_OPS

_FUSED_RELU, _FUSED_RELU6 = 1, 3  # the schema's ActivationFunctionType enum


def dequantize_graph(graph: Graph) -> Graph:
    """Return a copy of `graph` whose inputs, weights and activations are float32."""
    inputs = [Tensor(tensor.shape, ops.FLOAT32) for tensor in graph.inputs]
    return graph.rewrite_ops(_dequantize_op, inputs)


def is_quantized(graph: Graph) -> bool:
    """Return whether any convolution has integer weights."""
    return any(op.kind in CONVOLUTION_OPS and op.inputs[1].quantization for op in graph.list_ops())


def count_float_weight_bytes(graph: Graph) -> int:
    """Return the size that the constants of `graph` would have in float32."""
    tensors = {tensor for op in graph.list_ops() for tensor in op.inputs}
    return ops.FLOAT32.itemsize * sum(each.data.size for each in tensors if each.data is not None)


def _dequantize_op(op: Op) -> Tensor | None:
    op.inputs = list(map(_dequantize_constant, op.inputs))
    if op.kind in CONVERSION_OPS:
        return op.inputs[0]
    if op.kind in CONVOLUTION_OPS and op.output.quantization and not op.has_fused_activation:
        _restore_implicit_activation(op)
    for output in op.outputs:
        if output.quantization:
            output.dtype, output.quantization = ops.FLOAT32, None
    return None


def _restore_implicit_activation(op: Op) -> None:
    """Converters omit a ReLU that the output's quantization range already implies."""
    limits, quantization = np.iinfo(op.output.dtype), op.output.quantization
    if quantization.zeroPoint[0] == limits.min:
        is_relu6 = np.isclose((limits.max - limits.min) * quantization.scale[0], 6, rtol=0.01)
        op.options = copy.copy(op.options)
        op.options.fusedActivationFunction = _FUSED_RELU6 if is_relu6 else _FUSED_RELU


def _dequantize_constant(tensor: Tensor) -> Tensor:
    if tensor.data is not None and (tensor.quantization or tensor.dtype == np.float16):
        return make_constant(tensor.get_real_values(), np.float32)
    return tensor
