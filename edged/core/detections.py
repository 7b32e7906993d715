"""The bounding boxes of one image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from edged.core.labels import LabelMap
from edged.core.types import Array


@dataclass(frozen=True)
class Detections:
    """Parallel arrays with one row per object. Index with a mask, indices or a slice to select."""

    boxes: Array  # (n, 4) xyxy, in pixels
    scores: Array  # (n,) from 0 to 1
    class_ids: Array  # (n,) the model's class indices
    tracker_ids: Array | None = None  # (n,); None without tracking
    label_map: LabelMap = field(default=LabelMap(), repr=False)

    @staticmethod
    def create_empty() -> Detections:
        """Return detections with no rows."""
        return Detections(np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, int))

    @property
    def labels(self) -> list[str]:
        """The class name of each row."""
        return [self.label_map[class_id] for class_id in self.class_ids.tolist()]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Array | slice) -> Detections:
        tracker_ids = None if self.tracker_ids is None else self.tracker_ids[rows]
        return Detections(
            self.boxes[rows], self.scores[rows], self.class_ids[rows], tracker_ids, self.label_map
        )

    def sort_by_score(self) -> Detections:
        """Return the rows by descending score. Equal scores keep their order."""
        return self[np.argsort(-self.scores, kind="stable")]


def concatenate_detections(parts: Sequence[Detections]) -> Detections:
    """Join the untracked detections of one model, in order."""
    parts = [part for part in parts if len(part)]
    if len(parts) < 2:
        return parts[0] if parts else Detections.create_empty()
    return Detections(
        np.concatenate([part.boxes for part in parts]),
        np.concatenate([part.scores for part in parts]),
        np.concatenate([part.class_ids for part in parts]),
        label_map=parts[0].label_map,
    )


class DecodeThresholds(NamedTuple):
    """Thresholds for decoding a model's outputs."""

    min_score: float  # candidates below this are not decoded
    hierarchy_min_score: float  # in a label hierarchy, the score that a child label must reach
    nms_iou: float
