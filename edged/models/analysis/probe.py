"""A synthetic probe image, and checks that a model's outputs for it are valid.

A failed check names only the cause. The analyzer adds the fix, which depends on the config.
"""

import cv2
import numpy as np

from edged.core.detections import DecodeThresholds
from edged.core.errors import ModelError
from edged.core.types import Array, Size
from edged.inference.box_coders import ABSOLUTE_ENCODINGS
from edged.inference.decoder import decode_outputs
from edged.inference.interpreter import TfliteInterpreter
from edged.inference.preprocess import write_input
from edged.inference.scores import Activation, DenseScores, ExplicitClassScores
from edged.inference.specs import InputSpec, OutputLayout, TensorSpec
from edged.inference.tensors import OutputTensors, TensorView
from edged.models.analysis.box_validation import validate_boxes

_CIRCLE_COUNT = 24
_MAX_SCORE_QUANTIZATION_STEP = 0.05
_MIN_BOX_LIMIT = 0.9  # in normalized coordinates
_MIN_FINITE_FRACTION = 0.95
_MIN_PROBABILITY, _MAX_PROBABILITY = -0.1, 1.5  # 0 to 1, with a margin for quantization error
_MAX_OUT_OF_RANGE_FRACTION = 0.01
_HIGH_SCORE = 0.5
_MAX_HIGH_SCORE_FRACTION = 0.6
_MIN_CANDIDATE_COUNT = 100  # a shorter list may consist of high scores only


def make_probe_input(input_spec: InputSpec, input_size: Size | None = None) -> Array:
    """Return an input tensor of colored circles, with enough edges to activate every layer."""
    input_size = input_size or input_spec.size
    random = np.random.default_rng(0)
    rgb = cv2.resize(random.integers(60, 200, (6, 6, 3), np.uint8), input_size)
    for _ in range(_CIRCLE_COUNT):
        x, y, radius = (random.random(3) * [*input_size, min(input_size) / 8]).astype(int).tolist()
        cv2.circle(rgb, (x, y), radius, random.integers(0, 256, 3).tolist(), cv2.FILLED)
    tensor = np.zeros(input_spec.get_shape(input_size), input_spec.tensor.dtype)
    write_input(tensor, rgb, (0, 0), input_spec)
    return tensor


def validate_output_quantization(layout: OutputLayout, output_specs: list[TensorSpec]) -> None:
    """Raise ModelError if an output's range is too wide for scores or too narrow for boxes."""
    for view, max_score in _get_probability_views(layout):
        spec = output_specs[view.output_index]
        if spec.is_quantized and spec.scale / max_score > _MAX_SCORE_QUANTIZATION_STEP:
            raise ModelError(
                f"its scores are quantized in steps of {spec.scale / max_score:.3g}; expected at "
                f"most {_MAX_SCORE_QUANTIZATION_STEP}."
            )
    for decoder in layout.decoders:
        _, limit = output_specs[decoder.boxes.output_index].bounds
        if decoder.box_encoding in ABSOLUTE_ENCODINGS and limit < _MIN_BOX_LIMIT:
            raise ModelError(
                f"its output clips box coordinates at {limit:.3g}; expected 1 or more."
            )


def validate_probe_outputs(
    layout: OutputLayout, interpreter: TfliteInterpreter, input_spec: InputSpec
) -> None:
    """Run the probe image, and raise ModelError if `layout` decodes it to invalid values."""
    outputs = interpreter.run_inference([make_probe_input(input_spec)])
    if any(np.isfinite(output.raw).mean() < _MIN_FINITE_FRACTION for output in outputs):
        raise ModelError("it returns NaN or infinity for the probe image.")
    _validate_score_range(layout, outputs)
    _validate_high_score_count(layout, outputs, input_spec.size)
    validate_boxes(layout, outputs, input_spec.size)


def _get_probability_views(layout: OutputLayout) -> list[tuple[TensorView, float]]:
    """Return each score view that no activation is applied to, and its value for probability 1."""
    views = []
    for scores in (decoder.scores for decoder in layout.decoders):
        if isinstance(scores, ExplicitClassScores):
            views.append((scores.scores, 1.0))
        elif isinstance(scores, DenseScores) and scores.activation is Activation.NONE:
            views += [
                (view, scores.max_score) for view in (scores.classes, scores.objectness) if view
            ]
    return views


def _validate_score_range(layout: OutputLayout, outputs: OutputTensors) -> None:
    for scores in (decoder.scores for decoder in layout.decoders):
        if isinstance(scores, ExplicitClassScores) and scores.count:
            return  # the rows after `count` are undefined
    for view, max_score in _get_probability_views(layout):
        values = view.get_real_values(outputs) / max_score
        is_out_of_range = (values < _MIN_PROBABILITY) | (values > _MAX_PROBABILITY)
        if is_out_of_range.mean() > _MAX_OUT_OF_RANGE_FRACTION:
            raise ModelError(
                f"its scores range from {np.nanmin(values):.3g} to {np.nanmax(values):.3g} on the "
                "probe image; expected probabilities."
            )


def _validate_high_score_count(
    layout: OutputLayout, outputs: OutputTensors, input_size: Size
) -> None:
    row_count = sum(len(decoder.boxes.get_raw_values(outputs)) for decoder in layout.decoders)
    thresholds = DecodeThresholds(_HIGH_SCORE, _HIGH_SCORE, nms_iou=1)
    count = len(decode_outputs(layout.decoders, outputs, input_size, thresholds))
    if row_count >= _MIN_CANDIDATE_COUNT and count > _MAX_HIGH_SCORE_FRACTION * row_count:
        raise ModelError(
            f"{count} of {row_count} candidates score at least {_HIGH_SCORE} on the probe image; "
            f"expected at most {_MAX_HIGH_SCORE_FRACTION:.0%}."
        )
