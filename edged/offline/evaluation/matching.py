"""Matches detections to ground truth by COCO's rules, with faster-coco-eval."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from edged.core.boxes import compute_areas, compute_intersection_areas, get_sizes
from edged.core.detections import Detections
from edged.core.types import Array, Json

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)


class Outcome(IntEnum):
    """The result of matching one detection at one IoU threshold."""

    FALSE_POSITIVE = 0
    TRUE_POSITIVE = 1
    IGNORED = 2  # matched to a crowd region


@dataclass(frozen=True)
class GroundTruth:
    """The labelled objects of one image."""

    boxes: Array  # (n, 4) xyxy, in pixels
    class_ids: Array  # (n,)
    is_crowd: Array  # (n,) a crowd region is never a miss, and a detection inside it is ignored


class ImageMatches(NamedTuple):
    """The matches between one image's m objects and n detections."""

    truth: GroundTruth
    detections: Detections
    outcomes: Array  # (n, len(IOU_THRESHOLDS)) of Outcome
    truth_rows: Array  # (n,) the object that each detection matches at IoU 0.5, or -1


def match_detections(images: Sequence[tuple[GroundTruth, Detections]]) -> list[ImageMatches]:
    """Match each image's detections, which must use the same class ids as its ground truth."""
    # Matching is independent for each (image, class) pair, so each becomes one COCO image of a
    # single category. The library would otherwise visit every class for every image.
    truth_entries: list[Json] = []
    detection_entries: list[Json] = []
    group_count = detection_count = 0
    for truth, detections in images:
        for class_id in np.intersect1d(truth.class_ids, detections.class_ids):
            truth_rows = np.flatnonzero(truth.class_ids == class_id)
            rows = np.flatnonzero(detections.class_ids == class_id)
            truth_boxes = truth.boxes[truth_rows]
            rows = rows[_is_matchable(detections.boxes[rows], truth_boxes)]
            truth_entries += _build_entries(
                group_count,
                truth_boxes,
                id=len(truth_entries) + 1 + np.arange(len(truth_rows)),
                row=truth_rows,
                iscrowd=truth.is_crowd[truth_rows].astype(int),
            )
            detection_entries += _build_entries(
                group_count,
                detections.boxes[rows],
                id=detection_count + 1 + rows,
                score=detections.scores[rows],
            )
            group_count += 1
        detection_count += len(detections)

    columns = _run_evaluator(group_count, truth_entries, detection_entries, detection_count)
    boundaries = np.cumsum([len(detections) for _, detections in images])[:-1]
    outcome_parts, row_parts = (np.split(column, boundaries) for column in columns)
    parts = zip(images, outcome_parts, row_parts, strict=True)
    return [ImageMatches(*image, outcomes, rows) for image, outcomes, rows in parts]


def _run_evaluator(
    group_count: int, truth_entries: list[Json], detection_entries: list[Json], detection_count: int
) -> tuple[Array, Array]:
    """Return `outcomes` and `truth_rows`, indexed by detection id - 1."""
    outcomes = np.full((detection_count, len(IOU_THRESHOLDS)), Outcome.FALSE_POSITIVE, np.int8)
    truth_rows = np.full(detection_count, -1)
    if not detection_entries:
        return outcomes, truth_rows
    evaluator = COCOeval_faster(
        _build_coco(group_count, truth_entries),
        _build_coco(group_count, detection_entries),
        "bbox",
    )
    evaluator.params.areaRng = evaluator.params.areaRng[:1]  # "all": no breakdown by size
    evaluator.params.maxDets = [detection_count]
    for column in range(len(IOU_THRESHOLDS)):
        # `matched` is the union over all of `iouThrs`, so each threshold needs its own run.
        evaluator.params.iouThrs = IOU_THRESHOLDS[column : column + 1]
        evaluator.evaluate()
        for key in evaluator.eval["matched"]:
            detection_id, truth_id = map(int, key.split("_"))
            entry = truth_entries[truth_id - 1]
            outcome = Outcome.IGNORED if entry["iscrowd"] else Outcome.TRUE_POSITIVE
            outcomes[detection_id - 1, column] = outcome
            if column == 0:
                truth_rows[detection_id - 1] = entry["row"]
    return outcomes, truth_rows


def _is_matchable(boxes: Array, truth_boxes: Array) -> Array:
    """Return whether each box overlaps any truth box. Omitting the others saves time."""
    return np.asarray(compute_intersection_areas(boxes[:, None], truth_boxes).any(axis=1))


def _build_entries(image_id: int, boxes: Array, **fields: Array) -> list[Json]:
    xywh = np.hstack([boxes[:, :2], get_sizes(boxes)])
    columns = {"bbox": xywh, "area": compute_areas(boxes), **fields}
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True), image_id=image_id, category_id=0) for row in rows]


def _build_coco(image_count: int, annotations: list[Json]) -> Any:
    images = [{"id": image_id} for image_id in range(image_count)]
    return COCO({"images": images, "categories": [{"id": 0}], "annotations": annotations})
