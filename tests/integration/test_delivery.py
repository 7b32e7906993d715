"""Broker restrictions, retained topics, name conflicts and ordering, under both MQTT versions."""

import json
import shutil
import sqlite3
import subprocess
import urllib.error
import urllib.request
from contextlib import ExitStack, closing

import numpy as np
import psutil
import pytest
import yaml
from paho.mqtt import client as paho

from edged.config.loader import load_config
from edged.config.mqtt import MqttConfig
from edged.core.errors import EdgedError
from edged.core.labels import LabelMap
from edged.sinks.homeassistant.discovery import build_device
from edged.sinks.messages import CameraState, encode_snapshot
from edged.sinks.mqtt_check import check_broker
from tests.support.brokers import TOPIC_ROOT, AccessList, Mosquitto, Subscriber, read_retained
from tests.support.commands import DEMO_MODEL, EDGED
from tests.support.events import open_mqtt_sink, open_outbox, publish_event
from tests.support.proxy import MqttProxy
from tests.support.requirements import skip_unless
from tests.support.waiting import get_free_port, is_listening, wait_until

CAMERA = {
    "source": "demo:street",
    "zones": {"all": {"points": [[0, 0], [1, 0], [1, 1], [0, 1]]}},
    "lines": {"gate": {"points": [[0.5, 0], [0.5, 1]], "directions": ["in", "out"]}},
}
ABSENT_CAMERA = CAMERA | {"source": "/dev/video99"}
DISCONNECT_PACKET = b"\xe0\x00"


class Deployment:
    """A Mosquitto behind a proxy that selects the MQTT version, and the daemons that use it."""

    def __init__(self, directory, cleanup, start_daemon, protocol):
        self.directory, self.protocol = directory, protocol
        self._cleanup, self._start_daemon = cleanup, start_daemon
        self.state_directory, self.config_path = directory / "state", directory / "edged.yaml"

    def start_broker(self, *config_lines):
        self.broker = Mosquitto(self.directory, "allow_anonymous true", *config_lines).start()
        self._cleanup.callback(self.broker.stop)
        self.proxy = self._cleanup.enter_context(MqttProxy(self.broker.port, self.protocol))
        subscriber = Subscriber(self.broker.port, username="observer")
        self.subscriber = self._cleanup.enter_context(subscriber)
        return self.subscriber

    def write_config(self, cameras=None, mqtt=None, **sections):
        config = {
            "model": {"path": str(DEMO_MODEL)},
            "cameras": cameras or {"front": CAMERA},
            "mqtt": {"port": self.proxy.port} | (mqtt or {}),
        }
        self.config_path.write_text(yaml.safe_dump(config | sections))

    def start_daemon(self, *settings, **options):
        web_port = get_free_port()
        web_settings = ["web.enabled=true", f"web.port={web_port}"]
        daemon = self._start_daemon(
            None, *web_settings, *settings, config=self.config_path, **options
        )
        daemon.web_port = web_port
        return daemon

    def open_sink(self):
        return self._cleanup.enter_context(open_mqtt_sink(self.proxy.port, self.state_directory))

    def read_retained(self):
        return read_retained(self.broker.port, "observer")

    def get_events(self, camera="front"):
        events = self.subscriber.get_payloads(f"{camera}/events")
        return list({event["event_id"]: event for event in events}.values())

    def get_event_numbers(self):
        return [int(event["event_id"].rpartition("-")[2]) for event in self.get_events()]


@pytest.fixture(params=["5", "3.1.1"])
def deployment(request, tmp_path, cleanup, start_daemon):
    return Deployment(tmp_path, cleanup, start_daemon, request.param)


def fetch_json(daemon, path):
    wait_until(lambda: is_listening(daemon.web_port))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://127.0.0.1:{daemon.web_port}/{path}") as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)


def get_stats(daemon):
    return fetch_json(daemon, "api/overview")[1]["stats"]


def get_health_status(daemon):
    return fetch_json(daemon, "healthz")[0]


@pytest.mark.parametrize(
    "rules",
    [["read #"], ["readwrite #", "deny edged/+/+/events"]],
    ids=["all topics", "events only"],
)
def test_denied_events_are_kept_reported_and_delivered_later(deployment, rules):
    acl = AccessList(deployment.directory, *rules)
    deployment.start_broker(acl.config_line)
    deployment.write_config()
    daemon = deployment.start_daemon()
    wait_until(lambda: "broker" in get_stats(daemon)["faults"])
    assert get_health_status(daemon) == 503
    assert not deployment.get_events()
    acl.apply_rules(deployment.broker, "readwrite #")
    wait_until(lambda: get_health_status(daemon) == 200)
    deployment.subscriber.wait_for_status("front/status", "online")
    daemon.terminate()
    deployment.subscriber.wait_for_status("status", "offline")
    numbers = deployment.get_event_numbers()
    # An MQTT 3.1.1 broker that denies every topic reveals the change only by accepting a message.
    is_ordered = deployment.protocol == "5" or len(rules) == 2
    assert (numbers if is_ordered else sorted(numbers)) == list(range(1, len(numbers) + 1))
    assert len(numbers) > 8


def test_client_that_may_not_read_its_events_sends_each_once(deployment):
    acl = AccessList(deployment.directory, "write #", "read edged/+/status")
    subscriber = deployment.start_broker(acl.config_line)
    for numbers in (range(50), range(50, 100)):
        with open_mqtt_sink(deployment.proxy.port, deployment.state_directory) as (sink, outbox):
            for number in numbers:
                publish_event(sink, number)
            wait_until(lambda: not len(outbox))
            assert not sink.get_status().faults
            assert sink.get_status().protocol == deployment.protocol
    wait_until(lambda: subscriber.get_texts("status").count("offline") == 2)
    events = subscriber.get_payloads("front/events")
    assert [event["object"]["id"] for event in events] == list(range(100))


@pytest.mark.parametrize("rule", ["read #", "readwrite edged/+/doctor"])
def test_doctor_check_proves_a_publish(deployment, rule):
    acl = AccessList(deployment.directory, rule)
    subscriber = deployment.start_broker(acl.config_line)
    config = MqttConfig(host="127.0.0.1", port=deployment.proxy.port)
    with pytest.raises(EdgedError, match=r"a message on edged/test/.*ACL"):
        check_broker(config, "edged/test", ["front"])
    acl.apply_rules(deployment.broker, "readwrite #")
    assert f"accepts messages, with MQTT {deployment.protocol}" in check_broker(
        config, "edged/test", ["front"]
    )
    wait_until(lambda: subscriber.get_messages("front/doctor"))
    assert all(message.topic.endswith("/doctor") for message in subscriber.messages)


def test_backlog_adapts_to_a_broker_that_drops_publishes(deployment):
    subscriber = deployment.start_broker()
    deployment.proxy.max_publish_rate = 100
    sink, outbox = deployment.open_sink()
    for number in range(300):
        publish_event(sink, number)
    wait_until(lambda: not len(outbox))
    wait_until(lambda: sorted(deployment.get_event_numbers()) == list(range(300)))
    assert 0 < deployment.proxy.dropped_count < 100
    assert "offline" not in subscriber.get_texts("status")


def test_receive_maximum_is_honored(deployment):
    subscriber = deployment.start_broker("max_inflight_messages 2")
    sink, _ = deployment.open_sink()
    for number in range(200):
        publish_event(sink, number)
    wait_until(lambda: len(deployment.get_events()) == 200)
    assert subscriber.get_texts("status") == ["online"]


@pytest.mark.parametrize("limit", ["max_packet_size", "message_size_limit"])
def test_oversized_event_is_kept_and_blocks_no_other(deployment, limit):
    deployment.start_broker(f"{limit} 2000")
    sink, outbox = deployment.open_sink()
    for number in range(10):
        publish_event(sink, number, zone="z" * 3000 if number == 3 else None)
    wait_until(lambda: len(deployment.get_events()) == 9)
    assert deployment.get_event_numbers() == [0, 1, 2, 4, 5, 6, 7, 8, 9]
    if (limit, deployment.protocol) != ("message_size_limit", "3.1.1"):  # only the echo shows that
        wait_until(lambda: len(outbox) == 1)
    wait_until(lambda: "front/events" in sink.get_status().faults.get("broker", ""))
    publish_event(sink, 10)
    wait_until(lambda: 10 in deployment.get_event_numbers())


def test_event_on_which_the_broker_disconnects_blocks_no_other(deployment):
    deployment.start_broker()
    deployment.proxy.is_fatal = lambda packet: b'"gone-1"' in packet
    sink, outbox = deployment.open_sink()
    for number in range(5):
        publish_event(sink, number)
    wait_until(lambda: len(outbox) == 1)
    assert "front/events" in sink.get_status().faults["broker"]
    deployment.proxy.is_fatal = lambda packet: False
    wait_until(lambda: deployment.get_event_numbers() == [0, 2, 3, 4, 1])


def test_subscription_on_which_the_broker_disconnects_is_given_up(deployment):
    deployment.start_broker()
    deployment.proxy.is_fatal = lambda packet: packet[0] == 0x82 and b"/set" in packet  # SUBSCRIBE
    sink, outbox = deployment.open_sink()
    publish_event(sink, 1)
    wait_until(lambda: deployment.get_event_numbers() == [1] and not len(outbox))


def test_oversized_snapshot_is_reported_and_its_event_is_delivered(deployment):
    subscriber = deployment.start_broker("max_packet_size 10000")
    sink, outbox = deployment.open_sink()
    noise = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
    for number, snapshot in enumerate([noise, noise[:20, :20], noise]):
        publish_event(sink, number, snapshot=snapshot)
    wait_until(lambda: deployment.get_event_numbers() == [0, 1, 2])
    assert outbox.get_status().dropped_snapshot_count == 2
    assert "front/snapshot" in sink.get_status().faults["broker"]
    assert len(subscriber.get_messages("front/snapshot")) == 1


def get_components(retained):
    parts = [json.loads(p) for topic, p in retained.items() if topic.startswith("homeassistant/")]
    return sorted(c["unique_id"] for part in parts for c in part.get("components", {}).values())


@pytest.mark.parametrize(("max_bytes", "camera_count"), [(10_000, 1), (128 << 10, 10)])
def test_discovery_is_split_to_fit_and_keeps_its_ids(deployment, max_bytes, camera_count):
    zones = dict.fromkeys("abc", CAMERA["zones"]["all"])
    cameras = {f"camera{n}": ABSENT_CAMERA | {"zones": zones} for n in range(1, camera_count)}
    cameras["front"] = CAMERA | {"zones": zones}
    deployment.start_broker(f"max_packet_size {max_bytes}")
    deployment.write_config(cameras, {"homeassistant": True})
    expected = list_unique_ids(deployment.config_path)
    daemon = deployment.start_daemon()
    wait_until(lambda: get_components(deployment.read_retained()) == expected)
    assert sum(topic.startswith("homeassistant/") for topic in deployment.read_retained()) > 1
    wait_until(deployment.get_events)
    assert "broker" not in get_stats(daemon)["faults"]


def list_unique_ids(config_path):
    config = load_config(config_path).model_copy(update={"name": "test"})
    device = build_device(config, LabelMap(("person", "car", "dog"), 3))
    return sorted(component["unique_id"] for component in device.components.values())


def test_broker_without_retain_works_and_is_reported(deployment):
    deployment.start_broker("retain_available false")
    deployment.write_config(mqtt={"homeassistant": True})
    daemon = deployment.start_daemon()
    wait_until(deployment.get_events)
    deployment.subscriber.wait_for_payload("front/state")
    daemon.wait_for_log("does not support retain")
    wait_until(lambda: get_health_status(daemon) == 200)
    wait_until(lambda: deployment.subscriber.get_texts("front/status").count("online") > 1)
    daemon.process.kill()
    deployment.subscriber.wait_for_status("status", "offline")


@pytest.mark.parametrize("is_restart", [False, True], ids=["reload", "restart after a crash"])
@pytest.mark.parametrize("change", ["prefix", "broker"])
def test_previous_destination_is_cleared(deployment, change, is_restart):
    old_subscriber = deployment.start_broker()
    old_port = deployment.broker.port
    deployment.write_config(mqtt={"homeassistant": True, "tuning": True})
    daemon = deployment.start_daemon()
    old_subscriber.wait_for_status("front/status", "online")
    old_subscriber.wait_for_payload("front/events", lambda event: event["type"] == "crossed")
    old_topics = set(deployment.read_retained())
    assert len(old_topics) == 5
    if change == "broker":
        deployment.start_broker()
    prefix = "other" if change == "prefix" else "edged"
    deployment.write_config(mqtt={"homeassistant": True, "tuning": True, "prefix": prefix})
    if is_restart:
        daemon.process.kill()
        daemon.process.wait()
        deployment.start_daemon()
    else:
        daemon.reload()
    deployment.subscriber.wait_for_status("front/status", "online", root=f"{prefix}/test/")
    wait_until(lambda: not old_topics & set(read_retained(old_port)))
    wait_until(lambda: len(deployment.read_retained()) == 5)


def test_camera_removed_during_an_outage_is_cleared_after_a_restart(deployment):
    deployment.start_broker()
    deployment.write_config({"front": ABSENT_CAMERA, "back": CAMERA})
    daemon = deployment.start_daemon()
    deployment.subscriber.wait_for_status("back/status", "online")
    deployment.proxy.is_fatal = lambda packet: True
    wait_until(lambda: not fetch_json(daemon, "api/overview")[1]["broker"])
    deployment.write_config({"front": ABSENT_CAMERA})
    daemon.reload()
    wait_until(lambda: "back" not in get_stats(daemon)["cameras"])
    daemon.terminate()
    assert deployment.read_retained()[TOPIC_ROOT + "back/status"] == b"online"
    deployment.proxy.is_fatal = lambda packet: False
    deployment.start_daemon()
    expected = {TOPIC_ROOT + topic for topic in ("status", "front/status", "front/state")}
    wait_until(lambda: set(deployment.read_retained()) == expected)


def test_second_device_with_the_same_name_stands_by(deployment):
    subscriber = deployment.start_broker()
    deployment.write_config()
    first = deployment.start_daemon("mqtt.stats_interval=60")
    subscriber.wait_for_status("front/status", "online")
    first_instance = get_stats(first)["instance"]
    packets = []
    deployment.proxy.is_fatal = packets.append
    for is_killed in (True, False):
        packets.clear()
        second = deployment.start_daemon(f"state_dir={deployment.directory / 'second'}")
        # The claim's connection has a will, which only its DISCONNECT withdraws.
        wait_until(lambda: DISCONNECT_PACKET in packets)
        wait_until(lambda second=second: "name" in get_stats(second)["faults"])
        assert get_health_status(second) == 503
        wait_until(lambda second=second: get_stats(second)["outbox"]["depth"])
        second.process.kill() if is_killed else second.terminate()
        second.process.wait()
    assert get_health_status(first) == 200
    assert {stats["instance"] for stats in subscriber.get_payloads("stats")} == {first_instance}
    assert all(event["event_id"].startswith(first_instance) for event in deployment.get_events())
    assert "offline" not in subscriber.get_texts("status")
    assert subscriber.get_texts("front/status").count("offline") <= 1
    assert deployment.read_retained()[TOPIC_ROOT + "front/status"] == b"online"


def test_one_of_two_simultaneous_devices_yields_and_takes_over_later(deployment):
    subscriber = deployment.start_broker()
    with ExitStack() as older_stack:
        older, _ = older_stack.enter_context(
            open_mqtt_sink(deployment.proxy.port, deployment.directory / "older")
        )
        subscriber.wait_for_status("status", "online")
        newer, _ = deployment.open_sink()  # unanswered, as the older has no stats yet
        newer.publish_camera_status("front", CameraState.OFFLINE)
        older.publish_camera_status("front", CameraState.ONLINE)
        subscriber.wait_for_status("front/status", "offline")
        older_stats = {"instance": older.instance_id, "time": "2027-01-01T00:00:00Z", "uptime": 9}
        older.publish_stats(older_stats)
        wait_until(lambda: "name" in newer.get_status().faults)
        # The newer one's last `stats`, which were already on their way.
        newer_stats = older_stats | {"instance": newer.instance_id, "uptime": 1}
        subscriber.client.publish(TOPIC_ROOT + "stats", json.dumps(newer_stats))
        subscriber.wait_for_status("front/status", "online")
        publish_event(newer, 1)
    wait_until(lambda: deployment.get_event_numbers() == [1])
    assert subscriber.get_texts("status")[-2:] == ["offline", "online"]
    assert not newer.get_status().faults


def test_renamed_clone_leaves_the_topics_of_the_original(deployment):
    subscriber = deployment.start_broker()
    deployment.write_config({"front": ABSENT_CAMERA}, {"homeassistant": True})
    deployment.start_daemon()
    wait_until(lambda: "homeassistant" in read_facts(deployment.state_directory))
    clone = shutil.copytree(deployment.state_directory, deployment.directory / "clone")
    deployment.start_daemon(f"state_dir={clone}", "name=clone")
    wait_until(lambda: "edged/clone" in str(read_facts(clone).get("destination")))
    wait_until(lambda: "previous-destinations" not in read_facts(clone))
    assert all(message.payload for message in subscriber.messages)


def read_facts(state_directory):
    path = state_directory / "outbox.sqlite3"
    if not path.exists() or not path.stat().st_size:
        return {}
    with closing(sqlite3.connect(path)) as database:
        if not database.execute("PRAGMA user_version").fetchone()[0]:
            return {}
        return {key: json.loads(value) for key, value in database.execute("SELECT * FROM facts")}


def test_messages_of_a_camera_arrive_in_causal_order(deployment):
    subscriber = deployment.start_broker()
    deployment.write_config(snapshots=True)
    daemon = deployment.start_daemon()
    subscriber.wait_for_payload("front/events", lambda event: event["type"] == "crossed")
    daemon.terminate()
    subscriber.wait_for_status("status", "offline")
    open_ids, crossing_count, status, previous_topic = set(), 0, None, None
    for message in subscriber.messages:
        topic = message.topic.removeprefix(TOPIC_ROOT + "front/")
        if topic == "status":
            status = message.payload
            assert status == b"online" or not open_ids
        elif topic == "events":
            event = json.loads(message.payload)
            assert status == b"online"
            assert ("snapshot" in event) == (previous_topic == "snapshot")
            (open_ids.discard if event["type"] == "gone" else open_ids.add)(event["object"]["id"])
            crossing_count += event["type"] == "crossed"
        elif topic == "state":
            state = json.loads(message.payload)
            assert sum(state["counts"].values()) == len(open_ids)
            assert sum(state["lines"]["gate"].values()) == crossing_count
        elif topic == "detections":
            assert {row["id"] for row in json.loads(message.payload)["detections"]} <= open_ids
        previous_topic = topic
    assert (status, open_ids) == (b"offline", set())


def test_snapshots_survive_an_outage_and_a_restart(deployment):
    subscriber = deployment.start_broker()
    images = [np.full((16, 16, 3), 40 * number, np.uint8) for number in range(6)]
    with open_mqtt_sink(get_free_port(), deployment.state_directory) as (sink, _):
        for number, image in enumerate(images):
            publish_event(sink, number, snapshot=image)
    client = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=paho.MQTTv5)
    messages, subscriptions = [], []
    client.on_message = lambda _client, _data, message: messages.append(message)
    client.on_subscribe = lambda *arguments: subscriptions.append(arguments)
    client.connect("127.0.0.1", deployment.broker.port)
    client.subscribe(TOPIC_ROOT + "front/#", qos=1)
    wait_until(lambda: client.loop(0.05) or subscriptions)
    deployment.open_sink()
    wait_until(lambda: client.loop(0.05) or len(messages) == 12)
    client.disconnect()
    for image, snapshot, event in zip(images, messages[::2], messages[1::2], strict=True):
        assert (snapshot.payload, snapshot.qos) == (encode_snapshot(image), 1)
        if deployment.protocol == "5":
            event_id = json.loads(event.payload)["event_id"]
            assert snapshot.properties.UserProperty == [("event_id", event_id)]
    assert len({event["snapshot"] for event in subscriber.get_payloads("front/events")}) == 6


def write_earlier_run(directory):
    """Leave 22 queued events, the last tracker id 700 and a total of 5000."""
    outbox = open_outbox(directory)
    for number in range(22):
        outbox.add_event("earlier/events", json.dumps({"event_id": str(number)}).encode())
    outbox.set_state("total/front/gate/in", 5000)
    outbox.set_state("last-id/front", 700)
    outbox.close(30)


def test_locked_outbox_continues_its_counters_and_is_opened_later(deployment):
    subscriber = deployment.start_broker()
    deployment.write_config()
    write_earlier_run(deployment.state_directory)
    with closing(sqlite3.connect(deployment.state_directory / "outbox.sqlite3")) as database:
        database.execute("BEGIN EXCLUSIVE")
        daemon = deployment.start_daemon()
        assert subscriber.wait_for_payload("front/events")["object"]["id"] == 701
        assert "locked" in get_stats(daemon)["outbox"]["fault"]
        assert get_health_status(daemon) == 503
    wait_until(lambda: len(deployment.get_events("earlier")) == 22)
    wait_until(lambda: get_health_status(daemon) == 200)
    assert min(s["lines"]["gate"]["in"] for s in subscriber.get_payloads("front/state")) == 5000


@pytest.mark.parametrize("fault", ["unreadable", "corrupt", "deleted"])
def test_retained_totals_continue_unless_the_outbox_was_deleted(deployment, fault):
    subscriber = deployment.start_broker()
    deployment.write_config()
    write_earlier_run(deployment.state_directory)
    state = {"lines": {"gate": {"in": 5000, "out": 0}}}
    subscriber.client.publish(TOPIC_ROOT + "front/state", json.dumps(state), qos=1, retain=True)
    subscriber.wait_for_payload("front/state")
    path = deployment.state_directory / "outbox.sqlite3"
    original_path = path.rename(deployment.directory / "original")
    if fault == "unreadable":
        path.mkdir()  # permissions would not apply to root
    elif fault == "corrupt":
        path.write_bytes(b"not a database" * 1000)
    daemon = deployment.start_daemon()
    subscriber.wait_for_payload("front/events", lambda event: event.get("direction") == "in")
    if fault == "unreadable":
        path.rmdir()
        original_path.rename(path)
        wait_until(lambda: len(deployment.get_events("earlier")) == 22)
    daemon.terminate()
    subscriber.wait_for_status("status", "offline")
    totals = [state["lines"]["gate"]["in"] for state in subscriber.get_payloads("front/state")[1:]]
    initial_total = 0 if fault == "deleted" else 5000
    expected = initial_total + sum(e.get("direction") == "in" for e in deployment.get_events())
    assert (totals[0], totals[-1], sorted(totals)) == (initial_total, expected, totals)
    assert read_facts(deployment.state_directory)["total/front/gate/in"] == expected


def test_read_only_outbox_continues_its_counters_and_is_written_later(deployment):
    unshare = ["unshare", "--map-root-user", "--mount"]
    skip_unless(subprocess.run([*unshare, "true"]).returncode == 0, "no user namespaces")
    subscriber = deployment.start_broker()
    deployment.write_config()
    write_earlier_run(directory := deployment.state_directory)
    script = f'mount --bind -o ro {directory} {directory} && exec "$@"'
    daemon = deployment.start_daemon(program=[*unshare, "sh", "-c", script, "-", *EDGED])
    assert subscriber.wait_for_payload("front/events")["object"]["id"] == 701
    subscriber.wait_for_payload("front/events", lambda event: event.get("direction") == "in")
    assert get_stats(daemon)["outbox"]["fault"]
    assert get_health_status(daemon) == 503
    nsenter = ["nsenter", f"--target={daemon.process.pid}", "-U", "-m", "--preserve-credentials"]
    subprocess.run([*nsenter, "mount", "-o", "remount,bind,rw", directory], check=True)
    wait_until(lambda: get_health_status(daemon) == 200)
    daemon.terminate()
    subscriber.wait_for_status("status", "offline")
    assert len(deployment.get_events("earlier")) == 22
    assert min(s["lines"]["gate"]["in"] for s in subscriber.get_payloads("front/state")) == 5000
    expected = 5000 + sum(event.get("direction") == "in" for event in deployment.get_events())
    assert read_facts(directory)["total/front/gate/in"] == expected


def test_state_directory_that_is_mounted_after_start_is_merged(deployment):
    subscriber = deployment.start_broker()
    deployment.write_config()
    write_earlier_run(deployment.directory / "volume")
    daemon = deployment.start_daemon()
    subscriber.wait_for_payload("front/events", lambda event: event["type"] == "crossed")
    deployment.state_directory.rename(deployment.directory / "hidden")
    (deployment.directory / "volume").rename(deployment.state_directory)
    wait_until(lambda: len(deployment.get_events("earlier")) == 22)
    subscriber.wait_for_payload("front/state", lambda state: state["lines"]["gate"]["in"] >= 5000)
    subscriber.wait_for_payload("front/events", lambda event: event["object"]["id"] > 700)
    daemon.terminate()
    subscriber.wait_for_status("status", "offline")
    expected = 5000 + sum(event.get("direction") == "in" for event in deployment.get_events())
    assert subscriber.get_payloads("front/state")[-1]["lines"]["gate"]["in"] == expected
    assert read_facts(deployment.state_directory)["total/front/gate/in"] == expected


def test_corrupt_outbox_and_full_disk_fail_the_health_check(deployment):
    subscriber = deployment.start_broker()
    deployment.write_config()
    deployment.state_directory.mkdir()
    (deployment.state_directory / "outbox.sqlite3").write_bytes(b"junk" * 5000)
    daemon = deployment.start_daemon()
    subscriber.wait_for_payload(
        "stats", lambda stats: "corrupt" in (stats["outbox"]["fault"] or "")
    )
    subscriber.wait_for_status("front/status", "online")
    assert get_health_status(daemon) == 503
    (deployment.state_directory / "outbox.sqlite3.damaged-1").unlink()
    wait_until(lambda: get_health_status(daemon) == 200)
    process = psutil.Process(daemon.process.pid)
    limits = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (8192, limits[1]))
    wait_until(lambda: get_health_status(daemon) == 503)
    event_count = len(deployment.get_events())
    wait_until(lambda: len(deployment.get_events()) > event_count)
    process.rlimit(psutil.RLIMIT_FSIZE, limits)
    wait_until(lambda: get_health_status(daemon) == 200)
