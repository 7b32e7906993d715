"""RESIZE_NEAREST_NEIGHBOR(x) by an integer factor -> DEPTH_TO_SPACE(CONCATENATION(x, x, ...)).

The resize contains its output size, and splits the graph into two XNNPACK partitions.
"""

from edged.graph import ops
from edged.graph.ir import Op, Tensor, add_op, make_options
from edged.graph.pass_id import PassId
from edged.graph.passes.base import Mismatch, make_rule_pass


def _replace_resize(op: Op) -> Tensor | Mismatch | None:
    if op.kind != "RESIZE_NEAREST_NEIGHBOR":
        return None
    if op.options and op.options.alignCorners:
        return Mismatch("the resize aligns corners")
    features = op.inputs[0]
    _, height, width, _ = features.shape
    factor = op.output.shape[1] // height
    if factor < 2 or op.output.shape[1:3] != (factor * height, factor * width):
        return Mismatch("the resize does not enlarge both sides by the same integer factor")
    copies = ops.concatenate([features] * factor**2)
    options = make_options("DepthToSpace", blockSize=factor)
    return add_op("DEPTH_TO_SPACE", [copies], op.output.clone_spec(), options)


PASS = make_rule_pass(PassId.UPSAMPLE_BY_DEPTH_TO_SPACE, _replace_resize)
