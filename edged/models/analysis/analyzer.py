"""Derives a ModelSpec from a file's bytes. Runs in the analysis child process."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from edged.config.model import Layout
from edged.core.errors import ModelError, PermanentError
from edged.graph.custom_ops import EDGETPU_OP, SSD_POSTPROCESS_OP
from edged.graph.pass_id import PassId
from edged.inference.interpreter import LITERT_PACKAGE, TfliteInterpreter, get_installed_version
from edged.inference.specs import InputSpec, ModelSpec, OutputLayout
from edged.models.analysis.preprocessing import infer_preprocessing
from edged.models.analysis.probe import (
    make_probe_input,
    validate_output_quantization,
    validate_probe_outputs,
)
from edged.models.analysis.protocol import AnalysisRequest, AnalysisResult
from edged.models.layouts import infer_layout
from edged.models.layouts.context import LayoutContext
from edged.models.metadata import read_metadata
from edged.models.operators import validate_operators
from edged.models.tflite_metadata import read_ssd_decoding_options

if TYPE_CHECKING:
    from edged.models.analysis.graph_analysis import GraphAnalysis

MIN_INPUT_SIDE_PX, MAX_INPUT_SIDE_PX = 16, 4096
_INPUT_DTYPES = ("float32", "float16", "int8", "uint8", "int16")


def analyze_model(content: bytes, request: AnalysisRequest) -> AnalysisResult:
    """Infer the layout and preprocessing, optimize the graph, and validate the result.

    Raises ModelError for an unusable file, and ConfigKeyError if a config key can fix it.
    """
    interpreter = TfliteInterpreter(content, request.runtime)
    operator_outputs = {op["op_name"]: list(op["outputs"]) for op in interpreter.list_operators()}
    validate_operators(operator_outputs)
    input_spec = _get_image_input(interpreter)
    context = _create_context(content, request, interpreter, input_spec, operator_outputs)
    del interpreter  # frees its tensors before the optimizer allocates more
    graph_analysis, skip_reason = _analyze_graph_if_possible(content, context, request)

    verified_layout = graph_analysis.exported_layout if graph_analysis else None
    layout = verified_layout or infer_layout(context)
    if graph_analysis and layout.name is Layout.SSD_RAW and not graph_analysis.truncated:
        from edged.models.analysis.raw_ssd import truncate_raw_ssd  # needs LiteRT's schema

        truncated = truncate_raw_ssd(graph_analysis.graph, layout)
        graph_analysis = replace(graph_analysis, truncated=truncated)
    input_scale = graph_analysis.input_scale if graph_analysis else None
    preprocess = infer_preprocessing(
        layout.preprocess, input_spec.tensor, content, input_scale, request.hints
    )
    input_spec = replace(input_spec, preprocess=preprocess)
    spec = ModelSpec(
        input=input_spec,
        layout=layout,
        exported_input=input_spec.tensor,
        exported_outputs=context.outputs,
        layout_reason=_get_layout_reason(context, is_verified=verified_layout is not None),
        is_edgetpu=EDGETPU_OP in operator_outputs,
        class_names=context.metadata.class_names,
        skip_reason=skip_reason,
        ignored_output=_find_ignored_output(context, layout),
    )
    try:
        return _optimize_and_validate(spec, content, graph_analysis, request)
    except ModelError as error:
        can_optimize = bool(graph_analysis and graph_analysis.truncated) and not request.optimize
        raise ModelError(f"{error} {_suggest_fix(context, layout, can_optimize)}") from None


def _optimize_and_validate(
    spec: ModelSpec,
    content: bytes,
    graph_analysis: GraphAnalysis | None,
    request: AnalysisRequest,
) -> AnalysisResult:
    result = AnalysisResult(spec)
    if graph_analysis and request.optimize:
        result = graph_analysis.optimize_model(spec, request.runtime, request.precision)
    if (
        graph_analysis
        and graph_analysis.has_misread_depthwise_weights
        and PassId.DEQUANTIZE_DEPTHWISE_WEIGHTS not in result.spec.applied_passes
    ):
        raise ModelError(
            "its outputs are invalid as exported, since the runtime misreads per-tensor quantized "
            "depthwise weights; expected a scale per channel."
        )
    interpreter = TfliteInterpreter(result.content or content, request.runtime)
    validate_output_quantization(result.spec.layout, interpreter.output_specs)
    if not spec.is_edgetpu and not result.content:  # the optimizer validates its own graph
        validate_probe_outputs(result.spec.layout, interpreter, spec.input)
    return result


def _suggest_fix(context: LayoutContext, layout: OutputLayout, can_optimize: bool) -> str:
    """Return advice for invalid outputs that names only the keys that can change the result."""
    hints = context.hints
    if can_optimize and layout.name is not Layout.SSD_RAW:
        return "Set model.optimize: true, which decodes from the head, or re-export the model."
    if hints.layout is not Layout.AUTO:
        with contextlib.suppress(PermanentError):
            auto_hints = hints.model_copy(update={"layout": Layout.AUTO})
            if (inferred := infer_layout(replace(context, hints=auto_hints)).name) != hints.layout:
                return f"Remove model.layout: it is {hints.layout}, but the outputs fit {inferred}."
    if hints.anchors:
        return "Check that model.anchors has the anchors that the model was trained with."
    if any(output.is_quantized for output in context.outputs):
        return "Re-export the model with float outputs, or with normalized boxes."
    return f"It was decoded as {layout.name}; re-export it as a plain detector."


def _find_ignored_output(
    context: LayoutContext, layout: OutputLayout
) -> Literal["keypoints", "masks"] | None:
    """Return what the model predicts beside boxes, from its metadata or the undecoded values."""
    if context.metadata.task in ("pose", "segment"):
        return "keypoints" if context.metadata.task == "pose" else "masks"
    if layout.name in (Layout.YOLOV1, Layout.YOLOV1_PLAIN):
        return None  # its views have rows of different widths
    used = {view.output_index for decoder in layout.decoders for view in decoder.get_views()}
    if any(len(context.get_dims(index)) == 3 for index in set(range(len(context.outputs))) - used):
        return "masks"  # the prototypes
    boxes, *views = layout.decoders[0].get_views()
    row_width = boxes.steps[-1][0]
    decoded_width = sum(len(view) for view in views if view.output_index == boxes.output_index)
    return "keypoints" if row_width - len(boxes) - decoded_width >= 2 else None


def _get_image_input(interpreter: TfliteInterpreter) -> InputSpec:
    inputs = interpreter.input_specs
    if len(inputs) == 1 and len(inputs[0].shape) == 4:
        input_spec = InputSpec(inputs[0])
        if (batch_size := inputs[0].shape[0]) != 1:
            raise ModelError(f"its batch size is {batch_size}; re-export it with a batch of 1.")
        width, height = input_spec.size
        if not MIN_INPUT_SIDE_PX <= min(width, height) <= max(width, height) <= MAX_INPUT_SIDE_PX:
            raise ModelError(
                f"its input is {width}x{height}; re-export it at a fixed size of "
                f"{MIN_INPUT_SIDE_PX} to {MAX_INPUT_SIDE_PX} pixels per side."
            )
        if input_spec.channel_count in (1, 3) and inputs[0].dtype in _INPUT_DTYPES:
            return input_spec
    actual = " and ".join(map(str, inputs)) or "missing"
    raise ModelError(f"its input is {actual}; expected one color or grayscale image.")


def _create_context(
    content: bytes,
    request: AnalysisRequest,
    interpreter: TfliteInterpreter,
    input_spec: InputSpec,
    operator_outputs: dict[str, list[int]],
) -> LayoutContext:
    metadata, outputs, probe_outputs = read_metadata(content), interpreter.output_specs, None
    if metadata.task == "obb":
        raise ModelError("it predicts oriented boxes (task obb); expected axis-aligned boxes.")
    if EDGETPU_OP not in operator_outputs:
        preprocess = infer_preprocessing(
            input_spec.preprocess, input_spec.tensor, content, None, request.hints
        )
        probe_input = make_probe_input(replace(input_spec, preprocess=preprocess))
        probe_outputs = interpreter.run_inference([probe_input])
        # Dynamic output shapes are known only after an inference.
        outputs = [
            replace(spec, shape=output.raw.shape)
            for spec, output in zip(outputs, probe_outputs, strict=True)
        ]
    tensor_indices = operator_outputs.get(SSD_POSTPROCESS_OP, [])
    if not set(tensor_indices) <= set(interpreter.output_indices):
        tensor_indices = []
    return LayoutContext(
        input_size=input_spec.size,
        outputs=tuple(outputs),
        probe_outputs=probe_outputs,
        class_count=(len(metadata.class_names) or None) if metadata.task else None,
        label_count=request.label_count,
        metadata=metadata,
        hints=request.hints,
        parents=request.parents,
        postprocess_indices=tuple(map(interpreter.output_indices.index, tensor_indices)),
        ssd_options=read_ssd_decoding_options(content),
    )


def _analyze_graph_if_possible(
    content: bytes, context: LayoutContext, request: AnalysisRequest
) -> tuple[GraphAnalysis | None, str | None]:
    """Return the graph analysis, or None and the reason."""
    if not request.read_graph:
        return None, "graph optimization failed"
    if not get_installed_version(LITERT_PACKAGE):
        return None, "graph optimization needs ai-edge-litert, which is not installed"
    from edged.models.analysis.graph_analysis import analyze_graph  # needs LiteRT's schema

    return analyze_graph(content, context, request.runtime), None


def _get_layout_reason(context: LayoutContext, *, is_verified: bool) -> str:
    if is_verified:
        return "verified against the file's post-processing subgraph"
    if context.hints.layout is not Layout.AUTO:
        return "set by model.layout"
    if context.ssd_options:
        return "declared in the file's MediaPipe metadata"
    suffix = " and a probe inference" if context.probe_outputs else ""
    return f"inferred from the output shapes{suffix}"
