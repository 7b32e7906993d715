"""H.264 packets from a Pi camera, for clips. A Pi 4 encodes in hardware, a Pi 5 in software."""

import logging
import time
from fractions import Fraction
from typing import Any

import av

from edged.core.types import Size
from edged.sources.packet_buffer import PacketBuffer, StreamInfo, VideoPacket

_TIME_BASE = Fraction(1, 1_000_000)
_KEYFRAME_INTERVAL = 30  # frames
logger = logging.getLogger(__name__)


class PacketEncoder:
    """Runs picamera2's encoder on the main stream of `camera`, only while there is a buffer."""

    def __init__(self, camera: Any) -> None:
        self._camera = camera
        self._buffer: PacketBuffer | None = None

    def set_buffer(self, buffer: PacketBuffer | None) -> None:
        """Append packets to `buffer` from now on. An encoder failure leaves detection running."""
        if buffer is self._buffer:
            return
        self._buffer = buffer
        self._camera.stop_encoder()
        if buffer is not None:
            try:
                self._start_encoder(buffer)
            except (RuntimeError, OSError, av.FFmpegError) as error:
                logger.warning("The Pi camera's H.264 encoder cannot start: %s", error)

    def _start_encoder(self, buffer: PacketBuffer) -> None:
        from picamera2.encoders import H264Encoder
        from picamera2.outputs import Output

        size = Size(*self._camera.camera_configuration()["main"]["size"])
        # Each keyframe repeats the SPS and PPS, so there is no extradata.
        stream = StreamInfo("h264", None, size, Fraction(1), _TIME_BASE)

        def append_packet(data: bytes, is_keyframe: bool, timestamp: int, *_: object) -> None:
            packet: av.Packet[Any] = av.Packet(len(data))
            packet.update(data)
            packet.pts = packet.dts = timestamp
            packet.time_base, packet.is_keyframe = _TIME_BASE, bool(is_keyframe)
            buffer.append_packet(VideoPacket(packet, stream), time.monotonic())

        output = Output()
        output.outputframe = append_packet
        self._camera.start_encoder(H264Encoder(repeat=True, iperiod=_KEYFRAME_INTERVAL), output)
