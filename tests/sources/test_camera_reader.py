import numpy as np
import pytest

from edged.config.source import SourceConfig
from edged.sources import camera_reader
from edged.sources.camera_reader import CameraReader
from edged.sources.packet_buffer import PacketBuffer
from tests.support.images import make_solid_image, write_video
from tests.support.rtsp import MediaMtx, StreamingCamera
from tests.support.waiting import wait_until

MAIN_SIZE, SUBSTREAM_LEVEL = (320, 180), 250


@pytest.fixture
def server(tmp_path, cleanup):
    return cleanup.enter_context(MediaMtx(tmp_path))


class DualStreamCamera:
    """Its main stream's gray level changes with each frame. Its substream is nearly white."""

    def __init__(self, server, cleanup):
        self.has_motion, self._frames = False, []
        urls = server.get_url("main"), server.get_url("sub")
        self.main = cleanup.enter_context(
            StreamingCamera(urls[0], lambda index: make_solid_image(*MAIN_SIZE, index * 7 % 200))
        )
        self.substream = cleanup.enter_context(
            StreamingCamera(urls[1], lambda _: make_solid_image(96, 72, SUBSTREAM_LEVEL))
        )
        self.config = SourceConfig(source=urls[0], substream=urls[1], fps=0, timeout=3)
        self.reader = CameraReader("front", self.config)
        self.reader.apply_config(self.config, lambda _: self.has_motion)
        cleanup.callback(self.reader.stop)

    def wait_for_levels(self, condition):
        """Read frames until the gray levels of the last five satisfy `condition`."""
        levels = []

        def is_satisfied():
            if frame := self.reader.read_frame(0.1):
                assert frame.image.size == MAIN_SIZE
                for previous in self._frames[-1:]:
                    assert frame.monotonic_time >= previous.monotonic_time
                    assert frame.index > previous.index
                self._frames.append(frame)
                levels.append(int(frame.image.to_rgb(frame.image.size).mean()))
            return len(levels) >= 5 and condition(levels[-5:])

        wait_until(is_satisfied)


def is_main_decoded(levels):
    return len(set(levels)) == 5 and max(levels) < 210


def is_main_repeated(levels):
    return len(set(levels)) == 1 and max(levels) < 210


def is_substream(levels):
    return min(levels) > 240


@pytest.fixture
def camera(server, cleanup, monkeypatch):
    monkeypatch.setattr(camera_reader, "_HOLD_SECONDS", 0.5)
    camera = DualStreamCamera(server, cleanup)
    # The main stream must show its size before the substream may replace it.
    wait_until(lambda: (frame := camera.reader.read_frame(0.1)) and frame.image.size == MAIN_SIZE)
    return camera


def test_main_stream_is_decoded_only_during_motion(camera):
    camera.reader.set_packet_buffer(buffer := PacketBuffer(60))
    for camera.has_motion in (False, True, False):
        camera.wait_for_levels(is_main_decoded if camera.has_motion else is_main_repeated)
    assert camera.reader.stream_faults == {}
    timestamps = [packet.av_packet.pts for packet in buffer.read_packets(0)]
    assert set(np.diff(timestamps)) == {9000}  # none is missing, at 10 FPS and 90 kHz
    camera.reader.stop()
    assert camera.reader.read_frame(0) is None
    camera.reader.reopen()
    camera.wait_for_levels(is_main_repeated)
    camera.reader.apply_config(camera.config, None)
    camera.wait_for_levels(is_main_decoded)


@pytest.mark.parametrize(
    ("key", "condition"), [("source", is_substream), ("substream", is_main_decoded)]
)
def test_other_stream_replaces_failed_one(camera, key, condition):
    stream = camera.main if key == "source" else camera.substream
    camera.wait_for_levels(is_main_repeated)
    stream.is_stalled = True
    camera.wait_for_levels(lambda levels: condition(levels) and camera.reader.stream_faults)
    assert (camera.reader.fault, list(camera.reader.stream_faults)) == (None, [key])
    stream.is_stalled = False
    camera.wait_for_levels(
        lambda levels: is_main_repeated(levels) and not camera.reader.stream_faults
    )


def test_substream_is_ignored_for_file_source(tmp_path, server, cleanup):
    path = write_video(tmp_path / "video.mp4", [make_solid_image(64, 48)] * 3, fps=100)
    config = SourceConfig(source=str(path), substream=server.get_url())
    reader = CameraReader("front", config)
    cleanup.callback(reader.stop)
    reader.apply_config(config, lambda _: False)
    wait_until(lambda: reader.read_frame(0.1))
    assert reader.stream_faults == {}
