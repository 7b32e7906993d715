"""The facts from which a model's output layout is inferred."""

import math
from dataclasses import dataclass, field

import numpy as np

from edged.config.model import Layout, ModelHints
from edged.core.types import Array, Size
from edged.inference.anchors import CENTER, UNIT_ANCHOR, AnchorGrid, PyramidLevel
from edged.inference.box_coders import BoxEncoding
from edged.inference.specs import TensorSpec
from edged.inference.tensors import OutputTensor, TensorView
from edged.models.metadata import ModelMetadata
from edged.models.tflite_metadata import SsdDecodingOptions

_PYRAMID_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32), (8, 16), (4, 8, 16))
_LOGIT_THRESHOLD = -1  # no probability is below this, whatever its quantization error
_MAX_BACKGROUND_LOGIT = -2
_MIN_GRID_CORRELATION = 0.7
_MIN_BOX_SAMPLE_COUNT = 20
_MIN_ORDERED_CORNER_FRACTION = 0.98


def has_variation(values: Array) -> bool:
    """Return whether any column of `values` has a nonzero interquartile range."""
    return bool(np.ptp(np.percentile(values, [25, 75], axis=0), axis=0).any())


@dataclass(frozen=True)
class LayoutContext:
    """A model's output shapes, its probe outputs and metadata, and the user's hints."""

    input_size: Size
    outputs: tuple[TensorSpec, ...]
    probe_outputs: list[OutputTensor] | None = None  # None for an Edge TPU file
    class_count: int | None = None  # from the graph or Ultralytics' metadata
    label_count: int | None = None  # from the config, so possibly wrong
    metadata: ModelMetadata = field(default_factory=ModelMetadata)
    hints: ModelHints = field(default_factory=ModelHints)
    parents: tuple[int, ...] = ()  # from `model.tree`
    postprocess_indices: tuple[int, ...] = ()  # the SSD operator's boxes, classes, scores, count
    ssd_options: SsdDecodingOptions | None = None  # from MediaPipe's metadata

    def get_dims(self, output_index: int) -> tuple[int, ...]:
        """Return an output's shape without its batch dimension."""
        shape = self.outputs[output_index].shape
        return shape[1:] if shape[:1] == (1,) else shape

    def count_values(self, output_index: int) -> int:
        """Return the number of elements in an output."""
        return math.prod(self.outputs[output_index].shape)

    def is_allowed(self, *layouts: Layout) -> bool:
        """Return whether `model.layout` is auto or one of `layouts`."""
        return self.hints.layout in (Layout.AUTO, *layouts)

    def get_probe_values(self, view: TensorView) -> Array | None:
        """Return the view's real values for the probe image, or None without a probe."""
        if not self.probe_outputs:
            return None
        return np.nan_to_num(view.get_real_values(self.probe_outputs))

    def get_varying_probe_values(self, view: TensorView) -> Array | None:
        """Like `get_probe_values`, but also None if the values are too constant for statistics."""
        values = self.get_probe_values(view)
        return values if values is not None and has_variation(values) else None

    def has_logits(self, view: TensorView) -> bool:
        """Return whether the view has values too negative to be probabilities."""
        values = self.get_probe_values(view)
        minimum = self.outputs[view.output_index].bounds[0] if values is None else values.min()
        return bool(minimum < _LOGIT_THRESHOLD)

    def has_class_logits(self, view: TensorView) -> bool:
        """Return whether the view is far below 0 on the background, as class logits are."""
        values = self.get_probe_values(view)
        if values is None:
            return self.has_logits(view)
        return bool(np.median(values) < _MAX_BACKGROUND_LOGIT)

    def find_grid(self, candidate_count: int) -> AnchorGrid | None:
        """Return the standard YOLO pyramid that has `candidate_count` candidates, if any."""
        for anchor_count in (1, 3):
            anchor_sizes = (UNIT_ANCHOR,) * anchor_count
            for strides in _PYRAMID_STRIDES:
                levels = tuple(PyramidLevel((stride, stride), anchor_sizes) for stride in strides)
                counts = (level.count_candidates(self.input_size) for level in levels)
                if sum(counts) == candidate_count:
                    return AnchorGrid(levels)
        return None

    def is_correlated_with_grid(
        self, boxes: TensorView, grid: AnchorGrid | None, axis: int = 0
    ) -> bool:
        """Return whether the first box column follows the cells' x (`axis` 0) or y (1).

        Decoded boxes lie near their cells for any image. Raw offsets do not.
        """
        values = self.get_probe_values(boxes)
        if values is None or grid is None or not values[:, 0].std():
            return False
        centers = grid.get_anchors(self.input_size)[CENTER]
        return bool(np.corrcoef(values[:, 0], centers[:, axis])[0, 1] > _MIN_GRID_CORRELATION)

    def rank_absolute_encodings(
        self, boxes: TensorView, grid: AnchorGrid | None
    ) -> list[BoxEncoding]:
        """Return the box encodings that need no anchors, most likely first."""
        corner_encodings = [BoxEncoding.XYXY, BoxEncoding.YXYX]
        if not self._has_ordered_corners(boxes):
            return [BoxEncoding.CXCYWH, *corner_encodings]
        if self.is_correlated_with_grid(boxes, grid, axis=1):
            corner_encodings.reverse()
        return [*corner_encodings, BoxEncoding.CXCYWH]

    def _has_ordered_corners(self, boxes: TensorView) -> bool:
        values = self.get_probe_values(boxes)
        if values is None:
            return False
        values = values[values.any(axis=1)]  # zero rows are padding
        return len(values) >= _MIN_BOX_SAMPLE_COUNT and bool(
            np.mean(values[:, :2] <= values[:, 2:]) >= _MIN_ORDERED_CORNER_FRACTION
        )
