import time
from datetime import datetime

import pytest

from edged.config.camera import CameraConfig


@pytest.fixture(autouse=True)
def use_berlin_time():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        yield
    time.tzset()


def list_armed_minutes(schedule, start, day_count, **keys):
    camera = CameraConfig(source="x", schedule=schedule, **keys)
    start_time = int(datetime.fromisoformat(start).timestamp())
    unix_times = range(start_time, start_time + day_count * 86400, 60)
    return [f"{datetime.fromtimestamp(t):%a %H:%M}" for t in unix_times if camera.is_armed_at(t)]


@pytest.mark.parametrize(
    ("entry", "first", "last", "hours"),
    [
        ({"days": "Sunday", "start": "22:00", "end": "6:00"}, "Sun 22:00", "Mon 05:59", 8),
        ({"days": ["TUES"], "start": "08:30", "end": "17:00"}, "Tue 08:30", "Tue 16:59", 8.5),
        ({"days": ["sat", "sun"]}, "Sat 00:00", "Sun 23:59", 48),
        ({"days": "sat", "start": "12:00", "end": "12:00"}, "Sat 12:00", "Sun 11:59", 24),
        ({"start": "23:00", "end": "00:00"}, "Fri 23:00", "Thu 23:59", 7),
    ],
)
def test_interval_bounds(entry, first, last, hours):
    minutes = list_armed_minutes([entry], "2027-01-08T00:00+01:00", 7)
    assert (minutes[0], minutes[-1], len(minutes)) == (first, last, hours * 60)


@pytest.mark.parametrize(("start", "hours"), [("2027-03-27T12:00Z", 7), ("2027-10-30T12:00Z", 9)])
def test_daylight_saving_change_keeps_the_wall_clock_bounds(start, hours):
    minutes = list_armed_minutes([{"start": "22:00", "end": "06:00"}], start, 1)
    assert (minutes[0], minutes[-1], len(minutes)) == ("Sat 22:00", "Sun 05:59", hours * 60)


def test_disabled_camera_ignores_its_schedule():
    assert not list_armed_minutes([{}], "2027-01-08T00:00Z", 1, enabled=False)


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ("[{start: 25:00}]", 'schedule.0.start: expected a time from "00:00"'),
        ("[{end: 6pm}]", "schedule.0.end: expected a time"),
        ("[{days: [weekend]}]", "schedule.0.days.0: this should be 'mon'"),
        ("[{stat: 1}]", 'Did you mean "start"?'),
        ("[]", "at least 1 item"),
    ],
)
def test_invalid_schedule_is_rejected(get_load_error, schedule, message):
    assert message in get_load_error(f"cameras: {{a: {{source: x, schedule: {schedule}}}}}")
