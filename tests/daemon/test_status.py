from dataclasses import replace

import pytest

from edged.daemon.status import CameraStatus, DaemonStatus, format_status, serialize_stats
from edged.sinks.messages import CameraState
from edged.storage.outbox import OutboxStatus

CAMERA = CameraStatus(CameraState.ONLINE, None, False, 25, 5, 0.02, 100, 0, None)
OFFLINE_CAMERA = replace(CAMERA, state=CameraState.OFFLINE)
HEALTHY = DaemonStatus(
    unix_time=0,
    instance_id="id",
    uptime_seconds=1,
    model_name="model",
    device="cpu",
    faults={},
    temperature_celsius=None,
    is_broker_connected=True,
    has_delivery_fault=False,
    dropped_message_count=0,
    outbox=OutboxStatus(0, 0, None),
    cameras={"front": CAMERA},
)


@pytest.mark.parametrize(
    ("changes", "failed_checks", "status_text"),
    [
        ({}, [], "1 of 1 cameras online, on cpu; broker connected"),
        ({"cameras": {"front": OFFLINE_CAMERA}}, ["cameras"], "0 of 1 cameras online"),
        ({"cameras": {"front": replace(OFFLINE_CAMERA, has_ended=True)}}, [], "0 of 1"),
        ({"cameras": {"front": replace(CAMERA, state=CameraState.DISABLED)}}, [], "1 disabled"),
        ({"is_broker_connected": False}, ["broker"], "broker disconnected"),
        ({"has_delivery_fault": True, "faults": {"mqtt": "denied"}}, ["delivery"], "mqtt: denied"),
        ({"outbox": OutboxStatus(0, 0, "disk full")}, ["storage"], "outbox: disk full"),
        ({"outbox": OutboxStatus(0, 3, None)}, [], "the outbox has dropped events"),
        ({"faults": {"overrides": "disk full"}}, ["storage"], "overrides: disk full"),
        ({"faults": {"config": "invalid"}}, [], "config: invalid"),
        (
            {"model_name": None, "faults": {"model": "no TPU"}, "cameras": {"a": OFFLINE_CAMERA}},
            ["cameras"],
            "Waiting: no TPU",
        ),
    ],
)
def test_stats_health_and_status_line_agree(changes, failed_checks, status_text):
    status = replace(HEALTHY, **changes)
    stats = serialize_stats(status)
    assert [name for name, has_passed in stats["checks"].items() if not has_passed] == failed_checks
    assert stats["ok"] == status.is_healthy == (not failed_checks)
    assert status_text in format_status(status)
