"""Accumulates matches into precision-recall curves and COCO's mean average precision (mAP)."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edged.core.types import Array
from edged.offline.evaluation.matching import IOU_THRESHOLDS, ImageMatches, Outcome

TARGET_PRECISION = 0.95
_COCO_MAX_DETECTIONS = 100  # per image and class; applies to mAP only
_COCO_RECALL_POINTS = np.linspace(0, 1, 101)
_MATCH_DTYPE = np.dtype(
    [("score", np.float32), ("is_in_map", bool), ("outcomes", np.int8, len(IOU_THRESHOLDS))]
)


class OperatingPoint(NamedTuple):
    """A score threshold and its metrics, rounded to three decimals."""

    min_score: float
    f1: float
    precision: float
    recall: float


@dataclass(frozen=True)
class PrecisionRecallCurve:
    """One label's precision and recall at IoU 0.5, at each distinct score in descending order."""

    label: str
    object_count: int
    scores: Array  # (n,)
    precision: Array  # (n,)
    recall: Array  # (n,)

    def find_best_f1(self) -> OperatingPoint | None:
        """Return the point with the highest F1, or None if there is no true positive."""
        f1 = _compute_f1(self.precision, self.recall)
        return self._get_operating_point(int(f1.argmax())) if f1.any() else None

    def find_target_precision(self) -> OperatingPoint | None:
        """Return the point with the highest recall at `TARGET_PRECISION` or more, if any."""
        recall = np.where(self.precision >= TARGET_PRECISION, self.recall, 0)
        return self._get_operating_point(int(recall.argmax())) if recall.any() else None

    def _get_operating_point(self, index: int) -> OperatingPoint:
        """The threshold is midway to the next lower score, and rounding never excludes `index`."""
        score = float(self.scores[index])
        next_score = float(self.scores[index + 1]) if index + 1 < len(self.scores) else score / 2
        min_score = min(round((score + next_score) / 2, 3), math.floor(score * 1000) / 1000)
        precision, recall = self.precision[index], self.recall[index]
        metrics = _compute_f1(precision, recall), precision, recall
        return OperatingPoint(min_score, *(round(float(value), 3) for value in metrics))


def _compute_f1(precision: Array, recall: Array) -> Array:
    return np.asarray(2 * precision * recall / np.maximum(precision + recall, 1e-9))


class MetricAccumulator:
    """Keeps 15 bytes per detection. COCOeval's own accumulation needs about 1 kB for each."""

    def __init__(self) -> None:
        self._object_counts: Counter[int] = Counter()
        self._matches: defaultdict[int, list[Array]] = defaultdict(list)

    def add_images(self, images: Sequence[ImageMatches]) -> None:
        """Add `images`, whose detections are sorted by descending score."""
        for truth, *_ in images:
            self._object_counts.update(truth.class_ids[~truth.is_crowd].tolist())
        class_ids = np.concatenate([image.detections.class_ids for image in images])
        image_indices = np.repeat(np.arange(len(images)), [len(i.detections) for i in images])
        matches = np.empty(len(class_ids), _MATCH_DTYPE)
        matches["score"] = np.concatenate([image.detections.scores for image in images])
        matches["outcomes"] = np.concatenate([image.outcomes for image in images])
        for class_id in np.unique(class_ids).tolist():
            is_class = class_ids == class_id
            class_matches, class_images = matches[is_class], image_indices[is_class]
            ranks = np.arange(len(class_images)) - np.searchsorted(class_images, class_images)
            class_matches["is_in_map"] = ranks < _COCO_MAX_DETECTIONS
            self._matches[class_id].append(class_matches)

    def get_object_count(self, class_id: int) -> int:
        """Return the number of labelled objects of the class, without crowd regions."""
        return self._object_counts[class_id]

    def compute_average_precisions(self, class_id: int) -> Array:
        """Return the class's 101-point interpolated AP at each of `IOU_THRESHOLDS`, from 0 to 1."""
        matches = self._sort_matches(class_id)
        average_precisions = []
        for outcomes in matches["outcomes"][matches["is_in_map"]].T:
            precision, recall = self._compute_precision_recall(class_id, outcomes)
            envelope = np.maximum.accumulate(np.append(precision, 0)[::-1])[::-1]
            average_precisions.append(envelope[np.searchsorted(recall, _COCO_RECALL_POINTS)].mean())
        return np.array(average_precisions)

    def compute_curve(self, class_id: int, label: str) -> PrecisionRecallCurve:
        """Return the class's precision-recall curve at IoU 0.5."""
        matches = self._sort_matches(class_id)
        outcomes = matches["outcomes"][:, 0]
        precision, recall = self._compute_precision_recall(class_id, outcomes)
        scores = matches["score"][outcomes != Outcome.IGNORED]
        # A threshold cannot separate equal scores, which int8 models produce all the time.
        rows = np.flatnonzero(np.diff(scores, append=-1))
        object_count = self._object_counts[class_id]
        return PrecisionRecallCurve(
            label, object_count, scores[rows], precision[rows], recall[rows]
        )

    def _sort_matches(self, class_id: int) -> Array:
        matches = np.concatenate([np.empty(0, _MATCH_DTYPE), *self._matches[class_id]])
        return matches[np.argsort(-matches["score"], kind="stable")]

    def _compute_precision_recall(self, class_id: int, outcomes: Array) -> tuple[Array, Array]:
        true_positives = np.cumsum(outcomes[outcomes != Outcome.IGNORED] == Outcome.TRUE_POSITIVE)
        precision = true_positives / np.arange(1, len(true_positives) + 1)
        return precision, true_positives / self._object_counts[class_id]
