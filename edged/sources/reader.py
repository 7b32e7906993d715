"""Reads a source on a background thread, reopens it after errors, and keeps its newest frame."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing

from edged.config.source import SourceConfig
from edged.core.errors import SourceError
from edged.core.frame import Frame
from edged.sources.base import LazyFrame, ReadContext, retrieve_frame
from edged.sources.factory import is_image_source, open_source
from edged.sources.sampler import FrameSampler
from edged.utils.retry import Backoff, FaultLogger

_REOPEN_KEYS = (
    *("source", "source_fps", "resolution", "autofocus"),
    *("timeout", "verify_tls", "password_file", "rtsp_transport"),
)
_MAX_BLOCKED_THREADS = 3
_UNRESPONSIVE_TIMEOUT_SECONDS = 60
_MAX_RETRY_DELAY_SECONDS = 3  # so that a camera reconnects before its tracks expire
_MAX_PLAYBACK_LAG_SECONDS = 1
_CLOSE_TIMEOUT_SECONDS = 1
_DEFAULT_FPS = 25
logger = logging.getLogger(__name__)


class FrameReader:
    """A driver call can block indefinitely, so a blocked thread is abandoned and replaced."""

    def __init__(self, name: str, config: SourceConfig) -> None:
        self.frame_count = 0  # all frames received
        self.dropped_count = 0  # sampled frames that were overwritten before they were read
        self.on_frame: Callable[[Frame], None] | None = None  # called on the reading thread
        self.context = ReadContext(config.fps, self._sleep_until)
        self._name, self._config = name, config
        self._previous_thread: threading.Thread | None = None  # of the reader that this replaces
        self._condition = threading.Condition()
        self._newest_frame: Frame | None = None
        self._thread: threading.Thread | None = None
        self._blocked_threads: list[threading.Thread] = []
        self._faults = FaultLogger(logger)
        self._faults.fault = "no frame received yet"
        self._has_source_ended = False
        self._stop_event = threading.Event()
        self.last_frame_time = self._heartbeat_time = time.monotonic()
        self._sampler = FrameSampler(config.fps)
        self._backoff = Backoff(_MAX_RETRY_DELAY_SECONDS)

    @property
    def fault(self) -> str | None:
        """The reason that the source delivers no frames, or None while it does."""
        has_timed_out = time.monotonic() - self.last_frame_time > self._config.timeout
        return self._faults.fault or ("timed out waiting for a frame" if has_timed_out else None)

    @property
    def has_ended(self) -> bool:
        """Whether a file source has ended and its last frame has been read."""
        return self._has_source_ended and self._newest_frame is None

    @property
    def is_unresponsive(self) -> bool:
        """Whether a blocked thread holds the device, which only a process restart can release."""
        has_timed_out = time.monotonic() - self.last_frame_time > _UNRESPONSIVE_TIMEOUT_SECONDS
        return has_timed_out and any(thread.is_alive() for thread in self._blocked_threads)

    def read_frame(self, timeout_seconds: float) -> Frame | None:
        """Return the newest unread frame, or None on timeout. The first call opens the source."""
        self._supervise_thread()
        with self._condition:
            self._condition.wait_for(
                lambda: self._newest_frame or self._has_source_ended or self._stop_event.is_set(),
                timeout_seconds,
            )
            frame, self._newest_frame = self._newest_frame, None
            self._condition.notify_all()
        return frame

    def requires_reopen(self, config: SourceConfig) -> bool:
        """Return whether `config` changes a key that applies only when the source is opened."""
        return any(getattr(config, key) != getattr(self._config, key) for key in _REOPEN_KEYS)

    def apply_config(self, config: SourceConfig) -> "FrameReader":
        """Return this reader, or its replacement if the source must be reopened."""
        if self.requires_reopen(config):
            return self.reopen(config)
        if config.fps != self._config.fps:
            self._sampler = FrameSampler(config.fps)
        self._config, self.context.fps = config, config.fps
        return self

    def reopen(self, config: SourceConfig) -> "FrameReader":
        """Stop this reader, and return one that continues its counts and callbacks."""
        self.stop()
        reader = FrameReader(self._name, config)
        reader.frame_count, reader.dropped_count = self.frame_count, self.dropped_count
        reader.on_frame, reader._previous_thread = self.on_frame, self._thread
        reader.context.packet_buffer = self.context.packet_buffer
        reader.context.is_idle = self.context.is_idle
        return reader

    def stop(self) -> None:
        """Ask the thread to close the source. Does not wait for it."""
        with self._condition:
            self._stop_event.set()
            self._newest_frame = None
            self._condition.notify_all()

    def _supervise_thread(self) -> None:
        # Opening, reading and closing can each take one `timeout`.
        if self._stop_event.is_set():
            return
        if self._thread and time.monotonic() - self._heartbeat_time > 3 * self._config.timeout + 1:
            logger.warning("%s: a driver call is blocked; reopening the source", self._name)
            self._blocked_threads.append(self._thread)
            self._thread = None
        self._blocked_threads = [thread for thread in self._blocked_threads if thread.is_alive()]
        if self._thread is None and len(self._blocked_threads) < _MAX_BLOCKED_THREADS:
            self._heartbeat_time = time.monotonic()
            self._thread = threading.Thread(target=self._run_thread, name=self._name, daemon=True)
            self._thread.start()

    def _is_active_thread(self) -> bool:
        return self._thread is threading.current_thread() and not self._stop_event.is_set()

    def _run_thread(self) -> None:
        if self._previous_thread:  # a device, and some cameras, accept one client at a time
            self._previous_thread.join(_CLOSE_TIMEOUT_SECONDS)
        while self._is_active_thread():
            try:
                self._read_source()
            except SourceError as error:
                if not self._is_active_thread():
                    return
                self._faults.report_fault(str(error), f"{self._name}: {error} Retrying.")
                self._sleep_until(time.monotonic() + self._backoff.get_next_delay())
                continue
            if self._is_active_thread() and not self._config.loop:
                with self._condition:
                    self._has_source_ended = True
                    self._condition.notify_all()
                return

    def _read_source(self) -> None:
        """Read until the source ends. A recording is paced by its timestamps."""
        start_time, due_time, interval_seconds = float("-inf"), 0.0, 0.0
        is_lossless = is_image_source(self._config.source)  # no image of a directory is dropped
        open_time = time.monotonic()
        with closing(open_source(self._config, self.context)) as source:
            for lazy_frame in source:
                now = time.monotonic()
                frame_time = lazy_frame.capture_time or now
                if (timestamp_seconds := lazy_frame.timestamp_seconds) is not None:
                    # After a stall, resume at normal speed instead of catching up.
                    if now > start_time + timestamp_seconds + _MAX_PLAYBACK_LAG_SECONDS:
                        start_time = now - timestamp_seconds
                    frame_time = start_time + timestamp_seconds
                    interval_seconds = frame_time - due_time if due_time else 0
                    due_time = frame_time
                    self._sleep_until(due_time)
                if not self._is_active_thread():
                    return
                self._submit_frame(lazy_frame, frame_time, is_lossless)
                if now - open_time > self._config.timeout:
                    self._backoff.reset()
        if self._config.loop:  # the last frame lasts as long as the others
            interval_seconds = interval_seconds or 1 / (self._config.fps or _DEFAULT_FPS)
            self._sleep_until(due_time + interval_seconds)

    def _sleep_until(self, monotonic_time: float) -> None:
        self._heartbeat_time = max(monotonic_time, time.monotonic())
        if not self._faults.fault:
            self.last_frame_time = self._heartbeat_time
        self._stop_event.wait(monotonic_time - time.monotonic())

    def _submit_frame(self, lazy_frame: LazyFrame, frame_time: float, is_lossless: bool) -> None:
        index = self.frame_count + lazy_frame.skipped_count
        self.frame_count = index + 1
        if packet_buffer := self.context.packet_buffer:
            for packet in lazy_frame.packets:
                packet_buffer.append_packet(packet, frame_time)
        now = self.last_frame_time = self._heartbeat_time = time.monotonic()
        unix_time = time.time() - (now - frame_time)
        if not self._sampler.should_sample(frame_time):
            return
        frame = retrieve_frame(lazy_frame, self._config, index, frame_time, unix_time)
        if frame is None:
            return
        if self.on_frame:
            self.on_frame(frame)
        with self._condition:
            while is_lossless and self._newest_frame and not self._stop_event.is_set():
                self._condition.wait(self._config.timeout / 2)
                self.last_frame_time = self._heartbeat_time = time.monotonic()
            if self._stop_event.is_set():
                return
            self.dropped_count += self._newest_frame is not None
            self._newest_frame = frame
            self._faults.clear_fault()
            self._condition.notify_all()
