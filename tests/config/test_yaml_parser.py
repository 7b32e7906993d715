from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edged.config.yaml_parser import YamlError, parse_yaml

CLEAN = "name: porch\ndetect:\n  labels: [person]\ncameras:\n  front:\n    source: picamera:0\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: a\nname: b", "edged.yaml:2: name: this key is already on line 1"),
        ("mqtt:\n\thost: a", "edged.yaml:2: YAML allows no tab here"),
        ("name: a\n---\nname: b", "edged.yaml:3: expected one YAML document"),
        ("name: !!str a", "edged.yaml:1: name: ! starts a tag"),
        ("name: *a", "edged.yaml:1: name: * starts an alias"),
        ("\nname: \x01", "edged.yaml:2: this line contains a control character"),
        ("[a]: b", "expected a scalar as the key"),
        ("mqtt: {<<: a}", "edged.yaml:1: mqtt: << merges sections"),
        ("a: " + "[" * 50_000, "nested more than 20 levels deep"),
        ("a: &a [*a]", "nested more than 20 levels deep"),
        ("a: &a {<<: *a}", "nested more than 20 levels deep"),
        ("a: [" + "x, " * 60_000 + "]", "over 50000 values"),
        ("#" * (1 << 21), "larger than the limit of 1 MiB"),
        ("name: é".encode("utf-16"), "is not UTF-8 text"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_syntax_error_names_its_location(get_load_error, text, message):
    assert message in get_load_error(text)


def test_alias_expansion_is_limited(get_load_error):
    lines = ["a0: &a0 [x, x]"] + [f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]" for n in range(1, 60)]
    assert "over 50000 values" in get_load_error("\n".join(lines))


def test_merge_keys_follow_yaml_precedence():
    text = "a: &x {p: 0}\nb: &x {p: 1, q: 1}\nc: &y {q: 2, r: 2}\nd: {<<: [*x, *y], p: 3, }"
    assert parse_yaml(text, Path()).value["d"] == {"p": "3", "q": "1", "r": "2"}
    assert parse_yaml("'<<': a", Path()).value == {"<<": "a"}


@pytest.mark.parametrize("text", ["no", "on", "0123456", "12:30", "1.10", "1e-3", "a#b", "0x1F"])
def test_strings_have_no_implicit_type(load_text, text):
    mqtt = load_text(f"mqtt:\n  username: {text}\n  password: {text}  # a comment\n").mqtt
    assert (mqtt.username, mqtt.password.get_secret_value()) == (text, text)


def test_numbers_are_decimal(load_text):
    detect = load_text("detect: {min_score: 1e-3, max_detections: 010}").detect
    assert (detect.min_score, detect.max_detections) == (0.001, 10)


@pytest.mark.parametrize(
    "text",
    [
        *(
            f"mqtt:\n  username: a\n  password: {prefix}hunter2"
            for prefix in ("x #", "#", "!", "! ", "&", "*", "@", "[", "'", "{", "a: ")
        ),
        "mqtt: {password:hunter2}",
        "model: {path: 'https://a:hunter2@host/model.tflite'}",
        "mqtt:\n  password:hunter2",
        "mqtt:\n  host: mqtt://a:hunter2@broker",
        "cameras: {a: {source: 'rtsp://a:hunter2#1@camera'}}",
        "cameras: {a: {source: 'rtsp:/a:hunter2@camera'}}",
        "cameras: {a: 'rtsp://a:hunter2@camera'}",
        "cameras: {'rtsp://a:hunter2@camera': }",
    ],
)
def test_ambiguous_secret_is_rejected_and_not_shown(get_load_error, text):
    assert "hunter2" not in get_load_error(text)


@given(password=st.text(st.characters(exclude_categories=["C", "Zl", "Zp"]), min_size=1))
def test_quoted_password_is_preserved(load_text, password):
    quoted_password = password.replace("'", "''")
    config = load_text(f"mqtt: {{username: a, password: '{quoted_password}'}}")
    assert config.mqtt.password.get_secret_value() == password


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        "---\n" + CLEAN.replace("\n", "  \n\n") + "mqtt:\n---\n",
        CLEAN.replace("picamera", "PiCamera").replace("[person]", "person"),
    ],
)
def test_file_variants_give_the_same_config(load_text, text):
    assert load_text(text) == load_text(CLEAN)


def test_random_tokens_are_parsed_or_rejected():
    tokens = [
        "a",
        "b",
        ": ",
        "\n",
        "  ",
        "- ",
        "[",
        "]",
        "{",
        "}",
        ", ",
        "&x ",
        "*x",
        "<<",
        "'",
        "?",
    ]
    outcomes = set()

    @given(text=st.lists(st.sampled_from(tokens), max_size=12).map("".join) | st.text())
    def parse_text(text):
        try:
            parse_yaml(text, Path())
            outcomes.add("parsed")
        except YamlError as error:
            assert error.line_number >= 1
            outcomes.add("rejected")

    parse_text()
    assert outcomes == {"parsed", "rejected"}
