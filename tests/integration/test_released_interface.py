"""Every name that version 0.1.0 documents keeps working. Names may be added, but not removed."""

import json
import re
import urllib.request

import pytest

from edged.demo import MODEL as DEMO_MODEL
from edged.sources.street import street_at as render_street
from tests.support.commands import edged as run_cli
from tests.support.commands import json_lines as run_json_lines
from tests.support.needs import eventually as wait_until
from tests.support.needs import free_port as get_free_port
from tests.support.scenes import write_image

SHARED_OPTIONS = "-c --config --model --set -v --verbose -h --help"
COMMAND_OPTIONS = {
    "run": "--source",
    "demo": "--seconds --source",
    "detect": "--save --class-map --camera",
    "replay": "--camera --source-fps --save",
    "inspect": "--json",
    "eval": "--images --size --plot --json",
    "bench": "--size --json",
    "check": "",
    "doctor": "",
}
FILTER = {"min_score": 0.4, "min_area": 0.001, "max_area": 0.9, "min_ratio": 0.1, "max_ratio": 9}
DETECT = FILTER | {
    "iou": 0.6,
    "max_detections": 50,
    "labels": {"person": FILTER, "car": {}},
    "tiles": {"size": 320, "overlap": 0.1},
}
TRIANGLE = [[0, 0], [1, 0], [1, 1]]
EVERY_KEY = {
    "name": "porch",
    "state_dir": "state",
    "model": {
        "path": "a.tflite",
        "layout": "yolov2",
        "anchors": [[1, 2]],
        "order": "planes",
        "class_from": "box",
        "color": "bgr",
        "fit": "stretch",
        "mean": 127.5,
        "std": [1, 2, 3],
        "edgetpu_path": "b.tflite",
        "edgetpu_python": "python",
        "labels": "coco",
        "tree": "a.tree",
        "device": ["usb:0", "pci", "cpu"],
        "runtime": "tflite-runtime",
        "size": 320,
        "threads": 2,
        "optimize": False,
    },
    "detect": DETECT,
    "cameras": {
        "front": {
            "source": "rtsp://camera.lan/stream",
            "fps": 0,
            "loop": True,
            "source_fps": 7,
            "resolution": [640, 480],
            "hflip": True,
            "vflip": True,
            "rotation": 270,
            "autofocus": False,
            "timeout": 5,
            "verify_tls": False,
            "detect": DETECT,
            "masks": [TRIANGLE],
            "track": True,
            "skip_unchanged": False,
            "zones": {
                "a": {"points": TRIANGLE, "labels": ["person"], "loitering": 3, "hysteresis": 0.1}
            },
            "lines": {
                "b": {
                    "points": [[0.5, 0], [0.5, 1]],
                    "labels": ["car"],
                    "directions": ["in", "out"],
                    "hysteresis": 0.1,
                }
            },
        }
    },
    "mqtt": {
        "host": "broker.lan",
        "port": 1884,
        "username": "edged",
        "password": "secret",
        "tls": {"ca": "ca.pem", "cert": "a.pem", "key": "a.key"},
        "prefix": "home/edged",
        "client_id": "porch",
        "homeassistant": True,
        "tuning": True,
        "discovery_prefix": "ha",
        "outbox_megabytes": 5,
        "stats_interval": 30,
    },
    "web": {"enabled": True, "host": "0.0.0.0", "port": 0, "token": "0123456789abcdef"},
    "snapshots": {"mqtt": False, "folder": "pictures", "megabytes": 10},
}
OTHER_VALUES = {
    "model.layout": "auto yolov8 yolov5 yolox end-to-end split distribution yolov1 yolov1-plain "
    "yolov2 yolov3 yolov4 yolov5-grid ssd ssd-raw",
    "model.order": "auto planes box-first score-first",
    "model.class_from": "cell box",
    "model.color": "auto rgb bgr",
    "model.fit": "auto letterbox stretch",
    "model.runtime": "auto litert tflite-runtime",
    "model.device": "auto cpu usb usb:1 pci pci:1",
    "cameras.a.source": "picamera:0 /dev/video0 rtsp://a rtsps://a http://a https://a a.mp4",
    "detect.tiles": "true false",
    "snapshots": "true false",
    "mqtt.tls": "true false",
}
DETECTIONS_KEYS = "camera frame time width height detections"
DETECTION_KEYS = "label class_id score box"
EVENT_KEYS = "event_id type time camera object"
OBJECT_KEYS = (
    "id label score top_score box start_time last_seen current_zones entered_zones stationary"
)
STATS_KEYS = (
    "device faults cameras outbox messages_dropped temperature time uptime version instance"
)
METRICS = (
    "edged_broker_up edged_outbox_events edged_events_dropped_total edged_messages_dropped_total "
    "edged_camera_up edged_latency_seconds edged_frames_examined_total edged_frames_dropped_total "
    "edged_objects process_resident_memory_bytes"
)
# Topic: QoS, and whether a late subscriber receives it.
TOPICS = {
    "status": (1, True),
    "stats": (0, False),
    "settings": (1, True),
    "set/result": (0, False),
    "front/status": (1, True),
    "front/detections": (0, False),
    "front/state": (1, True),
    "front/events": (1, False),
    "front/snapshot": (0, False),
}


def assert_has_keys(payload, keys):
    assert set(keys.split()) <= set(payload)


def validate_config(raw_config):
    from edged.config.schema import Config

    return Config.model_validate(raw_config)


@pytest.mark.parametrize("command", COMMAND_OPTIONS)
def test_command_options(command):
    options = re.findall(r"(?<![\w-])--?[a-z-]+", run_cli(command, "--help").stdout)
    assert_has_keys(options, f"{SHARED_OPTIONS} {COMMAND_OPTIONS[command]}")


def test_exit_codes(tmp_path):
    (corrupt := tmp_path / "corrupt.jpg").write_text("not an image")
    assert re.search(r"\d+\.\d+\.\d+", run_cli("--version").stdout)
    run_cli("detect", corrupt, "--model", DEMO_MODEL, code=1)
    run_cli("detect", "--model", DEMO_MODEL, code=2)
    assert (
        "detect.iou"
        in run_cli("check", "--model", DEMO_MODEL, "--set", "detect.iou=2", code=78).stderr
    )


def test_config_keys_and_values():
    config = validate_config(EVERY_KEY)
    assert config.cameras["front"].lines["b"].directions == ("in", "out")
    login = {"username": "edged", "password_file": "password"}
    assert validate_config({"mqtt": login}).mqtt.password_file.name == "password"
    for dotted_key, values in OTHER_VALUES.items():
        for raw_config in values.split():
            for part in reversed(dotted_key.split(".")):
                raw_config = {part: raw_config}
            assert validate_config(raw_config)


def test_json_output_keys(tmp_path):
    image = write_image(tmp_path / "images/a.png", render_street(0))
    (line,) = run_json_lines("detect", image, "--model", DEMO_MODEL)
    assert_has_keys(line, f"{DETECTIONS_KEYS} source")
    assert_has_keys(line["detections"][0], DETECTION_KEYS)

    report = json.loads(run_cli("inspect", DEMO_MODEL, "--json").stdout)
    assert_has_keys(report, "file sha256 runtime edgetpu input outputs layout why pixels rewrites")
    assert_has_keys(report, "not_rewritten input_for_720p classes labels edgetpu_twin")
    assert_has_keys(report["pixels"], "mean std bgr stretch")
    for tensor in (report["input"], *report["outputs"]):
        assert_has_keys(tensor, "shape dtype scale zero_point")

    timings = run_json_lines("bench", "--model", DEMO_MODEL, "--size", 96, "--json")
    assert {timing["optimize"] for timing in timings} == {False, True}
    for timing in timings:
        assert_has_keys(timing, "optimize size threads device stages fps")
        assert_has_keys(timing["stages"], "scale input model decode")

    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/a.txt").write_text(f"0 {420 / 960} {245 / 540} {44 / 960} {110 / 540}\n")
    (tmp_path / "classes.txt").write_text("person\ncar\ndog\n")
    (result,) = run_json_lines("eval", tmp_path, "--model", DEMO_MODEL, "--json")
    assert_has_keys(result, "model size map map50 ms_per_frame labels")
    assert_has_keys(result["labels"]["person"], "objects min_score f1 precision recall")


def test_replay_prints_topics_and_payloads(street_video):
    lines = run_json_lines("replay", street_video, "--model", DEMO_MODEL, "--set", "name=a")
    topics = {f"edged/a/camera/{topic}" for topic in ("state", "events", "detections")}
    assert {line["topic"] for line in lines} == topics
    assert {tuple(line) for line in lines} == {("topic", "payload")}


def test_topics_payload_keys_and_metrics(broker, subscriber, start_daemon, cleanup):
    port = get_free_port()
    start_daemon(
        broker.port,
        "mqtt.tuning=true",
        "snapshots=true",
        f"web={{enabled: true, port: {port}}}",
        "cameras.front.zones.all={points: [[0, 0], [1, 0], [1, 1], [0, 1]], loitering: 0.5}",
        "cameras.front.lines.gate={points: [[0.3, 0], [0.3, 1]], directions: [in, out]}",
    )
    for event_type, keys in {
        "appeared": "",
        "loitering": "zone",
        "crossed": "line direction",
    }.items():
        event = subscriber.wait("front/events", lambda e, t=event_type: e["type"] == t)
        assert_has_keys(event, f"{EVENT_KEYS} {keys}")
        assert_has_keys(event["object"], OBJECT_KEYS)
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", event["time"])
    detections = subscriber.wait("front/detections", lambda payload: payload["detections"])
    assert_has_keys(detections, DETECTIONS_KEYS)
    assert_has_keys(detections["detections"][0], f"{DETECTION_KEYS} id")
    state = subscriber.wait("front/state", lambda state: state["zones"]["all"].get("person"))
    assert state["counts"]["person"] > 0
    assert_has_keys(state["lines"]["gate"], "in out")
    stats = subscriber.wait("stats", lambda stats: stats["cameras"])
    assert_has_keys(stats, STATS_KEYS)
    assert_has_keys(stats["cameras"]["front"], "source_fps fps latency_ms dropped fault")
    assert_has_keys(stats["outbox"], "depth dropped fault")
    assert subscriber.on("front/snapshot")[0].payload.startswith(b"\xff\xd8")

    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert json.load(direct.open(f"http://127.0.0.1:{port}/healthz"))["ok"] is True
    metrics = direct.open(f"http://127.0.0.1:{port}/metrics").read().decode()
    assert_has_keys(re.findall(r"^\w+", metrics, re.M), METRICS)

    commands = [
        {"detect.min_score": 0.6, "cameras.front.fps": 10},
        {"cameras.front.zones.all": None},
        {"reset": ["detect.min_score"]},
        {"reset": True},
        {"name": "other"},
    ]
    for command in commands:
        subscriber.client.publish("edged/test/set", json.dumps(command))
    wait_until(lambda: len(subscriber.json("set/result")) == len(commands))
    *accepted, rejected = subscriber.json("set/result")
    assert [(r["ok"], r["changed"]) for r in accepted] == [(True, list(c)) for c in commands[:-1]]
    assert rejected["ok"] is False
    assert "name" in rejected["error"]
    camera_keys = ["detect.min_score", "fps", "skip_unchanged", "masks", "zones", "lines"]
    assert_has_keys(
        subscriber.json("settings")[-1], " ".join(f"cameras.front.{k}" for k in camera_keys)
    )

    late = cleanup.enter_context(type(subscriber)(broker.port))
    wait_until(lambda: late.on("stats"))  # a broker sends retained messages before new ones
    for topic, (min_qos, is_retained) in TOPICS.items():
        assert subscriber.on(topic)[0].qos >= min_qos, topic
        assert any(message.retain for message in late.on(topic)) == is_retained, topic
    assert late.texts("status")[0] == late.texts("front/status")[0] == "online"
