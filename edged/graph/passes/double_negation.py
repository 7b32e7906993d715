"""MUL(MUL(x, -1), -1) -> x.

Some onnx2tf versions negate both factors of every SiLU twice.
"""

import numpy as np

from edged.graph.ir import Op, Tensor
from edged.graph.pass_id import PassId
from edged.graph.passes.base import Mismatch, make_rule_pass


def _get_negation_input(tensor: Tensor) -> Tensor | None:
    op = tensor.get_producer("MUL")
    if op is None or op.has_fused_activation:
        return None
    factor = op.inputs[1]
    is_scalar = factor.data is not None and factor.data.size == 1
    return op.inputs[0] if is_scalar and np.allclose(factor.get_real_values(), -1) else None


def _remove_double_negation(op: Op) -> Tensor | Mismatch | None:
    negated = _get_negation_input(op.output)
    if negated is None:
        return None
    return _get_negation_input(negated) or Mismatch("the input of the negation is not a negation")


PASS = make_rule_pass(PassId.REMOVE_DOUBLE_NEGATION, _remove_double_negation)
