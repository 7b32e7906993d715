"""DEQUANTIZE(constant) -> the float32 constant that the runtime would compute from it."""

import numpy as np

from edged.graph.ir import Op, Tensor, make_constant
from edged.graph.pass_id import PassId
from edged.graph.passes.base import Mismatch, make_rule_pass


def _fold_dequantize(op: Op) -> Tensor | Mismatch | None:
    if op.kind != "DEQUANTIZE":
        return None
    if op.inputs[0].data is None:
        return Mismatch("the input of DEQUANTIZE is not constant")
    return make_constant(op.inputs[0].get_real_values(), np.float32)


PASS = make_rule_pass(PassId.FOLD_FLOAT16_WEIGHTS, _fold_dequantize)
