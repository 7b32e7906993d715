import cv2
import numpy as np
import pytest

from edged.config.camera import CameraConfig
from edged.core.frame import Frame
from edged.core.image import RgbImage
from edged.detection.motion_trigger import MotionTrigger
from edged.sources import synthetic

BACKGROUND = cv2.resize(synthetic.render_background(), (640, 360))
CLOCK_BOX = np.array([[0, 0, 120, 30]])
FPS = 4


def run_trigger(draw, start_seconds, end_seconds, boxes=CLOCK_BOX[:0], **keys):
    """Return the fraction of frames from `start_seconds` on that have motion."""
    trigger, results = MotionTrigger(CameraConfig(source="0", **keys)), []
    for index in range(end_seconds * FPS):
        draw(rgb := BACKGROUND.copy(), index / FPS)
        frame = Frame(RgbImage(rgb), index, index / FPS, 0)
        results.append(trigger.detect_motion(frame))
        trigger.record_objects(frame, boxes)
    return np.mean(results[start_seconds * FPS :])


def draw_clock(rgb, seconds):
    """A counter whose digits change in every frame."""
    cv2.putText(rgb, f"{int(seconds * FPS) * 1111 % 10000:04}", (5, 20), 0, 0.6, (0, 0, 0), 2)


def draw_small_object(rgb, seconds):
    x = 100 + int(8 * seconds)
    rgb[280:300, x : x + 7] = 255


def draw_rain(rgb, seconds):
    for x, y in np.random.default_rng(int(seconds * FPS)).integers(0, (640, 360), (600, 2)):
        rgb[y : y + 12, x : x + 2] = 255


def test_still_scene_has_no_motion():
    assert run_trigger(lambda *_: None, 1, 3) == 0


def test_masked_motion_is_ignored():
    assert run_trigger(draw_clock, 1, 5) > 0
    assert run_trigger(draw_clock, 1, 5, masks=[[(0, 0), (0.3, 0), (0.3, 0.2), (0, 0.2)]]) == 0


def test_clock_becomes_background_unless_it_contains_object():
    assert run_trigger(draw_clock, 13, 32) == 0
    assert run_trigger(draw_clock, 13, 32, CLOCK_BOX) > 0.9


@pytest.mark.parametrize("draw", [draw_small_object, draw_rain])
def test_traveling_or_widespread_motion_never_becomes_background(draw):
    assert run_trigger(draw, 13, 25) > 0.9


def test_overlay_that_changes_each_second_is_ignored():
    def draw_seconds(rgb, seconds):
        cv2.putText(rgb, f"12:00:{int(seconds):02}", (5, 20), 0, 0.6, (0, 0, 0), 2)

    assert run_trigger(draw_seconds, 1, 12) == 0


def test_keyframe_artifact_is_ignored():
    def draw_artifact(rgb, seconds):
        if seconds % 2 < 0.3:
            rgb[280:288, 200:208] += 40

    assert run_trigger(draw_artifact, 1, 9) == 0
    assert run_trigger(draw_artifact, 1, 9, np.array([[190, 270, 220, 300]])) == 0  # a parked car
