"""Times each command as users call it, start-up included, on small and large inputs.

With a Python that has Ultralytics, that is timed too wherever it does the same job.
"""

import itertools
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

import av
import click
import cv2
import numpy as np
import psutil

from edged.config.mqtt import MqttConfig
from edged.sinks.messages import encode_payload, serialize_recovery_events
from edged.sources import synthetic
from edged.storage.outbox import Outbox
from tests.support import corpus
from tests.support.brokers import Mosquitto, Subscriber
from tests.support.commands import DEMO_MODEL, EDGED, RunningDaemon, run_json_lines
from tests.support.images import write_video
from tests.support.waiting import get_free_port

MODEL = corpus.get_model_path("yolov8n_640_full_integer_quant")
HIGHWAY = corpus.get_video_path("highway_720p.mp4")
FAMILIES = {
    "yolov5n_640_int8_uint8io": [],
    "yolov5n_640_fp16": [],
    "yolox_nano_416_nchw_fp16": [],
    "yolo26n_640_e2e_full_integer_quant": [],
    "yolov8n_640_qualcomm_boxes_scores_classidx": [],
    "yolofastest11_320_coco_int8_rawgrid": ["--set", "model.anchors=yolo-fastest"],
    "ssd_mobilenet_v1_tf1_with_metadata": [],
}


def measure_command(*command: object, run_count: int = 1) -> tuple[float, float]:
    """Return the median wall time in seconds, and the peak RSS in MiB."""
    results = []
    for _ in range(run_count):
        # A child of this large process would inherit its peak.
        arguments = ["time", "-f", "%e %M", *map(str, command)]
        result = subprocess.run(
            arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True
        )
        seconds, kibibytes = result.stderr.split()[-2:]
        results.append((float(seconds), int(kibibytes) / 1024))
    return statistics.median_low(results)


def read_highway_frames(count: int) -> Iterator[np.ndarray]:
    with av.open(str(HIGHWAY)) as video:
        yield from (
            f.to_ndarray(format="rgb24") for f in itertools.islice(video.decode(video=0), count)
        )


def render_crowd(seconds: float) -> np.ndarray:
    sprites = (
        synthetic.Sprite(
            0, 40 + 62 * (n % 30) + 10 * seconds, 100 + 105 * (n // 30), 80, (n % 256, 60, 200)
        )
        for n in range(300)
    )
    return synthetic.render_sprites(np.full((1080, 1920, 3), 150, np.uint8), list(sprites))


def create_inputs(directory: Path) -> None:
    (directory / "images").mkdir(exist_ok=True)
    random, photos = np.random.default_rng(0), sorted((corpus.COCO / "images").iterdir())
    for n, photo in zip(range(2000), itertools.cycle(photos)):
        pixels, scale = cv2.imread(str(photo)), random.uniform(0.5, 2.5, 2)
        cv2.imwrite(f"{directory}/images/{n}.jpg", cv2.resize(pixels, None, None, *scale))
    write_video(directory / "short.mp4", read_highway_frames(300), 25)
    write_video(
        directory / "portrait.mp4",
        (cv2.resize(f[:, 440:845], (1080, 1920)) for f in read_highway_frames(300)),
        25,
    )
    write_video(
        directory / "4k.mp4", (cv2.resize(f, (3840, 2160)) for f in read_highway_frames(300)), 25
    )
    write_video(directory / "crowd.mp4", (render_crowd(n / 5) for n in range(100)), 5)
    corners = ((n % 10 / 10, n // 10 / 5) for n in range(50))
    cells = ([[x, y], [x + 0.099, y], [x + 0.099, y + 0.199], [x, y + 0.199]] for x, y in corners)
    zones = {f"z{n}": {"points": points} for n, points in enumerate(cells)}
    (directory / "zones.yaml").write_text(json.dumps({"cameras": {"road": {"zones": zones}}}))


def benchmark_commands(directory: Path, peer_python: str | None) -> Iterator[str]:
    def measure_row(title: str, *arguments: object, model: Path = MODEL, run_count: int = 1) -> str:
        seconds, peak = measure_command(*EDGED, *arguments, "--model", model, run_count=run_count)
        return f"{title:52} {seconds:7.2f} s {peak:5.0f} MiB"

    yield measure_row("--help", "run", "--help", run_count=5)
    yield measure_row("check, a model not seen before", "check")
    yield measure_row("check", "check", run_count=5)
    yield measure_row("inspect", "inspect", MODEL, run_count=5)
    inputs = {"one image": "images/0.jpg", "2,000 images of mixed shapes": "images"}
    inputs |= {"300 frames of 720p": "short.mp4", "300 of portrait 1080p": "portrait.mp4"}
    for title, name in (inputs | {"300 of 4K": "4k.mp4"}).items():
        line = measure_row(f"detect, {title}", "detect", directory / name)
        if peer_python:
            script = Path(__file__).with_name("ultralytics_peer.py")
            line += "; Ultralytics {:.2f} s {:.0f} MiB".format(
                *measure_command(peer_python, script, MODEL, directory / name)
            )
        yield line
    for name, settings in FAMILIES.items():
        measure_command(*EDGED, "check", "--model", corpus.get_model_path(name), *settings)
        yield measure_row(
            f"detect, {name}",
            "detect",
            directory / "short.mp4",
            *settings,
            model=corpus.get_model_path(name),
        )
    yield measure_row(
        "detect --save, 300 frames of 720p",
        "detect",
        directory / "short.mp4",
        "--save",
        directory / "out",
    )
    yield measure_row("replay, 300 frames of 720p", "replay", directory / "short.mp4")
    yield measure_row(
        "replay, the same with 50 zones",
        "replay",
        directory / "short.mp4",
        "-c",
        directory / "zones.yaml",
    )
    yield measure_row("replay, 300 of 4K", "replay", directory / "4k.mp4")
    crowded = ["replay", directory / "crowd.mp4", "--set", "model.size=1280"]
    lines = run_json_lines(*crowded, "--model", DEMO_MODEL)
    max_object_count = max(len(line["payload"].get("detections", ())) for line in lines)
    yield measure_row(
        f"replay, 100 frames of {max_object_count} objects, demo model", *crowded, model=DEMO_MODEL
    )
    yield measure_row("eval, 200 images", "eval", corpus.COCO)
    yield measure_row("bench", "bench")


def benchmark_backlog(directory: Path, port: int) -> str:
    lines = run_json_lines("replay", directory / "short.mp4", "--model", MODEL)
    event = next(line["payload"] for line in lines if line["payload"].get("type") == "gone")
    outbox = Outbox(directory / "backlog", MqttConfig().outbox_megabytes, serialize_recovery_events)
    outbox.start()
    for _ in range(100_000):
        outbox.add_event("earlier/events", encode_payload(event))
    outbox.close(60)
    with Subscriber(port) as subscriber:
        started, state = time.monotonic(), f"state_dir={directory / 'backlog'}"
        with RunningDaemon(directory, port, state) as daemon:
            subscriber.wait_for_payload("front/detections")
            first = subscriber.get_messages("front/detections")[0].timestamp - started
            memory = psutil.Process(daemon.process.pid).memory_info().rss / 2**20
            while not subscriber.get_messages("front/events"):  # they queue behind the backlog
                time.sleep(1)
            count, seconds = (
                len(subscriber.get_messages("earlier/events")),
                time.monotonic() - started,
            )
    return (
        f"run, with a backlog: first detection after {first:.2f} s, {memory:.0f} MiB; "
        f"{count} events in {seconds:.0f} s"
    )


def benchmark_viewers(directory: Path, port: int) -> str:
    web, stop, response_seconds = get_free_port(), threading.Event(), []
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def poll_view() -> None:  # as the web UI does
        last_frame = ""
        while not stop.wait(0.08):
            started = time.monotonic()
            view = json.load(
                direct.open(f"http://127.0.0.1:{web}/api/view?camera=front&last_frame={last_frame}")
            )
            if "image" in view:
                last_frame = view["frame"]
                response_seconds.append(time.monotonic() - started)

    settings = [f"web={{enabled: true, port: {web}}}", f"state_dir={directory / 'web'}"]
    with RunningDaemon(
        directory, port, *settings, "cameras.front.loop=true", source=HIGHWAY, model=MODEL
    ) as daemon:
        time.sleep(4)
        process = psutil.Process(daemon.process.pid)
        idle_percent = process.cpu_percent(12)
        for _ in range(5):
            threading.Thread(target=poll_view, daemon=True).start()
        viewed_percent = process.cpu_percent(12)
        stop.set()
        time.sleep(0.5)
    return (
        f"web UI, five viewers: {len(response_seconds) / 60:.1f} fps each, a frame in "
        f"{1000 * statistics.median(response_seconds):.0f} ms; "
        f"{viewed_percent:.0f}% of a core, against {idle_percent:.0f}%"
    )


@click.command(help=__doc__ + "\nIt needs GNU time and Mosquitto.")
@click.argument("peer_python", required=False, type=click.Path(exists=True))
@click.option(
    "--inputs", type=click.Path(path_type=Path), help="Keep the inputs in this directory."
)
def main(peer_python: str | None, inputs: Path | None) -> None:
    with ExitStack() as stack:
        temporary_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ["CACHE_DIRECTORY"] = str(temporary_directory / "cache")
        directory = inputs or temporary_directory
        if not (directory / "zones.yaml").exists():
            directory.mkdir(exist_ok=True)
            create_inputs(directory)
        shutil.rmtree(directory / "backlog", ignore_errors=True)
        for line in benchmark_commands(directory, peer_python):
            click.echo(line)
        stack.callback((broker := Mosquitto(temporary_directory).start()).stop)
        with redirect_stdout(None):  # the daemons' logs
            lines = [
                benchmark_backlog(directory, broker.port),
                benchmark_viewers(directory, broker.port),
            ]
        click.echo("\n".join(lines))


if __name__ == "__main__":
    main()
