"""CONV_2D 1x1(CONCATENATION(upsample(a), b)) -> upsample(CONV_2D(a)) + CONV_2D(b).

A 1x1 convolution of an upsampled feature map computes each sum four times.
"""

import numpy as np

from edged.graph import ops
from edged.graph.ir import Op, Tensor, make_constant
from edged.graph.pass_id import PassId
from edged.graph.passes.base import Mismatch, make_rule_pass


def _convolve_before_upsampling(op: Op) -> Tensor | Mismatch | None:
    concatenation = op.inputs[0].get_producer("CONCATENATION") if op.kind == "CONV_2D" else None
    if not concatenation or len(concatenation.inputs) != 2:
        return None
    (upsampled, lateral), weights = concatenation.inputs, op.inputs[1]
    if not (resize := upsampled.get_producer("RESIZE_NEAREST_NEIGHBOR")):
        return None
    if op.output.dtype != ops.FLOAT32:
        return Mismatch("each quantized partial sum would need a calibrated range of its own")
    keeps_size = op.output.shape[1:3] == upsampled.shape[1:3] == lateral.shape[1:3]
    if weights.data is None or weights.shape[1:3] != (1, 1) or not keeps_size:
        return Mismatch("the convolution is not 1x1 with constant weights and a stride of 1")
    if op.has_fused_activation:
        return Mismatch("the convolution has a fused activation")
    coarse_weights, lateral_weights = (
        make_constant(part, weights.dtype, weights.quantization)
        for part in np.split(weights.data, [upsampled.shape[3]], axis=3)
    )
    coarse, channel_count = resize.inputs[0], op.output.shape[3]
    coarse_sum = op.clone_with_inputs(
        [coarse, coarse_weights, make_constant(np.zeros(channel_count), np.float32)],
        op.output.clone_spec((*coarse.shape[:3], channel_count)),
    )
    return ops.apply_binary_op(
        "ADD",
        resize.clone_with_inputs([coarse_sum, *resize.inputs[1:]], op.output.clone_spec()),
        op.clone_with_inputs([lateral, lateral_weights, *op.inputs[2:]]),
    )


PASS = make_rule_pass(PassId.CONVOLVE_BEFORE_UPSAMPLING, _convolve_before_upsampling)
