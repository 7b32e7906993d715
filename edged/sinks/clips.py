"""Records one camera's clips: MP4 files of the time around active objects."""

import contextlib
import logging
import math
import threading
from collections import deque
from pathlib import Path

import av

from edged.config.clips import ClipsConfig
from edged.config.source import SourceConfig
from edged.core.errors import EdgedError
from edged.core.frame import Frame
from edged.pipeline import FrameResult
from edged.sinks.clip_muxer import ClipMuxer, has_same_format, is_entry_point
from edged.sinks.clip_scheduler import CLIP_SUFFIX, Clip, ClipScheduler
from edged.sinks.frame_encoder import FrameEncoder
from edged.sources.packet_buffer import BufferedPacket, PacketBuffer
from edged.storage.media_directory import MediaDirectory
from edged.utils.retry import FaultLogger

_POLL_INTERVAL_SECONDS = 0.25
_CLOSE_TIMEOUT_SECONDS = 0.3
_RETENTION_MARGIN_SECONDS = 5  # for track confirmation, inference latency and disk stalls
_CONFIRMATION_FRAME_COUNT = 3
_UNCHANGED_FRAME_INTERVAL_SECONDS = 1
_MAX_QUEUED_FRAMES = 4
_MAX_QUEUED_CLIPS = 8
_BYTES_PER_PACKET = 80  # its entries in a fragment's index and in the final one
_HEADER_BYTES = 2000
_MAX_CLIP_FRACTION = 0.25  # of `clips.megabytes`; a larger clip continues in a new file
log = logging.getLogger(__name__)


def create_clip_directory(config: ClipsConfig, state_directory: Path) -> MediaDirectory:
    """Return the storage that the recorders of all cameras share."""
    return MediaDirectory(config.get_directory(state_directory), CLIP_SUFFIX, config.megabytes)


class ClipRecorder:
    """Copies the packets that the source appends to `packet_buffer`; without any, encodes frames.

    Encoding and I/O run on its own thread. With `blocking`, for offline commands, they run in the
    caller's thread, and an error raises EdgedError instead of setting `fault`.
    """

    def __init__(
        self,
        config: ClipsConfig,
        source_config: SourceConfig,
        directory: MediaDirectory,
        *,
        blocking: bool = False,
    ) -> None:
        self._config, self._directory, self._is_blocking = config, directory, blocking
        self._source_config = source_config
        self.packet_buffer, self._encoded_buffer = PacketBuffer(0), PacketBuffer(0)
        self.apply_config(source_config)
        self._scheduler = ClipScheduler(config)
        self._encoder: FrameEncoder | None = None
        self._encoded_time = -math.inf
        self._is_copying = False
        self._frames: deque[Frame] = deque(maxlen=_MAX_QUEUED_FRAMES)
        self._files: deque[_ClipFile] = deque()
        self._faults = FaultLogger(log)
        self._is_closed, self._wakeup = False, threading.Event()
        self._thread = threading.Thread(target=self._run, name="clips", daemon=True)
        if not blocking:
            self._thread.start()

    @property
    def fault(self) -> str | None:
        """Why the last clip failed, or None if it is being written or succeeded."""
        return self._faults.fault

    def apply_config(self, source_config: SourceConfig) -> None:
        """Apply the camera's settings. A new `source` replaces `packet_buffer`."""
        if source_config.source != self._source_config.source:
            self.packet_buffer = PacketBuffer(0)
            self._scheduler.finish_clip()
        self._source_config, fps = source_config, source_config.fps
        margin_seconds = _RETENTION_MARGIN_SECONDS + (_CONFIRMATION_FRAME_COUNT / fps if fps else 0)
        for buffer in (self.packet_buffer, self._encoded_buffer):
            buffer.retention_seconds = self._config.pre_seconds + margin_seconds

    def attach_clip(self, result: FrameResult) -> FrameResult:
        """Record as `result` requires, and return it with the clip's name in its events."""
        previous_clip = self._scheduler.clip
        result = self._scheduler.update_clip(result)
        clip = self._scheduler.clip
        if clip is None or clip is not previous_clip:
            self._is_copying = self._has_copyable_stream()
            if clip:
                self._queue_clip(clip)
        if not self._is_copying and not result.is_final:
            self._queue_frame(result)
        if self._is_blocking:
            self._process_queues()
        elif self._frames or clip is not previous_clip:
            self._wakeup.set()
        return result

    def close(self, timeout_seconds: float = _CLOSE_TIMEOUT_SECONDS) -> None:
        """Finalize the clip in progress. On a stalled disk, it stays a playable fragmented MP4."""
        self._scheduler.finish_clip()
        self._is_closed = True
        if self._is_blocking:
            self._process_queues()
        else:
            self._wakeup.set()
            self._thread.join(timeout_seconds)

    def _has_copyable_stream(self) -> bool:
        """False also if the keyframe interval is so long that the buffer has lost the last one."""
        keyframe = self.packet_buffer.find_keyframe()
        has_valid_timestamps = not self._source_config.source_fps
        return bool(keyframe and is_entry_point(keyframe) and has_valid_timestamps)

    def _queue_clip(self, clip: Clip) -> None:
        if len(self._files) >= _MAX_QUEUED_CLIPS:
            clip.is_interrupted = True
            self._report_error("the disk is too slow")
        elif self._is_copying:
            buffer, geometry = self.packet_buffer, self._source_config
            self._files.append(_ClipFile(clip, buffer, geometry, self._directory))
        else:  # processed frames are already oriented
            self._files.append(_ClipFile(clip, self._encoded_buffer, None, self._directory))

    def _queue_frame(self, result: FrameResult) -> None:
        time = result.frame.monotonic_time
        is_unchanged = not result.has_inference and self._scheduler.clip is None
        if not is_unchanged or time - self._encoded_time >= _UNCHANGED_FRAME_INTERVAL_SECONDS:
            self._frames.append(result.frame)
            self._encoded_time = time

    def _run(self) -> None:
        is_closed = False
        while not is_closed:
            self._wakeup.wait(_POLL_INTERVAL_SECONDS if self._files else None)
            self._wakeup.clear()
            is_closed = self._is_closed
            self._process_queues()

    def _process_queues(self) -> None:
        while self._frames:
            frame = self._frames.popleft()
            self._encoder = self._encoder or FrameEncoder(self._encoded_buffer, frame.image.size)
            self._encoder.encode_frame(frame)
        while self._files:
            file = self._files[0]
            try:
                is_complete = file.write_packets()
            except (OSError, av.FFmpegError) as error:
                self._files.popleft().abort()
                self._report_error(str(error.strerror))
                continue
            if file.size_bytes:
                self._faults.clear_fault()
            if not is_complete:
                break
            self._files.popleft()

    def _report_error(self, cause: str) -> None:
        message = f"Cannot write clips to {self._directory.path}: {cause}."
        if self._is_blocking:
            raise EdgedError(message)
        self._faults.report_fault(message)


class _ClipFile:
    """Follows a packet buffer for the duration of one clip."""

    def __init__(
        self,
        clip: Clip,
        buffer: PacketBuffer,
        geometry: SourceConfig | None,
        directory: MediaDirectory,
    ) -> None:
        self.size_bytes = 0  # an upper bound
        self._clip, self._buffer, self._geometry = clip, buffer, geometry
        self._directory = directory
        self._muxer: ClipMuxer | None = None
        self._next_number = 0

    def write_packets(self) -> bool:
        """Write the packets that have arrived. Returns True once the file is complete."""
        clip = self._clip
        is_finished = clip.is_finished  # read first, so that `end_time` is then final
        if self._muxer is None and (keyframe := self._buffer.find_keyframe(clip.start_time)):
            self._next_number = keyframe.sequence_number
        entries = self._buffer.read_packets(self._next_number)
        for entry in self._select_packets(entries):
            if self._muxer is None:
                path = self._directory.path / clip.name
                self._muxer = ClipMuxer(path, entry.stream, self._geometry)
            self._muxer.write_packet(entry)
        if is_finished and self._muxer:
            self._muxer.close()
            size_bytes = (self._directory.path / clip.name).stat().st_size
            self._directory.reserve_space(clip.name, size_bytes)
        return is_finished

    def abort(self) -> None:
        """Keep what is written so far. Further activity goes to a new clip."""
        self._clip.is_interrupted = True
        with contextlib.suppress(OSError, av.FFmpegError):
            if self._muxer:
                self._muxer.close()

    def _select_packets(self, entries: list[BufferedPacket]) -> list[BufferedPacket]:
        """Return the decodable packets up to `end_time`, and reserve space for them."""
        clip, selected = self._clip, []
        stream = self._muxer.stream_info if self._muxer else None
        for entry in entries:
            if entry.monotonic_time > clip.end_time:
                break
            is_after_gap = entry.sequence_number != self._next_number or stream is None
            if is_after_gap and not is_entry_point(entry):
                continue
            if stream and not has_same_format(stream, entry.stream):
                clip.is_interrupted = True
                break
            selected.append(entry)
            stream, self._next_number = entry.stream, entry.sequence_number + 1
        if selected:
            self.size_bytes = self.size_bytes or _HEADER_BYTES
            self.size_bytes += sum(entry.av_packet.size + _BYTES_PER_PACKET for entry in selected)
            self._directory.reserve_space(clip.name, self.size_bytes)
            clip.is_interrupted |= self.size_bytes > _MAX_CLIP_FRACTION * self._directory.max_bytes
        return selected
