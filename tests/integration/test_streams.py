"""The daemon on network streams that fail."""

import functools
import http.server
import socket
import threading

import cv2
import numpy as np
import pytest

from edged.core.image import encode_jpeg
from edged.sources import synthetic
from tests.support.commands import DEMO_MODEL, run_cli
from tests.support.images import count_matches, get_payload_boxes
from tests.support.proxy import FaultInjectingProxy
from tests.support.rtsp import MediaMtx, StreamingCamera
from tests.support.waiting import get_free_port, wait_until


@pytest.fixture
def server(tmp_path, cleanup):
    return cleanup.enter_context(MediaMtx(tmp_path))


def start_street_camera(server):
    return StreamingCamera(server.get_url(), lambda index: synthetic.render_street(index / 10))


def wait_for_fault(subscriber, text, camera="front"):
    subscriber.wait_for_payload("stats", lambda stats: text in str(stats["cameras"][camera]))


def test_late_stalled_and_closed_stream_is_reopened(server, broker, subscriber, start_daemon):
    daemon = start_daemon(broker.port, "cameras.front.timeout=2", source=server.get_url())
    wait_for_fault(subscriber, "404")
    assert set(subscriber.get_texts("front/status")) <= {"offline"}
    with start_street_camera(server) as camera:
        subscriber.wait_for_payload("front/detections", lambda payload: payload["detections"])
        for camera.is_stalled, status in [(True, "offline"), (False, "online")]:
            subscriber.wait_for_status("front/status", status)
    subscriber.wait_for_status("front/status", "offline")
    with start_street_camera(server):
        subscriber.wait_for_status("front/status", "online")
        daemon.terminate()


def test_unresponsive_server_is_offline_and_password_is_redacted(
    broker, subscriber, start_daemon, cleanup
):
    listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    source = f"rtsp://admin:hunter2@127.0.0.1:{listener.getsockname()[1]}/live?token=hunter2"
    closed = f"cameras.back.source=http://admin:hunter2@127.0.0.1:{get_free_port()}/?pwd=hunter2"
    daemon = start_daemon(broker.port, "cameras.front.timeout=0.3", closed, source=source)
    for _ in range(3):
        cleanup.enter_context(listener.accept()[0])
    wait_for_fault(subscriber, "rtsp://127.0.0.1")
    wait_for_fault(subscriber, "Connection refused", "back")
    daemon.terminate()
    assert subscriber.get_texts("front/status") == ["offline"]
    assert "hunter2" not in daemon.log + "".join(subscriber.get_texts("stats"))


def test_ended_http_stream_is_reopened(tmp_path, broker, subscriber, start_daemon, cleanup):
    jpegs = [encode_jpeg(synthetic.render_street(index / 10)) for index in range(5)]
    (tmp_path / "street.mjpeg").write_bytes(b"".join(jpegs))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    server = cleanup.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    cleanup.callback(server.shutdown)
    source = f"http://127.0.0.1:{server.server_port}/street.mjpeg"
    daemon = start_daemon(broker.port, source=source, env={"no_proxy": "127.0.0.1"})
    subscriber.wait_for_payload("front/detections", lambda data: data["frame"] >= 2 * len(jpegs))
    wait_for_fault(subscriber, "the stream ended")
    daemon.terminate()


def test_daemon_recovers_from_corrupt_rtsp_connection(
    server, broker, subscriber, start_daemon, cleanup
):
    proxy = cleanup.enter_context(FaultInjectingProxy(server.port))
    cleanup.enter_context(
        StreamingCamera(server.get_url(), lambda index: synthetic.render_street(index % 5 / 10))
    )
    source = f"rtsp://127.0.0.1:{proxy.port}/camera"
    daemon = start_daemon(broker.port, "cameras.front.timeout=2", source=source)
    expected = [sprite.box for sprite in synthetic.get_visible_sprites(0.2)]

    def has_expected_boxes(payload):
        return count_matches(expected, get_payload_boxes(payload)) >= 2

    def has_other_boxes_or_fault():
        payloads = subscriber.get_payloads("front/detections")
        return subscriber.get_texts("front/status") or not all(map(has_expected_boxes, payloads))

    subscriber.wait_for_payload("front/detections", has_expected_boxes)
    subscriber.wait_for_status("front/status", "online")
    subscriber.messages.clear()
    proxy.is_corrupting = True
    wait_until(has_other_boxes_or_fault)
    proxy.is_corrupting = False
    subscriber.messages.clear()
    subscriber.wait_for_payload("front/detections", has_expected_boxes)
    daemon.terminate()


def test_resolution_change_keeps_tracks(server, broker, subscriber, start_daemon):
    size, rgb = (960, 540), synthetic.render_street(0)
    expected = np.array([sprite.box for sprite in synthetic.get_visible_sprites(0)])
    with StreamingCamera(server.get_url(), lambda _: cv2.resize(rgb, size)):
        start_daemon(broker.port, source=server.get_url())
        track_ids = []
        for size in [(960, 540), (640, 360), (1280, 720)]:
            payload = subscriber.wait_for_payload(
                "front/detections",
                lambda data, width=size[0]: data["width"] == width and len(data["detections"]) > 1,
            )
            assert count_matches(expected * size[0] / 960, get_payload_boxes(payload)) >= 2
            track_ids.append({detection["id"] for detection in payload["detections"]})
    assert track_ids[0] <= track_ids[1] & track_ids[2]


def test_tracks_survive_switches_between_streams(server, broker, subscriber, start_daemon, cleanup):
    rgb, main_url, substream_url = (
        synthetic.render_street(0),
        server.get_url(),
        server.get_url("sub"),
    )
    small_rgb = cv2.resize(rgb, (640, 480))  # a substream's aspect ratio often differs
    main = cleanup.enter_context(StreamingCamera(main_url, lambda _: rgb))
    substream = cleanup.enter_context(StreamingCamera(substream_url, lambda _: small_rgb))
    settings = [f"cameras.front.substream={substream_url}", "cameras.front.timeout=4"]
    start_daemon(broker.port, *settings, source=main_url)
    subscriber.wait_for_payload("front/detections", lambda payload: len(payload["detections"]) > 1)
    for main.is_stalled, substream.is_stalled, expected_keys in [
        (True, False, ["source"]),
        (False, False, []),
        (False, True, ["substream"]),
    ]:
        wait_until(
            lambda keys=expected_keys: any(
                list(stats["cameras"]["front"]["stream_faults"]) == keys
                for stats in subscriber.get_payloads("stats")[-1:]
            )
        )
    assert subscriber.get_texts("front/status") == ["offline", "online"]
    assert {payload["width"] for payload in subscriber.get_payloads("front/detections")} == {960}
    assert "gone" not in {event["type"] for event in subscriber.get_payloads("front/events")}


def test_check_rejects_missing_password_file(tmp_path):
    settings = [f"cameras.front.source=rtsp://admin@127.0.0.1:{get_free_port()}/main"]
    settings += [f"cameras.front.password_file={tmp_path}/password"]
    result = run_cli("check", "--model", DEMO_MODEL, settings=settings, code=78)
    assert f"cameras.front.password_file: {tmp_path}/password: cannot be read" in result.stderr
