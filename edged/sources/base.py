"""The interface that every source implements."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from edged.config.source import SourceConfig
from edged.core.frame import Frame
from edged.core.image import Image
from edged.sources.orientation import apply_orientation
from edged.sources.packet_buffer import PacketBuffer, VideoPacket


class LazyFrame(NamedTuple):
    """A frame whose image is copied or decoded only if it is sampled."""

    # Call it before advancing the source. It returns None if the frame is corrupt.
    retrieve_image: Callable[[], Image | None]
    timestamp_seconds: float | None = None  # the position in a recording; None for a live frame
    capture_time: float | None = None  # the monotonic time of a live frame; None means now
    skipped_count: int = 0  # frames that the source dropped directly before this one
    packets: Sequence[VideoPacket] = ()  # of a recording: those read since the previous frame


def _sleep_until(monotonic_time: float) -> None:
    time.sleep(max(monotonic_time - time.monotonic(), 0))


@dataclass
class ReadContext:
    """The state that a reader shares with its source. It can change while the source is open."""

    fps: float  # the rate at which frames are sampled; 0 means every frame
    # Also shows the reader that the source is not blocked, so a past time is a heartbeat.
    sleep_until: Callable[[float], None] = _sleep_until
    # While this returns True, a live stream may repeat its last image instead of decoding.
    is_idle: Callable[[], bool] = lambda: False
    packet_buffer: PacketBuffer | None = None  # a live stream also appends its packets to this


class FrameSource(Protocol):
    """An open source. A generator of `LazyFrame` implements it."""

    def __iter__(self) -> Iterator[LazyFrame]:
        """Yield frames. Raises SourceError on failure; only a file source ends without it."""

    def close(self) -> None:
        """Release the device, connection or file."""


def retrieve_frame(
    lazy_frame: LazyFrame, config: SourceConfig, index: int, monotonic_time: float, unix_time: float
) -> Frame | None:
    """Retrieve the image and apply the configured geometry. Returns None if it is corrupt."""
    image = lazy_frame.retrieve_image()
    if image is None:
        return None
    return Frame(apply_orientation(image, config), index, monotonic_time, unix_time)
