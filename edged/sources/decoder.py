"""Decodes the video stream of an FFmpeg container."""

from __future__ import annotations

import logging
from fractions import Fraction
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from edged.core.errors import SourceError
from edged.core.image import Image
from edged.core.types import Size
from edged.sources.packet_buffer import StreamInfo, VideoPacket
from edged.sources.video_image import get_rotation_degrees, wrap_video_frame

if TYPE_CHECKING:
    AvPacket = av.Packet[Any]
else:
    AvPacket = av.Packet

_MAX_SINGLE_THREAD_PIXELS = 1920 * 1088  # each additional thread adds a frame of latency
_INTRA_ONLY_CODECS = ("mjpeg", "rawvideo", "png", "bmp", "webp")
_MAX_SAMPLE_ASPECT_RATIO = 8  # beyond this, or its inverse, the header is wrong
_LANDSCAPE_RATIOS = (1.2, 1.85)  # width / height of usual camera frames, from 11:9 to 16:9
_MAX_DISPLAY_RATIO = 3.6  # a 32:9 panorama
logger = logging.getLogger(__name__)


class VideoDecoder:
    """Decodes the first video stream of `container`. `name` is the source in error messages."""

    def __init__(self, container: InputContainer, name: str) -> None:
        if not container.streams.video or not container.streams.video[0].codec_context:
            raise SourceError(f"{name}: contains no decodable video stream.")
        self.name = name
        self.stream: VideoStream = container.streams.video[0]
        self._codec = codec = self.stream.codec_context
        self.is_intra_only = codec.name in _INTRA_ONLY_CODECS
        if codec.width * codec.height > _MAX_SINGLE_THREAD_PIXELS and not self.is_intra_only:
            codec.thread_type = "AUTO"
        else:
            codec.thread_count = 1
        # The container's ratio overrides the codec's, which can change within a stream.
        ratio = self.stream.sample_aspect_ratio
        self._container_ratio = ratio if ratio != codec.sample_aspect_ratio else None
        self._time_base = _to_fraction(self.stream.time_base)
        self._stream_info = self._create_stream_info(Size(codec.width, codec.height), 0)

    def decode_packet(self, packet: AvPacket | None) -> list[av.VideoFrame]:
        """Return the frames that `packet` completes. None returns those still in the decoder."""
        try:
            frames = self._codec.decode(packet)
        except av.FFmpegError:  # a corrupt packet; the decoder recovers at the next keyframe
            return []
        for frame in frames:
            geometry = Size(frame.width, frame.height), get_rotation_degrees(frame)
            if geometry != (self._stream_info.size, self._stream_info.rotation_degrees):
                self._stream_info = self._create_stream_info(*geometry)
        return frames

    def reset_state(self) -> None:
        """Discard delayed frames and references, before decoding resumes at a keyframe."""
        self._codec.flush_buffers()

    def wrap_frame(self, frame: av.VideoFrame) -> Image:
        """Return `frame` as it is displayed."""
        return wrap_video_frame(frame, float(self._stream_info.sample_aspect_ratio))

    def wrap_packet(self, packet: AvPacket) -> VideoPacket:
        """Attach the stream's parameters to `packet`."""
        return VideoPacket(packet, self._stream_info)

    def _create_stream_info(self, size: Size, rotation_degrees: int) -> StreamInfo:
        codec = self._codec
        ratio = _to_fraction(self._container_ratio or codec.sample_aspect_ratio)
        if not _is_plausible_ratio(ratio, size):
            _log_ignored_ratio(self.name, ratio, size)
            ratio = Fraction(1)
        return StreamInfo(
            codec.codec.canonical_name,
            codec.extradata,
            size,
            ratio,
            self._time_base,
            rotation_degrees,
        )


def _is_plausible_ratio(ratio: Fraction, size: Size) -> bool:
    """A resized video often keeps a stale ratio, which would distort a frame of a usual shape."""
    if max(ratio, 1 / ratio) > _MAX_SAMPLE_ASPECT_RATIO:
        return False
    low, high = _LANDSCAPE_RATIOS
    stored_ratio = size.width / max(size.height, 1)
    return not low <= stored_ratio <= high or low <= stored_ratio * ratio <= _MAX_DISPLAY_RATIO


@lru_cache  # once, however often the source is reopened
def _log_ignored_ratio(name: str, ratio: Fraction, size: Size) -> None:
    logger.info(
        "%s: ignoring the sample aspect ratio %d:%d, which is implausible at %dx%d. "
        "Set aspect_ratio if the frames look distorted.",
        *(name, ratio.numerator, ratio.denominator, *size),
    )


def _to_fraction(ratio: Any) -> Fraction:
    """FFmpeg stores an unknown ratio as 0, which becomes 1."""
    return Fraction(ratio.numerator, ratio.denominator) if ratio else Fraction(1)


def describe_av_error(error: av.FFmpegError | OSError) -> str:
    """Return the cause as a clause. The exception's own text contains the URL and its password."""
    if isinstance(error, av.ExitError | TimeoutError):
        return "timed out waiting for data"
    if isinstance(error, av.InvalidDataError):
        return "is not a video"
    return str(error.strerror)
