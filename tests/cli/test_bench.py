import numpy as np

from tests.support.commands import DEMO_MODEL, run_cli, run_json_lines


def test_json_has_each_stage_of_each_configuration():
    lines = run_json_lines(
        "bench",
        "--model",
        DEMO_MODEL,
        "--size",
        320,
        "--json",
        settings=["model.threads=2", "model.precision=exported"],
    )
    configurations = [(line["optimize"], line["size"], line["threads"]) for line in lines]
    assert configurations == [(False, 640, 1), (False, 640, 2), (True, 320, 1), (True, 320, 2)]
    assert list(lines[0]["stages"]) == ["scale", "input", "model", "decode"]
    system, model = lines[-1]["system"], lines[-1]["model"]
    assert system["chip"] and system["features"] and system["versions"]["numpy"] == np.__version__
    assert (model["file"], model["precision"]) == (DEMO_MODEL.name, "exported")


def test_text_recommends_a_size():
    arguments = ["bench", "--model", DEMO_MODEL, "--size", 160, "--size", 320]
    assert "model:\n  size: " in run_cli(*arguments, settings=["model.threads=1"]).stdout
