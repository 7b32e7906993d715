"""`enabled`, `schedule` and line totals, against a real daemon and broker."""

import time
from collections import Counter
from datetime import datetime

import psutil

from tests.support.daemon_control import send_command, wait_for_new_payload
from tests.support.fault_injection import FAULT_INJECTION_PROGRAM
from tests.support.waiting import wait_until

GATE = {"points": [[0.5, 0.4], [0.5, 1]]}


def wait_for_camera_status(subscriber, status):
    wait_until(lambda: subscriber.get_texts("front/status")[-1:] == [status])


def get_gate_total(subscriber):
    states = subscriber.get_payloads("front/state")
    return sum(states[-1]["lines"].get("gate", {}).values()) if states else 0


def test_disabled_camera_closes_its_source_and_persists(
    street_video, broker, subscriber, start_daemon
):
    def start():
        settings = ["mqtt.tuning=true", "cameras.front.loop=true"]
        return start_daemon(broker.port, *settings, source=street_video)

    daemon = start()
    subscriber.wait_for_payload("front/events")
    assert send_command(subscriber, {"cameras.front.enabled": False})["saved"]
    wait_for_camera_status(subscriber, "disabled")
    process = psutil.Process(daemon.process.pid)
    wait_until(lambda: str(street_video) not in [file.path for file in process.open_files()])
    stats = wait_for_new_payload(subscriber, "stats", 2)
    assert stats["ok"]
    assert (stats["cameras"]["front"]["status"], stats["cameras"]["front"]["fault"]) == (
        "disabled",
        None,
    )
    events = subscriber.get_payloads("front/events")
    event_counts = Counter(event["type"] for event in events)
    assert event_counts["appeared"] == event_counts["gone"]
    assert not any(subscriber.get_payloads("front/state")[-1]["counts"].values())
    daemon.terminate()
    wait_for_camera_status(subscriber, "offline")

    subscriber.messages.clear()
    start()
    wait_for_new_payload(subscriber, "stats", 3)
    assert subscriber.get_texts("front/status") == ["disabled"]
    assert not subscriber.get_messages("front/detections")
    for _ in range(2):
        assert send_command(subscriber, {"cameras.front.enabled": True})["ok"]
        wait_for_camera_status(subscriber, "online")
        new_id = subscriber.wait_for_payload("front/events")["object"]["id"]
        assert new_id > max(event["object"]["id"] for event in events)
        assert send_command(subscriber, {"cameras.front.enabled": False})["ok"]
        wait_for_camera_status(subscriber, "disabled")


def test_schedule_follows_the_local_clock(tmp_path, broker, subscriber, start_daemon):
    offset_path = tmp_path / "clock"

    def set_clock(local_time):
        unix_time = datetime.fromisoformat(f"{local_time}+09:00").timestamp()
        (draft_path := tmp_path / "draft").write_text(str(unix_time - time.time()))
        draft_path.replace(offset_path)

    set_clock("2030-01-07T21:00")  # a Monday
    start_daemon(
        broker.port,
        "cameras.front.schedule=[{days: mon, start: '22:00', end: '06:00'}]",
        program=FAULT_INJECTION_PROGRAM,
        env={"CLOCK_OFFSET_FILE": str(offset_path), "TZ": "JST-9"},
    )
    wait_for_camera_status(subscriber, "disabled")
    set_clock("2030-01-08T05:00")
    wait_for_camera_status(subscriber, "online")
    set_clock("2030-01-08T06:00")
    wait_for_camera_status(subscriber, "disabled")
    assert subscriber.get_texts("front/status") == ["disabled", "offline", "online", "disabled"]


def test_totals_are_reset_by_a_command_and_by_deleting_their_line(broker, subscriber, start_daemon):
    def count_then_disable():
        assert send_command(subscriber, {"cameras.front.enabled": True})["ok"]
        wait_until(lambda: get_gate_total(subscriber))
        assert send_command(subscriber, {"cameras.front.enabled": False})["ok"]
        wait_for_camera_status(subscriber, "disabled")

    settings = ["mqtt.tuning=true", f"cameras.front.lines.gate={GATE}"]
    daemon = start_daemon(broker.port, *settings)
    wait_for_camera_status(subscriber, "online")
    count_then_disable()
    error = send_command(subscriber, {"reset_totals": ["front.gate", "front.gat"]})["error"]
    assert error.endswith('Did you mean "front.gate"?')
    assert get_gate_total(subscriber)
    assert send_command(subscriber, {"reset_totals": ["front.gate"]})["ok"]
    wait_until(lambda: not get_gate_total(subscriber))
    daemon.terminate()

    subscriber.messages.clear()
    start_daemon(broker.port, *settings)
    subscriber.wait_for_payload("stats")
    assert not any(subscriber.wait_for_payload("front/state")["lines"]["gate"].values())
    count_then_disable()
    assert send_command(subscriber, {"cameras.front.lines.gate": None})["ok"]
    wait_until(lambda: not subscriber.get_payloads("front/state")[-1]["lines"])
    assert send_command(subscriber, {"cameras.front.lines.gate": GATE})["ok"]
    wait_until(lambda: subscriber.get_payloads("front/state")[-1]["lines"])
    assert not get_gate_total(subscriber)
