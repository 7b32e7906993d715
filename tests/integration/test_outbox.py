import random
import subprocess
import sys

import pytest

from edged.sources.images import read_image
from tests.support.brokers import Mosquitto, Subscriber, format_persistence_config
from tests.support.images import make_solid_image, write_image
from tests.support.models import write_color_model
from tests.support.waiting import get_free_port, wait_until

FULL_FRAME_ZONE = "{points: [[0, 0], [1, 0], [1, 1], [0, 1]]}"


def test_unusable_state_directory_does_not_stop_events(broker, subscriber, start_daemon):
    start_daemon(broker.port, "state_dir=/dev/null/state")
    subscriber.wait_for_payload("front/events")
    stats = subscriber.wait_for_payload("stats", lambda stats: stats["outbox"]["fault"])
    assert "Not a directory" in stats["outbox"]["fault"]


def test_open_tracks_end_after_a_crash_without_a_camera(broker, subscriber, start_daemon):
    regions = [
        f"cameras.front.zones.all={FULL_FRAME_ZONE}",
        "cameras.front.lines.gate.points=[[0.5, 0], [0.5, 1]]",
    ]
    daemon = start_daemon(get_free_port(), *regions)  # no broker listens there
    daemon.wait_for_log("front is online")
    daemon.process.kill()
    daemon.process.wait()
    daemon = start_daemon(broker.port, *regions)
    subscriber.wait_for_payload("front/events", lambda event: event["type"] == "crossed")
    daemon.process.kill()
    subscriber.wait_for_status("status", "offline")
    start_daemon(broker.port, *regions, source="/dev/video99")
    subscriber.wait_for_payload(
        "stats",
        lambda s: "video99" in (s["cameras"]["front"]["fault"] or "") and not s["outbox"]["depth"],
    )

    events = {e["event_id"]: e for e in subscriber.get_payloads("front/events")}.values()
    types_by_id = {}
    for event in events:
        if event["type"] != "crossed":
            types_by_id.setdefault(event["object"]["id"], []).append(event["type"])
    assert set(map(tuple, types_by_id.values())) == {("appeared", "entered", "left", "gone")}
    state = subscriber.get_payloads("front/state")[-1]
    assert (state["counts"], state["zones"]) == ({}, {"all": {}})
    assert sum(state["lines"]["gate"].values()) == sum(e["type"] == "crossed" for e in events)


def test_ten_thousand_events_survive_kills_and_outages(tmp_path, cleanup):
    broker = Mosquitto(tmp_path, *format_persistence_config(tmp_path)).start()
    cleanup.callback(broker.stop)
    subscriber = cleanup.enter_context(Subscriber(broker.port, session="counter"))
    command = [sys.executable, "-m", "tests.support.event_source", str(broker.port)]
    command += [tmp_path / "state", "10000"]
    generator, kill_count = random.Random(0), 0

    def get_event_numbers():
        events = subscriber.get_payloads("front/events")
        # Each `gone` ends the track that a kill left open.
        return list(dict.fromkeys(int(e["event_id"]) for e in events if e["type"] != "gone"))

    def wait_for_progress(source):
        """Wait for a random number of events. Return False after the last one."""
        return all(source.stdout.readline() for _ in range(generator.randint(2, 6)))

    has_more_events = True
    while has_more_events:
        with subprocess.Popen(command, stdout=subprocess.PIPE) as source:
            if is_outage := wait_for_progress(source) and generator.random() < 0.4:
                broker.stop()
            if has_more_events := wait_for_progress(source):
                source.kill()
            if is_outage:
                broker.start()
            try:
                if not has_more_events:
                    wait_until(lambda: len(subscriber.messages) >= 10_000, 120)
                    wait_until(lambda: len(get_event_numbers()) == 10_000)
            finally:
                source.kill()
        kill_count += 1
    assert get_event_numbers() == list(range(10_000))
    assert kill_count > 10


def test_snapshots_go_only_to_the_directory_when_mqtt_is_off(
    tmp_path, broker, subscriber, start_daemon
):
    image = write_image(tmp_path / "in/red.png", make_solid_image(64, 64, (255, 0, 0)))
    settings = [f"snapshots={{mqtt: false, folder: {tmp_path}/out}}", "cameras.front.loop=true"]
    model = write_color_model(tmp_path / "model.tflite")
    start_daemon(broker.port, *settings, source=image, model=model)
    subscriber.wait_for_payload("front/events")
    [path] = wait_until(lambda: list(tmp_path.glob("out/*Z-front-red-1.jpg")))
    assert read_image(path).rgb[5, 5].tolist() == pytest.approx([255, 0, 0], abs=5)
    assert not subscriber.get_messages("front/snapshot")
