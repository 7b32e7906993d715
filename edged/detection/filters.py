"""Filters detections by label, score, area, aspect ratio and mask."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edged.config.detect import ALL_LABELS, DetectConfig, FilterConfig
from edged.core.boxes import get_bottom_centers, get_sizes
from edged.core.detections import DecodeThresholds, Detections
from edged.core.labels import LabelMap
from edged.core.polygons import BOUNDARY_TOLERANCE_PX, NormalizedPolygon, PolygonSet
from edged.core.types import Array, Size
from edged.inference.nms import apply_nms


class _Limits(NamedTuple):
    """One row of the per-class limits table. The defaults reject every detection."""

    min_score: float = np.inf
    min_area: float = np.inf
    max_area: float = 0
    min_ratio: float = np.inf
    max_ratio: float = 0


def _get_limits(config: FilterConfig) -> _Limits:
    ratios = config.min_ratio or 0, config.max_ratio or np.inf
    return _Limits(config.min_score, config.min_area, config.max_area, *ratios)


class DetectionFilter:
    """Applies a camera's `detect` section and `masks`."""

    def __init__(
        self, config: DetectConfig, label_map: LabelMap, masks: Sequence[NormalizedPolygon] = ()
    ) -> None:
        self._config, self._masks = config, masks
        self._scaled_masks: tuple[Size, PolygonSet] | None = None
        self._merged_class_ids = {
            class_id: label_map.get_class_ids(target)[0]
            for target, labels in config.merge_labels.items()
            for label in labels
            for class_id in label_map.get_class_ids(label)
        }
        label_configs = dict(config.labels or {ALL_LABELS: FilterConfig()})
        default = label_configs.pop(ALL_LABELS, None)
        default_limits = _get_limits(config.merge_overrides(default)) if default else _Limits()
        selected = [
            (label_map.get_class_ids(label), label_config)
            for label, label_config in label_configs.items()
        ]
        # (class count + 1, 5): a row of _Limits per class. The last applies to all higher ids.
        class_count = max((max(class_ids) + 1 for class_ids, _ in selected), default=0)
        self._limits = np.tile(default_limits, (class_count + 1, 1))
        # In a hierarchy, a child's own limits take precedence over its parent's.
        for class_ids, label_config in sorted(selected, key=lambda pair: -len(pair[0])):
            self._limits[class_ids] = _get_limits(config.merge_overrides(label_config))
        min_score = float(self._limits[:, 0].min())
        self.thresholds = DecodeThresholds(min_score, min_score, config.iou)

    def get_min_scores(self, class_ids: Array) -> Array:
        """Return the (n,) `min_score` of each class; infinite for one that is not reported."""
        # In the scores' own precision, or a score of exactly 0.7 would compare below 0.7.
        return self._limits.take(class_ids, axis=0, mode="clip")[:, 0].astype(np.float32)

    def filter_by_label(self, detections: Detections) -> Detections:
        """Apply `detect.merge_labels`, and return the rows whose label is in `detect.labels`."""
        detections = self._merge_and_suppress(detections)
        if not self._config.labels:
            return detections
        return detections[self.is_label_reported(detections.class_ids)]

    def is_label_reported(self, class_ids: Array) -> Array:
        """Return whether `detect.labels` selects each class."""
        return np.asarray(self.get_min_scores(class_ids) <= 1)

    def merge_classes(self, detections: Detections) -> Detections:
        """Return the same rows, with the class ids that `detect.merge_labels` assigns."""
        if not self._merged_class_ids:
            return detections
        class_ids = [self._merged_class_ids.get(old, old) for old in detections.class_ids.tolist()]
        return replace(detections, class_ids=np.array(class_ids, int))

    def filter_detections(
        self, detections: Detections, frame_size: Size, *, ignore_score: bool = False
    ) -> Detections:
        """Return the rows that pass every limit. `detections` is sorted by descending score."""
        if not len(detections):
            return detections
        detections = self._merge_and_suppress(detections)
        failures = self._find_failures(detections, frame_size, ignore_score)
        is_rejected = np.any(list(failures.values()), axis=0)
        return detections[np.flatnonzero(~is_rejected)[: self._config.max_detections]]

    def get_rejection_reasons(self, detections: Detections, frame_size: Size) -> list[str | None]:
        """Return why each detection is rejected, or None where it passes."""
        failures = self._find_failures(detections, frame_size, ignore_score=False)
        reasons: list[str | None] = []
        for index, min_score in enumerate(self.get_min_scores(detections.class_ids)):
            template = next((text for text, failed in failures.items() if failed[index]), None)
            if min_score == np.inf:
                template = "its label is not in detect.labels"
            score = detections.scores[index]
            reasons.append(template and template.format(score=score, min_score=min_score))
        return reasons

    def _merge_and_suppress(self, detections: Detections) -> Detections:
        """An object that was detected under two merged labels becomes one detection."""
        if not self._merged_class_ids:
            return detections
        return apply_nms(self.merge_classes(detections), self._config.iou)

    def _find_failures(
        self, detections: Detections, frame_size: Size, ignore_score: bool
    ) -> dict[str, Array]:
        """Return an (n,) mask of the failing rows for each reason's message template."""
        limits = _Limits(*self._limits.take(detections.class_ids, axis=0, mode="clip").T)
        widths, heights = get_sizes(detections.boxes).T
        areas = widths * heights / (frame_size.width * frame_size.height)
        ratios = widths / heights
        min_scores = 0 if ignore_score else self.get_min_scores(detections.class_ids)
        return {
            "inside a mask": self._is_masked(detections.boxes, frame_size),
            "score {score:.2f} is below {min_score:g}": detections.scores < min_scores,
            "smaller than min_area": areas < limits.min_area,
            "larger than max_area": areas > limits.max_area,
            "narrower than min_ratio": ratios < limits.min_ratio,
            "wider than max_ratio": ratios > limits.max_ratio,
        }

    def _is_masked(self, boxes: Array, frame_size: Size) -> Array:
        is_masked = np.zeros(len(boxes), bool)
        if not self._masks:
            return is_masked
        if self._scaled_masks is None or self._scaled_masks[0] != frame_size:
            self._scaled_masks = frame_size, PolygonSet(self._masks, frame_size)
        distances = self._scaled_masks[1].compute_signed_distances(get_bottom_centers(boxes))
        rows = [row for row, _, distance_px in distances if distance_px > -BOUNDARY_TOLERANCE_PX]
        is_masked[rows] = True
        return is_masked
