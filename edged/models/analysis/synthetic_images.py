"""Seeded images of random shapes, which activate a detector without any data set."""

import math

import cv2
import numpy as np

from edged.core.types import Array, Size
from edged.inference.preprocess import write_input
from edged.inference.specs import InputSpec

_SIDE_PX = 256
_MIN_RADIUS_PX = 4
_OBJECT_COUNT_RANGE, _PART_COUNT_RANGE = (8, 50), (1, 7)
_ELLIPSE_PROBABILITY = 0.6  # the other parts are rectangles
_MAX_NOISE_STD = 12


def make_synthetic_input(input_spec: InputSpec, seed: int) -> Array:
    """Return an input tensor: about 256 pixels square if the shape is dynamic."""
    size, multiple = input_spec.size, input_spec.size_multiple
    if multiple:
        size = Size(*[math.ceil(_SIDE_PX / multiple) * multiple] * 2)
    tensor = np.zeros(input_spec.get_shape(size), input_spec.tensor.dtype)
    rgb = cv2.resize(_render_image(np.random.default_rng(seed)), size)
    write_input(tensor, rgb, (0, 0), input_spec)
    return tensor


def _render_image(rng: np.random.Generator) -> Array:
    """Draw objects of several parts, with the log-uniform sizes that natural images have."""
    size, saturation = (_SIDE_PX, _SIDE_PX), rng.uniform(0.1, 1)

    def make_colors(*shape: int) -> Array:
        gray = rng.uniform(0, 255, (*shape, 1))
        return (gray + saturation * rng.normal(0, 70, (*shape, 3))).clip(0, 255).astype(np.uint8)

    rgb = cv2.resize(make_colors(4, 4), size)
    for _ in range(rng.integers(*_OBJECT_COUNT_RANGE)):
        radius = np.exp(rng.uniform(np.log(_MIN_RADIUS_PX), np.log(_SIDE_PX / 4)))
        radii, center = (
            radius * np.exp(rng.normal(0, 0.4) * np.array([1, -1])),
            rng.random(2) * size,
        )
        for index, color in enumerate(make_colors(int(rng.integers(*_PART_COUNT_RANGE))).tolist()):
            x, y = center + (rng.normal(0, 0.45, 2) * radii if index else 0)
            width, height = 2 * radii * (rng.uniform(0.15, 0.7, 2) if index else 1)
            box = (x, y), (width, height), rng.uniform(0, 180) * int(rng.integers(2))
            if rng.random() < _ELLIPSE_PROBABILITY:
                cv2.ellipse(rgb, box, color, cv2.FILLED, cv2.LINE_AA)
            else:
                cv2.fillConvexPoly(rgb, cv2.boxPoints(box).astype(np.int32), color, cv2.LINE_AA)
    noise = sum(
        cv2.resize(rng.standard_normal((side, side), np.float32), size)
        * rng.uniform(0, _MAX_NOISE_STD)
        for side in (8, 32, _SIDE_PX)
    )
    blurred = cv2.GaussianBlur(rgb, (0, 0), rng.uniform(0.3, 1.2))
    return np.asarray((blurred + np.atleast_3d(noise)).clip(0, 255), np.uint8)
