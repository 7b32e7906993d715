import cv2
import numpy as np
import pytest

from edged.core.image import RgbImage
from edged.core.types import Size
from edged.detection.motion import MotionDetector
from edged.detection.motion_backoff import MAX_DELAY_SECONDS, MotionBackoff

FRAME_SIZE = Size(1920, 1080)
BACKGROUND = cv2.resize(
    np.random.default_rng(0).integers(90, 170, (54, 96, 3), np.uint8), FRAME_SIZE
)


def detect_change(rgb):
    detector = MotionDetector(FRAME_SIZE, [])
    detector.detect_motion(RgbImage(BACKGROUND), 1, np.empty((0, 4)))
    return detector.detect_motion(RgbImage(rgb), 1, np.empty((0, 4)))


@pytest.mark.parametrize(("exposure", "shift_px"), [(1, 0), (1.3, 0), (1, 5)])
def test_small_object_is_the_only_motion_despite_exposure_change_or_shake(exposure, shift_px):
    rgb = cv2.convertScaleAbs(BACKGROUND, alpha=exposure)
    rgb[:, shift_px:] = rgb[:, : FRAME_SIZE.width - shift_px].copy()
    rgb[500:540, 900:916] = 20
    assert detect_change(rgb) == pytest.approx(np.array([[900, 500, 916, 540]]), abs=12)


def test_light_switch_is_motion_everywhere():
    assert detect_change(BACKGROUND // 4).tolist() == [[0, 0, *FRAME_SIZE]]


def test_backoff_delays_only_motion_that_keeps_missing():
    backoff = MotionBackoff(FRAME_SIZE)
    foliage, other = np.array([[[100.0, 100, 200, 200]], [[100.0, 100, 400, 200]]])
    inference_times = []
    for seconds in np.arange(0, 200, 0.2):
        if len(backoff.select_due_boxes(foliage, seconds)):
            backoff.record_misses(foliage, seconds)
            inference_times.append(seconds)
    intervals = np.diff(inference_times)
    assert intervals[:3] == pytest.approx(0.2)
    assert 1.5 <= intervals[-1] <= intervals.max() <= MAX_DELAY_SECONDS + 0.21
    now = inference_times[-1] + 0.2
    assert backoff.select_due_boxes(np.vstack([foliage, other]), now).tolist() == other.tolist()
    backoff.record_hits(foliage)
    assert len(backoff.select_due_boxes(foliage, now)) == 1
