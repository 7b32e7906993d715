"""Measures the CPU time per frame of tracking, three zones and three lines, by object count."""

import statistics
import time

import numpy as np

from edged.analytics.events import PersistedCounters
from edged.analytics.scene import SceneAnalyzer
from edged.config.camera import CameraConfig
from edged.core.detections import Detections
from edged.core.frame import Frame
from edged.core.image import RgbImage
from edged.core.labels import LabelMap
from edged.tracking.tracker import Observation, Tracker

REGION_XS = (0.1, 0.4, 0.7)
CAMERA = CameraConfig(
    source="none",
    zones={
        str(x): {"points": [[x, 0.2], [x + 0.2, 0.2], [x + 0.2, 0.9], [x, 0.9]]} for x in REGION_XS
    },
    lines={str(x): {"points": [[x, 0], [x, 1]]} for x in REGION_XS},
)
FRAME_COUNT = 50


def measure_milliseconds(object_count: int) -> float:
    """Return the median CPU time per frame."""
    rng, label_map = np.random.default_rng(0), LabelMap()
    tracker = Tracker(fps=CAMERA.fps)
    analyzer = SceneAnalyzer("bench", CAMERA, label_map, PersistedCounters())
    image = RgbImage(rng.integers(0, 256, (1080, 1920, 3), np.uint8))
    origins = rng.uniform(150, [1700, 850], (object_count, 2))
    steps = rng.normal(0, 0.7, (object_count, 2))
    durations = []
    for index in range(FRAME_COUNT):
        top_left = origins + index * steps
        boxes = np.hstack([top_left, np.add(top_left, [24, 60])])
        detections = Detections(boxes, np.full(object_count, 0.9), np.zeros(object_count, int))
        observation = Observation(detections, np.full(object_count, 0.5), image)
        frame = Frame(image, index, index / CAMERA.fps, 0)
        start_time = time.process_time()
        ended_tracks = tracker.update_tracks(frame, observation)
        analyzer.analyze_frame(frame, tracker.confirmed_tracks, ended_tracks)
        tracker.get_visible_detections(label_map)
        analyzer.get_counts()
        durations.append(time.process_time() - start_time)
    return 1000 * statistics.median(durations)


if __name__ == "__main__":
    for count in (10, 30, 100, 300):
        print(f"{count:3} objects: {measure_milliseconds(count):.2f} ms")
