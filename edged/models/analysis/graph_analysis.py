"""Analyzes and optimizes a file's graph. Importing this requires ai-edge-litert."""

from dataclasses import dataclass, replace

from edged.config.model import Precision
from edged.graph.heads import find_heads, find_input_scale
from edged.graph.ir import Graph
from edged.graph.pass_id import PassId
from edged.graph.passes.depthwise_weights import is_hybrid_depthwise
from edged.graph.serialization import parse_graph, serialize_graph
from edged.inference.interpreter import TfliteInterpreter
from edged.inference.specs import ModelSpec, OutputLayout
from edged.models.analysis.deferral import defer_branches
from edged.models.analysis.head_matching import match_head_layout
from edged.models.analysis.optimization import (
    OptimizedGraph,
    remove_unused_outputs,
)
from edged.models.analysis.precision import select_precision
from edged.models.analysis.probe import validate_probe_outputs
from edged.models.analysis.protocol import AnalysisResult
from edged.models.analysis.ssd_postprocess import remove_ssd_postprocess
from edged.models.layouts.context import LayoutContext


@dataclass(frozen=True)
class GraphAnalysis:
    """What the structure of a graph shows about its input and outputs."""

    graph: Graph
    input_scale: float | None  # the factor by which the graph itself scales its pixels
    exported_layout: OutputLayout | None = None  # as confirmed by running the post-processing
    truncated: tuple[Graph, OutputLayout] | None = None  # without the post-processing subgraph

    @property
    def has_misread_depthwise_weights(self) -> bool:
        """Whether the runtime would read a scale per channel from weights that have only one."""
        return any(
            is_hybrid_depthwise(op) and len(op.inputs[1].quantization.scale) < op.output.shape[3]
            for op in self.graph.list_ops()
        )

    def optimize_model(
        self, spec: ModelSpec, runtime: str, precision: Precision = Precision.AUTO
    ) -> AnalysisResult:
        """Apply each optimization that verifies. Raises ModelError if the outputs are invalid."""
        model = OptimizedGraph(self.graph, spec.input, spec.layout)
        if self.truncated:
            graph, layout = self.truncated
            model = OptimizedGraph(graph, spec.input, layout, (PassId.DECODE_FROM_HEAD,))
            model = remove_unused_outputs(model)
        elif find_heads(self.graph):
            reason = "its post-processing subgraph matches no known head layout"
            return AnalysisResult(replace(spec, skip_reason=reason))
        if not spec.is_edgetpu:
            model = select_precision(model, precision, runtime)
            interpreter = TfliteInterpreter(serialize_graph(model.graph), runtime)
            validate_probe_outputs(model.layout, interpreter, model.input)
            del interpreter  # frees its tensors before the next step allocates more
            model = defer_branches(model, runtime)
        spec = replace(
            spec,
            input=model.input,
            layout=model.layout,
            applied_passes=model.applied_passes,
            skip_reason=model.skip_reason,
            branches=model.branch_specs,
            precision=model.precision,
            precision_candidates=model.precision_candidates,
        )
        if not model.applied_passes and model.precision is Precision.EXPORTED:
            return AnalysisResult(spec)
        branch_models = {
            index: tuple(map(serialize_graph, graphs))
            for index, graphs in model.branch_graphs.items()
        }
        content = serialize_graph(model.graph, allow_fp16=model.precision is Precision.FP16)
        return AnalysisResult(spec, content, branch_models)


def analyze_graph(content: bytes, context: LayoutContext, runtime: str) -> GraphAnalysis:
    """Parse the model file `content`, and find a decoder that can replace its post-processing."""
    graph = parse_graph(content)
    analysis = GraphAnalysis(graph, find_input_scale(graph))
    if truncated := remove_ssd_postprocess(graph, context.input_size):
        return replace(analysis, truncated=truncated)
    heads = find_heads(graph)
    if heads and (match := match_head_layout(graph, heads, context, runtime)):
        truncated = Graph(graph.inputs, heads), match.head_layout
        return replace(analysis, exported_layout=match.exported_layout, truncated=truncated)
    return analysis
