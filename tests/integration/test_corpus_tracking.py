"""Real video through the daemon to a real MQTT client."""

import json
import subprocess
from collections import defaultdict
from dataclasses import replace
from itertools import islice

import av
import numpy as np
import pytest

from edged.core.boxes import get_bottom_centers
from edged.detection.detector import Detector
from tests.support.clips import CORPUS_CLIPS, DEFAULT_MODEL, PETS, run_clip
from tests.support.images import count_matches, get_payload_boxes
from tests.support.rtsp import MediaMtx, StreamingCamera

FRAME_COUNT = 150
PETS_SECONDS = 794 / 7


@pytest.mark.parametrize("is_rtsp", [False, True], ids=["file", "rtsp"])
def test_published_people_match_ground_truth(
    corpus, tmp_path, broker, start_daemon, cleanup, is_rtsp
):
    source = corpus.get_video_path("pets09_s2l1.avi")
    if is_rtsp:
        with av.open(str(source)) as video:
            frames = [
                frame.to_ndarray(format="rgb24") for frame in islice(video.decode(), FRAME_COUNT)
            ]
        source = cleanup.enter_context(MediaMtx(tmp_path)).get_url()
        camera = StreamingCamera(source, lambda index: frames[index % FRAME_COUNT], fps=7)
        cleanup.enter_context(camera)
    model = corpus.get_model_path("yolov8n_640_full_integer_quant")
    start_daemon(broker.port, "detect.labels=[person]", source=source, model=model)
    command = (
        f"mosquitto_sub -h 127.0.0.1 -p {broker.port} -t edged/test/front/detections -C 25 -W 90"
    )
    stdout = subprocess.run(command.split(), capture_output=True, check=True).stdout
    payloads = list(map(json.loads, stdout.splitlines()))

    rows = np.loadtxt(corpus.get_video_path("pets09_s2l1.gt.txt"), delimiter=",")
    boxes = np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]])

    def compute_f1(frame_offset):
        match_count = box_count = 0
        for payload in payloads:
            expected = boxes[rows[:, 0] == (payload["frame"] + frame_offset) % FRAME_COUNT + 1]
            actual = get_payload_boxes(payload)
            match_count += count_matches(expected, actual)
            box_count += len(expected) + len(actual)
        return 2 * match_count / box_count

    # The daemon joins a stream at an unknown frame.
    assert max(map(compute_f1, range(FRAME_COUNT if is_rtsp else 1))) > 0.85


def test_consecutive_visitors_are_never_counted_together_and_dwell_ends_at_the_exit(corpus):
    zones = {"floor": {"points": [[0, 0.4], [1, 0.4], [1, 1], [0, 1]]}}
    clip = replace(CORPUS_CLIPS["six_visits"], frame_range=(0, 560))  # three of the visitors
    with Detector.from_file(corpus.get_model_path(DEFAULT_MODEL), threads=1) as detector:
        events = run_clip(detector, clip, zones=zones).events
    presence = [event.type for event in events if event.type in ("appeared", "gone")]
    assert presence == ["appeared", "gone", "appeared", "gone", "appeared"]
    entered, left, *_ = (event for event in events if event.zone)
    assert left.unix_time - entered.unix_time == pytest.approx(12.8, abs=0.5)


def list_true_visits(ground_truth, bounds_px, fps):
    """Return (entry, exit) seconds of each stay of a bottom-center point in an xyxy rectangle."""
    frames_inside = defaultdict(list)
    for index, (object_ids, boxes) in ground_truth.items():
        points = get_bottom_centers(boxes)
        is_inside = ((points >= bounds_px[:2]) & (points <= bounds_px[2:])).all(axis=1)
        for object_id in object_ids[is_inside]:
            frames_inside[object_id].append(index)
    return [
        (run[0] / fps, (run[-1] + 1) / fps)
        for indices in frames_inside.values()
        for run in np.split(indices, np.flatnonzero(np.diff(indices) > fps) + 1)
    ]


def test_zone_durations_match_ground_truth(corpus):
    rectangles = {"west": (0, 0.25, 0.45, 1), "east": (0.65, 0.3, 1, 0.8)}
    zones = {
        name: {"points": [[x0, y0], [x1, y0], [x1, y1], [x0, y1]]}
        for name, (x0, y0, x1, y1) in rectangles.items()
    }
    with Detector.from_file(corpus.get_model_path(DEFAULT_MODEL), threads=1) as detector:
        events = run_clip(detector, PETS, fps=3.5, zones=zones).events
    for name, rectangle in rectangles.items():
        visits = list_true_visits(
            PETS.read_ground_truth(), np.multiply(rectangle, (768, 576) * 2), 7
        )
        expected = [end - start for start, end in visits if end < PETS_SECONDS]
        actual = [e.duration_seconds for e in events if e.type == "left" and e.zone == name]
        assert np.mean(actual) == pytest.approx(np.mean(expected), rel=0.1)
