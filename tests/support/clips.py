"""Runs the corpus's clips through a `Pipeline`, and scores the results against ground truth."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import islice
from unittest import mock

import numpy as np

from edged.config.camera import CameraConfig
from edged.core.boxes import compute_iou
from edged.core.frame import Frame
from edged.core.image import RgbImage
from edged.detection import detector as detector_module
from edged.pipeline import Pipeline
from edged.sources.base import retrieve_frame
from edged.sources.factory import open_source
from edged.sources.sampler import FrameSampler
from tests.support import corpus

DEFAULT_MODEL = "yolov8n_320_int8_floatio"
PEOPLE = {"labels": ["person"]}
VEHICLES = {"labels": ["car", "truck", "bus"]}


@dataclass(frozen=True)
class Clip:
    """A corpus video, its camera settings, and an optional transform of its frames and boxes."""

    video: str
    camera: dict = field(default_factory=dict)
    iou_threshold: float = 0.5
    frame_range: tuple = (0, None)
    transform_image: Callable | None = None  # (rgb, frame index) -> rgb
    transform_boxes: Callable | None = None  # ((n, 4) boxes, frame index) -> boxes; NaN drops one
    label_frame_index: int | None = None  # the frame whose labels apply to every frame

    def read_frames(self, camera) -> Iterator[Frame]:
        sampler = FrameSampler(camera.fps)
        with closing(open_source(camera)) as source:
            for index, lazy_frame in islice(enumerate(source), *self.frame_range):
                seconds = lazy_frame.timestamp_seconds
                if not sampler.should_sample(seconds):
                    continue
                frame = retrieve_frame(lazy_frame, camera, index, seconds, seconds)
                if self.transform_image:
                    rgb = self.transform_image(frame.image.to_rgb(frame.image.size), index)
                    frame = Frame(RgbImage(np.ascontiguousarray(rgb)), index, seconds, seconds)
                yield frame

    def read_ground_truth(self):
        """Return {frame index: (object ids, boxes)}, or None for a clip without labels."""
        path = corpus.get_video_path(self.video).with_suffix(".gt.txt")
        if not path.exists():
            return None
        rows = np.loadtxt(path, delimiter=",")
        rows = rows[rows[:, 6] > 0] if rows.shape[1] > 6 else rows  # column 6: 0 means ignore
        ground_truth = {}
        for index in range(int(rows[:, 0].max())):
            label_index = index if self.label_frame_index is None else self.label_frame_index
            frame_rows = rows[rows[:, 0] == label_index + 1]  # MOT counts frames from 1
            boxes = np.hstack([frame_rows[:, 2:4], frame_rows[:, 2:4] + frame_rows[:, 4:6]])
            boxes = self.transform_boxes(boxes, index) if self.transform_boxes else boxes
            is_visible = ~np.isnan(boxes).any(axis=1)
            ground_truth[index] = frame_rows[is_visible, 1].astype(int), boxes[is_visible]
        return ground_truth


@dataclass
class ClipRun:
    """What a pipeline reported on a clip, and what that cost."""

    detections: dict = field(default_factory=dict)  # by frame index
    events: list = field(default_factory=list)
    counts: object = None  # the last SceneCounts
    input_pixels: list = field(default_factory=list)  # per processed frame
    cpu_seconds: float = 0.0  # in Pipeline.process_frame, so without video decoding

    @property
    def kilopixels(self):
        """Thousands of model input pixels per processed frame."""
        return np.mean(self.input_pixels) / 1000


@contextmanager
def record_input_sizes():
    """Yield a list that receives the size of each model input."""
    input_sizes, run_inference = [], detector_module.run_inference

    def run_and_record(backend, rgb, input_size, *arguments, **options):
        input_sizes.append(input_size)
        return run_inference(backend, rgb, input_size, *arguments, **options)

    with mock.patch.object(detector_module, "run_inference", run_and_record):
        yield input_sizes


def run_clip(detector, clip, **camera_overrides):
    source = str(corpus.get_video_path(clip.video))
    camera = CameraConfig(source=source, **clip.camera | camera_overrides)
    pipeline, run = Pipeline("camera", camera, detector), ClipRun()
    with record_input_sizes() as input_sizes:
        for frame in clip.read_frames(camera):
            start_seconds = time.process_time()
            result = pipeline.process_frame(frame)
            run.cpu_seconds += time.process_time() - start_seconds
            run.detections[frame.index], run.counts = result.detections, result.counts
            run.events += result.events
            run.input_pixels.append(sum(map(math.prod, input_sizes)))
            input_sizes.clear()
    return run


def compute_mot_scores(clip, run):
    """Return F1, precision, recall, MOTA, IDF1 and the id switches, over the processed frames."""
    import motmetrics

    ground_truth, accumulator = clip.read_ground_truth(), motmetrics.MOTAccumulator(auto_id=True)
    for index, detections in run.detections.items():
        object_ids, boxes = ground_truth.get(index, (np.empty(0, int), np.empty((0, 4))))
        object_ids = object_ids if (object_ids >= 0).all() else np.arange(len(boxes))
        distances = 1 - compute_iou(boxes[:, None], detections.boxes)
        distances[distances > 1 - clip.iou_threshold] = np.nan
        accumulator.update(object_ids, detections.tracker_ids, distances)
    names = ["precision", "recall", "mota", "idf1", "num_switches"]
    scores = motmetrics.metrics.create().compute(accumulator, metrics=names).iloc[0].to_dict()
    precision, recall = np.nan_to_num([scores["precision"], scores["recall"]])
    return {"f1": 2 * precision * recall / (precision + recall or 1), **scores}


def _make_horizontal_line(y):
    return {"points": [[0, y], [1, y]]}


PETS = Clip("pets09_s2l1.avi", {"fps": 0, "source_fps": 7, "detect": PEOPLE})
CORPUS_CLIPS = {
    "wide_view": Clip("wide_view.mp4", {"fps": 0, "detect": PEOPLE}),
    "pets09_s2l1": PETS,
    "pets09_s2l1_2fps": Clip(PETS.video, PETS.camera | {"fps": 2}),
    "night_road": Clip("night_road.mp4", {"fps": 0, "detect": VEHICLES}, iou_threshold=0.3),
    "highway_720p": Clip(
        "highway_720p.mp4",
        {
            "detect": VEHICLES,
            "lines": {f"y{y}": _make_horizontal_line(y / 100) for y in (55, 70, 85)},
        },
    ),
    "six_visits": Clip("six_visits.mp4", {"detect": PEOPLE}),
    "hall_idle": Clip("hall_idle.mp4"),
    "street_brightens": Clip("street_brightens.avi"),
}
