"""op(TRANSPOSE(x, to NCHW)) -> TRANSPOSE(op(x), to NCHW); a pair of inverse transposes -> x.

Each transpose to NCHW moves past the next operator, until it cancels the transpose back.
"""

from itertools import accumulate, pairwise

import numpy as np

from edged.graph import ops
from edged.graph.ir import Op, Tensor, add_op, make_constant, make_options
from edged.graph.pass_id import PassId
from edged.graph.passes.base import Mismatch, make_rule_pass
from edged.graph.patterns import (
    ELEMENTWISE_OPS,
    TO_NCHW,
    TO_NHWC,
    get_transpose_input,
    match_axis_slice,
)


def _sink_through_shuffle(op: Op) -> Tensor | None:
    """Rewrite RESHAPE(TRANSPOSE(RESHAPE(NCHW, into channel groups))) as a GATHER in NHWC."""
    grouped = get_transpose_input(op.inputs[0], (0, 2, 1, 3, 4))
    grouping_op = grouped.get_producer("RESHAPE") if grouped else None
    if not grouping_op or grouping_op.inputs[0].shape != op.output.shape:
        return None
    source = get_transpose_input(grouping_op.inputs[0], TO_NCHW)
    batch_size, group_count, _, *size = grouping_op.output.shape
    if not source or (batch_size, *size) != source.shape[:3]:
        return None
    indices = np.arange(source.shape[3]).reshape(group_count, -1).T.ravel()
    return ops.transpose(ops.gather_channels(source, indices), TO_NCHW)


def _sink_through_split(op: Op) -> list[Tensor] | None:
    """Rewrite a SPLIT_V of shuffled NCHW channels as slices in NHWC."""
    source = get_transpose_input(op.inputs[0], TO_NCHW)
    if not source or not source.get_producer("GATHER"):
        return None
    if op.inputs[2].get_real_values().item() % 4 != 1:
        return None
    offsets = accumulate((output.shape[1] for output in op.outputs), initial=0)
    return [ops.transpose(ops.slice_axis(source, *pair), TO_NCHW) for pair in pairwise(offsets)]


def _sink_transpose(op: Op) -> Tensor | list[Tensor] | Mismatch | None:
    if op.kind == "RESHAPE" and (shuffled := _sink_through_shuffle(op)):
        return shuffled
    if op.kind == "SPLIT_V" and (parts := _sink_through_split(op)):
        return parts
    for outer, inner in ((TO_NHWC, TO_NCHW), (TO_NCHW, TO_NHWC)):
        intermediate = get_transpose_input(op.output, outer)
        if intermediate and (source := get_transpose_input(intermediate, inner)):
            return source
    nhwc_sources = {
        tensor: get_transpose_input(tensor, TO_NCHW) for tensor in op.inputs if tensor.data is None
    }
    if not any(nhwc_sources.values()):
        return None
    if None in nhwc_sources.values():
        return Mismatch(f"only some inputs of {op.kind} are transposed")
    if len(op.output.shape) != 4:
        return Mismatch(f"{op.kind} changes the rank")
    inputs = [nhwc_sources.get(tensor) or tensor for tensor in op.inputs]
    output = op.output.clone_spec([op.output.shape[axis] for axis in TO_NHWC])
    constants = [tensor.get_real_values() for tensor in op.inputs if tensor.data is not None]
    if op.kind in ELEMENTWISE_OPS and all(values.size == 1 for values in constants):
        nhwc_output = op.clone_with_inputs(inputs, output)
    elif op.kind in ("PAD", "PADV2"):
        paddings = make_constant(constants[0][list(TO_NHWC)])
        nhwc_output = op.clone_with_inputs([inputs[0], paddings, *inputs[2:]], output)
    elif op.kind == "CONCATENATION" and op.options.axis % 4 == 1 and not constants:
        nhwc_output = add_op(op.kind, inputs, output, make_options("Concatenation", axis=3))
    elif channels := match_axis_slice(op, 1):
        nhwc_output = ops.slice_axis(inputs[0], channels.start, channels.stop)
    elif op.kind == "RESHAPE" and op.output.shape == op.inputs[0].shape:
        return op.inputs[0]
    else:
        return Mismatch(f"this {op.kind} depends on the axis order")
    return ops.transpose(nhwc_output, TO_NCHW)


PASS = make_rule_pass(PassId.SINK_TRANSPOSES, _sink_transpose)
