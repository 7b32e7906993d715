"""Applies the graph passes in order, and skips those that fail verification."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from edged.graph.errors import GraphError
from edged.graph.ir import Graph
from edged.graph.pass_id import PassId
from edged.graph.passes import (
    attention,
    bilinear_resize,
    channel_permutations,
    convolve_before_upsampling,
    depth_to_space,
    depthwise_weights,
    double_negation,
    dynamic_slices,
    float16_weights,
    focus_stem,
    grouped_convolution,
    nhwc_input,
    transposes,
)
from edged.graph.passes.base import GraphPass

# A pass may rely on the form that an earlier one leaves.
PASSES: Sequence[GraphPass] = (
    nhwc_input.PASS,
    float16_weights.PASS,
    double_negation.PASS,
    focus_stem.PASS,
    transposes.PASS,
    channel_permutations.PASS,
    bilinear_resize.PASS,
    grouped_convolution.PASS,
    depthwise_weights.PASS,
    attention.PASS,
    convolve_before_upsampling.PASS,
    depth_to_space.PASS,
    dynamic_slices.PASS,
)


class OptimizationResult(NamedTuple):
    """A graph after the passes that verified."""

    graph: Graph
    applied_passes: tuple[PassId, ...]
    failed_passes: tuple[PassId, ...] = ()


def optimize_graph(graph: Graph, verify_graph: Callable[[Graph], bool]) -> OptimizationResult:
    """Apply every pass whose result satisfies `verify_graph`.

    Verification runs the graph, so the passes are verified one by one only if they fail together.
    """
    result = _apply_passes(graph, lambda _: True)
    if not result.applied_passes or verify_graph(result.graph):
        return result
    return _apply_passes(graph, verify_graph)


def _apply_passes(graph: Graph, verify_graph: Callable[[Graph], bool]) -> OptimizationResult:
    applied_passes, failed_passes = [], []
    for pass_id, transform_graph in PASSES:
        try:
            result = transform_graph(graph)
        except (GraphError, LookupError, ValueError):  # an operator of an unforeseen form
            failed_passes.append(pass_id)
            continue
        if result.match_count and verify_graph(result.graph):
            graph = result.graph
            applied_passes.append(pass_id)
        elif result.match_count:
            failed_passes.append(pass_id)
    return OptimizationResult(graph, tuple(applied_passes), tuple(failed_passes))
