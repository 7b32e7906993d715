"""Holds stationary tracks by template matching, since a model can miss a parked car for hours."""

from collections.abc import Sequence

import numpy as np

from edged.core.boxes import compute_areas, compute_intersection_areas
from edged.core.frame import Frame
from edged.tracking.appearance import compute_template
from edged.tracking.categories import Category
from edged.tracking.params import StationaryParams
from edged.tracking.track import Track, TrackState


def verify_stationary_tracks(
    tracks: Sequence[Track],
    frame: Frame,
    has_inference: bool,
    step_limit_seconds: float,
    params: StationaryParams,
) -> None:
    """Refresh the templates of detected stationary tracks, and hold the undetected that remain.

    `frame` has the camera's own exposure, since tone mapping would hide that a region is dark.
    """
    for track in tracks:
        if not track.is_stationary or not track.is_confirmed:
            continue
        if track.is_detected:
            if has_inference:
                _refresh_template(track, tracks, frame, params)
        elif has_inference or track.state is TrackState.LOST:
            _hold_track(track, tracks, frame, step_limit_seconds, params)


def compute_stationary_timeout(track: Track, params: StationaryParams) -> float:
    """Return how many seconds a stationary track may be lost; longer after a longer stay."""
    is_animate = track.category.is_animate
    limit = params.max_animate_unverified_seconds if is_animate else params.max_timeout_seconds
    return min(params.timeout_ratio * track.settled_seconds, limit)


def _refresh_template(
    track: Track, tracks: Sequence[Track], frame: Frame, params: StationaryParams
) -> None:
    is_stale = frame.monotonic_time - track.template_time > params.template_refresh_seconds
    if (track.template is None or is_stale) and not _is_occluded(track, tracks, params):
        template = compute_template(frame.image, track.reference_box)
        if template is not None:  # tone mapping lets the model detect in regions that have none
            track.template, track.template_time = template, frame.monotonic_time


def _hold_track(
    track: Track,
    tracks: Sequence[Track],
    frame: Frame,
    step_limit_seconds: float,
    params: StationaryParams,
) -> None:
    track.kalman.reset_state(track.box)
    now = frame.monotonic_time
    if _is_hold_expired(track, now, params):
        return
    template = compute_template(frame.image, track.reference_box)
    if (
        template is not None
        and track.template is not None
        and template @ track.template > params.min_template_similarity
    ):
        track.mark_held(now, is_verified=True)
        blended = track.template + params.template_learning_rate * (template - track.template)
        track.template = blended / np.linalg.norm(blended)
    elif track.was_displaced:  # its last detection shows it departing
        track.is_stationary = False
    elif track.category.is_animate and (
        now - track.last_verified_time > params.max_animate_unverified_seconds
    ):
        return
    # Darkness also holds a lost track: the mismatch before it may have been a passing headlight.
    elif template is None or (
        track.time_since_update <= step_limit_seconds and _is_occluded(track, tracks, params)
    ):
        track.mark_held(now, is_verified=False)


def _is_hold_expired(track: Track, monotonic_time: float, params: StationaryParams) -> bool:
    """The limit keeps a brief false positive from persisting."""
    limit = params.max_hold_ratio * track.settled_seconds
    if track.category.is_animate:
        limit = min(limit, params.max_animate_hold_seconds)
    if track.category in (Category.VEHICLE, Category.TWO_WHEELER):
        return track.verified_hold_seconds > limit  # a night does not count, however long
    return monotonic_time - track.last_seen_time > limit


def _is_occluded(track: Track, tracks: Sequence[Track], params: StationaryParams) -> bool:
    moving_boxes = [other.box for other in tracks if other.is_detected and not other.is_stationary]
    box = np.array(track.reference_box)
    covered_area = compute_intersection_areas(np.reshape(moving_boxes, (-1, 4)), box).sum()
    return bool(covered_area > params.min_occluded_fraction * compute_areas(box))
