"""Reloads and commands, against a real daemon and broker."""

import gc
import json
import tracemalloc

import pytest
import yaml

from edged.config.loader import read_raw_config
from edged.sources import synthetic
from tests.support.brokers import TOPIC_ROOT, Mosquitto, Subscriber
from tests.support.commands import DEMO_MODEL, run_cli
from tests.support.daemon_control import (
    reload_config,
    run_in_process,
    send_command,
    wait_for_new_payload,
)
from tests.support.images import write_image
from tests.support.models import write_color_model
from tests.support.waiting import wait_until

FULL_FRAME = {"points": [[0, 0], [1, 0], [1, 1], [0, 1]]}


@pytest.fixture
def write_config(tmp_path, broker):
    """Writes the config of a camera that repeats one frame of the synthetic street."""
    write_image(tmp_path / "still.png", synthetic.render_street(0))

    def write(camera=(), **sections):
        front = {"source": "still.png", "loop": True, "fps": 10, "skip_unchanged": False}
        tree = {"model": {"path": str(DEMO_MODEL)}, "cameras": {"front": front | dict(camera)}}
        tree["mqtt"] = {"host": "127.0.0.1", "port": broker.port, "tuning": True}
        (path := tmp_path / "edged.yaml").write_text(yaml.safe_dump(tree | sections))
        return path

    return write


def get_labels(payload):
    return {detection["label"] for detection in payload["detections"]}


def wait_for_second_frame_after_result(subscriber):
    def get_later_messages():
        messages = list(subscriber.messages)
        start = max(index for index, each in enumerate(messages) if each.topic.endswith("/result"))
        return [each for each in messages[start:] if each.topic.endswith("/detections")][1:]

    return json.loads(wait_until(get_later_messages)[0].payload)


def wait_for_detections(subscriber):
    return subscriber.wait_for_payload("front/detections", get_labels)


def test_reload_keeps_tracks_and_an_invalid_file_changes_nothing(
    write_config, subscriber, start_daemon
):
    daemon = start_daemon(None, config=write_config())
    detections = wait_for_detections(subscriber)["detections"]
    write_config({"zones": {"all": FULL_FRAME}}, detect={"labels": ["person"]})
    assert reload_config(daemon, subscriber) == {"ok": True, "reload": True}
    assert "detect.labels, cameras.front.detect.labels, cameras.front.zones.all\n" in daemon.log
    people = [detection for detection in detections if detection["label"] == "person"]
    assert wait_for_second_frame_after_result(subscriber)["detections"] == people
    gone = subscriber.wait_for_payload("front/events", lambda event: event["type"] == "gone")
    assert gone["object"]["label"] != "person"
    subscriber.wait_for_payload(
        "front/state", lambda state: state["zones"] == {"all": {"person": len(people)}}
    )

    for sections, message in [
        ({"detect": {"labels": ["persn"]}}, "edged.yaml:"),
        ({"detect": {"min_scor": 1}}, "no such key"),
        ({"model": {"path": "still.png"}}, "not a TFLite file"),
        ({"state_dir": "elsewhere"}, "needs a restart"),
    ]:
        write_config(**sections)
        assert message in reload_config(daemon, subscriber)["error"]
        subscriber.wait_for_payload(
            "stats", lambda stats, message=message: message in stats["faults"].get("config", "")
        )
        assert wait_for_second_frame_after_result(subscriber)["detections"] == people
    assert subscriber.get_texts("status") == ["online"]
    assert subscriber.get_texts("front/status") == ["offline", "online"]


def test_changed_camera_model_or_broker_restarts_alone(
    tmp_path, write_config, subscriber, start_daemon, cleanup
):
    # The color model's boxes depend on its input region, so it must always see the full frame.
    still = {"source": "still.png", "loop": True, "skip_unchanged": False}
    daemon = start_daemon(None, config=write_config())
    wait_for_detections(subscriber)
    write_config(cameras={"front": still | {"source": "demo:street"}, "back": still})
    daemon.reload()
    subscriber.wait_for_payload("back/detections")
    subscriber.wait_for_payload(
        "front/events", lambda event: event["type"] == "appeared" and event["object"]["id"] > 4
    )

    model = {"path": str(write_color_model(tmp_path / "colors.tflite"))}
    sections = {"cameras": {"back": still}, "model": model, "detect": {"min_score": 0.1}}
    write_config(**sections)
    daemon.reload()
    subscriber.wait_for_payload(
        "back/detections", lambda payload: get_labels(payload) & {"red", "green", "blue"}
    )
    subscriber.wait_for_status("front/state", "")
    assert subscriber.get_texts("status") == ["online"]
    assert subscriber.get_texts("back/status") == ["offline", "online"]

    cleanup.callback((other_broker := Mosquitto(tmp_path).start()).stop)
    expected = subscriber.get_payloads("back/detections")[-1]["detections"]
    write_config(**sections, mqtt={"port": other_broker.port})
    with Subscriber(other_broker.port) as other_subscriber:
        daemon.reload()
        wait_until(lambda: "offline" in subscriber.get_texts("status"))
        assert other_subscriber.wait_for_payload("back/detections")["detections"] == expected


def test_ended_camera_restarts_with_a_new_source(write_config, subscriber, start_daemon):
    back = {"source": "still.png", "loop": True}
    daemon = start_daemon(
        None, config=write_config(cameras={"front": back | {"loop": False}, "back": back})
    )
    wait_until(lambda: subscriber.get_texts("front/status") == ["offline", "online", "offline"])
    assert wait_for_new_payload(subscriber, "stats", 2)["checks"]["cameras"]
    write_config(cameras={"front": {"source": "demo:street"}, "back": back})
    assert reload_config(daemon, subscriber)["ok"]
    subscriber.wait_for_payload("front/events")


def test_command_persists_until_the_file_changes_its_key(write_config, subscriber, start_daemon):
    daemon = start_daemon(None, config=(path := write_config()))
    original_text = path.read_text()
    wait_for_detections(subscriber)
    command = {"detect.labels": ["dog"], "detect.min_score": 0.6}
    assert send_command(subscriber, command) == {"ok": True, "changed": [*command], "saved": True}
    assert get_labels(wait_for_second_frame_after_result(subscriber)) == {"dog"}
    assert subscriber.get_payloads("settings")[-1]["cameras.front.detect.min_score"] == 0.6
    daemon.terminate()
    assert path.read_text() == original_text

    retained = subscriber.client.publish(TOPIC_ROOT + "set", '{"detect.iou": 0.1}', 1, retain=True)
    retained.wait_for_publish()
    subscriber.messages.clear()
    start_daemon(None, config=write_config(detect={"min_score": 0.4}))
    assert get_labels(wait_for_detections(subscriber)) == {"dog"}
    values = subscriber.get_payloads("settings")[-1]
    assert (values["detect.min_score"], values["detect.iou"]) == (0.4, 0.7)
    lines = run_cli("check", "-c", path).stdout.splitlines()
    origins = {line.split(":")[0]: line.split("# ")[-1] for line in lines}
    assert (origins["detect.labels"], origins["detect.iou"]) == ("tuned", "default")
    assert origins["detect.min_score"].startswith(f"{path}:")
    assert send_command(subscriber, {"reset": True})["ok"]
    subscriber.wait_for_payload("front/detections", lambda payload: "person" in get_labels(payload))


@pytest.mark.parametrize("protocol", ["auto", "3.1.1"])
def test_overrides_survive_edits_an_absent_camera_and_a_second_daemon(
    tmp_path, write_config, subscriber, start_daemon, protocol
):
    def start(config, *settings):
        return start_daemon(None, f"mqtt.protocol={protocol}", *settings, config=config)

    camera = {"zones": {"c": FULL_FRAME}}
    daemon = start(path := write_config(camera, detect={"labels": ["person", "car"]}))
    wait_for_detections(subscriber)
    zones = dict.fromkeys("abc", FULL_FRAME)
    command = {"cameras.front.zones": zones, "cameras.front.detect.labels.person.min_score": 0.6}
    assert send_command(subscriber, command)["saved"]
    write_config(cameras={"back": {"source": "still.png", "loop": True}})
    assert reload_config(daemon, subscriber)["ok"]

    (other_path := tmp_path / "other.yaml").write_text(path.read_text())
    other_daemon = start(other_path, "name=other")
    wait_until(lambda: subscriber.get_messages("back/detections", "edged/other/"))
    subscriber.client.publish("edged/other/set", '{"reset": true}')
    (result,) = wait_until(lambda: subscriber.get_payloads("set/result", "edged/other/"))
    assert (result["ok"], result["saved"]) == (True, False)
    other_daemon.terminate()
    daemon.terminate()

    subscriber.messages.clear()
    zones["c"] = FULL_FRAME | {"loitering": 5}
    start(write_config({"zones": {"c": zones["c"]}}, detect={"labels": ["person", "dog"]}))
    values = subscriber.wait_for_payload("settings")
    assert values["cameras.front.zones"] == zones
    assert values["cameras.front.detect.labels"] == {"person": {"min_score": 0.6}, "dog": {}}
    subscriber.wait_for_payload("front/detections", lambda p: get_labels(p) == {"person", "dog"})


def test_label_threshold_equal_to_the_default_takes_effect(write_config, subscriber, start_daemon):
    start_daemon(None, config=write_config(detect={"min_score": 1, "labels": ["person", "car"]}))
    subscriber.wait_for_status("front/status", "online")
    assert send_command(subscriber, {"detect.labels.person.min_score": 0.5})["ok"]
    assert get_labels(wait_for_detections(subscriber)) == {"person"}


def test_invalid_commands_are_rejected_atomically(write_config, subscriber, start_daemon):
    daemon = start_daemon(None, config=write_config())
    wait_for_detections(subscriber)
    valid = {"detect.min_score": 0.9}
    malformed = (b"", b"\xff", b"{", b"[]", b'{"detect.min_score": NaN}')
    fixed_keys = ("detect", "cameras.back.fps", "cameras.front.source", "model.path")
    fixed_keys += ("mqtt.password", "state_dir", "snapshots", "web.enabled", "detect.tiles")
    for command, message in [
        *((payload, "is a JSON object") for payload in malformed),
        (b'{"detect.labels":' + b"[" * 900 + b"]" * 900 + b"}", "is a JSON object"),
        (b" " * 70_000, "the limit is 65536"),
        (valid | {"detect.iou": 7}, "detect.iou: this should be less than"),
        ({"cameras.front.zones.a": {"points": [[0, 0], [1, 1], [1, 0], [0, 1]]}}, "intersects"),
        (valid | {"detect.labels": ["persn"]}, 'Did you mean "person"?'),
        *((valid | {key: True}, f"{key}: this cannot be set") for key in fixed_keys),
    ]:
        assert message in send_command(subscriber, command)["error"]
    assert len(subscriber.get_messages("settings")) == 1
    for _ in range(200):
        subscriber.client.publish(TOPIC_ROOT + "set", json.dumps(valid))
    subscriber.wait_for_payload("set/result", lambda result: "Too many" in result.get("error", ""))
    wait_until(lambda: send_command(subscriber, {"detect.min_score": 0.3})["ok"])
    daemon.terminate()


def test_command_is_rejected_without_mqtt_tuning(broker, subscriber, start_daemon):
    start_daemon(broker.port)
    wait_for_detections(subscriber)
    assert send_command(subscriber, {"detect.min_score": 1})["error"].startswith("mqtt.tuning: ")
    assert wait_for_new_payload(subscriber, "front/detections", 3)["detections"]
    assert not subscriber.get_messages("settings")


def test_thousand_reloads_lose_no_track_and_leak_no_memory(write_config, subscriber):
    path, heap_sizes = write_config(name="test"), []
    with run_in_process(lambda: read_raw_config(path)) as daemon:
        expected = wait_for_detections(subscriber)["detections"]
        tracemalloc.start()
        for index in range(1000):
            camera = {"zones": {"all": FULL_FRAME | {"hysteresis": index / 1000}}, "fps": 30}
            write_config(camera, name="test", detect={"min_score": 0.3 + index / 10_000})
            assert daemon.reload_config().is_ok
            if index in (200, 999):
                gc.collect()
                snapshot = tracemalloc.take_snapshot()
                traces = snapshot.filter_traces([tracemalloc.Filter(True, "*/edged/*")]).traces
                heap_sizes.append(sum(t.size for t in traces if t.size < 100_000))  # not frames
        tracemalloc.stop()
        assert wait_for_second_frame_after_result(subscriber)["detections"] == expected
        events = subscriber.get_payloads("front/events")
        event_counts = daemon.get_status().cameras["front"].event_counts
    assert event_counts["entered", "person"] == [d["label"] for d in expected].count("person")
    event_types = [event["type"] for event in events if event["type"] != "stopped"]
    assert event_types == ["appeared"] * len(expected) + ["entered"] * len(expected)
    assert heap_sizes[1] - heap_sizes[0] < 200_000
