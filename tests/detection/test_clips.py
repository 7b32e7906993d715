"""Accuracy on the corpus's clips."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from edged.analytics.events import EventType
from edged.core.boxes import get_bottom_centers
from edged.detection.detector import Detector
from tests.support.clips import (
    CORPUS_CLIPS,
    DEFAULT_MODEL,
    PEOPLE,
    PETS,
    compute_mot_scores,
    run_clip,
)
from tests.support.derived_clips import DERIVED_CLIPS

MODEL_640 = "yolov8n_640_full_integer_quant"
PETS_SIZE = (768, 576)
PETS_LINES = {
    "west": [[0.35, 0.15], [0.35, 0.95]],
    "east": [[0.7, 0.15], [0.7, 0.95]],
    "horizontal": [[0.05, 0.5], [0.95, 0.5]],
}


def count_true_crossings(ground_truth, line):
    """Return the crossings of an axis-aligned line: [rightward or downward, the opposite]."""
    endpoints = np.multiply(line, PETS_SIZE)
    axis = int(endpoints[0, 1] == endpoints[1, 1])
    counts, last_sides = Counter(), {}
    for object_ids, boxes in ground_truth.values():
        for object_id, point in zip(object_ids, get_bottom_centers(boxes), strict=True):
            side = bool(point[axis] > endpoints[0, axis])
            if side != last_sides.get(object_id, side):
                counts[side] += endpoints[0, 1 - axis] <= point[1 - axis] <= endpoints[1, 1 - axis]
            last_sides[object_id] = side
    return [counts[True], counts[False]]


STATIC_FALSE_POSITIVE = pytest.mark.xfail(
    reason="in int8, a static false positive is confirmed, and low scores sustain it: F1 0.877"
)


# `auto` selects either of these, depending on the CPU.
@pytest.mark.parametrize(
    "precision", ["fp32", pytest.param("exported", marks=STATIC_FALSE_POSITIVE)]
)
def test_640_model_tracks_and_counts_people_on_pets(corpus, precision):
    lines = {name: {"points": points} for name, points in PETS_LINES.items()}
    detector = Detector.from_file(corpus.get_model_path(MODEL_640), precision=precision)
    run = run_clip(detector, PETS, lines=lines)
    scores = compute_mot_scores(PETS, run)
    assert scores["f1"] >= 0.915
    assert scores["mota"] >= 0.84
    assert scores["idf1"] >= 0.89
    assert scores["num_switches"] <= 10
    for name, totals in run.counts.lines.items():
        expected = count_true_crossings(PETS.read_ground_truth(), PETS_LINES[name])
        assert list(totals.values()) == pytest.approx(expected, abs=1, rel=0.05)


@pytest.fixture(scope="module")
def detector(corpus):
    # `auto` precision depends on the CPU, and closed-loop results on the precision.
    return Detector.from_file(corpus.get_model_path(DEFAULT_MODEL), precision="exported")


@pytest.mark.parametrize(
    ("name", "expected_count", "max_kilopixels"),
    [("six_visits", 6, 15.5), ("hall_idle", 0, 3), ("street_brightens", 0, 65)],
)
def test_visitors_are_counted_within_budget(detector, name, expected_count, max_kilopixels):
    run = run_clip(detector, CORPUS_CLIPS[name], detect=PEOPLE)
    assert sum(event.type == EventType.APPEARED for event in run.events) == expected_count
    assert max(map(len, run.detections.values())) <= 1
    assert run.kilopixels <= max_kilopixels


def test_distant_people_are_tracked_in_wide_view(detector):
    clip = CORPUS_CLIPS["wide_view"]
    run = run_clip(detector, clip)
    scores = compute_mot_scores(clip, run)
    assert scores["f1"] >= 0.9  # one person whom the ground truth omits costs 0.02
    assert scores["idf1"] >= 0.85
    assert run.kilopixels <= 95


def test_fixed_shape_model_detects_distant_people(corpus):
    clip = CORPUS_CLIPS["wide_view"]
    detector = Detector.from_file(corpus.get_model_path(DEFAULT_MODEL), optimize=False)
    assert compute_mot_scores(clip, run_clip(detector, clip))["f1"] >= 0.88


def test_vehicles_are_detected_at_night(detector):
    clip = CORPUS_CLIPS["night_road"]
    scores = compute_mot_scores(clip, run_clip(detector, clip))
    assert scores["recall"] >= 0.5
    assert scores["precision"] >= 0.65


def test_static_distant_people_are_found_at_start_up(detector):
    clip = DERIVED_CLIPS["still_1080p"]
    assert compute_mot_scores(clip, run_clip(detector, clip))["f1"] >= 0.9


def test_ssd_background_candidates_cause_no_extra_inference(corpus):
    clip = replace(PETS, frame_range=(300, 360))
    detector = Detector.from_file(corpus.get_model_path("ssd_mobilenet_v1_tf1_with_metadata"))
    roi_run, full_frame_run = (run_clip(detector, clip, skip_unchanged=s) for s in (True, False))
    assert compute_mot_scores(clip, roi_run)["f1"] > compute_mot_scores(clip, full_frame_run)["f1"]
    assert roi_run.kilopixels < 1.3 * full_frame_run.kilopixels


def test_default_model_tracks_people_on_pets_within_budget(detector):
    run = run_clip(detector, PETS)
    scores = compute_mot_scores(PETS, run)
    assert scores["f1"] >= 0.93
    assert scores["idf1"] >= 0.9
    assert run.kilopixels <= 72


def test_highway_vehicles_are_counted_at_every_distance(detector):
    for totals in run_clip(detector, CORPUS_CLIPS["highway_720p"]).counts.lines.values():
        assert totals == pytest.approx({"down": 25, "up": 27}, abs=2)
