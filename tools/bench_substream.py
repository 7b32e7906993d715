"""Measures `substream` against MediaMTX: an idle camera's CPU time, and what waking up costs.

python -m tools.bench_substream cpu DIRECTORY [--baseline CHECKOUT]
python -m tools.bench_substream accuracy DIRECTORY

DIRECTORY caches the encoded streams.
"""

import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import chain, count, islice, repeat
from pathlib import Path

import av
import click
import cv2
import numpy as np
import psutil

from edged.config.camera import CameraConfig
from edged.core.frame import Frame
from edged.core.types import Size
from edged.detection.detector import Detector
from edged.detection.motion_trigger import MotionTrigger
from edged.pipeline import Pipeline
from edged.sources.camera_reader import CameraReader
from edged.sources.packet_buffer import copy_packet
from edged.sources.video_image import VideoImage
from tests.support import clips, corpus
from tests.support.brokers import Mosquitto, Subscriber
from tests.support.commands import RunningDaemon
from tests.support.rtsp import MediaMtx

MAIN_SIZE, SUBSTREAM_SIZE = (1920, 1080), (640, 360)
IDLE_FPS, WIDE_VIEW_FPS = 25, 7
IDLE_FRAME_COUNT = 133  # before `wide_view`: 19 s, so that the longest GOP is nearly complete


def encode_stream(path, images, size, fps, gop_length, **options):
    """Write RGB `images` as a camera would: H.264 with a fixed GOP and no B-frames."""
    options |= {"preset": "superfast", "g": str(gop_length), "sc_threshold": "0", "bf": "0"}
    with av.open(path, "w") as output:
        stream = output.add_stream("libx264", fps, options)
        stream.codec_context.width, stream.codec_context.height = size
        for rgb in images:
            scaled = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
            output.mux(stream.encode(av.VideoFrame.from_ndarray(scaled, "rgb24")))
        output.mux(stream.encode(None))
    return path


def publish_stream(url, path, fps, start_time, stop_event):
    """Send the packets of `path` in a loop, the first at the monotonic `start_time`."""
    with av.open(path) as source, av.open(url, "w", "rtsp", {"rtsp_transport": "tcp"}) as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        packets = [packet for packet in source.demux() if packet.size]
        output.start_encoding()
        for index in count():
            if stop_event.wait(start_time + index / fps - time.monotonic()):
                return
            packet = copy_packet(packets[index % len(packets)])
            packet.stream, packet.time_base = stream, Fraction(1, fps)
            packet.pts = packet.dts = index
            output.mux(packet)


def start_thread(stack, target, *arguments):
    """Run `target(*arguments, stop_event)` until `stack` closes."""
    stop_event = threading.Event()
    thread = threading.Thread(target=target, args=[*arguments, stop_event])
    thread.start()
    stack.callback(thread.join)
    stack.callback(stop_event.set)


def read_wide_view():
    with av.open(corpus.get_video_path("wide_view.mp4")) as container:
        yield from (frame.to_ndarray(format="rgb24") for frame in container.decode(video=0))


def compute_empty_scene():
    """The median over time has none of the people."""
    return np.median(list(islice(read_wide_view(), 0, None, 20)), axis=0).astype(np.uint8)


def make_idle_images():
    """Return 2 s of the empty scene."""
    scene, rng = compute_empty_scene(), np.random.default_rng(0)
    noise = rng.normal(0, 2, (2, *scene.shape[:2], 1)).astype(np.int8)  # a sensor's
    return [
        (scene + np.roll(noise[index % 2], 997 * index).astype(int)).clip(0, 255).astype(np.uint8)
        for index in range(2 * IDLE_FPS)
    ]


@click.group(help=__doc__)
def main():
    pass


@main.command("cpu")
@click.argument("cache", metavar="DIRECTORY", type=click.Path(file_okay=False, path_type=Path))
@click.option("--baseline", type=click.Path(exists=True), help="The checkout to compare with.")
@click.option("--seconds", default=60)
def measure_cpu(cache, baseline, seconds):
    """Run the daemon with and without a substream, in turn, on one idle camera."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server, broker = stack.enter_context(MediaMtx(directory)), Mosquitto(directory).start()
        stack.callback(broker.stop)
        for name, size, bit_rate in [("main", MAIN_SIZE, "3M"), ("sub", SUBSTREAM_SIZE, "400k")]:
            cache.mkdir(exist_ok=True)
            if not (path := cache / f"idle-{name}.mp4").exists():
                encode_stream(path, make_idle_images(), size, IDLE_FPS, 2 * IDLE_FPS, b=bit_rate)
            megabits = path.stat().st_size * 8e-6 / 2
            print(f"{name}: {size[0]}x{size[1]} at {IDLE_FPS} FPS, {megabits:.1f} Mbit/s")
            url = server.get_url(name)
            start_thread(stack, publish_stream, url, path, IDLE_FPS, time.monotonic())
        checkout = str(Path(__file__).parents[1])
        variants = {"baseline": (baseline or checkout, [])}
        variants["substream"] = checkout, [f"cameras.front.substream={server.get_url('sub')}"]
        subscriber, loads = stack.enter_context(Subscriber(broker.port)), []
        for name, (root, settings) in variants.items():
            with RunningDaemon(
                directory,
                broker.port,
                *(f"name={name}", "mqtt.stats_interval=10", *settings),
                source=server.get_url("main"),
                model=corpus.get_model_path(clips.DEFAULT_MODEL),
                env={"PYTHONPATH": root, "STATE_DIRECTORY": str(directory / name)},
                program=[sys.executable, "-P", "-m", "edged"],
            ) as daemon:
                process, topic_root = psutil.Process(daemon.process.pid), f"edged/{name}/"
                subscriber.wait_for_status("front/status", "online", topic_root)
                time.sleep(20)  # past the background scan after start-up
                start_seconds = sum(process.cpu_times()[:2])
                time.sleep(seconds)
                loads.append((sum(process.cpu_times()[:2]) - start_seconds) / seconds)
                fps = subscriber.get_payloads("stats", topic_root)[-1]["cameras"]["front"]["fps"]
            ratio = loads[-1] / loads[0]
            print(f"{name}: {loads[-1]:.1%} of a core, {ratio:.0%} of the first, at {fps} FPS")


@dataclass
class Scenario:
    """A camera's timing, and when each of its frames was decoded."""

    gop_length: int
    substream_delay_seconds: float | None  # None decodes the main stream throughout
    # By the index of each frame that was delivered decoded, not repeated: its latency in seconds.
    latencies: dict = field(default_factory=dict)


def record_latencies(scenario, config, start_time, stop_event):
    """Runs no inference, so that the result does not depend on this machine's speed."""
    reader, previous_gray = CameraReader("camera", config), None
    reader.apply_config(config, MotionTrigger(config).detect_motion)
    while not stop_event.is_set():
        if frame := reader.read_frame(0.1):
            index = round((frame.monotonic_time - start_time) * WIDE_VIEW_FPS)
            gray = frame.image.to_gray(Size(*SUBSTREAM_SIZE))
            if not np.array_equal(gray, previous_gray):
                scenario.latencies[index] = time.monotonic() - start_time - index / WIDE_VIEW_FPS
            previous_gray = gray
    reader.stop()


def score_scenario(scenario, path, detector):
    """Return F1, and the seconds from the first person's frame to the first `appeared`."""
    camera = CameraConfig(source=str(path), fps=0, detect=clips.PEOPLE)
    pipeline, run = Pipeline("camera", camera, detector), clips.ClipRun()
    image, delay_seconds = None, None
    with av.open(path) as container:
        for index, video_frame in enumerate(container.decode(video=0)):
            if image is None or index in scenario.latencies:
                image = VideoImage(video_frame)
            seconds = (index - IDLE_FRAME_COUNT) / WIDE_VIEW_FPS
            result = pipeline.process_frame(Frame(image, index, seconds, seconds))
            if seconds >= 0:
                run.detections[index - IDLE_FRAME_COUNT] = result.detections
                if delay_seconds is None and any(e.type == "appeared" for e in result.events):
                    delay_seconds = seconds + scenario.latencies.get(index, 0)
    return clips.compute_mot_scores(clips.CORPUS_CLIPS["wide_view"], run)["f1"], delay_seconds


@main.command("accuracy")
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path))
def measure_accuracy(directory):
    """Stream an empty scene and then `wide_view`."""
    directory.mkdir(exist_ok=True)
    scenarios = [Scenario(14, None), Scenario(140, 0), Scenario(14, 1), Scenario(14, -1)]
    streams = {"sub": (SUBSTREAM_SIZE, 14), "14": (MAIN_SIZE, 14), "140": (MAIN_SIZE, 140)}
    for name, (size, gop_length) in streams.items():
        if not (path := directory / f"{name}.mp4").exists():
            images = chain(repeat(compute_empty_scene(), IDLE_FRAME_COUNT), read_wide_view())
            encode_stream(path, images, size, WIDE_VIEW_FPS, gop_length, crf="20")
    detector = Detector.from_file(corpus.get_model_path(clips.DEFAULT_MODEL), threads=1)
    with ExitStack() as stack:
        server, start_time = stack.enter_context(MediaMtx(directory)), time.monotonic() + 4
        for index, scenario in enumerate(scenarios):
            urls = {"source": server.get_url(f"main{index}")}
            path = directory / f"{scenario.gop_length}.mp4"
            start_thread(stack, publish_stream, urls["source"], path, WIDE_VIEW_FPS, start_time)
            if scenario.substream_delay_seconds is not None:
                urls["substream"] = url = server.get_url(f"sub{index}")
                path, sub_time = (
                    directory / "sub.mp4",
                    start_time + scenario.substream_delay_seconds,
                )
                start_thread(stack, publish_stream, url, path, WIDE_VIEW_FPS, sub_time)
            config = CameraConfig(**urls, fps=0)
            start_thread(stack, record_latencies, scenario, config, start_time)
        time.sleep(start_time + (IDLE_FRAME_COUNT + 300) / WIDE_VIEW_FPS - time.monotonic())
    print("GOP (s)  substream delay (s)  frames decoded of 300  F1     first appeared (s)")
    for scenario in scenarios:
        path = directory / f"{scenario.gop_length}.mp4"
        f1, delay_seconds = score_scenario(scenario, path, detector)
        decoded_count = sum(0 <= index - IDLE_FRAME_COUNT < 300 for index in scenario.latencies)
        print(
            f"{scenario.gop_length // WIDE_VIEW_FPS:7}  {scenario.substream_delay_seconds!s:>19}"
            f"  {decoded_count:21}  {f1:.3f}  {delay_seconds:.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
