"""The decoding of buffered packets, with real H.264 and a simulated clock."""

import io
import time

import av
import pytest

from edged.core.errors import SourceError
from edged.core.types import Size
from edged.sources.base import ReadContext
from edged.sources.decoder import VideoDecoder
from edged.sources.live import _BufferDecoder
from edged.sources.packet_buffer import PacketBuffer
from tests.support.encoding import encode_h264
from tests.support.images import make_solid_image


class SimulatedStream(PacketBuffer):
    """Frame n is solid gray level n, and arrives at n / `fps`. A decode takes `decode_seconds`."""

    def __init__(
        self, monkeypatch, fps, gop_length, decode_seconds=0, max_bytes=1 << 20, **options
    ):
        super().__init__(1, max_bytes)
        images = [make_solid_image(32, 32, level) for level in range(250)]
        self.packets = encode_h264(images, gop_length, qp="1", **options)
        container = av.open(io.BytesIO(b"".join(map(bytes, self.packets))), format="h264")
        self.decoder, self.now, self.decoded_count = VideoDecoder(container, "camera"), 0.0, 0
        self._fps, self._sent_count = fps, 0
        decode_packet = self.decoder.decode_packet

        def decode_slowly(packet):
            self.now += decode_seconds
            self._receive_packets()
            self.decoded_count += packet is not None
            return decode_packet(packet)

        monkeypatch.setattr(self.decoder, "decode_packet", decode_slowly)
        monkeypatch.setattr(time, "monotonic", lambda: self.now)

    def read_packets(self, start_number, timeout_seconds=0):
        if timeout_seconds:
            self.now = max(self.now, start_number / self._fps)
        self._receive_packets()
        return super().read_packets(start_number)

    def _receive_packets(self):
        while self._sent_count < len(self.packets) and self._sent_count / self._fps <= self.now:
            packet = self.decoder.wrap_packet(self.packets[self._sent_count])
            self.append_packet(packet, self._sent_count / self._fps)
            self._sent_count += 1

    def read_levels(self, is_idle=lambda: False):
        """Yield each frame's packet index, its gray level and its lag in seconds."""
        context = ReadContext(0, lambda _: None, is_idle)
        for frame in _BufferDecoder(self, self.decoder, 2, context).read_frames():
            level = int(frame.retrieve_image().to_rgb(Size(2, 2)).mean())
            yield round(frame.capture_time * self._fps), level, self.now - frame.capture_time


def test_frames_sent_slower_than_their_timestamps_are_not_dropped(monkeypatch):
    stream = SimulatedStream(monkeypatch, fps=15, gop_length=50, decode_seconds=0.01)
    assert [index for index, _, _ in stream.read_levels()] == list(range(250))


def test_slow_decoder_skips_to_keyframe(monkeypatch):
    stream = SimulatedStream(monkeypatch, fps=10, gop_length=20, decode_seconds=0.15)
    frames = list(stream.read_levels())
    assert 130 < len(frames) < 200
    assert max(lag for _, _, lag in frames) < 2
    assert all(abs(level - index) <= 2 for index, level, _ in frames)


@pytest.mark.parametrize(("gop_length", "b_frame_count"), [(10, 0), (10, 2), (190, 0)])
def test_idle_stream_decodes_little_and_resumes_at_current_frame(
    monkeypatch, gop_length, b_frame_count
):
    stream = SimulatedStream(monkeypatch, 10, gop_length, bf=str(b_frame_count))
    frames = stream.read_levels(is_idle=lambda: 1 < stream.now < 17.45)
    idle_levels = {}
    for index, level, _ in frames:
        if index == 174:
            assert stream.decoded_count <= 15
            break
        idle_levels[index] = level
    if gop_length == 10:  # the repeated image is refreshed from a keyframe
        assert idle_levels[173] == pytest.approx(160, abs=2)
    active = [(index, level) for index, level, _ in frames]
    assert [index for index, _ in active] == list(range(175, 250))
    assert all(abs(level - index) <= 2 + b_frame_count for index, level in active)


def test_idle_stream_decodes_gop_that_exceeds_buffer(monkeypatch):
    stream = SimulatedStream(monkeypatch, 10, gop_length=1000, max_bytes=30_000)
    frames = list(stream.read_levels(is_idle=lambda: 1 < stream.now < 20))
    assert all(abs(level - index) <= 2 for index, level, _ in frames[200:])


def test_late_first_keyframe_is_awaited_beyond_timeout(monkeypatch):
    stream = SimulatedStream(monkeypatch, 10, gop_length=100)
    del stream.packets[0]
    assert next(stream.read_levels())[1] == pytest.approx(100, abs=2)


def test_undecodable_stream_raises(monkeypatch):
    stream = SimulatedStream(monkeypatch, 10, gop_length=10)
    for packet in stream.packets[5:]:
        packet.update(bytes(packet.size))
    with pytest.raises(SourceError, match="cannot be decoded"):
        list(stream.read_levels())
    assert stream.now < 3
