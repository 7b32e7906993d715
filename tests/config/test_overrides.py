import copy
import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from edged.config.effective import ConfigLoader, EffectiveConfig
from edged.config.loader import RawConfig, load_config, parse_assignment, read_raw_config
from edged.config.override_store import OverrideStoreError
from edged.core.errors import ConfigError
from edged.core.labels import LabelMap
from tests.support.config_session import LABEL_MAP, ConfigSession, make_triangle

ZONE_A, ZONE_B, ZONE_C = ({"points": make_triangle(size)} for size in (0.2, 0.4, 0.6))


def make_tree(detect=None, **camera):
    return {"detect": detect or {}, "cameras": {"front": {"source": "x", **camera}}}


@pytest.fixture
def start_session(tmp_path, cleanup):
    def start(tree, file_name="edged.yaml"):
        session = ConfigSession(tmp_path / file_name, tree)
        cleanup.callback(session.stop)
        return session

    return start


def get_min_scores(detect):
    return {label: each.min_score for label, each in detect.labels.items()}


def test_file_edit_replaces_only_the_zone_value_that_it_touches(start_session):
    session = start_session(make_tree(zones={"c": ZONE_C}))
    zones = {"a": ZONE_A, "b": ZONE_B, "c": ZONE_C | {"loitering": 5, "hysteresis": 1}}
    session.send_command({"cameras.front.zones": zones})
    session.reload(make_tree(zones={"c": ZONE_A | {"hysteresis": 0.5}}))
    session.restart()
    expected = zones | {"c": ZONE_A | {"loitering": 5, "hysteresis": 0.5}}
    assert session.values["cameras.front.zones"] == expected


def test_masks_are_merged_by_value(start_session):
    first, second, third, fourth = map(make_triangle, (0.1, 0.2, 0.3, 0.4))
    session = start_session(make_tree(masks=[first, second]))
    for _ in range(2):
        session.send_command({"cameras.front.masks": {"remove": [first], "add": [third]}})
    assert session.values["cameras.front.masks"] == [second, third]
    session.reload(make_tree(masks=[first, fourth]))
    assert session.values["cameras.front.masks"] == [fourth, third]


def test_reformatting_a_value_is_not_an_edit(start_session):
    session = start_session(make_tree({"min_score": "0.50"}))
    session.send_command({"detect.min_score": 0.6})
    session.reload(make_tree({"min_score": 0.5}))
    assert session.values["detect.min_score"] == 0.6


def test_override_that_an_edit_replaced_does_not_return(start_session):
    session = start_session(make_tree({"min_score": 0.5}))
    session.send_command({"detect.min_score": 0.6})
    for min_score in (0.4, 0.5):
        session.restart(make_tree({"min_score": min_score}))
        assert session.values["detect.min_score"] == min_score


def test_overrides_follow_a_moved_file(start_session, tmp_path):
    session = start_session(make_tree({"min_score": 0.5}))
    session.send_command({"detect.min_score": 0.6})
    session.stop()
    (tmp_path / "edged.yaml").unlink()
    session = start_session(make_tree({"min_score": 0.5}), "moved.yaml")
    assert session.values["detect.min_score"] == 0.6
    session.reload(make_tree({"min_score": 0.4}))
    assert not session.effective.overrides


def test_label_filter_keeps_the_other_labels(start_session):
    session = start_session(make_tree({"min_score": 0.8}))
    session.send_command({"detect.labels.person.min_score": 0.5})
    assert get_min_scores(session.camera.detect) == {"*": 0.8, "person": 0.5}


def test_camera_label_filter_follows_the_inherited_list(start_session):
    session = start_session(make_tree({"labels": ["person", "car"]}))
    session.send_command({"cameras.front.detect.labels.Person.min_score": 0.7})
    assert get_min_scores(session.camera.detect) == {"person": 0.7, "car": 0.5}
    session.reload(make_tree({"labels": ["person", "dog"]}))
    assert get_min_scores(session.camera.detect) == {"person": 0.7, "dog": 0.5}
    session.send_command({"cameras.front.detect.labels.car.min_score": 0.2})
    assert get_min_scores(session.camera.detect) == {"person": 0.7, "dog": 0.5, "car": 0.2}
    session.send_command({"reset": ["cameras.front.detect.labels"]})
    assert get_min_scores(session.camera.detect) == {"person": 0.5, "dog": 0.5}


def test_null_override_differs_from_inheritance(start_session):
    session = start_session(make_tree({"labels": ["car"], "min_ratio": 2}))
    session.send_command(
        {"cameras.front.detect.labels": None, "cameras.front.detect.min_ratio": None}
    )
    session.restart()
    assert (session.camera.detect.labels, session.camera.detect.min_ratio) == (None, None)


def test_names_may_contain_dots_and_reset_restores_one_value(start_session):
    session = start_session({"cameras": {"a.b": {"source": "x", "zones": {"z.1": ZONE_A}}}})
    session.send_command({"cameras.a.b.zones.z.2": ZONE_B, "cameras.a.b.zones.z.1": ZONE_C})
    session.send_command({"cameras.a.b.zones.z.1.loitering": 5, "cameras.a.b.zones.z.2": None})
    session.send_command({"reset": ["cameras.a.b.zones.z.1.points"]})
    assert session.values["cameras.a.b.zones"] == {"z.1": ZONE_A | {"loitering": 5}}


def test_schedule_and_ground_plane_are_set_and_removed_whole(start_session):
    points = [[0.3, 0.5], [0.7, 0.5], [0.9, 0.9], [0.1, 0.9]]
    ground_plane = {"points": points, "width_meters": 7, "length_meters": 30}
    session = start_session(make_tree(schedule=[{"start": "6:00"}]))
    assert session.values["cameras.front.schedule"][0]["start"] == "06:00"
    session.send_command(
        {"cameras.front.schedule": None, "cameras.front.ground_plane": ground_plane}
    )
    session.restart()
    assert session.camera.schedule is None
    assert session.values["cameras.front.ground_plane"] == ground_plane
    session.send_command({"cameras.front.ground_plane": None, "reset": ["cameras.front.schedule"]})
    assert not session.effective.overrides


def test_overrides_of_an_absent_camera_are_kept(start_session):
    session = start_session(make_tree())
    session.send_command({"cameras.front.fps": 1})
    session.reload({"cameras": {"back": {"source": "x"}}})
    session.send_command({"cameras.back.fps": 2})
    session.restart(make_tree())
    assert session.camera.fps == 1


def test_invalid_override_is_inactive_until_it_is_valid_again(start_session):
    session = start_session(make_tree({"min_area": 0.1, "max_area": 0.2}))
    session.send_command({"detect.min_area": 0.5, "detect.max_area": 0.6, "detect.labels": ["dog"]})
    effective = session.effective.validate_labels(LabelMap(("cat",), 1))
    detect = effective.config.detect
    assert (detect.labels, detect.min_area, detect.max_area) == (None, 0.5, 0.6)
    assert list(effective.override_errors) == [("detect", "labels")]
    assert list(effective.validate_labels(LABEL_MAP).config.detect.labels) == ["dog"]


def test_another_config_or_an_option_hides_an_override_without_deleting_it(start_session):
    session = start_session(make_tree({"min_score": 0.5}))
    session.send_command({"detect.min_score": 0.6})
    session.stop()
    other_session = start_session(make_tree({"min_score": 0.3}), "other.yaml")
    assert other_session.values["detect.min_score"] == 0.3
    other_session.send_command({"detect.iou": 0.1})
    other_session.stop()
    session.restart(assignments=[parse_assignment("detect.min_score=0.9")])
    assert session.values["detect.min_score"] == 0.9
    session.restart()
    assert session.values["detect.min_score"] == 0.6


def test_second_process_saves_only_after_the_first_has_stopped(start_session):
    first, second = start_session(make_tree()), start_session(make_tree(), "other.yaml")
    first.send_command({"detect.min_score": 0.6})
    with pytest.raises(OverrideStoreError, match="another edged uses"):
        second.send_command({"reset": True, "detect.iou": 0.1})
    first.stop()
    second.save_overrides()
    first.restart()
    assert (first.values["detect.min_score"], first.values["detect.iou"]) == (0.6, 0.1)


def test_file_that_appears_after_the_start_is_merged(start_session, tmp_path):
    session = start_session(make_tree())
    session.send_command({"detect.min_score": 0.6, "detect.iou": 0.1})
    session.stop()
    (tmp_path / "state").rename(tmp_path / "unmounted")
    session.restart()
    session.send_command({"detect.iou": 0.2})
    (tmp_path / "state").rename(tmp_path / "mount-point")
    (tmp_path / "unmounted").rename(tmp_path / "state")
    session.save_overrides()
    session.restart()
    assert (session.values["detect.min_score"], session.values["detect.iou"]) == (0.6, 0.2)


def test_corrupt_file_is_quarantined_and_a_newer_one_is_untouched(start_session, tmp_path):
    (path := tmp_path / "state/tuning.json").parent.mkdir()
    path.write_text("{")
    session = start_session(make_tree())
    session.send_command({"detect.iou": 0.1})
    assert path.with_name("tuning.json.damaged-1").read_text() == "{"
    assert json.loads(path.read_text())["version"] == 2
    path.write_text('{"version": 3}')
    with pytest.raises(OverrideStoreError, match="has version 3"):
        session.send_command({"detect.iou": 0.2})
    assert path.read_text() == '{"version": 3}'


def test_version_1_is_migrated_to_separate_entries(start_session, tmp_path):
    text_zone = {"points": [list(map(str, point)) for point in ZONE_C["points"]]}
    changes = [
        (["detect", "min_score"], 0.6, "0.4"),
        (["detect", "iou"], 0.1, "0.3"),
        (["detect", "labels", "dog", "min_score"], 0.9, None),
        (["cameras", "front", "zones"], {"a": ZONE_A, "b": ZONE_B, "c": ZONE_C}, {"c": text_zone}),
        (["cameras", "front", "zones", "b"], None, None),
        (["cameras", "front", "zones", "a", "loitering"], 5, None),
        (["cameras", "back", "fps"], 2, None),
    ]
    changes = [dict(zip(("key", "value", "file_had"), row, strict=True)) for row in changes]
    (tmp_path / "state").mkdir()
    (tmp_path / "state/tuning.json").write_text(json.dumps({"version": 1, "changes": changes}))
    # `iou` and zone c have been edited since version 1 was written.
    tree = make_tree({"min_score": 0.4, "iou": 0.5, "labels": ["car"]}, zones={"c": ZONE_B})
    session = start_session(tree)
    assert json.loads((tmp_path / "state/tuning.json").read_text())["version"] == 2
    tree["cameras"]["back"] = {"source": "x"}
    session.restart(tree)
    assert get_min_scores(session.camera.detect) == {"car": 0.6, "dog": 0.9}
    assert session.values["cameras.front.zones"] == {"c": ZONE_B, "a": ZONE_A | {"loitering": 5}}
    assert (session.values["detect.iou"], session.values["cameras.back.fps"]) == (0.5, 2)


def test_yaml_is_the_complete_config_without_secrets(start_session, tmp_path):
    tree = make_tree({"min_score": 0.4}, zones={"c": ZONE_C}, source="rtsp://a:hunter2@cam/x")
    tree |= {"mqtt": {"username": "null", "password": "hunter2"}, "web": {"token": "hunter2" * 3}}
    session = start_session(tree)
    assert session.effective.format_yaml() == ""
    session.send_command({"cameras.front.zones.c": None, "cameras.front.zones.<<": ZONE_A})
    text = session.effective.format_yaml()
    assert "hunter2" not in text
    assert text.count("# Redacted") == 3
    assert yaml.safe_load(text)["detect"] == {"min_score": 0.4}
    (tmp_path / "copy.yaml").write_text(text)
    config = load_config(tmp_path / "copy.yaml")
    assert (config.mqtt.username, config.cameras["front"].zones) == ("null", session.camera.zones)
    assert list(session.camera.zones) == ["<<"]


def test_loading_writes_nothing(tmp_path):
    ConfigLoader(lambda: read_raw_config(None, source="x")).load()
    assert not (tmp_path / "state").exists()


FUZZ_TREE = {
    "detect": {"iou": "0.6"},
    "cameras": {"a.b": {"source": "x", "zones": {"all": ZONE_A}}},
}
KEYS = st.builds(
    str.__add__,
    st.sampled_from(
        [*EffectiveConfig.from_raw_config(RawConfig(FUZZ_TREE)).get_tunable_values(), "reset"]
    ),
    st.sampled_from(["", "", "", ".all", ".all.points", ".car", ".car.min_score", ".", ".."]),
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats(-1, 2) | st.sampled_from(["car", "x", "detect.labels"]),
    lambda items: (
        st.lists(items, max_size=3)
        | st.dictionaries(st.sampled_from(["car", "points", "add", "remove"]), items)
    ),
)


def test_random_command_is_applied_or_rejected_and_reset_restores_the_file():
    outcomes, tree = set(), copy.deepcopy(FUZZ_TREE)
    initial = EffectiveConfig.from_raw_config(RawConfig(tree))

    @settings(max_examples=300)
    @given(commands=st.lists(st.dictionaries(KEYS, VALUES, min_size=1, max_size=2), max_size=4))
    def apply_commands(commands):
        effective = initial
        for command in commands:
            try:
                effective = effective.apply_command(command, LABEL_MAP)
                outcomes.add("applied")
            except ConfigError:
                outcomes.add("rejected")
        assert not effective.override_errors
        assert effective.config.cameras["a.b"].source == initial.config.cameras["a.b"].source
        assert effective.apply_command({"reset": True}, LABEL_MAP).config == initial.config

    apply_commands()
    assert outcomes == {"applied", "rejected"}
    assert tree == FUZZ_TREE
