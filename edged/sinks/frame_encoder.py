"""Encodes processed frames, for clips from sources that have no H.264 or H.265 packets."""

import math
from fractions import Fraction

import av
from av.video.frame import PictureType

from edged.core.frame import Frame
from edged.core.image import limit_size
from edged.core.types import Size
from edged.sources.packet_buffer import PacketBuffer, StreamInfo, VideoPacket

_MAX_SIDE_PX = 1280
_TIME_BASE = Fraction(1, 1000)
_KEYFRAME_INTERVAL_SECONDS = 2
_OPTIONS = {"preset": "ultrafast", "tune": "zerolatency", "crf": "26", "forced-idr": "1"}


class FrameEncoder:
    """Appends one H.264 packet for each frame to `buffer`, at the size of the first frame."""

    def __init__(self, buffer: PacketBuffer, frame_size: Size) -> None:
        self._buffer = buffer
        # 4:2:0 chroma subsampling requires even dimensions.
        size = Size(*(side + side % 2 for side in limit_size(frame_size, _MAX_SIDE_PX)))
        self._stream = StreamInfo("h264", None, size, Fraction(1), _TIME_BASE)
        self._codec = av.CodecContext.create("libx264", "w")
        self._codec.width, self._codec.height = size
        self._codec.pix_fmt, self._codec.time_base = "yuv420p", _TIME_BASE
        self._codec.thread_count, self._codec.options = 1, dict(_OPTIONS)
        self._keyframe_time, self._last_pts = -math.inf, -1

    def encode_frame(self, frame: Frame) -> None:
        """Encode `frame` at its `monotonic_time`."""
        video_frame = av.VideoFrame.from_ndarray(frame.image.to_rgb(self._stream.size), "rgb24")
        pts = max(round(frame.monotonic_time / _TIME_BASE), self._last_pts + 1)
        video_frame.pts, video_frame.time_base, self._last_pts = pts, _TIME_BASE, pts
        if frame.monotonic_time - self._keyframe_time >= _KEYFRAME_INTERVAL_SECONDS:
            video_frame.pict_type, self._keyframe_time = PictureType.I, frame.monotonic_time
        for packet in self._codec.encode(video_frame):
            self._buffer.append_packet(VideoPacket(packet, self._stream), frame.monotonic_time)
