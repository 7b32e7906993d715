import time
from contextlib import closing
from itertools import islice, pairwise

import pytest

from edged.config.source import SourceConfig
from edged.core.errors import SourceError
from edged.core.image import encode_jpeg
from edged.sources.factory import open_source
from edged.sources.reader import FrameReader
from tests.support.encoding import encode_h264
from tests.support.http_camera import HttpCamera, serve_raw_stream
from tests.support.images import RED, is_red, make_solid_image, read_first_image
from tests.support.rtsp import MediaMtx, StreamingCamera
from tests.support.waiting import wait_until

RED_IMAGE = make_solid_image(320, 240, RED)
RED_JPEG = encode_jpeg(RED_IMAGE)


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def read_frames(url, count, **keys):
    with closing(open_source(SourceConfig(source=url, **keys))) as source:
        frames = [(frame, frame.retrieve_image()) for frame in islice(source, count)]
    assert [is_red(image) for _, image in frames] == [True] * count
    return [frame for frame, _ in frames]


def get_image_or_error(url, **keys):
    try:
        return read_first_image(url, **keys)
    except SourceError as error:
        return str(error)


def wait_for_image(url, **keys):
    wait_until(lambda: "404" not in str(get_image_or_error(url, **keys)))
    return read_first_image(url, **keys)


@pytest.mark.parametrize("path", ["mjpeg", "esp32"])
def test_mjpeg_stream_plays_over_one_connection(path):
    with HttpCamera(RED_JPEG) as camera:
        read_frames(camera.get_url(path), 10)
        assert camera.request_count <= 2  # the first probes the format


@pytest.mark.parametrize("path", ["snapshot.jpg", "cgi-bin/snap.cgi?channel=1", "a%20b%2d.jpeg"])
def test_snapshot_url_is_polled_at_fps(path):
    with HttpCamera(RED_JPEG, "admin:p@ss") as camera:
        frames = read_frames(camera.get_url(path, "admin:p%40ss"), 6, fps=20)
    intervals = [
        later.capture_time - earlier.capture_time for earlier, later in pairwise(frames[1:])
    ]
    assert min(intervals) > 0.049


def test_snapshot_camera_stays_online_through_one_bad_response(cleanup):
    camera = cleanup.enter_context(HttpCamera(RED_JPEG))
    reader = FrameReader("front", SourceConfig(source=camera.get_url("snapshot"), fps=10))
    cleanup.callback(reader.stop)
    wait_until(lambda: reader.read_frame(0.1) and reader.frame_count > 2)
    for camera.jpeg in (b"truncated", RED_JPEG):
        expected_count = camera.request_count + 2
        while camera.request_count < expected_count:
            reader.read_frame(0.02)
            assert reader.fault is None


@pytest.mark.parametrize("path", ["mjpeg", "snapshot"])
def test_camera_is_offline_while_frames_are_undecodable(cleanup, path):
    camera = cleanup.enter_context(HttpCamera(RED_JPEG))
    reader = FrameReader("front", SourceConfig(source=camera.get_url(path), timeout=1))
    cleanup.callback(reader.stop)
    wait_until(lambda: reader.read_frame(0.1))
    camera.jpeg, request_count = b"\xff\xd8" + bytes(3000) + b"\xff\xd9", camera.request_count
    wait_until(lambda: reader.fault and camera.request_count > request_count)
    camera.jpeg = RED_JPEG
    wait_until(lambda: reader.read_frame(0.1) and not reader.fault)


def test_rate_below_timeout_causes_no_fault(cleanup):
    camera = cleanup.enter_context(HttpCamera(RED_JPEG))
    reader = FrameReader("front", SourceConfig(source=camera.get_url("a"), fps=0.01, timeout=2))
    cleanup.callback(reader.stop)
    wait_until(lambda: reader.read_frame(0.1))
    wait_until(lambda: reader.last_frame_time > time.monotonic() + 10)
    assert (reader.fault, camera.request_count) == (None, 1)


@pytest.mark.parametrize("codec", ["h264", "mjpeg"])
def test_raw_tcp_stream_plays(codec):
    jpeg = encode_jpeg(make_solid_image(1920, 1080, RED))
    frames = [jpeg] if codec == "mjpeg" else list(map(bytes, encode_h264([RED_IMAGE] * 10, 10)))
    with serve_raw_stream(frames) as url:
        read_frames(url, 5)


def test_sample_aspect_ratio_of_stream_is_applied():
    packets = encode_h264([RED_IMAGE] * 10, 2, sample_aspect_ratio=2)
    with serve_raw_stream(list(map(bytes, packets))) as url:
        assert read_first_image(url).size == (640, 240)


@pytest.mark.parametrize(("offered", "other"), [("udp", "tcp"), ("tcp", "udp")])
def test_rtsp_transport_is_selected(tmp_path, cleanup, offered, other):
    server = cleanup.enter_context(MediaMtx(tmp_path, transports=offered))
    url = server.get_url()
    cleanup.enter_context(StreamingCamera(url, lambda _: RED_IMAGE, transport=offered))
    assert is_red(wait_for_image(url))
    assert is_red(read_first_image(url, rtsp_transport=offered))
    assert "not supported" in get_image_or_error(url, rtsp_transport=other)


@pytest.mark.parametrize("method", ["basic", "digest"])
def test_rtsp_login_forms(tmp_path, cleanup, method):
    users = "{user: any, permissions: [{action: publish}]}, "
    users += "{user: admin, pass: 'p@s#+$s', permissions: [{action: read}]}"
    lines = [f"rtspAuthMethods: [{method}]", f"authInternalUsers: [{users}]"]
    server = cleanup.enter_context(MediaMtx(tmp_path, *lines))
    cleanup.enter_context(StreamingCamera(server.get_url(), lambda _: RED_IMAGE))
    template = server.get_url().replace("://", "://{}@")
    assert is_red(wait_for_image(template.format("admin:p%40s%23%2B%24s")))
    assert is_red(read_first_image(template.format("admin:p@s%23+$s")))
    (password_file := tmp_path / "password").write_bytes(b"\xef\xbb\xbfp@s#+$s\r\n\r\n")
    assert is_red(read_first_image(template.format("admin"), password_file=password_file))
    password_file.write_text("hunter2")
    error = get_image_or_error(template.format("admin"), password_file=password_file)
    assert error == f"{server.get_url()}: 401 Unauthorized; check the user name and the password."
    password_file.unlink()
    assert "cannot be read" in get_image_or_error(
        template.format("admin"), password_file=password_file
    )
