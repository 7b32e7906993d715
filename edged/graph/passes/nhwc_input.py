"""An NCHW input -> TRANSPOSE(an NHWC input).

Cameras deliver interleaved pixels. A later pass cancels the transpose.
"""

from edged.graph import ops
from edged.graph.ir import Graph
from edged.graph.pass_id import PassId
from edged.graph.passes.base import GraphPass, PassResult
from edged.graph.patterns import TO_NCHW, TO_NHWC


def _convert_input_to_nhwc(graph: Graph) -> PassResult:
    old_input = graph.inputs[0]
    if old_input.shape[3] in (1, 3):
        return PassResult(graph, 0, ("the input is already NHWC",))
    new_input = old_input.clone_spec([old_input.shape[axis] for axis in TO_NHWC])
    replacement = ops.transpose(new_input, TO_NCHW)
    return PassResult(graph.rewrite_ops(lambda _: None, [new_input], [replacement]), 1)


PASS = GraphPass(PassId.CONVERT_INPUT_TO_NHWC, _convert_input_to_nhwc)
