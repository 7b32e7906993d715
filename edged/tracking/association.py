"""Assignment of detections to tracks: high scores, then low as in ByteTrack, then candidates."""

from collections.abc import Sequence
from typing import NamedTuple

import lap
import numpy as np

from edged.core.boxes import (
    compute_areas,
    compute_enclosing_boxes,
    compute_intersection_areas,
    compute_iou,
    get_centers,
    get_sizes,
)
from edged.core.detections import Detections
from edged.core.image import Image
from edged.core.types import Array
from edged.tracking.appearance import compute_color_histograms
from edged.tracking.categories import Category, get_category
from edged.tracking.params import AssociationParams
from edged.tracking.track import Track, TrackState

INFEASIBLE_COST = 1e3


class DetectionFeatures(NamedTuple):
    """One frame's n detections, with what association needs to know about them."""

    detections: Detections  # by descending score
    histograms: Array  # (n, bins)
    groups: Array  # (n,) equal for classes that a model confuses, such as car and truck
    ious: Array  # (n, n) with each other; 0 on the diagonal
    is_unique: Array  # (n,) not a second box on the object of a high-score detection
    is_high_score: Array  # (n,) unique, and at or above min_score


def compute_features(
    detections: Detections, min_scores: Array, image: Image, params: AssociationParams
) -> DetectionFeatures:
    """Describe `detections`, of which there is at least one, and suppress duplicates."""
    class_ids, is_high_score = detections.class_ids, detections.scores >= min_scores
    rows = zip(class_ids.tolist(), detections.labels, strict=True)
    groups = np.array([_get_class_group(class_id, get_category(label)) for class_id, label in rows])
    ious = np.triu(compute_iou(detections.boxes[:, None], detections.boxes), 1)
    # A rider nearly fills a bicycle's box, and within a class the model's NMS has decided.
    is_person = groups == _get_class_group(0, Category.PERSON)
    may_be_distinct = (is_person[:, None] != is_person) | (class_ids[:, None] == class_ids)
    max_ious = np.where(may_be_distinct, params.distinct_suppression_iou, params.suppression_iou)
    is_unique = ~((ious > max_ious) & is_high_score[:, None]).any(axis=0)
    histograms = compute_color_histograms(image, detections.boxes)
    return DetectionFeatures(
        detections, histograms, groups, ious + ious.T, is_unique, is_high_score & is_unique
    )


def match_detections(
    tracks: Sequence[Track],
    features: DetectionFeatures,
    step_limit_seconds: float,
    params: AssociationParams,
) -> dict[int, Track]:
    """Return the track of each matched detection index."""
    if not tracks:
        return {}
    detections, histograms, groups, _, is_unique, is_high_score = features
    boxes = detections.boxes
    predicted_boxes = np.array([track.kalman.box for track in tracks])
    ious = compute_iou(predicted_boxes[:, None], boxes)
    costs = _compute_costs(tracks, detections, groups, histograms, ious, params)
    for row, track in enumerate(tracks):
        if track.exit:  # whatever enters elsewhere is another object, however similar
            advances = (
                get_centers(boxes) - get_centers(np.array(track.box))
            ) @ track.exit.side.value
            costs[row, advances < -params.max_reverse_distance * track.kalman.size] = (
                INFEASIBLE_COST
            )

    # Lighting changes a stationary object's colors, so its position takes precedence.
    is_stationary = np.array([track.is_stationary for track in tracks])[:, None]
    iou_costs = np.minimum(costs, params.stationary_iou_weight * (1 - ious))
    costs = np.where(is_stationary & (ious > params.stationary_min_iou), iou_costs, costs)

    # Pose and lighting changes invalidate the color histogram, so a recently updated track may
    # match on overlap alone, at a cost above that of any other match.
    is_recent = np.array([track.time_since_update <= step_limit_seconds for track in tracks])
    swept_boxes = compute_enclosing_boxes(predicted_boxes, np.array([t.box for t in tracks]))
    swept_areas = compute_intersection_areas(swept_boxes[:, None], boxes)
    is_contained = swept_areas > params.min_containment * compute_areas(boxes)
    is_overlapping = is_contained | (ious > params.fallback_min_iou)
    has_fallback = is_recent[:, None] & (costs < INFEASIBLE_COST) & is_overlapping
    fallback_costs = np.where(has_fallback, params.max_high_score_cost - ious, np.inf)
    is_candidate = np.array([[track.state is TrackState.CANDIDATE] for track in tracks])
    high_score_costs = np.where(
        is_high_score & ~is_candidate, np.minimum(costs, fallback_costs), INFEASIBLE_COST
    )
    pairs = solve_assignment(high_score_costs, params.max_high_score_cost)

    # Low scores continue tracks that they overlap. Candidates get only what remains after that.
    is_continuation = ~is_candidate & ~is_high_score & (ious > params.low_score_min_iou)
    is_rival = (features.ious > params.duplicate_iou) & (groups[:, None] == groups)
    is_best_box = ~np.triu(is_rival).any(axis=0)  # of its object; the others start no track
    for is_eligible, max_cost in (
        (is_continuation, params.max_low_score_cost),
        (is_candidate & is_best_box, params.max_candidate_cost),
    ):
        if is_eligible.any() and len(pairs) < len(tracks):
            rows, columns = [row for row, _ in pairs], [column for _, column in pairs]
            is_free = features.ious[columns].max(axis=0, initial=0) <= params.duplicate_iou
            is_free[columns] = False
            remaining_costs = np.where(is_eligible & is_free & is_unique, costs, INFEASIBLE_COST)
            remaining_costs[rows] = INFEASIBLE_COST
            pairs += solve_assignment(remaining_costs, max_cost)
    return {column: tracks[row] for row, column in pairs}


def solve_assignment(costs: Array, max_cost: float) -> list[tuple[int, int]]:
    """Return the (row, column) pairs of minimum total cost, each of them below `max_cost`."""
    rows, columns = (
        np.flatnonzero(costs.min(axis=axis, initial=max_cost) < max_cost) for axis in (1, 0)
    )
    if not len(rows):
        return []
    # A pair at max_cost is equivalent to no pair, which halves the matrix that lap would pad.
    capped = np.minimum(costs[rows][:, columns], max_cost).astype(float)
    assigned_columns = lap.lapjv(capped - max_cost, extend_cost=True)[1].tolist()
    return [
        (int(rows[row]), int(columns[column]))
        for row, column in enumerate(assigned_columns)
        if column >= 0 and capped[row, column] < max_cost
    ]


def _compute_costs(
    tracks: Sequence[Track],
    detections: Detections,
    groups: Array,
    histograms: Array,
    ious: Array,
    params: AssociationParams,
) -> Array:
    """Return (tracks, detections) costs. `ious` is with each track's predicted box."""
    states = [
        (k.x, k.y, k.width, k.height, k.innovation_variance, k.variance_ratio)
        for k in (track.kalman for track in tracks)
    ]
    x, y, width, height, variance, variance_ratio = np.array(states, np.float32).T[..., None]
    detected_x, detected_y = get_centers(detections.boxes).T.astype(np.float32)
    detected_width, detected_height = get_sizes(detections.boxes).T.astype(np.float32)
    # Partial occlusion changes a box's size, and shifts its center by up to half of that change.
    dx = np.maximum(np.abs(detected_x - x) - np.abs(detected_width - width) / 2, 0)
    dy = np.maximum(np.abs(detected_y - y) - np.abs(detected_height - height) / 2, 0)
    costs = _compute_student_t_cost((dx**2 + dy**2) / variance, params.position_degrees_of_freedom)
    costs += params.uncertainty_weight * np.log(variance_ratio)
    width_errors = (np.log(detected_width / width) / params.log_width_std) ** 2
    height_errors = (np.log(detected_height / height) / params.log_height_std) ** 2
    costs += _compute_student_t_cost(width_errors + height_errors, params.size_degrees_of_freedom)
    similarities = np.array([track.histogram for track in tracks]) @ histograms.T
    costs += params.appearance_weight * (1 - similarities)
    costs += params.tentative_cost * np.array([[not track.is_confirmed] for track in tracks])
    is_other_class = np.array([[track.class_id] for track in tracks]) != detections.class_ids
    track_groups = np.array([[_get_class_group(t.class_id, t.category)] for t in tracks])
    is_feasible = (track_groups == groups) | (ious > params.class_mismatch_min_iou)
    costs += is_other_class * np.where(is_feasible, params.class_mismatch_cost, INFEASIBLE_COST)
    return costs


def _get_class_group(class_id: int, category: Category) -> int:
    return class_id if category is Category.OTHER else -category


def _compute_student_t_cost(squared_errors: Array, degrees_of_freedom: float) -> Array:
    """Return the 2-D negative log-likelihood. Box errors are too heavy-tailed for a normal."""
    costs: Array = (degrees_of_freedom + 2) / 2 * np.log1p(squared_errors / degrees_of_freedom)
    return costs
