"""Runs every config and command in the docs verbatim, with hosts replaced by loopback."""

import importlib.util
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import cv2
import pytest

from edged import cli
from edged.sources.images import read_image
from tests.support.brokers import Mosquitto, Subscriber, create_certificate
from tests.support.commands import DEMO_MODEL, run_json_lines
from tests.support.images import write_video
from tests.support.rtsp import MediaMtx, StreamingCamera
from tests.support.waiting import wait_until
from tools import write_reference

REPOSITORY = Path(__file__).parents[2]
PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
# Commands that need root and systemd, install packages, take minutes, or are another project's.
RUN_ELSEWHERE = {
    "tools/arm": r"sudo |sudoedit |journalctl ",
    "tests/integration/test_install.py": r"make demo|pip install |python3 -m venv ",
    ".ci/run": r"make test",
    "tools/": r"yolo export ",
}
INITIAL_CONFIG = "name: porch\ncameras: {front: {source: clip.mp4, loop: true}}\n"


def find_code_blocks(page, *languages):
    return re.findall(rf"^```({'|'.join(languages)})\n(.*?)^```", page.read_text(), re.M | re.S)


class DocsRunner:
    """Provides the files, camera and broker that the docs name, and runs their commands."""

    def __init__(self, directory, corpus, cleanup):
        self.directory, self._cleanup = directory, cleanup
        self.broker = Mosquitto(directory).start()
        cleanup.callback(self.broker.stop)
        self.subscriber = cleanup.enter_context(Subscriber(self.broker.port))
        self.camera = cleanup.enter_context(MediaMtx(directory))
        self._create_files(corpus)
        self.write_config(INITIAL_CONFIG)

    def _create_files(self, corpus):
        directory = self.directory
        (directory / "models").mkdir()
        default = corpus.get_model_path("yolov8n_320_int8_floatio")
        for name in ("models/yolov8n", "a", "b", "model"):
            shutil.copy(default, directory / f"{name}.tflite")
        shutil.copy(
            corpus.get_model_path("yolov8n_320_person_st_uint8in_floatout"),
            directory / "best.tflite",
        )
        for name, file in {"": "full_integer_quant", "_edgetpu": "edgetpu"}.items():
            variant = corpus.get_model_path(f"yolov8n_640_oldcalib_{file}")
            shutil.copy(variant, directory / f"best_full_integer_quant{name}.tflite")
        coco = json.loads((corpus.COCO / "instances.json").read_text())
        coco["images"] = coco["images"][:10]
        image_ids = {image["id"] for image in coco["images"]}
        coco["annotations"] = [a for a in coco["annotations"] if a["image_id"] in image_ids]
        (directory / "my-data").mkdir()
        (directory / "my-data/instances.json").write_text(json.dumps(coco))
        (directory / "my-data/images").symlink_to(corpus.COCO / "images")
        shutil.copy(corpus.COCO / "images/000000000885.jpg", directory / "photo.jpg")
        self._person_image = cv2.resize(read_image(directory / "photo.jpg").rgb, (640, 426))
        write_video(directory / "clip.mp4", [self._person_image] * 10)
        for name in ("mqtt-password", "camera-password"):
            (directory / name).write_text("secret")
        for name in ("ca", "porch"):
            create_certificate(directory, name)

    def _replace_hosts(self, text):
        text = text.replace("camera.lan", f"127.0.0.1:{self.camera.port}")
        return text.replace("broker.lan", "127.0.0.1").replace("host: 0.0.0.0", "host: 127.0.0.1")

    def write_config(self, text):
        text = self._replace_hosts(text).replace("YOUR-TOKEN", "0123456789abcdef")
        (self.directory / "edged.yaml").write_text(text)
        self.run_line("edged check -c edged.yaml")

    def _start_process(self, line, **options):
        line = self._replace_hosts(line).partition("  #")[0]
        ports = f"--set mqtt.host=127.0.0.1 --set mqtt.port={self.broker.port} --set web.port=0"
        line = re.sub(r"^edged (run|doctor)", rf"\g<0> {ports}", line)
        line = re.sub(r"^mosquitto_.ub", rf"\g<0> -h 127.0.0.1 -p {self.broker.port}", line)
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        environment = os.environ | {"PATH": path, "CACHE_DIRECTORY": str(self.directory)}
        process = subprocess.Popen(
            ["bash", "-o", "pipefail", "-c", line], cwd=self.directory, env=environment, **options
        )
        self._cleanup.callback(process.kill)
        return process

    def _wait_for_payload(self, topic):
        messages = wait_until(
            lambda: [m for m in self.subscriber.messages if m.topic.endswith(topic)]
        )
        return json.loads(messages[0].payload)

    def _run_with_daemon(self, line, action):
        self.subscriber.messages.clear()
        daemon = self._start_process(line)
        assert self._wait_for_payload("/events")["object"]["label"]
        action()
        daemon.send_signal(signal.SIGTERM)
        assert daemon.wait(30) == 0

    def run_line(self, line):
        is_streamed = "camera.lan" in line or "rtsp" in (self.directory / "edged.yaml").read_text()
        with ExitStack() as stack:
            if is_streamed:
                url = self.camera.get_url("stream")
                stack.enter_context(StreamingCamera(url, lambda _: self._person_image))
            self._run_command(line)

    def _run_command(self, line):
        def publish_command():
            assert self._start_process(line).wait(30) == 0
            assert self._wait_for_payload("/set/result")["ok"]

        tunable = "edged run --set name=porch --set mqtt.tuning=true --set cameras.front="
        tunable += shlex.quote("{source: clip.mp4, loop: true}")
        if line.startswith("edged run"):
            self._run_with_daemon(line, list)
        elif line.startswith("mosquitto_pub"):
            self._run_with_daemon(tunable, publish_command)
        elif line.startswith("mosquitto_sub"):
            listener = self._start_process(line, stdout=subprocess.PIPE)
            self._run_with_daemon(tunable, listener.stdout.readline)
            assert listener.poll() is None
        else:
            process = self._start_process(line, stdout=subprocess.PIPE, text=True)
            output = process.communicate()[0]
            # doctor may correctly report that this machine's clock is not synchronized.
            assert process.returncode == 0 or re.findall(r"FAIL +(\w+)", output) == ["clock"], line
            assert output


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if find_code_blocks(page, "sh", "yaml")],
    ids=lambda page: page.stem,
)
def test_configs_and_commands_work(page, tmp_path, corpus, cleanup):
    runner = DocsRunner(tmp_path, corpus, cleanup)
    for language, text in find_code_blocks(page, "sh", "yaml"):
        if language == "yaml":
            runner.write_config(text)
            continue
        for line in text.splitlines():
            if not re.match("|".join(RUN_ELSEWHERE.values()), line):
                runner.run_line(line)


def test_documented_payloads_have_the_real_keys(street_video):
    def get_keys(payload):
        inner = payload.get("object") or next(iter(payload.get("detections", ())), ())
        return tuple(payload), tuple(inner)

    zone = "cameras.camera.zones.all.points=[[0, 0], [1, 0], [1, 1], [0, 1]]"
    lines = run_json_lines("replay", street_video, "--model", DEMO_MODEL, settings=[zone])
    documented = [
        json.loads(text) for _, text in find_code_blocks(REPOSITORY / "docs/topics.md", "json")
    ]
    assert len(documented) == 3
    assert set(map(get_keys, documented)) <= {get_keys(line["payload"]) for line in lines}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_link_targets_and_options_exist(page):
    text = page.read_text()
    for file, _, anchor in (link.partition("#") for link in re.findall(r"\]\((.+?)\)", text)):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
    for name, rest in re.findall(r"`edged (\w+)([^`]*)`", text):
        options = {
            word for parameter in cli.command_group.commands[name].params for word in parameter.opts
        }
        assert set(re.findall(r" (--?[a-z-]+)", rest)) <= options
    for module in re.findall(r"python -m (tools\.\w+)", text):
        assert importlib.util.find_spec(module)


def test_key_reference_and_json_schema_match_the_code():
    for path, text in write_reference.render_files().items():
        assert path.read_text() == text, "run: python -m tools.write_reference"
