"""Copies H.264 or H.265 packets into an MP4 file, without decoding them."""

import io
from fractions import Fraction
from operator import attrgetter
from pathlib import Path
from typing import Any

import av

from edged.config.source import SourceConfig
from edged.sources.packet_buffer import BufferedPacket, StreamInfo, copy_packet
from edged.utils.files import PRIVATE_FILE_MODE

# The codecs that browsers and phones play. Apple's players reject FFmpeg's default tag, `hev1`.
_CODEC_TAGS = {"h264": "avc1", "hevc": "hvc1"}
_TIME_BASE = Fraction(1, 90_000)
_MAX_TIMESTAMP_GAP_SECONDS = 2  # a larger disagreement with the arrival times is a discontinuity
_CONTAINER_OPTIONS = {
    # Fragments keep the file playable after a crash, and closing converts it to a regular MP4.
    # `delay_moov` takes the parameter sets from the first packet if there is no extradata.
    "movflags": "hybrid_fragmented+delay_moov+default_base_moof",
    "frag_duration": "500000",  # microseconds
    "flush_packets": "1",
}


def is_entry_point(entry: BufferedPacket) -> bool:
    """Return whether a clip can start at `entry`. A stream's size is 0 until a frame decodes."""
    stream = entry.stream
    return entry.av_packet.is_keyframe and stream.codec_name in _CODEC_TAGS and all(stream.size)


def has_same_format(first: StreamInfo, second: StreamInfo) -> bool:
    """Return whether both streams, as before and after a reconnection, can share one file."""
    get_format = attrgetter("codec_name", "extradata", "size")
    return bool(get_format(first) == get_format(second))


class ClipMuxer:
    """Writes one stream. `geometry` is stored as metadata, so that players apply it.

    Methods raise OSError or av.FFmpegError.
    """

    def __init__(self, path: Path, stream: StreamInfo, geometry: SourceConfig | None) -> None:
        self.stream_info = stream
        path.touch(PRIVATE_FILE_MODE)
        self._container = av.open(str(path), "w", "mp4", container_options=_CONTAINER_OPTIONS)
        # Only a stream made from a template accepts extradata without opening an encoder.
        with av.open(io.BytesIO(), "w", "mp4") as scratch:
            template: Any = scratch.add_stream(stream.codec_name)
            self._stream = self._container.add_stream_from_template(template, opaque=True)
        self._stream.time_base = _TIME_BASE
        codec = self._stream.codec_context
        codec.width, codec.height = stream.size
        codec.codec_tag, codec.extradata = _CODEC_TAGS[stream.codec_name], stream.extradata
        codec.sample_aspect_ratio = stream.sample_aspect_ratio
        if geometry:
            self._apply_geometry(geometry)
        self._previous: BufferedPacket | None = None
        self._offset = 0  # from the source's timestamps to the file's, in _TIME_BASE
        self._last_dts, self._max_pts = -1, 0

    def write_packet(self, entry: BufferedPacket) -> None:
        """Append a packet. The first, and the first after a gap, must be a keyframe."""
        packet = copy_packet(entry.av_packet)
        pts, dts = self._convert_timestamps(entry)
        packet.stream, packet.time_base = self._stream, _TIME_BASE
        packet.duration = dts - self._last_dts  # an estimate, which only the last packet keeps
        packet.pts, packet.dts = pts, dts
        self._previous, self._last_dts, self._max_pts = entry, dts, max(self._max_pts, pts)
        self._container.mux(packet)

    def close(self) -> None:
        """Finalize the file."""
        self._container.close()

    def _convert_timestamps(self, entry: BufferedPacket) -> tuple[int, int]:
        """Return a pts and an increasing dts. Arrival times replace missing or jumping ones."""
        previous, packet = self._previous, entry.av_packet
        elapsed_seconds = entry.monotonic_time - previous.monotonic_time if previous else 0
        expected_dts = self._last_dts + max(round(elapsed_seconds / _TIME_BASE), 1)
        scale = float(entry.stream.time_base / _TIME_BASE)
        pts, dts = (None if t is None else round(t * scale) for t in (packet.pts, packet.dts))
        source_time = pts if dts is None else dts
        if source_time is None:
            return expected_dts, expected_dts
        max_gap = _MAX_TIMESTAMP_GAP_SECONDS / float(_TIME_BASE)
        is_continuous = (
            previous is not None
            and previous.stream is entry.stream
            and self._last_dts - max_gap < source_time + self._offset < expected_dts + max_gap
        )
        if not is_continuous:
            self._offset = expected_dts + max(self._max_pts - self._last_dts - 1, 0) - source_time
        output_dts = max(0 if dts is None else dts + self._offset, self._last_dts + 1)
        return max(0 if pts is None else pts + self._offset, output_dts), output_dts

    def _apply_geometry(self, config: SourceConfig) -> None:
        """The order is the container's rotation, then the config's stretch, flips and rotation."""
        container_degrees, size = self.stream_info.rotation_degrees, self.stream_info.size
        if ratio := config.aspect_ratio:
            ratio = 1 / ratio if container_degrees % 180 else ratio
            sample_ratio = Fraction(ratio * size.height / size.width).limit_denominator(1000)
            self._stream.codec_context.sample_aspect_ratio = sample_ratio
        # A display matrix rotates first and flips last. Two flips are a half turn, and one flip
        # reverses the direction of a later rotation.
        is_mirrored = config.hflip != config.vflip
        clockwise_degrees = container_degrees + 180 * config.vflip
        clockwise_degrees += -config.rotation if is_mirrored else config.rotation
        if clockwise_degrees % 360 or is_mirrored:
            self._stream.set_display_rotation(-clockwise_degrees % 360, hflip=is_mirrored)
