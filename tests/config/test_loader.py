import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edged.config.loader import load_config, validate_labels
from edged.core.errors import ConfigError
from edged.core.labels import LabelMap

REPOSITORY = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "\ndetect:\n  min_scor: 1",
            'edged.yaml:3: detect.min_scor: there is no such key. Did you mean "min_score"?',
        ),
        ("detect:\n  min_score: high", "edged.yaml:2: detect.min_score: this should be a number"),
        (
            "detect:\n  min_score: 50",
            "edged.yaml:2: detect.min_score: this should be less than or equal to 1",
        ),
        ("detect:\n  iou: nan", "edged.yaml:2: detect.iou: this should be a finite number"),
        ("name: a/b", "edged.yaml:1: name: a name is an MQTT topic level"),
        ("cameras:\n  a#b: {source: x}", "edged.yaml:2: cameras.a#b: a name is an MQTT topic"),
        ("cameras:\n  set: {source: x}", "reserved for the command topic"),
        ("cameras:\n  a:\n    fps: 1", "edged.yaml:2: cameras.a.source: this is required"),
        (
            "cameras:\n  a:\n    source: x\n    masks:\n    - [[0, 0], [1, 0], [640, 1]]",
            "edged.yaml:5: cameras.a.masks.0.2: a point is [x, y] in fractions",
        ),
        ("model:\n  runtime: lightrt", 'Did you mean "litert"?'),
        ("model:\n  layout: yolo8", 'Did you mean "yolov8"?'),
        ("model:\n  device: tpu", "edged.yaml:2: model.device: "),
        ("model:\n  anchors: [[1, x]]", "edged.yaml:2: model.anchors.0.1: this should be a number"),
        ("mqtt:\n  port: 12:30", "edged.yaml:2: mqtt.port: this should be an integer"),
        ("mqtt:\n  tls: {cer: a}", 'mqtt.tls.cer: there is no such key. Did you mean "cert"?'),
        ("detect: {labels: {car: {min_aera: 1}}}", 'Did you mean "min_area"?'),
        ("snapshots: {enabled: maybe}", "snapshots.enabled: expected true or false"),
        ("- a", "edged.yaml:1: this should be a section with keys"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_value_is_reported_with_its_location(get_load_error, text, message):
    assert message in get_load_error(text)


def test_all_errors_are_reported_with_the_equivalents_of_foreign_keys(get_load_error):
    error = get_load_error(
        "detect:\n  conf: 0.5\n  imgsz: 640\n  objects: [person]\n  iou: 7\n"
        "cameras:\n  a:\n    source: x\n    zones:\n      z: {coordinates: '0,0', objects: [car]}\n"
        "mqtt: {user: a}"
    )
    assert sorted(error.splitlines()) == [
        "edged.yaml:10: cameras.a.zones.z.coordinates: there is no such key. In edged, use points, "
        "as [[x, y], ...] in fractions of the frame.",
        "edged.yaml:10: cameras.a.zones.z.objects: there is no such key. In edged, use labels.",
        "edged.yaml:10: cameras.a.zones.z.points: this is required.",
        "edged.yaml:11: mqtt.user: there is no such key. In edged, use mqtt.username.",
        "edged.yaml:2: detect.conf: there is no such key. In edged, use detect.min_score.",
        "edged.yaml:3: detect.imgsz: there is no such key. In edged, use model.size.",
        "edged.yaml:4: detect.objects: there is no such key. In edged, use detect.labels.",
        "edged.yaml:5: detect.iou: this should be less than or equal to 1.",
    ]


def test_errors_past_the_limit_are_counted(get_load_error):
    lines = get_load_error("\n".join(f"key{n}: 1" for n in range(60))).splitlines()
    assert (len(lines), lines[-1]) == (51, "10 more errors are not shown.")


def test_all_unknown_labels_are_reported_with_synonyms(load_text):
    config = load_text("detect: {labels: [people, cra, '*']}\ncameras: {a: {source: x}}")
    with pytest.raises(ConfigError) as caught:
        validate_labels(config, LabelMap(("apple", "car", "person"), 3))
    assert str(caught.value).splitlines() == [
        'detect.labels: this model has no label "people". Did you mean "person"?',
        'detect.labels: this model has no label "cra". Did you mean "car"?',
    ]


def test_merged_labels_must_exist_and_be_listed_by_their_target(load_text):
    def validate_detect(detect):
        config = load_text(f"detect: {detect}\ncameras: {{a: {{source: x}}, b: {{source: x}}}}")
        validate_labels(config, LabelMap(("bus", "truck"), 2))

    validate_detect("{merge_labels: {truck: [bus]}, labels: [bus, Truck]}")
    with pytest.raises(ConfigError, match=r'^detect\.merge_labels: this model has no label "van"'):
        validate_detect("{merge_labels: {truck: [van]}}")
    with pytest.raises(ConfigError, match=r'^detect\.labels: .* "bus" as "truck": list that\.$'):
        validate_detect("{merge_labels: {truck: [bus]}, labels: [Bus]}")


def test_region_label_must_be_reported(load_text):
    config = load_text(
        "detect: {labels: [car]}\n"
        "cameras: {a: {source: x, lines: {gate: {points: [[0.5, 0], [0.5, 1]], labels: [dog]}}}}"
    )
    with pytest.raises(ConfigError, match=r'lines\.gate\.labels: "dog" is never reported'):
        validate_labels(config, LabelMap(("car", "dog"), 2))


def test_relative_paths_start_at_the_file_except_in_set(load_text, tmp_path):
    config = load_text("model: {path: a.tflite}\ncameras: {a: {source: clips}}", "model.tree=b")
    assert config.model.path == str(tmp_path / "a.tflite")
    assert config.cameras["a"].source == str(tmp_path / "clips")
    assert config.model.tree == Path.cwd() / "b"


def test_error_in_set_names_the_option(get_load_error):
    error = get_load_error("cameras: {a: {source: x}}", "cameras.a.fps=x")
    assert error.startswith("--set: cameras.a.fps: this should")


@pytest.mark.parametrize(
    ("value", "is_enabled"),
    [("true", True), ("{enabled: true}", True), ("no", False), ("{enabled: false}", False)],
)
def test_switchable_sections_accept_both_forms(load_text, value, is_enabled):
    config = load_text(
        f"web: {value}\nsnapshots: {value}\nmqtt: {{tls: {value}}}\ndetect: {{tiles: {value}}}",
        "web.port=1",
    )
    sections = [config.web.enabled, config.snapshots, config.mqtt.tls, config.detect.tiles]
    assert list(map(bool, sections)) == [is_enabled] * 4


KEYS = st.sampled_from(
    [
        "model",
        "path",
        "labels",
        "anchors",
        "device",
        "mean",
        "detect",
        "tiles",
        "cameras",
        "source",
        "masks",
        "mqtt",
        "tls",
        "zones",
        "lines",
        "points",
        "enabled",
        "web",
        "snapshots",
        "<<",
    ]
)
VALUES = st.recursive(
    st.none() | st.text(max_size=5) | st.floats(0, 2),
    lambda items: st.lists(items, max_size=3) | st.dictionaries(KEYS, items, max_size=3),
)


def test_random_tree_is_a_config_or_an_error_with_a_location(load_text):
    outcomes = set()

    @settings(max_examples=200)
    @given(tree=st.dictionaries(KEYS, VALUES, min_size=1, max_size=3))
    def load_tree(tree):
        try:
            load_text(json.dumps(tree))
            outcomes.add("loaded")
        except ConfigError as error:
            assert all("edged.yaml:1" in line for line in str(error).split("\n") if "/" in line)
            assert "edged.yaml:1" in str(error)
            outcomes.add("rejected")

    load_tree()
    assert outcomes == {"loaded", "rejected"}


def test_example_config_is_valid():
    assert list(load_config(str(REPOSITORY / "config/edged.yaml")).cameras) == ["front"]
