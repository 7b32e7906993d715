"""Decodes each candidate's class and score."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from edged.core.detections import DecodeThresholds
from edged.core.labels import group_children
from edged.core.types import Array
from edged.inference.activations import compute_logit_threshold, sigmoid, softmax
from edged.inference.anchors import FloatSize
from edged.inference.tensors import OutputTensors, TensorView

BoxDecoder = Callable[[Array], Array]  # row indices -> (n, 4) xyxy boxes in input pixels


class Activation(StrEnum):
    """The function that turns class values into probabilities."""

    NONE = auto()
    SIGMOID = auto()
    SOFTMAX = auto()  # without an objectness, the first column is the background


class Candidates(NamedTuple):
    """Parallel (n,) arrays of every candidate that reaches `min_score`, and possibly others."""

    rows: Array
    scores: Array
    class_ids: Array


def _find_top_classes(values: Array) -> tuple[Array, Array]:
    """Return the maximum of each row, and its column."""
    class_ids = values.argmax(axis=1)
    return values[np.arange(len(values)), class_ids], class_ids


@dataclass(frozen=True)
class DenseScores:
    """One value per class, optionally multiplied by an objectness."""

    classes: TensorView
    objectness: TensorView | None = None
    activation: Activation = Activation.NONE
    multi_label: bool = False  # as in end-to-end models: one candidate per class that passes
    max_score: float = 1.0  # without an activation, the value of probability 1; 100 in SSCMA

    def find_candidates(
        self, outputs: OutputTensors, thresholds: DecodeThresholds, _decode_boxes: BoxDecoder
    ) -> Candidates:
        """Return the rows that may reach `thresholds.min_score`."""
        if self.activation is Activation.SOFTMAX and self.objectness is None:
            values = softmax(self.classes.get_real_values(outputs))[:, 1:]
            return Candidates(np.arange(len(values)), *_find_top_classes(values))
        threshold = thresholds.min_score * self.max_score
        if self.activation is not Activation.NONE:
            threshold = compute_logit_threshold(threshold)
        rows = (self.objectness or self.classes).find_rows_at_or_above(outputs, threshold)
        if not len(rows):
            return Candidates(rows, np.empty(0, np.float32), rows)
        if self.multi_label:
            values = self.classes.get_real_values(outputs, rows)
            indices, class_ids = np.nonzero(values >= threshold)
            rows, scores = rows[indices], self._apply_activation(values[indices, class_ids])
        elif self.activation is Activation.SOFTMAX:
            values = softmax(self.classes.get_real_values(outputs, rows))
            scores, class_ids = _find_top_classes(values)
        else:
            values, class_ids = _find_top_classes(self.classes.get_real_values(outputs, rows))
            scores = self._apply_activation(values)
        if self.objectness:
            scores *= self._apply_activation(self.objectness.get_real_values(outputs, rows)[:, 0])
        return Candidates(rows, scores, class_ids)

    def _apply_activation(self, values: Array) -> Array:
        return values / self.max_score if self.activation is Activation.NONE else sigmoid(values)


@dataclass(frozen=True)
class ExplicitClassScores:
    """One score and one class id per candidate."""

    scores: TensorView
    class_ids: TensorView
    count: TensorView | None = None  # the number of valid rows; later rows are undefined

    def find_candidates(
        self, outputs: OutputTensors, thresholds: DecodeThresholds, _decode_boxes: BoxDecoder
    ) -> Candidates:
        """Return the valid rows that reach `thresholds.min_score`."""
        rows = self.scores.find_rows_at_or_above(outputs, thresholds.min_score)
        if self.count:
            rows = rows[rows < self.count.get_real_values(outputs)[0, 0] - 0.5]
        class_ids = np.rint(self.class_ids.get_real_values(outputs, rows)[:, 0])
        is_valid = (class_ids >= 0) & (class_ids < 2**31)  # false for NaN
        rows = rows[is_valid]
        scores = self.scores.get_real_values(outputs, rows)[:, 0]
        return Candidates(rows, scores, class_ids[is_valid].astype(int))


@dataclass(frozen=True)
class HierarchicalScores:
    """YOLO9000: one softmax per group of sibling classes."""

    logits: TensorView
    objectness: TensorView
    parents: tuple[int, ...]  # each class's parent id, or -1

    def find_candidates(
        self, outputs: OutputTensors, thresholds: DecodeThresholds, _decode_boxes: BoxDecoder
    ) -> Candidates:
        """Descend the hierarchy while the score reaches `thresholds.hierarchy_min_score`."""
        threshold = compute_logit_threshold(thresholds.min_score)
        rows = self.objectness.find_rows_at_or_above(outputs, threshold)
        scores = sigmoid(self.objectness.get_real_values(outputs, rows)[:, 0])
        class_ids = np.full(len(rows), -1)
        for index, logits in enumerate(self.logits.get_real_values(outputs, rows)):
            while children := self._children.get(class_ids[index]):
                probabilities = softmax(logits[children])
                child_score = scores[index] * probabilities.max()
                if class_ids[index] >= 0 and child_score < thresholds.hierarchy_min_score:
                    break
                scores[index], class_ids[index] = child_score, children[probabilities.argmax()]
        return Candidates(rows, scores, class_ids)

    @cached_property
    def _children(self) -> dict[int, list[int]]:
        return group_children(self.parents)


@dataclass(frozen=True)
class YoloV1Scores:
    """One confidence per box, and one class distribution per cell."""

    confidence: TensorView
    class_map: TensorView
    cells_per_side: int
    cell_size: FloatSize  # in input pixels
    average_over_box: bool  # use the area-weighted mean of the box's cells, not its own cell

    def find_candidates(
        self, outputs: OutputTensors, thresholds: DecodeThresholds, decode_boxes: BoxDecoder
    ) -> Candidates:
        """Return the rows whose confidence reaches `thresholds.min_score`."""
        rows = self.confidence.find_rows_at_or_above(outputs, thresholds.min_score)
        class_map = self.class_map.get_real_values(outputs)
        boxes_per_cell = len(self.confidence.get_raw_values(outputs)) // len(class_map)
        probabilities = class_map[rows // boxes_per_cell]
        if self.average_over_box and len(rows):
            boxes = (decode_boxes(rows) / [*self.cell_size, *self.cell_size])[..., None]
            edges = np.arange(self.cells_per_side)
            overlaps = (boxes[:, 2:] - edges).clip(0, 1) - (boxes[:, :2] - edges).clip(0, 1)
            weights = (overlaps[:, 1, :, None] * overlaps[:, 0, None, :]).reshape(len(rows), -1)
            probabilities = weights @ class_map / weights.sum(axis=1, keepdims=True)
        scores, class_ids = _find_top_classes(probabilities)
        confidences = self.confidence.get_real_values(outputs, rows)[:, 0]
        return Candidates(rows, scores * confidences, class_ids)


ScoreDecoder = DenseScores | ExplicitClassScores | HierarchicalScores | YoloV1Scores
