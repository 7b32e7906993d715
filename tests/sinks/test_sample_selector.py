import numpy as np
import pytest

from edged.config.detect import DetectConfig
from edged.core.detections import Detections
from edged.core.frame import Frame
from edged.core.image import RgbImage
from edged.core.labels import LabelMap
from edged.detection.filters import DetectionFilter
from edged.pipeline import FrameResult
from edged.sinks.sample_selector import SampleSelector
from tests.support.images import make_solid_image

FPS = 5
LABEL_MAP = LabelMap(("person", "car"), 2)
FILTER = DetectionFilter(DetectConfig(), LABEL_MAP, [[(0, 0.9), (1, 0.9), (1, 1), (0, 1)]])
IMAGES = {gray: RgbImage(make_solid_image(640, 480, gray)) for gray in (40, 120)}


def make_result(index, score=0.9, class_id=0, *, position=None, is_tracked=True, gray=120):
    """Return a frame with one object, which moves 8 px per frame. Score 0 is no detection."""
    x, y = position or (index * 8 % 600, index * 8 // 600 * 45 % 360)
    boxes = np.float32([[x, y, x + 20, y + 40]])
    candidates = Detections(boxes, np.float32([score]), np.array([class_id]), None, LABEL_MAP)
    tracked = Detections(boxes, np.float32([0.9]), np.array([0]), np.array([1]), LABEL_MAP)
    return FrameResult(
        "front",
        Frame(IMAGES[gray], index, index / FPS, index / FPS),
        tracked[: int(is_tracked)],
        has_inference=True,
        candidates=candidates[: int(score > 0)],
        detection_filter=FILTER,
    )


def select_samples(results, frames_per_hour=60):
    selector = SampleSelector(frames_per_hour)
    return list(filter(None, [*map(selector.select_sample, results), selector.flush_sample()]))


def select_indices(results, **options):
    return [sample.frame.index for sample in select_samples(results, **options)]


@pytest.mark.parametrize("anomaly", [{"score": 0.52}, {"class_id": 1}, {"score": 0}])
def test_uncertain_frame_is_selected_with_the_tracked_label(anomaly):
    results = [make_result(i, **(anomaly if i in (4, 40) else {})) for i in range(100)]
    samples = select_samples(results)
    assert [sample.frame.index for sample in samples] == [4, 40]
    assert [sample.labels.labels for sample in samples] == [["person"]] * 2


def test_track_that_is_never_detected_again_is_not_a_miss():
    assert select_indices(make_result(i, 0.9 if i < 40 else 0) for i in range(45)) == [0]


def test_routine_frames_are_selected_once_a_minute():
    assert len(select_indices(make_result(i) for i in range(150 * FPS))) == 3


def test_low_score_candidate_selects_a_frame_but_is_no_label():
    [sample] = select_samples([make_result(0, 0.45, is_tracked=False)])
    assert not len(sample.labels)


def test_empty_and_masked_frames_are_not_selected():
    results = [
        make_result(0, 0, is_tracked=False),
        make_result(1, 0.5, position=(0, 435), is_tracked=False),
    ]
    assert select_indices(results) == []


def test_stationary_object_is_selected_once_per_lighting():
    results = (
        make_result(i, 0.5, position=(50, 50), gray=120 if i < 400 else 40) for i in range(800)
    )
    assert select_indices(results) == [0, 400]


def test_rate_is_limited_in_every_hour():
    results = (make_result(i, 0.5) for i in range(0, 2 * 3600 * FPS, 7))
    times = np.array(select_indices(results, frames_per_hour=10)) / FPS
    assert len(times) == 20
    assert (times[10:] - times[:10]).min() >= 3600 - 5
