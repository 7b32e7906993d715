from collections import defaultdict

import numpy as np
import pytest

from edged.core.boxes import get_centers
from edged.core.detections import Detections
from edged.sources.synthetic import CAR, get_visible_sprites, render_street
from edged.tracking.tracker import Tracker
from tests.support.pipeline_harness import GATE_LINE, PipelineHarness, make_car, make_person


@pytest.mark.parametrize("fps", [2, 5, 10])
@pytest.mark.parametrize("velocity", [(60, 0), (-60, 0), (0, 40), (0, -60), (150, 60)])
def test_track_ends_soon_after_an_exit_through_the_border(fps, velocity):
    def get_objects(t):
        x, bottom = 500 + velocity[0] * t, 400 + velocity[1] * t
        return [make_person(x, bottom)] if 0 < x < 1000 and 50 < bottom < 650 else []

    harness = PipelineHarness(fps=fps)
    harness.process_sequence(11, get_objects, fps)
    assert harness.event_summaries == ["appeared 1", "gone 1"]
    gone = harness.events[-1]
    assert gone.unix_time - gone.object.last_seen_time < 2.01


@pytest.mark.parametrize("fps", [1, 2, 5])
@pytest.mark.parametrize("gap_seconds", [0, 1, 4])
def test_identical_car_that_enters_on_the_opposite_side_has_a_new_id(fps, gap_seconds):
    harness = PipelineHarness(fps=fps, lines={"gate": GATE_LINE})
    harness.process_sequence(2, lambda t: [make_car(700 + 150 * t)], fps)
    harness.process_sequence(gap_seconds, fps=fps)
    harness.process_sequence(3, lambda t: [make_car(20 + 150 * t)], fps)
    assert sorted(harness.event_summaries) == ["appeared 1", "appeared 2", "gone 1"]


@pytest.mark.parametrize(
    "get_person",
    [lambda t: make_person(990), lambda t: make_person(100 + 60 * t, 620)],
    ids=["standing at the border", "walking along it"],
)
def test_truncated_object_that_is_not_exiting_survives_a_miss(get_person):
    harness = PipelineHarness()
    harness.process_sequence(8, lambda t: [] if 2 < t < 6 else [get_person(t)])
    assert harness.event_summaries == ["appeared 1"]


def test_demo_car_tracks_never_reverse():
    """With exact boxes. One car leaves on the right and re-enters on the left 4 s later."""
    tracker, paths = Tracker(fps=2), defaultdict(list)
    for seconds in np.arange(0, 30, 0.5):
        boxes = np.reshape(
            [sprite.box for sprite in get_visible_sprites(seconds) if sprite.class_id == CAR],
            (-1, 4),
        )
        detections = Detections(boxes, np.full(len(boxes), 0.9), np.full(len(boxes), CAR))
        tracked = tracker.update(detections, render_street(seconds))
        for tracker_id, center in zip(tracked.tracker_ids, get_centers(tracked.boxes), strict=True):
            paths[tracker_id].append(center[0])
    assert len(paths) == 5
    assert all(len(set(np.sign(np.diff(xs)))) == 1 for xs in paths.values())
