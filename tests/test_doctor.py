import os

import pytest

from edged import doctor
from edged.core.errors import EdgedError
from tests.support.brokers import Mosquitto, create_certificate
from tests.support.commands import DEMO_MODEL, run_cli
from tests.support.waiting import get_free_port


def run_doctor(tmp_path, port, *settings, code, throttled="0x0", synchronized="yes"):
    """Return the output lines by check title. `vcgencmd` and `timedatectl` are faked."""
    for name, output in {"vcgencmd": f"throttled={throttled}", "timedatectl": synchronized}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\necho {output}\n")
        (tmp_path / name).chmod(0o755)
    settings = ["name=test", "mqtt.host=127.0.0.1", f"mqtt.port={port}", *settings]
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    result = run_cli("doctor", "--model", DEMO_MODEL, settings=settings, code=code, env=env)
    return {line[6:].partition(": ")[0]: line for line in result.stdout.splitlines()}


def test_valid_setup_passes(tmp_path, broker, street_video):
    report = run_doctor(tmp_path, broker.port, f"cameras.front.source={street_video}", code=0)
    assert "delivers 960x540, in which the model finds" in report["camera front"]
    assert "person" in report["camera front"]
    assert len(report) == 8


def test_each_failure_names_its_fix(tmp_path):
    settings = [
        "cameras.pi.source=picamera:0",
        f"cameras.net.source=rtsp://a:hunter2@127.0.0.1:{get_free_port()}",
        f"cameras.net.substream=rtsp://a:hunter2@127.0.0.1:{get_free_port()}/sub",
        "model.device=usb",
        "state_dir=/dev/null/x",
        "detect.labels=[persn]",
    ]
    report = run_doctor(
        tmp_path, get_free_port(), *settings, code=1, throttled="0x50005", synchronized="no"
    )
    expected_fixes = {
        "TPU usb": "libedgetpu.so.1 is not installed",
        "model": 'Did you mean "person"?',
        "camera pi": "apt install python3-picamera2",
        "camera net": "Connection refused",
        "camera net substream": "/sub: Connection refused",
        "broker": "apt install mosquitto",
        "state directory": "Set state_dir",
        "clock": "timedatectl set-ntp true",
        "throttling": "stronger power supply",
    }
    for title, fix in expected_fixes.items():
        assert report[title].startswith("FAIL")
        assert fix in report[title]
    assert "hunter2" not in str(report)
    assert "heat sink" not in report["throttling"]  # under-voltage also sets the throttled bits


@pytest.mark.parametrize("flags", ["0x60000", "0x80008", "0xd0005"])
def test_thermal_throttling_is_reported(monkeypatch, flags):
    monkeypatch.setattr(doctor, "_run_command", lambda *_: f"throttled={flags}")
    with pytest.raises(EdgedError, match="heat sink"):
        doctor._check_throttling()


@pytest.mark.parametrize(("use_tls", "fix"), [(False, "mqtt.password"), (True, "mqtt.tls.ca")])
def test_rejected_login_and_untrusted_certificate_name_their_keys(tmp_path, cleanup, use_tls, fix):
    certificate, key = create_certificate(tmp_path, "broker")
    tls_lines = [f"certfile {certificate}", f"keyfile {key}"] if use_tls else []
    broker = Mosquitto(tmp_path, "allow_anonymous false", *tls_lines)
    cleanup.callback(broker.stop)
    broker.start()
    assert fix in run_doctor(tmp_path, broker.port, f"mqtt.tls={use_tls}", code=1)["broker"]
