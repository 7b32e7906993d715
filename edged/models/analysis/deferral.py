"""Moves the box and class branches out of the graph, where running them on demand saves time."""

import math
from dataclasses import replace

import numpy as np

from edged.graph.branches import count_multiplications, extract_branch, split_into_stages
from edged.graph.dequantization import dequantize_graph
from edged.graph.ir import Graph
from edged.graph.pass_id import PassId
from edged.graph.serialization import serialize_graph
from edged.inference.backends.branches import BranchOutput, DeferredBranch
from edged.inference.scores import Activation, DenseScores
from edged.inference.specs import BranchSpec
from edged.inference.tensors import OutputTensor, TensorView
from edged.models.analysis.class_gates import fit_class_gates
from edged.models.analysis.optimization import OptimizedGraph
from edged.models.analysis.verification import FLOAT_TOLERANCE, compute_relative_error

# Fractions of the graph's multiplications. A gate passes more cells than a box branch is given.
_MIN_BRANCH_FRACTION, _MIN_GATED_BRANCH_FRACTION = 0.005, 0.03
# A hybrid convolution quantizes its input by the range of the batch, not of the feature map.
_QUANTIZED_TOLERANCE = 0.05
_VERIFICATION_SHAPE = (5, 7)  # small, so that borders and corners are most of the cells

_Branches = dict[int, list[Graph]]  # by output index: the dense branch, and then its stages


def defer_branches(model: OptimizedGraph, runtime: str) -> OptimizedGraph:
    """Replace each deferred output with its branch's input, and add the branches to `model`."""
    if not model.input.size_multiple:
        return model
    box_branches: _Branches = {}
    class_branches: _Branches = {}
    gated_branches: _Branches = {}
    for decoder in model.layout.decoders:
        scores = decoder.scores
        if not isinstance(scores, DenseScores):
            continue
        box_branches |= _find_branch(model, decoder.boxes, _MIN_BRANCH_FRACTION, runtime)
        if scores.objectness:  # it selects the cells exactly, so no gate is needed
            class_branches |= _find_branch(model, scores.classes, _MIN_BRANCH_FRACTION, runtime)
        elif scores.activation is Activation.SIGMOID:
            gated_branches |= _find_branch(
                model, scores.classes, _MIN_GATED_BRANCH_FRACTION, runtime
            )
    dense_graphs = {index: graphs[0] for index, graphs in gated_branches.items()}
    gates = fit_class_gates(model.graph, dense_graphs, model.input, runtime)
    class_branches |= {index: gated_branches[index] for index in gates}

    branches = box_branches | class_branches
    outputs = [
        branches[index][0].inputs[0] if index in branches else tensor
        for index, tensor in enumerate(model.graph.outputs)
    ]
    specs = tuple(
        BranchSpec(index, tuple(map(count_multiplications, stages)), gates.get(index))
        for index, (_, *stages) in branches.items()
    )
    passes = [PassId.DEFER_BOX_BRANCHES] if box_branches else []
    passes += [PassId.DEFER_CLASS_BRANCHES] if class_branches else []
    return replace(
        model,
        graph=Graph(model.graph.inputs, outputs),
        branch_specs=specs,
        branch_graphs=branches,
        applied_passes=(*model.applied_passes, *passes),
    )


def _find_branch(
    model: OptimizedGraph, view: TensorView, min_fraction: float, runtime: str
) -> _Branches:
    """Map the output of `view` to its dense branch and stages, if it can be deferred."""
    graph, index = model.graph, view.output_index
    output, other_outputs = graph.outputs[index], [*graph.outputs]
    del other_outputs[index]
    if view.channels_first or len(output.shape) != 4 or len(view) != output.shape[3]:
        return {}  # other views read this output too, or a row is not a cell
    branch = extract_branch(output, other_outputs)
    if not branch or count_multiplications(branch) < min_fraction * count_multiplications(graph):
        return {}
    stages = split_into_stages(branch)
    if not stages:
        return {}
    graphs = [branch, *stages]
    try:
        is_equivalent = (
            _measure_error(list(map(dequantize_graph, graphs)), runtime) < FLOAT_TOLERANCE
            and _measure_error(graphs, runtime) < _QUANTIZED_TOLERANCE
        )
    except (RuntimeError, ValueError):  # the runtime has no kernel for a stage
        is_equivalent = False
    return {index: graphs} if is_equivalent else {}


def _measure_error(graphs: list[Graph], runtime: str) -> float:
    """Compare the stages, `graphs[1:]`, with the dense branch on every cell of random features."""
    tensor = graphs[0].inputs[0]
    shape = (*_VERIFICATION_SHAPE, tensor.shape[3])
    features = np.random.default_rng(0).exponential(0.5, shape)
    if tensor.quantization:
        features = features / tensor.quantization.scale[0] + tensor.quantization.zeroPoint[0]
        features = features.clip(max=np.iinfo(tensor.dtype).max)
    features = features.astype(tensor.dtype)
    branch = DeferredBranch(BranchSpec(0, ()), list(map(serialize_graph, graphs)), runtime)
    cells = np.arange(math.prod(shape[:2]))
    actual = BranchOutput(branch, features).compute_rows(cells, allow_dense=False)
    raw, spec = branch.compute_dense(features), branch.stages[-1].output_spec
    expected = OutputTensor(raw, spec.scale, spec.zero_point).dequantize_values(raw)
    return compute_relative_error([actual], [expected])
