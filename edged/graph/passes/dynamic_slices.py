"""A slice of channels that contains the height and width -> one that masks those axes."""

from edged.graph import ops
from edged.graph.ir import Op, Tensor
from edged.graph.pass_id import PassId
from edged.graph.passes.base import Mismatch, make_rule_pass
from edged.graph.patterns import match_axis_slice


def _make_slice_dynamic(op: Op) -> Tensor | Mismatch | None:
    if op.kind not in ("SLICE", "STRIDED_SLICE"):
        return None
    if not (channels := match_axis_slice(op, -1)):
        return Mismatch("the slice is not a contiguous range of the last axis")
    return ops.slice_axis(op.inputs[0], channels.start, channels.stop)


PASS = make_rule_pass(PassId.MAKE_SLICES_DYNAMIC, _make_slice_dynamic)
