from itertools import islice

import av
import cv2
import numpy as np
import pytest

from edged.config.camera import CameraConfig
from edged.core.labels import LabelMap
from edged.detection.detector import Detector
from edged.pipeline import Pipeline
from tests.support.clips import DEFAULT_MODEL
from tests.support.pipeline_harness import PipelineHarness, make_car, make_person


def test_parked_car_keeps_its_id_through_darkness_and_occlusion():
    harness = PipelineHarness(fps=1)
    harness.process_sequence(5, lambda t: [make_car(300 + 50 * t)], 1)
    harness.process_sequence(120, lambda t: [make_car(500 + t % 3)], 1)
    harness.process_sequence(
        16, lambda t: [make_car(500, 0 if 5 < t < 10 else 0.9), make_person(100 + 50 * t, 410)], 1
    )
    for brightness in (0.6, 0.3, 0.05, 0.3, 1.4):
        harness.process_sequence(200, lambda t: [make_car(500, 0)], 1, brightness=brightness)
    harness.process_sequence(5, lambda t: [make_car(500)], 1)
    harness.process_sequence(6, lambda t: [make_car(500 + 20 * t + 8 * t * t)], 1)
    harness.process_sequence(8, fps=1)
    expected = ["appeared 1", "stopped 1", "appeared 2", "gone 2", "moved 1", "gone 1"]
    assert harness.event_summaries == expected


def test_stationary_track_ends_when_its_region_no_longer_matches():
    harness = PipelineHarness()
    harness.process_sequence(20, lambda t: [make_car(500)])
    harness.process_sequence(7)
    assert harness.event_summaries == ["appeared 1", "stopped 1", "gone 1"]


@pytest.mark.parametrize("label", ["person", "Dog"])
@pytest.mark.parametrize("standing_seconds", [60, 400])
def test_person_or_animal_that_leaves_in_the_dark_is_gone_within_a_minute(label, standing_seconds):
    harness = PipelineHarness(fps=0.5, label_map=LabelMap((label,), 1))
    harness.process_sequence(standing_seconds, lambda t: [make_person(500)], 0.5)
    harness.process_sequence(58, fps=0.5, brightness=0.03)
    assert harness.event_summaries == ["appeared 1", "stopped 1", "gone 1"]


def test_undetected_person_is_held_on_the_template_for_five_minutes():
    harness = PipelineHarness(fps=0.2)
    harness.process_sequence(60, lambda t: [make_person(500)], 0.2)
    harness.process_sequence(290, lambda t: [make_person(500, score=0)], 0.2)
    assert harness.event_summaries == ["appeared 1", "stopped 1"]
    harness.process_sequence(40, lambda t: [make_person(500, score=0)], 0.2)
    assert harness.event_summaries[2:] == ["gone 1"]


def test_darkness_does_not_count_toward_the_hold_limit_of_a_vehicle():
    harness = PipelineHarness(fps=0.01)
    harness.process_sequence(12, lambda t: [make_car(500)], 1)
    harness.process_sequence(3000, lambda t: [make_car(500, 0)], 0.01, brightness=0.03)
    harness.process_sequence(1000, lambda t: [make_car(500, 0)], 0.01)
    assert harness.event_summaries == ["appeared 1", "stopped 1"]
    harness.process_sequence(500, lambda t: [make_car(500, 0)], 0.01)
    assert harness.event_summaries[2:] == ["gone 1"]


@pytest.mark.parametrize("skip_unchanged", [False, True])
@pytest.mark.parametrize(("glare", "glare_seconds"), [("flare", 3), ("saturation", 8)])
def test_parked_car_keeps_its_id_through_headlight_glare(
    corpus, skip_unchanged, glare, glare_seconds
):
    """With the real model and ROI detector, since skipped inferences must not end the track."""
    with av.open(str(corpus.get_video_path("highway_720p.mp4"))) as video:
        frame = next(islice(video.decode(video=0), 200, None))
    day = frame.to_ndarray(format="rgb24")[460:700, 280:600].copy()  # one car
    night = cv2.add(day // 100, np.random.default_rng(0).integers(0, 6, day.shape, np.uint8))
    lit = night.copy()
    lit[40:200, 80:250] = np.linspace(0, 230, 170)[:, None] if glare == "flare" else 255
    camera = CameraConfig(
        source="none", fps=1, skip_unchanged=skip_unchanged, detect={"labels": ["car"]}
    )
    with Detector.from_file(corpus.get_model_path(DEFAULT_MODEL), threads=1) as detector:
        pipeline = Pipeline("front", camera, detector)
        images = [day] * 13 + [night] * 2 + [lit] * glare_seconds + [night] * 8 + [day] * 2
        results = [pipeline.process_frame(rgb) for rgb in images]
    assert [event.type for result in results for event in result.events] == ["appeared", "stopped"]
    assert results[-1].detections.tracker_ids.tolist() == [1]
