import io

import av
from hypothesis import given
from hypothesis import strategies as st

from edged.config.source import SourceConfig
from edged.sources.camera_reader import CameraReader
from edged.sources.packet_buffer import PacketBuffer, VideoPacket, copy_packet
from tests.support.images import RED, make_solid_image, write_video
from tests.support.waiting import wait_until


def append_packet(buffer, monotonic_time, is_keyframe, size=10):
    packet = av.Packet(size)
    packet.is_keyframe = is_keyframe
    buffer.append_packet(VideoPacket(packet, None), monotonic_time)


def test_retention_starts_at_keyframe():
    buffer = PacketBuffer(retention_seconds=5)
    for second in range(20):
        append_packet(buffer, second, second % 4 == 0)
    assert [packet.sequence_number for packet in buffer.read_packets(0)] == list(range(12, 20))
    assert [packet.sequence_number for packet in buffer.read_packets(18)] == [18, 19]
    assert buffer.read_packets(20) == []
    assert [buffer.find_keyframe(time).monotonic_time for time in (0, 15, 16)] == [12, 12, 16]


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 30_000)), min_size=1), st.integers(0, 9))
def test_size_is_bounded_and_packets_are_consecutive(packets, retention_seconds):
    buffer = PacketBuffer(retention_seconds, max_bytes=50_000)
    for index, (is_keyframe, size) in enumerate(packets):
        append_packet(buffer, index, is_keyframe, size)
        kept = buffer.read_packets(0)
        numbers = [packet.sequence_number for packet in kept]
        assert sum(packet.av_packet.size for packet in kept) <= 50_000
        assert numbers == list(range(index + 1 - len(kept), index + 1))
        keyframes = [packet for packet in kept if packet.av_packet.is_keyframe]
        assert buffer.find_keyframe() is (keyframes[-1] if keyframes else None)


def test_buffered_packets_can_be_muxed_after_source_closes(tmp_path, cleanup):
    path = write_video(tmp_path / "video.mp4", [make_solid_image(64, 48, RED)] * 10, fps=100)
    config, buffer = SourceConfig(source=str(path)), PacketBuffer(retention_seconds=60)
    reader = CameraReader("front", config)
    cleanup.callback(reader.stop)
    reader.set_packet_buffer(buffer)
    wait_until(lambda: not reader.read_frame(0.1) and reader.has_ended)
    packets = buffer.read_packets(0)
    info = packets[0].stream
    with av.open(file := io.BytesIO(), "w", "mp4") as output:
        width, height = info.size
        stream = output.add_mux_stream(info.codec_name, width=width, height=height)
        stream.time_base = info.time_base
        for packet in packets:
            copy = copy_packet(packet.av_packet)
            copy.stream = stream
            if packet is packets[0]:  # a stream without a codec context has no `extradata`
                data_type = av.packet.packet_sidedata_type_from_literal("new_extradata")
                side_data = av.packet.PacketSideData(data_type, len(info.extradata))
                side_data.update(info.extradata)
                copy.set_sidedata(side_data)
            output.mux(copy)
    with av.open(io.BytesIO(file.getvalue())) as container:
        assert len(list(container.decode())) == 10
