"""Optimizes the backbone and neck, and keeps the result only if it verifies."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from edged.config.model import Precision
from edged.graph.ir import Graph
from edged.graph.optimizer import optimize_graph
from edged.graph.pass_id import PassId
from edged.graph.shapes import compute_size_multiple, find_static_shape_op
from edged.inference.anchors import AnchorGrid
from edged.inference.specs import BranchSpec, InputSpec, OutputLayout, PrecisionCandidate
from edged.models.analysis.verification import adapt_input_spec, verify_dynamic_shape


@dataclass(frozen=True)
class OptimizedGraph:
    """A graph during optimization, with the input and layout that match it."""

    graph: Graph
    input: InputSpec
    layout: OutputLayout
    applied_passes: tuple[PassId, ...] = ()
    skip_reason: str | None = None
    branch_specs: tuple[BranchSpec, ...] = ()
    branch_graphs: Mapping[int, list[Graph]] = field(default_factory=dict)  # as in LoadedModel
    precision: Precision = Precision.EXPORTED
    precision_candidates: tuple[PrecisionCandidate, ...] = ()


def remove_unused_outputs(model: OptimizedGraph) -> OptimizedGraph:
    """Drop the outputs that no decoder reads, and so the branches for masks and keypoints."""
    decoders = model.layout.decoders
    indices = sorted({view.output_index for decoder in decoders for view in decoder.get_views()})
    graph = Graph(model.graph.inputs, [model.graph.outputs[index] for index in indices])
    decoders = tuple(decoder.remap_outputs(indices.index) for decoder in decoders)
    return replace(model, graph=graph, layout=replace(model.layout, decoders=decoders))


def apply_verified_passes(
    model: OptimizedGraph, verify_graph: Callable[[Graph], bool], runtime: str
) -> OptimizedGraph:
    """Apply the graph passes, and then enable dynamic input shapes if the result allows them."""
    graph, applied_passes, failed_passes = optimize_graph(model.graph, verify_graph)
    model = replace(
        model,
        graph=graph,
        input=adapt_input_spec(model.input, graph),
        applied_passes=(*model.applied_passes, *applied_passes),
    )
    model = _enable_dynamic_shape(model, runtime)
    if failed_passes:
        names = ", ".join(f'"{pass_id}"' for pass_id in failed_passes)
        reasons = filter(None, [f"verification failed for {names}", model.skip_reason])
        return replace(model, skip_reason=" and ".join(reasons))
    return model


def _enable_dynamic_shape(model: OptimizedGraph, runtime: str) -> OptimizedGraph:
    decoders, ops = model.layout.decoders, model.graph.list_ops()
    grids = [decoder.grid for decoder in decoders if isinstance(decoder.grid, AnchorGrid)]
    if len(grids) < len(decoders):
        return model
    if static_op := find_static_shape_op(model.graph):
        reason = f"a {static_op.kind} operator depends on the exported input size"
        return replace(model, skip_reason=reason)
    head_stride = max(side for grid in grids for level in grid.levels for side in level.cell_size)
    dynamic_input = replace(
        model.input,
        size_multiple=max(math.ceil(head_stride), compute_size_multiple(model.graph)),
        has_attention=any(op.kind == "SOFTMAX" for op in ops),
    )
    if not verify_dynamic_shape(model.graph, dynamic_input, runtime):
        return replace(model, skip_reason="the graph fails at other input shapes")
    applied_passes = (*model.applied_passes, PassId.ENABLE_DYNAMIC_SHAPE)
    return replace(model, input=dynamic_input, applied_passes=applied_passes)
