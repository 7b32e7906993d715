"""The public Python API, and the examples of docs/python-api.md."""

import re
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest

import edged
from edged.sources import synthetic
from tests.support.commands import DEMO_MODEL, run_json_lines
from tests.support.images import write_image

PAGE = Path(__file__).parents[1] / "docs/python-api.md"
PROCESS_STATE = """
import logging, os, signal, sys, threading

def get_process_state():
    loggers = logging.getLogger(), logging.getLogger("edged")
    return (
        [(logger.level, list(logger.handlers)) for logger in loggers],
        [signal.getsignal(number) for number in signal.valid_signals()],
        sys.excepthook, sys.unraisablehook, threading.excepthook, dict(os.environ),
    )
"""


def get_code_blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE.read_text(), re.M | re.S)


def run_python(code, directory=None):
    command = [sys.executable, "-W", "error", "-c", code]
    result = subprocess.run(command, capture_output=True, text=True, cwd=directory)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.fixture(scope="module")
def detector():
    with edged.Detector.from_file(DEMO_MODEL) as detector:
        yield detector


def test_documented_examples_run_and_leave_the_process_unchanged(tmp_path, street_video):
    shutil.copy(DEMO_MODEL, tmp_path / "model.tflite")
    shutil.copy(street_video, tmp_path / "clip.mp4")
    write_image(tmp_path / "photo.jpg", synthetic.render_street(0))
    [config_text] = get_code_blocks("yaml")
    (tmp_path / "edged.yaml").write_text(config_text)
    separator = "\nprint('---')\n"
    program = [
        PROCESS_STATE,
        "import cv2  # sets environment variables of its own",
        "initial_state = get_process_state()",
        separator.join(get_code_blocks("python")),
        "assert get_process_state() == initial_state",
    ]
    outputs = run_python("\n".join(program), tmp_path).split("---\n")
    patterns = [
        r"person \d\.\d\d \[",
        r"^[1-9] \['",
        r"^\[\d.*'person'",
        r"^\d+ \w+ \d+ steps",
        r"(?s)'person': [1-9].*GONE",
        r"missing\.tflite",
    ]
    for pattern, output in zip(patterns, outputs, strict=True):
        assert re.search(pattern, output)


def test_import_loads_no_third_party_module():
    code = "import sys; old = set(sys.modules); import edged; print(*set(sys.modules) - old)"
    packages = {name.partition(".")[0] for name in run_python(code).split()}
    assert packages - sys.stdlib_module_names == {"edged"}


def test_every_exported_name_resolves_and_is_documented():
    for name in edged.__all__:
        assert getattr(edged, name).__name__ == name
        assert getattr(edged, name).__doc__
        assert name in dir(edged)
        assert name in PAGE.read_text()
    assert not hasattr(edged, "Detecter")
    assert files(edged).joinpath("py.typed").is_file()


def test_process_video_matches_the_replay_command(street_video, detector):
    results = list(edged.process_video(str(street_video), detector=detector))
    lines = run_json_lines("replay", street_video, "--model", DEMO_MODEL)
    payloads = [line["payload"] for line in lines if line["topic"].endswith("/events")]
    actual = [(e.type, e.object.tracker_id) for result in results for e in result.events]
    assert actual == [(payload["type"], payload["object"]["id"]) for payload in payloads] != []
    assert [result.is_final for result in results] == [False] * 15 + [True]


def test_process_video_selects_a_camera_without_modifying_the_config(street_video, detector):
    cameras = {"front": {"source": "picamera:0", "fps": 1}, "back": {"source": "picamera:1"}}
    config = edged.Config.model_validate({"cameras": cameras})
    results = list(edged.process_video(street_video, config, camera="front", detector=detector))
    assert [result.frame.index for result in results[:-1]] == [0, 10, 20]
    assert config.cameras["front"].source == "picamera:0"
    for camera, message in ((None, "several cameras"), ("frnt", 'Did you mean "front"')):
        with pytest.raises(edged.EdgedError, match=message):
            next(edged.process_video(street_video, config, camera=camera, detector=detector))


def test_process_video_raises_for_a_missing_file(tmp_path, detector):
    with pytest.raises(edged.EdgedError, match=r"missing\.mp4"):
        next(edged.process_video(tmp_path / "missing.mp4", detector=detector))
