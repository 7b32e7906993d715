import numpy as np
import pytest

from edged.config.regions import ZoneConfig
from tests.support.pipeline_harness import PORCH_ZONE, PipelineHarness, make_person


def test_jitter_on_the_boundary_gives_one_entry_one_loitering_and_one_exit():
    zones = {"porch": PORCH_ZONE | {"loitering": 3}, "drive": PORCH_ZONE | {"labels": ["car"]}}
    harness = PipelineHarness(zones=zones)
    harness.process_sequence(2, lambda t: [make_person(340 + 30 * t)])
    harness.process_sequence(6, lambda t: [make_person(400 + 7 * np.sin(4 * t))])
    harness.process_sequence(5, lambda t: [make_person(400 + 60 * t)])
    expected = ["appeared 1", "entered porch 1", "loitering porch 1", "left porch 1"]
    assert harness.event_summaries == expected
    assert [(e.object.current_zones, e.object.entered_zones) for e in harness.events] == [
        ((), ()),
        (("porch",), ("porch",)),
        (("porch",), ("porch",)),
        ((), ("porch",)),
    ]
    history = [counts.zones["porch"] for counts in harness.count_history]
    assert history == [{}, {}, {"person": 1}, {}]


def test_membership_uses_the_bottom_center_point_even_on_the_frame_border():
    harness = PipelineHarness(zones={"porch": PORCH_ZONE})
    harness.process_sequence(1, lambda t: [make_person(500, 290), make_person(450, 650)])
    [entered] = harness.get_events("entered")
    assert entered.object.box[3] == 600


@pytest.mark.parametrize("absence", ["lost", "camera outage"])
def test_left_has_the_time_of_the_last_detection_when_a_track_ends(absence):
    harness = PipelineHarness(zones={"porch": PORCH_ZONE})
    harness.process_sequence(4, lambda t: [make_person(500)])
    harness.process_sequence(7 if absence == "lost" else 0)
    harness.process_frame(interval_seconds=40)
    [left] = harness.get_events("left")
    assert left.unix_time == pytest.approx(4)


def test_entered_and_left_are_not_delayed_by_their_confirmation():
    harness = PipelineHarness(fps=1, zones={"porch": PORCH_ZONE})
    harness.process_sequence(9, lambda t: [make_person(305 + 50 * t)], 1)
    times = [(event.type, event.unix_time) for event in harness.events[1:]]
    assert times == [("entered", 3), ("left", 7)]  # the detections at x = 405 and 605


def test_self_intersecting_zone_is_rejected():
    with pytest.raises(ValueError, match="intersect"):
        ZoneConfig(points=[[0, 0], [1, 1], [1, 0], [0, 1]])


def test_durations_cover_each_visit_and_the_track_up_to_its_last_detection():
    harness = PipelineHarness(fps=1, zones={"porch": PORCH_ZONE})
    xs = [430, 430, 430, 430, 380, 330, 380, 430, 430, 430]
    harness.process_sequence(20, lambda t: [make_person(x) for x in xs[int(t) :][:1]], 1)
    assert [(event.type, event.duration_seconds) for event in harness.events] == [
        ("appeared", None),
        ("entered", None),
        ("left", 2),
        ("entered", None),
        ("left", 2),
        ("gone", 9),
    ]
