"""The tracker's parameters.

Distances are relative to the box size, `sqrt(width * height)`, and speeds are in box sizes per
second, so the same values suit near and distant objects.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class KalmanParams:
    """The noise and the time constants of the motion model."""

    measurement_noise_std: float = 0.07  # of a detected box's center
    process_noise_std: float = 0.5  # the change of speed in one second
    initial_speed_std: float = 2.5
    velocity_decay_seconds: float = 5.0  # the time constant at which an undetected object slows
    size_smoothing_seconds: float = 0.3
    max_growth_seconds: float = 0.6  # how long growth is extrapolated without a detection
    max_growth_rate: float = 2.0  # the change of log size per second
    max_growth_factor: float = 2.0  # of the size, in one prediction
    growth_acceleration: float = 1.0  # the exponent from unpredicted growth to speed
    fast_speed: float = 2.0  # faster than walking; process noise scales with the speed above it


@dataclass(frozen=True)
class VelocityPriorParams:
    """How the steps of earlier tracks set a new track's velocity."""

    max_sample_count: int = 512
    min_step: float = 0.3  # smaller steps are matched without a prior
    max_step_seconds: float = 1.0
    distance_std: float = 0.7  # of the kernel
    log_size_std: float = 0.4
    default_weight: float = 0.2  # of zero velocity, in samples
    min_speed_std: float = 0.7
    relative_speed_std: float = 0.25  # a fraction of the mean speed


@dataclass(frozen=True)
class AssociationParams:
    """Weights and gates for matching. Costs approximate negative log-likelihoods."""

    max_high_score_cost: float = 13.0
    max_low_score_cost: float = 9.0
    max_candidate_cost: float = 13.0
    position_degrees_of_freedom: float = 8  # of the Student's t distribution
    size_degrees_of_freedom: float = 3
    log_width_std: float = 0.3  # between two detections
    log_height_std: float = 0.15
    uncertainty_weight: float = 0.8  # favors tracks whose position is well known
    appearance_weight: float = 15.0
    tentative_cost: float = 1.0
    class_mismatch_cost: float = 3.0
    class_mismatch_min_iou: float = 0.5  # below this, another class cannot match
    stationary_min_iou: float = 0.6  # above this, a stationary track matches on IoU alone
    stationary_iou_weight: float = 8.0
    fallback_min_iou: float = 0.3  # above this, a recently updated track matches at any cost
    low_score_min_iou: float = 0.2
    min_containment: float = 0.8  # the fraction of a box inside another that makes it a part
    duplicate_iou: float = 0.5  # above this, a box of a similar class starts no second track
    suppression_iou: float = 0.7  # above this, the lower-scoring box of any class is ignored
    distinct_suppression_iou: float = (
        0.8  # the same for one class, or for a person and a non-person
    )
    max_reverse_distance: float = 1.0  # an exiting track cannot match farther back than this
    max_appearance_update_iou: float = 0.2  # more overlap with a neighbor mixes their colors


@dataclass(frozen=True)
class BorderParams:
    """When an object is entering or exiting through the frame's border."""

    margin: float = 0.01  # of the frame's longer side; a box within it is truncated
    min_speed: float = 0.2  # toward or away from the border
    min_normal_fraction: float = 0.3  # of the speed; less is motion along the border
    lookahead_frames: float = 1.5  # the box may be this many frames' motion from the border
    entry_distance: float = 0.25  # the displacement from which the entry velocity is measured
    max_entry_seconds: float = 2.0
    fast_exit_speed: float = 2.5  # a faster track ends once its predicted center is outside
    outside_timeout_seconds: float = 0.6  # for a slower one, which may have been missed
    exit_timeout_seconds: float = 1.5  # for a track last detected exiting, wherever it is predicted


@dataclass(frozen=True)
class StationaryParams:
    """When a track is stationary, and how long it is held without detections."""

    delay_seconds: float = 10.0  # without displacement, until a track is stationary
    settle_seconds: float = 1.0  # without displacement, until motion inside its box is deferred
    max_drift: float = 0.15  # a larger displacement restarts the delay
    max_stationary_drift: float = 0.35  # a larger displacement ends the stationary state
    min_template_similarity: float = 0.75  # normalized cross-correlation
    template_refresh_seconds: float = 5.0
    template_learning_rate: float = 0.02  # follows moving shadows while a track is held
    max_hold_ratio: float = 100.0  # seconds held for each second detected as stationary
    min_occluded_fraction: float = 0.2
    timeout_ratio: float = 0.25  # seconds of timeout for each second detected as stationary
    max_timeout_seconds: float = 60.0
    # People and animals leave unnoticed in the dark, and resemble the furniture that they rest on.
    max_animate_hold_seconds: float = 300.0
    max_animate_unverified_seconds: float = 20.0  # held, or lost, without a template match


@dataclass(frozen=True)
class TrackerParams:
    """When tracks are confirmed, reported and ended, and the parameters of each stage."""

    timeout_seconds: float = 6.0  # without a detection, until a confirmed track ends
    coasting_seconds: float = 0.5  # an undetected track is reported at its predicted box this long
    max_coasting_std: float = 0.5  # ...while the standard deviation of that position is below this
    occluded_coasting_seconds: float = 1.0  # the limit while a detected track overlaps that box
    min_occluded_fraction: float = 0.3
    recheck_interval_seconds: float = 0.5  # for an undetected track; doubles after each inference
    min_step_limit_seconds: float = 1.0  # a gap between frames counts for at most this long...
    step_limit_frames: float = 1.5  # ...or this many frame intervals, if that is longer
    tentative_timeout_seconds: float = 0.3
    max_tentative_detections: int = 50
    fast_confirmation_count: int = 2  # high-score detections, if their mean clears the margin
    fast_confirmation_margin: float = 0.1  # above min_score
    max_fast_confirmation_score: float = 0.9
    confirmation_count: int = 3  # high-score detections otherwise
    confirmation_seconds: float = 0.25
    moving_confirmation_count: int = 4  # detections of which one is high-score, if they span...
    moving_confirmation_distance: float = 1.0  # ...this distance
    min_candidate_score_ratio: float = 0.4  # of min_score, to follow a path before a high score
    max_candidate_count: int = 30  # per frame
    box_smoothing: float = 0.5  # the weight of the Kalman estimate in a slow track's reported box
    history_seconds: float = 10.0  # of detections, for line crossings and speeds
    min_visible_fraction: float = 0.99  # of a predicted box, inside the frame, to be reported
    max_aspect_ratio_change: float = 0.02  # a larger change of the frame's ends all tracks
    low_score_weight: float = 0.5  # of a low-score detection in the Kalman update
    histogram_smoothing_seconds: float = 5.0
    max_histogram_learning_rate: float = 0.5
    vote_decay_seconds: float = 10.0
    relabel_vote_ratio: float = 3.0  # a confirmed track changes class at ratio * votes + margin
    relabel_vote_margin: float = 1.0
    kalman: KalmanParams = KalmanParams()
    velocity_prior: VelocityPriorParams = VelocityPriorParams()
    border: BorderParams = BorderParams()
    association: AssociationParams = AssociationParams()
    stationary: StationaryParams = StationaryParams()
