"""Decodes output tensors to detections in input pixels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edged.core.detections import DecodeThresholds, Detections, concatenate_detections
from edged.core.types import Array, Size
from edged.inference.anchors import CELL_SIZE, CENTER, AnchorGrid, PriorBoxes
from edged.inference.box_coders import BoxEncoding, convert_cxcywh_to_xyxy, decode_boxes
from edged.inference.scores import ScoreDecoder
from edged.inference.tensors import OutputTensors, TensorView

_MIN_SCORE = 1e-6  # excludes zero padding rows when `min_score` is 0


@dataclass(frozen=True)
class HeadDecoder:
    """Decodes one array of candidates: a whole output, or one pyramid level of a head."""

    scores: ScoreDecoder
    boxes: TensorView
    box_encoding: BoxEncoding
    grid: AnchorGrid | PriorBoxes | None = None
    box_parameters: tuple[float, ...] = ()  # see BoxEncoding

    def get_views(self) -> list[TensorView]:
        """Return every view that this decoder reads, boxes first."""
        return [self.boxes, *self._get_score_views().values()]

    def remap_outputs(self, map_index: Callable[[int], int]) -> HeadDecoder:
        """Return a copy that reads output `map_index(i)` wherever this one reads output `i`."""

        def remap_view(view: TensorView) -> Any:
            return replace(view, output_index=map_index(view.output_index))

        score_views = {name: remap_view(view) for name, view in self._get_score_views().items()}
        scores = replace(self.scores, **score_views)
        return replace(self, boxes=remap_view(self.boxes), scores=scores)

    def _get_score_views(self) -> dict[str, TensorView]:
        fields = vars(self.scores)
        return {name: value for name, value in fields.items() if isinstance(value, TensorView)}

    def decode_boxes(self, outputs: OutputTensors, input_size: Size, rows: Array) -> Array:
        """Return the (n, 4) xyxy boxes of the row indices `rows`, in input pixels."""
        anchors = self.grid.get_anchors(input_size)[rows] if self.grid else None
        values = self.boxes.get_real_values(outputs, rows)
        return decode_boxes(self.box_encoding, values, anchors, input_size, self.box_parameters)

    def decode_outputs(
        self,
        outputs: OutputTensors,
        input_size: Size,
        thresholds: DecodeThresholds,
        *,
        as_cells: bool = False,
    ) -> Detections:
        """Return the candidates that reach `min_score`. With `as_cells`, a box is its grid cell."""
        rows, scores, class_ids = self.scores.find_candidates(
            outputs, thresholds, lambda rows: self.decode_boxes(outputs, input_size, rows)
        )
        is_kept = (scores >= max(thresholds.min_score, _MIN_SCORE)) & (scores < np.inf)
        rows = rows[is_kept]
        if not len(rows) or (as_cells and not self.grid):
            return Detections.create_empty()
        if as_cells and self.grid:
            anchors = self.grid.get_anchors(input_size)[rows]
            boxes = convert_cxcywh_to_xyxy(anchors[CENTER], anchors[CELL_SIZE])
        else:
            boxes = self.decode_boxes(outputs, input_size, rows)
        return Detections(boxes, np.minimum(scores[is_kept], 1), class_ids[is_kept])


def decode_outputs(
    decoders: Sequence[HeadDecoder],
    outputs: OutputTensors,
    input_size: Size,
    thresholds: DecodeThresholds,
    *,
    as_cells: bool = False,
) -> Detections:
    """Return the candidates of all `decoders`, before NMS. Drops rows that are not finite."""
    with np.errstate(all="ignore"):
        detections = concatenate_detections(
            [
                decoder.decode_outputs(outputs, input_size, thresholds, as_cells=as_cells)
                for decoder in decoders
            ]
        )
    is_finite = np.isfinite(detections.boxes)
    return detections if is_finite.all() else detections[np.flatnonzero(is_finite.all(axis=1))]
