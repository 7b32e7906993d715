"""The real runtime and its delegate loader, over a fake libedgetpu."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from edged.config.model import ModelConfig
from edged.inference.backends.edgetpu import EdgeTpuBackend, is_edgetpu_available
from edged.models import loader
from edged.models.loader import load_model
from tests.support.commands import run_cli, run_json_lines
from tests.support.images import RED, make_solid_image, write_image
from tests.support.models import write_color_model, write_edgetpu_model
from tests.support.requirements import skip_unless
from tests.support.waiting import wait_until

FAKE_LIBRARY_SOURCE = Path(__file__).parents[2] / "support/fakes/libedgetpu.c"


@pytest.fixture(scope="session")
def library_directory(tmp_path_factory):
    library = tmp_path_factory.mktemp("lib") / "libedgetpu.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, FAKE_LIBRARY_SOURCE], check=True)
    return library.parent


@pytest.fixture
def tpu_state(library_directory, tmp_path, monkeypatch):
    """The file that selects the fake TPU's behavior."""
    (path := tmp_path / "tpu-state").write_text("ok")
    monkeypatch.setenv("TPU_STATE", str(path))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(library_directory), prepend=os.pathsep)
    return path


@pytest.fixture
def tpu_model(tmp_path):
    """Always outputs blue, whereas `cpu_model` outputs red, so a label identifies the backend."""
    output = np.zeros((1, 7, 84))
    output[0, :, 0] = [0.5, 0.5, 0.2, 0.2, 0, 0, 0.8]
    return write_edgetpu_model(tmp_path / "no_suffix.tflite", output)


@pytest.fixture
def cpu_model(tmp_path):
    return write_color_model(tmp_path / "misnamed_edgetpu.tflite")


@pytest.fixture
def red_image(tmp_path):
    return write_image(tmp_path / "red/1.png", make_solid_image(64, 64, RED))


def detect_label(image, model, *settings):
    payloads = run_json_lines("detect", image, "--model", model, settings=settings)
    return payloads[0]["detections"][0]["label"]


@pytest.mark.parametrize("device", ["auto", "[pci:0, usb]"])
def test_compiled_model_runs_on_tpu(tpu_state, tpu_model, red_image, device):
    assert detect_label(red_image, tpu_model, f"model.device={device}") == "blue"


def test_cpu_fallback_runs_without_tpu(tpu_state, tpu_model, cpu_model, red_image):
    setting = f"model.edgetpu_path={tpu_model}"
    assert detect_label(red_image, cpu_model, setting) == "blue"
    assert detect_label(red_image, cpu_model, setting, "model.device=cpu") == "red"
    tpu_state.write_text("absent")
    result = run_cli("detect", red_image, "--model", cpu_model, settings=[setting])
    assert '"red"' in result.stdout
    assert "no Edge TPU is available" in result.stderr


@pytest.mark.parametrize(
    ("state", "fix"),
    [("absent", "plug it in"), ("denied", "plugdev"), ("segfault", "built for another runtime")],
)
def test_error_without_cpu_fallback_names_fix(tpu_state, tpu_model, state, fix):
    tpu_state.write_text(state)
    assert fix in run_cli("check", "--model", tpu_model, code=78).stderr


def test_worker_runs_under_python_3_7(tpu_state, tpu_model, red_image):
    skip_unless(python := os.environ.get("EDGED_OLD_PYTHON"), "EDGED_OLD_PYTHON is not set")
    assert detect_label(red_image, tpu_model, f"model.edgetpu_python={python}") == "blue"
    settings = ["model.edgetpu_python=/no/such"]
    result = run_cli("check", "--model", tpu_model, settings=settings, code=78)
    assert "check model.edgetpu_python" in result.stderr


def test_missing_library_is_reported(tpu_model):
    result = run_cli("check", "--model", tpu_model, code=78)
    assert "libedgetpu.so.1 is not installed" in result.stderr


def test_uncompiled_model_is_not_reported_as_on_tpu(tpu_state, cpu_model):
    result = run_cli("check", "--model", cpu_model, settings=["model.device=usb"])
    assert "runs on cpu" in result.stdout
    assert "No TPU is used" in result.stderr
    result = run_cli("check", settings=[f"model.edgetpu_path={cpu_model}"], code=78)
    assert "not compiled for an Edge TPU" in result.stderr


@pytest.fixture
def start_looping_daemon(broker, start_daemon, red_image):
    def start(model, *settings):
        settings = ["cameras.front.loop=true", *settings]
        return start_daemon(broker.port, *settings, model=model, source=red_image.parent)

    return start


def wait_for_device(subscriber, device):
    subscriber.messages.clear()
    return subscriber.wait_for_payload("stats", lambda stats: stats["device"] == device)


def wait_for_label(subscriber, label):
    subscriber.wait_for_payload("front/detections", lambda payload: f"'{label}'" in str(payload))


def test_daemon_waits_for_late_tpu_and_reports_its_loss(
    tpu_state, tpu_model, start_looping_daemon, subscriber
):
    tpu_state.write_text("absent")
    daemon = start_looping_daemon(tpu_model)
    subscriber.wait_for_payload("stats", lambda stats: "an Edge TPU" in str(stats["faults"]))
    assert subscriber.get_texts("front/status") == ["offline"]
    for state, status in [("ok", "online"), ("abort", "offline"), ("ok", "online")]:
        tpu_state.write_text(state)
        subscriber.wait_for_status("front/status", status)
    daemon.terminate()


@pytest.mark.parametrize(("state", "message"), [("abort", "aborted"), ("hang", "timed out")])
def test_cpu_fallback_replaces_failed_tpu(
    tpu_state, tpu_model, cpu_model, start_looping_daemon, subscriber, state, message
):
    start_looping_daemon(cpu_model, f"model.edgetpu_path={tpu_model}", "cameras.front.track=false")
    subscriber.wait_for_status("front/status", "online")
    wait_for_device(subscriber, "edgetpu")
    tpu_state.write_text(state)
    assert message in wait_for_device(subscriber, "cpu")["faults"]["edgetpu"]
    wait_for_label(subscriber, "red")
    subscriber.messages.clear()
    tpu_state.write_text("ok")
    wait_for_label(subscriber, "blue")
    wait_for_device(subscriber, "edgetpu")


def test_default_model_for_tpu_is_mobiledet(tpu_state, tpu_model, cpu_model, monkeypatch):
    fetched_names = []

    def fetch_model(name):
        fetched_names.append(name)
        return tpu_model if name.endswith("edgetpu") else cpu_model

    monkeypatch.setattr(loader, "fetch_model", fetch_model)
    config = ModelConfig(labels=["a", "b", "c"])
    assert load_model(config).edgetpu
    tpu_state.write_text("absent")
    assert not load_model(config).edgetpu
    assert fetched_names == ["mobiledet", "mobiledet-edgetpu", "yolov8n"]
    assert load_model(config, is_tpu_held=True).edgetpu
    assert load_model(config.model_copy(update={"edgetpu_python": sys.executable})).edgetpu


@pytest.mark.parametrize("name", ["yolov8n_640_oldcalib_edgetpu", "yolov5n_640_int8_edgetpu"])
def test_published_compiled_model_runs_without_postprocessing(corpus, tpu_state, red_image, name):
    model = corpus.get_model_path(name)
    assert "decoded from the head" in run_cli("inspect", model).stdout
    assert run_json_lines("detect", red_image, "--model", model)[0]["detections"] == []


def get_open_counts(tpu_state):
    """Return how often the fake device on each USB port was opened, and so reset."""
    paths = (Path(f"{tpu_state}-usb-1-{port}") for port in (1, 2))
    return [path.stat().st_size if path.exists() else 0 for path in paths]


@pytest.fixture
def open_backend(tpu_model, cleanup):
    config = ModelConfig(path=str(tpu_model))
    model = load_model(config).edgetpu

    def open_device(device):
        backend = EdgeTpuBackend(model, device, config)
        cleanup.callback(backend.close)
        backend.open()
        return backend

    return open_device


@pytest.mark.parametrize("devices", [("usb:0", "usb:1"), ("usb:1", "usb:0"), ("", "usb")])
def test_two_devices_open_once_each_after_cold_boot(tpu_state, open_backend, devices):
    first = open_backend(devices[0])
    assert get_open_counts(tpu_state) == ([0, 1] if devices[0] == "usb:1" else [1, 0])
    second = open_backend(devices[1])
    assert get_open_counts(tpu_state) == [1, 1]
    assert first.invoke() and second.invoke()


def test_availability_considers_only_configured_devices(tpu_state):
    tpu_state.write_text("single")
    assert not is_edgetpu_available(ModelConfig(device="usb:1"))
    assert is_edgetpu_available(ModelConfig(device=["pci", "usb:0"]))


def test_new_backend_waits_until_old_one_releases_device(tpu_state, open_backend):
    tpu_state.write_text("single")
    old, new = open_backend(""), open_backend("")
    assert f"holds the TPU (process {os.getpid()})" in new.fault
    assert old.invoke()
    old.close()
    wait_until(lambda: new.fault is None)
    assert new.invoke()


def test_absent_device_is_polled_by_one_process(tpu_state, open_backend, monkeypatch):
    monkeypatch.setattr("edged.inference.backends.edgetpu._POLL_INTERVAL_SECONDS", 0.01)
    tpu_state.write_text("absent")
    backend = open_backend("")
    workers = psutil.Process().children()
    worker = max(workers, key=psutil.Process.create_time)
    write_count = worker.io_counters().write_count
    wait_until(lambda: worker.io_counters().write_count > write_count + 20)
    tpu_state.write_text("ok")
    wait_until(lambda: backend.fault is None)
    assert psutil.Process().children() == workers


def test_commands_report_device_that_service_holds_and_do_not_reset_it(
    tpu_state, tpu_model, cpu_model, red_image, start_looping_daemon, broker, subscriber
):
    tpu_state.write_text("single")
    daemon = start_looping_daemon(tpu_model)
    subscriber.wait_for_status("front/status", "online")
    expected = f"holds the TPU (process {daemon.process.pid})"
    assert expected in run_cli("detect", red_image, "--model", tpu_model, code=78).stderr
    settings = ["mqtt.host=127.0.0.1", f"mqtt.port={broker.port}", "state_dir=/dev/null/x"]
    report = run_cli("doctor", "--model", cpu_model, settings=settings, code=1).stdout
    assert any(line.startswith("ok    TPU") and expected in line for line in report.splitlines())
    assert get_open_counts(tpu_state) == [1, 0]


@pytest.mark.parametrize(
    ("state", "device", "is_edgetpu"),
    [("ok", "auto", True), ("ok", "cpu", False), ("absent", "auto", False)],
)
def test_inspect_describes_the_file_that_runs(
    tpu_state, tpu_model, cpu_model, state, device, is_edgetpu
):
    tpu_state.write_text(state)
    settings = [f"model.edgetpu_path={tpu_model}", f"model.device={device}"]
    expected_path = str(tpu_model if is_edgetpu else cpu_model)
    report = json.loads(run_cli("inspect", cpu_model, "--json", settings=settings).stdout)
    assert (report["file"], report["edgetpu"]) == (expected_path, is_edgetpu)
    assert report["edgetpu_twin"]["file"] == str(tpu_model)
    assert report["cpu_fallback"]["file"] == str(cpu_model)
    assert run_cli("inspect", cpu_model, settings=settings).stdout.split()[1] == expected_path
