import configparser
import socket
import threading
from pathlib import Path

import pytest

from edged.config.loader import RawConfig
from edged.daemon import systemd
from edged.daemon.camera_worker import CameraWorker
from edged.pipeline import Pipeline
from tests.support.commands import DEMO_MODEL
from tests.support.daemon_control import run_in_process
from tests.support.waiting import get_free_port, wait_until


@pytest.mark.parametrize("address", ["{directory}/notify", "@edged-test-{port}"])
def test_daemon_is_ready_and_alive_without_a_camera_or_broker(
    tmp_path, start_daemon, cleanup, address
):
    port = get_free_port()
    address = address.format(directory=tmp_path, port=port)
    manager = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    manager.bind(address.replace("@", "\0"))
    manager.settimeout(60)
    environment, lines = {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "1000000"}, []
    daemon = start_daemon(port, source=tmp_path / "missing.mp4", env=environment)
    while lines.count("WATCHDOG=1") < 3:
        lines += manager.recv(4096).decode().splitlines()
    assert lines.index("READY=1") < lines.index("WATCHDOG=1")
    assert "STATUS=0 of 1 cameras online, on cpu; broker disconnected" in lines
    daemon.terminate()


def test_watchdog_is_not_notified_while_a_worker_is_blocked(broker, monkeypatch):
    notifications, checks, is_unblocked = [], [], threading.Event()
    detect_objects, has_progressed_since = (
        Pipeline.detect_objects,
        CameraWorker.has_progressed_since,
    )

    def detect_when_unblocked(*arguments):
        is_unblocked.wait()
        return detect_objects(*arguments)

    def record_check(*arguments):
        checks.append(has_progressed_since(*arguments))
        return checks[-1]

    monkeypatch.setenv("WATCHDOG_USEC", "400000")
    monkeypatch.setattr(systemd, "notify_systemd", lambda **fields: notifications.extend(fields))
    monkeypatch.setattr(Pipeline, "detect_objects", detect_when_unblocked)
    monkeypatch.setattr(CameraWorker, "has_progressed_since", record_check)
    tree = {"model": {"path": str(DEMO_MODEL)}, "cameras": {"front": {"source": "demo:street"}}}
    tree["mqtt"] = {"host": "127.0.0.1", "port": broker.port}
    with run_in_process(lambda: RawConfig(tree)):
        wait_until(lambda: checks[-15:] == [False] * 15)
        assert notifications.count("WATCHDOG") == checks.count(True)
        notifications.clear()
        is_unblocked.set()
        wait_until(lambda: notifications.count("WATCHDOG") > 2)


def test_unit_restarts_indefinitely_except_after_exit_78():
    unit = configparser.ConfigParser(strict=False, interpolation=None)
    unit.read(Path(__file__).parents[2] / "systemd/edged.service")
    service = unit["Service"]
    assert (service["Type"], service["RestartPreventExitStatus"]) == ("notify", "78")
    assert unit["Unit"]["StartLimitIntervalSec"] == "0"
    assert "AF_NETLINK" in service["RestrictAddressFamilies"]
    assert not {"privatedevices", "deviceallow", "protectclock"} & set(service)
