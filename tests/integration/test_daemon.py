import re
import subprocess
from collections import Counter

import pytest

from edged.sources import synthetic
from tests.support.brokers import Subscriber
from tests.support.commands import DEMO_MODEL, EDGED, run_cli
from tests.support.fault_injection import FAULT_INJECTION_PROGRAM
from tests.support.images import count_matches, get_payload_boxes, write_image
from tests.support.waiting import get_free_port, wait_until


def test_video_is_published_and_then_run_exits(street_video, broker, subscriber, start_daemon):
    daemon = start_daemon(broker.port, source=street_video)
    assert daemon.process.wait(60) == 0
    subscriber.wait_for_status("status", "offline")
    assert subscriber.get_texts("front/status") == ["offline", "online", "offline"]
    *payloads, last_payload = subscriber.get_payloads("front/detections")
    assert last_payload["detections"] == []
    assert len(payloads) > 5
    for payload in payloads:
        assert (payload["camera"], payload["width"], payload["height"]) == ("front", 960, 540)
        assert payload["frame"] % 2 == 0  # 5 of 10 frames per second
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", payload["time"])
        expected = [sprite.box for sprite in synthetic.get_visible_sprites(payload["frame"] / 10)]
        assert count_matches(expected, get_payload_boxes(payload)) >= 2
    qos_by_topic = {(message.topic.split("/")[-1], message.qos) for message in subscriber.messages}
    assert qos_by_topic >= {("status", 1), ("detections", 0), ("stats", 0)}
    logged_events = re.findall(r"^front: (\w+) (\d+) (\w+)", daemon.log, re.MULTILINE)
    assert logged_events == [
        (event["object"]["label"], str(event["object"]["id"]), event["type"])
        for event in subscriber.get_payloads("front/events")
    ]


def test_sigterm_leaves_offline_retained(broker, subscriber, start_daemon):
    daemon = start_daemon(broker.port, "cameras.back.source=demo:street")
    stats = subscriber.wait_for_payload(
        "stats", lambda stats: all(camera["fps"] for camera in stats["cameras"].values())
    )
    assert (stats["device"], list(stats["cameras"])) == ("cpu", ["front", "back"])
    daemon.terminate()
    with Subscriber(broker.port) as late_subscriber:
        for topic in ("status", "front/status", "back/status"):
            late_subscriber.wait_for_status(topic, "offline")


@pytest.mark.parametrize("protocol", ["auto", "3.1.1"])
@pytest.mark.parametrize("camera_count", [1, 40])
def test_sigterm_during_a_slow_inference_ends_every_track(
    tmp_path, broker, subscriber, start_daemon, camera_count, protocol
):
    write_image(image_path := tmp_path / "still.png", synthetic.render_street(0)[::2, ::2])
    names = ["front", *(f"camera{index}" for index in range(1, camera_count))]
    camera = f"{{source: {image_path}, loop: true, fps: 1}}"
    environment = {
        "FAULT_TARGET": "edged.pipeline:Pipeline.detect_objects",
        "FAULT_TRIGGER_FILE": str(trigger_path := tmp_path / "trigger"),
        "FAULT_DELAY_SECONDS": "60",
    }
    settings = [f"mqtt.protocol={protocol}", *(f"cameras.{name}={camera}" for name in names)]
    daemon = start_daemon(broker.port, *settings, program=FAULT_INJECTION_PROGRAM, env=environment)
    wait_until(lambda: all(subscriber.get_messages(f"{name}/events") for name in names))
    trigger_path.touch()
    wait_until(trigger_path.read_text)
    daemon.terminate()
    subscriber.wait_for_status("status", "offline")
    for name in names:
        types = Counter(event["type"] for event in subscriber.get_payloads(f"{name}/events"))
        assert types["appeared"] == types["gone"] > 0
        assert not any(subscriber.get_payloads(f"{name}/state")[-1]["counts"].values())
        assert subscriber.get_texts(f"{name}/status")[-1] == "offline"


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["run"], 78, "there is no camera"),
        (["run", "--source", "typo.mp4"], 78, "typo.mp4 cannot be read"),
        (["run", "-c", "missing.yaml"], 78, "missing.yaml: cannot be read"),
        (["run", "--source", "demo:street", "--model", "no.tflite"], 78, "no.tflite: cannot be"),
        (["run", "--set", "no-value"], 2, "dotted.key=value"),
        (["detect", "missing.jpg"], 2, "does not exist"),
    ],
)
def test_exit_code_and_message(arguments, code, message):
    command, *options = arguments
    settings = ["mqtt.host=127.0.0.1", f"mqtt.port={get_free_port()}"]
    result = run_cli(command, "--model", DEMO_MODEL, *options, settings=settings, code=code)
    assert message in result.stderr


def run_demo_until(expected_text, *options):
    """Return the demo's output, after stopping it at the first line with `expected_text`."""
    command = [*EDGED, "demo", "--seconds", "60", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        lines = []
        for line in process.stdout:
            lines.append(line.rstrip("\n"))
            if expected_text in line:
                process.terminate()
    assert process.returncode == 0
    return lines


def test_demo_prints_one_line_for_each_event_under_the_web_address():
    _, header, *lines = run_demo_until(" appeared ")
    assert re.match(r"Web UI: http://127\.0\.0\.1:\d+/ ", header)
    assert re.fullmatch(r"\d\d:\d\d:\d\d  street: \w+ 1 appeared \(score [\d.]+\)", lines[0])
    assert " gone " in lines[-1]


def test_demo_prints_mqtt_messages_with_json():
    lines = run_demo_until('"type":"appeared"', "--json")
    assert (lines[0], lines[-1]) == ("edged/demo/status online", "edged/demo/status offline")
    assert any('/street/detections {"camera"' in line and '"person"' in line for line in lines)
