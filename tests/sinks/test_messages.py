import json
from dataclasses import replace

from edged.sinks.messages import serialize_event, serialize_recovery_events
from tests.support.events import make_event
from tests.support.images import make_solid_image


def test_optional_keys_are_present_only_with_a_value():
    event = make_event(7)
    assert list(serialize_event(event)) == ["event_id", "type", "time", "camera", "object"]
    assert "speed_kmh" not in serialize_event(event)["object"]
    event = make_event(7, duration_seconds=0.0, clip="a.mp4", snapshot=make_solid_image(8, 8))
    payload = serialize_event(replace(event, object=replace(event.object, speed_kmh=48.26)))
    assert (payload["duration_seconds"], payload["object"]["speed_kmh"]) == (0, 48.3)
    assert (payload["snapshot"], payload["clip"]) == (
        "19700101T000000Z-front-person-7.jpg",
        "a.mp4",
    )


def test_recovery_leaves_each_zone_and_has_repeatable_event_ids():
    open_track = serialize_event(make_event(7, "entered", zones=("a", "b")))["object"]
    first, second = (
        [json.loads(payload) for _, payload in serialize_recovery_events("front", open_track, time)]
        for time in (1, 2)
    )
    actual = [(e["type"], e.get("zone"), e["object"]["current_zones"]) for e in first]
    assert actual == [("left", "a", ["b"]), ("left", "b", []), ("gone", None, [])]
    assert [event["event_id"] for event in first] == [event["event_id"] for event in second]
    assert len({event["event_id"] for event in first}) == 3
