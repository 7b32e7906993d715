"""Against Home Assistant's own MQTT integration, over a real broker."""

import hashlib
import json
import os
import re
import subprocess
import time
from pathlib import Path

import pytest

from edged.sinks.messages import format_timestamp
from tests.support.proxy import MqttProxy
from tests.support.requirements import skip_unless
from tests.support.waiting import wait_until

FULL_FRAME_ZONE = "{points: [[0, 0], [1, 0], [1, 1], [0, 1]]}"
SPECIAL_NAME = 'Hof "süd" {{ 1 }}'
SETTINGS = ["mqtt.homeassistant=true", "snapshots=true"]
LINE = "cameras.front.lines.gate={points: [[0.5, 0], [0.5, 1]], directions: [in, out]}"


class HomeAssistant:
    def __init__(self, port, directory, blueprint_inputs=()):
        python = os.environ.get("EDGED_HOMEASSISTANT")
        skip_unless(python, "EDGED_HOMEASSISTANT does not name a Python that has Home Assistant")
        directory.mkdir(exist_ok=True)
        self._report_path, self._log_path = directory / "report.json", directory / "log"
        self._report_path.unlink(missing_ok=True)
        script = Path(__file__).parents[1] / "support/home_assistant.py"
        with self._log_path.open("w") as log:
            self._process = subprocess.Popen(
                [python, "-P", script, str(port), directory, json.dumps(blueprint_inputs)],
                stderr=log,
            )
        wait_until(lambda: self._report_path.exists() or self._process.poll() is not None, 120)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        warnings = [
            line
            for line in self._log_path.read_text().splitlines()
            if "homeassistant.components" in line or "template" in line
        ]
        print(self._log_path.read_text())
        assert not warnings

    def get_entity(self, name):
        return json.loads(self._report_path.read_text())[0].get(f"test {name}", [None, {}])

    def get_entity_ids(self):
        return {entity[2] for entity in json.loads(self._report_path.read_text())[0].values()}

    def wait_for_state(self, name, condition):
        wait_until(
            lambda: (
                (state := self.get_entity(name)[0]) not in (None, "unknown") and condition(state)
            )
        )

    def call_action(self, *action):
        (temporary_path := self._report_path.with_name("call.tmp")).write_text(json.dumps(action))
        call_path = temporary_path.rename(temporary_path.with_name("call.json"))
        wait_until(lambda: not call_path.exists())

    @property
    def notifications(self):
        return json.loads(self._report_path.read_text())[1]


@pytest.fixture
def home_assistant(broker, tmp_path, cleanup):
    return cleanup.enter_context(HomeAssistant(broker.port, tmp_path / "home_assistant"))


def test_entities_reflect_the_scene_and_the_config(home_assistant, broker, start_daemon):
    zone = f"cameras.front.zones.{SPECIAL_NAME}={FULL_FRAME_ZONE}"
    daemon = start_daemon(broker.port, *SETTINGS, zone, LINE)
    for name in (
        "front occupancy",
        "front person occupancy",
        f"front {SPECIAL_NAME} person occupancy",
        "front camera",
    ):
        home_assistant.wait_for_state(name, "on".__eq__)
    for name in ("front count", f"front {SPECIAL_NAME} person count", "front frame rate"):
        home_assistant.wait_for_state(
            name, lambda state: state != "unavailable" and float(state) > 0
        )
    for name in ("front gate in", "front gate out", "Events waiting"):
        home_assistant.wait_for_state(name, str.isdigit)
    home_assistant.wait_for_state("Detector", "cpu".__eq__)
    for name in ("front events", "front snapshot"):
        home_assistant.wait_for_state(name, lambda state: state.startswith("20"))
    assert home_assistant.get_entity("front events")[1]["object"]["label"] in (
        "person",
        "car",
        "dog",
    )
    daemon.terminate()
    home_assistant.wait_for_state("front occupancy", "unavailable".__eq__)

    daemon = start_daemon(broker.port, *SETTINGS, zone)
    home_assistant.wait_for_state("front occupancy", "on".__eq__)
    wait_until(lambda: home_assistant.get_entity("front gate in")[0] is None)
    daemon.terminate()
    start_daemon(broker.port)
    wait_until(lambda: home_assistant.get_entity("front occupancy")[0] is None)


def test_blueprint_filters_events_and_links_their_own_files(tmp_path, broker, subscriber, cleanup):
    inputs = {
        "defaults": {},
        "zone": {"place": "porch", "web_url": "http://127.0.0.1:1/", "web_token": "secret"},
        "types": {"types": ["left"], "labels": ["Person", "cat"], "snapshot": "image.front"},
        "cooldown": {"cooldown": 600},
        "conditions": {"conditions": [{"condition": "template", "value_template": "{{ false }}"}]},
    }
    automations = [value | {"topic": f"edged/{name}/+/events"} for name, value in inputs.items()]
    automations.append({"topic": "marker"})
    home_assistant = cleanup.enter_context(HomeAssistant(broker.port, tmp_path / "ha", automations))

    def publish_event(
        topic, event_id, event_type="appeared", label="person", age_seconds=0, **keys
    ):
        event = {"event_id": event_id, "type": event_type, "camera": "front"}
        event |= {"time": format_timestamp(time.time() - age_seconds), "object": {"label": label}}
        subscriber.client.publish(topic, json.dumps(event | keys), qos=1)

    def get_notifications():
        return {n["data"]["tag"]: n for n in home_assistant.notifications}

    def wait_for_marker(marker):
        wait_until(lambda: publish_event("marker", marker) or marker in get_notifications())

    wait_for_marker("start")
    for name in inputs:
        topic = f"edged/{name}/front/events"
        publish_event(topic, f"{name} stale", age_seconds=600)
        publish_event(topic, f"{name} dog", label="dog")
        publish_event(topic, f"{name} other zone", "entered", zone="lawn")
        publish_event(topic, f"{name} left", "left", zone="porch")
        for index in range(3):
            files = {"snapshot": f"ü{index}.jpg", "clip": "a.mp4"}
            publish_event(topic, f"{name} appeared {index}", **files)
            publish_event(topic, f"{name} entered {index}", "entered", zone="porch", **files)
    wait_for_marker("end")
    notifications = get_notifications()
    assert notifications.keys() - {"start", "end"} == {
        *(f"defaults appeared {index}" for index in range(3)),
        *(f"zone entered {index}" for index in range(3)),
        "types left",
        "cooldown appeared 0",
    }
    assert notifications["types left"]["data"]["image"] == "/api/image_proxy/image.front"
    for index in range(3):
        notification = notifications[f"zone entered {index}"]
        key = hashlib.sha256(f"ü{index}.jpg:secret".encode()).hexdigest()
        expected = f"http://127.0.0.1:1/snapshots/%C3%BC{index}.jpg?key={key}"
        assert (notification["message"], notification["data"]["image"]) == (
            "Person entered porch",
            expected,
        )
        assert notification["data"]["url"].startswith("http://127.0.0.1:1/clips/a.mp4?key=")


def test_dead_camera_is_unavailable_and_a_backlog_fires_no_event(
    home_assistant, broker, subscriber, start_daemon
):
    cameras = ["cameras.test.source=demo:street", f"cameras.test.zones.test={FULL_FRAME_ZONE}"]
    start_daemon(broker.port, *SETTINGS, *cameras, source="/dev/video99")
    for name in ("person occupancy", "zone person occupancy", "Problem"):  # no word is repeated
        home_assistant.wait_for_state(name, "on".__eq__)
    assert home_assistant.get_entity("Problem")[1]["checks"]["cameras"] is False
    home_assistant.wait_for_state("front camera", "off".__eq__)
    for name in ("front occupancy", "front person count", "front events"):
        home_assistant.wait_for_state(name, "unavailable".__eq__)

    def publish_message(topic, payload):
        subscriber.client.publish(f"edged/test/front/{topic}", payload, qos=1)

    publish_message("status", "online")
    for event_type, age_seconds in (("appeared", 0), ("gone", 600)):
        event = {"type": event_type, "time": format_timestamp(time.time() - age_seconds)}
        publish_message("events", json.dumps(event))
    publish_message("state", json.dumps({"counts": {"person": 7}}))
    home_assistant.wait_for_state("front person count", "7".__eq__)
    assert home_assistant.get_entity("front events")[1]["event_type"] == "appeared"


def test_entities_keep_their_ids_when_discovery_must_be_split(
    home_assistant, broker, subscriber, start_daemon, cleanup
):
    proxy = cleanup.enter_context(MqttProxy(broker.port, "3.1.1"))
    zones = [f"cameras.front.zones.{name}={FULL_FRAME_ZONE}" for name in "abc"]
    daemon = start_daemon(proxy.port, *SETTINGS, *zones)
    home_assistant.wait_for_state("front c person occupancy", "on".__eq__)
    daemon.terminate()
    home_assistant.wait_for_state("front c person occupancy", "unavailable".__eq__)
    entity_ids = home_assistant.get_entity_ids()
    proxy.is_fatal = lambda packet: len(packet) > 16_000
    daemon = start_daemon(proxy.port, *SETTINGS, *zones)
    for name in ("front c person occupancy", "front occupancy"):
        home_assistant.wait_for_state(name, "on".__eq__)
    wait_until(lambda: home_assistant.get_entity_ids() == entity_ids)
    assert len({m.topic for m in subscriber.messages if m.topic.endswith("/config")}) > 1
    daemon.terminate()
    start_daemon(proxy.port, *SETTINGS)
    expected = {entity_id for entity_id in entity_ids if not re.search("front_[abc]_", entity_id)}
    wait_until(lambda: home_assistant.get_entity_ids() == expected)


def test_discovery_is_republished_when_home_assistant_restarts(broker, subscriber, start_daemon):
    def get_discovery_messages():
        return [m for m in subscriber.messages if m.topic.startswith("homeassistant/device/")]

    start_daemon(broker.port, *SETTINGS, source="/dev/video99")
    subscriber.wait_for_payload("stats")
    wait_until(lambda: len(get_discovery_messages()) == 1)
    subscriber.client.publish("homeassistant/status", "online")
    wait_until(
        lambda: len(get_discovery_messages()) == len(subscriber.get_messages("front/state")) == 2
    )


def test_numbers_and_switches_set_runtime_overrides(
    home_assistant, broker, subscriber, start_daemon
):
    start_daemon(broker.port, *SETTINGS, "mqtt.tuning=true", "cameras.front.fps=0")
    home_assistant.wait_for_state("front min_score", "0.5".__eq__)
    home_assistant.wait_for_state("front skip_unchanged", "on".__eq__)
    home_assistant.call_action(
        "number", "set_value", {"entity_id": "number.test_front_min_score", "value": 0.65}
    )
    home_assistant.call_action(
        "switch", "turn_off", {"entity_id": "switch.test_front_skip_unchanged"}
    )
    home_assistant.wait_for_state("front min_score", "0.65".__eq__)
    home_assistant.wait_for_state("front skip_unchanged", "off".__eq__)
    home_assistant.call_action("button", "press", {"entity_id": "button.test_reset_tuning"})
    home_assistant.wait_for_state("front min_score", "0.5".__eq__)
    for action, expected in (("turn_off", "unavailable"), ("turn_on", "on")):
        home_assistant.call_action("switch", action, {"entity_id": "switch.test_front_enabled"})
        home_assistant.wait_for_state("front occupancy", expected.__eq__)
    state, attributes, _ = home_assistant.get_entity("front fps")
    assert (state, attributes["min"]) == ("unknown", 0.1)
