"""Video files, through FFmpeg."""

import math
from collections import deque
from collections.abc import Generator
from functools import partial

import av
from av.container import InputContainer

from edged.config.source import SourceConfig, redact_url
from edged.core.errors import SourceError
from edged.sources.base import LazyFrame
from edged.sources.decoder import AvPacket, VideoDecoder, describe_av_error
from edged.sources.images import HEIF_BRANDS, HEIF_ERROR

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".ogv"}
    | {".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".vob", ".mxf", ".dav", ".gif"}
    | {".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"}
)
_DEFAULT_FPS = 25
_MAX_PENDING_PACKETS = 64  # more than any decoder delays a frame


def read_frames(config: SourceConfig) -> Generator[LazyFrame]:
    """Open the file `config.source` and yield the frames of its first video stream."""
    name = redact_url(config.source)
    try:
        with av.open(config.source, "r") as container:
            if container.metadata.get("major_brand") in HEIF_BRANDS:  # FFmpeg would give one tile
                raise SourceError(f"{name}: {HEIF_ERROR}")
            yield from read_recorded_frames(container, VideoDecoder(container, name), config)
    except (av.FFmpegError, OSError) as error:
        raise SourceError(f"{name}: {describe_av_error(error)}.") from None


def read_recorded_frames(
    container: InputContainer, decoder: VideoDecoder, config: SourceConfig
) -> Generator[LazyFrame]:
    """Yield every frame of `container` with its position in the recording."""
    stream = decoder.stream
    fps = config.source_fps or stream.guessed_rate or stream.average_rate or _DEFAULT_FPS
    interval_seconds = 1 / float(fps)
    position_seconds, previous_pts = -interval_seconds, math.nan
    packets: deque[AvPacket] = deque(maxlen=_MAX_PENDING_PACKETS)
    for packet in container.demux(stream):
        if packet.size and not decoder.is_intra_only:
            packets.append(packet)
        for frame in decoder.decode_packet(packet):
            # Timestamps may be missing, or jump back where two recordings were concatenated.
            pts = math.nan if config.source_fps or frame.time is None else frame.time
            position_seconds += pts - previous_pts if pts > previous_pts else interval_seconds
            previous_pts = pts
            yield LazyFrame(
                partial(decoder.wrap_frame, frame),
                round(position_seconds, 6),
                packets=tuple(map(decoder.wrap_packet, packets)),
            )
            packets.clear()
    if position_seconds < 0:
        raise SourceError(f"{decoder.name}: contains no decodable frame.")
