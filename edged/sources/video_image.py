"""A decoded video frame that stays in its native pixel format until it is used."""

import threading

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from edged.core.image import Image, RgbImage, downsample_image, resize_pixels
from edged.core.types import Array, PixelBox, Size
from edged.sources.orientation import OrientedImage, apply_aspect_ratio, scale_pixel_box

_PLANAR_FORMATS = ("yuv420p", "yuvj420p", "yuv422p", "yuvj422p", "yuv444p", "yuvj444p")
# AVColorSpace values. FFmpeg converts no other, and a camera that declares one is mislabeled.
_SUPPORTED_COLOR_MATRICES = (0, 1, 2, 4, 5, 6, 7, 9)
_UNSPECIFIED_COLOR_MATRIX = 2


class _Reformatters(threading.local):
    """Cached for each thread, since initializing a reformatter costs more than a conversion."""

    def __init__(self) -> None:
        self.full_size, self.scaled = VideoReformatter(), VideoReformatter()


_reformatters = _Reformatters()


class VideoImage:
    """An `Image` backed by a PyAV frame."""

    def __init__(self, frame: av.VideoFrame) -> None:
        if frame.colorspace not in _SUPPORTED_COLOR_MATRICES:
            frame.colorspace = _UNSPECIFIED_COLOR_MATRIX
        self._frame, self._is_planar = frame, frame.format.name in _PLANAR_FORMATS
        self.size = Size(frame.width, frame.height)
        self._rgb_by_size: dict[Size, Array] = {}
        self._gray_by_size: dict[Size, Array] = {}  # an idle stream repeats one image

    def to_rgb(self, size: Size) -> Array:
        if size not in self._rgb_by_size:
            self._rgb_by_size[size] = self._convert_to_rgb(size)
        return self._rgb_by_size[size]

    def to_gray(self, size: Size) -> Array:
        if size not in self._gray_by_size:
            self._gray_by_size[size] = (
                downsample_image(_get_planes(self._frame)[0], size)
                if self._is_planar
                else RgbImage(self.to_rgb(self.size)).to_gray(size)
            )
        return self._gray_by_size[size].copy()

    def crop_rgb(self, box: PixelBox, size: Size) -> Array:
        if not self._can_scale_planes(size):
            return RgbImage(self.to_rgb(self.size)).crop_rgb(box, size)
        scaled = self._create_frame(size)
        for source, target in zip(_get_planes(self._frame), _get_planes(scaled), strict=True):
            left, top, right, bottom = scale_pixel_box(box, self.size, Size(*source.shape[::-1]))
            target[...] = resize_pixels(source[top:bottom, left:right], Size(*target.shape[::-1]))
        return _reformatters.scaled.reformat(scaled, format="rgb24", threads=1).to_ndarray()

    def _convert_to_rgb(self, size: Size) -> Array:
        frame = self._frame
        if size == self.size:
            return _reformatters.full_size.reformat(frame, format="rgb24", threads=1).to_ndarray()
        if not self._can_scale_planes(size) or size.width > self.size.width:
            return cv2.resize(self.to_rgb(self.size), size)
        # Scaling first leaves fewer pixels to convert.
        scaled = self._create_frame(size)
        for source, target in zip(_get_planes(frame), _get_planes(scaled), strict=True):
            cv2.resize(source, target.shape[::-1], target)
        return _reformatters.scaled.reformat(scaled, format="rgb24", threads=1).to_ndarray()

    def _can_scale_planes(self, size: Size) -> bool:
        # FFmpeg's fast conversion requires an even width and height.
        return self._is_planar and size.width % 2 == 0 and size.height % 2 == 0

    def _create_frame(self, size: Size) -> av.VideoFrame:
        frame = av.VideoFrame(*size, self._frame.format.name)
        frame.colorspace, frame.color_range = self._frame.colorspace, self._frame.color_range
        return frame


def _get_planes(frame: av.VideoFrame) -> list[Array]:
    """Return a (height, width) uint8 view of each plane, without its row padding."""
    return [
        np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1)[:, : plane.width]
        for plane in frame.planes
    ]


def get_rotation_degrees(frame: av.VideoFrame) -> int:
    """Return the clockwise right angle by which a player rotates `frame`."""
    return -round(frame.rotation / 90) * 90 % 360


def wrap_video_frame(frame: av.VideoFrame, sample_aspect_ratio: float = 1) -> Image:
    """Return `frame` as it is displayed: with square pixels, and rotated as its metadata says."""
    image: Image = VideoImage(frame)
    if sample_aspect_ratio != 1:
        image = apply_aspect_ratio(image, sample_aspect_ratio * frame.width / frame.height)
    rotation_degrees = get_rotation_degrees(frame)
    return OrientedImage(image, rotation_degrees) if rotation_degrees else image
