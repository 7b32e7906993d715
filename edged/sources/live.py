"""Decodes a live stream. A thread receives its packets, so that their true age is known."""

import threading
import time
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from functools import partial

import av

from edged.core.errors import SourceError
from edged.core.image import Image
from edged.sources.base import LazyFrame, ReadContext
from edged.sources.decoder import AvPacket, VideoDecoder
from edged.sources.packet_buffer import BufferedPacket, PacketBuffer

_MAX_LAG_SECONDS = 1.0  # a decoder that is further behind skips to the newest keyframe
_FIRST_KEYFRAME_TIMEOUT_SECONDS = 60  # some encoders stretch an idle scene's GOP this far
_IDLE_REFRESH_SECONDS = 5  # between the keyframes that an idle stream decodes


def read_live_frames(
    packets: Iterator[AvPacket], decoder: VideoDecoder, timeout_seconds: float, context: ReadContext
) -> Generator[LazyFrame]:
    """Yield the frames of `packets` until it ends, and re-raise its exception if it has one."""
    buffer = PacketBuffer(0 if decoder.is_intra_only else _MAX_LAG_SECONDS)
    outcome: Future[None] = Future()
    stop_event = threading.Event()

    def receive_packets() -> None:
        try:
            for av_packet in packets:
                if stop_event.is_set():
                    break
                if not av_packet.size:
                    continue
                av_packet.is_keyframe |= decoder.is_intra_only
                packet, now = decoder.wrap_packet(av_packet), time.monotonic()
                buffer.append_packet(packet, now)
                if (shared_buffer := context.packet_buffer) and not decoder.is_intra_only:
                    shared_buffer.append_packet(packet, now)
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)
        finally:
            buffer.close()

    name = f"{threading.current_thread().name} receiver"
    thread = threading.Thread(target=receive_packets, name=name, daemon=True)
    thread.start()
    try:
        yield from _BufferDecoder(buffer, decoder, timeout_seconds, context).read_frames()
        if not outcome.done():
            raise TimeoutError
        outcome.result()
    finally:
        stop_event.set()
        thread.join()  # the container must not be closed during a read


class _BufferDecoder:
    """Follows a `PacketBuffer`, and decodes no more of it than the frames in use require."""

    def __init__(
        self,
        buffer: PacketBuffer,
        decoder: VideoDecoder,
        timeout_seconds: float,
        context: ReadContext,
    ) -> None:
        self._buffer, self._decoder = buffer, decoder
        self._timeout_seconds, self._context = timeout_seconds, context
        self._next_decoded_number = 0  # the packet that continues the decoder's state
        self._resume_number = 0  # the keyframe that a late decoder skips to
        self._image: Image | None = None  # the newest; None while packets fail to decode
        self._image_time = time.monotonic()
        self._failure_start_time: float | None = None
        self._has_received_keyframe = False

    def read_frames(self) -> Iterator[LazyFrame]:
        """Yield until the buffer is closed, or receives no packet within the timeout."""
        next_number = skipped_count = 0
        while packets := self._buffer.read_packets(next_number, self._timeout_seconds):
            for packet in packets:
                if self._is_obsolete(packet):
                    continue
                skipped_count += packet.sequence_number - next_number
                next_number = packet.sequence_number + 1
                for lazy_frame in self._process_packet(packet):
                    yield lazy_frame._replace(
                        capture_time=packet.monotonic_time, skipped_count=skipped_count
                    )
                    skipped_count = 0
                self._check_decoding(packet)

    def _is_obsolete(self, packet: BufferedPacket) -> bool:
        is_late = time.monotonic() - packet.monotonic_time > _MAX_LAG_SECONDS
        if is_late and (keyframe := self._buffer.find_keyframe()):
            self._resume_number = keyframe.sequence_number
        return packet.sequence_number < self._resume_number

    def _process_packet(self, packet: BufferedPacket) -> list[LazyFrame]:
        if self._decoder.is_intra_only:
            # Only sampled frames are decoded, except that a failure is retried on every packet.
            if self._image or self._decode_standalone(packet):
                is_decoded = self._next_decoded_number > packet.sequence_number
                retrieve = partial(self._decode_standalone, packet)
                return [LazyFrame(self._get_image if is_decoded else retrieve)]
            return []
        if self._can_repeat_image(packet):
            is_stale = packet.monotonic_time - self._image_time >= _IDLE_REFRESH_SECONDS
            if is_stale and packet.av_packet.is_keyframe:
                self._decode_standalone(packet)
            return [LazyFrame(self._get_image)] if self._image else []
        frames = self._decode_through(packet)
        return [LazyFrame(partial(self._decoder.wrap_frame, frame)) for frame in frames]

    def _get_image(self) -> Image | None:
        return self._image

    def _can_repeat_image(self, packet: BufferedPacket) -> bool:
        if self._image is None or not self._context.is_idle():
            return False
        # Decoding must resume before the buffer evicts the packets that it would start from.
        keyframe = self._buffer.find_keyframe()
        max_bytes = self._buffer.max_bytes / 2
        return keyframe is not None and packet.byte_offset - keyframe.byte_offset < max_bytes

    def _decode_standalone(self, packet: BufferedPacket) -> Image | None:
        decoder = self._decoder
        if decoder.is_intra_only:
            frames = decoder.decode_packet(packet.av_packet)
            self._next_decoded_number = packet.sequence_number + 1
        else:  # drain the decoder, which can delay a frame until later packets arrive
            decoder.reset_state()
            frames = decoder.decode_packet(packet.av_packet) + decoder.decode_packet(None)
            decoder.reset_state()
        self._record_frames(frames, packet)
        return self._image

    def _decode_through(self, packet: BufferedPacket) -> list[av.VideoFrame]:
        """Decode `packet`, after the undecoded packets that it depends on."""
        if self._next_decoded_number < packet.sequence_number:
            keyframe = self._buffer.find_keyframe(packet.monotonic_time)
            if keyframe and keyframe.sequence_number > self._next_decoded_number:
                self._decoder.reset_state()
                self._next_decoded_number = keyframe.sequence_number
            for earlier in self._buffer.read_packets(self._next_decoded_number):
                if earlier.sequence_number < packet.sequence_number:
                    self._decoder.decode_packet(earlier.av_packet)
        self._next_decoded_number = packet.sequence_number + 1
        frames = self._decoder.decode_packet(packet.av_packet)
        self._record_frames(frames, packet)
        return frames

    def _record_frames(self, frames: list[av.VideoFrame], packet: BufferedPacket) -> None:
        self._image = self._decoder.wrap_frame(frames[-1]) if frames else None
        if frames:
            self._image_time, self._failure_start_time = packet.monotonic_time, None
        elif self._failure_start_time is None:
            self._failure_start_time = packet.monotonic_time

    def _check_decoding(self, packet: BufferedPacket) -> None:
        if packet.av_packet.is_keyframe and not self._has_received_keyframe:
            self._has_received_keyframe, self._failure_start_time = True, None
        if self._failure_start_time is None:
            return
        timeout_seconds = self._timeout_seconds
        if not self._has_received_keyframe:
            timeout_seconds = max(timeout_seconds, _FIRST_KEYFRAME_TIMEOUT_SECONDS)
            self._context.sleep_until(packet.monotonic_time)
        if packet.monotonic_time - self._failure_start_time > timeout_seconds:
            raise SourceError(f"{self._decoder.name}: its frames cannot be decoded.")
