"""Infers the normalization, channel order and resize mode that a model expects."""

import numpy as np

from edged.config.model import ModelHints
from edged.core.errors import ConfigKeyError
from edged.inference.specs import PreprocessSpec, TensorSpec
from edged.models.tflite_metadata import read_normalization

# -1 to 1 is excluded: a symmetric quantization of 0 to 1 has the same bounds.
_INPUT_RANGES = ((0.0, 1.0), (0.0, 255.0), (-128.0, 127.0))
_RANGE_TOLERANCE = 0.02  # relative to the range
_MAX_NORMALIZING_SCALE = 0.02  # a smaller factor in the graph normalizes 0 to 255 pixels


def infer_preprocessing(
    default: PreprocessSpec,
    tensor: TensorSpec,
    content: bytes,
    input_scale: float | None,
    hints: ModelHints,
) -> PreprocessSpec:
    """Override the family's `default` with what the file shows, and that with `hints`.

    `input_scale` is the factor by which the graph itself multiplies its input, if any.
    """
    mean, std = default.mean, default.std
    if input_scale and 0 < input_scale < _MAX_NORMALIZING_SCALE:
        mean, std = (0.0,), (1.0,)
    # Calibration often runs on wrongly scaled images, so only the standard ranges are trusted.
    for low, high in _INPUT_RANGES:
        if np.allclose(tensor.bounds, (low, high), atol=(high - low) * _RANGE_TOLERANCE):
            mean, std = (255 * abs(low) / (high - low),), (255 / (high - low),)
            break
    else:
        mean, std = read_normalization(content) or (mean, std)
    if hints.mean or hints.std:
        mean, std = tuple(hints.mean or [0.0]), tuple(hints.std or [1.0])
    for key, values in (("mean", mean), ("std", std)):
        if len(values) == 2:
            raise ConfigKeyError(("model", key), "it has 2 numbers; expected 1 or 3.")
    if not all(std):
        raise ConfigKeyError(("model", "std"), "it contains 0; expected nonzero divisors.")
    return PreprocessSpec(
        mean=mean,
        std=std,
        bgr=default.bgr if hints.color == "auto" else hints.color == "bgr",
        stretch=default.stretch if hints.fit == "auto" else hints.fit == "stretch",
    )
