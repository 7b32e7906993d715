"""Selects the implementation for a camera's `source`."""

import os
from pathlib import Path

from edged.config.source import DEMO_SOURCE, PICAMERA_PREFIX, SourceConfig, is_url
from edged.sources import images, network, picamera, synthetic, v4l2, video
from edged.sources.base import FrameSource, ReadContext

_DEFAULT_DIRECTORY_FPS = 25


def is_file_source(source: str) -> bool:
    """Return whether `source` names a file or a directory."""
    is_camera = is_url(source) or v4l2.is_device_path(source) or source.startswith(PICAMERA_PREFIX)
    return not is_camera and source != DEMO_SOURCE


def is_image_source(source: str) -> bool:
    """Return whether `source` names an image or a directory of images."""
    return is_file_source(source) and (os.path.isdir(source) or images.is_image_path(Path(source)))


def open_source(config: SourceConfig, context: ReadContext | None = None) -> FrameSource:
    """Return the source for `config`. It connects, and may raise, on the first iteration."""
    context = context or ReadContext(config.fps)
    if config.source.startswith(PICAMERA_PREFIX):
        return picamera.read_frames(config, context)
    if is_url(config.source):
        return network.read_frames(config, context)
    if v4l2.is_device_path(config.source):
        return v4l2.read_frames(config, context)
    if config.source == DEMO_SOURCE:
        return synthetic.read_frames()
    if is_image_source(config.source):
        fps = config.source_fps or config.fps or _DEFAULT_DIRECTORY_FPS
        return images.read_frames(Path(config.source), fps)
    return video.read_frames(config)
