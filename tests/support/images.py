"""Creates and inspects test images and videos."""

from contextlib import closing

import cv2
import numpy as np

from edged.config.source import SourceConfig
from edged.core.boxes import compute_iou
from edged.core.types import Size
from edged.sinks.video_writer import VideoWriter
from edged.sources.factory import open_source
from edged.sources.synthetic import render_street

RED = (255, 0, 0)


def write_video(path, images, fps=10):
    with closing(VideoWriter(path)) as writer:
        for index, rgb in enumerate(images):
            writer.write_frame(rgb, index / fps)
    return path


def write_street_video(path, seconds):
    return write_video(path, (render_street(index / 10) for index in range(10 * seconds)))


def write_image(path, rgb):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))
    return path


def make_solid_image(width, height, color=(255, 255, 255)):
    return np.full((height, width, 3), color, np.uint8)


def get_payload_boxes(payload):
    return np.array([entry["box"] for entry in payload["detections"]]).reshape(-1, 4)


def count_matches(expected_boxes, boxes, iou=0.5):
    """Return how many of `expected_boxes` overlap one of `boxes` by at least `iou`."""
    ious = compute_iou(np.reshape(expected_boxes, (-1, 1, 4)), np.reshape(boxes, (-1, 4)))
    return int((ious.max(axis=1, initial=0) >= iou).sum())


def read_first_image(source, **source_keys):
    with closing(open_source(SourceConfig(source=str(source), **source_keys))) as lazy_frames:
        return next(iter(lazy_frames)).retrieve_image()


def is_red(image):
    return np.abs(image.to_rgb(Size(32, 18)).astype(int) - RED).max() < 8
