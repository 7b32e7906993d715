"""A bounded ring buffer of a stream's undecoded packets."""

from __future__ import annotations

import threading
from collections import deque
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from edged.core.types import Size

if TYPE_CHECKING:
    import av

DEFAULT_MAX_BYTES = 32 << 20
_PACKET_OVERHEAD_BYTES = 512  # its Python and FFmpeg objects, which bounds the count of tiny ones


@dataclass(frozen=True, eq=False)
class StreamInfo:
    """What a muxer needs to copy a stream. A reconnection or a new frame size makes a new one."""

    codec_name: str
    extradata: bytes | None  # the codec's global header, such as H.264's SPS and PPS
    size: Size  # as coded
    sample_aspect_ratio: Fraction
    time_base: Fraction  # the unit of each packet's pts and dts, either of which may be None
    rotation_degrees: int = 0  # clockwise, from the container's display matrix


class VideoPacket(NamedTuple):
    """One encoded frame. `av_packet` is shared between threads: mux only a `copy_packet` of it."""

    av_packet: av.Packet[Any]
    stream: StreamInfo


class BufferedPacket(NamedTuple):
    """A packet with its position in a `PacketBuffer`."""

    sequence_number: int  # consecutive, so a gap means that packets were evicted
    monotonic_time: float  # on the clock of `Frame.monotonic_time`
    av_packet: av.Packet[Any]
    stream: StreamInfo
    byte_offset: int  # the total size of all earlier packets


def copy_packet(packet: av.Packet[Any]) -> av.Packet[Any]:
    """Return a packet that has its own data and belongs to no stream."""
    copy = type(packet)(packet.size)
    if packet.size:
        copy.update(packet)
    copy.pts, copy.dts, copy.duration = packet.pts, packet.dts, packet.duration
    copy.is_keyframe = packet.is_keyframe
    if packet.time_base:
        copy.time_base = packet.time_base
    return copy


class PacketBuffer:
    """Keeps the last `retention_seconds` of packets, from the keyframe before them.

    `max_bytes` takes precedence, so the oldest packet is not always a keyframe. Thread-safe.
    """

    def __init__(self, retention_seconds: float, max_bytes: int = DEFAULT_MAX_BYTES) -> None:
        self.retention_seconds, self.max_bytes = retention_seconds, max_bytes
        self._packets: deque[BufferedPacket] = deque()
        self._keyframes: deque[BufferedPacket] = deque()
        self._packet_count = self._total_bytes = 0
        self._is_closed = False
        self._condition = threading.Condition()

    def append_packet(self, packet: VideoPacket, monotonic_time: float) -> None:
        """Add `packet`, and evict what is outside the limits. Never waits for a consumer."""
        with self._condition:
            entry = BufferedPacket(self._packet_count, monotonic_time, *packet, self._total_bytes)
            self._packet_count += 1
            self._total_bytes += packet.av_packet.size + _PACKET_OVERHEAD_BYTES
            self._packets.append(entry)
            if packet.av_packet.is_keyframe:
                self._keyframes.append(entry)
            self._evict_packets(monotonic_time - self.retention_seconds)
            self._condition.notify_all()

    def close(self) -> None:
        """Make `read_packets` return without waiting."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()

    def read_packets(self, start_number: int, timeout_seconds: float = 0) -> list[BufferedPacket]:
        """Return the packets from sequence number `start_number` on, waiting for the first."""
        with self._condition:
            self._condition.wait_for(
                lambda: self._packet_count > start_number or self._is_closed, timeout_seconds
            )
            count = max(self._packet_count - start_number, 0)
            return list(islice(reversed(self._packets), count))[::-1]

    def find_keyframe(self, monotonic_time: float = float("inf")) -> BufferedPacket | None:
        """Return the last keyframe up to `monotonic_time`, else the oldest one, else None."""
        with self._condition:
            earlier = (k for k in reversed(self._keyframes) if k.monotonic_time <= monotonic_time)
            return next(earlier, self._keyframes[0] if self._keyframes else None)

    def _evict_packets(self, min_time: float) -> None:
        packets, keyframes = self._packets, self._keyframes
        while len(keyframes) > 1 and keyframes[1].monotonic_time <= min_time:
            keyframes.popleft()
            while packets[0] is not keyframes[0]:
                packets.popleft()
        while len(packets) > 1 and self._total_bytes - packets[0].byte_offset > self.max_bytes:
            if packets.popleft().av_packet.is_keyframe:
                keyframes.popleft()
