"""Faults of the device itself, injected into a real daemon."""

import json
import socket
import subprocess
import time
from datetime import datetime
from pathlib import Path

import psutil
import pytest

from tests.support.brokers import Subscriber
from tests.support.commands import DEMO_MODEL, EDGED, INJECTED_EXCEPTION_TEXT
from tests.support.daemon_control import reload_config, send_command, wait_for_new_payload
from tests.support.fault_injection import FAULT_INJECTION_PROGRAM
from tests.support.requirements import skip_unless
from tests.support.waiting import wait_until

YEAR_SECONDS = 365 * 86400


def test_clock_jump_changes_only_the_timestamps(tmp_path, broker, subscriber, start_daemon):
    (offset_path := tmp_path / "clock").write_text("0")
    environment = {"CLOCK_OFFSET_FILE": str(offset_path)}
    start_daemon(broker.port, program=FAULT_INJECTION_PROGRAM, env=environment)
    for offset_seconds in (0, YEAR_SECONDS, -20 * YEAR_SECONDS):
        before = wait_for_new_payload(subscriber, "front/detections", 3)
        offset_path.write_text(str(offset_seconds))
        after = wait_for_new_payload(subscriber, "front/detections", 3)
        unix_time = datetime.fromisoformat(after["time"]).timestamp()
        assert unix_time == pytest.approx(time.time() + offset_seconds, abs=60)
        assert {d["id"] for d in before["detections"]} & {d["id"] for d in after["detections"]}
        assert wait_for_new_payload(subscriber, "stats")["uptime"] < 300
    assert subscriber.get_texts("front/status") == ["offline", "online"]


@pytest.mark.parametrize(
    ("fault_command", "recovery_command"),
    [
        ("cat /dev/zero > {0}/filler 2>&- || true", "rm {0}/filler"),
        ("until mount -o remount,ro {0}; do :; done", "mount -o remount,rw {0}"),
    ],
    ids=["full", "read-only"],
)
def test_disk_fault_is_reported_and_state_is_saved_after_recovery(
    tmp_path, broker, subscriber, start_daemon, fault_command, recovery_command
):
    unshare = ["unshare", "--map-root-user", "--mount"]
    skip_unless(subprocess.run([*unshare, "true"]).returncode == 0, "no user namespaces")
    (disk := tmp_path / "disk").mkdir()
    mount = [*unshare, "sh", "-c", f'mount -t tmpfs -o size=1m x {disk} && exec "$@"', "-"]
    settings = [f"state_dir={disk}", f"snapshots.folder={disk}/snapshots", "mqtt.tuning=true"]
    daemon = start_daemon(broker.port, *settings, program=[*mount, *EDGED])
    nsenter = ["nsenter", f"--target={daemon.process.pid}", "-U", "-m", "--preserve-credentials"]

    def run_in_namespace(command):
        return subprocess.check_output([*nsenter, "sh", "-c", command.format(disk)])

    subscriber.wait_for_payload("front/events")
    run_in_namespace(fault_command)
    stats = subscriber.wait_for_payload("stats", lambda stats: stats["outbox"]["fault"])
    assert (stats["ok"], stats["checks"]["storage"]) == (False, False)
    wait_for_new_payload(subscriber, "front/events")
    run_in_namespace(fault_command.replace(">", ">>", 1))  # a deleted journal frees some pages
    result = send_command(subscriber, {"detect.iou": 0.6})
    assert (result["ok"], result["saved"]) == (True, False)
    assert "tuning.json cannot be written" in result["save_error"]
    subscriber.wait_for_payload("stats", lambda stats: "overrides" in stats["faults"])

    run_in_namespace(recovery_command)
    wait_until(lambda: wait_for_new_payload(subscriber, "stats")["checks"]["storage"])
    assert json.loads(run_in_namespace("cat {0}/tuning.json"))["changes"][0]["value"] == 0.6
    assert subscriber.get_texts("front/status") == ["offline", "online"]
    daemon.terminate()


def test_overwritten_model_keeps_running(tmp_path, broker, subscriber, start_daemon):
    (model_path := tmp_path / "model.tflite").write_bytes(DEMO_MODEL.read_bytes())
    daemon = start_daemon(broker.port, "model.optimize=false", model=model_path)
    subscriber.wait_for_payload("front/detections")
    model_path.write_bytes(DEMO_MODEL.read_bytes()[:5000])  # as during a copy
    assert wait_for_new_payload(subscriber, "front/detections", 5)["detections"]
    assert str(model_path) in reload_config(daemon, subscriber)["error"]
    assert wait_for_new_payload(subscriber, "front/detections", 5)["detections"]
    model_path.write_bytes(DEMO_MODEL.read_bytes())
    assert reload_config(daemon, subscriber)["ok"]


@pytest.mark.parametrize(
    "target",
    [
        "edged.sources.sampler:FrameSampler.should_sample",
        "edged.pipeline:Pipeline.detect_objects",
        "edged.sinks.mqtt_connection:MqttConnection.poll_socket",
        "edged.storage.sqlite_store:SqliteStore.write_changes",
        "edged.storage.media_directory:MediaDirectory.reserve_space",
        "edged.daemon.reconciler:Reconciler.apply_config",
        "edged.daemon.camera_worker:CameraWorker.get_status",
    ],
)
def test_exception_in_any_thread_exits_and_a_restart_ends_open_tracks(
    tmp_path, broker, subscriber, start_daemon, target
):
    trigger_path = tmp_path / "trigger"
    daemon = start_daemon(
        broker.port,
        f"snapshots.folder={tmp_path}/snapshots",
        program=FAULT_INJECTION_PROGRAM,
        env={"FAULT_TARGET": target, "FAULT_TRIGGER_FILE": str(trigger_path)},
    )
    first_id = subscriber.wait_for_payload("front/events")["object"]["id"]
    trigger_path.touch()
    daemon.reload()
    assert daemon.process.wait(40) == 1
    assert INJECTED_EXCEPTION_TEXT in daemon.log
    subscriber.wait_for_status("status", "offline")
    start_daemon(broker.port)
    subscriber.wait_for_payload(
        "front/events", lambda event: (event["type"], event["object"]["id"]) == ("gone", first_id)
    )
    subscriber.wait_for_status("front/status", "online")


@pytest.mark.parametrize(
    "phase", ["importing", "analyzing", "connecting", "opening", "running", "reloading"]
)
def test_sigterm_in_any_phase_exits_cleanly(
    tmp_path, broker, subscriber, start_daemon, cleanup, phase
):
    unresponsive_server = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    unresponsive_server.settimeout(60)
    unresponsive_port = unresponsive_server.getsockname()[1]
    (model_path := tmp_path / "model.tflite").write_bytes(DEMO_MODEL.read_bytes())
    needs_analysis = phase in ("analyzing", "reloading")
    daemon = start_daemon(
        unresponsive_port if phase == "connecting" else broker.port,
        source=f"rtsp://127.0.0.1:{unresponsive_port}/" if phase == "opening" else "demo:street",
        model=model_path,
        env={"CACHE_DIRECTORY": str(tmp_path / "cache")} if needs_analysis else {},
    )
    process, children = psutil.Process(daemon.process.pid), []
    if phase == "importing":
        wait_until(lambda: "pydantic_core" in Path(f"/proc/{process.pid}/maps").read_text())
    elif phase in ("connecting", "opening"):
        cleanup.enter_context(unresponsive_server.accept()[0])
    elif phase != "analyzing":
        subscriber.wait_for_status("front/status", "online")
    if phase == "reloading":
        model_path.write_bytes(DEMO_MODEL.read_bytes() + b"\0")
        daemon.reload()
    if needs_analysis:
        children = wait_until(process.children)
    daemon.terminate()
    with Subscriber(broker.port) as late_subscriber:
        late_subscriber.client.publish("sentinel", qos=1)
        wait_until(lambda: late_subscriber.get_messages("sentinel", root=""))
        statuses = late_subscriber.get_texts("status") + late_subscriber.get_texts("front/status")
        assert "online" not in statuses
    wait_until(lambda: not any(map(is_running, children)))


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
