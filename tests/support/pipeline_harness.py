"""Runs a `Pipeline` on scripted detections, with images rendered to match them."""

from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import cv2
import numpy as np

from edged.config.camera import CameraConfig
from edged.core.boxes import clip_boxes
from edged.core.detections import Detections
from edged.core.frame import Frame
from edged.core.image import RgbImage
from edged.core.labels import LabelMap
from edged.core.types import Size
from edged.pipeline import Pipeline

LABEL_MAP = LabelMap(("person", "car", "truck"), 3)
FRAME_SIZE = Size(1000, 600)
BACKGROUND = cv2.resize(
    np.random.default_rng(0).integers(90, 140, (30, 50, 3), np.uint8), FRAME_SIZE
)
_BACKGROUND_IMAGE = RgbImage(BACKGROUND)
PORCH_ZONE = {"points": [[0.4, 0.5], [0.6, 0.5], [0.6, 1], [0.4, 1]]}
GATE_LINE = {"points": [[0.5, 0.5], [0.5, 0.8]]}


class ScriptedObject(NamedTuple):
    """With a score of 0, the object is rendered but not detected."""

    box: list[float]
    score: float
    class_id: int
    color: tuple[int, int, int]


def make_person(x, bottom=400, score=0.9, color=(200, 40, 40)):
    return ScriptedObject([x - 20, bottom - 100, x + 20, bottom], score, 0, color)


def make_car(x, score=0.9, class_id=1):
    return ScriptedObject([x - 100, 300, x + 100, 400], score, class_id, (40, 60, 220))


def render_objects(objects, brightness=1.0):
    rgb = BACKGROUND.copy()
    for scripted in objects:
        left, top, right, bottom = map(int, scripted.box)
        cv2.rectangle(rgb, (left, top), (right, bottom), scripted.color, cv2.FILLED)
        cv2.circle(rgb, ((left + right) // 2, top + 30), 15, (230, 230, 230), cv2.FILLED)
    return cv2.convertScaleAbs(rgb, alpha=brightness)


def make_detections(objects):
    boxes = np.reshape([scripted.box for scripted in objects], (-1, 4)).astype(float)
    return Detections(
        clip_boxes(boxes, FRAME_SIZE),
        np.array([scripted.score for scripted in objects], float),
        np.array([scripted.class_id for scripted in objects], int),
        label_map=LABEL_MAP,
    ).sort_by_score()


def make_camera_config(**camera_keys):
    return CameraConfig(source="none", **{"skip_unchanged": False} | camera_keys)


class ScriptedDetector:
    """A fake `Detector` that returns `detections` for every frame."""

    def __init__(self, label_map=LABEL_MAP):
        self.label_map, self.detections = label_map, make_detections([])

    def detect_frame(self, image, thresholds, **_):
        detections = self.detections[self.detections.scores >= thresholds.min_score]
        return replace(detections, label_map=self.label_map)

    def detect_regions(self, *_):
        return None

    def prefers_single_thread(self, frame_size):
        return False

    def get_scaled_size(self, frame_size):
        return frame_size


class PipelineHarness:
    """Collects the results of a camera named `front`, whose config is `camera_keys`."""

    def __init__(self, snapshots=False, counters=None, label_map=LABEL_MAP, **camera_keys):
        self.time_seconds, self.results = 0.0, []
        self.detector, self._snapshots = ScriptedDetector(label_map), snapshots
        self.pipeline = Pipeline(
            "front",
            make_camera_config(**camera_keys),
            self.detector,
            run_id="run",
            counters=counters,
            snapshots=snapshots,
        )

    def process_frame(self, *objects, interval_seconds=0.2, brightness=1.0):
        self.detector.detections = make_detections(objects)
        self.time_seconds += interval_seconds
        image = RgbImage(render_objects(objects, brightness))
        frame = Frame(image, len(self.results), self.time_seconds, self.time_seconds)
        return self.record_result(self.pipeline.process_frame(frame))

    def process_sequence(self, duration_seconds, get_objects=lambda _: [], fps=5, **options):
        """`get_objects` takes the seconds since the start of the sequence."""
        for index in range(round(duration_seconds * fps)):
            self.process_frame(*get_objects(index / fps), interval_seconds=1 / fps, **options)

    def apply_config(self, **camera_keys):
        config = make_camera_config(**camera_keys)
        result = self.pipeline.apply_config(config, self.detector, snapshots=self._snapshots)
        return self.record_result(result)

    def end_tracks(self):
        return self.record_result(self.pipeline.end_tracks())

    def record_result(self, result):
        """Keep `result`, without its image: long sequences would exhaust the memory."""
        if result:
            frame = replace(result.frame, image=_BACKGROUND_IMAGE)
            self.results.append(replace(result, frame=frame, display_image=None))
        return result

    def get_events(self, event_type):
        return [event for event in self.events if event.type == event_type]

    @property
    def events(self):
        return [event for result in self.results for event in result.events]

    @property
    def event_summaries(self):
        """Each event as its type, its zone or direction if any, and its tracker id."""
        return [
            " ".join(filter(None, [e.type, e.zone, e.direction, str(e.object.tracker_id)]))
            for e in self.events
        ]

    @property
    def count_history(self):
        """The `SceneCounts`, without consecutive repeats."""
        return [counts for counts, _ in groupby(result.counts for result in self.results)]
