from tests.support.commands import DEMO_MODEL, run_cli


def test_unknown_labels_are_reported_with_their_lines(tmp_path):
    (tmp_path / "edged.yaml").write_text(
        "detect:\n  labels: [people]\n"
        "cameras:\n  front:\n    source: picamera:0\n    detect:\n      labels: [persn]\n"
    )
    log = run_cli("check", "-c", "edged.yaml", "--model", DEMO_MODEL, cwd=tmp_path, code=78).stderr
    assert log.splitlines()[-2:] == [
        'edged.yaml:2: detect.labels: this model has no label "people". Did you mean "person"?',
        'edged.yaml:7: cameras.front.detect.labels: this model has no label "persn". '
        'Did you mean "person"?',
    ]


def test_check_without_a_config_says_that_none_was_read(tmp_path):
    (tmp_path / "edged.yaml").write_text("{")
    assert "No config file was read" in run_cli("check", "--model", DEMO_MODEL, cwd=tmp_path).stdout


def test_listing_shows_origins_and_no_secret(tmp_path):
    (tmp_path / "edged.yaml").write_text(
        "mqtt: {username: a, password: hunter2}\ncameras:\n  a: {source: 'rtsp://a:hunter2@cam/x'}"
    )
    arguments = ["check", "-c", "edged.yaml", "--model", DEMO_MODEL]
    output = run_cli(*arguments, settings=["detect.iou=0.1"], cwd=tmp_path).stdout
    origins = {line.split(":")[0]: line.split("# ")[-1] for line in output.splitlines()}
    keys = ("cameras.a.source", "detect.iou", "detect.min_score")
    assert [origins[key] for key in keys] == ["edged.yaml:3", "--set", "default"]
    assert "hunter2" not in output
    assert "No config file" not in output
