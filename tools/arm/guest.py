"""Runs inside the emulated machine, as a service, on each of three boots."""

import json
import os
import shutil
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

INSTALLER = "/payload/edged/systemd/install.sh"
CONFIG, TPU_STATE = Path("/etc/edged/edged.yaml"), Path("/etc/edged/tpu-state")
MESSAGE_LOG, BOOT_COUNT = Path("/run/mqtt-messages"), Path("/root/boot-count")
VIVID = Path("/sys/bus/platform/drivers/vivid")
# Python 3.11 for the TPU would have to be downloaded on any other system.
HAS_CORAL = sys.version_info[:2] == (3, 11)
RED, GREEN = "100% Red", "100% Green"  # vivid's test patterns


def run_shell(command: str) -> str:
    result = subprocess.run(
        command, shell=True, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    assert result.returncode == 0, f"{command}\n{result.stdout}"
    return result.stdout.strip()


def get_unit_property(field: str) -> str:
    return run_shell(f"systemctl show edged --value -p {field}")


def wait_until(condition: Callable[[], object], timeout_seconds: float = 240) -> None:
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition was false for {timeout_seconds} s"
        time.sleep(0.5)


def get_payloads(topic: str) -> list[str]:
    lines = (line.partition(" ") for line in MESSAGE_LOG.read_text().split("\n")[:-1])
    return [payload for name, _, payload in lines if name == f"edged/guest/{topic}"]


def wait_for_message(topic: str, text: str, trigger: Callable[[], object] = str) -> None:
    start_index = len(get_payloads(topic))
    trigger()
    wait_until(lambda: any(text in payload for payload in get_payloads(topic)[start_index:]))


def wait_for_label(label: str, trigger: Callable[[], object] = str) -> None:
    wait_for_message("front/detections", f'"label":"{label}"', trigger)


def set_test_pattern(pattern: str) -> None:
    control = "v4l2-ctl -d $(ls /dev/video* | tail -1)"
    number = run_shell(f"{control} -L | grep -m1 ': {pattern}$'").partition(":")[0]
    run_shell(f"{control} -c test_pattern={number},osd_text_mode=2")


def reload_model(model: str) -> None:
    camera = "{source: /dev/video0, fps: 1, track: false, skip_unchanged: false, timeout: 30}"
    CONFIG.write_text(f"model: {model}\ncameras: {{front: {camera}}}\n")
    run_shell("systemctl reload edged")


def run_installer(*options: str) -> str:
    output = run_shell(
        f"PIP_NO_INDEX=1 PIP_FIND_LINKS=/payload/wheels {INSTALLER} {' '.join(options)}"
    )
    print("\n".join(output.splitlines()[-12:]))
    return output


def seed_default_model() -> None:
    cache = Path("/var/cache/edged/models")  # as the download error advises offline users
    cache.mkdir(parents=True, exist_ok=True)
    shutil.copy("/payload/models/yolov8n_320_int8_floatio.tflite", cache / "yolov8n.tflite")


def test_installer_starts_service() -> None:
    seed_default_model()
    assert "model: yolov8n runs on cpu" in run_installer()
    assert get_unit_property("ActiveState") == "active"
    wait_until(lambda: get_payloads("status")[-1:] == ["online"])
    assert run_shell("/opt/edged/bin/python -c 'import numpy; print(numpy.__file__)'").startswith(
        "/usr/"
    )
    assert run_shell("/opt/edged/bin/python -c 'import av; print(av.__file__)'").startswith("/opt/")
    print(run_shell("systemd-analyze security edged --threshold=30 | tail -1"))


def test_reload_opens_v4l2_camera() -> None:
    pid = get_unit_property("MainPID")
    set_test_pattern(RED)
    wait_for_label("red", lambda: reload_model("{path: /payload/models/color.tflite}"))
    wait_for_label("green", lambda: set_test_pattern(GREEN))
    assert get_unit_property("MainPID") == pid
    assert "OK. The model runs on cpu" in run_shell("cd /root && edgedctl check")
    assert run_shell(f"ps -o user= {pid}") == "edged"


def test_camera_reopens_under_new_device_number() -> None:
    with Path("/dev/video0").open():  # keeps its device number in use
        wait_for_message(
            "front/status", "offline", lambda: (VIVID / "unbind").write_text("vivid.0")
        )
        wait_for_message("front/status", "online", lambda: (VIVID / "bind").write_text("vivid.0"))
    assert run_shell("ls /dev/video*") == "/dev/video1"
    wait_for_label("red", lambda: set_test_pattern(RED))
    run_shell("systemctl stop edged; modprobe -r vivid; modprobe vivid; udevadm settle")
    set_test_pattern(RED)
    wait_for_label("red", lambda: run_shell("systemctl start edged"))


def test_invalid_config_is_rejected_without_restart() -> None:
    valid_config = CONFIG.read_text()
    wait_for_message("set/result", '"ok":false', lambda: reload_model("{pth: x}"))
    wait_for_label("red")
    run_shell("! systemctl restart edged")
    time.sleep(8)
    assert (get_unit_property("ActiveState"), get_unit_property("ExecMainStatus")) == (
        "failed",
        "78",
    )
    CONFIG.write_text(valid_config)
    wait_for_label("red", lambda: run_shell("systemctl start edged"))


def test_wall_clock_jump_has_no_effect() -> None:
    """Mosquitto 2.0.20 and 2.0.21 disconnect all clients on a jump, so the journal is checked."""
    count_outages = "journalctl -u edged | grep -c 'front is offline' || true"
    before = get_unit_property("MainPID"), run_shell(count_outages)
    for year in (2037, 2001):
        set_clock = partial(run_shell, f"date -s {year}-06-01")
        wait_for_message("front/detections", f'"time":"{year}', set_clock)
        wait_for_message("stats", f'"time":"{year}')
    assert (get_unit_property("MainPID"), run_shell(count_outages)) == before


def test_watchdog_restarts_stopped_process() -> None:
    stopped_pid = get_unit_property("MainPID")
    wait_for_message("status", "offline", lambda: run_shell(f"kill -STOP {stopped_pid}"))
    wait_for_label("red")
    assert get_unit_property("MainPID") != stopped_pid
    run_shell("journalctl -u edged | grep 'Watchdog timeout'")


def test_upgrade_keeps_config_and_state() -> None:
    config, outbox = CONFIG.read_text(), Path("/var/lib/edged/outbox.sqlite3")
    inode = outbox.stat().st_ino
    TPU_STATE.write_text("ok")
    Path("/etc/systemd/system/edged.service.d").mkdir()
    Path("/etc/systemd/system/edged.service.d/fake-tpu.conf").write_text(
        f"[Service]\nEnvironment=TPU_STATE={TPU_STATE}\n"
    )
    os.environ["TPU_STATE"] = str(TPU_STATE)
    run_installer("--coral" if HAS_CORAL else "")
    assert (CONFIG.read_text(), outbox.stat().st_ino) == (config, inode)
    wait_for_label("red")


def test_tpu_uses_own_python_with_cpu_fallback() -> None:
    model_config = (
        "{path: /payload/models/color.tflite, edgetpu_path: /payload/models/blue_edgetpu.tflite}"
    )
    wait_for_label("blue", lambda: reload_model(model_config))
    run_shell("pgrep -u edged -f '^/opt/edged/coral/bin/python .*edgetpu_worker'")
    assert {"plugdev", "apex", "video"} <= set(run_shell("id -Gn edged").split())
    wait_for_label("red", lambda: TPU_STATE.write_text("abort"))
    wait_for_label("blue", lambda: TPU_STATE.write_text("ok"))


def test_service_stops_cleanly() -> None:
    run_shell("systemctl stop edged")
    assert (get_unit_property("Result"), get_unit_property("ExecMainStatus")) == ("success", "0")
    wait_until(lambda: get_payloads("status")[-1] == get_payloads("front/status")[-1] == "offline")
    run_shell("! pgrep -u edged")
    run_shell("! journalctl -u edged | grep Traceback")


def test_service_starts_at_boot() -> None:
    wait_for_message("front/detections", "label")
    assert (get_unit_property("ActiveState"), get_unit_property("NRestarts")) == ("active", "0")


def _compute_iou(a: list[float], b: list[float]) -> float:
    def compute_area(box: list[float]) -> float:
        return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)

    intersection = compute_area([*map(max, a[:2], b[:2]), *map(min, a[2:], b[2:])])
    return intersection / (compute_area(a) + compute_area(b) - intersection)


def _compute_best_ious(frames: list[Any], other_frames: list[Any]) -> list[float]:
    """For each high-score detection in `frames`, return its best IoU in `other_frames`."""
    return [
        max(
            (_compute_iou(a["box"], b["box"]) for b in right if b["label"] == a["label"]), default=0
        )
        for left, right in zip(frames, other_frames, strict=True)
        for a in left
        if a["score"] >= 0.5
    ]


def test_optimized_models_match_host() -> None:
    run_shell("systemctl stop edged")
    for name, expected in json.loads(Path("/payload/expected.json").read_text()).items():
        model = f"/payload/models/{name}.tflite"
        description = json.loads(run_shell(f"edged inspect {model} --json 2>/dev/null"))
        assert description["rewrites"] == expected["rewrites"], description
        lines = run_shell(
            f"edged detect /payload/images --model {model} --set detect.min_score=0.2"
        )
        frames = [json.loads(line)["detections"] for line in lines.splitlines() if line[0] == "{"]
        ious = _compute_best_ious(frames, expected["frames"]) + _compute_best_ious(
            expected["frames"], frames
        )
        mean = sum(ious) / len(ious)
        print(f"{name}: {len(ious)} boxes, IoU {mean:.3f}, at least {min(ious):.3f}")
        assert mean > 0.9 and min(ious) > 0.5


def test_1080p_camera_runs_in_512_mb_from_empty_cache() -> None:
    run_shell("systemctl stop edged; rm -rf /var/cache/edged/*")
    seed_default_model()
    camera = "{source: /dev/video0, resolution: [1920, 1080], timeout: 30}"
    CONFIG.write_text(f"model: {{device: cpu}}\ncameras: {{front: {camera}}}\n")
    wait_for_message("front/detections", '"width":1920', lambda: run_shell("systemctl start edged"))
    assert get_unit_property("NRestarts") == "0"
    assert "yolov8n" in run_shell("journalctl -b -u edged")
    run_shell("! journalctl -b -k | grep -i 'out of memory'")
    print(run_shell("free -m"))


def test_uninstall_keeps_config_and_state() -> None:
    run_installer("--uninstall")
    assert get_unit_property("LoadState") == "not-found"
    assert CONFIG.exists() and Path("/var/lib/edged/outbox.sqlite3").exists()
    assert not Path("/opt/edged").exists()


FIRST_BOOT_STEPS = [
    test_installer_starts_service,
    test_reload_opens_v4l2_camera,
    test_camera_reopens_under_new_device_number,
    test_invalid_config_is_rejected_without_restart,
    test_watchdog_restarts_stopped_process,
    test_upgrade_keeps_config_and_state,
    *[test_tpu_uses_own_python_with_cpu_fallback] * HAS_CORAL,
    test_service_stops_cleanly,
]
SECOND_BOOT_STEPS = [
    test_service_starts_at_boot,
    test_wall_clock_jump_has_no_effect,
    test_optimized_models_match_host,
]
LOW_MEMORY_STEPS = [
    test_1080p_camera_runs_in_512_mb_from_empty_cache,
    test_uninstall_keeps_config_and_state,
]


def main() -> None:
    MESSAGE_LOG.touch()
    subprocess.Popen(f"until mosquitto_sub -v -t '#' >>{MESSAGE_LOG}; do sleep 1; done", shell=True)
    print(run_shell("uname -srm; systemctl --version | head -1; python3 --version"))
    boot_index = int(BOOT_COUNT.read_text()) if BOOT_COUNT.exists() else 0
    for step in (FIRST_BOOT_STEPS, SECOND_BOOT_STEPS, LOW_MEMORY_STEPS)[boot_index]:
        start_time, outcome = time.monotonic(), "PASSED"
        try:
            step()
        except Exception:
            print(
                traceback.format_exc(),
                run_shell(f"journalctl -u edged -n 20 --no-pager; tail -4 {MESSAGE_LOG}"),
            )
            outcome = "FAILED"
        print(f"{outcome}: {step.__name__} ({time.monotonic() - start_time:.0f} s)")
    BOOT_COUNT.write_text(str(boot_index + 1))
    print("FINISHED" if boot_index == 2 else "Rebooting")
    # After a power-off, the host boots the guest again with less memory.
    run_shell("systemctl poweroff" if boot_index else "systemctl reboot")


if __name__ == "__main__":
    main()
