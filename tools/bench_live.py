"""Measures the daemon against a real broker: start-up, memory, latency, and several streams.

Needs Mosquitto and MediaMTX, and takes about three minutes.
"""

import json
import tempfile
import time
from contextlib import ExitStack, redirect_stdout
from datetime import datetime
from itertools import islice
from pathlib import Path

import av
import click
import numpy as np
import psutil

from tests.support import corpus
from tests.support.brokers import Mosquitto, Subscriber
from tests.support.commands import RunningDaemon, run_cli
from tests.support.rtsp import MediaMtx, StreamingCamera

MODEL_PATH = corpus.get_model_path("yolov8n_640_full_integer_quant")
WARM_UP_FRAME_COUNT = 25
STREAM_FRAME_COUNT = 140


def measure_pss_mebibytes(daemon: RunningDaemon) -> float:
    """Return the proportional set size of the daemon and its child processes."""
    process = psutil.Process(daemon.process.pid)
    return sum(p.memory_full_info().pss for p in (process, *process.children(True))) / 2**20


def measure_one_camera(directory: Path, port: int) -> str:
    """Return the start-up time, the memory, and the latency from capture to subscriber."""
    video_path = corpus.get_video_path("highway_720p.mp4")
    settings = [f"state_dir={directory / 'state'}", "cameras.front.loop=true"]
    with Subscriber(port) as subscriber:
        start_time, unix_offset = time.monotonic(), time.time() - time.monotonic()
        with RunningDaemon(
            directory, port, *settings, source=video_path, model=MODEL_PATH
        ) as daemon:
            time.sleep(45)
            mebibytes = measure_pss_mebibytes(daemon)
        messages = subscriber.get_messages("front/detections")
    capture_times = [
        datetime.fromisoformat(json.loads(message.payload)["time"]).timestamp()
        for message in messages
    ]
    receive_times = np.array([message.timestamp for message in messages]) + unix_offset
    latencies_ms = 1000 * (receive_times - capture_times)
    median_ms, p99_ms = np.percentile(latencies_ms[WARM_UP_FRAME_COUNT:], [50, 99])
    return (
        f"first detection after {messages[0].timestamp - start_time:.2f} s; "
        f"{mebibytes:.0f} MiB PSS; "
        f"capture to subscriber {median_ms:.1f} ms, 99th percentile {p99_ms:.1f} ms"
    )


def measure_web_overhead(directory: Path, port: int) -> str:
    """Return the CPU cost of an idle web server. Both daemons run at once, under the same load."""
    video_path = corpus.get_video_path("pets09_s2l1.avi")
    with ExitStack() as stack:
        processes = []
        for is_enabled in (False, True):
            settings = [
                f"name={is_enabled}",
                f"state_dir={directory / str(is_enabled)}",
                f"web={{enabled: {is_enabled}, port: 0}}",
            ]
            daemon = RunningDaemon(directory, port, *settings, source=video_path, model=MODEL_PATH)
            processes.append(psutil.Process(stack.enter_context(daemon).process.pid))
            time.sleep(0.1)  # so that their frames do not coincide
        time.sleep(5)
        start_seconds = np.array([sum(process.cpu_times()[:2]) for process in processes])
        time.sleep(40)
        disabled, enabled = [sum(process.cpu_times()[:2]) for process in processes] - start_seconds
    return f"CPU with the web UI enabled and no viewer: {enabled / disabled:.3f} of that without"


def measure_streams(directory: Path, port: int, url: str, stream_count: int) -> str:
    """Return the CPU load, memory and frame rates with `stream_count` cameras on `url`."""
    settings = [f"cameras.c{index}.source={url}" for index in range(1, stream_count)]
    settings += [f"state_dir={directory / 'state'}", "mqtt.stats_interval=1"]
    with (
        Subscriber(port) as subscriber,
        RunningDaemon(directory, port, *settings, source=url, model=MODEL_PATH) as daemon,
    ):
        time.sleep(6)
        subscriber.messages.clear()
        cpu_percent = psutil.Process(daemon.process.pid).cpu_percent(20)
        rates = [
            camera["fps"] for camera in subscriber.get_payloads("stats")[-1]["cameras"].values()
        ]
        return (
            f"{stream_count} streams: {cpu_percent:.0f}% of a core, "
            f"{measure_pss_mebibytes(daemon):.0f} MiB, "
            f"{min(rates):.1f} to {max(rates):.1f} fps each"
        )


@click.command(help=__doc__)
def main() -> None:
    """Run all measurements, and print one line for each."""
    run_cli("check", "--model", MODEL_PATH)  # caches the model's analysis
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(redirect_stdout(None))  # the daemons' logs
        broker = Mosquitto(directory, "allow_anonymous true", "set_tcp_nodelay true").start()
        stack.callback(broker.stop)
        lines = [
            measure_one_camera(directory, broker.port),
            measure_web_overhead(directory, broker.port),
        ]
        with av.open(str(corpus.get_video_path("pets09_s2l1.avi"))) as video:
            decoded_frames = islice(video.decode(), STREAM_FRAME_COUNT)
            frames = [frame.to_ndarray(format="rgb24") for frame in decoded_frames]
        url = stack.enter_context(MediaMtx(directory)).get_url()
        stack.enter_context(StreamingCamera(url, lambda index: frames[index % len(frames)], fps=7))
        lines += [measure_streams(directory, broker.port, url, count) for count in (1, 4, 8)]
    click.echo("\n".join(lines))


if __name__ == "__main__":
    main()
