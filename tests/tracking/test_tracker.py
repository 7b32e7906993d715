from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edged.core.detections import Detections
from edged.core.frame import Frame
from edged.core.image import RgbImage
from edged.tracking.params import TrackerParams
from edged.tracking.track import TrackState
from edged.tracking.tracker import Tracker
from tests.support.pipeline_harness import (
    BACKGROUND,
    PipelineHarness,
    make_car,
    make_detections,
    make_person,
    render_objects,
)

BLUE = (30, 60, 200)


def update_tracker(tracker, *objects, timestamp=None):
    return tracker.update(make_detections(objects), render_objects(objects), timestamp)


def test_single_frame_detection_emits_no_event_and_two_confirm():
    harness = PipelineHarness()
    harness.process_frame(make_person(100, score=0.99))
    harness.process_sequence(2)
    harness.process_frame(make_person(700))
    assert not harness.events
    assert not any(len(result.detections) for result in harness.results)
    result = harness.process_frame(make_person(705))
    assert harness.event_summaries == ["appeared 1"]
    assert result.detections.tracker_ids.tolist() == [1]


def test_low_score_detections_continue_a_track_but_never_start_one():
    harness = PipelineHarness()
    harness.process_sequence(
        10,
        lambda t: [
            make_person(100 + 30 * t, score=0.9 if t < 1 else 0.2),
            make_person(800, score=0.45),
        ],
    )
    assert harness.event_summaries == ["appeared 1"]
    assert harness.results[-1].detections.scores.tolist() == [0.2]


@pytest.mark.parametrize("fps", [2, 5, 10])
@pytest.mark.parametrize("speed", [0, 60])
def test_track_survives_five_seconds_without_detections(fps, speed):
    harness = PipelineHarness(fps=fps)
    harness.process_sequence(9, lambda t: [] if 2 <= t < 7 else [make_person(100 + speed * t)], fps)
    harness.process_sequence(7, fps=fps)
    assert harness.event_summaries == ["appeared 1", "gone 1"]
    assert [counts.counts for counts in harness.count_history] == [{}, {"person": 1}, {}]


@settings(max_examples=20)
@given(seed=st.integers(0, 999), fps=st.sampled_from([2, 3, 5, 10]))
def test_ids_persist_through_mutual_occlusion_with_irregular_frame_intervals(seed, fps):
    harness, rng = PipelineHarness(fps=fps), np.random.default_rng(seed)
    while (t := harness.time_seconds + (interval := rng.uniform(0.5, 1.5) / fps)) < 8:
        near = make_person(200 + 70 * t + rng.normal(0, 2))
        far = make_person(800 - 70 * t + rng.normal(0, 2), 390, color=BLUE)
        objects = [near] if abs(near.box[0] - far.box[0]) < 30 else [far, near]
        harness.process_frame(*objects, interval_seconds=interval)
    first, *_, last = (
        dict(zip(detections.boxes[:, 3] > 395, detections.tracker_ids, strict=True))
        for result in harness.results
        if len(detections := result.detections)
    )
    assert first == last
    assert harness.event_summaries == ["appeared 1", "appeared 2"]


def test_alternating_classes_do_not_change_the_label():
    harness = PipelineHarness()
    harness.process_sequence(
        8, lambda t: [make_car(200 + 40 * t, class_id=2 if t > 1 and round(5 * t) % 2 else 1)]
    )
    assert {label for result in harness.results for label in result.detections.labels} == {"car"}
    assert harness.event_summaries == ["appeared 1"]


def test_update_accepts_arrays_and_returns_labeled_detections_with_ids():
    tracker = Tracker(fps=5)
    assert update_tracker(tracker, make_person(100)).tracker_ids.tolist() == []
    tracked = update_tracker(tracker, make_person(105))
    assert (tracked.tracker_ids.tolist(), tracked.labels) == ([1], ["person"])
    assert tracked.boxes[0] == pytest.approx(make_person(105).box, abs=1)


def test_track_states_follow_the_lifecycle_and_params_set_the_timeout():
    tracker, states = Tracker(params=TrackerParams(timeout_seconds=1), first_tracker_id=7), []
    for timestamp, objects in enumerate([[make_person(100)]] * 2 + [[]] * 2):
        update_tracker(tracker, *objects, timestamp=timestamp)
        states.append([(track.state, track.tracker_id) for track in tracker.tracks])
    expected = (TrackState.TENTATIVE, -1), (TrackState.TRACKED, 7), (TrackState.LOST, 7)
    assert states == [[state] for state in expected] + [[]]


def test_update_accepts_unsorted_boxes_outside_the_frame_and_drops_empty_ones():
    boxes = np.array([[950, 500, 1100, 700], [5, 5, 5, 5], [np.nan] * 4, [-20, -20, 60, 90]])
    detections = replace(
        make_detections([make_person(0)] * 4), boxes=boxes, scores=np.array([0.7, 0.8, 0.8, 0.9])
    )
    tracker = Tracker(fps=5)
    tracker.update(detections, BACKGROUND)
    tracked = tracker.update(detections, BACKGROUND)
    assert tracked.boxes.tolist() == [[0, 0, 60, 90], [950, 500, 1000, 600]]


@pytest.mark.parametrize(
    ("frame", "timestamp", "message"),
    [
        (BACKGROUND, None, "timestamp is None and fps is 0"),
        (BACKGROUND, 0.5, "timestamp is 0.5; expected at least the last, 1"),
        (BACKGROUND, np.nan, "timestamp is nan"),
        (BACKGROUND[..., 0], 2, r"has shape \(600, 1000\)"),
        (BACKGROUND / 255, 2, "dtype float64"),
        (Frame(RgbImage(BACKGROUND), 0, 2, 2), 2, "expected None"),
    ],
)
def test_update_rejects_invalid_arguments(frame, timestamp, message):
    tracker = Tracker()
    update_tracker(tracker, timestamp=1)
    with pytest.raises(ValueError, match=message):
        tracker.update(make_detections([]), frame, timestamp)


@pytest.mark.parametrize(("size", "expected_id"), [((500, 300), 1), ((500, 500), 2)])
def test_ids_survive_a_resolution_change_only_at_the_same_aspect_ratio(size, expected_id):
    tracker, objects = Tracker(fps=5), [make_person(600)]
    for _ in range(3):
        update_tracker(tracker, *objects)
    detections = make_detections(objects)
    scaled = replace(detections, boxes=detections.boxes * np.tile(np.divide(size, (1000, 600)), 2))
    for _ in range(2):
        tracked = tracker.update(scaled, cv2.resize(render_objects(objects), size))
    assert tracked.tracker_ids.tolist() == [expected_id]


@pytest.mark.parametrize(("is_occluded", "expected_count"), [(False, 2), (True, 4)])
def test_lost_track_is_reported_longer_behind_another_object(is_occluded, expected_count):
    harness = PipelineHarness(fps=4)
    car = make_car(500 if is_occluded else 850)
    harness.process_sequence(4, lambda t: [make_person(320 + 30 * t), car], 4)
    harness.process_sequence(2, lambda t: [car], 4)
    assert sum("person" in r.detections.labels for r in harness.results[16:]) == expected_count


@pytest.mark.parametrize(("speed", "expected"), [(0, []), (100, ["appeared 1"])])
def test_one_high_score_among_low_scores_confirms_only_a_moving_object(speed, expected):
    harness = PipelineHarness()
    harness.process_sequence(
        4, lambda t: [make_person(100 + speed * t, score=0.9 if t == 2 else 0.3)]
    )
    assert harness.event_summaries == expected


def test_low_score_candidates_emit_nothing_and_request_no_inference():
    harness = PipelineHarness()
    harness.process_sequence(4, lambda t: [make_person(100 + 100 * t, score=0.45)])
    assert not harness.events
    assert not any(map(len, harness.pipeline.get_track_hints()))


def test_reported_box_of_a_slow_track_jitters_less_than_its_detections():
    tracker, widths = Tracker(fps=10), []
    for index in range(20):
        box = [100 - index % 2 * 10, 300, 140 + index % 2 * 10, 400]
        tracked = update_tracker(tracker, make_person(0)._replace(box=box))
        widths += (tracked.boxes[:, 2] - tracked.boxes[:, 0]).tolist()
    assert np.ptp(widths[-10:]) < 0.7 * 20


def test_object_that_emerges_from_the_border_keeps_its_id():
    tracker, image, tracker_ids = Tracker(fps=5), np.zeros((432, 768, 3), np.uint8), set()
    boxes_by_time = {  # a person who walks in from below the camera, with dropped frames
        0.0: [[137, 339, 289, 432]],
        0.2: [[152, 273, 356, 432]],
        0.4: [[198, 199, 467, 431]],
        0.7: [],
        1.0: [[283, 77, 513, 430]],
        1.5: [[330, 38, 523, 424]],
        1.6: [[366, 20, 560, 426]],
    }
    for timestamp, boxes in boxes_by_time.items():
        scores, class_ids = np.full(len(boxes), 0.9), np.zeros(len(boxes), int)
        detections = Detections(np.reshape(boxes, (-1, 4)).astype(float), scores, class_ids)
        tracker_ids |= set(tracker.update(detections, image, timestamp).tracker_ids.tolist())
    assert tracker_ids == {1}
