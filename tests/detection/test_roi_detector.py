"""ROI inference must not miss what a full-frame pass on every frame detects."""

from dataclasses import replace
from itertools import islice

import av
import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edged.config.camera import CameraConfig
from edged.core.frame import Frame
from edged.core.image import RgbImage
from edged.detection.detector import Detector
from edged.detection.filters import DetectionFilter
from edged.detection.roi_detector import RoiDetector, TrackHints
from edged.pipeline import Pipeline
from edged.sources import synthetic
from tests.support.clips import (
    DEFAULT_MODEL,
    PEOPLE,
    PETS,
    compute_mot_scores,
    record_input_sizes,
    run_clip,
)
from tests.support.commands import DEMO_MODEL
from tests.support.derived_clips import add_rain, darken_image, shake_image
from tests.support.images import count_matches

MODEL_640 = "yolov8n_640_full_integer_quant"


def process_images(detector, images, **camera_keys):
    """Return the visible boxes of each frame, at 5 FPS."""
    pipeline = Pipeline("front", CameraConfig(source="none", **camera_keys), detector)
    frames = (Frame(RgbImage(rgb), index, index / 5, 0) for index, rgb in enumerate(images))
    return [pipeline.process_frame(frame).detections.boxes for frame in frames]


@pytest.fixture
def input_sizes():
    with record_input_sizes() as sizes:
        yield sizes


def make_person(x):
    return synthetic.Sprite(synthetic.PERSON, x, 300, 120, (200, 40, 40))


def render_person(x):
    return synthetic.render_sprites(synthetic.render_background(), [make_person(x)])


def test_static_scene_gets_a_full_frame_pass_every_30_seconds(input_sizes):
    boxes = process_images(Detector.from_file(DEMO_MODEL), [render_person(300)] * 325)
    assert list(map(len, boxes)) == [0] + [1] * 324
    assert input_sizes.count((640, 384)) == len(input_sizes) - 1 == 3  # one ROI confirms the track


def test_moving_person_needs_only_small_rois(input_sizes):
    images = [render_person(100 + 12 * index) for index in range(40)]
    boxes = process_images(Detector.from_file(DEMO_MODEL), images)
    assert count_matches([make_person(568).box], boxes[-1], 0.8) == 1
    assert np.prod(input_sizes, axis=1).mean() < 0.2 * 640 * 384


def test_fixed_shape_model_runs_only_on_motion(input_sizes):
    images = [render_person(300)] * 10 + [render_person(330)] * 10
    process_images(Detector.from_file(DEMO_MODEL, optimize=False), images, track=False)
    assert input_sizes == [(640, 640)] * 2


def test_timestamp_overlay_inside_mask_triggers_no_inference(input_sizes):
    images = [
        cv2.putText(synthetic.render_background(), f"12:00:{second:02}", (20, 30), 0, 1, 0, 2)
        for second in range(20)
    ]
    masks = [[(0, 0), (0.2, 0), (0.2, 0.08), (0, 0.08)]]
    process_images(Detector.from_file(DEMO_MODEL), images, masks=masks)
    assert len(input_sizes) == 1


class SequenceFactory:
    """Each `make_` method returns a difficult image sequence, derived from PETS."""

    def __init__(self, corpus):
        with av.open(str(corpus.get_video_path(PETS.video))) as video:
            self.images = [
                frame.to_ndarray(format="rgb24") for frame in islice(video.decode(), 400)
            ]
        self.background = np.median(self.images[::16], axis=0).astype(np.uint8)
        self.person = self.images[0][236:328, 625:684]
        self.rng = np.random.default_rng(0)

    def paste_person(self, x, y, scale=1.0):
        rgb, person = self.background.copy(), cv2.resize(self.person, None, fx=scale, fy=scale)
        region = rgb[y : y + person.shape[0], x : x + person.shape[1]]
        region[...] = person[: region.shape[0], : region.shape[1]]
        return rgb

    def make_slow_entry(self):
        return [self.background] * 3 + [self.paste_person(765 - i // 2, 300) for i in range(140)]

    def make_fade_in(self):
        rgb = self.paste_person(300, 300)
        return [cv2.addWeighted(rgb, i / 45, self.background, 1 - i / 45, 0) for i in range(46)]

    def make_small_object(self):
        images = [self.paste_person(300 + 2 * i, 200, 0.45) for i in range(40)]
        return [self.background] * 3 + images

    def make_large_object_with_partial_motion(self):
        images = [self.paste_person(250, 60, 5) for _ in range(40)]
        for index, rgb in enumerate(images):
            rgb[200:260, 320:380] = np.roll(rgb[200:260, 320:380], 6 * (index % 4), axis=1)
        return images

    def make_object_larger_than_its_roi(self):
        """The only motion is the removal of an occluder."""
        visible = self.paste_person(250, 60, 4)
        occluded = visible.copy()
        occluded[70:260, 290:450] = self.background[70:260, 290:450]
        return [occluded] * 5 + [visible] * 20

    def make_camera_pan(self):
        return [
            np.ascontiguousarray(rgb[i : i + 480, 3 * i : 3 * i + 640])
            for i, rgb in enumerate(self.images[:40])
        ]

    def make_noisy_low_light(self):
        noisy = (rgb * 0.25 + self.rng.normal(0, 5, rgb.shape) for rgb in self.images[100:160])
        return [rgb.clip(0, 255).astype(np.uint8) for rgb in noisy]

    def make_illumination_step(self):
        return [
            cv2.convertScaleAbs(rgb, alpha=0.01 if index < 10 else 1)
            for index, rgb in enumerate(self.images[:30])
        ]

    def make_crowd(self):
        return self.images[120:220]


@pytest.fixture(scope="module")
def sequence_factory(corpus):
    return SequenceFactory(corpus)


@pytest.mark.parametrize("method", [name for name in vars(SequenceFactory) if "make_" in name])
def test_rois_report_full_frame_objects_within_one_frame(corpus, sequence_factory, method):
    detector = Detector.from_file(corpus.get_model_path(MODEL_640))
    images = getattr(sequence_factory, method)()
    expected, actual = (
        process_images(detector, images, skip_unchanged=skip_unchanged, detect=PEOPLE)
        for skip_unchanged in (False, True)
    )
    match_counts = [
        max(count_matches(boxes, later_boxes, 0.3) for later_boxes in actual[index : index + 2])
        for index, boxes in enumerate(expected)
    ]
    expected_count = sum(map(len, expected))
    assert sum(match_counts) >= 0.95 * expected_count > 0
    if method == "make_noisy_low_light":  # ROIs also find people that noise hides at full frame
        clean = process_images(
            detector, sequence_factory.images[100:160], skip_unchanged=False, detect=PEOPLE
        )
        expected_count = sum(map(len, clean))
    assert sum(map(len, actual)) <= 1.1 * expected_count + 5


def test_rois_score_as_well_as_full_frames_on_pets(corpus):
    detector = Detector.from_file(corpus.get_model_path(MODEL_640))
    clip = replace(PETS, frame_range=(300, 500))
    actual, expected = (
        compute_mot_scores(clip, run_clip(detector, clip, skip_unchanged=skip_unchanged))
        for skip_unchanged in (True, False)
    )
    for name in ("recall", "f1", "mota"):
        assert actual[name] >= expected[name] - 0.01


@pytest.fixture(scope="module")
def default_detector(corpus):
    return Detector.from_file(corpus.get_model_path(DEFAULT_MODEL))


def embed_in_1080p(rgb):
    return cv2.copyMakeBorder(rgb, 300, 204, 800, 352, cv2.BORDER_REPLICATE)


def test_small_static_person_is_found_at_start_up_and_kept(default_detector, sequence_factory):
    rgb = embed_in_1080p(sequence_factory.paste_person(560, 280, 0.8))
    assert not len(
        process_images(default_detector, [rgb] * 3, detect=PEOPLE, skip_unchanged=False)[-1]
    )
    boxes = process_images(default_detector, [rgb] * 350, detect=PEOPLE)  # two full-frame passes
    assert set(map(len, boxes[25:])) == {1}


def test_small_person_who_leaves_is_dropped_without_tracking(default_detector, sequence_factory):
    images = [sequence_factory.background] * 20 + [sequence_factory.paste_person(560, 280, 0.8)] * 3
    images = [embed_in_1080p(rgb) for rgb in [*images, images[0]]]
    boxes = process_images(default_detector, images, detect=PEOPLE, track=False)
    assert list(map(len, boxes[19:])) == [0, 1, 1, 1, 0]


def test_motion_on_a_large_object_is_not_magnified(default_detector, sequence_factory):
    pipeline = Pipeline("front", CameraConfig(source="none", detect=PEOPLE), default_detector)
    with record_input_sizes() as sizes:
        for index in range(12):
            rgb = sequence_factory.paste_person(250, 60, 5)
            cv2.circle(rgb, (380, 200 + 8 * index), 8, (200, 150, 130), cv2.FILLED)
            result = pipeline.process_frame(rgb, index / 5)
    assert len(result.detections) == 1
    assert np.prod(sizes[1:], axis=1).max() <= 128 * 224  # 295x460 pixels, below the frame's scale


@pytest.mark.parametrize("transform", [add_rain, shake_image])
def test_clutter_costs_a_bounded_input_and_is_backed_off(
    default_detector, sequence_factory, input_sizes, transform
):
    pipeline = Pipeline("front", CameraConfig(source="none", detect=PEOPLE), default_detector)
    pixel_counts = []
    for index in range(120):
        result = pipeline.process_frame(transform(sequence_factory.background, index), index / 5)
        assert not result.events
        pixel_counts.append(sum(width * height for width, height in input_sizes))
        input_sizes.clear()
    assert max(pixel_counts) <= 2.25 * 320 * 320
    assert np.mean(pixel_counts[-40:]) < 0.5 * 320 * 320  # half of a full-frame pass


def test_noise_in_an_empty_dark_scene_raises_nothing(
    default_detector, sequence_factory, input_sizes
):
    background = sequence_factory.background[280:]  # without the parked vehicles
    images = [darken_image(background, index, 0.03, 4) for index in range(100)]
    assert not any(map(len, process_images(default_detector, images)))
    assert np.prod(input_sizes, axis=1).sum() < 5 * 320 * 320


def test_dusk_causes_no_event(default_detector, sequence_factory):
    pipeline = Pipeline("front", CameraConfig(source="none", detect=PEOPLE), default_detector)
    rgb, event_types = sequence_factory.paste_person(300, 300, 1.5), []
    for index, brightness in enumerate(np.geomspace(1, 0.06, 120)):
        result = pipeline.process_frame(darken_image(rgb, index, brightness, 1), index)
        event_types += [event.type for event in result.events]
    assert event_types == ["appeared", "stopped"]


def test_tiles_run_on_motion_only(input_sizes):
    images = [render_person(300)] * 5 + [render_person(330)] * 5
    detect = {"tiles": {"size": 720}}
    boxes = process_images(Detector.from_file(DEMO_MODEL), images, detect=detect, track=False)
    assert count_matches([make_person(330).box], boxes[-1], 0.8) == 1
    assert len(input_sizes) == 2 * 3  # the full frame and two tiles


@pytest.fixture(scope="module", params=[{"size": 96}, {"optimize": False}], ids=str)
def demo_detector(request):
    return Detector.from_file(DEMO_MODEL, **request.param)


@pytest.mark.filterwarnings("error")
@settings(max_examples=8)
@given(seed=st.integers(0, 9999))
def test_any_frames_and_hints_give_valid_boxes_within_budget(demo_detector, seed):
    rng, camera = np.random.default_rng(seed), CameraConfig(source="none")
    detection_filter = DetectionFilter(camera.detect, demo_detector.label_map)
    roi_detector = RoiDetector(demo_detector, camera, detection_filter)
    size = rng.choice([1, 3, 47, 641, 1921], 2).tolist()
    for index in range(4):
        shape = (*rng.integers(1, 60, 2), 3)
        rgb = cv2.resize(rng.integers(0, rng.choice([1, 20, 256]), shape, np.uint8), size)
        corners = rng.uniform(-0.5, 1.5, (rng.choice([0, 1, 5, 200]), 2)) * size
        boxes = np.hstack([corners, corners + rng.uniform(0, 80, corners.shape)])
        with record_input_sizes() as sizes:
            result = roi_detector.detect_objects(
                Frame(RgbImage(rgb), index, index / 5, 0), TrackHints(boxes, boxes[::2], boxes[::3])
            )
        max_input_count = 2.25 if demo_detector.pool.has_dynamic_shape else 3
        assert sum(w * h for w, h in sizes) <= max_input_count * demo_detector.long_side**2
        assert len(result.roi_scales) == len(result.rois)
        for actual in (result.rois, result.detections.boxes):
            assert (actual >= 0).all() and (actual <= np.add(size * 2, 1e-6)).all()
