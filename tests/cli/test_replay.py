import csv

import av
import pytest

from edged.sources import synthetic
from edged.sources.images import read_image
from tests.support.commands import DEMO_MODEL, run_cli, run_json_lines
from tests.support.images import write_image

CONFIG = """
name: porch
cameras:
  back: {source: picamera:1, track: false}
  front:
    source: picamera:0
    zones: {all: {points: [[0, 0], [1, 0], [1, 1], [0, 1]]}}
    lines: {gate: {points: [[0.5, 0], [0.5, 1]]}}
"""


def test_replay_is_reproducible_and_persists_no_state(tmp_path, street_video):
    (config_path := tmp_path / "edged.yaml").write_text(CONFIG)
    arguments = ["replay", street_video, "-c", config_path, "--model", DEMO_MODEL]
    assert "--camera NAME" in run_cli(*arguments, code=78).stderr
    lines = run_json_lines(*arguments, "--camera", "front")
    video_path = tmp_path / "annotated.mp4"
    assert lines == run_json_lines(*arguments, "--camera", "front", "--save", video_path)
    assert lines[0]["topic"] == "edged/porch/front/state"
    events = [line["payload"] for line in lines if line["topic"] == "edged/porch/front/events"]
    assert (events[0]["type"], events[0]["time"]) == ("appeared", "1970-01-01T00:00:00.200Z")
    assert {event["type"] for event in events} == {"appeared", "entered", "crossed", "left", "gone"}
    assert not (tmp_path / "state").exists()
    with av.open(str(video_path)) as container:
        assert sum(1 for _ in container.decode()) == 15


def test_directory_is_replayed_at_source_fps(tmp_path):
    for index in range(4):
        write_image(tmp_path / f"{index}.jpg", synthetic.render_street(index / 2))
    lines = run_json_lines("replay", tmp_path, "--source-fps", 2, "--model", DEMO_MODEL)
    times = [line["payload"]["time"][17:] for line in lines if line["topic"].endswith("detections")]
    assert times == ["00.500Z", "01.000Z", "01.500Z", "01.500Z"]


def test_save_never_overwrites_the_input(street_video):
    result = run_cli("replay", street_video, "--save", street_video, "--model", DEMO_MODEL, code=2)
    assert "overwrite INPUT" in result.stderr


def test_csv_has_one_row_per_event_at_the_start_time(tmp_path, street_video):
    csv_path = tmp_path / "out/events.csv"
    line = "cameras.camera.lines={'=gaté': {points: [[0.5, 0], [0.5, 1]], directions: [-1, 007]}}"
    options = ["--csv", csv_path, "--start-time", "2027-07-01 08:00", "--model", DEMO_MODEL]
    time_zone = {"TZ": "CET-1CEST,M3.5.0,M10.5.0/3"}
    lines = run_json_lines("replay", street_video, *options, settings=[line], env=time_zone)
    events = [line["payload"] for line in lines if line["topic"].endswith("/events")]
    rows = list(csv.DictReader(csv_path.read_text("utf-8-sig").splitlines()))
    assert [(row["event_id"], row["time"], row["label"]) for row in rows] == [
        (event["event_id"], event["time"], event["object"]["label"]) for event in events
    ]
    times = [rows[0][key] for key in ("time", "local_time", "video_seconds")]
    assert times == ["2027-07-01T06:00:00.200Z", "2027-07-01 08:00:00", "0.2"]
    crossing = next(row for row in rows if row["type"] == "crossed")
    assert crossing["line"] == "'=gaté"
    assert crossing["direction"] in ("'-1", "'007")


@pytest.mark.parametrize("text", ["01/02/2027", "0001-01-01"])
def test_invalid_start_time_is_rejected(street_video, text):
    result = run_cli("replay", street_video, "--start-time", text, "--model", DEMO_MODEL, code=2)
    assert "expected an ISO 8601 time" in result.stderr


def test_snapshots_and_training_data_are_written(tmp_path, street_video):
    settings = [f"snapshots.folder={tmp_path}/snapshots", f"dataset.directory={tmp_path}/dataset"]
    lines = run_json_lines("replay", street_video, "--model", DEMO_MODEL, settings=settings)
    events = [line["payload"] for line in lines if line["topic"].endswith("/events")]
    paths = list((tmp_path / "snapshots").iterdir())
    assert len(paths) >= len({event["object"]["id"] for event in events}) > 1
    assert all(read_image(path).rgb.std() > 5 for path in paths)
    [row] = run_json_lines("eval", tmp_path / "dataset", "--model", DEMO_MODEL, "--json")
    assert row["map50"] > 90
