"""Derives the numeric forms of a model, measures them on this device, and selects one."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edged.config.model import Precision
from edged.core.errors import ConfigKeyError
from edged.core.types import Array, Size
from edged.graph.dequantization import count_float_weight_bytes, dequantize_graph, is_quantized
from edged.graph.ir import Graph
from edged.graph.pass_id import PassId
from edged.graph.passes.depthwise_weights import is_hybrid_depthwise
from edged.graph.patterns import CONVOLUTION_OPS
from edged.graph.serialization import serialize_graph
from edged.inference.hardware import describe_hardware
from edged.inference.interpreter import TfliteInterpreter
from edged.inference.preprocess import compute_letterbox
from edged.inference.specs import PrecisionCandidate
from edged.models.analysis.optimization import OptimizedGraph, apply_verified_passes
from edged.models.analysis.probe import make_probe_input
from edged.models.analysis.synthetic_images import make_synthetic_input
from edged.models.analysis.verification import EquivalenceVerifier, compute_relative_error

_EQUAL_SPEED_RATIO = 1.05
# Errors are those of `compute_relative_error`.
_NEGLIGIBLE_ERROR = 0.1  # int8 weights on float activations stay below this, and lose no mAP
_MAX_FP16_ERROR = _NEGLIGIBLE_ERROR
_MAX_DEQUANTIZATION_ERROR = 0.75  # beyond it, the network may depend on the clipping of int8
_MAX_FP16_ACTIVATION = float(np.finfo(np.float16).max) / 16  # headroom for real images and for sums
_WEIGHT_COPY_COUNT = 6  # the model's bytes, and five interpreters on a four-core board
_MAX_WEIGHT_MEMORY_FRACTION = 0.125
_IMAGE_COUNT = 2
_TIMING_FRAME_SIZE = Size(1280, 720)
_MIN_ROUND_COUNT, _MAX_ROUND_COUNT, _TIMING_BUDGET_SECONDS = 2, 10, 1.5
_SLOW_RATIO = 2  # a form this much slower than the fastest is not timed again


@dataclass
class _Form:
    """A candidate during measurement."""

    model: OptimizedGraph
    interpreter: TfliteInterpreter
    outputs: list[Array]  # for the synthetic images
    at_exported_size: bool  # of those images
    rejection_reason: str | None = None
    seconds: float = math.inf


def select_precision(model: OptimizedGraph, requested: Precision, runtime: str) -> OptimizedGraph:
    """Optimize `model` in the `requested` precision, or for AUTO in the best for this device.

    Raises ConfigKeyError if FP16 is requested, but unavailable or inaccurate.
    """
    hardware = describe_hardware()
    if requested is Precision.FP16 and not hardware.has_fp16_arithmetic:
        raise _create_fp16_error(f"this CPU ({hardware.chip}) has no half-precision arithmetic")
    weight_mib = _WEIGHT_COPY_COUNT * count_float_weight_bytes(model.graph) / 2**20
    fits_memory = weight_mib <= _MAX_WEIGHT_MEMORY_FRACTION * hardware.memory_mib
    models = _derive_models(model, requested, runtime, fits_memory)
    tries_fp16 = hardware.has_fp16_arithmetic and requested in (Precision.AUTO, Precision.FP16)
    excluded = []
    if requested is Precision.AUTO and is_quantized(model.graph) and not fits_memory:
        reason = f"its weights could take {weight_mib:.0f} of {hardware.memory_mib} MiB of memory"
        excluded.append(PrecisionCandidate(Precision.FP32, False, rejection_reason=reason))
    if len(models) == 1 and not tries_fp16:
        only = PrecisionCandidate(models[0].precision, is_quantized(models[0].graph))
        return replace(models[0], precision_candidates=(only, *excluded))

    has_common_shapes = len({each.input.size_multiple for each in models}) == 1
    forms = [_load_form(each, runtime, at_exported_size=not has_common_shapes) for each in models]
    exported, reference = forms[0], forms[-1]  # the same, unless there is a float32 form
    if requested is Precision.AUTO and reference is not exported:
        reference.rejection_reason = _check_dequantized(reference, exported)
    if tries_fp16:
        forms += [
            _load_fp16_form(form, runtime) for form in forms if _has_float_activations(form.model)
        ]
    eligible = [
        form
        for form in forms
        if not form.rejection_reason and requested in (Precision.AUTO, form.model.precision)
    ]
    if not eligible:
        raise _create_fp16_error(forms[-1].rejection_reason or "its graph cannot be dequantized")
    _measure_times(eligible)
    candidates = [_describe_form(form, reference) for form in forms]
    index = choose_candidate(candidates)
    chosen = candidates.pop(index)
    return replace(forms[index].model, precision_candidates=(chosen, *candidates, *excluded))


def choose_candidate(candidates: Sequence[PrecisionCandidate]) -> int:
    """Return the index of the fastest timed candidate, or of a more accurate one nearly as fast.

    Of two that are equally fast and accurate, the one with int8 weights takes less memory.
    """
    times = [candidate.milliseconds or math.inf for candidate in candidates]

    def get_rank(index: int) -> tuple[float, bool, float]:
        candidate = candidates[index]
        error = math.inf if candidate.error is None else max(candidate.error, _NEGLIGIBLE_ERROR)
        return error, not candidate.has_int8_weights, times[index]

    max_time = _EQUAL_SPEED_RATIO * min(times)
    return min((index for index, each in enumerate(times) if each <= max_time), key=get_rank)


def _create_fp16_error(reason: str) -> ConfigKeyError:
    return ConfigKeyError(("model", "precision"), f"cannot run in fp16, as {reason}. Use auto.")


def _derive_models(
    model: OptimizedGraph, requested: Precision, runtime: str, fits_memory: bool
) -> list[OptimizedGraph]:
    """Return the optimized exported form, the optimized float32 form, or both in that order."""
    verifier = EquivalenceVerifier(model.graph, model.input, runtime)
    models = []
    is_alternative = requested is Precision.FP16 or (requested is Precision.AUTO and fits_memory)
    tries_float = requested is Precision.FP32 or (is_alternative and is_quantized(model.graph))
    if requested is not Precision.FP32:
        # XNNPACK has no int16 kernels. Such a form is too slow to win, and so to verify.
        is_int16 = any(op.output.dtype == np.int16 for op in model.graph.list_ops())
        if is_int16 and tries_float and verifier.can_run_float_graph():
            models.append(model)
        else:
            models.append(apply_verified_passes(model, verifier.verify_equivalence, runtime))
    if tries_float:
        float_model = replace(model, graph=dequantize_graph(model.graph), precision=Precision.FP32)
        if any(map(is_hybrid_depthwise, model.graph.list_ops())):  # dequantized with the rest
            passes = (*model.applied_passes, PassId.DEQUANTIZE_DEPTHWISE_WEIGHTS)
            float_model = replace(float_model, applied_passes=passes)
        if verifier.can_run_float_graph():
            verify_graph = verifier.verify_float_equivalence
            models.append(apply_verified_passes(float_model, verify_graph, runtime))
        elif not models:
            problem = "cannot run in fp32, as the runtime rejects the dequantized graph. Use auto."
            raise ConfigKeyError(("model", "precision"), problem)
    return models


def _load_form(model: OptimizedGraph, runtime: str, *, at_exported_size: bool) -> _Form:
    input_spec = replace(model.input, size_multiple=0) if at_exported_size else model.input
    content = serialize_graph(model.graph, allow_fp16=model.precision is Precision.FP16)
    interpreter = TfliteInterpreter(content, runtime)
    outputs = [
        output.dequantize_values(output.raw)
        for seed in range(_IMAGE_COUNT)
        for output in interpreter.run_inference([make_synthetic_input(input_spec, seed)])
    ]
    return _Form(model, interpreter, outputs, at_exported_size)


def _check_dequantized(form: _Form, exported: _Form) -> str | None:
    """Return why the float32 form must not replace the exported one unasked."""
    if exported.model.input.size_multiple and not form.model.input.size_multiple:
        return "it runs only at the exported size"
    if (
        error := compute_relative_error(exported.outputs, form.outputs)
    ) > _MAX_DEQUANTIZATION_ERROR:
        return f"its outputs differ from the exported form's by {error:.2g} standard deviations"
    return None


def _has_float_activations(model: OptimizedGraph) -> bool:
    convolutions = (op for op in model.graph.list_ops() if op.kind in CONVOLUTION_OPS)
    return not any(op.output.quantization for op in convolutions)


def _load_fp16_form(base: _Form, runtime: str) -> _Form:
    """Run `base` in half precision, and check the result on this device."""
    model = replace(base.model, precision=Precision.FP16)
    try:
        form = _load_form(model, runtime, at_exported_size=base.at_exported_size)
    except (RuntimeError, ValueError):
        return replace(base, model=model, rejection_reason="the runtime fails to run it")
    error = compute_relative_error(form.outputs, base.outputs)
    form.rejection_reason = base.rejection_reason or check_fp16(
        error, _measure_peak_activation(base.model, runtime)
    )
    return form


def check_fp16(error: float, peak_activation: float) -> str | None:
    """Return why FP16 is unusable, from its error against the same graph in full precision."""
    if not peak_activation <= _MAX_FP16_ACTIVATION:
        return f"its activations reach {peak_activation:.0f}, and could overflow"
    if error == 0:
        return "the runtime does not use half precision for this graph"
    if error > _MAX_FP16_ERROR:
        return f"its error is {error:.2g} standard deviations; expected at most {_MAX_FP16_ERROR}"
    return None


def _measure_peak_activation(model: OptimizedGraph, runtime: str) -> float:
    accumulating_ops = (*CONVOLUTION_OPS, "BATCH_MATMUL", "FULLY_CONNECTED")
    tensors = [op.output for op in model.graph.list_ops() if op.kind in accumulating_ops]
    interpreter = TfliteInterpreter(serialize_graph(Graph(model.graph.inputs, tensors)), runtime)
    image = make_synthetic_input(model.input, seed=0)
    interpreter.get_input_tensor(image.shape)[...] = image
    return float(np.max([np.abs(output.raw).max() for output in interpreter.invoke()]))


def _measure_times(forms: Sequence[_Form]) -> None:
    """Set each form's `seconds` to its lowest CPU time, in interleaved rounds.

    On a busy machine, CPU time excludes preemption, and the minimum excludes most cache eviction.
    """
    for form in forms:
        input_size = compute_letterbox(_TIMING_FRAME_SIZE, form.model.input).input_size
        image = make_probe_input(form.model.input, input_size)
        form.interpreter.get_input_tensor(image.shape)[...] = image
    deadline = time.thread_time() + _TIMING_BUDGET_SECONDS
    for round_count in range(1, _MAX_ROUND_COUNT + 1):
        for form in forms:
            start = time.thread_time()
            form.interpreter.invoke()
            form.seconds = min(form.seconds, time.thread_time() - start)
        max_seconds = _SLOW_RATIO * min(form.seconds for form in forms)
        forms = [form for form in forms if form.seconds <= max_seconds]
        if round_count >= _MIN_ROUND_COUNT and (len(forms) == 1 or time.thread_time() > deadline):
            break


def _describe_form(form: _Form, reference: _Form) -> PrecisionCandidate:
    error = compute_relative_error(form.outputs, reference.outputs)
    return PrecisionCandidate(
        form.model.precision,
        is_quantized(form.model.graph),
        round(1000 * form.seconds, 3) if math.isfinite(form.seconds) else None,
        round(error, 4) if math.isfinite(error) else None,
        form.rejection_reason,
    )
