"""The real picamera2, over a fake libcamera."""

import gc
import importlib
import os
import sys
from contextlib import closing
from itertools import islice
from pathlib import Path

import av
import psutil
import pytest

from edged.config.source import SourceConfig
from edged.core.errors import SourceError
from edged.core.types import Size
from edged.sources import picamera
from edged.sources.base import ReadContext
from edged.sources.factory import open_source
from edged.sources.packet_buffer import PacketBuffer
from edged.sources.reader import FrameReader
from edged.sources.video_image import VideoImage
from tests.support.images import RED, is_red, read_first_image
from tests.support.models import write_color_model
from tests.support.waiting import wait_until

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:(videodev2|picamera2)")
FAKES_DIRECTORY = Path(__file__).parents[1] / "support/fakes"


@pytest.fixture
def camera_state(tmp_path, monkeypatch):
    """The file that selects the fake camera's behavior."""
    (path := tmp_path / "camera-state").write_text("ok")
    monkeypatch.setenv("CAMERA_STATE", str(path))
    monkeypatch.setenv("PYTHONPATH", str(FAKES_DIRECTORY), prepend=os.pathsep)
    monkeypatch.syspath_prepend(FAKES_DIRECTORY)
    return path


@pytest.mark.parametrize(
    ("resolution", "expected_size"),
    [(None, (1280, 720)), ((640, 360), (640, 360)), ((333, 187), (332, 186))],
)
def test_full_field_of_view_is_rgb_without_padding(camera_state, resolution, expected_size):
    image = read_first_image("picamera:0", resolution=resolution)
    assert image.size == expected_size
    assert (image.to_rgb(image.size) == RED).all()
    camera = importlib.import_module("libcamera").camera_module
    assert (camera.sensor_size, camera.applied_controls["AfMode"]) == ((2304, 1296), 2)
    assert not camera.is_acquired


@pytest.mark.parametrize(
    ("state", "message"),
    [("absent", "no camera is listed"), ("busy", "resource busy"), ("stalled", "check its cable")],
)
def test_retries_leak_no_descriptors(camera_state, state, message):
    def count_descriptors():
        gc.collect()  # as the daemon does
        return psutil.Process().num_fds()

    read_first_image("picamera:0")
    camera_state.write_text(state)
    counts = []
    for _ in range(10):
        with pytest.raises(SourceError, match=message):
            read_first_image("picamera:0", timeout=0.1)
        counts.append(count_descriptors())
    assert counts[-1] <= counts[1]  # after its first failure, 0.3.31 keeps one selector open
    camera_state.write_text("ok")
    assert is_red(read_first_image("picamera:0"))


def test_inaccessible_dma_heap_is_reported(camera_state, tmp_path, monkeypatch):
    read_first_image("picamera:0")
    camera_state.write_text("absent")
    (tmp_path / "dma_heap").mkdir()
    (tmp_path / "dma_heap/system").touch(0)
    monkeypatch.setattr(picamera, "DEVICE_DIRECTORY", tmp_path)
    monkeypatch.setattr(os, "access", lambda path, _: bool(path.stat().st_mode & 0o600))  # as root
    with pytest.raises(SourceError, match=r"denied for .*dma_heap/system; .* group video"):
        read_first_image("picamera:0")


def test_numpy_abi_mismatch_is_reported(tmp_path, monkeypatch):
    (tmp_path / "picamera2.py").write_text("raise ValueError('numpy.dtype size changed')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "picamera2", raising=False)
    with pytest.raises(SourceError, match="built for the system's NumPy"):
        read_first_image("picamera:0")


@pytest.mark.parametrize("state", ["stalled", "blocked"])
def test_unresponsive_camera_is_reopened_and_does_not_block_exit(
    camera_state, tmp_path, broker, subscriber, start_daemon, state
):
    model = write_color_model(tmp_path / "model.tflite")
    daemon = start_daemon(broker.port, "cameras.front.timeout=1", source="picamera:0", model=model)
    assert subscriber.wait_for_payload("front/detections")["detections"][0]["label"] == "red"
    camera_state.write_text(state)
    subscriber.wait_for_status("front/status", "offline")
    if state == "blocked":  # the abandoned thread still holds the camera
        subscriber.wait_for_payload("stats", lambda stats: "resource busy" in str(stats["cameras"]))
    camera_state.write_text("ok")
    subscriber.wait_for_status("front/status", "online")
    camera_state.write_text(state)
    subscriber.wait_for_status("front/status", "offline")
    daemon.terminate()


def test_motion_uses_lores_stream(camera_state):
    image = read_first_image("picamera:0", resolution=(600, 338))
    assert (image.to_gray(Size(320, 180)) == importlib.import_module("libcamera").LORES_LUMA).all()


def test_config_changes_apply_to_open_camera(camera_state, cleanup):
    config = SourceConfig(source="picamera:0", resolution=(320, 180))
    reader = FrameReader("front", config)
    cleanup.callback(read_first_image, "picamera:0")  # waits for the reader to close the camera
    cleanup.callback(lambda: reader.stop())
    wait_until(lambda: reader.read_frame(0.1))
    camera = importlib.import_module("libcamera").camera_module
    assert reader.apply_config(config.model_copy(update={"fps": 40})) is reader
    wait_until(lambda: camera.applied_controls["FrameDurationLimits"][0] == 25_000)

    reader = reader.apply_config(config.model_copy(update={"resolution": (640, 360)}))
    while not (frame := reader.read_frame(0.1)):
        assert reader.fault == "no frame received yet"
    assert frame.image.size == (640, 360)


def test_second_open_leaves_first_running(camera_state):
    with closing(open_source(SourceConfig(source="picamera:0"))) as source:
        next(source)
        with pytest.raises(SourceError, match="resource busy"):
            read_first_image("picamera:0", timeout=0.1)
        assert all(is_red(frame.retrieve_image()) for frame in islice(source, 6))


def test_encoder_fills_packet_buffer(camera_state, monkeypatch):
    encoders = importlib.import_module("picamera2.encoders")
    monkeypatch.setattr(encoders, "H264Encoder", encoders.LibavH264Encoder)  # as on a Pi 5
    context = ReadContext(30, packet_buffer=PacketBuffer(60))
    config = SourceConfig(source="picamera:0", resolution=(320, 180))
    with closing(open_source(config, context)) as source:
        wait_until(lambda: next(source) and context.packet_buffer.read_packets(3))
    first_packet = context.packet_buffer.read_packets(0)[0]
    assert (first_packet.av_packet.is_keyframe, first_packet.stream.size) == (True, (320, 180))
    frame = av.CodecContext.create("h264", "r").decode(first_packet.av_packet)[0]
    assert is_red(VideoImage(frame))


def test_encoder_failure_leaves_camera_running(camera_state, caplog):
    context = ReadContext(30, packet_buffer=PacketBuffer(60))  # there is no hardware encoder
    with closing(open_source(SourceConfig(source="picamera:0"), context)) as source:
        assert all(is_red(frame.retrieve_image()) for frame in islice(source, 3))
    assert [record.levelname for record in caplog.records].count("WARNING") == 1
