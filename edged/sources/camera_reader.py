"""Reads a camera's main stream and its optional substream as one sequence of frames."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

from edged.config.source import SourceConfig, is_url
from edged.core.frame import Frame
from edged.core.types import Size
from edged.sources.orientation import stretch_image
from edged.sources.packet_buffer import PacketBuffer
from edged.sources.reader import FrameReader
from edged.sources.sampler import FrameSampler

MotionTest = Callable[[Frame], bool]

_MOTION_FPS = 10
_HOLD_SECONDS = 3  # of decoding after the last motion; covers the skew between the streams
_STALL_SECONDS = 2  # without a frame, after which the other stream takes over


class CameraReader:
    """Without a substream, this is a `FrameReader`.

    With one, the main stream is decoded only while the substream shows motion, and otherwise
    repeats its last image. So detections come from one stream, and need no synchronization.
    While either stream is down, the other is decoded throughout.
    """

    def __init__(self, name: str, config: SourceConfig) -> None:
        self._name, self._config = name, config
        self._main = FrameReader(name, config)
        self._main.context.is_idle = self._is_idle
        self._substream: FrameReader | None = None
        self._detect_motion: MotionTest | None = None
        self._motion_sampler = FrameSampler(_MOTION_FPS)
        self._fallback_sampler = FrameSampler(config.fps)
        self._main_size: Size | None = None
        self._start_time: float | None = None
        self._last_motion_time = self._last_returned_time = -math.inf
        self._fallback_count = 0  # frames returned from the substream
        self._is_stopped = False

    @property
    def frame_count(self) -> int:
        """All frames received, from whichever stream was in use."""
        return self._main.frame_count + self._fallback_count

    @property
    def dropped_count(self) -> int:
        """Sampled frames that were overwritten before they were read."""
        return self._main.dropped_count

    @property
    def fault(self) -> str | None:
        """The reason that no stream delivers frames, or None while one does."""
        return None if self._substream and not self._substream.fault else self._main.fault

    @property
    def stream_faults(self) -> dict[str, str]:
        """With a substream, the fault of each stream that is down, by its config key."""
        readers = {"source": self._main, "substream": self._substream} if self._substream else {}
        return {key: fault for key, reader in readers.items() if (fault := reader.fault)}

    @property
    def has_ended(self) -> bool:
        """Whether a file source has ended and its last frame has been read."""
        return self._main.has_ended

    @property
    def is_unresponsive(self) -> bool:
        """Whether a blocked thread holds the device, which only a process restart can release."""
        return self._main.is_unresponsive

    def requires_reopen(self, config: SourceConfig) -> bool:
        """Return whether `config` changes a key that applies only when `source` is opened."""
        return self._main.requires_reopen(config)

    def set_packet_buffer(self, buffer: PacketBuffer | None) -> None:
        """Append the main stream's packets to `buffer`. Raw and JPEG frames are not appended."""
        self._main.context.packet_buffer = buffer

    def apply_config(self, config: SourceConfig, detect_motion: MotionTest | None = None) -> None:
        """Call this before `read_frame`. Without `detect_motion`, the main stream never idles."""
        if config.fps != self._config.fps:
            self._fallback_sampler = FrameSampler(config.fps)
        if config.rotation != self._config.rotation:
            self._main_size = None
        self._config, self._detect_motion = config, detect_motion
        self._main = self._main.apply_config(config)
        # `--source` may replace a camera with a file, which its substream does not show.
        if config.substream and is_url(config.source):
            fps = config.fps and max(config.fps, _MOTION_FPS)
            sub_config = config.model_copy(update={"source": config.substream, "fps": fps})
            reader = self._substream or FrameReader(f"{self._name} substream", sub_config)
            self._substream = reader.apply_config(sub_config)
            self._substream.on_frame = self._check_motion
        elif self._substream:
            self._substream.stop()
            self._substream = None
        if self._is_stopped:  # `stop` ran on another thread, and may have missed a new reader
            self.stop()

    def read_frame(self, timeout_seconds: float) -> Frame | None:
        """Return the newest unread frame, or None on timeout. The first call opens the streams."""
        if self._substream is None:
            return self._number_frame(self._main.read_frame(timeout_seconds))
        use_fallback = self._should_use_fallback()
        fallback_frame = self._substream.read_frame(timeout_seconds if use_fallback else 0)
        frame = self._main.read_frame(0 if use_fallback else timeout_seconds)
        if frame:
            self._main_size = frame.image.size
        elif use_fallback and fallback_frame:
            frame = self._adapt_fallback_frame(fallback_frame)
        # After a switch, the other stream can deliver a frame that was captured earlier.
        if frame is None or frame.monotonic_time < self._last_returned_time:
            return None
        self._last_returned_time = frame.monotonic_time
        return self._number_frame(frame)

    def reopen(self) -> None:
        """Undo `stop`. The next `read_frame` opens the streams."""
        self._is_stopped, self._start_time = False, None
        self._main = self._main.reopen(self._config)
        if self._substream:
            self._substream.stop()
            self._substream = None
        self.apply_config(self._config, self._detect_motion)

    def stop(self) -> None:
        """Ask the threads to close the streams. Does not wait for them."""
        self._is_stopped = True
        for reader in filter(None, (self._main, self._substream)):
            reader.stop()

    def _number_frame(self, frame: Frame | None) -> Frame | None:
        if frame and self._fallback_count:
            return replace(frame, index=frame.index + self._fallback_count)
        return frame

    def _should_use_fallback(self) -> bool:
        now = time.monotonic()
        self._start_time = self._start_time or now
        # Boxes are in the main stream's pixels, so allow it time to show its size.
        if self._main_size is None and now - self._start_time < self._config.timeout:
            return False
        return not _is_delivering(self._main)

    def _adapt_fallback_frame(self, frame: Frame) -> Frame | None:
        if not self._fallback_sampler.should_sample(frame.monotonic_time):
            return None
        self._fallback_count += 1
        image = stretch_image(frame.image, self._main_size or frame.image.size)
        return replace(frame, image=image, index=self._main.frame_count - 1)

    def _check_motion(self, frame: Frame) -> None:
        detect_motion = self._detect_motion
        is_due = self._motion_sampler.should_sample(frame.monotonic_time)
        if is_due and detect_motion and detect_motion(frame):
            self._last_motion_time = time.monotonic()

    def _is_idle(self) -> bool:
        substream = self._substream
        if substream is None or self._detect_motion is None or not _is_delivering(substream):
            return False
        return time.monotonic() - self._last_motion_time > _HOLD_SECONDS


def _is_delivering(reader: FrameReader) -> bool:
    return not reader.fault and time.monotonic() - reader.last_frame_time < _STALL_SECONDS
