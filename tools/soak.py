"""Runs a million frames through one `edged run`, injecting a fault every few seconds.

Events are counted at a subscriber, under MQTT 5 and 3.1.1 in turn.
Requires Mosquitto, MediaMTX and a C compiler. The Edge TPU and the Pi camera are the tests' fakes.
"""

import json
import re
import shutil
import signal
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing
from itertools import cycle, pairwise
from pathlib import Path
from typing import NamedTuple

import click
import cv2
import numpy as np
import psutil
import yaml

from edged.sources.synthetic import render_street
from tests.support.brokers import (
    TOPIC_ROOT,
    AccessList,
    Mosquitto,
    Subscriber,
    format_persistence_config,
)
from tests.support.commands import DEMO_MODEL, RunningDaemon
from tests.support.events import open_mqtt_sink
from tests.support.images import write_video
from tests.support.models import write_edgetpu_model
from tests.support.proxy import FaultInjectingProxy, MqttProxy
from tests.support.rtsp import MediaMtx, StreamingCamera
from tests.support.waiting import get_free_port, is_listening, wait_until

FAKES = Path(__file__).parents[1] / "tests/support/fakes"
BUSY_FPS, QUIET_FPS = 100, 800
WARM_UP_FRACTION = 0.1  # of the frames
MAX_GROWTH_MIB = 5
FAULT_SECONDS = 3
LOW_CPU_FPS, LOW_CPU_LINE_COUNT, LOW_CPU_ZONE_COUNT = 5, 60, 10
Action = Callable[[], object]


class ResourceUsage(NamedTuple):
    memory_mib: float
    descriptor_count: int
    thread_count: int


def render_small_street(index: int, fps: int = 10) -> np.ndarray:
    return cv2.resize(render_street(index / fps), (320, 180), interpolation=cv2.INTER_AREA)


def build_video_cameras(directory: Path) -> dict[str, dict]:
    images = (render_small_street(index, BUSY_FPS) for index in range(20 * BUSY_FPS))
    busy_video = write_video(directory / "busy.mp4", images, BUSY_FPS)
    # Like most cameras, this one is mostly static: its objects move once in four seconds.
    images = (render_small_street(index // QUIET_FPS // 4) for index in range(12 * QUIET_FPS))
    quiet_video = write_video(directory / "quiet.mp4", images, QUIET_FPS)
    regions = {
        "zones": {"left": {"points": [[0, 0], [0.4, 0], [0.4, 1], [0, 1]]}},
        "lines": {"middle": {"points": [[0.5, 0], [0.5, 1]]}},
    }
    return {
        video.stem: {"source": str(video), "loop": True, "fps": 0} | regions
        for video in (busy_video, quiet_video)
    }


def build_low_cpu_cameras() -> dict[str, dict]:
    """One slow camera with so many lines and zones that each object causes about 80 events."""
    lines = {
        f"line{index}": {"points": [[x, 0], [x, 1]]}
        for index, x in enumerate(np.linspace(0.2, 0.8, LOW_CPU_LINE_COUNT).tolist())
    }
    edges = np.linspace(0, 1, LOW_CPU_ZONE_COUNT + 1).tolist()
    zones = {
        f"zone{index}": {"points": [[left, 0], [right, 0], [right, 1], [left, 1]]}
        for index, (left, right) in enumerate(pairwise(edges))
    }
    return {"busy": {"source": "demo:street", "fps": LOW_CPU_FPS, "lines": lines, "zones": zones}}


class SoakEnvironment:
    """The daemon, with its broker, cameras and devices."""

    def __init__(self, directory: Path, cleanup: ExitStack, *, is_low_cpu: bool) -> None:
        self.directory, self.acl = directory, AccessList(directory, "readwrite #")
        config_lines = [*format_persistence_config(directory), self.acl.config_line]
        self.broker = Mosquitto(directory, *config_lines).start()
        cleanup.callback(self.broker.stop)
        self.subscriber = cleanup.enter_context(
            Subscriber(self.broker.port, "soak", TOPIC_ROOT + "+/events", "observer")
        )
        self.broker_proxy = cleanup.enter_context(MqttProxy(self.broker.port))
        server = cleanup.enter_context(MediaMtx(directory))
        self.stream = cleanup.enter_context(StreamingCamera(server.get_url(), render_small_street))
        self.stream_proxy = cleanup.enter_context(FaultInjectingProxy(server.port))
        self.tpu_state_path, self.camera_state_path = directory / "tpu", directory / "pi-camera"
        self.tpu_state_path.write_text("absent")
        self.camera_state_path.write_text("ok")
        library = ["-o", directory / "libedgetpu.so.1", FAKES / "libedgetpu.c"]
        subprocess.run(["cc", "-shared", "-fPIC", *library], check=True)
        env = {"TPU_STATE": self.tpu_state_path, "CAMERA_STATE": self.camera_state_path}
        env |= {"LD_LIBRARY_PATH": directory, "PYTHONPATH": FAKES}
        self.web_port, self.config_path = get_free_port(), directory / "edged.yaml"
        self.outbox_path = directory / "state/outbox.sqlite3"
        self.config_path.write_text(yaml.safe_dump(self._build_config(directory, is_low_cpu)))
        self.daemon = cleanup.enter_context(
            RunningDaemon(directory, self.broker_proxy.port, config=self.config_path, env=env)
        )
        self.process = psutil.Process(self.daemon.process.pid)
        wait_until(lambda: is_listening(self.web_port))

    def _build_config(self, directory: Path, is_low_cpu: bool) -> dict[str, object]:
        cameras = build_low_cpu_cameras() if is_low_cpu else build_video_cameras(directory)
        stream_url = f"rtsp://127.0.0.1:{self.stream_proxy.port}/camera"
        cameras["stream"] = {"source": stream_url, "timeout": 1}
        cameras["pi"] = {"source": "picamera:0", "resolution": [320, 180], "timeout": 1}
        for name in ("stream", "pi") if is_low_cpu else ():
            cameras[name]["fps"] = 1
        edgetpu_model = write_edgetpu_model(directory / "edgetpu.tflite", np.zeros((1, 7, 84)))
        return {
            "state_dir": str(self.outbox_path.parent),
            "model": {"path": str(DEMO_MODEL), "edgetpu_path": str(edgetpu_model), "size": 192},
            "cameras": cameras,
            "mqtt": {"tuning": True, "homeassistant": True},
            "web": {"enabled": True, "port": self.web_port},
            "snapshots": {"folder": str(directory / "snapshots"), "megabytes": 2},
        }

    def fetch_text(self, path: str) -> str:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{self.web_port}/{path}", timeout=30) as response:
            return response.read().decode()

    def count_frames(self) -> int:
        pattern = r"^edged_frames_examined_total.* (\S+)$"
        return int(sum(map(float, re.findall(pattern, self.fetch_text("metrics"), re.M))))

    def has_recovered(self) -> bool:
        overview = json.loads(self.fetch_text("api/overview"))
        stats = overview["stats"]
        is_delivering = overview["broker"] and stats["outbox"]["depth"] < 100
        has_camera_fault = any(camera["fault"] for camera in stats["cameras"].values())
        is_stored = not stats["outbox"]["fault"]
        return is_delivering and is_stored and stats["device"] == "cpu" and not has_camera_fault

    def measure_usage(self) -> ResourceUsage:
        """Return the minimum of several samples, since TPU retries use resources briefly."""
        samples = []
        for _ in range(10):
            time.sleep(0.1)
            memory = self.process.memory_info()
            private_mib = (memory.rss - memory.shared) / 2**20  # the kernel can evict mapped files
            samples.append((private_mib, self.process.num_fds(), self.process.num_threads()))
        return ResourceUsage(*map(min, zip(*samples, strict=True)))


def create_temporary_fault(inject: Action, recover: Action) -> Action:
    def run_fault() -> None:
        inject()
        time.sleep(FAULT_SECONDS)
        recover()

    return run_fault


def create_attribute_fault(owner: object, name: str, value: object = True) -> Action:
    normal_value = getattr(owner, name)
    return create_temporary_fault(
        lambda: setattr(owner, name, value), lambda: setattr(owner, name, normal_value)
    )


def create_file_fault(path: Path, fault_text: str, normal_text: str) -> Action:
    return create_temporary_fault(
        lambda: path.write_text(fault_text), lambda: path.write_text(normal_text)
    )


def list_faults(environment: SoakEnvironment) -> dict[str, Action]:
    broker, valid_config = environment.broker, environment.config_path.read_text()

    proxy, outbox_path = environment.broker_proxy, environment.outbox_path

    def inject_tpu_fault(fault: str) -> None:
        environment.tpu_state_path.write_text("ok")
        wait_until(lambda: '"device":"edgetpu"' in environment.fetch_text("api/overview"))
        create_file_fault(environment.tpu_state_path, fault, "absent")()

    def send_command(payload: str) -> None:
        environment.subscriber.client.publish(TOPIC_ROOT + "set", payload)

    def reload_config(text: str) -> None:
        environment.config_path.write_text(text)
        environment.daemon.reload()

    def create_acl_fault(*rules: str) -> Action:
        return create_temporary_fault(
            lambda: environment.acl.apply_rules(broker, *rules),
            lambda: environment.acl.apply_rules(broker, "readwrite #"),
        )

    def switch_protocol() -> None:
        proxy.protocol = "3.1.1" if proxy.protocol == "5" else "5"
        proxy.close_connections()

    def lock_outbox() -> None:
        with closing(sqlite3.connect(outbox_path, timeout=60)) as database:
            database.execute("BEGIN EXCLUSIVE")
            time.sleep(FAULT_SECONDS)

    def corrupt_outbox() -> None:
        with closing(sqlite3.connect(outbox_path, timeout=60)) as database:
            database.execute("BEGIN EXCLUSIVE")  # a commit in progress could repair the file
            outbox_path.write_bytes(b"junk" * 5000)
        for path in wait_until(lambda: list(outbox_path.parent.glob("*.damaged-*"))):
            path.unlink()

    def remount_state_directory() -> None:
        volume = outbox_path.parent.rename(environment.directory / "volume")
        time.sleep(FAULT_SECONDS)
        wait_until(outbox_path.exists)
        mount_point = outbox_path.parent.rename(environment.directory / "mount-point")
        volume.rename(outbox_path.parent)
        shutil.rmtree(mount_point)

    def start_second_device() -> None:
        with open_mqtt_sink(broker.port, environment.directory / "second") as (sink, _):
            wait_until(lambda: "name" in sink.get_status().faults)

    def limit_file_size(max_bytes: int) -> None:
        environment.process.rlimit(psutil.RLIMIT_FSIZE, (max_bytes, psutil.RLIM_INFINITY))

    return {
        "broker restart": create_temporary_fault(broker.stop, broker.start),
        "stream disconnect": environment.stream_proxy.close_connections,
        "TPU abort": lambda: inject_tpu_fault("abort"),
        "broker stall": create_temporary_fault(
            lambda: broker.process.send_signal(signal.SIGSTOP),
            lambda: broker.process.send_signal(signal.SIGCONT),
        ),
        "stream stall": create_attribute_fault(environment.stream, "is_stalled"),
        "invalid reload": create_temporary_fault(
            lambda: reload_config("{"), lambda: reload_config(valid_config)
        ),
        "Pi camera stall": create_file_fault(environment.camera_state_path, "silent", "ok"),
        "broker disconnect": proxy.close_connections,
        "stream corruption": create_attribute_fault(environment.stream_proxy, "is_corrupting"),
        "runtime override": create_temporary_fault(
            lambda: send_command('{"detect.min_score": 0.6}'),
            lambda: send_command('{"reset": true}'),
        ),
        "command flood": lambda: [send_command("{") for _ in range(500)],
        "TPU hang": lambda: inject_tpu_fault("hang"),
        "outbox deletion": lambda: outbox_path.unlink(missing_ok=True),
        "web UI polling": lambda: [
            environment.fetch_text("api/view?camera=busy&show=rejected") for _ in range(30)
        ],
        "ACL denies publishing": create_acl_fault("read #"),
        "outbox lock": lock_outbox,
        "broker throttling": create_attribute_fault(proxy, "max_publish_rate", 20),
        "outbox corruption": corrupt_outbox,
        "ACL denies events": create_acl_fault("readwrite #", "deny edged/+/+/events"),
        "state_dir remount": remount_state_directory,
        "packet size limit": create_attribute_fault(proxy, "is_fatal", lambda p: len(p) > 3000),
        "name conflict": start_second_device,
        "full disk": create_temporary_fault(
            lambda: limit_file_size(0), lambda: limit_file_size(psutil.RLIM_INFINITY)
        ),
        "protocol switch": switch_protocol,
    }


class DeliveryReport(NamedTuple):
    event_count: int
    duplicate_count: int
    lost_count: int  # gaps in a camera's event numbers
    unended_track_count: int  # `appeared` without `gone`
    reordered_count: int  # first arrived after a later event, because the broker had dropped it


def analyze_delivery(events: list[dict]) -> DeliveryReport:
    unique_events = {event["event_id"]: event for event in events}.values()
    last_numbers, tracks, reordered_count = defaultdict(int), defaultdict(set), 0
    for event in unique_events:
        sequence, _, number = event["event_id"].rpartition("-")
        reordered_count += int(number) < last_numbers[sequence]
        last_numbers[sequence] = max(int(number), last_numbers[sequence])
        tracks[event["type"]].add((event["camera"], event["object"]["id"]))
    return DeliveryReport(
        len(unique_events),
        len(events) - len(unique_events),
        sum(last_numbers.values()) - len(unique_events),
        len(tracks["appeared"] - tracks["gone"]),
        reordered_count,
    )


@click.command(help=__doc__)
@click.option("--frames", "min_frame_count", default=1_000_000)
@click.option("--events", "min_event_count", default=10_000)
@click.option("--low-cpu", "is_low_cpu", is_flag=True, help="Test delivery only, with few frames.")
def main(min_frame_count: int, min_event_count: int, is_low_cpu: bool) -> None:
    min_frame_count *= not is_low_cpu
    with ExitStack() as cleanup:
        directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        environment = SoakEnvironment(directory, cleanup, is_low_cpu=is_low_cpu)
        subscriber = environment.subscriber
        faults, samples, start_time = list_faults(environment), [], time.monotonic()
        for fault_count, (name, inject_fault) in enumerate(cycle(faults.items()), 1):
            inject_fault()
            time.sleep(2)
            wait_until(environment.has_recovered, 180)
            frame_count, usage = environment.count_frames(), environment.measure_usage()
            print("{:8} frames {:7.1f} MiB  {} fds  {} threads ".format(frame_count, *usage), name)
            is_warm = frame_count > WARM_UP_FRACTION * min_frame_count and fault_count > len(faults)
            if is_warm or is_low_cpu:
                samples.append(usage)
            if frame_count >= min_frame_count and len(samples) >= 2 * len(faults):
                unique_payloads = {message.payload for message in list(subscriber.messages)}
                if len(unique_payloads) >= min_event_count:
                    break
        environment.daemon.terminate()
        subscriber.client.publish(TOPIC_ROOT + "end/events", qos=1)
        wait_until(lambda: subscriber.get_messages("end/events"))
        events = [json.loads(message.payload) for message in subscriber.messages if message.payload]
    # Each median covers one full cycle of faults, so that the two are comparable.
    first, last = (
        ResourceUsage(*map(statistics.median, zip(*part, strict=True)))
        for part in (samples[: len(faults)], samples[-len(faults) :])
    )
    report = analyze_delivery(events)
    minutes = (time.monotonic() - start_time) / 60
    print(f"{frame_count} frames and {fault_count} faults in {minutes:.0f} minutes")
    print(f"First measured cycle: {first}\nLast cycle: {last}")
    print(report)
    has_leak = not is_low_cpu and (
        last.memory_mib - first.memory_mib >= MAX_GROWTH_MIB
        or last.descriptor_count > first.descriptor_count
        or last.thread_count > first.thread_count
    )
    sys.exit(1 if has_leak or report.lost_count or report.unended_track_count else 0)


if __name__ == "__main__":
    main()
