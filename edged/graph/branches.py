"""Extracts a branch of a detection head, so that it can run on selected cells only.

A branch is a chain of small convolutions. It is split into stages at each spatial convolution, so
one cell's output of a stage depends on one kernel-sized patch of the previous stage's output.
"""

import copy
import math
from itertools import pairwise

from edged.graph import ops
from edged.graph.ir import Graph, Op, Tensor, collect_ancestor_ops
from edged.graph.patterns import CONVOLUTION_OPS, ELEMENTWISE_OPS


def count_multiplications(graph: Graph) -> int:
    """Return the multiplications in the convolutions of `graph`, at its exported size."""
    return sum(
        math.prod(op.output.shape[:3]) * math.prod(op.inputs[1].shape)
        for op in graph.list_ops()
        if op.kind in CONVOLUTION_OPS
    )


def extract_branch(output: Tensor, other_outputs: list[Tensor]) -> Graph | None:
    """Return the subgraph that only `output` needs, if it has one input and keeps its size."""
    shared_ops = set(collect_ancestor_ops(other_outputs))
    branch_ops = collect_ancestor_ops([output], lambda tensor: tensor.producer in shared_ops)
    inputs = {tensor for op in branch_ops for tensor in op.inputs if tensor.producer in shared_ops}
    is_local = all(op.kind in ELEMENTWISE_OPS or _is_centered_convolution(op) for op in branch_ops)
    return Graph(list(inputs), [output]) if len(inputs) == 1 and is_local else None


def _is_centered_convolution(op: Op) -> bool:
    if op.kind not in CONVOLUTION_OPS or op.output.shape[1:3] != op.inputs[0].shape[1:3]:
        return False
    _, height, width, _ = op.inputs[1].shape
    is_dilated = (op.options.dilationHFactor, op.options.dilationWFactor) != (1, 1)
    return height == width and height % 2 == 1 and not is_dilated


def _get_kernel_size(op: Op) -> int:
    return op.inputs[1].shape[1] if op.kind in CONVOLUTION_OPS else 1


def split_into_stages(branch: Graph) -> list[Graph] | None:
    """Return the stages of `branch` in order, or None if it is not a chain.

    A stage takes n patches stacked vertically, (1, n * k, k, channels) for a kernel size of k, and
    returns (1, n, 1, channels). It is exported for n = 1.
    """
    spatial_inputs = [op.inputs[0] for op in branch.list_ops() if _get_kernel_size(op) > 1]
    boundaries = dict.fromkeys([*branch.inputs, *spatial_inputs, *branch.outputs])
    stages = [Graph([start], [end]) for start, end in pairwise(boundaries)]
    return list(map(_convert_to_patches, stages)) if all(map(_is_stage, stages)) else None


def _is_stage(stage: Graph) -> bool:
    """Return whether only the first operator reads the stage's input and neighboring cells."""
    first_op, *later_ops = stage.list_ops()
    computed = {op.output for op in (first_op, *later_ops)}
    later_inputs = (tensor for op in later_ops for tensor in op.inputs if tensor.data is None)
    return (
        first_op.inputs[0] is stage.inputs[0]
        and computed.issuperset(later_inputs)
        and all(_get_kernel_size(op) == 1 for op in later_ops)
    )


def _convert_to_patches(stage: Graph) -> Graph:
    def convert_op(op: Op) -> Tensor:
        if (stride := _get_kernel_size(op)) > 1:
            op.options = copy.copy(op.options)
            op.options.padding = ops.VALID_PADDING
            op.options.strideH = op.options.strideW = stride
        return op.clone_with_inputs(op.inputs, op.output.clone_spec((1, 1, 1, op.output.shape[3])))

    features, kernel_size = stage.inputs[0], _get_kernel_size(stage.list_ops()[0])
    patch = features.clone_spec((1, kernel_size, kernel_size, features.shape[3]))
    return stage.rewrite_ops(convert_op, [patch])
