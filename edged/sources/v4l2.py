"""USB cameras and other Video4Linux2 devices, through FFmpeg."""

import errno
import os
import time
from collections.abc import Generator, Iterator
from pathlib import Path

import av
from av.container import InputContainer

from edged.config.source import SourceConfig
from edged.core.errors import SourceError
from edged.sources.base import LazyFrame, ReadContext
from edged.sources.decoder import AvPacket, VideoDecoder, describe_av_error
from edged.sources.live import read_live_frames
from edged.sources.packet_buffer import copy_packet

BY_PATH_DIRECTORY = Path("/dev/v4l/by-path")
_AVFMT_FLAG_NONBLOCK = 4  # `fflags` has no name for it
_POLL_INTERVAL_SECONDS = 0.01
_port_links: dict[str, Path] = {}  # by configured device path: the port where it was last found


def is_device_path(source: str) -> bool:
    """Return whether `source` names a device node."""
    return source.startswith("/dev/") and not source.startswith(("/dev/shm/", "/dev/fd/"))


def resolve_device_path(source: str) -> str:
    """Return the current path of the camera that was first opened as `source`.

    A camera is identified by its USB port, since its device number can change after a reset.
    """
    node = Path(source)
    if os.path.islink(node):  # already a persistent name
        return source
    port_link = _port_links.get(source)
    if port_link and port_link.exists():
        return str(port_link)
    node_links = sorted(link for link in BY_PATH_DIRECTORY.glob("*") if link.resolve() == node)
    if port_link and any(link in node_links for link in list(_port_links.values())):
        return str(port_link)  # another configured camera now has this device number
    if node_links:
        _port_links[source] = node_links[0]
    return source


def read_frames(config: SourceConfig, context: ReadContext) -> Generator[LazyFrame]:
    """Open the device `config.source` and yield its frames."""
    try:
        with _open_device(config) as container:
            decoder = VideoDecoder(container, config.source)
            packets = _poll_packets(container, config.timeout)
            yield from read_live_frames(packets, decoder, config.timeout, context)
    except PermissionError:
        raise SourceError(
            f"{config.source}: permission denied; add this user to the group video."
        ) from None
    except (av.FFmpegError, OSError) as error:
        raise SourceError(f"{config.source}: {describe_av_error(error)}.") from None
    raise SourceError(f"{config.source}: the stream ended.")


def _open_device(config: SourceConfig) -> InputContainer:
    path = resolve_device_path(config.source)
    # A blocking read of a stalled device ignores every timeout.
    options = {"fflags": f"+{_AVFMT_FLAG_NONBLOCK}", "fpsprobesize": "0"}
    if config.resolution:
        options["video_size"] = "{}x{}".format(*config.resolution)
    try:
        # FFmpeg prefers raw formats, which USB 2 limits to about 10 FPS at 720p.
        mjpeg_options = options | {"input_format": "mjpeg"}
        return av.open(path, "r", "v4l2", container_options=mjpeg_options, timeout=config.timeout)
    except av.FFmpegError as error:
        if error.errno != errno.EINVAL:
            raise
    return av.open(path, "r", "v4l2", container_options=options, timeout=config.timeout)


def _poll_packets(container: InputContainer, timeout_seconds: float) -> Iterator[AvPacket]:
    """Yield copies: FFmpeg's packets point into driver buffers, which are unmapped on close."""
    last_packet_time = time.monotonic()
    while True:
        try:
            for packet in map(copy_packet, container.demux()):
                last_packet_time = time.monotonic()
                yield packet
        except BlockingIOError:
            if time.monotonic() - last_packet_time > timeout_seconds:
                raise TimeoutError from None
            time.sleep(_POLL_INTERVAL_SECONDS)
        else:
            return
