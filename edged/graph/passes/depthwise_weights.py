"""DEPTHWISE_CONV_2D(float input, int8 weights) -> the same with float32 weights.

XNNPACK has no hybrid depthwise kernel.
"""

import numpy as np

from edged.graph.ir import Op, Tensor, make_constant
from edged.graph.pass_id import PassId
from edged.graph.passes.base import Mismatch, make_rule_pass


def is_hybrid_depthwise(op: Op) -> bool:
    """Return whether `op` is a depthwise convolution with quantized weights on floats."""
    is_float_depthwise = op.kind == "DEPTHWISE_CONV_2D" and not op.output.quantization
    return is_float_depthwise and bool(op.inputs[1].quantization)


def _dequantize_weights(op: Op) -> Tensor | Mismatch | None:
    if op.kind != "DEPTHWISE_CONV_2D":
        return None
    if not is_hybrid_depthwise(op):
        return Mismatch("the weights and the activations are both float or both quantized")
    weights = make_constant(op.inputs[1].get_real_values(), np.float32)
    return op.clone_with_inputs([op.inputs[0], weights, *op.inputs[2:]])


PASS = make_rule_pass(PassId.DEQUANTIZE_DEPTHWISE_WEIGHTS, _dequantize_weights)
