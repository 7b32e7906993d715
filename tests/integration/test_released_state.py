"""The state files of version 0.1.0 open whole."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from edged.demo import MODEL as DEMO_MODEL
from tests.support.needs import eventually as wait_until

FIXTURES = Path(__file__).with_name("released_state")


@pytest.fixture
def state_directory(tmp_path):
    return Path(shutil.copytree(FIXTURES, tmp_path / "state"))


def query_outbox(state_directory, query):
    with closing(sqlite3.connect(state_directory / "outbox.sqlite3")) as database:
        return database.execute(query).fetchall()


def read_facts(state_directory):
    rows = query_outbox(state_directory, "SELECT key, value FROM facts")
    return {key: json.loads(value) for key, value in rows}


def test_outbox_keeps_events_tracks_ids_and_totals(
    state_directory, broker, subscriber, start_daemon
):
    queued = query_outbox(state_directory, "SELECT topic, payload FROM events ORDER BY number")
    facts = read_facts(state_directory)
    open_tracks = {key: value for key, value in facts.items() if key.startswith("open/")}
    assert len(queued) > 10
    assert any(track["current_zones"] for track in open_tracks.values())

    start_daemon(broker.port, f"model.path={DEMO_MODEL}", config=FIXTURES / "edged.yaml")

    def get_events():
        messages = list(subscriber.messages)
        return [(m.topic, json.loads(m.payload)) for m in messages if m.topic.endswith("/events")]

    def get_new_events(event_type):
        return [event for _, event in get_events()[len(queued) :] if event["type"] == event_type]

    appeared = wait_until(lambda: get_new_events("appeared"))[0]
    expected = [(f"edged/test/{topic}", json.loads(payload)) for topic, payload in queued]
    assert get_events()[: len(queued)] == expected
    assert appeared["object"]["id"] == facts[f"last-id/{appeared['camera']}"] + 1
    gone = {f"open/{e['camera']}/{e['object']['id']}" for e in get_new_events("gone")}
    left = {(f"open/{e['camera']}/{e['object']['id']}", e["zone"]) for e in get_new_events("left")}
    assert gone >= set(open_tracks)
    assert left >= {(key, z) for key, track in open_tracks.items() for z in track["current_zones"]}
    totals = {direction: facts[f"total/front/gate/{direction}"] for direction in ("in", "out")}
    first_totals = subscriber.wait("front/state")["lines"]["gate"]
    assert all(0 <= first_totals[key] - total <= 1 for key, total in totals.items())


def test_entities_and_topics_of_a_removed_camera_are_cleared(
    tmp_path, state_directory, broker, subscriber, start_daemon
):
    announced = read_facts(state_directory)["homeassistant"]
    text = (FIXTURES / "edged.yaml").read_text()
    config = tmp_path / "edged.yaml"
    config.write_text(text.replace("  back:\n    source: demo:street\n    fps: 2\n", ""))
    start_daemon(broker.port, f"model.path={DEMO_MODEL}", config=config)

    def get_components():
        messages = [m for m in list(subscriber.messages) if m.topic.startswith("homeassistant/")]
        payloads = [json.loads(message.payload) for message in messages if message.payload]
        return {key: value for p in payloads for key, value in p.get("components", {}).items()}

    wait_until(lambda: set(get_components()) >= set(announced["platforms"]))
    removed = {key for key, component in get_components().items() if set(component) == {"platform"}}
    assert removed == {key for key in announced["platforms"] if "back_" in key}
    wait_until(lambda: subscriber.texts("back/status") == subscriber.texts("back/state") == [""])


@pytest.mark.usefixtures("state_directory")
def test_runtime_overrides_stay_in_effect(broker, subscriber, start_daemon):
    start_daemon(broker.port, f"model.path={DEMO_MODEL}", config=FIXTURES / "edged.yaml")
    settings = subscriber.wait("settings")
    assert (settings["detect.min_score"], settings["cameras.front.fps"]) == (0.55, 8)
    assert settings["detect.labels"]["person"]["min_score"] == 0.6
    assert list(settings["detect.labels"]) == ["person", "car", "dog"]
    assert list(settings["cameras.front.zones"]) == ["everywhere", "pavement"]
    assert settings["cameras.front.zones"]["pavement"]["loitering"] == 30
    assert list(settings["cameras.front.lines"]) == ["gate"]
    assert settings["cameras.front.masks"] == [[[0, 0], [0.1, 0], [0.1, 0.1]]]
