"""Finds the boundaries of the network: the exporter's pre- and post-processing subgraphs."""

from edged.graph.custom_ops import EDGETPU_OP
from edged.graph.ir import Graph, Tensor, collect_ancestor_ops
from edged.graph.patterns import CONVERSION_OPS, CONVOLUTION_OPS


def find_heads(graph: Graph) -> list[Tensor]:
    """Return the last tensors computed from learned weights; none without post-processing."""
    postprocess_ops = collect_ancestor_ops(graph.outputs, _is_head)
    op_inputs = (tensor for op in postprocess_ops for tensor in op.inputs)
    used_tensors = dict.fromkeys([*op_inputs, *graph.outputs])
    if graph.inputs[0] in used_tensors or all(op.kind in CONVERSION_OPS for op in postprocess_ops):
        return []
    return list(filter(_is_head, used_tensors))


def _is_layer_output(tensor: Tensor) -> bool:
    return bool(tensor.get_producer(*CONVOLUTION_OPS, "TRANSPOSE_CONV", EDGETPU_OP))


def _is_head(tensor: Tensor) -> bool:
    if (op := tensor.get_producer("CONV_2D")) and tensor.shape[-1] == 1:
        # Post-processing computes the mean of a box distribution with a convolution of its own.
        ancestors = collect_ancestor_ops(op.inputs[:1], _is_layer_output)
        return all(ancestor.kind != "SOFTMAX" for ancestor in ancestors)
    return _is_layer_output(tensor)


def find_input_scale(graph: Graph) -> float | None:
    """Return the factor by which the graph itself scales its input pixels, if it does."""
    tensor = graph.inputs[0]
    for op in graph.list_ops():
        if tensor not in op.inputs:
            continue
        if op.kind in ("MUL", "DIV") and op.inputs[1].data is not None:
            return float(op.inputs[1].get_real_values().mean()) ** (1 if op.kind == "MUL" else -1)
        if op.kind not in (*CONVERSION_OPS, "CAST", "TRANSPOSE", "SUB"):
            break
        tensor = op.output
    return None
